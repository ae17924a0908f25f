"""Coefficients, standard errors and term tests of a finished model, as R's `summary` and `drop1` give them.

All of it works on coordinates in the model's basis, so the cost does not depend on the number of samples.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .distributions import f_neg_log10_p
from .model import ALIASED, Model


class TermFit(NamedTuple):
    """A term's coefficients (NaN where aliased), and its test given all the other terms."""

    beta: np.ndarray
    se: np.ndarray
    ss: float
    df: int
    f: float
    neg_log10_p: float


def fit_terms(model: Model, widths: Sequence[int], first: int = 0) -> list[TermFit]:
    """`widths` counts the columns of each term, the intercept first. Terms before `first` are passed over."""
    summary, fits = _Summary(model), []
    for start, stop in itertools.pairwise([0, *itertools.accumulate(widths)][first:]):
        beta, se = summary.beta[start:stop], summary.se[start:stop]
        ss, df = summary.drop(range(start, stop)) if start else (float(beta[0] / se[0]) ** 2 * summary.variance, 1)
        f = ss / df / summary.variance if df else np.nan
        fits.append(TermFit(beta, se, ss, df, f, f_neg_log10_p(f, df, model.df_resid) if df else np.nan))
    return fits


def own_directions(model: Model, widths: Sequence[int], first: int) -> list[np.ndarray]:
    """For the same terms, orthonormal rows of coordinates that span what each adds to all the others."""
    summary, edges = _Summary(model), [0, *itertools.accumulate(widths)][first:]
    return [summary.lost(range(start, stop)) for start, stop in itertools.pairwise(edges)]


class _Summary:
    """The design's columns are the intercept, a contrast for each group after the first, and those that were added."""

    def __init__(self, model: Model) -> None:
        roots = np.sqrt(model.group_sizes)
        n_groups = len(roots)
        shares = model.group_sizes[1:] / model.n
        means = np.concatenate([[0.0], shares, *(column.mean for column in model.columns)])
        self._fitted = np.array([True] * n_groups + [not column.aliased[0] for column in model.columns])
        self._aliased = np.flatnonzero(~self._fitted).tolist()

        # A row per design column. All but the intercept are centred, which keeps a large mean from costing digits.
        self._design = np.zeros((len(means), model.rank))
        self._design[0, :n_groups] = roots
        self._design[1:n_groups, :n_groups] = np.diag(roots)[1:] - shares[:, None] * roots
        for row, column in zip(self._design[n_groups:], model.columns, strict=True):
            row[: column.coordinates.shape[1]] = column.coordinates[0]
        self._effects = np.array(model.effects)

        lengths = np.linalg.norm(self._design[self._fitted], axis=1, keepdims=True)
        self._inverse = np.zeros_like(self._design)  # each coefficient as a function of the trait's coordinates
        self._inverse[self._fitted] = np.linalg.inv((self._design[self._fitted] / lengths).T) / lengths
        self._inverse[0] -= means @ self._inverse
        self.variance = max(model.rss, model.rss_floor) / model.df_resid
        self.beta = np.where(self._fitted, self._inverse @ self._effects, np.nan)
        self.beta[0] += model.trait_mean
        self.se = np.where(self._fitted, np.linalg.norm(self._inverse, axis=1) * np.sqrt(self.variance), np.nan)

    def drop(self, columns: range) -> tuple[float, int]:
        """The sum of squares and the degrees of freedom that the model would lose without these columns."""
        along = self.lost(columns) @ self._effects
        return float(along @ along), len(along)

    def lost(self, columns: range) -> np.ndarray:
        inside = [column for column in columns if self._fitted[column]]
        if not inside:
            return self._inverse[:0]
        # These rows of the inverse span what is orthogonal to every other fitted column.
        rows = self._inverse[inside]
        lost = rows / np.linalg.norm(rows) if len(rows) == 1 else np.linalg.qr(rows.T)[0].T
        # A column that was aliased can stand in for some of it.
        for other in self._aliased:
            row = self._design[other]
            along = lost @ row
            if other not in columns and along @ along > ALIASED * (row @ row):
                lost = np.linalg.qr(along[:, None], mode="complete")[0].T[1:] @ lost
        return lost
