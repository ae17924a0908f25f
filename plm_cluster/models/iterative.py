"""The mixed model with no matrix, for samples that are too many for one. `mixed.py` gives the model.

REML and whitening iterate on products with the kinship, which all the ranks make together. So its fits are collective.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Self, TypeVar

import numpy as np

from ..engine.marker_tests import MarkerTests
from ..engine.probed_gains import ProbedGains
from ..engine.probed_tests import ProbedTests
from ..engine.sweep import Sweeper
from ..stats.least_squares import LinearFit
from ..stats.probed_covariance import ProbedCovariance
from ..stats.probed_reml import ProbedLikelihood
from ..stats.reml import Components
from .base import Scores
from .iterative_search import ProbedScores
from .related import RelatedModel
from .resident_kinship import KinshipAmong, ResidentKinship

T = TypeVar("T")


@dataclass(frozen=True)
class IterativeModel(RelatedModel):
    kinship: ResidentKinship
    among: KinshipAmong | None = field(default=None, kw_only=True)
    covariance: ProbedCovariance | None = field(default=None, kw_only=True)
    likelihood: Callable[[], ProbedLikelihood] | None = field(default=None, kw_only=True)  # for the root alone

    shares_passes = False  # each holds its own probes, and gives the pass a column for every one
    fits_are_collective = True
    draws_permutations = True

    @property
    def solves_by_iterating(self) -> bool:
        return True

    def drawn(self, counts: np.ndarray) -> Self:
        assert self.among and self.covariance
        model = super().drawn(counts)
        among = self.among.drawn(model.design.analysed)
        return replace(model, among=among, covariance=among.covariance(self.covariance.ratio), likelihood=None)

    def scores(self, fit: LinearFit, sweeper: Sweeper) -> Scores:
        return ProbedScores(ProbedTests(self._gains(fit, sweeper)))

    def marker_tests(self, fit: LinearFit, sweeper: Sweeper) -> MarkerTests:
        return ProbedTests(self._gains(fit, sweeper), self.likelihood if self.refits_variances else None)

    def _with_kinship(self, without: str | None) -> Self:
        among = self.kinship.among(self.design, without)
        likelihood = cache(partial(ProbedLikelihood, among.products, self.ordinary_fit(), among.mean_diagonal))
        return replace(self, among=among, likelihood=likelihood, covariance=None)

    def _on_root(self, work: Callable[[], T]) -> T:
        assert self.among
        return self.among.products.led(work)

    def _fit_for_reml(self, markers: Sequence[int] = ()) -> LinearFit:
        return self.ordinary_fit(markers)

    def _components(self, fit: LinearFit) -> Components:
        assert self.likelihood
        return self.likelihood().components(fit)

    def _covariance_at(self, ratio: float) -> ProbedCovariance:
        assert self.among
        return self.covariance.at(ratio) if self.covariance else self.among.covariance(ratio)

    def _gains(self, fit: LinearFit, sweeper: Sweeper) -> ProbedGains:
        return ProbedGains(sweeper.member(self.design.analysed, self.filters), fit, self.kinship.comm)
