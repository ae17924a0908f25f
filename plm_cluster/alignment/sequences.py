"""FASTA and FASTQ, as blocks of whole records and then as one array of codes for each block.

A, C, G and T have the codes 1 to 4. Any other letter has one code in a reference and another in a query, so that it
never matches. The same holds for the edge, which is a code that stands before and after each record.
"""

import codecs
import os
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..backends.cpu.jit import kernel
from ..errors import InputError, quoted
from ..formats.text import opened

OTHER = 0
EDGE = 5
QUERY_OTHER = 6
QUERY_EDGE = 7
BLOCK_BYTES = 1 << 23
_SPACE = 8  # the code of a byte that is skipped
_WRONG = 9  # the code of a byte that no sequence may hold
_HEAD_BYTES = 1 << 12
_LINE_FEED = ord("\n")
_RETURN = ord("\r")
# A line of qualities may also begin with @, but the second line after it is a sequence, which cannot begin with +.
_FASTQ_RECORD = re.compile(rb"\n@[^\n]*\n[^\n]*\n\+")
_NOT_NUCLEOTIDES = b"EFILPQefilpq"

# The kernel that parses cannot raise our errors, so it returns the number of one of the messages below.
_NO_FAULT = -1
_BAD_LETTER = 0
_BAD_HEADER = 1
_NO_PLUS_LINE = 2
_BAD_QUALITIES = 3
_FAULTS = (
    "{} is no letter of a sequence. Remove it and any numbers. A file of flanks with [A/G] needs --markers.",
    "a FASTQ record must begin with @, and this line begins with {}.",
    "a FASTQ record has its sequence on one line, and then a line that begins with +. Check that the file is whole.",
    "the qualities are not as many as the bases. Check that the file is whole, with four lines for each record.",
)


class SequenceBlock(NamedTuple):
    """Whole records, as the bytes of their file."""

    path: Path
    offset: int  # in the unpacked file
    is_fastq: bool
    data: bytes


class Records(NamedTuple):
    """Parsed sequences. Record r has the bases codes[starts[r] : starts[r + 1] - 1], and then an edge."""

    codes: np.ndarray
    starts: np.ndarray  # records + 1
    text: np.ndarray  # the bytes in which the names lie
    names: np.ndarray  # records x 2: where each name begins and ends in `text`

    def record_of(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, positions, "right") - 1

    def name(self, record: int) -> str:
        start, stop = self.names[record]
        return self.text[start:stop].tobytes().decode(errors="replace")


def unpacked_size(path: Path) -> int:
    with opened(path, "rb") as file:
        return file.seek(0, os.SEEK_END)


def is_empty(path: Path) -> bool:
    with opened(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    return len(head) < _HEAD_BYTES and not head.strip()


def blocks(path: Path, size: int) -> Iterator[SequenceBlock]:
    """A file in blocks of about `size` bytes, or of one longer record. The cuts depend only on the file and `size`."""
    with opened(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
        content = head.removeprefix(codecs.BOM_UTF8).lstrip()
        _check_beginning(path, content)
        is_fastq = content.startswith(b"@")
        offset = file.seek(len(head) - len(content))
        pending = b""
        while more := file.read(max(size, len(pending))):
            pending += more
            cut = _last_record_start(pending, is_fastq)
            if cut:
                yield SequenceBlock(path, offset, is_fastq, pending[:cut])
                offset += cut
                pending = pending[cut:]
        yield SequenceBlock(path, offset, is_fastq, pending)


def _check_beginning(path: Path, content: bytes) -> None:
    if content.startswith((b">", b"@")):
        return
    found = "is empty"
    if content:
        first_word = content.split()[0][:20].decode(errors="replace")
        found = f"begins with {quoted(first_word)}"
    raise InputError(
        f"{path} {found}, but a FASTA file begins with > and a FASTQ file with @. A gzipped file's name must "
        "end in .gz, and a table of flanking sequences needs --markers."
    )


def _last_record_start(data: bytes, is_fastq: bool) -> int:
    """Where the last record begins, or 0 if no record is seen to begin after the first."""
    if not is_fastq:
        return data.rfind(b"\n>") + 1
    line_end = data.rfind(b"\n@")
    while line_end >= 0 and not _FASTQ_RECORD.match(data, line_end):
        line_end = data.rfind(b"\n@", 0, line_end)
    return line_end + 1


def joined(parts: Sequence[SequenceBlock]) -> SequenceBlock:
    """Join consecutive blocks of one file."""
    return parts[0]._replace(data=b"".join(block.data for block in parts))


def looks_like_protein(block: SequenceBlock) -> bool:
    """Whether over a fifth of the first letters are found only in proteins."""
    if block.is_fastq:
        return False
    letters = b"".join(line for line in block.data[:10_000].splitlines() if not line.startswith(b">"))
    n_nucleotides = len(letters.translate(None, _NOT_NUCLEOTIDES))
    return n_nucleotides < 0.8 * len(letters) - 10


def parsed(block: SequenceBlock, is_query: bool) -> Records:
    text = np.frombuffer(block.data, np.uint8)
    edge = QUERY_EDGE if is_query else EDGE
    codes, starts, names, fault, fault_at = _parse(text, block.is_fastq, _code_table(is_query), edge)
    if fault != _NO_FAULT:
        character = block.data[fault_at : fault_at + 4].decode(errors="replace")[:1]
        line = _line_number(block.path, block.offset + fault_at)
        raise InputError(f"{block.path}, line {line:,}: {_FAULTS[fault].format(quoted(character))}")
    return Records(codes, starts, text, names)


def _code_table(is_query: bool) -> np.ndarray:
    """The code of each of the 256 bytes."""
    table = np.full(256, _WRONG, np.uint8)
    table[list(b" \t\r\n\x1a")] = _SPACE
    table[list(string.ascii_letters.encode() + b"-.*")] = QUERY_OTHER if is_query else OTHER
    table[list(b"ACGTacgt")] = 1, 2, 3, 4, 1, 2, 3, 4
    return table


def _line_number(path: Path, offset: int) -> int:
    """The line, from 1, that holds a byte of the unpacked file."""
    line = 1
    with opened(path, "rb") as file:
        for start in range(0, offset, BLOCK_BYTES):
            line += file.read(min(BLOCK_BYTES, offset - start)).count(b"\n")
    return line


@kernel(inline=True)
def _line_end(text: np.ndarray, at: int) -> int:
    while at < len(text) and text[at] != _LINE_FEED and text[at] != _RETURN:
        at += 1
    return at


@kernel(inline=True)
def _next_line(text: np.ndarray, end: int) -> int:
    """The start of the line after the one that stops at `end`. A Windows line ends with two bytes."""
    has_two_bytes = end + 1 < len(text) and text[end] == _RETURN and text[end + 1] == _LINE_FEED
    return min(end + 1 + has_two_bytes, len(text))


@kernel
def _parse(
    text: np.ndarray, is_fastq: bool, table: np.ndarray, edge: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """Return the codes, starts and names of `Records`, and then the number of any fault and the byte that has it."""
    mark = np.uint8(ord("@") if is_fastq else ord(">"))
    max_records = 0
    for byte in text:
        max_records += byte == mark
    codes = np.empty(len(text) + 1, np.uint8)
    starts = np.empty(max_records + 1, np.int64)
    names = np.empty((max_records, 2), np.int64)
    codes[0] = edge
    n_codes = 1
    record = 0
    at = 0
    while at < len(text):
        if table[text[at]] == _SPACE:
            at += 1
            continue
        if text[at] != mark:
            return codes, starts, names, _BAD_HEADER, at

        # The name is the header's first word.
        end = _line_end(text, at)
        at += 1
        while at < end and table[text[at]] == _SPACE:
            at += 1
        names[record, 0] = at
        while at < end and table[text[at]] != _SPACE:
            at += 1
        names[record, 1] = at

        # The sequence is one line in FASTQ. In FASTA it runs up to the next header.
        starts[record] = n_codes
        at = _next_line(text, end)
        end = _line_end(text, at) if is_fastq else len(text)
        while at < end:
            code = table[text[np.uint64(at)]]
            if code == _WRONG:
                if text[at] == mark and not is_fastq:  # A header is mid-line if files were joined with no line end.
                    break
                return codes, starts, names, _BAD_LETTER, at
            codes[np.uint64(n_codes)] = code
            n_codes += code != _SPACE
            at += 1

        # The qualities are only counted.
        if is_fastq:
            at = _next_line(text, end)
            if at == len(text) or text[at] != ord("+"):
                return codes, starts, names, _NO_PLUS_LINE, at
            first_quality = _next_line(text, _line_end(text, at))
            at = _line_end(text, first_quality)
            end = at
            while end > first_quality and table[text[end - 1]] == _SPACE:
                end -= 1
            if end - first_quality != n_codes - starts[record]:
                return codes, starts, names, _BAD_QUALITIES, first_quality
        codes[n_codes] = edge
        n_codes += 1
        record += 1
    starts[record] = n_codes
    return codes[:n_codes], starts[: record + 1], names[:record], _NO_FAULT, 0


@kernel
def reverse_strands(codes: np.ndarray, starts: np.ndarray, has_forward: bool) -> tuple[np.ndarray, np.ndarray]:
    """The codes and starts of the queries' reverse complements. With `has_forward`, each follows its forward strand."""
    n_strands = 2 if has_forward else 1
    new_codes = np.empty(n_strands * (len(codes) - 1) + 1, np.uint8)
    new_starts = np.empty(n_strands * (len(starts) - 1) + 1, np.int64)
    new_codes[0] = QUERY_EDGE
    new_starts[-1] = len(new_codes)
    at = 1
    for record in range(len(starts) - 1):
        bases = codes[starts[record] : starts[record + 1] - 1]
        for strand in range(n_strands):
            is_forward = strand + 1 < n_strands
            target = new_codes[at : at + len(bases) + 1]
            for i in range(len(bases)):
                opposite = bases[np.uint64(len(bases) - 1 - i)]
                complement = opposite if opposite > 4 else 5 - opposite
                target[i] = bases[i] if is_forward else complement
            target[-1] = QUERY_EDGE
            new_starts[n_strands * record + strand] = at
            at += len(target)
    return new_codes, new_starts
