"""Tables of traits and covariates, joined to the genotyped samples by ID."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, count, quoted, some
from ..genotypes import MAX_SAMPLES, Samples
from ..log import Log
from . import text
from .columns import is_summary
from .frames import Cells, cells_of, open_table, read_cells, with_rows
from .matching import SampleMatch, id_places, with_header
from .plink_text import SAMPLE_FILES, sample_cells
from .rqtl import MapRows
from .sheet_faults import UNSAVED

_STRAY_MARKS = ".,;:` "  # characters that a slip of the hand leaves around a level
# These mean a missing level. "None" is a fair name for a level, and so is "-" beside "+".
_MISSING_LEVELS = frozenset(("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", ".", "?"))
_GAP_IN_NAME = re.compile(r"(?<=[^\W\d])[ _-](?=\w)")  # as in "block 1", "block_1" and "block-1"
# A number with a unit, a currency, a bound or separators, such as "12 cm", "$5" and "<0.1".
_AMOUNT = re.compile(r"[<>~$€£]?[+-]?\d[\d.,' ]*(?: ?%| [^\W\d]\S*|[ck]?[mg]|mm|mg)|[<>~$€£][\d.,]+|\d+[,' ]\d+[.,]\d+")
_SHEET_FAULT = re.compile(rf"#(?:REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!)|{UNSAVED}")


def samples_in(source: Path | Any, id_column: str | None, sheets: Sequence[str]) -> Samples:
    """The samples that a table of traits names, for an analysis with no genotypes to say which rows are samples."""
    table = read_samples_table(source, "pheno", id_column, sheets, Log(speaks=False))
    if any(_is_fraction(name) for name in table.header):
        raise InputError(f"{table.name} has no header: its first row holds values. Add a line that names every column.")
    id_place, family_place = id_places(table, Samples([]), id_column)
    ids = [text.plain(name) for name in table.column(id_place)]
    for row, name in enumerate(ids):
        if is_summary(name):
            raise InputError(f"{table.where(row)}: {quoted(name)} seems to sum up the other rows. Delete it.")
    if family_place is None:
        return Samples([name for name in dict.fromkeys(ids) if name])
    distinct = dict.fromkeys(zip(ids, table.column(family_place), strict=True))
    named = [(name, family) for name, family in distinct if name]
    return Samples([name for name, _ in named], [family for _, family in named])


def _is_fraction(cell: str) -> bool:
    value = text.number(cell)
    return value is not None and value % 1 > 0


def read_samples_table(
    source: Path | Any, option: str, id_column: str | None, sheets: Sequence[str], log: Log
) -> Cells:
    """A table with a row for each sample: PLINK's own, the traits in R/qtl's csv, or any other."""
    if not isinstance(source, Path):
        return read_cells(source, option, log)
    if text.format_suffix(source) in SAMPLE_FILES:
        return sample_cells(source)
    table = open_table(source, log, sheets, text.LONGEST_ROW)
    map_rows = MapRows.of(table)
    return with_rows(map_rows.traits(id_column) if map_rows else cells_of(table, MAX_SAMPLES, holds_numbers=True))


def _suggests_thousands(values: np.ndarray) -> bool:
    """Whether whole hundreds stand beside small fractions, as 983 does beside 1.099."""
    magnitudes = np.abs(values)
    floors = np.floor(magnitudes)
    wholes = magnitudes[magnitudes == floors]
    if not len(wholes) or not 100 <= wholes.max() < 1000:
        return False
    fractions = magnitudes[magnitudes > floors]
    return bool(len(fractions) and np.median(wholes) >= 100 and fractions.max() < 50)


class SampleTable:
    """A table's columns in the order of the genotyped samples. Cells stay text until a column is asked for.

    With `average` a sample may have several rows. Its number is then their mean, and its words must agree.
    `id_column` is used only if the table has it, since the option may be meant for another table.

    The public methods give one entry for each genotyped sample. The private ones have one for each matched row, and
    their `place` counts those rows.
    """

    def __init__(
        self,
        table: Cells,
        option: str,
        samples: Samples,
        id_column: str | None,
        missing: str | None,
        log: Log,
        average: bool = False,
    ) -> None:
        if table.line_numbers:
            table = with_header(table, samples, "PHENO" if option == "pheno" else "COVAR", log)
        if id_column not in table.header:
            id_column = None
        self.name = table.name
        self._table = table
        self._log = log
        self._missing = missing  # the mark given with --missing-value
        self._no_number_is_missing = missing is not None and missing.upper() == "NA"
        self._parsed_columns: dict[str, np.ndarray] = {}

        match = SampleMatch(table, samples, id_column, average, log)
        for row, name in enumerate(match.ids):
            if _SHEET_FAULT.fullmatch(name):
                raise InputError(f"{table.where(row)}: the ID is {quoted(name)}. Mend it, or delete the row.")
        self._match = match
        self._rows = np.array(match.rows)
        self._heading_counts = Counter(table.header)
        self.has_row = np.bincount(match.samples, minlength=len(samples)) > 0
        self._has_repeats = len(match.rows) > self.has_row.sum()
        self.not_genotyped = match.not_genotyped

        self._places = {name: place for place, name in enumerate(table.header) if name and place != match.id_place}
        self.columns = list(self._places)
        self._not_traits = self._descriptive_columns()
        self._reserved = self._reserved_number()

    def _descriptive_columns(self) -> set[str]:
        """The columns that the file's format marks as no traits: TASSEL's by their type, and PLINK's by their name."""
        table = self._table
        columns = {table.header[place] for place, kind in enumerate(table.types or ()) if kind != "data"}
        plink_names = set()
        if self._match.family_place is not None or table.is_plinks:
            plink_names |= {"fid", "pat", "mat", "sex"}
        if table.is_plinks:
            plink_names |= {"sid", "missing"}
        if plink_names:
            columns |= {name for name in self.columns if text.key(name) in plink_names}
        return columns

    def _reserved_number(self) -> float | None:
        """The number that the file's format reserves for a missing value: -999 in TASSEL, and -9 in PLINK."""
        if self._table.tags:
            return -999.0
        if text.key(self._table.header[self._match.id_place]) == "iid":
            return -9.0
        return None

    def labels(self, column: str) -> np.ndarray:
        """A factor's level for each sample; empty where it is missing."""
        self._refuse_sheet_faults(column)
        labels = self._agreed(column, self._labels(column))
        levels = sorted(set(labels))
        missing_marks = text.MISSING - {"", "none", "-"}
        doubtful = [level for level in levels if level.lower() in missing_marks]
        if doubtful:
            self._log.warn(
                f"{self.name}: {some(doubtful)} in {column} is taken as a level. If it means missing, write NA."
            )
        for level in levels:
            if not self._no_number_is_missing and text.number(level) in text.SENTINELS:
                self._log.warn(
                    f"{self.name}: {level} in {column} is taken as a level. "
                    f"If it is missing, add --missing-value={level}."
                )
        self._check_spellings(column)
        return np.array(labels, object)

    def words(self, column: str) -> tuple[np.ndarray, list[str]]:
        """Each sample's place among a column's sorted words, or NaN; and the words. Capitals make no difference."""
        self._refuse_sheet_faults(column)
        known = self.distinct_words(column)
        places = {word.casefold(): place for place, word in enumerate(known)}
        folded = [label.casefold() for label in self._labels(column)]
        keys = [word if word in places else "" for word in folded]
        return np.array([places.get(key, np.nan) for key in self._agreed(column, keys)], float), known

    def distinct_words(self, column: str) -> list[str]:
        """A column's words, sorted, each as it is first spelt. Marks for a missing value are left out."""
        spellings = {label.casefold(): label for label in reversed(self._labels(column)) if label}
        missing_marks = text.MISSING - {"none"}
        if "+" in spellings:
            missing_marks -= {"-"}
        return [spellings[word] for word in sorted(spellings.keys() - missing_marks)]

    def has_words(self, column: str) -> bool:
        return bool(np.isinf(self._parsed(column)).any())

    def is_trait(self, column: str) -> bool:
        """Whether a column is mostly numbers. A slip in such a column is then reported, and not passed over."""
        values = self._parsed(column)
        n_numbers = np.isfinite(values).sum()
        n_words = np.isinf(values).sum()
        if n_words:  # a spreadsheet's error, such as #DIV/0!, stands where a number was meant
            n_faults = sum(bool(_SHEET_FAULT.fullmatch(cell)) for cell in self._cells(column))
            n_numbers += n_faults
            n_words -= n_faults
        return column not in self._not_traits and bool(n_numbers > n_words)

    def why_not_numbers(self, column: str) -> str:
        """A cell that keeps a column from being a trait, if most of its cells are amounts such as "12 cm"."""
        is_amount = [bool(_AMOUNT.fullmatch(cell)) for cell in self._cells(column)]
        n_filled = np.count_nonzero(~np.isnan(self._parsed(column)))
        if column in self._not_traits or 2 * sum(is_amount) <= n_filled:
            return ""
        return self._where(column, is_amount.index(True))

    def is_constant(self, column: str) -> bool:
        values = self._parsed(column)
        present = values[~np.isnan(values)]
        return bool((present == present[:1]).all())

    def numbers(self, column: str, is_status: bool = False) -> np.ndarray:
        """A value for each sample, or NaN where it is missing.

        With `is_status` the column tells cases from controls. The format's reserved number is then missing even if
        --missing-value names another, and the rows of one sample must agree.
        """
        values = self._parsed(column).copy()
        self._refuse_words(column, values)
        if self._has_decimal_commas or _suggests_thousands(values):
            self._check_separators(column, text.ungrouped(self._cells(column)))
        if self._missing is not None:
            is_missing = values == text.number(self._missing)
            if is_status:
                is_missing |= values == self._reserved
            values[is_missing] = np.nan
        if not self._no_number_is_missing:
            self._settle_sentinels(column, values)
            self._settle_zeros(column, values)
        if is_status:
            self._agreed(column, ["" if math.isnan(value) else str(value) for value in values.tolist()])
        return self._sample_means(values)

    def _refuse_words(self, column: str, values: np.ndarray) -> None:
        is_word = np.isinf(values)
        if is_word.any():
            self._refuse_sheet_faults(column)
            raise InputError(
                f"{self._where(column, int(is_word.argmax()))}, which is not a number. "
                "Write it with no unit or thousands separator, or write NA, or name your own mark with "
                "--missing-value. Categories go in --factors."
            )

    def _sample_means(self, values: np.ndarray) -> np.ndarray:
        """The mean of each sample's rows, leaving out those that are missing. It is NaN if all are."""
        n_samples = len(self.has_row)
        if not self._has_repeats:
            means = np.full(n_samples, np.nan)
            means[self._match.samples] = values + 0.0  # as in a sum, -0 becomes 0
            return means
        is_present = ~np.isnan(values)
        samples = self._match.samples[is_present]
        sums = np.bincount(samples, values[is_present], minlength=n_samples)
        n_rows = np.bincount(samples, minlength=n_samples)
        return np.divide(sums, n_rows, out=np.full(n_samples, np.nan), where=n_rows > 0)

    def where(self, column: str, sample: int) -> str:
        """The start of a message about a sample's cell, as in `traits.csv, line 3: height of B73 is "tall"`."""
        return self._where(column, int(np.searchsorted(self._match.samples, sample)))

    def _where(self, column: str, place: int) -> str:
        """The start of a message about the cell of one matched row."""
        row = self._match.rows[place]
        return f"{self._table.where(row)}: {column} of {self._match.ids[row]} is {quoted(self._cells(column)[place])}"

    def _agreed(self, column: str, labels: list[str]) -> list[str]:
        """From the labels of the matched rows, each sample's one label. It is empty if none of its rows has one."""
        sample_labels = [""] * len(self.has_row)
        first_place = 0  # where the current sample's label was found; a sample's rows are consecutive
        for place, (sample, label) in enumerate(zip(self._match.samples.tolist(), labels, strict=True)):
            if label and not sample_labels[sample]:
                sample_labels[sample] = label
                first_place = place
            elif label and label != sample_labels[sample]:
                raise InputError(
                    f"{self._where(column, place)}, but {quoted(self._cells(column)[first_place])} in another of its "
                    "rows. A category has no mean, so a sample's rows must agree in it."
                )
        return sample_labels

    def _check_spellings(self, column: str) -> None:
        """Levels that differ only by a stray stop or comma are refused, and other near twins get a warning."""
        labels = self._labels(column)
        commonest_spellings: dict[str, str] = {}
        for level, _ in Counter(filter(None, labels)).most_common():
            core = level.strip(_STRAY_MARKS).lower().removesuffix(".0")
            usual = commonest_spellings.setdefault(_GAP_IN_NAME.sub("", core), level)
            if usual == level:
                continue
            where = self._where(column, labels.index(level))
            if usual.strip(_STRAY_MARKS) == level.strip(_STRAY_MARKS):
                raise InputError(f"{where}, and other rows have {quoted(usual)}. Write them alike, or further apart.")
            self._log.warn(
                f"{where}, so {column} has the levels {quoted(usual)} and {quoted(level)}. "
                "If they are one, write them alike."
            )

    def _refuse_sheet_faults(self, column: str) -> None:
        for place, cell in enumerate(self._cells(column)):
            if cell.startswith("#") and cell != self._missing and _SHEET_FAULT.fullmatch(cell):
                raise InputError(
                    f"{self._where(column, place)}, where a spreadsheet has no value. Mend the cell or empty it, and "
                    f"save the file from a spreadsheet program. If it is missing, add --missing-value={quoted(cell)}."
                )

    def _labels(self, column: str) -> list[str]:
        """Each matched row's level, which is empty where it is missing."""
        named_marks = [self._missing] if self._missing else []
        if self._reserved and not self._no_number_is_missing:
            named_marks.append(f"{self._reserved:g}")
        # A spreadsheet or pandas may have written -9 as -9.0.
        marks = {"", *_MISSING_LEVELS, *named_marks, *(f"{mark}.0" for mark in named_marks)}
        if self._table.is_plinks:
            marks.add("NONE")
            if text.key(column) == "sex":
                marks.add("0")
        return ["" if cell in marks else text.plain(cell) for cell in self._cells(column)]

    def _parsed(self, column: str) -> np.ndarray:
        """Each matched row's value: NaN where it is missing, and infinity where the cell is not a number."""
        if column not in self._parsed_columns:
            place = self._place(column)
            values = self._table.plain_numbers(self._rows, place)
            needs_text = np.isinf(values)
            if self._missing is not None:
                needs_text |= values == text.number(self._missing)
            if needs_text.any():
                values[needs_text] = text.numbers(self._unmarked(self._table.cells(self._rows[needs_text], place)))
            if np.isinf(values).any():
                values = text.numbers(text.ungrouped(self._unmarked(self._cells(column))))
            self._parsed_columns[column] = values
        return self._parsed_columns[column]

    def _unmarked(self, cells: list[str]) -> list[str]:
        return ["" if cell == self._missing else cell for cell in cells]

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return any(text.number(cell) is not None for cell in self._table.cells_with_commas())

    def _cells(self, column: str) -> list[str]:
        return self._table.cells(self._rows, self._place(column))

    def _place(self, column: str) -> int:
        if self._heading_counts[column] > 1:
            raise InputError(f"{self.name} has more than one column named {quoted(column)}. Rename all but one.")
        return self._places[column]

    def _check_separators(self, column: str, cells: list[str]) -> None:
        """Refuse 1,234 unless the rest of the table shows that commas are decimal, and 1.234 beside such commas."""
        commas = [place for place, cell in enumerate(cells) if "," in cell]
        points = [place for place, cell in enumerate(cells) if "." in cell[1:]]
        unsure = [place for place in commas + points if text.may_be_thousands(cells[place])]
        if not unsure:
            return
        if commas:
            is_ambiguous = bool(points) or (len(unsure) == len(commas) and self._table.delimiter != ";")
        else:
            is_ambiguous = len(unsure) == len(points)
        if is_ambiguous:
            raise InputError(
                f"{self._where(column, unsure[0])}, which may have decimals or a thousands separator. "
                "Write the column with decimal points and no separators."
            )

    def _settle_sentinels(self, column: str, values: np.ndarray) -> None:
        """Decide whether -9, -999 and the like are values or missing, and say so. Those that are missing become NaN.

        Such a number could be a value if others are negative too, and it is within a quarter of their range of them.
        """
        if not (values <= max(text.SENTINELS)).any():
            return
        ordinary = values[~np.isnan(values) & ~np.isin(values, text.SENTINELS)]
        low = ordinary.min() if len(ordinary) else 0.0
        high = ordinary.max() if len(ordinary) else 0.0
        for sentinel in text.SENTINELS:
            is_sentinel = values == sentinel
            if not is_sentinel.any():
                continue
            subject = f"{self.name}: {sentinel:g} in {column} ({count(int(is_sentinel.sum()), 'row')})"
            could_be_value = low < 0 and sentinel >= low - (high - low) / 4
            if sentinel == self._reserved and not could_be_value:
                values[is_sentinel] = np.nan
                self._log.say(f"{subject} is taken as missing, as in {'TASSEL' if self._table.tags else 'PLINK'}.")
            elif (sentinel != self._reserved and could_be_value) or self._missing is not None:
                self._log.warn(f"{subject} is taken as a value. If it is missing, add --missing-value={sentinel:g}.")
            else:
                raise InputError(
                    f"{self._where(column, int(is_sentinel.argmax()))}, which may be a value or mark a missing one; "
                    f"the others run from {low:g} to {high:g}. "
                    f"Add --missing-value={sentinel:g} if it is missing, or --missing-value=NA if it is a value."
                )

    def _settle_zeros(self, column: str, values: np.ndarray) -> None:
        """In PLINK's own files, 0 beside 1 and 2 is an unknown status or sex."""
        if not (self._table.is_plinks and {0, 2} <= set(values[~np.isnan(values)].tolist()) <= {0, 1, 2}):
            return
        subject = f"{self.name}: 0 in {column} ({count(int((values == 0).sum()), 'row')})"
        if self._missing == "-9":
            self._log.warn(f"{subject} is taken as a value. If it is missing, as in PLINK, leave --missing-value out.")
        else:
            self._log.say(f"{subject} is taken as missing, as in PLINK. If it is a value, add --missing-value=-9.")
            values[values == 0] = np.nan
