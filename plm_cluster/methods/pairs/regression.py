"""The exact regressions behind the tests of cases and controls, for listed pairs."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...engine.pairs.setting import Setting
from ...engine.pairs.statistic import Columns
from ...stats import logistic
from ...stats.distributions import chi2_neg_log10_ps
from ...stats.model import Model
from ...stats.pair_fits import PairFits, cells_of, fit_products
from ...stats.tables import lacks_rank

REGRESSION = dict.fromkeys(("p_regression", "neg_log10_p_regression"), "float64")
_BATCH = 48  # pairs
_MOST_BATCH_VALUES = 1 << 18


class LogisticFits:
    """Of one status, which is 1 for a case and 0 for a control."""

    def __init__(self, setting: Setting, model: Model, status: np.ndarray) -> None:
        self._setting, self._model, self._status = setting, model, status

    @cached_property
    def covariates(self) -> logistic.Covariates:
        return logistic.Covariates(self._model, self._status)

    def each(
        self, fit: Callable[[logistic.Rows], tuple[np.ndarray, ...]], first: np.ndarray, second: np.ndarray
    ) -> list[np.ndarray]:
        """With no covariate, the pairs' tables are enough."""
        if self._model.rank == 1 or not len(first):
            return list(fit(logistic.Cells.of(self._setting.by_status(first, second, self._status))))
        given, batch = self.covariates, max(1, min(_BATCH, _MOST_BATCH_VALUES // self._model.n))
        parts = self._setting.over_pairs(lambda a, b: fit(given.rows(cells_of(a, b))), first, second, batch)
        return [np.concatenate(own) for own in zip(*parts, strict=True)]

    def products(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """The product's beta, se and likelihood ratio. A beta that separation makes infinite is not given."""

        def fit(rows: logistic.Rows) -> tuple[np.ndarray, ...]:
            full = logistic.fit_product(rows)
            return np.where(np.isinf(full.beta), np.nan, full.beta), full.se, logistic.product_ratio(rows, full)

        return self.each(fit, first, second)


def regression(setting: Setting, model: Model, first: np.ndarray, second: np.ndarray) -> Columns:
    """The product's test in a logistic regression, by its likelihood ratio, or else in a linear one."""
    if setting.is_status:
        beta, se, ratio = LogisticFits(setting, model, setting.values).products(first, second)
        scores = chi2_neg_log10_ps(ratio, 1)
    else:
        impute = setting.source.coding.impute
        parts = setting.over_pairs(
            lambda a, b: fit_products(model, model.residual, impute(a), impute(b)), first, second
        )
        fits = PairFits.joined(parts)
        is_tested = (fits.df > 0) & ~lacks_rank(setting.tables(first, second, np.ones((1, model.n)))[:, 0])
        beta, se, scores = (np.where(is_tested, own, np.nan) for own in (fits.beta, fits.se, fits.score))
    return {"beta": beta, "se": se, "p_regression": 10.0**-scores, "neg_log10_p_regression": scores}
