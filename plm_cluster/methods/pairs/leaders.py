"""From the pairs that pass a scan's screen to the best pairs, with their exact tests.

Most screens rank pairs as the exact test does, so they keep just the pairs that are wanted. An approximate screen keeps
many more, the candidates, and their exact tests then decide which are the best.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from ...comm import Comm
from ...engine.gains import TIE
from ...engine.pairs.best import BestPairs, Pairs
from ...engine.pairs.statistic import Statistic
from ...stats.pair_fits import PairFits

_DEPTH = 3  # the candidates should go so many times deeper than the last of them that proved to be wanted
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
    """Pairs with their exact tests."""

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
    n_candidates: int  # to keep, if the screen is approximate

    def empty_list(self, statistic: Statistic) -> BestPairs:
        if statistic.why_approximate:
            return BestPairs(self.n_candidates)
        return BestPairs(self.top, self.least_score)

    def widened(self, n_rescans: int = 1) -> "Quota":
        return self._replace(n_candidates=self.n_candidates * _GROWTH**n_rescans)

    def widest(self) -> "Quota":
        """The quota of the last attempt that `find_leaders` may make."""
        return self.widened(_MOST_RESCANS)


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
    n_candidates: int | None  # that were refitted, if the screen was approximate and left other pairs out
    deepest: int  # the worst rank that the screen gave to a pair that was found
    n_aliased: int  # candidates that only their refit showed to be aliased
    separated: FittedPairs  # candidates that their refit showed to have no finite estimate

    @property
    def is_approximate(self) -> bool:
        return self.n_candidates is not None

    @property
    def is_shallow(self) -> bool:
        """Whether the best pairs lay so deep among the candidates that the screen may have missed others."""
        return self.n_candidates is not None and _DEPTH * self.deepest > self.n_candidates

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

    If the best pairs of an approximate screen lay deep among its candidates, it is run again to keep more.
    """
    n_attempts = 1 + _MOST_RESCANS if may_rescan else 1
    refitted = [FittedPairs(Pairs.joined([]), PairFits.joined([]))] * len(quotas)
    for attempt in range(1, n_attempts + 1):
        lists, outcomes = screen(statistic, [quota.empty_list(statistic) for quota in quotas], attempt)
        refitted = [_refitted(statistic, trait, lists[trait], earlier, comm) for trait, earlier in enumerate(refitted)]
        leaders = [
            _leaders_among(candidates, statistic, quota, outcomes["tested"])
            for candidates, quota in zip(refitted, quotas, strict=True)
        ]
        are_shallow = [of_trait.is_shallow for of_trait in leaders]
        if not any(are_shallow):
            break
        quotas = [
            quota.widened() if is_shallow else quota for quota, is_shallow in zip(quotas, are_shallow, strict=True)
        ]
    return leaders, outcomes


def _refitted(statistic: Statistic, trait: int, candidates: Pairs, earlier: FittedPairs, comm: Comm) -> FittedPairs:
    """Collective. Fit the candidates that an earlier attempt has not, each rank a share of them."""
    _, known, known_in_earlier = np.intersect1d(candidates.codes(), earlier.pairs.codes(), return_indices=True)
    new = np.delete(np.arange(len(candidates.score)), known)
    share = comm.share(len(new))
    mine = candidates.take(new[share.start : share.stop])
    new_fits = comm.allgather(statistic.fit(mine.first, mine.second, trait))
    in_screens_order = np.argsort(np.concatenate([known, new]))
    fits = PairFits.joined([earlier.fits.take(known_in_earlier), *new_fits]).take(in_screens_order)
    return FittedPairs(candidates._replace(score=fits.score), fits)


def _leaders_among(refitted: FittedPairs, statistic: Statistic, quota: Quota, n_tested: int) -> Leaders:
    """Rank the candidates, which are in the screen's order, by their fits."""
    fits = refitted.fits
    places_in_screen = np.flatnonzero(fits.df)  # of the candidates that have a test
    tested = refitted.take(places_in_screen)
    separated = refitted.take(np.isinf(fits.beta))
    best = tested.pairs.ranking()[: quota.top]
    best = best[tested.pairs.score[best] >= quota.least_score * (1 - TIE)]

    has_left_pairs_out = statistic.why_approximate and n_tested > quota.n_candidates
    return Leaders(
        found=tested.take(best),
        n_candidates=quota.n_candidates if has_left_pairs_out else None,
        deepest=1 + int(places_in_screen[best].max(initial=-1)),
        n_aliased=refitted.n_pairs - tested.n_pairs - separated.n_pairs,
        separated=separated,
    )
