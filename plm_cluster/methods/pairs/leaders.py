"""From a scan on every rank to the best pairs with their exact tests, and to the inflation of a sample of pairs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backends.tiles import PADDING
from ...comm import Comm
from ...engine.gains import TIE
from ...engine.pairs.best import BestPairs, Pairs
from ...engine.pairs.scan import Scan, Scanner
from ...engine.pairs.space import Space
from ...engine.pairs.statistic import Statistic
from ...engine.slice import Slice
from ...run.ledger import Checkpoint
from ...stats.distributions import inflation_factor
from ...stats.pair_fits import PairFits
from .tally import Merging, Scanning

_SAMPLED_PAIRS, _SAMPLED_FITS = 20_000, 4000
_DEPTH = 3  # an approximate screen's candidates should go so many times deeper than the last that was wanted
_GROWTH, _MOST_RESCANS = 5, 2


class Found(NamedTuple):
    """Pairs with their exact tests."""

    pairs: Pairs
    fits: PairFits

    @staticmethod
    def joined(parts: Sequence["Found"]) -> "Found":
        return Found(Pairs.joined([part.pairs for part in parts]), PairFits.joined([part.fits for part in parts]))

    def entry(self) -> dict[str, Any]:
        return {"pairs": self.pairs._asdict(), "fits": self.fits._asdict()}

    @staticmethod
    def of(entry: dict[str, Any]) -> "Found":
        return Found(Pairs(**entry["pairs"]), PairFits(**entry["fits"]))

    def take(self, which: np.ndarray | slice) -> "Found":
        return Found(self.pairs.take(which), PairFits(*(array[which] for array in self.fits)))


class Wanted(NamedTuple):
    top: int
    least_score: float
    n_candidates: int  # to keep, if the screen is approximate

    def best(self, statistic: Statistic) -> BestPairs:
        return BestPairs(self.n_candidates) if statistic.doubt else BestPairs(self.top, self.least_score)

    def grown(self, may_grow: bool) -> "Wanted":
        """As in the last of `find_leaders`'s attempts."""
        return self._replace(n_candidates=self.n_candidates * _GROWTH ** (may_grow * _MOST_RESCANS))


class Leaders(NamedTuple):
    """One trait's best pairs, in their final order."""

    found: Found
    n_candidates: int | None  # that were refitted, if the screen was approximate and left others out
    deepest: int  # the worst rank in the screen of a pair that was found
    n_aliased: int  # candidates that only their refit showed to be so
    separated: Found  # those that it showed to have no finite estimate

    @property
    def is_shallow(self) -> bool:
        return self.n_candidates is not None and _DEPTH * self.deepest > self.n_candidates

    def entry(self) -> dict[str, Any]:
        return self._asdict() | {"found": self.found.entry(), "separated": self.separated.entry()}

    @staticmethod
    def of(entry: dict[str, Any]) -> "Leaders":
        return Leaders(**entry)._replace(found=Found.of(entry["found"]), separated=Found.of(entry["separated"]))


def find_leaders(
    source: Scanning | Merging, statistic: Statistic, wanted: list[Wanted], may_grow: bool, page: Checkpoint, doing: str
) -> tuple[list[Leaders], dict[str, int]]:
    """Collective. Also gives the count of each of OUTCOMES.

    If the best pairs of an approximate screen lay deep among its candidates, it is run again to keep more.
    """
    for attempt in range(1, 2 + may_grow * _MOST_RESCANS):
        lists, outcomes = source.tally(statistic, [own.best(statistic) for own in wanted], page, attempt, doing)
        leaders = [
            _settle(source.comm, statistic, trait, lists[trait], own, outcomes["tested"])
            for trait, own in enumerate(wanted)
        ]
        if not any(own.is_shallow for own in leaders):
            break
        wanted = [
            own._replace(n_candidates=_GROWTH * own.n_candidates) if found.is_shallow else own
            for own, found in zip(wanted, leaders, strict=True)
        ]
    return leaders, outcomes


def _settle(comm: Comm, statistic: Statistic, trait: int, pairs: Pairs, wanted: Wanted, n_tested: int) -> Leaders:
    """Fit the best pairs of all the ranks from their own columns, each rank a share of them."""
    mine = comm.share(len(pairs.score))
    fits = PairFits.joined(comm.allgather(statistic.fit(*pairs.take(slice(mine.start, mine.stop))[:2], trait)))
    ranks, refitted = np.flatnonzero(fits.df), Found(pairs._replace(score=fits.score), fits)
    found, separated = refitted.take(ranks), refitted.take(np.isinf(fits.beta))
    order = found.pairs.ranking()[: wanted.top]
    order = order[found.pairs.score[order] >= wanted.least_score * (1 - TIE)]
    n_candidates = wanted.n_candidates if statistic.doubt and n_tested > wanted.n_candidates else None
    deepest, n_aliased = 1 + int(ranks[order].max(initial=-1)), len(fits.df) - len(ranks) - len(separated.fits.df)
    return Leaders(found.take(order), n_candidates, deepest, n_aliased, separated)


def inflation(scanner: Scanner, statistic: Statistic, random: np.random.Generator) -> tuple[float, int]:
    """The median p of some pairs, as a chi-square over its expected value; and their number."""
    if not statistic.has_p:
        return math.nan, 0
    sample = scanner.space.sample(_SAMPLED_FITS if statistic.doubt else _SAMPLED_PAIRS, random)
    first, second, scores = every_pair(scanner, statistic, sample)
    if statistic.doubt:
        fits = statistic.fit(first, second)
        scores = fits.score[fits.df > 0]
    if not len(scores):
        return math.nan, 0
    return inflation_factor(float(np.median(scores))), len(scores)


def every_pair(scanner: Scanner, statistic: Statistic, few: Space) -> Pairs:
    """All that can be tested in a small space, on this rank alone."""
    markers = Slice.of_markers(statistic.setting.backend, statistic.setting.source, few.owned)
    lists = [BestPairs(few.n_pairs + 1) for _ in range(statistic.recipe.n_traits)]
    block = min(scanner.markers.plan.work.block, 2 * PADDING)
    scan = Scan(Scanner(markers, few, scanner.places, Comm(), block), statistic, lists, [few.patch()])
    for _ in scan.rounds():
        pass
    scan.settle()
    return lists[0].pairs()
