"""The frame of every pair screen. Each screen is the twin of a CUDA file of its name, which describes its arrays.

A call takes one group of LANES visitors and a window's columns. `sums` is planes x columns x visitors, in which the
group begins at `lane`, and `counts` is as in products.py.
`head` gets the number of hits and then of each outcome; a screen stops early once `hits` overflows.

The visitors are vector lanes. Their numbers lie in one flat array `s`, LANES apart, because the compiler vectorises a
loop only if it can see that what is written is not read.
"""

from typing import NamedTuple

import numpy as np

from ..tiles import Side, Window, is_paired
from .class_sums import LANES
from .jit import kernel

TESTED, TOO_CLOSE, SMALL_CELL, HIGH_LD, ALIASED, NOT_COUNTED = range(6)
# Places in `s`: the samples in each two bit planes and in each two classes (3 x 3), and in each bit plane.
BOTH, CELL, COUNTS, OUTCOME, FOUND, FIRST_HIT, FRAME_END = (LANES * place for place in (0, 9, 18, 21, 22, 23, 24))
_is_paired = kernel(is_paired)


class Settings(NamedTuple):
    """What the screens need of a recipe, in a form that numba takes."""

    group_units: np.ndarray
    bare_cells: np.ndarray
    min_distance: int
    n_traits: int
    n_vectors: int
    is_counted: bool
    screen: int
    n: float
    min_cell: int
    max_ld: float
    product_error: float
    moment_error: float
    basis_error: float
    least_chance: float
    chance_step: float


class Ready(NamedTuple):
    """A side with its description, as the CPU's screens take it. They call the visitors `a` and the owned side `b`."""

    side: Side
    turns: np.ndarray
    places: np.ndarray
    records: np.ndarray


@kernel
def met_columns(visitor_turns: np.ndarray, owned_turns: np.ndarray, window: Window) -> np.ndarray:
    """The columns of a window that are paired with any of its rows."""
    is_met = np.zeros(len(owned_turns), np.bool_)
    for j in range(window.left, window.right):
        for turn in visitor_turns[window.top : window.bottom]:
            is_met[j] |= _is_paired(turn, owned_turns[j])
    return np.flatnonzero(is_met)


@kernel
def load(s: np.ndarray, place: int, rows: np.ndarray, first: int) -> None:
    """Copy the lanes of some rows."""
    for row in range(len(rows)):
        for v in range(LANES):
            s[place + row * LANES + v] = rows[row, first + v]


@kernel
def complete(s: np.ndarray, owned_sums: np.ndarray, total: float) -> None:
    """Fill CELL from BOTH and COUNTS, given the owned marker's sums over each bit plane and over all the samples."""
    b1, b2, b3 = owned_sums[0], owned_sums[1], owned_sums[2] if len(owned_sums) > 2 else 0.0
    for v in range(LANES):
        n11, n12, n13 = s[v], s[LANES + v], s[2 * LANES + v]
        n21, n22, n23 = s[3 * LANES + v], s[4 * LANES + v], s[5 * LANES + v]
        n01, n02 = b1 - n11 - n21 - s[6 * LANES + v], b2 - n12 - n22 - s[7 * LANES + v]
        n03 = b3 - n13 - n23 - s[8 * LANES + v]
        a1, a2, a3 = s[COUNTS + v], s[COUNTS + LANES + v], s[COUNTS + 2 * LANES + v]
        s[CELL + v] = total - a1 - a2 - a3 - n01 - n02 - n03
        s[CELL + LANES + v] = n01
        s[CELL + 2 * LANES + v] = n02
        s[CELL + 3 * LANES + v] = a1 - n11 - n12 - n13
        s[CELL + 4 * LANES + v] = n11
        s[CELL + 5 * LANES + v] = n12
        s[CELL + 6 * LANES + v] = a2 - n21 - n22 - n23
        s[CELL + 7 * LANES + v] = n21
        s[CELL + 8 * LANES + v] = n22


@kernel
def begin_column(
    s: np.ndarray, a: Ready, b: Ready, settings: Settings, counts: np.ndarray, window: Window, j: int
) -> None:
    """Fill in the cells, and apply the filters that all the tests share. COUNTS must have been loaded."""
    if len(a.side.counts):
        for p in range(counts.shape[1]):
            for q in range(counts.shape[1]):
                out = s[BOTH + (3 * p + q) * LANES :]
                found = counts[j - window.left, q, p]
                for v in range(LANES):
                    out[v] = found[v]
        complete(s, b.side.counts[:, j], settings.n)
    apply_limits(s, a, b, settings, window, j)


@kernel
def apply_limits(s: np.ndarray, a: Ready, b: Ready, settings: Settings, window: Window, j: int) -> None:
    first = window.top // LANES * LANES
    turn = b.turns[j]
    place = b.places[j]
    turns = a.turns[first:]
    places = a.places[first:]
    for v in range(LANES):
        is_wanted = _is_paired(turns[v], turn) & (window.top <= first + v) & (first + v < window.bottom)
        is_close = abs(places[v] - place) < settings.min_distance
        s[OUTCOME + v] = NOT_COUNTED if not is_wanted else TOO_CLOSE if is_close else TESTED
    if settings.min_cell > 1:
        leave_out_by_cells(s, settings.bare_cells, settings.min_cell, SMALL_CELL)


@kernel
def leave_out_by_cells(s: np.ndarray, bare_cells: np.ndarray, least: int, reason: int) -> None:
    """Leave out the pairs whose cells of `least` or more samples leave no interaction to test."""
    for v in range(LANES):
        cells = 0
        for c in range(9):
            cells |= int(s[CELL + c * LANES + v] >= least) << c
        leave_out(s, v, bare_cells[np.uint64(cells)] > 0, reason)


@kernel
def leave_out_by_ld(s: np.ndarray, dosages: int, y1: float, y2: float, max_ld: float) -> None:
    """The dosages of classes 1 and 2, less that of class 0, are at a place in `s` for the visitors."""
    for v in range(LANES):
        total = a = b = aa = bb = ab = 0.0
        for c in range(9):
            n = s[CELL + c * LANES + v]
            x = s[np.uint64(dosages + (c // 6) * LANES + v)] * (c >= 3)
            y = y1 * (c % 3 == 1) + y2 * (c % 3 == 2)
            total += n
            a += n * x
            b += n * y
            aa += n * x * x
            bb += n * y * y
            ab += n * x * y
        leave_out(s, v, (total * ab - a * b) ** 2 > max_ld * (total * aa - a * a) * (total * bb - b * b), HIGH_LD)


@kernel(inline=True)
def leave_out(s: np.ndarray, v: int, applies: bool, reason: int) -> None:
    s[OUTCOME + v] = reason if applies & (s[OUTCOME + v] == TESTED) else s[OUTCOME + v]


@kernel
def add_hits(s: np.ndarray, window: Window, j: int, trait: int, head: np.ndarray, hits: np.ndarray) -> None:
    """List the lanes that are FOUND and still to be tested."""
    for v in range(LANES):
        if s[FOUND + v] and s[OUTCOME + v] == TESTED:
            if head[0] < len(hits):
                hits[head[0], 0] = window.top // LANES * LANES + v
                hits[head[0], 1] = j
                hits[head[0], 2] = trait
            head[0] += 1
    for v in range(LANES * (trait == 0)):
        s[FIRST_HIT + v] = s[FOUND + v]


@kernel
def end_column(s: np.ndarray, head: np.ndarray) -> None:
    """A hit on the first trait is left to the refit to count."""
    n_tested = 0
    for v in range(LANES):
        if s[OUTCOME + v] == TESTED:
            n_tested += s[FIRST_HIT + v] == 0
        else:
            head[1 + int(s[OUTCOME + v])] += 1
    head[1 + TESTED] += n_tested
