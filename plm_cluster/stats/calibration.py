"""Calibrated p for least-squares tests of markers: the F test's, unless the residual's own tail shows it to be false.

A test is given by the `share` of the residual sum of squares that it explains, and by a direction z over the samples,
along which it explains that. A "score" is -log10 p.
"""

import math

import numpy as np

from .algebra import Algebra, Array
from .distributions import f_neg_log10_ps, on_df
from .least_squares import PERFECT
from .levels import UNEVEN, unevenness
from .saddlepoint import CHECKED_SCORE, ResidualTail, Shape, calibrated, normal_scores

_LEAST_OF_DEVIATE = 0.5  # the least share of a test's deviate that its raw sum counts as


class ResidualCheck:
    """Checks tests against one residual, whose product with a raw column is the sum that they test.

    `levels` numbers each sample's level of the first factor. A residual that `is_weighted` is a mixed model's V⁻¹r,
    and every test that is checked must then be of that very residual.
    """

    def __init__(
        self, residual: np.ndarray, leverages: np.ndarray, levels: np.ndarray, algebra: Algebra, is_weighted: bool
    ) -> None:
        self._weights = residual if is_weighted else None
        self.is_uneven = unevenness(residual, leverages, levels) >= UNEVEN
        self._tail = ResidualTail(residual, leverages, algebra)
        self._algebra = algebra
        self._length = math.sqrt(residual @ residual)

    @property
    def shape(self) -> Shape:
        return self._tail.shape

    def is_doubtful(self, shares: np.ndarray, largest: np.ndarray) -> np.ndarray:
        """A flag for each test that needs `scores`. `largest` is max |z_i| / |z|, or a bound on that."""
        return ~self._tail.is_near_normal(self._deviates(shares), largest)

    def scores(
        self,
        nominal: np.ndarray,
        shares: np.ndarray,
        df: np.ndarray,
        directions: Array,
        lengths: np.ndarray | None = None,
    ) -> np.ndarray:
        """The calibrated scores. `directions` is tests x samples, in the back end's memory, and has those `lengths`.

        With several df, the tail along the test's direction is turned into a normal deviate, whose square is a
        chi-square with those df.
        """
        algebra = self._algebra
        if lengths is None:
            lengths = np.sqrt(algebra.to_host(algebra.grams(directions, 1)).ravel())
        sds = self._tail.sd * lengths
        deviates = self._deviates(shares)
        normal = normal_scores(deviates)
        robust = self._tail.scores(directions, deviates * sds, sds)
        if self._weights is not None:
            robust = np.minimum(robust, self._by_raw_sums(self._weights, directions, sds, deviates))
        if (is_joint := df > 1).any():
            robust[is_joint] = on_df(robust[is_joint], df[is_joint])
            normal[is_joint] = _chi2_scores(deviates[is_joint] ** 2, df[is_joint])
        return np.where(nominal > CHECKED_SCORE, calibrated(nominal, normal, robust), nominal)

    def scores_on_host(
        self, nominal: np.ndarray, shares: np.ndarray, df: np.ndarray, directions: np.ndarray
    ) -> np.ndarray:
        """As `scores`, for directions on the host. Only the doubtful ones go to the back end."""
        squares = directions * directions
        totals = np.maximum(squares.sum(axis=1), 1e-150)
        is_near_normal = self._tail.is_near_normal(
            self._deviates(shares),
            largest=np.sqrt(squares.max(axis=1) / totals),
            cubes=np.vecdot(squares, directions) / totals**1.5,
            fourths=np.vecdot(squares, squares) / totals**2,
        )
        rows = np.flatnonzero(~is_near_normal & (nominal > CHECKED_SCORE))
        scores = nominal.copy()
        if len(rows):
            held = self._algebra.to_backend(directions[rows])
            scores[rows] = self.scores(nominal[rows], shares[rows], df[rows], held, np.sqrt(totals[rows]))
        return scores

    def _by_raw_sums(self, weights: np.ndarray, directions: Array, sds: np.ndarray, deviates: np.ndarray) -> np.ndarray:
        """The scores that the tails of the raw sums z'w allow, for the weighted residual w.

        A mixed model's deviate can exceed that sum's, since each marker has its own x'V⁻¹x and refitted variances. For
        an outlier's private allele it is then beyond the largest draw, where the tail ends and would confirm any p.
        So the raw sum's score is taken, times (the deviate's normal score / the sum's)^s. Here s is the share of its
        normal score that the sum keeps: near 1 for a common allele, and small where one sample decides.
        """
        algebra = self._algebra
        sums = algebra.to_host(algebra.products(directions, algebra.to_backend(weights[None].copy()))).ravel()
        raw = np.clip(np.abs(sums) / np.maximum(sds, 1e-300), _LEAST_OF_DEVIATE * deviates, deviates)
        robust = self._tail.scores(directions, raw * sds, sds)
        normal = np.maximum(normal_scores(raw), 1e-300)
        return robust * (normal_scores(deviates) / normal) ** np.minimum(robust / normal, 1)

    def _deviates(self, shares: np.ndarray) -> np.ndarray:
        return np.sqrt(np.minimum(shares, 1)) * (self._length / (self._tail.sd or np.inf))


def nominal_scores(shares: np.ndarray, df: np.ndarray | int, df_resid: int) -> np.ndarray:
    """Of the F tests of terms that explain those shares of a residual with `df_resid` degrees of freedom."""
    df_left = np.maximum(df_resid - df, 1)
    return f_neg_log10_ps(shares / np.maximum(1 - shares, PERFECT) * df_left / df, df, df_left)


def _chi2_scores(chi2: np.ndarray, df: np.ndarray) -> np.ndarray:
    return f_neg_log10_ps(chi2 / df, df, math.inf)
