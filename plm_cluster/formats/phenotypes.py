"""Tables of traits and covariates, joined to the genotyped samples by ID."""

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
from .matching import Match, id_places, with_header
from .plink_text import SAMPLE_FILES, sample_cells
from .rqtl import MapRows
from .sheet_faults import UNSAVED

_STRAY_MARKS = ".,;:` "
_AMOUNT = re.compile(r"[<>~$€£]?[+-]?\d[\d.,' ]*(?: ?%| [^\W\d]\S*|[ck]?[mg]|mm|mg)|[<>~$€£][\d.,]+|\d+[,' ]\d+[.,]\d+")
_SHEET_FAULT = re.compile(rf"#(?:REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!)|{UNSAVED}")


def samples_in(source: Path | Any, id_column: str | None, sheets: Sequence[str]) -> Samples:
    """Those that a table of traits names, for an analysis with no genotypes to say which rows are samples."""
    table = read_samples_table(source, "pheno", id_column, sheets, Log(speaks=False))
    if any((text.number(name) or 0) % 1 > 0 for name in table.header):
        raise InputError(f"{table.name} has no header: its first row holds values. Add a line that names every column.")
    id_place, family_place = id_places(table, Samples([]), id_column)
    ids = [text.plain(name) for name in table.column(id_place)]
    for row in (row for row, name in enumerate(ids) if is_summary(name)):
        raise InputError(f"{table.where(row)}: {quoted(ids[row])} seems to sum up the other rows. Delete it.")
    families = [""] * len(ids) if family_place is None else table.column(family_place)
    pairs = [pair for pair in dict.fromkeys(zip(ids, families, strict=True)) if pair[0]]
    return Samples([name for name, _ in pairs], None if family_place is None else [family for _, family in pairs])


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
    return with_rows(map_rows.traits(id_column) if map_rows else cells_of(table, MAX_SAMPLES))


def _may_be_thousands(values: np.ndarray) -> bool:
    """Whether whole hundreds stand beside small fractions, as 983 does beside 1.099."""
    fractions = np.abs(values[values % 1 > 0])
    wholes = np.abs(values[values % 1 == 0])
    if not len(fractions) or not len(wholes):
        return False
    return bool(np.median(wholes) >= 100 and wholes.max() < 1000 and fractions.max() < 50)


class SampleTable:
    """Columns in the order of the genotyped samples. Cells stay text until a column is asked for.

    With `average` a sample may have several rows. Its number is then their mean, and its words must agree.
    `id_column` is used if the table has it, since it may be meant for another.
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
        self._is_plinks = table.is_plinks
        if table.line_numbers:
            table = with_header(table, samples, "PHENO" if option == "pheno" else "COVAR", log)
        self._table, self.name, self._log, self._missing = table, table.name, log, missing
        self._no_number_is_missing = missing is not None and missing.upper() == "NA"
        self._numbers: dict[str, np.ndarray] = {}
        id_column = id_column if id_column in table.header else None
        self._match = match = Match(table, samples, id_column, average, log)
        for row in (row for row, name in enumerate(match.ids) if _SHEET_FAULT.fullmatch(name)):
            raise InputError(f"{table.where(row)}: the ID is {quoted(match.ids[row])}. Mend it, or delete the row.")
        self._places = {name: place for place, name in enumerate(table.header) if name and place != match.id_place}
        self.columns = list(self._places)
        self._not_traits = {table.header[place] for place, kind in enumerate(table.types or ()) if kind != "data"}
        if match.family_place is not None or self._is_plinks:
            about = ("fid", "pat", "mat", "sex", *("sid", "missing") * self._is_plinks)
            self._not_traits |= {name for name in self.columns if text.key(name) in about}
        # The number that the file's format reserves for a missing value.
        self._reserved = -999.0 if table.tags else -9.0 if text.key(table.header[match.id_place]) == "iid" else None
        self.has_row = np.bincount(match.samples, minlength=len(samples)) > 0
        self.not_genotyped = match.not_genotyped

    def labels(self, column: str) -> np.ndarray:
        """A factor's level for each sample; empty where it is missing."""
        self._refuse_sheet_faults(column)
        labels = self._agreed(column, self._labels(column))
        if doubtful := sorted(own for own in set(labels) if own and own.lower() in text.MISSING - {"none", "-"}):
            self._log.warn(
                f"{self.name}: {some(doubtful)} in {column} is taken as a level. If it means missing, write NA."
            )
        for level in sorted(set(labels)):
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
        keys = [key if (key := label.casefold()) in places else "" for label in self._labels(column)]
        return np.array([places.get(key, np.nan) for key in self._agreed(column, keys)], float), known

    def distinct_words(self, column: str) -> list[str]:
        spelt = {label.casefold(): label for label in self._labels(column)[::-1] if label}
        marks = text.MISSING - ({"none", "-"} if "+" in spelt else {"none"})
        return [spelt[key] for key in sorted(spelt.keys() - marks)]

    def has_words(self, column: str) -> bool:
        return bool(np.isinf(self._parsed(column)).any())

    def is_trait(self, column: str) -> bool:
        """Whether a column is mostly numbers. A slip in such a column is then reported, and not passed over."""
        values = self._parsed(column)
        n_words = np.isinf(values).sum()
        n_faults = sum(bool(_SHEET_FAULT.fullmatch(cell)) for cell in self._cells(column)) if n_words else 0
        return column not in self._not_traits and bool(np.isfinite(values).sum() + n_faults > n_words - n_faults)

    def why_not_numbers(self, column: str) -> str:
        """A cell that keeps a column from being a trait, if most of its cells are amounts such as "12 cm"."""
        is_amount = [bool(_AMOUNT.fullmatch(cell)) for cell in self._cells(column)]
        if column in self._not_traits or 2 * sum(is_amount) <= np.count_nonzero(~np.isnan(self._parsed(column))):
            return ""
        return self._where(column, is_amount.index(True))

    def is_constant(self, column: str) -> bool:
        values = self._parsed(column)
        return len(np.unique(values[~np.isnan(values)])) < 2

    def numbers(self, column: str, is_status: bool = False) -> np.ndarray:
        """A value for each sample; NaN where it is missing. In a status, the format's own mark always is."""
        if np.isinf(values := self._parsed(column).copy()).any():
            self._refuse_sheet_faults(column)
            raise InputError(
                f"{self._where(column, int(np.isinf(values).argmax()))}, which is not a number. "
                "Write it with no unit or thousands "
                "separator, or write NA, or name your own mark with --missing-value. Categories go in --factors."
            )
        if self._has_decimal_commas or _may_be_thousands(values):
            self._check_separators(column, text.ungrouped(self._cells(column)))
        if self._missing is not None:
            values[(values == text.number(self._missing)) | (is_status & (values == self._reserved))] = np.nan
        if not self._no_number_is_missing:
            self._settle_sentinels(column, values)
            self._settle_zeros(column, values)
        is_there, n = ~np.isnan(values), len(self.has_row)
        if is_status:
            self._agreed(column, [str(value) * there for value, there in zip(values, is_there.tolist(), strict=True)])
        samples = self._match.samples[is_there]
        sizes = np.bincount(samples, minlength=n)
        return np.divide(np.bincount(samples, values[is_there], n), sizes, out=np.full(n, np.nan), where=sizes > 0)

    def where(self, column: str, sample: int) -> str:
        return self._where(column, int(np.searchsorted(self._match.samples, sample)))

    def _where(self, column: str, place: int) -> str:
        """`place` is among the rows that are matched, as in all the methods below."""
        row = self._match.rows[place]
        return f"{self._table.where(row)}: {column} of {self._match.ids[row]} is {quoted(self._cells(column)[place])}"

    def _agreed(self, column: str, labels: list[str]) -> list[str]:
        """Each sample's one label, or an empty one."""
        found, first = [""] * len(self.has_row), 0
        for place, (sample, label) in enumerate(zip(self._match.samples.tolist(), labels, strict=True)):
            if label and not found[sample]:
                found[sample], first = label, place
            elif label and label != found[sample]:
                raise InputError(
                    f"{self._where(column, place)}, but {quoted(self._cells(column)[first])} in another of its rows. "
                    "A category has no mean, so a sample's rows must agree in it."
                )
        return found

    def _check_spellings(self, column: str) -> None:
        """Levels that differ only by a stray stop or comma are refused, and other near twins get a warning."""
        labels = self._labels(column)
        spellings: dict[str, str] = {}
        for level, _ in Counter(filter(None, labels)).most_common():
            core = level.strip(_STRAY_MARKS).lower().removesuffix(".0")
            usual = spellings.setdefault(re.sub(r"(?<=[^\W\d])[ _-](?=\w)", "", core), level)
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
        own = [self._missing or "", f"{self._reserved:g}" if self._reserved and not self._no_number_is_missing else ""]
        # "None" is a fair name for a level, and "-" for one of "+" and "-".
        marks = {*own, *(f"{mark}.0" for mark in own), "", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL"}
        marks |= {".", "?", *["NONE"] * self._is_plinks, *["0"] * (self._is_plinks and text.key(column) == "sex")}
        return ["" if cell in marks else text.plain(cell) for cell in self._cells(column)]

    def _parsed(self, column: str) -> np.ndarray:
        """As `text.numbers` gives them."""
        if column not in self._numbers:
            cells = ["" if cell == self._missing else cell for cell in self._cells(column)]
            values = text.numbers(cells)
            self._numbers[column] = text.numbers(text.ungrouped(cells)) if np.isinf(values).any() else values
        return self._numbers[column]

    @cached_property
    def _has_decimal_commas(self) -> bool:
        rows = (row for row in self._table.rows if "," in "".join(row))
        return any(text.number(cell) is not None for row in rows for cell in row if "," in cell)

    def _cells(self, column: str) -> list[str]:
        if self._table.header.count(column) > 1:
            raise InputError(f"{self.name} has more than one column named {quoted(column)}. Rename all but one.")
        place, rows = self._places[column], self._table.rows
        return [rows[row][place].strip() for row in self._match.rows]

    def _check_separators(self, column: str, cells: list[str]) -> None:
        """Refuse 1,234 unless the rest of the table shows that commas are decimal, and 1.234 beside such commas."""
        commas = [place for place, cell in enumerate(cells) if "," in cell]
        points = [place for place, cell in enumerate(cells) if "." in cell[1:]]
        unsure = [place for place in commas + points if text.may_be_thousands(cells[place])]
        if not unsure:
            return
        if commas:
            doubt = bool(points) or (len(unsure) == len(commas) and self._table.delimiter != ";")
        else:
            doubt = len(unsure) == len(points)
        if doubt:
            raise InputError(
                f"{self._where(column, unsure[0])}, which may have decimals or a thousands separator. "
                "Write the column with decimal points and no separators."
            )

    def _settle_sentinels(self, column: str, values: np.ndarray) -> None:
        """Decide what -9, -999 and the like mean, and say so."""
        ordinary = values[~np.isnan(values) & ~np.isin(values, text.SENTINELS)]
        low, high = (ordinary.min(), ordinary.max()) if len(ordinary) else (0.0, 0.0)
        for sentinel in text.SENTINELS:
            found = values == sentinel
            if not found.any():
                continue
            cases = f"{self.name}: {sentinel:g} in {column} ({count(int(found.sum()), 'row')})"
            plausible = low < 0 and sentinel >= low - (high - low) / 4
            if sentinel == self._reserved and not plausible:
                values[found] = np.nan
                self._log.say(f"{cases} is taken as missing, as in {'TASSEL' if self._table.tags else 'PLINK'}.")
            elif (sentinel != self._reserved and plausible) or self._missing is not None:
                self._log.warn(f"{cases} is taken as a value. If it is missing, add --missing-value={sentinel:g}.")
            else:
                raise InputError(
                    f"{self._where(column, int(found.argmax()))}, which may be a value or mark a missing one; "
                    f"the others run from {low:g} to {high:g}. "
                    f"Add --missing-value={sentinel:g} if it is missing, or --missing-value=NA if it is a value."
                )

    def _settle_zeros(self, column: str, values: np.ndarray) -> None:
        """In PLINK's own files, 0 beside 1 and 2 is an unknown status or sex."""
        distinct = set(values[~np.isnan(values)].tolist())
        if not (self._is_plinks and {0, 2} <= distinct <= {0, 1, 2}):
            return
        cases = f"{self.name}: 0 in {column} ({count(int((values == 0).sum()), 'row')})"
        if self._missing == "-9":
            self._log.warn(f"{cases} is taken as a value. If it is missing, as in PLINK, leave --missing-value out.")
        else:
            self._log.say(f"{cases} is taken as missing, as in PLINK. If it is a value, add --missing-value=-9.")
            values[values == 0] = np.nan
