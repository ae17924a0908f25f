"""From the pairs that pass a scan's screen to the best pairs, with their exact tests.

A screen that ranks pairs as their final test does keeps just the pairs that are wanted. Any other keeps many more, the
candidates, and their exact and calibrated tests then decide which are the best.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from ...comm import Comm
from ...engine.gains import TIE
from ...engine.pairs.best import BestPairs, Pairs
from ...engine.pairs.statistic import Statistic
from ...stats.pair_fits import PairFits
from ...stats.saddlepoint import CHECKED_SCORE
from .crowding import ROWS_PER_SPARE, Crowd, other_leaders
from .nearby import LocalSteps
from .refits import CandidateTests

_GROWTH = 5  # each attempt takes so many times more candidates
_MOST_ATTEMPTS = 3
_MOST_CANDIDATES = 2_000_000  # no later attempt takes more, since a plan must have room for the last


class Screened(NamedTuple):
    """What a scan's screen left, before the exact tests. Every rank has the same."""

    lists: list[Pairs]  # for each trait of the statistic, the best pair first
    outcomes: dict[str, int]  # how many pairs had each of `backends.tiles.OUTCOMES`


# A collective scan of all the pairs, given a test, an empty list for each of its traits, and the scan's number.
ScreenPairs = Callable[[Statistic, Sequence[BestPairs], int], Screened]


class FittedPairsEntry(TypedDict):
    """`FittedPairs` as checkpoints store them."""

    pairs: dict[str, np.ndarray]  # the fields of `Pairs`
    fits: dict[str, np.ndarray]  # the fields of `PairFits`


class FittedPairs(NamedTuple):
    """Pairs with their exact tests. The pairs' scores are calibrated, and those of the fits are nominal."""

    pairs: Pairs
    fits: PairFits

    @property
    def n_pairs(self) -> int:
        return len(self.pairs.score)

    def take(self, which: np.ndarray | slice) -> "FittedPairs":
        return FittedPairs(self.pairs.take(which), self.fits.take(which))

    def entry(self) -> FittedPairsEntry:
        return FittedPairsEntry(pairs=self.pairs._asdict(), fits=self.fits._asdict())

    @staticmethod
    def of(entry: FittedPairsEntry) -> "FittedPairs":
        return FittedPairs(Pairs(**entry["pairs"]), PairFits(**entry["fits"]))


class Quota(NamedTuple):
    """Which pairs a scan must find for one trait."""

    top: int  # the most pairs
    least_score: float
    n_candidates: int  # to keep, if the statistic `keeps_candidates`
    most_candidates: int  # in the last attempt
    local_steps: LocalSteps | None = None  # if its best pairs are to be tested given the markers near them too
    crowd: Crowd | None = None  # of the pairs that may be hits, if there could be more of those than candidates
    likely_cut: float = 0.0  # a score that the candidates of the `foreseen` quota are all but sure to reach

    @staticmethod
    def of(top: int, least_score: float, n_candidates: int, may_rescan: bool) -> "Quota":
        later = [n_candidates * _GROWTH**attempt for attempt in range(1, _MOST_ATTEMPTS if may_rescan else 0)]
        most_candidates = max((n for n in later if n <= _MOST_CANDIDATES), default=n_candidates)
        return Quota(top, least_score, n_candidates, most_candidates)

    def empty_list(self, statistic: Statistic, cut: float = 0.0) -> BestPairs:
        if statistic.keeps_candidates:
            return BestPairs(self.n_candidates, cut)
        return BestPairs(self.top, self.least_score)

    @property
    def is_widest(self) -> bool:
        return self.n_candidates == self.most_candidates

    def widened(self) -> "Quota":
        """That of the next attempt, if there can be one."""
        return self._replace(n_candidates=min(self.n_candidates * _GROWTH, self.most_candidates))

    def widest(self) -> "Quota":
        """That of the last attempt."""
        return self._replace(n_candidates=self.most_candidates)

    def foreseen(self) -> "Quota":
        """What a scan keeps for this attempt. A scan with a crowd is a large one, and too slow to repeat.

        So it serves the next attempt too, or the first whose candidates would outnumber the crowd.
        """
        if not self.crowd:
            return self
        quota = self.widened()
        while quota.n_candidates < self.crowd.size <= self.most_candidates:
            quota = quota.widened()
        return quota


class LeadersEntry(TypedDict):
    """`Leaders` as checkpoints store them."""

    found: FittedPairsEntry
    n_candidates: int | None
    deepest: int
    n_aliased: int
    separated: FittedPairsEntry


class Leaders(NamedTuple):
    """One trait's best pairs, in their final order."""

    found: FittedPairs
    n_candidates: int | None  # that the screen kept, if a pair that it left out might have been among the best
    deepest: int  # the worst rank in the screen at which one of the best pairs lay, or may lie
    n_aliased: int  # candidates that only their refit showed to be aliased
    separated: FittedPairs  # candidates that their refit showed to have no finite estimate

    @property
    def is_approximate(self) -> bool:
        return self.n_candidates is not None

    def entry(self) -> LeadersEntry:
        return LeadersEntry(
            found=self.found.entry(),
            n_candidates=self.n_candidates,
            deepest=self.deepest,
            n_aliased=self.n_aliased,
            separated=self.separated.entry(),
        )

    @staticmethod
    def of(entry: LeadersEntry) -> "Leaders":
        found = FittedPairs.of(entry["found"])
        separated = FittedPairs.of(entry["separated"])
        return Leaders(found, entry["n_candidates"], entry["deepest"], entry["n_aliased"], separated)


class Attempt(NamedTuple):
    """What one list of a trait's candidates gave."""

    leaders: Leaders
    is_shallow: bool  # whether the list was so short that the screen may have missed some of the best pairs


class _Scans:
    """The scans of one statistic. Each serves as many attempts as its lists are long enough for."""

    def __init__(self, screen: ScreenPairs, statistic: Statistic) -> None:
        self._screen = screen
        self._statistic = statistic
        self._n_made = 0
        self._last = Screened([], {})
        self._n_known: list[int] = []  # for each trait, the most candidates that the last scan can answer for

    def screened(self, quotas: Sequence[Quota]) -> Screened:
        """Collective. Only the first scan begins at the likely cuts, so those change no result."""
        statistic = self._statistic
        while not (self._n_made and self._serves(quotas)):
            kept = [quota.foreseen() for quota in quotas]
            cuts = [0.0 if self._n_made else quota.likely_cut for quota in quotas]
            lists = [quota.empty_list(statistic, cut) for quota, cut in zip(kept, cuts, strict=True)]
            self._n_made += 1
            self._last = self._screen(statistic, lists, self._n_made)
            self._n_known = [
                len(pairs.score) if cut else quota.n_candidates
                for pairs, cut, quota in zip(self._last.lists, cuts, kept, strict=True)
            ]
        return self._last

    def _serves(self, quotas: Sequence[Quota]) -> bool:
        return all(quota.n_candidates <= n_known for quota, n_known in zip(quotas, self._n_known, strict=True))


def find_leaders(
    screen: ScreenPairs, statistic: Statistic, quotas: Sequence[Quota], comm: Comm
) -> tuple[list[Attempt], dict[str, int]]:
    """Collective. The last attempt for each trait of a statistic, and the screen's outcomes.

    If the best pairs lay deep among a screen's candidates, the next attempt takes more.
    """
    quotas = list(quotas)
    scans = _Scans(screen, statistic)
    tests = [CandidateTests(statistic, trait, quota.local_steps, comm) for trait, quota in enumerate(quotas)]
    while True:
        lists, outcomes = scans.screened(quotas)
        attempts = []
        for of_trait, pairs, quota in zip(tests, lists, quotas, strict=True):
            of_trait.renew(pairs.take(slice(quota.n_candidates)) if statistic.keeps_candidates else pairs)
            has_left_pairs_out = statistic.keeps_candidates and outcomes["tested"] > quota.n_candidates
            attempts.append(_attempt(of_trait, quota, has_left_pairs_out))
        to_widen = [trait for trait, quota in enumerate(quotas) if attempts[trait].is_shallow and not quota.is_widest]
        if not to_widen:
            return attempts, outcomes
        for trait in to_widen:
            quotas[trait] = quotas[trait].widened()


def _attempt(tests: CandidateTests, quota: Quota, has_left_pairs_out: bool) -> Attempt:
    """Collective. Rank the candidates by their calibrated scores."""
    bar = tests.find_best(quota.top, quota.least_score)
    best = _in_order(tests, np.flatnonzero(tests.scores >= quota.least_score * (1 - TIE)))[: quota.top]
    deepest = tests.deepest(bar, quota.top)

    # No scan is repeated for rows whose p is too large to be checked.
    ceiling_of_rest = tests.ceilings.min(initial=np.inf)
    is_complete = not has_left_pairs_out or ceiling_of_rest <= max(bar, CHECKED_SCORE) * (1 + TIE)
    if not is_complete and np.isfinite(ceiling_of_rest):
        deepest = quota.n_candidates
    is_shallow = not is_complete and not tests.goes_well_past(deepest, bar)

    steps = quota.local_steps
    if steps and len(best) == quota.top >= ROWS_PER_SPARE and bar >= steps.least_score:
        least_score = max(steps.least_score, quota.least_score)
        if has_left_pairs_out and tests.candidates.score[-1] >= least_score:  # such pairs fill the candidates too
            is_complete = False
            if quota.crowd and (quota.is_widest or quota.crowd.size > quota.most_candidates):  # no rescan would help
                tests.extend(quota.crowd.leaders)
            else:
                deepest = quota.n_candidates
                is_shallow = True
        best = _with_other_loci(tests, best, steps, least_score)

    fits = tests.fits
    is_separated = np.isinf(fits.beta)
    leaders = Leaders(
        found=FittedPairs(tests.candidates._replace(score=tests.scores), fits).take(best),
        n_candidates=None if is_complete else quota.n_candidates,
        deepest=deepest,
        n_aliased=int(np.count_nonzero(tests.is_fitted & (fits.df == 0) & ~is_separated)),
        separated=FittedPairs(tests.candidates._replace(score=fits.score), fits).take(is_separated),
    )
    return Attempt(leaders, is_shallow)


def _with_other_loci(tests: CandidateTests, best: np.ndarray, steps: LocalSteps, least_score: float) -> np.ndarray:
    """Collective. The `best` candidates, of which the last give way to possible hits in other stretches."""
    n_spare = len(best) // ROWS_PER_SPARE
    candidates = tests.candidates
    stretch_of = steps.stretches(np.stack([candidates.first, candidates.second]))
    others = other_leaders(candidates, best[:-n_spare], stretch_of, least_score)
    others = tests.reaching(others[:n_spare], least_score)
    kept = best[~np.isin(best, others)][: len(best) - len(others)]
    return _in_order(tests, np.concatenate([kept, others]))


def _in_order(tests: CandidateTests, rows: np.ndarray) -> np.ndarray:
    """Some candidates by their calibrated scores, the best first."""
    return rows[tests.candidates._replace(score=tests.scores).take(rows).ranking()]
