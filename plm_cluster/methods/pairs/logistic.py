"""The logistic test of cases and controls."""

from collections.abc import Mapping

import numpy as np

from ...backends.tiles import Screen
from ...engine.pairs.statistic import Adjusts, Columns, Judged, Refits, outcomes_of
from ...stats.distributions import chi2_neg_log10_ps
from ...stats.logistic import wald_within_ratio
from ...stats.pair_fits import PairFits
from .linear import product_terms
from .on_tables import OnTables
from .scales import ChiSquare

_LARGEST_LOG_ODDS = 700  # whose exponential still fits in a float64


class Logistic(ChiSquare, OnTables):
    """The product term of logit P(case) = model + b1 a + b2 b + beta ab, over the samples called at both markers:

        Wald = (beta / se)², a chi-square with 1 df.

    A scan ranks pairs by that test on the nine cells, with the model as one offset for each, or by the likelihood
    ratio there if it is less.
    """

    label = "Wald"
    traits_in_unit = 32
    screen = Screen.LOGISTIC
    screened_statistic = staticmethod(wald_within_ratio)  # the screen bounds the likelihood ratio
    adjusts = Adjusts.TEST
    extra_columns: Mapping[str, str] = dict.fromkeys(("odds_ratio", "lrt", "p_lrt", "neg_log10_p_lrt"), "float64")

    @property
    def screens_model(self) -> bool:
        return self.null_fit.rank > 1 or bool(self.setting.mixed)

    @property
    def why_approximate(self) -> str:
        return "The screen tests only the nine cells, and takes the likelihood ratio where that is less."

    @property
    def n_candidates(self) -> int:
        """There are fewest where each must be fitted with covariates, which takes a millisecond or more."""
        if self.has_quick_fits:
            return 12
        return 5 if self.screens_model else super().n_candidates

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        """The screen has applied every filter, and has left out the pairs whose cells cannot show an interaction."""
        stat = self.screened_cells(hits.sums).in_batches(self.screened_statistic)
        df = np.isfinite(stat).astype(int)
        return Judged(outcomes_of(False, df == 0), stat, df, np.zeros_like(df))

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return product_terms(self.setting.source.coding, a, b)

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        """A separated pair has no Wald test. Unless the run is plain, its likelihood ratio takes that place."""
        beta, se = self.regression.estimates(first, second)
        stat = (beta / se) ** 2
        if self.setting.calibrates:
            separated = np.flatnonzero(np.isinf(beta))
            stat[separated] = self.regression.products(first[separated], second[separated])[2]
            beta[separated] = np.nan  # `details` gives Firth's
        return self.fits(stat)._replace(beta=beta, se=se)

    def rough_fits(self, first: np.ndarray, second: np.ndarray) -> PairFits:
        if not self.has_quick_fits:
            return self.fit(first, second)
        return self.fits(self.regression.quick_product_ratios(first, second))

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        beta, se, ratio = self.regression.reported_products(first, second)
        scores = chi2_neg_log10_ps(ratio, 1)
        return {
            "beta": beta,
            "se": se,
            "odds_ratio": np.exp(beta.clip(None, _LARGEST_LOG_ODDS)),
            "lrt": ratio,
            "p_lrt": 10.0**-scores,
            "neg_log10_p_lrt": scores,
        }
