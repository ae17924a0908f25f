"""What the chapters of `scan` and `forward` say of markers with several columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .page import ReportPage
from .runs import FinishedRun
from .words import neg_log10, number_cells, p_cells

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


def marker_columns(markers: pd.DataFrame, options: Mapping[str, Any]) -> dict[str, list[str]]:
    """For a scan's table of markers, their effects and tests."""
    p = p_cells(markers["neg_log10_p"])
    if not options.get("interact"):
        return {**effect_columns(markers), "p": p}
    columns = {"df": number_cells(markers["df"], ".0f")}
    if markers["beta"].notna().any():
        columns = {"Second slope less first": number_cells(markers["beta"]), "SE": number_cells(markers["se"], ".2g")}
    return columns | {"p of the interaction": p, "p of any effect": p_cells(map(neg_log10, markers["p_joint"]))}


def has_terms(options: Mapping[str, Any]) -> bool:
    return options.get("coding") in _CODINGS or bool(options.get("interact"))


def tested_for(options: Mapping[str, Any]) -> str:
    """What a finding says of the test, after its number of markers."""
    if options.get("interact"):
        return f" tested for an interaction with {options['interact']}"
    return {"dominance": " tested for dominance", "genotypic": " tested with dominance"}.get(
        options.get("coding", ""), ""
    )


def environments_of(record: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """With --loco, those of the first chromosome."""
    return next(iter(record.get("loco", {"": record}).values())).get("environments")


def term_sentences(run: FinishedRun) -> str:
    options = run.options
    if not has_terms(options):
        return ""
    records = run.traits.values()
    if factor := options.get("interact"):
        text = f" A marker had a slope in each level of {factor}, and the test was of their differences."
    else:
        text = (
            f" A marker had an additive effect and a deviation of its heterozygotes, and {_CODINGS[options['coding']]}."
        )
    if any(map(environments_of, records)):
        text += (
            " Each line had a value in each level where it was measured, and every other term an effect in each level. "
            "The levels' variances and correlations were fitted by REML, for the residuals and for any genetic effect, "
            "and the tests were by generalised least squares."
        )
    if any("within_levels" in record for record in records):
        text += " A share of the genetic effect was taken to be independent between the levels, and was fitted by REML."
    return text if options["plain"] else text + _VARIANCE_CHECK


def show_environments(page: ReportPage, factor: str, record: Mapping[str, Any]) -> None:
    """Add a table of the trait in each environment, if its model has any."""
    environments = record.get("environments")
    if not environments:
        return
    correlations = np.array(environments["correlations"])
    np.fill_diagonal(correlations, np.nan)
    columns = {
        factor: environments["levels"],
        "Lines": number_cells(environments["n"], ","),
        "Standard deviation": number_cells(np.sqrt(environments["variances"])),
        "Least correlation": number_cells(np.nanmin(correlations, axis=1), ".2f"),
        "Greatest correlation": number_cells(np.nanmax(correlations, axis=1), ".2f"),
    }
    if "heritabilities" in environments:
        columns["Heritability"] = number_cells(environments["heritabilities"], ".2f")
    note = (
        "The lines' values in each environment, and their correlations with the other environments. If one environment "
        "only magnifies the differences between lines, every locus interacts with it. --transform can remove that."
    )
    page.table(columns, note)
