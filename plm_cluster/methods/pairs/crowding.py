"""Keep one strong pair of loci from filling the table of pairs.

With dense markers, thousands of pairs stand for the same two loci. If every row would be a hit, the last tenth of the
rows therefore go to the best pairs of other stretches of the genome.
"""

from collections import Counter

import numpy as np

from ...engine.pairs.best import Pairs

ROWS_PER_SPARE = 10  # one in so many rows may go to another pair of loci
_STRETCHES_IN_REGION = 20


def other_leaders(candidates: Pairs, shown: np.ndarray, stretch_of: np.ndarray, least_score: float) -> np.ndarray:
    """The best candidate of each two stretches that have none among those `shown`, if it reaches `least_score`.

    The candidates are in their screen's order, and `stretch_of` is 2 x candidates. Under long linkage one pair of loci
    covers many stretches. So the first of every two regions comes before the second of any.
    """
    _, firsts, groups = np.unique(stretch_of, axis=1, return_index=True, return_inverse=True)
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
