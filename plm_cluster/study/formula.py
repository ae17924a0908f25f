"""The terms that the options of `fit` name, and their columns."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..engine.reader import read_codes
from ..errors import InputError, quoted
from ..models.design import Design, Term
from ..options import FitOptions
from ..store import Store
from .designs import Designs
from .named import only_place, places_of

_MOST_COLUMNS = 5000


class TermColumns(NamedTuple):
    term: Term
    columns: np.ndarray  # coefficients x all the samples; NaN where a value is not known
    marker: int | None = None  # its index in the store, if the term is a single marker


class _ProductTerm(NamedTuple):
    first: str
    second: str
    has_main_effects: bool  # as a*b has, and a:b has not


class Formula:
    """The terms stand in this order: the intercept, factors, covariates, markers, products."""

    def __init__(self, options: FitOptions, designs: Designs, store: Store | None) -> None:
        if options.marker_terms and not store:
            raise InputError("--marker-terms needs GENOTYPES, the file or store that holds them.")
        self._designs = designs
        self._store = store
        fixed = {*designs.factors, *designs.covariates}

        # Any name in any reading of a product may be a marker's, so the store is searched for all of them.
        readings = {text: _readings(text) for text in options.products}
        candidates = set(options.marker_terms)
        for products in readings.values():
            candidates.update(_names_in(products))
        places = places_of(candidates - fixed, store) if store else {}
        known = fixed | {name for name in places if places[name]}
        self._products = [_only_reading(text, products, known) for text, products in readings.items()]

        main_effects = _names_in([product for product in self._products if product.has_main_effects])
        self._main_markers = [
            name for name in dict.fromkeys([*options.marker_terms, *main_effects]) if name not in fixed
        ]
        all_markers = {*self._main_markers, *_names_in(self._products)} - fixed
        self._marker_indices = {
            name: only_place(name, places[name], "The marker {}", "Check its name.") for name in sorted(all_markers)
        }

    def n_coefficients(self, design: Design) -> int:
        """How many columns `terms` would make. More than the limit are refused."""
        main = self._main_terms(design)

        def width(name: str, drops_first_level: bool) -> int:
            return len(_fitted_levels(design, name, drops_first_level)) if name in design.factors else 1

        n_columns = 1 + sum(width(name, drops_first_level=True) for name in main)
        for first, second, _ in self._products:
            n_columns += width(first, second in main) * width(second, first in main)
        if n_columns > _MOST_COLUMNS:
            raise InputError(
                f"The model has {n_columns:,} coefficients, and the limit is {_MOST_COLUMNS:,}. "
                "Use fewer terms or levels."
            )
        return n_columns

    def terms(self, design: Design) -> list[TermColumns]:
        """For one trait, whose samples decide the factors' levels and the markers' means."""
        main = self._main_terms(design)
        terms = [TermColumns(design.terms[0], np.ones((1, len(design.analysed))))]
        terms += [self._single(name, design, drops_first_level=True) for name in main]
        terms += [self._product(product, design, main) for product in self._products]
        return terms

    def has_known_levels(self, design: Design) -> np.ndarray:
        """A flag for each sample: whether its level of every factor also occurs among the analysed samples."""
        is_known = np.ones(len(design.analysed), bool)
        for name, factor in design.factors.items():
            is_known &= np.isin(self._designs.factors[name], factor.levels)
        return is_known

    def _main_terms(self, design: Design) -> list[str]:
        return [*design.factors, *design.covariates, *self._main_markers]

    def _single(self, name: str, design: Design, drops_first_level: bool) -> TermColumns:
        """A factor, a covariate or a marker. A marker's missing calls get the mean of the analysed samples."""
        if name in design.factors:
            levels = _fitted_levels(design, name, drops_first_level)
            indicators = np.array(levels, object)[:, None] == self._designs.factors[name]
            return TermColumns(Term(name, list(levels)), indicators.astype(np.float64))
        if name in design.covariates:
            return TermColumns(Term(name, [None]), self._designs.covariates[name][None])
        assert self._store
        index = self._marker_indices[name]
        coding = self._store.coding
        codes = read_codes(self._store, np.array([index]))
        mean = coding.impute(codes[:, design.analysed]).mean()
        return TermColumns(Term(name, [None]), np.nan_to_num(coding.decode(codes), nan=mean), index)

    def _product(self, product: _ProductTerm, design: Design, main: Collection[str]) -> TermColumns:
        """Each column of the first part times each of the second. The first part's levels change fastest."""
        # As in R, a factor keeps its first level unless the other part is in the model.
        first = self._single(product.first, design, drops_first_level=product.second in main)
        second = self._single(product.second, design, drops_first_level=product.first in main)
        levels = []
        for second_level in second.term.levels:
            for first_level in first.term.levels:
                named = [level for level in (first_level, second_level) if level]
                levels.append(":".join(named) or None)
        columns = (second.columns[:, None] * first.columns).reshape(-1, len(design.analysed))
        return TermColumns(Term(f"{product.first}:{product.second}", levels), columns)


def _fitted_levels(design: Design, factor: str, drops_first_level: bool) -> list[str]:
    levels = design.factors[factor].levels
    return levels[1:] if drops_first_level else levels


def _readings(text: str) -> list[_ProductTerm]:
    """Every way to read a text as a:b or a*b. There may be several, since a marker's name may have colons in it."""
    return [
        _ProductTerm(text[:place].strip(), text[place + 1 :].strip(), has_main_effects=character == "*")
        for place, character in enumerate(text)
        if character in ":*"
    ]


def _only_reading(text: str, readings: list[_ProductTerm], known: Collection[str]) -> _ProductTerm:
    possible = [product for product in readings if product.first in known and product.second in known]
    if len(possible) != 1:
        raise InputError(
            f"--products: {quoted(text)} must be a:b or a*b, in just one way, where each of the two is a marker or is "
            "among --covariates or --factors."
        )
    return possible[0]


def _names_in(products: list[_ProductTerm]) -> list[str]:
    return [name for product in products for name in (product.first, product.second)]
