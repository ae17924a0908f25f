"""Make packed rows into the blocks that tiles are formed from. `backends/tiles.py` explains turns and parities."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...backends.base import Array, Weights
from ...backends.tiles import Described, Side, Tiles, padded
from ...genotypes import Coding
from ..counting import left_out_row
from .space import Space
from .statistic import Statistic, Traces

_LARGEST_VALUE = 128  # in a plane, so that its square and its product with a weight fit in half precision


class MarkerBlock(NamedTuple):
    """Markers of one parity, ready to be a side of a tile."""

    ready: Any  # what the back end's `Tiles.ready` gave
    traces: Traces
    parity: int
    first_turn: int  # the least, which is -1 if any marker is in only one of the two sets
    last_turn: int

    def meets(self, owned: "MarkerBlock") -> bool:
        """Whether any of these visitors is paired with any marker of an owned block."""
        if self.first_turn < 0 or owned.first_turn < 0:
            return True
        if self.parity == owned.parity:
            return self.first_turn < owned.last_turn
        return self.last_turn > owned.first_turn


class _Half(NamedTuple):
    """The markers of one parity in a span."""

    parity: int
    positions: np.ndarray  # in the span
    turns: np.ndarray
    traces: Traces
    described: Described | None = None


class BlockMaker:
    def __init__(self, statistic: Statistic, tiles: Tiles, space: Space, places: np.ndarray) -> None:
        setting = statistic.setting
        self._statistic = statistic
        self._tiles = tiles
        self._space = space
        self._places = places
        self._backend = setting.backend
        self._coding = setting.source.coding
        self._left_out = self._backend.to_backend(left_out_row(self._coding, setting.analysed))
        self._weights = self._statistic_weights()
        self._remembered: dict[bytes, list[_Half]] = {}
        self._traced: dict[bytes, Traces] = {}

    def trace(self, indices: np.ndarray, rows: Array) -> None:
        """Take some markers' sums now. `blocks` can then do the rest without waiting for a GPU's queued tiles."""
        self._traced[indices.tobytes()] = self._traces(indices, rows)

    def blocks(self, indices: np.ndarray, rows: Array, is_owned: bool, remember: bool = False) -> Iterator[MarkerBlock]:
        """The even and the odd block of some markers, given their rows in the back end's memory.

        Describing the markers waits for the back end. That is spared if the same markers were remembered.
        """
        key = indices.tobytes()
        made = []
        for half in self._remembered.get(key) or list(self._halves(indices, rows)):
            levels = _pad(half.traces.levels.T).T.copy()
            side = self._tiles.side(rows, half.positions, levels, is_owned)
            described = half.described or self._describe(half, side)
            made.append(half._replace(described=described))
            ready = self._tiles.ready(side, described)
            yield MarkerBlock(ready, half.traces, half.parity, int(half.turns.min()), int(half.turns.max()))
        if remember:
            self._remembered[key] = made

    def _statistic_weights(self) -> Weights | None:
        """The statistic's weight columns, if it has any, with 0 for the samples that are not analysed."""
        analysed = self._statistic.setting.analysed
        columns = self._statistic.columns()
        if not len(columns):
            return None
        over_all_samples = np.zeros((len(columns), len(analysed)))
        over_all_samples[:, analysed] = columns
        return self._backend.weights(over_all_samples, self._coding)

    def _describe(self, half: _Half, side: Side | None) -> Described:
        traces = half.traces
        records = self._statistic.records(traces, side, self._tiles).astype(np.float32, copy=False)
        return Described(
            turns=_pad(half.turns, -1),
            places=_pad(self._places[traces.indices]),
            records=_pad(records),
        )

    def _halves(self, indices: np.ndarray, rows: Array) -> Iterator[_Half]:
        traces = self._traced.pop(indices.tobytes(), None) or self._traces(indices, rows)
        turns = self._space.turns(indices)
        # A marker that has no turn may go in either half.
        parities = np.where(turns < 0, np.arange(len(turns)), turns) & 1
        for parity in (0, 1):
            positions = np.flatnonzero(parities == parity)
            if len(positions):
                # Taking from the transposes keeps each field's values together in memory.
                of_half = Traces(*(array.T.take(positions, axis=-1).T for array in traces))
                half = _Half(parity, positions, turns[positions], of_half)
                if not self._statistic.needs_sides:
                    half = half._replace(described=self._describe(half, None))
                yield half

    def _traces(self, indices: np.ndarray, rows: Array) -> Traces:
        backend = self._backend
        if self._statistic.recipe.screen.is_of_tables:  # tables need no moments, and so never wait for the back end
            levels = np.zeros((len(indices), 0))
            css = np.zeros(len(indices))
        else:
            moments = backend.to_host(backend.moments(rows, self._coding, self._left_out))
            levels, css = _levels(moments, self._coding, self._statistic.null_fit.n)
        sums = np.empty((len(indices), 0))
        if self._weights:
            means = backend.to_backend(levels[:, 0].copy()) if self._statistic.setting.has_missing else None
            sums = backend.to_host(backend.sums(rows, self._coding, self._weights, means)).T.copy()  # hits read rows
        return Traces(indices, levels, css, sums)


def _pad(array: np.ndarray, value: int = 0) -> np.ndarray:
    """Pad an array whose last axis is markers."""
    out = np.full((*array.shape[:-1], padded(array.shape[-1])), value, array.dtype)
    out[..., : array.shape[-1]] = array
    return out


def _levels(moments: np.ndarray, coding: Coding, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Each marker's levels (markers x 4, as in `Side`), and its centred sum of squares.

    The code that counts as 0 is the commonest call, or for dosages the mean unless a call is near it. Then the product
    of two rare markers is mostly 0, and its rounding error is in proportion to the little that is left.
    """
    n_called, total, squares = moments
    mean = total / n_called
    if coding.bits == 2:
        n_twos = (squares - total) // 2
        n_ones = total - 2 * n_twos
        n_zeros = n_called - n_ones - n_twos
        commonest = np.where(n_twos > np.maximum(n_zeros, n_ones), 2, n_ones > n_zeros)
        zero_code = commonest
    else:
        commonest = np.rint(2 * mean / coding.top).astype(np.int64)
        nearest_call = commonest * coding.top // 2
        is_far = 4 * (nearest_call - mean) ** 2 * n_samples > squares - total * mean  # by half a standard deviation
        zero_code = np.where(is_far, np.rint(mean).astype(np.int64), nearest_call)
    # About a whole code, the sum and the squares are exact.
    shifted_total = total - zero_code * n_called
    shifted_squares = squares - zero_code * (2 * total - zero_code * n_called)
    css = shifted_squares - shifted_total.astype(float) ** 2 / n_called
    largest = np.minimum(max(coding.top, 2), np.sqrt(css + n_samples * (mean - zero_code) ** 2))
    unit = np.exp2(np.floor(np.log2(_LARGEST_VALUE / largest)))
    return np.array([mean, zero_code, unit, commonest]).T, css
