"""Tables of traits and covariates, joined to the genotyped samples by ID."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, quoted, some
from ..genotypes import MAX_SAMPLES, Samples
from ..log import Log
from . import text
from .columns import is_summary
from .doubtful_numbers import settle_doubts, settle_zero_mark
from .frames import Cells, cells_of, open_table, read_cells, with_rows
from .matched_rows import SHEET_FAULT, MatchedRows
from .matching import SampleMatch, id_places, with_header
from .plink_text import SAMPLE_FILES, sample_cells
from .rqtl import MapRows

_STRAY_MARKS = ".,;:` "  # characters that a slip of the hand leaves around a level
_GAP_IN_NAME = re.compile(r"(?<=[^\W\d])[ _-](?=\w)")  # as in "block 1", "block_1" and "block-1"
# A number with a unit, a currency, a bound or separators, such as "12 cm", "$5" and "<0.1".
_AMOUNT = re.compile(r"[<>~$€£]?[+-]?\d[\d.,' ]*(?: ?%| [^\W\d]\S*|[ck]?[mg]|mm|mg)|[<>~$€£][\d.,]+|\d+[,' ]\d+[.,]\d+")


def samples_in(source: Path | Any, id_column: str | None, sheets: Sequence[str]) -> Samples:
    """The samples that a table of traits names, for an analysis with no genotypes to say which rows are samples."""
    table = read_samples_table(source, "pheno", id_column, sheets, Log(speaks=False))
    check_rows_are_samples(table, id_column)
    return samples_of(table, id_column)


def check_rows_are_samples(table: Cells, id_column: str | None) -> None:
    """Refuse a table with no header, or with a row of totals."""
    if any(_is_fraction(name) for name in table.header):
        raise InputError(f"{table.name} has no header: its first row holds values. Add a line that names every column.")
    id_place, _ = id_places(table, Samples([]), id_column)
    for row, name in enumerate(map(text.plain, table.column(id_place))):
        if is_summary(name):
            raise InputError(f"{table.where(row)}: {quoted(name)} seems to sum up the other rows. Delete it.")


def samples_of(table: Cells, id_column: str | None) -> Samples:
    """The samples that a table names, each once."""
    id_place, family_place = id_places(table, Samples([]), id_column)
    ids = [text.plain(name) for name in table.column(id_place)]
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


class SampleTable:
    """A table's columns in the order of the genotyped samples. Cells stay text until a column is asked for.

    With `average` a sample may have several rows. Its number is then their mean, and its words must agree.
    `id_column` is used only if the table has it, since the option may be meant for another table.

    Each array that it gives has one entry for each genotyped sample, unless its name says that it is of the rows.
    Those are the rows that `match` lists.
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
        says_rows: bool = True,
    ) -> None:
        if table.line_numbers:
            table = with_header(table, samples, "PHENO" if option == "pheno" else "COVAR", log)
        if id_column not in table.header:
            id_column = None
        self.name = table.name
        self._log = log

        match = SampleMatch(table, samples, id_column, average, log)
        if says_rows:
            log.say(f"{table.name}: {match.summary()}")
        for row, name in enumerate(match.ids):
            if SHEET_FAULT.fullmatch(name):
                raise InputError(f"{table.where(row)}: the ID is {quoted(name)}. Mend it, or delete the row.")
        self._rows = MatchedRows(table, match, len(samples), missing)
        self.cells = table
        self.match = match
        self.has_row = self._rows.has_row
        self.not_genotyped = match.not_genotyped
        self.columns = list(self._rows.places)
        self._not_traits = self._descriptive_columns()
        self._checked_columns: set[str] = set()

    def has_column(self, name: str) -> bool:
        return name in self._rows.places

    def columns_of(self, factor: str) -> list[str]:
        """A factor is a column, or else several that are nested, as in site:block."""
        return [factor] if self.has_column(factor) else factor.split(":")

    def is_declared(self, column: str, kind: str) -> bool:
        """Whether TASSEL's header gives a column that type: data, factor or covariate."""
        types = self.cells.types
        return types is not None and types[self._rows.places[column]] == kind

    def _descriptive_columns(self) -> set[str]:
        """The columns that the file's format marks as no traits: TASSEL's by their type, and PLINK's by their name."""
        table = self._rows.table
        columns = {table.header[place] for place, kind in enumerate(table.types or ()) if kind != "data"}
        plink_names = set()
        if self._rows.match.family_place is not None or table.is_plinks:
            plink_names |= {"fid", "pat", "mat", "sex"}
        if table.is_plinks:
            plink_names |= {"sid", "missing"}
        if plink_names:
            columns |= {name for name in self.columns if text.key(name) in plink_names}
        return columns

    def take_as_fixed_effect(self, column: str) -> None:
        """It must be called before a covariate is read."""
        settle_zero_mark(self._rows, column, self._log)

    def labels(self, factor: str) -> np.ndarray:
        """A factor's level for each sample; empty where it is missing."""
        by_column = [self._rows.agreed(column, self._checked_labels(column)) for column in self.columns_of(factor)]
        return np.array(_nested(by_column), object)

    def row_labels(self, factor: str) -> list[str]:
        return _nested([self._checked_labels(column) for column in self.columns_of(factor)])

    def unchecked_labels(self, column: str) -> list[str]:
        """Each row's level, in a column that may not be a factor at all."""
        return self._rows.labels(column)

    def _checked_labels(self, column: str) -> list[str]:
        """Each row's level. A column is checked once, however many factors it is a part of."""
        if column in self._checked_columns:
            return self._rows.labels(column)
        self._checked_columns.add(column)
        self.take_as_fixed_effect(column)
        labels = self._rows.labels(column)
        self._rows.refuse_sheet_faults(column)
        levels = sorted(set(labels))
        missing_marks = text.MISSING - {"", "none", "-"}
        doubtful = [level for level in levels if level.lower() in missing_marks]
        if doubtful:
            self._log.warn(
                f"{self.name}: {some(doubtful)} in {column} is taken as a level. If it means missing, write NA."
            )
        for level in levels:
            if not self._rows.no_number_is_missing and text.number(level) in text.SENTINELS:
                self._log.warn(
                    f"{self.name}: {level} in {column} is taken as a level. "
                    f"If it is missing, add --missing-value={level}."
                )
        self._check_spellings(column)
        return labels

    def words(self, column: str) -> tuple[np.ndarray, list[str]]:
        """Each sample's place among a column's sorted words, or NaN; and the words. Capitals make no difference."""
        self._rows.refuse_sheet_faults(column)
        known = self.distinct_words(column)
        places = {word.casefold(): place for place, word in enumerate(known)}
        folded = [label.casefold() for label in self._rows.labels(column)]
        keys = [word if word in places else "" for word in folded]
        return np.array([places.get(key, np.nan) for key in self._rows.agreed(column, keys)], float), known

    def distinct_words(self, column: str) -> list[str]:
        """A column's words, sorted, each as it is first spelt. Marks for a missing value are left out."""
        spellings = {label.casefold(): label for label in reversed(self._rows.labels(column)) if label}
        missing_marks = text.MISSING - {"none"}
        if "+" in spellings:
            missing_marks -= {"-"}
        return [spellings[word] for word in sorted(spellings.keys() - missing_marks)]

    def has_words(self, column: str) -> bool:
        return bool(np.isinf(self._rows.parsed(column)).any())

    def is_trait(self, column: str) -> bool:
        """Whether a column is mostly numbers. A slip in such a column is then reported, and not passed over."""
        values = self._rows.parsed(column)
        n_numbers = np.isfinite(values).sum()
        n_words = np.isinf(values).sum()
        if n_words:  # a spreadsheet's error, such as #DIV/0!, stands where a number was meant
            n_faults = sum(bool(SHEET_FAULT.fullmatch(cell)) for cell in self._rows.cells(column))
            n_numbers += n_faults
            n_words -= n_faults
        return column not in self._not_traits and bool(n_numbers > n_words)

    def why_not_numbers(self, column: str) -> str:
        """A cell that keeps a column from being a trait, if most of its cells are amounts such as "12 cm"."""
        is_amount = [bool(_AMOUNT.fullmatch(cell)) for cell in self._rows.cells(column)]
        n_filled = np.count_nonzero(~np.isnan(self._rows.parsed(column)))
        if column in self._not_traits or 2 * sum(is_amount) <= n_filled:
            return ""
        return self._rows.where(column, is_amount.index(True))

    def is_constant(self, column: str) -> bool:
        values = self._rows.parsed(column)
        present = values[~np.isnan(values)]
        return bool((present == present[:1]).all())

    def has_few_whole_numbers(self, column: str, most: int) -> bool:
        values = self._rows.parsed(column)
        numbers = values[np.isfinite(values)]
        return not (numbers % 1).any() and len(np.unique(numbers)) <= most

    def numbers(self, column: str, is_status: bool = False) -> np.ndarray:
        """A value for each sample, or NaN where it is missing.

        With `is_status` the column tells cases from controls. The format's reserved number is then missing even if
        --missing-value names another, and the rows of one sample must agree.
        """
        values = self.row_numbers(column, is_status)
        if is_status:
            self._rows.agreed(column, ["" if math.isnan(value) else str(value) for value in values.tolist()])
        return self._rows.sample_means(values)

    def row_numbers(self, column: str, is_status: bool = False) -> np.ndarray:
        values = self._rows.parsed(column)
        self._refuse_words(column, values)
        settle_doubts(self._rows, column, values, is_status, self._log)
        return values

    def _refuse_words(self, column: str, values: np.ndarray) -> None:
        is_word = np.isinf(values)
        if is_word.any():
            self._rows.refuse_sheet_faults(column)
            raise InputError(
                f"{self._rows.where(column, int(is_word.argmax()))}, which is not a number. "
                "Write it with no unit or thousands separator, or write NA, or name your own mark with "
                "--missing-value. Categories go in --factors."
            )

    def where(self, column: str, sample: int) -> str:
        """The start of a message about a sample's cell, as in `traits.csv, line 3: height of B73 is "tall"`."""
        return self._rows.where(column, int(np.searchsorted(self._rows.match.samples, sample)))

    def where_in_rows(self, column: str, place: int) -> str:
        """Likewise for one of the rows."""
        return self._rows.where(column, place)

    def _check_spellings(self, column: str) -> None:
        """Levels that differ only by a stray stop or comma are refused, and other near twins get a warning."""
        labels = self._rows.labels(column)
        commonest_spellings: dict[str, str] = {}
        for level, _ in Counter(filter(None, labels)).most_common():
            core = level.strip(_STRAY_MARKS).lower().removesuffix(".0")
            usual = commonest_spellings.setdefault(_GAP_IN_NAME.sub("", core), level)
            if usual == level:
                continue
            where = self._rows.where(column, labels.index(level))
            if usual.strip(_STRAY_MARKS) == level.strip(_STRAY_MARKS):
                raise InputError(f"{where}, and other rows have {quoted(usual)}. Write them alike, or further apart.")
            self._log.warn(
                f"{where}, so {column} has the levels {quoted(usual)} and {quoted(level)}. "
                "If they are one, write them alike."
            )


def _nested(by_column: list[list[str]]) -> list[str]:
    """The levels of several columns, joined as in "north:2". One that is missing leaves the whole missing."""
    if len(by_column) == 1:
        return by_column[0]
    escaped = [[label.replace("\\", "\\\\").replace(":", "\\:") for label in labels] for labels in by_column]
    return [":".join(parts) if all(parts) else "" for parts in zip(*escaped, strict=True)]
