"""Make packed rows into the blocks that tiles are formed from, and size those to the memory that there is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backends.base import Array, pitch
from ...backends.tiles import PADDING, Described, Recipe, Tiles, padded
from ...genotypes import Coding
from ..plan import READ_BUFFERS, Workspace
from ..sweep import left_out_row
from .space import Space
from .statistic import Statistic, Traces

_GPU_BLOCK = 4096  # large enough that a tile takes longer than launching it
_MOST_BYTES = 8 << 30  # more makes no scan quicker
_ALLOWANCE = 32 << 20  # so much is among what a rank uses beside its plan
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


class BlockMaker:
    def __init__(self, statistic: Statistic, tiles: Tiles, space: Space, places: np.ndarray) -> None:
        self._statistic, self._tiles, self._space, self._places = statistic, tiles, space, places
        setting = statistic.setting
        self._backend, self._coding, self._n = setting.backend, setting.source.coding, statistic.model.n
        self._left_out = self._backend.to_backend(left_out_row(self._coding, setting.analysed))
        given = statistic.columns()
        columns = np.zeros((len(given), len(setting.analysed)))
        columns[:, setting.analysed] = given
        self._weights = self._backend.weights(columns, self._coding) if len(columns) else None

    def blocks(self, indices: np.ndarray, rows: Array, is_own: bool) -> Iterator[Block]:
        """The blocks of some markers, given their rows in the back end's memory."""
        backend, turns = self._backend, self._space.turns(indices)
        moments = backend.to_host(backend.moments(rows, self._coding, self._left_out))
        levels, css = _levels(moments, self._coding, self._n)
        sums = np.empty((len(indices), 0))
        if self._weights:
            means = backend.to_backend(levels[:, 0].copy()) if self._statistic.setting.has_missing else None
            sums = backend.to_host(backend.sums(rows, self._coding, self._weights, means)).T
        parities = np.where(turns < 0, np.arange(len(turns)), turns) & 1
        for parity in (0, 1):
            if len(positions := np.flatnonzero(parities == parity)):
                traces = Traces(indices[positions], levels[positions], css[positions], sums[positions])
                side = self._tiles.side(rows, positions, _pad(traces.levels.T).T.copy(), is_own)
                records = self._statistic.records(traces, side, self._tiles).astype(np.float32)
                own = turns[positions]
                ready = self._tiles.ready(side, Described(*map(_pad, (own, self._places[traces.indices], records))))
                yield Block(ready, traces, parity, (int(own.min()), int(own.max())))


def _pad(array: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    out = np.zeros((*array.shape[:-1], padded(array.shape[-1])), array.dtype)
    out[..., : array.shape[-1]] = array
    return out


def _levels(moments: np.ndarray, coding: Coding, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each marker's levels, as in `Side`, and its centred squares.

    The code that counts as 0 is one that many samples have. Then the product of two rare markers is mostly 0, and its
    rounding error is in proportion to the little that is left.
    """
    count, total, squares = moments
    mean = total / count
    if coding.bits == 2:
        twos = (squares - total) // 2
        shift = commonest = np.argmax([count - total + twos, total - 2 * twos, twos], axis=0)
    else:
        commonest = np.rint(2 * mean / coding.top).astype(np.int64)
        shift = commonest * coding.top // 2
        shift = np.where((shift - mean) ** 2 * n > squares - total * mean, np.rint(mean).astype(np.int64), shift)
    css = squares - shift * (2 * total - shift * count) - (total - shift * count).astype(float) ** 2 / count
    largest = np.minimum(max(coding.top, 2), np.sqrt(css + n * (mean - shift) ** 2))
    return np.stack([mean, shift, 2 ** np.floor(np.log2(_LARGEST_VALUE / largest)), commonest], axis=1), css


@dataclass(frozen=True)
class TileMemory:
    """What a rank's scans need beside its slice. `extra_planes` allows for a model that is going to grow."""

    recipe: Recipe
    extra_planes: int
    n_samples: int
    n_own: int
    threads: int
    other_host_bytes: int

    def __call__(self, room: int, on_gpu: bool) -> Workspace:
        recipe, row = self.recipe, pitch(self.recipe.coding, self.n_samples)
        value, n_slots = 2 if on_gpu else 4, len(recipe.slots.samples)
        traces = 32 * (len(recipe.weights) + len(recipe.slots.sizes) + self.extra_planes)
        own = n_slots * (3 + value * len(recipe.own_planes))
        visitor = n_slots * (3 + value * (len(recipe.visitor_planes) + self.extra_planes)) + row

        def tile_bytes(block: int) -> int:
            """Two visitors' blocks and six of its own, since the last tiles may still be queued."""
            hits = 5 * hit_capacity(recipe, block, on_gpu) * (12 + 8 * recipe.refit_width)
            return block * (4 * block * (recipe.n_sums + self.extra_planes) + 2 * visitor + 6 * own + 5 * traces) + hits

        block = _GPU_BLOCK if on_gpu else min(max(512, 128 * self.threads), _GPU_BLOCK)
        while block > PADDING and (
            tile_bytes(block) > min(room // 2, _MOST_BYTES) + _ALLOWANCE or block > 2 * self.n_own
        ):
            block //= 2
        needed = max(tile_bytes(block) - _ALLOWANCE, 0)
        # A GPU would spend a tenth of its time in making the same blocks again, so it keeps what it has room for.
        n_kept = min(self.n_own, max(min((room - needed - self.n_own * row) // 2, 2 * _MOST_BYTES), 0) // own) * on_gpu
        host_bytes = self.other_host_bytes + max(READ_BUFFERS * 2 * block * row + n_kept * traces - _ALLOWANCE, 0)
        return Workspace(needed + n_kept * own, host_bytes, block, n_kept)


def hit_capacity(recipe: Recipe, block: int, on_gpu: bool) -> int:
    """An overflow costs as many refits as fit, which take a CPU far longer."""
    return max(min(block * block, 1 << (17 if on_gpu else 15), (1 << 21) // recipe.refit_width), PADDING)
