"""The calibration of least squares, by the tail of the residual. `stats/calibration.py` has its arithmetic."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from ..engine.dense import DENSE_VALUES, centred_markers
from ..engine.marker_tests import listed_hits
from ..engine.reader import spans
from ..engine.stretches import Named, in_stretches
from ..engine.sweep import Member
from ..genotypes import Coding
from ..stats.algebra import Algebra, Array
from ..stats.basis import Basis
from ..stats.calibration import ResidualCheck, nominal_scores
from ..stats.distributions import f_of_scores, least_f
from ..stats.least_squares import ALIASED, FittedColumn, LinearFit
from ..stats.levels import level_multipliers
from ..stats.probed_covariance import ProbedCovariance
from ..stats.saddlepoint import CHECKED_P, CHECKED_SCORE, Shape, calibrated
from ..stats.spectrum import Covariance
from ..stats.summary import TermFit, unique_directions
from .calibration import BestOfEach, Calibration, Permutable
from .search import Candidate

_LISTED_BY_CHANCE = 200  # markers of a slice, for each permutation
_WIDENING = 50  # of the largest p that is listed, if that was too few
_FIRST_CHECKED = 4  # of each permutation's doubtful markers
# From so many samples, a residual's shape changes so little within a batch of steps that one serves them all.
_STEADY_SAMPLES = 1000
_SLIGHT = Shape(skewness=0.25, kurtosis=0.5, extreme=6.0)


class HostTests(NamedTuple):
    """Some tests whose arrays are on the host. The last two are tests x samples."""

    nominal: np.ndarray  # -log10 p
    shares: np.ndarray  # of the residual's sum of squares
    df: np.ndarray
    df_resid: int  # of the fit without the marker
    directions: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of_one(
        cls, nominal: float, share: float, df: int, df_resid: int, direction: np.ndarray, residual: np.ndarray
    ) -> Self:
        return cls(np.array([nominal]), np.array([share]), np.array([df]), df_resid, direction[None], residual[None])


class TailCalibration(Calibration):
    """Of generalised least squares too. A marker x is then tested by x'V⁻¹r, so the draws are those of V⁻¹r, each
    over its own SD. Its direction is what the `ordinary_fit` of the same terms leaves of it. No marker is whitened. Its
    own x'V⁻¹x and refitted variances can lift its deviate beyond that of the raw sum, so that sum is checked too.

    `columns` gives markers' dosages by their indices, and `levels` numbers each sample's level of the first factor. If
    those are uneven, F is also checked against their own variances. Permutations that `are_drawn` keep their p.
    """

    changes_p = True

    def __init__(
        self,
        fit: LinearFit,
        ordinary_fit: Callable[[], LinearFit],
        columns: Callable[[np.ndarray], np.ndarray],
        coding: Coding,
        levels: np.ndarray,
        are_drawn: bool = False,
    ) -> None:
        self._fit = fit
        self._make_ordinary_fit = ordinary_fit
        self._columns = columns
        self._coding = coding
        self._levels = levels
        self._are_drawn = are_drawn
        self._held_basis: Basis | None = None

    def of_hits(self, member: Member, residual: np.ndarray, hits: np.ndarray, f: np.ndarray) -> np.ndarray:
        """A marker that has variances of its own is checked as if its F had come from those of the fit."""
        df_left = self._fit.df_resid - 1
        check = self._check(residual, member.markers.backend)
        shape = self._even_shape(check) if self._is_steady else None
        least = least_f(CHECKED_P, df_left)

        def are_near_normal(some_f: Any, s: Any) -> Any:
            assert shape
            largest = self._coding.top / np.sqrt(s)
            deviates = np.sqrt(some_f * self._fit.df_resid / (some_f + df_left))
            return shape.is_near_normal(deviates, largest, largest, largest * largest)

        def flags(part: slice) -> Named:
            """The shape saves listing the many markers that are linked to a locus."""
            some_f = f[part]
            is_listed = some_f >= least
            rows = np.flatnonzero(is_listed)
            if shape and len(rows):
                s = hits["s"][part][rows]
                # The bounds of the largest F and of the rarest marker together often clear them all.
                is_listed[rows] = False if are_near_normal(some_f.max(), s.min()) else ~are_near_normal(some_f[rows], s)
            return {"is_listed": is_listed}

        rows = np.flatnonzero(in_stretches(member.markers.backend, flags, len(f))["is_listed"])
        if not len(rows):
            return f
        listed = listed_hits(hits.take(rows), f[rows] / (f[rows] + df_left), member)
        scores = self._lowered(check, member, residual[None], listed)
        is_lowered = ~np.isnan(scores)
        if not is_lowered.any():
            return f
        f_of_p = f.copy()
        f_of_p[rows[is_lowered]] = f_of_scores(scores[is_lowered], df_left)
        return f_of_p

    def is_slight(self) -> bool:
        shape = self._even_shape(self._own_check)
        return shape is not None and all(value <= most for value, most in zip(shape, _SLIGHT, strict=True))

    def of_listed(self, member: Member) -> Callable[[np.ndarray], np.ndarray]:
        self.solving_on(member.markers.backend)
        return partial(self._lowered, self._own_check, member, self._fit.residual[None])

    def of_candidate(self, candidate: Candidate) -> float:
        winner = candidate.winner
        if winner.neg_log10_p <= CHECKED_SCORE:
            return winner.neg_log10_p
        fit = self._fit
        share = winner.gain / fit.rss
        direction = self._direction_of(candidate)
        tests = HostTests.of_one(winner.neg_log10_p, share, winner.df, fit.df_resid, direction, fit.residual)
        return float(self._host_scores(self._own_check, tests)[0])

    def are_cleared(self, columns: Sequence[FittedColumn]) -> np.ndarray:
        shape = columns[0].shape() if columns and self._is_steady else None
        if not shape:
            return super().are_cleared(columns)
        gains = np.array([column.effect**2 for column in columns])
        shares = gains / (gains + [column.rss for column in columns])
        deviates = np.sqrt(shares * (self._fit.df_resid - np.arange(len(columns))))
        largest = np.array([self._farthest(float(column.mean)) / column.coordinates[-1] for column in columns])
        return shape.is_near_normal(deviates, largest, largest, largest * largest)

    def of_terms(self, terms: Sequence[TermFit], widths: Sequence[int]) -> list[float]:
        """The fit without a term has the residual r + Σ (q'y) q and the leverages h - Σ q², for the term's own q."""
        fit = self._fit
        scores = super().of_terms(terms, widths)
        places = [place for place, score in enumerate(scores) if score > CHECKED_SCORE]
        if places and self._is_steady:
            is_cleared = self._are_cleared(terms)
            places = [place for place in places if not is_cleared[place]]
        if not places:
            return scores
        first = len(widths) - len(terms)
        unique = unique_directions(fit, widths, first)
        explained = fit.in_samples(np.array([unique[place] @ fit.effects @ unique[place] for place in places]))
        residuals = fit.as_weights(fit.residual + explained)
        directions = explained
        if fit.covariance:
            raw = unique_directions(self._ordinary_fit, widths, first)
            directions = self._ordinary_fit.in_samples(np.array([raw[place].sum(axis=0) for place in places]))
        leverages = fit.leverages()
        for place, residual, lost, direction in zip(places, residuals, explained, directions, strict=True):
            term = terms[place]
            own_leverages = lost * lost / (lost @ lost) if term.df == 1 else (fit.in_samples(unique[place]) ** 2).sum(0)
            is_weighted = bool(fit.covariance)
            draws = residual / self._spreads
            check = ResidualCheck(draws, leverages - own_leverages, self._levels, self._algebra, is_weighted)
            share = term.ss / (fit.rss + term.ss)
            tests = HostTests.of_one(term.neg_log10_p, share, term.df, fit.df_resid + term.df, direction, residual)
            scores[place] = float(self._host_scores(check, tests)[0])
        return scores

    def best_of_each(self, tests: Permutable, residual: np.ndarray) -> BestOfEach:
        """All the permutations have the draws of the residual itself.

        A calibrated p is never the smaller, so a permutation's best is sure once it beats every p that was not listed.
        """
        if self._are_drawn:
            return tests.best_of_each
        member = tests.member
        check = self._check(residual, member.markers.backend, is_shuffled=True)
        first_p = min(_LISTED_BY_CHANCE / max(len(member.markers), 1), 1)

        def ask(residuals: np.ndarray) -> Callable[[], np.ndarray]:
            first_listed = tests.listed_of_each(residuals, first_p)

            def outcome() -> np.ndarray:
                most_p = first_p
                best = self._best_listed(check, member, residuals, first_listed())
                while most_p < 1 and len(unsure := np.flatnonzero(best < -np.log10(most_p))):
                    most_p = min(most_p * _WIDENING, 1)
                    listed = tests.listed_of_each(residuals[unsure], most_p)()
                    best[unsure] = self._best_listed(check, member, residuals[unsure], listed)
                return best

            return outcome

        return ask

    @property
    def _is_steady(self) -> bool:
        """Whether a test may be cleared from a few numbers, with no vector fetched from the back end."""
        return self._fit.n >= _STEADY_SAMPLES and not self._fit.covariance

    def _farthest(self, mean: float) -> float:
        """How far a dosage can lie from that mean."""
        return max(mean - self._coding.low, self._coding.high - mean)

    def _are_cleared(self, terms: Sequence[TermFit]) -> np.ndarray:
        """A flag for each of the last terms. Without one, the residual also has that term's own cumulants."""
        fit = self._fit
        shape = fit.waiting_shape() or self._even_shape(self._own_check)
        if not shape:
            return np.zeros(len(terms), bool)
        ss, errors = np.array([(term.ss, term.se[0]) for term in terms]).T
        farthest = np.array([self._farthest(column.mean) for column in fit.columns[-len(terms) :]])
        largest = farthest * errors / math.sqrt(max(fit.rss, fit.rss_floor) / fit.df_resid)
        shares = ss / (fit.rss + ss)
        deviates = np.sqrt(shares * fit.df_resid)
        own_extreme = deviates * largest
        without = Shape(
            shape.skewness + shares * own_extreme, shape.kurtosis + shares * own_extreme**2, shape.extreme + own_extreme
        )
        return without.is_near_normal(deviates, largest, largest, largest**2)

    @cached_property
    def _ordinary_fit(self) -> LinearFit:
        return self._make_ordinary_fit() if self._fit.covariance else self._fit

    @cached_property
    def _spreads(self) -> np.ndarray | float:
        """Each sample's relative SD in V⁻¹r, which is least for one with no relatives and would hide its outlier."""
        covariance = self._fit.covariance
        return np.sqrt(covariance.precisions()) if isinstance(covariance, Covariance | ProbedCovariance) else 1.0

    @cached_property
    def _own_check(self) -> ResidualCheck:
        return self._check(self._fit.residual, self._algebra)

    def _check(self, residual: np.ndarray, algebra: Algebra, is_shuffled: bool = False) -> ResidualCheck:
        fit = self._fit
        is_weighted = bool(fit.covariance) and not is_shuffled
        return ResidualCheck(
            fit.as_weights(residual) / self._spreads, fit.leverages(), self._levels, algebra, is_weighted
        )

    def _direction_of(self, candidate: Candidate) -> np.ndarray:
        if self._fit.covariance:
            return self._ordinary_fit.project(self._columns(np.array([candidate.winner.index]))).rest[0]
        return candidate.column.direction()

    def _host_scores(self, check: ResidualCheck, tests: HostTests) -> np.ndarray:
        """The levels' variances are those of what each test leaves, and are weighted by its z²."""
        nominal, shares, df, df_resid, directions, residuals = tests
        scores = check.scores_on_host(nominal, shares, df, directions)
        if not self._allows_for_levels(check):
            return scores
        squares = directions**2 @ self._indicators.T
        totals = np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
        left = residuals - directions * (np.vecdot(directions, residuals)[:, None] / totals)
        multipliers = level_multipliers(left, self._fit.leverages(), self._indicators)
        of_f = self._share_of_f(squares / totals, multipliers)
        rows = np.flatnonzero((of_f < 1 - ALIASED) & (nominal > CHECKED_SCORE))
        gains = shares[rows] * of_f[rows]
        robust = nominal_scores(gains / np.maximum(gains + 1 - shares[rows], 1e-300), df[rows], df_resid)
        scores[rows] = np.minimum(scores[rows], calibrated(nominal[rows], nominal[rows], robust))
        return scores

    def _allows_for_levels(self, check: ResidualCheck) -> bool:
        return check.is_uneven

    def _share_of_f(self, weights: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """That each test keeps, from its levels' shares of z² and their variances. Both are tests x levels."""
        return 1 / np.maximum(np.vecdot(weights, multipliers), 1e-300)

    def _even_shape(self, check: ResidualCheck) -> Shape | None:
        """The shape, if nothing else can make a test doubtful."""
        return None if self._allows_for_levels(check) else check.shape

    @cached_property
    def _indicators(self) -> np.ndarray:
        """A row of 0 and 1 for each level."""
        return (self._levels == np.arange(self._levels.max() + 1)[:, None]).astype(np.float64)

    def _is_doubtful(self, check: ResidualCheck, listed: np.ndarray) -> np.ndarray:
        if self._allows_for_levels(check):
            return np.ones(len(listed), bool)
        return check.is_doubtful(listed["share"], listed["largest"])

    def _lowered(self, check: ResidualCheck, member: Member, residuals: np.ndarray, listed: np.ndarray) -> np.ndarray:
        """The calibrated score of each test, or NaN where that is its nominal one."""
        lowered = np.full(len(listed), np.nan)
        doubtful = np.flatnonzero(self._is_doubtful(check, listed))
        doubtful = doubtful[np.argsort(listed["position"][doubtful], kind="stable")]
        n_values = min(member.markers.plan.scratch_values // 2, DENSE_VALUES)  # which shrinks with the memory
        for start, stop in spans(0, len(doubtful), n_values // self._fit.n):
            rows = doubtful[start:stop]
            batch = listed[rows]
            nominal = self._nominal(batch)
            scores = self._scores(check, member, residuals, batch, nominal)
            lowered[rows] = np.where(scores < nominal, scores, np.nan)
        return lowered

    def _nominal(self, listed: np.ndarray) -> np.ndarray:
        return nominal_scores(listed["share"], listed["df"], self._fit.df_resid)

    def _scores(
        self, check: ResidualCheck, member: Member, residuals: np.ndarray, listed: np.ndarray, nominal: np.ndarray
    ) -> np.ndarray:
        """Of a batch of tests, whose positions rise."""
        if not self._allows_for_levels(check):
            return check.scores(nominal, listed["share"], listed["df"], self._rests(member, listed["position"]))
        of_tests = residuals[listed["column"]]
        directions = self._host_directions(member, listed["position"], of_tests)
        tests = HostTests(nominal, listed["share"], listed["df"], self._fit.df_resid, directions, of_tests)
        return self._host_scores(check, tests)

    def _rests(self, member: Member, positions: np.ndarray) -> Array:
        """What the ordinary fit leaves of some markers, in the back end's memory."""
        if not self._held_basis:
            self._held_basis = self._ordinary_fit.basis.copy_to(member.markers.backend, room=0)
        rests = centred_markers(member, positions)
        self._held_basis.take_out(rests)
        return rests

    def _host_directions(self, member: Member, positions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return member.markers.backend.to_host(self._rests(member, positions))

    def _best_listed(
        self, check: ResidualCheck, member: Member, residuals: np.ndarray, listed: np.ndarray
    ) -> np.ndarray:
        """Each residual's best calibrated score. Its tests are checked from the best down, while they may raise it."""
        best = np.zeros(len(residuals))
        waiting = listed[np.lexsort((-listed["share"], listed["df"], listed["column"]))]
        n_each = _FIRST_CHECKED
        while len(waiting):
            # Within a run of one residual and df, the nominal scores fall.
            is_first = (np.diff(waiting["column"], prepend=-1) != 0) | (np.diff(waiting["df"], prepend=-1) != 0)
            run_of_test = is_first.cumsum() - 1
            starts = np.flatnonzero(is_first)
            may_raise = (self._nominal(waiting[starts]) > best[waiting["column"][starts]])[run_of_test]
            is_next = np.arange(len(waiting)) - starts[run_of_test] < n_each
            batch = waiting[may_raise & is_next]
            scores = np.fmin(self._nominal(batch), self._lowered(check, member, residuals, batch))
            np.maximum.at(best, batch["column"], scores)
            waiting = waiting[may_raise & ~is_next]
            n_each *= 2
        return best
