"""A rank's markers, wherever they live: on the device, in host memory, or still in the store."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..backends.base import Array, Backend, pitch
from ..genotypes import Coding
from .plan import Plan
from .reader import Reader, Rows, Span, read_rows, spans


@dataclass
class Held:
    """A few markers' padded rows, standing in for a store."""

    coding: Coding
    n_samples: int
    indices: np.ndarray
    rows: np.ndarray

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.rows[np.searchsorted(self.indices, indices), : out.shape[1]]


class Slice:
    """`indices` are the markers' places in the file, in rising order. Making one takes all its large memory."""

    def __init__(self, backend: Backend, source: Rows, indices: np.ndarray, plan: Plan) -> None:
        self.backend, self.source, self.indices, self.plan = backend, source, indices, plan
        self.coding, self.n_samples = source.coding, source.n_samples
        self._reader, self._pitch = Reader(backend, source, indices, plan.block), pitch(self.coding, self.n_samples)
        self.passes = 0
        self.host_end = plan.on_device + plan.on_host
        self.states = backend.new_state(len(indices) * plan.n_states)  # those of one model after another
        self.on_device = backend.allocate(plan.on_device, self._pitch)
        streamed = plan.block if plan.on_device < len(indices) else 0
        backend.reserve(plan.scratch_values, streamed, self._pitch)
        self._on_host = np.zeros((plan.on_host, self._pitch), np.uint8)

    @classmethod
    def of_rows(cls, backend: Backend, held: Held) -> Self:
        """A small slice, wholly in the back end's own memory."""
        m, scratch = len(held.indices), backend.scratch_values
        plan = Plan(backend.mode, "", *((m, 0) if backend.device else (0, m)), 0, m, scratch, 0, 0)
        small = cls(backend, held, held.indices, plan)
        backend.put(held.rows, small.resident_rows(0, m))
        return small

    @classmethod
    def of_markers(cls, backend: Backend, source: Rows, indices: np.ndarray) -> Self:
        """A small slice, read now."""
        small = cls.of_rows(backend, Held(source.coding, source.n_samples, indices, read_rows(source, indices)))
        small.source = source
        return small

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def n_resident(self) -> int:
        """How many of its first markers are where their sums are computed."""
        return self.plan.on_device if self.backend.device else self.plan.on_host

    @property
    def is_swept_quickly(self) -> bool:
        """Whether its rows are small ones for a GPU."""
        return bool(self.backend.device) and self.coding.bits < 16

    @property
    def is_resident(self) -> bool:
        return len(self) == self.n_resident

    def resident_rows(self, start: int, stop: int) -> Array:
        return self.on_device[start:stop] if self.backend.device else self.host_rows(start, stop)

    def load(self, done: Callable[[int], object]) -> None:
        """Read the parts that live in memory."""
        first = self.plan.on_device
        for (start, stop), rows in self._reader.blocks(spans(0, first, self.plan.block)):
            self.backend.put(rows, self.on_device[start:stop])
            done(stop - start)
        for start, stop in spans(first, self.host_end, 16 * self.plan.block):
            self._reader.fill(start, self.host_rows(start, stop))
            done(stop - start)
        self.backend.pin(self._on_host)

    def host_rows(self, start: int, stop: int) -> np.ndarray:
        return self._on_host[start - self.plan.on_device : stop - self.plan.on_device]

    def stream(self, on_host: Iterable[Span]) -> Iterator[tuple[Span, Array]]:
        """Bring some blocks from host memory, and then all that are in the store, to the back end, one at a time."""
        in_store = self._reader.blocks(spans(self.host_end, len(self), self.plan.block))
        return self.backend.stream(itertools.chain(((span, self.host_rows(*span)) for span in on_host), in_store))

    def rows(self, positions: np.ndarray) -> np.ndarray:
        """The padded rows at some positions, in rising order."""
        if len(positions) and positions[-1] < self.plan.on_device:
            return self.backend.rows(self.on_device, positions)
        a, b = np.searchsorted(positions, (self.plan.on_device, self.host_end))
        rows = np.zeros((len(positions), self._pitch), np.uint8)
        if a:
            rows[:a] = self.backend.rows(self.on_device, positions[:a])
        rows[a:b] = self._on_host[positions[a:b] - self.plan.on_device]
        if b < len(positions):
            self.source.read(self.indices[positions[b:]], rows[b:])
        return rows
