"""What the chapters of `scan` and `forward` say of markers with several columns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from .words import number_cells

_CODINGS = {
    "dominance": "the test was of the second given the first",
    "genotypic": "the test was of both together",
}
_VARIANCE_CHECK = (
    " A p under 0.01 was also checked against residual variances that differ between genotypes, levels and covariates."
)


def effect_columns(markers: pd.DataFrame) -> dict[str, list[str]]:
    """For a table of markers, their effects and the standard errors of those."""
    if "beta_dominance" not in markers:
        return {"Effect": number_cells(markers["beta"]), "SE": number_cells(markers["se"], ".2g")}
    return {
        "Additive effect": number_cells(markers["beta"]),
        "SE": number_cells(markers["se"], ".2g"),
        "Dominance": number_cells(markers["beta_dominance"]),
        "Its SE": number_cells(markers["se_dominance"], ".2g"),
    }


def has_terms(options: Mapping[str, Any]) -> bool:
    return options.get("coding") in _CODINGS


def term_sentences(options: Mapping[str, Any]) -> str:
    if not has_terms(options):
        return ""
    text = f" A marker had an additive effect and a deviation of its heterozygotes, and {_CODINGS[options['coding']]}."
    return text if options["plain"] else text + _VARIANCE_CHECK
