"""Correlations between rows of values, each pair of rows over the samples that have both.

`values` is rows x samples, with NaN where a value is missing. A row is a trait or a marker.

Matrix products give Pearson's r for all the pairs at once. Spearman's is Pearson's r of the ranks, so products give
that too where two rows have the same gaps. If the gaps differ, the rows must be ranked again over the samples that they
share. Those pairs, and all the pairs for Kendall's tau-b, are done one by one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..backends.base import Array, Backend
from ..comm import Comm
from ..engine.products import symmetric

MAX_ROWS = 5000
MAX_PAIRS_ALONE = 1_000_000
_LEAST_SPREAD = 1e-12  # as a share of the sum of squares; a row with less is constant but for rounding error


class Correlations(NamedTuple):
    """Both are rows x rows."""

    n: np.ndarray  # the samples that have both values
    r: np.ndarray  # holds above the diagonal, and is NaN where either row is constant over those samples


def pairs_alone(values: np.ndarray, method: str) -> np.ndarray:
    """Rows x rows: a flag, above the diagonal, for each pair that must be done by itself."""
    if method == "spearman":
        gaps = np.packbits(np.isnan(values), axis=1)
        pattern_of_row = np.unique(gaps, axis=0, return_inverse=True)[1].ravel()
        is_alone = pattern_of_row[:, None] != pattern_of_row
    else:
        is_alone = np.full((len(values), len(values)), method == "kendall")
    return np.triu(is_alone, 1)


def correlations_by_products(values: np.ndarray, method: str, backend: Backend) -> Correlations:
    """For the `pairs_alone`, r only shows whether the pair has a correlation at all."""
    if method == "pearson":
        return _pearson(values, backend)
    from scipy import stats  # which is slow to import

    return _pearson(stats.rankdata(values, axis=1, nan_policy="omit"), backend)


def rank_correlations(
    values: np.ndarray, pairs: np.ndarray, method: str, comm: Comm, done: Callable[[int], object]
) -> np.ndarray:
    """Collective. Spearman's or Kendall's correlation for each of the `pairs`, which is pairs x 2 numbers of rows.

    The ranks share the pairs, and `done` counts those of this rank.
    """
    from scipy import stats

    found = []
    for pair in comm.share_of(pairs):
        two_rows = values[pair]
        shared = two_rows[:, ~np.isnan(two_rows).any(axis=0)]
        if method == "kendall":
            found.append(stats.kendalltau(*shared).statistic)
        else:
            found.append(np.corrcoef(stats.rankdata(shared, axis=1))[0, 1])
        done(1)
    return np.concatenate(comm.allgather(found))


def _pearson(values: np.ndarray, backend: Backend) -> Correlations:
    """r = (Σxy - Σx Σy / n) / sqrt(Σx² - (Σx)² / n) / sqrt(Σy² - (Σy)² / n), over each pair's n samples.

    X is samples x rows with 0 for a missing value, and C flags the known values. Then n is C'C, Σxy is X'X, Σx is X'C
    and Σx² is (X²)'C. The sums of y are the transposes of those of x. Centring X first keeps the differences accurate.
    """
    is_known = ~np.isnan(values)
    n_known = is_known.sum(axis=1, keepdims=True)
    means = np.nansum(values, axis=1, keepdims=True) / np.maximum(n_known, 1)
    centred = np.where(is_known, values - means, 0)

    def by_sample(rows: np.ndarray) -> Array:
        return backend.to_backend(np.ascontiguousarray(rows.T, np.float64))

    def product(*factors: Array) -> np.ndarray:
        total = backend.zeros(len(values), len(values))
        backend.add_product(total, *factors)
        return backend.to_host(total)

    x = by_sample(centred)
    known = by_sample(is_known)
    n = symmetric(product(known))
    sum_x = product(x, known)
    sum_xx = product(by_sample(centred**2), known)
    sum_xy = symmetric(product(x))

    spread = sum_xx - sum_x**2 / np.maximum(n, 1)
    length = np.sqrt(np.where(spread > _LEAST_SPREAD * sum_xx, spread, np.nan))
    r = (sum_xy - sum_x * sum_x.T / np.maximum(n, 1)) / length / length.T
    return Correlations(n.astype(np.int64), np.clip(r, -1, 1))
