"""GBLUP with no matrix, for training samples that are too many for one. `models/iterative.py` has the same solvers."""

from functools import partial

import numpy as np

from ...engine.kinship_products import ResidentMarkers, mean_weights
from ...models.resident_kinship import KinshipAmong
from ...stats.leading import random_signs
from ...stats.probed_reml import ProbedLikelihood
from .gblup import Columns, Gls, Solution, Values, ordinary_fit
from .markers import CentredMarkers

N_DRAWS = 128  # simulated traits, from which the reliabilities are estimated
_MARKER_STREAM = 10
_ERROR_STREAM = 11
_TOLERANCE = 1e-8
_DRAW_TOLERANCE = 1e-7
_SEEDED_MARKERS = 4096  # that share a seed


class IteratedSolver:
    """A `Solver`. `resident` and `markers` hold the same markers, and `predicted` flags the store's samples."""

    def __init__(
        self, resident: ResidentMarkers, markers: CentredMarkers, predicted: np.ndarray, has_trait: np.ndarray
    ) -> None:
        self.has_trait = has_trait
        self._markers = markers
        self._predicted = predicted
        self._comm = resident.comm
        moments = resident.moments(predicted)
        squared_scales = np.full(len(resident.indices), resident.coding.scale**2)
        weights, self._trace = mean_weights(resident.comm, moments, squared_scales)
        self._kinship_among = partial(KinshipAmong, resident, moments=moments, weights=weights)
        self._everyone = self._kinship_among(predicted, trace=self._trace).products

    def predict(self, columns: Columns, y: np.ndarray) -> tuple[Solution, Values]:
        """The errors are those with which simulated traits are predicted, at the fitted variances.

        In those, var(û) + var(u - û) estimates ratio K_ii, which is known. Scaling by the quotient removes much noise.
        """
        fit = _Fit(self._among(self.has_trait), columns.x[self.has_trait], y)
        (u,) = self._genetic(fit.weights[None], self.has_trait, fit.ratio)
        solution = fit.solution(fit.weights, u[self.has_trait], u[self.has_trait].mean())

        drawn, diagonal = self._comm.broadcast(self._markers.drawn(_marker_signs, N_DRAWS))
        drawn *= np.sqrt(fit.ratio)
        errors = random_signs(_ERROR_STREAM, range(N_DRAWS), len(y))
        effects, weights = fit.refitted(drawn[:, self.has_trait] + errors)
        predicted = self._genetic(weights, self.has_trait, fit.ratio)
        total = (predicted**2 + (drawn - predicted) ** 2).mean(axis=0)
        variances = fit.ratio * diagonal
        scales = np.divide(variances, total, out=np.ones(len(total)), where=total > 0)
        squared_errors = (effects @ columns.of_loci[:, 1:].T + predicted - drawn) ** 2
        return solution, Values(u, variances, scales * squared_errors.mean(axis=0))

    def without(self, is_held_out: np.ndarray, columns: Columns, y: np.ndarray, near: float) -> Solution:
        is_training = self.has_trait.copy()
        is_training[self.has_trait] = ~is_held_out
        fit = _Fit(self._among(is_training), columns.x[is_training], y[~is_held_out])
        (u,) = self._genetic(fit.weights[None], is_training, fit.ratio)
        weights = np.zeros(len(y))
        weights[~is_held_out] = fit.weights
        return fit.solution(weights, u[self.has_trait], u[is_training].mean())

    def _among(self, is_training: np.ndarray) -> KinshipAmong:
        counts = self._predicted.copy()
        counts[self._predicted] = is_training
        return self._kinship_among(counts, trace=self._trace * is_training.mean())

    def _genetic(self, weights: np.ndarray, is_training: np.ndarray, ratio: float) -> np.ndarray:
        """ratio K weights at every sample, for each row of the training samples' weights."""
        products = self._everyone
        algebra = products.algebra
        padded = np.zeros((len(weights), len(is_training)))
        padded[:, is_training] = ratio * weights
        return products.led(lambda: algebra.to_host(products.times(algebra.to_backend(padded))))


class _Fit:
    """Of some training samples. K is centred over them, so the intercept stands apart from the other effects."""

    def __init__(self, among: KinshipAmong, x: np.ndarray, y: np.ndarray) -> None:
        self._products = among.products
        base = ordinary_fit(x, y)
        self._variances = among.products.led(
            lambda: ProbedLikelihood(among.products, base, among.mean_diagonal).components(base)
        )
        self.ratio = self._variances.vg / self._variances.ve
        self._covariance = among.covariance(self.ratio)
        rows = np.vstack([x[:, 1:].T, y])
        self._means = rows.mean(axis=1)
        self._solved = self._solve(rows, _TOLERANCE)
        self._gls = Gls.of(self._solved @ (rows - self._means[:, None]).T)
        self.weights = self._gls.to_residual @ self._solved

    def solution(self, weights: np.ndarray, u: np.ndarray, training_mean_of_u: float) -> Solution:
        intercept = self._gls.to_residual @ self._means - training_mean_of_u
        effect_variances = np.append(np.nan, self._variances.ve * self._gls.inverse.diagonal())
        return Solution(self._variances, np.append(intercept, self._gls.effects), effect_variances, weights, u)

    def refitted(self, traits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of some other traits, at the same ratio: the effects but for the intercept, and the weights."""
        effects = traits @ self._solved[:-1].T @ self._gls.inverse
        return effects, self._solve(traits, _DRAW_TOLERANCE) - effects @ self._solved[:-1]

    def _solve(self, rows: np.ndarray, tolerance: float) -> np.ndarray:
        """V⁻¹ times each row less its mean."""
        products = self._products
        algebra = products.algebra

        def on_root(batch: np.ndarray) -> np.ndarray:
            centred = algebra.to_backend(batch - batch.mean(axis=1, keepdims=True))
            return algebra.to_host(self._covariance.solved(centred, tolerance))

        batches = (rows[start : start + products.width] for start in range(0, len(rows), products.width))
        return np.vstack([products.led(partial(on_root, np.ascontiguousarray(batch))) for batch in batches])


def _marker_signs(places: range) -> np.ndarray:
    """Markers x draws. A marker's signs depend on its place alone, and so not on the ranks."""
    seeds = range(places.start // _SEEDED_MARKERS, (places.stop - 1) // _SEEDED_MARKERS + 1)
    signs = random_signs(_MARKER_STREAM, seeds, _SEEDED_MARKERS * N_DRAWS).reshape(-1, N_DRAWS)
    return signs[places.start % _SEEDED_MARKERS :][: len(places)]
