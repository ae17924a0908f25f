"""From a statistic to the score that ranks pairs and back, for the tests whose statistic is not F.

A test inherits from one of these classes, which gives it the `scores` and `least` that `Statistic` asks for.
"""

import numpy as np

from ...backends.tiles import MAX_DF
from ...stats.distributions import chi2_neg_log10_ps, least_chi2
from ...stats.pair_fits import PairFits

_TABLE_DFS = (1, 2, 4)  # those of an interaction between markers with two or three genotypes each


class ChiSquare:
    label = "chi2"

    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        return chi2_neg_log10_ps(stat, df)

    def least(self, scores: np.ndarray) -> np.ndarray:
        least = np.zeros((len(scores), 1 + MAX_DF))
        for df in _TABLE_DFS:
            least[:, df] = least_chi2(scores, df)
        return least

    def fits(self, stat: np.ndarray, df: np.ndarray | int = 1) -> PairFits:
        """The tests of some pairs, with no effect sizes. A statistic of NaN is that of a pair that cannot be tested."""
        df = np.where(np.isnan(stat), 0, df)
        df_resid = np.zeros_like(df)
        no_effect = np.full(len(stat), np.nan)
        return PairFits(stat, df, df_resid, self.scores(stat, df, df_resid), no_effect, no_effect)


class Normal(ChiSquare):
    """A standard normal Z, whose p counts both tails."""

    label = "Z"

    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        return chi2_neg_log10_ps(stat * stat, 1)

    def least(self, scores: np.ndarray) -> np.ndarray:
        return np.sqrt(super().least(scores))


class Accuracy(ChiSquare):
    """An accuracy has no p, and is its own score."""

    label = "accuracy"
    has_p = False

    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        return stat.copy()

    def least(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, None].repeat(1 + MAX_DF, axis=1)
