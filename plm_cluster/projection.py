"""Genotypes that are projected from founders onto lines, and never written out.

A line of a family with the parents P and Q has the dosage p + (q - p) h, where p and q are the parents' calls and h is
the line's share of Q's genome at that place. The share is known at the linkage markers, or "points", and is linear
between them. So a weighted sum of h over a family's lines needs only the same sum at two points. A marker's row holds
its place and the founders' calls.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from .genotypes import CALLS, Coding

# A place is one little-endian number. Its high bits are a point, and its low bits the fraction of the way to the next.
PLACE_BYTES = 5
FRACTION_BITS = 24
MAX_POINTS = 2**16 - 1
MAX_FAMILIES = 500
_CACHED_VALUES = 1 << 13  # of rows that go through several operations together
_LEAST_FOR_THREAD = 1 << 20  # shares. With fewer, the threads mostly wait for each other's Python.


@dataclass(frozen=True, eq=False, kw_only=True)
class Projected(Coding):
    """The coding of projected markers. A code is the dosage itself, which need not be whole, or -1 if it is missing.

    All of a family's lines are missing at a marker if the call of either parent is.
    """

    bits: int = 0
    shares: np.ndarray = field(repr=False)  # samples x points, from 0 to 1
    families: np.ndarray = field(repr=False)  # each sample's family, numbered from 0; no family is empty
    parents: np.ndarray = field(repr=False)  # families x 2 founders, as int32

    alignment = 16
    # Two projections are equal only if they are one object, since the fields of `Coding` do not tell them apart.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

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
        """Packed rows, from the markers' places in units of points, and the founders' codes (markers x founders)."""
        fixed_point = np.rint(places * (1 << FRACTION_BITS)).astype("<u8")
        place_bytes = fixed_point[:, None].view(np.uint8)[:, :PLACE_BYTES]
        return np.hstack([place_bytes, CALLS.pack(founders)])

    @staticmethod
    def points_of(rows: np.ndarray) -> np.ndarray:
        """The point on the left of each row's marker. It is a view, through which the rows can be changed."""
        return rows[:, FRACTION_BITS // 8 : PLACE_BYTES].view("<u2")[:, 0]

    def at_points(self, points: np.ndarray) -> Self:
        """The coding of rows that number only some rising points. Those must include both sides of every marker."""
        return replace(self, shares=self.shares.take(points, axis=1))

    def unpack(self, rows: np.ndarray, n_samples: int) -> np.ndarray:
        """Rows of bytes to the dosages p + (q - p) h, as markers x samples in float64."""
        fixed_point = rows[:, :PLACE_BYTES] @ 256 ** np.arange(PLACE_BYTES)
        points, steps = np.divmod(fixed_point, 1 << FRACTION_BITS)
        fractions = steps / (1 << FRACTION_BITS)

        founder_calls = CALLS.unpack(rows[:, PLACE_BYTES:], self.n_founders)
        parent_calls = founder_calls[:, self.parents].astype(np.float64)  # markers x families x 2
        parent_calls[(parent_calls == CALLS.missing).any(axis=2)] = self.missing
        p = parent_calls[..., 0]
        q = parent_calls[..., 1]

        by_point = self._by_point if len(rows) > 16 else self.shares.T  # a few rows are not worth a transposed copy
        next_points = np.minimum(points + 1, len(by_point) - 1)
        codes = np.empty((len(rows), len(self.families)))
        n_at_once = _CACHED_VALUES // len(self.families) + 1
        for start in range(0, len(rows), n_at_once):
            some = slice(start, start + n_at_once)
            left = by_point[points[some]]
            shares = left + (by_point[next_points[some]] - left) * fractions[some, None]
            np.multiply(shares, (q[some] - p[some]).take(self.families, axis=1), out=codes[some])
            codes[some] += p[some].take(self.families, axis=1)
        return codes

    def sum_table(
        self, columns: np.ndarray, spread: Callable[[Callable[[int, int], None], int, int], None]
    ) -> np.ndarray:
        """The sums over each family's lines from which Σ w x follows for any marker.

        `columns` holds the weights w, as columns x samples. The table is columns x (1 + points + 1) x families. Along
        its middle axis come Σ w, then Σ w h at each point, and then a zero, so that every place has a point on its
        right. `spread` shares the families among threads.
        """
        n_points = self.shares.shape[1]
        table = np.zeros((len(columns), n_points + 2, len(self.parents)))
        by_family = self._by_family

        def fill(start: int, stop: int) -> None:
            for family, (members, shares) in enumerate(by_family[start:stop], start):
                weights = columns[:, members]
                table[:, 0, family] = weights.sum(axis=1)
                used = np.flatnonzero(weights.any(axis=1))  # a family's indicator has no weight in the others
                table[used, 1:-1, family] = np.dot(weights[used], shares)

        spread(fill, len(by_family), 1 + _LEAST_FOR_THREAD * len(by_family) // self.shares.size)
        return table

    def moment_table(self, counts: np.ndarray) -> np.ndarray:
        """The sums over each family's lines from which Σ c x and Σ c x² follow, for the samples' counts c.

        The table is 3 x (1 + points + 1) x families, laid out as in `sum_table`. Its first plane has Σ c and then
        Σ c h at each point. The second has Σ c h², and the third Σ c h h', where h' is the share at the next point.
        """
        n_points = self.shares.shape[1]
        table = np.zeros((3, n_points + 2, len(self.parents)))
        for family, (members, shares) in enumerate(self._by_family):
            weights = counts[members].astype(np.float64)
            table[0, 0, family] = weights.sum()
            table[0, 1:-1, family] = weights @ shares
            table[1, 1:-1, family] = weights @ (shares * shares)
            table[2, 1:-2, family] = weights @ (shares[:, :-1] * shares[:, 1:])
        return table

    @cached_property
    def _by_point(self) -> np.ndarray:
        """The shares as points x samples."""
        return np.ascontiguousarray(self.shares.T)

    @cached_property
    def _by_family(self) -> list[tuple[np.ndarray | slice, np.ndarray]]:
        """Each family's samples, and their shares. Samples that stand together are a slice, so nothing is copied."""
        by_family = []
        for family in range(len(self.parents)):
            members = np.flatnonzero(self.families == family)
            are_together = np.ptp(members) < len(members)
            samples = slice(members[0], members[-1] + 1) if are_together else members
            by_family.append((samples, self.shares[samples]))
        return by_family
