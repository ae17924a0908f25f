"""The exact regressions behind the tests of cases and controls, for listed pairs."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Columns
from ...engine.reader import spans
from ...stats import logistic
from ...stats.distributions import chi2_neg_log10_ps
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import cells_of
from ...stats.tables import lacks_rank

REGRESSION_COLUMNS = dict.fromkeys(("p_regression", "neg_log10_p_regression"), "float64")
_MOST_IN_BATCH = 48  # pairs
_MOST_BATCH_VALUES = 1 << 18  # pairs x samples

BatchFit = Callable[[logistic.PairData], tuple[np.ndarray, ...]]  # gives some arrays, with a value for each pair


class LogisticFits:
    """Logistic fits of one status, which is 1 for a case and 0 for a control, on the model's columns and a pair."""

    def __init__(self, setting: PairSetting, null_fit: LinearFit, status: np.ndarray) -> None:
        self._setting = setting
        self._null_fit = null_fit
        self._status = status

    @cached_property
    def covariates(self) -> logistic.Covariates:
        return logistic.fitted_covariates([self._null_fit], self._status)[0]

    def each(self, fit: BatchFit, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """The arrays of `fit`, for all the pairs. With no covariate, the pairs' tables are enough to fit."""
        if self._null_fit.rank == 1 or not len(first):
            tables = self._setting.by_status(first, second, self._status)
            return list(fit(logistic.CellCounts.of(tables)))
        covariates = self.covariates
        batch_size = max(1, min(_MOST_IN_BATCH, _MOST_BATCH_VALUES // self._null_fit.n))

        def fit_batch(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
            return fit(covariates.rows(cells_of(a, b)))

        of_batches = self._setting.over_pairs(fit_batch, first, second, batch_size)
        return [np.concatenate(arrays) for arrays in zip(*of_batches, strict=True)]

    def products(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """The product's beta, se and likelihood ratio. A beta that separation makes infinite is given as NaN."""

        def fit(data: logistic.PairData) -> tuple[np.ndarray, ...]:
            full = logistic.fit_product(data)
            beta = np.where(np.isinf(full.beta), np.nan, full.beta)
            return beta, full.se, logistic.product_ratio(data, full)

        return self.each(fit, first, second)


def each_in_its_model(
    fit: BatchFit, setting: PairSetting, models: Sequence[LinearFit], first: np.ndarray, second: np.ndarray
) -> list[np.ndarray]:
    """The arrays of `fit` for at least one pair, each with the columns of its own model as covariates."""
    cells = np.concatenate(setting.over_pairs(cells_of, first, second, len(first)))
    batch_size = _MOST_BATCH_VALUES // (models[0].n * models[0].rank)
    of_batches = []
    for start, stop in spans(0, len(models), batch_size):
        covariates = logistic.fitted_covariates(models[start:stop], setting.values)
        of_batches.append(fit(logistic.SeparateRows.of(covariates, cells[start:stop])))
    return [np.concatenate(arrays) for arrays in zip(*of_batches, strict=True)]


def regression_columns(setting: PairSetting, null_fit: LinearFit, first: np.ndarray, second: np.ndarray) -> Columns:
    """The product's test in a regression: by its likelihood ratio in a logistic one for a status, or else by F."""
    if setting.is_status:
        beta, se, ratio = LogisticFits(setting, null_fit, setting.values).products(first, second)
        scores = chi2_neg_log10_ps(ratio, 1)
    else:
        beta, se, scores = _linear_products(setting, null_fit, first, second)
    return {"beta": beta, "se": se, "p_regression": 10.0**-scores, "neg_log10_p_regression": scores}


def _linear_products(
    setting: PairSetting, null_fit: LinearFit, first: np.ndarray, second: np.ndarray
) -> list[np.ndarray]:
    """The product's beta, se and -log10 p. They are NaN for a pair whose filled cells cannot show an interaction."""
    fits = setting.product_fits(null_fit, null_fit.residual, first, second)
    everyone = np.ones((1, null_fit.n))
    counts = setting.tables(first, second, everyone)[:, 0]
    is_tested = (fits.df > 0) & ~lacks_rank(counts)
    return [np.where(is_tested, values, np.nan) for values in (fits.beta, fits.se, fits.score)]
