"""The cells of a large table as bytes, and its plain numbers as numbers, with no Python object for a cell."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ..native import Intrinsic, Kernel
from ..texts import Texts

_ZERO, _NINE, _POINT, _MINUS, _PLUS, _SMALL_E, _LARGE_E, _N, _A, _COMMA = b"09.-+eENA,"
_EXACT_DIGITS = 15  # a whole number of so many is exact in float64
_POWERS = np.array([float(10**power) for power in range(_EXACT_DIGITS + 1)])
_LARGEST = 1e100  # as in `text.number`


class PackedRows:
    """A table's rows, held as bytes. Each of `lines` has one row's cells, with line feeds between them."""

    def __init__(self, lines: list[str]) -> None:
        self._texts = Texts.of(lines)
        self._n_rows = len(lines)
        self._width = len(self._texts.starts) // len(lines)

    def __len__(self) -> int:
        return self._n_rows

    def __iter__(self) -> Iterator[list[str]]:
        for first in range(0, self._n_rows * self._width, self._width):
            yield self._texts.take(slice(first, first + self._width)).strings()

    def cells(self, rows: np.ndarray, place: int) -> list[str]:
        """Some rows of a column."""
        return self._texts.take(rows * self._width + place).strings()

    def cells_with_commas(self) -> Iterator[str]:
        """A cell comes once for each of its commas."""
        for at in np.flatnonzero(self._texts.data == _COMMA):
            cell = np.searchsorted(self._texts.stops, [at])
            yield from self._texts.take(cell).strings()

    @cached_property
    def numbers(self) -> np.ndarray:
        """Columns x rows, as `plain_numbers` gives them."""
        return plain_numbers(self._texts).reshape(self._n_rows, self._width).T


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
    return value if n_bytes == stop - start and abs(value) < _LARGEST else np.inf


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
