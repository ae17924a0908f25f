"""Expand packed rows to one side of a tile, and take float64 sums for listed pairs. backends/tiles.py has the terms."""

import numpy as np

from ..tiles import MISSING, NO_SAMPLE, PlaneKind, Side
from .jit import kernel


@kernel
def expand(
    rows: np.ndarray,
    top: int,
    positions: np.ndarray,
    levels: np.ndarray,
    samples: np.ndarray,
    weights: np.ndarray,
    kinds: np.ndarray,
    all_codes: np.ndarray,
    all_classes: np.ndarray,
    planes: np.ndarray,
) -> None:
    """`rows` are bytes of calls or words of dosages. A sample's class is given as 3 where it is missing."""
    n_slots = len(samples)
    values = np.empty(n_slots, np.float32)
    for marker, position in enumerate(positions):
        row = rows[position]
        codes = all_codes[marker]
        classes = all_classes[marker]
        mean, shift, unit, commonest = levels[marker]
        for slot in range(n_slots):
            sample = np.uint32(max(samples[slot], 0))
            if rows.itemsize == 2:
                codes[slot] = row[sample]
            else:
                codes[slot] = row[np.uint32(sample >> 2)] >> 2 * (sample & 3) & 3
        first = np.int32(commonest)
        missing = np.int32(MISSING if rows.itemsize == 2 else 3)
        fill = np.float32((mean - shift) * unit)
        zero = np.float32(shift)
        step = np.float32(unit)
        for slot in range(n_slots):
            code = np.int32(codes[slot])
            is_sample = samples[slot] >= 0
            call = np.int32(np.int32(code > top // 4) + np.int32(code >= (3 * top + 3) // 4) - first)
            flag = 3 if code == missing else call + 3 if call < 0 else call
            value = fill if code == missing else (np.float32(code) - zero) * step
            codes[slot] = NO_SAMPLE if not is_sample else MISSING if code == missing else code
            values[slot] = value if is_sample else np.float32(0)
            classes[slot] = flag if is_sample else 0
        for p, (kind, weight) in enumerate(kinds):
            plane = planes[p, marker]
            flag = kind - PlaneKind.CLASS_1 + 1
            for slot in range(n_slots):
                x = values[slot]
                is_member = np.float32(classes[slot] == flag)
                plane[slot] = x if kind == PlaneKind.VALUE else x * x if kind == PlaneKind.SQUARE else is_member
            if weight >= 0:
                factors = weights[weight]
                for slot in range(n_slots):
                    plane[slot] *= factors[slot]


@kernel(reorder=True)
def product_sums(
    visitors: Side,
    owned: Side,
    weights: np.ndarray,
    n_traits: int,
    edges: np.ndarray,
    pairs: np.ndarray,
    out: np.ndarray,
) -> None:
    """The sums of the linear test for some pairs, as `Recipe.refit_width` lists them."""
    z = np.empty(weights.shape[1])
    n_vectors = len(weights) - n_traits
    for (i, j, trait), sums in zip(pairs, out):  # noqa: B905 (numba takes no `strict`)
        a = visitors.codes[i]
        b = owned.codes[j]
        mean_a = visitors.levels[i, 0]
        mean_b = owned.levels[j, 0]
        ab = za = zb = zz = 0.0
        for slot in range(len(z)):
            x = 0.0 if a[slot] >= NO_SAMPLE else np.int32(a[slot]) - mean_a
            y = 0.0 if b[slot] >= NO_SAMPLE else np.int32(b[slot]) - mean_b
            z[slot] = product = x * y
            ab += product
            za += product * x
            zb += product * y
            zz += product * product
        sums[0] = ab
        sums[1] = za
        sums[2] = zb
        sums[3] = zz
        for k in range(1 + n_vectors):
            weight = weights[n_traits + k - 1 if k else trait]
            total = 0.0
            for slot in range(len(z)):
                total += z[slot] * weight[slot]
            sums[4 + k] = total
        for group in range(len(edges) - 1):
            part = z[edges[group] : edges[group + 1]]
            total = 0.0
            for slot in range(len(part)):
                total += part[slot]
            sums[5 + n_vectors + group] = total


@kernel
def cell_sums(
    visitors: Side,
    owned: Side,
    weights: np.ndarray,
    n_traits: int,
    edges: np.ndarray,
    pairs: np.ndarray,
    out: np.ndarray,
) -> None:
    """The sums of the tests of classes for some pairs, as `Recipe.refit_width` lists them."""
    # Four tables in turn, so that an addition seldom waits for the one before it. Cell 9 takes what is not called.
    tables = np.empty((4, 10, 3))
    for (i, j, trait), sums in zip(pairs, out):  # noqa: B905
        a = visitors.codes[i]
        b = owned.codes[j]
        residual = weights[trait]
        tables[:] = 0
        for slot in range(len(a)):
            cell = np.uint64(min(3 * np.int64(a[slot]) + b[slot], 9))
            r = residual[slot]
            tables[slot & 3, cell, 0] += 1
            tables[slot & 3, cell, 1] += r
            tables[slot & 3, cell, 2] += r * r
        sums[:] = 0
        for table in tables:
            for c in range(9):
                sums[c] += table[c, 0]
                sums[9 + c] += table[c, 1]
                sums[18] += table[c, 2]


@kernel
def listed_cell_sums(
    rows: np.ndarray,
    bits: int,
    top: int,
    pairs: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Add each sample's weights (samples x weights) to out[pair, 4 a + b], where a class is 3 for a missing call."""
    classes = np.empty((2, len(weights)), np.uint8)
    for pair in range(start, stop):
        for side in range(2):
            _classify(rows[pairs[pair, side]], bits, top, classes[side])
        sums = out[pair]
        for sample in range(len(weights)):
            cell = np.uint64(4 * classes[0, sample] + classes[1, sample])
            for weight in range(weights.shape[1]):
                sums[cell, weight] += weights[sample, weight]


@kernel
def _classify(row: np.ndarray, bits: int, top: int, classes: np.ndarray) -> None:
    if bits == 2:
        for sample in range(len(classes)):
            classes[sample] = row[np.uint64(sample >> 2)] >> 2 * (sample & 3) & 3
        return
    for sample in range(len(classes)):
        code = row[2 * sample] | np.int64(row[2 * sample + 1]) << 8
        classes[sample] = 3 if code == MISSING else int(4 * code > top) + int(4 * code >= 3 * top)
