"""The variance components of y = Xb + g + e, where g has the covariance vg K and e has ve I, by REML."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from .model import Mixing, Model

MOST_HERITABILITY = 0.999
_GRID = np.array([0, 0.01, *np.arange(0.05, 1, 0.05), 0.99, MOST_HERITABILITY])


class Spectrum(NamedTuple):
    """Of a relationship matrix once it is centred: its positive eigenvalues, and their vectors as rows."""

    values: np.ndarray
    vectors: np.ndarray
    lowest: float  # eigenvalue, as a share of the largest

    @staticmethod
    def of(matrix: np.ndarray) -> "Spectrum":
        """The matrix is overwritten. A model with an intercept cannot tell that it was centred."""
        for axis in (0, 1):
            matrix -= matrix.mean(axis=axis, keepdims=True)
        values, vectors = linalg.eigh(matrix.T, overwrite_a=True, driver="evd")
        first = np.searchsorted(values, 1e-11 * np.abs(values).max(), "right")
        return Spectrum(values[first:], vectors.T[first:], values[0] / max(values[-1], 1e-300))


class Components(NamedTuple):
    vg: float
    ve: float
    heritability: float  # vg d / (vg d + ve), where d is the mean of the centred diagonal


def fit_reml(model: Model, spectrum: Spectrum) -> tuple[Components, Mixing]:
    """`model` has the fixed effects, all as vectors, and no covariance yet."""
    rows = np.vstack([model.vectors, model.residual / np.sqrt(model.rss)])
    along = rows @ spectrum.vectors.T
    outside = rows - along @ spectrum.vectors
    products, diagonal = outside @ outside.T, spectrum.values.sum() / model.n

    def at(heritability: float) -> tuple[float, float, float]:
        """-2 log likelihood but for a constant; its slope in vg / ve; and the share of the rss that is left."""
        weights = 1 / (1 + heritability / (1 - heritability) * spectrum.values / diagonal)
        lower = np.linalg.cholesky(products + (along * weights) @ along.T)
        turned = linalg.solve_triangular(lower, along * weights, lower=True)
        counts = np.append(np.ones(model.n_vectors), model.df_resid)
        deviance = 2 * counts @ np.log(lower.diagonal()) - np.log(weights).sum()
        return deviance, (weights - counts @ turned**2) @ spectrum.values, lower[-1, -1] ** 2

    slopes = {own: at(own)[1] for own in _GRID}
    dips = [(low, high) for low, high in itertools.pairwise(_GRID) if slopes[low] < 0 <= slopes[high]]
    roots = [optimize.brentq(lambda own: at(own)[1], *ends, xtol=1e-15) for ends in dips]
    # Where the fixed effects leave nothing to tell vg from ve, rounding must not choose.
    best = min([0.0, *roots, MOST_HERITABILITY], key=lambda own: at(own)[0] + 1e-7 * (own > 0))
    ratio, ve = best / (1 - best) / diagonal, at(best)[2] * model.rss / model.df_resid
    used = slice(None if ratio else 0)
    return Components(float(ratio * ve), float(ve), float(best)), Mixing(
        spectrum.vectors[used], ratio * spectrum.values[used]
    )
