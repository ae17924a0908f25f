"""Logistic regression for a status: logit P(case) = Xb + x beta. With relatives it has a genetic effect too.

A marker's test is the score test at the fit without it. `stats/irls.py` gives the fit, and `stats/pql.py` the genetic
effect.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from ..comm import Comm
from ..engine.sweep import Sweeper
from ..stats.least_squares import LinearFit
from ..stats.logistic_fit import LogisticFit
from ..stats.pql import LATENT_VARIANCE, GeneticEffect
from .base import Scores, TraitModel, Variances, nothing_left
from .held_kinship import HeldKinship
from .relatedness import Relatedness
from .resident_kinship import KinshipAmong, ResidentKinship


@dataclass(frozen=True)
class LogisticModel(TraitModel):
    comm: Comm

    shares_fit = False  # the weights are the trait's own
    draws_permutations = True
    unexplained = "deviance"

    def null_fit(self) -> LogisticFit:  # type: ignore[override]
        return replace(self, conditioned=[]).fit()

    def fit(self, markers: Iterable[int] = ()) -> LogisticFit:  # type: ignore[override]
        return LogisticFit(self.design.values, self._span(markers))

    def scores(self, fit: LinearFit, sweeper: Sweeper) -> Scores:
        raise NotImplementedError

    def _span(self, markers: Iterable[int]) -> LinearFit:
        """The same terms by least squares."""
        span = self.design.fit()
        if indices := [*self.conditioned, *markers]:
            distinct, places = np.unique(indices, return_inverse=True)
            span.extend(self.columns(span, distinct)[places])
        return span


@dataclass(frozen=True)
class LogisticMixedModel(LogisticModel):
    """The `relatives` give a kinship, with a matrix or without. Until it is `estimated`, it has no genetic effect."""

    relatives: Relatedness | ResidentKinship
    among: HeldKinship | KinshipAmong | None = field(default=None, kw_only=True)
    genetic: GeneticEffect | None = field(default=None, kw_only=True)
    last_fit: tuple[list[int], LogisticFit] | None = field(default=None, kw_only=True)  # REML's, with all its markers

    shares_passes = False  # each holds its own weighted kinship
    fits_are_collective = True
    allows_for_relatedness = True
    unexplained = "deviance"

    def estimated(self, without: str | None = None, known: Variances | None = None) -> Self:
        among: HeldKinship | KinshipAmong
        if isinstance(self.relatives, Relatedness):
            spectrum = self.relatives.spectrum(self.design, without)
            rows = np.arange(len(self.design.values))
            among = HeldKinship(self.relatives, spectrum, rows, self.source, self.design.samples)
        else:
            among = self.relatives.among(self.design, without)
        model = replace(self, among=among, genetic=among.effect()).refitted([], known)
        if not model.variances:
            raise nothing_left(self.design.trait, is_mixed=True)
        return model

    def estimated_for_pairs(self, known: Variances | None = None) -> Self:
        return self.estimated(known=known)

    def refitted(self, markers: Sequence[int], known: Variances | None = None) -> Self:
        """A fit that leaves nothing to estimate τ from keeps the one that it has."""
        genetic = self.genetic
        assert genetic
        if known:
            return replace(self, genetic=replace(genetic, ratio=known["vg"]), variances=known, last_fit=None)
        independent = super().fit(markers)
        if self.comm.max(independent.is_perfect) or independent.df_resid < 2:
            return self
        ratio, log_odds = genetic.kinship.led(partial(genetic.by_reml, independent.working))
        genetic = replace(genetic, ratio=ratio)
        fit = LogisticFit(self.design.values, independent.span, genetic, log_odds)
        variances = Variances(vg=ratio, ve=LATENT_VARIANCE, heritability=genetic.heritability)
        return replace(self, genetic=genetic, variances=variances, last_fit=([*self.conditioned, *markers], fit))

    def drawn(self, counts: np.ndarray) -> Self:
        assert self.among and self.genetic
        model = super().drawn(counts)
        among = self.among.drawn(counts if isinstance(self.among, HeldKinship) else model.design.analysed)
        return replace(model, among=among, genetic=replace(among.effect(), ratio=self.genetic.ratio), last_fit=None)

    def fit(self, markers: Iterable[int] = ()) -> LogisticFit:  # type: ignore[override]
        markers = list(markers)
        if self.last_fit and self.last_fit[0] == [*self.conditioned, *markers]:
            return self.last_fit[1].copy()
        return LogisticFit(self.design.values, self._span(markers), self.genetic)
