"""Least-squares tests of pairs of markers, from their genotypes.

Each function takes a batch of pairs over the model's samples, and a residual of the model as their trait.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .algebra import Array
from .basis import Basis
from .distributions import f_neg_log10_ps
from .least_squares import ALIASED, PERFECT, LinearFit

NOT_CALLED = 9  # the cell of a sample that lacks either call
N_BINS = 10  # of each pair, when samples are summed by cell: the nine cells and NOT_CALLED
CLASS_FLOOR = 1e-12  # the least share of the trait's squares that a fit from sums of products can leave unexplained
_ROUGH = 1e-4  # if the shares that are left of a pair's terms multiply to less than this, four digits are lost

_CELL_OF_CALLS = np.array([NOT_CALLED if 3 in (a, b) else 3 * a + b for a in range(4) for b in range(4)], np.uint8)
# Terms x 9: each class of the first marker, each class of the second, and then each cell, as a sum of cells.
_CELL_TERMS = np.vstack([np.repeat(np.eye(3), 3, axis=1), np.tile(np.eye(3), 3), np.eye(9)])
_N_CLASS_TERMS = 6


class PairFits(NamedTuple):
    """A pair that cannot be tested has a df of 0, and an infinite beta too if that is for separation."""

    stat: np.ndarray
    df: np.ndarray
    df_resid: np.ndarray  # 0 unless the statistic is F
    score: np.ndarray  # what pairs are ranked by: -log10 p, if there is a p
    beta: np.ndarray
    se: np.ndarray

    @staticmethod
    def joined(parts: Sequence["PairFits"]) -> "PairFits":
        empty = [np.empty(0, kind) for kind in (float, int, int, float, float, float)]
        return PairFits(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def take(self, which: np.ndarray | slice) -> "PairFits":
        return PairFits(*(array[which] for array in self))


def fit_products(fit: LinearFit, basis: Basis, residual: np.ndarray, terms: Array) -> PairFits:
    """The F test of the product of two dosages, given the model and both of them.

    `basis` is that of the fit, in the memory that `terms` is in. That has three rows for each pair: the two centred
    dosages a and b, and room for their product. It is overwritten.

    a, b and ab enter in turn, each made orthogonal to the model and to those before it. If z is what is left of ab,
    then beta = z·r / z·z, and F = beta² z·z / (rss / df_resid).
    """
    algebra = basis.algebra
    algebra.multiply_pairs(terms)
    split = basis.split(terms)
    whole_ss = split.rest_ss + np.vecdot(split.coordinates, split.coordinates)  # of the whitened terms
    is_aliased = split.rest_ss <= ALIASED * split.centred_ss
    limits = np.where(is_aliased, np.inf, ALIASED * whole_ss).reshape(-1, 3)

    products = np.empty((len(limits), 4, 4))  # of what the model leaves of the three terms, and of the residual
    products[:, :3, :3] = algebra.to_host(algebra.grams(split.rest, 3))
    with_residual = algebra.products(split.rest, algebra.to_backend(residual[None]))
    products[:, 3, :3] = products[:, :3, 3] = algebra.to_host(with_residual).reshape(-1, 3)
    products[:, 3, 3] = residual @ residual
    mixing, squares = _eliminate(products, limits)

    # Where little is left of a term or of the residual, its squares have lost digits. It is then formed and squared.
    squares_before = products.diagonal(axis1=1, axis2=2)
    is_counted = squares_before > np.pad(limits, ((0, 0), (0, 1)))
    shares_left = np.divide(squares.clip(0), squares_before, out=np.ones_like(squares), where=is_counted)
    rough = np.flatnonzero(shares_left.prod(axis=1) < _ROUGH)
    if len(rough):
        rough_rows = algebra.to_backend((3 * rough[:, None] + np.arange(3)).ravel())
        rests = algebra.to_host(algebra.take(split.rest, rough_rows)).reshape(len(rough), 3, -1)
        rows = np.concatenate([rests, np.tile(residual, (len(rough), 1, 1))], axis=1)
        change = mixing[rough]
        for _ in range(2):  # the first time may only show that a term is not aliased after all
            rows = change @ rows
            change, squares[rough] = _eliminate(rows @ rows.mT, limits[rough])
            mixing[rough] = change @ mixing[rough]

    is_fitted = squares[:, :3] > limits
    has_product = is_fitted[:, 2]
    df_resid = fit.df_resid - is_fitted.sum(axis=1)
    df = (has_product & (df_resid > 0)).astype(int)
    variance = np.maximum(squares[:, 3], PERFECT * fit.tss) / np.maximum(df_resid, 1)
    beta = np.where(has_product, -mixing[:, 3, 2], 0)
    product_ss = np.where(has_product, squares[:, 2], 0)
    f = beta * beta * product_ss / variance
    se = np.sqrt(np.divide(variance, product_ss, out=np.zeros_like(variance), where=has_product))
    return PairFits(f, df, df_resid, f_neg_log10_ps(f, df, df_resid), beta, se)


def _eliminate(products: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take each of three rows out of the later ones, given the products of four rows as pairs x 4 x 4.

    A row is not taken out if its squares are then within its limit. Give the matrices that turn the rows into what is
    left of them, and the squares of that.
    """
    products = products.copy()
    mixing = np.tile(np.eye(4), (len(products), 1, 1))
    for term in range(3):
        squares = products[:, term, term]
        with_later = products[:, term, term + 1 :]
        inverse = np.divide(1, squares, out=np.zeros_like(squares), where=squares > limits[:, term])
        slopes = (with_later * inverse[:, None])[:, :, None]
        products[:, term + 1 :, term + 1 :] -= slopes * with_later[:, None]
        mixing[:, term + 1 :] -= slopes * mixing[:, None, term]
    return mixing, products.diagonal(axis1=1, axis2=2).copy()


def product_rows(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The `terms` that `fit_products` takes, from the two markers' dosages as pairs x samples."""
    terms = np.zeros((len(a), 3, a.shape[1]))
    np.subtract(a, a.mean(axis=1, keepdims=True), out=terms[:, 0])
    np.subtract(b, b.mean(axis=1, keepdims=True), out=terms[:, 1])
    return terms.reshape(-1, a.shape[1])


def fit_cells(fit: LinearFit, residual: np.ndarray, cells: np.ndarray, beyond_classes: bool) -> PairFits:
    """The F test of the two-locus genotypes, given the model and, if `beyond_classes`, each marker's classes.

    `cells` are as `cells_of` gives them. The model is fitted anew to the samples that are called.
    """
    products, centred_ss, df_resid = _term_products(fit, residual, cells)
    n_given = fit.n_vectors + _N_CLASS_TERMS if beyond_classes else fit.n_vectors
    return _test_of_last_terms(products, centred_ss, df_resid, n_given, residual)


def fit_whitened_cells(fit: LinearFit, residual: np.ndarray, cells: np.ndarray, beyond_classes: bool) -> PairFits:
    """The test of `fit_cells`, in a model that has a covariance.

    Leaving a sample out would change the whitening. So one that lacks a call stays, at each indicator's mean.
    """
    n_pairs = len(cells)
    is_in_cell = cells[:, None] == np.arange(9)[:, None]  # pairs x 9 x samples
    counts = np.count_nonzero(is_in_cell, axis=2)
    n_called = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    pair, cell = np.nonzero(counts)
    centred = (is_in_cell[pair, cell] - (counts / n_called)[pair, cell, None]) * (cells != NOT_CALLED)[pair]
    columns = np.zeros((n_pairs, 10, fit.n))  # what the model leaves of the nine indicators, and of the trait
    columns[:, -1] = residual
    if len(centred):
        columns[pair, cell] = fit.project(centred).rest

    terms = np.zeros((len(_CELL_TERMS) + 1, 10))  # each term and the trait, as a sum of those columns
    terms[:-1, :-1] = _CELL_TERMS
    terms[-1, -1] = 1
    products = terms @ (columns @ columns.mT) @ terms.T
    n_in_terms = counts @ _CELL_TERMS.T
    centred_ss = n_in_terms * (1 - n_in_terms / n_called)
    n_given = _N_CLASS_TERMS if beyond_classes else 0
    return _test_of_last_terms(products, centred_ss, np.full(n_pairs, fit.df_resid), n_given, residual)


def _test_of_last_terms(
    products: np.ndarray, centred_ss: np.ndarray, df_resid: np.ndarray, n_given: int, residual: np.ndarray
) -> PairFits:
    """The F test of all the terms after the first `n_given`. It overwrites arrays like those of `_term_products`.

    The terms are eliminated in turn from their sums of products, and F = (the squares that the tested ones explain /
    df) / (rss / df_resid).
    """
    n_pairs = len(products)
    trait_squares = products[:, -1, -1].copy()
    explained = np.zeros(n_pairs)
    df = np.zeros(n_pairs, int)
    for term in range(products.shape[1] - 1):
        squares = products[:, term, term]
        with_later = products[:, term, term + 1 :]  # the last of which is the trait
        is_fitted = (squares > ALIASED * centred_ss[:, term]) & (centred_ss[:, term] > 0)
        slopes = with_later * np.divide(1, squares, out=np.zeros_like(squares), where=is_fitted)[:, None]
        products[:, term + 1 :, term + 1 :] -= slopes[:, :, None] * with_later[:, None]
        df_resid -= is_fitted
        if term >= n_given:
            explained += slopes[:, -1] * with_later[:, -1]
            df += is_fitted

    df[df_resid < 1] = 0
    least_rss = CLASS_FLOOR * np.maximum(trait_squares, residual @ residual)
    rss = np.maximum(products[:, -1, -1], least_rss)
    f = explained / np.maximum(df, 1) / rss * np.maximum(df_resid, 1)
    no_effect = np.full(n_pairs, np.nan)
    return PairFits(f, df, df_resid, f_neg_log10_ps(f, df, df_resid), no_effect, no_effect)


def _term_products(
    fit: LinearFit, residual: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `fit_cells` needs of each pair's called samples. Its terms are the model's vectors and then _CELL_TERMS.

    - Pairs x (terms + 1) x (terms + 1): the sums of products of the terms and the trait, with the groups' means out.
    - Pairs x terms: each term's centred squares.
    - The degrees of freedom that the groups leave.
    """
    k = fit.n_vectors
    # The cells are numbered through all the pairs, so that one call can sum over the samples of every pair.
    bins = cells + N_BINS * np.arange(len(cells), dtype=np.int32)[:, None]
    counts = _counts_by_group(fit, bins)
    products = _column_products(fit, residual, cells, bins, counts)

    terms = np.zeros((k + len(_CELL_TERMS) + 1, k + 1 + 9))  # each term and the trait, as a sum of those columns
    terms[:k, :k] = np.eye(k)
    terms[k:-1, k + 1 :] = _CELL_TERMS
    terms[-1, k] = 1

    group_sizes = counts.sum(axis=1)
    n_called = group_sizes.sum(axis=1)
    n_in_terms = counts.sum(axis=2) @ _CELL_TERMS.T
    of_cell_terms = n_in_terms * (1 - n_in_terms / np.maximum(n_called, 1)[:, None])
    centred_ss = np.hstack([np.ones((len(cells), k)), of_cell_terms])
    return terms @ products @ terms.T, centred_ss, n_called - np.count_nonzero(group_sizes, axis=1)


def _column_products(
    fit: LinearFit, residual: np.ndarray, cells: np.ndarray, bins: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Pairs x columns x columns: sums of products over the called samples, with the groups' means out.

    The columns are the dense ones, which are the model's vectors and the trait, and then an indicator of each cell.
    """
    n_pairs, n_samples = cells.shape
    dense = np.vstack([fit.vectors, residual]).T.copy()
    n_dense = dense.shape[1]
    products = np.zeros((n_pairs, n_dense + 9, n_dense + 9))
    group_sums = np.zeros((n_pairs, n_dense + 9, len(fit.group_sizes)))

    # The dense columns are orthogonal, and sum to 0 in every group, but for the samples that are taken away.
    products[:, :n_dense, :n_dense] = np.diag(np.append(np.ones(fit.n_vectors), residual @ residual))
    for pair in np.flatnonzero(counts.sum(axis=(1, 2)) < n_samples):
        absent = np.flatnonzero(cells[pair] == NOT_CALLED)
        rows = dense[absent]
        products[pair, :n_dense, :n_dense] -= rows.T @ rows
        np.subtract.at(group_sums[pair, :n_dense].T, fit.groups[absent], rows)

    sample_starts = np.arange(n_samples + 1) * n_pairs
    is_in_bin = sparse.csc_array((np.ones(bins.size), bins.T.ravel(), sample_starts), (N_BINS * n_pairs, n_samples))
    dense_in_cells = (is_in_bin @ dense).reshape(n_pairs, N_BINS, n_dense)[:, :9]
    products[:, n_dense:, :n_dense] = dense_in_cells
    products[:, :n_dense, n_dense:] = dense_in_cells.mT
    products[:, n_dense:, n_dense:] = counts.sum(axis=2)[:, :, None] * np.eye(9)
    group_sums[:, n_dense:] = counts

    group_means = group_sums / np.maximum(counts.sum(axis=1), 1)[:, None]
    products -= group_means @ group_sums.mT
    return products


def _counts_by_group(fit: LinearFit, bins: np.ndarray) -> np.ndarray:
    """Pairs x 9 x groups: the samples of each group in each cell."""
    n_pairs = len(bins)
    n_groups = len(fit.group_sizes)
    bins_by_group = bins * np.int64(n_groups) + fit.groups
    counts = np.bincount(bins_by_group.ravel(), minlength=n_pairs * N_BINS * n_groups)
    return counts.reshape(n_pairs, N_BINS, n_groups)[:, :9]


def cells_of(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each sample's cell, 3 a + b or NOT_CALLED, from two markers' calls. A missing call is 3."""
    return _CELL_OF_CALLS.take(4 * a + b)
