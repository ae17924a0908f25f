"""Coefficients, standard errors and term tests of a finished logistic model, as R's `summary` and `drop1` give them.

A term's F is its likelihood ratio over its df: how far the deviance rises without it. With a genetic effect that is the
penalised deviance, at the same τ, and all of this is collective.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .algebra import NUMPY
from .column_tests import MOST_REFITTED, ColumnTests
from .distributions import f_neg_log10_p
from .firth import LogisticBatch
from .irls import LogOdds, WorkingModel, constant_start
from .logistic_fit import LogisticFit
from .saddlepoint import CHECKED_SCORE
from .summary import Coefficients, TermFit, columns_of_terms

_LEAST_WEIGHT = 1e-9  # the mean over a direction's squares. With less, the model settles its samples' status.
_LEAST_SHARE = 1e-9  # of a coefficient's squares, along such directions, for it to be infinite


class LogisticTerms:
    """If it `is_calibrated`, a small p is the saddlepoint's, and an infinite estimate is replaced by Firth's."""

    def __init__(self, fit: LogisticFit, is_calibrated: bool) -> None:
        span = fit.span
        self._fit = fit
        self._is_calibrated = is_calibrated
        self._coefficients = Coefficients(span)
        indicators = span.groups == np.arange(len(span.group_sizes))[:, None]
        self._basis = np.vstack([indicators / np.sqrt(span.group_sizes)[:, None], span.vectors])  # (rank, n)

    @cached_property
    def estimates(self) -> np.ndarray:
        """Each column's coefficient, as far as the fit has run. An aliased column has 0."""
        return self._coefficients.inverse @ (self._basis @ self._fit.working.log_odds.fixed)

    def terms(self, widths: Sequence[int], first: int = 0) -> list[TermFit]:
        """As `summary.fit_terms`. The intercept has Wald's test.

        Many other fixed effects make a term's estimates too large by about their dispersion, which is then undone.
        """
        beta, se = self._reported()
        terms = []
        for columns in columns_of_terms(widths)[first:]:
            part = slice(columns.start, columns.stop)
            if columns.start:
                lost = self._coefficients.lost_directions(columns)
                smaller = self._without(lost) if len(lost) else self._fit.working
                bias = smaller.dispersion if self._is_calibrated and smaller.rank > MOST_REFITTED else 1.0
                test = self._test(smaller, self._fit.working, lost)
                terms.append(TermFit(beta[part] / bias, se[part] / math.sqrt(bias), *test))
            else:
                wald = float(beta[0] / se[0]) ** 2
                terms.append(TermFit(beta[part], se[part], wald, 1, wald, f_neg_log10_p(wald, 1, math.inf)))
        return terms

    def sequential(self, ranks: Sequence[int]) -> list[TermFit]:
        """The test of each rise in rank from 1 on, after those before it, as R's `anova` gives it. It has no beta."""
        fit = self._fit
        status = fit.working.status
        smaller = fit.estimate_from(constant_start(status, fit.working.contrasts[:0]))
        tests = []
        for start, stop in itertools.pairwise([1, *ranks]):
            larger = fit.estimate_from(constant_start(status, fit.working.contrasts[: stop - 1]))
            tests.append(TermFit(np.empty(0), np.empty(0), *self._test(smaller, larger, np.eye(fit.rank)[start:stop])))
            smaller = larger
        return tests

    def _reported(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and their standard errors, or NaN where a column is aliased."""
        inverse = self._coefficients.inverse
        beta = self.estimates.copy()
        se = np.sqrt(self._variances(inverse @ self._basis))
        is_infinite = self._are_infinite()
        if is_infinite.any() and self._is_calibrated:
            rows = inverse[is_infinite] @ self._basis
            firth = self._by_firth()
            beta[is_infinite] = rows @ firth.log_odds.fixed
            se[is_infinite] = np.linalg.norm(rows @ firth.directions.T, axis=1)
        else:
            beta[is_infinite] = np.copysign(np.inf, beta[is_infinite])
            se[is_infinite] = np.nan
        is_fitted = self._coefficients.is_fitted
        return np.where(is_fitted, beta, np.nan), np.where(is_fitted, se, np.nan)

    def _by_firth(self) -> WorkingModel:
        """Any genetic effect is held."""
        working = self._fit.working
        columns = self._basis * math.sqrt(self._fit.n)
        (coefs,) = LogisticBatch(NUMPY, working.status, columns, self._fit.offset).alone(is_penalised=True).coefs
        return working.at(working.log_odds._replace(fixed=coefs @ columns))

    def _variances(self, rows: np.ndarray) -> np.ndarray:
        """Of each row's product with the fixed part of the log odds.

        That product is C (z - b) for the working response z, and the error of b has the covariance τK - τ²K P K.
        """
        fit = self._fit
        genetic = fit.genetic
        coordinates = rows @ fit.working.directions.T
        variances = np.vecdot(coordinates, coordinates)
        if not genetic:
            return variances

        def of_offset() -> np.ndarray:
            estimators = coordinates @ fit.working.directions * fit.weights
            spread = genetic.ratio * genetic.times(estimators)
            return np.vecdot(estimators, spread) - np.vecdot(spread, fit.precision_times(spread))

        return variances + genetic.kinship.led(of_offset)

    def _are_infinite(self) -> np.ndarray:
        """A flag for each coefficient that moves along a direction which separates some samples."""
        inverse = self._coefficients.inverse
        along = inverse @ self._separating
        return np.vecdot(along, along) > _LEAST_SHARE * np.vecdot(inverse, inverse)

    @cached_property
    def _separating(self) -> np.ndarray:
        """The directions that have no information left, as columns of coordinates."""
        mean_weights, rotation = np.linalg.eigh(self._basis * self._fit.weights @ self._basis.T)
        return rotation[:, self._fit.is_perfect | (mean_weights < _LEAST_WEIGHT)]

    def _test(
        self, smaller: WorkingModel, larger: WorkingModel, added: np.ndarray
    ) -> tuple[float, int, float, float, float | None]:
        """The last fields of a `TermFit`, for two models that differ by some directions (df, rank)."""
        df = len(added)
        if not df:
            return 0.0, 0, np.nan, np.nan, None
        fall = max(smaller.penalised_deviance - larger.penalised_deviance, 0.0)
        nominal = f_neg_log10_p(fall / df, df, math.inf)
        if not self._is_calibrated:
            return fall, df, fall / df, nominal, None
        score = self._tail_score(smaller, added @ self._basis, nominal) if df == 1 else None
        if score is None:
            score = f_neg_log10_p(fall / df / smaller.dispersion, df, math.inf)
        return fall, df, fall / df, nominal, score

    def _without(self, lost: np.ndarray) -> WorkingModel:
        """It starts from the nearest log odds that it can give, unless those of the whole model are infinite."""
        fit = self._fit
        constant = self._basis.sum(axis=1)
        kept = np.linalg.qr(np.vstack([lost, constant]).T, mode="complete").Q.T[len(lost) + 1 :]
        start = constant_start(fit.working.status, kept @ self._basis * math.sqrt(fit.n))
        if not self._separating.size:
            nearest = start.at(fit.working.log_odds).explained(fit.weights * fit.working.log_odds.fixed)
            start = start.at(LogOdds.without_offset(nearest))
        return fit.estimate_from(start)

    def _tail_score(self, smaller: WorkingModel, row: np.ndarray, nominal: float) -> float | None:
        """Of the score test of one row, at the model that lacks it, if that or the `nominal` test has a small p."""
        tests = ColumnTests(NUMPY, smaller)
        s0 = tests.adjust(row)
        s = s0
        if genetic := self._fit.genetic:
            s = genetic.kinship.led(lambda: genetic.covariance(smaller).variances(row))
        if s[0] < _LEAST_WEIGHT:
            return None
        c = tests.scores(row)
        if max(nominal, f_neg_log10_p(c[0] ** 2 / s[0], 1, math.inf)) < CHECKED_SCORE:
            return None
        return float(tests.tail_scores(row, c, s / s0 * smaller.dispersion)[0])
