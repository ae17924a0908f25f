"""Markers as flanking sequences, such as ACGT[A/G]TTGC: in a FASTA file, or in a table with their names."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, quoted
from ..formats import text
from ..formats.columns import map_role
from ..formats.frames import cells_of, read_cells
from ..formats.sheets import WORKBOOKS
from ..genotypes import MAX_MARKERS
from ..log import Log

_FLANKS = re.compile(r"([A-Za-z]*)\[([A-Za-z-]+(?:/[A-Za-z-]+)+)\]([A-Za-z]*)")
_VARIANT = re.compile(r"\[[A-Za-z-]+/")
_NAMES = "name", "id", "ilmnid", "probe", "probesetid", "assay"


class Flanks(NamedTuple):
    name: str
    left: str
    alleles: list[str]  # none if the sequence is not written as it must be
    right: str


class _Rows(text.TextTable):
    """It begins one line above the first variant, which passes over the other sections of an Illumina manifest."""

    def _records(self) -> Iterator[text.Line]:
        rest, above = super()._records(), list[text.Line]()
        for line in rest:
            if _VARIANT.search(line[1]):
                yield from (*above, line)
                yield from itertools.takewhile(lambda own: not own[1].startswith("[Controls]"), rest)
                return
            above = [line]
        raise _no_variants(self.path)


def _is_text(source: Path | Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() not in WORKBOOKS


def _no_variants(source: Path | Any) -> InputError:
    name = source if isinstance(source, Path) else "the table"
    return InputError(f"--markers: no sequence of {name} is written as ACGT[A/G]TTGC, with one variant in brackets.")


def read_flanks(source: Path | Any, log: Log) -> list[Flanks]:
    is_fasta = _is_text(source) and next(text.lines(source), (0, ""))[1].startswith(">")
    found: dict[str, str] = {}
    for where, name, sequence in _of_fasta(source) if is_fasta else _of_table(source, log):
        if not name:
            raise InputError(f"{where}: the sequence has no name. Add one.")
        if found.setdefault(name, sequence := "".join(sequence.split()).upper()) != sequence:
            raise InputError(f"{where}: the marker {quoted(name)} has another sequence above. Keep one, or rename it.")
    flanks = [
        Flanks(name, own[1], [allele.replace("-", "") for allele in own[2].split("/")], own[3])
        if own
        else Flanks(name, "", [], "")
        for name, own in zip(found, map(_FLANKS.fullmatch, found.values()), strict=True)
    ]
    if not any(own.alleles for own in flanks):
        raise _no_variants(source)
    return flanks


def _of_fasta(path: Path) -> list[tuple[str, str, str]]:
    rows: list[tuple[str, str, list[str]]] = []
    for number, line in text.lines(path):
        if line.startswith(">"):
            rows.append((f"{path}, line {number}", "".join(line[1:].split()[:1]), []))
        else:
            rows[-1][2].append(line)
    return [(where, name, "".join(lines)) for where, name, lines in rows]


def _of_table(source: Path | Any, log: Log) -> list[tuple[str, str, str]]:
    """The sequences are in the column with the most text around brackets. A first line that has one is a row."""
    table = (
        cells_of(_Rows(source), MAX_MARKERS)
        if _is_text(source)
        else read_cells(source, "queries", log, (), MAX_MARKERS)
    )
    has_header = not any(map(_VARIANT.search, table.header))
    rows = table.rows if has_header else [table.header, *table.rows]
    sizes = [sum(len(row[at]) for row in rows[:1000] if _VARIANT.search(row[at])) for at in range(len(table.header))]
    column, keys = sizes.index(max(sizes)), [*map(text.key, table.header)] if has_header else []
    by_role = (at for at, name in enumerate(keys) if map_role(name) == "name" and not sizes[at])
    named = itertools.chain(by_role, (keys.index(name) for name in _NAMES if name in keys))
    others = [at for at in range(len(sizes)) if not sizes[at]] or [column]
    distinct = (
        at for at in others if len(own := {row[at] for row in rows}) == len(rows) and not all(map(str.isdigit, own))
    )
    place = next(itertools.chain(named, distinct, others))
    if place == column and max(sizes):
        raise InputError(f"{table.name} has no column of the markers' names. Put one before the sequences.")
    log.say(f"{table.name}: the names are in column {place + 1}, and the sequences in column {column + 1}.")
    wheres = [
        *[f"{table.name}, line {table.header_line}"] * (not has_header),
        *map(table.where, range(len(table.rows))),
    ]
    return [(where, row[place].strip(), row[column]) for where, row in zip(wheres, rows, strict=True)]
