"""Launches algebra.cu, cumulants.cu, recurrences.cu and bins.cu, which do on a GPU what `stats.algebra` does."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...stats.algebra import MOST_LOG_ODDS, Algebra, Array, Groups, Rounding
from .builds import ALGEBRA, BINS, RECURRENCES
from .device import THREADS, Device, blocks_for

_WARP = 32
_WORTH_CUBLAS = 1 << 30  # multiplications in one product. It is many times faster then, but takes a while to load.


class _GroupsOnGpu(NamedTuple):
    order: Array
    edges: Array  # of each group's samples in that order
    n_groups: int


def row_threads(n_blocks: int) -> int:
    """The threads of a block that takes a whole row. A few rows are soonest done with as many as there can be."""
    return 1024 if n_blocks <= 128 else THREADS


class CudaAlgebra(Algebra):
    _gpu: Device

    def to_backend(self, array: np.ndarray) -> Array:
        return self._gpu.upload(array)

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def empty(self, *shape: int, dtype: Any = np.float64) -> Array:
        return self._gpu.empty(shape, dtype)

    def zeros(self, *shape: int) -> Array:
        return self._gpu.zeros(shape, np.float64)

    def clear(self, array: Array) -> None:
        self._gpu.clear(array)

    def copy(self, source: Array, out: Array) -> None:
        if isinstance(source, np.ndarray):
            self._gpu.copy_to(out, np.ascontiguousarray(source))
        else:
            self._gpu.copy_within(source, out)

    def products(self, left: Array, right: Array) -> Array:
        n_left, n = left.shape
        if left.size * len(right) >= _WORTH_CUBLAS:
            return self.matrix_product(left, right, turns_right=True)
        out = self._gpu.empty((n_left, len(right)), np.float64)
        arguments = left, n_left, right, len(right), n, out
        if min(out.shape) == 1:
            self._gpu.launch(ALGEBRA, "products_one", out.size, row_threads(out.size), *arguments)
        else:
            n_blocks = blocks_for(n_left, 4) * blocks_for(len(right), 4)
            self._gpu.launch(ALGEBRA, "products_four", n_blocks, THREADS, *arguments)
        return out

    def grams(self, rows: Array, width: int) -> Array:
        out = self._gpu.empty((len(rows) // width, width, width), np.float64)
        self._gpu.launch(ALGEBRA, "grams", out.size, row_threads(out.size), rows, width, rows.shape[1], out)
        return out

    def multiply_pairs(self, rows: Array) -> None:
        n_pairs = len(rows) // 3
        self._gpu.launch(ALGEBRA, "multiply_pairs", n_pairs, row_threads(n_pairs), rows, rows.shape[1])

    def subtract(self, rows: Array, factors: Array, vectors: Array) -> None:
        n_rows, n = rows.shape
        if rows.size * len(vectors) >= _WORTH_CUBLAS:
            by_row = self._gpu.view(factors, (n_rows, len(vectors)))
            self._gpu.add_matrix_product(rows, by_row, vectors, turns_left=False, turns_right=False, sign=-1.0)
            return
        name = "subtract_one" if n_rows == 1 else "subtract_eight"
        n_blocks = blocks_for(n_rows, 8) * blocks_for(n, 32)
        self._gpu.launch(ALGEBRA, name, n_blocks, THREADS, rows, n_rows, factors, vectors, len(vectors), n)

    def matrix_product(self, left: Array, right: Array, turns_left: bool = False, turns_right: bool = False) -> Array:
        out = self.zeros(left.shape[1] if turns_left else len(left), len(right) if turns_right else right.shape[1])
        if left.size and right.size:
            self._gpu.add_matrix_product(out, left, right, turns_left, turns_right)
        return out

    def eigenvectors(self, matrix: Array) -> tuple[np.ndarray, Array]:
        return self._gpu.eigenvectors(matrix)

    def leading_eigenvectors(self, matrix: Array, most: int) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = self.eigenvectors(matrix)
        return values[-most:], self.to_host(vectors[-most:])

    def inverse_with_identity(self, matrix: Array) -> tuple[Array, float]:
        return self._gpu.inverse_with_identity(matrix)

    def multiply(self, rows: Array, factors: Array) -> None:
        n_rows, n = rows.shape
        factor_pitch = n if len(factors) == n_rows else 0
        self._gpu.launch(RECURRENCES, "multiply", n_rows, row_threads(n_rows), rows, factors, n, factor_pitch)

    def paired_products(self, left: Array, right: Array) -> Array:
        n_rows, n = left.shape
        out = self._gpu.empty((n_rows,), np.float64)
        self._gpu.launch(RECURRENCES, "paired_products", n_rows, row_threads(n_rows), left, right, n, out)
        return out

    def blend(self, rows: Array, keeps: np.ndarray | float, others: Array, takes: np.ndarray | float) -> None:
        n_rows, n = rows.shape
        factors = np.empty((2, n_rows))
        factors[0] = keeps
        factors[1] = takes
        grid = blocks_for(n), n_rows
        self._gpu.launch(RECURRENCES, "blend", grid, THREADS, rows, others, n, self._gpu.upload(factors))

    def at_samples(self, rows: Array, samples: Array) -> Array:
        n_rows, n_in_store = rows.shape
        out = self._gpu.empty((n_rows, len(samples)), np.float64)
        grid = blocks_for(len(samples)), n_rows
        self._gpu.launch(RECURRENCES, "at_samples", grid, THREADS, rows, n_in_store, samples, len(samples), out)
        return out

    def held_groups(self, groups: Groups) -> Any:
        edges = np.append(groups.starts, len(groups.order))
        upload = self._gpu.upload
        return _GroupsOnGpu(upload(groups.order.astype(np.int32)), upload(edges.astype(np.int32)), len(groups))

    def take_out_groups(self, rows: Array, groups: Any) -> Array:
        out = self._gpu.empty((len(rows), groups.n_groups), np.float64)
        threads = row_threads(len(rows)) if groups.n_groups == 1 else THREADS
        self._gpu.launch(ALGEBRA, "take_out_groups", out.size, threads, rows, rows.shape[1], *groups, out)
        return out

    def indicators(self, groups: Any, start: int, stop: int) -> Array:
        n = len(groups.order)
        out = self.zeros(stop - start, n)
        self._gpu.launch(ALGEBRA, "indicators", stop - start, THREADS, n, groups.order, groups.edges, start, out)
        return out

    def shorten(self, rows: Array, bits: int) -> Rounding:
        n_rows, n = rows.shape
        rounding = Rounding(changes=self.empty(n_rows), totals=self.empty(n_rows))
        self._gpu.launch(ALGEBRA, "shorten", n_rows, row_threads(n_rows), rows, n, bits, *rounding)
        return rounding

    def logistic_residuals(self, log_odds: Array, status: Array, weights: Array) -> Array:
        n_rows, n = log_odds.shape
        deviances = self.empty(n_rows)
        arguments = log_odds, status, n, MOST_LOG_ODDS, weights, deviances
        self._gpu.launch(RECURRENCES, "logistic_residuals", n_rows, THREADS, *arguments)
        return deviances

    def add_by_bin(self, rows: Array, bins: Array, values: Array) -> None:
        n_rows, n = rows.shape
        self._gpu.launch(BINS, "add_by_bin", n_rows, THREADS, rows, bins, n, values, values.shape[1])

    def sums_by_cell(self, rows: Array, bins: Array, factors: Array) -> Array:
        n_rows, n = rows.shape
        n_tasks = n_rows * len(factors)
        out = self.empty(n_rows, len(factors), 9)
        arguments = rows, bins, n, factors, len(factors), n_tasks, out
        self._gpu.launch(BINS, "sums_by_cell", blocks_for(n_tasks, 4), 128, *arguments)
        return out

    def side_by_side(self, pieces: Sequence[Array]) -> Array:
        n_rows = len(pieces[0])
        widths = [piece.size // n_rows for piece in pieces]
        out = self.empty(n_rows, sum(widths))
        for piece, width, end in zip(pieces, widths, itertools.accumulate(widths), strict=True):
            self._gpu.launch(RECURRENCES, "put_columns", n_rows, _WARP, piece, width, out, sum(widths), end - width)
        return out

    def sweep(self, packed: Array, size: int, n_pivots: int) -> Array:
        log_volumes = self.empty(len(packed))
        self._gpu.launch(
            RECURRENCES, "sweep", len(packed), THREADS, packed, size, n_pivots, log_volumes, shared=8 * size
        )
        return log_volumes

    def tabled_cumulants(self, rows: Array, tests: Array, tilts: Array, pieces: Array, knee: float) -> Array:
        out = self.empty(len(tests), 3)
        arguments = rows, rows.shape[1], tests, tilts, pieces, len(pieces), float(knee), out
        self._gpu.launch(ALGEBRA, "tabled_cumulants", len(tests), THREADS, *arguments)
        return out

    def status_cumulants(self, rows: Array, tests: Array, tilts: Array, mu: Array) -> Array:
        n = rows.shape[1]
        out = self.empty(len(tests), 3)
        mu_pitch = n if len(mu) > 1 else 0
        self._gpu.launch(ALGEBRA, "status_cumulants", len(tests), THREADS, rows, n, tests, tilts, mu, mu_pitch, out)
        return out
