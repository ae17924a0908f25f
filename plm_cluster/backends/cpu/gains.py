"""The running numbers of forward regression. `gains.cu` is the same arithmetic for the GPU.

The methods of `Backend` that have the same names say what these kernels do.
"""

import numpy as np

from ..base import DISCOUNT, GUESSABLE, LEADING_BITS, Filters, GuessedSteps, Margins, State
from .jit import kernel


@kernel
def centred(moments: np.ndarray) -> np.ndarray:
    """Whole moments as float64, with centred squares."""
    out = moments.astype(np.float64)
    for i in range(out.shape[1]):
        called = moments[0, i]
        total = moments[1, i]
        squares = moments[2, i]
        n = max(called, 1)
        # About a whole number near the mean, the sum of squares is exact in integers.
        near = (total + n // 2) // n
        out[2, i] = squares - near * (2 * total - near * called) - (total - near * called) ** 2 / n
    return out


@kernel
def start(state: State, moments: np.ndarray, filters: Filters) -> np.ndarray:
    tally = np.zeros(4, np.int64)
    for i in range(len(state.s)):
        called = moments[0, i]
        total = moments[1, i]
        css = moments[2, i]
        n = max(called, 1)
        full = called * filters.top
        reason = -1
        if (filters.n_samples - called) / filters.n_samples > filters.max_missing:
            reason = 0
        elif max(min(total, full - total), 0) / max(full, 1) < filters.min_maf:
            reason = 1
        elif css == 0:
            reason = 2
        if reason >= 0:
            tally[reason] += 1
            css = 0.0
        elif called < filters.n_samples:
            tally[3] += 1
        state.mean[i] = total / n if reason < 0 else -1 - reason
        state.css[i] = css
        state.s[i] = css
        state.c[i] = 0.0
        state.drift[i] = state.rivalry[i] = 0
    return tally


@kernel
def advance(state: State, sums: np.ndarray, factors: np.ndarray, start: int, stop: int) -> None:
    mean = state.mean[start:stop]
    s = state.s[start:stop]
    c = state.c[start:stop]
    for k in range(len(sums)):
        of_column = sums[k, start:stop]
        shrink = factors[0, k]
        shift = factors[1, k]
        total = factors[2, k]
        for i in range(len(s)):
            d = of_column[i] - total * mean[i]
            s[i] -= shrink * d * d
            c[i] += shift * d


@kernel
def at_most(css: float, s: float, c: float, s_error: float, c_error: float, aliased: float) -> float:
    """The most that a marker's gain can be; -1 if it is certainly aliased, or left out."""
    gain = (abs(c) + c_error) ** 2 / max(s - s_error, aliased * css)
    return gain if (css > 0) & (s + s_error >= aliased * css) else -1.0


@kernel
def at_least(css: float, s: float, c: float, s_error: float, c_error: float, aliased: float) -> float:
    """The least that a marker's gain can be; 0 if it may be aliased, or is left out."""
    gain = max(abs(c) - c_error, 0.0) ** 2 / (s + s_error)
    return gain if (css > 0) & (s - s_error > aliased * css) else 0.0


@kernel
def bounds(state: State, margins: Margins, most: np.ndarray, start: int, stop: int) -> tuple[float, int]:
    """Fill `most`, and give the largest gain that is certain and the number of aliased markers."""
    sure = 0.0
    n_aliased = 0
    for i in range(start, stop):
        mean = state.mean[i]
        css = state.css[i]
        s = state.s[i]
        c = state.c[i]
        norm = np.sqrt(css + margins.n_samples * mean * mean)
        s_error = margins.s_error * norm * np.sqrt(css) + state.drift[i]
        c_error = margins.c_error * norm + margins.c_drift * np.sqrt(css)
        most[i] = at_most(css, s, c, s_error, c_error, margins.aliased)
        if most[i] > sure:
            sure = max(sure, at_least(css, s, c, s_error, c_error, margins.aliased))
        n_aliased += (most[i] < 0) & (css > 0)
    return sure, n_aliased


@kernel
def reasons(state: State, margins: Margins) -> np.ndarray:
    found = np.empty(len(state.s), np.int8)
    most = np.empty(len(state.s))
    bounds(state, margins, most, 0, len(most))
    for i in range(len(found)):
        found[i] = -1 if most[i] >= 0 else 3 if state.css[i] > 0 else -1 - state.mean[i]
    return found


@kernel
def peaks(state: State, sums: np.ndarray, least: float, start: int, stop: int) -> np.ndarray:
    css = state.css[start:stop]
    s = state.s[start:stop]
    best = np.zeros(len(sums))
    factors = np.empty(len(s))
    for i in range(len(s)):
        factors[i] = 1 / s[i] if css[i] > 0 and s[i] > least * css[i] else 0.0
    for k in range(len(sums)):
        c = sums[k, start:stop]
        most = 0.0
        for i in range(len(c)):
            most = max(most, c[i] * c[i] * factors[i])
        best[k] = most
    return best


@kernel
def hits(state: State, sums: np.ndarray, least: float, cuts: np.ndarray) -> np.ndarray:
    """A flag for each sum."""
    is_precise = (state.css > 0) & (state.s > least * state.css)
    flags = np.empty(sums.shape, np.bool_)
    for k in range(len(sums)):
        for i in range(len(state.s)):
            flags[k, i] = is_precise[i] & (sums[k, i] ** 2 >= cuts[k] * state.s[i])
    return flags


@kernel
def lead(state: State, positions: np.ndarray) -> int:
    gains = state.c * state.c / state.s
    leading_bits = gains.view(np.int64) >> 52 - LEADING_BITS
    best = leader = -1
    for i in range(len(gains)):
        can_lead = state.css[i] > 0 and state.s[i] - state.drift[i] > GUESSABLE * state.css[i]
        if can_lead and (leading_bits[i] > best or (leading_bits[i] == best and positions[i] < leader)):
            best = leading_bits[i]
            leader = positions[i]
    return leader


@kernel
def check(
    state: State,
    sums: np.ndarray,
    guessed: GuessedSteps,
    margins: Margins,
    first_reached: np.ndarray,
    first_won: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Each marker gets the first step that it may reach and the first that it surely wins, if those are lower.

    It goes by short runs of markers, so that the inner loops vectorise.
    """
    for first in range(start, stop, 512):
        last = min(first + 512, stop)
        mean = state.mean[first:last]
        css = state.css[first:last]
        centred_norm = np.sqrt(css)
        norm = np.sqrt(css + margins.n_samples * mean**2)
        s_rounding = margins.s_error * norm * centred_norm
        s = state.s[first:last].copy()
        c = state.c[first:last].copy()
        drift = state.drift[first:last].astype(np.float64)
        c_error = margins.c_error * norm + margins.c_drift * centred_norm
        most = np.empty(len(s))
        rivalry = np.zeros(len(s))
        for column in range(-1, len(sums)):
            if column >= 0:
                of_column = sums[column, first:last]
                effect = guessed.effects[column]
                change = guessed.rounding.changes[column]
                total = guessed.rounding.totals[column]
                for i in range(len(s)):
                    d = of_column[i] - total * mean[i]
                    d_error = change * centred_norm[i]
                    s[i] -= d * d
                    c[i] -= effect * d
                    drift[i] += (2 * abs(d) + d_error) * d_error
                    c_error[i] += abs(effect) * d_error
            step = column + 1 - guessed.n_kept
            if step < 0:
                continue
            if step == 0 and guessed.n_kept:
                for i in range(len(s)):
                    state.s[first + i] = s[i]
                    state.c[first + i] = c[i]
                    state.drift[first + i] = drift[i] * (1 + 1e-6)  # so that float32 does not round it down
            gain = guessed.effects[column + 1] ** 2
            factor = DISCOUNT**step / max(gain, margins.slack)
            cut = max(gain - margins.slack, 0.0)
            n_reaching = 0
            for i in range(len(s)):
                most[i] = at_most(css[i], s[i], c[i], s_rounding[i] + drift[i], c_error[i], margins.aliased)
                n_reaching += most[i] >= cut
                is_guessable = s[i] - drift[i] > GUESSABLE * css[i]
                rivalry[i] = max(rivalry[i], most[i] * factor if is_guessable else 0.0)
            for i in range(len(s) if n_reaching else 0):
                if most[i] >= cut:
                    first_reached[first + i] = min(first_reached[first + i], step)
                    least = at_least(css[i], s[i], c[i], s_rounding[i] + drift[i], c_error[i], margins.aliased)
                    if least > gain + margins.slack:
                        first_won[first + i] = min(first_won[first + i], step)
        for i in range(len(s)):
            state.rivalry[first + i] = min(rivalry[i], 1e30)


@kernel
def window_best(values: np.ndarray, depth: int, lanes: int, out: np.ndarray) -> None:
    for first_window in range(0, len(out), lanes):
        start = first_window * depth
        stop = min(start + lanes * depth, len(values))
        best = out[first_window : first_window + lanes]
        for lane in range(len(best)):
            best[lane] = start + lane
        for row in range(start, stop, lanes):
            for lane in range(min(lanes, stop - row)):
                if values[row + lane] > values[best[lane]]:
                    best[lane] = row + lane
