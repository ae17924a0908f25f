"""Which rows of a table belong to which genotyped samples. They are matched by ID, and never by order."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from ..errors import InputError, count, quoted, some
from ..genotypes import Samples
from ..log import Log
from . import roles, text
from .columns import SAMPLE_ID
from .frames import Cells
from .ids import join_rewritten


class SampleMatch:
    """The rows of a table that belong to genotyped samples.

    `rows` lists those rows, sorted by sample, and `samples` has the place among the genotyped samples of each.
    """

    def __init__(self, table: Cells, samples: Samples, id_column: str | None, may_repeat: bool, log: Log) -> None:
        self.id_place, self.family_place = id_places(table, samples, id_column)
        self.ids = table.column(self.id_place)
        families = None if self.family_place is None else table.column(self.family_place)
        sample_of_row, labels = _match_as_written(self.ids, families, samples)
        join_rewritten(sample_of_row, Samples(self.ids, families), samples, table.name, log)

        unmatched_rows = np.flatnonzero(sample_of_row < 0)
        matched_rows = np.argsort(sample_of_row, kind="stable")[len(unmatched_rows) :]
        self.rows: list[int] = matched_rows.tolist()
        self.samples = sample_of_row[matched_rows]
        self.not_genotyped = list(dict.fromkeys(labels[row] for row in unmatched_rows if labels[row]))

        self.has_repeats = bool(len(self._repeats()))
        if not may_repeat:
            self._refuse_repeats(table)
        self._check_unmatched(table, samples, unmatched_rows, log)

    def _repeats(self) -> np.ndarray:
        """The places in `rows` that are followed by another row of the same sample."""
        return np.flatnonzero(np.diff(self.samples) == 0)

    def _refuse_repeats(self, table: Cells) -> None:
        repeats = self._repeats()
        if len(repeats):
            raise self.repeated(table, repeats[0], repeats[0] + 1)

    def repeated(self, table: Cells, first: int, second: int, other_remedy: str = "") -> InputError:
        """The error for two places in `rows` that have the same sample."""
        where = table.where(self.rows[first], self.rows[second])
        return InputError(
            f"{where}: the sample {quoted(self.ids[self.rows[first]])} appears more than once. "
            f"Keep one row for each sample, {other_remedy}or add --average-repeats to take the mean of its rows."
        )

    def _check_unmatched(self, table: Cells, samples: Samples, unmatched_rows: np.ndarray, log: Log) -> None:
        """Refuse a table of which no row matches, and warn of IDs that nearly match."""
        unmatched_ids = list(dict.fromkeys(self.ids[row] for row in unmatched_rows))
        has_row = np.bincount(self.samples, minlength=len(samples)) > 0
        hint = _near_miss_hint(unmatched_ids, samples, has_row)
        if not self.rows:
            raise InputError(
                f"No sample ID in {table.name} matches one in the genotypes. It has {some(self.ids)}; the genotypes "
                f"have {some(samples.labels)}. {hint or _other_column_hint(table, samples)}"
            )
        if hint:
            log.warn(f"{table.name}: {hint}")

    def summary(self) -> str:
        summary = f"{count(len(self.ids), 'row')}, of which {len(self.rows):,} match a genotyped sample."
        if n_repeats := len(self._repeats()):
            summary += f" They belong to {count(len(self.rows) - n_repeats, 'sample')}."
        return summary


def _match_as_written(ids: list[str], families: list[str] | None, samples: Samples) -> tuple[np.ndarray, list[str]]:
    """Each row's place among the genotyped samples, or -1; and each row's name for messages.

    Family IDs count only if both sides have them, and the sample IDs of one side are not enough to tell it apart.
    """
    row_keys: Sequence[Hashable] = [text.plain(name) for name in ids]
    sample_keys: Sequence[Hashable] = [text.plain(name) for name in samples.ids]
    labels = ids
    if families and samples.family_ids:
        ids_are_reused = len(set(row_keys)) < len(set(zip(families, row_keys, strict=True)))
        if samples.ids_repeat or ids_are_reused:
            row_keys = list(zip(map(text.plain, families), row_keys, strict=True))
            sample_keys = list(zip(map(text.plain, samples.family_ids), sample_keys, strict=True))
            labels = [f"{family} {name}" for family, name in zip(families, ids, strict=True)]
    _refuse_shared_ids(ids, row_keys, sample_keys, samples)
    places = {key: place for place, key in enumerate(sample_keys)}
    return np.array([places.get(key, -1) for key in row_keys]), labels


def with_header(table: Cells, samples: Samples, stem: str, log: Log) -> Cells:
    """Make sure that a first row of values is not lost as the header.

    Only PLINK's tables, which begin with FID and IID, may lack a header. Their other columns are named `stem` with a
    number, such as PHENO1. Any other table without a header is refused.
    """
    first_row = table.header
    if not first_row[0] or text.key(first_row[0]) in SAMPLE_ID | {"trait"}:
        return table
    genotyped = set(samples.ids)
    if _is_plink_table_without_header(table, samples, genotyped):
        names = [f"{stem}{number}" for number in range(1, len(first_row) - 1)]
        log.say(f"{table.name} has no header, so its columns are FID, IID and {some(names)}, as in PLINK.")
        return table.under(["FID", "IID", *names])
    for place, name in enumerate(first_row[:2]):
        if name not in genotyped:
            continue
        cells_below = table.column(place)
        if genotyped.intersection(cells_below) and name not in cells_below:
            raise InputError(
                f"{table.name} has no header: its first row is that of the sample {quoted(name)}. "
                "Add a line that names every column, such as `id height` or `FID IID height`."
            )
    return table


def _is_plink_table_without_header(table: Cells, samples: Samples, genotyped: set[str]) -> bool:
    """Whether the first two columns are FID and IID, and what was read as the header is a sample's row."""
    first_row = table.header
    if len(first_row) <= 2 or text.key(first_row[1]) in SAMPLE_ID or genotyped.isdisjoint(table.column(1)):
        return False
    holds_values = all(cell and text.number(cell) is not None for cell in first_row[2:])
    if first_row[1] not in genotyped and not holds_values:
        return False
    rows = [(first_row[0], first_row[1]), *zip(table.column(0), table.column(1), strict=True)]
    if all(fid in ("0", iid) for fid, iid in rows):  # with no families, the FID is 0 or repeats the IID
        return True
    return not set(zip(samples.family_ids or (), samples.ids, strict=False)).isdisjoint(rows)


def id_places(table: Cells, samples: Samples, id_column: str | None) -> tuple[int, int | None]:
    """The places among the columns of the sample ID, and of PLINK's family ID if there is one."""
    id_place, family_place = roles.named_id_columns(table.header)
    if id_column is not None:
        return roles.given_id_column(table.name, table.header, id_column), family_place
    if table.types and "taxa" in table.types:
        return table.types.index("taxa"), family_place
    if text.key(table.header[id_place]) != "iid":
        id_place = roles.matching_id_column(table.name, table.header, table.column, id_place, set(samples.ids))
    if not table.header[id_place]:
        _refuse_row_numbers(table, samples)
    return id_place, family_place


def _refuse_shared_ids(
    ids: list[str], row_keys: Sequence[Hashable], sample_keys: Sequence[Hashable], samples: Samples
) -> None:
    """Refuse a row whose ID belongs to several genotyped samples."""
    n_samples = Counter(sample_keys)
    for row, key in enumerate(row_keys):
        if n_samples[key] > 1:
            fix = "Give the table FID and IID columns" if samples.family_ids else "Make the IDs unique"
            raise InputError(f"The genotypes have {n_samples[key]} samples with the ID {quoted(ids[row])}. {fix}.")


def _refuse_row_numbers(table: Cells, samples: Samples) -> None:
    """Rows with no labels are numbered from 0. They may be joined only to samples that are numbered in the same way."""
    numbers = table.column(0)
    if numbers[0] != "0" or not roles.is_counter(numbers) or set(numbers).isdisjoint(samples.ids):
        return
    if "0" not in samples.ids:
        raise InputError(
            f"The rows of {table.name} are numbered from 0, which may not be the IDs of the samples. "
            "Put the column of IDs first, or name it with --id-column. In Python, make it the data frame's index."
        )
    if table.line_numbers is None:
        check_same_length(table.name, len(numbers), samples)


def check_same_length(name: str, n_rows: int, samples: Samples) -> None:
    """An array's rows are matched to the samples by position alone, so it must have one row for each sample."""
    if n_rows != len(samples):
        raise InputError(
            f"{name} has {count(n_rows, 'row')} with no IDs, and the genotypes have {count(len(samples), 'sample')}, "
            "so they cannot be matched by position. Genotypes are samples x markers, unless markers_in is "
            '"rows". To match by ID, give pandas objects with the IDs as their index.'
        )


def _near_miss_hint(unmatched_ids: list[str], samples: Samples, has_row: np.ndarray) -> str:
    """A sentence on the IDs that nearly match a sample that has no row yet, or an empty text if there are none."""

    def loose(name: str) -> str:
        return text.key(name).lstrip("0")

    without_row = {loose(name): name for name, is_found in zip(samples.ids, has_row, strict=True) if not is_found}
    near_misses = []
    for name in unmatched_ids:
        sample_id = without_row.get(loose(name))
        if sample_id is not None and sample_id != name:
            near_misses.append((name, sample_id))
    if not near_misses:
        return ""
    name, sample_id = near_misses[0]
    return (
        f"{count(len(near_misses), 'ID')} would match but for case, spaces, punctuation or leading zeros, such as "
        f"{quoted(name)} and {quoted(sample_id)}. Write them alike in both files."
    )


def _other_column_hint(table: Cells, samples: Samples) -> str:
    """Advice for a table whose IDs match no sample. It names another column whose cells do match, if there is one."""
    genotyped = set(samples.ids)
    for place, name in enumerate(table.header[:100]):
        if name and genotyped.intersection(table.column(place)):
            return f"The column {quoted(name)} has IDs that match: put it first, or name it with --id-column."
    return "Samples are matched by ID, never by order. If those are a table's markers, add --markers-in."
