"""One scan of all of a rank's pairs: screen each tile, refit what may reach the cut, and keep the best."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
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
from .statistic import Refits, Statistic

_HIT_BUFFER = "PLM_HIT_BUFFER"  # fixes how many hits a window may have, for tests
_LEAST_BLOCKS = 16  # along a side, or the tiles on the diagonal waste too much
_BATCH = 2048  # hits that are worth judging at once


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
            band = list(maker.blocks(self.space.visitors[start:stop], rows, is_own=False))
            for own in self._own_blocks(maker, kept):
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

    def _own_blocks(self, maker: BlockMaker, kept: dict[int, list[Block]]) -> Iterator[Block]:
        make = partial(maker.blocks, is_own=True)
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
        self._running: deque[tuple[_Task, Callable[[int], Hits]]] = deque()
        self._ahead = 0  # tiles are queued behind others only while they do not overflow
        self._sample = max(16 * sum(own.most for own in best), 4 * _BATCH)  # hits of an overflow that raise the cuts
        self._waiting: list[Refits] = []
        self._scores: list[float] = []

    def put(self, visitors: Block, own: Block) -> None:
        self._run([_Task(visitors, own, Window(0, len(visitors.traces.indices), 0, len(own.traces.indices)))], False)

    def finish(self) -> None:
        self._run([], True)
        self._keep_waiting()

    def _run(self, tasks: list[_Task], to_end: bool) -> None:
        while tasks or len(self._running) > (0 if to_end else self._ahead):
            if tasks and len(self._running) <= self._ahead:
                self._follow_cuts()
                visitors, own, window = task = tasks.pop()
                self._running.append((task, self.tiles.screen(visitors.ready, own.ready, window, self._cuts)))
            else:
                task, wait = self._running.popleft()
                tasks += self._take(task, wait(self._sample))

    def _follow_cuts(self) -> None:
        if (scores := [best.cut for best in self._best]) != self._scores:
            self._scores, self._least_f = scores, self._statistic.least_f(np.array(scores))
            self._cuts = self._backend.to_backend((self._statistic.cuts(self._least_f) * (1 - 1e-5)).astype(np.float32))

    def _take(self, task: _Task, hits: Hits) -> list[_Task]:
        """Keep a window's hits or, if they are not all there, give the tasks that replace it."""
        self._ahead = min(self._ahead + 1, self.tiles.lookahead) if hits.is_whole else 0
        if not hits.is_whole:
            for number, pairs in self._judge(_refits(task, hits))[1]:
                self._best[number].foresee(pairs.score)
            return [task._replace(window=half) for half in _halves(task.window)]
        self.outcomes += hits.outcomes
        if len(hits.pairs):
            self._waiting.append(_refits(task, hits))
            if sum(len(refits.trait) for refits in self._waiting) >= _BATCH or len(self._waiting) >= 64:
                self._keep_waiting()
        return []

    def _keep_waiting(self) -> None:
        if self._waiting:
            outcomes, found = self._judge(Refits(*map(np.concatenate, zip(*self._waiting, strict=True))))
            self._waiting = []
            self.outcomes += outcomes
            for number, pairs in found:
                self._best[number].add(pairs)

    def _judge(self, hits: Refits) -> tuple[np.ndarray, list[tuple[int, Pairs]]]:
        """The outcomes on the first trait, and for each trait the pairs that may reach its cut."""
        judged = self._statistic.judge(hits, self._least_f)
        good = np.flatnonzero((judged.outcome == 0) & (judged.f >= self._least_f[hits.trait, judged.df]))
        (a, b), trait = hits.indices[good].T, hits.trait[good]
        pairs = Pairs(np.minimum(a, b), np.maximum(a, b), f_neg_log10_ps(*(array[good] for array in judged[1:])))
        outcomes = np.bincount(judged.outcome[hits.trait == 0], minlength=len(OUTCOMES))
        return outcomes, [(number, pairs.take(trait == number)) for number in np.unique(trait).tolist()]


def _refits(task: _Task, hits: Hits) -> Refits:
    (i, j, trait), a, b = hits.pairs.T, task.visitors.traces, task.own.traces
    sides = (a.indices, b.indices), (a.css, b.css), (a.sums, b.sums)
    return Refits(trait, hits.sums, *(np.stack([of_a[i], of_b[j]], axis=1) for of_a, of_b in sides))


def _halves(window: Window) -> tuple[Window, Window]:
    top, bottom, left, right = window
    if bottom - top > right - left:
        return window._replace(top=(top + bottom) // 2), window._replace(bottom=(top + bottom) // 2)
    return window._replace(left=(left + right) // 2), window._replace(right=(left + right) // 2)
