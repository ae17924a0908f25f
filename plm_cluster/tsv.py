"""Tables as tab-separated text, in which a name stays text and a p never becomes 0."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .numerals import DIGITS, TooWide, lines_of, real_cells, replaced, text_cells, whole_cells

_FORMULA = re.compile(r"[=@]|[+-](?![\d.]*$)|#(?![^ #])")  # the start of a spreadsheet's formula, or of a comment
_RISKY_STARTS = "=#@+-"
_RISKY_ANYWHERE = '\r\n\t"'
_PIECE_ROWS = 1 << 14  # that are formatted at once, of a table
_PIECE_VALUES = 1 << 15  # likewise, of a matrix

_Cells = Callable[[slice], np.ndarray]  # from some rows of a column to their cells, as `numerals` has them


def p_text(neg_log10_p: float, digits: int = DIGITS) -> str:
    """A p-value from its logarithm, so that it never prints as 0."""
    if math.isnan(neg_log10_p):
        return "NA"
    if neg_log10_p < 300:
        return f"{10**-neg_log10_p:.{digits}g}"
    exponent = math.ceil(neg_log10_p)
    mantissa = f"{10 ** (exponent - neg_log10_p):.{digits}g}"
    return f"1e-{exponent - 1}" if mantissa == "10" else f"{mantissa}e-{exponent}"


def as_text(name: str) -> str:
    """A name as it is written in a table, with spaces in place of line ends.

    A name that a spreadsheet would run as a formula, or that would start a comment, gets a leading apostrophe.
    """
    name = name.replace("\r", " ").replace("\n", " ")
    return f"'{name}" if _FORMULA.match(name) else name


def as_name(text: str) -> str:
    """A name as it was before `as_text` gave it an apostrophe."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def in_quotes(cell: str) -> str:
    """A cell in double quotes, with those inside it doubled."""
    return '"' + cell.replace('"', '""') + '"'


def table_text(table: pd.DataFrame, has_header: bool = True) -> str:
    """A table as tab-separated text. A column such as p is written from neg_log10_p, if the table has that too."""
    columns: list[_Cells] = []
    for name, column in table.items():
        log_name = f"neg_log10_{name}"
        if log_name in table:
            columns.append(partial(_p_cells, table[log_name].to_numpy(float)))
        else:
            columns.append(_cells_of(column))
    header = header_line(list(table)) if has_header else ""
    n_rows = len(table) if columns else 0
    return "".join([header, *_pieces(columns, n_rows, _PIECE_ROWS)])


def header_line(names: list[str]) -> str:
    return "\t".join(_safe_texts(names)) + "\n"


def matrix_text(labels: list[str], matrix: np.ndarray) -> Iterator[str]:
    """A square matrix as pieces of tab-separated text, with the labels as its header and first column."""

    def value_cells(rows: slice) -> np.ndarray:
        values = matrix[rows].astype(float)
        return real_cells(values.ravel()).reshape(len(values), -1)

    yield "\t".join(["id", *_safe_texts(labels)]) + "\n"
    columns = [_cells_of(pd.Series(labels, dtype=object)), value_cells]
    yield from _pieces(columns, len(labels), max(_PIECE_VALUES // max(len(labels), 1), 1))


def _pieces(columns: Sequence[_Cells], n_rows: int, rows_each: int) -> Iterator[str]:
    for start in range(0, n_rows, rows_each):
        yield _lines(columns, slice(start, min(start + rows_each, n_rows)))


def _lines(columns: Sequence[_Cells], rows: slice) -> str:
    try:
        return lines_of([cells(rows) for cells in columns])
    except TooWide:
        middle = (rows.start + rows.stop) // 2
        return _lines(columns, slice(rows.start, middle)) + _lines(columns, slice(middle, rows.stop))


def _cells_of(column: pd.Series) -> _Cells:
    if column.dtype.kind == "f":
        reals = column.to_numpy(float, na_value=np.nan)
        return lambda rows: real_cells(reals[rows])
    if column.dtype.kind == "i":
        wholes = column.to_numpy(np.int64, na_value=0)
        is_missing = column.isna().to_numpy()
        return lambda rows: replaced(whole_cells(wholes[rows]), is_missing[rows], ["NA"])
    values = column.to_numpy(object, na_value="NA")
    return lambda rows: text_cells(_safe_texts(values[rows].tolist()))


def _p_cells(all_scores: np.ndarray, rows: slice) -> np.ndarray:
    """P-values from their -log10. Only those that are too small for a float are made one by one."""
    scores = all_scores[rows]
    is_tiny = scores >= 300
    cells = real_cells(10.0 ** -scores.clip(max=300))
    return replaced(cells, is_tiny, [p_text(score) for score in scores[is_tiny].tolist()])


def _safe_texts(cells: list[Any]) -> list[str]:
    """Cells made safe to write. Most columns need no change, which a few searches of their joined text show."""
    try:
        if not _may_be_risky("\0" + "\0".join(cells)):
            return cells
    except TypeError:  # some are not text
        pass
    safe = (as_text(cell) if isinstance(cell, str) else str(cell) for cell in cells)
    return [in_quotes(cell) if "\t" in cell or '"' in cell else cell for cell in safe]


def _may_be_risky(joined: str) -> bool:
    """Each cell follows a NUL. The search for one character comes first, since it is far quicker than that for two."""
    has_risky_start = any(start in joined and f"\0{start}" in joined for start in _RISKY_STARTS)
    return has_risky_start or any(character in joined for character in _RISKY_ANYWHERE)
