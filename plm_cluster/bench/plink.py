"""The CPU's baseline for pairs: PLINK 1.9's scan of the same test, on the same calls and cores."""

import shutil
import subprocess
import time

import numpy as np
import pandas as pd

from ..errors import PlmError
from ..store import Store
from .exports import write_bed
from .workbench import Workbench

PLINK_FLAGS = {
    "linear": ("--epistasis", "--epi1", 0.001),
    "boost": ("--fast-epistasis", "boost"),
    "odds-ratio": ("--fast-epistasis",),
}


def time_plink(bench: Workbench, pheno: pd.DataFrame, test: str) -> float | None:
    """Its pairs a second, if it is installed. Its best pair must be as good as that of the bench's last run."""
    if (program := shutil.which("plink1.9")) is None:
        bench.log.warn("There is no baseline, because plink1.9 is not on the PATH.")
        return None
    stem = bench.store.with_name("plink")
    with Store(bench.store) as store:
        write_bed(store, m := store.n_markers, stem.with_suffix(".bed"))
    is_status = test != "linear"  # which PLINK codes as 1 and 2
    stem.with_suffix(".fam").write_text(
        "".join(f"f {row.id} 0 0 0 {row.trait + is_status}\n" for row in pheno.itertuples())
    )
    arguments = ["--bfile", stem, *PLINK_FLAGS[test], "--allow-no-sex", "--threads", bench.threads]
    began = time.perf_counter()
    done = subprocess.run([program, *map(str, arguments), "--out", stem], capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        raise PlmError(f"plink1.9 failed: {done.stderr.strip()}")

    # It skips nearly collinear pairs that we test, so its rows are looked for among ours.
    report = stem.with_suffix(".epi.cc" if is_status else ".epi.qt")  # which may have no rows
    theirs = pd.read_csv(report, sep=r"\s+", dtype={"STAT": float}).nlargest(1, "STAT")
    both = theirs.merge(bench.table("pairs.tsv"), left_on=["SNP1", "SNP2"], right_on=["marker1", "marker2"])
    if len(both) < len(theirs) or not np.allclose(both["STAT"], both["stat"], rtol=1e-4):
        raise PlmError("PLINK's best pair is not among plm's, which is a fault in plm. Please report it.")
    return m * (m - 1) / 2 / seconds
