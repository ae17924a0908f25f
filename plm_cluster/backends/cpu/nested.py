"""The gain of a marker that has a slope in each family. The matrices are small, so the host does this for a GPU too."""

import numpy as np

from ...stats.least_squares import ALIASED
from .jit import kernel

_UNSURE = 100  # a column that is within this factor of the aliasing limit may fall on either side of it
_IMPRECISE = 1e-5


@kernel(reorder=True)
def solve(
    s: np.ndarray,
    css: np.ndarray,
    c: np.ndarray,
    gains: np.ndarray,
    df: np.ndarray,
    is_doubtful: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """gains = c' s⁻¹ c for some residuals, by Cholesky's method with aliased columns passed over.

    `s` is markers x families x families, `css` markers x families, and `c` markers x residuals x families.
    """
    n = s.shape[1]
    lower = np.zeros((n, n))
    inverse = np.zeros(n)
    solved = np.zeros(n)
    for marker in range(start, stop):
        df[marker] = 0
        is_doubtful[marker] = False
        for row in range(n):
            for column in range(row + 1):
                rest = s[marker, row, column]
                for k in range(column):
                    rest -= lower[row, k] * lower[column, k]
                lower[row, column] = rest * inverse[column] if column < row else rest
            rest = lower[row, row]
            limit = css[marker, row]
            is_fitted = limit > 0 and rest > ALIASED * limit
            is_doubtful[marker] |= limit > 0 and ALIASED / _UNSURE * limit < rest < _IMPRECISE * limit
            inverse[row] = 1 / np.sqrt(rest) if is_fitted else 0
            df[marker] += is_fitted
        for residual in range(c.shape[1]):
            gain = 0.0
            for row in range(n):
                rest = c[marker, residual, row]
                for k in range(row):
                    rest -= lower[row, k] * solved[k]
                solved[row] = rest * inverse[row]
                gain += solved[row] ** 2
            gains[marker, residual] = gain
