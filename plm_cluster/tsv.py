"""Tables as tab-separated text, in which a name stays text and a p never becomes 0."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

_FORMULA = re.compile(r"[=@]|[+-](?![\d.]*$)|#(?![^ #])")  # or a comment
_UNSAFE = "\0=", "\0#", "\0@", "\0+", "\0-", "\r", "\n", "\t", '"'  # in cells that each follow a NUL
_REAL = "%.12g"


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
    """A name that a spreadsheet would run as a formula, or that would start a comment, gets a leading apostrophe.

    No name breaks a line.
    """
    name = name.replace("\r", " ").replace("\n", " ")
    return f"'{name}" if _FORMULA.match(name) else name


def as_name(text: str) -> str:
    """Without the apostrophe of `as_text`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def table_text(table: pd.DataFrame, has_header: bool = True) -> str:
    """A table as tab-separated text. A column of p is written from its logarithm, where that stands beside it."""
    columns = [
        _p_cells(table[log].to_numpy(float)) if (log := f"neg_log10_{name}") in table else _cells(column)
        for name, column in table.items()
    ]
    row_format = "\t".join(own for own, _ in columns) + "\n"
    rows = map(row_format.__mod__, zip(*(cells for _, cells in columns), strict=True))
    return "".join([header_line(list(table)) if has_header else "", *rows])


def header_line(names: list[str]) -> str:
    return "\t".join(_texts(names)) + "\n"


def matrix_lines(labels: list[str], matrix: np.ndarray) -> Iterator[str]:
    """The same for a square matrix, with the labels as its header and first column."""
    names, row_format = _texts(labels), f"\t{_REAL}" * len(labels) + "\n"
    yield "\t".join(["id", *names]) + "\n"
    for name, row in zip(names, matrix, strict=True):
        yield name + (row_format % tuple(row.tolist())).replace("nan", "NA")


def _p_cells(scores: np.ndarray) -> tuple[str, list[Any]]:
    cells = list(map(_REAL.__mod__, (10.0 ** -scores.clip(max=300)).tolist()))
    for row in np.flatnonzero(~(scores < 300)).tolist():
        cells[row] = p_text(scores[row])
    return "%s", cells


def _cells(column: pd.Series) -> tuple[str, list[Any]]:
    """With their format. To format a row at once is three times as fast as the csv module."""
    is_missing = column.isna().to_numpy()
    if pd.api.types.is_float_dtype(column):
        cells = column.to_numpy(float, na_value=np.nan).tolist()
        if not is_missing.any():
            return _REAL, cells
        cells = list(map(_REAL.__mod__, cells))
    else:
        cells = column.to_numpy(object, na_value="").tolist()
        cells = cells if pd.api.types.is_numeric_dtype(column) else _texts(cells)
    for row in np.flatnonzero(is_missing).tolist():
        cells[row] = "NA"
    return "%s", cells


def _texts(cells: list[Any]) -> list[Any]:
    joined = "\0" + "\0".join(map(str, cells))
    if not any(own in joined for own in _UNSAFE):
        return cells
    safe = (as_text(cell) if isinstance(cell, str) else str(cell) for cell in cells)
    return ['"' + cell.replace('"', '""') + '"' if "\t" in cell or '"' in cell else cell for cell in safe]
