"""The running numbers of forward regression. `gains.cu` is the same arithmetic for the GPU."""

import numpy as np

from ..base import Filters, Margins, State
from .jit import kernel


@kernel
def start(state: State, moments: np.ndarray, filters: Filters) -> np.ndarray:
    tally = np.zeros(4, np.int64)
    for i in range(len(state.s)):
        called, total, squares = moments[0, i], moments[1, i], moments[2, i]
        n, full = max(called, 1), called * filters.top
        # About a whole number near the mean, the sum of squares is exact in integers.
        near = (total + n // 2) // n
        css = squares - near * (2 * total - near * called) - (total - near * called) ** 2 / n
        if (filters.n_samples - called) / filters.n_samples > filters.max_missing:
            tally[0], css = tally[0] + 1, 0.0
        elif min(total, full - total) / max(full, 1) < filters.min_maf:
            tally[1], css = tally[1] + 1, 0.0
        elif css == 0:
            tally[2] += 1
        elif called < filters.n_samples:
            tally[3] += 1
        state.mean[i], state.css[i], state.s[i], state.c[i] = total / n, css, css, 0.0
    return tally


@kernel
def advance(state: State, sums: np.ndarray, factors: np.ndarray, start: int, stop: int) -> None:
    s, c = state.s[start:stop], state.c[start:stop]
    for k in range(len(sums)):
        d, shrink, shift = sums[k, start:stop], factors[0, k], factors[1, k]
        for i in range(len(d)):
            s[i] -= shrink * d[i] * d[i]
            c[i] += shift * d[i]


@kernel
def bound(mean: float, css: float, s: float, c: float, margins: Margins) -> tuple[float, float]:
    """The least and the most that a marker's gain can be. The most is -1 if it is certainly aliased, or left out."""
    norm = np.sqrt(css + margins.n_samples * mean * mean)
    s_error, c_error, least_s = margins.s_error * norm * np.sqrt(css), margins.c_error * norm, margins.aliased * css
    at_least = max(abs(c) - c_error, 0.0) ** 2 / (s + s_error)
    at_most = (abs(c) + c_error) ** 2 / max(s - s_error, least_s)
    return (
        at_least if (css > 0) & (s - s_error > least_s) else 0.0,
        at_most if (css > 0) & (s + s_error >= least_s) else -1.0,
    )


@kernel
def bounds(state: State, margins: Margins, at_most: np.ndarray, start: int, stop: int) -> tuple[float, int]:
    """Fill `at_most`, and give the largest gain that is certain and the number of aliased markers."""
    sure, n_aliased = 0.0, 0
    for i in range(start, stop):
        least, at_most[i] = bound(state.mean[i], state.css[i], state.s[i], state.c[i], margins)
        sure = max(sure, least)
        n_aliased += (at_most[i] < 0) & (state.css[i] > 0)
    return sure, n_aliased
