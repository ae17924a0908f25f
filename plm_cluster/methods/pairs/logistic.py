"""The logistic test of cases and controls."""

from collections.abc import Sequence

import numpy as np

from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Columns, TraitKind, shuffled
from ...stats.distributions import chi2_neg_log10_ps
from ...stats.least_squares import LinearFit
from ...stats.logistic import fit_product
from ...stats.pair_fits import PairFits
from .linear import Linear
from .regression import LogisticFits, each_in_its_model

_LARGEST_LOG_ODDS = 700  # whose exponential still fits in a float64


class Logistic(Linear):
    """The product term of logit P(case) = model + b1 a + b2 b + beta ab, over the samples called at both markers:

        Wald = (beta / se)², a chi-square with 1 df.

    A scan ranks pairs by a score test: the `Linear` test of what the covariates' logistic fit leaves of the status.
    `statuses` is traits x samples, with 1 for a case and 0 for a control.
    """

    label = "Wald"
    takes = TraitKind.STATUS
    imputes = False
    extra_columns = dict.fromkeys(("odds_ratio", "lrt", "p_lrt", "neg_log10_p_lrt"), "float64")
    trait = staticmethod(shuffled)

    def __init__(self, setting: PairSetting, null_fit: LinearFit, statuses: np.ndarray) -> None:
        self._fits = [LogisticFits(setting, null_fit, status) for status in statuses]
        residuals = np.array([fits.covariates.residual for fits in self._fits])
        super().__init__(setting, null_fit, null_fit.project(residuals).rest)

    @property
    def why_approximate(self) -> str:
        return "The screen is a score test, which only approximates the Wald test."

    @property
    def n_candidates(self) -> int:
        """There are fewer with covariates, since a fit then takes a millisecond or more."""
        return 5 if self.null_fit.rank > 1 else super().n_candidates

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        beta, se, _ = self._fits[trait].each(fit_product, first, second)
        return _wald_tests(beta, se)

    def fit_each(self, models: Sequence[LinearFit], first: np.ndarray, second: np.ndarray) -> PairFits:
        beta, se, _ = each_in_its_model(fit_product, self.setting, models, first, second)
        return _wald_tests(beta, se)

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        beta, se, ratio = self._fits[0].products(first, second)
        scores = chi2_neg_log10_ps(ratio, 1)
        return {
            "beta": beta,
            "se": se,
            "odds_ratio": np.exp(beta.clip(None, _LARGEST_LOG_ODDS)),
            "lrt": ratio,
            "p_lrt": 10.0**-scores,
            "neg_log10_p_lrt": scores,
        }


def _wald_tests(beta: np.ndarray, se: np.ndarray) -> PairFits:
    wald = (beta / se) ** 2
    df = np.isfinite(beta).astype(int)
    return PairFits(wald, df, np.zeros_like(df), chi2_neg_log10_ps(wald, 1), beta, se)
