"""Tiles on their way through the back end: screen each, refit what may reach the cut, and keep the best."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...backends.tiles import OUTCOMES, PADDING, Hits, Recipe, Window
from .best import BestPairs, Pairs
from .blocks import Block
from .statistic import Refits, Statistic

_BATCH = 2048  # hits that are worth judging at once
_HITS_PER_SUM = 2e-5  # as a share of a tile's pairs, the hits that the host can judge while a GPU forms one product
_LONGEST_PAUSE = 32  # in tiles


class _Task(NamedTuple):
    visitors: Block
    own: Block
    window: Window
    is_coarse: bool
    is_retry: bool = False


class Queue:
    """No hit is ever lost. A tile with too many hits for its coarse planes to pay is done again with the fine ones,
    and the coarse ones pause. One whose hits overflow is done again in halves. If many hits come with bounds, the best
    few raise the cuts, and the tile is done once more. Lists that are too long for an overflow to raise their cuts
    are begun with small windows, which grow as the cuts rise.
    """

    def __init__(self, statistic: Statistic, best: Sequence[BestPairs], capacity: int) -> None:
        self._statistic, self._best, self._backend = statistic, best, statistic.setting.backend
        self.tiles = self._backend.tiles(statistic.recipe)
        switches = self._backend.switches
        self._capacity = max(switches.hit_buffer or capacity, len(best))
        self._coarse_share = _coarse_share(statistic.recipe, switches.coarse)
        self._pause = self._next_pause = 0
        self.outcomes = np.zeros(len(OUTCOMES), np.int64)
        self._running: deque[tuple[_Task, Callable[[int], Hits]]] = deque()
        self._lookahead = statistic.recipe.lookahead if self._backend.device else 0
        self._ahead = 0  # tiles are queued behind others only while they do not overflow
        self._sample = max(16 * sum(own.most for own in best), 4 * _BATCH)  # hits of an overflow that raise the cuts
        self._waiting: list[Refits] = []
        self._scores: list[float] = []
        self._most = sum(own.most for own in best)
        self._good_hits, self._n_seen = self._capacity // 2, 0
        self._room = (
            max(self._good_hits // len(best), PADDING**2) if self._most > self._good_hits else math.inf
        )  # pairs

    def put(self, visitors: Block, own: Block) -> None:
        window, self._pause = Window(0, len(visitors.traces.indices), 0, len(own.traces.indices)), self._pause - 1
        windows = [window]
        while windows:
            if _area(window := windows.pop()) > self._room:
                windows += _halves(window)
                continue
            is_coarse = self._pause < 0 and self._coarse_share * _area(window) >= 1
            self._run([_Task(visitors, own, window, is_coarse)], bool(windows))

    def finish(self) -> None:
        self._run([], True)
        self._keep_waiting()

    def _run(self, tasks: list[_Task], to_end: bool) -> None:
        while tasks or len(self._running) > (0 if to_end else self._ahead):
            if tasks and len(self._running) <= self._ahead:
                self._follow_cuts()
                visitors, own, window, is_coarse, _ = task = tasks.pop()
                most = int(self._coarse_share * _area(window)) if is_coarse else self._capacity
                wait = self.tiles.screen(
                    visitors.ready, own.ready, window, self._cuts, min(most, self._capacity), is_coarse
                )
                self._running.append((task, wait))
            else:
                task, wait = self._running.popleft()
                tasks += self._take(task, wait(0 if task.is_coarse else self._sample))

    def _follow_cuts(self) -> None:
        if (scores := [best.cut for best in self._best]) != self._scores:
            self._scores, self._least = scores, self._statistic.least(np.array(scores))
            self._cuts = self._backend.to_backend((self._statistic.cuts(self._least) * (1 - 1e-5)).astype(np.float32))

    def _take(self, task: _Task, hits: Hits) -> list[_Task]:
        """Keep a window's hits or, if they are not all there, give the tasks that replace it."""
        if task.is_coarse:
            self._next_pause = 0 if hits.is_whole else min(2 * self._next_pause + 1, _LONGEST_PAUSE)
            if not hits.is_whole:
                self._pause = self._next_pause - 1
                return [task._replace(is_coarse=False)]
        is_crowded = hits.bounds is not None and len(hits.pairs) > self._sample // 4 and not task.is_retry
        self._ahead = min(self._ahead + 1, self._lookahead) if hits.is_whole and not is_crowded else 0
        if is_crowded or not hits.is_whole:
            for number, pairs in self._judge(_refits(task, self._leading(hits)))[1]:
                self._best[number].foresee(pairs.score)
            if hits.is_whole:
                return [task._replace(is_retry=True)]
            return [task._replace(window=half) for half in _halves(task.window)]
        self.outcomes += hits.outcomes
        # Of the next n pairs, about `most` in `n_seen` can be among the best so far; fewer if the cuts began high.
        self._n_seen += (area := _area(task.window))
        expected, seen = self._n_seen // self._most, area // (len(hits.pairs) + self._good_hits // 16 + 1)
        self._room = max(self._room, self._good_hits * max(expected, seen))
        if len(hits.pairs):
            self._waiting.append(_refits(task, hits))
            if sum(len(refits.trait) for refits in self._waiting) >= _BATCH or len(self._waiting) >= 64:
                self._keep_waiting()
        return []

    def _leading(self, hits: Hits) -> Hits:
        """Enough of the best to fill each list, though a few fall short of their bounds."""
        if hits.bounds is None:
            return hits
        chosen = []
        for trait, best in enumerate(self._best):
            own, n = np.flatnonzero(hits.pairs[:, 2] == trait), best.most + best.most // 8 + 8
            chosen.append(own[np.argpartition(-hits.bounds[own], n)[:n]] if len(own) > n else own)
        return hits._replace(pairs=hits.pairs[rows := np.concatenate(chosen)], sums=hits.sums[rows])

    def _keep_waiting(self) -> None:
        if self._waiting:
            outcomes, found = self._judge(Refits(*map(np.concatenate, zip(*self._waiting, strict=True))))
            self._waiting = []
            self.outcomes += outcomes
            for number, pairs in found:
                self._best[number].add(pairs)

    def _judge(self, hits: Refits) -> tuple[np.ndarray, list[tuple[int, Pairs]]]:
        """The outcomes on the first trait, and for each trait the pairs that may reach its cut."""
        judged = self._statistic.judge(hits, self._least)
        good = np.flatnonzero((judged.outcome == 0) & (judged.stat >= self._least[hits.trait, judged.df]))
        (a, b), trait = hits.indices[good].T, hits.trait[good]
        pairs = Pairs(
            np.minimum(a, b), np.maximum(a, b), self._statistic.scores(*(array[good] for array in judged[1:]))
        )
        outcomes = np.bincount(judged.outcome[hits.trait == 0], minlength=len(OUTCOMES))
        return outcomes, [(number, pairs.take(trait == number)) for number in np.unique(trait).tolist()]


def _coarse_share(recipe: Recipe, forced: bool | None) -> float:
    """How many hits a tile with coarse planes may have for each of its pairs."""
    if not recipe.coarse.products:
        return 0
    if forced is None:
        return recipe.n_sums * _HITS_PER_SUM
    return recipe.n_traits if forced else 0


def _refits(task: _Task, hits: Hits) -> Refits:
    (i, j, trait), a, b = hits.pairs.T, task.visitors.traces, task.own.traces
    sides = (a.indices, b.indices), (a.css, b.css), (a.sums, b.sums)
    return Refits(trait, hits.sums, *(np.stack([of_a[i], of_b[j]], axis=1) for of_a, of_b in sides))


def _area(window: Window) -> int:
    return (window.bottom - window.top) * (window.right - window.left)


def _halves(window: Window) -> tuple[Window, Window]:
    top, bottom, left, right = window
    if bottom - top > right - left:
        return window._replace(top=(top + bottom) // 2), window._replace(bottom=(top + bottom) // 2)
    return window._replace(left=(left + right) // 2), window._replace(right=(left + right) // 2)
