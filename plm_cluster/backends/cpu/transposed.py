"""The transposed pass: for each sample, Σ u x over the markers. Every kernel does a stretch of the samples.

Calls are never unpacked. A tile is turned, so that a word holds one sample's calls of 32 markers, and the tables of
`sums.py` then give that word's share of the sums. Missing calls are cleared first, and added one by one.
"""

import numpy as np

from .jit import WIDE_TABLE, add_lookups, add_vectors, kernel, trailing_zeros
from .sums import LOW_BITS, ONE, WIDE, aligned, fill_tables, impute_dosages

IN_WORD = 32  # calls
_TILE_WORDS = 64  # of a row: the samples that share one set of tables
_TILE_TURNS = 16  # runs of IN_WORD markers that are turned before any is summed
_TILE_DOSAGES = 512  # on each side of a tile for BLAS


def in_lanes(factors: np.ndarray, means: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """From factors of columns x markers, the `factors` and `of_missing` that `add_calls` takes."""
    n_columns, n_markers = factors.shape
    by_marker = np.zeros((n_markers + -n_markers % IN_WORD, n_columns + -n_columns % len(WIDE)))
    by_marker[:n_markers, :n_columns] = factors.T
    of_missing = by_marker[:0] if means is None else by_marker[:n_markers] * means[:, None]
    return by_marker.reshape(len(by_marker), by_marker.shape[1] // len(WIDE), len(WIDE)), of_missing


@kernel
def add_calls(
    words: np.ndarray, factors: np.ndarray, of_missing: np.ndarray, total: np.ndarray, start: int, stop: int
) -> None:
    """Add to `total` (columns x samples) the sums of the samples in the words `start..stop` of the rows.

    `factors` is markers x groups of columns x lanes, padded to whole words of markers. `of_missing` is what a marker's
    missing call adds to each of those columns, or is empty.
    """
    n_markers = len(words)
    n_groups = factors.shape[1]
    n_lanes = len(WIDE)
    n_tiles = -(-(stop - start) // _TILE_WORDS)
    turned = np.empty(_TILE_TURNS * IN_WORD * _TILE_WORDS, np.uint64)
    tables = aligned(8 * WIDE_TABLE * n_lanes, factors)
    totals = aligned(n_groups * IN_WORD * _TILE_WORDS * n_lanes, factors)
    for tile in range(n_tiles):
        first_word = start + (stop - start) * tile // n_tiles
        width = start + (stop - start) * (tile + 1) // n_tiles - first_word
        n_in_tile = IN_WORD * width  # the sample in field f of word w has the place f * width + w
        totals[:] = 0
        for first_marker in range(0, n_markers, _TILE_TURNS * IN_WORD):
            n_turns = min(_TILE_TURNS, -(-(n_markers - first_marker) // IN_WORD))
            for turn in range(n_turns):
                square = turned[turn * n_in_tile : (turn + 1) * n_in_tile]
                _copy_called(words, first_marker + turn * IN_WORD, first_word, width, square, of_missing, totals)
                _turn(square, width)
            for group in range(n_groups):
                for turn in range(n_turns):
                    fill_tables(tables, factors, WIDE, first_marker + turn * IN_WORD, group, False)
                    for place in range(n_in_tile):
                        add_lookups(totals, group * n_in_tile + place, tables, turned, turn * n_in_tile + place, WIDE)
        for column in range(len(total)):
            group, lane = divmod(column, n_lanes)
            for sample in range(IN_WORD * first_word, min(IN_WORD * first_word + n_in_tile, total.shape[1])):
                place = sample % IN_WORD * width + sample // IN_WORD - first_word
                total[column, sample] += totals[(group * n_in_tile + place) * n_lanes + lane]


@kernel
def _copy_called(
    words: np.ndarray,
    first_marker: int,
    first_word: int,
    width: int,
    square: np.ndarray,
    of_missing: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Copy IN_WORD markers to `square` with their missing calls cleared, and add those calls to the `totals`."""
    n_groups = of_missing.shape[1] // len(WIDE)
    for row in range(IN_WORD):
        marker = first_marker + row
        copied = square[row * width : (row + 1) * width]
        if marker >= len(words):
            copied[:] = 0
            continue
        source = words[marker, first_word : first_word + width]
        any_missing = np.uint64(0)
        for w in range(width):
            missing = source[w] & source[w] >> ONE & LOW_BITS
            copied[w] = source[w] ^ (missing | missing << ONE)
            any_missing |= missing
        if not any_missing or not len(of_missing):
            continue
        for w in range(width):
            missing = source[w] & source[w] >> ONE & LOW_BITS
            while missing:
                place = (trailing_zeros(missing) >> 1) * width + w
                for group in range(n_groups):
                    at = group * IN_WORD * width + place
                    add_vectors(totals, at, totals, at, of_missing, marker * n_groups + group, WIDE)
                missing &= missing - ONE


@kernel
def _turn(square: np.ndarray, width: int) -> None:
    """Transpose `width` squares of IN_WORD x IN_WORD calls, side by side, by swapping ever smaller corners."""
    half = IN_WORD // 2
    mask = np.uint64(0xFFFFFFFF)
    while half:
        shift = np.uint64(2 * half)
        for row in range(IN_WORD):
            if row & half:
                continue
            upper = square[row * width : (row + 1) * width]
            lower = square[(row + half) * width : (row + half + 1) * width]
            for w in range(width):
                differing = (upper[w] >> shift ^ lower[w]) & mask
                upper[w] ^= differing << shift
                lower[w] ^= differing
        mask ^= mask << np.uint64(half)
        half //= 2


@kernel
def flag_calls(words: np.ndarray, heterozygous: np.ndarray, missing: np.ndarray, start: int, stop: int) -> None:
    """See `Backend.flags_of_calls`."""
    for w in range(np.uint64(start), np.uint64(stop)):
        low_bits = words[w] & LOW_BITS
        both_bits = low_bits & words[w] >> ONE
        heterozygous[w] = low_bits ^ both_bits
        missing[w] = both_bits


def add_dosages(
    codes: np.ndarray, factors: np.ndarray, means: np.ndarray | None, total: np.ndarray, start: int, stop: int
) -> None:
    """Add to `total` the sums of the samples `start..stop`, by BLAS on a tile at a time."""
    fills = np.zeros(len(codes)) if means is None else means
    for first_sample in range(start, stop, _TILE_DOSAGES):
        samples = slice(first_sample, min(first_sample + _TILE_DOSAGES, stop))
        tile = np.empty((_TILE_DOSAGES, samples.stop - samples.start))
        for first in range(0, len(codes), _TILE_DOSAGES):
            markers = slice(first, first + _TILE_DOSAGES)
            rows = tile[: len(codes) - first]
            impute_dosages(codes, fills, first, first_sample, rows)
            total[:, samples] += factors[:, markers] @ rows
