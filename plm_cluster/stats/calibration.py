"""Calibrated p for least-squares tests of markers: the F test's, unless the residual's own tail shows it to be false.

A test is given by the `share` of the residual sum of squares that it explains, and by a direction z over the samples,
along which it explains that. A "score" is -log10 p.
"""

import math

import numpy as np
from scipy import special

from .algebra import Algebra, Array
from .distributions import f_neg_log10_ps
from .least_squares import PERFECT
from .levels import UNEVEN, unevenness
from .saddlepoint import CHECKED_SCORE, ResidualTail, Shape, calibrated, normal_scores

_FAR_SCORE = 100.0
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


def f_of_scores(scores: np.ndarray, df_resid: float) -> np.ndarray:
    """The F, with one degree of freedom, that has each score.

    Far out, ln p is nearly -df_resid ln(1 + F / df_resid) / 2, so a few corrections along that line find it.
    """
    if df_resid == math.inf:
        return _chi2_of_scores(scores)
    f = special.stdtrit(df_resid, 10.0 ** -np.minimum(scores, _FAR_SCORE) / 2) ** 2
    far = np.flatnonzero(scores > _FAR_SCORE)
    for _ in range(7 if len(far) else 0):
        shortfall = scores[far] - f_neg_log10_ps(f[far], 1, df_resid)
        f[far] += (df_resid + f[far]) * np.expm1(2 * math.log(10) * shortfall / df_resid)
    return f


def on_df(scores: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The scores with `df` degrees of freedom, of the chi-squares x that have these scores with one.

    With h = x / 2, every two more df add h^k exp(-h) / k! to p, for k = df / 2 - 1.
    """
    log_p_of_one = -scores * math.log(10)
    half = np.maximum(_chi2_of_scores(scores) / 2, 1e-300)
    log_p = np.where(df % 2, log_p_of_one, -np.inf)
    for fewer in range(0, df.max(initial=0), 2):
        k = np.maximum((df - fewer) / 2 - 1, 0)
        log_term = k * np.log(half) - half - special.gammaln(k + 1)
        log_p = np.where(df - fewer > 1, np.logaddexp(log_p, log_term), log_p)
    return np.abs(log_p) / math.log(10)


def _chi2_of_scores(scores: np.ndarray) -> np.ndarray:
    """With one degree of freedom."""
    return special.ndtri_exp(-math.log(10) * scores - math.log(2)) ** 2


def _chi2_scores(chi2: np.ndarray, df: np.ndarray) -> np.ndarray:
    return f_neg_log10_ps(chi2 / df, df, math.inf)
