"""A batch of logistic fits that share their covariates, each with a few columns of its own.

With X the columns, μ the fitted chances, W their variances μ (1 - μ) and I = X'WX, a step of maximum likelihood is
I⁻¹X'(y - μ). Firth's fit lowers the deviance less ln |I|, and so is finite even where a column separates the cases from
the controls. With the leverages h = diag(X I⁻¹X'W), its step is

    (X'W(1 + h)X)⁻¹ X'(y - μ + h (1/2 - μ)).

Its part X'WhX only damps the steps, and is left as it is once those are short.

The columns and each fit's small matrices stay in a back end's memory, and only the steps come to the host.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from .algebra import Algebra, Array, copy_of
from .descent import MOST_STEPS, Descent

MOST_PRODUCTS = 1 << 25  # values in the products of every two covariates, for those to be kept
_RIDGE = 1e-14  # times n, on the diagonal of I, so that a coefficient on its way to infinity leaves I regular
_SEPARATED = 1e6  # a coefficient with a larger variance is on that way
_SETTLED_PENALISED = 1e-17  # a fall that is not worth a trial. Firth's steps converge only linearly.
_NEARLY_SETTLED = 2e-15  # a fall after which the next may be foretold
_SHORT_STEP = 0.02  # as a fall
_CERTAIN = 1000.0  # log odds with which a sample adds nothing to a fit


class BatchFits(NamedTuple):
    """`beta` and `se` are those of each fit's last column. Without the penalty, `beta` is infinite if it separates."""

    beta: np.ndarray
    se: np.ndarray
    deviance: np.ndarray  # -2 log likelihood, without the penalty


class Estimates(NamedTuple):
    """The coefficients are the covariates' and then those of the fits' own columns."""

    coefs: np.ndarray  # (fits, coefficients)
    variances: np.ndarray  # of the last coefficient, from I⁻¹
    deviance: np.ndarray


class _Trial(NamedTuple):
    """What some coefficients give."""

    deviance: np.ndarray
    objective: np.ndarray  # the deviance, with any penalty
    variances: np.ndarray
    steps: np.ndarray
    falls: np.ndarray  # in the objective, as the steps promise them


class LogisticBatch:
    """`status` and `offset` have the shape (n,), and `covariates` (k, n). All are on the host.

    The status must have both values. The covariates must have full rank and the intercept in their span, and each
    should have a mean square near 1.
    """

    def __init__(
        self, algebra: Algebra, status: np.ndarray, covariates: np.ndarray, offset: np.ndarray | None = None
    ) -> None:
        self._algebra = algebra
        self._k, self._n = covariates.shape
        offset = np.zeros(self._n) if offset is None else offset
        self._with_offset = algebra.to_backend(np.vstack([covariates, offset]))
        self._covariates = self._with_offset[: self._k]
        self._status = algebra.to_backend(np.array([status], np.float64))
        self._half_less_status = algebra.to_backend(0.5 - status[None])
        self._certainties = algebra.to_backend(_CERTAIN * (2.0 * status[None] - 1))
        self._pairs = np.tril_indices(self._k)
        shift = special.logit(status.mean()) - special.logit(special.expit(offset).mean())
        self._rough_coefs = np.linalg.solve(covariates @ covariates.T, shift * covariates.sum(axis=1))
        self._alone: dict[bool, Estimates] = {}

    def alone(self, is_penalised: bool) -> Estimates:
        """The one fit of just the covariates."""
        if is_penalised not in self._alone:
            self._alone[is_penalised] = self._estimated([], None, self._rough_coefs[None], is_penalised)
        return self._alone[is_penalised]

    def fit(
        self, columns: Sequence[Array], is_penalised: bool, absent: Array = None, guesses: np.ndarray | float = 0.0
    ) -> BatchFits:
        """Each of the `columns` is fits x n, with values a few units apart at most, and none may be aliased.

        `absent` is fits x n too, and has 1 for a sample that a fit leaves out. The `guesses` of beta are where
        the fits begin.
        """
        start = np.zeros((len(columns[0]), self._k + len(columns)))
        start[:, : self._k] = self.alone(is_penalised).coefs
        start[:, -1] = guesses
        shifts = None
        if absent is not None:
            shifts = copy_of(self._algebra, absent)
            self._algebra.multiply(shifts, self._certainties)
        coefs, variances, deviance = self._estimated(columns, shifts, start, is_penalised)
        is_finite = is_penalised | ((variances > 0) & (variances < _SEPARATED))
        beta = np.where(is_finite, coefs[:, -1], np.copysign(np.inf, coefs[:, -1]))
        return BatchFits(beta, np.sqrt(np.where(is_finite, variances, np.nan)), deviance)

    def _estimated(self, columns: Sequence[Array], shifts: Array, start: np.ndarray, is_penalised: bool) -> Estimates:
        algebra = self._algebra
        variances = np.empty(len(start))
        deviance = np.empty(len(start))
        descent = Descent(start, slack=1e-10 * self._n)
        damping = algebra.zeros(len(start), _n_packed(start.shape[1])) if is_penalised else None
        for _ in range(MOST_STEPS):
            last_falls = descent.last_falls
            trial = self._tried(columns, shifts, descent.next_coefs, damping, is_far=last_falls > _SHORT_STEP)
            is_settled = trial.falls < _SETTLED_PENALISED
            if is_penalised:  # each fall is about the same share of the one before
                is_settled |= (trial.falls < _NEARLY_SETTLED) & (trial.falls**2 < _SETTLED_PENALISED * last_falls)
            else:
                is_settled |= descent.is_last_step
            is_better = descent.advance(trial.objective, trial.steps, np.abs(trial.steps).max(axis=1), trial.falls)
            variances[descent.unsettled[is_better]] = trial.variances[is_better]
            deviance[descent.unsettled[is_better]] = trial.deviance[is_better]

            is_settled &= is_better
            if is_settled.all():
                break
            if is_settled.any():
                descent.settle(is_settled)
                places = algebra.to_backend(np.flatnonzero(~is_settled))
                columns = [algebra.take(column, places) for column in columns]
                shifts, damping = (None if rows is None else algebra.take(rows, places) for rows in (shifts, damping))
        return Estimates(descent.coefs + descent.steps, variances, deviance)

    def _tried(
        self, columns: Sequence[Array], shifts: Array, coefs: np.ndarray, damping: Array, is_far: np.ndarray
    ) -> _Trial:
        """The information is swept with the gradient as one more row, which then holds the step.

        `damping` is X'WhX, packed, or None if there is no penalty. It is renewed for each fit that `is_far`.
        """
        algebra = self._algebra
        n_fits, size = coefs.shape
        n_packed = _n_packed(size)
        residuals = self._log_odds(columns, shifts, coefs)
        weights = algebra.empty(n_fits, self._n)
        deviance = algebra.logistic_residuals(residuals, self._status, weights)
        information = self._information(columns, weights)
        self._add(information, algebra.to_backend(_RIDGE * self._n * _on_diagonal(size)))
        penalty = zeros = algebra.zeros(n_fits)
        if damping is not None:
            swept = copy_of(algebra, information)
            penalty = algebra.sweep(swept, size, size)
            leverages = self._forms(columns, swept)
            algebra.multiply(leverages, weights)
            self._add_penalty(residuals, leverages)
            if is_far.any():
                algebra.multiply(leverages, weights)
                algebra.blend(damping, 1.0 - is_far, self._information(columns, leverages), 1.0 * is_far)
            algebra.blend(information, 1.0, damping, 1.0)
        bordered = algebra.side_by_side([information, *self._sums(residuals, columns), zeros])
        algebra.sweep(bordered, size + 1, size)
        corner = self._entries(bordered if damping is None else swept, n_packed - 1, n_packed)
        last_row = self._entries(bordered, n_packed, n_packed + size + 1)
        found = algebra.to_host(algebra.side_by_side([deviance, penalty, corner, last_row]))
        objective = found[:, 0] - found[:, 1]
        return _Trial(found[:, 0], objective, variances=-found[:, 2], steps=found[:, 3:-1], falls=-found[:, -1])

    def _log_odds(self, columns: Sequence[Array], shifts: Array, coefs: np.ndarray) -> Array:
        algebra = self._algebra
        log_odds = algebra.zeros(len(coefs), self._n) if shifts is None else copy_of(algebra, shifts)
        factors = np.column_stack([coefs[:, : self._k], np.ones(len(coefs))])
        algebra.subtract(log_odds, algebra.to_backend(-factors), self._with_offset)
        for place, column in enumerate(columns, self._k):
            algebra.blend(log_odds, 1.0, column, coefs[:, place])
        return log_odds

    def _add_penalty(self, residuals: Array, leverages: Array) -> None:
        """y - μ becomes y - μ + h (1/2 - μ)."""
        algebra = self._algebra
        pulls = copy_of(algebra, residuals)
        self._add(pulls, self._half_less_status)
        algebra.multiply(pulls, leverages)
        algebra.blend(residuals, 1.0, pulls, 1.0)

    def _sums(self, rows: Array, columns: Sequence[Array]) -> list[Array]:
        """Of each fit's row with the covariates, and then with each of its own `columns`."""
        algebra = self._algebra
        return [
            algebra.products(rows, self._covariates),
            *(algebra.paired_products(rows, column) for column in columns),
        ]

    def _information(self, columns: Sequence[Array], weights: Array) -> Array:
        """X'WX for each fit's weights, packed as `Algebra.sweep` takes it."""
        algebra = self._algebra
        n_fits = len(weights)
        if self._uses_products(n_fits):
            pieces = [algebra.products(weights, self._products)]
        else:
            packed = np.empty((n_fits, _n_packed(self._k)))
            for fit in range(n_fits):
                weighted = copy_of(algebra, self._covariates)
                algebra.multiply(weighted, weights[fit : fit + 1])
                packed[fit] = algebra.to_host(algebra.products(weighted, self._covariates))[self._pairs]
            pieces = [algebra.to_backend(packed)]
        for place, column in enumerate(columns):
            weighted = copy_of(algebra, column)
            algebra.multiply(weighted, weights)
            pieces += self._sums(weighted, columns[: place + 1])
        return algebra.side_by_side(pieces)

    def _forms(self, columns: Sequence[Array], swept: Array) -> Array:
        """x'I⁻¹x for each fit and each sample's row x of X, with the shape (fits, n). `swept` has -I⁻¹."""
        algebra = self._algebra
        k = self._k
        n_fits = len(swept)
        factors = copy_of(algebra, swept)  # each entry off the diagonal stands for two
        algebra.multiply(factors, algebra.to_backend(2.0 - _on_diagonal(k + len(columns))))
        forms = self._own_forms(columns, factors) if columns else algebra.zeros(n_fits, self._n)
        for n_columns in range(1, len(columns)):
            algebra.blend(forms, 1.0, self._own_forms(columns[:n_columns], factors), 1.0)
        of_covariates = self._entries(factors, 0, _n_packed(k))
        if self._uses_products(n_fits):
            algebra.subtract(forms, of_covariates, self._products)
        else:
            lower_half = np.zeros((k, k))
            for fit, packed in enumerate(algebra.to_host(of_covariates)):
                lower_half[self._pairs] = packed
                terms = algebra.zeros(k, self._n)
                algebra.subtract(terms, algebra.to_backend(lower_half), self._covariates)
                algebra.multiply(terms, self._covariates)
                algebra.subtract(forms[fit : fit + 1], algebra.to_backend(np.full((1, k), -1.0)), terms)
        return forms

    def _own_forms(self, columns: Sequence[Array], factors: Array) -> Array:
        """The terms of `_forms` that join the last of these columns with itself and with all that are before it."""
        algebra = self._algebra
        k = self._k
        first = _n_packed(k + len(columns) - 1)
        negated = algebra.zeros(*factors.shape)
        algebra.blend(negated, 0.0, factors, -1.0)

        def term(place: int) -> Array:
            to_every_sample = algebra.to_backend(np.full(self._n, first + k + place, np.int32))
            scaled = algebra.at_samples(negated, to_every_sample)
            algebra.multiply(scaled, columns[place])
            return scaled

        terms = term(0)
        for place in range(1, len(columns)):
            algebra.blend(terms, 1.0, term(place), 1.0)
        algebra.subtract(terms, self._entries(factors, first, first + k), self._covariates)
        algebra.multiply(terms, columns[-1])
        return terms

    def _entries(self, rows: Array, start: int, stop: int) -> Array:
        """rows[:, start:stop]."""
        return self._algebra.at_samples(rows, self._algebra.to_backend(np.arange(start, stop, dtype=np.int32)))

    def _add(self, rows: Array, row: Array) -> None:
        """rows += row."""
        self._algebra.subtract(rows, self._algebra.to_backend(np.full((len(rows), 1), -1.0)), row)

    def _uses_products(self, n_fits: int) -> bool:
        return n_fits > 1 and _n_packed(self._k) * self._n <= MOST_PRODUCTS

    @cached_property
    def _products(self) -> Array:
        """Of every two covariates, with the shape (pairs, n)."""
        first, second = self._pairs
        algebra = self._algebra
        products = algebra.take(self._covariates, algebra.to_backend(first))
        algebra.multiply(products, algebra.take(self._covariates, algebra.to_backend(second)))
        return products


@cache
def _on_diagonal(size: int) -> np.ndarray:
    """One row of flags, for the entries of a packed matrix."""
    return np.equal(*np.tril_indices(size))[None]


def _n_packed(size: int) -> int:
    return size * (size + 1) // 2
