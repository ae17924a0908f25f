"""The exact regressions behind the tests of cases and controls, for listed pairs."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ... import stopping
from ...engine.pairs.setting import FEW_PAIRS, PairSetting
from ...engine.pairs.statistic import Columns
from ...engine.reader import spans
from ...stats import logistic
from ...stats.covariate_rows import Covariates, SeparateRows
from ...stats.distributions import chi2_neg_log10_ps
from ...stats.firth_pairs import FirthProducts
from ...stats.held_pair_data import HeldCovariates
from ...stats.least_squares import LinearFit
from ...stats.pair_data import CellCounts, PairData
from ...stats.pair_fits import cells_of
from ...stats.quick_ratios import quick_ratios, summed_rows
from ...stats.status_pairs import expected_ratios, product_tail_scores
from ...stats.tables import lacks_rank

REGRESSION_COLUMNS = dict.fromkeys(("p_regression", "neg_log10_p_regression"), "float64")
_MOST_IN_BATCH = 48  # pairs
_MOST_BATCH_VALUES = 1 << 18  # pairs x samples
_HELD_VALUES = 1 << 21  # pairs x samples, in each of the three arrays of a batch on a GPU
_MOST_HELD = 1024  # pairs in such a batch
_MOST_HELD_PRODUCTS = 1 << 23
_MOST_SUMS = 1 << 20  # over cells, at once

BatchFit = Callable[[PairData], tuple[np.ndarray, ...]]  # gives some arrays, with a value for each pair


class LogisticFits:
    """Logistic fits of one status, which is 1 for a case and 0 for a control, on the model's columns and a pair."""

    def __init__(self, setting: PairSetting, null_fit: LinearFit, status: np.ndarray) -> None:
        self._setting = setting
        self._null_fit = null_fit
        self._status = status
        self.offset: np.ndarray | None = None  # each sample's genetic effect, if the model has one

    @cached_property
    def covariates(self) -> Covariates:
        return logistic.fitted_covariates([self._null_fit], self._status)[0]

    @cached_property
    def chances(self) -> np.ndarray:
        """Of each sample's being a case, in the model with no pair."""
        return self.covariates.chances if self._null_fit.rank > 1 else np.full(self._null_fit.n, self._status.mean())

    @property
    def dispersion(self) -> float:
        return self.covariates.working.excess_variance if self._null_fit.rank > 1 else 1.0

    def estimates(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """The product's beta and se. beta is infinite for a separated pair, and NaN for one that has no test."""
        return self._each(logistic.fit_product, first, second)[:2]

    def products(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """The `estimates`, and the product's likelihood ratio."""

        def fit(data: PairData) -> tuple[np.ndarray, ...]:
            full = logistic.fit_product(data)
            return full.beta, full.se, logistic.product_ratio(data, full)

        return self._each(fit, first, second)

    def reported_products(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """As `products`. A separated pair has Firth's beta and se, or in a plain run none."""
        beta, se, ratio = self.products(first, second)
        separated = np.flatnonzero(np.isinf(beta))
        beta[separated] = np.nan
        if self._setting.calibrates and len(separated):
            beta[separated], se[separated] = self._by_firth(first[separated], second[separated])
        return [beta, se, ratio]

    def cell_ratios(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """The likelihood ratio of the nine cells, given both markers' classes, and its df."""
        return self._each(logistic.cells_ratio, first, second)

    def tail_scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The saddlepoint -log10 p of the product's score test."""
        dispersion = self.dispersion
        return self._each(lambda data: (product_tail_scores(data, dispersion),), first, second)[0]

    def expected_cell_ratios(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The means of `cell_ratios`, were there no interaction."""
        mean = self._status.mean()
        share = float((self.chances * (1 - self.chances)).mean() / (mean * (1 - mean)))
        return self.dispersion * self.cells(first, second).in_batches(partial(expected_ratios, share=share))

    def quick_product_ratios(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Estimates of the ratios of `products`, for a small part of their cost."""
        return self._quick(first, second, logistic.product_ratio_alone, logistic.ADDITIVE, logistic.PRODUCT)[0]

    def quick_cell_ratios(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Likewise, of `cell_ratios`."""
        return self._quick(first, second, lambda cells: logistic.cells_ratio(cells)[0], logistic.CLASSES, np.eye(9))

    def _quick(self, first: np.ndarray, second: np.ndarray, *test: Any) -> tuple[np.ndarray, np.ndarray]:
        rows = summed_rows(self.covariates, self._status)
        ratios = np.empty(len(first))
        df = np.empty(len(first), int)
        for start, stop in spans(0, len(first), _MOST_SUMS // (9 * len(rows))):
            sums = self._setting.cell_sums(first[start:stop], second[start:stop], rows)
            ratios[start:stop], df[start:stop] = quick_ratios(sums.reshape(stop - start, -1, 9), *test)
        return ratios, df

    def cells(self, first: np.ndarray, second: np.ndarray) -> CellCounts:
        return CellCounts.of(self._setting.by_status(first, second, self._status))

    def cells_of_samples(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Pairs x samples, for one pair at least."""
        return np.concatenate(self._setting.over_pairs(cells_of, first, second))

    def _each(self, fit: BatchFit, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """The arrays of `fit`, for all the pairs. With no covariate, the pairs' tables are enough to fit."""
        if self._null_fit.rank == 1 or not len(first):
            return list(fit(self.cells(first, second)))
        if self._is_for_gpu(len(first)):
            return self._each_in_backend(fit, first, second)
        covariates = self.covariates
        batch_size = max(1, min(_MOST_IN_BATCH, _MOST_BATCH_VALUES // self._null_fit.n))

        def fit_batch(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
            return fit(covariates.rows(cells_of(a, b)))

        of_batches = self._setting.over_pairs(fit_batch, first, second, batch_size)
        return [np.concatenate(arrays) for arrays in zip(*of_batches, strict=True)]

    def _is_for_gpu(self, n_pairs: int) -> bool:
        """A GPU takes fits that need a row for each sample, if it can hold the products of every two covariates."""
        rank = self._null_fit.rank
        has_room = rank * (rank + 1) // 2 * self._null_fit.n <= _MOST_HELD_PRODUCTS
        return bool(self._setting.backend.device) and n_pairs > FEW_PAIRS and has_room and self.covariates.is_by_sample

    def _each_in_backend(self, fit: BatchFit, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        held = HeldCovariates(self._setting.backend, self.covariates, self._status)
        of_batches = []
        for start, stop in spans(0, len(first), max(min(_HELD_VALUES // self._null_fit.n, _MOST_HELD), 1)):
            stopping.check()
            of_batches.append(fit(held.rows(self.cells_of_samples(first[start:stop], second[start:stop]))))
        return [np.concatenate(arrays) for arrays in zip(*of_batches, strict=True)]

    def _by_firth(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """2 x pairs: the product's beta and se."""
        fits = FirthProducts(self._setting.backend, self._status, self._null_fit, self.offset)
        found = np.empty((2, len(first)))
        for start, stop in spans(0, len(first), max(_MOST_BATCH_VALUES // self._null_fit.n, 1)):
            stopping.check()
            found[:, start:stop] = fits.fit(self.cells_of_samples(first[start:stop], second[start:stop]))
        return found


def each_in_its_model(
    fit: BatchFit, setting: PairSetting, models: Sequence[LinearFit], first: np.ndarray, second: np.ndarray
) -> list[np.ndarray]:
    """The arrays of `fit` for at least one pair, each with the columns of its own model as covariates."""
    cells = np.concatenate(setting.over_pairs(cells_of, first, second, len(first)))
    batch_size = _MOST_BATCH_VALUES // (models[0].n * models[0].rank)
    of_batches = []
    for start, stop in spans(0, len(models), batch_size):
        covariates = logistic.fitted_covariates(models[start:stop], setting.values)
        of_batches.append(fit(SeparateRows.of(covariates, cells[start:stop])))
    return [np.concatenate(arrays) for arrays in zip(*of_batches, strict=True)]


def regression_columns(setting: PairSetting, null_fit: LinearFit, first: np.ndarray, second: np.ndarray) -> Columns:
    """The product's test in a regression: by its likelihood ratio in a logistic one for a status, or else by F."""
    if setting.is_status:
        beta, se, ratio = LogisticFits(setting, null_fit, setting.values).reported_products(first, second)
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
