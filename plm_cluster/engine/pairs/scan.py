"""One scan of a rank's pairs, tile by tile, which can be left between any two rounds and taken up on other ranks."""

import itertools
import time
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from ...backends.base import Array, pitch
from ...comm import Comm
from ..reader import Reader, Span, spans
from ..slice import Slice
from .best import BestPairs
from .blocks import Block, BlockMaker
from .memory import hit_capacity
from .queue import Queue
from .space import Patch, Space
from .statistic import Statistic

_ROUND = 0.2  # seconds, to within a factor of 2; Open MPI allows one between its SIGTERM and its SIGKILL


class Scanner:
    """A rank's share of a space: its slice of the owned markers, with any visitor. `places` are as in `Described`."""

    def __init__(self, markers: Slice, space: Space, places: np.ndarray, comm: Comm, block: int) -> None:
        self.markers, self.space, self.places, self.comm = markers, space, places, comm
        self.block = comm.min(block)
        self.first = int(np.searchsorted(space.owned, markers.indices[0])) if len(markers) else 0
        size = min(2 * self.block, len(space.visitors))
        self._visitors = Reader(markers.backend, markers.source, space.visitors, size)
        self._visitor_rows = markers.backend.allocate(size, pitch(markers.coding, markers.n_samples))
        self._has_visitors = markers.is_resident and np.array_equal(markers.indices, space.visitors)
        self._visitors.reserve(0 if self._has_visitors else len(self._steps(0, len(space.visitors))))

    def bands(self, start: int, stop: int) -> Iterator[tuple[Span, Array]]:
        """Some of the visitors, with their rows."""
        markers, bands = self.markers, self._steps(start, stop)
        if self._has_visitors:
            yield from ((span, markers.resident_rows(*span)) for span in bands)
            return
        for span, rows in self._visitors.blocks(bands):
            markers.backend.put(rows, self._visitor_rows[: len(rows)])
            yield span, self._visitor_rows[: len(rows)]

    def own_rows(self) -> Iterator[tuple[Span, Array]]:
        """All of the slice, in order."""
        markers = self.markers
        yield from ((span, markers.resident_rows(*span)) for span in self._steps(0, markers.n_resident))
        on_host = spans(markers.n_resident, markers.host_end, min(markers.plan.block, 2 * self.block))
        for (first, last), rows in () if markers.is_resident else markers.stream(on_host):
            yield from (((start, stop), rows[start - first : stop - first]) for start, stop in self._steps(first, last))

    def _steps(self, start: int, stop: int) -> list[Span]:
        """Spans that make two blocks each."""
        return [(first, min(first + 2 * self.block, stop)) for first in range(start, stop, 2 * self.block)]


class Scan:
    """Fills a list for each trait from some patches, which all the ranks are given.

    A step pairs a band of visitors with a span of the slice. The ranks take as many steps as each other in a round, and
    then share their cuts.
    """

    def __init__(
        self, scanner: Scanner, statistic: Statistic, best: Sequence[BestPairs], patches: Sequence[Patch]
    ) -> None:
        self._scanner, self._best, backend = scanner, best, scanner.markers.backend
        self._queue = Queue(statistic, best, hit_capacity(statistic.recipe, scanner.block, bool(backend.device)))
        self._maker = BlockMaker(statistic, self._queue.tiles, scanner.space, scanner.places)
        self._kept: dict[Span, list[Block]] = {}
        first, last = scanner.first, scanner.first + len(scanner.markers)
        mine = [patch._replace(left=max(patch.left, first), right=min(patch.right, last)) for patch in patches]
        self.left = [patch for patch in mine if patch.area]  # this rank's

    def rounds(self) -> Generator[int, None, None]:
        """Collective. Gives the area that all the ranks have left after each, until that is none."""
        steps, n_steps, area = self._steps(), 1, 1
        while area:
            began = time.perf_counter()
            for _ in itertools.islice(steps, n_steps):
                pass
            own = [best.cut for best in self._best], sum(patch.area for patch in self.left), time.perf_counter() - began
            cuts, areas, seconds = zip(*self._scanner.comm.allgather(own), strict=True)
            for best, cut in zip(self._best, np.max(cuts, axis=0).tolist(), strict=True):
                best.cut = cut
            n_steps = max(1, min(2 * n_steps, int(n_steps * _ROUND / max(*seconds, 1e-6))))
            if area := sum(areas):
                yield area
        for _ in steps:  # there are none, but the streams end
            pass

    def settle(self) -> np.ndarray:
        """Wait until the lists have all that is not `left`, and count this rank's pairs by OUTCOMES."""
        self._queue.finish()
        return self._queue.outcomes.copy()

    def _steps(self) -> Iterator[None]:
        scanner, patches = self._scanner, self.left
        for place, patch in enumerate(patches):
            for (top, bottom), rows in scanner.bands(patch.top, patch.bottom):
                band = list(self._maker.blocks(scanner.space.visitors[top:bottom], rows, is_own=False))
                for reached, blocks in self._own_blocks(patch.left - scanner.first, patch.right - scanner.first):
                    for own in blocks:
                        for visitors in band:
                            if visitors.meets(own):
                                self._queue.put(visitors, own)
                    rest = Patch(top, bottom, scanner.first + reached, patch.right), patch._replace(top=bottom)
                    self.left = [*(other for other in rest if other.area), *patches[place + 1 :]]
                    yield
                band.clear()

    def _own_blocks(self, left: int, right: int) -> Iterator[tuple[int, Iterator[Block] | list[Block]]]:
        """The blocks of each span of the slice between two positions, and where it ends."""
        markers = self._scanner.markers
        for (first, last), rows in self._scanner.own_rows():
            start, stop = span = max(first, left), min(last, right)
            if start < stop:
                is_kept = span == (first, last) and stop <= min(markers.plan.work.n_kept, markers.n_resident)
                blocks = self._kept.get(span) or self._maker.blocks(
                    markers.indices[start:stop], rows[start - first : stop - first], True, is_kept
                )
                if is_kept:
                    self._kept[span] = blocks = list(blocks)
                yield stop, blocks
