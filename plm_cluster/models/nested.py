"""Slopes nested in families: a marker has a slope in each level of the design's first factor.

Markers differ in their degrees of freedom, since a family in which one does not vary gives it none. So they are ranked
by p, and not by F.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..comm import Comm
from ..engine.dense import centred_markers
from ..engine.nested import MAX_NESTED_LEVELS, NestedGains, by_family, bytes_per_marker
from ..engine.sweep import Member, Sweeper
from ..engine.teams import Task
from ..errors import InputError
from ..genotypes import Coding
from ..stats.algebra import NUMPY, Algebra
from ..stats.calibration import ResidualCheck
from ..stats.distributions import f_neg_log10_p
from ..stats.least_squares import ALIASED, LinearFit, aliasing_limits, unexplained
from .adjusting import Adjuster, NestedAdjuster
from .base import OutlinePoints, Scores
from .calibration import Calibration
from .linear import LinearModel
from .search import Candidate, Lookahead, Offer, Search, allele_frequency, elect
from .tail_calibration import TailCalibration

_NEAR = 1e-4  # a score that is this close to the best, relative to it, may be the best


@dataclass(frozen=True)
class NestedSlopes(LinearModel):
    @property
    def levels(self) -> list[str | None]:
        return list(next(iter(self.design.factors.values())).levels)

    def columns(self, fit: LinearFit, indices: np.ndarray) -> np.ndarray:
        return by_family(fit, super().columns(fit, indices))

    def adjuster(self, fit: LinearFit, markers: Sequence[int], dropped: Collection[int], algebra: Algebra) -> Adjuster:
        return NestedAdjuster(fit, self._column_numbers(markers, dropped), algebra)

    def scores(self, fit: LinearFit, sweeper: Sweeper) -> Scores:
        return _NestedScores(NestedGains(sweeper.member(self.design.analysed, self.filters), fit))

    def calibration(self, fit: LinearFit, markers: Sequence[int] = ()) -> Calibration:
        if not self.is_calibrated:
            return Calibration()
        return _NestedCalibration(fit, lambda: fit, partial(self.columns, fit), self.source.coding, fit.groups)

    def candidates(self, fit: LinearFit, indices: np.ndarray) -> list[Candidate | None]:
        found: list[Candidate | None] = []
        for index, dosages in zip(indices.tolist(), super().columns(fit, indices), strict=True):
            test = _test(fit, dosages)
            found.append(test.offer(dosages, self.source.coding).as_candidate(index, dosages) if test.df else None)
        return found

    def bytes_per_marker(self) -> int:
        n_families = len(self.levels)
        if n_families > MAX_NESTED_LEVELS:
            raise InputError(
                f"The factor {next(iter(self.design.factors))} has {n_families:,} levels, and the limit for --nest is "
                f"{MAX_NESTED_LEVELS}. Join small ones, or give it in --factors."
            )
        return bytes_per_marker(n_families)


class _NestedScores(Scores):
    def __init__(self, gains: NestedGains) -> None:
        self.member = gains.member
        self._gains = gains

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        return self._gains.left_out()

    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        return self._gains.best_of_each(residuals)

    def listed(self, most_p: float) -> np.ndarray:
        return self._gains.listed(most_p)

    def listed_of_each(self, residuals: np.ndarray, most_p: float) -> Callable[[], np.ndarray]:
        return self._gains.listed_of_each(residuals, most_p)

    def outline_points(self, window: int, stride: int, first: int) -> OutlinePoints:
        scores, _ = self._gains.scores()
        return OutlinePoints(np.arange(len(scores)), scores, scores[-first % stride :: stride], df=0)

    def search(self, comm: Comm, lookahead: Lookahead) -> Search:
        return _NestedSearch(self._gains, comm)


class _NestedTest(NamedTuple):
    neg_log10_p: float  # -1 for a marker that cannot be tested
    f: float = 0
    gain: float = 0
    df: int = 0
    is_perfect: bool = False

    def offer(self, dosages: np.ndarray, coding: Coding) -> Offer:
        freq = allele_frequency(dosages.mean(), coding)
        return Offer(self.f, self.gain, self.neg_log10_p, freq, self.df, self.is_perfect, dosages)


class _NestedSearch(Search):
    """One pass for each step. A candidate enters from its dosages."""

    def __init__(self, gains: NestedGains, comm: Comm) -> None:
        self._gains = gains
        self._comm = comm

    def best(self) -> Task[Candidate | None]:
        gains = self._gains
        coding = gains.markers.coding
        gains.catch_up()
        yield
        scores, is_doubtful = gains.scores()
        best_sure = scores[~is_doubtful].max(initial=0.0)
        may_be_best = scores >= max(best_sure - _NEAR * (1 + best_sure), 0)
        positions = np.flatnonzero(is_doubtful | may_be_best)
        tests = []
        for codes, rows in gains.member.codes(positions):
            of_distinct = [_test(gains.fit, dosages) for dosages in coding.impute(codes)]
            tests += [of_distinct[row] for row in rows]

        def offer(place: int) -> Offer:
            codes, _ = next(gains.member.codes(positions[[place]]))
            (dosages,) = coding.impute(codes)
            return tests[place].offer(dosages, coding)

        exact_scores = np.array([test.neg_log10_p for test in tests])
        return elect(exact_scores, gains.markers.indices[positions], self._comm, offer, n_in_column=gains.fit.n)

    def enter(self, candidate: Candidate, is_last: bool) -> None:
        fit = self._gains.fit
        fit.extend(by_family(fit, candidate.column[None]))

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        self._gains.give_back(smaller, restored)


def _test(fit: LinearFit, dosages: np.ndarray) -> _NestedTest:
    """F = (gain / df) / (rss / df_left), for the marker's columns in all the families together."""
    columns = by_family(fit, dosages[None])
    rss, df = unexplained(fit.residual, fit.project(columns).rest, aliasing_limits(columns))
    if not 0 < df < fit.df_resid:
        return _NestedTest(-1)
    gain = max(fit.rss - rss, 0)
    df_left = fit.df_resid - df
    f = gain / df / max(rss, fit.rss_floor) * df_left
    return _NestedTest(float(f_neg_log10_p(f, df, df_left)), float(f), float(gain), df, rss <= fit.rss_floor)


class _NestedCalibration(TailCalibration):
    """A marker's direction z is its fit to the residual, with a slope in each family.

    Any families that differ in variance inflate its F, however many they are, since each has a part of its own in it.
    """

    def _allows_for_levels(self, check: ResidualCheck) -> bool:
        return True

    def _share_of_f(self, weights: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        return (weights / multipliers).sum(axis=1)

    def _direction_of(self, candidate: Candidate) -> np.ndarray:
        return self._fitted(candidate.column[None].copy(), self._fit.residual[None])[0]

    def _host_directions(self, member: Member, positions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return self._fitted(member.markers.backend.to_host(centred_markers(member, positions)), residuals)

    def _fitted(self, dosages: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """All three arrays are tests x samples. The dosages are overwritten."""
        fit = self._fit
        families = self._indicators
        NUMPY.take_out_groups(dosages, fit.basis.groups)
        squares = (dosages * dosages) @ families.T
        varies = squares > ALIASED * squares.sum(axis=1, keepdims=True)
        slopes = np.divide((dosages * residuals) @ families.T, squares, out=np.zeros(squares.shape), where=varies)
        directions = dosages * slopes.take(fit.groups, axis=1)
        fit.basis.take_out(directions)
        return directions
