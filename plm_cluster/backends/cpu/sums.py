"""Sums over the samples of each marker. Every kernel does the markers `start..stop`.

Calls are never unpacked. A byte holds four of them, so its share of Σ w x is one entry of a small table, and an entry
is a vector with a lane per weight column. Missing calls count as zero there, and are added one by one.
"""

import numpy as np

from .jit import TABLE, add_lookups, add_vectors, kernel, popcount, trailing_zeros

LOW_BITS = np.uint64(0x5555555555555555)
ONE = np.uint64(1)
TILE = 2048  # markers that share one set of tables


@kernel
def call_moments(words: np.ndarray, left_out: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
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
def call_sums(
    words: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    lanes: tuple[int, ...],
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`weights` is samples x groups x lanes. Empty `means` skip the missing calls.

    Only the length of `lanes` matters: as part of a tuple's type, it is known when the kernel is compiled.
    """
    n_words, n_groups, width = words.shape[1], weights.shape[1], len(lanes)
    n_tiles = -(-(stop - start) // TILE)
    size = -(-(stop - start) // max(n_tiles, 1))
    by_word = np.empty((n_words, size | 8), np.uint64)
    totals = _aligned(n_groups * size * width).reshape(n_groups, size, width)
    tables, halves = _aligned(8 * TABLE * width), np.empty((18, width))
    absent, places = np.empty(n_words + 1, np.uint64), np.empty(n_words + 1, np.int64)
    imputed = np.empty((n_groups, width))
    for first in range(start, stop, max(size, 1)):
        count = min(size, stop - first)
        for i in range(count):
            row, found = words[first + i], 0
            for w in range(n_words):
                missing = row[w] & row[w] >> ONE & LOW_BITS
                by_word[w, i] = row[w] ^ missing * np.uint64(3)
                absent[found], places[found] = missing, 32 * w
                found += missing != 0
            imputed[:] = 0
            for k in range(found if len(means) else 0):
                missing = absent[k]
                while missing:
                    sample = places[k] + (trailing_zeros(missing) >> 1)
                    for group in range(n_groups):
                        add_vectors(imputed, group, imputed, group, weights, sample * n_groups + group, lanes)
                    missing &= missing - ONE
            mean = means[first + i] if len(means) else 0.0
            for group in range(n_groups):
                for lane in range(width):
                    totals[group, i, lane] = mean * imputed[group, lane]
        for w in range(n_words):
            column = by_word[w]
            for group in range(n_groups):
                _fill_tables(tables, halves, weights, 32 * w, group, lanes)
                for i in range(count):
                    add_lookups(totals, group * size + i, tables, column[i], lanes)
        for k in range(len(out)):
            for i in range(count):
                out[k, first + i] = totals[k // width, i, k % width]


@kernel
def _fill_tables(
    tables: np.ndarray, halves: np.ndarray, weights: np.ndarray, sample: int, group: int, lanes: tuple[int, ...]
) -> None:
    """The tables for the eight bytes that begin at `sample`. An entry is the sum of one for each half of its byte."""
    for byte in range(8):
        for half in range(2):
            i = sample + 4 * byte + 2 * half
            for b in range(3):
                for a in range(3):
                    for lane in range(len(lanes)):
                        halves[9 * half + 3 * b + a, lane] = (
                            a * weights[i, group, lane] + b * weights[i + 1, group, lane]
                        )
        for high in range(9):
            for low in range(9):
                entry = byte * TABLE + 16 * (high + high // 3) + low + low // 3
                add_vectors(tables, entry, halves, low, halves, 9 + high, lanes)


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
