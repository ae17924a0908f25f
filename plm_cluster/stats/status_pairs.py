"""Robust tails for the tests of pairs in cases and controls, whose nominal p fails where a cell expects few of either.

A "score" is -log10 p, as in `saddlepoint`.
"""

import numpy as np
from scipy import special

from .algebra import NUMPY
from .logistic import ADDITIVE, CLASSES, PRODUCT
from .newton import evaluate, newton, solve
from .pair_data import CellCounts, PairData
from .saddlepoint import Tail

_NO_WEIGHT = 1e-8  # a row with less is one whose status the model settles
_MANY = 10  # expected samples of the rarer status, from which a cell's mean deviance follows a formula
_MOST_RARE = 40  # of them that a cell with fewer is taken to have


class CountTail(Tail):
    """U_i is the cases among `totals` samples, less those that their `log_odds` expect. Both are tests x rows."""

    algebra = NUMPY

    def __init__(self, log_odds: np.ndarray, totals: np.ndarray) -> None:
        self._log_odds = np.ascontiguousarray(log_odds)
        self._totals = np.ascontiguousarray(totals)
        self._log_sums, self._chances, _ = _bernoulli(self._log_odds)

    def _cumulants(self, rows: np.ndarray, tests: np.ndarray, tilts: np.ndarray) -> np.ndarray:
        z = rows[tests]
        totals = self._totals[tests]
        log_sums, chances, variances = _bernoulli(self._log_odds[tests] + tilts[:, None] * z)
        log_sums -= self._log_sums[tests]
        weighted = totals * z
        mean = np.vecdot(weighted, self._chances[tests])
        k = np.vecdot(totals, log_sums) - tilts * mean
        return np.column_stack([k, np.vecdot(weighted, chances) - mean, np.vecdot(weighted * z, variances)])


def _bernoulli(log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ln(1 + odds), the chance of a case, and its variance."""
    smaller_odds = np.exp(-np.abs(log_odds))
    of_likelier = 1 / (1 + smaller_odds)
    of_other = smaller_odds * of_likelier
    log_sums = np.maximum(log_odds, 0) - np.log(of_likelier)
    return log_sums, np.where(log_odds > 0, of_likelier, of_other), of_likelier * of_other


def product_tail_scores(data: PairData, dispersion: float) -> np.ndarray:
    """The saddlepoint test of the product's score Σ z (y - μ), at each pair's fit without the product.

    z is ab less its weighted fit on the other columns. The score's variance is `dispersion` times Σ μ (1 - μ) z².
    """
    log_odds = data.predict(ADDITIVE, newton(data, ADDITIVE, wants_coefs=True).coefs)
    _, weights, residuals = evaluate(data, log_odds)
    slopes, _, _ = solve(data.equations(PRODUCT, weights, residuals)[:-1, :-1])  # ab takes the residual's place
    z = data.predict(PRODUCT, np.vstack([-slopes, np.ones_like(slopes[:1])]))
    z *= weights > _NO_WEIGHT * data.totals
    statistics = (z * residuals).sum(axis=0) / np.sqrt(dispersion)
    has_information = (z * z * weights).sum(axis=0) > _NO_WEIGHT
    return CountTail(log_odds.T, data.totals.T).scores(np.ascontiguousarray(z.T), statistics * has_information)


def expected_ratios(cells: CellCounts, share: float) -> np.ndarray:
    """The mean of each pair's likelihood ratio of the cells, were there no interaction. Bartlett's rule divides by it.

    It is Σ (1 - h) E(deviance) over the cells, with their leverages h in the fit of both markers' classes. Covariates
    leave only a `share` of each cell's variance, which is as if it had so many fewer samples.
    """
    log_odds = cells.predict(CLASSES, newton(cells, CLASSES).coefs)
    _, weights, _ = evaluate(cells, log_odds)
    weighted = np.sqrt(weights.T)[..., None] * CLASSES  # pairs x cells x terms
    leverages = np.vecdot(weighted @ np.linalg.pinv(weighted.mT @ weighted, 1e-12, hermitian=True), weighted)
    deviances = mean_deviances(np.ceil(cells.totals.T * share - 1e-6), special.expit(-np.abs(log_odds.T)))
    return np.vecdot(1 - leverages, deviances)


def mean_deviances(totals: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The mean deviance of binomial counts from their own chances, none of which is above a half."""
    variances = np.maximum(chances * (1 - chances), 1e-300)
    means = 1 + (1 - variances) / (6 * np.maximum(totals * variances, 1))
    is_few = totals * chances < _MANY
    n = totals[is_few, None]
    p = chances[is_few, None]
    rare = np.minimum(np.arange(_MOST_RARE + 1), n)
    log_ways = special.gammaln(n + 1) - special.gammaln(rare + 1) - special.gammaln(n - rare + 1)
    masses = np.exp(log_ways + special.xlogy(rare, p) + special.xlog1py(n - rare, -p)) * (
        np.arange(_MOST_RARE + 1) <= n
    )
    deviances = 2 * (special.rel_entr(rare, n * p + 1e-300) + special.rel_entr(n - rare, n * (1 - p)))
    means[is_few] = np.vecdot(masses, deviances)
    return means
