"""What the linear mixed models share, with a matrix or without. `mixed.py` gives the model."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np

from ..stats.basis import KinshipCovariance
from ..stats.least_squares import LinearFit
from ..stats.reml import Components
from .base import Variances
from .design import nothing_left
from .linear import LeastSquares

T = TypeVar("T")


@dataclass(frozen=True)
class RelatedModel(LeastSquares):
    """Until it is `estimated`, its fits are those of least squares."""

    covariance: KinshipCovariance | None = field(default=None, kw_only=True)

    shares_fit = False  # each trait has its own variances
    allows_for_relatedness = True
    unexplained = "variance that kinship leaves"

    def estimated(self, without: str | None = None) -> Self:
        model = self._with_kinship(without).refitted([])
        if not model.variances:
            raise nothing_left(self.design.trait, is_mixed=True)
        return model

    def refitted(self, markers: Sequence[int], known: Variances | None = None) -> Self:
        """A fit that leaves nothing to estimate them from keeps the variances that it has."""

        def by_reml() -> Variances | None:
            fit = self._fit_for_reml(markers)
            if fit.is_perfect or fit.df_resid < 2:
                return None
            vg, ve, heritability = self._components(fit)
            return Variances(vg=vg, ve=ve, heritability=heritability)

        variances = known or self._on_root(by_reml)
        if not variances:
            return self
        return replace(self, covariance=self._covariance_at(variances["vg"] / variances["ve"]), variances=variances)

    def null_fit(self) -> LinearFit:
        return self.design.fit(self.covariance)

    def fit(self, markers: Iterable[int] = ()) -> LinearFit:
        """The markers are whitened together, since they then share the eigenvectors or the solver's passes."""
        fit = self.null_fit()
        return self._extended(fit, markers, partial(self.columns, fit))

    def residuals(self, fit: LinearFit) -> np.ndarray:
        """A fit's residual is whitened, which this undoes."""
        return self.covariance.unwhitened(fit.residual) if self.covariance else fit.residual

    @abstractmethod
    def _with_kinship(self, without: str | None) -> Self:
        """Collective. The model with its kinship, and as yet no variances."""

    @abstractmethod
    def _on_root(self, work: Callable[[], T]) -> T:
        """Collective. The root does work that may need the kinship, and all get its result."""

    @abstractmethod
    def _fit_for_reml(self, markers: Sequence[int] = ()) -> LinearFit:
        """With no covariance, as `_components` takes it."""

    @abstractmethod
    def _components(self, fit: LinearFit) -> Components:
        """On the root, by REML."""

    @abstractmethod
    def _covariance_at(self, ratio: float) -> KinshipCovariance:
        """I + ratio K."""
