"""A batch's matches in order, a bounded piece at a time: all or the unique ones, up to a cap for each query.

Any other occurrence of a match's text extends to a maximal match that covers it. So a match is unique in the reference
if no other match covers its stretch of the query. It is also unique in the query if no other match covers its stretch
of the reference.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..backends.cpu.jit import kernel
from .index import PLACE_BITS
from .repeats import STRETCH, Repeats
from .seeds import REACH, CpuSeeds, extend
from .sequences import Records, reverse_strands


class Queries(NamedTuple):
    """Each record has one or two strands, which follow one another in the codes."""

    records: Records
    strands: str  # "+", "-" or "+-"
    codes: np.ndarray
    starts: np.ndarray  # strands + 1, as `Records.starts` is for records

    @staticmethod
    def of(records: Records, strands: str) -> "Queries":
        if strands == "+":
            return Queries(records, strands, records.codes, records.starts)
        codes, starts = reverse_strands(records.codes, records.starts, strands == "+-")
        return Queries(records, strands, codes, starts)

    def strand_of(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, positions, "right") - 1


class MatchPiece(NamedTuple):
    stop: int  # Every match that begins before this query position has now been given.
    matches: np.ndarray  # matches x 3: the query position, the reference position and the length


class Matcher:
    """The search of one batch of queries.

    `kind` is maxmatch, mumreference or mum. The last two may use `repeats`. A query gives at most `cap` matches, and
    `capped` lists the records that had more.
    """

    def __init__(
        self, seeds: CpuSeeds, queries: Queries, kind: str, cap: int | None = None, repeats: Repeats | None = None
    ) -> None:
        self._seeds = seeds
        self._queries = queries
        self._kind = kind
        self._cap = cap
        self._repeats = repeats
        self.capped: list[int] = []
        self._next_start = 1  # the query position at which the next window begins
        self._last_record = -1  # the last record that had a match
        self._last_record_matches = 0

    def pieces(self) -> Iterator[MatchPiece]:
        pieces = self._maximal_matches()
        if self._kind != "maxmatch":
            pieces = _unique_in_reference(pieces)
        if self._kind == "mum":
            matches = np.concatenate([piece.matches for piece in pieces])
            pieces = iter([self._unique_in_query(matches)])
        if self._cap:
            pieces = map(self._up_to_cap, pieces)
        return pieces

    def _maximal_matches(self) -> Iterator[MatchPiece]:
        """Search the queries window by window.

        A window narrows until its matches fit. A window of one position cannot narrow, so the capacity grows instead.
        That growth is bounded, because a position has at most one match for each sample.
        """
        seeds = self._seeds
        codes = self._queries.codes
        is_crowded = self._repeats.crowded(codes) if self._repeats else np.zeros(1, bool)
        # No window crosses from a crowded stretch into one that is not crowded, or back.
        borders = np.append(STRETCH * (np.flatnonzero(np.diff(is_crowded)) + 1), len(codes))
        width = seeds.window
        capacity = seeds.capacity
        furthest_end = 0  # of any match so far, in the query
        while self._next_start < len(codes):
            start = self._next_start
            next_border = int(borders[np.searchsorted(borders, start, "right")])
            stop = min(start + width, next_border)
            matches: np.ndarray | None
            if self._repeats and is_crowded[start // STRETCH]:
                stop = min(stop, start + CpuSeeds.capacity)
                matches = self._repeats.find(codes, start, stop, furthest_end)
            else:
                matches = self._from_seeds(start, stop, capacity)
            if matches is None:
                width = max((stop - start) // 4, 1)
                if stop - start == 1:
                    capacity *= 4
                continue
            if 4 * len(matches) < seeds.capacity:
                width = min(2 * width, seeds.window)
                capacity = seeds.capacity
            self._next_start = stop
            furthest_end = int((matches[:, 0] + matches[:, 2]).max(initial=furthest_end))
            yield MatchPiece(stop, _in_query_order(matches, start))

    def _from_seeds(self, start: int, stop: int, capacity: int) -> np.ndarray | None:
        """A window's matches from the hash table, at their full lengths, or None if there are too many."""
        seeds = self._seeds
        matches = seeds.find(self._queries.codes, start, stop, capacity)
        if matches is None:
            return None
        extend(matches, self._queries.codes, seeds.index.reference.codes, REACH)
        if seeds.min_length > REACH:
            return matches[matches[:, 2] >= seeds.min_length]
        return matches

    def _unique_in_query(self, matches: np.ndarray) -> MatchPiece:
        """Keep the matches that are unique in their strand, in order along the reference as MUMmer gives them."""
        strands = self._queries.strand_of(matches[:, 0])
        order = np.lexsort((matches[:, 1], strands))
        # With the strand in the high bits, the matches of one strand cannot cover those of another.
        starts = (strands[order] << PLACE_BITS) | matches[order, 1]
        is_unique, _ = _uncovered(starts, matches[order, 2], 0)
        return MatchPiece(len(self._queries.codes), matches[order[is_unique]])

    def _up_to_cap(self, piece: MatchPiece) -> MatchPiece:
        """Drop each query's matches beyond the cap. The rest of a capped query is not searched."""
        if not len(piece.matches):
            return piece
        n_strands = len(self._queries.strands)
        records = self._queries.strand_of(piece.matches[:, 0]) // n_strands
        # Count the matches that each match's record has had before it, in this piece and in earlier ones.
        n_before = np.arange(len(records)) - np.searchsorted(records, records)
        n_before[records == self._last_record] += self._last_record_matches
        self.capped += records[n_before == self._cap].tolist()
        self._last_record = records[-1]
        self._last_record_matches = n_before[-1] + 1
        if n_before[-1] >= self._cap:
            next_record_start = int(self._queries.starts[n_strands * (records[-1] + 1)])
            self._next_start = max(self._next_start, next_record_start)
        return MatchPiece(self._next_start, piece.matches[n_before < self._cap])


def _in_query_order(matches: np.ndarray, window_start: int) -> np.ndarray:
    """Sort a window's matches by query position and then by reference position, with both in one 64-bit key."""
    keys = ((matches[:, 0] - window_start) << PLACE_BITS) | matches[:, 1]
    return matches.take(np.argsort(keys), axis=0)


def _unique_in_reference(pieces: Iterator[MatchPiece]) -> Iterator[MatchPiece]:
    furthest_end = 0
    for stop, matches in pieces:
        is_unique, furthest_end = _uncovered(matches[:, 0].copy(), matches[:, 2].copy(), furthest_end)
        yield MatchPiece(stop, matches[is_unique])


@kernel
def _uncovered(starts: np.ndarray, lengths: np.ndarray, furthest_end: int) -> tuple[np.ndarray, int]:
    """Flag the intervals that lie within no other, and return the flags with the furthest end of any interval.

    `starts` must not fall. `furthest_end` is that of the intervals in earlier calls.
    """
    is_uncovered = np.zeros(len(starts), np.bool_)
    first = 0
    while first < len(starts):
        # Of the intervals that share a start, only the longest can be uncovered, and only if no other is as long.
        longest = first
        n_longest = 0
        row = first
        while row < len(starts) and starts[row] == starts[first]:
            if lengths[row] > lengths[longest]:
                longest = row
                n_longest = 0
            n_longest += lengths[row] == lengths[longest]
            row += 1
        end = starts[first] + lengths[longest]
        is_uncovered[longest] = n_longest == 1 and end > furthest_end
        furthest_end = max(furthest_end, end)
        first = row
    return is_uncovered, furthest_end
