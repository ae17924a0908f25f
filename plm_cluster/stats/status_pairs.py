"""Robust tails for the tests of pairs in cases and controls, whose nominal p fails where a cell expects few of either.

A "score" is -log10 p, as in `saddlepoint`.
"""

import numpy as np
from scipy import special

from .logistic import ADDITIVE, CLASSES, PRODUCT
from .newton import evaluate, newton, solve
from .pair_data import NO_WEIGHT, CellCounts, PairData

_MANY = 10  # expected samples of the rarer status, from which a cell's mean deviance follows a formula
_MOST_RARE = 40  # of them that a cell with fewer is taken to have


def product_tail_scores(data: PairData, dispersion: float) -> np.ndarray:
    """The saddlepoint test of the product's score Σ z (y - μ), at each pair's fit without the product.

    z is ab less its weighted fit on the other columns. The score's variance is `dispersion` times Σ μ (1 - μ) z².
    """
    coefs = np.pad(newton(data, ADDITIVE, wants_coefs=True).coefs, ((0, 1), (0, 0)))
    _, equations = data.slopes(PRODUCT, coefs)
    slopes, _, _ = solve(equations[:-1, :-1].copy())  # ab takes the residual's place
    contrasts = np.vstack([-slopes, np.ones_like(slopes[:1])])
    information, statistics = (contrasts[:, None] * equations[:, -2:]).sum(axis=0)
    tail, rows = data.tail(PRODUCT, coefs, contrasts)
    return tail.scores(rows, np.where(information > NO_WEIGHT, statistics / np.sqrt(dispersion), 0))


def expected_ratios(cells: CellCounts, share: float) -> np.ndarray:
    """The mean of each pair's likelihood ratio of the cells, were there no interaction. Bartlett's rule divides by it.

    It is Σ (1 - h) E(deviance) over the cells, with their leverages h in the fit of both markers' classes. Covariates
    leave only a `share` of each cell's variance, which is as if it had so many fewer samples.
    """
    log_odds = cells.predict(CLASSES, newton(cells, CLASSES).coefs)
    _, weights, _ = evaluate(cells.cases, cells.totals, log_odds)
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
    is_possible = np.arange(_MOST_RARE + 1) <= n
    rare = np.minimum(np.arange(_MOST_RARE + 1), n)
    log_ways = special.gammaln(n + 1) - special.gammaln(rare + 1) - special.gammaln(n - rare + 1)
    masses = np.exp(log_ways + special.xlogy(rare, p) + special.xlog1py(n - rare, -p)) * is_possible
    deviances = 2 * (special.rel_entr(rare, n * p + 1e-300) + special.rel_entr(n - rare, n * (1 - p)))
    means[is_few] = np.vecdot(masses, deviances)
    return means
