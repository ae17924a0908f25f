"""What a column of a table is: the samples' IDs, a part of a map, a label or trait, or genotypes.

Every reader of tables asks here. A column's name is weighed against its values, and where two readings are possible
the run stops, names both, and gives the option that settles it.
"""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ..errors import InputError, quoted, suggest
from . import text
from .columns import LIKELY_ID, SAMPLE_ID, is_counter_name, map_role
from .letters import looks_like_call

Column = Callable[[int], list[str]]  # the cells of the column at a place, or of its first rows
_RIVALS = 100  # leading columns that are tried as the IDs
_FEW_ROWS = 4  # are too few for their values to say anything
_LONGEST_CM = 10_000
_MARKER_NAME = re.compile(r"(?i)(snp|rs|marker|locus|ax|affx)[-_.]?\d+|(s|chr)\d+[a-z]?[_:][1-9]\d{3,}.*")


def named_id_columns(header: Sequence[str]) -> tuple[int, int | None]:
    """By the header alone: the places of the sample ID, and of PLINK's family ID if there is one."""
    keys = [text.key(name) for name in header[:1000]]
    if "iid" in keys:
        return keys.index("iid"), keys.index("fid") if "fid" in keys else None
    if keys[0] in LIKELY_ID or header[0].lower() == "<trait>":
        return 0, None
    # A first column with no name may hold R's row numbers.
    if not keys[0] and keys[1:2] and keys[1] in LIKELY_ID:
        return 1, None
    return next((place for place, name in enumerate(keys) if name in SAMPLE_ID), 0), None


def given_id_column(name: str, header: Sequence[str], id_column: str) -> int:
    if id_column not in header:
        raise InputError(f"There is no column {quoted(id_column)} in {name}. {suggest(id_column, header, 'columns')}")
    return header.index(id_column)


def matching_id_column(name: str, header: Sequence[str], column: Column, place: int, genotyped: Collection[str]) -> int:
    """Check the choice of `place` in a table of traits against the genotyped samples, and give the place to take."""
    cells = column(place)
    is_named = text.key(header[place]) in LIKELY_ID or header[place].lower() == "<trait>"
    if len(header) <= 2 or (is_named and not is_counter(cells)):
        return place
    n_matched = len(set(cells).intersection(genotyped))
    for other in range(min(len(header), _RIVALS)):
        other_cells = column(other)
        n_other = len(set(other_cells).intersection(genotyped))
        if not n_other or other_cells == cells:
            continue
        is_other_named = text.key(header[other]) in LIKELY_ID
        if not n_matched and is_other_named and is_counter_name(header[place]):
            return other
        # Whole values of a trait match numbered samples too, but only by chance, and so fewer of them.
        if n_matched and (is_other_named or (not is_named and n_other >= 0.75 * n_matched)):
            raise _two_id_columns(name, header, cells, place, other, "match the genotyped samples")
    return place


def genotype_id_column(name: str, header: Sequence[str], column: Column, place: int) -> int:
    """The same in a table of genotypes with samples in rows, where nothing is known of the samples yet."""
    other = place + 1
    cells = column(place)
    if other >= len(header) - 1 or not is_counter(cells) or text.key(header[place]) == "iid":
        return place
    other_cells = column(other)
    is_other_named = text.key(header[other]) in LIKELY_ID
    are_distinct = len(set(other_cells)) == len(other_cells) and other_cells != cells
    are_words = all(text.number(cell) is None and not looks_like_call(cell) for cell in other_cells)
    are_whole = all(map(str.isdecimal, other_cells))
    if not are_distinct or not (is_other_named or are_words or (are_whole and len(cells) > 2 * _FEW_ROWS)):
        return place
    if text.key(header[place]) not in LIKELY_ID and (is_other_named or are_words):
        return other
    raise _two_id_columns(name, header, cells, place, other, "could name the samples")


def is_counter(cells: Sequence[str]) -> bool:
    """Whether the cells count the rows, from 0 or from 1."""
    return any(all(cell == str(row) for row, cell in enumerate(cells, first)) for first in (0, 1)) and bool(cells)


def _two_id_columns(name: str, header: Sequence[str], cells: list[str], place: int, other: int, why: str) -> InputError:
    first = f"the column {quoted(header[place])}" if header[place] else "the first column"
    counts = f", which is numbered from {cells[0]}," if is_counter(cells) else ""
    unnamed = "" if header[place] else " If it is the first, give it a name."
    return InputError(
        f"In {name}, both {first}{counts} and the column {quoted(header[other])} {why}. "
        f"Say which holds their IDs, as with --id-column={quoted(header[other])}.{unnamed}"
    )


def are_markers_in_rows(header: Sequence[str], column: Column) -> bool:
    """By the names of the first two columns or else, under a corner cell such as `id`, by the names of the markers."""
    if any(marker_role(header, column, place) for place in range(min(2, len(header)))):
        return True
    if text.key(header[0]) not in ("", "id", "name"):
        return False
    if header[1:3] == ["", ""] and any(column(1)):  # R/qtl's rotated file has chromosome and cM under no name
        return True
    names = column(0)
    return bool(names) and all(map(_MARKER_NAME.fullmatch, names)) and not any(map(_MARKER_NAME.fullmatch, header))


def marker_role(header: Sequence[str], column: Column, place: int) -> str | None:
    """A1 and A2 head the alleles if they hold letters. Otherwise they are markers, or samples named for wells."""
    if text.key(header[place]) in ("a1", "a2"):
        is_in_letters = has_words(column(len(header) - 1)) and text.key(header[-1]) not in SAMPLE_ID
        if not has_words(column(place)) or (is_in_letters and "a3" in map(text.key, header[: place + 3])):
            return None
    return map_role(header[place])


def position_role(role: str, cells: Sequence[str], file_name: str = "") -> str:
    """A column named for a position, with no unit, holds base pairs if its values are whole.

    Otherwise they are centimorgans or, in R/qtl2's physical map, megabases. Values such as 1.234 may be base pairs with
    a thousands separator, so those alone settle nothing, and are refused when they are read.
    """
    if role != "pos":
        return role
    values = text.numbers([cell.strip() for cell in cells])
    finite = np.where(np.isfinite(values), values, 0)
    if finite.max(initial=0) >= _LONGEST_CM:
        return role
    fractions = [cells[row].strip() for row in np.flatnonzero(finite % 1).tolist()]
    if fractions and "pmap" in file_name.lower():
        return "mb"
    return role if all(map(text.may_be_thousands, fractions)) else "cm"


def has_words(cells: Sequence[str]) -> bool:
    return any(text.number(cell) is None for cell in cells)


def find_labels(rows: list[list[str]], mark: str | None) -> tuple[bool, list[int]]:
    """Whether the first rows of some columns of genotypes are in letters, and the columns that are no genotypes.

    Among numbers those are columns of words, and columns whose values lie well outside the range of the rest. Among
    letters they are columns of numbers, or of words that are no calls. `mark` is the user's for a missing call.
    """
    if not rows or not rows[0]:
        return False, []
    distinct = {cell: place for place, cell in enumerate(dict.fromkeys(cell for row in rows for cell in row))}
    places = np.array([[distinct[cell] for cell in row] for row in rows])
    cells = ["" if cell.strip() in (mark, "N") else cell for cell in distinct]
    values = text.numbers(cells)
    values[np.isin(values, text.SENTINELS)] = np.nan
    is_call = np.array([np.isinf(value) and looks_like_call(cell) for cell, value in zip(cells, values, strict=True)])
    n_calls = is_call[places].sum(axis=0)
    n_words = np.isinf(values)[places].sum(axis=0)
    n_numbers = np.isfinite(values)[places].sum(axis=0)
    if np.count_nonzero(n_calls > n_numbers) > np.count_nonzero(n_numbers > n_calls):
        n_zeros = (values == 0)[places].sum(axis=0)  # which are calls among letters
        return True, np.flatnonzero(n_words + n_numbers - n_zeros > 2 * n_calls).tolist()
    if len(rows) <= _FEW_ROWS:
        return False, []
    is_label = (n_words > _FEW_ROWS) & (n_numbers == 0)
    numbers = np.where(np.isfinite(values), values, np.nan)[places]
    return False, np.flatnonzero(is_label | _are_far_out(numbers)).tolist()


def _are_far_out(values: np.ndarray) -> np.ndarray:
    """For each column: whether most of its values, and several different ones, lie outside what most columns span."""
    highs = np.fmax.reduce(values, axis=0, initial=0)
    lows = np.fmin.reduce(values, axis=0, initial=0)
    low, high = dosage_range(float(np.median(lows)), float(np.median(highs)))
    # Rare alleles make most markers of a polyploid span less than its ploidy, so the bar is twice as far out.
    is_out = (values > 2 * high) | (values < min(2 * low, -1))
    is_far = np.zeros(values.shape[1], bool)
    for place in np.flatnonzero(2 * is_out.sum(axis=0) >= np.count_nonzero(~np.isnan(values), axis=0)):
        is_far[place] = len(np.unique(values[is_out[:, place], place])) > 2
    return is_far


def dosage_range(low: float, high: float) -> tuple[float, float]:
    """The range of dosages that some values suggest: whole numbers, up to an even ploidy, with room to overshoot."""
    return min(0.0, float(np.floor(low + 0.25))), max(2.0, 2 * float(np.ceil((high - 0.25) / 2)))
