"""A fit in a back end's memory, against which markers are refitted in batches, straight from their packed rows."""

import numpy as np

from ..backends.base import Array, Backend
from ..genotypes import Coding
from ..stats.least_squares import LinearFit


class HeldFit:
    """A copy of a fit's basis and residual. `basis.split` refits any columns, such as those that `centred` gives.

    `samples` has the place in the store of each of the fit's samples. The basis has `room` for so many more vectors.
    """

    def __init__(self, backend: Backend, coding: Coding, samples: np.ndarray, fit: LinearFit, room: int = 0) -> None:
        self.basis = fit.basis.copy_to(backend, room)
        self.residual = backend.to_backend(fit.residual[None].copy())  # (1, n)
        self.leverages = fit.leverages()  # on the host, and of the fit as it is now
        self._backend = backend
        self._coding = coding
        self._samples = backend.to_backend(samples.astype(np.int32))

    def undo(self, effects: np.ndarray) -> None:
        """Drop the basis's last vectors, and give their `effects` back to the residual."""
        n_kept = self.basis.n_vectors - len(effects)
        if len(effects):
            self._backend.subtract(self.residual, self._backend.to_backend(-effects[None]), self.basis.vectors[n_kept:])
            self.basis.truncate(n_kept)

    def centred(self, genotypes: Array, positions: Array) -> tuple[Array, Array]:
        """The dosages of some rows less their means (positions x n), and those means. See `Backend.centred`."""
        return self._backend.centred(genotypes, positions, self._coding, self._samples)

    def with_residual(self, rows: Array) -> np.ndarray:
        """Each row's product with the residual, on the host."""
        return self._backend.to_host(self._backend.products(rows, self.residual)).ravel()
