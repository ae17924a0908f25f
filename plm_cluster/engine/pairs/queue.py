"""Tiles on their way through the back end: screen each one, refit what may reach the cut, and keep the best."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...backends.tiles import OUTCOMES, PADDING, PairHits, Recipe, Window
from ..reader import spans
from .best import BestPairs, Pairs
from .blocks import MarkerBlock
from .statistic import Judged, Refits, Statistic

_BATCH = 2048  # hits that are worth judging at once
_MOST_JUDGED = 4096  # at once, so that their arrays stay in the cache
_SCORES_IN_THREAD = 1024  # the fewest that are worth one
_MOST_WAITING = 64  # windows whose hits wait to be judged
_HITS_PER_SUM = 2e-5  # as a share of a tile's pairs, the hits that the host can judge while a GPU forms one product
_LONGEST_PAUSE = 32  # in tiles
_GUESS_MARGIN = 5  # half of a tile on the diagonal has no pairs, and some of the rest may be left out
_CUT_MARGIN = 1e-5  # a screen's cuts are this much lower, since they are rounded to float32


class _Screening(NamedTuple):
    """A window of a tile that is to be screened."""

    visitors: MarkerBlock
    owned: MarkerBlock
    window: Window
    is_coarse: bool
    is_retry: bool = False


class TileQueue:
    """Fills one list of best pairs for each trait. No hit is ever lost:

    - A tile with too many hits for its coarse planes to pay is done again with the fine ones, and the coarse planes
      pause for some tiles.
    - A tile whose hits overflow raises the cuts with a sample of them, and is done again in halves.
    - If many hits come with bounds, the best few raise the cuts, and the tile is done once more.
    - On a GPU, the first tile is tried at guessed cuts, only so that its hits may raise the real ones.
    - Lists that are too long for an overflow to raise their cuts are begun with small windows, which grow as the cuts
      rise.
    """

    def __init__(self, statistic: Statistic, best: Sequence[BestPairs], capacity: int) -> None:
        self._statistic = statistic
        self._best = best
        self._backend = statistic.setting.backend
        self.tiles = self._backend.tiles(statistic.recipe)
        self.outcomes = np.zeros(len(OUTCOMES), np.int64)  # a count of the pairs so far, on the first trait
        self._waiting: list[Refits] = []  # hits that are not yet judged
        self._cut_scores: list[float] = []  # the lists' cuts, as the screen last got them

        switches = self._backend.switches
        self._capacity = max(switches.hit_buffer or capacity, len(best))
        self._n_wanted = sum(pairs.most for pairs in best)
        self._overflow_sample = max(16 * self._n_wanted, 4 * _BATCH)  # hits of an overflow that raise the cuts

        self._coarse_share = _coarse_share(statistic.recipe, switches.coarse)
        self._pause_left = 0  # coarse planes are tried only while this is negative
        self._last_pause = 0

        # Tiles are queued behind others only while they do not overflow.
        self._running: deque[tuple[_Screening, Callable[[int], PairHits]]] = deque()
        self._most_ahead = statistic.recipe.lookahead if self._backend.device else 0
        self._n_ahead = 0

        # A GPU screens a tile once more in less time than the host takes over the hits of one that has no cut.
        self._may_guess = bool(self._backend.device) and statistic.has_p

        # A window should have no more than half of the hits that fit.
        self._aimed_hits = self._capacity // 2
        self._n_pairs_seen = 0
        self._largest_area: float = math.inf
        if self._n_wanted > self._aimed_hits:
            self._largest_area = max(self._aimed_hits // len(best), PADDING**2)

    def put(self, visitors: MarkerBlock, owned: MarkerBlock) -> None:
        """Screen a tile. A GPU may still be working on it when this returns."""
        self._pause_left -= 1
        windows = [Window(0, len(visitors.traces.indices), 0, len(owned.traces.indices))]
        if self._may_guess:
            self._may_guess = False
            self._raise_cuts_by_guess(_Screening(visitors, owned, windows[0], is_coarse=False))
        while windows:
            window = windows.pop()
            if window.area > self._largest_area:
                windows += window.halves()
                continue
            is_coarse = self._pause_left < 0 and self._coarse_share * window.area >= 1
            self._run([_Screening(visitors, owned, window, is_coarse)], to_end=bool(windows))

    def finish(self) -> None:
        """Wait for every tile, and put all their hits in the lists."""
        self._run([], to_end=True)
        self._keep_waiting_hits()

    def _run(self, to_do: list[_Screening], to_end: bool) -> None:
        """Start some screenings. Take results until few enough are running, or with `to_end` until none is."""
        while to_do or len(self._running) > (0 if to_end else self._n_ahead):
            if to_do and len(self._running) <= self._n_ahead:
                self._start(to_do.pop())
            else:
                screening, wait = self._running.popleft()
                hits = wait(0 if screening.is_coarse else self._overflow_sample)
                to_do += self._take(screening, hits)

    def _start(self, screening: _Screening) -> None:
        self._set_cuts([pairs.cut for pairs in self._best])
        capacity = self._capacity
        if screening.is_coarse:
            capacity = min(capacity, int(self._coarse_share * screening.window.area))
        wait = self.tiles.screen(
            screening.visitors.ready, screening.owned.ready, screening.window, self._cuts, capacity, screening.is_coarse
        )
        self._running.append((screening, wait))

    def _raise_cuts_by_guess(self, screening: _Screening) -> None:
        """Screen a window at the p that a few times the wanted pairs should reach by chance, just to raise the cuts.

        If the guess is too high, a list gets fewer hits than it holds, and keeps its cut.
        """
        n_expected = np.array([_GUESS_MARGIN * (pairs.most + _GUESS_MARGIN) for pairs in self._best])
        guesses = np.log10(screening.window.area / n_expected)
        cuts = np.array([pairs.cut for pairs in self._best])
        if n_expected.sum() > self._aimed_hits or (guesses < cuts + 1).all():
            return
        self._set_cuts(np.maximum(guesses, cuts).tolist())
        sides = screening.visitors.ready, screening.owned.ready
        wait = self.tiles.screen(*sides, screening.window, self._cuts, self._capacity, False)
        self._raise_cuts(screening, wait(self._overflow_sample))

    def _set_cuts(self, scores: list[float]) -> None:
        """If the cuts have changed, turn them into the least statistics, and into what the screen takes."""
        if scores != self._cut_scores:
            self._cut_scores = scores
            self._least = self._statistic.least(np.array(scores))
            cuts = self._statistic.cuts(self._least) * (1 - _CUT_MARGIN)
            self._cuts = self._backend.to_backend(cuts.astype(np.float32))

    def _take(self, screening: _Screening, hits: PairHits) -> list[_Screening]:
        """Keep a window's hits or, if they are not all there or are too many, give the screenings that replace it."""
        if screening.is_coarse:
            if not hits.is_whole:
                self._last_pause = min(2 * self._last_pause + 1, _LONGEST_PAUSE)
                self._pause_left = self._last_pause - 1
                return [screening._replace(is_coarse=False)]
            self._last_pause = 0

        has_many_bounds = hits.bounds is not None and len(hits.pairs) > self._overflow_sample // 4
        is_crowded = has_many_bounds and not screening.is_retry
        if is_crowded or not hits.is_whole:
            self._n_ahead = 0
            self._raise_cuts(screening, hits)
            if hits.is_whole:
                return [screening._replace(is_retry=True)]
            return [screening._replace(window=half) for half in screening.window.halves()]

        self._n_ahead = min(self._n_ahead + 1, self._most_ahead)
        self.outcomes += hits.outcomes
        self._grow_windows(screening.window.area, len(hits.pairs))
        if len(hits.pairs):
            self._waiting.append(_refits(screening, hits))
            n_waiting = sum(len(refits.trait) for refits in self._waiting)
            if n_waiting >= _BATCH or len(self._waiting) >= _MOST_WAITING:
                self._keep_waiting_hits()
        return []

    def _grow_windows(self, area: int, n_hits: int) -> None:
        """Allow the area that should give the hits that are aimed at, after a window that had `n_hits` in `area` pairs.

        Of the next pairs, about `n_wanted` in `n_pairs_seen` can be among the best so far. If the cuts began high there
        are fewer, which the last window shows.
        """
        self._n_pairs_seen += area
        expected_pairs_per_hit = self._n_pairs_seen // self._n_wanted
        seen_pairs_per_hit = area // (n_hits + self._aimed_hits // 16 + 1)
        pairs_per_hit = max(expected_pairs_per_hit, seen_pairs_per_hit)
        self._largest_area = max(self._largest_area, self._aimed_hits * pairs_per_hit)

    def _raise_cuts(self, screening: _Screening, hits: PairHits) -> None:
        """Use some hits for the cuts alone. They are kept only when their window is done again."""
        if len(hits.pairs) < min(pairs.most for pairs in self._best):  # too few to fill a list
            return
        _, pairs_by_trait = self._judge(_refits(screening, self._leading(hits)))
        for trait, pairs in pairs_by_trait.items():
            self._best[trait].foresee(pairs.score)

    def _leading(self, hits: PairHits) -> PairHits:
        """If the hits have bounds, enough of the best to fill each list, though a few fall short of their bounds."""
        if hits.bounds is None:
            return hits
        chosen = []
        for trait, pairs in enumerate(self._best):
            rows = np.flatnonzero(hits.pairs[:, 2] == trait)
            enough = pairs.most + pairs.most // 8 + 8
            if len(rows) > enough:
                rows = rows[np.argpartition(-hits.bounds[rows], enough)[:enough]]
            chosen.append(rows)
        rows = np.concatenate(chosen)
        stats = None if hits.stats is None else hits.stats[rows]
        return hits._replace(pairs=hits.pairs[rows], sums=hits.sums[rows], stats=stats)

    def _keep_waiting_hits(self) -> None:
        if not self._waiting:
            return
        joined = Refits(*(np.concatenate(arrays) for arrays in zip(*self._waiting, strict=True)))
        outcomes, pairs_by_trait = self._judge(joined)
        self._waiting = []
        self.outcomes += outcomes
        for trait, pairs in pairs_by_trait.items():
            self._best[trait].add(pairs)

    def _judge(self, hits: Refits) -> tuple[np.ndarray, dict[int, Pairs]]:
        """The count of each outcome on the first trait, and for each trait the pairs that may reach its cut."""
        judged = self._judged(hits)
        is_tested = judged.outcome == OUTCOMES.index("tested")
        passing = np.flatnonzero(is_tested & (judged.stat >= self._least[hits.trait, judged.df]))
        visitor, owned = hits.indices[passing].T
        scores = self._scores(judged.stat[passing], judged.df[passing], judged.df_resid[passing])
        pairs = Pairs(np.minimum(visitor, owned), np.maximum(visitor, owned), scores)
        traits = hits.trait[passing]
        outcomes = np.bincount(judged.outcome[hits.trait == 0], minlength=len(OUTCOMES))
        return outcomes, {trait: pairs.take(traits == trait) for trait in np.unique(traits).tolist()}

    def _judged(self, hits: Refits) -> Judged:
        batches = [
            self._statistic.judge(Refits(*(array[start:stop] for array in hits)), self._least)
            for start, stop in spans(0, len(hits.trait), _MOST_JUDGED)
        ]
        return Judged(*map(np.concatenate, zip(*batches, strict=True)))

    def _scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        """A p takes up to a microsecond, and a long list of candidates has millions of hits."""
        scores = np.empty(len(stat))

        def fill(start: int, stop: int) -> None:
            scores[start:stop] = self._statistic.scores(stat[start:stop], df[start:stop], df_resid[start:stop])

        self._backend.spread(fill, len(stat), _SCORES_IN_THREAD)
        return scores


def _coarse_share(recipe: Recipe, forced: bool | None) -> float:
    """How many hits a tile with coarse planes may have for each of its pairs."""
    if not recipe.coarse.products:
        return 0
    if forced is None:
        return recipe.n_sums * _HITS_PER_SUM
    return recipe.n_traits if forced else 0


def _refits(screening: _Screening, hits: PairHits) -> Refits:
    """Put each hit's sums beside the traces of its two markers."""
    rows, columns, traits = hits.pairs.T
    visitors = screening.visitors.traces
    owned = screening.owned.traces
    return Refits(
        trait=traits,
        sums=hits.sums,
        stats=np.full(len(traits), np.nan) if hits.stats is None else hits.stats,
        indices=np.stack([visitors.indices[rows], owned.indices[columns]], axis=1),
        css=np.stack([visitors.css[rows], owned.css[columns]], axis=1),
        marker_sums=np.stack([visitors.sums[rows], owned.sums[columns]], axis=1),
    )
