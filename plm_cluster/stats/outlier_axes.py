"""Coordinates for a mixed model's whitened residual, in which each of the largest outliers is a single value.

Whitening spreads a sample's outlier over its relatives. A column that only this sample has is spread in the same way,
so its test gathers more than the largest whitened value, and a tail that is drawn from those values would confirm it.
Any rotation of whitened rows is still whitened. So the direction of each outlier is reflected onto its sample's axis.
"""

import numpy as np

from .algebra import Algebra, Array, copy_of
from .least_squares import ALIASED, LinearFit

_MOST_OUTLIERS = 4  # the largest draws bound the p of all the smaller outliers too
_LEAST_DEVIATE = 3.5


class OutlierAxes:
    """For a `residual` of the `fit`. With independent samples, or no outlier, nothing is turned."""

    def __init__(self, fit: LinearFit, residual: np.ndarray, algebra: Algebra) -> None:
        normals = _mirrors(fit, residual) if fit.covariance else []
        self.residual = residual
        for normal in normals:
            self.residual = self.residual - (self.residual @ normal) * normal
        self._algebra = algebra
        self._normals = [algebra.to_backend(normal[None]) for normal in normals]

    def turned(self, rows: Array) -> Array:
        """Whitened rows, in the back end's memory, in the coordinates of `residual`. They are not overwritten."""
        algebra = self._algebra
        if self._normals:
            rows = copy_of(algebra, rows)
        for normal in self._normals:
            algebra.subtract(rows, algebra.products(rows, normal), normal)
        return rows


def _mirrors(fit: LinearFit, residual: np.ndarray) -> list[np.ndarray]:
    """Householder's reflections x - (x'v) v, in turn, each as its v of length √2. None moves an earlier one's axis."""
    largest = np.argsort(-np.abs(residual))[:_MOST_OUTLIERS]
    samples = largest[np.abs(residual[largest]) > _LEAST_DEVIATE * residual.std()]
    if not len(samples):
        return []
    axes = (np.arange(fit.n) == samples[:, None]).astype(np.float64)
    split = fit.project(axes)
    directions = split.rest
    normals = []
    for place, (direction, axis) in enumerate(zip(directions, axes, strict=True)):
        direction[samples[:place]] = 0
        length = np.linalg.norm(direction)
        if split.aliased[place] or length**2 <= ALIASED * split.rest_ss[place]:
            continue
        normal = direction / length - axis
        normal *= np.sqrt(2 / (normal @ normal))
        directions -= np.outer(directions @ normal, normal)
        normals.append(normal)
    return normals
