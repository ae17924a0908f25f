"""R/qtl's csv: a row for each sample, with its traits before its calls, under a row of chromosomes and one of cM.

The rows of the map are empty under the traits, which is how the two kinds of column are told apart. The same file
serves as the genotypes and as the table of traits. The IDs are in a column that is named for them,
or else in the first whose names or whole numbers all differ. With neither, the samples are numbered from 1.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..genotypes import FEMALE, MALE, MAX_SAMPLES, UNKNOWN_SEX, Markers, check_count, sexes_from
from . import text
from .columns import LIKELY_ID, POSITIONS, SAMPLE_ID, map_role
from .frames import Cells
from .maps import markers_from
from .roles import position_role
from .text import Line, TextTable

_EMPTY = ("", "NA")
_CHROMOSOME = re.compile(r"(?i)(chr|lg)\w+|\d+[a-z]?|[a-z]{1,2}\d\d|[xy]")


@dataclass(frozen=True)
class MapRows:
    table: TextTable
    n_traits: int  # the columns before the markers, with any of IDs
    n_rows: int

    @classmethod
    def of(cls, table: TextTable) -> "MapRows | None":
        """If the table has a map in the rows under its header. Their first cells may also say what they are."""
        width = len(table.header)
        rows = [[cell.strip() for cell in row[:width]] for row in table.first_rows[:3] if len(row) >= width]
        if (
            len(rows) < 2
            or map_role(table.header[0]) in ("name", "chrom")
            or not (rows[0][0] in _EMPTY or map_role(rows[0][0]) == "chrom")
        ):
            return None
        n_traits = next((place for place in range(1, width) if rows[0][place] not in _EMPTY), width)
        if not any(cell.strip() for row in table.first_rows for cell in row[:n_traits]):
            return None
        chromosomes = rows[0][n_traits:]
        if not chromosomes or not all(chromosomes):
            return None
        is_labelled = rows[1][0] == rows[0][0] or map_role(rows[1][0]) in POSITIONS
        is_like_first = is_labelled and rows[1][1:n_traits] == rows[0][1:n_traits]
        has_positions = is_like_first and all(map(_is_number, rows[1][n_traits:]))
        if (has_positions and not rows[0][0]) or _are_chromosomes(chromosomes):
            return cls(table, n_traits, 1 + has_positions)
        return None

    def sample_places(self, id_column: str | None) -> dict[str, int]:
        """The columns of the name and of the sex, as far as there are any."""
        header = self.table.header[: self.n_traits]
        keys = list(map(text.key, header))
        places = {"sex": keys.index("sex")} if "sex" in keys else {}
        named = [place for names in (SAMPLE_ID, LIKELY_ID) for place, key in enumerate(keys) if key in names]
        if id_column in header:
            return places | {"name": header.index(id_column)}
        if named:
            return places | {"name": named[0]}
        rows = [self.table.cells(line)[: self.n_traits] for line in self._lines()]
        for place, column in enumerate(zip(*rows, strict=True)):
            could_be_ids = all(cell.strip().isdecimal() or not _is_number(cell) for cell in column)
            if could_be_ids and len(set(column)) == len(column):
                return places | {"name": place}
        return places

    def traits(self, id_column: str | None) -> Cells:
        """The columns before the markers, as a table whose first column holds the IDs."""
        header = self.table.header[: self.n_traits]
        numbered = [(line[0], self.table.cells(line)[: self.n_traits]) for line in self._lines()]
        check_count(self.table.path, len(numbered), "samples")
        place = self.sample_places(id_column).get("name")
        is_named = place is not None and (text.key(header[place]) in LIKELY_ID or header[place] == id_column)
        rows = [[str(number) if place is None else row[place], *row] for number, (_, row) in enumerate(numbered, 1)]
        header.insert(0, "id")
        if place is not None and is_named:  # a column that was taken for its values alone may be a trait too
            header[0] = header[place + 1]
            header[place + 1] = ""
        return Cells(str(self.table.path), header, rows, [number for number, _ in numbered], self.table.delimiter)

    def _lines(self) -> Iterator[Line]:
        return itertools.islice(self.table.lines(), self.n_rows, self.n_rows + MAX_SAMPLES + 1)

    def markers(self, names: Sequence[str], rows: Sequence[Sequence[str]]) -> Markers:
        """From the names and the map's rows, both without the columns that are no markers."""
        columns = {"name": names, "chrom": rows[0]}
        if self.n_rows > 1:
            role = map_role(self.table.first_rows[1][0])
            columns[position_role(role, rows[1]) if role else "cm"] = rows[1]
        return markers_from(columns, lambda place: f"{self.table.path}, under {names[place]}")


def sexes_of_cross(cells: Sequence[str]) -> list[int] | None:
    """R/qtl writes 0 for a female and 1 for a male, where PLINK has 2 and 1."""
    if "2" in cells or not {"0", "1"}.intersection(cells):
        return sexes_from(cells)
    return [{"0": FEMALE, "1": MALE}.get(cell, UNKNOWN_SEX) for cell in cells]


def _is_number(cell: str) -> bool:
    return text.number(cell) is not None


def _are_chromosomes(cells: list[str]) -> bool:
    """Each stands in one run, and most are named as chromosomes are. A row of units or of calls is not so."""
    runs = [cell for place, cell in enumerate(cells) if not place or cell != cells[place - 1]]
    n_numbered = sum(bool(_CHROMOSOME.fullmatch(cell)) for cell in runs)
    return len(runs) == len(set(runs)) and 2 * len(runs) <= len(cells) and 2 * n_numbered > len(runs)
