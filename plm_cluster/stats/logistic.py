"""Logistic regression on the nine cells of two markers, with covariates or without, for a batch of pairs at once."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from .model import Model
from .newton import SETTLED, Problem, newton
from .pair_fits import NOT_CALLED
from .tables import interaction_df, lacks_rank

_A, _B = np.divmod(np.arange(9), 3)
_PRODUCT = np.column_stack([np.ones(9), _A - 1, _B - 1, (_A - 1) * (_B - 1)])
_CLASSES = np.column_stack([_A == 0, _A == 1, _A == 2, _B == 0, _B == 2]).astype(float)
_SEPARATED = 1e-6  # the information of a coefficient that has run off
_CHUNK_VALUES = 1 << 21


class Rows(Problem):
    @property
    @abstractmethod
    def cells(self) -> "Cells": ...

    @property
    def filled(self) -> np.ndarray:
        return self.cells.totals > 0

    @abstractmethod
    def only(self, cells: np.ndarray) -> Self:
        """Without the samples of the other cells."""


class Cells(Rows):
    def __init__(self, cases: np.ndarray, totals: np.ndarray) -> None:
        self.cases, self.totals = cases, totals

    @property
    def cells(self) -> "Cells":
        return self

    @staticmethod
    def of(tables: np.ndarray) -> "Cells":
        cases, controls = tables.reshape(-1, 2, 9).transpose(1, 2, 0).astype(float, order="C")
        return Cells(cases, cases + controls)

    @property
    def tables(self) -> np.ndarray:
        return np.stack([self.cases.T, (self.totals - self.cases).T], axis=1).astype(np.int64).reshape(-1, 2, 3, 3)

    def mixed(self, sets: np.ndarray) -> np.ndarray:
        """Whether each cell's set, a row of flags, has both cases and controls."""
        return (sets @ self.cases) * (sets @ (self.totals - self.cases)) > 0

    def take(self, pairs: np.ndarray) -> Self:
        return type(self)(self.cases.compress(pairs, axis=1), self.totals.compress(pairs, axis=1))

    def only(self, cells: np.ndarray) -> Self:
        return type(self)(self.cases * cells, self.totals * cells)

    def start(self, terms: np.ndarray) -> np.ndarray:
        overall = special.logit((self.cases.sum(axis=0) + 0.5) / (self.totals.sum(axis=0) + 1))
        return np.linalg.lstsq(terms, np.ones(9))[0][:, None] * overall

    def predict(self, terms: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        return terms @ coefs

    def equations(self, terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return _cell_equations(terms, weights, residuals)


def _cell_equations(terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    q = terms.shape[1]
    products = (terms[:, :, None] * terms[:, None]).reshape(9, q * q).T @ weights
    return np.concatenate([products.reshape(q, q, weights.shape[1]), (terms.T @ residuals)[:, None]], axis=1)


class Covariates:
    """A model's columns, and their fit to the samples' status.

    Where few distinct rows of them occur, as with factors alone, what is fitted is the nine cells of each such row.
    """

    def __init__(self, model: Model, status: np.ndarray) -> None:
        groups = np.arange(len(model.group_sizes))
        columns = np.column_stack([model.groups[:, None] == groups, model.vectors.T * model.n**0.5])
        mixed = columns @ np.random.default_rng(0).random(model.rank)
        _, first, kinds = np.unique(mixed.round(9), return_index=True, return_inverse=True)
        are_few = 18 * len(first) < model.n and np.abs(columns[first][kinds] - columns).max() < 1e-12
        self.columns = columns[first].repeat(9, axis=0) if are_few else columns
        self._kinds, self._status = kinds if are_few else None, status
        size = max(_CHUNK_VALUES // (model.rank * (model.rank + 1) // 2), 64)
        self._chunks = [slice(start, start + size) for start in range(0, len(self.columns), size)]
        self._kept = [self._products_in(self._chunks[0])] if len(self._chunks) == 1 else []
        self.coefs, self.is_open = np.zeros(model.rank), np.ones(model.n, bool)
        self.coefs[groups] = special.logit((np.bincount(model.groups, status) + 0.5) / (model.group_sizes + 1))
        self.coefs = newton(self.rows(np.zeros((1, model.n), np.uint8)), np.empty((9, 0)), True).coefs[:, 0]
        self.residual = status - special.expit(columns @ self.coefs)
        self.is_open = np.abs(self.residual) > SETTLED  # a sample whose status they settle takes no part in a fit
        self.residual *= self.is_open

    def rows(self, cells: np.ndarray) -> "Samples":
        """From each pair's row of its samples' cells."""
        is_counted = (cells != NOT_CALLED) & self.is_open
        if self._kinds is None:
            totals = is_counted.T.astype(float, order="C")
            return Samples(self, cells.T, totals * self._status[:, None], totals)
        m, size = len(cells), len(self.columns)
        keys = ((9 * self._kinds + np.minimum(cells, 8)) * m + np.arange(m)[:, None]).ravel()
        counts = (np.bincount(keys, own.ravel(), size * m) for own in (is_counted * self._status, is_counted))
        return Samples(self, np.arange(size).repeat(m).reshape(size, m) % 9, *(own.reshape(size, m) for own in counts))

    def products(self) -> Iterable[tuple[slice, np.ndarray]]:
        """Of each two columns, for some rows at a time. They are kept if that is all of the rows."""
        return self._kept or map(self._products_in, self._chunks)

    def _products_in(self, rows: slice) -> tuple[slice, np.ndarray]:
        part, (i, j) = self.columns[rows].T.copy(), np.triu_indices(self.columns.shape[1])
        return rows, part[i] * part[j]


class Samples(Rows):
    """Each row is in one cell for each pair."""

    def __init__(self, given: Covariates, in_cells: np.ndarray, cases: np.ndarray, totals: np.ndarray) -> None:
        self._given, self._in_cells, self._n_pairs = given, in_cells, in_cells.shape[1]
        self._keys = (in_cells + 10 * np.arange(self._n_pairs, dtype=np.int32)).astype(np.int32, order="C")
        self.cases, self.totals = cases, totals

    @property
    def cells(self) -> Cells:
        return Cells(self._by_cell(self.cases), self._by_cell(self.totals))

    def take(self, pairs: np.ndarray) -> Self:
        return type(self)(
            self._given, *(own.compress(pairs, axis=1) for own in (self._in_cells, self.cases, self.totals))
        )

    def only(self, cells: np.ndarray) -> Self:
        is_kept = self._by_sample(cells)
        return type(self)(self._given, self._in_cells, self.cases * is_kept, self.totals * is_kept)

    def start(self, terms: np.ndarray) -> np.ndarray:
        return np.append(self._given.coefs, np.zeros(terms.shape[1]))[:, None].repeat(self._n_pairs, axis=1)

    def predict(self, terms: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        k = len(self._given.coefs)
        return self._given.columns @ coefs[:k] + self._by_sample(terms @ coefs[k:])

    def equations(self, terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        x, m = self._given.columns, self._n_pairs
        (n, k), q = x.shape, terms.shape[1]
        out, upper = np.zeros((k + q, k + q + 1, m)), np.triu_indices(k)
        for rows, products in self._given.products():
            out[upper] += products @ weights[rows]
        members = sparse.csc_array(
            (weights.ravel(), self._keys.ravel(), np.arange(n + 1, dtype=np.int32) * m), (10 * m, n)
        )
        out[:k, k:-1], out[:k, -1] = (
            ((members @ x).reshape(m, 10, k)[:, :9].mT @ terms).transpose(1, 2, 0),
            x.T @ residuals,
        )
        out[k:, k:] = _cell_equations(terms, self._by_cell(weights), self._by_cell(residuals))
        return out

    def _by_cell(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._keys.ravel(), values.ravel(), 10 * self._n_pairs).reshape(-1, 10)[:, :9].T

    def _by_sample(self, of_cells: np.ndarray) -> np.ndarray:
        return np.vstack([of_cells, np.zeros_like(of_cells[:1])]).T.ravel().take(self._keys)


class ProductFit(NamedTuple):
    """`beta` is infinite where the product separates cases from controls, and NaN where it is aliased."""

    beta: np.ndarray
    se: np.ndarray
    deviance: np.ndarray


def fit_product(rows: Rows) -> ProductFit:
    """The product of the two markers' copies, given both of them."""
    fit = newton(rows, _PRODUCT, True)
    cells = rows.cells
    is_aliased = fit.is_aliased | lacks_rank(cells.totals.T) | ~cells.mixed(np.ones((1, 9)))[0] | np.isnan(fit.deviance)
    beta = np.where(is_aliased, np.nan, np.where(fit.information > _SEPARATED, fit.coefs[-1], np.inf))
    return ProductFit(beta, np.where(np.isfinite(beta), fit.information, np.nan) ** -0.5, fit.deviance)


def product_ratio(rows: Rows, fit: ProductFit) -> np.ndarray:
    """Its likelihood ratio chi-square."""
    return np.where(np.isnan(fit.beta), np.nan, np.maximum(newton(rows, _PRODUCT[:, :3]).deviance - fit.deviance, 0))


def cells_ratio(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The likelihood ratio chi-square of the cells, given both markers' genotypes, and its df.

    A genotype or a cell that is all of one status would be fitted exactly in the limit, so it is taken out first.
    """
    cells = rows.cells
    is_open = cells.mixed(np.equal.outer(_A, _A).astype(float)) & cells.mixed(np.equal.outer(_B, _B).astype(float))
    start = None
    if isinstance(rows, Cells):
        start = _kirkwood(rows)
        shares = rows.cases / np.maximum(rows.totals, 1)
        least = -2 * (special.xlogy(rows.cases, shares) + special.xlog1py(rows.totals - rows.cases, -shares)).sum(
            axis=0
        )
    else:
        least = newton(rows.only(cells.mixed(np.eye(9))), np.eye(9)).deviance
    return np.maximum(newton(rows.only(is_open), _CLASSES, start=start).deviance - least, 0), interaction_df(
        cells.tables
    )


def _kirkwood(cells: Cells) -> np.ndarray:
    """Coefficients of _CLASSES, from each marker's own odds."""
    sets = np.vstack([_CLASSES.T, _B == 1, np.ones(9)])
    *own, reference, overall = special.logit((sets @ cells.cases + 0.5) / (sets @ cells.totals + 1))
    return np.array([*(own[:3] + (reference - overall)), *(own[3:] - reference)])
