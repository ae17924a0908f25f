"""One trait's pairs in a few numbers, as run.json has them."""

import math
from dataclasses import dataclass
from typing import Any

from ...methods.pairs.residuals import OnResiduals
from ...methods.pairs.sampling import Inflation
from ...methods.pairs.search import PairFindings
from ...models.base import TraitModel


@dataclass(frozen=True)
class PairSummary:
    model: TraitModel
    findings: PairFindings
    inflation: Inflation
    n_markers: int  # that were paired
    markers_left_out: dict[str, int]
    loci_enter: float | None  # the largest p with which a main locus entered, if the run selected those itself
    allows_for_structure: bool  # by a mixed model, or because the genotypes showed that none is needed
    has_local_steps: bool
    has_imputed_dosages: bool

    @property
    def has_long_tails(self) -> bool:
        """Whether the trait's residual was tamed for the screen."""
        statistic = self.findings.statistic
        return isinstance(statistic, OnResiduals) and bool(statistic.is_tamed[0])

    def record(self) -> dict[str, Any]:
        design = self.model.design
        pairs_left_out = dict(self.findings.outcomes)
        n_tested = pairs_left_out.pop("tested")
        status: dict[str, Any] = {}
        if classes := design.classes:
            status = {"case": classes.case, "control": classes.control, "n_cases": int(design.values.sum())}
        return {
            "n": len(design.values),
            **status,
            "markers_tested": self.n_markers,
            "conditioned_on": [index + 1 for index in self.model.conditioned],
            **({"main_loci_enter": self.loci_enter} if self.loci_enter else {}),
            **({"local_steps": True} if self.has_local_steps else {}),
            **({"long_tails": True} if self.has_long_tails else {}),
            **(self.model.variances or {}),
            "pairs_tested": n_tested,
            **self._thresholds(),
            "inflation": None if math.isnan(self.inflation.factor) else self.inflation.factor,
            "inflation_pairs": self.inflation.n_sampled,
            "candidates": self.findings.best.n_candidates,
            "samples_left_out": design.left_out,
            "markers_left_out": self.markers_left_out,
            "pairs_left_out": pairs_left_out,
        }

    def _thresholds(self) -> dict[str, float | None]:
        threshold = self.findings.threshold
        if not self.findings.statistic.has_p:
            return {"bonferroni_p": None, "permutation_p": None, "permutation_stat": threshold}
        return {
            "bonferroni_p": self.findings.bonferroni,
            "permutation_p": None if threshold is None else 10**-threshold,
        }
