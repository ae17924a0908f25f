"""Logistic regression on the nine cells of two markers, with covariates or without, for a batch of pairs at once.

`pair_data` holds the batch, and says how cells are numbered.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .covariate_rows import Covariates, SeparateRows
from .least_squares import LinearFit
from .newton import newton
from .pair_data import CellCounts, PairData, finite_log_odds
from .tables import interaction_df, lacks_rank

_A, _B = np.divmod(np.arange(9), 3)  # each cell's copies
# The terms of each model, as 9 x terms.
PRODUCT = np.column_stack([np.ones(9), _A - 1, _B - 1, (_A - 1) * (_B - 1)])
ADDITIVE = PRODUCT[:, :3]
CLASSES = np.column_stack([_A == 0, _A == 1, _A == 2, _B == 0, _B == 2]).astype(float)
_EACH_CELL = np.eye(9)
_NO_TERMS = np.empty((9, 0))
# For each cell, a flag for every cell that has the same genotype at one marker.
_SAME_A = np.equal.outer(_A, _A).astype(float)
_SAME_B = np.equal.outer(_B, _B).astype(float)

_SEPARATED = 1e-6  # a coefficient with less information than this is on its way to infinity


def fitted_covariates(null_fits: Sequence[LinearFit], status: np.ndarray) -> list[Covariates]:
    """Fit each of a few models alone, which is a fit with no terms and all the samples in one cell."""
    models = [Covariates(null_fit, status) for null_fit in null_fits]
    in_one_cell = SeparateRows.of(models, np.zeros((len(models), len(status)), np.uint8))
    for model, coefs in zip(models, newton(in_one_cell, _NO_TERMS, wants_coefs=True).coefs.T, strict=True):
        model.settle(coefs[: len(model.coefs)])
    return models


class ProductFit(NamedTuple):
    """`beta` is infinite where the product separates cases from controls, and NaN where it is aliased."""

    beta: np.ndarray
    se: np.ndarray
    deviance: np.ndarray


def fit_product(data: PairData) -> ProductFit:
    """Fit logit P(case) = covariates + b0 + b1 a + b2 b + beta ab."""
    fit = newton(data, PRODUCT, wants_coefs=True)
    cells = data.cells
    has_both_statuses = cells.have_both_statuses(np.ones((1, 9)))[0]
    is_aliased = fit.is_aliased | lacks_rank(cells.totals.T) | ~has_both_statuses | np.isnan(fit.deviance)
    beta = np.where(fit.information > _SEPARATED, fit.coefs[-1], np.inf)
    beta[is_aliased] = np.nan
    se = np.where(np.isfinite(beta), fit.information, np.nan) ** -0.5
    return ProductFit(beta, se, fit.deviance)


def product_ratio(data: PairData, fit: ProductFit) -> np.ndarray:
    """The product's likelihood ratio chi-square: how far the deviance rises without it."""
    rise = newton(data, ADDITIVE).deviance - fit.deviance
    return np.where(np.isnan(fit.beta), np.nan, np.maximum(rise, 0))


def product_ratio_alone(data: PairData) -> np.ndarray:
    """The same with no estimate, for pairs whose cells are known to show an interaction."""
    return np.maximum(newton(data, ADDITIVE).deviance - newton(data, PRODUCT).deviance, 0)


def wald_within_ratio(data: PairData) -> np.ndarray:
    """For such pairs, the lesser of Wald's statistic and the likelihood ratio. A separated pair has only the ratio."""
    full = newton(data, PRODUCT, wants_coefs=True)
    ratio = np.maximum(newton(data, ADDITIVE).deviance - full.deviance, 0)
    return np.where(full.information > _SEPARATED, np.minimum(full.coefs[-1] ** 2 * full.information, ratio), ratio)


def cells_ratio(data: PairData) -> tuple[np.ndarray, np.ndarray]:
    """The likelihood ratio chi-square of the cells, given both markers' genotypes, and its df.

    A genotype or a cell that is all of one status would be fitted exactly in the limit, so it is taken out first.
    """
    cells = data.cells
    if isinstance(data, CellCounts):
        start = _kirkwood(data) if data.offsets is None else None
        with_cells = data.saturated_deviance()
    else:
        start = None
        with_cells = newton(data.only(cells.have_both_statuses(_EACH_CELL)), _EACH_CELL).deviance
    is_open = cells.have_both_statuses(_SAME_A) & cells.have_both_statuses(_SAME_B)
    with_classes = newton(data.only(is_open), CLASSES, start=start).deviance
    return np.maximum(with_classes - with_cells, 0), interaction_df(cells.tables)


def _kirkwood(cells: CellCounts) -> np.ndarray:
    """Coefficients of CLASSES to begin from. A cell's log odds are those of its two genotypes, less the overall."""
    sets = np.vstack([CLASSES.T, _B == 1, np.ones(9)])
    log_odds = finite_log_odds(sets @ cells.cases, sets @ cells.totals)
    of_a = log_odds[:3]
    of_b_homozygotes = log_odds[3:5]
    of_b_heterozygotes = log_odds[5]
    overall = log_odds[6]
    return np.vstack([of_a + (of_b_heterozygotes - overall), of_b_homozygotes - of_b_heterozygotes])
