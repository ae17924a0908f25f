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
from .refits import DEPTH, CandidateTests

_GROWTH = 5  # each rescan keeps so many times more candidates
_MOST_RESCANS = 2


class Screened(NamedTuple):
    """What a scan's screen left, before the exact tests. Every rank has the same."""

    lists: list[Pairs]  # for each trait of the statistic, the best pair first
    outcomes: dict[str, int]  # how many pairs had each of `backends.tiles.OUTCOMES`


# A collective scan of all the pairs, given a test, an empty list for each of its traits, and the attempt's number.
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
    first_cut: tuple[int, float] = (0, 0.0)  # a number of pairs, and a score that so many are known to reach

    def empty_list(self, statistic: Statistic) -> BestPairs:
        if statistic.keeps_candidates:
            n_known, cut = self.first_cut
            return BestPairs(self.n_candidates, cut if self.n_candidates <= n_known else 0.0)
        return BestPairs(self.top, self.least_score)

    @staticmethod
    def of(top: int, least_score: float, n_candidates: int, may_rescan: bool) -> "Quota":
        return Quota(top, least_score, n_candidates, n_candidates * _GROWTH ** (_MOST_RESCANS if may_rescan else 0))

    def widened(self) -> "Quota":
        return self._replace(n_candidates=self.n_candidates * _GROWTH)

    def widest(self) -> "Quota":
        """The quota of the last attempt that `find_leaders` may make."""
        return self._replace(n_candidates=self.most_candidates)

    def foreseen(self) -> "Quota":
        """That of the first attempt whose candidates would outnumber the crowd, if any attempt's would."""
        quota = self
        while self.crowd and quota.n_candidates < self.crowd.size <= self.most_candidates:
            quota = quota.widened()
        return quota

    def exceeds(self, other: "Quota") -> bool:
        return self.n_candidates > other.n_candidates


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

    @property
    def is_shallow(self) -> bool:
        """Whether the best pairs lay so deep among the candidates that the screen may have missed others."""
        return self.n_candidates is not None and DEPTH * self.deepest > self.n_candidates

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


def find_leaders(
    screen: ScreenPairs, statistic: Statistic, quotas: Sequence[Quota], may_rescan: bool, comm: Comm
) -> tuple[list[Leaders], dict[str, int]]:
    """Collective. The leaders for each trait of a statistic, and the screen's outcomes.

    If the best pairs lay deep among a screen's candidates, the next attempt takes more. That needs another scan, unless
    the last one foresaw it.
    """
    n_rescans = _MOST_RESCANS if may_rescan else 0
    tests = [CandidateTests(statistic, trait, quota.local_steps, comm) for trait, quota in enumerate(quotas)]
    scanned: list[Quota] = []
    for attempt in range(1, n_rescans + 2):
        if not scanned or any(map(Quota.exceeds, quotas, scanned)):
            scanned = [quota.foreseen() for quota in quotas]
            lists, outcomes = screen(statistic, [quota.empty_list(statistic) for quota in scanned], attempt)
        leaders = []
        for of_trait, pairs, quota in zip(tests, lists, quotas, strict=True):
            of_trait.renew(pairs.take(slice(quota.n_candidates)) if statistic.keeps_candidates else pairs)
            has_left_pairs_out = statistic.keeps_candidates and outcomes["tested"] > quota.n_candidates
            leaders.append(_leaders_among(of_trait, quota, has_left_pairs_out))
        are_shallow = [of_trait.is_shallow for of_trait in leaders]
        if not any(are_shallow):
            break
        quotas = [
            quota.widened() if is_shallow else quota for quota, is_shallow in zip(quotas, are_shallow, strict=True)
        ]
    return leaders, outcomes


def _leaders_among(tests: CandidateTests, quota: Quota, has_left_pairs_out: bool) -> Leaders:
    """Collective. Rank the candidates by their calibrated scores."""
    bar = tests.find_best(quota.top, quota.least_score)
    best = _in_order(tests, np.flatnonzero(tests.scores >= quota.least_score * (1 - TIE)))[: quota.top]
    deepest = tests.deepest(bar, quota.top)

    # No scan is repeated for rows whose p is too large to be checked.
    ceiling_of_rest = tests.ceilings.min(initial=np.inf)
    is_complete = not has_left_pairs_out or ceiling_of_rest <= max(bar, CHECKED_SCORE) * (1 + TIE)
    if not is_complete and np.isfinite(ceiling_of_rest):
        deepest = quota.n_candidates

    steps = quota.local_steps
    if steps and len(best) == quota.top >= ROWS_PER_SPARE and bar >= steps.least_score:
        least_score = max(steps.least_score, quota.least_score)
        if has_left_pairs_out and tests.candidates.score[-1] >= least_score:  # such pairs fill the candidates too
            is_complete = False
            if quota.crowd and quota.crowd.size > quota.most_candidates:  # and so they would after any rescan
                tests.extend(quota.crowd.leaders)
            else:
                deepest = quota.n_candidates
        best = _with_other_loci(tests, best, steps, least_score)

    fits = tests.fits
    is_separated = np.isinf(fits.beta)
    return Leaders(
        found=FittedPairs(tests.candidates._replace(score=tests.scores), fits).take(best),
        n_candidates=None if is_complete else quota.n_candidates,
        deepest=deepest,
        n_aliased=int(np.count_nonzero(tests.is_fitted & (fits.df == 0) & ~is_separated)),
        separated=FittedPairs(tests.candidates._replace(score=fits.score), fits).take(is_separated),
    )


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
