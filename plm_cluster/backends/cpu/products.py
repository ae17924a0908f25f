"""A recipe's products and counts for part of a tile, in float32: by BLAS for dosages, and by class for calls.

Sums are planes x columns x visitors. Counts are columns x own bit planes x the visitors' bit planes x visitors.
"""

from collections.abc import Iterator

import numpy as np

from ..tiles import SEGMENT, Kind, Recipe, Side, Window, padded
from .class_sums import LANES, class_sums


def dense_sums(recipe: Recipe, visitors: Side, own: Side, window: Window) -> np.ndarray:
    """For the whole groups that a window's rows lie in."""
    rows, columns = slice(window.top // LANES * LANES, padded(window.bottom)), slice(window.left, window.right)
    sums = np.zeros((recipe.n_sums, columns.stop - columns.start, rows.stop - rows.start), np.float32)
    for out, (plane, own_plane, slots) in zip(sums, _each_sum(recipe), strict=True):
        for part in (slice(*segment) for segment in _segments(slots)):
            out += own.planes[own_plane, columns, part] @ visitors.planes[plane, rows, part].T
    return sums


def counts_alone(visitors: Side, own: Side, window: Window, columns: np.ndarray) -> np.ndarray:
    """For some columns of a window that lies in one group."""
    flags = visitors.bits[window.top // LANES]
    slots = range(len(flags) if flags.size else 1)
    return _by_class(np.zeros((len(slots), LANES), np.float32), flags, own, slots, window, columns)[1]


def call_sums(
    recipe: Recipe, visitors: Side, own: Side, window: Window, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sums and counts, for some columns of a window that lies in one group. The counts ride on the first product."""
    group, (mean, shift, unit, commonest) = window.top // LANES, own.levels[window.left : window.right].T
    codes = np.stack([(commonest + 1) % 3, (commonest + 2) % 3, mean][: recipe.bit_planes], axis=1)
    values = ((codes - shift[:, None]) * unit[:, None]).astype(np.float32)
    sums, flags = np.empty((recipe.n_sums, len(mean), LANES), np.float32), visitors.bits[group]
    no_flags, known = np.empty((0, 0, LANES), np.uint8), dict[tuple[int, range], np.ndarray]()
    for place, (plane, own_plane, slots) in enumerate(_each_sum(recipe)):
        if (plane, slots) not in known:
            rows = visitors.planes[plane, group]
            known[plane, slots], found = _by_class(rows, no_flags if place else flags, own, slots, window, columns)
        if not place:
            counts = found
        if (kind := recipe.own_planes[own_plane].kind) == Kind.VALUE:
            np.einsum("jqv,jq->jv", known.pop((plane, slots)), values, out=sums[place])
        else:
            sums[place] = known[plane, slots][:, kind - Kind.CLASS_1]
    return sums, counts


def _by_class(
    rows: np.ndarray, flags: np.ndarray, own: Side, slots: range, window: Window, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    parts = (class_sums(rows, flags, own.bits, segment, columns, window) for segment in _segments(slots))
    sums, few = next(parts)
    counts = few.astype(np.int32)
    for more_sums, more_counts in parts:
        sums += more_sums
        counts += more_counts
    return sums, counts


def _each_sum(recipe: Recipe) -> Iterator[tuple[int, int, range]]:
    return ((plane, product.own_plane, product.slots) for product in recipe.products for plane in product.planes)


def _segments(slots: range) -> list[tuple[int, int]]:
    return [(start, min(start + SEGMENT, slots.stop)) for start in slots[::SEGMENT]]
