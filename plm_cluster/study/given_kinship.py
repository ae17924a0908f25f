"""The matrix that --kinship names."""

from collections.abc import Callable

import numpy as np

from ..comm import Comm
from ..formats.kinship import Kinship
from ..genotypes import Samples
from ..log import Log
from ..options import AnalysisOptions, FitOptions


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

    def among(self, analysed: np.ndarray, without: str | None) -> np.ndarray:
        """On the root, a new matrix of the flagged samples."""
        return self._kinship.among(analysed, without) if self._kinship else np.empty((0, 0))
