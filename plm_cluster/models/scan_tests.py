"""What a scan asks of a model: the tests of one slice's markers, for some traits that share a fit."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..engine.marker_tests import MarkerHits, MarkerTests
from ..engine.stretches import Named, in_stretches
from ..engine.sweep import Member
from ..engine.teams import Task
from ..stats.distributions import least_f
from ..stats.least_squares import PERFECT, LinearFit
from ..stats.saddlepoint import CHECKED_P
from .calibration import BestOfEach, Calibration
from .design import Design, nothing_left

_NEARLY_NONE = 0.01  # of the rss, that a marker leaves


class TestedSlice(NamedTuple):
    """One trait's tests of some markers of a slice, in no order. All but `sample` have an entry for each of those."""

    positions: np.ndarray
    means: np.ndarray  # in codes
    beta: np.ndarray
    se: np.ndarray
    f: np.ndarray
    f_of_p: np.ndarray  # the F whose nominal p is the marker's p
    exact: np.ndarray | None  # flags, if some tests are only estimates
    sample: np.ndarray  # the F of evenly spaced markers
    more: dict[str, np.ndarray] | None = None  # further columns to report, among which "F" takes the place of `f`


class ScanTests(ABC):
    """Making them asks for a pass. Their methods are collective."""

    member: Member
    df: float  # that a marker leaves; infinite if F is a chi-square
    is_calibrated: bool

    @abstractmethod
    def residuals(self, designs: Sequence[Design]) -> np.ndarray:
        """Traits x samples: what the terms of the first trait's fit leave of each trait. All have the same samples."""

    @abstractmethod
    def prepare(self, may_estimate: bool) -> Task[None]:
        """Whatever must come before `tested`. Unless it `may_estimate`, every test is exact that can be."""

    @abstractmethod
    def tested(
        self, residuals: np.ndarray, least: np.ndarray, is_outlined: np.ndarray, first: int, stride: int
    ) -> Callable[[], Iterator[TestedSlice]]:
        """Ask for at least the tests that reach each residual's `least` F. The function gives them, after a pass.

        The sample is of the markers `first::stride`. It has their `f_of_p` if the residual `is_outlined`.
        """

    @abstractmethod
    def permutable(self, residual: np.ndarray) -> BestOfEach:
        """As `Scores.best_of_each`, for the permutations of one of the residuals."""

    @abstractmethod
    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the markers that have no test, and the number of each one's reason."""


def residuals_of(fit: LinearFit, designs: Sequence[Design]) -> np.ndarray:
    """As `ScanTests.residuals`, by least squares. One trait alone has the fit's, which saves whitening it again."""
    if fit.is_perfect or fit.df_resid < 2:
        raise nothing_left(designs[0].trait)
    if len(designs) == 1:
        return fit.residual[None].copy()
    split = fit.project(np.array([design.values for design in designs]))
    is_explained = split.rest_ss <= PERFECT * np.vecdot(split.coordinates, split.coordinates)
    if is_explained.any():
        raise nothing_left(designs[is_explained.argmax()].trait)
    assert np.allclose(split.rest[0], fit.residual, atol=1e-9 * math.sqrt(fit.tss)), "a fit is of `design.values`"
    return split.rest


class SlopeTests(ScanTests):
    """By least squares. For a marker x and a residual r, both less what the model explains, s = x'x and c = x'r:

        beta = c / s,    rss = r'r - c² / s,    se = sqrt(rss / df / s),    F = (c² / s) / (rss / df).

    The traits share s, so each costs one more weight column in a pass.
    """

    def __init__(self, tests: MarkerTests, calibration: Calibration) -> None:
        self.member = tests.member
        self.df = tests.gains.fit.df_resid - 1
        self.is_calibrated = calibration.changes_p
        self._tests = tests
        self._calibration = calibration

    def residuals(self, designs: Sequence[Design]) -> np.ndarray:
        return residuals_of(self._tests.gains.fit, designs)

    def prepare(self, may_estimate: bool) -> Task[None]:
        return self._tests.prepare(may_estimate)

    def tested(
        self, residuals: np.ndarray, least: np.ndarray, is_outlined: np.ndarray, first: int, stride: int
    ) -> Callable[[], Iterator[TestedSlice]]:
        wanted_f = np.minimum(least, least_f(self._tests.refitted_p, self.df))
        least_gains = np.vecdot(residuals, residuals) * wanted_f / (wanted_f + self.df)
        answer = self._tests.hits(residuals, least_gains, stride, -first % stride)

        def outcome() -> Iterator[TestedSlice]:
            for found, residual, wants_calibrated_sample in zip(answer(), residuals, is_outlined, strict=True):
                is_replaced = wants_calibrated_sample and self.is_calibrated
                yield self._finished(found, residual, (first, stride) if is_replaced else None)

        return outcome

    def permutable(self, residual: np.ndarray) -> BestOfEach:
        return self._calibration.best_of_each(self._tests, residual)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        return self._tests.left_out()

    def _finished(self, found: MarkerHits, residual: np.ndarray, sampled: tuple[int, int] | None) -> TestedSlice:
        """With the first and the stride of the `sampled` markers, the sample's largest F become `f_of_p`."""
        tests = self._tests
        backend = self.member.markers.backend
        scale = self.member.markers.coding.scale  # the sums are of codes, and the effects must be of dosages
        hits = found.records
        null_rss = float(residual @ residual)

        def left(part: slice) -> Named:
            some = hits[part]
            gains = some["c"] ** 2 / some["s"]
            is_checked = np.zeros(len(some), bool)
            if sampled:
                first, stride = sampled
                rows = np.flatnonzero(some["position"] % stride == first)
                is_checked[rows] = tests.f_values(gains[rows], null_rss) >= least_f(CHECKED_P, self.df)
            return {"rss": null_rss - gains, "is_checked": is_checked}

        def effects(part: slice) -> Named:
            c = hits["c"][part]
            s = hits["s"][part]
            se = np.sqrt(rss[part] / self.df / s) / scale
            return {"f": c**2 / s / rss[part] * self.df, "beta": c / s / scale, "se": se}

        rss, is_checked = in_stretches(backend, left, len(hits)).values()
        for row in np.flatnonzero(rss < _NEARLY_NONE * null_rss):  # where that difference has lost its digits
            rss[row] = max(tests.rss_given(hits["position"][row], residual), PERFECT * null_rss)
        tests.refit(hits, rss)
        f, beta, se = in_stretches(backend, effects, len(hits)).values()
        f_of_p = self._calibration.of_hits(self.member, residual, hits, f)

        sample = tests.f_values(found.sample, null_rss)
        if sampled:
            checked = f_of_p[is_checked]
            sample = np.append(np.sort(sample)[: len(sample) - len(checked)], checked)
        return TestedSlice(
            hits["position"], hits["mean"], beta, se, f, f_of_p, tests.are_exact(hits["position"]), sample
        )
