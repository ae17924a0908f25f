"""What the CPU's two kinds of tiles share: each thread screens its own rows of a tile."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from ...stats.tables import aliased_cells
from ..base import Backend
from ..tiles import OUTCOMES, Described, Hits, Recipe, Side, Tiles, Window
from .class_sums import LANES
from .screen import Ready, Settings

ROUNDING, ADDITION = 4e-7, 2.0**-24


class ThreadedTiles(Tiles):
    _part_rows = LANES

    def __init__(self, backend: Backend, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._backend = backend
        self._settings = Settings(
            recipe.group_units(),
            aliased_cells(),
            recipe.limits.min_distance,
            recipe.n_traits,
            recipe.n_vectors,
            recipe.coding.bits == 2,
            int(recipe.screen),
            float(recipe.slots.sizes.sum()),
            recipe.limits.min_cell,
            recipe.limits.exact_max_ld,
            *recipe.errors(ROUNDING, ADDITION),
        )

    def ready(self, side: Side, described: Described) -> Ready:
        return Ready(side, *described)

    def screen(
        self, visitors: Ready, own: Ready, window: Window, cuts: np.ndarray, capacity: int, is_coarse: bool
    ) -> Callable[[int], Hits]:
        found: list[tuple[np.ndarray, np.ndarray]] = []
        parts = split_window(window, self._part_rows, self._backend.threads)
        to_do = iter(parts)

        def work(*_: int) -> None:
            """The threads take turns, since parts on the diagonal have less to do."""
            head, hits = np.zeros(2 + len(OUTCOMES), np.int64), np.empty((capacity, 3), np.int32)
            while head[0] <= capacity and (part := next(to_do, None)):
                self._screen_part(visitors, own, part, cuts, head, hits)
            found.append((head, hits[: head[0]]))

        def wait(sample: int) -> Hits:
            self._backend.spread(work, len(parts), 1)
            head = np.sum([head for head, _ in found], axis=0)
            pairs = np.concatenate([hits for _, hits in found])
            pairs = pairs if head[0] <= capacity else pairs[:sample]
            return Hits(head[0] <= capacity, head[1:-1], pairs, self.sums(visitors.side, own.side, pairs))

        return wait

    @abstractmethod
    def _screen_part(
        self, visitors: Ready, own: Ready, part: Window, cuts: np.ndarray, head: np.ndarray, hits: np.ndarray
    ) -> None:
        """Add to `head` and `hits`, as screen.py says."""


def split_window(window: Window, height: int, threads: int) -> list[Window]:
    """Stretches of whole groups of rows, and of columns too if the threads would otherwise lack work."""
    tops, width = range(window.top // height * height, window.bottom, height), window.right - window.left
    n_across = 1 if threads == 1 else min(-(-2 * threads // len(tops)), -(-width // LANES))
    edges = [window.left + width * part // n_across for part in range(n_across + 1)]
    return [
        Window(max(top, window.top), min(top + height, window.bottom), left, right)
        for top in tops
        for left, right in itertools.pairwise(edges)
    ]


def aligned(shape: tuple[int, ...], kind: type) -> np.ndarray:
    """An empty array that begins on a cache line, so that no vector lies across two."""
    space = np.empty(math.prod(shape) * np.dtype(kind).itemsize + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][: len(space) - 64].view(kind).reshape(shape)
