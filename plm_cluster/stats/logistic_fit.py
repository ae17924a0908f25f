"""A logistic model that grows one column at a time, with a genetic effect or without. `irls.py` gives the model."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from .algebra import NUMPY, Algebra, Array, copy_of, moved
from .irls import LogOdds, WorkingModel, constant_start, contrasts_of, maximised
from .least_squares import LinearFit
from .pql import GeneticEffect, WorkingCovariance

_PERFECT = 2 * math.log(2)  # under this deviance no sample is on the wrong side, so the model separates them all


class LogisticFit:
    """The fixed effects are the columns of `span`, a fit by least squares that also says which of them are aliased.

    With a `genetic` effect, all the ranks must make and extend it together. `known` are the log odds at the estimate.
    Where least squares has sums of squares, it has deviances: `tss` is that of an intercept alone, at the same τ.
    """

    def __init__(
        self, status: np.ndarray, span: LinearFit, genetic: GeneticEffect | None = None, known: LogOdds | None = None
    ) -> None:
        self.n = span.n
        self.span = span
        self.genetic = genetic if genetic and genetic.ratio else None
        start = constant_start(status, contrasts_of(span))
        self.tss = self.estimate_from(constant_start(status, start.contrasts[:0])).penalised_deviance
        self.working = start.at(known) if known else self.estimate_from(start)

    @property
    def rank(self) -> int:
        return self.span.rank

    @property
    def df_resid(self) -> int:
        return self.span.df_resid

    @property
    def rss(self) -> float:
        """The deviance, with any genetic effect's penalty."""
        return self.working.penalised_deviance

    @property
    def deviance(self) -> float:
        return self.rss

    @property
    def is_perfect(self) -> bool:
        return self.rss < _PERFECT

    @property
    def residual(self) -> np.ndarray:
        """y - μ."""
        return self.working.residual

    @property
    def chances(self) -> np.ndarray:
        return self.working.chances

    @property
    def weights(self) -> np.ndarray:
        return self.working.weights

    @property
    def offset(self) -> np.ndarray:
        """Each sample's predicted genetic effect, in log odds."""
        return self.working.log_odds.offset

    @cached_property
    def covariance(self) -> WorkingCovariance:
        assert self.genetic
        return self.genetic.covariance(self.working)

    def copy(self) -> Self:
        """A model that can grow without changing this one."""
        twin = copy.copy(self)
        twin.span = self.span.copy(room=1)
        return twin

    def extend(self, columns: np.ndarray) -> None:
        """Add `columns`, of shape (columns, n), and estimate all the effects again. τ is held."""
        self.span.extend(columns)
        vars(self).pop("covariance", None)
        start = constant_start(self.working.status, contrasts_of(self.span))
        self.working = self.estimate_from(start if self.genetic else start.at(self.working.log_odds))

    def with_columns(self, columns: np.ndarray) -> Self:
        larger = self.copy()
        larger.extend(columns)
        return larger

    def become(self, other: "LogisticFit") -> None:
        """Take the place of a copy that has grown, which must not be used again."""
        vars(self).clear()
        vars(self).update(vars(other))

    def drawn(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """For a status that each generator draws from the fit, the whitened residual S W⁻¹(y - μ)."""
        working = self.working
        chances = working.chances
        residuals = np.array([generator.random(self.n) < chances for generator in generators]) - chances
        return residuals / working.roots - working.explained(residuals) * working.roots

    def estimate_from(self, start: WorkingModel) -> WorkingModel:
        """Any model of the same samples and τ at its estimate, from a start that has no offset."""
        genetic = self.genetic
        if not genetic:
            return maximised(start)
        return start.at(genetic.kinship.led(lambda: genetic.fitted(maximised(start)).log_odds))

    def precision_times(self, rows: Array, source: Algebra = NUMPY) -> Array:
        """P x for each row x, in the memory of `source`, as the rows are. x'Px is the variance of x'(y - μ).

        With a kinship that has no matrix, this must run on the root, within its `led`.
        """
        if not self.genetic:
            weighted = source.to_host(rows) * self.weights
            return source.to_backend(weighted - self.working.explained(weighted) * self.weights)
        kinship = self.covariance.kinship
        algebra = kinship.algebra
        solved = self.covariance.inverse_times(kinship.whitened(copy_of(algebra, moved(rows, source, algebra))))
        algebra.multiply(solved, kinship.roots)
        return moved(solved, algebra, source)
