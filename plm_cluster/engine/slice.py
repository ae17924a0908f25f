"""A rank's markers, wherever they live: on the device, in host memory, or still in the store."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self

import numpy as np

from ..backends.base import Array, Backend, pitch
from ..genotypes import Coding
from .plan import READ_BUFFERS, Plan

Read = Callable[[np.ndarray, np.ndarray], None]  # fetches the rows of some markers, in rising order, into an array
Span = tuple[int, int]  # of positions in the slice
_PIECE_BYTES = 1 << 22  # no block of a store is larger


class Slice:
    """`indices` are the markers' places in the file, in rising order. Making one takes all its large memory."""

    def __init__(
        self, backend: Backend, coding: Coding, n_samples: int, indices: np.ndarray, read: Read, plan: Plan
    ) -> None:
        self.backend, self.coding, self.n_samples, self.indices, self.plan = backend, coding, n_samples, indices, plan
        self._read, self._pitch = read, pitch(coding, n_samples)
        self.passes = 0
        self.host_end = plan.on_device + plan.on_host
        self.state = backend.new_state(len(indices))
        self.on_device = backend.allocate(plan.on_device, self._pitch)
        streamed = plan.block if plan.on_device < len(indices) else 0
        backend.reserve(plan.scratch_values, streamed, self._pitch)
        self._on_host = np.zeros((plan.on_host, self._pitch), np.uint8)
        self._buffers: list[np.ndarray] = []

    @classmethod
    def of_rows(cls, backend: Backend, coding: Coding, n_samples: int, indices: np.ndarray, rows: np.ndarray) -> Self:
        """A small slice, wholly in the back end's own memory, from padded rows."""
        m, scratch = len(indices), backend.scratch_values
        plan = Plan(backend.mode, "", *((m, 0) if backend.device else (0, m)), 0, m, scratch, 0, 0)
        small = cls(backend, coding, n_samples, indices, lambda *_: None, plan)
        backend.put(rows, small.on_device if backend.device else small._on_host)
        return small

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def is_resident(self) -> bool:
        """Whether all of it is where its sums are computed."""
        return len(self) == (self.plan.on_device if self.backend.device else self.plan.on_host)

    def load(self, done: Callable[[int], object]) -> None:
        """Read the parts that live in memory."""
        first = self.plan.on_device
        for (start, stop), rows in self._read_ahead(spans(0, first, self.plan.block)):
            self.backend.put(rows, self.on_device[start:stop])
            done(stop - start)
        with ThreadPoolExecutor(self.backend.threads) as pool:
            for start, stop in spans(first, self.host_end, 16 * self.plan.block):
                _finish(self._submit(pool, start, self._on_host[start - first : stop - first]))
                done(stop - start)
        self.backend.pin(self._on_host)

    def host_rows(self, start: int, stop: int) -> np.ndarray:
        return self._on_host[start - self.plan.on_device : stop - self.plan.on_device]

    def stream(self, on_host: Iterable[Span]) -> Iterator[tuple[Span, Array]]:
        """Bring some blocks from host memory, and then all that are in the store, to the back end, one at a time."""
        in_store = self._read_ahead(spans(self.host_end, len(self), self.plan.block))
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
            self._read(self.indices[positions[b:]], rows[b:])
        return rows

    def _read_ahead(self, blocks: list[Span]) -> Iterator[tuple[Span, np.ndarray]]:
        """Blocks from the store. Each is valid until the next is asked for, and the following ones are being read."""
        if not blocks:
            return
        if not self._buffers:  # a GPU pads rows as it copies them, so the store can be read straight into its buffers
            width = self.coding.row_bytes(self.n_samples) if self.backend.device else self._pitch
            self._buffers = [np.zeros((self.plan.block, width), np.uint8) for _ in range(READ_BUFFERS)]
            for buffer in self._buffers:
                self.backend.pin(buffer)
        waiting: deque[tuple[Span, np.ndarray, list[Future[None]]]] = deque()
        with ThreadPoolExecutor(self.backend.threads) as pool:
            for turn in range(len(blocks) + READ_BUFFERS - 1):
                if turn < len(blocks):
                    start, stop = blocks[turn]
                    rows = self._buffers[turn % READ_BUFFERS][: stop - start]
                    waiting.append((blocks[turn], rows, self._submit(pool, start, rows)))
                if turn >= READ_BUFFERS - 1:
                    span, rows, reads = waiting.popleft()
                    _finish(reads)
                    yield span, rows

    def _submit(self, pool: ThreadPoolExecutor, first: int, out: np.ndarray) -> list[Future[None]]:
        """Share a read among threads, cut at round places in the file so that no two need the same checksum's block."""
        indices = self.indices[first : first + len(out)]
        low, high = int(indices[0]), int(indices[-1]) + 1
        size = 1 << (max(1, _PIECE_BYTES // self.coding.row_bytes(self.n_samples)).bit_length() - 1)
        size *= -(-(high - low) // (size * self.backend.threads))  # few pieces, since each waits for Python's lock
        cuts = np.searchsorted(indices, np.arange(low // size * size + size, high, size, dtype=indices.dtype)).tolist()
        return [pool.submit(self._read, indices[a:b], out[a:b]) for a, b in itertools.pairwise([0, *cuts, len(out)])]


def spans(start: int, stop: int, most: int) -> list[Span]:
    """A range cut evenly into the fewest parts of at most `most`."""
    n_parts = -(-(stop - start) // max(most, 1))
    return list(itertools.pairwise(start + (stop - start) * part // max(n_parts, 1) for part in range(n_parts + 1)))


def _finish(reads: list[Future[None]]) -> None:
    wait(reads)
    for read in reads:
        read.result()
