"""Numeric genotypes, as written: a table with markers in its columns or in its rows, an array, or a data frame."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..comm import Comm
from ..errors import InputError, some
from ..genotypes import MAX_SAMPLES, Batch, Coding, Markers, Samples, Source, by_ranges, check_count
from ..log import Log
from . import text
from .columns import SAMPLE_ID, id_columns, refuse_summary
from .dosages import LARGEST, Survey, not_a_dosage
from .frames import as_frame, cell_text
from .maps import markers_from
from .numeric_layout import Layout
from .text import Line, TextTable

_NOT_A_NUMBER = 1e30  # stands for a cell of text until the survey refuses it


class _Values(dict[str, float]):
    """Parses each distinct cell once: a table of genotypes has few."""

    def __init__(self, mark: str | None) -> None:
        self._mark = mark

    def __missing__(self, cell: str) -> float:
        if len(self) > 1 << 17:
            self.clear()
        value = np.nan if cell.strip() in (self._mark, "N") else text.number(cell)
        self[cell] = value = _NOT_A_NUMBER if value is None or abs(value) > _NOT_A_NUMBER else value
        return value

    def of(self, cells: list[str]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, cells), np.float32, len(cells))


def _are_genotypes(names: list[str]) -> bool:
    """Whether what stands in the place of names is a row or column of genotypes. Numbers that serve as names differ."""
    values = [text.number(name) for name in names[:1000]]
    if any(value is None or abs(value) > LARGEST for value in values):
        return False
    return 2 * len(set(names[:1000])) <= len(values) or any(value and 0 < abs(value) < 1 for value in values)


def read_numeric(
    table: TextTable, markers_in: str | None, missing_call: str | None, spool: Path, comm: Comm, log: Log
) -> Source:
    """Collective. The coding depends on every value, so the root reads the table once beforehand.

    A table with samples in rows is kept meanwhile in the file `spool`, as float32, to be read back by columns.
    """
    layout, survey = Layout(table, markers_in), Survey(str(table.path), missing_call)
    across = layout.header[layout.lead :]
    if not across:
        raise InputError(
            f"{table.path} has no columns of genotypes: its header has only {len(table.header)}. "
            "Check what divides its cells, and --markers-in."
        )
    check_count(table.path, len(across), "samples" if layout.markers_in_rows else "markers")
    if not layout.markers_in_rows and text.key(layout.header[0]) not in SAMPLE_ID and _are_genotypes(across):
        raise InputError(
            f"{table.path}, line {table.header_line}: the header holds genotypes, such as {some(across)}. "
            "Add a first line with the name of every column."
        )
    n_rows, samples, coding, notes = comm.on_root(lambda: _first_reading(table, layout, survey, spool, log))
    n_markers = n_rows if layout.markers_in_rows else len(across)
    notes.insert(0, f"{table.path} is read with markers in {'rows' if layout.markers_in_rows else 'columns'}.")
    if skipped := [name for at, name in enumerate(layout.header[: layout.lead]) if at > max(layout.places.values())]:
        notes.insert(1, f"{table.path}: not taken as genotypes: {some(skipped)}.")
    if layout.strays:
        notes.insert(1, f"{table.path}: taken as labels, though not at the start: {some(layout.strays)}.")

    def from_lines(lines: list[Line]) -> Batch:
        parser, values = _Values(survey.mark), np.empty((len(lines), len(across)), np.float32)
        leads = []
        for row, line in zip(values, lines, strict=True):
            cells = layout.cells(line)
            row[:] = parser.of(cells[layout.lead :])
            leads.append(cells[: layout.lead])
        columns = {role: [cells[place] for cells in leads] for role, place in layout.places.items()}
        if "name" not in columns:
            parts = (columns[role] for role in ("chrom", "pos") if role in columns)
            columns["name"] = [":".join(map(str.strip, own)) for own in zip(*parts, strict=True)]
        markers = markers_from(columns, lambda row: f"{table.path}, line {lines[row][0]}")
        return coding.encode(survey.clean(values)), markers

    def from_spool(start: int, stop: int) -> Batch:
        values = np.empty((n_rows, stop - start), np.float32)
        with spool.open("rb") as file:
            for sample, row in enumerate(values):
                os.preadv(file.fileno(), [row.data], 4 * (sample * n_markers + start))
        return coding.encode(survey.clean(values.T)), Markers.named(across[start:stop])

    def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
        if layout.markers_in_rows:
            return (partial(from_lines, lines) for lines in text.in_batches(table.lines(), sizes))
        return by_ranges(from_spool, n_markers, sizes)

    return Source(str(table.path), samples, n_markers, coding, batches, notes)


def _first_reading(
    table: TextTable, layout: Layout, survey: Survey, spool: Path, log: Log
) -> tuple[int, Samples, Coding, list[str]]:
    across, parser = layout.header[layout.lead :], _Values(survey.mark)
    labels: dict[str, list[str]] = {role: [] for role in layout.places}
    n_rows = 0
    with spool.open("wb") as file, log.progress(f"Reading {table.path}", None, "rows") as done:
        for line in table.lines():
            cells = layout.cells(line)
            refuse_summary(table, line, name := cells[layout.places.get("name", 0)].strip())
            if not layout.markers_in_rows and not name:
                raise InputError(f"{table.path}, line {line[0]}: the row has no sample ID. Add one, or delete the row.")
            values = parser.of(cells[layout.lead :])
            if (wrong := survey.see(values)) is not None:
                names = (name, across[wrong])
                sample, marker = names[::-1] if layout.markers_in_rows else names
                raise not_a_dosage(f"{table.path}, line {line[0]}", sample, marker, cells[layout.lead + wrong])
            if not name and np.isnan(values).all():
                raise InputError(f"{table.path}, line {line[0]}: the row has no name and no genotypes. Delete it.")
            if not layout.markers_in_rows:
                file.write(values.data)
                for role, place in layout.places.items():
                    labels[role].append(cells[place].strip())
                if n_rows == MAX_SAMPLES:
                    check_count(table.path, n_rows + 1, "samples")
            n_rows += 1
            done(1)
    samples = Samples(across) if layout.markers_in_rows else Samples(labels["name"], labels.get("family"))
    check_count(table.path, n_rows, "markers" if layout.markers_in_rows else "samples")
    if not layout.markers_in_rows and not samples.family_ids and _are_genotypes(samples.ids):
        raise InputError(
            f"{table.path}: the first column holds genotypes, such as {some(samples.ids)}. "
            "Put a column of sample IDs before it."
        )
    return n_rows, samples, *survey.coding()


def read_array(genotypes: Any, markers_in: str | None, missing_call: str | None) -> Source:
    """An array or data frame, by default of samples by markers."""
    name, frame = "the genotypes array", as_frame(genotypes, "genotypes")
    if len(frame.columns) > 1 and id_columns(["", cell_text(frame.columns[0])])[0]:
        frame = frame.set_index(frame.columns[0])
    frame = frame.T if markers_in == "rows" else frame
    samples, n_markers = Samples([cell_text(label) for label in frame.index]), frame.shape[1]
    check_count(name, len(samples), "samples")
    check_count(name, n_markers, "markers")
    survey = Survey(name, missing_call)

    def columns(start: int, stop: int) -> np.ndarray:
        try:
            values = frame.iloc[:, start:stop].to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold only numbers, with the sample IDs as its index: {error}.") from None
        return np.clip(values, -_NOT_A_NUMBER, _NOT_A_NUMBER).astype(np.float32).T

    size = max(1, (1 << 22) // len(samples))
    for start in range(0, n_markers, size):
        if (wrong := survey.see(columns(start, start + size))) is not None:
            marker, sample = start + wrong // len(samples), wrong % len(samples)
            raise not_a_dosage(name, samples.ids[sample], cell_text(frame.columns[marker]), frame.iloc[sample, marker])
    coding, notes = survey.coding()

    def batch(start: int, stop: int) -> Batch:
        names = [cell_text(label) for label in frame.columns[start:stop]]
        return coding.encode(survey.clean(columns(start, stop))), Markers.named(names)

    return Source(name, samples, n_markers, coding, partial(by_ranges, batch, n_markers), notes)
