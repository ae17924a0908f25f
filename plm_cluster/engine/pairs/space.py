"""The pairs of one set of markers with another, each once, and an even share of them for each rank."""

import bisect
from typing import Self

import numpy as np


class Space:
    """Two sets of places in the file, each in rising order. They may overlap, or be the same.

    The larger set is divided among the ranks, which own it. The smaller visits them all, block by block.
    """

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self.visitors, self.owned = sorted((first, second), key=len)
        self._shared = first if first is second else self.visitors[_find(self.owned, self.visitors) >= 0]

    @property
    def n_pairs(self) -> int:
        return len(self.visitors) * len(self.owned) - len(self._shared) * (len(self._shared) + 1) // 2

    def turns(self, indices: np.ndarray) -> np.ndarray:
        """Each marker's number among those that are in both sets, or -1."""
        return _find(self._shared, indices).astype(np.int32)

    def share(self, rank: int, n_ranks: int) -> np.ndarray:
        """A stretch of the owned markers, with an even part of the pairs."""

        def pairs_before(position: int) -> float:
            n_shared = int(np.searchsorted(self._shared, self.owned[position]))
            return position * len(self.visitors) - n_shared * (len(self._shared) + 1) / 2

        start, stop = (
            bisect.bisect_left(range(len(self.owned)), self.n_pairs * edge / n_ranks, key=pairs_before)
            for edge in (rank, rank + 1)
        )
        return self.owned[start : stop if rank + 1 < n_ranks else None]

    def sample(self, n_pairs: int, random: np.random.Generator) -> Self:
        """About so many of the pairs: all those of some markers, drawn at random."""

        def draw(indices: np.ndarray, most: int) -> np.ndarray:
            return indices[np.sort(random.choice(len(indices), min(most, len(indices)), replace=False))]

        if len(self._shared) == len(self.owned):
            both = draw(self.owned, round((2 * n_pairs) ** 0.5))
            return type(self)(both, both)
        visitors = draw(self.visitors, round(n_pairs**0.5))
        return type(self)(visitors, draw(self.owned, n_pairs // len(visitors) + 1))


def _find(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if not len(known):
        return np.full(len(wanted), -1)
    at = np.searchsorted(known, wanted)
    return np.where(known.take(at, mode="clip") == wanted, at, -1)
