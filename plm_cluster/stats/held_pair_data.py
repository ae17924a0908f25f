"""The data of a batch of pairs' logistic fits in a back end's memory, where a GPU does all the work on the samples.

It gives what `CovariateRows` gives. A sample's bin is its cell, or NOT_CALLED, plus N_BINS if it is a case.
"""

from typing import Self

import numpy as np

from .algebra import Algebra, Array
from .covariate_rows import Covariates
from .pair_data import NO_WEIGHT, CellCounts, PairData, cell_equations
from .pair_fits import N_BINS, NOT_CALLED
from .saddlepoint import StatusTail, Tail

_CERTAIN = 1e30  # log odds of its own status, with which a sample adds nothing to a fit


class HeldCovariates:
    """The `covariates` must have a row for each sample."""

    def __init__(self, algebra: Algebra, covariates: Covariates, status: np.ndarray) -> None:
        columns = covariates.columns.T
        self.algebra = algebra
        self.coefs = covariates.coefs
        self.status = status
        self.status_and_one = algebra.to_backend(np.array([status, np.ones(len(status))]))
        self.columns_and_one = algebra.to_backend(np.ascontiguousarray(np.vstack([columns, np.ones(len(status))])))
        self.columns = self.columns_and_one[: len(columns)]
        self.upper = np.triu_indices(len(columns))
        self.products = algebra.take(self.columns, algebra.to_backend(self.upper[0]))  # of every two columns
        algebra.multiply(self.products, algebra.take(self.columns, algebra.to_backend(self.upper[1])))
        self._is_open = covariates.is_open

    def rows(self, cells: np.ndarray) -> "BinnedRows":
        """The data of a batch, from each sample's cell as pairs x samples."""
        algebra = self.algebra
        bins = np.where(self._is_open, cells, np.uint8(NOT_CALLED)) + (N_BINS * self.status).astype(np.uint8)
        bins = np.ascontiguousarray(bins)
        held_bins = algebra.to_backend(bins)
        ones = algebra.zeros(*cells.shape)
        algebra.add_by_bin(ones, held_bins, algebra.to_backend(np.ones((len(cells), 2 * N_BINS))))
        cases, totals = algebra.to_host(algebra.sums_by_cell(ones, held_bins, self.status_and_one)).transpose(1, 2, 0)
        return BinnedRows(self, bins, CellCounts(cases, totals))


class BinnedRows(PairData):
    """`bins` is pairs x samples, on the host. A sample takes part only if its cell is filled in `cells`."""

    def __init__(self, covariates: HeldCovariates, bins: np.ndarray, cells: CellCounts) -> None:
        self._covariates = covariates
        self._algebra = covariates.algebra
        self._host_bins = bins
        self._bins = self._algebra.to_backend(bins)
        self._cells = cells

    @property
    def cells(self) -> CellCounts:
        return self._cells

    def only(self, cells: np.ndarray) -> Self:
        return type(self)(self._covariates, self._host_bins, self._cells.only(cells))

    def take(self, pairs: np.ndarray) -> Self:
        return type(self)(self._covariates, self._host_bins[pairs], self._cells.take(pairs))

    def start(self, terms: np.ndarray) -> np.ndarray:
        """The fit of the covariates alone."""
        coefs = np.append(self._covariates.coefs, np.zeros(terms.shape[1]))
        return coefs[:, None].repeat(len(self._bins), axis=1)

    def slopes(self, terms: np.ndarray, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        algebra = self._algebra
        covariates = self._covariates
        deviance, weights, residuals = self._evaluated(terms, coefs)
        sums = (
            algebra.products(weights, covariates.products),
            algebra.products(residuals, covariates.columns),
            algebra.sums_by_cell(weights, self._bins, covariates.columns_and_one),
            algebra.sums_by_cell(residuals, self._bins, covariates.status_and_one[1:]),
        )
        among_columns, with_residuals, in_cells, residuals_in_cells = map(algebra.to_host, sums)
        is_filled = self.filled.T[:, None]
        in_cells = in_cells * is_filled

        k = len(covariates.coefs)
        equations = np.zeros((len(coefs), len(coefs) + 1, len(self._bins)))
        equations[covariates.upper] = among_columns.T
        equations[:k, k:-1] = (in_cells[:, :k] @ terms).transpose(1, 2, 0)
        equations[:k, -1] = with_residuals.T
        equations[k:, k:] = cell_equations(terms, in_cells[:, k].T, (residuals_in_cells * is_filled)[:, 0].T)
        return algebra.to_host(deviance), equations

    def tail(self, terms: np.ndarray, coefs: np.ndarray, contrasts: np.ndarray) -> tuple[Tail, Array]:
        algebra = self._algebra
        _, weights, residuals = self._evaluated(terms, coefs)
        rows = algebra.to_host(self._predicted(terms, contrasts, of_absent=0))
        rows = rows * (algebra.to_host(weights) > NO_WEIGHT)
        return StatusTail(self._covariates.status - algebra.to_host(residuals), algebra), algebra.to_backend(rows)

    def _evaluated(self, terms: np.ndarray, coefs: np.ndarray) -> tuple[Array, Array, Array]:
        """Each pair's deviance, and the weights and residuals as pairs x samples."""
        residuals = self._predicted(terms, coefs, of_absent=_CERTAIN)
        weights = self._algebra.empty(*residuals.shape)
        deviance = self._algebra.logistic_residuals(residuals, self._covariates.status_and_one[:1], weights)
        return deviance, weights, residuals

    def _predicted(self, terms: np.ndarray, coefs: np.ndarray, of_absent: float) -> Array:
        """Pairs x samples. A sample that takes no part gets `of_absent` towards its own status, and no term."""
        algebra = self._algebra
        k = len(self._covariates.coefs)
        rows = algebra.zeros(*self._bins.shape)
        algebra.subtract(rows, algebra.to_backend(np.ascontiguousarray(-coefs[:k].T)), self._covariates.columns)
        values = np.empty((len(self._bins), 2, N_BINS))
        values[:] = [[-of_absent], [of_absent]]
        np.copyto(values[..., :9], (terms @ coefs[k:]).T[:, None], where=self.filled.T[:, None])
        algebra.add_by_bin(rows, self._bins, algebra.to_backend(values.reshape(-1, 2 * N_BINS)))
        return rows
