"""Tail probabilities as logarithms, so that a very small p keeps its value."""

import math
from typing import Any

import numpy as np
from scipy import special


def f_neg_log10_p(f: float, df: int, df_resid: int) -> float:
    """-log10 of the upper tail of the F distribution."""
    p = special.fdtrc(df, df_resid, f)
    if not p < 1e-280:
        return abs(math.log10(p))
    return float(-_log_beta_tail(df_resid / 2, df / 2, df * f / df_resid) / math.log(10))


def f_neg_log10_ps(f: np.ndarray, df: np.ndarray | int, df_resid: np.ndarray | int) -> np.ndarray:
    """The same for arrays."""
    p = special.fdtrc(df, df_resid, f)
    scores, far = np.abs(np.log10(np.maximum(p, 1e-280))), p < 1e-280
    if far.any():
        f, df, df_resid = (array[far] for array in np.broadcast_arrays(f, df, df_resid))
        scores[far] = -_log_beta_tail(df_resid / 2, df / 2, df * f / df_resid) / math.log(10)
    return scores


def least_f(p: float, df_resid: int) -> float:
    """An F with one degree of freedom that none with so small a p is under."""
    return float(special.stdtrit(df_resid, max(p, 1e-100) / 2)) ** 2 * (1 - 1e-6) if p < 1 else 0.0


def inflation_factor(median_score: float) -> float:
    """The median -log10 p as a chi-square, over its expected value."""
    return float(special.ndtri_exp(-median_score * math.log(10) - math.log(2)) / special.ndtri(0.25)) ** 2


def is_inflated(factor: float, n_tests: int) -> bool:
    """Whether it is over 1.1 by three standard errors of the estimate."""
    return n_tests > 0 and factor > 1.1 + 7 / math.sqrt(n_tests)


def _log_beta_tail(a: Any, b: Any, odds: Any) -> Any:
    """log I_x(a, b) at x = 1 / (1 + odds), from the continued fraction (DLMF 8.17.22).

    This far out in the tail it converges within a few terms, so a fixed number are summed from the inside out.
    """
    x = 1 / (1 + odds)
    fraction = 1.0
    for m in range(60, -1, -1):
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / fraction
        if m:
            fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
    return -a * np.log1p(odds) - b * np.log1p(1 / odds) - np.log(a * fraction) - special.betaln(a, b)


def chi2_neg_log10_ps(x: np.ndarray, df: np.ndarray | int) -> np.ndarray:
    """-log10 of the upper tail of the chi-square distribution, for 1, 2 or 4 degrees of freedom."""
    x = np.maximum(x, 0)
    even = x / 2 - np.log1p(x / 2) * (df == 4)
    return np.abs(np.where(df == 1, special.log_ndtr(-np.sqrt(x)) + math.log(2), even)) / math.log(10)


def least_chi2(scores: np.ndarray, df: int) -> np.ndarray:
    """A chi-square that none with so high a score is under. Far out, it lacks less than 40 of twice -ln p."""
    return np.where(scores < 300, special.chdtri(df, 10.0 ** -scores.clip(0, 300)), 2 * math.log(10) * scores - 40)
