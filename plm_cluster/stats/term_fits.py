"""Least-squares tests of markers that have k columns each. The last axis of every array is that of the markers.

Let X be what a model leaves of a marker's columns, r the model's residual, S = X'X and c = X'r. Then

    beta = S⁻¹c,    joint gain = c'beta,    gain = joint gain - (g'c)² / g'Sg,

where g holds the weights of the sum that is given. F = (gain / df) / ((r'r - joint gain) / df_left).
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from .distributions import f_neg_log10_ps
from .least_squares import PERFECT
from .marker_terms import MarkerTerms


class Inverted(NamedTuple):
    """What the tests of all the residuals share."""

    inverse: np.ndarray  # (k, k, markers): S⁻¹, with a row and a column of 0 for an aliased column
    rank: np.ndarray
    given_precision: np.ndarray  # 1 / g'Sg, or 0 if nothing is given or that is aliased
    pivots: np.ndarray  # (k, markers): what each column keeps of its squares, given those before it

    def at(self, places: np.ndarray | slice) -> "Inverted":
        if isinstance(places, slice):
            return Inverted(*(array[..., places] for array in self))
        return Inverted(*(array.take(places, axis=-1) for array in self))


def inverted(s: np.ndarray, limits: np.ndarray, given: np.ndarray | None) -> Inverted:
    """By sweeping each column in turn. One whose pivot is not above its limit (k x markers) is aliased."""
    swept = s.copy()
    pivots = np.empty(limits.shape)
    for column in range(len(s)):
        pivots[column] = swept[column, column]
        reciprocal = _reciprocal(pivots[column], limits[column])
        row = swept[column] * reciprocal
        swept -= swept[:, column, None] * row
        swept[column] = row
        swept[:, column] = row
        swept[column, column] = -reciprocal
    given_precision = np.zeros(s.shape[-1])
    if given is not None:
        given_precision = _reciprocal(np.einsum("j,k,jkm->m", given, given, s), given**2 @ limits)
    return Inverted(np.negative(swept, out=swept), (pivots > limits).sum(axis=0), given_precision, pivots)


def _reciprocal(squares: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.divide(1, squares, out=np.zeros(squares.shape), where=squares > limits)


class FTests(NamedTuple):
    """A marker that cannot be tested has a df of 0, and an F of 0."""

    gain: np.ndarray
    df: np.ndarray
    rss: np.ndarray  # that is left
    df_left: np.ndarray

    @property
    def f(self) -> np.ndarray:
        return self.gain / np.maximum(self.df, 1) / self.variance

    @property
    def variance(self) -> np.ndarray:
        return self.rss / np.maximum(self.df_left, 1)

    @property
    def shares(self) -> np.ndarray:
        """With no effect, these have a beta distribution."""
        return self.gain / (self.gain + self.rss)

    def scores(self) -> np.ndarray:
        """The nominal -log10 p."""
        return f_neg_log10_ps(self.f, np.maximum(self.df, 1), np.maximum(self.df_left, 1))

    def at(self, places: np.ndarray) -> "FTests":
        return FTests(*(array[places] for array in self))


class TermFits(NamedTuple):
    beta: np.ndarray  # (k, markers); 0 where a column is aliased
    inverse: np.ndarray
    tested: FTests
    joint: FTests  # of all the columns

    @classmethod
    def of(cls, matrices: Inverted, c: np.ndarray, terms: MarkerTerms, rss: float, df_resid: int) -> Self:
        """`rss` and `df_resid` are those of the model without the markers."""
        beta = np.einsum("jkm,km->jm", matrices.inverse, c)
        joint_gain = np.einsum("jm,jm->m", beta, c).clip(0, rss)
        rss_left = np.maximum(rss - joint_gain, max(PERFECT * rss, 1e-300))
        df_left = df_resid - matrices.rank
        joint = FTests(joint_gain, matrices.rank * (df_left > 0), rss_left, df_left)
        if terms.given is None:
            return cls(beta, matrices.inverse, joint, joint)
        df = np.maximum(joint.df - (matrices.given_precision > 0), 0)
        gain = np.maximum(joint_gain - (terms.given @ c) ** 2 * matrices.given_precision, 0) * (df > 0)
        if terms.holds_variance:
            return cls(beta, matrices.inverse, FTests(gain, df, rss_left + joint_gain - gain, df_resid - df), joint)
        return cls(beta, matrices.inverse, FTests(gain, df, rss_left, df_left), joint)

    def effect(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A weighted sum of the coefficients, and its standard error. Both are NaN if one of those is aliased."""
        used = np.flatnonzero(weights)
        inverse = self.inverse[np.ix_(used, used)]
        is_fitted = (inverse.diagonal() > 0).all(axis=1)
        variances = np.einsum("j,k,jkm->m", weights[used], weights[used], inverse) * self.tested.variance
        effects = weights[used] @ self.beta[used]
        return np.where(is_fitted, effects, np.nan), np.sqrt(np.where(is_fitted, variances, np.nan))

    def at(self, places: np.ndarray) -> "TermFits":
        return TermFits(self.beta[:, places], self.inverse[..., places], self.tested.at(places), self.joint.at(places))

    def put(self, places: np.ndarray, other: "TermFits") -> None:
        """Replace the fits at some places."""
        for array, new in zip(self._arrays(), other._arrays(), strict=True):
            array[..., places] = new

    def _arrays(self) -> list[np.ndarray]:
        return [self.beta, self.inverse, *self.tested, *self.joint]


def by_welch(fits: TermFits, variances: np.ndarray, sizes: np.ndarray, is_joint: bool) -> tuple[np.ndarray, np.ndarray]:
    """For slopes in k levels of unequal `variances` s²: a factor for F over its mean s², and the df of its denominator.

    Together they give Welch's test. With the weights w = 1 / (s² S⁻¹_jj), their shares a, and n samples in each level,

        Q = Σ w (beta - Σ a beta)²,    L = Σ (1 - a)² / n / (df (df + 2)),    F = Q / df / (1 + 2 (df - 1) L),

    and the denominator has 1 / 3L df. A joint test compares the slopes with 0, and so has a = 0.
    """
    diagonals = fits.inverse.diagonal().T
    precisions = _reciprocal(diagonals, np.zeros(1))

    def terms_of_q(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = np.zeros(weights.shape) if is_joint else weights / weights.sum(axis=0)
        return weights * (fits.beta - (shares * fits.beta).sum(axis=0)) ** 2, shares

    if_equal, _ = terms_of_q(precisions)
    weighted, shares = terms_of_q(precisions / variances[:, None])
    df = (fits.joint if is_joint else fits.tested).df
    uncertainty = 1 / sizes @ ((1 - shares) ** 2 * (diagonals > 0)) / (df * (df + 2))
    mean_variance = variances @ if_equal / if_equal.sum(axis=0)
    factors = weighted.sum(axis=0) / if_equal.sum(axis=0) * mean_variance / (1 + 2 * (df - 1) * uncertainty)
    return factors, 1 / (3 * uncertainty)


def least_shares(most_p: float, most_df: int, df_resid: int) -> np.ndarray:
    """For each df from 0, a lower bound on the share of any test with at most that p. A df of 0 has no test."""
    df = np.arange(most_df + 1)
    is_tested = (df > 0) & (df < df_resid)
    shares = np.full(len(df), np.inf)
    df = df[is_tested]
    left = special.betaincinv((df_resid - df) / 2, df / 2, np.clip(most_p, 1e-100, 1))
    shares[is_tested] = (1 - left) * (1 - 1e-4)
    return shares
