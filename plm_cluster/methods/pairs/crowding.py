"""Keep one strong pair of loci from filling the table of pairs.

With dense markers, thousands of pairs stand for the same two loci. If every row would be a hit, the last tenth of the
rows therefore go to the best pairs of other stretches of the genome.

Under long linkage such pairs are millions, and fill any list of candidates too. But then the other pairs of loci are as
wide, and a scan of a sample of the markers shows them.
"""

import math
from collections import Counter
from typing import NamedTuple, TypedDict

import numpy as np

from ...engine.pairs.best import BestPairs, Pairs
from ...engine.pairs.scan import Scanner
from ...engine.pairs.statistic import Statistic
from .nearby import NEARBY_BYTES, LocalSteps
from .sampling import scan_alone

ROWS_PER_SPARE = 10  # one in so many rows may go to another pair of loci
_STRETCHES_IN_REGION = 20
_PAIRS_PER_SAMPLED = 64  # at least
_MOST_SAMPLED_MARKERS = 4096
_MOST_SAMPLED_HITS = 1 << 15
_CUT_MARGIN = 2.5
_LEAST_REACHING = 12  # sampled pairs, since fewer say too little of the rest


class CrowdEntry(TypedDict):
    """A `Crowd` as parts store it."""

    size: float
    leaders: dict[str, np.ndarray]  # the fields of `Pairs`


class Crowd(NamedTuple):
    """The pairs that may be hits, as a sample of the markers shows them."""

    size: float  # an estimate of their number in the whole scan
    leaders: Pairs  # some of different stretches, with their screen's scores

    def entry(self) -> CrowdEntry:
        return CrowdEntry(size=self.size, leaders=self.leaders._asdict())

    @staticmethod
    def of(entry: CrowdEntry) -> "Crowd":
        return Crowd(entry["size"], Pairs(**entry["leaders"]))


def sampled_crowd(
    scanner: Scanner, statistic: Statistic, steps: LocalSteps, n_leaders: int, random: np.random.Generator
) -> Crowd:
    """One rank scans the sample alone."""
    sample = scanner.space.sample(_n_cheap_pairs(scanner), random)
    best = BestPairs(_MOST_SAMPLED_HITS, steps.least_score)
    scan_alone(scanner, statistic, sample, [best], most_in_block=_MOST_SAMPLED_MARKERS)
    hits = best.pairs()
    stretch_of = steps.stretches(np.stack([hits.first, hits.second]))
    leaders = other_leaders(hits, np.empty(0, int), stretch_of, steps.least_score)[:n_leaders]
    return Crowd(len(hits.score) * scanner.space.n_pairs / sample.n_pairs, hits.take(np.sort(leaders)))


def likely_cut(scanner: Scanner, statistic: Statistic, n_candidates: int, random: np.random.Generator) -> float:
    """A score that a few times so many pairs should reach, as another sample shows.

    With no cut, a scan would fill its list a dozen times over, and again with every tile on its way up a peak.
    """
    sample = scanner.space.sample(_n_cheap_pairs(scanner), random)
    n_reaching = math.ceil(_CUT_MARGIN * n_candidates * sample.n_pairs / scanner.space.n_pairs)
    best = BestPairs(max(n_reaching, _LEAST_REACHING))
    scan_alone(scanner, statistic, sample, [best], most_in_block=_MOST_SAMPLED_MARKERS)
    scores = best.pairs().score
    return float(scores[-1]) if len(scores) == best.most else 0.0


def _n_cheap_pairs(scanner: Scanner) -> int:
    """So many cost little beside the whole scan, and their markers little memory."""
    markers = scanner.markers
    most_markers = min(_MOST_SAMPLED_MARKERS, NEARBY_BYTES // markers.coding.row_bytes(markers.n_samples))
    most_pairs = most_markers * min(most_markers, len(scanner.space.visitors)) // 2
    return min(scanner.space.n_pairs // _PAIRS_PER_SAMPLED, most_pairs)


def other_leaders(candidates: Pairs, shown: np.ndarray, stretch_of: np.ndarray, least_score: float) -> np.ndarray:
    """The best candidate of each two stretches that have none among those `shown`, if it reaches `least_score`.

    The candidates are in their screen's order, and `stretch_of` is 2 x candidates. Under long linkage one pair of loci
    covers many stretches. So the first of every two regions comes before the second of any.
    """
    one, other = np.unique(stretch_of, return_inverse=True)[1].reshape(2, -1)
    _, firsts, groups = np.unique(one * stretch_of.size + other, return_index=True, return_inverse=True)
    leaders = np.sort(firsts[candidates.score[firsts] >= least_score])
    leaders = leaders[np.argsort(_n_earlier(stretch_of[:, leaders] // _STRETCHES_IN_REGION), kind="stable")]
    return leaders[~np.isin(groups[leaders], groups[shown])]


def _n_earlier(regions: np.ndarray) -> list[int]:
    """For each column, how many equal ones stand before it."""
    seen: Counter[tuple[int, ...]] = Counter()
    counts = []
    for both in map(tuple, regions.T.tolist()):
        counts.append(seen[both])
        seen[both] += 1
    return counts
