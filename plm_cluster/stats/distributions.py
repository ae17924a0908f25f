"""Tail probabilities as logarithms, so that a very small p keeps its value. A "score" is -log10 p.

With infinitely many residual degrees of freedom, F is a chi-square over its own. That is the F of a status.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

MEDIAN_CHI_SQUARE = 0.454936  # with one degree of freedom
_TINY_P = 1e-280  # a smaller p is close to underflow, so its logarithm is computed directly
_FAR_SCORE = 100.0  # up to which Student's t is inverted directly


def f_neg_log10_p(f: float, df: int, df_resid: float) -> float:
    """-log10 P(F > f), for the F distribution with `df` and `df_resid` degrees of freedom."""
    if df_resid == math.inf:
        return _any_chi2_score(f * df, df)
    p = special.fdtrc(df, df_resid, f)
    if p < _TINY_P:
        return float(_far_f_score(f, df, df_resid))
    return abs(math.log10(p))


def f_neg_log10_ps(f: np.ndarray, df: np.ndarray | int, df_resid: np.ndarray | float) -> np.ndarray:
    """-log10 P(F > f) for each entry of `f`. The degrees of freedom are single numbers, or have the shape of `f`."""
    if np.ndim(df_resid) == 0 and df_resid == math.inf:
        return chi2_neg_log10_ps(f, 1) if np.all(df == 1) else np.vectorize(_any_chi2_score, [float])(f * df, df)
    p = special.fdtrc(df, df_resid, f)
    scores = np.abs(np.log10(np.maximum(p, _TINY_P)))
    is_tiny = p < _TINY_P
    if is_tiny.any():
        f, df, df_resid = np.broadcast_arrays(f, df, df_resid)
        scores[is_tiny] = _far_f_score(f[is_tiny], df[is_tiny], df_resid[is_tiny])
    return scores


@lru_cache(256)  # a scan asks for the same few for each of its traits
def least_f(p: float, df_resid: float) -> float:
    """A lower bound on the F, with one degree of freedom, of any test whose p-value is at most `p`.

    The bound is the square of Student's t at p / 2, lowered by a millionth to allow for rounding.
    """
    if p < 1:
        t = float(special.stdtrit(df_resid, max(p, 1e-100) / 2))
        return t**2 * (1 - 1e-6)
    return 0.0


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


def inflation_factor(median_score: float) -> float:
    """The genomic inflation factor: the chi-square of the median p, over the chi-square of p = 0.5.

    Both have one degree of freedom, so each is the square of the normal quantile at p / 2.
    """
    log_half_p = -median_score * math.log(10) - math.log(2)
    return float(special.ndtri_exp(log_half_p) / special.ndtri(0.25)) ** 2


def is_inflated(factor: float, n_tests: int) -> bool:
    """Whether an inflation factor is over 1.1 by three standard errors, which come to about 7 / sqrt(n_tests)."""
    return n_tests > 0 and factor > 1.1 + 7 / math.sqrt(n_tests)


def _any_chi2_score(x: float, df: int) -> float:
    """-log10 P(chi-square > x). Far out in the tail, P is its density times a continued fraction (DLMF 8.9.2)."""
    p = special.chdtrc(df, max(x, 0))
    if not p < _TINY_P:
        return abs(math.log10(p))
    a = df / 2
    z = x / 2
    fraction = z
    for m in range(60, 0, -1):
        fraction = z + (m - a) / (1 + m / fraction)
    return (z - a * math.log(z) + math.lgamma(a) + math.log(fraction)) / math.log(10)


def _far_f_score(f: Any, df: Any, df_resid: Any) -> Any:
    """-log10 P(F > f) far out in the tail, from P = I_x(df_resid / 2, df / 2) at x = 1 / (1 + df f / df_resid)."""
    return -_log_beta_tail(df_resid / 2, df / 2, df * f / df_resid) / math.log(10)


def _log_beta_tail(a: Any, b: Any, odds: Any) -> Any:
    """ln I_x(a, b), the incomplete beta function, at x = 1 / (1 + odds), from its continued fraction (DLMF 8.17.22).

    Far out in the tail the fraction converges within a few terms, so a fixed number are summed from the inside out.
    """
    x = 1 / (1 + odds)
    fraction = 1.0
    for m in range(60, -1, -1):
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / fraction
        if m:
            fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
    return -a * np.log1p(odds) - b * np.log1p(1 / odds) - np.log(a * fraction) - special.betaln(a, b)


def chi2_neg_log10_ps(x: np.ndarray, df: np.ndarray | int) -> np.ndarray:
    """-log10 P(chi-square > x) for each entry of `x`, with 1, 2 or 4 degrees of freedom.

    P is 2 Φ(-√x) for one degree of freedom, exp(-x / 2) for two, and exp(-x / 2) (1 + x / 2) for four.
    """
    x = np.maximum(x, 0)
    log_p_of_one_df = special.log_ndtr(-np.sqrt(x)) + math.log(2)
    neg_log_p_of_even_df = x / 2 - np.log1p(x / 2) * (df == 4)
    return np.abs(np.where(df == 1, log_p_of_one_df, neg_log_p_of_even_df)) / math.log(10)


def least_chi2(scores: np.ndarray, df: int) -> np.ndarray:
    """For each score, a lower bound on the chi-square of any test that reaches that score.

    From a score of 300 on, p would underflow. The bound is then -2 ln p - 40, which the chi-square always exceeds.
    """
    exact = special.chdtri(df, 10.0 ** -scores.clip(0, 300))
    far_bound = 2 * math.log(10) * scores - 40
    return np.where(scores < 300, exact, far_bound)
