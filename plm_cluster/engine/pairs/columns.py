"""A batch of pairs as columns in a back end's memory: the terms of their tests, and the indicators of their cells."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...backends.base import Array, Backend, pitch
from ...genotypes import CALLS, Coding
from ...stats.algebra import copy_of
from ...stats.robust_pairs import Terms

_LOW_BITS = 0x55  # of the four calls in a byte


class PairColumns:
    """`rows` has the packed rows of the first markers and of the second, as 2 x pairs x bytes.

    `samples` is in the back end, and has the places in the store of the analysed samples. A column has the shape
    (pairs, samples). A set of samples is held as packed rows of calls, which are 1 for its members and otherwise 0.
    """

    def __init__(self, backend: Backend, coding: Coding, samples: Array, rows: np.ndarray) -> None:
        self._backend = backend
        self._coding = coding
        self._samples = samples
        self._rows = rows
        self._in_first, self._in_second = (_classes(_calls(of_side, coding)) for of_side in rows)
        self._zeros = backend.to_backend(np.zeros(rows.shape[1]))
        self._ones = backend.to_backend(np.ones(rows.shape[1]))

    def product_terms(self) -> Terms:
        """The product of the centred dosages, given both."""
        backend = self._backend
        positions = backend.to_backend(np.arange(self._rows.shape[1]))
        a, b = (
            backend.centred(backend.to_backend(np.ascontiguousarray(rows)), positions, self._coding, self._samples)[0]
            for rows in self._rows
        )
        product = copy_of(backend, a)
        backend.multiply(product, b)
        return Terms([a, b], [product])

    def class_terms(self, beyond_classes: bool) -> Terms:
        """The cells, given each marker's classes if `beyond_classes`. Samples that lack a call have their own mean."""
        is_called = np.bitwise_or.reduce(self._in_first) & np.bitwise_or.reduce(self._in_second)
        classes = [self._column(in_class & is_called) for in_class in (*self._in_first[1:], *self._in_second[1:])]
        cells = [self._column(in_a & in_b) for in_a in self._in_first[1:] for in_b in self._in_second[1:]]
        called = [self._column(is_called)]
        return Terms(called + classes, cells) if beyond_classes else Terms(called, classes + cells)

    def cell_sums(self, columns: Sequence[Array]) -> np.ndarray:
        """Columns x pairs x 3 x 3: the sums of some columns over each cell. A sample that lacks a call is in none."""
        backend = self._backend
        sums = [[backend.paired_products(cell, column) for column in columns] for cell in self._cells()]
        on_host = np.array([[backend.to_host(of_column) for of_column in of_cell] for of_cell in sums])
        return on_host.transpose(1, 2, 0).reshape(len(columns), -1, 3, 3)

    def _cells(self) -> Iterator[Array]:
        for in_a in self._in_first:
            for in_b in self._in_second:
                yield self._column(in_a & in_b)

    def _column(self, members: np.ndarray) -> Array:
        backend = self._backend
        rows = backend.to_backend(np.ascontiguousarray(members))
        return backend.unpacked(rows, CALLS, self._samples, self._zeros, self._ones)


def _classes(calls: np.ndarray) -> np.ndarray:
    """3 x markers x bytes: the set of the samples with each call."""
    low = calls & _LOW_BITS
    high = calls >> 1 & _LOW_BITS
    return np.stack([(low | high) ^ _LOW_BITS, low & ~high, high & ~low])


def _calls(rows: np.ndarray, coding: Coding) -> np.ndarray:
    """Padded rows of calls from any. A dosage counts as the nearest of the range's ends and its middle."""
    if coding.bits == 2:
        return rows
    codes = np.ascontiguousarray(rows).view("<u2")
    calls = (codes > coding.top // 4).astype(np.uint8) + (codes >= coding.top - coding.top // 4)
    calls[codes == coding.missing] = CALLS.missing
    packed = CALLS.pack(calls)
    return np.pad(packed, ((0, 0), (0, pitch(CALLS, codes.shape[1]) - packed.shape[1])))
