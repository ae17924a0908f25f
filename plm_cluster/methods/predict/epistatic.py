"""Whether K∘K, the covariance of many small interactions, adds anything to K. `stats/two_kinships.py` has the model."""

from typing import NamedTuple

import numpy as np

from ...stats.algebra import Array, copy_of, times
from ...stats.distributions import chi2_neg_log10_ps
from ...stats.reml import Components
from ...stats.two_kinships import TwoKinships
from .factored import FactoredSolver
from .gblup import Columns, Gls, ordinary_fit

_TOLERANCE = 1e-6  # the fall in the deviance that is still expected


class EpistaticTest(NamedTuple):
    heritability: float  # K's share of the variance
    share: float  # that of K∘K
    p: float  # of the likelihood ratio. The share cannot be negative, so half of its null distribution lies at 0.


class EpistaticModel:
    """Its methods are collective."""

    def __init__(self, solver: FactoredSolver, y: np.ndarray) -> None:
        self._solver = solver
        self._algebra = solver.algebra
        self._y = y

    def test(self, columns: Columns, additive: Components) -> EpistaticTest | None:
        """None if K∘K is constant."""

        def on_root() -> EpistaticTest | None:
            kinships = TwoKinships(copy_of(self._algebra, self._solver.matrix), self._algebra)
            if not kinships.has_square:
                return None
            fit = ordinary_fit(columns.x[self._solver.has_trait], self._y)
            found, fall = kinships.fitted(fit, np.array([additive.heritability, 0.0]), _TOLERANCE)
            p = 10 ** -chi2_neg_log10_ps(np.array([max(fall, 0)]), 1).item() / 2 if found.vgg else 1.0
            return EpistaticTest(found.heritability, found.epistatic_share, p)

        return self._solver.comm.on_root(on_root)

    def without(self, is_held_out: np.ndarray, columns: Columns, near: EpistaticTest) -> tuple[np.ndarray, np.ndarray]:
        """The fixed effects, and the held-out samples' two random ones as a sum. All three variances are refitted."""
        x = columns.x[self._solver.has_trait][~is_held_out]
        y = self._y[~is_held_out]
        training = np.flatnonzero(~is_held_out)

        def on_root() -> tuple[np.ndarray, np.ndarray]:
            ratios = self._ratios(training, x, y, near)
            inverse, _ = self._algebra.inverse_with_identity(self._covariance(training, training, ratios))
            rows = np.vstack([x.T, y - y.mean()])
            solved = times(self._algebra, rows, inverse)
            gls = Gls.of(solved @ rows.T)
            between = self._covariance(training, np.flatnonzero(is_held_out), ratios)
            (u,) = times(self._algebra, (gls.to_residual @ solved)[None], between)
            return gls.effects_with(y.mean()), u

        return self._solver.comm.on_root(on_root)

    def _ratios(self, training: np.ndarray, x: np.ndarray, y: np.ndarray, near: EpistaticTest) -> tuple[float, float]:
        """vg / ve and vgg / ve."""
        kinships = TwoKinships(self._block(training, training), self._algebra)
        if not kinships.has_square:
            return 0.0, 0.0
        found, _ = kinships.fitted(ordinary_fit(x, y), np.array([near.heritability, near.share]), _TOLERANCE)
        return found.vg / found.ve, found.vgg / found.ve

    def _covariance(self, first: np.ndarray, second: np.ndarray, ratios: tuple[float, float]) -> Array:
        block = self._block(first, second)
        square = copy_of(self._algebra, block)
        self._algebra.multiply(square, square)
        self._algebra.blend(block, ratios[0], square, ratios[1])
        return block

    def _block(self, first: np.ndarray, second: np.ndarray) -> Array:
        algebra = self._algebra
        rows = algebra.take(self._solver.matrix, algebra.to_backend(first.astype(np.int64)))
        return algebra.at_samples(rows, algebra.to_backend(second.astype(np.int32)))
