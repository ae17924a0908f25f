"""The mixed model with no matrix, for samples that are too many for one. `mixed.py` gives the model.

REML and whitening iterate on products with the kinship, which all the ranks make together. So its fits are collective.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Self

import numpy as np

from ..engine.marker_tests import MarkerTests
from ..engine.probed_gains import ProbedGains
from ..engine.probed_tests import ProbedTests
from ..engine.sweep import Sweeper
from ..stats.iterated_covariance import IteratedCovariance
from ..stats.least_squares import LinearFit
from ..stats.probed_reml import ProbedLikelihood
from .base import Scores, Variances, nothing_left
from .iterative_search import ProbedScores
from .linear import LeastSquares
from .resident_kinship import KinshipAmong, ResidentKinship


@dataclass(frozen=True)
class IterativeModel(LeastSquares):
    """Until it is `estimated`, its fits are those of least squares."""

    kinship: ResidentKinship
    among: KinshipAmong | None = field(default=None, kw_only=True)
    covariance: IteratedCovariance | None = field(default=None, kw_only=True)
    likelihood: Callable[[], ProbedLikelihood] | None = field(default=None, kw_only=True)  # for the root alone

    shares_passes = False  # each holds its own probes, and gives the pass a column for every one
    fits_are_collective = True
    draws_permutations = True
    allows_for_relatedness = True
    unexplained = "variance that kinship leaves"

    def estimated(self, without: str | None = None) -> Self:
        among = self.kinship.among(self.design, without)
        likelihood = cache(partial(ProbedLikelihood, among.products, self.fit(), among.mean_diagonal))
        model = replace(self, among=among, likelihood=likelihood).refitted([])
        if not model.variances:
            raise nothing_left(self.design.trait, is_mixed=True)
        return model

    def refitted(self, markers: Sequence[int], known: Variances | None = None) -> Self:
        """A fit that leaves nothing to estimate them from keeps the variances that it has."""
        assert self.among

        def by_reml() -> Variances | None:
            assert self.likelihood
            fit = replace(self, covariance=None).fit(markers)
            if fit.is_perfect or fit.df_resid < 2:
                return None
            vg, ve, heritability = self.likelihood().components(fit)
            return Variances(vg=vg, ve=ve, heritability=heritability)

        variances = known or self.among.products.led(by_reml)
        if not variances:
            return self
        return replace(self, covariance=self.among.covariance(variances["vg"] / variances["ve"]), variances=variances)

    def drawn(self, counts: np.ndarray) -> Self:
        assert self.among and self.covariance
        model = super().drawn(counts)
        among = self.among.drawn(model.design.analysed)
        return replace(model, among=among, covariance=among.covariance(self.covariance.ratio), likelihood=None)

    def null_fit(self) -> LinearFit:
        return self.design.fit(self.covariance)

    def fit(self, markers: Iterable[int] = ()) -> LinearFit:
        """The markers are whitened together, since they then share the solver's passes."""
        fit = self.null_fit()
        for indices in (self.conditioned, list(markers)):
            if indices:
                distinct, places = np.unique(indices, return_inverse=True)
                fit.extend(self.columns(fit, distinct)[places])
        return fit

    def residuals(self, fit: LinearFit) -> np.ndarray:
        """A fit's residual is whitened, which this undoes."""
        return self.covariance.unwhitened(fit.residual) if self.covariance else fit.residual

    def scores(self, fit: LinearFit, sweeper: Sweeper) -> Scores:
        return ProbedScores(ProbedTests(self._gains(fit, sweeper)))

    def marker_tests(self, fit: LinearFit, sweeper: Sweeper) -> MarkerTests:
        return ProbedTests(self._gains(fit, sweeper), self.likelihood if self.refits_variances else None)

    def _gains(self, fit: LinearFit, sweeper: Sweeper) -> ProbedGains:
        return ProbedGains(sweeper.member(self.design.analysed, self.filters), fit, self.kinship.comm)
