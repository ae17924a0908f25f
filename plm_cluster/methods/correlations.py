"""Correlations between rows of values, each pair over the samples that have both."""

import numpy as np

from ..backends.base import Backend
from ..comm import Comm
from ..engine.products import symmetric
from ..log import Log

MAX_ROWS, MAX_PAIRS_ALONE = 5000, 1_000_000


def pairs_alone(values: np.ndarray, method: str) -> np.ndarray:
    """Flags, above the diagonal, for the pairs that no product gives: ranks depend on a pair's shared samples."""
    gaps = np.unique(np.packbits(np.isnan(values), axis=1), axis=0, return_inverse=True)[1].ravel()
    return np.triu((gaps[:, None] != gaps) * (method == "spearman") | (method == "kendall"), 1)


def correlations(
    values: np.ndarray, method: str, backend: Backend, comm: Comm, log: Log
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. The matrices of n and r. r holds above the diagonal, and is NaN where either row is constant."""
    if method == "pearson":
        return _pearson(values, backend)
    from scipy import stats  # which is slow to import

    n, r = _pearson(stats.rankdata(values, axis=1, nan_policy="omit"), backend)
    pairs = np.argwhere(pairs_alone(values, method) & ~np.isnan(r))
    found, mine = [], comm.share(len(pairs))
    with log.progress("Ranking", len(mine), "pairs") as done:
        for pair in pairs[mine.start : mine.stop]:
            both = values[pair][:, ~np.isnan(values[pair]).any(axis=0)]
            found.append(
                stats.kendalltau(*both).statistic
                if method == "kendall"
                else np.corrcoef(stats.rankdata(both, axis=1))[0, 1]
            )
            done(1)
    r[tuple(pairs.T)] = np.concatenate(comm.allgather(found))
    return n, r


def _pearson(values: np.ndarray, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
    known = ~np.isnan(values)
    means = np.nansum(values, axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    centred = np.where(known, values - means, 0)
    x, xx, ones = (backend.to_backend(np.ascontiguousarray(own.T, np.float64)) for own in (centred, centred**2, known))

    def product(*factors: np.ndarray) -> np.ndarray:
        backend.add_product(total := backend.to_backend(np.zeros((len(values),) * 2)), *factors)
        return backend.to_host(total)

    n, sums, squares = symmetric(product(ones)), product(x, ones), product(xx, ones)
    spread = squares - sums**2 / np.maximum(n, 1)
    spread = np.sqrt(np.where(spread > 1e-12 * squares, spread, np.nan))
    return n.astype(np.int64), np.clip(
        (symmetric(product(x)) - sums * sums.T / np.maximum(n, 1)) / spread / spread.T, -1, 1
    )
