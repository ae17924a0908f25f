"""The logistic test of cases and controls."""

from collections.abc import Sequence

import numpy as np

from ...backends.tiles import Screen
from ...engine.pairs.statistic import Adjusts, Columns, Judged, Refits, outcomes_of
from ...stats.distributions import chi2_neg_log10_ps
from ...stats.least_squares import LinearFit
from ...stats.logistic import fit_product, product_ratio_alone
from ...stats.pair_fits import PairFits
from .linear import product_terms
from .on_tables import OnTables
from .regression import each_in_its_model
from .scales import ChiSquare

_LARGEST_LOG_ODDS = 700  # whose exponential still fits in a float64


class Logistic(ChiSquare, OnTables):
    """The product term of logit P(case) = model + b1 a + b2 b + beta ab, over the samples called at both markers:

        Wald = (beta / se)², a chi-square with 1 df.

    A scan ranks pairs by the product's likelihood ratio on the nine cells, with the model as one offset for each.
    """

    label = "Wald"
    screen = Screen.LOGISTIC
    adjusts = Adjusts.TEST
    extra_columns = dict.fromkeys(("odds_ratio", "lrt", "p_lrt", "neg_log10_p_lrt"), "float64")

    @property
    def screens_model(self) -> bool:
        return self.null_fit.rank > 1

    @property
    def why_approximate(self) -> str:
        return "The screen is a likelihood ratio on the nine cells, which only approximates the Wald test."

    @property
    def n_candidates(self) -> int:
        """There are fewer with covariates, since a fit then takes a millisecond or more."""
        return 5 if self.null_fit.rank > 1 else super().n_candidates

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        """The screen has applied every filter, and has left out the pairs whose cells cannot show an interaction."""
        ratio = self.screened_cells(hits).in_batches(product_ratio_alone)
        df = np.isfinite(ratio).astype(int)
        return Judged(outcomes_of(False, df == 0), ratio, df, np.zeros_like(df))

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return product_terms(self.setting.source.coding, a, b)

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        beta, se, _ = self.regression.each(fit_product, first, second)
        return _wald_tests(beta, se)

    def fit_each(self, models: Sequence[LinearFit], first: np.ndarray, second: np.ndarray) -> PairFits:
        beta, se, _ = each_in_its_model(fit_product, self.setting, models, first, second)
        return _wald_tests(beta, se)

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        beta, se, ratio = self.regression.products(first, second)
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
