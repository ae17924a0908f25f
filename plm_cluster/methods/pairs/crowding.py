"""Keep one strong pair of loci from filling the table of pairs.

With dense markers, thousands of pairs stand for the same two loci. If every row would be a hit, the last tenth of the
rows therefore go to the best pairs of other stretches of the genome.
"""

import numpy as np
import pandas as pd

from ...engine.pairs.best import Pairs

ROWS_PER_SPARE = 10  # one in so many rows may go to another pair of loci
_STRETCHES_IN_REGION = 20


def other_leaders(candidates: Pairs, shown: np.ndarray, stretch_of: np.ndarray, least_score: float) -> np.ndarray:
    """The best candidate of each two stretches that have none among those `shown`, if it reaches `least_score`.

    The candidates are in their screen's order, and `stretch_of` is 2 x candidates. Under long linkage one pair of loci
    covers many stretches. So the first of every two regions comes before the second of any.
    """
    stretches = pd.DataFrame(stretch_of.T)
    groups = stretches.groupby([0, 1]).ngroup().to_numpy()
    leaders = np.flatnonzero(~stretches.duplicated().to_numpy() & (candidates.score >= least_score))
    regions = stretches.iloc[leaders] // _STRETCHES_IN_REGION
    leaders = leaders[np.argsort(regions.groupby([0, 1]).cumcount().to_numpy(), kind="stable")]
    return leaders[~np.isin(groups[leaders], groups[shown])]
