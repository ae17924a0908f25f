"""A least-squares model that grows one column at a time, in float64."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

ALIASED = 1e-8  # a column that keeps less of its centred sum of squares than this, given the model, is not fitted
PERFECT = 1e-14  # a residual sum of squares under this share of the total is rounding error


@dataclass(frozen=True)
class Projection:
    """Columns split into the part that the model explains and the rest. Each array has a row per column."""

    mean: np.ndarray
    coordinates: np.ndarray  # of the centred column, in the model's basis
    rest: np.ndarray
    rest_ss: np.ndarray
    aliased: np.ndarray

    def __getitem__(self, row: int) -> "Projection":
        return self if len(self.rest) == 1 else Projection(*(array[[row]] for array in vars(self).values()))


class Mixing(NamedTuple):
    """The samples' covariance, up to a factor: the identity, plus `excess` along some orthonormal centred `vectors`."""

    vectors: np.ndarray
    excess: np.ndarray

    def power(self, rows: np.ndarray, exponent: float) -> np.ndarray:
        """Rows times a power of the covariance. -1/2 makes them uncorrelated."""
        return rows + (rows @ self.vectors.T * ((1 + self.excess) ** exponent - 1)) @ self.vectors


class Model:
    """An orthonormal basis of the design, and the trait's residual.

    The basis begins with one vector per group of samples: the levels of the first factor, or everyone for an intercept
    alone. Those are never formed, since taking out group means does their work in one sweep however many there are.

    With `mixing` it is generalised least squares: there is one group, and every column is whitened as it is projected.
    """

    def __init__(self, trait: np.ndarray, groups: np.ndarray, mixing: Mixing | None = None) -> None:
        self.n, self.mixing = len(trait), mixing
        self.groups = groups
        self.group_sizes = np.bincount(groups)
        self._group_roots, self._group_starts = np.sqrt(self.group_sizes), self.group_sizes.cumsum() - self.group_sizes
        self._by_group = slice(None) if (np.diff(groups) >= 0).all() else np.argsort(groups, kind="stable")
        self._vectors = np.empty((128, self.n))
        self.n_vectors = 0
        self.columns: list[Projection] = []  # all that were added, the aliased too, without their `rest`

        split = self.project(trait[None])
        self.trait_mean = float(split.mean[0])
        self.effects = split.coordinates[0].tolist()  # the centred trait's coordinates
        self.residual = split.rest[0]
        self.rss = float(split.rest_ss[0])
        self.tss = self.rss + float(np.dot(self.effects, self.effects))

    @property
    def vectors(self) -> np.ndarray:
        """The basis after the groups, as rows."""
        return self._vectors[: self.n_vectors]

    @property
    def rank(self) -> int:
        return len(self.group_sizes) + self.n_vectors

    @property
    def df_resid(self) -> int:
        return self.n - self.rank

    @property
    def rss_floor(self) -> float:
        return PERFECT * self.tss

    @property
    def is_perfect(self) -> bool:
        return self.rss <= self.rss_floor

    def copy(self) -> "Model":
        """A model that can grow without changing this one."""
        twin = copy.copy(self)
        twin._vectors = np.empty_like(self._vectors)
        twin.vectors[:] = self.vectors
        twin.residual, twin.effects, twin.columns = self.residual.copy(), self.effects[:], self.columns[:]
        return twin

    def contrasts(self, start: int, out: np.ndarray) -> None:
        """Fill the rows of `out` with the basis vectors from `start` on, each less its mean, and then the residual.

        The squares of a column's sums over these vectors add up to what the model explains of its centred squares.
        """
        sizes = self.group_sizes
        for place, row in enumerate(out, start):
            if place < len(sizes):
                by_group = (np.arange(len(sizes)) == place) - sizes[place] / self.n
                (by_group / np.sqrt(sizes[place])).take(self.groups, out=row, mode="clip")
            else:
                row[:] = self._vectors[place - len(sizes)] if place < self.rank else self.residual

    def as_weights(self, rows: np.ndarray) -> np.ndarray:
        """Weights whose sums with a column are those of these rows with it as the model sees it."""
        return self.mixing.power(rows, -0.5) if self.mixing else rows

    def shuffled(self, residual: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """What the model leaves of a residual, in each of some orders."""
        rows = residual.take(orders)
        self._take_out(rows)
        return rows

    def project(self, columns: np.ndarray) -> Projection:
        """Orthogonalise columns, given as rows, against the model."""
        mean = columns.sum(axis=1) / self.n
        rest = columns - mean[:, None]
        centred_ss = _squares(rest)
        rest = self.as_weights(rest)
        coordinates = self._take_out(rest)
        rest_ss = _squares(rest)
        # Once leaves rounding error in proportion to the column, and passes on that of the vectors in proportion to
        # their coordinates. Neither grows unless the rest is small beside them.
        if (rest_ss < centred_ss / 100 + _squares(coordinates[:, len(self.group_sizes) :])).any():
            coordinates += self._take_out(rest)
            rest_ss = _squares(rest)
        return Projection(mean, coordinates, rest, rest_ss, rest_ss <= ALIASED * centred_ss)

    def _take_out(self, rows: np.ndarray) -> np.ndarray:
        """Subtract what the basis explains of some rows, and give its coordinates."""
        n_groups = len(self.group_sizes)
        coordinates = np.empty((len(rows), self.rank))
        group_means = np.add.reduceat(rows[:, self._by_group], self._group_starts, axis=1) / self.group_sizes
        rows -= group_means if n_groups == 1 else group_means.take(self.groups, axis=1, mode="clip")
        coordinates[:, :n_groups] = group_means * self._group_roots
        if not self.n_vectors:
            return coordinates
        along = np.dot(rows, self.vectors.T)
        rows -= np.dot(along, self.vectors)
        coordinates[:, n_groups:] = along
        return coordinates

    def gain(self, rest: np.ndarray) -> float:
        """How far a projected column would lower the rss."""
        return float(rest @ self.residual) ** 2 / float(rest @ rest)

    def f_values(self, split: Projection) -> np.ndarray:
        """The F of adding each column alone; -1 for an aliased one."""
        f = np.full(len(split.rest), -1.0)
        for row in np.flatnonzero(~split.aliased):
            rest, ss = split.rest[row], float(split.rest_ss[row])
            slope = float(rest @ self.residual) / ss
            gain = slope * slope * ss
            # As the fit nears perfection, the difference would lose its digits.
            rss = self.rss - gain if gain < self.rss / 2 else _squares(self.residual - slope * rest)
            f[row] = gain / max(rss, self.rss_floor) * (self.df_resid - 1)
        return f

    def extend(self, columns: np.ndarray) -> None:
        """Add some columns in turn. They meet the basis together, unless those before one explain much of it."""
        split, first, limits = self.project(columns), self.n_vectors, aliasing_limits(columns)
        for row in range(len(columns)):
            column, new = split[row], self.vectors[first:]
            if _squares(along := column.rest @ new.T) > column.rest_ss / 2:
                column = self.project(columns[row : row + 1])
            elif len(new):
                ss = _squares(rest := column.rest - along @ new)
                column = Projection(column.mean, np.hstack([column.coordinates, along]), rest, ss, ss <= limits[row])
            self.add(column)

    def add(self, column: Projection) -> None:
        """Add one column, as projected on the model as it now stands. An aliased one costs no degree of freedom."""
        coordinates = column.coordinates
        if not column.aliased[0]:
            if self.n_vectors == len(self._vectors):
                self._vectors = np.concatenate([self._vectors, np.empty_like(self._vectors)])
            length = np.sqrt(column.rest_ss[0])
            vector = np.divide(column.rest[0], length, out=self._vectors[self.n_vectors])
            self.n_vectors += 1
            self.effects.append(float(vector @ self.residual))
            self.residual -= self.effects[-1] * vector
            self.rss = float(self.residual @ self.residual)
            coordinates = np.concatenate((coordinates, [[length]]), axis=1)
        self.columns.append(Projection(column.mean, coordinates, np.empty((1, 0)), column.rest_ss, column.aliased))


def aliasing_limits(columns: np.ndarray) -> np.ndarray:
    return ALIASED * _squares(columns - columns.mean(axis=1, keepdims=True))


def unexplained(target: np.ndarray, rows: np.ndarray, limits: np.ndarray) -> tuple[float, int]:
    """The squares that some rows leave of a target, and how many were fitted: those that kept more than their limit."""
    basis, rank = np.empty_like(rows), 0
    for row, limit in zip(rows, limits, strict=True):
        for _ in range(2):
            row = row - basis[:rank] @ row @ basis[:rank]
        if (ss := row @ row) > limit > 0:
            basis[rank], rank = row / np.sqrt(ss), rank + 1
    return float(_squares(target - basis[:rank] @ target @ basis[:rank])), rank


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows)
