"""One trait's samples, values and fixed effects, before any marker."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..errors import InputError, count
from ..stats.basis import Whitening
from ..stats.least_squares import LinearFit

_LEVELS_AT_ONCE = 32


class Term(NamedTuple):
    name: str
    levels: list[str | None]  # one for each coefficient; None for a numeric term


class Factor(NamedTuple):
    levels: list[str]
    codes: np.ndarray  # each sample's place among the levels


class Classes(NamedTuple):
    """The words or numbers that a status had in its table."""

    control: str
    case: str
    is_guess: bool


@dataclass(frozen=True)
class Design:
    """The arrays from `values` to `strata` have an entry for each analysed sample."""

    trait: str
    analysed: np.ndarray  # a flag for each genotyped sample or, in a bootstrap sample or with environments, a count
    left_out: dict[str, int]  # the genotyped samples that are not analysed, each under its first reason
    left_out_keys: np.ndarray
    values: np.ndarray
    covariates: dict[str, np.ndarray]
    factors: dict[str, Factor]
    strata: np.ndarray  # the number of each sample's set, within which it may be permuted or drawn
    classes: Classes | None  # if the values are 1 for a case and 0 for a control
    absorbs_first: bool = False  # whether a fit's groups must be the levels of the first factor, and not the largest

    @property
    def terms(self) -> list[Term]:
        """In the order of a fit's coefficients."""
        factors = [Term(name, list(factor.levels[1:])) for name, factor in self.factors.items()]
        covariates = [Term(name, [None]) for name in self.covariates]
        return [Term("(Intercept)", [None]), *factors, *covariates]

    @property
    def n_contrasts(self) -> list[int]:
        """The number of each factor's coefficients."""
        return [len(factor.levels) - 1 for factor in self.factors.values()]

    @property
    def absorbed(self) -> int:
        """The place of the factor whose levels are the groups of an ordinary fit, if there is any factor."""
        return 0 if self.absorbs_first else int(np.argmax(self.n_contrasts))

    @property
    def n_samples(self) -> int:
        """One that has several values counts once."""
        return int(np.count_nonzero(self.analysed))

    @property
    def samples(self) -> np.ndarray:
        """The place among the genotyped samples of each value."""
        return np.repeat(np.arange(len(self.analysed)), self.analysed)

    def drawn(self, counts: np.ndarray) -> "Design":
        """The design with each of its samples so many times. A level that is not drawn is dropped."""
        rows = np.repeat(np.arange(len(counts)), counts)
        analysed = np.zeros(len(self.analysed), int)
        analysed[self.analysed] = counts
        factors = {}
        for name, (levels, codes) in self.factors.items():
            is_drawn = np.bincount(codes, counts) > 0
            new_codes = is_drawn.cumsum() - 1
            factors[name] = Factor(list(itertools.compress(levels, is_drawn)), new_codes[codes[rows]])
        return replace(
            self,
            analysed=analysed if counts.max() > 1 else analysed > 0,
            values=self.values[rows],
            covariates={name: column[rows] for name, column in self.covariates.items()},
            factors=factors,
            strata=self.strata[rows],
        )

    def fit(self, covariance: Whitening | None = None) -> LinearFit:
        """Fit the fixed effects, by generalised least squares if the samples have the covariance `covariance`."""
        factors = list(self.factors.values())
        groups = np.zeros(len(self.values), np.intp)
        n_before_groups = 0
        # Taking out a factor's means is far quicker than fitting its columns, but only for independent samples.
        if factors and not covariance:
            groups = factors.pop(self.absorbed).codes
            n_before_groups = sum(self.n_contrasts[: self.absorbed])
        fit = LinearFit(self.values, groups, covariance, n_before_groups)
        for levels, codes in factors:
            for first in range(1, len(levels), _LEVELS_AT_ONCE):
                indicators = codes == np.arange(first, min(first + _LEVELS_AT_ONCE, len(levels)))[:, None]
                fit.extend(indicators.astype(np.float64))
        if self.covariates:
            fit.extend(np.array(list(self.covariates.values())))
        if fit.tss < 1e-200:
            raise InputError(f"The values of {self.trait} differ too little to compute with. Use a smaller unit.")
        if fit.df_resid < 2:
            raise InputError(
                f"{self.trait} has {count(fit.n, 'sample')} for {count(fit.rank, 'fixed effect')}, which leaves "
                "no degree of freedom to test a marker. Use fewer covariates or factors, or more samples."
            )
        return fit


def nothing_left(trait: str, is_mixed: bool = False) -> InputError:
    remedy = "Use fewer, or add --kinship none" if is_mixed else "Use fewer"
    return InputError(f"The covariates, factors and named markers leave nothing of {trait} to explain. {remedy}.")
