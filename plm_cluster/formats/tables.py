"""A table of genotypes, in numbers or in letters, with its markers in its columns or in its rows.

The coding depends on every cell, so the root reads the table once beforehand. A table with samples in rows is kept
meanwhile in a scratch file, as float32, to be read back by columns.
"""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..comm import Comm
from ..errors import InputError, quoted, some
from ..genotypes import MAX_SAMPLES, Batch, Coding, Markers, Samples, Source, by_ranges, check_count, sexes_from
from ..log import Log
from ..options import GenotypeOptions
from ..options.base import paths_in
from ..tsv import as_name
from . import text
from .cells import LetterCells, NumberCells
from .columns import SAMPLE_ID, refuse_summary
from .delimited import TextTable
from .dosages import LARGEST
from .frames import open_table
from .layout import TableLayout
from .map_cells import markers_from
from .roles import position_role
from .rqtl import sexes_of_cross
from .text import Line
from .vcf import is_vcf

_BLOCK_CELLS = 1 << 18


@dataclass
class _FirstReading:
    """What the first reading learns, and the second needs."""

    n_rows: int
    samples: Samples
    cells: NumberCells | LetterCells
    coding: Coding
    places: dict[str, int]  # the layout's places, with the unit of the positions settled
    notes: list[str]


def read_table(table: TextTable, options: GenotypeOptions, scratch: Path, comm: Comm, log: Log) -> Source:
    """Every rank must call this. `scratch` is the path for a scratch file that they all see."""
    layout = TableLayout(table, options.markers_in, options.id_column, options.missing_call)
    _check_header(layout)
    missing_call = options.missing_call or ("NA" if layout.is_ours else None)
    reading = comm.on_root(lambda: _read_first(layout, missing_call, scratch, log))
    if layout.markers_in_rows:
        n_markers = reading.n_rows
        batches = partial(_batches_of_rows, layout, reading)
    else:
        n_markers = len(layout.genotype_headings)
        batch = partial(_batch_of_columns, layout, reading, _map_of(layout), scratch)
        batches = partial(by_ranges, batch, n_markers)
    notes = _layout_notes(layout) + reading.notes
    return Source(str(table.path), reading.samples, n_markers, reading.coding, batches, notes)


def _layout_notes(layout: TableLayout) -> list[str]:
    """What the log says of how the table is read."""
    path = layout.table.path
    header = layout.table.header
    if layout.markers_in_rows:
        notes = [f"{path} is read with markers in rows."]
        if len(layout.places) > 1:
            map_headings = [header[place] for place in layout.places.values()]
            notes.append(f"{path}: the map is in {some(map_headings, 12)}.")
    else:
        notes = [f"{path} is read with markers in columns."]
        id_place = layout.places.get("name")
        if id_place is None:
            notes.append(f"{path} has no column of IDs, so its samples are numbered from 1.")
        elif id_place > 0:
            notes.append(f"{path}: the samples' IDs are in the column {quoted(header[id_place])}.")
    set_aside = [heading for heading in layout.set_aside if heading]
    if set_aside:
        notes.append(f"{path}: not taken as genotypes: {some(set_aside, 12)}.")
    return notes


def has_id_column(options: GenotypeOptions) -> bool:
    """Whether --id-column names a column of the genotypes, which it can only if they are a table."""
    if options.id_column is None:
        return False
    paths = paths_in(options.genotypes)
    if not paths:
        return options.id_column in getattr(options.genotypes, "columns", ())
    with suppress(InputError):  # a binary file, or one whose reader will say what is wrong
        if not is_vcf(paths[0]):
            return options.id_column in open_table(paths[0], Log(speaks=False), options.sheet).header
    return False


def _check_header(layout: TableLayout) -> None:
    table = layout.table
    headings = layout.genotype_headings
    if not headings:
        raise InputError(
            f"{table.path} has no columns of genotypes: its header has only {len(table.header)}. "
            "Check what divides its cells, and --markers-in."
        )
    if {"alleleid", "repavg"} <= set(map(text.key, table.header[:50])):
        raise InputError(
            f"{table.path} is a report of DArT, whose 2 is a heterozygote and no dosage. "
            "Write it as VCF or PLINK first, as dartR does."
        )
    if _are_in_pairs(headings):
        raise InputError(
            f"{table.path} has two columns for each name, such as {some(headings[:2])}, as if for two alleles. "
            "Join each pair into one call, such as A/G."
        )
    check_count(table.path, len(headings), "samples" if layout.markers_in_rows else "markers")
    is_named = layout.markers_in_rows or text.key(table.header[0]) in SAMPLE_ID
    if not is_named and _are_genotypes(headings, layout.is_in_letters):
        raise InputError(
            f"{table.path}, line {table.header_line}: the header holds genotypes, such as {some(headings)}. "
            "Add a first line with the name of every column."
        )


def _are_in_pairs(names: list[str]) -> bool:
    """Whether all the headings come in pairs, such as m1,m1 or m1,m1.1 or m1_a,m1_b."""
    pairs = list(zip(names[::2], names[1::2], strict=False))
    is_repeat = all(second in (first, f"{first}.1", "") for first, second in pairs)
    has_endings = all(
        first[:-1] == second[:-1] and first[-2:] + second[-1:] in ("_ab", ".12") for first, second in pairs
    )
    return len(names) >= 8 and len(set(names)) > 3 and (is_repeat or has_endings)


def _are_genotypes(names: list[str], is_in_letters: bool) -> bool:
    """Whether what stands in the place of names is really genotypes. Numbers that serve as names seldom repeat."""
    names = names[:1000]
    mostly_repeat = 2 * len(set(names)) <= len(names)
    if is_in_letters:
        return mostly_repeat and all(len(name) <= 4 for name in names)
    values = [text.number(name) for name in names]
    if any(value is None or abs(value) > LARGEST for value in values):
        return False
    return mostly_repeat or any(value and 0 < abs(value) < 1 for value in values)


def _read_first(layout: TableLayout, missing_call: str | None, scratch: Path, log: Log) -> _FirstReading:
    """Check every row, and find the samples and the coding. Rows of samples are saved in the scratch file."""
    table = layout.table
    cells = LetterCells(layout, missing_call) if layout.is_in_letters else NumberCells(layout, missing_call)
    labels: dict[str, list[str]] = {role: [] for role in layout.places}
    position_roles = set()
    n_rows = 0
    size = max(1, _BLOCK_CELLS // len(table.header))
    with scratch.open("wb") as file, log.progress(f"Reading {table.path}", None, "rows") as done:
        for lines in text.in_batches(layout.lines(), itertools.repeat(size)):
            if not layout.markers_in_rows and n_rows + len(lines) > MAX_SAMPLES:
                check_count(table.path, n_rows + len(lines), "samples")
            columns, rows = _split(layout, layout.places, lines)
            names = columns.get("name") or [str(n_rows + row + 1) for row in range(len(lines))]
            for line, name, row in zip(lines, names, rows, strict=True):
                _check_name(layout, line, name, row)
            values = cells.see(lines, names, rows)
            if "pos" in columns:
                position_roles.add(position_role("pos", columns["pos"]))
            if not layout.markers_in_rows:
                file.write(values.data)
                for role, column in columns.items():
                    labels[role] += column
            n_rows += len(lines)
            done(len(lines))
    check_count(table.path, n_rows, "markers" if layout.markers_in_rows else "samples")
    samples = Samples(layout.genotype_headings) if layout.markers_in_rows else _samples_in_rows(layout, labels, n_rows)
    coding, notes = cells.finish()
    places = dict(layout.places)
    if "cm" in position_roles:
        places.setdefault("cm", places.pop("pos"))
        notes.append(f"{table.path}: positions with decimals are taken as cM. Head them Mb if they are.")
    return _FirstReading(n_rows, samples, cells, coding, places, notes)


def _split(
    layout: TableLayout, places: dict[str, int], lines: list[Line]
) -> tuple[dict[str, list[str]], list[list[str]]]:
    """The columns of labels by their roles, and the rows of genotypes."""
    rows = [layout.table.cells(line) for line in lines]
    columns = {role: [as_name(row[place].strip()) for row in rows] for role, place in places.items()}
    return columns, [layout.genotypes(row) for row in rows]


def _check_name(layout: TableLayout, line: Line, name: str, genotypes: list[str]) -> None:
    if not layout.is_ours:
        refuse_summary(layout.table, line, name)
    where = f"{layout.table.path}, line {line[0]}"
    if not layout.markers_in_rows and name.lower() in ("chr", "chrom", "chromosome", "position"):
        raise InputError(f"{where}: the row {quoted(name)} is no sample. Put it right under the header, or use --map.")
    if name:
        return
    if not layout.markers_in_rows:
        raise InputError(f"{where}: the row has no sample ID. Add one, or delete the row.")
    if all(cell.strip().lower() in text.MISSING for cell in genotypes):
        raise InputError(f"{where}: the row has no name and no genotypes. Delete it.")


def _samples_in_rows(layout: TableLayout, labels: dict[str, list[str]], n_rows: int) -> Samples:
    ids = labels.get("name") or [str(row + 1) for row in range(n_rows)]
    if "family" not in labels and _are_genotypes(ids, layout.is_in_letters):
        raise InputError(
            f"{layout.table.path}: the first column holds genotypes, such as {some(ids)}. "
            "Put a column of sample IDs before it."
        )
    sexes = labels.get("sex", [])
    if layout.map_rows:
        return Samples(ids, sexes=sexes_of_cross(sexes))
    # Outside PLINK's own tables, 0 and 1 alone could stand for either sex.
    is_known = "family" in labels or "2" in sexes or "1" not in sexes
    return Samples(ids, labels.get("family"), sexes_from(sexes) if is_known else None)


def _batches_of_rows(
    layout: TableLayout, reading: _FirstReading, sizes: Iterator[int]
) -> Iterator[Callable[[], Batch]]:
    return (partial(_batch_of_rows, layout, reading, lines) for lines in text.in_batches(layout.lines(), sizes))


def _batch_of_rows(layout: TableLayout, reading: _FirstReading, lines: list[Line]) -> Batch:
    values = np.empty((len(lines), len(layout.genotype_headings)), np.float32)
    columns: dict[str, list[str]] = {role: [] for role in reading.places}
    size = max(1, _BLOCK_CELLS // len(layout.genotype_headings))
    for start in range(0, len(lines), size):  # a block at a time, since cells take far more memory than values
        block_columns, rows = _split(layout, reading.places, lines[start : start + size])
        values[start : start + size] = reading.cells.values(rows)
        for role, column in block_columns.items():
            columns[role] += column
    if "name" not in columns:
        # Markers with no names are named for their places, as in 1:2306949.
        map_columns = [columns[role] for role in ("chrom", "pos", "kb", "mb", "cm") if role in columns]
        columns["name"] = [":".join(cells) for cells in zip(*map_columns[:2], strict=True)]
    markers = markers_from(columns, lambda row: f"{layout.table.path}, line {lines[row][0]}")
    return reading.cells.encode(values, markers, reading.coding, columns.get("allele"))


def _map_of(layout: TableLayout) -> Markers | None:
    """The map in the rows under the header, if the table has such rows."""
    if not layout.map_rows:
        return None
    rows = [layout.genotypes(row) for row in layout.table.first_rows[: layout.map_rows.n_rows]]
    return layout.map_rows.markers(layout.genotype_headings, rows)


def _batch_of_columns(
    layout: TableLayout, reading: _FirstReading, whole_map: Markers | None, scratch: Path, start: int, stop: int
) -> Batch:
    """The markers from `start` to `stop`, read from the scratch file, which holds samples x markers in float32."""
    n_markers = len(layout.genotype_headings)
    values = np.empty((reading.n_rows, stop - start), np.float32)
    with scratch.open("rb") as file:
        for sample, row in enumerate(values):
            offset = values.itemsize * (sample * n_markers + start)
            os.preadv(file.fileno(), [row.data], offset)
    if whole_map:
        markers = whole_map.take(np.arange(start, stop))
    else:
        markers = Markers.named(layout.genotype_headings[start:stop])
    return reading.cells.encode(values.T, markers, reading.coding, None)
