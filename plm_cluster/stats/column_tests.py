"""The tests of a batch of columns, each added alone to a logistic model that is at its estimate.

Let x be a column less its weighted fit on the model's fixed effects. Its score c = x'(y - μ) has the variance
s₀ = Σ μ (1 - μ) x² if the samples are independent. Any genetic effect is held as an offset here. It lowers the variance
to s = x'Px, and a caller allows for that by the ratio s / s₀.

Rows have the shape (columns, n), and stay in a back end's memory.
"""

import math
from functools import cached_property

import numpy as np

from .algebra import Algebra, Array, copy_of
from .distributions import f_neg_log10_ps, f_of_scores
from .firth import MOST_PRODUCTS, BatchFits, LogisticBatch
from .irls import WorkingModel
from .saddlepoint import StatusTail

MOST_REFITTED = 40  # fixed effects. More are held at their estimates while a column is fitted.
_LARGEST_GUESS = 2.0


class ColumnTests:
    def __init__(self, algebra: Algebra, working: WorkingModel) -> None:
        self._algebra = algebra
        self._working = working
        self._directions = algebra.to_backend(working.directions)
        self._weighted_directions = algebra.to_backend(working.directions * working.weights)
        self._weights = algebra.to_backend(working.weights[None])
        self._residual = algebra.to_backend(working.residual[None])
        self._tail = StatusTail(working.chances, algebra)

    def adjust(self, rows: Array) -> np.ndarray:
        """Take the fixed effects out of the rows, in place, and give their s₀. The other methods take such rows."""
        algebra = self._algebra
        algebra.subtract(rows, algebra.products(rows, self._weighted_directions), self._directions)
        weighted = copy_of(algebra, rows)
        algebra.multiply(weighted, self._weights)
        return algebra.to_host(algebra.paired_products(rows, weighted))

    def scores(self, rows: Array) -> np.ndarray:
        """Each row's c."""
        return self._algebra.to_host(self._algebra.products(rows, self._residual))[:, 0]

    def tail_scores(self, rows: Array, c: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """The saddlepoint -log10 p of these scores. Each p's chi-square is divided by its ratio s / s₀.

        Scaling c itself would take a rare allele whose carriers are all cases past the most that they can give.
        """
        return f_neg_log10_ps(f_of_scores(self._tail.scores(rows, c), math.inf) / ratios, 1, math.inf)

    def by_firth(self, rows: Array, s0: np.ndarray) -> BatchFits:
        return self._penalised.fit([rows], is_penalised=True, guesses=self._guesses(rows, s0))

    def by_likelihood(self, rows: Array, s0: np.ndarray) -> BatchFits:
        return self._at_estimate.fit([rows], is_penalised=False, guesses=self._guesses(rows, s0))

    def _guesses(self, rows: Array, s0: np.ndarray) -> np.ndarray:
        """Newton's first step, which is far too long for a rare allele."""
        return (self.scores(rows) / s0).clip(-_LARGEST_GUESS, _LARGEST_GUESS)

    @property
    def refits_fixed_effects(self) -> bool:
        rank = self._working.rank
        n = len(self._working.status)
        return rank <= MOST_REFITTED and rank * (rank + 1) // 2 * n <= MOST_PRODUCTS

    @cached_property
    def _at_estimate(self) -> LogisticBatch:
        """Its coefficients are the changes in the model's."""
        fixed, offset, _ = self._working.log_odds
        return self._batch(fixed + offset)

    @cached_property
    def _penalised(self) -> LogisticBatch:
        """Firth's fits cannot begin from an estimate that may be infinite."""
        return self._batch(self._working.log_odds.offset) if self.refits_fixed_effects else self._at_estimate

    def _batch(self, offset: np.ndarray) -> LogisticBatch:
        working = self._working
        contrasts = working.contrasts if self.refits_fixed_effects else working.contrasts[:0]
        return LogisticBatch(self._algebra, working.status, np.vstack([np.ones(len(offset)), contrasts]), offset)
