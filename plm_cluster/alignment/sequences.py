"""FASTA and FASTQ, as blocks of whole records and then as one array of codes for each block.

A, C, G and T are 1 to 4. Any other letter, and the edge before and after each record, has a code that differs between a
reference and a query, so that neither ever matches.
"""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..backends.cpu.jit import kernel
from ..errors import InputError, quoted
from ..formats.text import opened

OTHER, EDGE, QUERY_OTHER, QUERY_EDGE = 0, 5, 6, 7
BLOCK_BYTES = 1 << 23
_SPACE, _WRONG = 8, 9
_FASTQ_RECORD = re.compile(rb"\n@[^\n]*\n[^\n]*\n\+")  # a line of qualities may begin with @, but no sequence with +
_NOT_NUCLEOTIDES = b"EFILPQefilpq"
_FAULTS = (
    "{} is no letter of a sequence. Remove it and any numbers. A file of flanks with [A/G] needs --markers.",
    "a FASTQ record must begin with @, and this line begins with {}.",
    "a FASTQ record has its sequence on one line, and then a line that begins with +. Check that the file is whole.",
    "the qualities are not as many as the bases. Check that the file is whole, with four lines for each record.",
)


class Block(NamedTuple):
    path: Path
    offset: int  # in the file, once that is unpacked
    is_fastq: bool
    data: bytes


class Records(NamedTuple):
    codes: np.ndarray
    starts: np.ndarray  # of each record's codes, and then their number: each record ends one before the next start
    text: np.ndarray  # bytes, in which the names lie
    names: np.ndarray  # records x 2: where each begins and ends

    def record_of(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, positions, "right") - 1

    def name(self, record: int) -> str:
        return self.text[slice(*self.names[record])].tobytes().decode(errors="replace")


def unpacked_size(path: Path) -> int:
    with opened(path, "rb") as file:
        return file.seek(0, os.SEEK_END)


def is_empty(path: Path) -> bool:
    with opened(path, "rb") as file:
        return len(head := file.read(1 << 12)) < 1 << 12 and not head.strip()


def blocks(path: Path, size: int) -> Iterator[Block]:
    """Of about `size` bytes, or of one longer record. They depend on nothing else."""
    with opened(path, "rb") as file:
        head = file.read(1 << 12)
        rest = head.removeprefix(codecs.BOM_UTF8).lstrip()
        if not rest.startswith((b">", b"@")):
            found = f"begins with {quoted(rest.split()[0][:20].decode(errors='replace'))}" if rest else "is empty"
            raise InputError(
                f"{path} {found}, but a FASTA file begins with > and a FASTQ file with @. A gzipped file's name must "
                "end in .gz, and a table of flanking sequences needs --markers."
            )
        offset, is_fastq = file.seek(len(head) - len(rest)), rest.startswith(b"@")
        rest = b""
        while more := file.read(max(size, len(rest))):
            rest += more
            if cut := _last_record(rest, is_fastq):
                yield Block(path, offset, is_fastq, rest[:cut])
                offset, rest = offset + cut, rest[cut:]
        yield Block(path, offset, is_fastq, rest)


def _last_record(data: bytes, is_fastq: bool) -> int:
    at = len(data)
    while (at := data.rfind(b"\n@" if is_fastq else b"\n>", 0, at)) >= 0:
        if not is_fastq or _FASTQ_RECORD.match(data, at):
            break
    return at + 1


def joined(parts: Sequence[Block]) -> Block:
    """Consecutive blocks of one file."""
    return parts[0]._replace(data=b"".join(block.data for block in parts))


def looks_like_protein(block: Block) -> bool:
    if block.is_fastq:
        return False
    letters = b"".join(line for line in block.data[:10_000].splitlines() if not line.startswith(b">"))
    return len(letters.translate(None, _NOT_NUCLEOTIDES)) < 0.8 * len(letters) - 10


def parsed(block: Block, is_query: bool) -> Records:
    table = np.full(256, _WRONG, np.uint8)
    table[list(b" \t\r\n\x1a")] = _SPACE
    table[[*range(ord("A"), ord("Z") + 1), *range(ord("a"), ord("z") + 1), *b"-.*"]] = (
        QUERY_OTHER if is_query else OTHER
    )
    table[list(b"ACGTacgt")] = 1, 2, 3, 4, 1, 2, 3, 4
    text = np.frombuffer(block.data, np.uint8)
    *found, fault, at = _parse(text, block.is_fastq, table, QUERY_EDGE if is_query else EDGE)
    if fault >= 0:
        shown = quoted(block.data[at : at + 4].decode(errors="replace")[:1])
        raise InputError(
            f"{block.path}, line {_line_number(block.path, block.offset + at):,}: {_FAULTS[fault].format(shown)}"
        )
    return Records(found[0], found[1], text, found[2])


def _line_number(path: Path, offset: int) -> int:
    with opened(path, "rb") as file:
        return 1 + sum(
            file.read(min(BLOCK_BYTES, offset - start)).count(b"\n") for start in range(0, offset, BLOCK_BYTES)
        )


@kernel(inline=True)
def _line_end(text: np.ndarray, at: int) -> int:
    while at < len(text) and text[at] != 10 and text[at] != 13:
        at += 1
    return at


@kernel(inline=True)
def _next_line(text: np.ndarray, end: int) -> int:
    return min(end + 1 + (end + 1 < len(text) and text[end] == 13 and text[end + 1] == 10), len(text))


@kernel
def _parse(
    text: np.ndarray, is_fastq: bool, table: np.ndarray, edge: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """The codes, starts and names; and a place among the faults, or -1, with the byte at which it was met."""
    mark, most = np.uint8(ord("@") if is_fastq else ord(">")), 0
    for byte in text:
        most += byte == mark
    codes, starts, names = (
        np.empty(len(text) + 1, np.uint8),
        np.empty(most + 1, np.int64),
        np.empty((most, 2), np.int64),
    )
    codes[0], n_codes, n, at = edge, 1, 0, 0
    while at < len(text):
        if table[text[at]] == _SPACE:
            at += 1
            continue
        if text[at] != mark:
            return codes, starts, names, 1, at
        at, end = at + 1, _line_end(text, at)
        while at < end and table[text[at]] == _SPACE:
            at += 1
        names[n, 0], starts[n] = at, n_codes
        while at < end and table[text[at]] != _SPACE:
            at += 1
        names[n, 1], at = at, _next_line(text, end)
        end = _line_end(text, at) if is_fastq else len(text)
        while at < end:
            code = table[text[np.uint64(at)]]
            if code == _WRONG:
                if text[at] == mark and not is_fastq:  # also where files were joined with no line end between them
                    break
                return codes, starts, names, 0, at
            codes[np.uint64(n_codes)] = code
            n_codes, at = n_codes + (code != _SPACE), at + 1
        if is_fastq:
            at = _next_line(text, end)
            if at == len(text) or text[at] != ord("+"):
                return codes, starts, names, 2, at
            first = _next_line(text, _line_end(text, at))
            at = _line_end(text, first)
            end = at
            while end > first and table[text[end - 1]] == _SPACE:
                end -= 1
            if end - first != n_codes - starts[n]:
                return codes, starts, names, 3, first
        codes[n_codes], n_codes, n = edge, n_codes + 1, n + 1
    starts[n] = n_codes
    return codes[:n_codes], starts[: n + 1], names[:n], -1, 0


@kernel
def stranded(codes: np.ndarray, starts: np.ndarray, has_forward: bool) -> tuple[np.ndarray, np.ndarray]:
    """The codes and starts of queries' reverse complements, each after its own forward strand if that is wanted."""
    n, at = 1 + has_forward, 1
    out, new = np.empty(n * (len(codes) - 1) + 1, np.uint8), np.empty(n * (len(starts) - 1) + 1, np.int64)
    out[0], new[-1] = QUERY_EDGE, len(out)
    for record in range(len(starts) - 1):
        own = codes[starts[record] : starts[record + 1] - 1]
        for strand in range(n):
            to = out[at : at + len(own) + 1]
            for i in range(len(own)):
                code = own[np.uint64(len(own) - 1 - i)]
                to[i] = own[i] if strand + 1 < n else code if code > 4 else 5 - code
            to[-1], new[n * record + strand], at = QUERY_EDGE, at, at + len(to)
    return out, new
