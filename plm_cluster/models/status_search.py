"""The best marker for a status: the largest likelihood ratio among the leading scores whose p passes."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..comm import Comm
from ..engine.reader import read_codes
from ..engine.status_leaders import leaders
from ..engine.status_refits import StatusRefits
from ..engine.status_scores import StatusScores, chi_squares_of
from ..engine.teams import Task
from ..stats.distributions import f_neg_log10_p, f_neg_log10_ps, least_f
from ..stats.logistic_fit import LogisticFit
from ..stats.saddlepoint import CHECKED_P
from .base import OUTLINED_P, OutlinePoints, Scores
from .search import Candidate, Lookahead, Offer, Search, allele_frequency, elect_passing
from .status_tests import StatusTests

N_LEADERS = 32  # by each of two measures


class LogisticScores(Scores):
    def __init__(self, scores: StatusScores, is_calibrated: bool) -> None:
        self.member = scores.member
        self._scores = scores
        self._is_calibrated = is_calibrated

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scores.left_out()

    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        return StatusTests(self._scores, self._is_calibrated).best_of_each(residuals)

    def outline_points(self, window: int, stride: int, first: int) -> OutlinePoints:
        """Collective."""
        least = least_f(OUTLINED_P, math.inf) if window > 2 else 0.0
        found = StatusTests(self._scores, self._is_calibrated).of_fit(least, -first % stride, stride)
        return OutlinePoints(found.records["position"], found.f_of_p, found.sample, math.inf)

    def search(self, comm: Comm, lookahead: Lookahead) -> Search:
        return _LogisticSearch(self._scores, lookahead, self._is_calibrated)


class _LogisticSearch(Search[LogisticFit]):
    """A candidate's column is the whole fit that has the marker."""

    def __init__(self, scores: StatusScores, lookahead: Lookahead, is_calibrated: bool) -> None:
        self._scores = scores
        self._lookahead = lookahead
        self._is_calibrated = is_calibrated
        self._comm = scores.comm

    def best(self) -> Task[Candidate | None]:
        yield
        scores = self._scores
        coding = scores.markers.coding
        records = leaders(scores, N_LEADERS)
        records["s"] = scores.exact_variances(records)
        refitter = StatusRefits(scores.member, scores.fit)
        falls = refitter.fits(records, is_penalised=False).fall
        is_checked = self._is_calibrated & (np.maximum(falls, chi_squares_of(records)) >= least_f(CHECKED_P, math.inf))
        tail_scores = np.full(len(records), np.nan)
        tail_scores[is_checked] = refitter.tail_scores(records[is_checked], self._dispersion)
        unchecked = f_neg_log10_ps(falls / self._dispersion, 1, math.inf)
        passes = np.where(is_checked, tail_scores, unchecked) >= self._lookahead.least_score(1)

        def offer(place: int) -> Offer:
            fall = falls[place]
            freq = allele_frequency(coding.low + coding.scale * records["mean"][place], coding)
            return Offer(fall, fall, tail_scores[place], freq, df=1, is_perfect=False, column=np.zeros(1))

        indices = scores.markers.indices[records["position"]]
        elected = elect_passing(falls, passes, indices, self._comm, offer)
        return self._refitted(elected) if elected else None

    def enter(self, candidate: Candidate, is_last: bool) -> None:
        self._scores.fit.become(candidate.column)
        if not is_last:
            self.restart(self._scores.fit)

    def give_back(self, smaller: LogisticFit, restored: LogisticFit) -> None:
        self.restart(smaller)

    def restart(self, fit: LogisticFit) -> None:
        self._scores.restart(fit)

    @property
    def _dispersion(self) -> float:
        return self._scores.fit.working.dispersion if self._is_calibrated else 1.0

    def _refitted(self, elected: Candidate) -> Candidate:
        """With all the effects fitted again, which its batch may have held."""
        scores = self._scores
        markers = scores.markers
        codes = read_codes(markers.source, np.array([elected.winner.index])).take(scores.member.samples, axis=1)
        larger = scores.fit.with_columns(markers.coding.impute(codes))
        fall = float(self._comm.max(max(scores.fit.rss - larger.rss, 0.0)))
        nominal = f_neg_log10_p(fall, 1, math.inf)
        winner = replace(elected.winner, f=fall, gain=fall, neg_log10_p=nominal)
        score = elected.winner.neg_log10_p
        if math.isnan(score):
            score = self._comm.max(f_neg_log10_p(fall / self._dispersion, 1, math.inf))
        return Candidate(winner.with_score(score), larger, bool(self._comm.max(larger.is_perfect)))
