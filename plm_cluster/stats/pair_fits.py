"""Least-squares tests of pairs of markers, from their genotypes.

Each function takes a batch of pairs as pairs x the model's samples, and a residual of the model as their trait.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .distributions import f_neg_log10_ps
from .least_squares import ALIASED, PERFECT, LinearFit

NOT_CALLED = 9  # the cell of a sample that lacks either call
N_BINS = 10  # of each pair, when samples are summed by cell: the nine cells and NOT_CALLED
CLASS_FLOOR = 1e-12  # the least share of the trait's squares that a fit from sums of products can leave unexplained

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


def fit_products(fit: LinearFit, residual: np.ndarray, a: np.ndarray, b: np.ndarray) -> PairFits:
    """The F test of the product of two dosages, given the model and both of them.

    a, b and ab enter in turn, each made orthogonal to the model and to those before it. If z is what is left of ab,
    then beta = z·r / z·z, and F = beta² z·z / (rss / df_resid).
    """
    a = a - a.mean(axis=1, keepdims=True)
    b = b - b.mean(axis=1, keepdims=True)
    unexplained = np.tile(residual, (len(a), 1))
    df_resid = np.full(len(a), fit.df_resid)
    earlier: list[tuple[np.ndarray, np.ndarray]] = []
    for term in (a, b, a * b):
        split = fit.project(term)
        column = split.rest
        squares = _orthogonalise(column, split.rest_ss, earlier)
        centred_ss = split.rest_ss + np.vecdot(split.coordinates, split.coordinates)
        is_fitted = (squares > ALIASED * centred_ss) & ~split.aliased
        inverse_squares = np.divide(1, squares, out=np.zeros_like(squares), where=is_fitted)
        beta = np.vecdot(column, unexplained) * inverse_squares
        unexplained -= beta[:, None] * column
        df_resid -= is_fitted
        earlier.append((column, inverse_squares))

    # The loop ends with the values of the product.
    df = (is_fitted & (df_resid > 0)).astype(int)
    rss = np.maximum(np.vecdot(unexplained, unexplained), PERFECT * fit.tss)
    variance = rss / np.maximum(df_resid, 1)
    f = beta * beta * squares / variance
    se = np.sqrt(variance * inverse_squares)
    return PairFits(f, df, df_resid, f_neg_log10_ps(f, df, df_resid), beta, se)


def _orthogonalise(
    column: np.ndarray, squares: np.ndarray, earlier: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Take some earlier columns, each given with 1 over its squares, out of a column in place. Give its new squares."""
    for _ in range(2):  # once leaves too much rounding error where little of the column is left
        squares_before = squares
        for other, inverse_squares in earlier:
            column -= (np.vecdot(column, other) * inverse_squares)[:, None] * other
        squares = np.vecdot(column, column)
        if (squares > squares_before / 100).all():
            break
    return squares


def fit_cells(fit: LinearFit, residual: np.ndarray, cells: np.ndarray, beyond_classes: bool) -> PairFits:
    """The F test of the two-locus genotypes, given the model and, if `beyond_classes`, each marker's classes.

    `cells` are as `cells_of` gives them. The model is fitted anew to the samples that are called. The terms are
    eliminated in turn from their sums of products, and F = (the squares that the tested ones explain / df) /
    (rss / df_resid).
    """
    products, centred_ss, df_resid = _term_products(fit, residual, cells)
    n_given = fit.n_vectors + _N_CLASS_TERMS if beyond_classes else fit.n_vectors
    trait_squares = products[:, -1, -1].copy()
    explained = np.zeros(len(cells))
    df = np.zeros(len(cells), int)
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
    no_effect = np.full(len(cells), np.nan)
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


def cell_sums(cells: np.ndarray, *weights: np.ndarray | None) -> list[np.ndarray]:
    """For each weight, which has a value for each sample, its sums as pairs x 3 x 3. None gives the counts."""
    n_pairs = len(cells)
    bins = (cells + N_BINS * np.arange(n_pairs)[:, None]).ravel()  # in 64 bits, which `bincount` need not convert
    sums = []
    for weight in weights:
        tiled = None if weight is None else np.tile(weight, n_pairs)
        in_bins = np.bincount(bins, tiled, N_BINS * n_pairs).reshape(n_pairs, N_BINS)
        sums.append(in_bins[:, :9].reshape(n_pairs, 3, 3))
    return sums
