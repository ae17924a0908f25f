"""Fits of a batch of pairs in a logistic mixed model, each of which adds a few columns X to the null fit.

As their coefficients β leave 0, the genetic effect and the fixed effects give way. To first order the log odds then
move by M β, where M = W⁻¹P X (`pql.py` has W and P). Each fit keeps to those directions and a constant, and lowers

    deviance(null log odds + M β) - 2 β'(X - M)'r + β'(X'P X - M'W M) β,

with r = y - μ of the null fit. The last two terms are the change in the genetic effect's penalty. So the first step is
GMMAT's score test, and the later ones follow the curve of the logistic function, with no more products with P.
"""

from typing import NamedTuple

import numpy as np

from .algebra import NUMPY
from .count_tail import CountTail
from .descent import MOST_STEPS, Descent
from .least_squares import ALIASED
from .logistic_fit import LogisticFit

_NO_WEIGHT = 1e-10
_RIDGE = 1e-12  # beside an information of 1 at the start, for a coefficient on its way to infinity


class GeneticFit(NamedTuple):
    """Each array has the pairs as its first axis."""

    objective: np.ndarray
    coefs: np.ndarray
    log_odds: np.ndarray  # pairs x samples


class _Slopes(NamedTuple):
    objective: np.ndarray
    gradient: np.ndarray  # of minus half the objective: pairs x terms
    information: np.ndarray  # pairs x terms x terms


class GeneticPairs:
    """`columns` X and their `precise` products P X are pairs x columns x samples.

    Each column is made orthogonal to those before it, and of length 1, with x'P x as its squares. One that is aliased
    becomes 0. The terms of a fit are the constant and then some first columns.
    """

    def __init__(self, null_fit: LogisticFit, columns: np.ndarray, precise: np.ndarray) -> None:
        weights = null_fit.weights
        fixed, offset, _ = null_fit.working.log_odds
        self._status = null_fit.working.status[None]
        self._null_log_odds = fixed + offset

        centred = columns - (columns @ weights / weights.sum())[..., None]
        mixing = _orthonormalising(centred @ precise.mT, ALIASED * (centred**2 @ weights) + _NO_WEIGHT)
        self.units = mixing.diagonal(axis1=1, axis2=2)  # pairs x columns: what turns a coefficient into its column's
        moves = mixing @ precise * np.divide(1, weights, out=np.zeros_like(weights), where=weights > _NO_WEIGHT)
        constant = np.full_like(moves[:, :1], weights.sum() ** -0.5)
        self._moves = np.concatenate([constant, moves], axis=1)

        # The constant has no penalty. An aliased column gets one, which holds its coefficient at 0.
        pulls = np.vecdot(mixing, (columns @ null_fit.residual)[:, None]) - moves @ null_fit.residual
        stiffness = np.eye(columns.shape[1]) - (moves * weights) @ moves.mT
        self._pulls = np.pad(pulls, ((0, 0), (1, 0)))
        self._stiffness = np.pad(stiffness, ((0, 0), (1, 0), (1, 0)))

    def fit(self, n_columns: int, start: GeneticFit | None = None) -> GeneticFit:
        """The fit of the first columns."""
        n_pairs = len(self._moves)
        n_terms = 1 + n_columns
        coefs = np.zeros((n_pairs, n_terms))
        if start:
            coefs[:, : start.coefs.shape[1]] = start.coefs
        descent = Descent(coefs, slack=1e-9)
        for _ in range(MOST_STEPS):
            tried = self._slopes(descent.unsettled, descent.next_coefs)
            steps = np.linalg.solve(tried.information, tried.gradient[..., None])[..., 0]
            lengths = np.abs(self._moved(descent.unsettled, steps)).max(axis=1)  # in the samples' log odds
            is_last_step = descent.is_last_step
            is_better = descent.advance(tried.objective, steps, lengths, np.vecdot(steps, tried.gradient))
            descent.settle(is_better & is_last_step)
            if not len(descent.unsettled):
                break
        log_odds = self._null_log_odds + self._moved(np.arange(n_pairs), descent.coefs)
        return GeneticFit(descent.lowest, descent.coefs, log_odds)

    def last_effect(self, fit: GeneticFit) -> tuple[np.ndarray, np.ndarray]:
        """The beta and se of the last column of a fit, in that column's own units. They are NaN if it is aliased."""
        unit = self.units[:, fit.coefs.shape[1] - 2]
        unit = np.where(unit > 0, unit, np.nan)
        information = self._slopes(np.arange(len(unit)), fit.coefs).information
        return fit.coefs[:, -1] * unit, np.sqrt(np.linalg.inv(information)[:, -1, -1]) * unit

    def tail_scores(self, without: GeneticFit, dispersion: float) -> np.ndarray:
        """The saddlepoint test of the next column's score at a fit `without` it, scaled as SAIGE does."""
        pairs = np.arange(len(without.coefs))
        _, gradient, information = self._slopes(pairs, np.pad(without.coefs, ((0, 0), (0, 1))))
        slopes = np.linalg.solve(information[:, :-1, :-1], information[:, :-1, -1:])[..., 0]
        contrast = np.column_stack([-slopes, np.ones(len(pairs))])
        variances = np.maximum(np.vecdot(contrast, information[:, -1]), _RIDGE)
        deviates = np.vecdot(contrast, gradient) / np.sqrt(variances * dispersion)

        z = self._moved(pairs, contrast)
        weights = np.empty_like(z)
        NUMPY.logistic_residuals(without.log_odds.copy(), self._status, weights)
        tail = CountTail(without.log_odds, np.ones_like(z))
        return tail.scores(z, deviates * np.sqrt(np.vecdot(z * z, weights)))

    def _moved(self, pairs: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        """Pairs x samples: the change in the log odds."""
        return (coefs[:, None] @ self._moves[pairs, : coefs.shape[1]])[:, 0]

    def _slopes(self, pairs: np.ndarray, coefs: np.ndarray) -> _Slopes:
        n_terms = coefs.shape[1]
        moves = self._moves[pairs, :n_terms]
        pulls = self._pulls[pairs, :n_terms]
        stiffness = self._stiffness[pairs, :n_terms, :n_terms]
        residuals = self._null_log_odds + (coefs[:, None] @ moves)[:, 0]
        weights = np.empty_like(residuals)
        deviance = NUMPY.logistic_residuals(residuals, self._status, weights)
        resistance = np.vecdot(stiffness, coefs[:, None])
        return _Slopes(
            objective=deviance + np.vecdot(coefs, resistance - 2 * pulls),
            gradient=np.vecdot(moves, residuals[:, None]) + pulls - resistance,
            information=(moves * weights[:, None]) @ moves.mT + stiffness + _RIDGE * np.eye(n_terms),
        )


def _orthonormalising(products: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The lower triangles T with T `products` T' = I, but with a row of 0 for a column that keeps under its `least`."""
    mixing = np.zeros_like(products)
    for column in range(products.shape[1]):
        row = -(np.vecdot(mixing, products[:, None, column])[:, None] @ mixing)[:, 0]
        row[:, column] += 1
        squares = np.vecdot(row, np.vecdot(products, row[:, None]))
        mixing[:, column] = row / np.sqrt(np.where(squares > least[:, column], squares, np.inf))[:, None]
    return mixing
