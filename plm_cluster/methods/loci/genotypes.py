"""The genotypes of a few markers among one trait's samples: their columns, and their correlations."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ... import stopping
from ...backends.base import Array, Backend, pitch
from ...engine.reader import read_rows, spans
from ...models.base import TraitModel
from ...models.search import Fit
from ...stats.least_squares import ALIASED

_BATCH_VALUES = 1 << 22
_COPIES = 5  # of some columns that are held while they are read, whitened and adjusted


def bytes_for_columns(model: TraitModel, n_together: int, n_markers: int) -> int:
    """The most memory for the columns of `n_together` markers, or of a batch, among a chromosome's `n_markers`."""
    n_samples = model.source.n_samples
    in_batch = min(_BATCH_VALUES, n_markers * len(model.levels) * n_samples)
    return 8 * _COPIES * max(min(n_together, n_markers) * n_samples, in_batch)


class Tested(NamedTuple):
    """What is tested at a marker."""

    width: int  # its number of columns
    columns: Callable[[np.ndarray], Array]  # for markers in rising order: (markers x width, samples), centred


class Genotypes:
    """They are read from the store as they are wanted. Any list of markers must be in rising order.

    Correlations are of what the covariates and factors leave, so that families do not link markers.
    """

    def __init__(self, model: TraitModel, backend: Backend) -> None:
        self.backend = backend
        self.n_samples = len(model.design.values)
        self._source = model.source
        self._samples = backend.to_backend(model.design.samples.astype(np.int32))
        self._basis = model.design.fit().basis.copy_to(backend, room=0)
        self._kept = np.empty(0, np.int64)
        self._kept_rows: Array = None
        row_pitch = pitch(self._source.coding, self._source.n_samples)
        self._buffer = np.zeros((0, row_pitch), np.uint8)  # it is used again, since new pages cost more than a read

    def keep(self, indices: np.ndarray) -> None:
        """Read some markers that will be wanted several times, in place of those that were kept before."""
        if np.array_equal(indices, self._kept):
            return
        if len(indices) > len(self._buffer):
            self._buffer = np.zeros((len(indices), self._buffer.shape[1]), np.uint8)
        rows = self._buffer[: len(indices)]
        self._source.read(indices, rows)
        self._kept_rows = self.backend.to_backend(rows)
        self._kept = indices

    def batches(self, n_markers: int, width: int = 1) -> Iterator[slice]:
        for start, stop in spans(0, n_markers, _BATCH_VALUES // (self._source.n_samples * width)):
            stopping.check()
            yield slice(start, stop)

    def centred(self, indices: np.ndarray) -> Array:
        return self._centred_and_means(indices)[0]

    def frequencies(self, indices: np.ndarray) -> np.ndarray:
        coding = self._source.coding
        return (self.backend.to_host(self._centred_and_means(indices)[1]) - coding.low) / (coding.high - coding.low)

    def directions(self, indices: np.ndarray) -> Array:
        """Rows of length 1, whose products are the correlations. A marker that does not vary has a row of zeros."""
        split = self._basis.split(self.centred(indices))
        varies = split.rest_ss > ALIASED * split.centred_ss
        scales = np.divide(1, np.sqrt(split.rest_ss), out=np.zeros(len(varies)), where=varies)
        self.backend.blend(split.rest, scales, split.rest, 0.0)
        return split.rest

    def products(self, indices: np.ndarray, rows: Array) -> np.ndarray:
        """Of the markers' `directions` with some rows, as markers x rows."""
        backend = self.backend
        products = np.empty((len(indices), len(rows)))
        for batch in self.batches(len(indices)):
            products[batch] = backend.to_host(backend.products(self.directions(indices[batch]), rows))
        return products

    def r2_with(self, marker: int, indices: np.ndarray) -> np.ndarray:
        """It is rounded, so that no comparison with a limit depends on the hardware."""
        return (self.products(indices, self.directions(np.array([marker])))[:, 0] ** 2).round(10)

    def dominance(self, marker: int) -> np.ndarray | None:
        """What a marker's dosage leaves of its square, on the host. None if it has only two classes."""
        (dosages,) = self.backend.to_host(self.centred(np.array([marker])))
        squares = dosages**2 - np.mean(dosages**2)
        rest = squares - dosages * (dosages @ squares) / (dosages @ dosages)
        return rest if rest @ rest > ALIASED * (dosages @ dosages) else None

    def as_in(self, model: TraitModel, fit: Fit) -> Tested:
        """The columns that the model gives a marker."""
        if model.levels == [None]:
            return Tested(1, self.centred)
        return Tested(len(model.levels), lambda indices: self._held(model.columns(fit, indices)))

    def interacting_with(self, partner: int, as_classes: bool) -> Tested:
        """The product with another marker or, `as_classes`, the four products of their dosages and squares."""
        n_powers = 2 if as_classes else 1

        def powers(indices: np.ndarray) -> np.ndarray:
            dosages = self.backend.to_host(self.centred(indices))
            raised = dosages[:, None] ** np.arange(1, n_powers + 1)[:, None]
            return raised - raised.mean(axis=2, keepdims=True)

        (of_partner,) = powers(np.array([partner]))

        def columns(indices: np.ndarray) -> Array:
            return self._held((powers(indices)[:, :, None] * of_partner).reshape(-1, self.n_samples))

        return Tested(n_powers**2, columns)

    def _held(self, columns: np.ndarray) -> Array:
        return self.backend.to_backend(columns - columns.mean(axis=1, keepdims=True))

    def _centred_and_means(self, indices: np.ndarray) -> tuple[Array, Array]:
        backend = self.backend
        rows = self._kept_rows
        places = np.searchsorted(self._kept, indices)
        if not (len(self._kept) and np.array_equal(self._kept.take(places, mode="clip"), indices)):
            rows = backend.to_backend(read_rows(self._source, indices))
            places = np.arange(len(indices))
        return backend.centred(rows, backend.to_backend(places), self._source.coding, self._samples)
