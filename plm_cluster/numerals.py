"""Whole columns of numbers as text, exactly as %d and %.12g write them, with no Python object for a number."""

import math
from functools import partial

import numpy as np

from .native import Kernel
from .texts import Texts

DIGITS = 12  # significant ones, of a real number
_MOST_BYTES = 20  # of any number
_LEAST_PLAIN_EXPONENT = -4  # %g writes a smaller number with an exponent
_MOST_SCALED = 290  # beyond this exponent, the factor that scales a number could overflow
_POWERS = np.array([float(f"1e{power}") for power in range(-_MOST_SCALED - 1, _MOST_SCALED + DIGITS + 1)])
_POWER_ZERO = _MOST_SCALED + 1  # the place of 10^0 among those
_LOG10_OF_2 = math.log10(2)
_NEAR_TIE = 4e-4  # scaling rounds twice, and so moves a number of 12 digits by under 3e-4
_ZERO, _POINT, _MINUS, _PLUS, _E = b"0.-+e"
_TEN = np.uint64(10)
_HUNDRED = np.uint64(100)
_TWO_DIGITS = np.array([list(b"%02d" % number) for number in range(100)], np.uint8)
_inlined = partial(Kernel, forceinline=True)


def real_text(value: float) -> str:
    """NaN is written NA."""
    return "NA" if math.isnan(value) else f"{value:.{DIGITS}g}"


def real_texts(values: np.ndarray) -> Texts:
    """As `real_text` writes them. That function is left the few whose rounding the kernel cannot be sure of."""
    values = np.require(values, np.float64, ["C", "W"])
    texts = _texts_by(_write_reals, values)
    is_left = texts.starts == texts.stops
    distinct, places = np.unique(values[is_left], return_inverse=True)
    return texts.replaced(is_left, Texts.of([real_text(value) for value in distinct.tolist()]).take(places))


def whole_texts(values: np.ndarray) -> Texts:
    return _texts_by(_write_wholes, np.require(values, np.int64, ["C", "W"]))


def _texts_by(write: Kernel, values: np.ndarray) -> Texts:
    """The kernel writes the values one after another in `data`, and notes where each of them stops."""
    data = np.empty(values.size * _MOST_BYTES, np.uint8)
    edges = np.zeros(values.size + 1, np.int64)
    write(values.ravel(), data, edges[1:])
    return Texts(data[: edges[-1]], edges[:-1].reshape(values.shape), edges[1:].reshape(values.shape))


@Kernel
def _write_wholes(values: np.ndarray, data: np.ndarray, stops: np.ndarray) -> None:
    at = 0
    for cell, value in enumerate(values):
        if value < 0:
            at = _put(data, at, _MINUS)
        magnitude = np.uint64(abs(value))
        n_digits = 1
        limit = _TEN
        while magnitude >= limit:
            limit *= _TEN
            n_digits += 1
        at = _put_digits(data, at, magnitude, n_digits)
        stops[cell] = at


@Kernel
def _write_reals(values: np.ndarray, data: np.ndarray, stops: np.ndarray) -> None:
    """A value that `_rounded` is not sure of gets no text."""
    at = 0
    for cell, value in enumerate(values):
        significand, exponent = _rounded(abs(value))
        if significand >= 0:
            if math.copysign(1.0, value) < 0:
                at = _put(data, at, _MINUS)
            at = _put_real(data, at, significand, exponent)
        stops[cell] = at


@_inlined
def _rounded(magnitude: float) -> tuple[int, int]:
    """The s of 12 digits and the e for which s x 10^(e - 11) is nearest to a number. Both are 0 for 0.

    s is -1 if the number is extreme or not finite, or if scaling it in float64 cannot tell which way it rounds.
    """
    if magnitude == 0:
        return 0, 0
    if not _POWERS[1] < magnitude < _POWERS[_POWER_ZERO + _MOST_SCALED]:
        return -1, 0
    binary_exponent = (np.float64(magnitude).view(np.int64) >> 52) - 1023
    exponent = math.floor(binary_exponent * _LOG10_OF_2)
    if magnitude >= _POWERS[_POWER_ZERO + exponent + 1]:
        exponent += 1
    scaled = magnitude * _POWERS[_POWER_ZERO + DIGITS - 1 - exponent]
    significand = int(scaled + 0.5)
    has_twelve_digits = scaled >= 10 ** (DIGITS - 1) and significand < 10**DIGITS
    if has_twelve_digits and abs(scaled - significand) < 0.5 - _NEAR_TIE:
        return significand, exponent
    return -1, 0


@_inlined
def _put_real(data: np.ndarray, at: int, significand: int, exponent: int) -> int:
    """Write s x 10^(e - 11), with no trailing zeros. Like the kernels below, this gives the place after the text."""
    is_plain = _LEAST_PLAIN_EXPONENT <= exponent < DIGITS
    n_whole_digits = exponent + 1 if is_plain else 1
    if n_whole_digits > 0:
        stop = _put_digits(data, at + 1, np.uint64(significand), DIGITS)
        for place in range(at, at + n_whole_digits):
            data[place] = data[place + 1]
        data[at + n_whole_digits] = _POINT
    else:
        at = _put(data, at, _ZERO)
        at = _put(data, at, _POINT)
        at = _put_digits(data, at, np.uint64(0), -n_whole_digits)
        stop = _put_digits(data, at, np.uint64(significand), DIGITS)
    while data[stop - 1] == _ZERO:
        stop -= 1
    if data[stop - 1] == _POINT:
        stop -= 1
    if is_plain:
        return stop
    stop = _put(data, stop, _E)
    stop = _put(data, stop, _MINUS if exponent < 0 else _PLUS)
    return _put_digits(data, stop, np.uint64(abs(exponent)), 3 if abs(exponent) >= 100 else 2)


@_inlined
def _put_digits(data: np.ndarray, at: int, number: np.uint64, n_digits: int) -> int:
    """The last so many digits of a number. They are found in twos, which halves the divisions."""
    for pair in range(n_digits // 2):
        place = at + n_digits - 2 * pair
        data[np.uint64(place - 2)] = _TWO_DIGITS[number % _HUNDRED, 0]
        data[np.uint64(place - 1)] = _TWO_DIGITS[number % _HUNDRED, 1]
        number //= _HUNDRED
    if n_digits % 2:
        data[at] = _TWO_DIGITS[number % _TEN, 1]
    return at + n_digits


@_inlined
def _put(data: np.ndarray, at: int, byte: int) -> int:
    data[at] = byte
    return at + 1
