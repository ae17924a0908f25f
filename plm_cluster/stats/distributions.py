"""Tail probabilities as logarithms, so that a very small p keeps its value."""

import math

from scipy import special


def f_neg_log10_p(f: float, df: int, df_resid: int) -> float:
    """-log10 of the upper tail of the F distribution."""
    p = special.fdtrc(df, df_resid, f)
    if not p < 1e-280:
        return abs(math.log10(p))
    return -_log_beta_tail(df_resid / 2, df / 2, df * f / df_resid) / math.log(10)


def _log_beta_tail(a: float, b: float, odds: float) -> float:
    """log I_x(a, b) at x = 1 / (1 + odds), from the continued fraction (DLMF 8.17.22).

    This far out in the tail it converges within a few terms, so a fixed number are summed from the inside out.
    """
    x = 1 / (1 + odds)
    fraction = 1.0
    for m in range(60, -1, -1):
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / fraction
        if m:
            fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
    return -a * math.log1p(odds) - b * math.log1p(1 / odds) - math.log(a * fraction) - float(special.betaln(a, b))
