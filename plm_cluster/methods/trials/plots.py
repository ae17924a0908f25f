"""One trait's plots, and the columns of their fixed effects."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ...errors import InputError
from ...models.design import Factor

MAX_COLUMNS = 5000
_ALIASED = 1e-9  # the share of a column's squares below which the other columns are taken to explain it


class TrialCells(NamedTuple):
    """The plots of one line in one environment are a cell. With no environments, a cell is a line."""

    of_plot: np.ndarray
    lines: np.ndarray  # of each cell
    environments: np.ndarray
    sizes: np.ndarray


@dataclass(frozen=True)
class Plots:
    """The arrays have an entry for each plot. Every line and every level has a plot."""

    trait: str
    rows: np.ndarray  # each plot's place in the field book
    values: np.ndarray
    lines: Factor
    factors: dict[str, Factor]
    covariates: dict[str, np.ndarray]
    environment: str | None = None  # the factor with which the lines may interact

    @property
    def n_lines(self) -> int:
        return len(self.lines.levels)

    @cached_property
    def cells(self) -> TrialCells:
        environments = self.factors[self.environment].codes if self.environment else np.zeros_like(self.lines.codes)
        n_environments = environments.max() + 1
        keys = self.lines.codes * n_environments + environments
        cell_keys, of_plot, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        return TrialCells(of_plot, cell_keys // n_environments, cell_keys % n_environments, sizes)

    @property
    def shows_interaction(self) -> bool:
        """Whether line x environment can be told from both the lines and the plots' errors."""
        return self.n_lines < len(self.cells.sizes) < len(self.values)

    @cached_property
    def finest_factors(self) -> list[str]:
        """The factors within which no other is nested. Their levels explain all that the others' do."""
        finest: list[str] = []
        for name in sorted(self.factors, key=lambda name: -len(self.factors[name].levels)):
            if not any(is_nested(self.factors[finer], self.factors[name]) for finer in finest):
                finest.append(name)
        return finest


class FixedEffects(NamedTuple):
    """`columns` is plots x effects. It has full rank, and its first column is the intercept."""

    columns: sparse.csr_array
    average: np.ndarray  # the columns' values in the average environment, at which lines are compared


def indicators(codes: np.ndarray) -> sparse.csr_array:
    """Entries x levels, with a 1 at each entry's level."""
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def is_nested(inner: Factor, outer: Factor) -> bool:
    """Whether each level of `inner` lies in just one level of `outer`."""
    return bool((_outer_levels(inner, outer)[inner.codes] == outer.codes).all())


def _outer_levels(inner: Factor, outer: Factor) -> np.ndarray:
    """For each level of `inner`, the level of `outer` at one of its plots."""
    levels = np.zeros(len(inner.levels), np.intp)
    levels[inner.codes] = outer.codes
    return levels


def fixed_effects(plots: Plots) -> FixedEffects:
    """Covariates are standardised, so in the average environment they are 0."""
    parts = [sparse.csr_array(np.ones((len(plots.values), 1)))]
    average = [np.ones(1)]
    for name in plots.finest_factors:
        parts.append(indicators(plots.factors[name].codes)[:, 1:])
        average.append(_level_weights(plots.factors[name], list(plots.factors.values()))[1:])
    for values in plots.covariates.values():
        if np.ptp(values) > 0:
            parts.append(sparse.csr_array(((values - values.mean()) / values.std())[:, None]))
            average.append(np.zeros(1))
    columns = sparse.hstack(parts, format="csr")
    if columns.shape[1] > MAX_COLUMNS:
        raise InputError(
            f"The factors have {columns.shape[1]:,} levels for {plots.trait}, and the limit is {MAX_COLUMNS:,}. "
            "Leave out the smallest blocks, and give a number in --covariates."
        )
    squares = (columns.T @ columns).toarray()
    centred = squares[1:, 1:] - np.outer(squares[0, 1:], squares[0, 1:]) / squares[0, 0]
    kept = np.append(0, 1 + independent_columns(centred, squares.diagonal()[1:]))
    return FixedEffects(columns[:, kept], np.concatenate(average)[kept])


def _level_weights(factor: Factor, factors: list[Factor]) -> np.ndarray:
    """Equal weights, from the outside in: the sites share 1 equally, and the blocks of each site share its part."""
    outer = Factor([""], np.zeros_like(factor.codes))
    weights = np.ones(1)
    holders = [other for other in factors if is_nested(factor, other)]
    for inner in sorted(holders, key=lambda other: len(other.levels)):
        if is_nested(inner, outer):
            parents = _outer_levels(inner, outer)
            weights = (weights / np.bincount(parents))[parents]
            outer = inner
    return weights[_outer_levels(factor, outer)]


def independent_columns(squares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The places of a largest independent set of columns, from their products and their first sums of squares."""
    scaled = squares / np.sqrt(np.outer(sizes, sizes))
    if not len(scaled) or scaled.diagonal().max() <= _ALIASED:  # LAPACK takes its first pivot, however small
        return np.empty(0, np.intp)
    _, pivots, rank, _ = lapack.dpstrf(scaled, tol=_ALIASED)
    return np.sort(pivots[:rank] - 1)
