"""For --interact with a factor that varies within lines: a design with a row for each line in each environment."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import InputError, count, quoted
from ..models.design import Design, Factor
from ..scratch import Kept, Scratch
from ..stats.environments import Layout
from ..stats.transforms import rank_normal

if TYPE_CHECKING:
    from .repeats import RepeatedRows

_LEAST_LINES = 10  # in an environment
_ROUNDING = 1e-8


class LongDesign(NamedTuple):
    design: Design
    layout: Layout


class Environments:
    """The environments are the levels of `factor`, which is one of those that the `repeats` fit to the plots."""

    def __init__(self, repeats: "RepeatedRows", factor: str, transform: str | None) -> None:
        self._factor = factor
        self._transform = transform
        self._repeats = repeats
        self._scratch = Scratch()  # for the traits' tables, each of which takes a fit of the whole trial
        self._tables: dict[str, tuple[list[str], Kept]] = {}

    def design(self, of_lines: Design) -> LongDesign:
        """From the design of the lines. Each of its factors and covariates gets an effect in each environment."""
        levels, table = self._values(of_lines.trait)
        table = table[of_lines.analysed]
        is_used = ~np.isnan(table).all(axis=0)
        table = table[:, is_used]
        layout = Layout(~np.isnan(table))
        environment = Factor(list(itertools.compress(levels, is_used)), layout.environments)
        self._check(of_lines.trait, table, environment.levels)

        factors = {self._factor: environment}
        for name, (own_levels, codes) in of_lines.factors.items():
            factors[name] = Factor(own_levels, codes[layout.lines])
            factors[f"{name}:{self._factor}"] = _product(factors[name], environment)
        covariates = {}
        for name, column in of_lines.covariates.items():
            covariates[name] = column[layout.lines]
            for code, level in enumerate(environment.levels[1:], 1):
                covariates[f"{name}:{self._factor}{level}"] = covariates[name] * (environment.codes == code)
        analysed = np.zeros(len(of_lines.analysed), int)
        analysed[of_lines.analysed] = layout.has_value.sum(axis=1)
        design = replace(
            of_lines,
            analysed=analysed,
            values=self._transformed(of_lines.trait, layout.rows(table), environment),
            covariates=covariates,
            factors=factors,
            strata=of_lines.strata[layout.lines],
        )
        return LongDesign(design, layout)

    def _values(self, trait: str) -> tuple[list[str], np.ndarray]:
        """The environments, and the trait as genotyped samples x environments."""
        if trait not in self._tables:
            levels, table = self._repeats.environment_values(trait, self._factor)
            self._tables[trait] = levels, self._scratch.keep(table.ravel())
        levels, kept = self._tables[trait]
        return levels, self._scratch.read(kept).reshape(-1, len(levels))

    def _check(self, trait: str, table: np.ndarray, levels: list[str]) -> None:
        n_lines = np.count_nonzero(~np.isnan(table), axis=0)
        if n_lines.min() < _LEAST_LINES:
            raise InputError(
                f"In {quoted(levels[n_lines.argmin()])} of {self._factor}, {trait} has {count(n_lines.min(), 'line')} "
                f"to analyse, and --interact needs {_LEAST_LINES} in each. Delete those rows, or join two levels."
            )
        is_repeated = np.count_nonzero(~np.isnan(table), axis=1) > 1
        spreads = np.nanmax(table, axis=1) - np.nanmin(table, axis=1)
        if is_repeated.any() and spreads.max() <= _ROUNDING * np.nanstd(table):
            raise InputError(
                f"Each line has one value of {trait} in all levels of {self._factor}, so none can interact."
            )

    def _transformed(self, trait: str, values: np.ndarray, environment: Factor) -> np.ndarray:
        """Ranks are taken within each environment."""
        if self._transform == "rank":
            for code in range(len(environment.levels)):
                values[environment.codes == code] = rank_normal(values[environment.codes == code])
        if self._transform != "log":
            return values
        if values.min() <= 0:
            level = environment.levels[environment.codes[values.argmin()]]
            raise InputError(
                f"A line's {trait} is {values.min():g} in {quoted(level)} of {self._factor}, and --transform log needs "
                "values above 0. Use --transform rank."
            )
        return np.log(values)


def _product(first: Factor, second: Factor) -> Factor:
    """The products of two factors' contrasts, as R has them. Every other sample is in the first level."""
    cells = (first.codes * len(second.levels) + second.codes) * ((first.codes > 0) & (second.codes > 0))
    used, codes = np.unique(np.append(0, cells), return_inverse=True)
    places = zip(*np.divmod(used, len(second.levels)), strict=True)
    return Factor([f"{first.levels[one]}:{second.levels[other]}" for one, other in places], codes[1:])
