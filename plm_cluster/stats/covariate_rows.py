"""The data of a batch of logistic fits of pairs that have covariates. Its arrays are as in `pair_data`."""

import copy
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse, special

from .descent import SETTLED
from .irls import LogOdds, WorkingModel, contrasts_of
from .least_squares import LinearFit
from .pair_data import CellCounts, OnHost, cell_equations, finite_log_odds
from .pair_fits import N_BINS, NOT_CALLED

_CHUNK_VALUES = 1 << 21


class Covariates:
    """A model's columns, and their logistic fit to the samples' status.

    `columns` is rows x the model's rank, and a row is usually a sample. Where the samples have few distinct patterns of
    covariates, as with factors alone, there is instead a row for each cell within each pattern.
    """

    def __init__(self, null_fit: LinearFit, status: np.ndarray) -> None:
        """The fit is only begun here. `fitted_covariates` finishes it."""
        groups = np.arange(len(null_fit.group_sizes))
        of_samples = np.column_stack([null_fit.groups[:, None] == groups, null_fit.vectors.T * null_fit.n**0.5])
        self.columns, self._patterns = _fewest_rows(of_samples)
        self._null_fit = null_fit
        self._status = status
        n_products = null_fit.rank * (null_fit.rank + 1) // 2
        chunk_size = max(_CHUNK_VALUES // n_products, 64)
        self._chunks = [slice(start, start + chunk_size) for start in range(0, len(self.columns), chunk_size)]

        # The fit of the covariates alone begins from each group's log odds.
        self.coefs = np.zeros(null_fit.rank)
        self.coefs[groups] = finite_log_odds(np.bincount(null_fit.groups, status), null_fit.group_sizes)
        self.is_open = np.ones(null_fit.n, bool)

    @property
    def is_by_sample(self) -> bool:
        return self._patterns is None

    def settle(self, coefs: np.ndarray) -> None:
        """Take the coefficients of the finished fit."""
        self.coefs = coefs
        self.chances = self._of_samples(special.expit(self.columns @ coefs))
        self.residual = self._status - self.chances
        # A sample whose status the covariates settle takes no part in a pair's fit.
        self.is_open = np.abs(self.residual) > SETTLED
        self.residual *= self.is_open

    @cached_property
    def working(self) -> WorkingModel:
        """The finished fit, for its weights, its directions and their leverages."""
        log_odds = self._of_samples(self.columns @ self.coefs)
        return WorkingModel(self._status, contrasts_of(self._null_fit), LogOdds.without_offset(log_odds))

    def _of_samples(self, of_rows: np.ndarray) -> np.ndarray:
        return of_rows if self._patterns is None else of_rows[9 * self._patterns]

    def rows(self, cells: np.ndarray) -> "CovariateRows":
        """The data of a batch, from each sample's cell as pairs x samples."""
        is_counted = (cells != NOT_CALLED) & self.is_open
        if self._patterns is None:
            totals = is_counted.T.astype(float, order="C")
            return CovariateRows(self, cells.T, totals * self._status[:, None], totals)

        n_pairs = len(cells)
        n_rows = len(self.columns)
        row_of_sample = 9 * self._patterns + np.minimum(cells, 8)  # a sample that is not called counts 0 in any row
        bins = (row_of_sample * n_pairs + np.arange(n_pairs)[:, None]).ravel()

        def by_row(values: np.ndarray) -> np.ndarray:
            return np.bincount(bins, values.ravel(), n_rows * n_pairs).reshape(n_rows, n_pairs)

        cell_of_row = np.arange(n_rows).repeat(n_pairs).reshape(n_rows, n_pairs) % 9
        return CovariateRows(self, cell_of_row, by_row(is_counted * self._status), by_row(is_counted))

    def products(self) -> Iterable[tuple[slice, np.ndarray]]:
        """For a chunk of rows at a time, the product of every two columns. They are kept if there is one chunk."""
        return self._kept_products if len(self._chunks) == 1 else map(self._products_in, self._chunks)

    @cached_property
    def _kept_products(self) -> list[tuple[slice, np.ndarray]]:
        return [self._products_in(self._chunks[0])]

    def _products_in(self, rows: slice) -> tuple[slice, np.ndarray]:
        columns = self.columns[rows].T.copy()
        i, j = np.triu_indices(len(columns))
        return rows, columns[i] * columns[j]


class _Rows(OnHost):
    """The data of fits with covariates, whose rows are those of `Covariates`. `cell_of_row` is rows x pairs."""

    def __init__(self, cell_of_row: np.ndarray, cases: np.ndarray, totals: np.ndarray) -> None:
        self.cell_of_row = cell_of_row
        self.cases = cases
        self.totals = totals
        self._n_pairs = cell_of_row.shape[1]
        first_bins = N_BINS * np.arange(self._n_pairs, dtype=np.int32)
        self._bins = (cell_of_row + first_bins).astype(np.int32, order="C")

    @property
    def cells(self) -> CellCounts:
        return CellCounts(self._by_cell(self.cases), self._by_cell(self.totals))

    def only(self, cells: np.ndarray) -> Self:
        is_kept = self._by_row(cells)
        twin = copy.copy(self)
        twin.cases = self.cases * is_kept
        twin.totals = self.totals * is_kept
        return twin

    def _of_pairs(self, pairs: np.ndarray) -> list[np.ndarray]:
        return [array.compress(pairs, axis=1) for array in (self.cell_of_row, self.cases, self.totals)]

    def _by_cell(self, of_rows: np.ndarray) -> np.ndarray:
        """The sum of the rows' values in each cell."""
        sums = np.bincount(self._bins.ravel(), of_rows.ravel(), N_BINS * self._n_pairs)
        return sums.reshape(-1, N_BINS)[:, :9].T

    def _by_row(self, of_cells: np.ndarray) -> np.ndarray:
        """The value of each row's cell, or 0 for a sample that is not called."""
        of_bins = np.vstack([of_cells, np.zeros_like(of_cells[:1])])
        return of_bins.T.ravel().take(self._bins)


class CovariateRows(_Rows):
    """All the pairs have the same covariates."""

    def __init__(self, covariates: Covariates, cell_of_row: np.ndarray, cases: np.ndarray, totals: np.ndarray) -> None:
        super().__init__(cell_of_row, cases, totals)
        self._covariates = covariates

    def take(self, pairs: np.ndarray) -> Self:
        return type(self)(self._covariates, *self._of_pairs(pairs))

    def start(self, terms: np.ndarray) -> np.ndarray:
        """The fit of the covariates alone."""
        coefs = np.append(self._covariates.coefs, np.zeros(terms.shape[1]))
        return coefs[:, None].repeat(self._n_pairs, axis=1)

    def combined(self, terms: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        k = len(self._covariates.coefs)
        return self._covariates.columns @ coefs[:k] + self._by_row(terms @ coefs[k:])

    def equations(self, terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """The k covariates with each other, then with the terms and the residuals, and then the terms alone."""
        columns = self._covariates.columns
        n_rows, k = columns.shape
        n_pairs = self._n_pairs
        n_coefs = k + terms.shape[1]
        equations = np.zeros((n_coefs, n_coefs + 1, n_pairs))
        upper = np.triu_indices(k)
        for rows, products in self._covariates.products():
            equations[upper] += products @ weights[rows]

        row_starts = np.arange(n_rows + 1, dtype=np.int32) * n_pairs
        weights_in_bins = sparse.csc_array(
            (weights.ravel(), self._bins.ravel(), row_starts), (N_BINS * n_pairs, n_rows)
        )
        in_cells = (weights_in_bins @ columns).reshape(n_pairs, N_BINS, k)[:, :9]  # each covariate's weighted sums
        equations[:k, k:-1] = (in_cells.mT @ terms).transpose(1, 2, 0)
        equations[:k, -1] = columns.T @ residuals
        equations[k:, k:] = cell_equations(terms, self._by_cell(weights), self._by_cell(residuals))
        return equations


class SeparateRows(_Rows):
    """Each of a few pairs has covariates of its own: `columns` is pairs x rows x k, and their fit `coefs` k x pairs."""

    def __init__(self, columns: np.ndarray, coefs: np.ndarray, *by_row: np.ndarray) -> None:
        super().__init__(*by_row)
        self._columns = columns
        self._coefs = coefs

    @staticmethod
    def of(models: Sequence[Covariates], cells: np.ndarray) -> "SeparateRows":
        """From each sample's cell, as pairs x samples. Smaller models are padded with empty rows and columns."""
        n_rows, k = np.max([model.columns.shape for model in models], axis=0)
        columns = np.zeros((len(models), n_rows, k))
        coefs = np.zeros((k, len(models)))
        cell_of_row = np.zeros((n_rows, len(models)), np.int32)
        cases = np.zeros((n_rows, len(models)))
        totals = np.zeros((n_rows, len(models)))
        for pair, model in enumerate(models):
            height, rank = model.columns.shape
            columns[pair, :height, :rank] = model.columns
            coefs[:rank, pair] = model.coefs
            rows = model.rows(cells[[pair]])
            cell_of_row[:height, pair] = rows.cell_of_row[:, 0]
            cases[:height, pair] = rows.cases[:, 0]
            totals[:height, pair] = rows.totals[:, 0]
        return SeparateRows(columns, coefs, cell_of_row, cases, totals)

    def take(self, pairs: np.ndarray) -> Self:
        return type(self)(self._columns[pairs], self._coefs[:, pairs], *self._of_pairs(pairs))

    def start(self, terms: np.ndarray) -> np.ndarray:
        """The fits of the covariates alone."""
        return np.vstack([self._coefs, np.zeros((terms.shape[1], self._n_pairs))])

    def combined(self, terms: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        k = len(self._coefs)
        of_covariates = self._columns @ coefs[:k].T[..., None]
        return of_covariates[..., 0].T + self._by_row(terms @ coefs[k:])

    def equations(self, terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        of_bins = np.vstack([terms, np.zeros_like(terms[:1])])
        design = np.concatenate([self._columns, of_bins[self.cell_of_row.T]], axis=2)  # pairs x rows x coefficients
        weighted = np.concatenate([design * weights.T[..., None], residuals.T[..., None]], axis=2)
        return (design.mT @ weighted).transpose(1, 2, 0).copy()


def _fewest_rows(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Nine rows for each distinct pattern in some columns (samples x rank), and the number of each sample's pattern.

    Unless that halves the rows, the columns come back as they are, with None.
    """
    n_samples, rank = columns.shape
    fingerprints = columns @ np.random.default_rng(0).random(rank)
    _, examples, patterns = np.unique(fingerprints.round(9), return_index=True, return_inverse=True)
    distinct = columns[examples]
    if 2 * 9 * len(distinct) < n_samples and np.abs(distinct[patterns] - columns).max() < 1e-12:
        return distinct.repeat(9, axis=0), patterns
    return columns, None
