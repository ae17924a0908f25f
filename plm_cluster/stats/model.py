"""A least-squares model that grows one column at a time. Every reported number comes from here, in float64."""

from dataclasses import dataclass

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
        return Projection(*(array[row : row + 1].copy() for array in vars(self).values()))


class Model:
    """An orthonormal basis of the design, and the trait's residual.

    The basis begins with one vector per group of samples: the levels of the first factor, or everyone for an intercept
    alone. Those are never formed, since taking out group means does their work in one sweep however many there are.
    """

    def __init__(self, trait: np.ndarray, groups: np.ndarray) -> None:
        self.n = len(trait)
        self.groups = groups
        self.group_sizes = np.bincount(groups)
        self._vectors = np.empty((64, self.n))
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

    def basis(self, start: int, stop: int) -> np.ndarray:
        """Some of the basis vectors, as rows."""
        n_groups = len(self.group_sizes)
        levels = np.arange(start, min(stop, n_groups))[:, None]
        indicators = (self.groups == levels) / np.sqrt(self.group_sizes[levels])
        return np.concatenate([indicators, self.vectors[max(start - n_groups, 0) : max(stop - n_groups, 0)]])

    def project(self, columns: np.ndarray) -> Projection:
        """Orthogonalise columns (given as rows) against the model; twice, since once leaves error in a small rest."""
        mean = columns.mean(axis=1)
        rest = columns - mean[:, None]
        drift = rest.mean(axis=1)  # what rounding left of a large mean
        rest -= drift[:, None]
        centred_ss = _squares(rest)
        n_groups, sizes = len(self.group_sizes), self.group_sizes
        coordinates = np.zeros((len(rest), self.rank))
        for _ in range(2):
            for row, found in zip(rest, coordinates, strict=True):
                group_means = np.bincount(self.groups, row) / sizes
                row -= group_means.take(self.groups)
                found[:n_groups] += group_means * np.sqrt(sizes)
            along = rest @ self.vectors.T
            rest -= along @ self.vectors
            coordinates[:, n_groups:] += along
        rest_ss = _squares(rest)
        constant = (columns == columns[:, :1]).all(axis=1)
        return Projection(mean + drift, coordinates, rest, rest_ss, constant | (rest_ss < ALIASED * centred_ss))

    def f_values(self, split: Projection) -> np.ndarray:
        """The F of adding each column alone; -1 for an aliased one."""
        ss = np.where(split.aliased, 1.0, split.rest_ss)
        slope = split.rest @ self.residual / ss
        # The new rss is summed afresh, because rss - gain loses its digits as the fit nears perfection.
        rss = np.maximum(_squares(self.residual - slope[:, None] * split.rest), self.rss_floor)
        return np.where(split.aliased, -1.0, slope * slope * ss / rss * (self.df_resid - 1))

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
            self.residual = self.residual - self.effects[-1] * vector
            self.rss = float(self.residual @ self.residual)
            coordinates = np.append(coordinates, [[length]], axis=1)
        self.columns.append(Projection(column.mean, coordinates, np.empty((1, 0)), column.rest_ss, column.aliased))


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows)
