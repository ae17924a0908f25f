"""`model.tsv`, the coefficients and tests of a fitted model, and what the log says of any model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..log import Log
from ..stats.summary import TermFit
from .labels import REAL, TEXT, WHOLE, WHOLE_OR_MISSING, frame_of

VARIANCE_COLUMNS = dict.fromkeys(("vg", "ve", "heritability"), REAL)
NOMINAL_COLUMNS = dict.fromkeys(("p_nominal", "neg_log10_p_nominal"), REAL)

_COLUMNS = {
    "trait": TEXT,
    "term": TEXT,
    "level": TEXT,
    "index": WHOLE_OR_MISSING,
    "chrom": TEXT,
    "pos": WHOLE_OR_MISSING,
    "effect_allele": TEXT,
    "other_allele": TEXT,
    "beta": REAL,
    "se": REAL,
    "F": REAL,
    "df": WHOLE,
    "p": REAL,
    "neg_log10_p": REAL,
    "variance_explained": REAL,
}
_SUPPORT_COLUMNS = {
    "support_start": WHOLE_OR_MISSING,
    "support_end": WHOLE_OR_MISSING,
    "support_marker1": TEXT,
    "support_marker2": TEXT,
}


class TermLabel(NamedTuple):
    cells: dict[str, Any]  # that all the term's rows share
    levels: Sequence[str | None]  # one for each row


def model_table(
    trait: str, labels: Sequence[TermLabel], terms: Sequence[TermFit], tss: float, has_support: bool = False
) -> pd.DataFrame:
    """A row for each coefficient. The first term is the intercept, which explains no variance."""
    rows = []
    for place, ((cells, levels), term) in enumerate(zip(labels, terms, strict=True)):
        shared = cells | test_cells(term.f, term.df, term.neg_log10_p)
        shared |= {"trait": trait, "variance_explained": term.ss / tss if place and term.df else np.nan}
        for level, beta, se in zip(levels, term.beta, term.se, strict=True):
            rows.append(shared | {"level": level, "beta": beta, "se": se})
    return frame_of(rows, _COLUMNS | _SUPPORT_COLUMNS if has_support else _COLUMNS)


def test_cells(f: float, df: int, neg_log10_p: float) -> dict[str, Any]:
    return {"F": f, "df": df, "p": 10.0**-neg_log10_p, "neg_log10_p": neg_log10_p}


def nominal_cells(neg_log10_p: Any) -> dict[str, Any]:
    """For one row, or for a column of them."""
    return dict(zip(NOMINAL_COLUMNS, (10.0**-neg_log10_p, neg_log10_p), strict=True))


def with_calibrated(model: pd.DataFrame, scores: Sequence[float]) -> pd.DataFrame:
    """A model's table with the calibrated -log10 p of each of its rows. The nominal p become its last columns."""
    calibrated = np.array(scores, float)
    return model.assign(**nominal_cells(model["neg_log10_p"]), p=10.0**-calibrated, neg_log10_p=calibrated)


def say_redundant(model: pd.DataFrame, log: Log) -> None:
    if redundant := dict.fromkeys(model["term"][model["beta"].isna()]):
        log.say(f"Wholly or partly explained by earlier terms, and so not fitted in full: {', '.join(redundant)}.")


def say_variances(record: Mapping[str, Any] | None, log: Log) -> None:
    if record and "vg" in record:
        text = "Mixed model, by REML: vg = {vg:.5g} and ve = {ve:.5g}, a heritability of {heritability:.3f}."
        if "vgg" in record:
            text += " A background of interactions has vgg = {vgg:.5g}, and {epistatic_share:.3f} of the variance."
        log.say(text.format(**record))
