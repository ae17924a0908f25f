"""What a column of a table is: the samples' IDs, a part of a map, a label or trait, or genotypes.

Every reader of tables asks here. A column's name is weighed against its values, and where two readings are possible
the run stops, names both, and gives the option that settles it.
"""

import itertools
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ..errors import InputError, quoted, suggest
from . import text
from .columns import FIELD_DESIGN, LIKELY_ID, SAMPLE_ID, is_counter_name, map_role
from .letters import looks_like_call

Column = Callable[[int], list[str]]  # gives the cells of the column at a place, or those of its first rows
LEADING = 12  # labels before the genotypes are looked for among this many columns
_NUMBERED = re.compile(r"(?:X|\d+_)?0*(\d+)(?:\.0)?")  # sample 7 as 7, 007, X7, 0_7 or 7.0
_RIVALS = 100  # this many leading columns are tried as the IDs
_FEW_ROWS = 4  # the values of so few rows say nothing about a column
_LONGEST_CM = 10_000  # a position as large as this is in base pairs
_MARKER_NAME = re.compile(r"(?i)(snp|rs|marker|locus|ax|affx)[-_.]?\d+|(s|chr)\d+[a-z]?[_:][1-9]\d{3,}.*")


def named_id_columns(header: Sequence[str]) -> tuple[int, int | None]:
    """By the header alone: the places of the sample ID, and of PLINK's family ID if there is one."""
    keys = [text.key(name) for name in header[:1000]]
    if "iid" in keys:
        family_place = keys.index("fid") if "fid" in keys else None
        return keys.index("iid"), family_place
    if _is_named_id(header[0]):
        return 0, None
    # A first column with no name may hold R's row numbers.
    if not keys[0] and len(keys) > 1 and keys[1] in LIKELY_ID:
        return 1, None
    return next((place for place, name in enumerate(keys) if name in SAMPLE_ID), 0), None


def given_id_column(name: str, header: Sequence[str], id_column: str) -> int:
    """The place of the column that --id-column names, in the table called `name`."""
    if id_column not in header:
        raise InputError(f"There is no column {quoted(id_column)} in {name}. {suggest(id_column, header, 'columns')}")
    return header.index(id_column)


def matching_id_column(name: str, header: Sequence[str], column: Column, place: int, genotyped: Collection[str]) -> int:
    """The place of the IDs in a table of traits, where the header suggests `place`.

    The other columns are tried against the genotyped samples too. One that matches about as well is a rival, and the
    user must then choose.
    """
    cells = column(place)
    is_named = _is_named_id(header[place])
    are_numbered = all(_NUMBERED.fullmatch(cell) for cell in cells if cell)
    if len(header) <= 2 or (is_named and not are_numbered):
        return place
    genotyped_ids = set(map(_sample_number, genotyped))
    ids = list(map(_sample_number, cells))
    n_matched = len(genotyped_ids.intersection(ids))
    for other in range(min(len(header), _RIVALS)):
        other_ids = list(map(_sample_number, column(other)))
        n_other = len(genotyped_ids.intersection(other_ids))
        is_less_likely = _is_unlikely_id(header[other]) and not _is_unlikely_id(header[place])
        if not n_other or other_ids == ids or is_less_likely:
            continue
        is_other_named = _is_named_id(header[other])
        if not n_matched and is_other_named and is_counter_name(header[place]):
            return other
        # A trait or a factor in whole numbers matches numbered samples too, but far fewer of them.
        matches_as_many = n_other >= 0.75 * n_matched > 0
        if is_named:
            is_rival = matches_as_many and (is_other_named or _rises(ids))
        else:
            is_rival = matches_as_many or (n_matched > 0 and is_other_named)
        if is_rival:
            raise _two_id_columns(name, header, cells, place, other, "match the genotyped samples")
    return place


def genotype_id_column(name: str, header: Sequence[str], column: Column, place: int) -> int:
    """The place of the IDs in a table of genotypes with samples in rows, where the header suggests `place`.

    Nothing is known of the samples yet. Only a column of whole numbers is in doubt, and its rivals are the leading
    columns that differ in every row.
    """
    cells = column(place)
    if not all(map(str.isdecimal, cells)) or text.key(header[place]) == "iid":
        return place
    is_named = _is_named_id(header[place])
    for other in range(place + 1, min(len(header) - 1, LEADING)):
        other_cells = column(other)
        if _is_unlikely_id(header[other]) or len(set(other_cells)) < len(other_cells) or other_cells == cells:
            continue
        is_other_named = _is_named_id(header[other])
        are_names = all(text.number(cell) is None and not looks_like_call(cell) for cell in other_cells)
        if (is_other_named or are_names) and _is_unlikely_id(header[place]):
            return other
        are_numbered = all(map(str.isdecimal, other_cells)) and len(other_cells) > 2 * _FEW_ROWS
        could_be_ids = are_names or (are_numbered and (other == place + 1 or not is_named))
        is_doubtful = not is_named or _rises(cells)
        if is_other_named or (is_doubtful and could_be_ids):
            raise _two_id_columns(name, header, cells, place, other, "could name the samples")
    return place


def _is_named_id(name: str) -> bool:
    return text.key(name) in LIKELY_ID or name.lower() == "<trait>"


def _is_unlikely_id(name: str) -> bool:
    """Whether a heading is that of a row counter, or of a part of a trial's design."""
    return is_counter_name(name) or text.key(name) in FIELD_DESIGN


def _sample_number(name: str) -> str:
    """A numbered sample's number, however R, PLINK, pandas or a spreadsheet has written it. Other names are kept."""
    match = _NUMBERED.fullmatch(name)
    return match[1] if match else name


def _rises(cells: Sequence[str]) -> bool:
    """Whether the whole numbers among the cells rise, as a counter does even after some of its rows were deleted."""
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 18]
    return all(first < second for first, second in itertools.pairwise(numbers))


def is_counter(cells: Sequence[str]) -> bool:
    """Whether the cells count the rows, from 0 or from 1."""
    if not cells or cells[0] not in ("0", "1"):
        return False
    return all(cell == str(row) for row, cell in enumerate(cells, int(cells[0])))


def _two_id_columns(name: str, header: Sequence[str], cells: list[str], place: int, other: int, why: str) -> InputError:
    first = f"the column {quoted(header[place])}" if header[place] else "the first column"
    counts = f", which is numbered from {cells[0]}," if is_counter(cells) else ""
    for_first = f"--id-column={quoted(header[place])}" if header[place] else "give the first a name"
    return InputError(
        f"In {name}, both {first}{counts} and the column {quoted(header[other])} {why}. "
        f"Say which holds their IDs: --id-column={quoted(header[other])}, or {for_first}."
    )


def are_markers_in_rows(header: Sequence[str], column: Column) -> bool:
    """Whether each row is a marker.

    The headings of the first two columns usually tell. Under a heading such as `id`, the names of the rows must.
    """
    if any(marker_role(header, column, place) for place in range(min(2, len(header)))):
        return True
    if _is_named_id(header[0]) and text.key(header[0]) not in ("id", "name"):
        return False
    if header[1:3] == ["", ""] and any(column(1)):  # R/qtl's rotated file has chromosome and cM under no name
        return True
    if len(header) > 2 and text.key(header[1]) in ("id", "name") and marker_role(header, column, 2) == "chrom":
        return True
    names = column(0)
    return bool(names) and all(map(_MARKER_NAME.fullmatch, names)) and not any(map(_MARKER_NAME.fullmatch, header))


def marker_role(header: Sequence[str], column: Column, place: int) -> str | None:
    """The part of a map that a column holds, as in `columns.map_role`, or None.

    A short heading such as A1, LG or REF may also be the name of a sample or a marker, so the values must agree too.
    """
    key = text.key(header[place])
    if key == "group" and place == 1 and map_role(header[0]) == "name":  # JoinMap's word for a chromosome
        return "chrom"
    role = map_role(key)
    if role is None or role == "name" or len(key) > 3:
        return role
    cells = column(place)
    if role != "allele":
        return None if _are_calls(cells) and key != "chr" else role
    are_wells = key in ("a1", "a2") and "a3" in map(text.key, header[: place + 3])  # samples named for a plate's wells
    return role if has_words(cells) and not are_wells else None


def _are_calls(cells: Sequence[str]) -> bool:
    """Whether the cells are a diploid's calls, which stand in no order.

    Chromosomes stand in runs, and positions either rise or reach past 2.
    """
    runs = [cell for cell, _ in itertools.groupby(cells)]
    if has_words(cells):
        return len(runs) > len(set(runs)) + 1 and all(map(looks_like_call, cells))
    values = text.numbers(list(cells))
    values = values[~np.isnan(values) & ~np.isin(values, text.SENTINELS)]
    n_falls = (np.diff(values) < 0).sum()
    return len(cells) > _FEW_ROWS and bool((np.abs(values) <= 2).all() and n_falls > 1)


def position_role(role: str, cells: Sequence[str], file_name: str = "") -> str:
    """The unit of a column of positions: "pos" for base pairs, "cm" or "mb". Only the role "pos" is ever changed.

    A column with no unit in its heading holds base pairs if its values are whole. Otherwise they are centimorgans or,
    in R/qtl2's physical map, megabases. Values such as 1.234 may be base pairs with a thousands separator, so those
    alone settle nothing, and are refused when they are read.
    """
    if role != "pos" or reaches_base_pairs(cells):
        return role
    finite = _finite_numbers(cells)
    fractions = [cells[row].strip() for row in np.flatnonzero(finite % 1).tolist()]
    if "pmap" in file_name.lower():
        return "mb"
    return role if all(map(text.may_be_thousands, fractions)) else "cm"


def reaches_base_pairs(cells: Sequence[str]) -> bool:
    """Whether any of some positions is too large for another unit."""
    return bool(_finite_numbers(cells).max(initial=0) >= _LONGEST_CM)


def _finite_numbers(cells: Sequence[str]) -> np.ndarray:
    """The cells' values, with 0 for one that is missing or no number."""
    values = text.numbers([cell.strip() for cell in cells])
    return np.where(np.isfinite(values), values, 0)


def has_words(cells: Sequence[str]) -> bool:
    return any(text.number(cell) is None for cell in cells)


def find_labels(rows: list[list[str]], missing_call: str | None) -> tuple[bool, list[int]]:
    """From the first rows of what may be genotypes: whether they are in letters, and which columns are no genotypes.

    Among numbers those are the columns of words, and the columns whose values lie well outside the range of the rest.
    Among letters they are the columns of numbers, or of words that are no calls.
    """
    if not rows or not rows[0]:
        return False, []
    # Each distinct cell is judged once. `places`, which is rows x columns, has every cell's place among those.
    distinct = {cell: place for place, cell in enumerate(dict.fromkeys(cell for row in rows for cell in row))}
    places = np.array([[distinct[cell] for cell in row] for row in rows])
    cells = ["" if cell.strip() in (missing_call, "N") else cell for cell in distinct]
    values = text.numbers(cells)  # NaN where missing, and infinite for a word
    values[np.isin(values, text.SENTINELS)] = np.nan
    is_allele_pair = np.isin(values, (11, 12, 21, 22))
    if 2 * is_allele_pair[places].sum() > places.size:  # the alleles are numbered 1 and 2, and count as letters
        values[is_allele_pair] = np.inf
    is_call = np.array([np.isinf(value) and looks_like_call(cell) for cell, value in zip(cells, values, strict=True)])

    n_calls = is_call[places].sum(axis=0)
    n_words = np.isinf(values)[places].sum(axis=0)
    n_numbers = np.isfinite(values)[places].sum(axis=0)
    is_in_letters = np.count_nonzero(n_calls > n_numbers) > np.count_nonzero(n_numbers > n_calls)
    if is_in_letters:
        n_zeros = (values == 0)[places].sum(axis=0)  # among letters, 0 may be a call
        is_label = n_words + n_numbers - n_zeros > 2 * n_calls
        return True, np.flatnonzero(is_label).tolist()
    if len(rows) <= _FEW_ROWS:
        return False, []
    is_words = (n_words > _FEW_ROWS) & (n_numbers == 0)
    numbers = np.where(np.isfinite(values), values, np.nan)[places]
    return False, np.flatnonzero(is_words | _are_far_out(numbers)).tolist()


def _are_far_out(values: np.ndarray) -> np.ndarray:
    """For each column: whether most of its values, and several different ones, lie outside what most columns span."""
    highs = np.fmax.reduce(values, axis=0, initial=0)
    lows = np.fmin.reduce(values, axis=0, initial=0)
    low, high = dosage_range(float(np.median(lows)), float(np.median(highs)))
    # Rare alleles make most markers of a polyploid span less than its ploidy, so the bar is twice as far out.
    is_out = (values > 2 * high) | (values < min(2 * low, -1))
    is_far = np.zeros(values.shape[1], bool)
    is_mostly_out = 2 * is_out.sum(axis=0) >= np.count_nonzero(~np.isnan(values), axis=0)
    for place in np.flatnonzero(is_mostly_out):
        is_far[place] = len(np.unique(values[is_out[:, place], place])) > 2
    return is_far


def dosage_range(low: float, high: float) -> tuple[float, float]:
    """The range of dosages that some values suggest: whole numbers, up to an even ploidy, with room to overshoot."""
    whole_low = float(np.floor(low + 0.25))
    even_high = 2 * float(np.ceil((high - 0.25) / 2))
    return min(0.0, whole_low), max(2.0, even_high)
