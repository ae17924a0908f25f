"""The relationship matrix of the samples, and its principal components.

    K = X'X / m

X is m markers x n samples. Each of its rows is a marker's dosages less their mean, and a missing call is 0. For the
principal components each row is also divided by sqrt(ploidy p (1 - p)), where p is the marker's allele frequency and
the ploidy is the range of the dosages.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..backends.base import FILTERS, Array, Backend
from ..comm import Comm
from ..engine.products import Unpacker, marker_scales
from .marker_sums import CountsEntry, MarkerSum, counts_of, joined_counts, lower_half, n_used, whole_matrix

MOST_CHROMOSOMES = 100  # that can each be left out
_LEAST_EIGENVALUE = 1e-10  # as a share of the largest; any smaller one is rounding error
_TIE = 1e-6  # entries of an eigenvector whose sizes differ by less than this share count as equally large


class ProductEntry(CountsEntry):
    """The sum over a stretch of markers. Checkpoints store these fields."""

    lower: np.ndarray  # the lower half of X'X


class PrincipalComponents(NamedTuple):
    """The largest comes first."""

    vectors: np.ndarray  # samples x components
    eigenvalues: np.ndarray
    shares: np.ndarray  # of the variance


class ProductSum(MarkerSum[ProductEntry]):
    """X'X, of the centred markers or of the standardised ones."""

    reasons = (*FILTERS, "constant")

    def __init__(self, unpacker: Unpacker, is_standardised: bool) -> None:
        super().__init__(unpacker)
        self._is_standardised = is_standardised
        self._products = unpacker.zeros()

    def entry(self, comm: Comm) -> ProductEntry:
        backend = self.unpacker.backend
        lower = lower_half(backend.to_host(self._products), backend.threads)
        comm.add_up(lower)
        return ProductEntry(lower=lower, **self._counts(comm))

    def relationship_matrix(self) -> Array | None:
        """The lower half of K, in the back end, for a sum that has all the markers. None if none of those varies.

        No marker can be added afterwards.
        """
        backend = self.unpacker.backend
        n_markers = n_used(self._counts(Comm()))
        if not n_markers:
            return None
        backend.multiply(self._products, backend.to_backend(np.full((1, self.unpacker.n), 1 / n_markers)))
        return self._products

    def joined(self, entries: Iterable[ProductEntry]) -> ProductEntry:
        return joined_products(entries)

    def _add_block(self, is_used: np.ndarray) -> None:
        unpacker = self.unpacker
        scales = marker_scales(unpacker.coding, unpacker.means, is_used, self._is_standardised)
        unpacker.backend.add_product(self._products, unpacker.values(unpacker.means, scales))


def joined_products(entries: Iterable[ProductEntry]) -> ProductEntry:
    """The entries are taken one at a time, since those of all the parts may not fit in memory together."""
    lower = np.zeros(())
    counts: list[CountsEntry] = []
    for entry in entries:
        lower = lower + entry["lower"] if counts else entry["lower"]
        counts.append(counts_of(entry))
    return ProductEntry(lower=lower, **joined_counts(counts))


def relationship_matrix(total: ProductEntry, n_samples: int, threads: int) -> np.ndarray:
    """K = X'X / m, as samples x samples."""
    return whole_matrix(total["lower"], n_samples, n_used(total), threads)


def relationship_matrix_without(
    chromosome: ProductEntry, total: ProductEntry, n_samples: int, threads: int
) -> np.ndarray:
    """K of the markers that are in the total but not on the chromosome. There must be some."""
    lower = total["lower"] - chromosome["lower"]
    return whole_matrix(lower, n_samples, n_used(total) - n_used(chromosome), threads)


def principal_components(matrix: np.ndarray, most: int, backend: Backend) -> PrincipalComponents:
    """The leading solutions of K v = λ v. A component's share of the variance is λ / trace(K).

    Each v has unit length, and its largest entry is positive. The matrix K, of samples x samples, is overwritten.
    """
    trace = matrix.trace()
    eigenvalues, rows = backend.leading_eigenvectors(backend.to_backend(matrix), most)
    return ordered_components(eigenvalues, rows.T, trace)


def ordered_components(eigenvalues: np.ndarray, vectors: np.ndarray, trace: float) -> PrincipalComponents:
    """From rising eigenvalues, and their vectors as columns."""
    descending = np.flatnonzero(eigenvalues > _LEAST_EIGENVALUE * eigenvalues[-1])[::-1]
    eigenvalues = eigenvalues[descending]
    vectors = vectors[:, descending]

    sizes = np.abs(vectors)
    is_largest = sizes >= (1 - _TIE) * sizes.max(axis=0)
    first_largest = is_largest.argmax(axis=0)
    vectors *= np.sign(vectors[first_largest, np.arange(len(eigenvalues))])
    return PrincipalComponents(vectors, eigenvalues, eigenvalues / trace)
