"""The sums of any columns given a fit: X'PX and X'Py, where P takes out the fit's terms and allows for its covariance.

Intervals and fine-mapping need nothing else of a model. A column is a row of n values, in the memory of an `Algebra`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..stats.algebra import Algebra, Array
from ..stats.distributions import f_neg_log10_ps
from ..stats.least_squares import ALIASED, PERFECT, LinearFit
from ..stats.summary import Coefficients

if TYPE_CHECKING:
    from ..stats.logistic_fit import LogisticFit


class Gains(NamedTuple):
    """For each run of columns X that is tested together: y'PX (X'PX)⁻ X'Py, and its degrees of freedom."""

    values: np.ndarray
    df: np.ndarray


class Adjusted(NamedTuple):
    """Some columns X, with X'PX = left @ right'."""

    algebra: Algebra
    left: Array
    right: Array
    with_trait: np.ndarray  # X'Py
    centred_ss: np.ndarray  # of each column as it was given

    def squares(self) -> np.ndarray:
        """The diagonal of X'PX, with 0 for a column that the fit explains."""
        squares = self.algebra.to_host(self.algebra.paired_products(self.left, self.right))
        return np.where(squares > ALIASED * self.centred_ss, squares, 0.0)

    def times(self, coefficients: np.ndarray) -> Array:
        """X'PX b, of the shape (columns, 1). It stays on the back end, so the host need not wait for it."""
        algebra = self.algebra
        combined = algebra.matrix_product(algebra.to_backend(coefficients[None].copy()), self.right)
        return algebra.products(self.left, combined)

    def among(self, columns: np.ndarray) -> np.ndarray:
        """X'PX for a few of the columns."""
        algebra = self.algebra
        places = algebra.to_backend(columns.astype(np.int64))
        return algebra.to_host(algebra.products(algebra.take(self.left, places), algebra.take(self.right, places)))

    def gains(self, width: int) -> Gains:
        """Of each run of `width` columns."""
        if width == 1:
            return _gains_of_orthogonal(self.squares()[:, None], self.with_trait[:, None])
        shape = len(self.with_trait) // width, width, -1
        left = self.algebra.to_host(self.left).reshape(shape)
        right = self.algebra.to_host(self.right).reshape(shape)
        return _gains_of_runs(left @ right.mT, self.with_trait.reshape(-1, width), self.centred_ss.reshape(-1, width))


def _gains_of_runs(products: np.ndarray, with_trait: np.ndarray, centred_ss: np.ndarray) -> Gains:
    """From each run's X'PX (runs, width, width), and from X'Py and the columns' centred squares (runs, width)."""
    squares, vectors = np.linalg.eigh(products)
    squares[squares <= ALIASED * centred_ss.max(axis=1, keepdims=True)] = 0
    return _gains_of_orthogonal(squares, (with_trait[:, None] @ vectors)[:, 0])


def _gains_of_orthogonal(squares: np.ndarray, with_trait: np.ndarray) -> Gains:
    """For runs whose X'PX is diagonal. Both arrays are (runs, width), and a square of 0 has no degree of freedom."""
    gains = np.divide(with_trait**2, squares, out=np.zeros(squares.shape), where=squares > 0)
    return Gains(gains.sum(axis=1), np.count_nonzero(squares, axis=1))


class Adjuster(ABC):
    """`rss` is y'Py, with `df` degrees of freedom. Where those are infinite, `rss` is the errors' known variance."""

    rss: float
    df: float

    @abstractmethod
    def __call__(self, centred: Array) -> Adjusted:
        """The columns must each sum to zero, and are overwritten. It is collective if the model's fits are."""

    @abstractmethod
    def weights(self) -> np.ndarray:
        """Py, whose product with a raw column is its entry of X'Py."""

    def gains(self, centred: Array, width: int) -> Gains:
        """Of markers that each have `width` columns, which are given as they are for a call."""
        return self(centred).gains(width)

    def scores(self, of_runs: Gains) -> np.ndarray:
        """The nominal -log10 p of each run of columns, or NaN for one that has no test."""
        has_test = (of_runs.df > 0) & (of_runs.df < self.df)
        gains = of_runs.values[has_test]
        df = of_runs.df[has_test]
        scores = np.full(len(has_test), np.nan)
        if math.isinf(self.df):
            scores[has_test] = f_neg_log10_ps(gains / df / self.rss, df, math.inf)
        else:
            variances = np.maximum(self.rss - gains, PERFECT * self.rss) / (self.df - df)
            scores[has_test] = f_neg_log10_ps(gains / df / variances, df, self.df - df)
        return scores


class LinearAdjuster(Adjuster):
    """For a fit less some of its columns, which are numbered as its coefficients are.

    No model is fitted again. A column's parts in the directions (df, n) that those columns added are given back to it,
    once the whole fit has been taken out.
    """

    def __init__(self, fit: LinearFit, dropped: Collection[int], algebra: Algebra) -> None:
        self._fit = fit
        self._algebra = algebra
        self._basis = fit.basis.copy_to(algebra, room=0)
        coordinates = Coefficients(fit).lost_directions(dropped) if dropped else np.empty((0, fit.rank))
        directions = fit.in_samples(coordinates)
        self._directions = algebra.to_backend(directions)
        self._opposites = algebra.to_backend(-directions)
        self._residual = fit.residual + coordinates @ fit.effects @ directions
        self._held_residual = algebra.to_backend(self._residual[None])
        self.rss = max(float(self._residual @ self._residual), fit.rss_floor)
        self.df = fit.df_resid + len(directions)

    def __call__(self, centred: Array) -> Adjusted:
        """One subtraction of the fit is exact enough, since these columns do not join its basis."""
        algebra = self._algebra
        centred_ss = self._basis.squares(centred)
        rows = self._basis.whitened(centred)
        given_back = algebra.products(rows, self._directions)
        self._basis.take_out(rows)
        if len(self._directions):
            algebra.subtract(rows, given_back, self._opposites)
        with_trait = algebra.to_host(algebra.products(rows, self._held_residual)).ravel()
        return Adjusted(algebra, rows, rows, with_trait, centred_ss)

    def weights(self) -> np.ndarray:
        return self._fit.as_weights(self._residual.copy())


class NestedAdjuster(LinearAdjuster):
    """For markers that have a column in each of the fit's groups, which are families.

    Less the families' means, a column is 0 outside its own family, so its products need only that family's samples.
    With the fit's other vectors Q and the directions D that are given back:

        X'PX = X'X - (X'Q)(X'Q)' + (X'D)(X'D)'
    """

    def __init__(self, fit: LinearFit, dropped: Collection[int], algebra: Algebra) -> None:
        super().__init__(fit, dropped, algebra)
        self._families = [np.flatnonzero(fit.groups == family) for family in range(len(fit.group_sizes))]
        stacked = fit.vectors, algebra.to_host(self._directions), self._residual[None]
        self._rows_of_families = [np.vstack([rows[:, samples] for rows in stacked]) for samples in self._families]

    def gains(self, centred: Array, width: int) -> Gains:
        columns = self._algebra.to_host(centred).reshape(-1, width, self._fit.n)  # markers x families x samples
        squares = np.empty((len(columns), width))
        sums = np.empty((len(columns), width, len(self._rows_of_families[0])))
        for family, samples in enumerate(self._families):
            within = columns[:, family, samples]
            within -= within.mean(axis=1, keepdims=True)
            squares[:, family] = np.vecdot(within, within)
            sums[:, family] = within @ self._rows_of_families[family].T
        with_vectors = sums[:, :, : self._fit.n_vectors]
        with_directions = sums[:, :, self._fit.n_vectors : -1]
        products = squares[:, :, None] * np.eye(width)
        products -= with_vectors @ with_vectors.mT
        products += with_directions @ with_directions.mT
        return _gains_of_runs(products, sums[:, :, -1], np.vecdot(columns, columns))


class StatusAdjuster(Adjuster):
    """By the score test, with the weights of the fit as it is."""

    df = math.inf

    def __init__(self, fit: "LogisticFit", algebra: Algebra) -> None:
        self._fit = fit
        self._algebra = algebra
        self.rss = 1.0 if fit.genetic else fit.working.dispersion

    def __call__(self, centred: Array) -> Adjusted:
        algebra = self._algebra
        fit = self._fit
        rows = algebra.to_host(centred)
        weigh = partial(fit.precision_times, rows)
        precise = fit.genetic.kinship.led(weigh) if fit.genetic else weigh()
        return Adjusted(algebra, centred, algebra.to_backend(precise), rows @ fit.residual, np.vecdot(rows, rows))

    def weights(self) -> np.ndarray:
        return self._fit.residual
