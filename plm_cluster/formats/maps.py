"""The table given with --map. It is read a batch of rows at a time, since it may name tens of millions of markers."""

from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, changed_while_read, quoted, some
from ..genotypes import MAX_MARKERS, Markers
from ..log import Log
from ..names import ABSENT, Names
from ..tsv import as_name
from . import text
from .columns import POSITIONS, map_role
from .frames import BatchedTable, Cells
from .lists import CheckSize, any_size
from .map_cells import markers_from
from .roles import position_role, reaches_base_pairs

_N_SHOWN = 5  # names in a message


class MarkerMap:
    """Markers' places by their names. What it gives replaces what the genotypes carry.

    A name may repeat only with the same place, and its first row counts.
    """

    def __init__(self, source: Path | Any, sheets: Sequence[str], log: Log, check_size: CheckSize = any_size) -> None:
        table = BatchedTable(source, "map", log, sheets, MAX_MARKERS)
        self.name = table.name
        self._columns = _map_columns(table)
        if "pos" in self._columns:
            self._settle_unit(table, log)
        self._has_pos = not self._columns.keys().isdisjoint(("pos", "kb", "mb"))
        self._chromosome_numbers: dict[str, int] = {}
        self._first_names: list[str] = []
        self._n_rows = 0
        self._names = Names()
        # These have an entry for each of the names. The last is empty if the table has no such column.
        self._chrom = array("i")
        self._pos = array("q")
        self._cm = array("d")
        for batch in table:
            self._add(batch, table)
            check_size(self.n_bytes)
        self._chromosomes = list(self._chromosome_numbers)

    @property
    def n_bytes(self) -> int:
        return self._names.n_bytes + sum(len(column) * column.itemsize for column in (self._chrom, self._pos, self._cm))

    def place(self, markers: Markers) -> int:
        """Fill in the places of the markers that the map names. Return how many those are."""
        numbers = self._names.numbers(markers.name)
        places = np.flatnonzero(numbers != ABSENT)
        numbers = numbers[places]
        chromosomes = [self._chromosomes[chrom] for chrom in np.asarray(self._chrom)[numbers].tolist()]
        has_moved = []
        for place, chromosome in zip(places.tolist(), chromosomes, strict=True):
            has_moved.append(markers.chrom[place] != chromosome)
            markers.chrom[place] = chromosome
        # A map of cm alone leaves the base pairs, unless it moves the marker to another chromosome.
        gets_pos = np.array(has_moved, bool) | self._has_pos
        markers.pos[places[gets_pos]] = np.asarray(self._pos)[numbers[gets_pos]]
        if self._cm:
            centimorgans = np.asarray(self._cm)[numbers]
            is_known = ~np.isnan(centimorgans)
            markers.cm[places[is_known]] = centimorgans[is_known]
        return len(places)

    def report(self, n_placed: int, n_markers: int, first_names: Sequence[str], log: Log) -> None:
        if not n_placed:
            raise InputError(
                f"No name in {self.name} matches a marker. It has {some(self._first_names, total=self._n_rows)}; "
                f"the genotypes have {some(first_names[:_N_SHOWN])}."
            )
        log.say(f"{self.name} lists {n_placed:,} of the {n_markers:,} markers.")

    def _settle_unit(self, table: BatchedTable, log: Log) -> None:
        """Give the column of positions the role "cm" or "mb", if its values are no base pairs."""
        roles = set()
        for batch in table:
            cells = self._cells(batch, "pos")
            if reaches_base_pairs(cells):
                return
            roles.add(position_role("pos", cells, Path(self.name).name))
        for role in roles - {"pos"}:  # there is at most one
            self._columns.setdefault(role, self._columns.pop("pos"))
            unit = "cM" if role == "cm" else "Mb"
            other_unit = "Mb" if role == "cm" else "cM"
            log.say(f"{self.name}: positions with decimals are taken as {unit}. Head them {other_unit} if they are.")

    def _cells(self, batch: Cells, role: str) -> list[str]:
        return list(map(as_name, batch.column(self._columns[role])))

    def _add(self, batch: Cells, table: BatchedTable) -> None:
        markers = markers_from({role: self._cells(batch, role) for role in self._columns}, batch.where)
        known = self._chromosome_numbers
        chrom = np.array([known.setdefault(name, len(known)) for name in markers.chrom], np.int32)
        self._first_names += markers.name[: _N_SHOWN - len(self._first_names)]
        self._n_rows += len(markers.name)

        n_before = len(self._names)
        self._names.add(markers.name)
        numbers = self._names.numbers(markers.name)
        distinct, first_rows = np.unique(numbers, return_index=True)
        new_rows = first_rows[distinct >= n_before]
        self._chrom.frombytes(chrom[new_rows].tobytes())
        self._pos.frombytes(markers.pos[new_rows].tobytes())
        if "cm" in self._columns:
            self._cm.frombytes(markers.cm[new_rows].tobytes())

        is_elsewhere = (np.asarray(self._chrom)[numbers] != chrom) | (np.asarray(self._pos)[numbers] != markers.pos)
        for row in np.flatnonzero(is_elsewhere).tolist():
            if name := markers.name[row]:
                first = next(self._numbers_of_rows(table, name), None)
                if first is None:
                    raise changed_while_read(self.name)
                where = batch.where_numbered(first, batch.number_of(row))
                raise InputError(f"{where}: the marker {quoted(name)} has two places. Keep one.")

    def _numbers_of_rows(self, table: BatchedTable, name: str) -> Iterator[int]:
        """Read the table again for the rows that have a name, as messages number them."""
        for batch in table:
            for row, cell in enumerate(self._cells(batch, "name")):
                if cell.strip() == name:
                    yield batch.number_of(row)


def _map_columns(table: BatchedTable) -> dict[str, int]:
    """The place of each of a map's columns, by its role. Failing any other, the first column has the names."""
    roles = [map_role(heading) for heading in table.header]
    keys = [text.key(heading) for heading in table.header]
    places = {role: roles.index(role) for role in ("name", "chrom", *POSITIONS) if role in roles}
    if "group" in keys:  # JoinMap's word for a chromosome
        places.setdefault("chrom", keys.index("group"))
    if "name" not in places:
        places["name"] = next((place for place, key in enumerate(keys) if key in ("name", "id")), 0)
    if "chrom" not in places or len(set(places.values())) < 3:
        raise InputError(
            f"{table.name} needs a header with the columns marker, chrom and pos (or cm). It has {some(table.header)}."
        )
    return places
