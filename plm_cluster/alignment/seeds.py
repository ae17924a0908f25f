"""Find the maximal matches that begin in a window of the queries, on the CPU. `seeds.cu` does the same on a GPU.

Every query position is looked up. A match is taken from the first sample in it, which is the one that cannot be
extended a whole step to the left, so that none is found twice.
"""

import numpy as np

from ..backends.cpu.jit import kernel, prefetch
from .index import Index, Page, key_of
from .sequences import EDGE

REACH = 4096  # bases beyond its sample after which a match is left for `extend`, so that a page needs no more
_RUN = 512  # positions whose buckets are fetched ahead together


class CpuSeeds:
    device, window, capacity = None, 1 << 24, 1 << 20  # positions, and matches, at once

    def __init__(self, index: Index, min_length: int) -> None:
        self.index, self.min_length = index, min_length

    def find(self, query: np.ndarray, start: int, stop: int, capacity: int) -> np.ndarray | None:
        """Rows of a query position, a reference position and a length, in no order; None if they are too many."""
        index, out, n = self.index, np.empty((capacity, 3), np.int64), 0
        for page in index.pages:
            sizes = index.k, index.step, min(self.min_length, REACH), REACH
            if (n := _find(query, start, stop, index.reference.codes, page, *sizes, out, n)) > capacity:
                return None
        return out[:n]

    def close(self) -> None:
        """There is nothing to give back."""


@kernel
def _find(
    query: np.ndarray,
    start: int,
    stop: int,
    reference: np.ndarray,
    page: Page,
    k: int,
    step: int,
    least: int,
    reach: int,
    out: np.ndarray,
    n: int,
) -> int:
    """Add to the first `n` rows of `out`, and give their number, or one more than it holds."""
    spare, mask, buckets, entries = 32 - page.bits, (1 << 2 * k) - 1, page.buckets, page.entries
    keys, places = np.empty(_RUN, np.int64), np.empty(_RUN, np.int64)
    letters, n_bases, end = 0, 0, min(stop + step + k - 2, len(query))
    for first in range(start, end, _RUN):
        n_keys = 0
        for at in range(first, min(first + _RUN, end)):
            code = query[np.uint64(at)]
            letters, n_bases = (letters << 2 | code - 1 & 3) & mask, n_bases + 1 if code < EDGE else 0
            key = np.int64(key_of(letters))
            keys[n_keys], places[n_keys] = key, at - k + 1
            if n_bases >= k:
                prefetch(buckets, key >> spare)
                n_keys += 1
        for i in range(n_keys):
            prefetch(entries, np.int64(buckets[np.uint64(keys[i] >> spare)]))
        for i in range(n_keys):
            key, seed = keys[i], places[i]
            for slot in range(buckets[np.uint64(key >> spare)], buckets[np.uint64((key >> spare) + 1)]):
                entry = np.int64(entries[np.uint64(slot)])
                if (entry ^ key) & (1 << spare) - 1:
                    continue
                sample, left, right = page.first + (entry >> spare) * step, 0, 0
                while left < step and query[np.uint64(seed - left - 1)] == reference[np.uint64(sample - left - 1)]:
                    left += 1
                if left == step or not start <= seed - left < stop:
                    continue
                while right < reach and query[np.uint64(seed + right)] == reference[np.uint64(sample + right)]:
                    right += 1
                if left + right >= least:
                    if n == len(out):
                        return n + 1
                    out[n, 0], out[n, 1], out[n, 2] = seed - left, sample - left, left + right
                    n += 1
    return n


@kernel
def extend(matches: np.ndarray, query: np.ndarray, reference: np.ndarray, reach: int) -> None:
    """Take long matches to their ends."""
    for row in matches:
        length = row[2]
        if length >= reach:
            while query[np.uint64(row[0] + length)] == reference[np.uint64(row[1] + length)]:
                length += 1
            row[2] = length
