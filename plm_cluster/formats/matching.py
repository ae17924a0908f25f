"""Which rows of a table belong to which genotyped samples. They are matched by ID, and never by order."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError, count, quoted, some, suggest
from ..genotypes import Samples
from ..log import Log
from . import text
from .columns import SAMPLE_ID, id_columns
from .frames import Cells


class Match:
    """`rows` are those of genotyped samples, and `samples` says whose each is, in rising order."""

    def __init__(self, table: Cells, samples: Samples, id_column: str | None, may_repeat: bool, log: Log) -> None:
        self.id_place, self.family_place = id_places(table, samples, id_column)
        self.ids = table.column(self.id_place)
        ours: Sequence[Hashable] = [text.plain(name) for name in self.ids]
        theirs: Sequence[Hashable] = [text.plain(name) for name in samples.ids]
        labels = self.ids
        if self.family_place is not None and samples.family_ids:
            families = table.column(self.family_place)
            if samples.ids_repeat or len(set(ours)) < len(set(zip(families, ours, strict=True))):
                ours = list(zip(families, ours, strict=True))
                theirs = list(zip(samples.family_ids, theirs, strict=True))
                labels = [f"{family} {name}" for family, name in zip(families, self.ids, strict=True)]
        _refuse_twins(self.ids, ours, theirs, samples)
        places = {name: place for place, name in enumerate(theirs)}
        owners = np.array([places.get(name, -1) for name in ours])
        order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        self.rows: list[int] = order.tolist()
        self.samples = owners[order]
        self.not_genotyped = list(dict.fromkeys(labels[row] for row in np.flatnonzero(owners < 0)))

        repeats = np.flatnonzero(np.diff(self.samples) == 0)
        if len(repeats) and not may_repeat:
            first, second = self.rows[repeats[0] : repeats[0] + 2]
            raise InputError(
                f"{table.where(first, second)}: the sample {quoted(self.ids[first])} appears more than once. "
                "Keep one row for each sample, or add --average-repeats to take the mean of its rows."
            )
        unmatched = list(dict.fromkeys(self.ids[row] for row in np.flatnonzero(owners < 0)))
        near = _near_misses(unmatched, samples, np.bincount(self.samples, minlength=len(samples)) > 0)
        if not self.rows:
            raise InputError(
                f"No sample ID in {table.name} matches one in the genotypes. It has {some(self.ids)}; the genotypes "
                f"have {some(samples.labels)}. {near or _other_column(table, samples)}"
            )
        if near:
            log.warn(f"{table.name}: {near}")
        n_samples = len(self.rows) - len(repeats)
        averaged = f" They are averaged for each of {count(n_samples, 'sample')}." if len(repeats) else ""
        log.say(f"{table.name}: {count(len(ours), 'row')}, of which {len(order):,} match a genotyped sample.{averaged}")


def with_header(table: Cells, samples: Samples, stem: str, log: Log) -> Cells:
    """A first row of values must not be lost as the header. Only PLINK's tables, of FID and IID, may lack one."""
    first, genotyped = table.header, set(samples.ids)
    if not first[0] or text.key(first[0]) in SAMPLE_ID:
        return table
    if len(first) > 2 and text.key(first[1]) not in SAMPLE_ID and genotyped.intersection(table.column(1)):
        pairs, rows = set(zip(samples.family_ids or (), samples.ids, strict=False)), [first, *table.rows]
        is_row = first[1] in genotyped or all(cell and text.number(cell) is not None for cell in first[2:])
        if is_row and (all(row[0] in ("0", row[1]) for row in rows) or any((row[0], row[1]) in pairs for row in rows)):
            names = [f"{stem}{number}" for number in range(1, len(first) - 1)]
            log.say(f"{table.name} has no header, so its columns are FID, IID and {some(names)}, as in PLINK.")
            numbers = [table.header_line, *(table.line_numbers or ())]
            return replace(table, header=["FID", "IID", *names], rows=[first, *table.rows], line_numbers=numbers)
    for place, name in enumerate(first[:2]):
        if name in genotyped and genotyped.intersection(cells := table.column(place)) and name not in cells:
            raise InputError(
                f"{table.name} has no header: its first row is that of the sample {quoted(name)}. "
                "Add a line that names every column, such as `id height` or `FID IID height`."
            )
    return table


def id_places(table: Cells, samples: Samples, id_column: str | None) -> tuple[int, int | None]:
    id_place, family_place = id_columns(table.header)
    if id_column is not None:
        if id_column not in table.header:
            near = suggest(id_column, table.header, "columns")
            raise InputError(f"There is no column {quoted(id_column)} in {table.name}. {near}")
        return table.header.index(id_column), family_place
    if table.types and "taxa" in table.types:
        id_place = table.types.index("taxa")
    if not table.header[id_place]:
        _refuse_row_numbers(table, samples)
    return id_place, family_place


def _refuse_twins(ids: list[str], ours: Sequence[Hashable], theirs: Sequence[Hashable], samples: Samples) -> None:
    times = Counter(theirs)
    for row, name in enumerate(ours):
        if times[name] > 1:
            fix = "Give the table FID and IID columns" if samples.family_ids else "Make the IDs unique"
            raise InputError(f"The genotypes have {times[name]} samples with the ID {quoted(ids[row])}. {fix}.")


def _refuse_row_numbers(table: Cells, samples: Samples) -> None:
    """R's and pandas's row numbers match samples that are numbered too, and would join them by order."""
    numbers, genotyped = table.column(0), set(samples.ids)
    if not any(numbers == [str(row + first) for row in range(len(numbers))] for first in (0, 1)):
        return
    n_matched = len(genotyped.intersection(numbers))
    columns = (table.column(place) for place in range(1, min(len(table.header), 100)))
    rival = any(cells != numbers and len(genotyped.intersection(cells)) >= n_matched for cells in columns)
    if n_matched and ((rival and len(table.header) > 2) or (numbers[0] == "0" and "0" not in genotyped)):
        raise InputError(
            f"The rows of {table.name} are numbered from {numbers[0]}, which may not be the IDs of the samples. "
            "Put the column of IDs first, or name it with --id-column. In Python, make it the data frame's index."
        )


def _near_misses(unmatched: list[str], samples: Samples, has_row: np.ndarray) -> str:
    def loose(name: str) -> str:
        return text.key(name).lstrip("0")

    waiting = {loose(name): name for name, is_found in zip(samples.ids, has_row, strict=True) if not is_found}
    near = [(name, waiting[loose(name)]) for name in unmatched if waiting.get(loose(name), name) != name]
    if not near:
        return ""
    return (
        f"{count(len(near), 'ID')} would match but for case, spaces, punctuation or leading zeros, such as "
        f"{quoted(near[0][0])} and {quoted(near[0][1])}. Write them alike in both files."
    )


def _other_column(table: Cells, samples: Samples) -> str:
    genotyped = set(samples.ids)
    for place, name in enumerate(table.header[:100]):
        if name and genotyped.intersection(table.column(place)):
            return f"The column {quoted(name)} has IDs that match: put it first, or name it with --id-column."
    return "Samples are matched by ID, never by order."
