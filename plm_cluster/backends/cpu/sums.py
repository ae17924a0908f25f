"""Sums over the samples of each marker. Every kernel does the markers `start..stop`.

Calls are never unpacked. A byte holds four of them, so its share of Σ w x is one entry of a small table, and an entry
is a vector. For one weight column its two lanes are Σ w x and Σ w over the missing calls. For several, each has a
lane, missing calls count as zero there, and they are added one by one. Short weights are whole numbers of units,
and an entry holds twice as many of them.

With `squared` a kernel gives Σ w x²: the tables count a call of 2 as 4, and a missing call is the square of its mean.
"""

import numpy as np

from .jit import PAIR_TABLE, WIDE_TABLE, add_lookups, add_vectors, kernel, popcount, prefetch, sum_rows, trailing_zeros

LOW_BITS = np.uint64(0x5555555555555555)
ONE = np.uint64(1)
TILE = 2048  # markers that share one set of tables
RECENT_WORDS = 8  # of a row, whose sums with short weights are sure to fit in 32 bits
# The lanes of a vector go to the intrinsics as a tuple, whose length is known when the kernel is compiled.
_PAIR = (0,) * 2
WIDE = (0,) * 8  # weight columns in one cache line
SHORT = (0,) * 16  # and short ones
# The bytes of three calls with none missing, in order.
_THREE_CALLS = np.array([16 * c + 4 * b + a for c in range(3) for b in range(3) for a in range(3)])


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
        ones = low - absent
        twos = high - absent
        out[0, marker] = 32 * len(row) - absent
        out[1, marker] = ones + 2 * twos
        out[2, marker] = ones + 4 * twos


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
        out[0, marker] = called
        out[1, marker] = total
        out[2, marker] = squares


@kernel
def one_call_sum(
    words: np.ndarray, weights: np.ndarray, squared: bool, means: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """`weights` has one value per sample. Empty `means` skip the missing calls."""
    n_words = words.shape[1]
    size = _tile_size(stop - start)
    flat = words.reshape(-1)
    totals = aligned(2 * size, weights)
    tables = aligned(16 * PAIR_TABLE, weights)
    halves = np.empty((32, 2))
    values = _call_values(squared)
    for first in range(start, stop, size):
        count = min(size, stop - first)
        totals[:] = 0
        for w in range(n_words):
            for byte in range(8):
                for half in range(2):
                    i = 32 * w + 4 * byte + 2 * half
                    for codes in range(16):
                        a = codes & 3
                        b = codes >> 2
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
    in_units: np.ndarray,
    lanes: tuple[int, ...],
    units: np.ndarray,
    squared: bool,
    means: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`weights` is samples x columns in float64, padded to whole vectors. Empty `means` skip the missing calls.

    The tables are made from `in_units`, which is samples x groups x lanes: the weights over their columns' `units`. It
    is float64 with the lanes WIDE, or int32 with the lanes SHORT.
    """
    n_words = words.shape[1]
    n_lanes = len(lanes)
    size = _tile_size(stop - start)
    stride = size | 8
    by_word = np.empty(n_words * stride, np.uint64)
    of_missing = aligned(size * weights.shape[1], weights)
    tables = aligned(8 * WIDE_TABLE * n_lanes, in_units)
    recent = aligned(size * n_lanes, in_units)
    totals = aligned(size * n_lanes, weights)
    recent[:] = 0
    for first in range(start, stop, size):
        count = min(size, stop - first)
        _turn_tile(words, first, count, stride, by_word, weights, len(means) > 0, of_missing)
        for group in range(in_units.shape[1]):
            totals[:] = 0
            for w in range(n_words):
                if not squared and _fill_multiples(tables, in_units, lanes, 32 * w, group):
                    for i in range(count):
                        word = by_word[np.uint64(w * stride + i)]
                        add_vectors(recent, i, recent, i, tables, popcount(word) + popcount(word & ~LOW_BITS), lanes)
                else:
                    fill_tables(tables, in_units, lanes, 32 * w, group, squared)
                    for i in range(count):
                        add_lookups(recent, i, tables, by_word, w * stride + i, lanes)
                if w % RECENT_WORDS == RECENT_WORDS - 1 or w == n_words - 1:
                    for at in range(count * n_lanes):
                        totals[at] += recent[at]
                        recent[at] = 0
            for lane in range(min(n_lanes, len(out) - group * n_lanes)):
                column = group * n_lanes + lane
                at = first + offsets[column]
                for i in range(count):
                    mean = _power(means[at + i], squared) if len(means) else 0.0
                    filled = mean * of_missing[i * weights.shape[1] + column]
                    out[column, first + i] = totals[i * n_lanes + lane] * units[column] + filled


@kernel
def _turn_tile(
    words: np.ndarray,
    first: int,
    count: int,
    stride: int,
    by_word: np.ndarray,
    weights: np.ndarray,
    has_missing: bool,
    of_missing: np.ndarray,
) -> None:
    """Copy some markers to `by_word` (words x `stride`), with their missing calls cleared.

    `of_missing` (markers x columns) gets the sums of the weights of those calls.
    """
    n_words = words.shape[1]
    n_vectors = weights.shape[1] // len(WIDE)
    flat = words.reshape(-1)
    absent = np.empty(n_words + 1, np.uint64)
    places = np.empty(n_words + 1, np.int64)
    samples = np.empty(32 * n_words, np.int64)
    for i in range(count):
        found = np.uint64(0)
        for w in range(n_words):
            word = flat[np.uint64((first + i) * n_words + w)]
            missing = word & word >> ONE & LOW_BITS
            by_word[np.uint64(w * stride + i)] = word ^ missing * np.uint64(3)
            absent[found] = missing
            places[found] = 32 * w
            found += np.uint64(missing != 0)
        n_missing = _list_samples(absent, places, np.int64(found), samples) if has_missing else 0
        for vector in range(n_vectors):
            sum_rows(of_missing, i * n_vectors + vector, weights, vector, n_vectors, samples, n_missing, WIDE)


@kernel(inline=True)
def _list_samples(flags: np.ndarray, places: np.ndarray, n_words: int, samples: np.ndarray) -> int:
    """List the samples that some words flag, and give their number. `places` are the words' first samples.

    Each round takes one flag from every word and drops the empty words, so that no branch depends on a word's flags.
    """
    n_listed = 0
    while n_words:
        n_left = 0
        for k in range(n_words):
            word = flags[k]
            samples[np.uint64(n_listed)] = places[k] + (trailing_zeros(word) >> 1)
            n_listed += 1
            word &= word - ONE
            flags[np.uint64(n_left)] = word
            places[np.uint64(n_left)] = places[k]
            n_left += word != 0
        n_words = n_left
    return n_listed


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
def _fill_multiples(table: np.ndarray, weights: np.ndarray, lanes: tuple[int, ...], sample: int, group: int) -> bool:
    """If 32 samples have the same weights, as within a family, only their sum of calls matters: tabulate by that."""
    for i in range(sample + 1, sample + 32):
        for lane in range(len(lanes)):
            if weights[i, group, lane] != weights[sample, group, lane]:
                return False
    for total in range(65):
        for lane in range(len(lanes)):
            table[total * len(lanes) + lane] = total * weights[sample, group, lane]
    return True


@kernel
def fill_tables(
    tables: np.ndarray, weights: np.ndarray, lanes: tuple[int, ...], sample: int, group: int, squared: bool
) -> None:
    """The tables for the eight bytes from `sample` on. They grow by a call at a time, from the entries before it."""
    n_groups = weights.shape[1]
    for byte in range(8):
        zero = byte * WIDE_TABLE
        for lane in range(len(lanes)):
            tables[zero * len(lanes) + lane] = 0
        n_entries = 1
        for call in range(4):
            one = zero + (1 << 2 * call)
            two = zero + (2 << 2 * call)
            add_vectors(tables, one, tables, zero, weights, (sample + 4 * byte + call) * n_groups + group, lanes)
            add_vectors(tables, two, tables, one, tables, one, lanes)
            if squared:
                add_vectors(tables, two, tables, two, tables, two, lanes)
            for k in range(1, n_entries):
                before = _THREE_CALLS[k]
                add_vectors(tables, one + before, tables, one, tables, zero + before, lanes)
                add_vectors(tables, two + before, tables, two, tables, zero + before, lanes)
            n_entries *= 3


@kernel
def aligned(length: int, like: np.ndarray) -> np.ndarray:
    """An array of another's type that begins on a cache line, so that no vector straddles two."""
    spare = np.empty(length + 64, like.dtype)
    skip = -np.int64(spare.ctypes.data) % 64 // spare.itemsize
    return spare[skip : skip + length]


@kernel
def add_copies(columns: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(columns)):
        for sample in range(out.shape[1]):
            total = 0.0
            for copy in range(edges[sample], edges[sample + 1]):
                total += columns[k, copy]
            out[k, sample] = total


@kernel
def impute_dosages(codes: np.ndarray, means: np.ndarray, first: int, first_sample: int, out: np.ndarray) -> None:
    """The tile that begins at that row and sample, as float64 for BLAS. Empty `means` put in zeros."""
    for k in range(len(out)):
        row = codes[first + k, first_sample:]
        values = out[k]
        mean = means[first + k] if len(means) else 0.0
        for i in range(len(values)):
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
        row = rows[marker]
        centre = centres[marker]
        scale = scales[marker]
        for k, i in enumerate(samples):
            code = row[i >> 2] >> 2 * (i & 3) & 3 if bits == 2 else row[2 * i] | np.int64(row[2 * i + 1]) << 8
            out[marker, k] = 0.0 if code == (1 << bits) - 1 else (code - centre) * scale
