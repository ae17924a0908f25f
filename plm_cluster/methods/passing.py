"""The marker with the largest F among those whose calibrated p passes, for a step at which the largest F's does not."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..comm import Comm
from ..models.base import Scores, TraitModel
from ..models.calibration import Calibration
from ..models.search import NAMED_TWINS, Candidate, least_tie
from ..stats.calibration import nominal_scores
from ..stats.least_squares import LinearFit

_FIRST_SCREENED = 256  # markers of a rank; each further round takes twice as many
_REFITTED_AT_ONCE = 8
_ROUNDING = 1e-3  # of a score from the running numbers

_FINALIST = np.dtype([("index", np.int64), ("at_most", np.float64)])


class Passing(NamedTuple):
    candidate: Candidate | None
    n_passed_over: int  # markers that would have beaten it, or have entered, by their nominal p


class PassingSearch:
    """`least_score` gives the least -log10 p with which a marker of so many df enters. All of it is collective.

    Each rank lists the markers whose nominal p may pass, and screens them from the best down by the calibrated p of
    their running numbers. Those that survive are finalists, which every rank refits in float64.
    """

    def __init__(
        self,
        model: TraitModel,
        fit: LinearFit,
        calibration: Calibration,
        comm: Comm,
        least_score: Callable[[int], float],
    ) -> None:
        self._model = model
        self._fit = fit
        self._calibration = calibration
        self._comm = comm
        self._least_by_df = np.array([np.inf, *map(least_score, range(1, len(model.levels) + 1))])
        self._passing: list[Candidate] = []
        self._failed: list[float] = []  # the nominal scores of this rank's markers that pass only by those

    def best(self, scores: Scores) -> Passing:
        comm = self._comm
        listed = scores.listed(10.0 ** -self._least_by_df.min())
        at_most = nominal_scores(listed["most_share"], listed["df"], self._fit.df_resid)
        at_most[listed["is_rough"]] = np.inf
        order = np.lexsort((listed["position"], -at_most))
        lowered = self._calibration.of_listed(scores.member)
        finalists = np.empty(0, _FINALIST)
        n_screened = _FIRST_SCREENED
        while True:
            rows, order = np.split(order, [n_screened])
            rows = rows[self._survive(listed[rows], lowered)]
            survivors = np.empty(len(rows), _FINALIST)
            survivors["index"] = scores.member.markers.indices[listed["position"][rows]]
            survivors["at_most"] = at_most[rows]
            finalists = self._refit_leading(np.append(finalists, comm.joined(survivors)))
            if comm.max(at_most[order].max(initial=-1)) < self._cut:
                break
            n_screened *= 2
        n_passed_over = sum(comm.allgather(sum(score > self._best_score for score in self._failed)))
        return Passing(self._elected(n_passed_over), n_passed_over)

    @property
    def _best_score(self) -> float:
        return max((candidate.winner.nominal_score for candidate in self._passing), default=0.0)

    @property
    def _cut(self) -> float:
        """No marker with a lower bound can tie with the best that has passed."""
        return max(self._best_score - _ROUNDING, 0.0)

    def _survive(self, listed: np.ndarray, lowered: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A flag for each marker that may pass."""
        hopeful = listed.copy()
        hopeful["share"] = listed["most_share"]
        least = self._least_by_df[listed["df"]]
        fails = (lowered(hopeful) < least - _ROUNDING) & ~listed["is_rough"]
        nominal = nominal_scores(listed["share"][fails], listed["df"][fails], self._fit.df_resid)
        self._failed += nominal[nominal >= least[fails]].tolist()
        return ~fails

    def _refit_leading(self, finalists: np.ndarray) -> np.ndarray:
        """Refit from the highest bound down, while a finalist may still win. Give those that are left."""
        finalists = finalists[np.lexsort((finalists["index"], -finalists["at_most"]))]
        while len(finalists) and finalists["at_most"][0] >= self._cut:
            batch, finalists = np.split(finalists, [_REFITTED_AT_ONCE])
            candidates = self._model.candidates(self._fit, np.sort(batch["index"]))
            found = [
                one and one.winner.with_score(self._calibration.of_candidate(one))  # the root's numbers decide
                for one in candidates
            ]
            for candidate, winner in zip(candidates, self._comm.broadcast(found), strict=True):
                if not (candidate and winner):
                    continue
                least = self._least_by_df[winner.df]
                if winner.neg_log10_p >= least:
                    self._passing.append(candidate._replace(winner=winner))
                elif winner.nominal_score >= least and self._comm.is_root:
                    self._failed.append(winner.nominal_score)
        return finalists

    def _elected(self, n_passed_over: int) -> Candidate | None:
        """The first in the file of those that tie for the best."""
        cut = least_tie(self._best_score)
        tied = [candidate for candidate in self._passing if candidate.winner.nominal_score >= cut]
        if not tied:
            return None
        first, *twins = sorted(tied, key=lambda candidate: candidate.winner.index)
        named = [twin.winner.index for twin in twins[:NAMED_TWINS]]
        return first._replace(
            winner=replace(first.winner, n_twins=len(twins), twins=named, n_passed_over=n_passed_over)
        )
