"""HSIC with linear kernels: Z = Σ a b y / √n, with all three standardised over the samples called at both markers."""

import numpy as np

from ...backends.tiles import Screen
from ...engine.pairs.statistic import Columns, Judged, Refits, Trait, outcomes_of
from ...stats.pair_fits import CLASS_FLOOR, PairFits, cell_sums, cells_of
from ...stats.tables import cell_ld, hsic
from .classes import OnCells
from .linear import product_terms
from .regression import REGRESSION, regression
from .scales import Normal


class Hsic(Normal, OnCells):
    """y is what the model leaves of the trait."""

    screen, takes, own_columns = Screen.HSIC, Trait.EITHER, REGRESSION

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        counts, sums = hits.sums[:, :9].reshape(-1, 3, 3), hits.sums[:, 9:18].reshape(-1, 3, 3)
        fits = self.fits(hsic(counts, sums, hits.sums[:, 18], CLASS_FLOOR))
        outcomes = outcomes_of(cell_ld(counts) > self.setting.limits.exact_max_ld, fits.df == 0)
        return Judged(outcomes, np.abs(fits.stat), fits.df, fits.df_resid)

    def fit_codes(self, a: np.ndarray, b: np.ndarray, residual: np.ndarray) -> PairFits:
        counts, sums, squares = cell_sums(cells_of(a, b), None, residual, residual * residual)
        return self.fits(hsic(counts, sums, squares.sum(axis=(1, 2)), CLASS_FLOOR * (residual @ residual)))

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return product_terms(self.setting.source.coding, a, b)

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        return regression(self.setting, self.model, first, second)
