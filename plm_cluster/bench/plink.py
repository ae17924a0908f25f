"""The CPU's baselines: PLINK's scan of the same test, on the same calls and cores."""

import shutil
import statistics
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import fault
from ..writers import BedWriter
from .workbench import Workbench, time_program

PLINK_FLAGS = {
    "linear": ("--epistasis", "--epi1", 0.001),
    "boost": ("--fast-epistasis", "boost"),
    "odds-ratio": ("--fast-epistasis",),
}


def time_plink(bench: Workbench, pheno: pd.DataFrame, test: str) -> float | None:
    """The pairs that PLINK 1.9 tests in a second, or None if it is not installed.

    PLINK's best pair must be among those of the bench's last run, with the same statistic.
    """
    program = shutil.which("plink1.9")
    if program is None:
        bench.log.warn("There is no baseline, because plink1.9 is not on the PATH.")
        return None
    stem = bench.data / "plink"
    n_markers = bench.export(BedWriter, stem.with_suffix(".bed"))
    is_status = test != "linear"
    shift = 1 if is_status else 0  # PLINK codes controls as 1 and cases as 2.
    fam_lines = [f"f {row.id} 0 0 0 {row.trait + shift}\n" for row in pheno.itertuples()]
    stem.with_suffix(".fam").write_text("".join(fam_lines))
    arguments = ["--bfile", stem, *PLINK_FLAGS[test], "--allow-no-sex", "--threads", bench.threads]
    seconds = time_program(program, *arguments, "--out", stem)
    _check_best_pair(stem.with_suffix(".epi.cc" if is_status else ".epi.qt"), bench.table("pairs.tsv"))
    return n_markers * (n_markers - 1) / 2 / seconds


def _check_best_pair(report: Path, our_pairs: pd.DataFrame) -> None:
    """PLINK skips nearly collinear pairs that we test, so its best is sought among ours. It may report no pair."""
    their_best = pd.read_csv(report, sep=r"\s+", dtype={"STAT": float}).nlargest(1, "STAT")
    both = their_best.merge(our_pairs, left_on=["SNP1", "SNP2"], right_on=["marker1", "marker2"])
    if len(both) < len(their_best) or not np.allclose(both["STAT"], both["stat"], rtol=1e-4):
        raise fault("PLINK's best pair is not among plm's")


def time_glm(bench: Workbench, table: pd.DataFrame, repeats: int) -> float | None:
    """The median seconds that PLINK 2 takes for a scan, or None if it is not installed.

    `table` has the columns id and trait, and then the covariates. PLINK must agree with the bench's last run.
    """
    timed = _glm(bench, table, repeats, "linear")
    if timed is None:
        return None
    seconds, both = timed
    if not np.allclose(both[["BETA", "SE"]], both[["beta", "se"]], rtol=1e-4, atol=1e-9):
        raise fault("PLINK's effects differ from plm's")
    bench.log.say(f"PLINK gives the same effects for the {len(both):,} markers that have no missing call.")
    return seconds


def time_logistic_glm(bench: Workbench, table: pd.DataFrame) -> float | None:
    """Likewise for a trait of 0 and 1, in one run. PLINK's effects are by maximum likelihood, and so only near ours."""
    timed = _glm(bench, table.assign(trait=table["trait"] + 1), 1, "logistic.hybrid")
    if timed is None:
        return None
    seconds, both = timed
    gaps = (np.log(both["OR"]) - both["beta"]).abs() / both["se"]
    if not gaps.median() < 0.1:
        raise fault("PLINK's log odds ratios differ from plm's")
    bench.log.say(f"PLINK's log odds ratios are within a median of {gaps.median():.2g} standard errors of plm's.")
    return seconds


def _glm(bench: Workbench, table: pd.DataFrame, repeats: int, ending: str) -> tuple[float, pd.DataFrame] | None:
    """The median seconds, and PLINK's rows beside those of the bench's last run."""
    program = shutil.which("plink2")
    if program is None:
        bench.log.warn("There is no baseline for covariates, because plink2 is not on the PATH.")
        return None
    stem = bench.data / "plink"
    bench.export(BedWriter, stem.with_suffix(".bed"))
    covariates = table.columns[2:]
    table = table.rename(columns={"id": "IID"})
    table.insert(0, "#FID", "0")
    path = stem.with_suffix(".txt")
    table.to_csv(path, sep="\t", index=False)
    inputs = ["--bfile", stem, "--pheno", path, "--pheno-name", "trait", "--covar", path, "--covar-name", *covariates]
    arguments = [*inputs, "--glm", "hide-covar", "omit-ref", "--threads", bench.threads, "--out", stem]
    seconds = statistics.median(time_program(program, *arguments) for _ in range(repeats))

    theirs = pd.read_csv(f"{stem}.trait.glm.{ending}", sep="\t").dropna(subset="P")
    both = theirs.merge(bench.table("scan.tsv"), left_on="ID", right_on="marker")
    return seconds, both[both["OBS_CT"] == both["n"]]  # PLINK leaves out a sample whose call is missing.
