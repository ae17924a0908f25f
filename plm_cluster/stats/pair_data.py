"""The data of a batch of logistic fits of pairs: their cells' counts. `covariate_rows` adds covariates.

A sample's cell is 3 a + b, where a and b are its copies at the two markers. As in `newton`, the pairs are the last axis
of an array, unless its shape is given.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np
from scipy import special

from .algebra import Array
from .count_tail import CountTail
from .newton import LogisticProblem, evaluate
from .saddlepoint import Tail

NO_WEIGHT = 1e-8
_TABLES_AT_ONCE = 4096  # so that a fit's arrays stay in the cache


class PairData(LogisticProblem):
    """Cases and controls, each in one cell for every pair of a batch."""

    @property
    @abstractmethod
    def cells(self) -> "CellCounts": ...

    @property
    def filled(self) -> np.ndarray:
        return self.cells.totals > 0

    @abstractmethod
    def only(self, cells: np.ndarray) -> Self:
        """The same with only the samples of some cells, given as 9 x pairs flags."""

    @abstractmethod
    def tail(self, terms: np.ndarray, coefs: np.ndarray, contrasts: np.ndarray) -> tuple[Tail, Array]:
        """The distribution of the cases at some `coefs`, and its rows: the columns times the `contrasts`.

        A sample with a weight under NO_WEIGHT has a 0 there, since the model settles its status.
        """


class OnHost(PairData):
    """`cases` and `totals` are rows x pairs, and a row is one or more samples."""

    cases: np.ndarray
    totals: np.ndarray

    @abstractmethod
    def combined(self, terms: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        """Rows x pairs: the model's columns times the coefficients."""

    def predict(self, terms: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        """Rows x pairs: the log odds of being a case."""
        return self.combined(terms, coefs)

    @abstractmethod
    def equations(self, terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """As `slopes` gives them."""

    def slopes(self, terms: np.ndarray, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        deviance, weights, residuals = evaluate(self.cases, self.totals, self.predict(terms, coefs))
        return deviance, self.equations(terms, weights, residuals)

    def tail(self, terms: np.ndarray, coefs: np.ndarray, contrasts: np.ndarray) -> tuple[Tail, Array]:
        log_odds = self.predict(terms, coefs)
        rows = self.combined(terms, contrasts) * (np.abs(log_odds) < -np.log(NO_WEIGHT))
        return CountTail(log_odds.T, self.totals.T), np.ascontiguousarray(rows.T)


class CellCounts(OnHost):
    """The data of fits with no covariate, whose rows are the nine cells. Any `offsets` add to the cells' log odds."""

    def __init__(self, cases: np.ndarray, totals: np.ndarray, offsets: np.ndarray | None = None) -> None:
        self.cases = cases
        self.totals = totals
        self.offsets = offsets

    @staticmethod
    def of(tables: np.ndarray) -> "CellCounts":
        """From tables of pairs x (cases, controls) x 3 x 3."""
        cases, controls = tables.reshape(-1, 2, 9).transpose(1, 2, 0).astype(float, order="C")
        return CellCounts(cases, cases + controls)

    @property
    def cells(self) -> "CellCounts":
        return self

    @property
    def controls(self) -> np.ndarray:
        return self.totals - self.cases

    @property
    def tables(self) -> np.ndarray:
        return np.stack([self.cases.T, self.controls.T], axis=1).astype(np.int64).reshape(-1, 2, 3, 3)

    def in_batches(self, fit: Callable[["CellCounts"], np.ndarray]) -> np.ndarray:
        """What `fit` gives for each pair."""
        batches = np.arange(self.cases.shape[1]) // _TABLES_AT_ONCE
        return np.concatenate([fit(self.take(batches == batch)) for batch in range(1 + batches.max(initial=0))])

    def have_both_statuses(self, sets: np.ndarray) -> np.ndarray:
        """Sets x pairs: whether each set of cells, which is a row of nine flags, has both cases and controls."""
        return (sets @ self.cases) * (sets @ self.controls) > 0

    def saturated_deviance(self) -> np.ndarray:
        """The deviance if each cell has its own chance of a case."""
        shares = self.cases / np.maximum(self.totals, 1)
        log_likelihoods = special.xlogy(self.cases, shares) + special.xlog1py(self.controls, -shares)
        return -2 * log_likelihoods.sum(axis=0)

    def take(self, pairs: np.ndarray) -> Self:
        offsets = None if self.offsets is None else self.offsets.compress(pairs, axis=1)
        return type(self)(self.cases.compress(pairs, axis=1), self.totals.compress(pairs, axis=1), offsets)

    def only(self, cells: np.ndarray) -> Self:
        return type(self)(self.cases * cells, self.totals * cells, self.offsets)

    def start(self, terms: np.ndarray) -> np.ndarray:
        """The coefficients that give every cell its offset, or else the log odds of all the samples."""
        if self.offsets is not None:
            return np.zeros((terms.shape[1], self.cases.shape[1]))
        overall = finite_log_odds(self.cases.sum(axis=0), self.totals.sum(axis=0))
        for_constant = np.linalg.lstsq(terms, np.ones(9))[0]
        return for_constant[:, None] * overall

    def combined(self, terms: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        return terms @ coefs

    def predict(self, terms: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        return terms @ coefs if self.offsets is None else terms @ coefs + self.offsets

    def equations(self, terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return cell_equations(terms, weights, residuals)


def finite_log_odds(cases: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Half a case and half a control are added, which keeps the log odds finite."""
    return special.logit((cases + 0.5) / (totals + 1))


def cell_equations(terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """X'WX and X'r of the terms alone, from each cell's weight and residual."""
    n_terms = terms.shape[1]
    n_pairs = weights.shape[1]
    term_products = (terms[:, :, None] * terms[:, None]).reshape(9, n_terms * n_terms)
    information = (term_products.T @ weights).reshape(n_terms, n_terms, n_pairs)
    gradient = terms.T @ residuals
    return np.concatenate([information, gradient[:, None]], axis=1)
