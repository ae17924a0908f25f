"""The models of --coding and --interact, in which a marker has several columns. `stats/marker_terms.py` gives those."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Self

import numpy as np

from ..comm import Comm
from ..engine.sweep import Sweeper
from ..engine.term_gains import TermGains, bytes_per_marker
from ..stats.distributions import f_neg_log10_p
from ..stats.least_squares import ALIASED, LinearFit
from ..stats.marker_terms import LevelSlopes, MarkerTerms
from ..stats.saddlepoint import CHECKED_SCORE
from ..stats.spectrum import Covariance, Spectrum
from ..stats.spread import covariate_classes
from ..stats.summary import TermFit, fit_terms, unique_directions
from ..stats.two_kinships import TwoKinships
from . import mixed
from .base import ModelRecord, Scores
from .calibration import Calibration
from .linear import LinearModel
from .scan_tests import ScanTests
from .term_scan import TermScanTests
from .term_search import TermScores
from .term_tests import Refitter


@dataclass(frozen=True)
class TermModel(LinearModel):
    """By least squares. The markers that it is conditioned on have all their columns too."""

    marker_terms: MarkerTerms = field(kw_only=True)

    @property
    def levels(self) -> list[str | None]:
        return list(self.marker_terms.names)

    def columns(self, fit: LinearFit, indices: np.ndarray) -> np.ndarray:
        return self.marker_terms.columns(self.codes(indices), self.source.coding).reshape(-1, fit.n)

    def fit(self, markers: Iterable[int] = ()) -> LinearFit:
        """The markers are whitened together."""
        fit = self.null_fit()
        return self._extended(fit, markers, partial(self.columns, fit))

    def terms(self, fit: LinearFit, widths: Sequence[int], first: int) -> list[TermFit]:
        """A marker's test is given the other terms, and also the given sum of its own columns."""
        terms = fit_terms(fit, widths, first)
        given = self.marker_terms.given
        first_marker = max(first, len(self.design.terms))
        if given is None or first_marker == len(widths):
            return terms
        coordinates = np.zeros((sum(widths[first_marker:]), fit.rank))
        for row, column in zip(coordinates, fit.columns[-len(coordinates) :], strict=True):
            row[: len(column.coordinates)] = column.coordinates
        given_sums = given @ coordinates.reshape(-1, len(given), fit.rank)
        own_directions = unique_directions(fit, widths, first_marker)
        of_markers = zip(terms[first_marker - first :], own_directions, given_sums, strict=True)
        return terms[: first_marker - first] + [_beyond_given(fit, *of_marker) for of_marker in of_markers]

    def scores(self, fit: LinearFit, sweeper: Sweeper) -> Scores:
        gains = self._term_gains(fit, sweeper)
        return TermScores(gains, partial(self.columns, fit), self.variance_classes(), self.draws_permutations)

    def scan_tests(self, fit: LinearFit, sweeper: Sweeper) -> ScanTests:
        return TermScanTests(self._term_gains(fit, sweeper), self.variance_classes(), self.draws_permutations)

    def calibration(self, fit: LinearFit, markers: Sequence[int] = ()) -> Calibration:
        return _FinalCalibration(self, fit, [*self.conditioned, *markers]) if self.is_calibrated else Calibration()

    def variance_classes(self) -> list[np.ndarray] | None:
        """As `Refitter` takes them."""
        if not self.is_calibrated:
            return None
        design = self.design
        return [
            *(factor.codes for factor in design.factors.values()),
            *map(covariate_classes, design.covariates.values()),
        ]

    def bytes_per_marker(self) -> int:
        return bytes_per_marker(len(self.levels), may_screen=self.allows_for_relatedness)

    def backend_bytes_per_marker(self) -> int:
        return 8

    def _term_gains(self, fit: LinearFit, sweeper: Sweeper) -> TermGains:
        return TermGains(sweeper.member(self.design.analysed, self.filters), fit, self.marker_terms)


@dataclass(frozen=True)
class MixedTermModel(TermModel, mixed.MixedModel):
    """By generalised least squares. A scan holds the variances of the model without the marker.

    Small loci may act differently in each level of an interaction, which would inflate every marker's test. So if it
    `may_fit_square`, its kinship is (1 - w) K + w K_within, where the second has 0 between the levels. REML gives that
    share w once.
    """

    within_levels: float | None = field(default=None, kw_only=True)  # w

    def record(self) -> ModelRecord:
        record = super().record()
        if self.within_levels is not None:
            record["within_levels"] = self.within_levels
        return record

    def _with_kinship(self, without: str | None) -> Self:
        model = super()._with_kinship(without)
        terms = self.marker_terms
        if not (self.may_fit_square and isinstance(terms, LevelSlopes)):
            return model
        assert model.covariance
        kinships = cache(partial(TwoKinships.of, model.covariance.spectrum, terms.levels))  # only the root makes them

        def by_reml() -> float:
            fit = model._fit_for_reml()
            if fit.is_perfect or fit.df_resid < 2 or not kinships().has_square:
                return 0.0
            vg, vgg, *_ = kinships().components(fit, model._components(fit).heritability)
            return vgg / (vg + vgg) if vgg else 0.0

        share = self._on_root(by_reml)
        if not share:
            return replace(model, within_levels=share)
        spectrum = self.relatedness.from_root(lambda: kinships().spectrum(np.array([1 - share, share])))
        return replace(model, covariance=Covariance(spectrum, 0.0), within_levels=share)

    def _term_gains(self, fit: LinearFit, sweeper: Sweeper) -> TermGains:
        assert self.covariance
        gains = super()._term_gains(fit, sweeper)
        screen_if_large(gains, self.covariance.spectrum, self.relatedness.comm)
        return gains


def screen_if_large(gains: TermGains, spectrum: Spectrum, comm: Comm) -> None:
    """Collective. That does not depend on the ranks or the hardware."""
    markers = gains.member.markers
    n_columns = sum(comm.allgather(len(markers))) * len(gains.terms.names)
    if mixed.is_screened(n_columns, int(np.count_nonzero(gains.member.analysed)), len(spectrum.values)):
        gains.n_leading = mixed.LEADING


def _beyond_given(fit: LinearFit, joint: TermFit, unique: np.ndarray, given_sum: np.ndarray) -> TermFit:
    """A marker's `joint` test, less what its given sum explains. That and its `unique` directions are coordinates."""
    direction = unique @ given_sum
    squares = direction @ direction
    if squares <= ALIASED * (given_sum @ given_sum):
        return joint
    df = joint.df - 1
    if not df:
        return joint._replace(ss=0.0, df=0, f=math.nan, neg_log10_p=math.nan)
    ss = max(joint.ss - float(direction @ unique @ fit.effects) ** 2 / squares, 0.0)
    f = ss / df / max(fit.rss, fit.rss_floor) * fit.df_resid
    return joint._replace(ss=ss, df=df, f=f, neg_log10_p=f_neg_log10_p(f, df, fit.df_resid))


class _FinalCalibration(Calibration):
    """Of the `markers` that a fit has. The search calibrates those that may enter, and so needs none of this."""

    def __init__(self, model: TermModel, fit: LinearFit, markers: list[int]) -> None:
        self._model = model
        self._fit = fit
        self._markers = markers

    def of_terms(self, terms: Sequence[TermFit], widths: Sequence[int]) -> list[float]:
        model = self._model
        scores = super().of_terms(terms, widths)
        if not terms:
            return scores
        classes = model.variance_classes() or []
        own_directions = unique_directions(self._fit, widths, len(widths) - len(terms))
        for place, index in enumerate(self._markers[-len(terms) :]):
            if not scores[place] > CHECKED_SCORE:
                continue
            smaller = self._fit.without(own_directions[place])
            refitter = Refitter(
                smaller, smaller.residual, model.marker_terms, model.source.coding, classes, self._algebra
            )
            codes = model.codes(np.array([index]))
            fits = refitter.fits(codes)
            (nominal,) = fits.tested.scores()
            if nominal <= CHECKED_SCORE:
                continue
            (calibrated,) = refitter.calibrated(refitter.held(codes), fits)
            if calibrated < nominal:
                scores[place] = min(float(calibrated), scores[place])
        return scores
