"""The columns of a field book that look like sites, years or blocks, and that nobody asked to fit."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from ..formats import text
from ..methods.trials.connection import varies_within
from ..methods.trials.plots import Plots, is_nested
from ..methods.trials.unfitted import Influence, influence, is_laid_out
from ..models.design import Factor
from ..tsv import p_text
from .field_book import FieldBook, coded, names_a_layout, of_some

_YEAR = re.compile(r"(19|20)\d\d")
_COORDINATE = re.compile(r"(row|col|column|range|bed|plot|x|y)(no|id|number)?")
_MOST_LEVELS = 200
_MOST_NESTED_LEVELS = 1000
_LEVEL = 1e-3  # of the test that a column moves a trait, which several traits share
_LEAST_SHIFT = 0.05  # in standard deviations. In a balanced trial the plain means are the BLUEs, and nothing shifts.


class Mover(NamedTuple):
    """A factor that moves a trait, and whose fitting would change the lines' values."""

    name: str
    trait: str
    influence: Influence

    def __str__(self) -> str:
        return (
            f"{self.name} varies within samples and moves {self.trait} (p = {p_text(self.influence.neg_log10_p, 2)}), "
            f"but is not fitted. That shifts a sample's value by up to {self.influence.largest_shift:.2g} standard "
            "deviations."
        )


class UnfittedColumns:
    """`taken` are the columns that have a role: the traits that were named, the factors and the covariates."""

    def __init__(self, book: FieldBook, taken: Collection[str]) -> None:
        self.factors = {}
        for name in book.table.columns:
            if name not in taken and (factor := _as_layout(book, name)):
                self.factors[name] = factor

    def mover(self, plots: Plots, n_traits: int) -> Mover | None:
        """The surest of those that move the trait, if any does."""
        if plots.n_lines < 2:
            return None
        least_score = -np.log10(_LEVEL / n_traits)
        movers = [Mover(name, plots.trait, influence(plots, name, factor)) for name, factor in self._tried(plots)]
        movers = [
            mover
            for mover in movers
            if mover.influence.neg_log10_p > least_score and mover.influence.largest_shift > _LEAST_SHIFT
        ]
        return max(movers, key=lambda mover: mover.influence.neg_log10_p, default=None)

    def _tried(self, plots: Plots) -> Iterator[tuple[str, Factor]]:
        """Each column alone, and within the environments, since block 1 of one site is not block 1 of another."""
        for name, of_book in self.factors.items():
            if name == plots.trait:
                continue
            factor = of_some(Factor([*of_book.levels, ""], of_book.codes), plots.rows)  # "missing" is a level here
            yield name, factor
            if plots.environment and not is_nested(factor, plots.factors[plots.environment]):
                keys = plots.factors[plots.environment].codes * len(factor.levels) + factor.codes
                nested_keys, codes = np.unique(keys, return_inverse=True)
                if len(nested_keys) <= _MOST_NESTED_LEVELS:
                    yield f"{plots.environment}:{name}", Factor(list(map(str, nested_keys)), codes)


def _as_layout(book: FieldBook, column: str) -> Factor | None:
    """A column of a few categories that varies within lines. Whole numbers may also be a score, such as of lodging."""
    if book.cells.header.count(column) > 1 or book.table.is_declared(column, "data"):
        return None
    if _COORDINATE.fullmatch(text.key(column)):  # plots are randomised over these, so a trend is only noise
        return None
    is_numeric = book.table.is_trait(column)
    if is_numeric and not book.table.has_few_whole_numbers(column, _MOST_LEVELS):
        return None
    factor = coded(book.table.unchecked_labels(column))
    known = np.flatnonzero(factor.codes >= 0)
    if not 2 <= len(factor.levels) <= min(_MOST_LEVELS, len(known) / 2):
        return None
    lines = book.line_of_plot[known]
    if not varies_within(lines, factor.codes[known]).any():
        return None
    is_in_words = not is_numeric and len(known) == len(factor.codes)  # notes such as "lodged" are on a few rows only
    are_years = all(map(_YEAR.fullmatch, factor.levels))
    return (
        factor
        if is_in_words or are_years or names_a_layout(column) or is_laid_out(lines, factor.codes[known])
        else None
    )
