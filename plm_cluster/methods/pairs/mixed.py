"""The linear test in a mixed model, whose samples have the covariance V."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ...backends.tiles import Recipe, Side, Tiles
from ...engine.pairs.columns import PairColumns
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Judged, Refits, Traces
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import PairFits
from ...stats.robust_pairs import Terms
from ...stats.spectrum import Covariance
from .linear import Linear, product_terms
from .residuals import OnResiduals

CANDIDATES_PER_ROW = 10


class Mixed(OnResiduals):
    """The F of `Linear`, with the trait, the model's columns, a, b and ab all whitened: multiplied by V^(-1/2).

    Whitening takes samples² operations for each pair, which is too many for a scan. So the screen is the plain
    `Linear` test of V⁻¹r, where r is the trait less its fixed effects, and only its best pairs are fitted exactly.
    `residuals` are whitened, as traits x samples.
    """

    screened_by: type[OnResiduals] = Linear
    most_traits = Linear.most_traits
    imputes = True
    has_robust_tests = True
    approximate_candidates = CANDIDATES_PER_ROW

    @cached_property
    def _screen(self) -> OnResiduals:
        """It takes products with all the eigenvectors, so it is made only for a scan."""
        setting = self.setting
        null_fit = self.null_fit
        assert isinstance(null_fit.covariance, Covariance)
        unwhitened = LinearFit(setting.values, null_fit.groups)
        unwhitened.extend(null_fit.covariance.power(setting.screened_fit(null_fit).vectors, 0.5))
        of_screen = replace(setting, calibrates=False, fit_without_loci=None)
        return self.screened_by(of_screen, unwhitened, null_fit.as_weights(self.screened_traits))

    @cached_property
    def recipe(self) -> Recipe:  # type: ignore[override]
        return self._screen.recipe

    @staticmethod
    def trait(setting: PairSetting, null_fit: LinearFit, order: np.ndarray | None) -> np.ndarray:
        """A permutation shuffles the whitened residual, whose samples are exchangeable."""
        if order is None:
            return null_fit.residual
        return null_fit.shuffled(null_fit.residual, order[None])[0]

    @property
    def why_approximate(self) -> str:
        return "The screen adjusts only the trait for kinship."

    def columns(self) -> np.ndarray:
        return self._screen.columns()

    def records(self, traces: Traces, side: Side | None, tiles: Tiles) -> np.ndarray:
        return self._screen.records(traces, side, tiles)

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        return self._screen.judge(hits, least)

    def least(self, scores: np.ndarray) -> np.ndarray:
        return self._screen.least(scores)

    def cuts(self, least: np.ndarray) -> np.ndarray:
        return self._screen.cuts(least)

    def robust_terms(self, columns: PairColumns) -> Terms:
        return columns.product_terms()

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return product_terms(self.setting.source.coding, a, b)

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        return self.setting.product_fits(self.null_fit, self.traits[trait], first, second)
