"""Marker x environment, on a trait's value for each line in each environment. `stats/environments.py` has the model.

The design has a row for each value, so a line counts once for each of its environments. Given the covariances, what
remains is generalised least squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..comm import Comm
from ..engine.plan import COLUMNS_PER_PASS
from ..engine.sweep import Sweeper
from ..engine.term_gains import TermGains
from ..errors import InputError
from ..stats.algebra import NUMPY
from ..stats.environment_reml import EnvironmentLikelihood
from ..stats.environments import Covariances, EnvironmentCovariance, Layout, line_roots, relative_to
from ..stats.least_squares import PERFECT, LinearFit
from ..stats.spectrum import Spectrum
from .base import EnvironmentRecord, ModelRecord, Variances
from .design import Design, nothing_left
from .relatedness import Relatedness
from .terms import TermModel, screen_if_large

_MATRICES = 6  # of values x values, while the covariances are estimated with a kinship
_COPIES_IN_REML = 4  # of a row for each entry of the covariances


@dataclass(frozen=True)
class EnvironmentModel(TermModel):
    """`of_lines` is the design with one value for each line. Until it is `estimated`, its fits are by least squares."""

    layout: Layout = field(kw_only=True)
    of_lines: Design = field(kw_only=True)
    comm: Comm = field(kw_only=True)
    relatedness: Relatedness | None = field(default=None, kw_only=True)
    kinship: np.ndarray | None = field(default=None, kw_only=True)  # of the lines
    covariances: Covariances | None = field(default=None, kw_only=True)
    covariance: EnvironmentCovariance | None = field(default=None, kw_only=True)

    shares_fit = False  # each trait has its own covariances
    shares_passes = False
    draws_permutations = True
    allows_for_relatedness = True  # that of a line's own values, at least
    copies_of_columns = 8
    unexplained = "variance of the uncorrelated values"

    def estimated(self, without: str | None = None) -> Self:
        model = self
        if self.relatedness:
            spectrum = self.relatedness.spectrum(self.of_lines, without)
            kinship = spectrum.algebra.to_host(spectrum.matrix(np.arange(len(self.of_lines.values))))
            model = replace(self, kinship=kinship)
        model = model.refitted([])
        if not model.covariances:
            raise nothing_left(self.design.trait)
        return model

    def refitted(self, markers: Sequence[int], known: Variances | None = None) -> Self:
        """A fit that leaves nothing to estimate the covariances from keeps those that it has."""
        covariances = self.comm.on_root(lambda: self._by_reml(markers))
        if not covariances:
            return self
        roots = line_roots(self.layout, covariances.residual)
        covariance = EnvironmentCovariance(roots, self._spectrum(covariances))
        return replace(self, covariances=covariances, covariance=covariance, variances=self._on_average(covariances))

    def null_fit(self) -> LinearFit:
        return self.design.fit(self.covariance)

    def record(self) -> ModelRecord:
        record = super().record()
        if self.covariances:
            residual, genetic = self.covariances
            total = residual if genetic is None else residual + self._mean_diagonal * genetic
            sds = np.sqrt(total.diagonal())
            record["environments"] = EnvironmentRecord(
                levels=self.marker_terms.names,
                n=self.layout.has_value.sum(axis=0).tolist(),
                variances=total.diagonal().tolist(),
                correlations=(total / np.outer(sds, sds)).tolist(),
            )
            if genetic is not None:
                record["environments"]["heritabilities"] = (1 - residual.diagonal() / total.diagonal()).tolist()
        return record

    def bytes_for_samples(self, n_steps: int) -> int:
        n_values = len(self.design.values)
        width = len(self.levels)
        n_rows = self.copies_of_columns * sum(self.widths(n_steps)) + _COPIES_IN_REML * (width**2 + COLUMNS_PER_PASS)
        if self.relatedness:
            n_rows += _MATRICES * n_values
        return 8 * n_values * n_rows

    def _term_gains(self, fit: LinearFit, sweeper: Sweeper) -> TermGains:
        gains = super()._term_gains(fit, sweeper)
        if self.covariance and self.covariance.kinship:
            screen_if_large(gains, self.covariance.kinship.spectrum, self.comm)
        return gains

    @property
    def _mean_diagonal(self) -> float:
        assert self.kinship is not None
        return float(self.kinship.diagonal().mean())

    def _by_reml(self, markers: Sequence[int]) -> Covariances | None:
        fit = replace(self, covariance=None).fit(markers)
        environments = self.layout.environments
        freedom = np.bincount(environments, 1 - fit.leverages())
        is_empty = (freedom < 1.5) | (np.bincount(environments, fit.residual**2) <= PERFECT * fit.tss)
        if is_empty.any() and not markers:
            raise InputError(
                f"The fixed effects leave nothing of {self.design.trait} to explain in "
                f"{self.levels[is_empty.argmax()]}. Use fewer, or delete that environment's rows."
            )
        if is_empty.any():
            return None
        algebra = self.relatedness.backend if self.relatedness else NUMPY
        fixed = fit.in_samples(np.eye(fit.rank))
        return EnvironmentLikelihood(self.layout, fixed, fit.residual, self.kinship, algebra).covariances()

    def _spectrum(self, covariances: Covariances) -> Spectrum | None:
        """Collective. That of the genetic term, as `EnvironmentCovariance` takes it."""
        if not self.relatedness:
            return None
        backend = self.relatedness.backend

        def decomposed() -> Spectrum:
            assert covariances.genetic is not None and self.kinship is not None
            roots = line_roots(self.layout, covariances.residual)
            matrix = relative_to(roots, self.layout.product(covariances.genetic, self.kinship))
            return Spectrum.of_centred(backend.to_backend(matrix), backend)

        spectrum = self.relatedness.from_root(decomposed)
        return spectrum if len(spectrum.values) else None

    def _on_average(self, covariances: Covariances) -> Variances | None:
        """The means over the environments, if there is a kinship."""
        if covariances.genetic is None:
            return None
        vg = float(covariances.genetic.diagonal().mean())
        ve = float(covariances.residual.diagonal().mean())
        return Variances(vg=vg, ve=ve, heritability=vg * self._mean_diagonal / (vg * self._mean_diagonal + ve))
