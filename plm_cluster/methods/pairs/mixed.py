"""The linear test in a mixed model. The screen is plain least squares of V⁻¹r, and its survivors are fitted exactly."""

import numpy as np

from ...backends.tiles import Side, Tiles
from ...engine.pairs.setting import Setting
from ...engine.pairs.statistic import Judged, Refits, Traces
from ...stats.model import Model
from ...stats.pair_fits import PairFits, fit_products
from .linear import Linear
from .residuals import OnResiduals


class Mixed(OnResiduals):
    most_traits, imputes = Linear.most_traits, True
    least_batch = 64  # or the covariance would be read again for each few pairs

    def __init__(self, setting: Setting, model: Model, residuals: np.ndarray) -> None:
        super().__init__(setting, model, residuals)
        assert model.mixing
        plain = Model(setting.values, model.groups)
        plain.extend(model.mixing.power(model.vectors, 0.5))
        self._screen = Linear(setting, plain, model.as_weights(residuals))
        self.recipe = self._screen.recipe

    @staticmethod
    def trait(setting: Setting, model: Model, order: np.ndarray | None) -> np.ndarray:
        return model.residual if order is None else model.shuffled(model.residual, order[None])[0]

    @property
    def doubt(self) -> str:
        return "The screen adjusts only the trait for kinship."

    @property
    def n_candidates(self) -> int:
        return 10

    def columns(self) -> np.ndarray:
        return self._screen.columns()

    def records(self, traces: Traces, side: Side, tiles: Tiles) -> np.ndarray:
        return self._screen.records(traces, side, tiles)

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        return self._screen.judge(hits, least)

    def least(self, scores: np.ndarray) -> np.ndarray:
        return self._screen.least(scores)

    def cuts(self, least: np.ndarray) -> np.ndarray:
        return self._screen.cuts(least)

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._screen.terms(a, b)

    def fit_codes(self, a: np.ndarray, b: np.ndarray, residual: np.ndarray) -> PairFits:
        return fit_products(self.model, residual, *map(self.setting.source.coding.impute, (a, b)))
