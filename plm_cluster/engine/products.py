"""Markers as blocks of float64 in the back end, for products between samples."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np

from ..backends.base import Array, Backend, pitch
from ..errors import InputError
from ..genotypes import Coding
from ..log import Log, size_text
from ..threads import map_in_order
from .counting import NO_LIMITS, MarkerLimits, counting, start_filtered
from .machine import Machine
from .reader import Reader, RowSource, spans

MAX_SQUARE = 30_000  # the most samples, traits or markers for a matrix that has a number for every pair of them
DECOMPOSING = 6  # matrices that a GPU holds for an eigendecomposition: it, the vectors, and cuSOLVER's workspace
_TILE = 192  # rows and columns
_BLOCK_VALUES = 1 << 23
_BLOCK_BYTES = 64 * _BLOCK_VALUES  # a block, with all the arrays that are made from it


def square_bytes(side: int, n_matrices: int) -> int:
    """What a GPU needs for so many matrices, and for the blocks of markers that are multiplied with them."""
    return n_matrices * 8 * side * side + _BLOCK_BYTES


@contextmanager
def product_backend(
    machine: Machine, mode: str, side: int, on_device: int, on_host: float, log: Log
) -> Iterator[Backend]:
    """The back end for products: the GPU if it has room for them, and otherwise the CPU.

    The work needs `on_device` matrices of `side` x `side` where it computes, and `on_host` of them in host memory.
    """
    host_bytes = int(on_host * 8 * side * side)
    machine.make_room(f"Holding matrices of {side:,} rows", host_bytes, "fewer samples, traits or markers")
    device_bytes = square_bytes(side, on_device)
    device_room = machine.spare_device_bytes
    if device_room is None or device_bytes <= device_room:
        hardware = machine.backend.device or f"the CPU: {machine.why_cpu}"
        log.say_once(f"Matrix products run on {hardware}.")
        yield machine.backend
        return
    why = f"they need {size_text(device_bytes)} on the GPU, and {size_text(device_room)} may be used"
    if mode == "gpu":
        raise InputError(f"--mode gpu does not fit the products: {why}. Use --mode auto, or a larger --device-memory.")
    log.say_once(f"Matrix products run on the CPU: {why}.")
    with closing(machine.open_cpu()) as cpu:
        yield cpu


class Unpacker:
    """Holds one block of markers at a time, and unpacks it for the `n` analysed samples.

    After `read`, `means` has each marker's mean code, and `reasons` has its place among `REASONS`, or -1 if it is kept.
    `has_missing` says whether any marker that is kept lacks a call.
    """

    def __init__(
        self, backend: Backend, source: RowSource, analysed: np.ndarray, limits: MarkerLimits = NO_LIMITS
    ) -> None:
        self.backend = backend
        self.coding = source.coding
        self.n = int(analysed.sum())
        self.block = max(256, min(_BLOCK_VALUES // source.n_samples, 1 << 14))
        self._source = source
        self._filters = limits.filters(self.n, self.coding)
        self._counting = backend.to_backend(counting(self.coding, analysed))
        self._analysed = analysed
        self._samples = backend.to_backend(np.flatnonzero(analysed).astype(np.int32))

    def read(self, indices: np.ndarray) -> None:
        """Take up the markers at some places in the file, and apply the filters."""
        backend = self.backend
        rows = np.zeros((len(indices), pitch(self.coding, self._source.n_samples)), np.uint8)
        if len(indices):
            Reader(backend, self._source, indices, len(indices)).fill(0, rows)
        self._rows = backend.to_backend(rows)
        state = backend.new_state(len(indices))
        self._moments = backend.moments(self._rows, self.coding, self._counting)
        tally = start_filtered(backend, state, self._moments, self._filters)
        self.has_missing = tally.with_missing > 0
        self.means = backend.to_host(state.mean)
        # The mean of a marker that is left out is -1 less its reason.
        self.reasons = np.where(self.means < 0, -1 - self.means, -1).astype(np.int8)

    def values(self, centres: np.ndarray, scales: np.ndarray) -> Array:
        """Markers x the analysed samples: (code - centre) * scale, and 0 for a missing call."""
        backend_centres = self.backend.to_backend(np.array(centres, np.float64))
        backend_scales = self.backend.to_backend(np.array(scales, np.float64))
        return self.backend.unpacked(self._rows, self.coding, self._samples, backend_centres, backend_scales)

    def add_product_of_calls(self, total: Array) -> None:
        """total += X'X, of which only the lower half is sure, where X has the calls less 1. None may be missing."""
        self.backend.add_product_of_calls(total, self._rows, self.coding, self._samples)

    def sums_by_sample(self, weights: np.ndarray, missing_as: float = 0.0) -> np.ndarray:
        """For each analysed sample, Σ weight x over the markers, where x is its code."""
        backend = self.backend
        total = backend.zeros(1, self._source.n_samples)
        ones = backend.to_backend(np.ones(len(weights)))
        fills = backend.to_backend(np.full(len(weights), missing_as)) if missing_as else None
        backend.add_transposed(total, self._rows, self.coding, backend.to_backend(weights[None]), ones, fills)
        return backend.to_host(total)[0, self._analysed]

    def variances(self) -> np.ndarray:
        """Of each marker's codes, among the analysed samples that have a call."""
        n_called, totals, squares = self.backend.to_host(self._moments)
        n_called = np.maximum(n_called, 1)
        return squares / n_called - (totals / n_called) ** 2

    def sums_at_missing_calls(self, weights: np.ndarray) -> np.ndarray:
        """For each analysed sample, the sum of the weights of the markers at which it has no call."""
        return (self.sums_by_sample(weights, missing_as=1.0) - self.sums_by_sample(weights)).clip(0)

    def zeros(self) -> Array:
        """A matrix of samples x samples in the back end, to add products to."""
        return self.backend.zeros(self.n, self.n)


def symmetric(lower: np.ndarray, threads: int = 1) -> np.ndarray:
    """Fill a matrix from its lower half. It is turned a tile at a time, since a tile stays in the cache."""

    def fill(start: int, stop: int) -> None:
        corner = lower[start:stop, start:stop]
        corner[:] = np.where(np.tri(stop - start, dtype=bool), corner, corner.T)
        for left, right in spans(stop, len(lower), _TILE):
            lower[start:stop, left:right] = lower[left:right, start:stop].T

    by_bands(fill, len(lower), threads)
    return lower


def by_bands(work: Callable[[int, int], None], n_rows: int, threads: int) -> None:
    """Call `work` with the start and the stop of each band of a matrix's rows, on several threads."""
    list(map_in_order(lambda band: work(*band), spans(0, n_rows, _TILE), threads))


def marker_scales(coding: Coding, means: np.ndarray, is_used: np.ndarray, is_standardised: bool) -> np.ndarray:
    """What each marker's centred codes are multiplied by in a kinship, given their means. It is 0 for one not used."""
    if not is_standardised:
        return is_used * coding.scale
    ploidy = coding.high - coding.low
    freq = means * coding.scale / ploidy
    deviations = np.sqrt(ploidy * freq * (1 - freq), where=is_used, out=np.ones(len(freq)))
    return is_used * coding.scale / deviations
