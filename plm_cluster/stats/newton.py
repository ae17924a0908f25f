"""Newton's method for a batch of logistic fits.

The pairs are the last axis of every array here. A fit may have no finite estimate. It then runs to its limit, in which
the deviance is still defined, and so is any coefficient that keeps its information.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from .model import ALIASED

SETTLED = 1e-10  # a fall in deviance that is not worth a step
_NO_PIVOT = 1e-13  # of a column's squares, what is rounding error
_LONGEST_STEP = 5.0  # in a cell's log odds; it doubles while steps of that length do well
_MOST_STEPS = 200


class Problem(ABC):
    """What is fitted: `cases` and `totals` are rows x pairs. Coefficients are the covariates' and then the terms'."""

    cases: np.ndarray
    totals: np.ndarray

    @property
    @abstractmethod
    def filled(self) -> np.ndarray:
        """Whether each cell has a sample."""

    @abstractmethod
    def take(self, pairs: np.ndarray) -> Self: ...

    @abstractmethod
    def start(self, terms: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def predict(self, terms: np.ndarray, coefs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def equations(self, terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """The upper triangle of X'WX, with X'r as one more column."""


class Fit(NamedTuple):
    deviance: np.ndarray  # -2 log likelihood; NaN if the fit did not settle
    coefs: np.ndarray
    information: np.ndarray  # of the last coefficient, given the others
    is_aliased: np.ndarray  # whether that one is


def newton(rows: Problem, terms: np.ndarray, wants_coefs: bool = False, start: np.ndarray | None = None) -> Fit:
    """A step that raises the deviance is halved. Coefficients need one step more than the deviance does."""
    coefs, is_filled = rows.start(terms) if start is None else start, rows.filled
    (size, m), q = coefs.shape, terms.shape[1]
    fit, active = Fit(np.empty(m), np.empty((size, m)), np.empty(m), np.empty(m, bool)), np.arange(m)
    step, lowest, last_fall = np.zeros((size, m)), np.full(m, np.inf), np.full(m, np.inf)
    reach = np.full(m, _LONGEST_STEP)
    for turn in range(_MOST_STEPS):
        deviance, weights, residuals = _evaluate(rows, rows.predict(terms, coefs))
        equations = rows.equations(terms, weights, residuals)
        squares = equations[-1, -2].copy()
        new_step, fall, information = _solve(equations)
        if not turn:
            fit.is_aliased[:] = information <= ALIASED * squares
        is_worse = deviance > lowest * (1 + 1e-9) + 1e-9
        fit.deviance[active], fit.information[active], fit.coefs[:, active] = deviance - fall, information, coefs
        goes_on = is_worse | ((np.where(fall < SETTLED**2, 0, last_fall) if wants_coefs else fall) > SETTLED)
        if not goes_on.any():
            break
        longest = (np.abs(terms @ new_step[size - q :]) * is_filled).max(axis=0)
        step = np.where(is_worse, step / 2, new_step * (reach / np.maximum(longest, reach)))
        reach = np.where(is_worse | (longest < reach), _LONGEST_STEP, 2 * reach)
        coefs = coefs + np.where(is_worse, -step, step)
        lowest, last_fall = np.where(is_worse, lowest, deviance), np.where(is_worse, np.inf, fall)
        if not goes_on.all():
            rows, state = rows.take(goes_on), (coefs, step, lowest, last_fall, reach, is_filled, active)
            coefs, step, lowest, last_fall, reach, is_filled, active = (
                array.compress(goes_on, axis=-1) for array in state
            )
    else:
        fit.deviance[active] = np.nan
    return fit


def _evaluate(rows: Problem, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The deviance, weights and residuals, all from the less likely status so that no digit is lost in the tails."""
    size, away = np.abs(log_odds), np.copysign(1.0, -log_odds)
    odds = np.exp(-size)
    surprises = rows.cases * away - rows.totals * np.minimum(away, 0)
    deviance = np.einsum("rp,rp->p", rows.totals, np.log(total := 1 + odds)) + np.einsum("rp,rp->p", surprises, size)
    expected = np.multiply(rows.totals, odds, out=odds)
    expected /= total
    surprises -= expected
    surprises *= away
    return 2 * deviance, np.divide(expected, total, out=total), surprises


def _solve(equations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Newton's step, the fall in deviance that it promises, and the last pivot. A column with no pivot stays still."""
    size = len(equations)
    least = _NO_PIVOT * equations[range(size), range(size)] + 1e-200
    per_pivot, step = np.zeros_like(least), np.zeros_like(least)
    for k in range(size):
        np.divide(1, equations[k, k], out=per_pivot[k], where=equations[k, k] > least[k])
        equations[k + 1 :, k + 1 :] -= (equations[k, k + 1 : -1] * per_pivot[k])[:, None] * equations[k, k + 1 :]
    for k in reversed(range(size)):
        step[k] = (equations[k, -1] - (equations[k, k + 1 : -1] * step[k + 1 :]).sum(axis=0)) * per_pivot[k]
    return step, (equations[:, -1] ** 2 * per_pivot).sum(axis=0), equations[-1, -2]
