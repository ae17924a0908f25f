"""Numbers in a table of traits that may not mean what they say: 1.234, and marks such as -9 and PLINK's 0."""

import numpy as np

from ..errors import InputError, count
from ..log import Log
from . import text
from .matched_rows import MatchedRows


def settle_doubts(rows: MatchedRows, column: str, values: np.ndarray, is_status: bool, log: Log) -> None:
    """Set the `values` that mark a missing one to NaN, and refuse a column that can be read in two ways."""
    if rows.has_decimal_commas or _suggests_thousands(values):
        _check_separators(rows, column, text.ungrouped(rows.cells(column)))
    if (mark := rows.mark_of(column)) is not None:
        is_missing = values == text.number(mark)
        if is_status:
            is_missing |= values == rows.reserved
        values[is_missing] = np.nan
    if not rows.no_number_is_missing:
        _settle_sentinels(rows, column, values, log)
        _settle_zeros(rows, column, values, log)


def settle_zero_mark(rows: MatchedRows, column: str, log: Log) -> None:
    """For a covariate or a factor. --missing-value=0 is given for a trait's sake, and their zeros are often values."""
    if text.number(rows.mark_of(column) or "") != 0:
        return
    cells = rows.cells(column)
    values = text.numbers(cells)
    n_zeros = int((values == 0).sum())
    if not n_zeros:
        return
    subject = f"{rows.table.name}: 0 in {column} ({count(n_zeros, 'row')})"
    if np.isinf(values).any() or len(np.unique(values[np.isfinite(values)])) > 2:
        log.warn(
            f"{subject} is taken as missing, by --missing-value=0. If it is a value there, write NA for the missing "
            "traits, and leave that option out."
        )
    else:
        rows.ignore_mark_in(column)
        log.say(f"{subject} is taken as a value in spite of --missing-value=0, since the column has just one other.")


def _suggests_thousands(values: np.ndarray) -> bool:
    """Whether whole hundreds stand beside small fractions, as 983 does beside 1.099."""
    magnitudes = np.abs(values)
    floors = np.floor(magnitudes)
    wholes = magnitudes[magnitudes == floors]
    if not len(wholes) or not 100 <= wholes.max() < 1000:
        return False
    fractions = magnitudes[magnitudes > floors]
    return bool(len(fractions) and np.median(wholes) >= 100 and fractions.max() < 50)


def _check_separators(rows: MatchedRows, column: str, cells: list[str]) -> None:
    """Refuse 1,234 unless the rest of the table shows that commas are decimal, and 1.234 beside such commas."""
    commas = [place for place, cell in enumerate(cells) if "," in cell]
    points = [place for place, cell in enumerate(cells) if "." in cell[1:]]
    unsure = [place for place in commas + points if text.may_be_thousands(cells[place])]
    if not unsure:
        return
    if commas:
        is_ambiguous = bool(points) or (len(unsure) == len(commas) and rows.table.delimiter != ";")
    else:
        is_ambiguous = len(unsure) == len(points)
    if is_ambiguous:
        raise InputError(
            f"{rows.where(column, unsure[0])}, which may have decimals or a thousands separator. "
            "Write the column with decimal points and no separators."
        )


def _settle_sentinels(rows: MatchedRows, column: str, values: np.ndarray, log: Log) -> None:
    """Decide whether -9, -999 and the like are values or missing, and say so. Those that are missing become NaN.

    Such a number could be a value if others are negative too, and it is within a quarter of their range of them.
    """
    if not (values <= max(text.SENTINELS)).any():
        return
    ordinary = values[~np.isnan(values) & ~np.isin(values, text.SENTINELS)]
    low = ordinary.min() if len(ordinary) else 0.0
    high = ordinary.max() if len(ordinary) else 0.0
    for sentinel in text.SENTINELS:
        is_sentinel = values == sentinel
        if not is_sentinel.any():
            continue
        subject = f"{rows.table.name}: {sentinel:g} in {column} ({count(int(is_sentinel.sum()), 'row')})"
        could_be_value = low < 0 and sentinel >= low - (high - low) / 4
        if sentinel == rows.reserved and not could_be_value:
            values[is_sentinel] = np.nan
            log.say(f"{subject} is taken as missing, as in {'TASSEL' if rows.table.tags else 'PLINK'}.")
        elif (sentinel != rows.reserved and could_be_value) or rows.missing is not None:
            log.warn(f"{subject} is taken as a value. If it is missing, add --missing-value={sentinel:g}.")
        else:
            raise InputError(
                f"{rows.where(column, int(is_sentinel.argmax()))}, which may be a value or mark a missing one; "
                f"the others run from {low:g} to {high:g}. "
                f"Add --missing-value={sentinel:g} if it is missing, or --missing-value=NA if it is a value."
            )


def _settle_zeros(rows: MatchedRows, column: str, values: np.ndarray, log: Log) -> None:
    """In PLINK's own files, 0 beside 1 and 2 is an unknown status or sex."""
    if not (rows.table.is_plinks and {0, 2} <= set(values[~np.isnan(values)].tolist()) <= {0, 1, 2}):
        return
    subject = f"{rows.table.name}: 0 in {column} ({count(int((values == 0).sum()), 'row')})"
    if rows.missing == "-9":
        log.warn(f"{subject} is taken as a value. If it is missing, as in PLINK, leave --missing-value out.")
    else:
        log.say(f"{subject} is taken as missing, as in PLINK. If it is a value, add --missing-value=-9.")
        values[values == 0] = np.nan
