"""One logistic model, by Newton's method: logit P(case) = fixed effects + b.

The offset b is 0, or else a random effect with the covariance τK. Then b = τK u, and what is lowered is the penalised
deviance, -2 log likelihood + u'b. At its minimum u is the residual y - μ.

A model may have no finite estimate. It then runs to its limit, in which the samples that it separates have no weight.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..errors import PlmError
from .algebra import NUMPY
from .descent import LONGEST_STEP, SETTLED
from .least_squares import LinearFit

LEAST_DISPERSION = 1.04
_MOST_LEVERAGE = 0.5
_NO_INFORMATION = 1e-13  # times n, for a direction with a mean square of 1
_MOST_STEPS = 500
_MOST_HALVINGS = 40


class LogOdds(NamedTuple):
    """Each has the shape (n,)."""

    fixed: np.ndarray
    offset: np.ndarray  # b
    pulls: np.ndarray  # u

    @staticmethod
    def without_offset(fixed: np.ndarray) -> "LogOdds":
        return LogOdds(fixed, np.zeros(len(fixed)), np.zeros(len(fixed)))

    def moved(self, step: "LogOdds", share: float) -> "LogOdds":
        return LogOdds(*(here + share * change for here, change in zip(self, step, strict=True)))


class WorkingModel:
    """The weighted least squares that stand for a logistic model near some log odds.

    `contrasts` (rank - 1, n) span the fixed effects together with a constant, and each has a mean square near 1. The
    `directions` D span them too, apart from any that have no information left, and have D W D' = I.
    """

    def __init__(self, status: np.ndarray, contrasts: np.ndarray, log_odds: LogOdds) -> None:
        self.status = status
        self.contrasts = contrasts
        self.log_odds = log_odds
        residuals = (log_odds.fixed + log_odds.offset)[None]
        weights = np.empty_like(residuals)
        self.deviance = float(NUMPY.logistic_residuals(residuals, status[None], weights)[0])
        self.penalised_deviance = self.deviance + float(log_odds.pulls @ log_odds.offset)
        self.residual = residuals[0]  # y - μ
        self.weights = weights[0]  # μ (1 - μ)
        self.roots = np.sqrt(self.weights)

    @property
    def rank(self) -> int:
        return len(self.contrasts) + 1

    @property
    def chances(self) -> np.ndarray:
        return self.status - self.residual

    @cached_property
    def directions(self) -> np.ndarray:
        """The first is the constant."""
        total, means, factor = self._information
        return np.vstack([np.full(len(self.status), total**-0.5), factor.T @ (self.contrasts - means[:, None])])

    @cached_property
    def excess_variance(self) -> float:
        """How many times the variance of a score exceeds Σ w x², for the weights w.

        Fitting many columns, such as a level for each matched set, lowers a weight by about its leverage h. So this is
        the mean of 1 / (1 - h), weighted by w.
        """
        weights = self.weights
        leverages = np.minimum(weights * np.einsum("kn,kn->n", self.directions, self.directions), _MOST_LEVERAGE)
        return float((weights / (1 - leverages)).sum() / weights.sum())

    @property
    def dispersion(self) -> float:
        """The `excess_variance`, or 1 where it is too near 1 to make a marker a false hit."""
        return self.excess_variance if self.excess_variance > LEAST_DISPERSION else 1.0

    def at(self, log_odds: LogOdds) -> "WorkingModel":
        return WorkingModel(self.status, self.contrasts, log_odds)

    def explained(self, weighted: np.ndarray) -> np.ndarray:
        """The weighted fit D'D W x of rows x (..., n) on the fixed effects, from the rows W x."""
        total, means, factor = self._information
        sums = weighted.sum(axis=-1, keepdims=True)
        slopes = (weighted @ self.contrasts.T - sums * means) @ factor @ factor.T
        return slopes @ self.contrasts + (sums / total - (slopes @ means)[..., None])

    @cached_property
    def _information(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The total weight, the contrasts' weighted means, and a factor of the inverse of their centred products."""
        total = float(self.weights.sum())
        means = self.contrasts @ self.weights / total
        whitened = self.contrasts * self.roots
        values, rotation = np.linalg.eigh(whitened @ whitened.T - total * np.outer(means, means))
        is_kept = values > _NO_INFORMATION * len(self.status)
        return total, means, rotation[:, is_kept] / np.sqrt(values[is_kept])


# Newton's step for the random effect: the changes in b and in u.
RandomStep = Callable[[WorkingModel], tuple[np.ndarray, np.ndarray]]


def contrasts_of(span: LinearFit) -> np.ndarray:
    """Rows with a mean square of 1 that span a fit's columns together with a constant, of shape (rank - 1, n)."""
    sizes = span.group_sizes
    indicators = span.groups == np.arange(1, len(sizes))[:, None]
    return np.vstack([indicators / np.sqrt(sizes[1:, None]), span.vectors]) * np.sqrt(span.n)


def constant_start(status: np.ndarray, contrasts: np.ndarray) -> WorkingModel:
    """The fit of an intercept alone. The status must have both values."""
    share = status.mean()
    return WorkingModel(status, contrasts, LogOdds.without_offset(np.full(len(status), np.log(share / (1 - share)))))


def maximised(working: WorkingModel, random_step: RandomStep | None = None) -> WorkingModel:
    """The model at its estimate, from any start. A step that raises the penalised deviance is halved."""
    no_change = np.zeros(len(working.status))
    reach = LONGEST_STEP  # it doubles while steps of that length do well
    for _ in range(_MOST_STEPS):
        of_offset, of_pulls = random_step(working) if random_step else (no_change, no_change)
        step = LogOdds(working.explained(working.residual - working.weights * of_offset), of_offset, of_pulls)
        change = step.fixed + step.offset
        fall = working.weights @ change**2 + of_pulls @ of_offset
        length = np.abs(change).max()
        share = reach / max(length, reach)
        reach = 2 * reach if length > reach else LONGEST_STEP
        for _ in range(_MOST_HALVINGS):
            tried = working.at(working.log_odds.moved(step, share))
            if tried.penalised_deviance <= working.penalised_deviance * (1 + 1e-11) + SETTLED:
                break
            share /= 2
            reach = LONGEST_STEP
        working = tried
        if fall < SETTLED:
            return working
    raise PlmError("The logistic fit did not converge. Use fewer covariates and factors, or add --model linear.")
