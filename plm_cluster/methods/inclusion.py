"""How often a marker is included by chance, and so the least inclusion that means something.

The draws share most of their samples. So a marker that is lucky in all the samples, with a deviate z, is lucky in the
draws too: there its deviate is normal, with the mean z √s and the variance 1 - s. For counts c of n samples,
s = (Σ c)² / n Σ c², which is the drawn share of a subsample, and a half for a bootstrap sample.

A "limit" is the least number of replicates that any marker of the genome reaches with a chance of at most alpha, if the
trait has no locus.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ..comm import Comm
from ..engine.teams import Task
from ..models.base import Scores, TraitModel
from ..stats.distributions import f_of_scores
from ..stats.least_squares import LinearFit
from .permutations import n_above
from .resample import Draws

_DEVIATES = np.arange(0.005, 12, 0.01)
_FOLLOWED = 3  # times as many permutations as may reach the limit: the luckiest
_LISTED = 100  # times the p with which a marker enters
_RIVALS = 256  # the best markers of a permutation
_RIVAL_VALUES = 1 << 22
_AT_ONCE = 8  # permutations
_TIE_DECIMALS = 11


class Tests(NamedTuple):
    """Those of one section of the genome."""

    number: float  # that are independent, at most
    entry_score: float  # the least -log10 p with which a marker enters


def limit_by_formula(sections: Sequence[Tests], draws: Draws, n_replicates: int, alpha: float) -> int | None:
    """By Bonferroni's bound, and as if a marker entered whenever it passes. None if all the replicates are too few."""
    rho = math.sqrt(draws.shared_variance)
    spread = max(math.sqrt(1 - draws.shared_variance), 1e-9)
    densities = 2 * np.exp(-(_DEVIATES**2) / 2) / math.sqrt(2 * math.pi) * (_DEVIATES[1] - _DEVIATES[0])
    counts = np.arange(1, n_replicates + 1)
    n_reaching = np.zeros(n_replicates)
    for n_tests, entry_score in sections:
        least = math.sqrt(f_of_scores(np.array([entry_score]), math.inf)[0] / draws.inflation)
        entering = special.ndtr((rho * _DEVIATES - least) / spread) + special.ndtr((-rho * _DEVIATES - least) / spread)
        n_reaching += n_tests * special.bdtrc(counts[:, None] - 1, n_replicates, entering.clip(max=1)) @ densities
    rare = counts[n_reaching <= alpha]
    return int(rare[0]) if len(rare) else None


def limit_by_permutations(most_included: np.ndarray, n_replicates: int, alpha: float) -> int | None:
    """From each permutation's largest count in each section: sections x permutations."""
    of_genome = np.sort(most_included.max(axis=0))
    limit = int(of_genome[-n_above(alpha, len(of_genome))]) + 1
    return limit if limit <= n_replicates else None


@dataclass(frozen=True)
class NullInclusions:
    """Resamples permuted traits, in the run's own draws. Its methods are collective.

    With no locus a model seldom gets a second marker, so only the first step is taken. Only a permutation's best
    markers compete for it. They share the inclusions among fewer rivals than there are, which errs on the high side.
    """

    model: TraitModel
    fit: LinearFit
    scores: Scores
    draws: Draws
    n_replicates: int
    windows_of: Callable[[np.ndarray], np.ndarray]  # for rising indices, a number for each marker's window, or -1
    comm: Comm

    def run(
        self, permuted: Callable[[list[int]], np.ndarray], null_scores: np.ndarray, alpha: float
    ) -> Task[np.ndarray]:
        """3 x permutations: the most replicates that include one marker, one window, and any marker.

        `permuted` gives permutations' residuals by their numbers, and `null_scores` has the best -log10 p of each.
        """
        rank = n_above(alpha, len(null_scores))
        luckiest = np.argsort(-null_scores.round(7), kind="stable")[: _FOLLOWED * rank]
        entry_score = null_scores[luckiest[rank - 1]]
        winners: dict[int, np.ndarray] = {}
        for places in np.split(luckiest, range(_AT_ONCE, len(luckiest), _AT_ONCE)):
            residuals = permuted((places + 1).tolist())
            answer = self.scores.listed_of_each(residuals, min(_LISTED * 10.0**-entry_score, 1))
            yield
            rivals = self._rivals(answer(), len(places))
            for row in self.comm.share(len(places)):
                place = places[row]
                winners[place] = self._winners(rivals[row], residuals[row], null_scores[place], entry_score)
        return np.max(self.comm.allgather(self._most(winners, len(null_scores))), axis=0)

    def _most(self, winners: dict[int, np.ndarray], n_permutations: int) -> np.ndarray:
        """From the `_winners` of some permutations, by their places. The map is read once for all of them."""
        distinct = np.unique(np.concatenate([np.empty(0, np.int64), *winners.values()]))
        windows = self.windows_of(distinct)
        most = np.zeros((3, n_permutations), np.int64)
        for place, indices in winners.items():
            markers = np.searchsorted(distinct, indices)
            in_windows = windows[markers]
            most[0, place] = np.bincount(markers).max(initial=0)
            most[1, place] = np.bincount(in_windows[in_windows >= 0]).max(initial=0)
            most[2, place] = len(indices)
        return most

    def _rivals(self, listed: np.ndarray, n_residuals: int) -> list[np.ndarray]:
        """For each residual, the rising indices of its best markers on all the ranks."""
        n_rivals = min(_RIVALS, max(_RIVAL_VALUES // self.model.source.n_samples, 1))

        def best(shares_and_indices: np.ndarray) -> np.ndarray:
            shares, indices = shares_and_indices
            return shares_and_indices[:, np.lexsort((indices, -shares))[:n_rivals]]

        tests = np.array([listed["share"].round(_TIE_DECIMALS), self.scores.member.markers.indices[listed["position"]]])
        of_ranks = self.comm.allgather([best(tests[:, listed["column"] == row]) for row in range(n_residuals)])
        return [np.sort(best(np.hstack(parts))[1]).astype(np.int64) for parts in zip(*of_ranks, strict=True)]

    def _winners(self, rivals: np.ndarray, residual: np.ndarray, best_score: float, entry_score: float) -> np.ndarray:
        """The index of the marker that enters first, for each draw in which one does.

        In a draw with the counts c, a marker explains the share (Σ c r x)² / (Σ c r² Σ c x²). Both are residuals.
        """
        if not len(rivals):
            return rivals
        fit = self.fit
        markers = fit.project(self.model.columns(fit, rivals)).rest
        squares = markers * markers
        best_f, entry_f = f_of_scores(np.array([best_score, entry_score]), fit.df_resid - 1)
        nominal_f = _f_values(np.ones((1, fit.n)), residual, markers, squares, fit.df_resid - 1).max()
        calibration = min(best_f / nominal_f, 1)  # the share of its F that the best marker's calibrated p leaves it
        df = max(self.draws.n / self.draws.design_effect - fit.rank - 1, 1)

        winners = []
        n_at_once = max(_RIVAL_VALUES // fit.n, 1)
        for first in range(1, self.n_replicates + 1, n_at_once):
            counts = self.draws.counts_of(first, min(first + n_at_once, self.n_replicates + 1))
            f = _f_values(counts, residual, markers, squares, df).round(7)
            winners += f.argmax(axis=1)[calibration * f.max(axis=1) >= entry_f].tolist()
        return rivals[winners]


def _f_values(
    counts: np.ndarray, residual: np.ndarray, markers: np.ndarray, squares: np.ndarray, df: float
) -> np.ndarray:
    """Draws x markers."""
    products = counts * residual @ markers.T
    totals = (counts @ residual**2)[:, None] * (counts @ squares.T)
    return df * products**2 / np.maximum(totals - products**2, 1e-300)
