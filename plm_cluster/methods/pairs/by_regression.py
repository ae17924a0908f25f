"""`hsic` and `correlation` as they run by default: screened, tested and ranked by the regression on the product ab.

Their own Z is no standard normal under LD, with rare alleles or with few cases. It stays in the table as `stat`, and
its p as the nominal one.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from ...engine.pairs.statistic import Columns, Statistic, TraitKind
from ...stats.least_squares import LinearFit
from ...stats.logistic import product_ratio_alone
from ...stats.pair_fits import PairFits
from ...stats.saddlepoint import normal_scores
from ...stats.tables import correlation_deviates, correlations
from .contingency import Correlation
from .hsic import Hsic, hsic_deviates
from .linear import Linear
from .logistic import Logistic
from .mixed import Mixed


class _WithZ(Statistic):
    """It comes before a regression's test among a class's bases."""

    label = "Z"
    imputes = False

    @abstractmethod
    def deviates(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The Z of some pairs, for the trait itself."""

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        deviates = self.deviates(first, second)
        nominal = normal_scores(deviates)
        scores = self.fit(first, second).score
        return super().details(first, second) | {
            "stat": deviates,
            "p_nominal": 10.0**-nominal,
            "neg_log10_p_nominal": nominal,
            "p_regression": 10.0**-scores,
            "neg_log10_p_regression": scores,
        }

    def shown_stats(
        self, models: Sequence[LinearFit], first: np.ndarray, second: np.ndarray, fits: PairFits
    ) -> np.ndarray:
        deviates = [self.in_model(model).deviates(first[[at]], second[[at]]) for at, model in enumerate(models)]
        return np.concatenate(deviates)


class _WithHsic(_WithZ):
    takes = TraitKind.EITHER
    extra_columns: Mapping[str, str] = Hsic.extra_columns

    def deviates(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return hsic_deviates(self.setting, self.null_fit.residual, first, second)


class _ByRatio(Logistic):
    """The logistic regression's test is its likelihood ratio."""

    screened_statistic = staticmethod(product_ratio_alone)

    @property
    def why_approximate(self) -> str:
        return "The screen takes the model as one offset for each cell." if self.screens_model else ""

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        beta, se, ratio = self.regression.products(first, second)
        return self.fits(ratio)._replace(beta=np.where(np.isinf(beta), np.nan, beta), se=se)


class LinearHsic(_WithHsic, Linear):
    pass


class MixedHsic(_WithHsic, Mixed):
    pass


class LogisticHsic(_WithHsic, _ByRatio):
    pass


class LogisticCorrelation(_WithZ, _ByRatio):
    extra_columns = Correlation.extra_columns

    def deviates(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return correlation_deviates(self.tables(first, second))

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        r_cases, r_controls = correlations(self.tables(first, second)).T
        return super().details(first, second) | {"r_cases": r_cases, "r_controls": r_controls}
