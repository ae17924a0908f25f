"""REML for the covariances R and G of `environments.py`, whose shapes and names hold here too.

    deviance = ln |V| + ln |X'V⁻¹X| + y'Py + 3 (ln |S| + tr S⁻¹Ψ),    S = R + G,

where K is scaled to a mean diagonal of 1. The last term counts as three more lines, whose covariance Ψ has the
residuals' variances and one common correlation. Without it, a few checks that alone join some environments could make S
singular.

Each covariance is L L', and R has a small floor besides. Newton's method moves the entries of the triangles L. With
u = Py, and D for the change of V along an entry, its slope is tr(PD) - u'Du, and its curvature the average information
u'DPDu, with the part that comes from L L' being quadratic.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import stopping
from ..errors import PlmError
from .algebra import NUMPY, Algebra
from .environments import Covariances, Layout, line_roots, relative_to

_PRIOR_LINES = 3
_FLOOR = 1e-4  # of an environment's variance, that is neither genetic nor shared with any other
_MOST_CORRELATION = 0.999
_MOST_STEPS = 2000
_CONVERGED = 1e-7  # the fall in the deviance that is still expected
_RIDGE = 1e-6  # as a share of the mean curvature. Where nothing tells R from G, rounding must not choose.


class _Inverse(NamedTuple):
    """V⁻¹."""

    times: Callable[[np.ndarray], np.ndarray]  # from rows to rows
    log_volume: float  # ln |V|
    traces: np.ndarray  # (covariances, E, E): the slope of ln |V| along each entry of R, and of G


class _Point(NamedTuple):
    triangles: np.ndarray  # (covariances, E, E)
    deviance: float
    slope: np.ndarray  # along each entry of the triangles
    curvature: np.ndarray


class EnvironmentLikelihood:
    """`fixed` holds orthonormal rows that span the fixed effects, and `residual` is what least squares leaves.

    `kinship` is K on the host. V is inverted in the memory of `algebra`. Within, each environment has a variance of 1.
    """

    def __init__(
        self,
        layout: Layout,
        fixed: np.ndarray,
        residual: np.ndarray,
        kinship: np.ndarray | None = None,
        algebra: Algebra = NUMPY,
    ) -> None:
        self._layout = layout
        self._algebra = algebra
        environments = layout.environments
        freedom = np.bincount(environments, 1 - np.einsum("pa,pa->a", fixed, fixed))
        self._sds = np.sqrt(np.bincount(environments, residual**2) / freedom)
        self._fixed = fixed / self._sds[environments]
        self._residual = residual / self._sds[environments]
        self._mean_diagonal = 1.0 if kinship is None else float(kinship.diagonal().mean())
        self._kinship = None if kinship is None else kinship / self._mean_diagonal
        unshrunk = self._residual * np.sqrt(np.bincount(environments) / freedom)[environments]
        self._target = _common_correlation(layout, unshrunk)
        self._entries = np.tril_indices(len(self._sds))

    def covariances(self) -> Covariances:
        n_covariances = 1 if self._kinship is None else 2
        point = self._at(np.array([np.linalg.cholesky(self._target / n_covariances)] * n_covariances))
        for _ in range(_MOST_STEPS):
            ridge = _RIDGE * point.curvature.diagonal().mean() * np.eye(len(point.slope))
            step = -np.linalg.solve(point.curvature + ridge, point.slope)
            lower = self._lower(point, step)
            if lower is None:
                matrices = self._matrices(point.triangles) * np.outer(self._sds, self._sds)
                return Covariances(matrices[0], None if self._kinship is None else matrices[1] / self._mean_diagonal)
            point = lower
        raise PlmError("The covariances of the environments did not converge. Try fewer, or add --kinship none.")

    def _lower(self, start: _Point, step: np.ndarray) -> _Point | None:
        """The point after a step, which is halved until the deviance falls; or None if next to no fall is left."""
        while -start.slope @ step > _CONVERGED:
            triangles = start.triangles.copy()
            triangles[:, *self._entries] += step.reshape(len(triangles), -1)
            point = self._at(triangles)
            if point.deviance < start.deviance:
                return point
            step = step / 2
        return None

    def _matrices(self, triangles: np.ndarray) -> np.ndarray:
        matrices = triangles @ triangles.mT
        matrices[0] += _FLOOR * np.eye(len(self._sds))
        return matrices

    def _at(self, triangles: np.ndarray) -> _Point:
        stopping.check()
        layout = self._layout
        matrices = self._matrices(triangles)
        inverse = self._of_lines(matrices[0]) if self._kinship is None else self._with_kinship(*matrices)
        solved = inverse.times(self._fixed)
        factor = np.linalg.cholesky(solved @ self._fixed.T)
        along_fixed = np.linalg.solve(factor, solved)  # F, for which P = V⁻¹ - F'F

        def projected(rows: np.ndarray) -> np.ndarray:
            return inverse.times(rows) - rows @ along_fixed.T @ along_fixed

        u = projected(self._residual[None])
        total_inverse = np.linalg.inv(matrices.sum(axis=0))
        deviance = inverse.log_volume + 2 * np.log(factor.diagonal()).sum() + u[0] @ self._residual
        deviance += _PRIOR_LINES * (np.vdot(total_inverse, self._target) - np.linalg.slogdet(total_inverse).logabsdet)

        tables = layout.tables(np.vstack([along_fixed, u]))
        related = [tables] if self._kinship is None else [tables, self._kinship @ tables]
        slopes = inverse.traces - np.array([np.tensordot(tables, part, ([0, 1], [0, 1])) for part in related])
        slopes += _PRIOR_LINES * (total_inverse - total_inverse @ self._target @ total_inverse)  # along R and G

        changes = np.array([self._changes(triangle) for triangle in triangles])  # of R and G, along each entry of L
        moved = np.vstack([layout.rows(part[-1] @ change) for part, change in zip(related, changes, strict=True)])  # Du
        relative = total_inverse @ np.concatenate(changes)
        curvature = projected(moved) @ moved.T + _PRIOR_LINES * np.tensordot(relative, relative, ([1, 2], [2, 1]))
        curvature += self._of_squaring(slopes)
        slope = np.einsum("cpef,cef->cp", changes, slopes).ravel()
        return _Point(triangles, float(deviance), slope, curvature)

    def _changes(self, triangle: np.ndarray) -> np.ndarray:
        """The slope of L L' along each entry of L, as entries x E x E."""
        rows, columns = self._entries
        halves = np.eye(len(triangle))[rows, :, None] * triangle.T[columns, None]
        return halves + halves.mT

    def _of_squaring(self, slopes: np.ndarray) -> np.ndarray:
        """The curvature that holds an estimate at the edge, where a covariance is singular."""
        rows, columns = self._entries
        values, vectors = np.linalg.eigh(slopes)
        rising = (vectors * np.maximum(values, 0)[:, None]) @ vectors.mT
        blocks = 2 * rising[:, rows[:, None], rows] * (columns[:, None] == columns)
        return np.einsum("cd,cpq->cpdq", np.eye(len(blocks)), blocks).reshape(blocks.size // len(rows), -1)

    def _of_lines(self, residual: np.ndarray) -> _Inverse:
        blocks, log_volume = self._layout.powers(residual, -1.0)
        matrix = self._layout.block_diagonal(blocks)
        return _Inverse(lambda rows: rows @ matrix, log_volume, blocks.sum(axis=0)[None])

    def _with_kinship(self, residual: np.ndarray, genetic: np.ndarray) -> _Inverse:
        """V⁻¹ = B (I + BMB)⁻¹ B."""
        layout = self._layout
        algebra = self._algebra
        assert self._kinship is not None
        roots = line_roots(layout, residual)
        relative = algebra.to_backend(relative_to(roots, layout.product(genetic, self._kinship)))
        inner, log_volume = algebra.inverse_with_identity(relative)
        del relative
        matrix = relative_to(roots, algebra.to_host(inner))
        del inner
        traces = np.empty((2, *residual.shape))
        for environment, has_value in enumerate(layout.has_value.T):
            rows = matrix[layout.environments == environment]
            lines = np.flatnonzero(has_value)
            relations = lines[:, None] == layout.lines, self._kinship[np.ix_(lines, layout.lines)]
            for of_covariance, relation in zip(traces, relations, strict=True):
                of_covariance[environment] = np.bincount(layout.environments, (rows * relation).sum(axis=0))
        return _Inverse(lambda rows: rows @ matrix, log_volume + layout.powers(residual, 0.0)[1], traces)


def _common_correlation(layout: Layout, standardised: np.ndarray) -> np.ndarray:
    """The E x E correlations, if all are that which the differences within lines show."""
    n_environments = layout.has_value.shape[1]
    counts = layout.has_value.sum(axis=1)
    means = np.bincount(layout.lines, standardised) / counts
    deviations = standardised - means[layout.lines]
    correlation = 1 - deviations @ deviations / max((counts - 1).sum(), 1)
    correlation = np.clip(correlation, -0.9 / (n_environments - 1), _MOST_CORRELATION)
    return correlation + (1 - correlation) * np.eye(n_environments)
