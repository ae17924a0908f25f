"""Sums over the samples of each marker. Every kernel does the markers `start..stop`.

Calls are never unpacked. A byte holds four of them, so its share of Σ w x is one entry of a small table, and an entry
is a vector. For one weight column its two lanes are Σ w x and Σ w over the missing calls. For several, each has a
lane, missing calls count as zero there, and they are added one by one.

With `squared` a kernel gives Σ w x²: the tables count a call of 2 as 4, and a missing call is the square of its mean.
"""

import numpy as np

from .jit import PAIR_TABLE, WIDE_TABLE, add_lookups, add_vectors, kernel, popcount, prefetch, trailing_zeros

LOW_BITS = np.uint64(0x5555555555555555)
ONE = np.uint64(1)
TILE = 2048  # markers that share one set of tables
LANES = 8  # weight columns per entry: one cache line
# The lanes of a vector go to the intrinsics as a tuple, whose length is known when the kernel is compiled.
_PAIR = (0,) * 2
_WIDE = (0,) * LANES


@kernel
def call_moments(words: np.ndarray, left_out: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """The count, sum and sum of squares of each marker's calls (3 x markers)."""
    for marker in range(start, stop):
        row = words[marker]
        low = high = absent = 0
        for w in range(len(row)):
            word = row[w] | left_out[w]
            low += popcount(word & LOW_BITS)
            high += popcount(word >> ONE & LOW_BITS)
            absent += popcount(word & word >> ONE & LOW_BITS)
        ones, twos = low - absent, high - absent
        out[0, marker], out[1, marker], out[2, marker] = 32 * len(row) - absent, ones + 2 * twos, ones + 4 * twos


@kernel
def dosage_moments(codes: np.ndarray, left_out: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """The count, sum and sum of squares of each marker's dosages (3 x markers), in codes."""
    for marker in range(start, stop):
        row = codes[marker]
        called = total = squares = 0
        for i in range(len(row)):
            present = (row[i] | left_out[i]) != 0xFFFF
            code = np.int64(row[i]) * present
            called += present
            total += code
            squares += code * code
        out[0, marker], out[1, marker], out[2, marker] = called, total, squares


@kernel
def one_call_sum(
    words: np.ndarray, weights: np.ndarray, squared: bool, means: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """`weights` has one value per sample. Empty `means` skip the missing calls."""
    n_words, size = words.shape[1], _tile_size(stop - start)
    flat, totals = words.reshape(-1), _aligned(2 * size)
    tables, halves = _aligned(16 * PAIR_TABLE), np.empty((32, 2))
    values = _call_values(squared)
    for first in range(start, stop, size):
        count = min(size, stop - first)
        totals[:] = 0
        for w in range(n_words):
            for byte in range(8):
                for half in range(2):
                    i = 32 * w + 4 * byte + 2 * half
                    for codes in range(16):
                        a, b = codes & 3, codes >> 2
                        halves[16 * half + codes, 0] = values[a] * weights[i] + values[b] * weights[i + 1]
                        halves[16 * half + codes, 1] = a // 3 * weights[i] + b // 3 * weights[i + 1]
                for high in range(16):
                    for low in range(16):
                        add_vectors(tables, byte * PAIR_TABLE + 16 * high + low, halves, low, halves, 16 + high, _PAIR)
            # Each word asks for an eighth of the rows' next cache lines.
            ahead = (first + (w & 7) * (count + 7 >> 3)) * n_words + (w | 7) + 1
            for i in range(count):
                prefetch(flat, ahead + (i >> 3) * n_words)
                add_lookups(totals, i, tables, flat, (first + i) * n_words + w, _PAIR)
        for i in range(count):
            out[0, first + i] = totals[2 * i] + (
                _power(means[first + i], squared) * totals[2 * i + 1] if len(means) else 0.0
            )


@kernel
def call_sums(
    words: np.ndarray,
    weights: np.ndarray,
    squared: bool,
    means: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`weights` is samples x groups x LANES. Empty `means` skip the missing calls."""
    n_words, n_groups, size = words.shape[1], weights.shape[1], _tile_size(stop - start)
    flat, stride = words.reshape(-1), size | 8
    by_word, totals = np.empty(n_words * stride, np.uint64), _aligned(size * LANES)
    tables, halves = _aligned(8 * WIDE_TABLE * LANES), np.empty((18, LANES))
    absent, places = np.empty(n_words + 1, np.uint64), np.empty(n_words + 1, np.int64)
    imputed = _aligned(size * n_groups * LANES)
    for first in range(start, stop, size):
        count = min(size, stop - first)
        imputed[:] = 0
        for i in range(count):
            found = np.uint64(0)
            for w in range(n_words):
                word = flat[np.uint64((first + i) * n_words + w)]
                missing = word & word >> ONE & LOW_BITS
                by_word[np.uint64(w * stride + i)] = word ^ missing * np.uint64(3)
                absent[found], places[found] = missing, 32 * w
                found += np.uint64(missing != 0)
            for k in range(np.int64(found) if len(means) else 0):
                missing = absent[k]
                while missing:
                    sample = places[k] + (trailing_zeros(missing) >> 1)
                    for group in range(n_groups):
                        at = i * n_groups + group
                        add_vectors(imputed, at, imputed, at, weights, sample * n_groups + group, _WIDE)
                    missing &= missing - ONE
        for group in range(n_groups):
            totals[:] = 0
            for w in range(n_words):
                if not squared and _fill_multiples(tables, weights, 32 * w, group):
                    for i in range(count):
                        word = by_word[np.uint64(w * stride + i)]
                        add_vectors(totals, i, totals, i, tables, popcount(word) + popcount(word & ~LOW_BITS), _WIDE)
                    continue
                _fill_tables(tables, halves, weights, 32 * w, group, _call_values(squared))
                for i in range(count):
                    add_lookups(totals, i, tables, by_word, w * stride + i, _WIDE)
            for lane in range(min(LANES, len(out) - group * LANES)):
                at = first + offsets[group * LANES + lane]
                for i in range(count):
                    mean = _power(means[at + i], squared) if len(means) else 0.0
                    filled = mean * imputed[(i * n_groups + group) * LANES + lane]
                    out[group * LANES + lane, first + i] = totals[i * LANES + lane] + filled


@kernel(inline=True)
def _call_values(squared: bool) -> tuple[float, ...]:
    """What each of the four codes adds to a sum. The last code is a missing call."""
    return 0.0, 1.0, _power(2.0, squared), 0.0


@kernel(inline=True)
def _power(value: float, squared: bool) -> float:
    return value * value if squared else value


@kernel
def _tile_size(n_markers: int) -> int:
    """The size that cuts some markers evenly into the fewest tiles."""
    return max(1, -(-n_markers // max(1, -(-n_markers // TILE))))


@kernel
def _fill_multiples(table: np.ndarray, weights: np.ndarray, sample: int, group: int) -> bool:
    """If 32 samples have the same weights, as within a family, only their sum of calls matters: tabulate by that."""
    for i in range(sample + 1, sample + 32):
        for lane in range(LANES):
            if weights[i, group, lane] != weights[sample, group, lane]:
                return False
    for total in range(65):
        for lane in range(LANES):
            table[total * LANES + lane] = total * weights[sample, group, lane]
    return True


@kernel
def _fill_tables(
    tables: np.ndarray, halves: np.ndarray, weights: np.ndarray, sample: int, group: int, values: tuple[float, ...]
) -> None:
    """The tables for the eight bytes from `sample` on. An entry is the sum of one for each half of its byte."""
    for byte in range(8):
        for half in range(2):
            i = sample + 4 * byte + 2 * half
            for b in range(3):
                for a in range(3):
                    for lane in range(LANES):
                        halves[9 * half + 3 * b + a, lane] = (
                            values[a] * weights[i, group, lane] + values[b] * weights[i + 1, group, lane]
                        )
        for high in range(9):
            for low in range(9):
                entry = byte * WIDE_TABLE + 16 * (high + high // 3) + low + low // 3
                add_vectors(tables, entry, halves, low, halves, 9 + high, _WIDE)


@kernel
def _aligned(length: int) -> np.ndarray:
    """An array that begins on a cache line, so that no vector straddles two."""
    spare = np.empty(length + 8)
    skip = -np.int64(spare.ctypes.data) % 64 // 8
    return spare[skip : skip + length]


@kernel
def impute_dosages(codes: np.ndarray, means: np.ndarray, first: int, out: np.ndarray) -> None:
    """The rows from `first` on as float64, for BLAS. Empty `means` put in zeros."""
    for k in range(len(out)):
        row, values = codes[first + k], out[k]
        mean = means[first + k] if len(means) else 0.0
        for i in range(len(row)):
            code = np.int32(row[i])
            values[i] = mean if code == 0xFFFF else np.float64(code)


@kernel
def unpack(
    rows: np.ndarray,
    bits: int,
    samples: np.ndarray,
    centres: np.ndarray,
    scales: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for marker in range(start, stop):
        row, centre, scale = rows[marker], centres[marker], scales[marker]
        for k, i in enumerate(samples):
            code = row[i >> 2] >> 2 * (i & 3) & 3 if bits == 2 else row[2 * i] | np.int64(row[2 * i + 1]) << 8
            out[marker, k] = 0.0 if code == (1 << bits) - 1 else (code - centre) * scale
