"""A least-squares model that grows one column at a time, in float64.

In the shapes below, n is the number of samples. A column of the design is always held as a row of n values.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

ALIASED = 1e-8  # a column that keeps less of its centred sum of squares than this, given the model, is not fitted
PERFECT = 1e-14  # a residual sum of squares under this share of the total is rounding error


@dataclass(frozen=True)
class ColumnSplit:
    """Columns split into the part that a model explains and the rest: x = mean + coordinates @ basis + rest."""

    mean: np.ndarray  # (columns,)
    coordinates: np.ndarray  # (columns, rank): the centred columns in the model's basis
    rest: np.ndarray  # (columns, n): what is orthogonal to the model
    rest_ss: np.ndarray  # (columns,): the sum of squares of each rest
    aliased: np.ndarray  # (columns,): whether the rest is too small to be fitted

    def __getitem__(self, row: int) -> "ColumnSplit":
        """The projection of one of the columns. Its arrays keep a first axis, of length one."""
        if len(self.rest) == 1:
            return self
        return ColumnSplit(*(array[[row]] for array in vars(self).values()))


class Covariance(NamedTuple):
    """The samples' covariance in a mixed model, up to a factor: V = I + U' diag(excess) U."""

    vectors: np.ndarray  # U, (k, n): orthonormal rows, each of which sums to zero
    excess: np.ndarray  # (k,): how far the variance along each vector exceeds 1

    def power(self, rows: np.ndarray, exponent: float) -> np.ndarray:
        """rows @ V^exponent, for `rows` of shape (..., n). The exponent -1/2 whitens them.

        V^exponent = I + U' diag((1 + excess)^exponent - 1) U, so no n x n matrix is formed.
        """
        stretch = (1 + self.excess) ** exponent - 1
        return rows + (rows @ self.vectors.T * stretch) @ self.vectors


class LinearFit:
    """An orthonormal basis of the design, and the trait's residual: y = trait_mean + effects @ basis + residual.

    The basis begins with one vector per group of samples. The groups are the levels of the first factor, or all the
    samples together if there is only an intercept. These vectors are never formed, because subtracting group means does
    their work in one sweep, however many groups there are.

    With `covariance` the fit is generalised least squares: there is one group, and every column is whitened as it is
    projected.
    """

    def __init__(self, trait: np.ndarray, groups: np.ndarray, covariance: Covariance | None = None) -> None:
        """`trait` and `groups` have the shape (n,). The groups are numbered from 0."""
        self.n = len(trait)
        self.covariance = covariance
        self.groups = groups
        self.group_sizes = np.bincount(groups)
        self._group_roots = np.sqrt(self.group_sizes)
        self._group_starts = self.group_sizes.cumsum() - self.group_sizes
        is_sorted = (np.diff(groups) >= 0).all()
        self._by_group = slice(None) if is_sorted else np.argsort(groups, kind="stable")
        self._vectors = np.empty((128, self.n))  # the first `n_vectors` rows are in use, and the rest are room to grow
        self.n_vectors = 0
        self.columns: list[ColumnSplit] = []  # every column that was added, aliased or not, without its `rest`

        projection = self.project(trait[None])
        self.trait_mean = float(projection.mean[0])
        self.effects = projection.coordinates[0].tolist()  # the centred trait's coordinates in the basis
        self.residual = projection.rest[0]
        self.rss = float(projection.rest_ss[0])
        self.tss = self.rss + float(np.dot(self.effects, self.effects))

    @property
    def vectors(self) -> np.ndarray:
        """The basis vectors that follow those of the groups, with the shape (n_vectors, n)."""
        return self._vectors[: self.n_vectors]

    @property
    def rank(self) -> int:
        return len(self.group_sizes) + self.n_vectors

    @property
    def df_resid(self) -> int:
        return self.n - self.rank

    @property
    def rss_floor(self) -> float:
        """The residual sum of squares at or below which the fit is taken as perfect."""
        return PERFECT * self.tss

    @property
    def is_perfect(self) -> bool:
        return self.rss <= self.rss_floor

    def copy(self) -> "LinearFit":
        """A model that can grow without changing this one."""
        twin = copy.copy(self)
        twin._vectors = np.empty_like(self._vectors)
        twin.vectors[:] = self.vectors
        twin.residual = self.residual.copy()
        twin.effects = self.effects.copy()
        twin.columns = self.columns.copy()
        return twin

    def contrasts(self, start: int, out: np.ndarray) -> None:
        """Fill `out`, of shape (rows, n), with the centred basis vectors from number `start` on, and then the residual.

        For a column x, the sum of (q'x)² over all these vectors q is what the model explains of x's centred squares.
        """
        sizes = self.group_sizes
        n_groups = len(sizes)
        for place, row in enumerate(out, start):
            if place < n_groups:
                centred_indicator = (np.arange(n_groups) == place) - sizes[place] / self.n
                value_by_group = centred_indicator / np.sqrt(sizes[place])
                value_by_group.take(self.groups, out=row, mode="clip")
            elif place < self.rank:
                row[:] = self._vectors[place - n_groups]
            else:
                row[:] = self.residual

    def as_weights(self, rows: np.ndarray) -> np.ndarray:
        """Whiten rows of shape (..., n): w = r V^(-1/2), or w = r if the model has no covariance.

        The sum of w with a raw column then equals the sum of r with the whitened column, which is what the model fits.
        """
        return self.covariance.power(rows, -0.5) if self.covariance else rows

    def shuffled(self, residual: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Permute `residual`, of shape (n,), by each row of `orders`, and subtract what the model explains of it.

        Both `orders` and the result have the shape (permutations, n).
        """
        rows = residual.take(orders)
        self._take_out(rows)
        return rows

    def project(self, columns: np.ndarray) -> ColumnSplit:
        """Orthogonalise `columns`, of shape (columns, n), against the model: rest = x - (x Q') Q.

        Here x is a centred and whitened column, and the rows of Q are the basis.
        """
        mean = columns.sum(axis=1) / self.n
        rest = columns - mean[:, None]
        centred_ss = _squares(rest)
        rest = self.as_weights(rest)
        coordinates = self._take_out(rest)
        rest_ss = _squares(rest)
        # One subtraction leaves rounding error in proportion to the column, and passes on the basis vectors' errors in
        # proportion to the coordinates. Neither error grows unless the rest is small beside the column or the
        # coordinates, so only then is a second subtraction needed.
        vector_coordinates = coordinates[:, len(self.group_sizes) :]
        if (rest_ss < centred_ss / 100 + _squares(vector_coordinates)).any():
            coordinates += self._take_out(rest)
            rest_ss = _squares(rest)
        return ColumnSplit(mean, coordinates, rest, rest_ss, aliased=rest_ss <= ALIASED * centred_ss)

    def _take_out(self, rows: np.ndarray) -> np.ndarray:
        """Subtract from `rows`, in place, what the basis explains. Return their coordinates, of shape (rows, rank)."""
        n_groups = len(self.group_sizes)
        coordinates = np.empty((len(rows), self.rank))
        group_means = np.add.reduceat(rows[:, self._by_group], self._group_starts, axis=1) / self.group_sizes
        if n_groups == 1:
            rows -= group_means
        else:
            rows -= group_means.take(self.groups, axis=1, mode="clip")
        coordinates[:, :n_groups] = group_means * self._group_roots
        if not self.n_vectors:
            return coordinates
        vector_coordinates = np.dot(rows, self.vectors.T)
        rows -= np.dot(vector_coordinates, self.vectors)
        coordinates[:, n_groups:] = vector_coordinates
        return coordinates

    def gain(self, rest: np.ndarray) -> float:
        """How far a column would lower the rss: (x'r)² / x'x, for its rest x, of shape (n,), and the residual r."""
        return float(rest @ self.residual) ** 2 / float(rest @ rest)

    def f_values(self, split: ColumnSplit) -> np.ndarray:
        """The F of adding each projected column alone, or -1 for an aliased column. The shape is (columns,).

        F = gain / (rss - gain) * (df_resid - 1).
        """
        f = np.full(len(split.rest), -1.0)
        for row in np.flatnonzero(~split.aliased):
            rest = split.rest[row]
            rest_ss = float(split.rest_ss[row])
            slope = float(rest @ self.residual) / rest_ss
            gain = slope * slope * rest_ss
            # As the fit nears perfection, the difference rss - gain would lose its digits.
            new_rss = self.rss - gain if gain < self.rss / 2 else _squares(self.residual - slope * rest)
            f[row] = gain / max(new_rss, self.rss_floor) * (self.df_resid - 1)
        return f

    def extend(self, columns: np.ndarray) -> None:
        """Add `columns`, of shape (columns, n), in turn.

        All are projected on the old basis together, and each then on the vectors that the earlier ones have added. If
        those vectors explain over half of a column's rest, the column is projected afresh.
        """
        projections = self.project(columns)
        n_old_vectors = self.n_vectors
        limits = aliasing_limits(columns)
        for row in range(len(columns)):
            column = projections[row]
            new_vectors = self.vectors[n_old_vectors:]
            new_coordinates = column.rest @ new_vectors.T
            if _squares(new_coordinates) > column.rest_ss / 2:
                column = self.project(columns[row : row + 1])
            elif len(new_vectors):
                coordinates = np.hstack([column.coordinates, new_coordinates])
                rest = column.rest - new_coordinates @ new_vectors
                rest_ss = _squares(rest)
                column = ColumnSplit(column.mean, coordinates, rest, rest_ss, aliased=rest_ss <= limits[row])
            self.add(column)

    def add(self, column: ColumnSplit) -> None:
        """Add one column, as projected on the model as it now stands. An aliased column costs no degree of freedom.

        The new basis vector is q = rest / |rest|. Its effect is q'r, and the residual r becomes r - (q'r) q.
        """
        coordinates = column.coordinates
        if not column.aliased[0]:
            if self.n_vectors == len(self._vectors):
                self._vectors = np.concatenate([self._vectors, np.empty_like(self._vectors)])
            length = np.sqrt(column.rest_ss[0])
            vector = np.divide(column.rest[0], length, out=self._vectors[self.n_vectors])
            self.n_vectors += 1
            effect = float(vector @ self.residual)
            self.effects.append(effect)
            self.residual -= effect * vector
            self.rss = float(self.residual @ self.residual)
            coordinates = np.concatenate((coordinates, [[length]]), axis=1)
        self.columns.append(ColumnSplit(column.mean, coordinates, np.empty((1, 0)), column.rest_ss, column.aliased))


def aliasing_limits(columns: np.ndarray) -> np.ndarray:
    """For each row of `columns`, of shape (columns, n), the rest's sum of squares at or below which it is aliased."""
    return ALIASED * _squares(columns - columns.mean(axis=1, keepdims=True))


def unexplained(target: np.ndarray, rows: np.ndarray, limits: np.ndarray) -> tuple[float, int]:
    """Regress `target`, of shape (n,), on `rows`, of shape (k, n). Return the rss and the number of rows fitted.

    A row is fitted only if, given the rows before it, it keeps a sum of squares above its entry in `limits`.
    """
    basis = np.empty_like(rows)
    rank = 0
    for row, limit in zip(rows, limits, strict=True):
        for _ in range(2):  # the second subtraction removes the rounding error of the first
            row = row - basis[:rank] @ row @ basis[:rank]
        rest_ss = row @ row
        if rest_ss > limit > 0:
            basis[rank] = row / np.sqrt(rest_ss)
            rank += 1
    residual = target - basis[:rank] @ target @ basis[:rank]
    return float(_squares(residual)), rank


def _squares(rows: np.ndarray) -> np.ndarray:
    """The sum of squares of each row."""
    return np.vecdot(rows, rows)
