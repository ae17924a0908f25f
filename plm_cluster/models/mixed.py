"""The mixed model: y = Xb + x beta + g + e, where g has the covariance vg K and e has ve I.

The two variances are estimated once for each trait, by REML, and then held. What remains is generalised least squares,
which is least squares on columns that are whitened as they enter the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from threadpoolctl import threadpool_limits

from ..comm import Comm
from ..errors import InputError, count
from ..stats.basis import Covariance
from ..stats.least_squares import LinearFit
from .base import Variances, nothing_left
from .design import Design
from .linear import LeastSquares

if TYPE_CHECKING:
    from ..stats.reml import Spectrum

MatrixAmong = Callable[[np.ndarray, str | None], np.ndarray]  # from flags of samples, and a chromosome to leave out


class Relatedness:
    """The relationship matrix K, which only the root holds, and its eigenvectors among the samples last asked for."""

    def __init__(self, name: str, matrix_among: MatrixAmong | None, comm: Comm, threads: int) -> None:
        self.comm = comm
        self.threads = threads
        self._name = name
        self._matrix_among = matrix_among
        self._spectra: dict[tuple[str | None, bytes], Spectrum] = {}

    def spectrum(self, design: Design, without: str | None) -> "Spectrum":
        """Collective. Traits with the same samples share it."""
        key = without, design.analysed.tobytes()
        if key not in self._spectra:
            self._spectra.clear()  # first, since each takes samples x samples of memory
            self._spectra[key] = self.comm.on_root(lambda: self._decomposed(design, without))
        return self._spectra[key]

    def _decomposed(self, design: Design, without: str | None) -> "Spectrum":
        from ..stats.reml import Spectrum

        assert self._matrix_among
        spectrum = Spectrum.of(self._matrix_among(design.analysed, without))
        if spectrum.lowest < -0.01 or not len(spectrum.values):
            raise InputError(
                f"Among the {count(len(design.values), 'sample')} of {design.trait}, {self._name} is no "
                "covariance: it is constant, or has large negative eigenvalues. Make one with `plm kinship`."
            )
        return spectrum


@dataclass(frozen=True)
class MixedModel(LeastSquares):
    """Until it is `estimated`, its fits are those of least squares."""

    relatedness: Relatedness
    covariance: Covariance | None = field(default=None, kw_only=True)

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
