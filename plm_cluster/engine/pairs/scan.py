"""One scan of all of a rank's pairs: screen each tile, refit what may reach the cut, and keep the best."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...backends.base import Array, pitch
from ...backends.tiles import OUTCOMES, PADDING, Hits, Window, padded
from ...comm import Comm
from ...stats.distributions import f_neg_log10_ps
from ..reader import Reader, Span
from ..slice import Slice
from .best import BestPairs, Pairs
from .blocks import Block, BlockMaker, hit_capacity
from .space import Space
from .statistic import Statistic

_HIT_BUFFER = "PLM_HIT_BUFFER"  # fixes how many hits a window may have, for tests
_LEAST_BLOCKS = 16  # along a side, or the tiles on the diagonal waste too much


class _Task(NamedTuple):
    visitors: Block
    own: Block
    window: Window


class Scanner:
    """A rank's share of a space: its slice of the owned markers, with every visitor. `places` are as in `Side`."""

    def __init__(self, markers: Slice, space: Space, places: np.ndarray, comm: Comm, block: int) -> None:
        self.markers, self.space, self.places, self.comm = markers, space, places, comm
        # A GPU does a small scan soonest in a few tiles.
        wanted = max(padded(len(space.owned) // _LEAST_BLOCKS), 2048 if markers.backend.device else 4 * PADDING)
        self._block = round(-comm.max(-min(block, wanted)))
        size = min(2 * self._block, len(space.visitors))
        self._visitors = Reader(markers.backend, markers.source, space.visitors, size)
        self._visitor_rows = markers.backend.allocate(size, pitch(markers.coding, markers.n_samples))

    def scan(self, statistic: Statistic, best: Sequence[BestPairs], done: Callable[[int], object]) -> np.ndarray:
        """Collective. Fill a list for each trait, and count this rank's pairs by OUTCOMES.

        The ranks take the visitors in step, a band at a time, and share their cuts after each.
        """
        recipe, backend = statistic.recipe, self.markers.backend
        capacity = int(os.environ.get(_HIT_BUFFER, 0)) or hit_capacity(recipe, self._block, bool(backend.device))
        queue = _Queue(statistic, best, max(capacity, len(best)))
        maker = BlockMaker(statistic, queue.tiles, self.space, self.places)
        kept: dict[int, list[Block]] = {}
        for (start, stop), rows in self._bands():
            band = list(maker.blocks(self.space.visitors[start:stop], rows, recipe.visitor_planes))
            for own in self._own_blocks(lambda *given: maker.blocks(*given, recipe.own_planes), kept):
                for visitors in band:
                    if visitors.meets(own):
                        queue.put(visitors, own)
            queue.finish()
            band.clear()
            for own_best, cut in zip(best, np.max(self.comm.allgather([b.cut for b in best]), axis=0), strict=True):
                own_best.cut = cut
            done(
                self.space.n_pairs * stop // len(self.space.visitors)
                - self.space.n_pairs * start // len(self.space.visitors)
            )
        return queue.outcomes

    def _bands(self) -> Iterator[tuple[Span, Array]]:
        markers, bands = self.markers, self._steps(0, len(self.space.visitors))
        if markers.plan.on_device == len(markers) and np.array_equal(markers.indices, self.space.visitors):
            yield from (((start, stop), markers.on_device[start:stop]) for start, stop in bands)
            return
        for span, rows in self._visitors.blocks(bands):
            markers.backend.put(rows, self._visitor_rows[: len(rows)])
            yield span, self._visitor_rows[: len(rows)]

    def _own_blocks(
        self, make: Callable[[np.ndarray, Array], Iterator[Block]], kept: dict[int, list[Block]]
    ) -> Iterator[Block]:
        markers, plan = self.markers, self.markers.plan
        for start, stop in self._steps(0, plan.on_device):
            blocks = kept.get(start) or make(markers.indices[start:stop], markers.on_device[start:stop])
            if stop <= plan.work.n_kept:
                kept[start] = blocks = list(blocks)
            yield from blocks
        size = min(plan.block, 2 * self._block) if markers.backend.device else 2 * self._block
        on_host = [
            (start, min(start + size, markers.host_end)) for start in range(plan.on_device, markers.host_end, size)
        ]
        for (first, last), rows in markers.stream(on_host) if plan.on_device < len(markers) else ():
            for start, stop in self._steps(first, last):
                yield from make(markers.indices[start:stop], rows[start - first : stop - first])

    def _steps(self, start: int, stop: int) -> list[Span]:
        """Spans that make two blocks each."""
        return [(first, min(first + 2 * self._block, stop)) for first in range(start, stop, 2 * self._block)]


class _Queue:
    """Tiles on their way through the back end. One whose hits overflow is done again in halves, so none is lost."""

    def __init__(self, statistic: Statistic, best: Sequence[BestPairs], capacity: int) -> None:
        self._statistic, self._best, self._backend = statistic, best, statistic.setting.backend
        self.tiles = self._backend.tiles(statistic.recipe, capacity)
        self.outcomes = np.zeros(len(OUTCOMES), np.int64)
        self._running: deque[tuple[_Task, Callable[[], Hits]]] = deque()
        self._scores: list[float] = []

    def put(self, visitors: Block, own: Block) -> None:
        window = Window(0, len(visitors.traces.indices), 0, len(own.traces.indices))
        self._run([_Task(visitors, own, window)], self.tiles.lookahead)

    def finish(self) -> None:
        self._run([], 0)

    def _run(self, tasks: list[_Task], n_left: int) -> None:
        while tasks or len(self._running) > n_left:
            if tasks and len(self._running) <= self.tiles.lookahead:
                self._follow_cuts()
                task = tasks.pop()
                self._running.append(
                    (task, self.tiles.screen(task.visitors.side, task.own.side, task.window, self._cuts))
                )
            else:
                task, wait = self._running.popleft()
                tasks += self._take(task, wait())

    def _follow_cuts(self) -> None:
        if (scores := [best.cut for best in self._best]) != self._scores:
            self._scores, self._least_f = scores, self._statistic.least_f(np.array(scores))
            self._cuts = self._backend.to_backend((self._statistic.cuts(self._least_f) * (1 - 1e-5)).astype(np.float32))

    def _take(self, task: _Task, hits: Hits) -> list[_Task]:
        """Keep a window's hits or, if they are not all there, give the tasks that replace it."""
        if hits.is_whole:
            self.outcomes += hits.outcomes
        if len(hits.pairs):
            (i, j, trait), traces = hits.pairs.T, (task.visitors.traces, task.own.traces)
            judged = self._statistic.judge(hits, *traces, self._least_f)
            good = np.flatnonzero((judged.outcome == 0) & (judged.f >= self._least_f[trait, judged.df]))
            a, b = traces[0].indices[i[good]], traces[1].indices[j[good]]
            scores = f_neg_log10_ps(judged.f[good], judged.df[good], judged.df_resid[good])
            pairs = Pairs(np.minimum(a, b), np.maximum(a, b), scores)
            for number in np.unique(trait[good]).tolist():
                if hits.is_whole:
                    self._best[number].add(pairs.take(trait[good] == number))
                else:
                    self._best[number].foresee(scores[trait[good] == number])
            if hits.is_whole:
                self.outcomes += np.bincount(judged.outcome[trait == 0], minlength=len(OUTCOMES))
        return [] if hits.is_whole else [task._replace(window=half) for half in _halves(task.window)]


def _halves(window: Window) -> tuple[Window, Window]:
    top, bottom, left, right = window
    if bottom - top > right - left:
        return window._replace(top=(top + bottom) // 2), window._replace(bottom=(top + bottom) // 2)
    return window._replace(left=(left + right) // 2), window._replace(right=(left + right) // 2)
