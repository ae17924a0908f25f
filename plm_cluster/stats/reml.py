"""The variance components of y = Xb + g + e, where g has the covariance vg K and e has ve I, by REML."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from .basis import Covariance
from .least_squares import LinearFit

MOST_HERITABILITY = 0.999
_GRID = np.array([0, 0.01, *np.arange(0.05, 1, 0.05), 0.99, MOST_HERITABILITY])


class Spectrum(NamedTuple):
    """The positive eigenvalues of a centred relationship matrix, and their vectors: K = U' diag(values) U."""

    values: np.ndarray  # (k,), in rising order
    vectors: np.ndarray  # U, (k, samples)
    lowest: float  # the lowest of all the eigenvalues, as a share of the largest

    @staticmethod
    def of(matrix: np.ndarray) -> "Spectrum":
        """Centre and decompose `matrix`, of shape (samples, samples), which is overwritten.

        Centring changes nothing for a model that has an intercept.
        """
        for axis in (0, 1):
            matrix -= matrix.mean(axis=axis, keepdims=True)
        values, vectors = linalg.eigh(matrix.T, overwrite_a=True, driver="evd")
        first_positive = np.searchsorted(values, 1e-11 * np.abs(values).max(), "right")
        lowest = values[0] / max(values[-1], 1e-300)
        return Spectrum(values[first_positive:], vectors.T[first_positive:], lowest)


class Components(NamedTuple):
    """The genetic and the residual variance."""

    vg: float
    ve: float
    heritability: float  # vg d / (vg d + ve), where d is the mean of the centred matrix's diagonal


class _LikelihoodPoint(NamedTuple):
    """The restricted likelihood at one heritability."""

    deviance: float  # -2 log likelihood, but for a constant
    slope: float  # the deviance's derivative by vg / ve
    rss_share: float  # the generalised rss, as a share of the ordinary one


class _RestrictedLikelihood:
    """The restricted likelihood as a function of the heritability, with ve profiled out.

    Let V = I + (vg / ve) K. Let the rows of Z, of shape (p + 1, samples), be the model's p basis vectors and then its
    residual scaled to length 1. With the Cholesky factor L L' = Z V⁻¹ Z',

        deviance = ln |V| + 2 Σ ln L[i, i] over the basis vectors + 2 df_resid ln L[p, p].

    V⁻¹ only weights the coordinates of Z along K's eigenvectors, so no later step has a samples x samples matrix.
    """

    def __init__(self, fit: LinearFit, spectrum: Spectrum) -> None:
        rows = np.vstack([fit.vectors, fit.residual / np.sqrt(fit.rss)])
        self._eigenvalues = spectrum.values
        self._coordinates = rows @ spectrum.vectors.T  # (p + 1, k)
        outside = rows - self._coordinates @ spectrum.vectors  # the part of Z in the null space of K
        self._outside_products = outside @ outside.T
        self._multiplicities = np.append(np.ones(fit.n_vectors), fit.df_resid)
        self.mean_diagonal = spectrum.values.sum() / fit.n

    def at(self, heritability: float) -> _LikelihoodPoint:
        weights = 1 / (1 + heritability / (1 - heritability) * self._eigenvalues / self.mean_diagonal)
        weighted = self._coordinates * weights
        lower = np.linalg.cholesky(self._outside_products + weighted @ self._coordinates.T)
        solved = linalg.solve_triangular(lower, weighted, lower=True)
        deviance = 2 * self._multiplicities @ np.log(lower.diagonal()) - np.log(weights).sum()
        slope = (weights - self._multiplicities @ solved**2) @ self._eigenvalues
        return _LikelihoodPoint(deviance, slope, rss_share=lower[-1, -1] ** 2)

    def best_heritability(self) -> float:
        """The heritability with the lowest deviance: an end of the range, or a minimum that the grid brackets."""

        def slope(heritability: float) -> float:
            return self.at(heritability).slope

        def penalised_deviance(heritability: float) -> float:
            # Where the fixed effects leave nothing to tell vg from ve, zero must win, and rounding must not choose.
            penalty = 1e-7 if heritability > 0 else 0.0
            return self.at(heritability).deviance + penalty

        slopes = {heritability: slope(heritability) for heritability in _GRID}
        brackets = [(low, high) for low, high in itertools.pairwise(_GRID) if slopes[low] < 0 <= slopes[high]]
        minima = [optimize.brentq(slope, low, high, xtol=1e-15) for low, high in brackets]
        return min([0.0, *minima, MOST_HERITABILITY], key=penalised_deviance)


def fit_reml(fit: LinearFit, spectrum: Spectrum) -> tuple[Components, Covariance]:
    """Estimate vg and ve, and give them with the covariance I + (vg / ve) K.

    `fit` has no covariance yet, and holds all its fixed effects as vectors, not as groups.
    """
    likelihood = _RestrictedLikelihood(fit, spectrum)
    heritability = likelihood.best_heritability()
    ratio = heritability / (1 - heritability) / likelihood.mean_diagonal  # vg / ve
    ve = likelihood.at(heritability).rss_share * fit.rss / fit.df_resid
    components = Components(vg=float(ratio * ve), ve=float(ve), heritability=float(heritability))
    n_vectors = len(spectrum.values) if ratio else 0
    return components, Covariance(spectrum.vectors[:n_vectors], ratio * spectrum.values[:n_vectors])
