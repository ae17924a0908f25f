"""The cells of a large table as bytes, and its plain numbers as numbers, with no Python object for a cell."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..native import Intrinsic, Kernel
from ..scratch import Kept, Scratch
from ..texts import Texts, lines_of
from .text import LARGEST_NUMBER, in_batches

_ZERO, _NINE, _POINT, _MINUS, _PLUS, _SMALL_E, _LARGE_E, _N, _A, _COMMA = b"09.-+eENA,"
_EXACT_DIGITS = 15  # a whole number of so many is exact in float64
_POWERS = np.array([float(10**power) for power in range(_EXACT_DIGITS + 1)])
_BAND_CELLS = 1 << 20


class _Band(NamedTuple):
    """Some consecutive rows, kept column by column."""

    n_rows: int
    data: Kept  # the cells' bytes, with a line feed after each cell
    edges: Kept  # where each column begins in those, and where the last ends


class PackedRows:
    """A table's rows in a `Scratch`, from which a column is read when it is wanted. So it may be larger than memory.

    Each of `lines` has one row's `width` cells, with line feeds between them.
    """

    def __init__(self, lines: Iterable[str], width: int) -> None:
        self._width = width
        self._scratch = Scratch()
        sizes = itertools.repeat(max(1, _BAND_CELLS // width))
        self._bands = [self._kept(band) for band in in_batches(iter(lines), sizes)]

    def __len__(self) -> int:
        return sum(band.n_rows for band in self._bands)

    def __iter__(self) -> Iterator[list[str]]:
        for band in self._bands:
            texts = Texts.of_lines(self._scratch.read(band.data))
            for row in range(band.n_rows):
                yield texts.take(slice(row, None, band.n_rows)).strings()

    def cells(self, rows: np.ndarray, place: int) -> list[str]:
        """Some rows of a column."""
        return self._column(place).take(rows).strings()

    def numbers(self, rows: np.ndarray, place: int) -> np.ndarray:
        """The same cells, as `plain_numbers` gives them."""
        return plain_numbers(self._column(place))[rows]

    def cells_with_commas(self) -> Iterator[str]:
        for band in self._bands:
            data = self._scratch.read(band.data)
            commas = np.flatnonzero(data == _COMMA)
            if len(commas):
                texts = Texts.of_lines(data)
                yield from texts.take(np.unique(np.searchsorted(texts.stops, commas))).strings()

    def _kept(self, lines: list[str]) -> _Band:
        by_rows = Texts.of(lines)
        by_columns = by_rows.take(np.arange(len(by_rows.starts)).reshape(-1, self._width).T.ravel())
        column_bytes = (by_columns.stops - by_columns.starts + 1).reshape(self._width, -1).sum(axis=1)
        data = self._scratch.keep(np.asarray(lines_of([by_columns])))
        return _Band(len(lines), data, self._scratch.keep(np.append(0, column_bytes.cumsum())))

    def _column(self, place: int) -> Texts:
        pieces = []
        for band in self._bands:
            start, stop = self._scratch.read(band.edges.part(place, place + 2)).tolist()
            pieces.append(self._scratch.read(band.data.part(start, stop)))
        return Texts.of_lines(np.concatenate(pieces))


def plain_numbers(texts: Texts) -> np.ndarray:
    """The values of cells such as -1.5 and 2e-3. NA and an empty cell give NaN, and any other cell gives infinity.

    A line feed must follow each cell, as in `Texts.of`, since that is what stops the C library's reading.
    """
    values = np.empty(len(texts.starts))
    _read_numbers(*texts, values)
    return values


@Kernel
def _read_numbers(data: np.ndarray, starts: np.ndarray, stops: np.ndarray, values: np.ndarray) -> None:
    for cell in range(len(values)):
        start = starts[cell]
        stop = stops[cell]
        if start == stop or (stop - start == 2 and data[start] == _N and data[start + 1] == _A):
            values[cell] = np.nan
            continue
        value = _short_number(data, start, stop)
        values[cell] = _any_number(data, start, stop) if value == np.inf else value


@Kernel
def _short_number(data: np.ndarray, start: int, stop: int) -> float:
    """The value of a number with few digits and no exponent, or infinity for any other cell.

    Its digits and the power of ten are both exact in float64, so their quotient is rounded as `float` would round it.
    """
    is_negative = data[start] == _MINUS
    whole = 0
    n_digits = 0
    point = -1
    for at in range(start + is_negative, stop):
        byte = data[np.uint64(at)]
        if _ZERO <= byte <= _NINE:
            whole = 10 * whole + (byte - _ZERO)
            n_digits += 1
        elif byte == _POINT and point < 0:
            point = at
        else:
            return np.inf
    if not 0 < n_digits <= _EXACT_DIGITS:
        return np.inf
    n_decimals = 0 if point < 0 else stop - point - 1
    magnitude = whole / _POWERS[n_decimals]
    return -magnitude if is_negative else magnitude


@Kernel
def _any_number(data: np.ndarray, start: int, stop: int) -> float:
    """The value of a number as the C library reads it, or infinity for any other cell.

    That library would also take spaces, words and hexadecimals, so the cell's characters are checked first.
    """
    for at in range(start, stop):
        byte = np.int64(data[at])
        if not (_ZERO <= byte <= _NINE or byte in (_POINT, _MINUS, _PLUS, _SMALL_E, _LARGE_E)):
            return np.inf
    value, n_bytes = _strtod(data, start)
    return value if n_bytes == stop - start and abs(value) < LARGEST_NUMBER else np.inf


@Intrinsic
def _strtod(_context: Any, data: Any, start: Any) -> Any:
    """The number that begins at `data[start]`, and its length in bytes."""
    import numba
    from llvmlite import ir
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        i64 = ir.IntType(64)
        text = builder.gep(context.make_array(data)(context, builder, args[0]).data, [args[1]])
        end = cgutils.alloca_once(builder, text.type)
        function_type = ir.FunctionType(ir.DoubleType(), [text.type, end.type])
        value = builder.call(cgutils.get_or_insert_function(builder.module, function_type, "strtod"), [text, end])
        n_bytes = builder.sub(builder.ptrtoint(builder.load(end), i64), builder.ptrtoint(text, i64))
        return context.make_tuple(builder, signature.return_type, [value, n_bytes])

    return numba.types.Tuple([numba.float64, numba.int64])(data, numba.int64), generate
