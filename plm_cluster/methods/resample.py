"""Subsamples and bootstrap samples of a trait, drawn within families so that each keeps its share."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import InputError, count
from ..models.base import TraitModel
from ..projection import Projected
from ..remembering import last_remembered
from ..stats.distributions import f_neg_log10_p, f_of_scores
from .permutations import DRAWING
from .stepwise import Rule

_MOST_EXIT_SCORE = 300  # so that its p is not 0


class Draws:
    """Each depends on the seed and its number alone.

    The families are the design's strata if `within` names those. Otherwise they are the levels of its first factor, or
    else the families of a projected store, or else all the samples as one.
    """

    def __init__(self, model: TraitModel, within: str | None, fraction: float, is_bootstrap: bool, seed: int) -> None:
        self._is_bootstrap = is_bootstrap
        self._seed = seed
        self.within, self._families = _families(model, within)
        sizes = np.bincount(self._families)
        n_wanted = np.floor(fraction * sizes + 0.5 + 1e-9).astype(int)
        self.n = int(n_wanted.sum())
        if self.n < 3:
            trait = model.design.trait
            raise InputError(f"--fraction leaves {count(self.n, 'sample')} of {trait} in a draw. Raise it.")
        if self.n == len(self._families) and not is_bootstrap and fraction < 1:
            raise InputError(
                f"The levels of {self.within} are so small that every draw has all the samples. "
                "Choose another --within."
            )
        # In a family of N, the counts c of k draws with replacement have E Σ c² = k + k (k - 1) / N.
        squares = self.n + float((n_wanted * (n_wanted - 1) / sizes).sum()) * is_bootstrap
        self.shared_variance = self.n**2 / (len(self._families) * squares)  # of a draw's test and that of all
        self.design_effect = squares / self.n if model.is_calibrated else 1.0  # see `RepeatedDraws`
        self.inflation = squares / self.n / self.design_effect  # of an F, that is not allowed for
        self.counts_of = last_remembered(self._counts_of)
        # Think of a row of seats, one for each sample, with each family's together. A draw fills them all at random,
        # and takes the first few seats of each family.
        family_of_seat = np.sort(self._families)
        self._family_starts = (sizes.cumsum() - sizes)[family_of_seat]
        self._family_sizes = sizes[family_of_seat]
        self._is_taken = np.arange(len(family_of_seat)) - self._family_starts < n_wanted[family_of_seat]

    def counts(self, replicate: int) -> np.ndarray:
        """How many times each sample is drawn."""
        n_samples = len(self._families)
        keys = np.random.default_rng([self._seed, DRAWING, replicate]).random(n_samples)
        if self._is_bootstrap:
            by_family = np.argsort(self._families, kind="stable")
            seated = by_family[self._family_starts + (keys * self._family_sizes).astype(int)]
        else:
            seated = np.argsort(self._families + keys)
        return np.bincount(seated[self._is_taken], minlength=n_samples)

    def _counts_of(self, first: int, stop: int) -> np.ndarray:
        """Replicates x samples."""
        return np.array([self.counts(replicate) for replicate in range(first, stop)], np.float64)


class RepeatedDraws(NamedTuple):
    """A fit takes a sample that is drawn twice for two. That inflates an F by the design effect Σ c² / Σ c.

    A fair test divides F and its `df` by that, which is about 2 for a bootstrap sample. A "score" is -log10 p.
    """

    design_effect: float
    df: float

    def fair(self, score: float) -> float:
        return self._scaled(score, self.df, 1 / self.design_effect)

    def stricter(self, rule: Rule) -> Rule:
        """The rule for the fit's own tests, that is `rule` for the fair ones."""
        if self.design_effect == 1:
            return rule

        def inflated(p: float) -> float:
            return self._scaled(-math.log10(p), self.df / self.design_effect, self.design_effect)

        exit_p = rule.exit and 10.0 ** -min(inflated(rule.exit), _MOST_EXIT_SCORE)
        return replace(rule, threshold=inflated(rule.enter), exit=exit_p, design_effect=self.design_effect)

    @staticmethod
    def _scaled(score: float, df: float, factor: float) -> float:
        if factor == 1 or score == 0:
            return score
        return f_neg_log10_p(factor * float(f_of_scores(np.array([score]), df)[0]), 1, factor * df)


def _families(model: TraitModel, within: str | None) -> tuple[str | None, np.ndarray]:
    """What the families are called, and the number of each sample's."""
    design = model.design
    coding = model.source.coding
    if not within and design.factors:
        name, factor = next(iter(design.factors.items()))
        return name, factor.codes
    if not within and isinstance(coding, Projected):
        return "the store's families", np.unique(coding.families[design.analysed], return_inverse=True)[1]
    return within, design.strata
