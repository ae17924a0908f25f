"""The exact tests of a screen's candidates. Only those that may be among the best are fitted and calibrated.

Each candidate has three scores, and none is above the one before: the ceiling that its screen gives, the nominal score
of its fit, and its calibrated score. The bar is the calibrated score that a pair needs to be among the best so far.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ...comm import Comm
from ...engine.pairs.best import Pairs, below_ties
from ...engine.pairs.statistic import Statistic
from ...stats.pair_fits import PairFits
from .nearby import LocalSteps

T = TypeVar("T")
_DEPTH = 3  # an approximate screen is followed so many times deeper than the last candidate that proved to be wanted
_WELL_UNDER = 1.0  # in -log10 p
_LEAST_BATCH = 4  # pairs
_FAR_ABOVE = 2.0  # in -log10 p


class CandidateTests:
    """One trait's `candidates`, in the screen's order, and the tests that they have had. Its methods are collective.

    What is fitted depends on the candidates alone, and never on the number of ranks.
    """

    def __init__(self, statistic: Statistic, trait: int, local_steps: LocalSteps | None, comm: Comm) -> None:
        self.candidates = Pairs.joined([])
        self.ceilings = np.empty(0)
        self._likely_ceilings = np.empty(0)
        self.fits = PairFits.joined([])  # with a df of 0 for a candidate that is not fitted
        self.is_fitted = np.empty(0, bool)
        self.scores = np.empty(0)  # calibrated, or NaN for a candidate that has none yet
        self._statistic = statistic
        self._trait = trait
        self._local_steps = local_steps
        self._comm = comm

    def renew(self, candidates: Pairs) -> None:
        """Take the list of another scan, and keep the tests of the pairs that the last one had too."""
        _, kept, earlier = np.intersect1d(candidates.codes(), self.candidates.codes(), return_indices=True)

        def carried(values: np.ndarray, blank: float) -> np.ndarray:
            renewed = np.full(len(candidates.score), blank, values.dtype)
            renewed[kept] = values[earlier]
            return renewed

        self.fits = PairFits(*(carried(values, 0) for values in self.fits))
        self.is_fitted = carried(self.is_fitted, False)
        self.scores = carried(self.scores, np.nan)
        self._likely_ceilings = carried(self._likely_ceilings, np.nan)
        self.candidates = candidates
        self.ceilings = self._statistic.ceilings(candidates.score, self._trait)

    def extend(self, others: Pairs) -> None:
        """Put some pairs behind the candidates, but for those that are among them."""
        is_new = ~np.isin(others.codes(), self.candidates.codes())
        self.renew(Pairs.joined([self.candidates, others.take(is_new)]))

    def find_best(self, top: int, least_score: float) -> float:
        """Test candidates until no other can be among the `top` best that reach `least_score`. Give the bar."""
        batch_size = max(top + top // 4, _LEAST_BATCH)
        while True:
            bar = self._calibrate_best(top, least_score)
            # A later attempt's list is followed only as far as it must be.
            depth = _DEPTH * self.deepest(bar, top) if self.is_fitted.any() else len(self.scores)
            limits = self._limits(depth)
            waiting = np.flatnonzero(~self.is_fitted & (limits >= below_ties(bar)))
            if not len(waiting):
                return bar
            rows = waiting[np.isinf(limits[waiting])]
            if not len(rows):
                rows = waiting[self.candidates._replace(score=limits).take(waiting).ranking()[:batch_size]]
            self._fit(rows)
            batch_size *= 2

    def reaching(self, rows: np.ndarray, least_score: float) -> np.ndarray:
        """Test some candidates, wherever they stand, and give those whose calibrated score is at least so high."""
        if len(unfitted := rows[~self.is_fitted[rows]]):
            self._fit(unfitted)
        is_waiting = (self.fits.df > 0) & np.isnan(self.scores) & (self.fits.score >= least_score)
        if is_waiting[rows].any():
            self._calibrate(rows[is_waiting[rows]])
        return rows[self.scores[rows] >= least_score]

    def deepest(self, bar: float, top: int) -> int:
        """The worst rank in the screen among the `top` best candidates, and those that it put far above the bar.

        If those have all fallen, they say nothing of the pairs behind them.
        """
        rows = np.flatnonzero(self.scores >= below_ties(bar))
        best = self.candidates._replace(score=self.scores).take(rows).ranking()[:top]
        n_far_above = int(np.count_nonzero(self.candidates.score > bar + _FAR_ABOVE))
        return max(1 + int(rows[best].max(initial=-1)), n_far_above)

    def goes_well_past(self, deepest: int, bar: float) -> bool:
        """Whether the list runs so far beyond that rank that the pairs behind it need no test.

        Pairs with no effect grow tenfold with each unit of score, so their ranks tell. Those of two interacting loci
        grow far more slowly, and their scores tell sooner.
        """
        screened = self.candidates.score
        if _DEPTH * deepest <= len(screened):
            return True
        return bool(screened[-1] + _WELL_UNDER <= screened[:deepest].min(initial=bar))

    def _limits(self, depth: int) -> np.ndarray:
        """For each candidate, the score by which to judge whether it is worth a fit. Past `depth` it may be NaN."""

        def estimate(mine: np.ndarray) -> np.ndarray:
            first, second, _ = self.candidates.take(mine)
            return self._statistic.likely_ceilings(first, second, self._trait)

        if np.isfinite(self.ceilings).any():
            return self.ceilings
        if len(new := np.flatnonzero(np.isnan(self._likely_ceilings[:depth]))):
            self._likely_ceilings[new] = np.concatenate(self._of_ranks(estimate, new))
        return self._likely_ceilings

    def _fit(self, rows: np.ndarray) -> None:
        def fit(mine: np.ndarray) -> PairFits:
            pairs = self.candidates.take(mine)
            return self._statistic.fit(pairs.first, pairs.second, self._trait)

        fits = PairFits.joined(self._of_ranks(fit, rows))
        for values, new_values in zip(self.fits, fits, strict=True):
            values[rows] = new_values
        self.is_fitted[rows] = True

    def _calibrate_best(self, top: int, least_score: float) -> float:
        """Calibrate the fitted candidates that may reach the bar, the nominally best first. Give the bar."""
        batch_size = max(top + top // 4, _LEAST_BATCH)
        while True:
            bar = self._bar(top, least_score)
            waiting = np.flatnonzero((self.fits.df > 0) & np.isnan(self.scores) & (self.fits.score >= below_ties(bar)))
            if not len(waiting):
                return bar
            nominal = self.candidates._replace(score=self.fits.score).take(waiting)
            self._calibrate(waiting[nominal.ranking()[:batch_size]])
            batch_size *= 2

    def _calibrate(self, rows: np.ndarray) -> None:
        def calibrate(mine: np.ndarray) -> np.ndarray:
            first, second, _ = self.candidates.take(mine)
            fits = self.fits.take(mine)
            scores = self._statistic.calibrated(first, second, fits, self._trait)
            return self._local_steps.lowered(first, second, fits, scores) if self._local_steps else scores

        self.scores[rows] = np.concatenate(self._of_ranks(calibrate, rows))

    def _bar(self, top: int, least_score: float) -> float:
        scores = self.scores[self.scores >= least_score]
        if len(scores) < top:
            return least_score
        return float(np.partition(scores, -top)[-top])

    def _of_ranks(self, work: Callable[[np.ndarray], T], rows: np.ndarray) -> list[T]:
        """Each rank's result for its share of some candidates."""
        return self._comm.allgather(work(self._comm.share_of(rows)))
