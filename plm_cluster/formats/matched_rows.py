"""The rows of a table that belong to genotyped samples: a column's cells as text, as numbers or as levels."""

import re
from collections import Counter
from functools import cached_property

import numpy as np

from ..errors import InputError, quoted
from ..scratch import Kept, Scratch
from . import text
from .frames import Cells
from .matching import SampleMatch
from .sheet_faults import UNSAVED

# These mean a missing level. "None" is a fair name for a level, and so is "-" beside "+".
_MISSING_LEVELS = frozenset(("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", ".", "?"))
SHEET_FAULT = re.compile(rf"#(?:REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!)|{UNSAVED}")


class MatchedRows:
    """A column has an entry for each matched row, in the order of their samples, and a `place` counts those rows.

    `missing` is the mark given with --missing-value.
    """

    def __init__(self, table: Cells, match: SampleMatch, n_samples: int, missing: str | None) -> None:
        self.table = table
        self.match = match
        self.missing = missing
        self.no_number_is_missing = missing is not None and missing.upper() == "NA"
        self.reserved = self._reserved_number()
        self.has_row = np.bincount(match.samples, minlength=n_samples) > 0
        self.places = {name: place for place, name in enumerate(table.header) if name and place != match.id_place}
        self._rows = np.array(match.rows)
        self._heading_counts = Counter(table.header)
        self._scratch = Scratch()
        self._parsed_columns: dict[str, Kept] = {}
        self._unmarked_columns: set[str] = set()

    def mark_of(self, column: str) -> str | None:
        """That of --missing-value, unless it does not hold for the column."""
        return None if column in self._unmarked_columns else self.missing

    def ignore_mark_in(self, column: str) -> None:
        self._unmarked_columns.add(column)
        self._parsed_columns.pop(column, None)

    def cells(self, column: str) -> list[str]:
        return self.table.cells(self._rows, self._place(column))

    def parsed(self, column: str) -> np.ndarray:
        """Each matched row's value: NaN where it is missing, and infinity where the cell is not a number."""
        if column not in self._parsed_columns:
            place = self._place(column)
            values = self.table.plain_numbers(self._rows, place)
            needs_text = np.isinf(values)
            mark = self.mark_of(column)
            if mark is not None:
                needs_text |= values == text.number(mark)
            if needs_text.any():
                values[needs_text] = text.numbers(_unmarked(self.table.cells(self._rows[needs_text], place), mark))
            if np.isinf(values).any():
                values = text.numbers(text.ungrouped(_unmarked(self.cells(column), mark)))
            self._parsed_columns[column] = self._scratch.keep(values)
        return self._scratch.read(self._parsed_columns[column])

    def labels(self, column: str) -> list[str]:
        """Each matched row's level, which is empty where it is missing."""
        named_marks = [mark] if (mark := self.mark_of(column)) else []
        if self.reserved and not self.no_number_is_missing:
            named_marks.append(f"{self.reserved:g}")
        # A spreadsheet or pandas may have written -9 as -9.0.
        marks = {"", *_MISSING_LEVELS, *named_marks, *(f"{mark}.0" for mark in named_marks)}
        if self.table.is_plinks:
            marks.add("NONE")
            if text.key(column) == "sex":
                marks.add("0")
        return ["" if cell in marks else text.plain(cell) for cell in self.cells(column)]

    @cached_property
    def has_decimal_commas(self) -> bool:
        return any(text.number(cell) is not None for cell in self.table.cells_with_commas())

    def sample_means(self, values: np.ndarray) -> np.ndarray:
        """The mean of each sample's rows, leaving out those that are missing. It is NaN if all are."""
        n_samples = len(self.has_row)
        if not self.match.has_repeats:
            means = np.full(n_samples, np.nan)
            means[self.match.samples] = values + 0.0  # as in a sum, -0 becomes 0
            return means
        is_present = ~np.isnan(values)
        samples = self.match.samples[is_present]
        sums = np.bincount(samples, values[is_present], minlength=n_samples)
        n_rows = np.bincount(samples, minlength=n_samples)
        return np.divide(sums, n_rows, out=np.full(n_samples, np.nan), where=n_rows > 0)

    def agreed(self, column: str, labels: list[str]) -> list[str]:
        """From the labels of the matched rows, each sample's one label. It is empty if none of its rows has one."""
        sample_labels = [""] * len(self.has_row)
        first_place = 0  # where the current sample's label was found; a sample's rows are consecutive
        for place, (sample, label) in enumerate(zip(self.match.samples.tolist(), labels, strict=True)):
            if label and not sample_labels[sample]:
                sample_labels[sample] = label
                first_place = place
            elif label and label != sample_labels[sample]:
                raise InputError(
                    f"{self.where(column, place)}, but {quoted(self.cells(column)[first_place])} in another of its "
                    "rows. A category has no mean, so a sample's rows must agree in it."
                )
        return sample_labels

    def where(self, column: str, place: int) -> str:
        """The start of a message about the cell of one matched row."""
        row = self.match.rows[place]
        return f"{self.table.where(row)}: {column} of {self.match.ids[row]} is {quoted(self.cells(column)[place])}"

    def refuse_sheet_faults(self, column: str) -> None:
        for place, cell in enumerate(self.cells(column)):
            if cell.startswith("#") and cell != self.missing and SHEET_FAULT.fullmatch(cell):
                raise InputError(
                    f"{self.where(column, place)}, where a spreadsheet has no value. Mend the cell or empty it, and "
                    f"save the file from a spreadsheet program. If it is missing, add --missing-value={quoted(cell)}."
                )

    def _reserved_number(self) -> float | None:
        """The number that the file's format reserves for a missing value: -999 in TASSEL, and -9 in PLINK."""
        if self.table.tags:
            return -999.0
        if text.key(self.table.header[self.match.id_place]) == "iid":
            return -9.0
        return None

    def _place(self, column: str) -> int:
        if self._heading_counts[column] > 1:
            raise InputError(f"{self.table.name} has more than one column named {quoted(column)}. Rename all but one.")
        return self.places[column]


def _unmarked(cells: list[str], mark: str | None) -> list[str]:
    return ["" if cell == mark else cell for cell in cells]
