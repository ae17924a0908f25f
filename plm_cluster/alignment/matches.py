"""A batch's matches in order, a bounded piece at a time: all or the unique ones, up to a cap for each query.

Any other occurrence of a match's text extends to a maximal match that covers it. So a match is unique in the reference
if no other covers its stretch of the query, and then unique in the query if no other covers that of the reference.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..backends.cpu.jit import kernel
from .index import PLACE_BITS
from .repeats import STRETCH, Repeats
from .seeds import REACH, CpuSeeds, extend
from .sequences import Records, stranded


class Queries(NamedTuple):
    """Each record has one or two strands, which follow one another in the codes."""

    records: Records
    strands: str  # "+", "-" or "+-"
    codes: np.ndarray
    starts: np.ndarray  # of each strand, as those of records

    @staticmethod
    def of(records: Records, strands: str) -> "Queries":
        own = records[:2] if strands == "+" else stranded(records.codes, records.starts, strands == "+-")
        return Queries(records, strands, *own)

    def strand_of(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, positions, "right") - 1


class Piece(NamedTuple):
    stop: int  # the position up to which all is now given
    matches: np.ndarray  # rows of a query position, a reference position and a length


class Matcher:
    """Of one batch.

    `kind` is maxmatch, or with `repeats` mumreference or mum. `capped` lists the records that had more than `cap`.
    """

    def __init__(
        self, seeds: CpuSeeds, queries: Queries, kind: str, cap: int | None = None, repeats: Repeats | None = None
    ) -> None:
        self._seeds, self._queries, self._kind, self._cap, self._repeats = seeds, queries, kind, cap, repeats
        self.capped: list[int] = []
        self._start = 1  # of the next window
        self._last = -1, 0  # the last record with a match, and their number

    def pieces(self) -> Iterator[Piece]:
        pieces = self._all() if self._kind == "maxmatch" else _unique_in_reference(self._all())
        if self._kind == "mum":
            pieces = iter([self._unique_in_query(np.concatenate([piece.matches for piece in pieces]))])
        return map(self._up_to_cap, pieces) if self._cap else pieces

    def _all(self) -> Iterator[Piece]:
        """A window narrows until its matches fit. One position cannot, and has at most one for each sample."""
        seeds, codes = self._seeds, self._queries.codes
        size, capacity, end = seeds.window, seeds.capacity, 0
        crowded = self._repeats.crowded(codes) if self._repeats else np.zeros(1, bool)
        changes = np.append(STRETCH * (np.flatnonzero(np.diff(crowded)) + 1), len(codes))
        while (start := self._start) < len(codes):
            stop = min(start + size, int(changes[np.searchsorted(changes, start, "right")]))
            if self._repeats and crowded[start // STRETCH]:
                found = self._repeats.find(codes, start, stop := min(stop, start + CpuSeeds.capacity), end)
            elif (seeded := seeds.find(codes, start, stop, capacity)) is None:
                size, capacity = max((stop - start) // 4, 1), capacity * (4 if stop - start == 1 else 1)
                continue
            else:
                extend(seeded, codes, seeds.index.reference.codes, REACH)
                found = seeded[seeded[:, 2] >= seeds.min_length] if seeds.min_length > REACH else seeded
            if 4 * len(found) < seeds.capacity:
                size, capacity = min(2 * size, seeds.window), seeds.capacity
            self._start, end = stop, int((found[:, 0] + found[:, 2]).max(initial=end))
            yield Piece(stop, found.take(np.argsort(found[:, 0] - start << PLACE_BITS | found[:, 1]), axis=0))

    def _unique_in_query(self, matches: np.ndarray) -> Piece:
        """In each strand's order along the reference, as MUMmer gives them."""
        strands = self._queries.strand_of(matches[:, 0])
        order = np.lexsort((matches[:, 1], strands))
        starts = strands[order] << PLACE_BITS | matches[order, 1]
        return Piece(len(self._queries.codes), matches[order[_uncovered(starts, matches[order, 2], 0)[0]]])

    def _up_to_cap(self, piece: Piece) -> Piece:
        """The rest of a capped query is not searched."""
        if not len(piece.matches):
            return piece
        n_strands = len(self._queries.strands)
        records = self._queries.strand_of(piece.matches[:, 0]) // n_strands
        numbers = (
            np.arange(len(records)) - np.searchsorted(records, records) + (records == self._last[0]) * self._last[1]
        )
        self.capped += records[numbers == self._cap].tolist()
        self._last = records[-1], numbers[-1] + 1
        if numbers[-1] >= self._cap:
            self._start = max(self._start, int(self._queries.starts[n_strands * (records[-1] + 1)]))
        return Piece(self._start, piece.matches[numbers < self._cap])


def _unique_in_reference(pieces: Iterator[Piece]) -> Iterator[Piece]:
    end = 0
    for stop, matches in pieces:
        flags, end = _uncovered(matches[:, 0].copy(), matches[:, 2].copy(), end)
        yield Piece(stop, matches[flags])


@kernel
def _uncovered(starts: np.ndarray, lengths: np.ndarray, end: int) -> tuple[np.ndarray, int]:
    """Flags for the stretches, with rising starts, that lie in no other and pass `end`; and the furthest end."""
    flags, first = np.zeros(len(starts), np.bool_), 0
    while first < len(starts):
        longest, n_longest, row = first, 0, first
        while row < len(starts) and starts[row] == starts[first]:
            if lengths[row] > lengths[longest]:
                longest, n_longest = row, 0
            n_longest += lengths[row] == lengths[longest]
            row += 1
        flags[longest] = n_longest == 1 and starts[first] + lengths[longest] > end
        end, first = max(end, starts[first] + lengths[longest]), row
    return flags, end
