"""A least-squares model that grows one column at a time, in float64.

In the shapes below, n is the number of samples. A column of the design is always held as a row of n values.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .algebra import NUMPY, Groups
from .basis import Basis, Whitening
from .saddlepoint import Shape

ALIASED = 1e-8  # a column that keeps less of its centred sum of squares than this, given the model, is not fitted
PERFECT = 1e-14  # a residual sum of squares under this share of the total is rounding error
_ROOM = 64  # vectors that a basis can take before it must be moved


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

    def direction(self) -> np.ndarray:
        """What the first column adds to the model, with the shape (n,)."""
        return self.rest[0]


class FittedColumn(NamedTuple):
    """A column that is ready to enter a fit: x = mean + coordinates @ the basis with `vector` added."""

    mean: float
    coordinates: np.ndarray  # (rank + 1,)
    vector: Callable[[], np.ndarray]  # gives it, with the shape (n,), from wherever it was made
    effect: float  # the vector's product with the residual
    rss: float  # that it leaves
    shape: Callable[[], Shape | None]  # about that of the residual before it and after it, unless the groups' differ

    def direction(self) -> np.ndarray:
        return self.vector()


class DesignColumn(NamedTuple):
    """What a fit keeps of a column."""

    mean: float
    coordinates: np.ndarray  # in the basis as it stood once the column was in
    is_aliased: bool


class LinearFit:
    """An orthonormal basis of the design, and the trait's residual: y = trait_mean + effects @ basis + residual.

    The basis begins with one vector per group of samples. The groups are the levels of one factor, or all the
    samples together if there is only an intercept. In the order of the coefficients, which `summary` reports, the first
    `n_before_groups` of the columns that are added stand between the intercept and that factor.

    With `covariance` the fit is generalised least squares: there is one group, and every column is whitened as it is
    projected.
    """

    def __init__(
        self, trait: np.ndarray, groups: np.ndarray, covariance: Whitening | None = None, n_before_groups: int = 0
    ) -> None:
        """`trait` and `groups` have the shape (n,). The groups are numbered from 0."""
        self.n = len(trait)
        self.covariance = covariance
        self.groups = groups
        self.n_before_groups = n_before_groups
        self._basis = Basis(Groups(groups), covariance, room=_ROOM)
        self._waiting: list[FittedColumn] = []  # they are in the fit, but not yet in its basis or its residual
        self.group_sizes = self._basis.groups.sizes
        self.columns: list[DesignColumn] = []  # every column that was added
        self._leverages = 1 / self.group_sizes[groups]
        self._n_in_leverages = 0  # vectors

        projection = self.project(trait[None])
        self.trait_mean = float(projection.mean[0])
        self.effects = projection.coordinates[0].tolist()  # the centred trait's coordinates in the basis
        self._residual = projection.rest[0]
        self.rss = float(projection.rest_ss[0])
        self.tss = self.rss + float(np.dot(self.effects, self.effects))

    @property
    def basis(self) -> Basis:
        self._take_in_waiting()
        return self._basis

    @property
    def residual(self) -> np.ndarray:
        self._take_in_waiting()
        return self._residual

    @property
    def vectors(self) -> np.ndarray:
        """The basis vectors that follow those of the groups, with the shape (n_vectors, n)."""
        return self.basis.vectors

    @property
    def n_vectors(self) -> int:
        return self._basis.n_vectors + len(self._waiting)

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

    @property
    def deviance(self) -> float:
        return self.n * math.log(max(self.rss, 1e-300) / self.n)

    def drawn(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """The residual of normal errors from each generator, with the shape (generators, n)."""
        rows = np.array([generator.standard_normal(self.n) for generator in generators])
        self.basis.take_out(rows)
        return rows

    def copy(self, room: int = _ROOM) -> Self:
        """A model that can grow without changing this one. Its basis is moved if it gets more vectors than `room`."""
        self._take_in_waiting()
        twin = copy.copy(self)
        twin._basis = self._basis.copy_to(NUMPY, room)
        twin._residual = self._residual.copy()
        twin._waiting = []
        twin.effects = self.effects.copy()
        twin.columns = self.columns.copy()
        return twin

    def without(self, directions: np.ndarray) -> Self:
        """A fit to test columns against, which lacks some directions of this one. It has no coefficients.

        They are orthonormal rows of coordinates, of shape (df, rank), with nothing on the groups.
        """
        n_groups = len(self.group_sizes)
        kept = np.linalg.qr(directions[:, n_groups:].T, mode="complete").Q.T[len(directions) :]
        lost = self.in_samples(directions)
        twin = self.copy(room=0)
        twin._basis.truncate(0)
        twin._basis.new_vectors(len(kept))[:] = kept @ self.vectors
        twin._residual += directions @ self.effects @ lost
        twin._leverages = self.leverages() - np.einsum("ki,ki->i", lost, lost)
        twin._n_in_leverages = len(kept)
        twin.rss = float(_squares(twin._residual))
        twin.effects = [*self.effects[:n_groups], *(kept @ self.effects[n_groups:])]
        twin.columns = []
        return twin

    def waiting_shape(self) -> Shape | None:
        """That of the last `FittedColumn`, if it has one and its vector has not been fetched."""
        return self._waiting[-1].shape() if self._waiting else None

    def leverages(self) -> np.ndarray:
        """The diagonal of the hat matrix Q'Q, with the shape (n,)."""
        new_vectors = self.vectors[self._n_in_leverages :]
        if len(new_vectors):
            self._leverages = self._leverages + np.einsum("ki,ki->i", new_vectors, new_vectors)
            self._n_in_leverages += len(new_vectors)
        return self._leverages

    def in_samples(self, coordinates: np.ndarray) -> np.ndarray:
        """coordinates @ basis, with the shape (rows, n), for coordinates of the shape (rows, rank)."""
        on_groups, on_vectors = np.split(coordinates, [len(self.group_sizes)], axis=1)
        return (on_groups / np.sqrt(self.group_sizes)).take(self.groups, axis=1) + on_vectors @ self.vectors

    def group_contrasts(self) -> np.ndarray:
        """The groups' basis vectors less their means, with the shape (groups, n).

        For a column x, Σ (q'x)² over these and the `vectors` is what the model explains of its centred squares.
        """
        sizes = self.group_sizes[:, None]
        by_group = (np.eye(len(sizes)) - sizes / self.n) / np.sqrt(sizes)
        return by_group.take(self.groups, axis=1)

    def as_weights(self, rows: np.ndarray) -> np.ndarray:
        """Whiten rows of shape (..., n): w = r V^(-1/2), or w = r if the model has no covariance.

        The sum of w with a raw column then equals the sum of r with the whitened column, which is what the model fits.
        """
        return self.covariance.as_weights(rows) if self.covariance else rows

    def shuffled(self, residual: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Permute `residual`, of shape (n,), by each row of `orders`, and subtract what the model explains of it.

        Both `orders` and the result have the shape (permutations, n).
        """
        rows = residual.take(orders)
        self.basis.take_out(rows)
        return rows

    def project(self, columns: np.ndarray) -> ColumnSplit:
        """Orthogonalise `columns`, of shape (columns, n), against the model: rest = x - (x Q') Q.

        Here x is a centred and whitened column, and the rows of Q are the basis.
        """
        mean = columns.sum(axis=1) / self.n
        split = self.basis.split(columns - mean[:, None])
        is_aliased = split.rest_ss <= ALIASED * split.centred_ss
        return ColumnSplit(mean, split.coordinates, split.rest, split.rest_ss, is_aliased)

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
            gain = float(rest @ self.residual) ** 2 / rest_ss
            f[row] = gain / max(self.rss_with(rest, rest_ss), self.rss_floor) * (self.df_resid - 1)
        return f

    def rss_with(self, rest: np.ndarray, rest_ss: float) -> float:
        """The rss that a column would leave, given its rest, of shape (n,), and that rest's squares."""
        slope = float(rest @ self.residual) / rest_ss
        gain = slope * slope * rest_ss
        # As the fit nears perfection, the difference rss - gain would lose its digits.
        return self.rss - gain if gain < self.rss / 2 else float(_squares(self.residual - slope * rest))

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
        if column.aliased[0]:
            self.columns.append(DesignColumn(column.mean[0], column.coordinates[0], is_aliased=True))
            return
        length = np.sqrt(column.rest_ss[0])
        vector = np.divide(column.rest[0], length, out=self.basis.new_vectors(1)[0])
        effect = float(vector @ self._residual)
        self.effects.append(effect)
        self._residual -= effect * vector
        self.rss = float(self._residual @ self._residual)
        self.columns.append(DesignColumn(column.mean[0], np.append(column.coordinates, length), is_aliased=False))

    def add_fitted(self, column: FittedColumn) -> None:
        """Add a column that has been fitted elsewhere. Its vector is fetched only if the fit comes to need it."""
        self._waiting.append(column)
        self.effects.append(column.effect)
        self.rss = column.rss
        self.columns.append(DesignColumn(column.mean, column.coordinates, is_aliased=False))

    def _take_in_waiting(self) -> None:
        for column in self._waiting:
            vector = column.vector()
            self._basis.new_vectors(1)[0] = vector
            self._residual -= column.effect * vector
        self._waiting.clear()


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
