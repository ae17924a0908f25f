"""R/qtl's csv: a row for each sample, with its traits before its calls, under a row of chromosomes and one of cM.

The rows of the map are empty under the traits, which is how the two kinds of column are told apart. The same file
serves as the genotypes and as the table of traits. A file with no column of IDs has its samples numbered from 1.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ..genotypes import FEMALE, MALE, MAX_SAMPLES, UNKNOWN_SEX, Markers, check_count, sexes_from
from . import text
from .columns import LIKELY_ID, SAMPLE_ID, map_role
from .frames import Cells
from .maps import markers_from
from .roles import position_role
from .text import TextTable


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
        if len(rows) < 2 or (rows[0][0] and map_role(rows[0][0]) != "chrom"):
            return None
        n_traits = next((place for place in range(1, width) if rows[0][place]), width)
        chromosomes = rows[0][n_traits:]
        if not chromosomes or not all(chromosomes):
            return None
        is_labelled = not rows[1][0] or map_role(rows[1][0]) in ("pos", "cm", "kb", "mb")
        has_positions = is_labelled and not any(rows[1][1:n_traits]) and all(map(_is_number, rows[1][n_traits:]))
        if has_positions or _are_chromosomes(chromosomes):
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
        first = [row[0].strip() for row in self.table.first_rows[self.n_rows :]]
        are_names = len(set(first)) == len(first) and not any(map(_is_number, first))
        return places | ({"name": 0} if are_names or not header[0] else {})

    def traits(self, id_column: str | None) -> Cells:
        """The columns before the markers, as a table whose first column holds the IDs."""
        lines = list(itertools.islice(self.table.lines(), self.n_rows, self.n_rows + MAX_SAMPLES + 1))
        check_count(self.table.path, len(lines), "samples")
        header = self.table.header[: self.n_traits]
        rows = [self.table.cells(line)[: self.n_traits] for line in lines]
        place = self.sample_places(id_column).get("name")
        header.insert(0, "id" if place is None else header.pop(place))
        for number, row in enumerate(rows, 1):
            row.insert(0, str(number) if place is None else row.pop(place))
        return Cells(str(self.table.path), header, rows, [number for number, _ in lines], self.table.delimiter)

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
    """Each stands in one run, and most have a digit. A row of units, or of calls with no sample's ID, is not so."""
    runs = [cell for place, cell in enumerate(cells) if not place or cell != cells[place - 1]]
    n_numbered = sum(any(map(str.isdigit, cell)) and "/" not in cell for cell in runs)
    return len(runs) == len(set(runs)) and 2 * len(runs) <= len(cells) and 2 * n_numbered >= len(runs)
