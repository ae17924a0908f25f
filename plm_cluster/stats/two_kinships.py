"""A second genetic component, for tests of pairs: var(y) = vg K + vgg K∘K + ve I.

Many small interactions between markers give the samples the covariance K∘K, the elementwise square of K. Unless that is
fitted, it inflates the test of every pair.

No basis makes both matrices diagonal, so each step of REML inverts V. Let A and B be the two matrices, each centred and
scaled to a mean diagonal of 1, and let h hold their shares of the variance:

    V = I + h₁ (A - I) + h₂ (B - I),        deviance = ln |V| + ln |X'V⁻¹X| + df_resid ln y'Py.

P is V⁻¹ less its part along X. For D = A - I and for D = B - I, with u = Py,

    slope = tr(PD) - df_resid u'Du / y'Py.

Newton's method takes its curvature from the average information, corrected by the change of slope over the last step.
It stays in the triangle of shares that are not negative and leave some ve.
"""

from typing import NamedTuple

import numpy as np

from .. import stopping
from ..errors import PlmError
from .algebra import Algebra, Array, copy_of
from .least_squares import LinearFit
from .reml import MOST_HERITABILITY
from .spectrum import Spectrum, centre

_MOST_STEPS = 100
_CONVERGED = 1e-12  # the fall in the deviance that is still expected
_VISIBLE_FALL = 1e-6  # a smaller one may be hidden by rounding, so its step is taken on trust
_RIDGE = 1e-8  # as a share of the curvature. Where nothing tells the components apart, rounding must not choose.
_CONSTANT = 1e-9  # a square is constant if its centred diagonal is less than this share of K's, squared
_CORNERS = MOST_HERITABILITY * np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])


class TwoComponents(NamedTuple):
    vg: float
    vgg: float
    ve: float
    heritability: float  # K's share of the variance
    epistatic_share: float  # that of K∘K


class _Likelihood(NamedTuple):
    """The likelihood at some shares."""

    shares: np.ndarray  # (2,)
    deviance: float
    slope: np.ndarray  # (2,)
    curvature: np.ndarray  # (2, 2)
    ve: float


class TwoKinships:
    """K and its square, both centred. `additive` is K in the memory of `algebra`, and is overwritten.

    With the samples' `levels` of a factor, K within each level, and 0 between them, takes the place of the square.
    """

    def __init__(self, additive: Array, algebra: Algebra, levels: np.ndarray | None = None) -> None:
        n = len(additive)
        square = copy_of(algebra, additive) if levels is None else algebra.to_backend(1.0 * (levels[:, None] == levels))
        algebra.multiply(square, additive)
        centre(square, algebra)
        centre(additive, algebra)
        self._algebra = algebra
        self._matrices = additive, square
        self._mean_diagonals = np.array([algebra.trace(additive), algebra.trace(square)]) / n

    @classmethod
    def of(cls, spectrum: Spectrum, levels: np.ndarray | None = None) -> "TwoKinships":
        return cls(spectrum.matrix(np.arange(spectrum.vectors.shape[1])), spectrum.algebra, levels)

    @property
    def has_square(self) -> bool:
        """Whether the square says anything. That of two equal groups of clones is constant."""
        return self._mean_diagonals[1] > _CONSTANT * self._mean_diagonals[0] ** 2

    def components(self, fit: LinearFit, heritability: float) -> TwoComponents:
        """By REML, from the `heritability` of K alone. The fit is as `RestrictedLikelihood` takes it."""
        return self.fitted(fit, np.array([heritability, 0.0]), _CONVERGED)[0]

    def fitted(self, fit: LinearFit, shares: np.ndarray, tolerance: float) -> tuple[TwoComponents, float]:
        """Likewise from any `shares`, until the deviance can fall by no more than `tolerance`. Give its fall too."""
        point = first = self._at(shares, fit)
        curvature = point.curvature
        for _ in range(_MOST_STEPS):
            step = _best_step(point.shares, point.slope, curvature)
            if -point.slope @ step < tolerance:
                vg, vgg = (self._ratios(point.shares) * point.ve).tolist()
                return TwoComponents(vg, vgg, point.ve, *point.shares.tolist()), first.deviance - point.deviance
            last = point
            point = self._lower(last, step, fit)
            curvature = _corrected(point.curvature, point.shares - last.shares, point.slope - last.slope)
        raise PlmError("The variances of the two genetic components did not converge. --plain fits only one.")

    def spectrum(self, ratios: np.ndarray) -> Spectrum:
        """That of the two matrices' weighted sum."""
        return Spectrum.of_centred(self._sum(ratios), self._algebra)

    def _ratios(self, shares: np.ndarray) -> np.ndarray:
        """vg / ve and vgg / ve."""
        return shares / (1 - shares.sum()) / self._mean_diagonals

    def _sum(self, ratios: np.ndarray) -> Array:
        additive, square = self._matrices
        total = copy_of(self._algebra, additive)
        self._algebra.blend(total, ratios[0], square, ratios[1])
        return total

    def _lower(self, start: _Likelihood, step: np.ndarray, fit: LinearFit) -> _Likelihood:
        """The point after a step, which is halved until the deviance falls."""
        while True:
            point = self._at(np.maximum(start.shares + step, 0), fit)
            if point.deviance < start.deviance or -start.slope @ step < _VISIBLE_FALL:
                return point
            step = step / 2

    def _at(self, shares: np.ndarray, fit: LinearFit) -> _Likelihood:
        """V is scaled here so that ve is 1. The intercept plays no part, since the matrices are centred."""
        stopping.check()
        algebra = self._algebra
        df = fit.df_resid

        def times(rows: np.ndarray, matrix: Array) -> np.ndarray:
            return algebra.to_host(algebra.matrix_product(algebra.to_backend(rows), matrix))

        inverse, log_volume = algebra.inverse_with_identity(self._sum(self._ratios(shares)))
        solved = times(np.vstack([fit.vectors, fit.residual]), inverse)
        factor = np.linalg.cholesky(solved[:-1] @ fit.vectors.T)
        along_fixed = np.linalg.solve(factor, solved[:-1])  # F, for which P = V⁻¹ - F'F
        u = solved[-1] - along_fixed @ fit.residual @ along_fixed
        rss = float(u @ fit.residual)
        deviance = log_volume + 2 * np.log(factor.diagonal()).sum() + df * np.log(rss / fit.rss)

        traces = np.empty(2)  # of PA and PB
        changes = np.empty((2, fit.n))  # Du
        for place, (matrix, mean_diagonal) in enumerate(zip(self._matrices, self._mean_diagonals, strict=True)):
            images = times(np.vstack([along_fixed, u]), matrix)
            whole_trace = algebra.to_host(algebra.paired_products(inverse, matrix)).sum()
            traces[place] = (whole_trace - (images[:-1] * along_fixed).sum()) / mean_diagonal
            changes[place] = images[-1] / mean_diagonal - u
        residual_share = 1 - shares.sum()
        trace_of_p = df - shares @ traces / residual_share  # since tr(PV) = df
        with_u = changes @ u / rss
        projected = times(changes, inverse) - changes @ along_fixed.T @ along_fixed
        slope = (traces - trace_of_p - df * with_u) / residual_share
        curvature = df * (projected @ changes.T / rss - np.outer(with_u, with_u)) / residual_share**2
        return _Likelihood(shares, deviance, slope, curvature, rss / df)


def _corrected(curvature: np.ndarray, step: np.ndarray, slope_change: np.ndarray) -> np.ndarray:
    """The curvature, made to agree with the change of slope over a step by the formula of BFGS."""
    expected_change = curvature @ step
    if slope_change @ step <= 0 or expected_change @ step <= 0:
        return curvature
    expected = np.outer(expected_change, expected_change) / (expected_change @ step)
    return curvature - expected + np.outer(slope_change, slope_change) / (slope_change @ step)


def _best_step(shares: np.ndarray, slope: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """To the quadratic's lowest point in the triangle: its own minimum, or else the best point of an edge."""
    curvature = curvature + _RIDGE * max(curvature.trace(), 1) * np.eye(2)
    step = -np.linalg.solve(curvature, slope)
    if (shares + step).min() >= 0 and (shares + step).sum() <= MOST_HERITABILITY:
        return step
    steps = []
    for corner, next_corner in zip(_CORNERS, np.roll(_CORNERS, 1, axis=0), strict=True):
        edge = next_corner - corner
        to_corner = corner - shares
        along = -(slope + curvature @ to_corner) @ edge / (edge @ curvature @ edge)
        steps.append(to_corner + np.clip(along, 0, 1) * edge)
    return min(steps, key=lambda step: slope @ step + step @ curvature @ step / 2)
