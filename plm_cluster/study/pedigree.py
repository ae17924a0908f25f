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

_FAMILY = "family", "fam", "fid", "population", "pop"
_PARENTS = ("parent0", "parent1"), ("parent1", "parent2")


class Pedigree(NamedTuple):
    has_family: np.ndarray  # a flag for each sample of the linkage markers
    families: np.ndarray  # of those that have one, from 0
    founders: np.ndarray  # the places, among the founders' samples, of those that are parents
    parents: np.ndarray  # families x 2 places among those


def read_pedigree(options: ProjectOptions, lines: Samples, founders: Samples, log: Log) -> Pedigree:
    cells = read_samples_table(options.lines, "lines", None, options.sheet, log)
    table = SampleTable(cells, "lines", lines, None, None, log, average=True)
    keys = [text.key(name) for name in table.columns]
    if not (found := [keys.index(name) for name in _FAMILY if name in keys]):
        raise InputError(f"{table.name} needs a column `family`. It has {some(table.columns, 12)}.")
    labels = table.labels(table.columns[found[0]])
    if not (has_family := labels != "").all():
        lacking = [name for name, has_one in zip(lines.labels, has_family, strict=True) if not has_one]
        log.warn(f"{count(len(lacking), 'line')} with no family in {table.name}, and so left out: {some(lacking)}.")
    names, families = np.unique(labels[has_family], return_inverse=True)
    if not 0 < len(names) <= MAX_FAMILIES:
        raise InputError(f"{table.name} has {len(names):,} families, and must have 1 to {MAX_FAMILIES}.")

    crosses = read_cells(options.parents, "parents", log, options.sheet)
    rows, places = _parents(crosses), [text.plain(name) for name in founders.ids]
    parents = np.empty((len(names), 2), int)
    for number, family in enumerate(names):
        if family not in rows:
            raise InputError(
                f"{crosses.name} has no row for the family {quoted(family)}. It has {some(rows, 12)}. Add one."
            )
        row, pair = rows[family]
        for side, parent in enumerate(pair):
            if places.count(parent) != 1:
                why = (
                    "more than one of the founders. Keep one."
                    if parent in places
                    else f"not among the founders. {suggest(parent, places, 'founders')}"
                )
                raise InputError(f"{crosses.where(row)}: the parent {quoted(parent)} is {why}")
            parents[number, side] = places.index(parent)
    used, among = np.unique(parents, return_inverse=True)
    return Pedigree(has_family, families, used, among.reshape(-1, 2).astype(np.int32))


def _parents(crosses: Cells) -> dict[str, tuple[int, list[str]]]:
    """By family, its row and its two parents."""
    keys = list(map(text.key, crosses.header))
    sides = next((own for own in _PARENTS if set(own) <= set(keys)), None)
    if sides is None:
        raise InputError(
            f"{crosses.name} needs the columns family, parent0 and parent1. It has {some(crosses.header, 12)}."
        )
    columns = [next((keys.index(name) for name in _FAMILY if name in keys), 0), *map(keys.index, sides)]
    found: dict[str, tuple[int, list[str]]] = {}
    for row, (family, *pair) in enumerate(zip(*(map(text.plain, crosses.column(own)) for own in columns), strict=True)):
        if found.setdefault(family, (row, pair))[1] != pair:
            raise InputError(
                f"{crosses.where(found[family][0], row)}: the family {quoted(family)} has two pairs of parents. "
                "Keep one."
            )
    return found
