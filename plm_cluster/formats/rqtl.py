"""R/qtl's csv: a row for each sample, with its traits before its calls, under a row of chromosomes and one of cM.

The rows of the map are empty under the traits, which is how the two kinds of column are told apart. The same file
serves as the genotypes and as the table of traits. The IDs are in a column that is named for them, or else in the
first whose names or whole numbers all differ. With neither, the samples are numbered from 1.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..genotypes import FEMALE, MALE, MAX_SAMPLES, UNKNOWN_SEX, Markers, check_count, sexes_from
from . import text
from .columns import LIKELY_ID, POSITIONS, SAMPLE_ID, map_role
from .delimited import TextTable
from .frames import Cells
from .map_cells import markers_from
from .roles import position_role
from .text import Line

_EMPTY = ("", "NA")
_CHROMOSOME = re.compile(r"(?i)(chr|lg)\w+|\d+[a-z]?|[a-z]{1,2}\d\d|[xy]")


@dataclass(frozen=True)
class MapRows:
    """The one or two rows of a map under a table's header."""

    table: TextTable
    n_traits: int  # how many columns stand before the markers, counting any column of IDs
    n_rows: int  # 1 for chromosomes alone, and 2 with positions

    @classmethod
    def of(cls, table: TextTable) -> "MapRows | None":
        """The map in the rows under a table's header, or None. A row's first cell may also say what the row holds."""
        width = len(table.header)
        rows = [[cell.strip() for cell in row[:width]] for row in table.first_rows[:3] if len(row) >= width]
        if len(rows) < 2 or map_role(table.header[0]) in ("name", "chrom"):
            return None
        first, second = rows[:2]
        if first[0] not in _EMPTY and map_role(first[0]) != "chrom":
            return None
        n_traits = next((place for place in range(1, width) if first[place] not in _EMPTY), width)
        has_traits = any(cell.strip() for row in table.first_rows for cell in row[:n_traits])
        chromosomes = first[n_traits:]
        if not has_traits or not chromosomes or not all(chromosomes):
            return None
        has_fitting_label = second[0] == first[0] or map_role(second[0]) in POSITIONS
        begins_like_first = has_fitting_label and second[1:n_traits] == first[1:n_traits]
        has_positions = begins_like_first and all(map(_is_number, second[n_traits:]))
        if (has_positions and not first[0]) or _are_chromosomes(chromosomes):
            return cls(table, n_traits, n_rows=2 if has_positions else 1)
        return None

    def sample_places(self, id_column: str | None) -> dict[str, int]:
        """The places of the columns with the roles "sex" and "name", as far as there are any."""
        keys = [text.key(heading) for heading in self.table.header[: self.n_traits]]
        places = {"sex": keys.index("sex")} if "sex" in keys else {}
        id_place = self._id_place(id_column)
        if id_place is not None:
            places["name"] = id_place
        return places

    def _id_place(self, id_column: str | None) -> int | None:
        header = self.table.header[: self.n_traits]
        if id_column in header:
            return header.index(id_column)
        for id_headings in (SAMPLE_ID, LIKELY_ID):
            for place, heading in enumerate(header):
                if text.key(heading) in id_headings:
                    return place
        rows = [self.table.cells(line)[: self.n_traits] for line in self._lines()]
        for place, column in enumerate(zip(*rows, strict=True)):
            could_be_ids = all(cell.strip().isdecimal() or not _is_number(cell) for cell in column)
            if could_be_ids and len(set(column)) == len(column):
                return place
        return None

    def traits(self, id_column: str | None) -> Cells:
        """The columns before the markers, as a table with the IDs put before them as its first column."""
        line_numbers = []
        rows = []
        for line in self._lines():
            line_numbers.append(line[0])
            rows.append(self.table.cells(line)[: self.n_traits])
        check_count(self.table.path, len(rows), "samples")
        id_place = self._id_place(id_column)
        for number, row in enumerate(rows, 1):
            row.insert(0, str(number) if id_place is None else row[id_place])

        header = self.table.header[: self.n_traits]
        id_heading = "id"
        # A column that is named for IDs gives up its heading. One that was taken for its values may be a trait too.
        if id_place is not None and (text.key(header[id_place]) in LIKELY_ID or header[id_place] == id_column):
            id_heading = header[id_place]
            header[id_place] = ""
        return Cells(str(self.table.path), [id_heading, *header], rows, line_numbers, self.table.delimiter)

    def _lines(self) -> Iterator[Line]:
        return itertools.islice(self.table.lines(), self.n_rows, self.n_rows + MAX_SAMPLES + 1)

    def markers(self, names: Sequence[str], rows: Sequence[Sequence[str]]) -> Markers:
        """The markers, from their names and the map's rows. Neither includes the columns that are no markers."""
        columns = {"name": names, "chrom": rows[0]}
        if self.n_rows > 1:
            role = map_role(self.table.first_rows[1][0])
            unit = position_role(role, rows[1]) if role else "cm"
            columns[unit] = rows[1]
        return markers_from(columns, lambda place: f"{self.table.path}, under {names[place]}")


def sexes_of_cross(cells: Sequence[str]) -> list[int] | None:
    """R/qtl writes 0 for a female and 1 for a male, where PLINK has 2 and 1."""
    if "2" in cells or not {"0", "1"}.intersection(cells):
        return sexes_from(cells)
    return [{"0": FEMALE, "1": MALE}.get(cell, UNKNOWN_SEX) for cell in cells]


def _is_number(cell: str) -> bool:
    return text.number(cell) is not None


def _are_chromosomes(cells: list[str]) -> bool:
    """Whether each name stands in one run, and most look like chromosomes. A row of units or of calls fails this."""
    runs = [cell for cell, _ in itertools.groupby(cells)]
    n_numbered = sum(bool(_CHROMOSOME.fullmatch(cell)) for cell in runs)
    return len(runs) == len(set(runs)) and 2 * len(runs) <= len(cells) and 2 * n_numbered > len(runs)
