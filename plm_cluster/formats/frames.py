"""Tables, from a file or from Python, as text cells. One path then reads both."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes import MAX_SAMPLES
from ..log import Log
from .delimited import TextTable
from .packed import PackedRows
from .sheets import WORKBOOKS, SheetTable
from .text import LARGEST_NUMBER, LONGEST_LINE, LONGEST_ROW, Line, in_batches

_FEW_CELLS = 50_000  # Python reads so many numbers sooner than a kernel can be loaded
_BATCH_CELLS = 1 << 16


class FrameRows:
    """A data frame's rows, with its index in front. As in `PackedRows`, a cell becomes text only when wanted."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._n_rows = len(frame)
        self._columns = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        self._columns += [column for _, column in frame.items()]

    def __len__(self) -> int:
        return self._n_rows

    def __iter__(self) -> Iterator[list[str]]:
        return map(list, zip(*(map(cell_text, column) for column in self._columns), strict=True))

    def cells(self, rows: np.ndarray, place: int) -> list[str]:
        return list(map(cell_text, self._columns[place].take(rows)))

    def numbers(self, rows: np.ndarray, place: int) -> np.ndarray:
        column = self._columns[place]
        if not _holds_numbers(column):
            return np.full(len(rows), np.inf)
        values = column.to_numpy()[rows].astype(np.float64)
        return np.where(np.abs(values) >= LARGEST_NUMBER, np.inf, values)

    def cells_with_commas(self) -> Iterator[str]:
        columns = itertools.filterfalse(_holds_numbers, self._columns)
        return (cell for column in columns for cell in map(cell_text, column) if "," in cell)


def _holds_numbers(column: pd.Series | pd.Index) -> bool:
    return isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu"


@dataclass(frozen=True)
class Cells:
    """A whole table as text. The fields after `rows` are known only if it comes from a file, as in `TextTable`."""

    name: str
    header: list[str]
    rows: list[list[str]] | PackedRows | FrameRows
    line_numbers: list[int] | None = None
    delimiter: str = ""
    tags: list[str] = field(default_factory=list)
    types: list[str] | None = None
    header_line: int = 0
    is_plinks: bool = False  # a .fam, .psam or .sample file
    first_row: int = 0  # its place in a data frame, if this is a batch of one

    def column(self, place: int) -> list[str]:
        return self.cells(np.arange(len(self.rows)), place)

    def cells(self, rows: np.ndarray, place: int) -> list[str]:
        """Some rows of a column."""
        if isinstance(self.rows, list):
            return [self.rows[row][place].strip() for row in rows.tolist()]
        return [cell.strip() for cell in self.rows.cells(rows, place)]

    def plain_numbers(self, rows: np.ndarray, place: int) -> np.ndarray:
        """Those values of `cells` that are known without their text. All the others are infinite."""
        if isinstance(self.rows, list):
            return np.full(len(rows), np.inf)
        return self.rows.numbers(rows, place)

    def cells_with_commas(self) -> Iterator[str]:
        if isinstance(self.rows, list):
            return (cell for row in self.rows if "," in "".join(row) for cell in row if "," in cell)
        return self.rows.cells_with_commas()

    def under(self, header: list[str]) -> "Cells":
        """The table of a file under a new header. What was taken for its header becomes its first row."""
        all_rows = itertools.chain([self.header], self.rows)
        rows = list(all_rows) if isinstance(self.rows, list) else PackedRows(map("\n".join, all_rows), len(header))
        return replace(self, header=header, rows=rows, line_numbers=[self.header_line, *(self.line_numbers or ())])

    def where(self, *rows: int) -> str:
        """The place of some rows, for a message."""
        return self.where_numbered(*map(self.number_of, rows))

    def number_of(self, row: int) -> int:
        """What a message calls a row: its line in a file, or its number in a data frame."""
        return self.line_numbers[row] if self.line_numbers else self.first_row + row + 1

    def where_numbered(self, *numbers: int) -> str:
        noun = "line" if self.line_numbers else "row"
        if len(numbers) > 1:
            noun += "s"
        return f"{self.name}, {noun} {' and '.join(map(str, numbers))}"


class BatchedTable:
    """A table that may be too long to hold as text. Each iteration reads it anew, and gives `Cells` of a few rows.

    The arguments are those of `read_cells`.
    """

    def __init__(self, source: Path | Any, option: str, log: Log, sheets: Sequence[str], most: int) -> None:
        self._most = most
        self._table: TextTable | pd.DataFrame
        if isinstance(source, Path):
            self._table = open_table(source, log, sheets, LONGEST_ROW)
            first = _cells_of_lines(self._table, list(itertools.islice(self._table.lines(), 1)))
        else:
            self._table = as_frame(source, option)
            first = _cells_of_frame(self._table.iloc[:1], f"the {option} table")
        self.name = first.name
        self.header = with_rows(first).header

    def __iter__(self) -> Iterator[Cells]:
        table = self._table
        size = max(1, _BATCH_CELLS // len(self.header))
        if isinstance(table, TextTable):
            for lines in in_batches(_lines_up_to(table, self._most), itertools.repeat(size)):
                yield _cells_of_lines(table, lines)
        else:
            for start in range(0, len(table), size):
                yield replace(_cells_of_frame(table.iloc[start : start + size], self.name), first_row=start)


def read_cells(source: Path | Any, option: str, log: Log, sheets: Sequence[str] = (), most: int = MAX_SAMPLES) -> Cells:
    """Read a file of up to `most` rows, or an array or data frame. `option` names the latter in messages."""
    if isinstance(source, Path):
        return with_rows(cells_of(open_table(source, log, sheets, LONGEST_ROW), most))
    return with_rows(_cells_of_frame(as_frame(source, option), f"the {option} table"))


def _cells_of_frame(frame: pd.DataFrame, name: str) -> Cells:
    """The index becomes the first column. It usually has no name, as in a file that R wrote."""
    header = [cell_text(heading) for heading in (*frame.index.names, *frame.columns)]
    return Cells(name, header, FrameRows(frame))


def with_rows(cells: Cells) -> Cells:
    """The same table, which is refused if it is empty."""
    if not cells.rows or not cells.header:
        raise InputError(f"{cells.name} has no rows below its header.")
    return cells


def cells_of(table: TextTable, most: int, holds_numbers: bool = False) -> Cells:
    """Read all of an open table, which may have up to `most` rows."""
    lines = _lines_up_to(table, most)
    n_few = _FEW_CELLS // len(table.header) if holds_numbers else most
    first_lines = list(itertools.islice(lines, n_few + 1))
    if len(first_lines) <= n_few:
        return _cells_of_lines(table, first_lines)
    line_numbers = []

    def joined_cells(line: Line) -> str:
        line_numbers.append(line[0])
        return table.joined_cells(line)

    rows = PackedRows(map(joined_cells, itertools.chain(first_lines, lines)), len(table.header))
    return _with_facts(table, rows, line_numbers)


def _lines_up_to(table: TextTable, most: int) -> Iterator[Line]:
    lines = table.lines()
    yield from itertools.islice(lines, most)
    if next(lines, None):
        raise InputError(f"{table.path} has more than {most:,} rows, which is the limit.")


def _cells_of_lines(table: TextTable, lines: list[Line]) -> Cells:
    return _with_facts(table, [table.cells(line) for line in lines], [line_number for line_number, _ in lines])


def _with_facts(table: TextTable, rows: list[list[str]] | PackedRows, numbers: list[int]) -> Cells:
    return Cells(
        str(table.path), table.header, rows, numbers, table.delimiter, table.tags, table.types, table.header_line
    )


def open_table(path: Path, log: Log, sheets: Sequence[str] = (), longest: int = LONGEST_LINE) -> TextTable:
    """Open a text file or a workbook, and say in the log what was assumed about its header."""
    table = SheetTable(path, sheets, log) if path.suffix.lower() in WORKBOOKS else TextTable(path, longest)
    if table.titles:
        log.say(f"{path}: the header is line {table.header_line}, and what is above it is taken as a title.")
    if table.short_header:
        log.say(f"{path}: the header is one name short, so the first column is taken as row names, as R writes them.")
    return table


def as_frame(value: Any, option: str) -> pd.DataFrame:
    """A series or an array as a data frame. An array's rows and columns are numbered from 0, as pandas does."""
    if isinstance(value, pd.Series):
        return value.to_frame("trait" if value.name is None else value.name)
    if len(value.shape) not in (1, 2):
        raise InputError(f"{option} must have one or two dimensions, not {len(value.shape)}.")
    if isinstance(value, pd.DataFrame):
        return value
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(np.float64), np.nan)
    if not isinstance(value, np.ndarray):
        raise InputError(f"{option} must be a path, a NumPy array or a pandas object, not a {type(value).__name__}.")
    is_one_column = value.ndim == 1 and not value.dtype.names
    return pd.DataFrame(value, columns=["trait"] if is_one_column else None, copy=False)


def cell_text(value: Any) -> str:
    """A value from Python as it would stand in a file."""
    if isinstance(value, str):
        return value.strip()
    if value is None or pd.isna(value) is True:
        return ""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating):
        # A column of whole numbers turns into floats as soon as one is missing.
        return repr(float(value)).removesuffix(".0")
    return str(value).strip()
