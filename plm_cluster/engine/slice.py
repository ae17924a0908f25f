"""A rank's markers, resident in its back end."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..backends.base import Array, Backend, pitch
from ..genotypes import Coding


class Block(NamedTuple):
    start: int  # positions in the slice
    stop: int
    genotypes: Array


class Slice:
    """`indices` are the markers' places in the file, in rising order. `read(indices, out)` fetches rows."""

    def __init__(
        self,
        backend: Backend,
        coding: Coding,
        n_samples: int,
        indices: np.ndarray,
        read: Callable[[np.ndarray, np.ndarray], None],
    ) -> None:
        self.backend, self.coding, self.n_samples, self.indices = backend, coding, n_samples, indices
        self.passes = 0
        self._genotypes = backend.load(
            len(indices), pitch(coding, n_samples), lambda start, out: read(indices[start : start + len(out)], out)
        )

    def __len__(self) -> int:
        return len(self.indices)

    def sweep(self, values_per_marker: int) -> Iterator[Block]:
        """One pass, in blocks small enough that so many values for each marker fit in the back end's scratch space."""
        self.passes += 1
        n_blocks = -(-len(self) * values_per_marker // self.backend.scratch_values)
        for block in range(n_blocks):
            start, stop = len(self) * block // n_blocks, len(self) * (block + 1) // n_blocks
            yield Block(start, stop, self._genotypes[start:stop])

    def rows(self, positions: np.ndarray) -> np.ndarray:
        return self.backend.rows(self._genotypes, positions)


def resident_bytes(backend: Backend, coding: Coding, n_samples: int, n_markers: int) -> int:
    """The memory that a slice takes with its running numbers and scratch space."""
    scratch = min(2 * backend.scratch_values, 256 * n_markers)
    return n_markers * (pitch(coding, n_samples) + 48) + 8 * scratch
