"""One scan of a rank's pairs, tile by tile, which can be left between any two rounds and taken up on other ranks."""

import itertools
import time
from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np

from ...backends.base import Array, pitch
from ...comm import Comm
from ..reader import Reader, Span, spans
from ..slice import Slice
from .best import BestPairs
from .blocks import BlockMaker, MarkerBlock
from .memory import hit_capacity
from .queue import TileQueue
from .space import Patch, Space
from .statistic import Statistic

_ROUND = 0.2  # seconds, to within a factor of 2; Open MPI allows one second between its SIGTERM and its SIGKILL


class Scanner:
    """A rank's share of a space: its slice of the owned markers, with any visitor. `places` are as in `Described`."""

    def __init__(self, markers: Slice, space: Space, places: np.ndarray, comm: Comm, block: int) -> None:
        self.markers = markers
        self.space = space
        self.places = places
        self.comm = comm
        self.block = comm.min(block)
        # Where the slice begins among the owned markers.
        self.first = int(np.searchsorted(space.owned, markers.indices[0])) if len(markers) else 0

        band_size = min(2 * self.block, len(space.visitors))
        self._visitor_reader = Reader(markers.backend, markers.source, space.visitors, band_size)
        self._visitor_rows = markers.backend.allocate(band_size, pitch(markers.coding, markers.n_samples))
        self._holds_visitors = markers.is_resident and np.array_equal(markers.indices, space.visitors)
        if not self._holds_visitors:
            self._visitor_reader.reserve(len(self._double_blocks(0, len(space.visitors))))

    def bands(self, start: int, stop: int) -> Iterator[tuple[Span, Array]]:
        """The visitors `start..stop` in bands, each with its rows in the back end."""
        bands = self._double_blocks(start, stop)
        if self._holds_visitors:
            for band in bands:
                yield band, self.markers.resident_rows(*band)
            return
        for band, host_rows in self._visitor_reader.blocks(bands):
            rows = self._visitor_rows[: len(host_rows)]
            self.markers.backend.put(host_rows, rows)
            yield band, rows

    def resident_spans(self) -> list[Span]:
        return self._double_blocks(0, self.markers.n_resident)

    def owned_rows(self) -> Iterator[tuple[Span, Array]]:
        """All of the slice in order, as spans with their rows in the back end."""
        markers = self.markers
        for span in self.resident_spans():
            yield span, markers.resident_rows(*span)
        if markers.is_resident:
            return
        on_host = spans(markers.n_resident, markers.host_end, min(markers.plan.block, 2 * self.block))
        for (first, last), rows in markers.stream(on_host):
            for start, stop in self._double_blocks(first, last):
                yield (start, stop), rows[start - first : stop - first]

    def _double_blocks(self, start: int, stop: int) -> list[Span]:
        """Spans that each make two blocks, an even one and an odd one."""
        size = 2 * self.block
        return [(first, min(first + size, stop)) for first in range(start, stop, size)]


class PairScan:
    """Fills a list for each trait from some patches. All the ranks are given the same patches.

    A step pairs a band of visitors with a span of the slice. In a round, each rank takes the same number of steps, and
    then the ranks share their cuts. `left` holds the patches that this rank has yet to do.
    """

    def __init__(
        self, scanner: Scanner, statistic: Statistic, best: Sequence[BestPairs], patches: Sequence[Patch]
    ) -> None:
        self._scanner = scanner
        self._best = best
        on_gpu = bool(scanner.markers.backend.device)
        self._queue = TileQueue(statistic, best, hit_capacity(statistic.recipe, scanner.block, on_gpu))
        self._maker = BlockMaker(statistic, self._queue.tiles, scanner.space, scanner.places)
        self._kept_blocks: dict[Span, list[MarkerBlock]] = {}

        first = scanner.first
        last = first + len(scanner.markers)
        in_slice = [patch._replace(left=max(patch.left, first), right=min(patch.right, last)) for patch in patches]
        self.left = [patch for patch in in_slice if patch.area]

    def rounds(self) -> Generator[int, None, None]:
        """Collective. After each round but the last, gives the area that all the ranks have left."""
        steps = self._steps()
        n_steps = 1
        while True:
            began = time.perf_counter()
            _exhaust(itertools.islice(steps, n_steps))
            area_left, seconds = self._share_progress(time.perf_counter() - began)
            if not area_left:
                break
            steps_in_time = int(n_steps * _ROUND / max(seconds, 1e-6))
            n_steps = max(1, min(2 * n_steps, steps_in_time))
            yield area_left
        _exhaust(steps)  # no step is left, but this ends the streams

    def settle(self) -> np.ndarray:
        """Wait until the lists have all the pairs that are not `left`, and count this rank's pairs by OUTCOMES."""
        self._queue.finish()
        return self._queue.outcomes.copy()

    def _share_progress(self, seconds: float) -> tuple[int, float]:
        """Collective. Raise each list's cut to the highest on any rank. Give the area left, and the longest time."""
        cuts = [pairs.cut for pairs in self._best]
        area = sum(patch.area for patch in self.left)
        everyone = self._scanner.comm.allgather((cuts, area, seconds))
        all_cuts, areas, all_seconds = zip(*everyone, strict=True)
        for pairs, cut in zip(self._best, np.max(all_cuts, axis=0).tolist(), strict=True):
            pairs.cut = cut
        return sum(areas), max(all_seconds)

    def _steps(self) -> Iterator[None]:
        """Yields after each step, with `left` up to date."""
        scanner = self._scanner
        patches = self.left
        if patches:
            self._trace_kept(patches[0].left - scanner.first, patches[0].right - scanner.first)
        for number, patch in enumerate(patches):
            for (top, bottom), rows in scanner.bands(patch.top, patch.bottom):
                band = list(self._maker.blocks(scanner.space.visitors[top:bottom], rows, is_owned=False))
                for reached, blocks in self._owned_blocks(patch.left - scanner.first, patch.right - scanner.first):
                    for owned in blocks:
                        for visitors in band:
                            if visitors.meets(owned):
                                self._queue.put(visitors, owned)
                    rest_of_band = Patch(top, bottom, scanner.first + reached, patch.right)
                    later_bands = patch._replace(top=bottom)
                    self.left = [rest for rest in (rest_of_band, later_bands) if rest.area] + patches[number + 1 :]
                    yield
                band.clear()  # frees its memory before the next band is made

    def _trace_kept(self, left: int, right: int) -> None:
        """Take the sums of all the kept spans before any tile is queued, or a GPU would stand idle at each of them."""
        markers = self._scanner.markers
        if not markers.backend.device:
            return
        end_of_kept = min(markers.plan.work.n_kept, right)
        for start, stop in self._scanner.resident_spans():
            if left <= start and stop <= end_of_kept:
                self._maker.trace(markers.indices[start:stop], markers.resident_rows(start, stop))

    def _owned_blocks(self, left: int, right: int) -> Iterator[tuple[int, Iterable[MarkerBlock]]]:
        """For each span of the slice between the positions `left` and `right`: where it ends, and its blocks."""
        markers = self._scanner.markers
        end_of_kept = min(markers.plan.work.n_kept, markers.n_resident)
        for (first, last), rows in self._scanner.owned_rows():
            start = max(first, left)
            stop = min(last, right)
            if start >= stop:
                continue
            span = start, stop
            if span in self._kept_blocks:
                yield stop, self._kept_blocks[span]
                continue
            is_whole = span == (first, last)
            remember = is_whole and stop <= markers.plan.work.n_remembered
            blocks: Iterable[MarkerBlock] = self._maker.blocks(
                markers.indices[start:stop], rows[start - first : stop - first], is_owned=True, remember=remember
            )
            if is_whole and stop <= end_of_kept:
                blocks = self._kept_blocks[span] = list(blocks)
            yield stop, blocks


def _exhaust(steps: Iterator[None]) -> None:
    for _ in steps:
        pass
