"""Where markers lie: the cells of a map, and the table given with --map."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, quoted, some
from ..genotypes import MAX_MARKERS, NO_POSITION, Markers
from ..log import Log
from ..tsv import as_name
from . import text
from .columns import POSITIONS, map_role
from .frames import read_cells
from .roles import position_role

Where = Callable[[int], str]  # a row's place, for a message
_BASE_PAIRS = {"kb": 1e3, "mb": 1e6}
_TASSEL_NAME = re.compile(r"S0*(?P<chrom>\d+[A-Z]?|[XYZW]|UN|(?:CHR|SCAFFOLD|CONTIG)\w+)_(?P<pos>[1-9]\d{0,11})")


def chromosomes(cells: Sequence[str]) -> list[str]:
    """pandas writes chromosome 1 as 1.0 as soon as one in the column is missing."""
    names = {cell: re.sub(r"^(\d+)\.0$", r"\1", cell.strip()) for cell in set(cells)}
    names = {cell: "" if name.lower() in text.MISSING else name for cell, name in names.items()}
    return list(map(names.__getitem__, cells))


def positions(cells: Sequence[str], where: Where) -> np.ndarray:
    """Base pairs. A negative one, such as PLINK's -9, is not known."""
    try:
        return np.maximum(np.array(cells, np.int64), NO_POSITION)
    except (ValueError, OverflowError):
        values = _numbers(cells, "position", where)
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if value % 1 > 0 or abs(value) > 2**53 or text.may_be_thousands(cell.strip()):
            raise InputError(
                f"{where(row)}: the position {quoted(cell)} is not a plain whole number of base pairs. "
                "Remove any separators, or name the column cM or Mb if it is in those."
            )
    return np.maximum(np.nan_to_num(values, nan=NO_POSITION), NO_POSITION).astype(np.int64)


def centimorgans(cells: Sequence[str], where: Where) -> np.ndarray:
    with suppress(ValueError):
        if not np.isinf(values := np.array(cells, np.float64)).any():
            return values
    return _numbers(cells, "genetic position", where)


def _numbers(cells: Sequence[str], what: str, where: Where) -> np.ndarray:
    values = [text.number(cell) for cell in cells]
    if None in values:
        row = values.index(None)
        raise InputError(
            f"{where(row)}: the {what} {quoted(cells[row])} is not a number. "
            "Write it with no unit or thousands separator, or write NA."
        )
    return np.array(values, np.float64)


def markers_from(columns: Mapping[str, Sequence[str]], where: Where) -> Markers:
    """Markers from the cells of the names, and of whichever other roles of `columns.map_role` there are."""
    markers = Markers.named(list(map(str.strip, columns["name"])))
    if "chrom" in columns:
        markers.chrom = chromosomes(columns["chrom"])
    if "pos" in columns:
        markers.pos = positions(columns["pos"], where)
    for role in ("mb", "kb") if "pos" not in columns else ():
        if role in columns:
            base_pairs = np.rint(_numbers(columns[role], "position", where).clip(-1, 1e9) * _BASE_PAIRS[role])
            markers.pos = np.where(base_pairs >= 0, base_pairs, NO_POSITION).astype(np.int64)
    if "cm" in columns:
        markers.cm = centimorgans(columns["cm"], where)
    for role in ("effect_allele", "other_allele"):
        if role in columns:
            setattr(markers, role, ["" if cell == "NA" else cell for cell in columns[role]])
    return markers


def place_by_name(markers: Markers) -> int:
    """Give each marker that has no place the one in its name, if TASSEL named it, and count them."""
    if "" not in markers.chrom and "0" not in markers.chrom:
        return 0
    n_placed = 0
    for row in np.flatnonzero(markers.pos <= 0).tolist():
        if markers.chrom[row] in ("", "0") and (match := _TASSEL_NAME.fullmatch(markers.name[row])):
            markers.chrom[row] = match["chrom"]
            markers.pos[row] = int(match["pos"])
            n_placed += 1
    return n_placed


class Site(NamedTuple):
    """A record of a VCF, PLINK 2 or BGEN file. It gives a marker for each of its `alts`, of which there may be none."""

    chrom: str
    pos: int
    name: str
    ref: str
    alts: Sequence[str]
    cm: float = math.nan

    @property
    def n_markers(self) -> int:
        return max(len(self.alts), 1)


def alt_alleles(cell: str) -> list[str]:
    return [] if cell == "." else cell.split(",")


def markers_of(sites: Sequence[Site]) -> Markers:
    """A marker with no name is given one: CHROM:POS:REF:ALT."""
    rows = [
        (name if name not in ("", ".") else f"{chrom}:{pos}:{ref}:{alt or '.'}", chrom, pos, cm, alt, ref)
        for chrom, pos, name, ref, alts, cm in sites
        for alt in alts or [""]
    ]
    names, chroms, places, cms, effect, other = map(list, zip(*rows, strict=True))
    return Markers(names, chromosomes(chroms), np.array(places, np.int64), np.array(cms, np.float64), effect, other)


class MarkerMap:
    """Places by marker name. What the map gives replaces what the genotypes carry."""

    def __init__(self, source: Path | Any, sheets: Sequence[str], log: Log) -> None:
        table = read_cells(source, "map", log, sheets, MAX_MARKERS)
        self.name = table.name
        roles = [map_role(name) for name in table.header]
        places = {role: roles.index(role) for role in ("name", "chrom", *POSITIONS) if role in roles}
        if "group" in (keys := list(map(text.key, table.header))):  # JoinMap's word
            places.setdefault("chrom", keys.index("group"))
        places.setdefault(
            "name", next((at for at, name in enumerate(table.header) if text.key(name) in ("name", "id")), 0)
        )
        if "chrom" not in places or len(set(places.values())) < 3:
            raise InputError(
                f"{self.name} needs a header with the columns marker, chrom and pos (or cm). "
                f"It has {some(table.header)}."
            )
        columns = {role: list(map(as_name, table.column(place))) for role, place in places.items()}
        if "pos" in columns and (role := position_role("pos", columns["pos"], Path(self.name).name)) != "pos":
            columns.setdefault(role, columns.pop("pos"))
            unit, other = ("cM", "Mb") if role == "cm" else ("Mb", "cM")
            log.say(f"{self.name}: positions with decimals are taken as {unit}. Head them {other} if they are.")
        self._map = found = markers_from(columns, table.where)
        self._has_pos = not columns.keys().isdisjoint(("pos", "kb", "mb"))
        self._rows: dict[str, int] = {}
        for row, name in enumerate(found.name):
            first = self._rows.setdefault(name, row)
            if name and (found.chrom[first], found.pos[first]) != (found.chrom[row], found.pos[row]):
                raise InputError(f"{table.where(first, row)}: the marker {quoted(name)} has two places. Keep one.")

    def place(self, markers: Markers) -> int:
        """Fill in the markers that the map names, and count them."""
        rows = [(place, self._rows[name]) for place, name in enumerate(markers.name) if name in self._rows]
        for place, row in rows:
            # A map of cm alone leaves the base pairs, unless it moves the marker to another chromosome.
            if self._has_pos or markers.chrom[place] != self._map.chrom[row]:
                markers.pos[place] = self._map.pos[row]
            markers.chrom[place] = self._map.chrom[row]
            if not math.isnan(self._map.cm[row]):
                markers.cm[place] = self._map.cm[row]
        return len(rows)

    def report(self, n_placed: int, n_markers: int, first_names: Sequence[str], log: Log) -> None:
        if not n_placed:
            raise InputError(
                f"No name in {self.name} matches a marker. It has {some(self._map.name)}; "
                f"the genotypes have {some(first_names[:5])}."
            )
        log.say(f"{self.name} lists {n_placed:,} of the {n_markers:,} markers.")
