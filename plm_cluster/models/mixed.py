"""The mixed model: y = Xb + x beta + g + e, where g has the covariance vg K and e has ve I.

The two variances are estimated once for each trait, by REML, and then held. What remains is generalised least squares,
which is least squares on columns that are whitened as they enter the fit.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from ..stats.basis import Covariance
from ..stats.least_squares import LinearFit
from .base import Variances, nothing_left
from .linear import LeastSquares
from .relatedness import Relatedness


@dataclass(frozen=True)
class MixedModel(LeastSquares):
    """Until it is `estimated`, its fits are those of least squares."""

    relatedness: Relatedness
    covariance: Covariance | None = field(default=None, kw_only=True)
    refits_variances: bool = field(default=False, kw_only=True)  # as markers are fitted, and not only at the start

    shares_passes = False  # each holds its own eigenvectors, and gives the pass a column for every one
    allows_for_relatedness = True
    unexplained = "variance that kinship leaves"

    def estimated(self, without: str | None = None) -> Self:
        from ..stats.reml import fit_reml  # SciPy's solvers are slow to import

        def by_reml() -> tuple[Variances, np.ndarray]:
            no_covariance = Covariance(spectrum.vectors[:0], np.empty(0))
            fit = replace(self, covariance=no_covariance).fit()
            if fit.is_perfect or fit.df_resid < 2:
                raise nothing_left(self.design.trait)
            (vg, ve, heritability), covariance = fit_reml(fit, spectrum)
            return Variances(vg=vg, ve=ve, heritability=heritability), covariance.excess

        with threadpool_limits(self.relatedness.threads, "blas"):
            spectrum = self.relatedness.spectrum(self.design, without)
            variances, excess = self.relatedness.comm.on_root(by_reml)
        return replace(self, covariance=Covariance(spectrum.vectors[: len(excess)], excess), variances=variances)

    def null_fit(self) -> LinearFit:
        return self.design.fit(self.covariance)

    def residuals(self, fit: LinearFit) -> np.ndarray:
        """A fit's residual is whitened, which this undoes."""
        return self.covariance.power(fit.residual, 0.5) if self.covariance else fit.residual
