"""A trial's variances, and its lines' values: with the lines fixed (BLUEs), and with them random (BLUPs)."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from .connection import not_connected
from .equations import Equations, TrialRatios
from .plots import Plots, fixed_effects, independent_columns

_ROWS_AT_ONCE = 1024


class TrialVariances(NamedTuple):
    """They are NaN where the design cannot show them."""

    v_line: float
    v_line_env: float
    v_resid: float
    heritability: float  # of a line's mean
    heritability_plot: float


class FixedLines:
    """Generalised least squares with an effect for each line, at one variance ratio of line x environment.

    The lines take the place of the intercept. Of the other effects, `kept` lists those that can be told from the lines.
    """

    def __init__(self, equations: Equations, cell_ratio: float) -> None:
        self.sums = equations.sums(TrialRatios(np.inf, cell_ratio))
        n_plots, n_columns = equations.plot_rows.shape
        sizes = equations.plot_rows.power(2).sum(axis=0) / (1 + cell_ratio * equations.cells.sizes.max())
        self.kept = 1 + independent_columns(self.sums.squares[1:-1, 1:-1], sizes[1:-1])
        self.is_connected = len(self.kept) == n_columns - 2
        self.df_resid = n_plots - len(self.sums.line_weights) - len(self.kept)
        with_trait = np.append(self.kept, n_columns - 1)
        effects, self.rss, self._factor = equations.solve(self.sums.squares[np.ix_(with_trait, with_trait)])
        self.v_resid = self.rss / self.df_resid if self.df_resid else np.nan
        self.to_residual = np.zeros(n_columns)  # a row of [X y] times this is y - x'b
        self.to_residual[with_trait] = np.append(-effects, 1)
        self.line_effects = self.sums.line_sums @ self.to_residual / self.sums.line_weights

    def line_means(self, lines: np.ndarray) -> np.ndarray:
        """The weighted means of the rows of [X y], for some lines."""
        return self.sums.line_sums[lines].toarray() / self.sums.line_weights[lines, None]

    def variances_of(self, contrasts: np.ndarray) -> np.ndarray:
        """The variance of c'b for each row c, in units of the error's variance."""
        whitened = linalg.solve_triangular(self._factor, contrasts[:, self.kept].T, lower=True)
        return (whitened**2).sum(axis=0)


class TrialFit:
    """Making one refuses a design that is not connected. Everything else is computed when it is first asked for."""

    def __init__(self, plots: Plots) -> None:
        self.plots = plots
        columns, self._average = fixed_effects(plots)
        self.equations = Equations(plots, columns)
        self._least_squares = FixedLines(self.equations, 0.0)
        if not self._least_squares.is_connected:
            raise not_connected(plots)
        self.has_variances = self._least_squares.df_resid > 0 and plots.n_lines > 1
        self.has_interaction = self.has_variances and plots.shows_interaction

    @cached_property
    def ratios(self) -> TrialRatios:
        return self.equations.reml(self.has_interaction)

    @cached_property
    def fixed_lines(self) -> FixedLines:
        """Without replicates in an environment, this is least squares."""
        return FixedLines(self.equations, self.ratios.cell) if self.has_interaction else self._least_squares

    @cached_property
    def blues(self) -> np.ndarray:
        """Each line's value in the average environment."""
        average_effect = -self._average @ self.fixed_lines.to_residual[:-1]
        return self.equations.centre + self.fixed_lines.line_effects + average_effect

    def blue_errors(self) -> np.ndarray:
        """A BLUE is the line's weighted mean, less (its mean x - the average x)'b. The two are independent."""
        model = self.fixed_lines
        variances = 1 / model.sums.line_weights
        for lines in in_batches(np.arange(self.plots.n_lines)):
            variances[lines] += model.variances_of(model.line_means(lines)[:, :-1] - self._average)
        return np.sqrt(model.v_resid * variances)

    def random_lines(self) -> tuple[np.ndarray, float, TrialVariances]:
        """The lines' BLUPs, the mean in the average environment from which they deviate, and the variances.

        The heritability of a line's mean is v_line / (v_line + the mean over the lines of v_resid / W). For a line
        with r plots in each of e environments, v_resid / W is v_line_env / e + v_resid / (e r).
        """
        if not self.has_variances:
            return np.full(self.plots.n_lines, np.nan), float(self.blues.mean()), TrialVariances(*[np.nan] * 5)
        line_ratio, cell_ratio = self.ratios
        sums = self.equations.sums(self.ratios)
        effects, rss, _ = self.equations.solve(sums.squares)
        v_resid = rss / (len(self.plots.values) - len(effects))
        blups = line_ratio * (sums.line_sums @ np.append(-effects, 1)) / (1 + line_ratio * sums.line_weights)
        variances = TrialVariances(
            v_line=line_ratio * v_resid,
            v_line_env=cell_ratio * v_resid if self.has_interaction else np.nan,
            v_resid=v_resid,
            heritability=line_ratio / (line_ratio + float(np.mean(1 / sums.line_weights))),
            heritability_plot=line_ratio / (line_ratio + cell_ratio + 1),
        )
        return blups + 0.0, self.equations.centre + float(self._average @ effects), variances

    def cell_values(self) -> np.ndarray:
        """Each cell's mean, adjusted for the blocks and covariates. The environments keep their own means."""
        cells = self.plots.cells
        residuals = self.equations.cell_means @ self.fixed_lines.to_residual
        observed = np.bincount(cells.of_plot, self.plots.values) / cells.sizes
        shifts = np.bincount(cells.environments, observed - residuals) / np.bincount(cells.environments)
        return residuals + shifts[cells.environments]


def in_batches(places: np.ndarray) -> list[np.ndarray]:
    """So few at a time that their rows of the fixed effects can be dense."""
    return [places[start : start + _ROWS_AT_ONCE] for start in range(0, len(places), _ROWS_AT_ONCE)]
