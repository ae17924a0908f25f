"""What a search for pairs is asked to do, and the scans that follow from that.

A replicate is the trait in one order of its samples. Replicate 0 is the trait itself, and the others are permutations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Statistic
from ...engine.reader import spans
from ...stats.least_squares import LinearFit
from ..permutations import FOLDING
from .contingency import training_sets

_MOST_TRAIT_VALUES = 1 << 20  # replicates x samples, in one scan
_LEAST_TOP = 1000  # the candidates for a shorter list are as many as for one of this length


@dataclass(frozen=True)
class SearchSettings:
    test: type[Statistic]
    top: int  # the most pairs to report
    max_p: float  # the largest p to report
    given_candidates: int | None  # how many pairs to refit after an approximate screen, if the user chose a number
    n_permutations: int
    n_steps: int  # of forward selection over pairs
    n_folds: int | None  # of the cross-validation, if the test has one
    seed: int
    places_for_steps: np.ndarray | None = None  # those of `nearby.py`, if pairs that may be hits get its local steps

    @property
    def least_score(self) -> float:
        """The least -log10 p to report."""
        return -math.log10(self.max_p)

    @property
    def may_rescan(self) -> bool:
        """Whether an approximate screen that kept too few candidates is run again to keep more."""
        return self.given_candidates is None

    def n_candidates(self, statistic: Statistic) -> int:
        """How many pairs a screen that `keeps_candidates` keeps at first."""
        if statistic.why_approximate or self.given_candidates:
            return self.candidates_for(statistic.n_candidates)
        return 2 * self.top + statistic.n_candidates * _LEAST_TOP  # far down a list, calibration moves pairs little

    def candidates_for(self, per_row: int) -> int:
        by_default = per_row * max(self.top, _LEAST_TOP)
        return max(self.given_candidates or by_default, self.top)

    def replicates_per_scan(self, n_samples: int) -> int:
        """Replicates share all of a tile's work but their products, for which each needs planes in memory."""
        with_room = max(1, _MOST_TRAIT_VALUES // n_samples)
        return min(1 + self.n_permutations, self.test.most_traits, with_room)

    def batches(self, n_samples: int) -> list[range]:
        """The replicates of each scan. Stored parts and checkpoints rely on these."""
        size = self.replicates_per_scan(n_samples)
        return [range(start, stop) for start, stop in spans(0, 1 + self.n_permutations, size)]

    def units(self, n_samples: int) -> list[range]:
        """The numbers of the batches in each unit of work, by which a run is split into parts."""
        size = min(self.test.traits_in_unit or 1, max(1, _MOST_TRAIT_VALUES // n_samples))
        return [range(start, stop) for start, stop in spans(0, len(self.batches(n_samples)), size)]

    def statistic(self, setting: PairSetting, fit: LinearFit, orders: Sequence[np.ndarray | None]) -> Statistic:
        """The test of some replicates, each given as an order of the samples.

        The order of the trait itself is None. Its training sets, if it has any, come after the replicates.
        """
        traits = [self.test.trait(setting, fit, order) for order in orders]
        if orders[0] is None and self.n_folds:
            random = np.random.default_rng([self.seed, FOLDING])
            traits += training_sets(traits[0], self.n_folds, random)
        return self.test(setting, fit, np.array(traits))
