"""Least-squares tests of pairs of markers, from their own columns.

Each function takes a batch of pairs as rows over the model's samples, and a residual of the model as their trait.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .distributions import f_neg_log10_ps
from .model import ALIASED, PERFECT, Model

NOT_CALLED = 9  # the cell of a sample that lacks either call
CLASS_FLOOR = 1e-12  # the least share of the trait's squares that a fit from sums of products can leave unexplained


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
        none = (np.empty(0, kind) for kind in (float, int, int, float, float, float))
        return PairFits(*map(np.concatenate, zip(none, *parts, strict=True)))


def fit_products(model: Model, residual: np.ndarray, a: np.ndarray, b: np.ndarray) -> PairFits:
    """The product of two dosages, given the model and both of them."""
    a, b = (column - column.mean(axis=1, keepdims=True) for column in (a, b))
    rest, earlier = np.tile(residual, (len(a), 1)), list[tuple[np.ndarray, np.ndarray]]()
    df_resid = np.full(len(a), model.df_resid)
    for term in (a, b, a * b):
        split = model.project(term)
        column, squares = split.rest, split.rest_ss
        for _ in range(2):  # once leaves too much where little of the column is left
            before = squares
            for other, per_square in earlier:
                column -= (np.vecdot(column, other) * per_square)[:, None] * other
            squares = np.vecdot(column, column)
            if (squares > before / 100).all():
                break
        is_fitted = squares > ALIASED * (split.rest_ss + np.vecdot(split.coordinates, split.coordinates))
        per_square = np.divide(1, squares, out=np.zeros_like(squares), where=is_fitted & ~split.aliased)
        beta = np.vecdot(column, rest) * per_square
        rest -= beta[:, None] * column
        df_resid -= per_square > 0
        earlier.append((column, per_square))
    df = ((per_square > 0) & (df_resid > 0)).astype(int)
    variance = np.maximum(np.vecdot(rest, rest), PERFECT * model.tss) / np.maximum(df_resid, 1)
    f = beta * beta * squares / variance
    return PairFits(f, df, df_resid, f_neg_log10_ps(f, df, df_resid), beta, np.sqrt(variance * per_square))


# Each class of either marker and then each cell, as a sum of cells.
_TERMS = np.vstack([np.repeat(np.eye(3), 3, axis=1), np.tile(np.eye(3), 3), np.eye(9)])


def fit_cells(model: Model, residual: np.ndarray, cells: np.ndarray, beyond_classes: bool) -> PairFits:
    """The two-locus genotypes, given the model and, if asked, each marker's own classes.

    A sample's cell is 3 a + b or NOT_CALLED. The model is fitted anew to the samples that are called.
    """
    products, centred_ss, df_resid = _cell_products(model, residual, cells)
    n_given = model.n_vectors + 6 * beyond_classes
    total = products[:, -1, -1].copy()
    explained, df = np.zeros(len(cells)), np.zeros(len(cells), int)
    for term in range(products.shape[1] - 1):
        squares, row = products[:, term, term], products[:, term, term + 1 :]
        is_fitted = (squares > ALIASED * centred_ss[:, term]) & (centred_ss[:, term] > 0)
        slopes = row * np.divide(1, squares, out=np.zeros_like(squares), where=is_fitted)[:, None]
        products[:, term + 1 :, term + 1 :] -= slopes[:, :, None] * row[:, None]
        df_resid -= is_fitted
        if term >= n_given:
            explained += slopes[:, -1] * row[:, -1]
            df += is_fitted
    df[df_resid < 1] = 0
    rss = np.maximum(products[:, -1, -1], CLASS_FLOOR * np.maximum(total, residual @ residual))
    f, none = explained / np.maximum(df, 1) / rss * np.maximum(df_resid, 1), np.full(len(cells), np.nan)
    return PairFits(f, df, df_resid, f_neg_log10_ps(f, df, df_resid), none, none)


def _cell_products(model: Model, residual: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair's called samples, with the groups' means out: the sums of products of the model's vectors, _TERMS
    and the trait; the centred squares of all but the trait; and the degrees of freedom that are left.
    """
    (n_pairs, n), n_groups, k = cells.shape, len(model.group_sizes), model.n_vectors
    dense = np.vstack([model.vectors, residual]).T.copy()
    keys = cells + 10 * np.arange(n_pairs, dtype=np.int32)[:, None]
    members = sparse.csc_array((np.ones(keys.size), keys.T.ravel(), np.arange(n + 1) * n_pairs), (10 * n_pairs, n))
    with_cells = (members @ dense).reshape(n_pairs, 10, k + 1)[:, :9]
    counts = np.bincount((keys * np.int64(n_groups) + model.groups).ravel(), minlength=10 * n_pairs * n_groups)
    counts = counts.reshape(n_pairs, 10, n_groups)[:, :9]

    # The dense columns are orthogonal, and sum to 0 in every group, but for the samples that are taken away.
    products = np.zeros((n_pairs, k + 10, k + 10))
    in_groups = np.zeros((n_pairs, k + 10, n_groups))
    products[:, : k + 1, : k + 1] = np.diag([*[1.0] * k, residual @ residual])
    for pair in np.flatnonzero(counts.sum(axis=(1, 2)) < n):
        absent = np.flatnonzero(cells[pair] == NOT_CALLED)
        rows = dense[absent]
        products[pair, : k + 1, : k + 1] -= rows.T @ rows
        np.subtract.at(in_groups[pair, : k + 1].T, model.groups[absent], rows)
    in_cells, sizes = counts.sum(axis=2), counts.sum(axis=1)
    products[:, k + 1 :, : k + 1], products[:, : k + 1, k + 1 :] = with_cells, with_cells.mT
    products[:, k + 1 :, k + 1 :] = in_cells[:, :, None] * np.eye(9)
    in_groups[:, k + 1 :] = counts
    products -= (in_groups / np.maximum(sizes, 1)[:, None]) @ in_groups.mT

    terms = np.zeros((k + len(_TERMS) + 1, k + 10))
    terms[:k, :k], terms[k:-1, k + 1 :], terms[-1, k] = np.eye(k), _TERMS, 1
    in_terms, n_called = in_cells @ _TERMS.T, sizes.sum(axis=1)
    centred_ss = np.hstack([np.ones((n_pairs, k)), in_terms * (1 - in_terms / np.maximum(n_called, 1)[:, None])])
    return terms @ products @ terms.T, centred_ss, n_called - np.count_nonzero(sizes, axis=1)


def cells_of(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each sample's cell, from two markers' calls."""
    return _CELLS.take(4 * a + b)


_CELLS = np.array([NOT_CALLED if 3 in (a, b) else 3 * a + b for a in range(4) for b in range(4)], np.uint8)


def cell_sums(cells: np.ndarray, *weights: np.ndarray | None) -> list[np.ndarray]:
    """Pairs x 3 x 3 sums of each weight, or counts for None."""
    m = len(cells)
    keys = (cells + 10 * np.arange(m)[:, None]).ravel()
    sums = (np.bincount(keys, None if own is None else np.tile(own, m), 10 * m) for own in weights)
    return [own.reshape(m, 10)[:, :9].reshape(m, 3, 3) for own in sums]
