"""A relationship matrix: the folder of a kinship run, or a square table with the samples' IDs before its rows."""

import csv
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, count, quoted, some
from ..files import reading
from ..genotypes import Samples
from ..log import Log
from ..results import check_unchanged, damaged_result, finished_record
from ..texts import Texts
from ..tsv import as_name
from . import text
from .frames import as_frame, cell_text, open_table
from .ids import find_samples
from .matching import check_same_length
from .packed import plain_numbers

KINSHIP = "kinship.tsv"
BINARY = "kinship.npy"  # the same matrix, which is quicker to read; the folders of 0.1.0 lack it
LOCO = "loco.npy"  # the matrices that each leave one chromosome out
MAX_MIXED_SAMPLES = 15_000
_BAND = 16  # rows


class Kinship:
    """A relationship matrix, matched to the genotypes. `rows` has each genotyped sample's row in the matrix, or -1.

    `check_size` is told the number of a table's rows as soon as its first line shows that, and may refuse it.
    """

    def __init__(
        self, source: Path | Any, samples: Samples, sheets: Sequence[str], log: Log, check_size: Callable[[int], None]
    ) -> None:
        self.name = str(source) if isinstance(source, Path) else "the kinship table"
        self._folder: Path | None = None
        self.chromosomes: list[str] = []  # those for which there is a matrix that leaves the chromosome out
        if isinstance(source, Path) and source.is_dir():
            self._folder = source
            self._record = finished_record(source, "kinship")
            if KINSHIP not in self._record["files"]:
                raise InputError(f"{source} has components and no matrix. Leave --kinship out: a run makes its own.")
            check_unchanged(source / KINSHIP, self._record)
            self.chromosomes = self._record.get("loco") or []
            source = source / KINSHIP
        if self._folder and BINARY in self._record["checksums"]:
            ids = _written_ids(source)
            self._matrix = self._mapped(BINARY, (len(ids), len(ids)))
        else:
            ids, self._matrix = (
                _from_file(source, sheets, check_size) if isinstance(source, Path) else _from_frame(source)
            )
            _check_entries(self.name, ids, self._matrix)
        _check_ids(self.name, ids)
        if isinstance(source, np.ndarray):
            check_same_length(self.name, len(ids), samples)
        self.rows = _rows_of_samples(self.name, ids, samples, log)

    def among(self, analysed: np.ndarray, without: str | None) -> np.ndarray:
        """A copy of the matrix for the analysed samples. It leaves out the chromosome `without`, if it can."""
        matrix = self._matrix
        if self._folder and without in self.chromosomes:
            matrix = self._loco[self.chromosomes.index(without)]
            # The only check that is possible in a folder whose record has no checksums.
            if not np.array_equal(matrix, matrix.T):
                raise damaged_result(self._folder / LOCO)
        rows = self.rows[analysed]
        return np.array(matrix[np.ix_(rows, rows)])

    @cached_property
    def _loco(self) -> np.ndarray:
        """The matrices without each chromosome: chromosomes x samples x samples."""
        return self._mapped(LOCO, (len(self.chromosomes), *self._matrix.shape))

    def _mapped(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """An array of the folder, which stays in its file."""
        assert self._folder
        path = self._folder / name
        check_unchanged(path, self._record)
        try:
            with reading(path):
                array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError):
            raise damaged_result(path) from None
        if array.shape != shape:
            raise damaged_result(path)
        return array


def _written_ids(path: Path) -> list[str]:
    """The IDs in the header of a matrix that `plm kinship` wrote."""
    with reading(path), path.open(encoding="utf-8", newline="") as file:
        _, *ids = next(csv.reader(file, delimiter="\t"))
    return list(map(as_name, ids))


def _rows_of_samples(name: str, ids: list[str], samples: Samples, log: Log) -> np.ndarray:
    """For each genotyped sample, its place among the matrix's `ids`, or -1."""
    sample_of_row = find_samples(ids, samples, name, log)
    is_genotyped = sample_of_row >= 0
    if not is_genotyped.any():
        raise InputError(
            f"No sample ID in {name} matches one in the genotypes. It has {some(ids)}; "
            f"the genotypes have {some(samples.labels)}."
        )
    rows = np.full(len(samples), -1)
    rows[sample_of_row[is_genotyped]] = np.flatnonzero(is_genotyped)
    log.say(f"{name}: {count(len(ids), 'sample')}, of which {np.count_nonzero(rows >= 0):,} are genotyped.")
    return rows


def _check_ids(name: str, ids: list[str]) -> None:
    if len(set(ids)) < len(ids):
        commonest, times = Counter(ids).most_common(1)[0]
        raise InputError(f"{name} has the sample {quoted(commonest)} {times} times. Keep one row and column.")


def _check_entries(name: str, ids: list[str], matrix: np.ndarray) -> None:
    """The matrix must be complete and symmetric. It is checked a band at a time, so that no second matrix is made."""

    def refuse_any(first_row: int, is_wrong: np.ndarray, why: str) -> None:
        if is_wrong.any():
            row, column = divmod(int(is_wrong.argmax()), len(ids))
            raise InputError(f"{name}: the entry for {quoted(ids[first_row + row])} and {quoted(ids[column])} {why}")

    bands = [slice(start, start + _BAND) for start in range(0, len(ids), _BAND)]
    for band in bands:
        refuse_any(band.start, ~np.isfinite(matrix[band]), "is missing or no number. Fill in the whole matrix.")
    for band in bands:
        rows = matrix[band]
        is_unlike = np.abs(rows - matrix[:, band].copy().T) > 1e-4 * np.abs(rows).max(axis=1, keepdims=True)
        refuse_any(band.start, is_unlike, "differs from that across the diagonal. A relationship matrix is symmetric.")
    if not (matrix.diagonal() > 0).any():
        raise InputError(f"{name} has nothing above 0 on its diagonal, so it may hold distances. Give a kinship.")


def _from_frame(source: Any) -> tuple[list[str], np.ndarray]:
    frame = as_frame(source, "kinship")
    ids = list(map(cell_text, frame.index))
    if ids != list(map(cell_text, frame.columns)):
        raise InputError(
            "The kinship table needs the same sample IDs, in the same order, as its index and its columns."
        )
    try:
        return ids, frame.to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The kinship table must hold only numbers: {error}.") from None


def _from_file(path: Path, sheets: Sequence[str], check_size: Callable[[int], None]) -> tuple[list[str], np.ndarray]:
    """The IDs, and the matrix with its columns in the order of its rows.

    TASSEL and GAPIT write no header, so the first line may be a row.
    """
    if path.suffix == ".npy":
        raise InputError(f"{path} has no sample IDs. Give --kinship the folder of `plm kinship`, or a table with IDs.")
    silent = Log(speaks=False)
    table = open_table(path, silent, sheets)
    n_samples = len(table.header) - 1
    if n_samples > 2 * MAX_MIXED_SAMPLES:
        raise InputError(
            f"{path} has {n_samples:,} samples, and the limit is {2 * MAX_MIXED_SAMPLES:,}. "
            "Give it only those to analyse."
        )
    check_size(n_samples)
    # R rewrites the names in a header, and leaves those of the rows, so the two are matched as IDs are.
    headings = Samples(table.header[1:])
    second_id = as_name(table.first_rows[0][0].strip()) if table.first_rows else ""
    has_header = find_samples([second_id], headings, "", silent)[0] >= 0
    rows: Iterator[str] = map(table.joined_cells, table.lines())
    if not has_header:
        rows = itertools.chain(["\n".join(table.header)], rows)

    ids = []
    matrix = np.empty((n_samples, n_samples))
    for values, row in zip(matrix, rows, strict=False):
        name, _, cells = row.partition("\n")
        ids.append(as_name(name.strip()))
        values[:] = _numbers(cells)

    in_order = np.arange(n_samples)
    columns = find_samples(ids, headings, "", silent) if has_header else in_order
    n_rows = len(ids) + sum(1 for _ in rows)
    if n_rows != n_samples:
        raise _not_square(path, f"it has {count(n_rows, 'row')} of {count(n_samples, 'value')}")
    if (columns < 0).any():
        raise _not_square(path, f"the row {quoted(ids[columns.argmin()])} has no column of that name")
    if not np.array_equal(columns, in_order):
        matrix = matrix[:, columns]
    return ids, matrix


def _not_square(path: Path, why: str) -> InputError:
    return InputError(
        f"{path} is not a square table: {why}. It needs a sample's ID before each row, and the same IDs in any "
        "header. Samples are matched by ID, never by order."
    )


def _numbers(cells: str) -> np.ndarray:
    """The values of some cells that have line feeds between them, as `text.numbers` gives them."""
    texts = Texts.of([cells.replace(",", ".")])
    values = plain_numbers(texts)
    unusual = np.flatnonzero(np.isinf(values))
    values[unusual] = text.numbers(texts.take(unusual).strings())
    return values
