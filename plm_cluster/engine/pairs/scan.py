"""One scan of all of a rank's pairs, tile by tile."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...backends.base import Array, pitch
from ...comm import Comm
from ..reader import Reader, Span, spans
from ..slice import Slice
from .best import BestPairs
from .blocks import Block, BlockMaker
from .memory import hit_capacity
from .queue import Queue
from .space import Space
from .statistic import Statistic


class Scanner:
    """A rank's share of a space: its slice of the owned markers, with every visitor. `places` are as in `Described`."""

    def __init__(self, markers: Slice, space: Space, places: np.ndarray, comm: Comm, block: int) -> None:
        self.markers, self.space, self.places, self.comm = markers, space, places, comm
        self._block = round(-comm.max(-block))
        size = min(2 * self._block, len(space.visitors))
        self._visitors = Reader(markers.backend, markers.source, space.visitors, size)
        self._visitor_rows = markers.backend.allocate(size, pitch(markers.coding, markers.n_samples))

    def scan(self, statistic: Statistic, best: Sequence[BestPairs], done: Callable[[int], object]) -> np.ndarray:
        """Collective. Fill a list for each trait, and count this rank's pairs by OUTCOMES.

        The ranks take the visitors in step, a band at a time, and share their cuts after each.
        """
        recipe, backend = statistic.recipe, self.markers.backend
        queue = Queue(statistic, best, hit_capacity(recipe, self._block, bool(backend.device)))
        maker = BlockMaker(statistic, queue.tiles, self.space, self.places)
        kept: dict[int, list[Block]] = {}
        for (start, stop), rows in self._bands():
            band = list(maker.blocks(self.space.visitors[start:stop], rows, is_own=False))
            for own in self._own_blocks(maker, kept):
                for visitors in band:
                    if visitors.meets(own):
                        queue.put(visitors, own)
            band.clear()
            for own_best, cut in zip(best, np.max(self.comm.allgather([b.cut for b in best]), axis=0), strict=True):
                own_best.cut = cut
            done(
                self.space.n_pairs * stop // len(self.space.visitors)
                - self.space.n_pairs * start // len(self.space.visitors)
            )
        queue.finish()
        return queue.outcomes

    def _bands(self) -> Iterator[tuple[Span, Array]]:
        markers, bands = self.markers, self._steps(0, len(self.space.visitors))
        if markers.is_resident and np.array_equal(markers.indices, self.space.visitors):
            yield from ((span, markers.resident_rows(*span)) for span in bands)
            return
        for span, rows in self._visitors.blocks(bands):
            markers.backend.put(rows, self._visitor_rows[: len(rows)])
            yield span, self._visitor_rows[: len(rows)]

    def _own_blocks(self, maker: BlockMaker, kept: dict[int, list[Block]]) -> Iterator[Block]:
        markers, plan = self.markers, self.markers.plan
        for start, stop in self._steps(0, markers.n_resident):
            is_kept = stop <= plan.work.n_kept
            blocks = kept.get(start) or maker.blocks(
                markers.indices[start:stop], markers.resident_rows(start, stop), True, is_kept
            )
            if is_kept:
                kept[start] = blocks = list(blocks)
            yield from blocks
        on_host = spans(markers.n_resident, markers.host_end, min(plan.block, 2 * self._block))
        for (first, last), rows in () if markers.is_resident else markers.stream(on_host):
            for start, stop in self._steps(first, last):
                yield from maker.blocks(markers.indices[start:stop], rows[start - first : stop - first], True)

    def _steps(self, start: int, stop: int) -> list[Span]:
        """Spans that make two blocks each."""
        return [(first, min(first + 2 * self._block, stop)) for first in range(start, stop, 2 * self._block)]
