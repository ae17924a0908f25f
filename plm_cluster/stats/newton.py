"""Newton's method for a batch of logistic fits.

With X the columns, p the fitted chances, W the weights totals p (1 - p) and r the residuals cases - totals p, a step is

    (X'WX)⁻¹ X'r.

The pairs are the last axis of every array here. A fit may have no finite estimate. It then runs to its limit, in which
the deviance is still defined, and so is any coefficient that keeps its information.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .descent import LONGEST_STEP, MOST_STEPS, SETTLED
from .least_squares import ALIASED

_NO_PIVOT = 1e-13  # the share of a column's squares that is rounding error


class LogisticProblem(ABC):
    """The data of a batch of fits.

    `terms` is 9 x terms: each term's value in each cell. The coefficients are the covariates' and then the terms'.
    """

    @property
    @abstractmethod
    def filled(self) -> np.ndarray:
        """9 x pairs: whether each cell has a sample."""

    @abstractmethod
    def take(self, pairs: np.ndarray) -> Self:
        """The problem of just some pairs, given as flags."""

    @abstractmethod
    def start(self, terms: np.ndarray) -> np.ndarray:
        """Coefficients x pairs, to begin from."""

    @abstractmethod
    def slopes(self, terms: np.ndarray, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's deviance, and the equations of its step.

        Those are coefficients x (coefficients + 1) x pairs: the upper triangle of X'WX, with X'r as one more column.
        """


class NewtonFit(NamedTuple):
    deviance: np.ndarray  # -2 log likelihood; NaN if the fit did not settle
    coefs: np.ndarray
    information: np.ndarray  # of the last coefficient, given the others
    is_aliased: np.ndarray  # whether the last coefficient is aliased


@dataclass
class _Unsettled:
    """The pairs whose fits are still going on."""

    pairs: np.ndarray  # their places in the batch
    is_filled: np.ndarray
    coefs: np.ndarray
    step: np.ndarray  # that led to the coefficients
    lowest: np.ndarray  # the lowest deviance so far
    last_fall: np.ndarray  # in deviance, as the last step promised it
    reach: np.ndarray  # the longest that the next step may be; it doubles while steps of that length do well

    def take(self, flags: np.ndarray) -> "_Unsettled":
        return _Unsettled(*(array.compress(flags, axis=-1) for array in vars(self).values()))


def newton(
    problem: LogisticProblem, terms: np.ndarray, wants_coefs: bool = False, start: np.ndarray | None = None
) -> NewtonFit:
    """Fit every pair. A step that raises the deviance is halved. Coefficients need one step more than the deviance."""
    coefs = problem.start(terms) if start is None else start
    n_coefs, n_pairs = coefs.shape
    n_covariates = n_coefs - terms.shape[1]
    fit = NewtonFit(np.empty(n_pairs), np.empty((n_coefs, n_pairs)), np.empty(n_pairs), np.empty(n_pairs, bool))
    now = _Unsettled(
        np.arange(n_pairs),
        problem.filled,
        coefs,
        step=np.zeros((n_coefs, n_pairs)),
        lowest=np.full(n_pairs, np.inf),
        last_fall=np.full(n_pairs, np.inf),
        reach=np.full(n_pairs, LONGEST_STEP),
    )
    for iteration in range(MOST_STEPS):
        deviance, equations = problem.slopes(terms, now.coefs)
        last_squares = equations[-1, -2].copy()
        full_step, fall, information = solve(equations)
        if iteration == 0:
            fit.is_aliased[:] = information <= ALIASED * last_squares
        fit.deviance[now.pairs] = deviance - fall
        fit.information[now.pairs] = information
        fit.coefs[:, now.pairs] = now.coefs

        is_worse = deviance > now.lowest * (1 + 1e-9) + 1e-9
        deciding_fall = np.where(fall < SETTLED**2, 0, now.last_fall) if wants_coefs else fall
        goes_on = is_worse | (deciding_fall > SETTLED)
        if not goes_on.any():
            return fit

        length = (np.abs(terms @ full_step[n_covariates:]) * now.is_filled).max(axis=0)
        within_reach = full_step * (now.reach / np.maximum(length, now.reach))
        now.step = np.where(is_worse, now.step / 2, within_reach)
        now.coefs = now.coefs + np.where(is_worse, -now.step, now.step)
        now.reach = np.where(is_worse | (length < now.reach), LONGEST_STEP, 2 * now.reach)
        now.lowest = np.where(is_worse, now.lowest, deviance)
        now.last_fall = np.where(is_worse, np.inf, fall)
        if not goes_on.all():
            problem = problem.take(goes_on)
            now = now.take(goes_on)
    fit.deviance[now.pairs] = np.nan
    return fit


def evaluate(cases: np.ndarray, totals: np.ndarray, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair's deviance, and the weights and residuals. All else is rows x pairs.

    All are computed from each row's less likely status, so that no digit is lost in the tails. To save time, an array
    that is no longer needed takes the next result.
    """
    size = np.abs(log_odds)
    sign = np.copysign(1.0, -log_odds)  # 1 where a case is the less likely status, and -1 where a control is
    odds = np.exp(-size)
    one_plus_odds = 1 + odds
    n_unlikely = cases * sign - totals * np.minimum(sign, 0)
    half_deviance = np.einsum("rp,rp->p", totals, np.log(one_plus_odds))
    half_deviance += np.einsum("rp,rp->p", n_unlikely, size)

    n_expected = np.multiply(totals, odds, out=odds)
    n_expected /= one_plus_odds
    residuals = np.subtract(n_unlikely, n_expected, out=n_unlikely)
    residuals *= sign
    weights = np.divide(n_expected, one_plus_odds, out=one_plus_odds)
    return 2 * half_deviance, weights, residuals


def solve(equations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Newton's step, the fall in deviance that it promises, and the last pivot, by elimination in place.

    A coefficient whose column has no pivot does not move.
    """
    size = len(equations)
    least_pivots = _NO_PIVOT * equations[range(size), range(size)] + 1e-200
    inverse_pivots = np.zeros_like(least_pivots)
    for k in range(size):
        pivot = equations[k, k]
        np.divide(1, pivot, out=inverse_pivots[k], where=pivot > least_pivots[k])
        multiples = equations[k, k + 1 : -1] * inverse_pivots[k]
        equations[k + 1 :, k + 1 :] -= multiples[:, None] * equations[k, k + 1 :]

    step = np.zeros_like(least_pivots)
    for k in reversed(range(size)):
        of_later = (equations[k, k + 1 : -1] * step[k + 1 :]).sum(axis=0)
        step[k] = (equations[k, -1] - of_later) * inverse_pivots[k]
    fall = (equations[:, -1] ** 2 * inverse_pivots).sum(axis=0)
    return step, fall, equations[-1, -2]
