"""The matrix that --kinship names."""

from collections.abc import Callable

import numpy as np

from ..backends.base import Array, Backend
from ..comm import Comm
from ..formats.kinship import Kinship
from ..genotypes import Samples
from ..log import Log
from ..options import AnalysisOptions, FitOptions
from ..stats.spectrum import centre


class GivenKinship:
    """The matrix of a file, a folder or a data frame. Making one is collective, and only the root reads it.

    `check_size` is told the number of its rows before any text is parsed.
    """

    def __init__(
        self,
        options: AnalysisOptions | FitOptions,
        samples: Samples,
        comm: Comm,
        log: Log,
        check_size: Callable[[int], None],
    ) -> None:
        kinship = Kinship(options.given_kinship, samples, options.sheet, log, check_size) if comm.is_root else None
        self._kinship = kinship
        facts = (kinship.name, kinship.chromosomes, kinship.rows >= 0) if kinship else None
        self.name, self.chromosomes, self.has_sample = comm.broadcast(facts)

    def among(self, analysed: np.ndarray, without: str | None, backend: Backend) -> Array:
        """See `MatrixAmong`."""
        if not self._kinship:
            return None
        matrix = backend.to_backend(self._kinship.among(analysed, without))
        centre(matrix, backend)
        return matrix
