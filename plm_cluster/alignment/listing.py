"""Matches as MUMmer 3 writes them, or as a table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..backends.cpu.jit import kernel
from .matches import Queries
from .sequences import Records

_TEXT_BYTES = 1 << 24
_REVERSE, _LENGTH, _LETTERS = (np.frombuffer(own, np.uint8) for own in (b" Reverse", b"  Len = ", b"nacgt"))


class Layout(NamedTuple):
    name_width: int  # of the references' names, or -1 to leave them out
    forward_positions: bool
    query_lengths: bool
    substrings: bool


def texts(
    queries: Queries, first: int, stop: int, matches: np.ndarray, reference: Records, layout: Layout
) -> Iterator[bytes]:
    """The matches, with the headers of the strands that begin from the position `first` to `stop`."""
    (strand, last), row = np.searchsorted(queries.starts[:-1], (first, stop)).tolist(), 0
    names, signs = queries.records.names, np.array([sign == "-" for sign in queries.strands])
    longest = (
        200 + layout.name_width + int(np.diff(names).max(initial=0) + layout.substrings * matches[:, 2].max(initial=0))
    )
    out = np.empty(min(_TEXT_BYTES, longest * (len(matches) + last - strand)) + longest, np.uint8)
    while strand < last or row < len(matches):
        given = queries.starts, signs, queries.records.text, names, reference, layout, matches
        n_bytes, strand, row = _write(*given, strand, last, row, out, len(out) - longest)
        yield out[:n_bytes].tobytes()


def table(queries: Queries, matches: np.ndarray, reference: Records, layout: Layout) -> pd.DataFrame:
    strands, records = queries.strand_of(matches[:, 0]), reference.record_of(matches[:, 1])
    signs, starts = (
        np.array(list(queries.strands), object)[strands % len(queries.strands)],
        matches[:, 0] - queries.starts[strands] + 1,
    )
    if layout.forward_positions:
        starts = np.where(signs == "-", queries.starts[strands + 1] - matches[:, 0] - 1, starts)
    columns = {"query": names_of(queries.records, strands // len(queries.strands)), "strand": pd.array(signs, "string")}
    columns |= {
        "reference": names_of(reference, records),
        "reference_start": matches[:, 1] - reference.starts[records] + 1,
    }
    return pd.DataFrame(columns | {"query_start": starts, "length": matches[:, 2]})


def names_of(records: Records, which: np.ndarray) -> pd.api.extensions.ExtensionArray:
    distinct, places = np.unique(which, return_inverse=True)
    return pd.array([records.name(own) for own in distinct.tolist()], "string").take(places)


@kernel(inline=True)
def _put(out: np.ndarray, at: int, text: np.ndarray, start: int, stop: int, width: int) -> int:
    """Some bytes, and spaces to fill a width."""
    for i in range(max(stop - start, width)):
        out[np.uint64(at + i)] = text[np.uint64(start + i)] if start + i < stop else 32
    return at + max(stop - start, width)


@kernel(inline=True)
def _put_number(out: np.ndarray, at: int, value: int, width: int, gap: int) -> int:
    """At the right of a width, after a gap."""
    n_digits, rest = 1, value
    while rest >= 10:
        n_digits, rest = n_digits + 1, rest // 10
    end = at + gap + max(n_digits, width)
    for i in range(end - 1, at - 1, -1):
        out[np.uint64(i)], value = 48 + value % 10 if i >= end - n_digits else 32, value // 10
    return end


@kernel
def _write(
    starts: np.ndarray,
    is_reverse: np.ndarray,
    text: np.ndarray,
    names: np.ndarray,
    reference: Records,
    layout: Layout,
    matches: np.ndarray,
    strand: int,
    last: int,
    row: int,
    out: np.ndarray,
    room: int,
) -> tuple[int, int, int]:
    """Go on from a strand's header and a match until `room` is passed. Give the bytes, and the next of both."""
    at, n_strands, has_name = 0, len(is_reverse), layout.name_width >= 0
    while at <= room and (strand < last or row < len(matches)):
        if row == len(matches) or matches[row, 0] >= starts[strand]:
            out[at], out[at + 1] = ord(">"), 32
            at = _put(out, at + 2, text, names[strand // n_strands, 0], names[strand // n_strands, 1], 0)
            if is_reverse[strand % n_strands]:
                at = _put(out, at, _REVERSE, 0, len(_REVERSE), 0)
            if layout.query_lengths:
                at = _put(out, at, _LENGTH, 0, len(_LENGTH), 0)
                at = _put_number(out, at, starts[strand + 1] - starts[strand] - 1, 0, 0)
            strand += 1
        else:
            position, there, length = matches[row, 0], matches[row, 1], matches[row, 2]
            record = np.searchsorted(reference.starts, there, "right") - 1
            if has_name:
                out[at], out[at + 1] = 32, 32
                at = _put(
                    out,
                    at + 2,
                    reference.text,
                    reference.names[record, 0],
                    reference.names[record, 1],
                    layout.name_width,
                )
            is_turned = layout.forward_positions and is_reverse[(strand - 1) % n_strands]
            at = _put_number(out, at, there - reference.starts[record] + 1, 8, 2 * has_name)
            at = _put_number(
                out, at, starts[strand] - position - 1 if is_turned else position - starts[strand - 1] + 1, 8, 2
            )
            at, row = _put_number(out, at, length, 8, 2), row + 1
            if layout.substrings:
                out[at] = 10
                for i in range(length):
                    out[at + 1 + i] = _LETTERS[reference.codes[there + i]]
                at += 1 + length
        out[at], at = 10, at + 1
    return at, strand, row
