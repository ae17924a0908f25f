"""What the tests share whose screens take products with a trait's residual."""

from abc import abstractmethod
from functools import lru_cache

import numpy as np

from ...backends.tiles import COARSE_SLOTS, MAX_DF, Slots
from ...engine.pairs.setting import Setting
from ...engine.pairs.statistic import Statistic
from ...stats.distributions import f_neg_log10_ps
from ...stats.model import Model
from ...stats.pair_fits import PairFits

_F_GRID = np.geomspace(2.0, 1e7, 1500)  # above 2, a larger df_resid always gives a smaller p, for any df


class OnResiduals(Statistic):
    """Its traits are residuals in the model, and unless it says otherwise its statistic is F."""

    most_df_resid: int
    least_batch = 1  # pairs that are fitted at once
    dfs = range(1, 1 + MAX_DF)

    def __init__(self, setting: Setting, model: Model, residuals: np.ndarray) -> None:
        super().__init__(setting, model, residuals)
        self.unit_traits = residuals / np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-300)

    @staticmethod
    def trait(setting: Setting, model: Model, order: np.ndarray | None) -> np.ndarray:
        """What the model leaves of its own residual, once that is shuffled."""
        return model.residual if order is None else model.project(model.residual[order][None]).rest[0]

    @abstractmethod
    def fit_codes(self, a: np.ndarray, b: np.ndarray, residual: np.ndarray) -> PairFits:
        """The test of some pairs, from their codes."""

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        parts = self.setting.over_pairs(
            lambda a, b: self.fit_codes(a, b, self.traits[trait]), first, second, self.least_batch
        )
        return PairFits.joined(parts)

    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        return f_neg_log10_ps(stat, df, df_resid)

    def least(self, scores: np.ndarray) -> np.ndarray:
        least = np.zeros((len(scores), 1 + MAX_DF))
        for df in self.dfs:
            least[:, df] = np.append(0, _F_GRID)[np.searchsorted(_grid_scores(df, self.most_df_resid), scores)]
        return least

    def coarse_slots(self, slots: Slots) -> range | None:
        """What a product of coarse planes runs over, if there can be any."""
        is_possible = self.setting.backend.has_coarse_planes and len(slots.samples) <= COARSE_SLOTS
        return range(slots.edges[-1] + -slots.edges[-1] % 32) if is_possible else None

    def in_slots(self, rows: np.ndarray, slots: Slots) -> np.ndarray:
        """Rows over the analysed samples, laid out over the slots."""
        among_analysed = np.cumsum(self.setting.analysed) - 1
        return np.ascontiguousarray(np.where(slots.samples < 0, 0.0, rows[:, among_analysed[slots.samples]]))


@lru_cache(64)
def _grid_scores(df: int, df_resid: int) -> np.ndarray:
    return f_neg_log10_ps(_F_GRID, df, df_resid)
