"""Sums over markers that have a value for every pair of samples, as `kinship` and `dist` need.

Such a sum can be cut at any marker. The entry of a stretch of markers holds its sums, and the entries of several
stretches join into that of all their markers. Only the lower half of a symmetric matrix is kept: for n samples, that is
n (n + 1) / 2 values, row by row and with the diagonal.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import ClassVar, Generic, TypeVar

import numpy as np

from ..backends.base import REASONS
from ..comm import Comm
from ..engine.products import Unpacker, by_bands, symmetric
from .left_out import Tally, joined_keys, tallied


class CountsEntry(Tally):
    """The fields that every entry has. Checkpoints store them."""

    markers: int  # that the sum has gone over, with those that were left out


Entry = TypeVar("Entry", bound=CountsEntry)


class MarkerSum(ABC, Generic[Entry]):
    """One rank's running sum, which is held in the back end."""

    reasons: ClassVar[tuple[str, ...]]  # for which a marker is left out of this sum

    def __init__(self, unpacker: Unpacker) -> None:
        self.unpacker = unpacker
        self._n_markers = 0
        self._left_out_indices = [np.empty(0, np.int64)]
        self._left_out_reasons: list[np.ndarray] = [np.empty(0, np.int8)]

    def add(self, indices: np.ndarray) -> None:
        """Read a block of markers, and add those that pass the filters."""
        self.unpacker.read(indices)
        is_left_out = np.isin(self.unpacker.reasons, [REASONS.index(reason) for reason in self.reasons])
        self._add_block(~is_left_out)
        self._n_markers += len(indices)
        self._left_out_indices.append(indices[is_left_out])
        self._left_out_reasons.append(self.unpacker.reasons[is_left_out])

    @abstractmethod
    def entry(self, comm: Comm) -> Entry:
        """Collective. On the root, what all the ranks have added so far. They can go on adding afterwards."""

    @abstractmethod
    def joined(self, entries: Iterable[Entry]) -> Entry:
        """The entry of several stretches of markers together."""

    @abstractmethod
    def _add_block(self, is_used: np.ndarray) -> None:
        """Add the block that the unpacker holds. `is_used` has a flag for each of its markers."""

    def _counts(self, comm: Comm) -> CountsEntry:
        """Collective."""
        tally = tallied(comm, np.concatenate(self._left_out_indices), np.concatenate(self._left_out_reasons))
        return CountsEntry(
            markers=sum(comm.allgather(self._n_markers)),
            left_out={reason: tally["left_out"][reason] for reason in self.reasons},
            left_out_keys=tally["left_out_keys"],
        )


def counts_of(entry: CountsEntry) -> CountsEntry:
    """An entry without its sums, which are large."""
    return CountsEntry(markers=entry["markers"], left_out=entry["left_out"], left_out_keys=entry["left_out_keys"])


def joined_counts(stretches: Sequence[CountsEntry]) -> CountsEntry:
    left_out: Counter[str] = Counter()
    for stretch in stretches:
        left_out.update(stretch["left_out"])
    return CountsEntry(
        markers=sum(stretch["markers"] for stretch in stretches),
        left_out=dict(left_out),
        left_out_keys=joined_keys([stretch["left_out_keys"] for stretch in stretches]),
    )


def n_used(counts: CountsEntry) -> int:
    """The number of markers that are in the sums."""
    return counts["markers"] - sum(counts["left_out"].values())


def lower_half(matrix: np.ndarray, threads: int = 1) -> np.ndarray:
    """A copy of the values on and below the diagonal."""
    lower = np.empty(row_start(len(matrix)), matrix.dtype)

    def fill(start: int, stop: int) -> None:
        for row in range(start, stop):
            lower[row_start(row) : row_start(row + 1)] = matrix[row, : row + 1]

    by_bands(fill, len(matrix), threads)
    return lower


def whole_matrix(lower: np.ndarray, n_samples: int, divisor: float = 1, threads: int = 1) -> np.ndarray:
    """The symmetric matrix that has this lower half, over a divisor."""
    matrix = np.empty((n_samples, n_samples))

    def fill(start: int, stop: int) -> None:
        for row in range(start, stop):
            np.divide(lower[row_start(row) : row_start(row + 1)], divisor, out=matrix[row, : row + 1])

    by_bands(fill, n_samples, threads)
    return symmetric(matrix, threads)


def row_start(row: int) -> int:
    """A row's place in a lower half."""
    return row * (row + 1) // 2
