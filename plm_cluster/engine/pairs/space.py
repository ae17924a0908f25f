"""The pairs of one set of markers with another, each once, and an even share of them for each rank."""

import bisect
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

Shares = tuple[Fraction, Fraction]
_ALL = Fraction(0), Fraction(1)


class Patch(NamedTuple):
    """Some of a space's visitors with some of its owned markers, by their positions in those."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def area(self) -> int:
        return max(self.bottom - self.top, 0) * max(self.right - self.left, 0)


def coalesced(patches: list[Patch]) -> list[Patch]:
    """Join those that lie side by side, as neighbouring ranks leave them."""
    joined: list[Patch] = []
    for patch in sorted(patches):
        if joined and joined[-1][:2] == patch[:2] and joined[-1].right == patch.left:
            patch = patch._replace(left=joined.pop().left)
        joined.append(patch)
    return joined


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
        first = int(np.searchsorted(self._shared, indices[0])) if len(indices) else 0
        if np.array_equal(self._shared[first : first + len(indices)], indices):
            return np.arange(first, first + len(indices), dtype=np.int32)
        return _find(self._shared, indices).astype(np.int32)

    def patch(self, visitors: Shares = _ALL, owned: Shares = _ALL) -> Patch:
        """From one share of each set to another. The owned markers count by their pairs."""

        def pairs_before(position: int) -> Fraction:
            n_shared = int(np.searchsorted(self._shared, self.owned[position]))
            return position * len(self.visitors) - Fraction(n_shared * (len(self._shared) + 1), 2)

        everyone = range(len(self.owned))
        top, bottom = (int(share * len(self.visitors)) for share in visitors)
        left, right = (
            bisect.bisect_left(everyone, self.n_pairs * share, key=pairs_before) if share < 1 else len(everyone)
            for share in owned
        )
        return Patch(top, bottom, left, right)

    def owned_in(self, owned: Shares) -> np.ndarray:
        return self.owned[slice(*self.patch(owned=owned)[2:])]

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
