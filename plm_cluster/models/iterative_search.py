"""The best marker in a mixed model with no matrix: estimates nominate, solves narrow down, and a refit decides."""

import numpy as np

from ..comm import Comm
from ..engine.probed_gains import CLOSE, ProbedGains
from ..engine.reader import read_codes
from ..engine.teams import Task
from ..stats.least_squares import LinearFit
from .linear import SlopeScores
from .search import Candidate, Lookahead, Offer, Search, elect
from .slope_search import offer_of, with_column


class ProbedScores(SlopeScores):
    _gains: ProbedGains

    def search(self, comm: Comm, lookahead: Lookahead) -> Search:
        return _ProbedSearch(self._gains)


class _ProbedSearch(Search):
    def __init__(self, gains: ProbedGains) -> None:
        self._gains = gains

    def best(self) -> Task[Candidate | None]:
        yield
        gains = self._gains
        nominees = gains.may_be_best()
        (largest,), exact_gains = gains.best_gains(nominees, n_columns=1)
        finalists = np.sort(nominees["index"][exact_gains >= largest * (1 - CLOSE)])
        return self._elected(finalists)

    def enter(self, candidate: Candidate, is_last: bool) -> None:
        fit = self._gains.fit
        fit.add(candidate.column)
        if not is_last:
            self._gains.restart(fit)

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        self._gains.restart(smaller)

    def restart(self, fit: LinearFit) -> None:
        self._gains.restart(fit)

    def _elected(self, finalists: np.ndarray) -> Candidate | None:
        """Collective. All the ranks refit them together, and the root offers them. Twins are refitted once."""
        gains = self._gains
        fit = gains.fit
        if not len(finalists):
            return None
        coding = gains.markers.coding
        codes = read_codes(gains.markers.source, finalists).take(gains.member.samples, axis=1)
        first_places: dict[bytes, int] = {}
        first_twins = [first_places.setdefault(row.tobytes(), place) for place, row in enumerate(codes)]
        distinct, rows = np.unique(first_twins, return_inverse=True)
        columns = fit.project(coding.impute(codes[distinct]))
        f_values = fit.f_values(columns)[rows] if gains.comm.is_root else np.empty(0)

        def offer(place: int) -> Offer:
            return offer_of(fit, columns[rows[place]], float(f_values[place]), coding)

        return with_column(elect(f_values, finalists, gains.comm, offer, n_in_column=2 + fit.rank + fit.n), fit)
