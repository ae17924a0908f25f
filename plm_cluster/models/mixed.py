"""The mixed model: y = Xb + x beta + g + e, where g has the covariance vg K and e has ve I.

The two variances are estimated by REML. Given those, what remains is generalised least squares, which is least squares
on columns that are whitened as they enter the fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from ..stats.basis import Covariance
from ..stats.least_squares import LinearFit
from ..stats.reml import Spectrum, fit_reml
from .base import Variances, nothing_left
from .linear import LeastSquares
from .relatedness import Relatedness


@dataclass(frozen=True)
class MixedModel(LeastSquares):
    """Until it is `estimated`, its fits are those of least squares."""

    relatedness: Relatedness
    covariance: Covariance | None = field(default=None, kw_only=True)
    spectrum: Spectrum | None = field(default=None, kw_only=True)

    shares_passes = False  # each holds its own eigenvectors, and gives the pass a column for every one
    allows_for_relatedness = True
    unexplained = "variance that kinship leaves"

    def estimated(self, without: str | None = None) -> Self:
        with threadpool_limits(self.relatedness.threads, "blas"):
            spectrum = self.relatedness.spectrum(self.design, without)
        model = replace(self, spectrum=spectrum).refitted([])
        if not model.variances:
            raise nothing_left(self.design.trait)
        return model

    def refitted(self, markers: Sequence[int], known: Variances | None = None) -> Self:
        """A fit that leaves nothing to estimate them from keeps the variances that it has."""
        spectrum = self.spectrum
        assert spectrum

        def by_reml() -> Variances | None:
            no_covariance = Covariance(spectrum.vectors[:0], np.empty(0))
            fit = replace(self, covariance=no_covariance).fit(markers)
            if fit.is_perfect or fit.df_resid < 2:
                return None
            (vg, ve, heritability), _ = fit_reml(fit, spectrum)
            return Variances(vg=vg, ve=ve, heritability=heritability)

        variances = known or self.relatedness.comm.on_root(by_reml)
        if not variances:
            return self
        excess = variances["vg"] / variances["ve"] * spectrum.values
        return replace(self, covariance=Covariance(spectrum.vectors, excess), variances=variances)

    def null_fit(self) -> LinearFit:
        return self.design.fit(self.covariance)

    def residuals(self, fit: LinearFit) -> np.ndarray:
        """A fit's residual is whitened, which this undoes."""
        return self.covariance.power(fit.residual, 0.5) if self.covariance else fit.residual
