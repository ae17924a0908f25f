"""The baseline of a mixed model on the CPU: GEMMA's kinship and its Wald scan, on the same calls and cores."""

import shutil
import statistics
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import count, fault
from .workbench import Workbench, time_program

_COMPARED_P = 1e-4  # GEMMA gives every marker variances of its own, and plm only the leading ones
_TOLERANCE = 0.01  # of -log10 p


def time_gemma(bench: Workbench, bed: Path, repeats: int) -> float | None:
    """The median seconds of GEMMA's two commands, or None if it is not installed.

    Its best markers must have the p that they have in the bench's last run.
    """
    program = shutil.which("gemma")
    if program is None:
        bench.log.warn("There is no baseline, because gemma is not on the PATH.")
        return None
    common = "-bfile", bed.with_suffix(""), "-maf", 0, "-miss", 1, "-outdir", bench.data, "-o", "gemma"
    env = {"OPENBLAS_NUM_THREADS": str(bench.threads)}

    def both() -> float:
        seconds = time_program(program, *common, "-gk", 1, env=env)
        return seconds + time_program(program, *common, "-k", bench.data / "gemma.cXX.txt", "-lmm", 1, env=env)

    seconds = statistics.median(both() for _ in range(repeats))
    their_best = pd.read_csv(bench.data / "gemma.assoc.txt", sep="\t").query(f"p_wald < {_COMPARED_P}")
    ours = bench.table("scan.tsv").drop_duplicates("marker").set_index("marker")["neg_log10_p_nominal"]
    if not np.allclose(ours.reindex(their_best["rs"]), -np.log10(their_best["p_wald"]), rtol=_TOLERANCE):
        raise fault("GEMMA's best markers have other p than plm's")
    bench.log.say(
        f"GEMMA finds {count(len(their_best), 'marker')} with p under {_COMPARED_P:g}. "
        f"Their -log10 p are within {_TOLERANCE:.0%} of plm's."
    )
    return seconds
