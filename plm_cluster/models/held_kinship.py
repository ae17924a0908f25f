"""A relationship matrix that is held whole, for a model that needs its products and not its eigenvectors."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import TypeVar

import numpy as np

from ..engine.dense import DENSE_VALUES
from ..engine.kinship_products import centred_codes
from ..engine.reader import RowSource
from ..stats.algebra import Algebra, Array, Groups
from ..stats.leading import Leading
from ..stats.pql import GeneticEffect
from ..stats.spectrum import Spectrum, centre
from .relatedness import Relatedness

T = TypeVar("T")


class HeldKinship:
    """The `Products` of `stats.leading`, for K[rows][:, rows]. A rank makes the matrix when it first multiplies.

    `samples` has the place in the store of each of those rows.
    """

    def __init__(
        self, relatedness: Relatedness, spectrum: Spectrum, rows: np.ndarray, source: RowSource, samples: np.ndarray
    ) -> None:
        self.algebra: Algebra = relatedness.backend
        self.n = len(rows)
        self.width = max(DENSE_VALUES // self.n, 1)
        self._relatedness = relatedness
        self._spectrum = spectrum
        self._rows = rows
        self._source = source
        self._samples = samples
        self._one_group = self.algebra.held_groups(Groups(np.zeros(self.n, np.intp)))

    def effect(self) -> GeneticEffect:
        leading = cache(partial(Leading.of, self))
        return GeneticEffect(self, leading, lambda: self._matrix, self._spectrum.mean_diagonal)

    def drawn(self, counts: np.ndarray) -> "HeldKinship":
        """With each row so many times, and centred again."""
        rows = np.repeat(self._rows, counts)
        return HeldKinship(self._relatedness, self._spectrum, rows, self._source, np.repeat(self._samples, counts))

    def led(self, work: Callable[[], T]) -> T:
        return self._relatedness.comm.on_root(work)

    def times(self, rows: Array, is_rough: bool = False) -> Array:
        return self.algebra.matrix_product(rows, self._matrix)

    def centred_markers(self, indices: np.ndarray) -> Array:
        samples = self.algebra.to_backend(self._samples.astype(np.int32))
        return centred_codes(self._relatedness.backend, self._source, indices, samples)

    def centre(self, rows: Array) -> None:
        self.algebra.take_out_groups(rows, self._one_group)

    @cached_property
    def _matrix(self) -> Array:
        matrix = self._spectrum.matrix(self._rows)
        centre(matrix, self.algebra)
        return matrix
