"""Unique matches in repeats, from a suffix array.

The hash table visits every copy of a repeat, which takes quadratic time in a satellite. Where only unique matches are
wanted, it is enough to know the matches that no other covers, and whether each occurs twice. Bisection in the suffix
array finds both.
"""

import math
import threading

import numpy as np

from ..backends.cpu.jit import kernel
from ..log import Log, size_text
from .index import NO_KEY, Index, key_at

STRETCH = 1 << 14  # So many query positions are together judged to be crowded or not.
_PROBE = 251  # To judge a stretch, one position in so many is looked up.
_CROWDED = 128  # So many hits in the hash table at one position cost as much as a bisection.
_SORT_HITS = 8  # So many hits cost as much as sorting one base of the reference.
_LEAST_HITS = 1 << 26  # So many hits cost as much as setting out to sort.


class Repeats:
    """The suffix array, which all threads share. It is made once the hits in repeats have cost as much as it does."""

    def __init__(self, index: Index, min_length: int, room: int, log: Log) -> None:
        self._index = index
        self._min_length = min_length
        self._room = room
        self._log = log
        self._lock = threading.Lock()
        self._n_hits = 0  # in all the crowded stretches so far
        self._suffixes: np.ndarray | None = None

    def crowded(self, query: np.ndarray) -> np.ndarray:
        """Flag the stretches of the query that `find` should search. None is flagged while there is no suffix array."""
        index = self._index
        hits = np.zeros(math.ceil(len(query) / STRETCH), np.int64)
        for page in index.pages:
            _add_hits(query, index.k, page.bits, page.buckets, STRETCH, _PROBE, hits)
        is_crowded = hits > _CROWDED * STRETCH
        sorting_cost = _SORT_HITS * index.n_bases + _LEAST_HITS
        with self._lock:
            earlier_hits = self._n_hits
            self._n_hits += int(hits[is_crowded].sum())
            if earlier_hits <= sorting_cost < self._n_hits:
                self._sort_suffixes()
        if self._suffixes is None:
            return np.zeros_like(is_crowded)
        return is_crowded

    def _sort_suffixes(self) -> None:
        from pydivsufsort import divsufsort

        codes = self._index.reference.codes
        position_bytes = 8 if len(codes) >= 1 << 31 else 4
        n_bytes = len(codes) * position_bytes
        if n_bytes + self._index.n_bytes <= self._room:
            self._log.say(f"The queries lie in repeats, so a suffix array of {size_text(n_bytes)} is made for those.")
            self._suffixes = divsufsort(codes)
        else:
            self._log.warn(
                f"The queries lie in repeats, which may take very long without a suffix array. That needs "
                f"{size_text(n_bytes)} more on each rank: use fewer ranks on a node, or a larger --host-memory."
            )

    def find(self, query: np.ndarray, start: int, stop: int, end: int) -> np.ndarray:
        """The matches that begin from `start` to `stop`, and reach beyond `end` and beyond every match before them.

        A match that is not unique in the reference is listed twice, so that each copy covers the other.
        """
        return _outermost(query, start, stop, end, self._index.reference.codes, self._suffixes, self._min_length)


@kernel
def _add_hits(
    query: np.ndarray, k: int, bits: int, buckets: np.ndarray, stretch: int, probe: int, hits: np.ndarray
) -> None:
    """Add an estimate of each stretch's hits in one page, from the sizes of the buckets of some of its positions."""
    for at in range(0, len(query), probe):
        key = np.int64(key_at(query, at, k))
        if key != NO_KEY:
            bucket = key >> (32 - bits)
            hits[at // stretch] += probe * (np.int64(buckets[bucket + 1]) - np.int64(buckets[bucket]))


@kernel(inline=True)
def _shared_length(text: np.ndarray, reference: np.ndarray, at: int, known: int) -> int:
    """For how many bases a text agrees with the reference from `at` on, given that the first `known` do."""
    while known < len(text) and text[np.uint64(known)] == reference[np.uint64(at + known)]:
        known += 1
    return known


@kernel
def _longest_prefix(text: np.ndarray, reference: np.ndarray, suffixes: np.ndarray) -> tuple[int, int]:
    """The length of the text's longest prefix that is in the reference, and the place in `suffixes` of one copy."""
    low = -1
    high = len(suffixes)
    shared_with_low = 0
    shared_with_high = 0
    while high - low > 1:
        middle = (low + high) // 2
        shared = _shared_length(text, reference, suffixes[middle], min(shared_with_low, shared_with_high))
        if shared == len(text):
            return shared, middle
        if text[shared] < reference[suffixes[middle] + shared]:
            high = middle
            shared_with_high = shared
        else:
            low = middle
            shared_with_low = shared
    if shared_with_low > shared_with_high:
        return shared_with_low, low
    return shared_with_high, high


@kernel
def _first_to_pass(
    query: np.ndarray, start: int, end: int, reference: np.ndarray, suffixes: np.ndarray, min_length: int
) -> int:
    """The first query position, from `start` on, at which a match may reach beyond `end`.

    The search goes back from `end` in growing jumps before it bisects, because short texts are cheaper to look up.
    """
    low = start - 1
    high = max(end + 2 - min_length, start)
    jump = 1
    while high - low > 1:
        at = max(high - jump, (low + high) // 2)
        length, _ = _longest_prefix(query[at : end + 1], reference, suffixes)
        if at + length > end:
            high = at
            jump = 2 * jump + min_length
        else:
            low = at
    return high


@kernel
def _outermost(
    query: np.ndarray, start: int, stop: int, end: int, reference: np.ndarray, suffixes: np.ndarray, min_length: int
) -> np.ndarray:
    """The matches of `Repeats.find`, as matches x 3."""
    out = np.empty((2 * (stop - start), 3), np.int64)
    n_found = 0
    start = _first_to_pass(query, start, end, reference, suffixes, min_length)
    while start < stop:
        length, place = _longest_prefix(query[start:], reference, suffixes)
        if length >= min_length and start + length > end:
            end = start + length
            text = query[start:end]
            n_rows = 1
            for neighbour in (place - 1, place + 1):  # Any other copy is next to this one in the suffix array.
                if 0 <= neighbour < len(suffixes) and _shared_length(text, reference, suffixes[neighbour], 0) == length:
                    n_rows = 2
            for _ in range(n_rows):
                out[n_found, 0] = start
                out[n_found, 1] = suffixes[place]
                out[n_found, 2] = length
                n_found += 1
        start = _first_to_pass(query, start + 1, end, reference, suffixes, min_length)
    return out[:n_found]
