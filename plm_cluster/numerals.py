"""Whole columns of numbers as text, exactly as %d and %.12g write them, with no Python object for a number.

A column's text is an array of cells x words. A word is four bytes, and is looked up from four digits. Each cell begins
with a tab, and any byte that it does not need is `GAP`. So the columns of a table can simply stand side by side, and
its text is what is left once the gaps are deleted.
"""

from collections.abc import Sequence

import numpy as np

GAP = 0xFF  # which UTF-8 never uses
DIGITS = 12  # significant ones, of a real number
_BLANK = np.uint32(0xFFFFFFFF)
_LEAST_PLAIN_EXPONENT = -4  # %g writes a smaller number with an exponent
_DECIMALS = DIGITS - 1 - _LEAST_PLAIN_EXPONENT  # the most that a number can have: 15
_MOST_EXPONENT = 324
_MOST_SCALED = 290  # beyond this exponent, the factor that scales a number could overflow
_POWERS = np.array([float(f"1e{power}") for power in range(-_MOST_SCALED, _MOST_SCALED + DIGITS)])
_NEAR_TIE = 1e-3  # scaling rounds twice, and so moves a number of 12 digits by under 3e-4
_MOST_TEXT_BYTES = 1 << 23  # of the cells of several texts


class TooWide(Exception):
    """One long text would make the cells of all the others as long. Take fewer at a time."""


def text_cells(texts: Sequence[str]) -> np.ndarray:
    """Cells of any text that has no line feed. The array is as wide as the longest."""
    joined = np.frombuffer(("\n" + "\n".join(texts)).encode(errors="surrogatepass"), np.uint8)
    lengths = np.diff(np.flatnonzero(joined == ord("\n")), append=len(joined))
    width = -(-lengths.max() // 4) * 4
    if len(texts) > 1 and len(texts) * width > _MOST_TEXT_BYTES:
        raise TooWide
    cells = np.full((len(texts), width), GAP, np.uint8)
    cells[np.arange(width) < lengths[:, None]] = joined
    cells[:, 0] = ord("\t")
    return cells.view(np.uint32)


def whole_cells(values: np.ndarray) -> np.ndarray:
    """Signed integers, as %d writes them."""
    magnitudes = np.abs(values.astype(np.int64)).view(np.uint64)
    return np.stack(_whole_words(magnitudes, values < 0), axis=1)


def real_cells(values: np.ndarray) -> np.ndarray:
    """Float64 values, as %.12g writes them. NaN is written NA."""
    is_finite = np.isfinite(values)
    significands, exponents = _rounded(np.where(is_finite, np.abs(values), 0))
    has_exponent = (exponents < _LEAST_PLAIN_EXPONENT) | (exponents >= DIGITS)
    n_decimals = DIGITS - 1 - np.where(has_exponent, 0, exponents)
    # These floats all hold integers of at most 15 digits, so nothing is rounded.
    unit = _power_of_ten(n_decimals)
    wholes = np.floor(significands / unit)
    decimals = (significands - wholes * unit) * _power_of_ten(_DECIMALS - n_decimals)

    words = _whole_words(wholes.astype(np.int64), np.signbit(values)) + _decimal_words(decimals.astype(np.int64))
    if has_exponent.any():
        words.append(_EXPONENTS[0].take(exponents + _MOST_EXPONENT))
        if np.abs(exponents).max() >= 100:
            words.append(_EXPONENTS[1].take(exponents + _MOST_EXPONENT))
    cells = np.stack(words, axis=1)
    if not is_finite.all():
        for text, is_that in ("NA", np.isnan(values)), ("inf", values == np.inf), ("-inf", values == -np.inf):
            cells = replaced(cells, is_that, [text])
    return cells


def replaced(cells: np.ndarray, is_replaced: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """The cells, with other text in some. `texts` has one for each of those, or one for all."""
    if not is_replaced.any():
        return cells
    others = text_cells(texts)
    width = max(cells.shape[1], others.shape[1])
    cells = _widened(cells, width)
    cells[is_replaced] = _widened(others, width)
    return cells


def lines_of(columns: Sequence[np.ndarray]) -> str:
    """The text of some columns' cells, with a line for each row."""
    line_ends = np.full((len(columns[0]), 1), _LINE_END)
    rows = np.hstack([*columns, line_ends]).view(np.uint8)
    rows[:, 0] = GAP  # the first cell's tab
    return rows.tobytes().translate(None, bytes([GAP])).decode(errors="surrogatepass")


def _rounded(magnitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The s of 12 digits and the e for which s x 10^(e - 11) is nearest to each finite number. Both are 0 for 0.

    Where scaling in float64 cannot tell which way a number rounds, Python's exact formatting decides.
    """
    is_zero = magnitudes == 0
    exponents = np.floor(np.log10(magnitudes + is_zero)).astype(np.int64)
    is_extreme = np.abs(exponents) > _MOST_SCALED
    scaled = magnitudes * _power_of_ten(np.where(is_extreme, 0, DIGITS - 1 - exponents))
    significands = np.rint(scaled)
    has_twelve_digits = (scaled >= 10.0 ** (DIGITS - 1)) & (significands < 10.0**DIGITS)
    is_sure = has_twelve_digits & (np.abs(scaled - significands) < 0.5 - _NEAR_TIE)
    unsure = np.flatnonzero(~(is_sure | is_zero))
    if len(unsure):
        distinct, which = np.unique(magnitudes[unsure], return_inverse=True)
        exact = [f"{value:.{DIGITS - 1}e}".replace(".", "").split("e") for value in distinct.tolist()]
        significands[unsure], exponents[unsure] = np.array(exact).astype(np.int64)[which].T
    return significands, exponents


def _whole_words(magnitudes: np.ndarray, is_negative: np.ndarray) -> list[np.ndarray]:
    """The first word has the tab, the sign and two digits, and each later one has four digits."""
    words: list[np.ndarray] = []
    higher = magnitudes
    while higher.max() >= 100:
        higher, group = _split_off_group(higher)
        table = _GROUP_OR_LEADING if words else _GROUP_OR_UNITS
        words.insert(0, table.take(group + 10_000 * (higher == 0)))
    table = _SIGN_AND_LEADING if words else _SIGN_AND_UNITS
    return [table.take(higher.astype(np.intp) + 100 * is_negative), *words]


def _decimal_words(decimals: np.ndarray) -> list[np.ndarray]:
    """Of 15 decimals, less their trailing zeros. The first word has the point and three digits."""
    words: list[np.ndarray] = []
    is_trailing = np.ones(len(decimals), bool)  # whether all the later digits are 0
    for table in _GROUP_OR_TRAILING, _GROUP_OR_TRAILING, _GROUP_OR_TRAILING, _POINT_AND_GROUP:
        decimals, group = _split_off_group(decimals)
        word = table.take(group + 10_000 * is_trailing)
        is_trailing &= group == 0
        if not is_trailing.all():
            words.insert(0, word)
    return words


def _split_off_group(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As divmod by 10,000, which is slower."""
    higher = values // 10_000
    return higher, (values - higher * 10_000).view(np.int64)


def _power_of_ten(powers: np.ndarray) -> np.ndarray:
    return _POWERS.take(powers + _MOST_SCALED)


def _widened(cells: np.ndarray, width: int) -> np.ndarray:
    return np.pad(cells, ((0, 0), (0, width - cells.shape[1])), constant_values=_BLANK)


def _words(*tables: np.ndarray) -> np.ndarray:
    """One table of words, from some that have four bytes in each row."""
    return np.concatenate(tables).astype(np.uint8).view(np.uint32).ravel()


def _after(start: bytes, digits: np.ndarray) -> np.ndarray:
    """Rows of four bytes, with `start` in place of their first ones."""
    rows = digits.copy()
    rows[:, : len(start)] = list(start)
    return rows


def _exponent_words() -> np.ndarray:
    """2 x exponents: the two words of each, which are blank if %g shows none."""
    exponents = range(-_MOST_EXPONENT, _MOST_EXPONENT + 1)
    texts = [b"" if _LEAST_PLAIN_EXPONENT <= exponent < DIGITS else b"e%+03d" % exponent for exponent in exponents]
    joined = b"".join(text.ljust(8, bytes([GAP])) for text in texts)
    return np.frombuffer(joined, np.uint32).reshape(-1, 2).T.copy()


# The four digits of each group from 0 to 9,999: in full, and with gaps for the zeros that are not written.
_GROUPS = np.arange(10_000)[:, None]
_PLACES = np.array([1000, 100, 10, 1])
_FULL = _GROUPS // _PLACES % 10 + ord("0")
_LEADING = np.where(_GROUPS < _PLACES, GAP, _FULL)
_UNITS = np.where((_GROUPS < _PLACES) & (_PLACES > 1), GAP, _FULL)  # 0 keeps one digit
_TRAILING = np.where(_GROUPS % (10 * _PLACES) == 0, GAP, _FULL)

_GROUP_OR_LEADING = _words(_FULL, _LEADING)
_GROUP_OR_UNITS = _words(_FULL, _UNITS)
_GROUP_OR_TRAILING = _words(_FULL, _TRAILING)
_POINT_AND_GROUP = _words(_after(b".", _FULL), _TRAILING[:1], _after(b".", _TRAILING[1:]))
_SIGN_AND_LEADING = _words(_after(b"\t", _LEADING[:100]), _after(b"\t-", _LEADING[:100]))
_SIGN_AND_UNITS = _words(_after(b"\t", _UNITS[:100]), _after(b"\t-", _UNITS[:100]))
_EXPONENTS = _exponent_words()
_LINE_END = _words(np.array([[ord("\n"), GAP, GAP, GAP]]))[0]
