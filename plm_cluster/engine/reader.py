"""Read a list of markers from the store in blocks, on several threads and ahead of need."""

import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Protocol

import numpy as np

from ..backends.base import Backend, pitch
from ..genotypes import Coding
from .plan import READ_BUFFERS

Span = tuple[int, int]  # of positions in a list of markers
_PIECE_BYTES = 1 << 22  # no block of a store is larger


class Shape(Protocol):
    @property
    def coding(self) -> Coding: ...

    @property
    def n_samples(self) -> int: ...


class Rows(Shape, Protocol):
    """A store, or something that stands in for one."""

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Fetch the rows of some markers, in rising order, into an array."""


class Reader:
    """`indices` are the markers' places in the file, in rising order, and `block` is the most that a span holds."""

    def __init__(self, backend: Backend, source: Rows, indices: np.ndarray, block: int) -> None:
        self._backend, self._source, self._indices, self._block = backend, source, indices, block
        self._row_bytes = source.coding.row_bytes(source.n_samples)
        self._buffers: list[np.ndarray] = []

    def fill(self, first: int, out: np.ndarray) -> None:
        with ThreadPoolExecutor(self._backend.threads) as pool:
            _finish(self._submit(pool, first, out))

    def reserve(self, n_blocks: int) -> None:
        """Take the buffers for reading so many."""
        # A GPU pads rows as it copies them, so the store can be read straight into its buffers.
        width = self._row_bytes if self._backend.device else pitch(self._source.coding, self._source.n_samples)
        while len(self._buffers) < min(n_blocks, READ_BUFFERS):
            self._buffers.append(np.zeros((self._block, width), np.uint8))
            self._backend.pin(self._buffers[-1])

    def blocks(self, blocks: list[Span]) -> Iterator[tuple[Span, np.ndarray]]:
        """Each block is valid until the next is asked for, and the following ones are being read."""
        self.reserve(len(blocks))
        waiting: deque[tuple[Span, np.ndarray, list[Future[None]]]] = deque()
        with ThreadPoolExecutor(self._backend.threads) as pool:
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
        indices = self._indices[first : first + len(out)]
        low, high = int(indices[0]), int(indices[-1]) + 1
        size = 1 << (max(1, _PIECE_BYTES // self._row_bytes).bit_length() - 1)
        size *= -(-(high - low) // (size * self._backend.threads))  # few pieces, since each waits for Python's lock
        cuts = np.searchsorted(indices, np.arange(low // size * size + size, high, size, dtype=indices.dtype)).tolist()
        pieces = itertools.pairwise([0, *cuts, len(out)])
        return [pool.submit(self._source.read, indices[a:b], out[a:b]) for a, b in pieces]


def read_rows(source: Rows, indices: np.ndarray) -> np.ndarray:
    """The padded rows of a few markers, in rising order."""
    rows = np.zeros((len(indices), pitch(source.coding, source.n_samples)), np.uint8)
    source.read(indices, rows)
    return rows


def read_codes(source: Rows, indices: np.ndarray) -> np.ndarray:
    """The codes of a few markers, in rising order, for all the samples."""
    return source.coding.unpack(read_rows(source, indices), source.n_samples)


def spans(start: int, stop: int, most: int) -> list[Span]:
    """A range cut evenly into the fewest parts of at most `most`."""
    n_parts = -(-(stop - start) // max(most, 1))
    return list(itertools.pairwise(start + (stop - start) * part // max(n_parts, 1) for part in range(n_parts + 1)))


def _finish(reads: list[Future[None]]) -> None:
    wait(reads)
    for read in reads:
        read.result()
