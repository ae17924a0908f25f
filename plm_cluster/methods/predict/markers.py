"""The markers Z of a prediction, and their products. Each rank reads its share from the store, a block at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ... import stopping
from ...backends.base import Array, Backend
from ...comm import Comm
from ...engine.counting import MarkerLimits
from ...engine.products import Unpacker, symmetric
from ...engine.reader import RowSource, read_rows, spans
from ..left_out import tallied


class KinshipBlocks(Protocol):
    """Parts of K, on the root's host. Samples are given by their rising places among all that are predicted."""

    def among(self, samples: np.ndarray) -> np.ndarray:
        """Collective. K[samples][:, samples]."""

    def between(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Collective. K[first][:, second], for two sets with no sample in common, and K's diagonal at the second."""


class WholeKinship:
    """Those of a matrix that the root holds."""

    def __init__(self, matrix: np.ndarray | None) -> None:
        self._matrix = matrix

    def among(self, samples: np.ndarray) -> np.ndarray:
        return self.between(samples, samples)[0]

    def between(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._matrix is None:
            return np.empty((0, 0)), np.empty(0)
        return self._matrix[np.ix_(first, second)], self._matrix.diagonal()[second]


class CentredMarkers:
    """Those of `indices` that pass the filters among the `predicted` samples. Making one is collective.

    `indices` and `mean_codes` are then of this rank's markers. A missing call counts as the mean, and so takes a
    marker's variance out of K's diagonal. `unseen` has what each predicted sample lacks of K_ii in that way.
    """

    def __init__(
        self,
        backend: Backend,
        source: RowSource,
        indices: np.ndarray,
        predicted: np.ndarray,
        limits: MarkerLimits,
        comm: Comm,
    ) -> None:
        self._backend = backend
        self._source = source
        self._comm = comm
        self._predicted = np.flatnonzero(predicted)
        unpacker = Unpacker(backend, source, predicted, limits)
        self._block = unpacker.block
        means = np.empty(len(indices))
        reasons = np.empty(len(indices), np.int8)
        unseen = np.zeros(len(self._predicted))
        self._are_whole_calls = source.coding.bits == 2
        for start, stop in spans(0, len(indices), unpacker.block):
            unpacker.read(indices[start:stop])
            if unpacker.has_missing:
                self._are_whole_calls = False
                unseen += unpacker.sums_at_missing_calls(unpacker.variances() * (unpacker.reasons < 0))
            means[start:stop] = unpacker.means
            reasons[start:stop] = unpacker.reasons
        is_used = reasons < 0
        self.indices = indices[is_used]
        self.mean_codes = means[is_used]
        self.tally = tallied(comm, indices[~is_used], reasons[~is_used])
        sizes = comm.allgather(len(self.indices))
        self.n_markers = sum(sizes)
        self._first = sum(sizes[: comm.rank])  # the place of this rank's first marker among all
        self.unseen = np.sum(comm.allgather(unseen), axis=0) * source.coding.scale**2 / max(self.n_markers, 1)

    def among(self, samples: np.ndarray) -> np.ndarray:
        total = self._backend.zeros(len(samples), len(samples))
        if self._are_whole_calls:
            self._fill_from_calls(total, samples)
        else:
            for _, block in self._blocks(samples):
                self._backend.add_product(total, block)
        return symmetric(self._on_root(total), self._backend.threads)

    def between(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        backend = self._backend
        both = np.union1d(first, second)
        places = [backend.to_backend(np.searchsorted(both, some).astype(np.int32)) for some in (first, second)]
        total = backend.zeros(len(first), len(second))
        diagonal = backend.zeros(1, len(second))
        for _, block in self._blocks(both):
            of_second = backend.at_samples(block, places[1])
            backend.add_product(total, backend.at_samples(block, places[0]), of_second)
            self._add_squares(diagonal, of_second)
        return self._on_root(total), self._on_root(diagonal)[0]

    def effects(self, samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Z weights / m for this rank's markers, with a weight for each of the `samples`. It is one pass."""
        backend = self._backend
        coding = self._source.coding
        column = np.zeros((1, self._source.n_samples))
        column[0, self._predicted[samples]] = weights
        prepared = backend.weights(column, coding)
        sums = np.empty(len(self.indices))
        for start, stop in spans(0, len(self.indices), self._block):
            stopping.check()
            rows = backend.to_backend(read_rows(self._source, self.indices[start:stop]))
            means = backend.to_backend(self.mean_codes[start:stop])
            sums[start:stop] = backend.to_host(backend.sums(rows, coding, prepared, means))[0]
        return (sums - self.mean_codes * weights.sum()) * coding.scale / self.n_markers

    def drawn(self, signs_of: Callable[[range], np.ndarray], n_draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Collective. On the root: draws x all the samples, with the covariance K; and K's diagonal.

        `signs_of` gives markers x draws of random signs, for some places among all the ranks' markers.
        """
        backend = self._backend
        total = backend.zeros(n_draws, len(self._predicted))
        diagonal = backend.zeros(1, len(self._predicted))
        for places, block in self._blocks(np.arange(len(self._predicted))):
            signs = signs_of(range(self._first + places.start, self._first + places.stop))
            backend.add_product(total, backend.to_backend(signs), block)
            self._add_squares(diagonal, block)
        return self._on_root(total), self._on_root(diagonal)[0]

    def _fill_from_calls(self, total: Array, samples: np.ndarray) -> None:
        """With X for the calls less 1, and μ for its rows' means, Z'Z = X'X - a 1' - 1 a' + μ'μ, where a = X'μ."""
        backend = self._backend
        means = self.mean_codes - 1
        with_means = np.full(len(samples), -means.sum())
        for places, unpacker in self._read_blocks(samples):
            unpacker.add_product_of_calls(total)
            with_means += unpacker.sums_by_sample(means[places])
        shifts = with_means - means @ means / 2
        ones = np.ones(len(samples))
        backend.add_product(
            total, backend.to_backend(-np.array([shifts, ones])), backend.to_backend(np.array([ones, shifts]))
        )
        backend.multiply(total, backend.to_backend(ones[None] * self._source.coding.scale**2 / self.n_markers))

    def _blocks(self, samples: np.ndarray) -> Iterator[tuple[slice, Array]]:
        """The places of some of this rank's markers, and Z / √m for those: markers x samples."""
        scale = self._source.coding.scale / np.sqrt(self.n_markers)
        for places, unpacker in self._read_blocks(samples):
            centres = self.mean_codes[places]
            yield places, unpacker.values(centres, np.full(len(centres), scale))

    def _read_blocks(self, samples: np.ndarray) -> Iterator[tuple[slice, Unpacker]]:
        """The places of some of this rank's markers, and an unpacker that has just read those."""
        is_taken = np.zeros(self._source.n_samples, bool)
        is_taken[self._predicted[samples]] = True
        unpacker = Unpacker(self._backend, self._source, is_taken)
        for start, stop in spans(0, len(self.indices), unpacker.block):
            stopping.check()
            unpacker.read(self.indices[start:stop])
            yield slice(start, stop), unpacker

    def _add_squares(self, total: Array, block: Array) -> None:
        """Add each sample's sum of squares. The block is overwritten."""
        self._backend.multiply(block, block)
        self._backend.add_product(total, self._backend.to_backend(np.ones((len(block), 1))), block)

    def _on_root(self, total: Array) -> np.ndarray:
        """Collective. The sum over the ranks."""
        summed = self._backend.to_host(total)
        self._comm.add_up(summed)
        return summed


class Applied(NamedTuple):
    """Of some markers' effects, in some samples."""

    genetic: np.ndarray  # each sample's Σ effect (dosage - centre)
    n_missing: np.ndarray  # each sample's missing calls
    means: np.ndarray  # each marker's mean dosage, or NaN if it does not vary among these samples


def apply_effects(
    backend: Backend,
    source: RowSource,
    samples: np.ndarray,
    indices: np.ndarray,
    centres: np.ndarray,
    effects: np.ndarray,
) -> Applied:
    """`samples` flags the store's samples. A missing call counts as the centre."""
    coding = source.coding
    unpacker = Unpacker(backend, source, samples)
    total = backend.zeros(1, unpacker.n)
    n_missing = np.zeros(unpacker.n)
    means = np.empty(len(indices))
    for start, stop in spans(0, len(indices), unpacker.block):
        stopping.check()
        unpacker.read(indices[start:stop])
        n_missing += unpacker.sums_at_missing_calls(np.ones(stop - start)).round()
        means[start:stop] = np.where(unpacker.reasons < 0, coding.low + coding.scale * unpacker.means, np.nan)
        block = unpacker.values((centres[start:stop] - coding.low) / coding.scale, np.full(stop - start, coding.scale))
        backend.add_product(total, backend.to_backend(effects[start:stop, None]), block)
    return Applied(backend.to_host(total)[0], n_missing, means)
