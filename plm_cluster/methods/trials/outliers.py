"""The plots that lie far from what their line's other plots predict."""

from typing import NamedTuple

import numpy as np
from scipy import special

from .fit import TrialFit, in_batches

LEVEL = 0.05  # the chance that a trait with normal errors has any outlier
_PLOTS_FOR_SPREAD = 30  # from so many, an environment's own spread counts
_MOST_PRODUCTS = 2e10
_LARGE_T = 2.0
_ALONE = 1e-8  # a plot with less of its variance left in its residual is fitted exactly


class PlotResiduals(NamedTuple):
    """Of each plot. Both are NaN for a plot that nothing else predicts."""

    deleted: np.ndarray  # its value, less its prediction from all the other plots
    t: np.ndarray  # that over its standard error
    is_outlier: np.ndarray


def plot_residuals(fit: TrialFit) -> PlotResiduals:
    """With the lines fixed, let P y be the weighted residuals. A plot's deleted residual is (P y)_i / P_ii.

    P_ii needs the plot's leverage on the fixed effects. Among very many blocks, that is found only where t is large.
    The threshold is Bonferroni's, and is raised in an environment whose plots scatter more than the others.
    """
    n_plots = len(fit.plots.values)
    model = fit.fixed_lines
    if model.df_resid < 2 or model.rss <= fit.equations.least_rss:
        return PlotResiduals(np.full(n_plots, np.nan), np.full(n_plots, np.nan), np.zeros(n_plots, bool))
    cells = fit.plots.cells
    lines = fit.plots.lines.codes
    cell_weights = model.sums.cell_weights[cells.of_plot]
    plot_weights = cell_weights / cells.sizes[cells.of_plot]
    cell_residuals = (fit.equations.cell_means @ model.to_residual)[cells.of_plot]
    within_cell = fit.equations.plot_rows @ model.to_residual - cell_residuals
    weighted = within_cell + plot_weights * (cell_residuals - model.line_effects[lines])
    precisions = 1 - 1 / cells.sizes[cells.of_plot]
    precisions += plot_weights**2 * (1 / cell_weights - 1 / model.sums.line_weights[lines])

    threshold = -special.stdtrit(model.df_resid - 1, LEVEL / 2 / n_plots)
    is_exact = np.ones(n_plots, bool)
    if n_plots * len(model.kept) ** 2 > _MOST_PRODUCTS:
        is_exact = weighted**2 > _LARGE_T**2 * model.v_resid * precisions
    for plots in in_batches(np.flatnonzero(is_exact)):
        cell_means = fit.equations.cell_means[cells.of_plot[plots]].toarray()
        rows = fit.equations.plot_rows[plots].toarray() - cell_means
        rows += plot_weights[plots, None] * (cell_means - model.line_means(lines[plots]))
        precisions[plots] -= model.variances_of(rows)
    precisions[precisions < _ALONE] = np.nan

    rss_without = np.maximum(model.rss - weighted**2 / precisions, fit.equations.least_rss)
    t = weighted / np.sqrt(precisions * rss_without / (model.df_resid - 1))
    sizes = np.abs(t)
    is_outlier = sizes > threshold * _spreads(sizes, cells.environments[cells.of_plot])
    return PlotResiduals(weighted / precisions, t, is_outlier & _is_worst_of_line(sizes, lines))


def _spreads(sizes: np.ndarray, environments: np.ndarray) -> np.ndarray:
    """For each plot, the standard deviation of t in its environment, from the median size. It is at least 1."""
    spreads = np.ones(len(sizes))
    known = np.flatnonzero(~np.isnan(sizes))
    known = known[np.argsort(environments[known], kind="stable")]
    for plots in np.split(known, np.flatnonzero(np.diff(environments[known])) + 1):
        if len(plots) >= _PLOTS_FOR_SPREAD:
            spreads[plots] = max(1, np.median(sizes[plots]) / special.ndtri(0.75))
    return spreads


def _is_worst_of_line(sizes: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """One wrong plot makes its line's others look wrong too. Of a line's two plots, either may be the wrong one."""
    worst = np.zeros(lines.max() + 1)
    np.fmax.at(worst, lines, sizes)
    return sizes >= worst[lines] * (1 - 1e-6)
