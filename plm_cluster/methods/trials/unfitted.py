"""What a factor that is not fitted would change."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...models.design import Factor
from ...stats.distributions import f_neg_log10_p
from .equations import Equations
from .fit import FixedLines
from .plots import Plots, fixed_effects


class Influence(NamedTuple):
    neg_log10_p: float  # of the factor's F test, given the lines and all that is fitted
    largest_shift: float  # of a line's value against the others, in standard deviations of those values


def influence(plots: Plots, name: str, factor: Factor) -> Influence:
    """Both fits are least squares."""
    without = _least_squares(plots)
    fitted = _least_squares(replace(plots, factors=plots.factors | {name: factor}))
    df = without.df_resid - fitted.df_resid
    spread = fitted.line_effects.std()
    if df <= 0 or fitted.df_resid <= 0 or spread == 0:
        return Influence(0.0, 0.0)
    f = max(without.rss - fitted.rss, 0) / df / fitted.v_resid
    shifts = fitted.line_effects - without.line_effects
    return Influence(f_neg_log10_p(f, df, fitted.df_resid), float(np.abs(shifts - np.median(shifts)).max() / spread))


def is_laid_out(lines: np.ndarray, codes: np.ndarray) -> bool:
    """Whether a line's plots agree in a column clearly less often than any two plots do.

    That is so for sites, years and blocks, over which each line is spread. A score of a few values is the opposite.
    """

    def n_pairs(groups: np.ndarray) -> float:
        sizes = np.unique(groups, return_counts=True)[1]
        return float(sizes @ (sizes - 1)) / 2

    chance = n_pairs(codes) / max(n_pairs(np.zeros_like(codes)), 1)
    expected = chance * n_pairs(lines)
    n_agreeing = n_pairs(lines * (codes.max() + 1) + codes)
    return bool(n_agreeing < expected - 3 * (expected * (1 - chance)) ** 0.5)


def _least_squares(plots: Plots) -> FixedLines:
    return FixedLines(Equations(plots, fixed_effects(plots).columns), 0.0)
