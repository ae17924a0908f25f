"""Which rows of a table belong to which genotyped samples. They are matched by ID, and never by order."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError, count, quoted, some
from ..genotypes import Samples
from ..log import Log
from . import roles, text
from .columns import SAMPLE_ID
from .frames import Cells
from .ids import join_rewritten


class Match:
    """`rows` are those of genotyped samples, and `samples` says whose each is, in rising order."""

    def __init__(self, table: Cells, samples: Samples, id_column: str | None, may_repeat: bool, log: Log) -> None:
        self.id_place, self.family_place = id_places(table, samples, id_column)
        self.ids = table.column(self.id_place)
        ours: Sequence[Hashable] = [text.plain(name) for name in self.ids]
        theirs: Sequence[Hashable] = [text.plain(name) for name in samples.ids]
        labels = self.ids
        families = None if self.family_place is None else table.column(self.family_place)
        if families and samples.family_ids:
            ids_are_reused = len(set(ours)) < len(set(zip(families, ours, strict=True)))
            if samples.ids_repeat or ids_are_reused:
                ours = list(zip(map(text.plain, families), ours, strict=True))
                theirs = list(zip(map(text.plain, samples.family_ids), theirs, strict=True))
                labels = [f"{family} {name}" for family, name in zip(families, self.ids, strict=True)]
        _refuse_twins(self.ids, ours, theirs, samples)
        places = {name: place for place, name in enumerate(theirs)}
        owners = np.array([places.get(name, -1) for name in ours])
        join_rewritten(owners, Samples(self.ids, families), samples, table.name, log)
        order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        self.rows: list[int] = order.tolist()
        self.samples = owners[order]
        self.not_genotyped = list(dict.fromkeys(labels[row] for row in np.flatnonzero(owners < 0) if labels[row]))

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
    if not first[0] or text.key(first[0]) in SAMPLE_ID | {"trait"}:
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
    """The places of the sample ID, and of PLINK's family ID if there is one."""
    id_place, family_place = roles.named_id_columns(table.header)
    if id_column is not None:
        return roles.given_id_column(table.name, table.header, id_column), family_place
    if table.types and "taxa" in table.types:
        return table.types.index("taxa"), family_place
    if text.key(table.header[id_place]) != "iid":
        id_place = roles.matching_id_column(table.name, table.header, table.column, id_place, set(samples.ids))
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
    """Rows with no labels are numbered from 0. They are joined only to as many samples that are numbered alike."""
    numbers = table.column(0)
    if numbers[0] != "0" or not roles.is_counter(numbers) or set(numbers).isdisjoint(samples.ids):
        return
    if "0" not in samples.ids:
        raise InputError(
            f"The rows of {table.name} are numbered from 0, which may not be the IDs of the samples. "
            "Put the column of IDs first, or name it with --id-column. In Python, make it the data frame's index."
        )
    if table.line_numbers is None:
        check_same_length(table.name, len(numbers), samples)


def check_same_length(name: str, n_rows: int, samples: Samples) -> None:
    """For an array, which has nothing but its rows' positions to say whose they are."""
    if n_rows != len(samples):
        raise InputError(
            f"{name} has {count(n_rows, 'row')} with no IDs, and the genotypes have {count(len(samples), 'sample')}, "
            "so they cannot be matched by position. Genotypes are samples x markers, unless markers_in is "
            '"rows". To match by ID, give pandas objects with the IDs as their index.'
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
    return "Samples are matched by ID, never by order. If those are a table's markers, add --markers-in."
