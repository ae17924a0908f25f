"""A rank's markers, wherever they live: on the device, in host memory, or still in the store.

A marker's index is its place in the file, and its position is its place in the slice.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..backends.base import STREAM_BUFFERS, Array, Backend, pitch
from ..genotypes import Coding
from .plan import Plan
from .reader import Reader, RowSource, Span, read_rows, spans


@dataclass
class HeldRows:
    """A few markers' padded rows, which stand in for a store."""

    coding: Coding
    n_samples: int
    indices: np.ndarray
    rows: np.ndarray

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.rows[np.searchsorted(self.indices, indices), : out.shape[1]]


class Slice:
    """The markers that have some rising `indices`. Making a slice takes all its large memory, and `load` fills it."""

    def __init__(self, backend: Backend, source: RowSource, indices: np.ndarray, plan: Plan) -> None:
        self.backend = backend
        self.source = source
        self.indices = indices
        self.plan = plan
        self.coding = source.coding
        self.n_samples = source.n_samples
        self.passes = 0
        self.host_end = plan.on_device + plan.on_host  # the position of the first marker that stays in the store
        self._reader = Reader(backend, source, indices, plan.block)
        self.row_pitch = pitch(self.coding, self.n_samples)

        self.states = backend.new_state(len(indices) * plan.n_states)  # the running numbers, one model after another
        self.on_device = backend.allocate(plan.on_device, self.row_pitch)
        streamed_markers = plan.block if plan.on_device < len(indices) else 0
        backend.reserve(plan.scratch_values, streamed_markers, self.row_pitch)
        self._on_host = np.zeros((plan.on_host, self.row_pitch), np.uint8)

    @classmethod
    def of_rows(cls, backend: Backend, held: HeldRows) -> Self:
        """A small slice that is wholly in the back end's memory."""
        n_markers = len(held.indices)
        on_device = n_markers if backend.device else 0
        plan = Plan(
            backend.mode,
            on_device=on_device,
            on_host=n_markers - on_device,
            block=n_markers,
            scratch_values=backend.scratch_values,
        )
        markers = cls(backend, held, held.indices, plan)
        backend.put(held.rows, markers.resident_rows(0, n_markers))
        return markers

    @classmethod
    def of_markers(cls, backend: Backend, source: RowSource, indices: np.ndarray) -> Self:
        """A small slice that is read from the store at once."""
        held = HeldRows(source.coding, source.n_samples, indices, read_rows(source, indices))
        markers = cls.of_rows(backend, held)
        markers.source = source
        return markers

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def n_resident(self) -> int:
        """How many of the first markers live where their sums are computed."""
        return self.plan.on_device if self.backend.device else self.plan.on_host

    @property
    def is_resident(self) -> bool:
        return len(self) == self.n_resident

    @property
    def is_swept_quickly(self) -> bool:
        """Whether a GPU takes the sums and the rows are small, as those of calls and of projected markers are."""
        return bool(self.backend.device) and self.coding.bits < 16

    def load(self, done: Callable[[int], object]) -> None:
        """Read the markers that live in memory. `done` is told the number of markers in each piece."""
        plan = self.plan
        for (start, stop), rows in self._reader.blocks(spans(0, plan.on_device, plan.block)):
            self.backend.put(rows, self.on_device[start:stop])
            done(stop - start)
        for start, stop in spans(plan.on_device, self.host_end, 16 * plan.block):
            self._reader.fill(start, self.host_rows(start, stop))
            done(stop - start)
        self.backend.pin(self._on_host)

    def left_out(self, reasons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From each marker's place among `REASONS`, or -1: the indices of those that have a reason, and the reasons."""
        positions = np.flatnonzero(reasons >= 0)
        return self.indices[positions], reasons[positions]

    def resident_rows(self, start: int, stop: int) -> Array:
        return self.on_device[start:stop] if self.backend.device else self.host_rows(start, stop)

    def host_rows(self, start: int, stop: int) -> np.ndarray:
        return self._on_host[start - self.plan.on_device : stop - self.plan.on_device]

    def stream(self, on_host: Iterable[Span]) -> Iterator[tuple[Span, Array]]:
        """Bring some blocks from host memory, and then all the blocks in the store, to the back end, one at a time."""
        from_host = ((span, self.host_rows(*span)) for span in on_host)
        from_store = self._reader.blocks(spans(self.host_end, len(self), self.plan.block), n_valid=STREAM_BUFFERS)
        return self.backend.stream(itertools.chain(from_host, from_store))

    def blocks(self, most: int) -> Iterator[tuple[slice, Array]]:
        """A pass: all the markers in the back end, at most so many at a time, with their positions."""
        self.passes += 1
        whole: Iterable[tuple[Span, Array]] = [((0, self.plan.on_device), self.on_device)]
        if self.plan.on_device < len(self):
            size = self.plan.block if self.backend.device else most
            whole = itertools.chain(whole, self.stream(spans(self.plan.on_device, self.host_end, size)))
        for (first, _), rows in whole:
            for start, stop in spans(0, len(rows), most):
                yield slice(first + start, first + stop), rows[start:stop]

    def rows(self, positions: np.ndarray) -> np.ndarray:
        """The padded rows at some rising positions, as a NumPy array."""
        if len(positions) and positions[-1] < self.plan.on_device:
            return self.backend.rows(self.on_device, positions)
        first_on_host, first_in_store = np.searchsorted(positions, (self.plan.on_device, self.host_end))
        rows = np.zeros((len(positions), self.row_pitch), np.uint8)
        if first_on_host:
            rows[:first_on_host] = self.backend.rows(self.on_device, positions[:first_on_host])
        on_host = slice(first_on_host, first_in_store)
        rows[on_host] = self._on_host[positions[on_host] - self.plan.on_device]
        if first_in_store < len(positions):
            self.source.read(self.indices[positions[first_in_store:]], rows[first_in_store:])
        return rows
