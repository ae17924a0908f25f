"""GBLUP: y = X b + u + e, where u has the covariance vg K and e has ve I.

K = Z'Z / m, for m markers Z that are centred over all the samples, with a trait or without. With ratio = vg / ve,
V = I + ratio K among the n training samples, and b by generalised least squares,

    weights = V⁻¹ (y - X b),    u = ratio K weights,    the markers' effects = ratio Z weights / m.

A sample's genetic value is its u, and the effects of any loci that are among the fixed effects.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ...stats.least_squares import LinearFit
from ...stats.reml import Components
from ...stats.spectrum import Covariance

_ALIASED = 1e-9  # the share of a column's squares below which the earlier columns are taken to explain it


class Columns(NamedTuple):
    """Every sample's fixed effects, with the intercept first. Among the training samples they are independent."""

    x: np.ndarray  # samples x effects
    loci: np.ndarray  # for each effect, the number of its locus, or -1

    @property
    def of_loci(self) -> np.ndarray:
        """X with zeros for all the effects but those of the loci."""
        return self.x * (self.loci >= 0)


class Solution(NamedTuple):
    variances: Components
    effects: np.ndarray  # b
    effect_variances: np.ndarray
    weights: np.ndarray  # one for each sample that has the trait; 0 if it was held out
    u: np.ndarray  # likewise

    @property
    def ratio(self) -> float:
        return self.variances.vg / self.variances.ve


class Values(NamedTuple):
    """Of every sample. The variances are in units of ve."""

    u: np.ndarray
    variances: np.ndarray  # of u, before any data: ratio K_ii
    error_variances: np.ndarray  # of the predicted genetic value

    def with_unseen(self, variances: np.ndarray) -> "Values":
        """With a further part of each genetic value, of which nothing is known, so that all of it is error."""
        return Values(self.u, self.variances + variances, self.error_variances + variances)


class Solver(Protocol):
    """For the samples that have a trait, whose values are `y`. Its methods are collective."""

    has_trait: np.ndarray  # a flag for every sample

    def predict(self, columns: Columns, y: np.ndarray) -> tuple[Solution, Values]:
        """From all of those."""

    def without(self, is_held_out: np.ndarray, columns: Columns, y: np.ndarray, near: float) -> Solution:
        """With the variances and the effects fitted to the others alone. The ratio is likely to be `near` that."""


class FixedTerms(NamedTuple):
    """Each array has an entry for every sample."""

    factors: list[np.ndarray]  # the codes of the levels, or -1
    covariates: list[np.ndarray]  # NaN where one is missing
    loci: np.ndarray  # loci x samples: centred dosages

    def columns(self, is_training: np.ndarray, loci: np.ndarray) -> Columns:
        """With those `loci`. A missing covariate, or a level that no training sample has, counts as the mean."""
        rows = [np.ones(len(is_training))]
        for codes in self.factors:
            levels = np.unique(codes[is_training])
            is_known = np.isin(codes, levels)
            for level in levels[1:]:
                rows.append(is_known * ((codes == level) - np.mean(codes[is_training] == level)))
        for values in self.covariates:
            if np.ptp(values[is_training]) > 0:
                rows.append(np.nan_to_num(values - values[is_training].mean()) / values[is_training].std())
        numbers = np.append(np.full(len(rows), -1), loci)
        x = np.column_stack([*rows, *self.loci[loci]])
        kept = _first_independent(x[is_training])
        return Columns(x[:, kept], numbers[kept])


def _first_independent(x: np.ndarray) -> list[int]:
    """The columns that the ones before them do not explain, by a Cholesky factor that skips the others."""
    squares = x.T @ x
    factor = np.zeros_like(squares)
    kept = []
    for column, products in enumerate(squares):
        rest = products - factor[:column, column] @ factor[:column]
        if rest[column] > _ALIASED * products[column]:
            factor[column] = rest / np.sqrt(rest[column])
            kept.append(column)
    return kept


def ordinary_fit(x: np.ndarray, y: np.ndarray, covariance: Covariance | None = None) -> LinearFit:
    """Least squares on the rows of some training samples, as REML takes it."""
    fit = LinearFit(y, np.zeros(len(y), np.intp), covariance)
    if x.shape[1] > 1:
        fit.extend(np.ascontiguousarray(x[:, 1:].T))
    return fit


class Gls(NamedTuple):
    """Generalised least squares, from the products [X y]' V⁻¹ [X y]."""

    effects: np.ndarray
    inverse: np.ndarray  # (X'V⁻¹X)⁻¹
    rss: float

    @classmethod
    def of(cls, products: np.ndarray) -> "Gls":
        inverse = np.linalg.inv(products[:-1, :-1])
        effects = inverse @ products[:-1, -1]
        return cls(effects, inverse, float(products[-1, -1] - effects @ products[:-1, -1]))

    def effects_with(self, centre: float) -> np.ndarray:
        """The effects for a trait from which `centre` was taken before the fit. The intercept gets that back."""
        return np.append(self.effects[0] + centre, self.effects[1:])

    @property
    def to_residual(self) -> np.ndarray:
        """This times the rows [X y]' is y - X b."""
        return np.append(-self.effects, 1)
