"""The cells of a table of genotypes, as numbers or as letters. Either way each becomes one float32.

A first reading `see`s every cell, and `finish` then gives the coding. After that, `values` and `encode` turn any
markers into packed rows, on any rank.
"""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..errors import InputError, changed_while_read, quoted
from ..genotypes import Batch, Coding, Markers
from . import text
from .dosages import Survey, not_a_dosage, says_no_mark
from .layout import Layout
from .letters import BASES, Letters, decode_cells, looks_like_call
from .strays import Strays
from .text import Line

NOT_A_NUMBER = 1e30  # stands for a cell of text until the survey refuses it
_MOST_REMEMBERED = 1 << 17

Rows = list[list[str]]


class _Cells:
    def __init__(self, layout: Layout, missing_call: str | None) -> None:
        self._name = str(layout.table.path)
        self._across = layout.across
        self._markers_in_rows = layout.markers_in_rows
        self._mark = missing_call

    def _place(self, line: Line, row_name: str, column: int) -> tuple[str, str, str]:
        """For a message: the line, the sample and the marker."""
        names = row_name, self._across[column]
        sample, marker = names[::-1] if self._markers_in_rows else names
        return f"{self._name}, line {line[0]}", sample, marker


def _looked_up(values: dict[str, float], rows: Rows) -> np.ndarray:
    cells = itertools.chain.from_iterable(rows)
    return np.fromiter(map(values.__getitem__, cells), np.float32, len(rows) * len(rows[0])).reshape(len(rows), -1)


class _Numbers(dict[str, float]):
    """Parses each distinct cell once: a table of genotypes has few."""

    def __init__(self, mark: str | None) -> None:
        self._mark = mark

    def __missing__(self, cell: str) -> float:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        value = np.nan if cell.strip() in (self._mark, "N") else text.number(cell)
        self[cell] = value = NOT_A_NUMBER if value is None or abs(value) > NOT_A_NUMBER else value
        return value


class NumberCells(_Cells):
    """A cell's value is its dosage."""

    def __init__(self, layout: Layout, missing_call: str | None) -> None:
        super().__init__(layout, missing_call)
        self._numbers = _Numbers(missing_call)
        self._survey = Survey(self._name, missing_call)
        self._strays = Strays(
            self._name, layout.across, ("row", "column"), "row" if layout.markers_in_rows else "column"
        )

    def see(self, lines: list[Line], names: list[str], rows: Rows) -> np.ndarray:
        values = self.values(rows)
        if (wrong := self._survey.see(values)) is not None:
            row, column = divmod(wrong, values.shape[1])
            raise not_a_dosage(*self._place(lines[row], names[row], column), rows[row][column])
        self._strays.see(names, self._survey.clean(values))
        return values

    def finish(self) -> tuple[Coding, list[str]]:
        return finished_survey(self._survey, self._strays)

    def values(self, rows: Rows) -> np.ndarray:
        return _looked_up(self._numbers, rows)

    def encode(self, values: np.ndarray, markers: Markers, coding: Coding, declared: Sequence[str] | None) -> Batch:
        return coding.encode(self._survey.clean(values)), markers


def finished_survey(survey: Survey, strays: Strays) -> tuple[Coding, list[str]]:
    """The coding and its notes, unless some numbers are no dosages."""
    if not says_no_mark(survey.mark):
        strays.refuse()
    return survey.coding()


class LetterCells(_Cells):
    """A cell's value is its place among the table's distinct cells."""

    def __init__(self, layout: Layout, missing_call: str | None) -> None:
        super().__init__(layout, missing_call)
        self._places: dict[str, float] = {}
        self._first_seen: list[tuple[str, str, str]] = []
        self._times: Counter[int] = Counter()
        self._letters = BASES

    def see(self, lines: list[Line], names: list[str], rows: Rows) -> np.ndarray:
        for line, name, row in zip(lines, names, rows, strict=True):
            for cell in sorted(set(row) - self._places.keys(), key=row.index):
                self._places[cell] = len(self._places)
                self._first_seen.append(self._place(line, name, row.index(cell)))
                if cell.strip() != self._mark and not looks_like_call(cell):
                    raise self._no_call(cell)
        values = self.values(rows)
        self._times.update(dict(enumerate(np.bincount(values.astype(np.intp).ravel()).tolist())))
        return values

    def finish(self) -> tuple[Coding, list[str]]:
        cells = self._unmarked(list(self._places))
        self._letters = Letters.of({cell: self._times[place] for place, cell in enumerate(cells)})
        calls = list(map(self._letters.call, cells))
        if None in calls:
            raise self._no_call(cells[calls.index(None)])
        return self._letters.coding, [f"{self._name}: {self._letters.note}"]

    def values(self, rows: Rows) -> np.ndarray:
        try:
            return _looked_up(self._places, rows)
        except KeyError:
            raise changed_while_read(self._name) from None

    def encode(self, values: np.ndarray, markers: Markers, coding: Coding, declared: Sequence[str] | None) -> Batch:
        cells = self._unmarked(list(self._places))
        rows = []
        markers.effect_allele = []
        markers.other_allele = []
        size = max(1, _MOST_REMEMBERED // max(values.shape[1], len(cells)))
        for start in range(0, len(values), size):
            places = values[start : start + size].astype(np.intp)
            used = np.bincount(places.ravel(), minlength=len(cells)) > 0
            decoded = decode_cells(
                self._letters,
                list(itertools.compress(cells, used)),
                (used.cumsum() - 1)[places],
                declared[start : start + size] if declared else [""] * len(places),
            )
            rows.append(decoded.rows)
            markers.effect_allele += decoded.effect_alleles
            markers.other_allele += decoded.other_alleles
        return np.concatenate(rows), markers

    def _unmarked(self, cells: list[str]) -> list[str]:
        return ["" if cell.strip() == self._mark else cell for cell in cells]

    def _no_call(self, cell: str) -> InputError:
        where, sample, marker = self._first_seen[int(self._places[cell])]
        return InputError(
            f"{where}: the genotype of {sample} at {marker} is {quoted(cell)}, which is not a call like the others. "
            "Calls in letters are A, H and B for a cross, or bases such as A, R, AG, A/G or AAGG. "
            "Write H for a heterozygote and NA for a missing call, or name your own mark with --missing-call."
        )
