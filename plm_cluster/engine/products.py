"""Markers as blocks of float64 in the back end, for products between samples."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..backends.base import Array, Backend, Filters
from ..errors import InputError
from ..log import Log, size_text
from .machine import Machine
from .reader import Rows, read_rows
from .sweep import counting

MAX_SQUARE = 30_000  # samples, or other things, of which every pair has a number
_BLOCK_VALUES = 1 << 23
_BLOCK_BYTES = 64 * _BLOCK_VALUES  # with all that is made of one


@contextmanager
def product_backend(
    machine: Machine, mode: str, side: int, on_device: int, on_host: float, log: Log
) -> Iterator[Backend]:
    """The GPU if it has room for so many square matrices, and otherwise the CPU."""
    matrix, backend = 8 * side * side, machine.backend
    if on_host * matrix > machine.host_room:
        raise InputError(
            f"The matrices of {side:,} rows need {size_text(on_host * matrix)} of host memory, and "
            f"{size_text(machine.host_room)} may be used. "
            "Use fewer samples, traits or markers, or a larger --host-memory."
        )
    if machine.device_room is None or (needed := on_device * matrix + _BLOCK_BYTES) <= machine.device_room:
        log.say(f"Products run on {backend.device or f'the CPU: {machine.why_cpu}'}.")
        yield backend
        return
    why = f"they need {size_text(needed)} on the GPU, and {size_text(machine.device_room)} may be used"
    if mode == "gpu":
        raise InputError(f"--mode gpu does not fit the products: {why}. Use --mode auto, or a larger --device-memory.")
    log.say(f"Products run on the CPU: {why}.")
    try:
        yield (backend := machine.open_cpu())
    finally:
        backend.close()


class Unpacker:
    """Holds one block at a time. `means` are its markers', in codes; `reasons` are places among `REASONS`, or -1."""

    def __init__(
        self, backend: Backend, source: Rows, analysed: np.ndarray, max_missing: float, min_maf: float
    ) -> None:
        self.backend, self.coding, self._source, self.n = backend, source.coding, source, int(analysed.sum())
        self.block = max(256, min(_BLOCK_VALUES // source.n_samples, 1 << 14))
        self._filters = Filters(self.n, self.coding.top, max_missing, min_maf)
        self._counting = backend.to_backend(counting(self.coding, analysed))
        self._samples = backend.to_backend(np.flatnonzero(analysed).astype(np.int32))

    def read(self, indices: np.ndarray) -> None:
        backend = self.backend
        self._rows, state = backend.to_backend(read_rows(self._source, indices)), backend.new_state(len(indices))
        backend.start(state, backend.moments(self._rows, self.coding, self._counting), self._filters)
        self.means = backend.to_host(state.mean)
        self.reasons = np.where(self.means < 0, -1 - self.means, -1).astype(np.int8)

    def values(self, centres: np.ndarray, scales: np.ndarray) -> Array:
        """Markers x the analysed samples: (code - centre) * scale, and 0 for a missing call."""
        own = (self.backend.to_backend(np.array(array, np.float64)) for array in (centres, scales))
        return self.backend.unpacked(self._rows, self.coding, self._samples, *own)

    def zeros(self) -> Array:
        return self.backend.to_backend(np.zeros((self.n, self.n)))


def symmetric(lower: np.ndarray) -> np.ndarray:
    """Fill a matrix from its lower half."""
    for row in range(len(lower)):
        lower[row, row:] = lower[row:, row]
    return lower
