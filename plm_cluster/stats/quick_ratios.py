"""A pair's likelihood ratio with covariates, estimated from sums over its nine cells.

The ratio on the nine cells alone, with the covariates' fit as their offsets, follows the curve of the logistic
function. But it overstates the variance of the cells' cases. The score test has the right variance: with the fit's
weights w and the covariates' directions D, for which D'W D = I, it is diag(Σ w) - (Σ w D)'(Σ w D).
So the estimate is that ratio, times the score statistic with the right variance over the one with the cells' own.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from .covariate_rows import Covariates
from .newton import solve
from .pair_data import CellCounts
from .tables import interaction_df

_RIDGE = 1e-9  # of a cell's weight, for a marker that is itself among the covariates
_LEAST_CHANCE = 1e-10


def summed_rows(covariates: Covariates, status: np.ndarray) -> np.ndarray:
    """Rows x samples, whose sums over each cell `quick_ratios` takes: 1, the status, its chance, w, and w D."""
    is_open = covariates.is_open
    weights = covariates.working.weights * is_open
    return np.vstack(
        [
            is_open,
            status * is_open,
            covariates.chances * is_open,
            weights,
            weights * covariates.working.directions,
        ]
    )


def quick_ratios(
    sums: np.ndarray, ratios_of: Callable[[CellCounts], np.ndarray], smaller: np.ndarray, larger: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The ratios, and the df of an interaction of any shape.

    `sums` is pairs x rows x 9. `ratios_of` tests the terms `larger` against the `smaller`, which are 9 x terms.
    """
    totals, cases, expected, weights = sums[:, :4].transpose(1, 2, 0)
    chances = (expected / np.maximum(totals, 1)).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    cells = CellCounts(cases, totals, special.logit(chances))

    def score_statistics(variances: np.ndarray) -> np.ndarray:
        return _explained(larger, variances, cases - expected) - _explained(smaller, variances, cases - expected)

    with_covariates = sums[:, 4:].mT @ sums[:, 4:]
    right = score_statistics((1 + _RIDGE) * weights.T[..., None] * np.eye(9) - with_covariates)
    overstated = score_statistics((totals * chances * (1 - chances)).T[..., None] * np.eye(9))
    scale = (1 + np.maximum(right, 0)) / (1 + np.maximum(overstated, 0))
    return cells.in_batches(ratios_of) * scale, interaction_df(cells.tables)


def _explained(terms: np.ndarray, variances: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The score statistic of some terms, from the cells' `variances` (pairs x 9 x 9) and `residuals` (9 x pairs)."""
    information = (terms.T @ variances @ terms).transpose(1, 2, 0)
    return solve(np.concatenate([information, (terms.T @ residuals)[:, None]], axis=1))[1]
