"""The best marker of several columns: the least nominal p, among the markers whose calibrated p passes."""

from collections.abc import Callable, Sequence

import numpy as np

from ..comm import Comm
from ..engine.teams import Task
from ..engine.term_gains import TermGains
from ..stats.least_squares import LinearFit
from .base import OUTLINED_P, OutlinePoints, Scores
from .search import Candidate, Lookahead, Offer, Search, allele_frequency, elect_passing
from .term_scan import best_of_each
from .term_tests import Examined, TermTests

Columns = Callable[[np.ndarray], np.ndarray]  # from markers' indices to their columns


class TermScores(Scores):
    """`classes` are as `Refitter` takes them. Permutations that `are_drawn` keep their p."""

    def __init__(
        self, gains: TermGains, columns: Columns, classes: Sequence[np.ndarray] | None, are_drawn: bool
    ) -> None:
        self.member = gains.member
        self.gains = gains
        self.columns = columns
        self._classes = classes
        self._are_drawn = are_drawn

    def tests(self) -> TermTests:
        """Against the fit as it now stands. This makes a pass."""
        return next(TermTests.of_each(self.gains, self.gains.fit.residual[None], self._classes))

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        return self.tests().left_out()

    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        return best_of_each(self.gains, None if self._are_drawn else self._classes, residuals)

    def outline_points(self, window: int, stride: int, first: int) -> OutlinePoints:
        first_sampled = -first % stride
        found = self.tests().reported(OUTLINED_P if window > 2 else 1.0, slice(first_sampled, None, stride))
        sample = found.calibrated[found.positions % stride == first_sampled]
        return OutlinePoints(found.positions, found.calibrated, sample, df=0)

    def search(self, comm: Comm, lookahead: Lookahead) -> Search:
        return _TermSearch(self, comm, lookahead)


class _TermSearch(Search[LinearFit]):
    """A candidate enters from its columns."""

    def __init__(self, scores: TermScores, comm: Comm, lookahead: Lookahead) -> None:
        self._scores = scores
        self._gains = scores.gains
        self._comm = comm
        self._lookahead = lookahead

    def best(self) -> Task[Candidate | None]:
        """If no marker passes, it is the one with the least nominal p, which the rule will refuse."""
        yield
        comm = self._comm
        member = self._gains.member
        coding = member.markers.coding
        most_df = min(len(self._gains.terms.names), self._gains.fit.df_resid - 1)
        least_by_df = np.array([np.inf, *map(self._lookahead.least_score, range(1, most_df + 1))])

        def passes(examined: Examined) -> np.ndarray:
            return examined.calibrated >= least_by_df[examined.df]

        def needed(examined: Examined) -> float:
            to_pass_or_lead = min(least_by_df.min(), examined.nominal.max())
            return examined.nominal[passes(examined)].max(initial=to_pass_or_lead)

        found = self._scores.tests().leading(needed)

        def offer(place: int) -> Offer:
            codes, _ = next(member.codes(found.positions[[place]]))
            freq = allele_frequency(coding.impute(codes).mean(), coding)
            test = found.f[place], found.gain[place], found.nominal[place]
            return Offer(*test, freq, found.df[place], is_perfect=False, column=found.calibrated[[place]])

        indices = member.markers.indices[found.positions]
        elected = elect_passing(found.nominal, passes(found), indices, comm, offer)
        if elected is None:
            return None
        winner = elected.winner
        columns = self._scores.columns(np.array([winner.index]))
        larger = self._gains.fit.copy(room=len(columns))
        larger.extend(columns)
        return Candidate(winner.with_score(float(elected.column[0])), columns, bool(comm.max(larger.is_perfect)))

    def enter(self, candidate: Candidate, is_last: bool) -> None:
        self._gains.fit.extend(candidate.column)

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        self._gains.give_back(smaller, restored)

    def restart(self, fit: LinearFit) -> None:
        self._gains.restart(fit)
