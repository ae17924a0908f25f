"""An inverse that is kept as a triangular factor. It takes two thirds of the work of the whole matrix."""

import numpy as np
from scipy.linalg import blas, lapack

from ...stats.algebra import Inverse
from ...threads import blas_threads


class TriangularInverse(Inverse):
    """I + ratio matrix = L L', so the inverse is R'R, where R = L⁻¹."""

    def __init__(self, matrix: np.ndarray, ratio: float, threads: int) -> None:
        self._threads = threads
        covariance = ratio * matrix
        covariance.flat[:: len(matrix) + 1] += 1
        with blas_threads(threads):
            factor, _ = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)  # it clears the other half
            self._root, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)

    def times(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self._root.T @ self._root

    def forms(self, rows: np.ndarray) -> np.ndarray:
        with blas_threads(self._threads):
            whitened = blas.dtrmm(1.0, self._root, rows.T, lower=True).T
        return np.vecdot(whitened, whitened)

    def diagonal(self) -> np.ndarray:
        return np.vecdot(self._root.T, self._root.T)
