"""Tables of traits and covariates, joined to the genotyped samples by ID."""

from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, count, quoted, some, suggest
from ..genotypes import Samples
from ..log import Log
from . import text
from .columns import SAMPLE_ID, id_columns
from .frames import Cells, read_cells

_SENTINELS = (-9.0, -99.0, -999.0, -9999.0)


class SampleTable:
    """Columns in the order of the genotyped samples. Cells stay text until a column is asked for."""

    def __init__(
        self, source: Path | Any, option: str, samples: Samples, id_column: str | None, missing: str | None, log: Log
    ) -> None:
        self._table = table = read_cells(source, option, log)
        self.name, self._log, self._missing = table.name, log, missing
        id_place, family_place = id_columns(table.header)
        if id_column is not None:
            if id_column not in table.header:
                near = suggest(id_column, table.header, "columns")
                raise InputError(f"There is no column {quoted(id_column)} in {self.name}. {near}")
            id_place = table.header.index(id_column)
        elif table.types and "taxa" in table.types:
            id_place = table.types.index("taxa")
        if isinstance(source, Path) and table.header[0] and text.key(table.header[0]) not in SAMPLE_ID:
            _refuse_no_header(table, samples)
        if id_column is None and not table.header[id_place]:
            _refuse_row_numbers(table, samples)
        self._ids = table.column(id_place)
        self._places = {name: place for place, name in enumerate(table.header) if name and place != id_place}
        self.columns = list(self._places)
        self._not_traits = {table.header[place] for place, kind in enumerate(table.types or ()) if kind != "data"}
        if family_place is not None:
            self._not_traits |= {name for name in self.columns if text.key(name) in ("fid", "pat", "mat", "sex")}
        # The number that the file's format reserves for a missing value.
        self._reserved = -999.0 if table.tags else -9.0 if text.key(table.header[id_place]) == "iid" else None

        self._rows = self._match(samples, None if family_place is None else table.column(family_place))
        self.has_row = self._rows >= 0
        n_matched = int(self.has_row.sum())
        log.say(f"{self.name}: {count(len(self._ids), 'row')}, of which {n_matched:,} match a genotyped sample.")

    def labels(self, column: str) -> np.ndarray:
        """A factor's level for each sample; empty where it is missing."""
        labels = self._labels(column)
        spellings: dict[str, str] = {}
        for level in sorted(set(labels)):
            if (other := spellings.setdefault(level.lower().removesuffix(".0"), level)) != level:
                self._log.warn(
                    f"{self.name}: {column} has the levels {quoted(other)} and {quoted(level)}. "
                    "If they are one, write them alike."
                )
            if self._missing is None and text.number(level) in _SENTINELS:
                self._log.warn(
                    f"{self.name}: {level} in {column} is taken as a level. "
                    f"If it is missing, add --missing-value={level}."
                )
        return np.array(labels, object)

    def words(self, column: str) -> tuple[np.ndarray, list[str]]:
        """Each sample's place among a column's sorted words, or NaN; and the words. Capitals make no difference."""
        labels = self._labels(column)
        keys = [label.casefold() for label in labels]
        spelt = {key: label for key, label in zip(keys[::-1], labels[::-1], strict=True) if key}
        marks = text.MISSING - ({"none", "-"} if "+" in spelt else {"none"})
        known = sorted(spelt.keys() - marks)
        places = {key: place for place, key in enumerate(known)}
        return np.array([places.get(key, np.nan) for key in keys], float), [spelt[key] for key in known]

    def has_words(self, column: str) -> bool:
        return any(text.number(cell) is None for cell in set(self._cells(column)) - {self._missing})

    def is_trait(self, column: str) -> bool:
        """Whether a column is mostly numbers. A slip in such a column is then reported, and not passed over."""
        values = [text.number(cell) for cell in self._cells(column) if cell != self._missing]
        n_numbers = sum(value is not None and not np.isnan(value) for value in values)
        return column not in self._not_traits and n_numbers > values.count(None)

    def numbers(self, column: str, is_status: bool = False) -> np.ndarray:
        """A value for each sample; NaN where it is missing. In a status, the format's own mark always is."""
        cells = self._cells(column)
        parsed = [np.nan if cell == self._missing else text.number(cell) for cell in cells]
        if None in parsed:
            sample = parsed.index(None)
            raise InputError(
                f"{self.where(column, sample)}, which is not a number. Write it with no unit or thousands "
                "separator, or write NA, or name your own mark with --missing-value. Categories go in --factors."
            )
        self._check_separators(column, cells)
        values = np.array(parsed, np.float64)
        if self._missing is not None:
            values[(values == text.number(self._missing)) | (is_status & (values == self._reserved))] = np.nan
        else:
            self._settle_sentinels(column, values)
        return values

    def where(self, column: str, sample: int) -> str:
        row = self._rows[sample]
        return f"{self._table.where(row)}: {column} of {self._ids[row]} is {quoted(self._cells(column)[sample])}"

    def _labels(self, column: str) -> list[str]:
        mark = self._missing if self._missing is not None else f"{self._reserved:g}" if self._reserved else ""
        # "None" is a fair name for a level, and "-" for one of "+" and "-".
        marks = {mark, f"{mark}.0", "", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", ".", "?"}
        return ["" if cell in marks else text.plain(cell) for cell in self._cells(column)]

    def _cells(self, column: str) -> list[str]:
        if self._table.header.count(column) > 1:
            raise InputError(f"{self.name} has more than one column named {quoted(column)}. Rename all but one.")
        cells = [*self._table.column(self._places[column]), ""]  # row -1 is for a sample with no row
        return [cells[row] for row in self._rows]

    def _check_separators(self, column: str, cells: list[str]) -> None:
        """Refuse 1,234 unless the rest of the table shows that commas are decimal, and 1.234 beside such commas."""
        commas = [sample for sample, cell in enumerate(cells) if "," in cell]
        points = [sample for sample, cell in enumerate(cells) if "." in cell[1:]]
        unsure = [sample for sample in commas + points if text.may_be_thousands(cells[sample])]
        if not unsure:
            return
        if commas:
            doubt = bool(points) or (len(unsure) == len(commas) and self._table.delimiter != ";")
        else:
            others = (cell for row in self._table.rows for cell in row if "," in cell)
            doubt = len(unsure) == len(points) and any(text.number(cell) is not None for cell in others)
        if doubt:
            raise InputError(
                f"{self.where(column, unsure[0])}, which may have decimals or a thousands separator. "
                "Write the column with decimal points and no separators."
            )

    def _settle_sentinels(self, column: str, values: np.ndarray) -> None:
        """Decide what -9, -999 and the like mean, and say so."""
        ordinary = values[~np.isnan(values) & ~np.isin(values, _SENTINELS)]
        low, high = (ordinary.min(), ordinary.max()) if len(ordinary) else (0.0, 0.0)
        for sentinel in _SENTINELS:
            found = values == sentinel
            if not found.any():
                continue
            cases = f"{self.name}: {sentinel:g} in {column} ({count(int(found.sum()), 'sample')})"
            plausible = low < 0 and sentinel >= low - (high - low) / 4
            if sentinel == self._reserved and not plausible:
                values[found] = np.nan
                self._log.say(f"{cases} is taken as missing, as in {'TASSEL' if self._table.tags else 'PLINK'}.")
            elif sentinel != self._reserved and plausible:
                self._log.warn(f"{cases} is taken as a value. If it is missing, add --missing-value={sentinel:g}.")
            else:
                raise InputError(
                    f"{self.where(column, int(found.argmax()))}, which may be a value or mark a missing one; "
                    f"the others run from {low:g} to {high:g}. "
                    f"Add --missing-value={sentinel:g} if it is missing, or --missing-value=NA if it is a value."
                )

    def _match(self, samples: Samples, families: list[str] | None) -> np.ndarray:
        """Each genotyped sample's row, or -1."""
        ours: Sequence[Hashable] = [text.plain(name) for name in self._ids]
        theirs: Sequence[Hashable] = [text.plain(name) for name in samples.ids]
        if families and samples.family_ids and (samples.ids_repeat or len(set(ours)) < len(ours)):
            ours = list(zip(families, ours, strict=True))
            theirs = list(zip(samples.family_ids, theirs, strict=True))
        rows = {name: row for row, name in enumerate(ours)}
        for name, times in Counter(theirs).items():
            if times > 1 and name in rows:
                fix = "Give the table FID and IID columns" if samples.family_ids else "Make the IDs unique"
                raise InputError(
                    f"The genotypes have {times} samples with the ID {quoted(self._ids[rows[name]])}. {fix}."
                )
        genotyped = set(theirs)
        for row, name in enumerate(ours):
            if rows[name] != row and name in genotyped:
                raise InputError(
                    f"{self._table.where(row, rows[name])}: the sample {quoted(self._ids[row])} appears more than "
                    "once. Keep one row per sample, for example with its mean."
                )
        found = np.array([rows.get(name, -1) for name in theirs])
        near = _near_misses([self._ids[row] for name, row in rows.items() if name not in genotyped], samples, found)
        if (found < 0).all():
            raise InputError(
                f"No sample ID in {self.name} matches one in the genotypes. It has {some(self._ids)}; the genotypes "
                f"have {some(samples.labels)}. {near or _other_column(self._table, samples)}"
            )
        if near:
            self._log.warn(f"{self.name}: {near}")
        return found


def _refuse_no_header(table: Cells, samples: Samples) -> None:
    """A first row of values would be lost as the header, and give the trait a number for a name."""
    genotyped = set(samples.ids)
    for place, name in enumerate(table.header[:2]):
        if name in genotyped and genotyped.intersection(cells := table.column(place)) and name not in cells:
            raise InputError(
                f"{table.name} has no header: its first row is that of the sample {quoted(name)}. "
                "Add a line that names every column, such as `id height` or `FID IID height`."
            )


def _refuse_row_numbers(table: Cells, samples: Samples) -> None:
    """R's and pandas's row numbers match samples that are numbered too, and would join them by order."""
    numbers, genotyped = table.column(0), set(samples.ids)
    if not any(numbers == [str(row + first) for row in range(len(numbers))] for first in (0, 1)):
        return
    n_matched = len(genotyped.intersection(numbers))
    columns = (table.column(place) for place in range(1, min(len(table.header), 100)))
    rival = any(cells != numbers and len(genotyped.intersection(cells)) >= n_matched for cells in columns)
    if n_matched and ((rival and len(table.header) > 2) or (numbers[0] == "0" and "0" not in genotyped)):
        raise InputError(
            f"The rows of {table.name} are numbered from {numbers[0]}, which may not be the IDs of the samples. "
            "Name the column of IDs with --id-column or, in Python, make it the index of a data frame."
        )


def _near_misses(unmatched: list[str], samples: Samples, found: np.ndarray) -> str:
    def loose(name: str) -> str:
        return text.key(name).lstrip("0")

    waiting = {loose(name): name for name, row in zip(samples.ids, found, strict=True) if row < 0}
    near = [(name, waiting[loose(name)]) for name in unmatched if waiting.get(loose(name), name) != name]
    if not near:
        return ""
    return (
        f"{count(len(near), 'ID')} would match but for case, spaces, punctuation or leading zeros, such as "
        f"{quoted(near[0][0])} and {quoted(near[0][1])}. Write them alike in both files."
    )


def _other_column(table: Cells, samples: Samples) -> str:
    genotyped = set(samples.ids)
    for place, name in enumerate(table.header[:100]):
        if name and genotyped.intersection(table.column(place)):
            return f"The column {quoted(name)} has IDs that match: put it first, or name it with --id-column."
    return "Samples are matched by ID, never by order."
