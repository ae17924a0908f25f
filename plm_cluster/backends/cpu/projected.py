"""Sums over projected markers, from the tables of `Projected`. `projected.cu` is the same arithmetic for the GPU."""

from typing import Any

import numpy as np

from ...projection import FRACTION_BITS, PLACE_BYTES
from .jit import kernel

_TILE = 64  # markers between the same two points, which are the lanes of the inner loops
_CONSTANT = 1e-11  # centred squares under this for each sample are rounding error


@kernel(inline=True)
def _place(rows: np.ndarray, marker: int) -> tuple[Any, Any]:
    place = np.int64(0)
    for byte in range(PLACE_BYTES):
        place |= np.int64(rows[marker, byte]) << 8 * byte
    return place >> FRACTION_BITS, (place & (1 << FRACTION_BITS) - 1) / (1 << FRACTION_BITS)


@kernel
def _tile(
    rows: np.ndarray,
    parents: np.ndarray,
    first: int,
    stop: int,
    packed: np.ndarray,
    ways: np.ndarray,
    calls: np.ndarray,
) -> tuple[int, int, bool]:
    """Unpack the markers from `first` on that share its point. Give their number, the point, and whether any family is
    missing. `calls` gets, for each family, the first parent's call, the second's less that, and 1 if either is missing.
    """
    point = _place(rows, first)[0]
    count = 0
    while count < min(_TILE, stop - first):
        its_point, ways[count] = _place(rows, first + count)
        if its_point != point:
            break
        for byte in range(len(packed)):
            packed[byte, count] = rows[first + count, PLACE_BYTES + byte]
        count += 1
    has_missing = False
    for family in range(len(parents)):
        p, q = parents[family]
        of_p = packed[p >> 2]
        of_q = packed[q >> 2]
        base = calls[0, family]
        step = calls[1, family]
        absent = calls[2, family]
        for i in range(count):
            a = np.int32(of_p[i] >> 2 * (p & 3) & 3)
            b = np.int32(of_q[i] >> 2 * (q & 3) & 3)
            is_missing = (a == 3) | (b == 3)
            base[i] = np.int32(0 if is_missing else a)
            step[i] = np.int32(0 if is_missing else b - a)
            absent[i] = is_missing
            has_missing |= is_missing
    return count, point, has_missing


@kernel
def sums(
    rows: np.ndarray,
    parents: np.ndarray,
    table: np.ndarray,
    means: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """A tile's sums are a matrix product: its calls with the table's rows for the two points."""
    n = len(parents)
    k = len(table)
    last_point = -1
    packed = np.empty((parents.max() // 4 + 1, _TILE), np.int32)
    calls = np.empty((3, n, _TILE))
    ways = np.empty(_TILE)
    terms = np.empty((k, 3 * n))
    totals = table[:, 0].copy()
    while start < stop:
        count, point, has_missing = _tile(rows, parents, start, stop, packed, ways, calls)
        if point != last_point:
            for column in range(k):
                for family in range(n):
                    at_point = table[column, 1 + point, family]
                    terms[column, family] = totals[column, family]
                    terms[column, n + family] = at_point
                    terms[column, 2 * n + family] = table[column, 2 + point, family] - at_point
            last_point = point
        if has_missing and len(means):
            absent = np.dot(totals, calls[2] if count == _TILE else calls[2, :, :count].copy())
        for family in range(n):
            step = calls[1, family]
            rise = calls[2, family]
            for i in range(count):
                rise[i] = step[i] * ways[i]
        factors = calls[:3].reshape(3 * n, _TILE)
        found = np.dot(terms, factors if count == _TILE else factors[:, :count].copy())
        for column in range(k):
            column_sums = found[column]
            to = out[column, start : start + count]
            for i in range(count):
                to[i] = column_sums[i]
            for i in range(count if has_missing and len(means) else 0):
                to[i] += absent[column, i] * means[offsets[column] + start + i]
        start += count


@kernel
def squares(
    rows: np.ndarray,
    parents: np.ndarray,
    table: np.ndarray,
    means: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Σ w x², by the formula of `projected_squares.py`.

    Each family adds six terms, which are an entry of the table times a factor from the marker. So a tile's sums are a
    matrix product here too.
    """
    n_families = len(parents)
    n_columns = len(table)
    packed = np.empty((parents.max() // 4 + 1, _TILE), np.int32)
    calls = np.empty((3, n_families, _TILE))
    ways = np.empty(_TILE)
    total_weights = table[:, 0, 0].copy()
    entries = np.empty((n_columns, 6, n_families))
    last_point = -1
    while start < stop:
        count, point, has_missing = _tile(rows, parents, start, stop, packed, ways, calls)
        if point != last_point:
            for column in range(n_columns):
                for family in range(n_families):
                    entries[column, 0, family] = table[column, 0, 0, family]
                    entries[column, 1, family] = table[column, 0, 1 + point, family]
                    entries[column, 2, family] = table[column, 0, 2 + point, family]
                    entries[column, 3, family] = table[column, 1, 1 + point, family]
                    entries[column, 4, family] = table[column, 2, 1 + point, family]
                    entries[column, 5, family] = table[column, 1, 2 + point, family]
            last_point = point
        factors = np.empty((6, n_families, count))
        for family in range(n_families):
            for i in range(count):
                base = calls[0, family, i]
                to_right = calls[1, family, i] * ways[i]
                to_left = calls[1, family, i] - to_right
                factors[0, family, i] = base * base
                factors[1, family, i] = 2 * base * to_left
                factors[2, family, i] = 2 * base * to_right
                factors[3, family, i] = to_left * to_left
                factors[4, family, i] = 2 * to_left * to_right
                factors[5, family, i] = to_right * to_right
        found = np.dot(entries.reshape(n_columns, 6 * n_families), factors.reshape(6 * n_families, count))
        if has_missing and len(means):
            absent = np.dot(total_weights, calls[2, :, :count].copy())
            for column in range(n_columns):
                for i in range(count):
                    found[column, i] += absent[column, i] * means[offsets[column] + start + i] ** 2
        for column in range(n_columns):
            for i in range(count):
                out[column, start + i] = found[column, i]
        start += count


@kernel
def moments(rows: np.ndarray, parents: np.ndarray, table: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """The count, sum and centred sum of squares (3 x markers), from a `moment_table`."""
    packed = np.empty((parents.max() // 4 + 1, _TILE), np.int32)
    calls = np.empty((3, len(parents), _TILE))
    ways = np.empty(_TILE)
    called = np.empty(_TILE)
    totals = np.empty(_TILE)
    squares = np.empty(_TILE)
    while start < stop:
        count, point, _ = _tile(rows, parents, start, stop, packed, ways, calls)
        called[:] = 0
        totals[:] = 0
        squares[:] = 0
        for family in range(len(parents)):
            n = table[0, 0, family]
            left, left_squares, across = table[:, 1 + point, family]
            right = table[0, 2 + point, family]
            right_squares = table[1, 2 + point, family]
            base = calls[0, family]
            step = calls[1, family]
            absent = calls[2, family]
            for i in range(count):
                t = ways[i]
                u = 1 - ways[i]
                h = u * left + t * right
                hh = u * u * left_squares + 2 * t * u * across + t * t * right_squares
                called[i] += n - n * absent[i]
                totals[i] += n * base[i] + step[i] * h
                squares[i] += n * base[i] * base[i] + step[i] * (2 * base[i] * h + step[i] * hh)
        for i in range(count):
            css = squares[i] - totals[i] ** 2 / max(called[i], 1)
            out[0, start + i] = called[i]
            out[1, start + i] = totals[i]
            out[2, start + i] = css if css > _CONSTANT * called[i] else 0
        start += count
