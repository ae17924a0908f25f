"""Find the maximal matches that begin in a window of the queries, on the CPU. `seeds.cu` does the same on a GPU.

Every query position is looked up in the index. A match is taken from the first sample in it, so that no match is found
twice. That is the sample from which the match cannot be extended a whole step to the left.

Matches are an array of matches x 3. Its columns are the query position, the reference position and the length.
"""

import numpy as np

from ..backends.cpu.jit import kernel, prefetch
from .index import Index, IndexPage, key_of
from .sequences import EDGE

# A match is followed for so many bases beyond its sample, and `extend` does the rest. So a page on a GPU needs only a
# margin of this size.
REACH = 4096
_RUN = 512  # positions whose buckets are prefetched together


class CpuSeeds:
    device = None
    window = 1 << 24  # the most query positions for one call of `find`
    capacity = 1 << 20  # the usual limit on the matches from one call

    def __init__(self, index: Index, min_length: int) -> None:
        self.index = index
        self.min_length = min_length

    def find(self, query: np.ndarray, start: int, stop: int, capacity: int) -> np.ndarray | None:
        """The matches that begin from `start` to `stop`, in no order, or None if there are more than `capacity`."""
        index = self.index
        codes = index.reference.codes
        min_length = min(self.min_length, REACH)
        out = np.empty((capacity, 3), np.int64)
        n_found = 0
        for page in index.pages:
            n_found = _find_in_page(
                query, start, stop, codes, page, index.k, index.step, min_length, REACH, out, n_found
            )
            if n_found > capacity:
                return None
        return out[:n_found]

    def close(self) -> None:
        """The CPU has nothing to give back."""


@kernel
def _find_in_page(
    query: np.ndarray,
    start: int,
    stop: int,
    reference: np.ndarray,
    page: IndexPage,
    k: int,
    step: int,
    min_length: int,
    reach: int,
    out: np.ndarray,
    n_found: int,
) -> int:
    """Add a page's matches after the first `n_found` rows of `out`.

    Return the number of rows that are then used, or len(out) + 1 if the matches do not fit.
    """
    buckets = page.buckets
    entries = page.entries
    low_bits = 32 - page.bits
    low_mask = (1 << low_bits) - 1
    letters_mask = (1 << (2 * k)) - 1
    keys = np.empty(_RUN, np.int64)
    places = np.empty(_RUN, np.int64)
    letters = 0  # the last k letters
    n_bases = 0  # since the last code that was not A, C, G or T
    end = min(stop + step + k - 2, len(query))
    for first in range(start, end, _RUN):
        # The keys of a run of positions are made first, so that their buckets reach the cache before they are needed.
        n_keys = 0
        for at in range(first, min(first + _RUN, end)):
            code = query[np.uint64(at)]
            letters = ((letters << 2) | ((code - 1) & 3)) & letters_mask
            n_bases = n_bases + 1 if code < EDGE else 0
            key = np.int64(key_of(letters))
            keys[n_keys] = key
            places[n_keys] = at - k + 1
            if n_bases >= k:
                prefetch(buckets, key >> low_bits)
                n_keys += 1
        for i in range(n_keys):
            prefetch(entries, np.int64(buckets[np.uint64(keys[i] >> low_bits)]))

        # Each sample with the same key is then extended to the left and to the right.
        for i in range(n_keys):
            key = keys[i]
            seed = places[i]
            bucket = key >> low_bits
            for slot in range(buckets[np.uint64(bucket)], buckets[np.uint64(bucket + 1)]):
                entry = np.int64(entries[np.uint64(slot)])
                if (entry ^ key) & low_mask:
                    continue
                sample = page.first + (entry >> low_bits) * step
                left = 0
                while left < step and query[np.uint64(seed - left - 1)] == reference[np.uint64(sample - left - 1)]:
                    left += 1
                if left == step or not start <= seed - left < stop:
                    continue
                right = 0
                while right < reach and query[np.uint64(seed + right)] == reference[np.uint64(sample + right)]:
                    right += 1
                if left + right >= min_length:
                    if n_found == len(out):
                        return n_found + 1
                    out[n_found, 0] = seed - left
                    out[n_found, 1] = sample - left
                    out[n_found, 2] = left + right
                    n_found += 1
    return n_found


@kernel
def extend(matches: np.ndarray, query: np.ndarray, reference: np.ndarray, reach: int) -> None:
    """Follow the matches that `find` may have cut at `reach` to their ends, and correct their lengths in place."""
    for match in matches:
        length = match[2]
        if length >= reach:
            while query[np.uint64(match[0] + length)] == reference[np.uint64(match[1] + length)]:
                length += 1
            match[2] = length
