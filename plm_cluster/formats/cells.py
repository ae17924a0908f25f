"""The cells of a table of genotypes, as numbers or as letters. Either way, each cell becomes one float32.

The table is read twice. The first reading passes every cell to `see`, and `finish` then gives the coding. In the
second reading, on any rank, `values` and `encode` turn markers into packed rows.
"""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..errors import InputError, changed_while_read, quoted
from ..genotypes import Batch, Coding, Markers
from . import text
from .dosages import Survey, not_a_dosage, says_no_mark
from .layout import TableLayout
from .letters import BASES, Letters, decode_cells, looks_like_call
from .strays import Strays
from .text import Line

NOT_A_NUMBER = 1e30  # stands for a cell of text until the survey refuses it
_MOST_REMEMBERED = 1 << 17

_TextRows = list[list[str]]


class _GenotypeCells:
    """What tables of numbers and of letters have in common."""

    def __init__(self, layout: TableLayout, missing_call: str | None) -> None:
        self._name = str(layout.table.path)
        self._column_names = layout.genotype_headings
        self._markers_in_rows = layout.markers_in_rows
        self._missing_call = missing_call

    def _locate(self, line: Line, row_name: str, column: int) -> tuple[str, str, str]:
        """A cell's line, sample and marker, for a message."""
        where = f"{self._name}, line {line[0]}"
        if self._markers_in_rows:
            return where, self._column_names[column], row_name
        return where, row_name, self._column_names[column]


def _looked_up(values: dict[str, float], rows: _TextRows) -> np.ndarray:
    """The value of each cell, as rows x columns in float32."""
    cells = itertools.chain.from_iterable(rows)
    return np.fromiter(map(values.__getitem__, cells), np.float32, len(rows) * len(rows[0])).reshape(len(rows), -1)


class _NumberCache(dict[str, float]):
    """The value of each cell's text. Each distinct text is parsed once, since a table of genotypes has few."""

    def __init__(self, missing_call: str | None) -> None:
        self._missing_call = missing_call

    def __missing__(self, cell: str) -> float:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        value = np.nan if cell.strip() in (self._missing_call, "N") else text.number(cell)
        if value is None or abs(value) > NOT_A_NUMBER:
            value = NOT_A_NUMBER
        self[cell] = value
        return value


class NumberCells(_GenotypeCells):
    """A cell's value is its dosage."""

    def __init__(self, layout: TableLayout, missing_call: str | None) -> None:
        super().__init__(layout, missing_call)
        self._numbers = _NumberCache(missing_call)
        self._survey = Survey(self._name, missing_call)
        calls_in = "row" if layout.markers_in_rows else "column"
        self._strays = Strays(self._name, layout.genotype_headings, ("row", "column"), calls_in)

    def see(self, lines: list[Line], names: list[str], rows: _TextRows) -> np.ndarray:
        """Take note of some rows, refuse a cell that is no dosage, and return the rows' values."""
        values = self.values(rows)
        first_wrong = self._survey.see(values)
        if first_wrong is not None:
            row, column = divmod(first_wrong, values.shape[1])
            raise not_a_dosage(*self._locate(lines[row], names[row], column), rows[row][column])
        self._strays.see(names, self._survey.clean(values))
        return values

    def finish(self) -> tuple[Coding, list[str]]:
        return finished_survey(self._survey, self._strays)

    def values(self, rows: _TextRows) -> np.ndarray:
        return _looked_up(self._numbers, rows)

    def encode(self, values: np.ndarray, markers: Markers, coding: Coding, declared: Sequence[str] | None) -> Batch:
        return coding.encode(self._survey.clean(values)), markers


def finished_survey(survey: Survey, strays: Strays) -> tuple[Coding, list[str]]:
    """The coding, and the log's notes on it. A row or column of numbers that are no dosages is refused."""
    if not says_no_mark(survey.mark):
        strays.refuse()
    return survey.coding()


class LetterCells(_GenotypeCells):
    """A cell's value is its place among the table's distinct cells."""

    def __init__(self, layout: TableLayout, missing_call: str | None) -> None:
        super().__init__(layout, missing_call)
        self._places: dict[str, float] = {}
        self._first_seen: list[tuple[str, str, str]] = []  # where each distinct cell first stands
        self._n_by_place: Counter[int] = Counter()  # how often each distinct cell occurs
        self._letters = BASES

    def see(self, lines: list[Line], names: list[str], rows: _TextRows) -> np.ndarray:
        """Take note of some rows, refuse a cell that cannot be a call, and return the rows' values."""
        for line, name, row in zip(lines, names, rows, strict=True):
            new_cells = set(row) - self._places.keys()
            for cell in sorted(new_cells, key=row.index):
                self._places[cell] = len(self._places)
                self._first_seen.append(self._locate(line, name, row.index(cell)))
                if cell.strip() != self._missing_call and not looks_like_call(cell):
                    raise self._no_call(cell)
        values = self.values(rows)
        counts = np.bincount(values.astype(np.intp).ravel())
        self._n_by_place.update(dict(enumerate(counts.tolist())))
        return values

    def finish(self) -> tuple[Coding, list[str]]:
        cells = self._with_marks_blank(list(self._places))
        self._letters = Letters.of({cell: self._n_by_place[place] for place, cell in enumerate(cells)})
        calls = list(map(self._letters.call, cells))
        if None in calls:
            raise self._no_call(cells[calls.index(None)])
        return self._letters.coding, [f"{self._name}: {self._letters.note}"]

    def values(self, rows: _TextRows) -> np.ndarray:
        try:
            return _looked_up(self._places, rows)
        except KeyError:
            raise changed_while_read(self._name) from None

    def encode(self, values: np.ndarray, markers: Markers, coding: Coding, declared: Sequence[str] | None) -> Batch:
        """Pack `values`, which is markers x samples, and fill in the markers' alleles.

        `declared` has each marker's alleles as the table lists them, if it has such a column.
        """
        cells = self._with_marks_blank(list(self._places))
        rows = []
        markers.effect_allele = []
        markers.other_allele = []
        size = max(1, _MOST_REMEMBERED // max(values.shape[1], len(cells)))
        for start in range(0, len(values), size):
            places = values[start : start + size].astype(np.intp)
            # The decoder is given only the distinct cells that these markers use.
            is_used = np.bincount(places.ravel(), minlength=len(cells)) > 0
            used_cells = list(itertools.compress(cells, is_used))
            places_among_used = (is_used.cumsum() - 1)[places]
            alleles = declared[start : start + size] if declared else [""] * len(places)
            decoded = decode_cells(self._letters, used_cells, places_among_used, alleles)
            rows.append(decoded.rows)
            markers.effect_allele += decoded.effect_alleles
            markers.other_allele += decoded.other_alleles
        return np.concatenate(rows), markers

    def _with_marks_blank(self, cells: list[str]) -> list[str]:
        return ["" if cell.strip() == self._missing_call else cell for cell in cells]

    def _no_call(self, cell: str) -> InputError:
        where, sample, marker = self._first_seen[int(self._places[cell])]
        return InputError(
            f"{where}: the genotype of {sample} at {marker} is {quoted(cell)}, which is not a call like the others. "
            "Calls in letters are A, H and B for a cross, or bases such as A, R, AG, A/G or AAGG. "
            "Write H for a heterozygote and NA for a missing call, or name your own mark with --missing-call."
        )
