"""What all the scans of one trait share, and the reading of listed pairs from the store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ... import stopping
from ...backends.base import Backend, pitch
from ...backends.tiles import Limits
from ...stats.tables import count_cells
from ..reader import Rows, read_rows, spans

T = TypeVar("T")
_BATCH_VALUES = 1 << 16  # genotypes of one side that a thread fits at once, so that they stay in its cache
_MOST_THREADS = 4  # more only wait for Python's lock
_READ_BYTES = 1 << 25


@dataclass(frozen=True)
class Setting:
    source: Rows
    backend: Backend
    analysed: np.ndarray  # a flag per sample of the store
    values: np.ndarray  # the trait's, in the analysed samples
    is_status: bool  # whether they are 1 for a case and 0 for a control
    has_missing: bool
    limits: Limits

    def codes(self, rows: np.ndarray) -> np.ndarray:
        """The analysed samples' codes in some packed rows."""
        codes = self.source.coding.unpack(rows, self.source.n_samples)
        return codes if self.analysed.all() else codes[:, self.analysed]

    def over_pairs(
        self, work: Callable[[np.ndarray, np.ndarray], T], first: np.ndarray, second: np.ndarray, least: int = 1
    ) -> list[T]:
        """Call `work` on the codes of both markers, for small batches of pairs and on several threads."""
        size = max(least, _BATCH_VALUES // self.source.n_samples)
        return self._over_rows(lambda a, b: work(self.codes(a), self.codes(b)), first, second, size)

    def tables(self, first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Pairs x groups x 3 x 3 counts of calls. `groups` has a row of flags over the analysed samples for each."""
        coding, n = self.source.coding, self.source.n_samples
        members = np.zeros((len(groups), 4 * pitch(coding, n)), np.uint8)
        members[:, np.flatnonzero(self.analysed)] = groups
        packed, size = coding.pack(members), max(1, 64 * _BATCH_VALUES // members.size)
        parts = self._over_rows(lambda a, b: count_cells(a, b, packed), first, second, size)
        return np.concatenate([np.empty((0, len(groups), 3, 3), np.int64), *parts])

    def by_status(self, first: np.ndarray, second: np.ndarray, status: np.ndarray) -> np.ndarray:
        """The same for the cases and the controls. A sample whose status is NaN is in neither."""
        return self.tables(first, second, status == [[1], [0]])

    def _over_rows(
        self, work: Callable[[np.ndarray, np.ndarray], T], first: np.ndarray, second: np.ndarray, size: int
    ) -> list[T]:
        results = []
        for rows, a, b in self._rows(first, second):
            batches = spans(0, len(a), size)
            done: list[Any] = [None] * len(batches)

            def run(start: int, stop: int) -> None:
                for number in range(start, stop):
                    stopping.check()
                    part = slice(*batches[number])  # noqa: B023 (all is done before the loop goes on)
                    done[number] = work(rows[a[part]], rows[b[part]])  # noqa: B023

            self.backend.spread(run, len(batches), max(2, len(batches) // _MOST_THREADS))
            results += done
        return results

    def _rows(self, first: np.ndarray, second: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        most = max(_READ_BYTES // 2 // self.source.coding.row_bytes(self.source.n_samples), 2 * self.backend.threads)
        for start, stop in spans(0, len(first), most):
            indices, where = np.unique(np.stack([first[start:stop], second[start:stop]]), return_inverse=True)
            yield read_rows(self.source, indices), where[0], where[1]
