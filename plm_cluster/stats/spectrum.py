"""A relationship matrix as its eigenvectors, and the covariance of a mixed model that is built on those.

The eigenvectors stay in a back end's memory, and every product with them is taken there.
"""

from typing import NamedTuple

import numpy as np

from .algebra import NUMPY, Algebra, Array, Groups, moved

_SQUARED_AT_ONCE = 1 << 20  # values
_LEAST_VALUE = 1e-11  # as a share of the largest eigenvalue; any smaller one is rounding error


def centre(matrix: Array, algebra: Algebra) -> None:
    """Make a symmetric matrix's rows and columns sum to zero. That changes nothing for a model with an intercept."""
    n = len(matrix)
    everyone = algebra.held_groups(Groups(np.zeros(n, np.intp)))
    row_means = algebra.to_host(algebra.take_out_groups(matrix, everyone)).T / np.sqrt(n)
    column_means = row_means - row_means.mean()  # as they now are, since the matrix was symmetric
    algebra.subtract(matrix, algebra.to_backend(np.ones((n, 1))), algebra.to_backend(column_means))


class Spectrum(NamedTuple):
    """The positive eigenvalues of a centred relationship matrix, and their vectors: K = U' diag(values) U."""

    values: np.ndarray  # (k,), in rising order
    vectors: Array  # U, (k, samples): orthonormal rows, each of which sums to zero
    lowest: float  # the lowest of all the eigenvalues, as a share of the largest
    algebra: Algebra = NUMPY  # whose memory has the vectors

    @staticmethod
    def of(matrix: Array, algebra: Algebra = NUMPY) -> "Spectrum":
        """Centre and decompose `matrix`, of shape (samples, samples), which is in that memory and is overwritten."""
        centre(matrix, algebra)
        return Spectrum.of_centred(matrix, algebra)

    @staticmethod
    def of_centred(matrix: Array, algebra: Algebra) -> "Spectrum":
        """Only the matrix's lower half is read."""
        values, vectors = algebra.eigenvectors(matrix)
        first_positive = int(np.searchsorted(values, _LEAST_VALUE * np.abs(values).max(), "right"))
        lowest = values[0] / max(values[-1], 1e-300)
        return Spectrum(values[first_positive:], vectors[first_positive:], lowest, algebra)

    @property
    def mean_diagonal(self) -> float:
        return float(self.values.sum()) / self.vectors.shape[1]

    @property
    def is_covariance(self) -> bool:
        """Whether the matrix varies, and has no large negative eigenvalue."""
        return self.lowest >= -0.01 and len(self.values) > 0

    def moved_to(self, algebra: Algebra) -> "Spectrum":
        return self._replace(vectors=moved(self.vectors, self.algebra, algebra), algebra=algebra)

    def among(self, samples: np.ndarray) -> "Spectrum":
        """That of K[samples][:, samples]. A sample may be listed more than once."""
        return Spectrum.of(self.matrix(samples), self.algebra)

    def matrix(self, samples: np.ndarray) -> Array:
        """K[samples][:, samples], beside the vectors."""
        algebra = self.algebra
        factor = algebra.at_samples(self.vectors, algebra.to_backend(samples.astype(np.int32)))
        algebra.blend(factor, np.sqrt(self.values), factor, 0.0)
        return algebra.matrix_product(factor, factor, turns_left=True)

    def coordinates(self, rows: Array, source: Algebra = NUMPY) -> Array:
        """rows @ U', of shape (rows, k), beside the vectors. The rows are in the memory of `source`."""
        return self.algebra.matrix_product(moved(rows, source, self.algebra), self.vectors, turns_right=True)

    def weighted_sums(self, coordinates: Array, weights: np.ndarray) -> np.ndarray:
        """coordinates @ weights', on the host, for weights of shape (sums, k)."""
        algebra = self.algebra
        return algebra.to_host(algebra.matrix_product(coordinates, algebra.to_backend(weights), turns_right=True))


class Covariance(NamedTuple):
    """The samples' covariance in a mixed model, over the residual variance: V = I + ratio K."""

    spectrum: Spectrum
    ratio: float  # vg / ve

    def whitened(self, rows: Array, source: Algebra = NUMPY) -> Array:
        return self.power(rows, -0.5, source)

    def as_weights(self, rows: np.ndarray) -> np.ndarray:
        """The root is symmetric, so this is whitening too."""
        return self.power(rows, -0.5)

    def unwhitened(self, rows: np.ndarray) -> np.ndarray:
        return self.power(rows, 0.5)

    def precisions(self) -> np.ndarray:
        """The diagonal of V⁻¹, on the host."""
        spectrum = self.spectrum
        algebra = spectrum.algebra
        n_vectors, n_samples = spectrum.vectors.shape
        stretch = 1 / (1 + self.ratio * spectrum.values) - 1
        diagonal = np.ones(n_samples)
        for rows in np.array_split(np.arange(n_vectors), 1 + n_vectors * n_samples // _SQUARED_AT_ONCE):
            squares = algebra.take(spectrum.vectors, algebra.to_backend(rows))
            algebra.multiply(squares, squares)
            diagonal += algebra.to_host(algebra.matrix_product(algebra.to_backend(stretch[None, rows]), squares))[0]
        return diagonal

    def power(self, rows: Array, exponent: float, source: Algebra = NUMPY) -> Array:
        """rows @ V^exponent, in the memory of `source`, as the rows are.

        V^exponent = I + U' diag((1 + ratio λ)^exponent - 1) U, so no further n x n matrix is formed.
        """
        if not self.ratio or not rows.size:
            return rows
        if rows.ndim == 1:
            return self.power(rows[None], exponent, source)[0]
        spectrum = self.spectrum
        algebra = spectrum.algebra
        stretch = (1 + self.ratio * spectrum.values) ** exponent - 1
        rows = moved(rows, source, algebra)
        coordinates = spectrum.coordinates(rows, algebra)
        algebra.multiply(coordinates, algebra.to_backend(stretch[None]))
        powered = algebra.matrix_product(coordinates, spectrum.vectors)
        algebra.blend(powered, 1.0, rows, 1.0)
        return moved(powered, algebra, source)
