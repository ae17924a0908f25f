"""Tables as tab-separated text, in which a name stays text and a p never becomes 0."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from .numerals import DIGITS, real_text, real_texts, whole_texts
from .texts import Texts, lines_of
from .threads import map_in_order

Piece = TypeVar("Piece")
_PIECE_CELLS = 1 << 19  # that are formatted at once
_FEW_CELLS = 50_000  # Python writes so many sooner than the kernels can be loaded
_MOST_THREADS = 8  # with more, the file could not be written any faster
_FORMULA = re.compile(r"[=@]|[+-](?![\d.]*$)|#(?![^ #])")  # the start of a spreadsheet's formula, or of a comment
_P_COLUMN = re.compile(r"p|p_\w+|hwe_p")
_RISKY_STARTS = "=#@+-"
_RISKY_ANYWHERE = '\r\t"'
_TINY_SCORE = 300  # from this -log10 p on, p is close to underflow


def p_text(neg_log10_p: float, digits: int = DIGITS) -> str:
    """A p-value from its logarithm, so that it never prints as 0."""
    if math.isnan(neg_log10_p):
        return "NA"
    if neg_log10_p < _TINY_SCORE:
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
    """A table as tab-separated text. A p that is too small for a float is written from neg_log10_p."""
    header = header_line(list(table)) if has_header else ""
    if table.size <= _FEW_CELLS:
        return header + _few_lines(table)
    n_rows = max(_PIECE_CELLS // table.shape[1], 1)
    pieces = (_many_lines(table.iloc[start : start + n_rows]) for start in range(0, len(table), n_rows))
    return "".join([header, *(str(piece, "utf-8", "surrogatepass") for piece in pieces)])


def header_line(names: Iterable[str]) -> str:
    return "\t".join(map(_safe, names)) + "\n"


def table_bytes(
    names: Iterable[str], columns_of: Callable[[Piece], Sequence[Texts]], pieces: Iterable[Piece], threads: int
) -> Iterator[bytes | memoryview]:
    """A large table's header, and then the lines of each piece of its rows, which several threads make."""
    yield header_line(names).encode()
    yield from map_in_order(lambda piece: lines_of(columns_of(piece)), pieces, min(threads, _MOST_THREADS))


def matrix_bytes(labels: list[str], matrix: np.ndarray, threads: int) -> Iterator[bytes | memoryview]:
    """A square matrix, with the labels as its header and first column."""
    n_rows = max(_PIECE_CELLS // max(len(labels), 1), 1)

    def columns_of(start: int) -> list[Texts]:
        rows = slice(start, start + n_rows)
        return [name_texts(labels[rows]), real_texts(matrix[rows])]

    return table_bytes(["id", *labels], columns_of, range(0, len(labels), n_rows), threads)


def name_texts(names: Iterable[Any]) -> Texts:
    """Names as they are written, with any apostrophe or quotes that they need."""
    return Texts.of(list(map(_safe, names)))


def safe_texts(names: Texts) -> Texts:
    """Names from `Texts.of_lines`, as they are written. Only the few that may need a change become Python's strings."""
    is_risky = _is_any_of(names.data[names.starts], _RISKY_STARTS)
    risky_bytes = np.flatnonzero(_is_any_of(names.data, _RISKY_ANYWHERE))
    is_risky[np.searchsorted(names.stops, risky_bytes)] = True
    return names.replaced(is_risky, name_texts(names.take(is_risky).strings()))


def with_missing(texts: Texts, is_missing: np.ndarray) -> Texts:
    """The same cells, with NA in those that are flagged."""
    return texts.replaced(is_missing, Texts.of(["NA"]))


def p_texts(scores: np.ndarray) -> Texts:
    """P-values from their -log10. Only those that are too small for a float are made one by one."""
    is_tiny = scores >= _TINY_SCORE
    tiny = Texts.of([p_text(score) for score in scores[is_tiny].tolist()])
    return real_texts(10.0 ** -scores.clip(max=_TINY_SCORE)).replaced(is_tiny, tiny)


def _few_lines(table: pd.DataFrame) -> str:
    """The lines of a small table, which Python formats cell by cell."""
    columns = []
    for name, column in table.items():
        if column.dtype.kind == "f":
            cells = list(map(real_text, column.to_numpy(float, na_value=np.nan).tolist()))
            for row, text in _tiny_p_texts(name, column, table).items():
                cells[row] = text
            columns.append(cells)
        elif column.dtype.kind == "i":
            columns.append(list(map(str, _objects(column))))
        else:
            columns.append(list(map(_safe, _objects(column))))
    return "".join("\t".join(row) + "\n" for row in zip(*columns, strict=True))


def _many_lines(table: pd.DataFrame) -> memoryview:
    """The same text as `_few_lines` gives, which kernels make column by column."""
    columns = []
    for name, column in table.items():
        if column.dtype.kind == "f":
            texts = real_texts(column.to_numpy(float, na_value=np.nan))
            if tiny := _tiny_p_texts(name, column, table):
                texts = texts.replaced(np.isin(np.arange(len(table)), list(tiny)), Texts.of(list(tiny.values())))
            columns.append(texts)
        elif column.dtype.kind == "i":
            wholes = whole_texts(column.to_numpy(np.int64, na_value=0))
            columns.append(with_missing(wholes, column.isna().to_numpy()))
        else:
            columns.append(_object_texts(_objects(column)))
    return lines_of(columns)


def _tiny_p_texts(name: str, column: pd.Series, table: pd.DataFrame) -> dict[int, str]:
    """By row, the text of each p that is close to underflow, from the table's column of its -log10.

    Every other cell keeps its own value, since both columns may be a user's traits.
    """
    twin = table.get(f"neg_log10_{name}")
    if not (_P_COLUMN.fullmatch(str(name)) and isinstance(twin, pd.Series) and twin.dtype.kind == "f"):
        return {}
    scores = twin.to_numpy(float, na_value=np.nan)
    is_near_zero = np.abs(column.to_numpy(float, na_value=np.nan)) < 10.0 ** (1 - _TINY_SCORE)
    rows = np.flatnonzero(is_near_zero & (scores >= _TINY_SCORE))
    return {row: p_text(scores[row]) for row in rows.tolist()}


def _objects(column: pd.Series) -> list[Any]:
    return column.to_numpy(object, na_value="NA").tolist()


def _object_texts(cells: list[Any]) -> Texts:
    """Most columns are of strings without line feeds, and are made safe all at once."""
    if set(map(type, cells)) == {str}:
        texts = Texts.of(cells)
        if len(texts.starts) == len(cells):
            return safe_texts(texts)
    return name_texts(cells)


def _is_any_of(data: np.ndarray, characters: str) -> np.ndarray:
    return np.any([data == ord(character) for character in characters], axis=0)


def _safe(cell: Any) -> str:
    text = as_text(cell) if isinstance(cell, str) else str(cell)
    return in_quotes(text) if "\t" in text or '"' in text else text
