"""Genotypes that are projected from founders onto lines, and never written out.

A line of a family with the parents P and Q has the dosage p + (q - p) h, where p and q are their calls and h is its
share of Q's genome at that place. That is known at linkage markers, the `points`, and is linear between them. So a sum
over a family's lines needs only that sum at two points. A row holds the place, and the founders' calls.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .genotypes import CALLS, Coding

PLACE_BYTES, FRACTION_BITS = 5, 24  # a place is a point and the way on to the next, as one little-endian number
MAX_POINTS = 2**16 - 1
MAX_FAMILIES = 500


@dataclass(frozen=True, eq=False, kw_only=True)
class Projected(Coding):
    """Its codes are not whole, and -1 is missing: in all of a family, if either parent's call is."""

    bits: int = 0
    shares: np.ndarray = field(repr=False)  # samples x points, from 0 to 1
    families: np.ndarray = field(repr=False)  # each sample's, from 0; none is empty
    parents: np.ndarray = field(repr=False)  # families x 2 founders, as int32

    alignment = 16
    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def kind(self) -> str:
        return "projected dosages"

    @property
    def missing(self) -> int:
        return -1

    @cached_property
    def n_founders(self) -> int:
        return int(self.parents.max()) + 1

    def row_bytes(self, n_samples: int) -> int:
        return PLACE_BYTES + CALLS.row_bytes(self.n_founders)

    def rows(self, places: np.ndarray, founders: np.ndarray) -> np.ndarray:
        """From places in units of points, and the founders' codes (markers x founders)."""
        whole = np.rint(places * (1 << FRACTION_BITS)).astype("<u8")
        return np.hstack([whole[:, None].view(np.uint8)[:, :PLACE_BYTES], CALLS.pack(founders)])

    def unpack(self, rows: np.ndarray, n_samples: int) -> np.ndarray:
        points, steps = np.divmod(rows[:, :PLACE_BYTES] @ 256 ** np.arange(PLACE_BYTES), 1 << FRACTION_BITS)
        calls = CALLS.unpack(rows[:, PLACE_BYTES:], self.n_founders)[:, self.parents].astype(np.float64)
        calls[(calls == CALLS.missing).any(axis=2)] = self.missing
        by_point = self._by_point if len(rows) > 16 else self.shares.T
        left, right = by_point[points], by_point[np.minimum(points + 1, len(by_point) - 1)]
        codes = left + (right - left) * (steps / (1 << FRACTION_BITS))[:, None]
        codes *= (calls[..., 1] - calls[..., 0]).take(self.families, axis=1)
        codes += calls[..., 0].take(self.families, axis=1)
        return codes

    def sum_table(
        self, columns: np.ndarray, spread: Callable[[Callable[[int, int], None], int, int], None]
    ) -> np.ndarray:
        """Columns x (1 + points + 1) x families: the sum of the weights, and then of their products with the shares.

        The last row is there so that every place has a point on its right. `spread` shares work among threads.
        """
        table, by_family = np.zeros((len(columns), self.shares.shape[1] + 2, len(self.parents))), self._by_family

        def fill(start: int, stop: int) -> None:
            for family, (members, shares) in enumerate(by_family[start:stop], start):
                own = columns[:, members]
                table[:, 0, family], table[:, 1:-1, family] = own.sum(axis=1), np.dot(own, shares)

        spread(fill, len(by_family), 4)
        return table

    def moment_table(self, counts: np.ndarray) -> np.ndarray:
        """The same for the samples' counts times a share h, times h², and times h and the next point's."""
        table = np.zeros((3, self.shares.shape[1] + 2, len(self.parents)))
        for family, (members, shares) in enumerate(self._by_family):
            if (own := counts[members].astype(np.float64)).any():
                weighted = shares * own[:, None]
                table[0, 0, family], table[0, 1:-1, family] = own.sum(), own @ shares
                table[1, 1:-1, family] = np.einsum("sp,sp->p", weighted, shares)
                table[2, 1:-2, family] = np.einsum("sp,sp->p", weighted[:, :-1], shares[:, 1:])
        return table

    @cached_property
    def _by_point(self) -> np.ndarray:
        return np.ascontiguousarray(self.shares.T)

    @cached_property
    def _by_family(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Where a family's samples are together, its shares are not copied."""
        members = (np.flatnonzero(self.families == family) for family in range(len(self.parents)))
        return [
            (own, self.shares[own[0] : own[-1] + 1] if np.ptp(own) < len(own) else self.shares[own]) for own in members
        ]
