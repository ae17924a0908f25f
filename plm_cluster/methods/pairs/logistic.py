"""The logistic test: the product term of logit P(case) ~ model + a + b + ab, over the samples called at both markers.

A scan ranks pairs by a score test: the linear test of what the covariates' own logistic fit leaves of the status.
"""

import numpy as np

from ...engine.pairs.setting import Setting
from ...engine.pairs.statistic import Columns, Trait, shuffled
from ...stats.distributions import chi2_neg_log10_ps
from ...stats.logistic import fit_product
from ...stats.model import Model
from ...stats.pair_fits import PairFits
from .linear import Linear
from .regression import LogisticFits


class Logistic(Linear):
    label, takes, imputes = "Wald", Trait.STATUS, False
    own_columns = dict.fromkeys(("odds_ratio", "lrt", "p_lrt", "neg_log10_p_lrt"), "float64")
    trait = staticmethod(shuffled)

    def __init__(self, setting: Setting, model: Model, statuses: np.ndarray) -> None:
        self._fits = [LogisticFits(setting, model, status) for status in statuses]
        super().__init__(setting, model, model.project(np.array([own.covariates.residual for own in self._fits])).rest)

    @property
    def doubt(self) -> str:
        return "The screen is a score test, which only approximates the Wald test."

    @property
    def n_candidates(self) -> int:
        """A fit with covariates takes a millisecond or more."""
        return 5 if self.model.rank > 1 else super().n_candidates

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        beta, se, _ = self._fits[trait].each(fit_product, first, second)
        wald, df = (beta / se) ** 2, np.isfinite(beta).astype(int)
        return PairFits(wald, df, 0 * df, chi2_neg_log10_ps(wald, 1), beta, se)

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        beta, se, ratio = self._fits[0].products(first, second)
        scores = chi2_neg_log10_ps(ratio, 1)
        own = {"beta": beta, "se": se, "odds_ratio": np.exp(beta.clip(None, 700)), "lrt": ratio}
        return own | {"p_lrt": 10.0**-scores, "neg_log10_p_lrt": scores}
