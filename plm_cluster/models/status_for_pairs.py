"""The model of a status as the tests of pairs take it."""

from dataclasses import dataclass, replace
from typing import Self

from ..stats.logistic_fit import LogisticFit
from .base import Variances
from .linear import LeastSquares
from .logistic import LogisticModel


@dataclass(frozen=True)
class StatusForPairs(LeastSquares):
    """Its fits are by least squares, and only say which columns a pair's own logistic fit has beside the pair."""

    logistic: LogisticModel
    mixed: LogisticFit | None = None  # once it is estimated, if the samples are related and that shows in the status

    @classmethod
    def of(cls, model: LogisticModel) -> Self:
        fields = model.design, model.source, model.conditioned, model.max_missing, model.min_maf
        return cls(*fields, model, min_mac=model.min_mac)

    @property
    def allows_for_relatedness(self) -> bool:  # type: ignore[override]
        return self.logistic.allows_for_relatedness

    def estimated_for_pairs(self, known: Variances | None = None) -> Self:
        """The fit is always made afresh at the estimated τ, so that a job that knows τ gets the same digits."""
        if not self.allows_for_relatedness:
            return self
        model = replace(self.logistic, conditioned=self.conditioned).estimated_for_pairs(known)
        fit = model.refitted([], model.variances).fit()
        return replace(self, variances=model.variances, mixed=fit if fit.genetic else None)
