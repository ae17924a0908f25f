"""Single-marker tests of a status: the score test, with the saddlepoint p and a fit of its own where p is small."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..engine.mixed_tests import EXACT_P
from ..engine.probed_tests import EXACT_P as EXACT_P_WITHOUT_MATRIX
from ..engine.reader import spans
from ..engine.status_leaders import leaders
from ..engine.status_refits import StatusRefits
from ..engine.status_scores import StatusScores, chi_squares_of
from ..engine.stretches import Named, in_stretches
from ..engine.teams import Task
from ..stats.distributions import f_neg_log10_ps, f_of_scores, least_f
from ..stats.saddlepoint import CHECKED_P
from .calibration import BestOfEach
from .design import Design, nothing_left
from .mixed import is_screened
from .scan_tests import ScanTests, TestedSlice

_LEAST_CHECKED = least_f(CHECKED_P, math.inf)
_LEADERS_OF_DRAW = 6


class ScoreTests(NamedTuple):
    records: np.ndarray  # of `HIT`, in the order of the markers
    f_of_p: np.ndarray  # the chi-square whose nominal p is each one's p
    exact: np.ndarray | None  # a flag for each, if some are only estimates
    sample: np.ndarray  # the `f_of_p` of evenly spaced markers, or a negative number


class StatusTests(ScanTests):
    """Of one trait. Unless it `is_calibrated`, p is the score test's and the fits are by maximum likelihood."""

    df = math.inf

    def __init__(self, scores: StatusScores, is_calibrated: bool) -> None:
        self.member = scores.member
        self.is_calibrated = is_calibrated
        self._scores = scores
        self._backend = scores.markers.backend
        self._fit = scores.fit
        self._dispersion = scores.fit.working.dispersion if is_calibrated else 1.0
        self._may_estimate = True

    def residuals(self, designs: Sequence[Design]) -> np.ndarray:
        (design,) = designs
        if self._fit.is_perfect or self._fit.df_resid < 2:
            raise nothing_left(design.trait)
        return self._fit.residual[None]

    def prepare(self, may_estimate: bool) -> Task[None]:
        self._may_estimate = may_estimate
        yield from ()

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scores.left_out()

    def tested(
        self, residuals: np.ndarray, least: np.ndarray, is_outlined: np.ndarray, first: int, stride: int
    ) -> Callable[[], Iterator[TestedSlice]]:
        """The first pass has its sums already. An effect is one Newton step, unless its marker is checked."""

        def outcome() -> Iterator[TestedSlice]:
            records, f_of_p, exact, sample = self.of_fit(float(least[0]), first, stride)
            scale = self._scores.markers.coding.scale  # the sums are of codes, and the effects must be of dosages

            def steps(part: slice) -> Named:
                some = records[part]
                variances = some["s"] * self._dispersion
                beta = some["c"] / variances / scale
                return {"f": chi_squares_of(some), "beta": beta, "se": 1 / np.sqrt(variances) / scale}

            f, beta, se = in_stretches(self._backend, steps, len(records)).values()
            checked = np.flatnonzero(f >= _LEAST_CHECKED)
            beta[checked], se[checked], _ = self._refits.fits(records[checked], is_penalised=self.is_calibrated)
            yield TestedSlice(records["position"], records["mean"], beta, se, f, f_of_p, exact, sample[sample >= 0])

        return outcome

    def of_fit(self, least: float, first: int, stride: int) -> ScoreTests:
        """Collective. At least the tests that reach a chi-square, with a sample of the markers `first::stride`."""
        scores = self._scores
        least_exact = self._least_exact() / scores.most_overstated
        records = scores.reaching(np.array([min(least, _LEAST_CHECKED, least_exact)]))
        is_exact = None
        if self._fit.genetic:
            is_exact = chi_squares_of(records) >= least_exact
            records["s"][is_exact] = scores.exact_variances(records[is_exact])
        elif len(imprecise := np.flatnonzero(scores.are_imprecise(records))):
            records["c"][imprecise], records["s"][imprecise] = self._refits.sums(records[imprecise])

        f_of_p = in_stretches(self._backend, lambda part: {"f": chi_squares_of(records[part])}, len(records))["f"]
        if self.is_calibrated:
            checked = np.flatnonzero(f_of_p >= _LEAST_CHECKED)
            f_of_p /= self._dispersion
            f_of_p[checked] = f_of_scores(self._refits.tail_scores(records[checked], self._dispersion), self.df)
        sample = scores.sampled(first, stride) / self._dispersion
        sampled = first + stride * np.arange(len(sample), dtype=np.int32)
        rows = np.searchsorted(records["position"], sampled)
        places = np.flatnonzero(rows < len(records))
        places = places[records["position"][rows[places]] == sampled[places]]
        sample[places] = f_of_p[rows[places]]
        return ScoreTests(records, f_of_p, is_exact if least_exact else None, sample)

    def permutable(self, residual: np.ndarray) -> BestOfEach:
        return self.best_of_each

    def best_of_each(self, drawn: np.ndarray) -> Callable[[], np.ndarray]:
        """For rows that `LogisticFit.drawn` gives. The function is collective, and makes the passes."""

        def outcome() -> np.ndarray:
            best = np.zeros(len(drawn))
            records = _distinct(leaders(self._scores, _LEADERS_OF_DRAW, self._as_residuals(drawn)))
            records["s"] = self._scores.exact_variances(records)
            f = chi_squares_of(records)
            found = f_neg_log10_ps(f, 1, self.df)
            if self.is_calibrated:
                checked = np.flatnonzero(f >= _LEAST_CHECKED)
                found[checked] = self._refits.tail_scores(records[checked])  # a draw has no dispersion
            np.maximum.at(best, records["column"], found)
            return best

        return outcome

    @cached_property
    def _refits(self) -> StatusRefits:
        return StatusRefits(self.member, self._fit)

    def _least_exact(self) -> float:
        """The chi-square from which a test must be exact."""
        genetic = self._fit.genetic
        if not genetic:
            return math.inf
        if not genetic.matrix:
            return least_f(EXACT_P_WITHOUT_MATRIX, self.df)
        is_large = is_screened(self._scores.n_markers, self._fit.n, self._fit.n)
        return least_f(EXACT_P, self.df) if is_large and self._may_estimate else 0.0

    def _as_residuals(self, drawn: np.ndarray) -> np.ndarray:
        """Collective. √W B^(-1/2) e for each row e, which has the covariance P that y - μ has."""
        fit = self._fit
        if not fit.genetic:
            return drawn * fit.working.roots
        kinship = fit.genetic.kinship

        def correlated() -> np.ndarray:
            algebra = kinship.algebra
            rows = np.empty_like(drawn)
            for start, stop in spans(0, len(drawn), kinship.width):
                batch = algebra.to_backend(drawn[start:stop].copy())
                rows[start:stop] = algebra.to_host(fit.covariance.inverse_root_times(batch))
            return rows

        return kinship.led(correlated) * fit.working.roots


def _distinct(records: np.ndarray) -> np.ndarray:
    """Of the twins of a column, only the first."""
    keys = np.column_stack([records["column"], np.log(chi_squares_of(records) + 1).round(11)])
    return records.take(np.sort(np.unique(keys, axis=0, return_index=True)[1]))
