"""What the tests share whose screens take products of the genotypes with a trait's residual."""

from functools import lru_cache

import numpy as np

from ...backends.tiles import COARSE_SLOTS, MAX_DF, Slots
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Statistic
from ...stats.distributions import f_neg_log10_ps
from ...stats.least_squares import LinearFit

_F_GRID = np.geomspace(2.0, 1e7, 1500)  # above 2, a larger df_resid always gives a smaller p, for any df
_COARSE_STEP = 32  # a product of coarse planes runs over a multiple of so many slots


class OnResiduals(Statistic):
    """A test whose traits are residuals of the model, as traits x samples. By default its statistic is F."""

    most_df_resid: int  # that any pair can have
    dfs = range(1, 1 + MAX_DF)  # that a pair can have

    def __init__(self, setting: PairSetting, null_fit: LinearFit, residuals: np.ndarray) -> None:
        super().__init__(setting, null_fit, residuals)
        lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
        self.unit_traits = residuals / np.maximum(lengths, 1e-300)

    @staticmethod
    def trait(setting: PairSetting, null_fit: LinearFit, order: np.ndarray | None) -> np.ndarray:
        """A permutation shuffles the model's residual, and takes the model's terms out of it again."""
        if order is None:
            return null_fit.residual
        return null_fit.project(null_fit.residual[order][None]).rest[0]

    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        return f_neg_log10_ps(stat, df, df_resid)

    def least(self, scores: np.ndarray) -> np.ndarray:
        """Scores x df: the largest F on a grid that falls short of the score, even with `most_df_resid`."""
        least = np.zeros((len(scores), 1 + MAX_DF))
        for df in self.dfs:
            n_short = np.searchsorted(_grid_scores(df, self.most_df_resid), scores)
            least[:, df] = np.append(0, _F_GRID)[n_short]
        return least

    def coarse_slots(self, slots: Slots) -> range | None:
        """The slots that a product of coarse planes runs over, or None if there can be no such planes."""
        if not self.setting.backend.has_coarse_planes or len(slots.samples) > COARSE_SLOTS:
            return None
        n_used = slots.edges[-1]
        return range(n_used + -n_used % _COARSE_STEP)

    def in_slots(self, rows: np.ndarray, slots: Slots) -> np.ndarray:
        """Rows over the analysed samples, laid out over the slots. An empty slot gets 0."""
        place_among_analysed = np.cumsum(self.setting.analysed) - 1
        laid_out = rows[:, place_among_analysed[slots.samples]]
        return np.ascontiguousarray(np.where(slots.samples < 0, 0.0, laid_out))


@lru_cache(64)
def _grid_scores(df: int, df_resid: int) -> np.ndarray:
    return f_neg_log10_ps(_F_GRID, df, df_resid)
