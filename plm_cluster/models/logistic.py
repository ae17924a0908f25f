"""Logistic regression for a status: logit P(case) = Xb + x beta. With relatives it has a genetic effect too.

A marker's test is the score test at the fit without it. `stats/irls.py` gives the fit, and `stats/pql.py` the genetic
effect.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from ..comm import Comm
from ..engine.reader import RowSource
from ..engine.status_scores import StatusScores
from ..engine.sweep import Sweeper
from ..stats.algebra import Algebra
from ..stats.distributions import f_neg_log10_p
from ..stats.logistic_fit import LogisticFit
from ..stats.logistic_terms import LogisticTerms
from ..stats.pql import LATENT_VARIANCE, GeneticEffect
from ..stats.summary import TermFit
from .adjusting import Adjuster, StatusAdjuster
from .base import Scores, TraitModel, Variances
from .beside import ScoresBeside
from .design import Design, nothing_left
from .held_kinship import HeldKinship
from .relatedness import Relatedness
from .resident_kinship import KinshipAmong, ResidentKinship
from .scan_tests import ScanTests
from .status_search import LogisticScores
from .status_tests import StatusTests

ModelFields = tuple[Design, RowSource, list[int], float, float]  # the first of any `TraitModel`


@dataclass(frozen=True)
class LogisticModel(TraitModel[LogisticFit]):
    comm: Comm

    shares_fit = False  # the weights are the trait's own
    draws_permutations = True
    unexplained = "deviance"

    def null_fit(self) -> LogisticFit:
        return replace(self, conditioned=[]).fit()

    def fit(self, markers: Iterable[int] = ()) -> LogisticFit:
        return LogisticFit(self.design.values, self.ordinary_fit(markers))

    def test_df(self, fit: LogisticFit) -> float:
        return math.inf

    def terms(self, fit: LogisticFit, widths: Sequence[int], first: int) -> list[TermFit]:
        return LogisticTerms(fit, self.is_calibrated).terms(widths, first)

    def scores_beside(self, fit: LogisticFit, markers: Sequence[int]) -> ScoresBeside:
        """By the likelihood ratio."""

        def scores(place: int, neighbours: np.ndarray) -> Iterator[float]:
            without = self.fit([*markers[:place], *markers[place + 1 :]])
            for neighbour in neighbours.tolist():
                column = self.columns(fit, np.array([neighbour]))
                alone = without.with_columns(column)
                both = fit.with_columns(column)
                is_evidence = both.rank > alone.rank > without.rank
                yield f_neg_log10_p(alone.rss - both.rss, 1, math.inf) if is_evidence else math.nan

        return scores

    def adjuster(
        self, fit: LogisticFit, markers: Sequence[int], dropped: Collection[int], algebra: Algebra
    ) -> Adjuster:
        kept = [marker for marker in markers if marker not in dropped]
        return StatusAdjuster(self.fit(kept) if dropped else fit, algebra)

    def scores(self, fit: LogisticFit, sweeper: Sweeper) -> Scores:
        return LogisticScores(self._status_scores(fit, sweeper), self.is_calibrated)

    def scan_tests(self, fit: LogisticFit, sweeper: Sweeper) -> ScanTests:
        return StatusTests(self._status_scores(fit, sweeper), self.is_calibrated)

    def _status_scores(self, fit: LogisticFit, sweeper: Sweeper) -> StatusScores:
        return StatusScores(sweeper.member(self.design.analysed, self.filters), fit, self.comm)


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
    unexplained = "deviance that kinship leaves"

    @property
    def solves_by_iterating(self) -> bool:
        return isinstance(self.relatives, ResidentKinship)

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

    def fit(self, markers: Iterable[int] = ()) -> LogisticFit:
        markers = list(markers)
        if self.last_fit and self.last_fit[0] == [*self.conditioned, *markers]:
            return self.last_fit[1].copy()
        return LogisticFit(self.design.values, self.ordinary_fit(markers), self.genetic)


def logistic_model(
    fields: ModelFields, comm: Comm, relatives: Relatedness | ResidentKinship | None, is_plain: bool = False
) -> LogisticModel:
    if relatives:
        return LogisticMixedModel(*fields, comm, relatives, refits_variances=not is_plain, is_calibrated=not is_plain)
    return LogisticModel(*fields, comm, is_calibrated=not is_plain)
