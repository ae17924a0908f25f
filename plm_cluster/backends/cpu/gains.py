"""The running numbers of forward regression. `gains.cu` is the same arithmetic for the GPU.

The methods of `Backend` that have the same names say what these kernels do.
"""

import numpy as np

from ..base import Filters, Margins, State
from .jit import kernel


@kernel
def centred(moments: np.ndarray) -> np.ndarray:
    """Whole moments as float64, with centred squares."""
    out = moments.astype(np.float64)
    for i in range(out.shape[1]):
        called, total, squares = moments[0, i], moments[1, i], moments[2, i]
        n = max(called, 1)
        # About a whole number near the mean, the sum of squares is exact in integers.
        near = (total + n // 2) // n
        out[2, i] = squares - near * (2 * total - near * called) - (total - near * called) ** 2 / n
    return out


@kernel
def start(state: State, moments: np.ndarray, filters: Filters) -> np.ndarray:
    tally = np.zeros(4, np.int64)
    for i in range(len(state.s)):
        called, total, css = moments[0, i], moments[1, i], moments[2, i]
        n, full = max(called, 1), called * filters.top
        reason = -1
        if (filters.n_samples - called) / filters.n_samples > filters.max_missing:
            reason = 0
        elif max(min(total, full - total), 0) / max(full, 1) < filters.min_maf:
            reason = 1
        elif css == 0:
            reason = 2
        if reason >= 0:
            tally[reason], css = tally[reason] + 1, 0.0
        elif called < filters.n_samples:
            tally[3] += 1
        state.mean[i], state.css[i], state.s[i], state.c[i] = total / n if reason < 0 else -1 - reason, css, css, 0.0
        state.rivalry[i] = 0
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
def at_most(css: float, s: float, c: float, s_error: float, c_error: float, aliased: float) -> float:
    """The most that a marker's gain can be; -1 if it is certainly aliased, or left out."""
    gain = (abs(c) + c_error) ** 2 / max(s - s_error, aliased * css)
    return gain if (css > 0) & (s + s_error >= aliased * css) else -1.0


@kernel
def bounds(state: State, margins: Margins, most: np.ndarray, start: int, stop: int) -> tuple[float, int]:
    """Fill `most`, and give the largest gain that is certain and the number of aliased markers."""
    sure, n_aliased = 0.0, 0
    for i in range(start, stop):
        mean, css, s, c = state.mean[i], state.css[i], state.s[i], state.c[i]
        norm = np.sqrt(css + margins.n_samples * mean * mean)
        s_error, c_error = margins.s_error * norm * np.sqrt(css), margins.c_error * norm
        most[i] = at_most(css, s, c, s_error, c_error, margins.aliased)
        if most[i] > sure and s - s_error > margins.aliased * css:
            sure = max(sure, max(abs(c) - c_error, 0.0) ** 2 / (s + s_error))
        n_aliased += (most[i] < 0) & (css > 0)
    return sure, n_aliased


@kernel
def reasons(state: State, margins: Margins) -> np.ndarray:
    found, most = np.empty(len(state.s), np.int8), np.empty(len(state.s))
    bounds(state, margins, most, 0, len(most))
    for i in range(len(found)):
        found[i] = -1 if most[i] >= 0 else 3 if state.css[i] > 0 else -1 - state.mean[i]
    return found


@kernel
def peaks(state: State, sums: np.ndarray, least: float, start: int, stop: int) -> np.ndarray:
    css, s, best = state.css[start:stop], state.s[start:stop], np.zeros(len(sums))
    factors = np.where((css > 0) & (s > least * css), 1 / s, 0.0)
    for k in range(len(sums)):
        c, most = sums[k, start:stop], 0.0
        for i in range(len(c)):
            most = max(most, c[i] * c[i] * factors[i])
        best[k] = most
    return best


@kernel
def hits(state: State, sums: np.ndarray, least: float, cuts: np.ndarray) -> np.ndarray:
    """A flag for each sum."""
    is_precise, flags = (state.css > 0) & (state.s > least * state.css), np.empty(sums.shape, np.bool_)
    for k in range(len(sums)):
        for i in range(len(state.s)):
            flags[k, i] = is_precise[i] & (sums[k, i] ** 2 >= cuts[k] * state.s[i])
    return flags


@kernel
def check(
    state: State,
    sums: np.ndarray,
    effects: np.ndarray,
    n_kept: int,
    cuts: np.ndarray,
    margins: Margins,
    start: int,
    stop: int,
) -> int:
    """Gives the first step that is beaten. It goes by short runs of markers, so that the inner loops vectorise."""
    beaten = n_steps = cuts.shape[1]
    for first in range(start, stop, 512):
        last = min(first + 512, stop)
        mean, css, s, c = state.mean[first:last], state.css[first:last], state.s[first:last], state.c[first:last]
        outside, rivalry = state.rivalry[first:last] >= 0, np.zeros(last - first)
        norm = np.sqrt(css + margins.n_samples * mean * mean)
        s_error, c_error = margins.s_error * norm * np.sqrt(css), margins.c_error * norm
        for column in range(-1, len(effects)):
            if column == n_kept:
                s, c = s.copy(), c.copy()
            if column >= 0:
                d, effect = sums[column, first:last], effects[column]
                for i in range(len(d)):
                    s[i] -= d[i] * d[i]
                    c[i] -= effect * d[i]
            step = column + 1 - n_kept
            if 0 <= step < n_steps:
                n_rivals, cut, factor = 0, max(cuts[0, step], 0.0), cuts[1, step]
                for i in range(len(s)):
                    gain = at_most(css[i], s[i], c[i], s_error[i], c_error[i], margins.aliased)
                    n_rivals += outside[i] & (gain >= cut)
                    rivalry[i] = max(rivalry[i], gain * factor)
                beaten = min(beaten, step) if n_rivals else beaten
        state.rivalry[first:last] = np.minimum(rivalry, 1e30)
    return beaten


@kernel
def window_best(values: np.ndarray, n_windows: int, interleaved: bool) -> np.ndarray:
    best = np.arange(n_windows) if interleaved else np.arange(n_windows) * len(values) // n_windows
    starts, window = best.copy(), 0
    for i in range(len(values)):
        if values[i] > values[best[window]]:
            best[window] = i
        if interleaved:
            window = window + 1 if window + 1 < n_windows else 0
        elif window + 1 < n_windows and i + 1 == starts[window + 1]:
            window += 1
    return best
