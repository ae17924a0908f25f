"""Expand packed rows to one side of a tile, and take float64 sums for listed pairs. backends/tiles.py has the terms."""

import numpy as np

from ..tiles import MISSING, NO_SAMPLE, Kind, Side
from .jit import kernel


@kernel
def expand(
    rows: np.ndarray,
    top: int,
    positions: np.ndarray,
    samples: np.ndarray,
    weights: np.ndarray,
    kinds: np.ndarray,
    side: Side,
    start: int,
    stop: int,
) -> None:
    """`rows` are bytes of calls or words of dosages. The side's arrays hold zeros."""
    n_slots = len(samples)
    values, classes = np.empty(n_slots, np.float32), np.empty(n_slots, np.uint8)
    for marker in range(start, stop):
        row, codes = rows[positions[marker]], side.codes[marker]
        mean, shift, unit, commonest = side.levels[marker]
        for slot, sample in enumerate(samples):
            if sample < 0:
                codes[slot] = NO_SAMPLE
            elif rows.itemsize == 2:
                codes[slot] = row[sample]
            else:
                call = row[sample >> 2] >> 2 * (sample & 3) & 3
                codes[slot] = MISSING if call == 3 else call
        first = int(commonest)
        for slot in range(n_slots):
            code = np.int64(codes[slot])
            values[slot] = 0 if code == NO_SAMPLE else ((mean if code == MISSING else code) - shift) * unit
            call = int(4 * code > top) + int(4 * code >= 3 * top) - first
            classes[slot] = 0 if code == NO_SAMPLE else 3 if code == MISSING else call + 3 * (call < 0)
        for p in range(side.bits.shape[1]):
            for word in range(n_slots // 64):
                members, part = np.uint64(0), classes[64 * word : 64 * word + 64]
                for bit in range(64):
                    members |= np.uint64(part[bit] == p + 1) << np.uint64(bit)
                side.bits[marker, p, word] = members
            side.counts[p, marker] = np.count_nonzero(classes == p + 1)
        for p, (kind, weight) in enumerate(kinds):
            plane = side.planes[p, marker]
            for slot in range(n_slots):
                x = values[slot]
                is_member = np.float32(classes[slot] == kind - Kind.CLASS_1 + 1)
                plane[slot] = x if kind == Kind.VALUE else x * x if kind == Kind.SQUARE else is_member
            if weight >= 0:
                plane *= weights[weight]


@kernel(reorder=True)
def product_sums(
    visitors: Side, own: Side, weights: np.ndarray, n_traits: int, edges: np.ndarray, pairs: np.ndarray, out: np.ndarray
) -> None:
    z = np.empty(weights.shape[1])
    n_vectors = len(weights) - n_traits
    for (i, j, trait), sums in zip(pairs, out):  # noqa: B905 (numba takes no `strict`)
        a, b, mean_a, mean_b = visitors.codes[i], own.codes[j], visitors.levels[i, 0], own.levels[j, 0]
        ab = za = zb = zz = 0.0
        for slot in range(len(z)):
            x = 0.0 if a[slot] >= NO_SAMPLE else np.int32(a[slot]) - mean_a
            y = 0.0 if b[slot] >= NO_SAMPLE else np.int32(b[slot]) - mean_b
            z[slot] = product = x * y
            ab, za, zb, zz = ab + product, za + product * x, zb + product * y, zz + product * product
        sums[0], sums[1], sums[2], sums[3] = ab, za, zb, zz
        for k in range(1 + n_vectors):
            weight, total = weights[n_traits + k - 1 if k else trait], 0.0
            for slot in range(len(z)):
                total += z[slot] * weight[slot]
            sums[4 + k] = total
        for group in range(len(edges) - 1):
            part, total = z[edges[group] : edges[group + 1]], 0.0
            for slot in range(len(part)):
                total += part[slot]
            sums[5 + n_vectors + group] = total


@kernel
def cell_sums(
    visitors: Side, own: Side, weights: np.ndarray, n_traits: int, edges: np.ndarray, pairs: np.ndarray, out: np.ndarray
) -> None:
    # Four tables in turn, so that an addition seldom waits for the one before it. Cell 9 takes what is not called.
    tables = np.empty((4, 10, 3))
    for (i, j, trait), sums in zip(pairs, out):  # noqa: B905
        a, b, residual = visitors.codes[i], own.codes[j], weights[trait]
        tables[:] = 0
        for slot in range(len(a)):
            cell, r = np.uint64(min(3 * np.int64(a[slot]) + b[slot], 9)), residual[slot]
            tables[slot & 3, cell, 0] += 1
            tables[slot & 3, cell, 1] += r
            tables[slot & 3, cell, 2] += r * r
        sums[:] = 0
        for table in tables:
            for c in range(9):
                sums[c] += table[c, 0]
                sums[9 + c] += table[c, 1]
                sums[18] += table[c, 2]
