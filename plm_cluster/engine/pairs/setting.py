"""What all the scans of one trait share, and the reading of listed pairs from the store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ... import stopping
from ...backends.base import Backend, pitch
from ...backends.tiles import Limits
from ...stats.tables import count_cells
from ..reader import RowSource, read_rows, spans

T = TypeVar("T")
_BATCH_VALUES = 1 << 16  # genotypes of one side that a thread fits at once, so that they stay in its cache
_MOST_THREADS = 4  # more threads only wait for Python's lock
_READ_BYTES = 1 << 25


class _PairRows(NamedTuple):
    """The packed rows of some pairs' distinct markers, and the row of each pair's first and second marker."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray


@dataclass(frozen=True)
class PairSetting:
    """In its methods, `first` and `second` are the places in the file of each pair's two markers."""

    source: RowSource
    backend: Backend
    analysed: np.ndarray  # a flag for each sample of the store
    values: np.ndarray  # the trait's values in the analysed samples
    is_status: bool  # whether the values are 1 for a case and 0 for a control
    has_missing: bool  # whether any call is missing
    limits: Limits

    def codes(self, rows: np.ndarray) -> np.ndarray:
        """The codes in some packed rows, as markers x the analysed samples."""
        codes = self.source.coding.unpack(rows, self.source.n_samples)
        return codes if self.analysed.all() else codes[:, self.analysed]

    def over_pairs(
        self, work: Callable[[np.ndarray, np.ndarray], T], first: np.ndarray, second: np.ndarray, least: int = 1
    ) -> list[T]:
        """Call `work` on the codes of both markers, on several threads, for small batches of about `least` or more."""

        def work_on_rows(first_rows: np.ndarray, second_rows: np.ndarray) -> T:
            return work(self.codes(first_rows), self.codes(second_rows))

        batch_size = max(least, _BATCH_VALUES // self.source.n_samples)
        return self._over_rows(work_on_rows, first, second, batch_size)

    def tables(self, first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Pairs x groups x 3 x 3 counts of calls. `groups` has flags, as groups x the analysed samples."""
        coding = self.source.coding
        members = np.zeros((len(groups), 4 * pitch(coding, self.source.n_samples)), np.uint8)
        members[:, np.flatnonzero(self.analysed)] = groups
        packed_members = coding.pack(members)

        def count(first_rows: np.ndarray, second_rows: np.ndarray) -> np.ndarray:
            return count_cells(first_rows, second_rows, packed_members)

        batch_size = max(1, 64 * _BATCH_VALUES // members.size)
        parts = self._over_rows(count, first, second, batch_size)
        return np.concatenate([np.empty((0, len(groups), 3, 3), np.int64), *parts])

    def by_status(self, first: np.ndarray, second: np.ndarray, status: np.ndarray) -> np.ndarray:
        """The `tables` of the cases and of the controls. A sample whose status is NaN is in neither."""
        return self.tables(first, second, np.array([status == 1, status == 0]))

    def _over_rows(
        self, work: Callable[[np.ndarray, np.ndarray], T], first: np.ndarray, second: np.ndarray, batch_size: int
    ) -> list[T]:
        results = []
        for pairs in self._read(first, second):
            results += self._in_batches(work, pairs, batch_size)
        return results

    def _in_batches(self, work: Callable[[np.ndarray, np.ndarray], T], pairs: _PairRows, batch_size: int) -> list[T]:
        batches = spans(0, len(pairs.first), batch_size)
        results: list[Any] = [None] * len(batches)

        def run(start: int, stop: int) -> None:
            for number in range(start, stop):
                stopping.check()
                batch = slice(*batches[number])
                results[number] = work(pairs.rows[pairs.first[batch]], pairs.rows[pairs.second[batch]])

        self.backend.spread(run, len(batches), max(2, len(batches) // _MOST_THREADS))
        return results

    def _read(self, first: np.ndarray, second: np.ndarray) -> Iterator[_PairRows]:
        row_bytes = self.source.coding.row_bytes(self.source.n_samples)
        most_pairs = max(_READ_BYTES // 2 // row_bytes, 2 * self.backend.threads)
        for start, stop in spans(0, len(first), most_pairs):
            both = np.stack([first[start:stop], second[start:stop]])
            indices, (first_rows, second_rows) = np.unique(both, return_inverse=True)
            yield _PairRows(read_rows(self.source, indices), first_rows, second_rows)
