"""The covariance of a trait's values in n lines and E environments. There are N values, in the order of their lines.

    cov(y_ie, y_jf) = R_ef [i = j] + G_ef K_ij

R and G are any E x E covariances, so each environment has its own variance and each two their own correlation.
Without a kinship K there is no G. A row of values has the shape (N,), and a table of them (n, E), with 0 for none.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .algebra import NUMPY, Algebra, Array
from .spectrum import Covariance, Spectrum


class Layout:
    """Which of the lines x environments have a value."""

    def __init__(self, has_value: np.ndarray) -> None:
        self.has_value = has_value
        self.lines, self.environments = np.nonzero(has_value)  # of each value
        self._patterns, self._pattern_of_line = np.unique(has_value, axis=0, return_inverse=True)

    def tables(self, rows: np.ndarray) -> np.ndarray:
        tables = np.zeros((*rows.shape[:-1], *self.has_value.shape))
        tables[..., self.lines, self.environments] = rows
        return tables

    def rows(self, tables: np.ndarray) -> np.ndarray:
        return tables[..., self.lines, self.environments]

    def powers(self, within: np.ndarray, exponent: float) -> tuple[np.ndarray, float]:
        """A power of each line's part of `within`, as n x E x E; and the sum of those parts' log determinants."""
        is_kept = self._patterns[:, :, None] & self._patterns[:, None]
        values, vectors = np.linalg.eigh(np.where(is_kept, within, np.eye(len(within))))
        of_patterns = (vectors * values[:, None] ** exponent) @ vectors.mT * is_kept
        return of_patterns[self._pattern_of_line], float(np.log(values).sum(axis=1)[self._pattern_of_line].sum())

    def block_diagonal(self, blocks: np.ndarray) -> sparse.csr_array:
        """The N x N matrix that has each line's block."""
        places = self.tables(np.arange(len(self.lines))).astype(np.intp)
        lines, firsts, seconds = np.nonzero(self.has_value[:, :, None] & self.has_value[:, None])
        return sparse.csr_array((blocks[lines, firsts, seconds], (places[lines, firsts], places[lines, seconds])))

    def product(self, of_environments: np.ndarray, of_lines: np.ndarray) -> np.ndarray:
        """The N x N matrix of G_ef K_ij."""
        matrix = of_lines[np.ix_(self.lines, self.lines)]
        for environment, row in enumerate(of_environments):
            matrix[self.environments == environment] *= row[self.environments]
        return matrix


class Covariances(NamedTuple):
    residual: np.ndarray  # R
    genetic: np.ndarray | None  # G


def line_roots(layout: Layout, residual: np.ndarray) -> sparse.csr_array:
    """B, the symmetric inverse root of the covariance's first term."""
    return layout.block_diagonal(layout.powers(residual, -0.5)[0])


def relative_to(roots: sparse.csr_array, matrix: np.ndarray) -> np.ndarray:
    """B M B, for a symmetric M."""
    return roots @ (roots @ matrix).T


class EnvironmentCovariance:
    """Its whitening is W = T (I + BMB)^(-1/2) B, where M is the genetic term. `spectrum` is that of BMB.

    A fit takes the intercept to be whitened as it is. So B is scaled, and T turns one plane, such that W 1 = 1.
    """

    def __init__(self, roots: sparse.csr_array, spectrum: Spectrum | None) -> None:
        self.kinship = Covariance(spectrum, 1.0) if spectrum else None
        n_values = roots.shape[0]
        intercept = self._without_kinship(roots @ np.ones(n_values))
        length = float(np.linalg.norm(intercept))
        self.roots = roots * (math.sqrt(n_values) / length)
        self._start = intercept / length
        self._end = np.full(n_values, n_values**-0.5)

    @cached_property
    def line_precision(self) -> sparse.csr_array:
        """B², which is V⁻¹ if there is no kinship."""
        return self.roots @ self.roots

    def whitened(self, rows: Array, source: Algebra = NUMPY) -> Array:
        uncorrelated = self._without_kinship(self.within_lines(source.to_host(rows)))
        return source.to_backend(_turned(uncorrelated, self._start, self._end))

    def as_weights(self, rows: np.ndarray) -> np.ndarray:
        return self.within_lines(self._without_kinship(_turned(rows, self._end, self._start)))

    def within_lines(self, rows: np.ndarray) -> np.ndarray:
        """rows @ B."""
        return np.ascontiguousarray(rows @ self.roots)

    def _without_kinship(self, rows: np.ndarray) -> np.ndarray:
        return self.kinship.power(rows, -0.5) if self.kinship else rows


def _turned(rows: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """By the least rotation that takes one unit vector to another."""
    both = start + end
    return rows - (rows @ both / (1 + start @ end))[..., None] * both + 2 * (rows @ start)[..., None] * end
