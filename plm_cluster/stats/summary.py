"""Coefficients, standard errors and term tests of a finished model, as R's `summary` and `drop1` give them.

All of it works on coordinates in the model's basis, so the cost does not depend on the number of samples.
"""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from .distributions import f_neg_log10_ps
from .least_squares import ALIASED, LinearFit

_LEAST_WEIGHT = 1e-7  # of an indicator in a dependence among indicators; a smaller one is rounding error


class TermFit(NamedTuple):
    """A term's coefficients (NaN where aliased), and its test given all the other terms."""

    beta: np.ndarray
    se: np.ndarray
    ss: float
    df: int
    f: float
    neg_log10_p: float
    tail_score: float | None = None  # the calibrated -log10 p, if the fit itself gives that

    @property
    def calibrated_score(self) -> float:
        return self.neg_log10_p if self.tail_score is None else self.tail_score


def fit_terms(fit: LinearFit, widths: Sequence[int], first: int = 0) -> list[TermFit]:
    """Test each term given all the others: F = (ss / df) / (rss / df_resid), where ss is what dropping it would cost.

    `widths` counts the columns of each term, beginning with the intercept. Terms before number `first` are skipped.
    """
    coefficients = Coefficients(fit)
    terms = columns_of_terms(widths)[first:]
    ss, df = np.array([coefficients.drop(columns) for columns in terms]).reshape(-1, 2).T
    is_tested = df > 0
    f = np.full(len(terms), np.nan)
    scores = f.copy()
    f[is_tested] = ss[is_tested] / df[is_tested] / coefficients.variance
    scores[is_tested] = f_neg_log10_ps(f[is_tested], df[is_tested], fit.df_resid)
    tests = zip(ss.tolist(), df.astype(int).tolist(), f.tolist(), scores.tolist(), strict=True)
    parts = (slice(columns.start, columns.stop) for columns in terms)
    return [
        TermFit(coefficients.beta[part], coefficients.se[part], *test) for part, test in zip(parts, tests, strict=True)
    ]


def unique_directions(fit: LinearFit, widths: Sequence[int], first: int) -> list[np.ndarray]:
    """For each term from number `first` on, the directions that it adds to all the other terms.

    They are orthonormal rows of coordinates in the model's basis, of shape (the term's df, rank).
    """
    coefficients = Coefficients(fit)
    return [coefficients.lost_directions(columns) for columns in columns_of_terms(widths)[first:]]


def columns_of_terms(widths: Sequence[int]) -> list[range]:
    edges = [0, *itertools.accumulate(widths)]
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]


def sequential_effects(fit: LinearFit) -> np.ndarray:
    """The trait's coordinates in a basis whose first k vectors span the first k fitted columns of `Coefficients`.

    For k that ends within the first factor this need not hold. The shape is (rank,).
    """
    effects = np.array(fit.effects)
    if not fit.n_before_groups:
        return effects
    design = _design_in_order(fit)
    return effects @ np.linalg.qr(design.coordinates[design.is_fitted].T).Q


class _Design(NamedTuple):
    """All columns but the intercept are centred, which keeps a large mean from costing digits."""

    coordinates: np.ndarray  # (columns, rank): in the model's basis
    means: np.ndarray  # (columns,): what was taken from each
    is_fitted: np.ndarray  # (columns,): false if the columns before it explain it


def _design_in_order(fit: LinearFit) -> _Design:
    """In the order of the coefficients, where the groups' factor has its own place among the factors."""
    design = _design_as_fitted(fit)
    if not fit.n_before_groups:
        return design
    n_groups = len(fit.group_sizes)
    end = n_groups + fit.n_before_groups  # of the columns whose order changes
    order = np.r_[0, n_groups:end, 1:n_groups, end : len(design.means)]
    is_fitted = design.is_fitted.copy()
    is_fitted[:end] = True
    is_fitted[_last_of_each(_dependences(design, end)[:, order[:end]])] = False
    return _Design(design.coordinates[order], design.means[order], is_fitted)


def _dependences(design: _Design, end: int) -> np.ndarray:
    """Weights of the columns before `end` that sum them to zero, with a row for each aliased one: (aliased, end)."""
    aliased = np.flatnonzero(~design.is_fitted[:end])
    fitted = np.flatnonzero(design.is_fitted[:end])
    weights = np.zeros((len(aliased), end))
    if len(aliased):
        coordinates = design.coordinates[:, : len(fitted)]
        weights[:, fitted] = np.linalg.solve(coordinates[fitted].T, coordinates[aliased].T).T
        weights[np.arange(len(aliased)), aliased] = -1
    return weights


def _last_of_each(dependences: np.ndarray) -> list[int]:
    """The columns that earlier ones explain. By elimination from the last column, each dependence ends in its own."""
    last_columns = []
    for column in reversed(range(dependences.shape[1])):
        weights = dependences[:, column]
        if np.abs(weights).max(initial=0) > _LEAST_WEIGHT:
            pivot = np.abs(weights).argmax()
            involved = np.flatnonzero(weights)
            # This also empties the pivot's own row.
            dependences[involved] -= np.outer(weights[involved] / weights[pivot], dependences[pivot])
            last_columns.append(column)
    return last_columns


def _design_as_fitted(fit: LinearFit) -> _Design:
    """The intercept, a contrast for each group after the first, and then the columns that were added."""
    roots = np.sqrt(fit.group_sizes)
    n_groups = len(roots)
    group_shares = fit.group_sizes[1:] / fit.n
    means = np.concatenate([[0.0], group_shares, [column.mean for column in fit.columns]])
    design = np.zeros((len(means), fit.rank))
    design[0, :n_groups] = roots
    design[1:n_groups, :n_groups] = np.diag(roots)[1:] - group_shares[:, None] * roots
    for row, column in zip(design[n_groups:], fit.columns, strict=True):
        row[: len(column.coordinates)] = column.coordinates
    is_fitted = np.array([True] * n_groups + [not column.is_aliased for column in fit.columns])
    return _Design(design, means, is_fitted)


class Coefficients:
    """The coefficient and standard error of each column of the design, or NaN where the column is aliased.

    The columns are the intercept and those that were added, with a contrast for each group after the first where the
    fit places those. The coordinates of the fitted ones form a square matrix D. With A = (D')⁻¹, of shape (rank, rank),

        beta = A @ effects,    se[i] = |A[i]| sqrt(rss / df_resid).
    """

    def __init__(self, fit: LinearFit) -> None:
        self._design, means, self.is_fitted = _design_in_order(fit)
        self._aliased = np.flatnonzero(~self.is_fitted).tolist()
        self._effects = np.array(fit.effects)

        fitted = self._design[self.is_fitted]
        lengths = np.linalg.norm(fitted, axis=1, keepdims=True)
        self.inverse = np.zeros_like(self._design)  # A, with a row of zeros for each aliased column
        self.inverse[self.is_fitted] = np.linalg.inv((fitted / lengths).T) / lengths
        self.inverse[0] -= means @ self.inverse  # the intercept is reported for columns that are not centred

        self.variance = max(fit.rss, fit.rss_floor) / fit.df_resid
        self.beta = np.where(self.is_fitted, self.inverse @ self._effects, np.nan)
        self.beta[0] += fit.trait_mean
        self.se = np.where(self.is_fitted, np.linalg.norm(self.inverse, axis=1) * np.sqrt(self.variance), np.nan)
        self._t_squares: list[float] = ((self.beta / self.se) ** 2).tolist()

    def drop(self, columns: range) -> tuple[float, int]:
        """The sum of squares and the degrees of freedom that the model would lose without these columns."""
        is_intercept = columns.start == 0
        if is_intercept or (len(columns) == 1 and not self._aliased):  # then F is the square of t
            return self._t_squares[columns[0]] * self.variance, 1
        lost_effects = self.lost_directions(columns) @ self._effects
        return float(lost_effects @ lost_effects), len(lost_effects)

    def lost_directions(self, columns: Collection[int]) -> np.ndarray:
        """Orthonormal rows, of shape (df, rank), that span what the model would lose without these columns."""
        fitted = [column for column in columns if self.is_fitted[column]]
        if not fitted:
            return self.inverse[:0]
        # These rows of the inverse span what is orthogonal to every other fitted column.
        rows = self.inverse[fitted]
        lost = rows / np.linalg.norm(rows) if len(rows) == 1 else np.linalg.qr(rows.T).Q.T
        # An aliased column of another term can stand in for one of these directions, which is then not lost.
        for other in self._aliased:
            row = self._design[other]
            overlap = lost @ row
            if other not in columns and overlap @ overlap > ALIASED * (row @ row):
                orthogonal_to_overlap = np.linalg.qr(overlap[:, None], mode="complete").Q.T[1:]
                lost = orthogonal_to_overlap @ lost
        return lost
