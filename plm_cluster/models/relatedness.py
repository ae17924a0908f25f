"""The relationship matrix of a mixed model: which markers make it, and who holds it and its eigenvectors."""

from collections.abc import Callable

import numpy as np

from ..backends.base import Array, Backend
from ..comm import Comm
from ..errors import InputError, count
from ..sharing import shared_from_root
from ..stats.algebra import NUMPY
from ..stats.spectrum import Spectrum
from .design import Design

# Collective. From flags of samples and a chromosome to leave out, it gives the root their centred matrix in a back
# end's memory. Only the lower half need be filled.
MatrixAmong = Callable[[np.ndarray, str | None, Backend], Array]
KINSHIP_MARKERS = 50_000


def kinship_markers(n_markers: int) -> np.ndarray:
    """The indices in the store of the markers for a kinship that no file gives: all, or an even sample of them.

    They depend on the store alone, so that no filter of the tested markers changes the model.
    """
    n_taken = min(n_markers, KINSHIP_MARKERS)
    return np.arange(n_taken) * n_markers // n_taken


def none_varies(n_samples: int, without: str | None = None) -> InputError:
    """`without` is the chromosome that the kinship leaves out."""
    which = f"outside chromosome {without} " if without else ""
    return InputError(f"No marker {which}varies among the {count(n_samples, 'sample')}. Use --kinship none.")


class Relatedness:
    """The relationship matrix K, and its eigenvectors among the samples last asked for.

    The root decomposes the matrix, and every rank multiplies with the eigenvectors, each on its `backend`.
    The CPU ranks of a host share one copy of them.
    """

    def __init__(self, name: str, matrix_among: MatrixAmong, comm: Comm, backend: Backend) -> None:
        self.comm = comm
        self.backend = backend
        self._name = name
        self._matrix_among = matrix_among
        self._spectra: dict[tuple[str | None, bytes], Spectrum] = {}

    def spectrum(self, design: Design, without: str | None) -> Spectrum:
        """Collective. Traits with the same samples share it."""
        key = without, design.analysed.tobytes()
        if key not in self._spectra:
            self._spectra.clear()  # first, since each takes samples x samples of memory
            matrix = self._matrix_among(design.analysed, without, self.backend)
            self._spectra[key] = self.from_root(lambda: self._decomposed(matrix, design))
        return self._spectra[key]

    def from_root(self, decompose: Callable[[], Spectrum]) -> Spectrum:
        """Collective. The spectrum that the root finds, in this rank's back end."""
        if self.comm.size == 1:
            return decompose()
        return shared_from_root(self.comm, lambda: decompose().moved_to(NUMPY)).moved_to(self.backend)

    def _decomposed(self, matrix: Array, design: Design) -> Spectrum:
        spectrum = Spectrum.of_centred(matrix, self.backend)
        if not spectrum.is_covariance:
            raise InputError(
                f"Among the {count(len(design.values), 'sample')} of {design.trait}, {self._name} is no "
                "covariance: it is constant, or has large negative eigenvalues. Make one with `plm kinship`."
            )
        return spectrum
