"""The pairs of one set of markers with another, each once, and an even share of them for each rank."""

import bisect
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

Shares = tuple[Fraction, Fraction]  # a stretch of a set, from one fraction of it to another
_ALL = Fraction(0), Fraction(1)


class Patch(NamedTuple):
    """The visitors `top..bottom` of a space with its owned markers `left..right`, by their positions in those sets."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def area(self) -> int:
        return max(self.bottom - self.top, 0) * max(self.right - self.left, 0)

    def adjoins(self, other: "Patch") -> bool:
        """Whether another patch has the same visitors, and begins where this one ends."""
        return self.top == other.top and self.bottom == other.bottom and self.right == other.left


def coalesced(patches: list[Patch]) -> list[Patch]:
    """Join the patches that lie side by side, as neighbouring ranks leave them."""
    joined: list[Patch] = []
    for patch in sorted(patches):
        if joined and joined[-1].adjoins(patch):
            joined[-1] = joined[-1]._replace(right=patch.right)
        else:
            joined.append(patch)
    return joined


class Space:
    """Two sets of places in the file, each in rising order. They may overlap, or be the same.

    The larger set is divided among the ranks, which own it. The smaller set visits every rank, block by block.
    """

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self.visitors, self.owned = sorted((first, second), key=len)
        self._in_both = first if first is second else self.visitors[_find(self.owned, self.visitors) >= 0]

    @property
    def n_pairs(self) -> int:
        """A marker that is in both sets is not paired with itself, and two such markers are paired only once."""
        n_in_both = len(self._in_both)
        return len(self.visitors) * len(self.owned) - n_in_both * (n_in_both + 1) // 2

    def turns(self, indices: np.ndarray) -> np.ndarray:
        """Each marker's number among those that are in both sets, or -1."""
        first = int(np.searchsorted(self._in_both, indices[0])) if len(indices) else 0
        if np.array_equal(self._in_both[first : first + len(indices)], indices):
            return np.arange(first, first + len(indices), dtype=np.int32)
        return _find(self._in_both, indices).astype(np.int32)

    def patch(self, visitors: Shares = _ALL, owned: Shares = _ALL) -> Patch:
        """The patch of a stretch of each set. The visitors are shared out by number, and the owned markers by pairs."""
        top, bottom = (int(share * len(self.visitors)) for share in visitors)
        left, right = (self._owned_position(share) for share in owned)
        return Patch(top, bottom, left, right)

    def owned_in(self, owned: Shares) -> np.ndarray:
        """The places in the file of a stretch of the owned markers."""
        patch = self.patch(owned=owned)
        return self.owned[patch.left : patch.right]

    def sample(self, n_pairs: int, random: np.random.Generator) -> Self:
        """About `n_pairs` of the pairs: all the pairs of some markers, which are drawn at random."""

        def draw(indices: np.ndarray, most: int) -> np.ndarray:
            chosen = random.choice(len(indices), min(most, len(indices)), replace=False)
            return indices[np.sort(chosen)]

        if len(self._in_both) == len(self.owned):
            both = draw(self.owned, round((2 * n_pairs) ** 0.5))
            return type(self)(both, both)
        visitors = draw(self.visitors, round(n_pairs**0.5))
        owned = draw(self.owned, n_pairs // len(visitors) + 1)
        return type(self)(visitors, owned)

    def _owned_position(self, share: Fraction) -> int:
        """The first position among the owned markers that has a share of all the pairs before it."""
        if share >= 1:
            return len(self.owned)
        return bisect.bisect_left(range(len(self.owned)), self.n_pairs * share, key=self._pairs_before)

    def _pairs_before(self, position: int) -> Fraction:
        """Each marker that is in both sets meets, on average, half of the other markers that are in both."""
        n_in_both = int(np.searchsorted(self._in_both, self.owned[position]))
        return position * len(self.visitors) - Fraction(n_in_both * (len(self._in_both) + 1), 2)


def _find(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of each wanted value in a sorted array, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    positions = np.searchsorted(known, wanted)
    return np.where(known.take(positions, mode="clip") == wanted, positions, -1)
