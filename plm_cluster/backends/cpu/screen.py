"""The frame of every pair screen. Each screen is the twin of a CUDA file of its name, which describes its arrays.

A call takes some rows of a window. `sums` is planes x rows x columns of that part, and `head` gets the number of hits
and then of each outcome. It stops early once `hits` has overflowed.
"""

from typing import NamedTuple

import numpy as np

from ..tiles import Side, Window, is_paired
from .jit import kernel, popcount

TESTED, TOO_CLOSE, SMALL_CELL, HIGH_LD, ALIASED, NOT_COUNTED = range(6)
_is_paired = kernel(is_paired)


class Settings(NamedTuple):
    group_units: np.ndarray
    aliased_cells: np.ndarray
    min_distance: int
    n_traits: int
    n_vectors: int
    is_counted: bool
    is_interaction: bool
    n: float
    min_cell: int
    max_ld: float
    product_error: float
    moment_error: float
    basis_error: float


class Ready(NamedTuple):
    side: Side
    turns: np.ndarray
    places: np.ndarray
    records: np.ndarray


class Row(NamedTuple):
    """One visitor's pairs. The last axis of each array is the window's columns."""

    both: np.ndarray  # 3 x 3: samples in each two bit planes
    cell: np.ndarray  # 3 x 3: samples in each two classes
    outcome: np.ndarray


@kernel
def new_row(window: Window) -> Row:
    width = window.right - window.left
    return Row(np.zeros((3, 3, width)), np.zeros((3, 3, width)), np.empty(width, np.int64))


@kernel
def _count(a: np.ndarray, bits: np.ndarray, both: np.ndarray) -> None:
    for j in range(len(bits)):
        n11 = n12 = n21 = n22 = 0
        for w in range(a.shape[1]):
            n11, n12 = n11 + popcount(a[0, w] & bits[j, 0, w]), n12 + popcount(a[0, w] & bits[j, 1, w])
            n21, n22 = n21 + popcount(a[1, w] & bits[j, 0, w]), n22 + popcount(a[1, w] & bits[j, 1, w])
        both[0, 0, j], both[0, 1, j], both[1, 0, j], both[1, 1, j] = n11, n12, n21, n22
        if len(a) == 3:
            n13 = n23 = n31 = n32 = n33 = 0
            for w in range(a.shape[1]):
                n13, n23 = n13 + popcount(a[0, w] & bits[j, 2, w]), n23 + popcount(a[1, w] & bits[j, 2, w])
                n31, n32 = n31 + popcount(a[2, w] & bits[j, 0, w]), n32 + popcount(a[2, w] & bits[j, 1, w])
                n33 += popcount(a[2, w] & bits[j, 2, w])
            both[0, 2, j], both[1, 2, j], both[2, 0, j], both[2, 1, j], both[2, 2, j] = n13, n23, n31, n32, n33


@kernel
def complete(cell: np.ndarray, both: np.ndarray, row: np.ndarray, columns: np.ndarray, left: int, total: float) -> None:
    """The nine cells, from the sums over each two bit planes, over each bit plane, and over all the samples."""
    cell[0, 0] = total
    for p in range(len(row)):
        for j in range(cell.shape[2]):
            column_rest = columns[p, left + j] - both[0, p, j] - both[1, p, j] - both[2, p, j]
            cell[0, 0, j] -= row[p] + column_rest
            if p < 2:
                cell[1 + p, 0, j] = row[p] - both[p, 0, j] - both[p, 1, j] - both[p, 2, j]
                cell[0, 1 + p, j], cell[1 + p, 1, j], cell[1 + p, 2, j] = column_rest, both[p, 0, j], both[p, 1, j]


@kernel
def begin_row(a: Ready, b: Ready, settings: Settings, i: int, window: Window, row: Row) -> None:
    """Count the classes, and apply the filters that all the tests share."""
    if len(a.side.counts):
        _count(a.side.bits[i], b.side.bits[window.left : window.right], row.both)
        complete(row.cell, row.both, a.side.counts[:, i], b.side.counts, window.left, settings.n)
    for at, j in enumerate(range(window.left, window.right)):
        outcome = TESTED
        if not _is_paired(a.turns[i], b.turns[j]):
            outcome = NOT_COUNTED
        elif abs(a.places[i] - b.places[j]) < settings.min_distance:
            outcome = TOO_CLOSE
        elif settings.min_cell > 1:
            for c in range(9):
                outcome = SMALL_CELL if 0 < row.cell[c // 3, c % 3, at] < settings.min_cell else outcome
        row.outcome[at] = outcome


@kernel
def add_hit(head: np.ndarray, hits: np.ndarray, i: int, j: int, trait: int) -> None:
    if head[0] < len(hits):
        hits[head[0], 0], hits[head[0], 1], hits[head[0], 2] = i, j, trait
    head[0] += 1
