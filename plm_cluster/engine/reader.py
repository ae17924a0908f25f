"""Read a list of markers from the store in blocks, on several threads and ahead of need."""

import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Protocol

import numpy as np

from ..backends.base import STREAM_BUFFERS, Backend, pitch
from ..genotypes import Coding
from .plan import READ_BUFFERS

Span = tuple[int, int]  # of positions in a list of markers
_READ_AHEAD = READ_BUFFERS - STREAM_BUFFERS  # blocks; the other buffers may be on their way to a device
_PIECE_BYTES = 1 << 22  # no block of a store is larger


class StoreShape(Protocol):
    """What a plan needs to know of a store."""

    @property
    def coding(self) -> Coding: ...

    @property
    def n_samples(self) -> int: ...


class RowSource(StoreShape, Protocol):
    """A store, or something that stands in for one."""

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Fetch the rows of some markers, in rising order, into an array."""


class Reader:
    """`indices` are the markers' places in the file, in rising order. A span holds at most `block` markers."""

    def __init__(self, backend: Backend, source: RowSource, indices: np.ndarray, block: int) -> None:
        self._backend = backend
        self._source = source
        self._indices = indices
        self._block = block
        self._row_bytes = source.coding.row_bytes(source.n_samples)
        self._buffers: list[np.ndarray] = []

    def fill(self, first: int, out: np.ndarray) -> None:
        """Read as many markers as `out` has rows, from position `first` on."""
        with ThreadPoolExecutor(self._backend.threads) as pool:
            _finish(self._submit(pool, first, out))

    def reserve(self, n_blocks: int, n_valid: int = 1) -> int:
        """Take the buffers that `blocks` needs for so many blocks, and give their number."""
        n_buffers = min(n_blocks, _READ_AHEAD + n_valid)
        # A GPU pads rows as it copies them, so the store can be read straight into its buffers.
        width = self._row_bytes if self._backend.device else pitch(self._source.coding, self._source.n_samples)
        while len(self._buffers) < n_buffers:
            self._buffers.append(np.zeros((self._block, width), np.uint8))
            self._backend.pin(self._buffers[-1])
        return n_buffers

    def blocks(self, blocks: list[Span], n_valid: int = 1) -> Iterator[tuple[Span, np.ndarray]]:
        """Give each span with its rows, and read later spans meanwhile. Only the last `n_valid` keep their rows."""
        n_buffers = self.reserve(len(blocks), n_valid)
        waiting: deque[tuple[Span, np.ndarray, list[Future[None]]]] = deque()
        with ThreadPoolExecutor(self._backend.threads) as pool:
            for turn in range(len(blocks) + _READ_AHEAD):
                if turn < len(blocks):
                    start, stop = blocks[turn]
                    rows = self._buffers[turn % n_buffers][: stop - start]
                    waiting.append((blocks[turn], rows, self._submit(pool, start, rows)))
                if turn >= _READ_AHEAD:
                    span, rows, reads = waiting.popleft()
                    _finish(reads)
                    yield span, rows

    def _submit(self, pool: ThreadPoolExecutor, first: int, out: np.ndarray) -> list[Future[None]]:
        """Share a read among the threads.

        It is cut at round places in the file, so that no two threads read and check the same block of the store.
        """
        indices = self._indices[first : first + len(out)]
        low = int(indices[0])
        high = int(indices[-1]) + 1
        markers_in_piece = max(1, _PIECE_BYTES // self._row_bytes)
        size = 1 << (markers_in_piece.bit_length() - 1)  # the power of two at or below that
        size *= -(-(high - low) // (size * self._backend.threads))  # few pieces, since each waits for Python's lock
        round_places = np.arange((low // size + 1) * size, high, size, dtype=indices.dtype)
        cuts = np.searchsorted(indices, round_places).tolist()
        pieces = itertools.pairwise([0, *cuts, len(out)])
        return [pool.submit(self._source.read, indices[start:stop], out[start:stop]) for start, stop in pieces]


def read_rows(source: RowSource, indices: np.ndarray) -> np.ndarray:
    """The padded rows of a few markers, in rising order."""
    rows = np.zeros((len(indices), pitch(source.coding, source.n_samples)), np.uint8)
    source.read(indices, rows)
    return rows


def read_codes(source: RowSource, indices: np.ndarray) -> np.ndarray:
    """The codes of a few markers, in rising order, for all the samples."""
    return source.coding.unpack(read_rows(source, indices), source.n_samples)


def spans(start: int, stop: int, most: int) -> list[Span]:
    """A range cut evenly into the fewest parts of at most `most`."""
    n_parts = -(-(stop - start) // max(most, 1))
    edges = (start + (stop - start) * part // max(n_parts, 1) for part in range(n_parts + 1))
    return list(itertools.pairwise(edges))


def _finish(reads: list[Future[None]]) -> None:
    """Wait for all the reads before raising the error of any, so that none outlives its buffer."""
    wait(reads)
    for read in reads:
        read.result()
