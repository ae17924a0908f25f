"""The sums of a trial's mixed model, with the lines and their cells absorbed.

    y = X b + line + line x environment + error

In units of the error's variance, the two random effects have the variances `line_ratio` and `cell_ratio`. The plots'
covariance V then has a block for each line, whose inverse is known. Let A = [X y]. A cell c of n plots has the mean
row a_c and the weight w_c = n / (1 + n cell_ratio). A line i has W_i = Σ w_c and S_i = Σ w_c a_c. Then

    A'V⁻¹A = (the products of A within the cells) + Σ w_c a_c a_c' - Σ S_i S_i' / (W_i + 1 / line_ratio)
    log |V| = Σ log(1 + n cell_ratio) + Σ log(1 + W_i line_ratio)

Fixed lines have an infinite ratio. Nothing of the size lines x lines is ever formed.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from .plots import Plots, indicators

_MAX_RATIO = 1e10  # which is reached if the replicates are copies of one another
_DENSE_SHARE = 0.1  # of entries that are not 0, from which a dense product is the quicker
_LEAST_SQUARES = 1e-14  # the share of the trait's squares that is left to a model that fits it exactly


class TrialRatios(NamedTuple):
    line: float
    cell: float


class TrialSums(NamedTuple):
    cell_weights: np.ndarray
    line_weights: np.ndarray
    line_sums: sparse.csr_array  # lines x (effects + 1)
    squares: np.ndarray  # A'V⁻¹A


class Equations:
    """`columns` is X. The trait is centred on `centre`, so that a large mean costs no digits."""

    def __init__(self, plots: Plots, columns: sparse.csr_array) -> None:
        self.cells = plots.cells
        self.centre = float(plots.values.mean())
        centred = plots.values - self.centre
        self.plot_rows = sparse.hstack([columns, sparse.csr_array(centred[:, None])], format="csr")
        cell_sums = indicators(self.cells.of_plot).T.tocsr() @ self.plot_rows
        self.cell_means = _scaled(cell_sums, 1 / self.cells.sizes)
        self.least_rss = _LEAST_SQUARES * float(centred @ centred)
        self._cells_of_lines = indicators(self.cells.lines).T.tocsr()
        deviations = self.plot_rows - self.cell_means[self.cells.of_plot]
        self._within_cells = (deviations.T @ deviations).toarray()

    def sums(self, ratios: TrialRatios) -> TrialSums:
        cell_weights = self.cells.sizes / (1 + self.cells.sizes * ratios.cell)
        weighted_means = _scaled(self.cell_means, cell_weights)
        line_weights = self._cells_of_lines @ cell_weights
        line_sums = self._cells_of_lines @ weighted_means
        squares = self._within_cells + (self.cell_means.T @ weighted_means).toarray()
        if ratios.line > 0:
            squares -= _products(_scaled(line_sums, (line_weights + 1 / ratios.line) ** -0.5))
        return TrialSums(cell_weights, line_weights, line_sums, squares)

    def solve(self, squares: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """From A'V⁻¹A: the effects b, the residual sum of squares, and the lower Cholesky factor of X'V⁻¹X."""
        factor = np.linalg.cholesky(squares[:-1, :-1])
        whitened = linalg.solve_triangular(factor, squares[:-1, -1], lower=True)
        effects = linalg.solve_triangular(factor.T, whitened)
        return effects, max(float(squares[-1, -1] - whitened @ whitened), self.least_rss), factor

    def deviance(self, ratios: TrialRatios) -> float:
        """-2 log of the restricted likelihood, but for a constant, at the best variance of the errors."""
        sums = self.sums(ratios)
        _, rss, factor = self.solve(sums.squares)
        df_resid = self.plot_rows.shape[0] - len(factor)
        of_cells = np.log1p(self.cells.sizes * ratios.cell).sum()
        of_lines = np.log1p(sums.line_weights * ratios.line).sum()
        return float(df_resid * np.log(rss) + of_cells + of_lines + 2 * np.log(factor.diagonal()).sum())

    def reml(self, has_interaction: bool) -> TrialRatios:
        """The search is over t, with a ratio of sinh² t. That is smooth through 0, and logarithmic far from it."""

        def ratios_at(point: np.ndarray) -> TrialRatios:
            ratios = np.sinh(point) ** 2
            return TrialRatios(float(ratios[0]), float(ratios[1]) if has_interaction else 0.0)

        n_ratios = 1 + has_interaction
        reach = np.arcsinh(_MAX_RATIO**0.5)
        found = optimize.minimize(
            lambda point: self.deviance(ratios_at(point)),
            np.ones(n_ratios),
            method="Nelder-Mead",
            bounds=[(-reach, reach)] * n_ratios,
            options={"xatol": 1e-7, "fatol": np.inf, "initial_simplex": 0.9 - np.eye(n_ratios + 1, n_ratios) / 2},
        )
        return ratios_at(np.where(np.abs(found.x) < 1e-4, 0, found.x))


def _scaled(rows: sparse.csr_array, scales: np.ndarray) -> sparse.csr_array:
    """Each row times its scale."""
    entries = rows.data * np.repeat(scales, np.diff(rows.indptr))
    return sparse.csr_array((entries, rows.indices, rows.indptr), shape=rows.shape)


def _products(rows: sparse.csr_array) -> np.ndarray:
    """The products of the columns."""
    if rows.nnz < _DENSE_SHARE * rows.shape[0] * rows.shape[1]:
        return (rows.T @ rows).toarray()
    dense = rows.toarray()
    return dense.T @ dense
