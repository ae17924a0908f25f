"""Markers as flanking sequences, such as ACGT[A/G]TTGC: in a FASTA file, or in a table with their names."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, quoted
from ..formats import text
from ..formats.columns import map_role
from ..formats.delimited import TextTable
from ..formats.frames import cells_of, read_cells
from ..formats.sheets import WORKBOOKS
from ..genotypes import MAX_MARKERS
from ..log import Log

_FLANKS = re.compile(r"([A-Za-z]*)\[([A-Za-z-]+(?:/[A-Za-z-]+)+)\]([A-Za-z]*)")
_VARIANT = re.compile(r"\[[A-Za-z-]+/")
_NAME_HEADINGS = "name", "id", "ilmnid", "probe", "probesetid", "assay"


class Flanks(NamedTuple):
    name: str
    left: str
    alleles: list[str]  # empty if the sequence is not written as it must be
    right: str


class _NamedSequence(NamedTuple):
    where: str  # the file and the line, for an error message
    name: str
    sequence: str


class _FlankTable(TextTable):
    """A table that begins one line above its first variant, which skips an Illumina manifest's other sections."""

    def _records(self) -> Iterator[text.Line]:
        lines = super()._records()
        line_above = None
        for number, content in lines:
            if _VARIANT.search(content):
                if line_above:
                    yield line_above
                yield number, content
                yield from itertools.takewhile(_is_before_controls, lines)
                return
            line_above = number, content
        raise _no_variants(self.path)


def _is_before_controls(line: text.Line) -> bool:
    _, content = line
    return not content.startswith("[Controls]")


def _is_text(source: Path | Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() not in WORKBOOKS


def _no_variants(source: Path | Any) -> InputError:
    name = source if isinstance(source, Path) else "the table"
    return InputError(f"--markers: no sequence of {name} is written as ACGT[A/G]TTGC, with one variant in brackets.")


def read_flanks(source: Path | Any, log: Log) -> list[Flanks]:
    """Read the markers of a file or a data frame. A marker that is given twice, with one sequence, counts once."""
    entries = _read_fasta(source) if _is_fasta(source) else _read_table(source, log)
    sequences: dict[str, str] = {}
    for where, name, written in entries:
        if not name:
            raise InputError(f"{where}: the sequence has no name. Add one.")
        sequence = "".join(written.split()).upper()
        if name in sequences and sequences[name] != sequence:
            raise InputError(f"{where}: the marker {quoted(name)} has another sequence above. Keep one, or rename it.")
        sequences[name] = sequence
    markers = [_parse_flanks(name, sequence) for name, sequence in sequences.items()]
    if not any(marker.alleles for marker in markers):
        raise _no_variants(source)
    return markers


def _parse_flanks(name: str, sequence: str) -> Flanks:
    match = _FLANKS.fullmatch(sequence)
    if not match:
        return Flanks(name, "", [], "")
    left, variant, right = match.groups()
    alleles = variant.replace("-", "").split("/")  # A deletion is an empty allele.
    return Flanks(name, left, alleles, right)


def _is_fasta(source: Path | Any) -> bool:
    if not _is_text(source):
        return False
    _, first_line = next(text.lines(source), (0, ""))
    return first_line.startswith(">")


def _read_fasta(path: Path) -> list[_NamedSequence]:
    records: list[tuple[str, str, list[str]]] = []
    for number, line in text.lines(path):
        if line.startswith(">"):
            words = line[1:].split()
            name = words[0] if words else ""
            sequence_lines: list[str] = []
            records.append((f"{path}, line {number}", name, sequence_lines))
        else:
            sequence_lines.append(line)
    return [_NamedSequence(where, name, "".join(lines)) for where, name, lines in records]


def _read_table(source: Path | Any, log: Log) -> list[_NamedSequence]:
    """The sequences are in the column with the most text around variants. A first line with a variant is no header."""
    if _is_text(source):
        table = cells_of(_FlankTable(source), MAX_MARKERS)
    else:
        table = read_cells(source, "queries", log, (), MAX_MARKERS)
    headings = table.header
    rows = list(table.rows)
    wheres = [table.where(row) for row in range(len(rows))]
    if any(_VARIANT.search(cell) for cell in table.header):
        headings = []
        rows = [table.header, *rows]
        wheres.insert(0, f"{table.name}, line {table.header_line}")

    flank_sizes = [_flank_size(rows, column) for column in range(len(table.header))]
    sequence_column = flank_sizes.index(max(flank_sizes))
    other_columns = [column for column, size in enumerate(flank_sizes) if not size]
    name_column = _name_column(headings, rows, other_columns)
    if name_column is None or (name_column == sequence_column and max(flank_sizes)):
        raise InputError(f"{table.name} has no column of the markers' names. Put one before the sequences.")
    log.say(
        f"{table.name}: the names are in column {name_column + 1}, and the sequences in column {sequence_column + 1}."
    )
    return [
        _NamedSequence(where, row[name_column].strip(), row[sequence_column])
        for where, row in zip(wheres, rows, strict=True)
    ]


def _flank_size(rows: Sequence[Sequence[str]], column: int) -> int:
    """The total length of a column's cells that hold a variant, in the first rows."""
    return sum(len(row[column]) for row in rows[:1000] if _VARIANT.search(row[column]))


def _name_column(headings: Sequence[str], rows: Sequence[Sequence[str]], other_columns: Sequence[int]) -> int | None:
    """The column of the markers' names. `other_columns` are those that hold no variant.

    A heading decides, if one is known. Otherwise the names are in the first of the other columns whose cells are all
    different and not all numbers, or failing that in the first of the other columns.
    """
    keys = [text.key(heading) for heading in headings]
    for column, key in enumerate(keys):
        if map_role(key) == "name" and column in other_columns:
            return column
    for key in _NAME_HEADINGS:
        if key in keys:
            return keys.index(key)
    for column in other_columns:
        values = {row[column] for row in rows}
        if len(values) == len(rows) and not all(value.isdigit() for value in values):
            return column
    return other_columns[0] if other_columns else None
