"""The tables and the log text of `means`."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import count
from ..genotypes import Samples
from ..log import Log
from ..methods.trials.fit import TrialFit
from ..methods.trials.outliers import plot_residuals
from ..study.field_book import FieldBook
from .labels import TEXT, sample_columns, trait_column

MEANS = "means.tsv"
LINES = "lines.tsv"
VARIANCES = "variances.tsv"
PLOTS = "plots.tsv"
OUTLIERS = "outliers.tsv"
ENVIRONMENTS = "environments.tsv"
FILES = MEANS, LINES, VARIANCES, PLOTS, OUTLIERS, ENVIRONMENTS
_SHOWN_OUTLIERS = 5


class TraitMeans(NamedTuple):
    trait: str
    blues: np.ndarray  # of all the book's lines, or NaN
    tables: dict[str, pd.DataFrame]
    record: dict[str, Any]  # for run.json


def trait_means(fit: TrialFit, book: FieldBook, lines_left_out: dict[str, int], n_incomplete: int) -> TraitMeans:
    """`n_incomplete` counts the plots that have the trait, but lack a factor or a covariate."""
    plots = fit.plots
    blues = np.full(len(book.lines), np.nan)
    blues[book.lines_of(plots)] = fit.blues
    ids = sample_columns(book.lines, ~np.isnan(blues))
    blups, mean, variances = fit.random_lines()
    n_plots = np.bincount(plots.lines.codes)
    summary = {"n_lines": plots.n_lines, "n_plots": len(plots.values), "mean": mean, **variances._asdict()}
    of_plots, is_outlier = _plots_table(fit, book, ids)
    tables = {
        LINES: ids.assign(n=n_plots, blue=fit.blues, se=fit.blue_errors(), blup=blups),
        VARIANCES: pd.DataFrame([summary]),
        PLOTS: of_plots,
        OUTLIERS: of_plots[is_outlier].sort_values("t", key=lambda t: -t.abs().round(6), kind="stable"),
    }
    if plots.environment:
        cells = plots.cells
        levels = pd.array(plots.factors[plots.environment].levels, TEXT)
        tables[ENVIRONMENTS] = ids.iloc[cells.lines].assign(
            environment=levels[cells.environments], n=cells.sizes, value=fit.cell_values()
        )
    for table in tables.values():
        table.insert(0, "trait", trait_column(plots.trait, len(table)))
    record = {
        "n": plots.n_lines,
        "n_plots": len(plots.values),
        "n_incomplete_plots": n_incomplete,
        "n_outliers": int(is_outlier.sum()),
        "environment": plots.environment,
        "variances": {name: None if math.isnan(value) else value for name, value in variances._asdict().items()},
        "samples_left_out": lines_left_out,
    }
    return TraitMeans(plots.trait, blues, tables, record)


def _plots_table(fit: TrialFit, book: FieldBook, ids: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each plot, in the order of the file; and which of those are outliers."""
    plots = fit.plots
    residuals = plot_residuals(fit)
    rows = book.rows[plots.rows]
    environments = None
    if plots.environment:
        levels, codes = plots.factors[plots.environment]
        environments = pd.array(levels, TEXT)[codes]
    table = ids.iloc[plots.lines.codes].assign(
        row=[book.cells.number_of(row) for row in rows.tolist()],
        environment=environments,
        observed=plots.values,
        expected=plots.values - residuals.deleted,
        t=residuals.t,
    )
    order = np.argsort(rows)
    return table.astype({"environment": TEXT}).iloc[order], residuals.is_outlier[order]


def means_table(found: list[TraitMeans], lines: Samples, is_shown: np.ndarray) -> pd.DataFrame:
    blues = pd.DataFrame({means.trait: means.blues[is_shown] for means in found})
    return pd.concat([sample_columns(lines, is_shown), blues], axis=1)


def say_trait(means: TraitMeans, log: Log) -> None:
    record = means.record
    log.say()
    log.say(f"{means.trait}: {count(record['n_plots'], 'plot')} of {count(record['n'], 'line')}.")
    if record["n_incomplete_plots"]:
        n_plots = count(record["n_incomplete_plots"], "plot")
        log.warn(f"{means.trait}: left out for want of a factor or a covariate: {n_plots}.")
    _say_variances(means, log)
    outliers = means.tables[OUTLIERS]
    if len(outliers):
        log.warn(
            f"{means.trait} has {count(len(outliers), 'outlying plot')}, which {OUTLIERS} lists. None was left out: "
            "check each, and mend it or write NA."
        )
        shown = outliers[:_SHOWN_OUTLIERS]
        names = shown["id" if "id" in shown else "IID"]
        numbers = [[f"{value:.5g}" for value in shown[column]] for column in ("observed", "expected")]
        log.table(["Row", "Line", "Observed", "Expected"], zip(shown["row"], names, *numbers, strict=True))


def _say_variances(means: TraitMeans, log: Log) -> None:
    variances = means.record["variances"]
    if variances["v_resid"] is None:
        log.warn(f"{means.trait} has no plot to spare for an error, and so no variances, standard errors or BLUPs.")
        return
    interaction = ""
    if variances["v_line_env"] is not None:
        interaction = f" line x {means.record['environment']} {variances['v_line_env']:.4g},"
    log.say(f"The variances are: lines {variances['v_line']:.4g},{interaction} residual {variances['v_resid']:.4g}.")
    if interaction:
        log.say(
            f"Lines are replicated within {means.record['environment']}. --environment names another factor, or none."
        )
    log.say(
        f"The heritability is {variances['heritability']:.3f} for a line's mean, and "
        f"{variances['heritability_plot']:.3f} for one plot."
    )
