"""Counts of genotypes along the markers and along the samples, in one pass that keeps no marker in memory.

A marker's classes follow from its moments. With n calls, whose codes 0, 1 and 2 have the sum t and the squares q,

    n2 = (q - t) / 2        n1 = t - 2 n2        n0 = n - n1 - n2

A sample's counts are a transposed pass, over rows that only flag the heterozygous calls or the missing ones.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..backends.base import Array, Backend, pitch
from ..genotypes import CALLS, Coding
from .counting import counting
from .plan import Plan
from .reader import RowSource
from .slice import Slice

_BLOCK_BYTES = 1 << 23


def streamed(backend: Backend, source: RowSource, indices: np.ndarray) -> Slice:
    """A slice that stays in the store. Its buffers are among the bytes that a rank keeps beside any plan."""
    block = max(1, min(len(indices), _BLOCK_BYTES // pitch(source.coding, source.n_samples)))
    return Slice(backend, source, indices, Plan(backend.mode, in_store=len(indices), block=block, n_states=0))


def blocks_of(markers: Slice, done: Callable[[int], object]) -> Iterator[tuple[slice, Array]]:
    """Read a slice, and give the positions and rows of each block. The CPU's are small, to stay near its caches."""
    plan = markers.plan
    most = plan.block if markers.backend.device else min(plan.block, _BLOCK_BYTES // markers.row_pitch)
    markers.load(lambda _: None)
    for block, rows in markers.blocks(most):
        yield block, rows
        done(len(rows))


class MarkerCounter:
    """Counts each marker's genotypes among the samples that `is_counted` flags."""

    def __init__(self, backend: Backend, coding: Coding, is_counted: np.ndarray) -> None:
        self._backend = backend
        self._coding = coding
        self._counting = backend.to_backend(counting(coding, is_counted))

    def moments(self, rows: Array) -> np.ndarray:
        """The count, sum and sum of squares of each marker's codes (3 x markers), on the host."""
        return self._backend.to_host(self._backend.moments(rows, self._coding, self._counting))

    def classes(self, rows: Array) -> np.ndarray:
        """For calls: n0, n1 and n2 (3 x markers)."""
        n_called, total, squares = self.moments(rows)
        n2 = (squares - total) // 2
        n1 = total - 2 * n2
        return np.array([n_called - n1 - n2, n1, n2], np.int32)


class SampleSums(NamedTuple):
    """For each column of the markers' weights, and each of the store's samples, the sum of the weights over..."""

    heterozygous: np.ndarray  # the sample's heterozygous calls
    called: np.ndarray  # all the calls that it has


class SampleCounter:
    """Adds up the `SampleSums` of blocks of calls."""

    def __init__(self, backend: Backend, n_columns: int, n_samples: int) -> None:
        self._backend = backend
        self._heterozygous = backend.zeros(n_columns, n_samples)
        self._missing = backend.zeros(n_columns, n_samples)
        self._of_all_markers = np.zeros((n_columns, 1))

    def add(self, rows: Array, weights: np.ndarray, has_missing: bool = True, wants_heterozygous: bool = True) -> None:
        """`weights` is columns x markers. Without `has_missing`, no sample that matters has a missing call."""
        backend = self._backend
        weights = np.ascontiguousarray(weights, np.float64)
        self._of_all_markers += weights.sum(axis=1, keepdims=True)
        factors = backend.to_backend(weights)
        ones = backend.to_backend(np.ones(len(rows)))
        heterozygous, missing = backend.flags_of_calls(rows)
        if wants_heterozygous:
            backend.add_transposed(self._heterozygous, heterozygous, CALLS, factors, ones, means=None)
        if has_missing:
            backend.add_transposed(self._missing, missing, CALLS, factors, ones, means=None)

    def sums(self) -> SampleSums:
        to_host = self._backend.to_host
        return SampleSums(to_host(self._heterozygous), self._of_all_markers - to_host(self._missing))
