"""Unique matches in repeats, from a suffix array.

The hash table visits every copy of a repeat, which takes quadratic time in a satellite. Where only unique matches are
wanted, it is enough to know those that no other covers, and whether each occurs twice. Bisection finds both.
"""

import threading

import numpy as np

from ..backends.cpu.jit import kernel
from ..log import Log, size_text
from .index import NO_KEY, Index, key_at

STRETCH = 1 << 14  # query positions that are judged together
_PROBE = 251  # positions from one that is looked up to the next
_CROWDED = 128  # hits at a position that cost as much as a bisection
_SORT_HITS, _LEAST_HITS = 8, 1 << 26  # hits that cost as much as sorting a base, and as setting out to sort


class Repeats:
    """It serves all threads. The array is made once the hits in repeats have cost as much as that does."""

    def __init__(self, index: Index, min_length: int, room: int, log: Log) -> None:
        self._index, self._min_length, self._room, self._log = index, min_length, room, log
        self._lock, self._hits = threading.Lock(), 0
        self._suffixes: np.ndarray | None = None

    def crowded(self, query: np.ndarray) -> np.ndarray:
        """For each stretch, whether it is for `find`."""
        index, hits = self._index, np.zeros(-(-len(query) // STRETCH), np.int64)
        for page in index.pages:
            _add_hits(query, index.k, page.bits, page.buckets, STRETCH, _PROBE, hits)
        flags, price = hits > _CROWDED * STRETCH, _SORT_HITS * index.n_bases + _LEAST_HITS
        with self._lock:
            before, self._hits = self._hits, self._hits + int(hits[flags].sum())
            if before <= price < self._hits:
                self._sort()
        return flags & (self._suffixes is not None)

    def _sort(self) -> None:
        from pydivsufsort import divsufsort

        codes = self._index.reference.codes
        n_bytes = len(codes) * (8 if len(codes) >> 31 else 4)
        if n_bytes + self._index.n_bytes <= self._room:
            self._log.say(f"The queries lie in repeats, so a suffix array of {size_text(n_bytes)} is made for those.")
            self._suffixes = divsufsort(codes)
        else:
            self._log.warn(
                f"The queries lie in repeats, which may take very long without a suffix array. That needs "
                f"{size_text(n_bytes)} more on each rank: use fewer ranks on a node, or a larger --host-memory."
            )

    def find(self, query: np.ndarray, start: int, stop: int, end: int) -> np.ndarray:
        """The matches that begin in a window and pass `end` and all before them. One that is not unique comes twice."""
        return _outermost(query, start, stop, end, self._index.reference.codes, self._suffixes, self._min_length)


@kernel
def _add_hits(
    query: np.ndarray, k: int, bits: int, buckets: np.ndarray, stretch: int, probe: int, hits: np.ndarray
) -> None:
    for at in range(0, len(query), probe):
        key = np.int64(key_at(query, at, k))
        if key != NO_KEY:
            bucket = key >> 32 - bits
            hits[at // stretch] += probe * (np.int64(buckets[bucket + 1]) - np.int64(buckets[bucket]))


@kernel(inline=True)
def _shared(text: np.ndarray, codes: np.ndarray, at: int, known: int) -> int:
    while known < len(text) and text[np.uint64(known)] == codes[np.uint64(at + known)]:
        known += 1
    return known


@kernel
def _longest(text: np.ndarray, codes: np.ndarray, suffixes: np.ndarray) -> tuple[int, int]:
    """The length of its longest beginning that the reference has, and the rank of a suffix that begins so."""
    low, high, of_low, of_high = -1, len(suffixes), 0, 0
    while high - low > 1:
        middle = (low + high) // 2
        n = _shared(text, codes, suffixes[middle], min(of_low, of_high))
        if n == len(text):
            return n, middle
        if text[n] < codes[suffixes[middle] + n]:
            high, of_high = middle, n
        else:
            low, of_low = middle, n
    return (of_low, low) if of_low > of_high else (of_high, high)


@kernel
def _first_to_pass(query: np.ndarray, start: int, end: int, codes: np.ndarray, suffixes: np.ndarray, least: int) -> int:
    """The first position, from `start`, at which a match may pass `end`. Short texts are tried first."""
    low, high, gap = start - 1, max(end + 2 - least, start), 1
    while high - low > 1:
        at = max(high - gap, (low + high) // 2)
        if _longest(query[at : end + 1], codes, suffixes)[0] > end - at:
            high, gap = at, 2 * gap + least
        else:
            low = at
    return high


@kernel
def _outermost(
    query: np.ndarray, start: int, stop: int, end: int, codes: np.ndarray, suffixes: np.ndarray, least: int
) -> np.ndarray:
    out, n = np.empty((2 * (stop - start), 3), np.int64), 0
    start = _first_to_pass(query, start, end, codes, suffixes, least)
    while start < stop:
        length, rank = _longest(query[start:], codes, suffixes)
        if length >= least and start + length > end:
            text, end, is_twice = query[start : start + length], start + length, False
            for other in (rank - 1, rank + 1):
                is_twice |= 0 <= other < len(suffixes) and _shared(text, codes, suffixes[other], 0) == length
            for _ in range(1 + is_twice):
                out[n, 0], out[n, 1], out[n, 2] = start, suffixes[rank], length
                n += 1
        start = _first_to_pass(query, start + 1, end, codes, suffixes, least)
    return out[:n]
