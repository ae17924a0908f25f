"""The tables of `fit`, and its summary in the log."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import count
from ..genotypes import Samples
from ..log import Log
from ..methods.linear_fit import FittedFormula
from ..models.design import Term
from ..study.named import MODEL
from ..tsv import p_text
from .labels import TEXT, sample_columns, trait_column
from .left_out import say_counts
from .model import TermLabel, model_table, say_redundant, say_variances, with_calibrated

ANOVA = "anova.tsv"
FITTED = "fitted.tsv"


@dataclass(frozen=True)
class FittedTrait:
    """What `fit` found for one trait."""

    trait: str
    terms: list[Term]
    markers: list[int | None]  # for each term, its index in the store if it is a single marker
    fit: FittedFormula
    observed: np.ndarray  # for every sample; NaN if it was not analysed
    is_shown: np.ndarray  # a flag for each sample that gets a fitted value
    samples_left_out: dict[str, int]
    variances: Mapping[str, Any] | None  # of a mixed model
    is_logistic: bool

    def record(self) -> dict[str, Any]:
        n_analysed = int(np.count_nonzero(~np.isnan(self.observed)))
        return {
            "n": n_analysed,
            "n_predicted": int(self.is_shown.sum()) - n_analysed,
            "r2": self.fit.anova.r2,
            **(self.variances or {}),
            "samples_left_out": self.samples_left_out,
        }


def fit_tables(
    found: FittedTrait, samples: Samples, marker_cells: Mapping[int, dict[str, Any]], has_nominal: bool
) -> dict[str, pd.DataFrame]:
    """`marker_cells` has the cells that name each marker, by its index. With `has_nominal`, p is calibrated."""
    labels = []
    for term, marker in zip(found.terms, found.markers, strict=True):
        cells = {"term": term.name} if marker is None else marker_cells[marker]
        labels.append(TermLabel(cells, term.levels))
    model = model_table(found.trait, labels, found.fit.terms, found.fit.tss)
    anova = _anova_table(found)
    if has_nominal:
        model = with_calibrated(model, [term.calibrated_score for term in found.fit.terms for _ in term.beta])
        tail_scores = found.fit.anova.tail_scores
        anova = with_calibrated(anova, anova["neg_log10_p"] if tail_scores is None else [*tail_scores, np.nan])
    return {MODEL: model, ANOVA: anova, FITTED: _fitted_table(found, samples)}


def report_fit(found: FittedTrait, tables: Mapping[str, pd.DataFrame], log: Log) -> None:
    record = found.record()
    log.say(f"\n{found.trait}: {count(record['n'], 'sample')} analysed, and {record['n_predicted']:,} more predicted.")
    say_counts(record, log)
    say_variances(found.variances, log)
    say_redundant(tables[MODEL], log)
    rows = []
    for row in tables[ANOVA].itertuples():
        f_text = "NA" if np.isnan(row.F) else f"{row.F:.5g}"
        rows.append([row.term, row.df, f"{row.sum_sq:.6g}", f_text, p_text(row.neg_log10_p, 2)])
    log.say()
    log.table(("term", "df", "deviance" if found.is_logistic else "sum_sq", "F", "p"), rows)
    variance = "deviance" if found.is_logistic else "variance"
    if found.variances:
        variance += " that kinship leaves"
    log.say(f"\nEach term is tested after those above it. The model explains {record['r2']:.1%} of the {variance}.")


def _anova_table(found: FittedTrait) -> pd.DataFrame:
    """The last row is the residual's, which has no test."""
    anova = found.fit.anova
    names = [found.terms[place].name for place in anova.terms]
    df = np.append(anova.df, anova.df_resid)
    sum_sq = np.append(anova.sum_sq, anova.rss)
    neg_log10_p = np.append(anova.neg_log10_p, np.nan)
    columns = {
        "trait": trait_column(found.trait, len(df)),
        "term": pd.array([*names, "Residuals"], TEXT),
        "df": df,
        "sum_sq": sum_sq,
        "mean_sq": sum_sq / df,
        "F": np.append(anova.f, np.nan),
        "p": 10.0**-neg_log10_p,
        "neg_log10_p": neg_log10_p,
    }
    return pd.DataFrame(columns)


def _fitted_table(found: FittedTrait, samples: Samples) -> pd.DataFrame:
    table = sample_columns(samples, found.is_shown)
    table.insert(0, "trait", trait_column(found.trait, len(table)))
    table["observed"] = found.observed[found.is_shown]
    table["fitted"] = found.fit.fitted[found.is_shown]
    table["residual"] = table["observed"] - table["fitted"]
    return table
