"""Which founders each line descends from, given a table of lines and one of families."""

from typing import NamedTuple

import numpy as np

from ..errors import InputError, count, quoted, some, suggest
from ..formats import text
from ..formats.frames import Cells, read_cells
from ..formats.phenotypes import SampleTable, read_samples_table
from ..genotypes import Samples
from ..log import Log
from ..options import ProjectOptions
from ..projection import MAX_FAMILIES

# The names that these columns may have, in order of preference.
_FAMILY_NAMES = ("family", "fam", "fid", "population", "pop")
_PARENT_NAMES = (("parent0", "parent1"), ("parent1", "parent2"))


class Pedigree(NamedTuple):
    has_family: np.ndarray  # a flag for each sample of the linkage markers
    families: np.ndarray  # for each line that has a family, its number from 0
    founders: np.ndarray  # the places, among the founders' samples, of those that are parents
    parents: np.ndarray  # families x 2: the places of a family's parents in `founders`


class _FamilyRow(NamedTuple):
    row: int  # in the table of families
    parents: list[str]


def read_pedigree(options: ProjectOptions, lines: Samples, founders: Samples, log: Log) -> Pedigree:
    cells = read_samples_table(options.lines, "lines", None, options.sheet, log)
    table = SampleTable(cells, "lines", lines, None, None, log, average=True)
    column = _family_column(table.columns)
    if column is None:
        raise InputError(f"{table.name} needs a column `family`. It has {some(table.columns, 12)}.")
    labels = table.labels(table.columns[column])
    has_family = labels != ""
    if not has_family.all():
        lacking = [name for name, has_one in zip(lines.labels, has_family, strict=True) if not has_one]
        log.warn(f"{count(len(lacking), 'line')} with no family in {table.name}, and so left out: {some(lacking)}.")
    names, families = np.unique(labels[has_family], return_inverse=True)
    if not 0 < len(names) <= MAX_FAMILIES:
        raise InputError(f"{table.name} has {len(names):,} families, and must have 1 to {MAX_FAMILIES}.")

    crosses = read_cells(options.parents, "parents", log, options.sheet)
    used_founders, parents = np.unique(_parents_of(names.tolist(), crosses, founders), return_inverse=True)
    return Pedigree(has_family, families, used_founders, parents.reshape(-1, 2).astype(np.int32))


def _parents_of(families: list[str], crosses: Cells, founders: Samples) -> np.ndarray:
    """Families x 2: the places of each family's parents among all the founders."""
    rows = _rows_by_family(crosses)
    founder_names = [text.plain(name) for name in founders.ids]
    places = []
    for family in families:
        if family not in rows:
            raise InputError(
                f"{crosses.name} has no row for the family {quoted(family)}. It has {some(rows, 12)}. Add one."
            )
        row, parents = rows[family]
        for parent in parents:
            if founder_names.count(parent) == 1:
                continue
            if parent in founder_names:
                why = "more than one of the founders. Keep one."
            else:
                why = f"not among the founders. {suggest(parent, founder_names, 'founders')}"
            raise InputError(f"{crosses.where(row)}: the parent {quoted(parent)} is {why}")
        places.append([founder_names.index(parent) for parent in parents])
    return np.array(places)


def _rows_by_family(crosses: Cells) -> dict[str, _FamilyRow]:
    """A family may have several rows if they agree. If no column is named as the family's, the first one is that."""
    columns = [_family_column(crosses.header) or 0, *_parent_columns(crosses)]
    cells = [map(text.plain, crosses.column(column)) for column in columns]
    rows: dict[str, _FamilyRow] = {}
    for row, (family, *parents) in enumerate(zip(*cells, strict=True)):
        first = rows.setdefault(family, _FamilyRow(row, parents))
        if first.parents != parents:
            raise InputError(
                f"{crosses.where(first.row, row)}: the family {quoted(family)} has two pairs of parents. Keep one."
            )
    return rows


def _family_column(header: list[str]) -> int | None:
    keys = [text.key(name) for name in header]
    for name in _FAMILY_NAMES:
        if name in keys:
            return keys.index(name)
    return None


def _parent_columns(crosses: Cells) -> list[int]:
    keys = [text.key(name) for name in crosses.header]
    for names in _PARENT_NAMES:
        if set(names) <= set(keys):
            return [keys.index(name) for name in names]
    raise InputError(
        f"{crosses.name} needs the columns family, parent0 and parent1. It has {some(crosses.header, 12)}."
    )
