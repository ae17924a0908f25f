"""From a statistic to the score that ranks pairs and back, for the tests whose statistic is not F."""

import numpy as np

from ...backends.tiles import MAX_DF
from ...stats.distributions import chi2_neg_log10_ps, least_chi2
from ...stats.pair_fits import PairFits


class ChiSquare:
    label = "chi2"

    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        return chi2_neg_log10_ps(stat, df)

    def least(self, scores: np.ndarray) -> np.ndarray:
        least = np.zeros((len(scores), 1 + MAX_DF))
        for df in (1, 2, 4):
            least[:, df] = least_chi2(scores, df)
        return least

    def fits(self, stat: np.ndarray, df: np.ndarray | int = 1) -> PairFits:
        """A statistic of NaN is that of a pair that cannot be tested."""
        df, none = df * ~np.isnan(stat), np.full(len(stat), np.nan)
        return PairFits(stat, df, 0 * df, self.scores(stat, df, df), none, none)


class Normal(ChiSquare):
    """Both tails."""

    label = "Z"

    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        return chi2_neg_log10_ps(stat * stat, 1)

    def least(self, scores: np.ndarray) -> np.ndarray:
        return np.sqrt(super().least(scores))


class Accuracy(ChiSquare):
    """It is its own score, and has no p."""

    label, has_p = "accuracy", False

    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        return stat.copy()

    def least(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, None].repeat(1 + MAX_DF, axis=1)
