"""A factor's levels that differ in their residual variance, as families may. There are n samples."""

import math

import numpy as np
from scipy import special

from .saddlepoint import MOST_LEVERAGE
from .spread import shrunk_variances

UNEVEN = 0.09  # the `unevenness` from which the test of a single slope allows for it

_UNEQUAL_P = 0.01


def unevenness(residual: np.ndarray, leverages: np.ndarray, codes: np.ndarray) -> float:
    """By about what share the variance of a marker that varies in some of the levels differs from the common one.

    That is the root of Σ w² (m - 1)², less what chance gives it, where a level has the share w of the degrees of
    freedom and m times the common variance. Many levels even each other out. `codes` numbers each sample's level.
    """
    if not codes.any():
        return 0.0
    squares = residual * residual
    total = max(float(squares.sum()), 1e-300)
    freedom = np.bincount(codes, 1 - leverages)
    shares = freedom / max(freedom.sum(), 1e-300)
    excess = np.bincount(codes, squares) / total - shares
    by_chance = (float(squares @ squares) / total / total - 1 / len(codes)) * (1 - shares @ shares)
    return math.sqrt(max(excess @ excess - by_chance, 0))


def level_multipliers(residuals: np.ndarray, leverages: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For each row of `residuals`, each level's variance over the common one. `levels` has a row of 0 and 1 for each.

    They are all 1 unless the levels differ in r² / (1 - h) at p < 0.01, by Levene's test.
    """
    freedom = np.maximum(1 - leverages, 1 - MOST_LEVERAGE)
    squares = residuals**2
    squares *= freedom.sum() / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    level_squares = squares @ levels.T
    level_freedom = levels @ freedom
    between = (level_squares / level_freedom - 1) ** 2 @ levels.sum(axis=1)
    do_differ = between > special.chdtri(max(len(levels) - 1, 1), _UNEQUAL_P) * np.var(squares / freedom, axis=1)
    return np.where(do_differ[:, None], shrunk_variances(level_squares, level_freedom), 1.0)
