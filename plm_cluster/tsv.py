"""Tables as tab-separated text, in which a name stays text and a p never becomes 0."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_FORMULA = re.compile(r"[=@]|[+-](?![\d.]*$)|#(?![^ #])")  # the start of a spreadsheet's formula, or of a comment
# Cells that need care show one of these when they are joined with a NUL before each.
_UNSAFE = "\0=", "\0#", "\0@", "\0+", "\0-", "\r", "\n", "\t", '"'
_REAL = "%.12g"


class _FormattedColumn(NamedTuple):
    """A column's values, and the % format that turns one into text.

    To format a whole row with one % is three times as fast as the csv module.
    """

    format: str
    values: list[Any]


def p_text(neg_log10_p: float, digits: int = 12) -> str:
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
    columns = []
    for name, column in table.items():
        log_name = f"neg_log10_{name}"
        if log_name in table:
            columns.append(_p_cells(table[log_name].to_numpy(float)))
        else:
            columns.append(_cells(column))
    row_format = "\t".join(column.format for column in columns) + "\n"
    rows = zip(*(column.values for column in columns), strict=True)
    header = header_line(list(table)) if has_header else ""
    return "".join([header, *map(row_format.__mod__, rows)])


def header_line(names: list[str]) -> str:
    return "\t".join(_safe_texts(names)) + "\n"


def matrix_lines(labels: list[str], matrix: np.ndarray) -> Iterator[str]:
    """A square matrix as lines of tab-separated text, with the labels as its header and first column."""
    names = _safe_texts(labels)
    row_format = f"\t{_REAL}" * len(labels) + "\n"
    yield "\t".join(["id", *names]) + "\n"
    for name, row in zip(names, matrix, strict=True):
        yield name + (row_format % tuple(row.tolist())).replace("nan", "NA")


def _p_cells(scores: np.ndarray) -> _FormattedColumn:
    """P-values from their -log10. Only those that are missing, or too small for a float, are made one by one."""
    cells = list(map(_REAL.__mod__, (10.0 ** -scores.clip(max=300)).tolist()))
    for row in np.flatnonzero(~(scores < 300)).tolist():
        cells[row] = p_text(scores[row])
    return _FormattedColumn("%s", cells)


def _cells(column: pd.Series) -> _FormattedColumn:
    is_missing = column.isna().to_numpy()
    if pd.api.types.is_float_dtype(column):
        cells = column.to_numpy(float, na_value=np.nan).tolist()
        if not is_missing.any():
            return _FormattedColumn(_REAL, cells)
        cells = list(map(_REAL.__mod__, cells))
    else:
        cells = column.to_numpy(object, na_value="").tolist()
        if not pd.api.types.is_numeric_dtype(column):
            cells = _safe_texts(cells)
    for row in np.flatnonzero(is_missing).tolist():
        cells[row] = "NA"
    return _FormattedColumn("%s", cells)


def _safe_texts(cells: list[Any]) -> list[Any]:
    """Cells made safe to write. Most columns need no change, which one search of their joined text shows."""
    joined = "\0" + "\0".join(map(str, cells))
    if not any(unsafe in joined for unsafe in _UNSAFE):
        return cells
    safe = (as_text(cell) if isinstance(cell, str) else str(cell) for cell in cells)
    return [in_quotes(cell) if "\t" in cell or '"' in cell else cell for cell in safe]
