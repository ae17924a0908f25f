"""A table whose rows are plots, with several for each line. It gives each trait's `Plots`."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import InputError, quoted, suggest
from ..formats import text
from ..formats.frames import Cells
from ..formats.phenotypes import SampleTable, samples_of
from ..log import Log
from ..methods.trials.connection import varies_within
from ..methods.trials.plots import Plots
from ..models.design import Factor

AUTO = "auto"
NONE = "none"
# These patterns are for names as `text.key` gives them.
_PART_OF_FIELD = re.compile(
    r"(rep|replicate|replication|(sub|i|inc)?(block|blk)|row|col|column|range|bed)(no|id|number)?"
)
_ENVIRONMENT = re.compile(r"(site|loc|location|env|environment|year|season|trial|field|batch|treatment)(no|id|name)?")


def names_a_layout(column: str) -> bool:
    """Whether a column is named as sites, years and blocks are."""
    return bool(_PART_OF_FIELD.fullmatch(text.key(column)) or _ENVIRONMENT.fullmatch(text.key(column)))


class FieldBook:
    """Every row that has an ID is a plot, whether or not its line is genotyped: checks link the parts of a trial.

    An array with an entry for each plot is in the order of the lines. `rows` has each plot's row in the table.
    """

    def __init__(self, cells: Cells, id_column: str | None, missing: str | None, log: Log) -> None:
        self.cells = cells
        self.lines = samples_of(cells, id_column)
        self.table = SampleTable(cells, "pheno", self.lines, id_column, missing, log, average=True, says_rows=False)
        self.rows = np.array(self.table.match.rows)
        self.line_of_plot = self.table.match.samples
        self._factors: dict[str, Factor] = {}
        self._covariates: dict[str, np.ndarray] = {}

    def plots(
        self,
        trait: str,
        values: np.ndarray,
        is_wanted: np.ndarray,
        factors: Sequence[str],
        covariates: Sequence[str],
        environment: str = AUTO,
    ) -> Plots:
        """The plots that have `values` and every factor and covariate, of the lines that `is_wanted` flags."""
        named = [*factors] if environment in (AUTO, NONE) else [environment, *factors]
        terms = self.with_outer_factors(named)
        is_used = is_wanted[self.line_of_plot] & ~np.isnan(values) & self.has_all(terms, covariates)
        used = np.flatnonzero(is_used)
        lines = of_some(Factor(self.lines.labels, self.line_of_plot), used)
        of_plots = {name: of_some(self.factor(name), used) for name in terms}
        if environment == AUTO:
            environment = _likely_environment(lines, of_plots)
        numbers = {name: self.covariate(name)[used] for name in covariates}
        return Plots(trait, used, values[used], lines, of_plots, numbers, None if environment == NONE else environment)

    def lines_of(self, plots: Plots) -> np.ndarray:
        """The place among all the lines of each of those that have `plots`."""
        return np.unique(self.line_of_plot[plots.rows])

    def has_all(self, factors: Sequence[str], covariates: Sequence[str]) -> np.ndarray:
        """For each plot, whether it has a level of each factor and a value of each covariate."""
        is_complete = np.ones(len(self.rows), bool)
        for name in factors:
            is_complete &= self.factor(name).codes >= 0
        for name in covariates:
            is_complete &= ~np.isnan(self.covariate(name))
        return is_complete

    def with_outer_factors(self, factors: Sequence[str]) -> list[str]:
        """site:block brings site with it."""
        terms = []
        for name in factors:
            columns = self.table.columns_of(name)
            terms += [":".join(columns[:n]) for n in range(1, len(columns) + 1)]
        return list(dict.fromkeys(terms))

    def factor(self, name: str) -> Factor:
        """Of all the plots. A missing level has the code -1."""
        if name not in self._factors:
            for column in self.table.columns_of(name):
                self._check_column(column)
            self._factors[name] = coded(self.table.row_labels(name))
        return self._factors[name]

    def covariate(self, name: str) -> np.ndarray:
        if name not in self._covariates:
            self._check_column(name)
            self.table.take_as_fixed_effect(name)
            self._covariates[name] = self.table.row_numbers(name)
        return self._covariates[name]

    def numbers(self, column: str) -> np.ndarray:
        self._check_column(column)
        return self.table.row_numbers(column)

    def varies(self, factor: str) -> bool:
        """Whether any line has plots at two of a factor's levels."""
        codes = self.factor(factor).codes
        return bool(varies_within(self.line_of_plot[codes >= 0], codes[codes >= 0]).any())

    def _check_column(self, name: str) -> None:
        if name == self.cells.header[self.table.match.id_place]:
            raise InputError(
                f"{quoted(name)} is taken to name the lines of {self.table.name}. If another column does, give that in "
                "--id-column. The lines are always fitted, and need not be among the factors."
            )
        if not self.table.has_column(name):
            hint = suggest(name, self.table.columns, "columns")
            raise InputError(f"There is no column {quoted(name)} in {self.table.name}. {hint}")


def coded(labels: Sequence[str]) -> Factor:
    """The levels are sorted as text. An empty label is missing, and has the code -1."""
    levels = sorted(set(labels) - {""})
    codes = {level: code for code, level in enumerate(levels)} | {"": -1}
    return Factor(levels, np.array([codes[label] for label in labels], np.intp))


def of_some(factor: Factor, places: np.ndarray) -> Factor:
    """The factor at some of its entries, with just the levels that those have."""
    present, codes = np.unique(factor.codes[places], return_inverse=True)
    return Factor([factor.levels[code] for code in present], codes)


def _likely_environment(lines: Factor, factors: dict[str, Factor]) -> str:
    """The finest factor in whose levels most lines are replicated or, failing that, the coarsest.

    Blocks, rows and the like are parts of one environment, and are never taken.
    """
    candidates = [
        name
        for name, factor in factors.items()
        if len(factor.levels) > 1 and not any(_PART_OF_FIELD.fullmatch(text.key(column)) for column in name.split(":"))
    ]

    def n_levels(name: str) -> int:
        return len(factors[name].levels)

    def is_replicated(name: str) -> bool:
        sizes = np.unique(lines.codes * n_levels(name) + factors[name].codes, return_counts=True)[1]
        return bool(np.mean(sizes > 1) >= 0.5)

    return max(filter(is_replicated, candidates), key=n_levels, default=min(candidates, key=n_levels, default=NONE))
