"""The hits of an earlier run, as each command's tables have them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import some
from ..log import Log
from ..results import EVERY_TRAIT, LEFT_OUT
from ..tsv import as_name, as_text
from .earlier_run import EarlierRun
from .named import MODEL

CHROMOSOME_RESIDUALS = "chromosome_residuals.tsv"
SCORE = "neg_log10_p"
_ROUNDING = 1e-9  # of a score in a table
_LEVEL = 0.05  # of a p from permutations, for a test that has no other
_UNCHOSEN = "not_in_chrom", "not_in_extract", "in_exclude", "in_neither_set"


def read_hits(run: EarlierRun, max_p: float | None) -> dict[str, pd.DataFrame]:
    """For each trait that has any. Every table has `index`, from 1, and its `SCORE`.

    That of `resample` has a row for each `replicate` of a marker. That of `epistasis` has a row for each pair, with the
    other marker as `index2`, and the pair of loci as `locus`.
    """
    least = {as_text(trait): least_score(record, max_p) - _ROUNDING for trait, record in run.traits.items()}

    def passes(rows: pd.DataFrame) -> pd.Series:
        return rows[SCORE].fillna(0) >= rows["trait"].map(least)

    if run.command == "scan":
        hits = run.rows("scan.tsv", {"index": int, SCORE: float}, passes)
    elif run.command == "resample":
        hits = run.rows("replicates.tsv", {"index": int, "replicate": int, SCORE: float}, passes)
    elif run.command == "forward":
        terms = run.rows(MODEL, {"index": float, SCORE: float}, passes).dropna(subset="index")
        steps = run.rows("steps.tsv", {"index": int}, lambda rows: rows["index"] > 0).drop_duplicates()
        hits = terms.astype({"index": int}).drop_duplicates(["trait", "index"]).merge(steps)
    else:
        kinds = {"locus": int, "passes": float, "p_adjusted": float, SCORE: float}
        loci = run.rows("loci.tsv", kinds, lambda rows: _pairs_pass(rows, passes(rows), max_p))
        kinds = {"index1": int, "index2": int, "locus": float, SCORE: float}
        pairs = run.rows("pairs.tsv", kinds, lambda rows: rows["locus"] > 0).astype({"locus": int})
        hits = pairs.merge(loci[["trait", "locus"]]).rename(columns={"index1": "index"})
    by_text = dict(iter(hits.groupby("trait")))
    return {trait: by_text[as_text(trait)] for trait in run.traits if as_text(trait) in by_text}


def least_score(record: Mapping[str, Any], max_p: float | None) -> float:
    """-log10 of the threshold. A selection's markers have passed theirs already, so its record has none of these."""
    return -math.log10(max_p or record.get("permutation_p") or record.get("bonferroni_p") or 1)


def warn_of_unwritten_hits(run: EarlierRun, max_p: float | None, log: Log) -> None:
    """A scan with a strict --max-p has no rows for its weaker hits."""
    if run.command != "scan":
        return
    written_p = run.record["options"]["max_p"]
    least_written = -math.log10(written_p) - _ROUNDING
    if traits := [trait for trait, record in run.traits.items() if least_score(record, max_p) < least_written]:
        log.warn(
            f"The scan wrote only the markers with p up to {written_p:g}, so any weaker hits of {some(traits)} are "
            "in no locus. Scan again with a larger --max-p."
        )


def _pairs_pass(loci: pd.DataFrame, pass_by_p: pd.Series, max_p: float | None) -> pd.Series:
    """A pair of loci must pass given the better ones, if the run judged that."""
    if max_p:
        return pass_by_p & loci[SCORE].notna()
    if "passes" in loci:
        return loci["passes"] == 1
    return pass_by_p.where(loci[SCORE].notna(), loci["p_adjusted"] <= _LEVEL)


def chromosome_residuals(run: EarlierRun) -> dict[tuple[str, str], np.ndarray]:
    """What stood in for each trait on each chromosome, if the run was `resample --by-chromosome --condition`."""
    if CHROMOSOME_RESIDUALS not in run.record["files"]:
        return {}
    traits = list(map(as_text, run.traits))
    rows = run.rows(CHROMOSOME_RESIDUALS, {"chrom": str, "residual": float}, lambda rows: rows["trait"].isin(traits))
    by_both = rows.replace({"chrom": {"NA": ""}}).groupby(["trait", "chrom"])["residual"]
    return {(as_name(trait), as_name(chrom)): residuals.to_numpy(copy=True) for (trait, chrom), residuals in by_both}


def untested_markers(run: EarlierRun, traits: list[str]) -> dict[str, pd.Series]:
    """For each trait, the indices from 1 of the chosen markers that the run's filters left out."""
    if LEFT_OUT not in run.record["files"]:
        return {trait: pd.Series(dtype=int) for trait in traits}
    kinds = {"kind": str, "index": float, "reason": str}
    rows = run.rows(LEFT_OUT, kinds, lambda rows: (rows["kind"] == "marker") & ~rows["reason"].isin(_UNCHOSEN))
    return {trait: rows["index"][rows["trait"].isin([EVERY_TRAIT, as_text(trait)])].astype(int) for trait in traits}
