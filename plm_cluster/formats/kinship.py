"""A relationship matrix: the folder of a kinship run, or a square table with the samples' IDs before its rows."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, count, quoted, some
from ..files import reading
from ..genotypes import Samples
from ..log import Log
from ..results import check_unchanged, damaged_result, finished_record
from ..tsv import as_name
from . import text
from .frames import as_frame, cell_text, open_table
from .ids import owners_of
from .matching import check_same_length

KINSHIP, LOCO = "kinship.tsv", "loco.npy"
MAX_MIXED_SAMPLES = 15_000


class Kinship:
    """`rows` has each genotyped sample's, or -1."""

    def __init__(self, source: Path | Any, samples: Samples, sheets: Sequence[str], log: Log) -> None:
        self.name, self._folder = str(source) if isinstance(source, Path) else "the kinship table", None
        self.chromosomes: list[str] = []  # that it can be had without
        if isinstance(source, Path) and source.is_dir():
            self._record = finished_record(source, "kinship")
            check_unchanged(source / KINSHIP, self._record)
            self.chromosomes = self._record.get("loco") or []
            self._folder, source = source, source / KINSHIP
        ids, self._matrix = _from_file(source, sheets) if isinstance(source, Path) else _from_frame(source)
        for name, times in Counter(ids).most_common(1):
            if times > 1:
                raise InputError(f"{self.name} has the sample {quoted(name)} {times} times. Keep one row and column.")
        _check_entries(self.name, ids, self._matrix)
        if not (self._matrix.diagonal() > 0).any():
            raise InputError(
                f"{self.name} has nothing above 0 on its diagonal, so it may hold distances. Give a kinship."
            )
        if isinstance(source, np.ndarray):
            check_same_length(self.name, len(ids), samples)
        owners = owners_of(ids, samples, self.name, log)
        self.rows = np.full(len(samples), -1)
        self.rows[owners[owners >= 0]] = np.flatnonzero(owners >= 0)
        if (self.rows < 0).all():
            raise InputError(
                f"No sample ID in {self.name} matches one in the genotypes. It has {some(ids)}; "
                f"the genotypes have {some(samples.labels)}."
            )
        log.say(
            f"{self.name}: {count(len(ids), 'sample')}, of which {np.count_nonzero(self.rows >= 0):,} are genotyped."
        )

    def among(self, analysed: np.ndarray, without: str | None) -> np.ndarray:
        """A copy for some samples, and without a chromosome if it had that."""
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
        assert self._folder
        path = self._folder / LOCO
        check_unchanged(path, self._record)
        try:
            with reading(path):
                matrices = np.load(path, mmap_mode="r")
        except (ValueError, EOFError):
            raise damaged_result(path) from None
        if matrices.shape != (len(self.chromosomes), *self._matrix.shape):
            raise damaged_result(path)
        return matrices


def _check_entries(name: str, ids: list[str], matrix: np.ndarray) -> None:
    def refuse(row: int, is_wrong: np.ndarray, why: str) -> None:
        if is_wrong.any():
            raise InputError(f"{name}: the entry for {quoted(ids[row])} and {quoted(ids[is_wrong.argmax()])} {why}")

    for row, values in enumerate(matrix):
        refuse(row, ~np.isfinite(values), "is missing or no number. Fill in the whole matrix.")
    for row, values in enumerate(matrix):
        is_unlike = np.abs(values - matrix[:, row]) > 1e-4 * np.abs(values).max()
        refuse(row, is_unlike, "differs from that across the diagonal. A relationship matrix is symmetric.")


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


def _from_file(path: Path, sheets: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """TASSEL and GAPIT write no header, so the first line may be a row."""
    table = open_table(path, Log(speaks=False), sheets)
    n, cells = len(table.header) - 1, map(table.cells, table.lines())
    if n > 2 * MAX_MIXED_SAMPLES:
        raise InputError(
            f"{path} has {n:,} samples, and the limit is {2 * MAX_MIXED_SAMPLES:,}. Give it only those to analyse."
        )
    first = [as_name(cell.strip()) for cell in next(cells, [""])]
    # R rewrites a header's names, and leaves those of the rows.
    in_header = Samples(table.header[1:])
    has_header = owners_of(first[:1], in_header, "", Log(speaks=False))[0] >= 0
    rows: Iterator[list[str]] = itertools.chain([] if has_header else [table.header], [first], cells)
    ids, matrix = list[str](), np.empty((n, n))
    for values, (name, *own) in zip(matrix, rows, strict=False):
        ids.append(as_name(name.strip()))
        values[:] = text.numbers(own) if len(own) == n else np.nan
    columns = owners_of(ids, in_header, "", Log(speaks=False)) if has_header else np.arange(n)
    if len(ids) != n or next(rows, None) or (columns < 0).any():
        raise InputError(
            f"{path} is not a square table with a sample's ID before each row, and the same IDs in any header. "
            "Samples are matched by ID, never by order."
        )
    return ids, matrix if np.array_equal(columns, np.arange(n)) else matrix[:, columns]
