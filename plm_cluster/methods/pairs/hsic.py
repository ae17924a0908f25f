"""The Hilbert-Schmidt independence criterion, with linear kernels."""

import numpy as np

from ...backends.tiles import Screen
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Columns, Judged, Refits, TraitKind, outcomes_of
from ...stats.pair_fits import CLASS_FLOOR, PairFits
from ...stats.tables import hsic
from .classes import OnCells, cell_sums_of
from .linear import product_terms
from .regression import REGRESSION_COLUMNS, regression_columns
from .scales import Normal


class Hsic(Normal, OnCells):
    """Let a and b be two markers' copies, and y what the model leaves of the trait. With all three standardised over
    the n samples that are called at both markers,

        Z = Σ a b y / √n.

    That follows from each cell's count and sum of y, as pairs x 3 x 3, and from the squares of y.
    """

    screen = Screen.HSIC
    takes = TraitKind.EITHER
    extra_columns = REGRESSION_COLUMNS

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        counts, sums, squares = cell_sums_of(hits)
        fits = self.fits(hsic(counts, sums, squares, CLASS_FLOOR))
        outcomes = outcomes_of(self.are_linked(counts), fits.df == 0)
        return Judged(outcomes, np.abs(fits.stat), fits.df, fits.df_resid)

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        return self.fits(hsic_deviates(self.setting, self.traits[trait], first, second))

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return product_terms(self.setting.source.coding, a, b)

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        return regression_columns(self.setting, self.null_fit, first, second)


def hsic_deviates(setting: PairSetting, residual: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Z of some pairs."""
    weights = np.array([np.ones(len(residual)), residual, residual * residual])
    counts, sums, squares = setting.cell_sums(first, second, weights).swapaxes(0, 1)
    return hsic(counts, sums, squares.sum(axis=(1, 2)), CLASS_FLOOR * (residual @ residual))
