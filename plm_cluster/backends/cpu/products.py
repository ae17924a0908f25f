"""A recipe's products and counts for part of a tile, in float32: by BLAS for dosages, and by class for calls.

Sums are planes x columns x visitors. Counts are columns x the owned bit planes x the visitors' bit planes x visitors.
"""

from collections.abc import Iterator

import numpy as np

from ..tiles import SEGMENT, PlaneKind, Recipe, Side, Window, padded
from .class_sums import LANES, class_sums


def dense_sums(recipe: Recipe, visitors: Side, owned: Side, window: Window) -> np.ndarray:
    """The sums of dosages, for the whole groups of visitors that a window's rows lie in."""
    rows = slice(window.top // LANES * LANES, padded(window.bottom))
    columns = slice(window.left, window.right)
    sums = np.zeros((recipe.n_sums, columns.stop - columns.start, rows.stop - rows.start), np.float32)
    for out, (plane, owned_plane, slots) in zip(sums, _each_sum(recipe), strict=True):
        for start, stop in _segments(slots):
            out += owned.planes[owned_plane, columns, start:stop] @ visitors.planes[plane, rows, start:stop].T
    return sums


def counts_alone(visitors: Side, owned: Side, window: Window, columns: np.ndarray) -> np.ndarray:
    """The counts for some columns of a window whose rows lie in one group of visitors."""
    flags = visitors.bits[window.top // LANES]
    n_slots = len(flags) if flags.size else 1  # without bit planes, one slot gives the empty counts their shape
    no_values = np.zeros((n_slots, LANES), np.float32)
    _, counts = _by_class(no_values, flags, owned, range(n_slots), window, columns)
    return counts


def call_sums(
    recipe: Recipe, visitors: Side, owned: Side, window: Window, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sums and counts of calls, for some columns of a window whose rows lie in one group of visitors.

    A visitor's plane is first added up within each class of the owned marker. The product with the owned marker's
    values is then those few sums, each times its class's value. The counts are taken along with the first product.
    """
    group = window.top // LANES
    mean, zero_code, unit, commonest = owned.levels[window.left : window.right].T
    class_codes = np.stack([(commonest + 1) % 3, (commonest + 2) % 3, mean][: recipe.bit_planes], axis=1)
    class_values = ((class_codes - zero_code[:, None]) * unit[:, None]).astype(np.float32)
    no_flags = np.empty((0, 0, LANES), np.uint8)

    sums = np.empty((recipe.n_sums, len(mean), LANES), np.float32)
    by_class: dict[tuple[int, range], np.ndarray] = {}  # columns x classes x visitors, for a plane and its slots
    for number, (plane, owned_plane, slots) in enumerate(_each_sum(recipe)):
        values = visitors.planes[plane, group]
        if number == 0:
            by_class[plane, slots], counts = _by_class(values, visitors.bits[group], owned, slots, window, columns)
        elif (plane, slots) not in by_class:
            by_class[plane, slots], _ = _by_class(values, no_flags, owned, slots, window, columns)
        kind = recipe.owned_planes[owned_plane].kind
        if kind == PlaneKind.VALUE:
            np.einsum("jqv,jq->jv", by_class.pop((plane, slots)), class_values, out=sums[number])
        else:
            sums[number] = by_class[plane, slots][:, kind - PlaneKind.CLASS_1]
    return sums, counts


def _by_class(
    values: np.ndarray, flags: np.ndarray, owned: Side, slots: range, window: Window, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What `class_sums` gives, over any number of slots."""
    first_segment, *later_segments = _segments(slots)
    sums, counts = class_sums(values, flags, owned.bits, first_segment, columns, window)
    counts = counts.astype(np.int32)
    for segment in later_segments:
        more_sums, more_counts = class_sums(values, flags, owned.bits, segment, columns, window)
        sums += more_sums
        counts += more_counts
    return sums, counts


def _each_sum(recipe: Recipe) -> Iterator[tuple[int, int, range]]:
    """For each of a tile's sums: the visitors' plane, the owned markers' plane, and the slots."""
    for product in recipe.products:
        for plane in product.planes:
            yield plane, product.owned_plane, product.slots


def _segments(slots: range) -> list[tuple[int, int]]:
    return [(start, min(start + SEGMENT, slots.stop)) for start in slots[::SEGMENT]]
