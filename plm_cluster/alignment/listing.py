"""Matches as MUMmer 3 writes them, or as a table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..backends.cpu.jit import kernel
from .matches import Queries
from .sequences import Records

_TEXT_BYTES = 1 << 24
_REVERSE = np.frombuffer(b" Reverse", np.uint8)
_LENGTH = np.frombuffer(b"  Len = ", np.uint8)
_LETTERS = np.frombuffer(b"nacgt", np.uint8)  # by code
_SPACE = ord(" ")
_LINE_FEED = ord("\n")
_ZERO = ord("0")
_NUMBER_WIDTH = 8
_GAP = 2  # spaces between columns


class ListingStyle(NamedTuple):
    """What the listing of matches shows."""

    name_width: int  # of the column of the references' names, or -1 to leave that column out
    forward_positions: bool  # whether a reverse match's query position is counted along the forward strand
    query_lengths: bool
    substrings: bool


def match_texts(
    queries: Queries, start: int, stop: int, matches: np.ndarray, reference: Records, layout: ListingStyle
) -> Iterator[bytes]:
    """Yield the lines of some matches, among the headers of the strands that begin from `start` to `stop`."""
    strand, stop_strand = np.searchsorted(queries.starts[:-1], (start, stop)).tolist()
    is_reverse = np.array([sign == "-" for sign in queries.strands])
    # An entry is the text of one header or one match. The buffer has room for one more entry than it is filled to.
    max_entry_bytes = 200 + layout.name_width + int(np.diff(queries.records.names).max(initial=0))
    if layout.substrings:
        max_entry_bytes += int(matches[:, 2].max(initial=0))
    n_entries = len(matches) + stop_strand - strand
    room = min(_TEXT_BYTES, max_entry_bytes * n_entries)
    out = np.empty(room + max_entry_bytes, np.uint8)

    inputs = queries.starts, is_reverse, queries.records.text, queries.records.names, reference, layout, matches
    row = 0
    while strand < stop_strand or row < len(matches):
        n_bytes, strand, row = _write_entries(*inputs, strand, stop_strand, row, out, room)
        yield out[:n_bytes].tobytes()


def match_table(queries: Queries, matches: np.ndarray, reference: Records, layout: ListingStyle) -> pd.DataFrame:
    """The matches as a table, whose positions count from 1 within each record."""
    query_positions, reference_positions, lengths = matches.T
    n_strands = len(queries.strands)
    strands = queries.strand_of(query_positions)
    signs = np.array(list(queries.strands), object)[strands % n_strands]
    query_starts = query_positions - queries.starts[strands] + 1
    if layout.forward_positions:
        from_other_end = queries.starts[strands + 1] - query_positions - 1
        query_starts = np.where(signs == "-", from_other_end, query_starts)
    reference_records = reference.record_of(reference_positions)
    columns = {
        "query": names_of(queries.records, strands // n_strands),
        "strand": pd.array(signs, "string"),
        "reference": names_of(reference, reference_records),
        "reference_start": reference_positions - reference.starts[reference_records] + 1,
        "query_start": query_starts,
        "length": lengths,
    }
    return pd.DataFrame(columns)


def names_of(records: Records, numbers: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """The names of the records with these numbers. Each distinct name is decoded once."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return pd.array([records.name(number) for number in distinct.tolist()], "string").take(places)


@kernel(inline=True)
def _put(out: np.ndarray, at: int, text: np.ndarray, start: int, stop: int, width: int) -> int:
    """Write text[start:stop] at out[at], padded with spaces to `width`. Return where the writing ends."""
    for i in range(max(stop - start, width)):
        out[np.uint64(at + i)] = text[np.uint64(start + i)] if start + i < stop else _SPACE
    return at + max(stop - start, width)


@kernel(inline=True)
def _put_number(out: np.ndarray, at: int, value: int, width: int, gap: int) -> int:
    """Write `gap` spaces, and then a number aligned right in `width`. Return where the writing ends."""
    n_digits = 1
    rest = value
    while rest >= 10:
        n_digits += 1
        rest //= 10
    end = at + gap + max(n_digits, width)
    for i in range(end - 1, at - 1, -1):
        out[np.uint64(i)] = _ZERO + value % 10 if i >= end - n_digits else _SPACE
        value //= 10
    return end


@kernel
def _write_entries(
    strand_starts: np.ndarray,
    is_reverse: np.ndarray,
    query_text: np.ndarray,
    query_names: np.ndarray,
    reference: Records,
    layout: ListingStyle,
    matches: np.ndarray,
    strand: int,
    stop_strand: int,
    row: int,
    out: np.ndarray,
    room: int,
) -> tuple[int, int, int]:
    """Write headers and matches to `out`, until none is left or more than `room` bytes are written.

    `strand` is the next strand that needs a header, and `row` is the next match. Return the number of bytes written,
    and the new values of those two.
    """
    n_strands = len(is_reverse)
    has_name = layout.name_width >= 0
    at = 0
    while at <= room and (strand < stop_strand or row < len(matches)):
        is_header_next = row == len(matches) or matches[row, 0] >= strand_starts[strand]
        if is_header_next:
            record = strand // n_strands
            out[at] = ord(">")
            out[at + 1] = _SPACE
            at = _put(out, at + 2, query_text, query_names[record, 0], query_names[record, 1], 0)
            if is_reverse[strand % n_strands]:
                at = _put(out, at, _REVERSE, 0, len(_REVERSE), 0)
            if layout.query_lengths:
                at = _put(out, at, _LENGTH, 0, len(_LENGTH), 0)
                at = _put_number(out, at, strand_starts[strand + 1] - strand_starts[strand] - 1, 0, 0)
            strand += 1
        else:
            in_query = matches[row, 0]
            in_reference = matches[row, 1]
            length = matches[row, 2]
            record = np.searchsorted(reference.starts, in_reference, "right") - 1
            if has_name:
                out[at] = _SPACE
                out[at + 1] = _SPACE
                name_start = reference.names[record, 0]
                name_stop = reference.names[record, 1]
                at = _put(out, at + 2, reference.text, name_start, name_stop, layout.name_width)
            # The match is on the strand whose header was written last.
            if layout.forward_positions and is_reverse[(strand - 1) % n_strands]:
                query_start = strand_starts[strand] - in_query - 1
            else:
                query_start = in_query - strand_starts[strand - 1] + 1
            reference_start = in_reference - reference.starts[record] + 1
            at = _put_number(out, at, reference_start, _NUMBER_WIDTH, _GAP if has_name else 0)
            at = _put_number(out, at, query_start, _NUMBER_WIDTH, _GAP)
            at = _put_number(out, at, length, _NUMBER_WIDTH, _GAP)
            if layout.substrings:
                out[at] = _LINE_FEED
                for i in range(length):
                    out[at + 1 + i] = _LETTERS[reference.codes[in_reference + i]]
                at += 1 + length
            row += 1
        out[at] = _LINE_FEED
        at += 1
    return at, strand, row
