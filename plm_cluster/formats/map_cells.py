"""Where markers lie, from the cells of any format's map."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import InputError, quoted
from ..genotypes import NO_POSITION, Markers
from . import text

Where = Callable[[int], str]  # gives a row's file and line, for a message
_BASE_PAIRS = {"kb": 1e3, "mb": 1e6}
_TASSEL_NAME = re.compile(r"S0*(?P<chrom>\d+[A-Z]?|[XYZW]|UN|(?:CHR|SCAFFOLD|CONTIG)\w+)_(?P<pos>[1-9]\d{0,11})")


def chromosomes(cells: Sequence[str]) -> list[str]:
    """Chromosomes' names, which are empty where missing. pandas writes 1 as 1.0 once the column has a missing cell."""
    names = {cell: re.sub(r"^(\d+)\.0$", r"\1", cell.strip()) for cell in set(cells)}
    names = {cell: "" if name.lower() in text.MISSING else name for cell, name in names.items()}
    return list(map(names.__getitem__, cells))


def positions(cells: Sequence[str], where: Where) -> np.ndarray:
    """Positions in base pairs. A negative one, such as PLINK's -9, is not known."""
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
        values = np.array(cells, np.float64)
        if not np.isinf(values).any():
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


def _scaled_positions(cells: Sequence[str], unit: str, where: Where) -> np.ndarray:
    """Positions in base pairs, from cells in "kb" or "mb"."""
    values = _numbers(cells, "position", where).clip(-1, 1e9)
    base_pairs = np.rint(values * _BASE_PAIRS[unit])
    return np.where(base_pairs >= 0, base_pairs, NO_POSITION).astype(np.int64)


def markers_from(columns: Mapping[str, Sequence[str]], where: Where) -> Markers:
    """Markers from columns of cells, by their roles in `columns.map_role`. Only the names are required."""
    markers = Markers.named(list(map(str.strip, columns["name"])))
    if "chrom" in columns:
        markers.chrom = chromosomes(columns["chrom"])
    if "pos" in columns:
        markers.pos = positions(columns["pos"], where)
    else:
        for unit in ("mb", "kb"):  # if there are both, the finer unit is kept
            if unit in columns:
                markers.pos = _scaled_positions(columns[unit], unit, where)
    if "cm" in columns:
        markers.cm = centimorgans(columns["cm"], where)
    for role in ("effect_allele", "other_allele"):
        if role in columns:
            setattr(markers, role, ["" if cell == "NA" else cell for cell in columns[role]])
    return markers


def place_by_name(markers: Markers) -> int:
    """Give each unplaced marker the place in its name, if that is TASSEL's, as in S1_2306949. Count those markers."""
    if "" not in markers.chrom and "0" not in markers.chrom:
        return 0
    n_placed = 0
    for row in np.flatnonzero(markers.pos <= 0).tolist():
        if markers.chrom[row] not in ("", "0"):
            continue
        if match := _TASSEL_NAME.fullmatch(markers.name[row]):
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
    """A marker for each ALT allele of each site. A marker with no name is named CHROM:POS:REF:ALT."""
    rows = [
        (name if name not in ("", ".") else f"{chrom}:{pos}:{ref}:{alt or '.'}", chrom, pos, cm, alt, ref)
        for chrom, pos, name, ref, alts, cm in sites
        for alt in alts or [""]
    ]
    names, chroms, base_pairs, cms, effect, other = map(list, zip(*rows, strict=True))
    return Markers(names, chromosomes(chroms), np.array(base_pairs, np.int64), np.array(cms, np.float64), effect, other)
