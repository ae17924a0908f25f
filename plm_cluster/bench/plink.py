"""The CPU's baselines: PLINK's scan of the same test, on the same calls and cores."""

import shutil
import subprocess
import time

import numpy as np
import pandas as pd

from ..errors import PlmError, fault
from ..writers import BedWriter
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
    m = bench.export(BedWriter, stem.with_suffix(".bed"))
    is_status = test != "linear"  # which PLINK codes as 1 and 2
    stem.with_suffix(".fam").write_text(
        "".join(f"f {row.id} 0 0 0 {row.trait + is_status}\n" for row in pheno.itertuples())
    )
    arguments = ["--bfile", stem, *PLINK_FLAGS[test], "--allow-no-sex", "--threads", bench.threads]
    seconds = _timed(program, *arguments, "--out", stem)

    # It skips nearly collinear pairs that we test, so its rows are looked for among ours.
    report = stem.with_suffix(".epi.cc" if is_status else ".epi.qt")  # which may have no rows
    theirs = pd.read_csv(report, sep=r"\s+", dtype={"STAT": float}).nlargest(1, "STAT")
    both = theirs.merge(bench.table("pairs.tsv"), left_on=["SNP1", "SNP2"], right_on=["marker1", "marker2"])
    if len(both) < len(theirs) or not np.allclose(both["STAT"], both["stat"], rtol=1e-4):
        raise fault("PLINK's best pair is not among plm's")
    return m * (m - 1) / 2 / seconds


def time_glm(bench: Workbench, table: pd.DataFrame) -> float | None:
    """PLINK 2's seconds for the trait and covariates in a table, if it is installed.

    It must agree with the last run.
    """
    if (program := shutil.which("plink2")) is None:
        bench.log.warn("There is no baseline for covariates, because plink2 is not on the PATH.")
        return None
    stem = bench.store.with_name("plink")
    bench.export(BedWriter, stem.with_suffix(".bed"))
    table.insert(0, "#FID", "0")
    table.rename(columns={"id": "IID"}).to_csv(path := stem.with_suffix(".txt"), sep="\t", index=False)
    columns = "--pheno", path, "--pheno-name", "trait", "--covar", path, "--covar-name", *table.columns[3:]
    seconds = _timed(
        program, "--bfile", stem, *columns, "--glm", "hide-covar", "omit-ref", "--threads", bench.threads, "--out", stem
    )
    both = pd.read_csv(f"{stem}.trait.glm.linear", sep="\t").merge(
        bench.table("scan.tsv"), left_on="ID", right_on="marker"
    )
    both = both[both["OBS_CT"] == both["n"]].dropna(subset="BETA")  # it leaves out a sample whose call is missing
    if not np.allclose(both[["BETA", "SE"]], both[["beta", "se"]], rtol=1e-4, atol=1e-9):
        raise fault("PLINK's effects differ from plm's")
    bench.log.say(f"PLINK gives the same effects for the {len(both):,} markers that have no missing call.")
    return seconds


def _timed(program: str, *arguments: object) -> float:
    began = time.perf_counter()
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise PlmError(f"{program} failed: {done.stderr.strip()}")
    return time.perf_counter() - began
