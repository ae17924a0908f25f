"""The routine behind every least-squares refit: split a batch of columns against a model's orthonormal basis.

It is written once, on an `Algebra`, and so runs in float64 on the host or on a GPU. A column is held as a row of n
values, one for each sample.
"""

import copy
from typing import NamedTuple, Protocol, Self

import numpy as np

from .algebra import NUMPY, Algebra, Array, Groups


class Whitening(Protocol):
    """A matrix W with W V W' = I, for the samples' covariance V. Rows have the shape (..., n), and sum to zero."""

    def whitened(self, rows: Array, source: Algebra = NUMPY) -> Array:
        """W x for each row x, in the memory of `source`, as the rows are."""

    def as_weights(self, rows: np.ndarray) -> np.ndarray:
        """W'r, for each row r. Its product with a raw column is that of r with the whitened column."""


class KinshipCovariance(Whitening, Protocol):
    """V = I + ratio K, with a matrix or without."""

    def unwhitened(self, rows: np.ndarray) -> np.ndarray:
        """The rows that were whitened to these."""


class BatchSplit(NamedTuple):
    """Centred columns as coordinates @ basis + rest. Only the rests stay in the back end's memory."""

    centred_ss: np.ndarray  # (columns,): before they were whitened
    coordinates: np.ndarray  # (columns, rank)
    rest: Array  # (columns, n): what is orthogonal to the basis
    rest_ss: np.ndarray  # (columns,)


class Basis:
    """It begins with one vector per group of samples, and goes on with `vectors`.

    The groups' vectors are never formed, because subtracting group means does their work in one sweep, however many
    groups there are. With a `covariance`, every column is whitened before it is split.
    """

    def __init__(self, groups: Groups, covariance: Whitening | None, room: int) -> None:
        """It is made on the host, with `room` for so many vectors."""
        self.groups = groups
        self.covariance = covariance
        self.algebra = NUMPY
        self.n_vectors = 0
        self._held_groups = NUMPY.held_groups(groups)
        self._rows = NUMPY.zeros(room, len(groups.numbers))  # the vectors, and then room for more

    @property
    def vectors(self) -> Array:
        return self._rows[: self.n_vectors]

    @property
    def rank(self) -> int:
        return len(self.groups) + self.n_vectors

    def copy_to(self, algebra: Algebra, room: int) -> Self:
        """The same basis in some back end's memory, with room for so many more vectors."""
        twin = copy.copy(self)
        twin.algebra = algebra
        twin._held_groups = algebra.held_groups(self.groups)
        twin._rows = algebra.zeros(self.n_vectors + room, len(self.groups.numbers))
        algebra.copy(self.vectors, twin.vectors)
        return twin

    def new_vectors(self, count: int) -> Array:
        """Add rows of zeros, which explain nothing until the caller fills them."""
        first = self.n_vectors
        if first + count > len(self._rows):
            rows = self.algebra.zeros(2 * first + count, self._rows.shape[1])
            self.algebra.copy(self.vectors, rows[:first])
            self._rows = rows
        self.n_vectors += count
        return self._rows[first : self.n_vectors]

    def truncate(self, n_vectors: int) -> None:
        """Keep only the first vectors."""
        self.algebra.clear(self._rows[n_vectors : self.n_vectors])
        self.n_vectors = n_vectors

    def whitened(self, rows: Array) -> Array:
        """The same rows if there is no covariance."""
        return self.covariance.whitened(rows, self.algebra) if self.covariance else rows

    def split(self, centred: Array) -> BatchSplit:
        """rest = x - (x Q') Q, for each whitened column x and the basis Q. The `centred` columns are overwritten."""
        centred_ss = self.squares(centred)
        rest = self.whitened(centred)
        coordinates = self._on_host(*self.take_out(rest))
        rest_ss = self.squares(rest)
        # One subtraction leaves rounding error in proportion to the column, and passes on the basis vectors' errors in
        # proportion to the coordinates. Neither error grows unless the rest is small beside the column or the
        # coordinates, so only then is a second subtraction needed.
        on_vectors = coordinates[:, len(self.groups) :]
        if (rest_ss < centred_ss / 100 + np.vecdot(on_vectors, on_vectors)).any():
            coordinates += self._on_host(*self.take_out(rest))
            rest_ss = self.squares(rest)
        return BatchSplit(centred_ss, coordinates, rest, rest_ss)

    def take_out(self, rows: Array) -> tuple[Array, Array]:
        """Subtract what the basis explains, in place. Return the coordinates on the groups, and on the `vectors`."""
        algebra = self.algebra
        vectors = self.vectors
        on_groups = algebra.take_out_groups(rows, self._held_groups)
        on_vectors = algebra.products(rows, vectors)
        if self.n_vectors:
            algebra.subtract(rows, on_vectors, vectors)
        return on_groups, on_vectors

    def squares(self, rows: Array) -> np.ndarray:
        """Each row's sum of squares, on the host."""
        return self.algebra.to_host(self.algebra.grams(rows, 1)).ravel()

    def _on_host(self, on_groups: Array, on_vectors: Array) -> np.ndarray:
        return np.concatenate([self.algebra.to_host(on_groups), self.algebra.to_host(on_vectors)], axis=1)
