"""What the CPU's two kinds of tiles share: each thread screens its own rows of a tile."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from ..base import Backend
from ..tiles import OUTCOMES, Described, PairHits, Recipe, Side, Tiles, Window
from .class_sums import LANES
from .screen import Ready, Settings

# The relative errors of float32: in rounding two operands, and in one addition.
ROUNDING = 4e-7
ADDITION = 2.0**-24
_CACHE_LINE = 64  # bytes


class ThreadedTiles(Tiles):
    _part_rows = LANES  # the rows of a tile that a thread takes at once

    def __init__(self, backend: Backend, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._backend = backend
        product_error, moment_error, basis_error = recipe.errors(ROUNDING, ADDITION)
        self._settings = Settings(
            group_units=recipe.group_units(),
            bare_cells=recipe.screen.bare_cells(),
            min_distance=recipe.limits.min_distance,
            n_traits=recipe.n_traits,
            n_vectors=recipe.n_vectors,
            is_counted=recipe.coding.bits == 2,
            screen=int(recipe.screen),
            n=float(recipe.slots.sizes.sum()),
            min_cell=recipe.limits.min_cell,
            max_ld=recipe.limits.exact_max_ld,
            product_error=product_error,
            moment_error=moment_error,
            basis_error=basis_error,
            least_chance=recipe.chances.least,
            chance_step=recipe.chances.step,
        )

    def ready(self, side: Side, described: Described) -> Ready:
        return Ready(side, *described)

    def screen(
        self, visitors: Ready, owned: Ready, window: Window, cuts: np.ndarray, capacity: int, is_coarse: bool
    ) -> Callable[[int], PairHits]:
        """The CPU has nothing to do meanwhile, so the work is done by the function that waits."""
        parts = split_window(window, self._part_rows, self._backend.threads)
        to_do = iter(parts)
        heads: list[np.ndarray] = []
        hits_by_thread: list[np.ndarray] = []

        def work(*_: int) -> None:
            """Each thread takes the next part that is left, since the parts on the diagonal have less to do."""
            # The head counts the hits, then each outcome, and last the pairs that are not tested in this tile.
            head = np.zeros(1 + len(OUTCOMES) + 1, np.int64)
            hits = np.empty((capacity, 3), np.int32)
            for part in to_do:
                self._screen_part(visitors, owned, part, cuts, head, hits)
                if head[0] > capacity:
                    break
            heads.append(head)
            hits_by_thread.append(hits[: head[0]])

        def wait(sample: int) -> PairHits:
            self._backend.spread(work, len(parts), 1)
            head = np.sum(heads, axis=0)
            is_whole = head[0] <= capacity
            pairs = np.concatenate(hits_by_thread)
            if not is_whole:
                pairs = pairs[:sample]
            return PairHits(is_whole, head[1:-1], pairs, self.sums(visitors.side, owned.side, pairs))

        return wait

    @abstractmethod
    def _screen_part(
        self, visitors: Ready, owned: Ready, part: Window, cuts: np.ndarray, head: np.ndarray, hits: np.ndarray
    ) -> None:
        """Add to `head` and `hits`, as screen.py says."""


def split_window(window: Window, height: int, threads: int) -> list[Window]:
    """Cut a window's rows at the multiples of `height`, and its columns too if the threads would lack work."""
    tops = range(window.top // height * height, window.bottom, height)
    width = window.right - window.left
    n_across = 1
    if threads > 1:
        n_across = min(math.ceil(2 * threads / len(tops)), math.ceil(width / LANES))
    edges = [window.left + width * part // n_across for part in range(n_across + 1)]
    return [
        Window(max(top, window.top), min(top + height, window.bottom), left, right)
        for top in tops
        for left, right in itertools.pairwise(edges)
    ]


def aligned(shape: tuple[int, ...], kind: type) -> np.ndarray:
    """An empty array that begins on a cache line, so that no vector lies across two."""
    n_bytes = math.prod(shape) * np.dtype(kind).itemsize
    space = np.empty(n_bytes + _CACHE_LINE, np.uint8)
    start = -space.ctypes.data % _CACHE_LINE
    return space[start : start + n_bytes].view(kind).reshape(shape)
