"""Make packed rows into the blocks that tiles are formed from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...backends.base import Array
from ...backends.tiles import Described, Tiles, padded
from ...genotypes import Coding
from ..counting import left_out_row
from .space import Space
from .statistic import Statistic, Traces

_LARGEST_VALUE = 128  # in a plane, so that its square and its product with a weight fit in half precision


class Block(NamedTuple):
    """Markers of one parity."""

    ready: Any  # the back end's
    traces: Traces
    parity: int
    turns: tuple[int, int]  # the least and the most

    def meets(self, own: "Block") -> bool:
        """Whether any of these visitors is paired with any of the own markers."""
        if min(self.turns[0], own.turns[0]) < 0:
            return True
        return self.turns[0] < own.turns[1] if self.parity == own.parity else self.turns[1] > own.turns[0]


_Half = tuple[int, np.ndarray, Traces, Described | None]  # the markers of one parity in a span, and their positions


class BlockMaker:
    def __init__(self, statistic: Statistic, tiles: Tiles, space: Space, places: np.ndarray) -> None:
        self._statistic, self._tiles, self._space, self._places = statistic, tiles, space, places
        setting = statistic.setting
        self._backend, self._coding, self._n = setting.backend, setting.source.coding, statistic.model.n
        self._left_out = self._backend.to_backend(left_out_row(self._coding, setting.analysed))
        columns = np.zeros((len(own := statistic.columns()), len(setting.analysed)))
        columns[:, setting.analysed] = own
        self._weights = self._backend.weights(columns, self._coding) if len(columns) else None
        self._known: dict[bytes, list[_Half]] = {}

    def blocks(self, indices: np.ndarray, rows: Array, is_own: bool, remember: bool = False) -> Iterator[Block]:
        """The blocks of some markers, given their rows in the back end's memory.

        Describing them waits for the back end, which is spared where the same markers were remembered.
        """
        known, made = self._known.get(key := indices.tobytes()), list[_Half]()
        for parity, positions, traces, described in known or self._traces(indices, rows):
            side = self._tiles.side(rows, positions, _pad(traces.levels.T).T.copy(), is_own)
            if described is None:
                records = self._statistic.records(traces, side, self._tiles).astype(np.float32)
                own = _pad(self._space.turns(traces.indices), -1)
                described = Described(own, _pad(self._places[traces.indices]), _pad(records))
            made.append((parity, positions, traces, described))
            turns = described.turns[: len(positions)]
            yield Block(self._tiles.ready(side, described), traces, parity, (int(turns.min()), int(turns.max())))
        if remember:
            self._known[key] = made

    def _traces(self, indices: np.ndarray, rows: Array) -> Iterator[_Half]:
        backend, turns = self._backend, self._space.turns(indices)
        if self._statistic.recipe.screen.is_of_tables:  # which need none of it, and so never wait for the back end
            levels, css = np.zeros((len(indices), 0)), np.zeros(len(indices))
        else:
            moments = backend.to_host(backend.moments(rows, self._coding, self._left_out))
            levels, css = _levels(moments, self._coding, self._n)
        sums = np.empty((len(indices), 0))
        if self._weights:
            means = backend.to_backend(levels[:, 0].copy()) if self._statistic.setting.has_missing else None
            sums = backend.to_host(backend.sums(rows, self._coding, self._weights, means)).T
        parities = np.where(turns < 0, np.arange(len(turns)), turns) & 1
        for parity in (0, 1):
            if len(own := np.flatnonzero(parities == parity)):
                yield parity, own, Traces(indices[own], levels[own], css[own], sums[own]), None


def _pad(array: np.ndarray, value: int = 0) -> np.ndarray:
    """Along the last axis."""
    out = np.full((*array.shape[:-1], padded(array.shape[-1])), value, array.dtype)
    out[..., : array.shape[-1]] = array
    return out


def _levels(moments: np.ndarray, coding: Coding, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each marker's levels, as in `Side`, and its centred squares.

    The code that counts as 0 is the commonest call, or for dosages the mean unless a call is near it. Then the product
    of two rare markers is mostly 0, and its rounding error is in proportion to the little that is left.
    """
    count, total, squares = moments
    mean = total / count
    if coding.bits == 2:
        twos = (squares - total) // 2
        shift = commonest = np.argmax([count - total + twos, total - 2 * twos, twos], axis=0)
    else:
        commonest = np.rint(2 * mean / coding.top).astype(np.int64)
        shift = commonest * coding.top // 2
        shift = np.where(4 * (shift - mean) ** 2 * n > squares - total * mean, np.rint(mean).astype(np.int64), shift)
    css = squares - shift * (2 * total - shift * count) - (total - shift * count).astype(float) ** 2 / count
    largest = np.minimum(max(coding.top, 2), np.sqrt(css + n * (mean - shift) ** 2))
    return np.stack([mean, shift, 2 ** np.floor(np.log2(_LARGEST_VALUE / largest)), commonest], axis=1), css
