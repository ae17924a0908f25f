"""Launches the CUDA kernels. Nothing waits for the device unless it needs an answer from it."""

from functools import partial

import numpy as np

from ...genotypes import Coding
from ..base import Array, Backend, Contenders, Fill, Filters, Margins, State, Tally, Weights, pitch
from .builds import GAINS, ROWS, SUMS
from .device import Device

_THREADS = 256
_SUMS_THREADS = 128
_SUMS_MARKERS = {2: 128, 16: 64}  # per block, by the bits of a code: see TILES in sums.cu
_WIDE = 4  # WIDE in sums.cu
_STAGING_BYTES = 32 << 20
_HEAD = 3  # words in gains.cu's Head
_MARGINS = np.dtype([(name, np.float64) for name in Margins._fields])


def _blocks(n_threads: int, per_block: int = _THREADS) -> int:
    return -(-n_threads // per_block)


class CudaBackend(Backend):
    mode = "gpu"
    scratch_values = 1 << 24

    def __init__(self, number: int, threads: int) -> None:
        self._gpu = Device(number)
        super().__init__(threads)
        self.device = self._gpu.name

    def close(self) -> None:
        self._gpu.close()
        super().close()

    def free_memory(self) -> int:
        return self._gpu.free_memory()

    def peak_memory(self) -> int:
        return self._gpu.peak_memory()

    def synchronise(self) -> None:
        self._gpu.stream.synchronize()

    def to_backend(self, array: np.ndarray) -> Array:
        return self._gpu.upload(array)

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def new_state(self, n_markers: int) -> State:
        return State(*(self._gpu.empty((n_markers,), np.float64) for _ in State._fields))

    def load(self, n_markers: int, row_pitch: int, fill: Fill) -> Array:
        genotypes = self._gpu.empty((n_markers, row_pitch), np.uint8)
        size = max(1, min(n_markers, _STAGING_BYTES // row_pitch))
        buffers = [self._gpu.pinned((size, row_pitch)) for _ in range(2)]

        def fill_part(first: int, buffer: np.ndarray, start: int, stop: int) -> None:
            fill(first + start, buffer[start:stop])

        for turn, first in enumerate(range(0, n_markers, size)):
            buffer = buffers[turn % 2][: n_markers - first]
            self.spread(partial(fill_part, first, buffer), len(buffer), 64)
            self.synchronise()  # the other buffer travelled meanwhile, and is filled next
            genotypes[first : first + size].data.copy_from_host_async(
                buffer.ctypes.data, buffer.nbytes, self._gpu.stream
            )
        self.synchronise()
        return genotypes

    def rows(self, genotypes: Array, positions: np.ndarray) -> np.ndarray:
        if len(positions) == 1:
            return genotypes[positions[0] : positions[0] + 1].get()
        out = self._gpu.empty((len(positions), genotypes.shape[1]), np.uint8)
        arguments = (genotypes, genotypes.shape[1] // 16, self._gpu.upload(positions.astype(np.int64)), out)
        self._gpu.launch(ROWS, "gather", len(positions), 128, *arguments)
        return out.get()

    def moments(self, genotypes: Array, coding: Coding, left_out: Array) -> Array:
        m, chunks = len(genotypes), genotypes.shape[1] // 16
        out = self._gpu.empty((3, m), np.int64)
        build = SUMS[coding.bits, self._gpu.portable]
        self._gpu.launch(build, "moments", _blocks(8 * m), _THREADS, genotypes, m, chunks, left_out, out)
        return out

    def start(self, state: State, moments: Array, filters: Filters) -> Tally:
        m, tally = len(state.s), self._gpu.zeros((len(Tally._fields),), np.int64)
        self._gpu.launch(GAINS, "start", _blocks(m), _THREADS, *state, m, moments, *filters, tally)
        return Tally(*tally.get().tolist())

    def weights(self, columns: np.ndarray, coding: Coding) -> Weights:
        k, n = columns.shape
        values = self._gpu.upload(columns)
        units = self._gpu.empty((k,), np.float64)
        width, row_pitch = 1 if k == 1 else _WIDE, pitch(coding, n)
        padded_k, padded_n = k + -k % width, row_pitch * 8 // coding.bits
        digits = self._gpu.empty((padded_k, padded_n, 8), np.int8)
        build, grid = SUMS[coding.bits, self._gpu.portable], (min(_blocks(padded_n), 32), padded_k)
        self._gpu.launch(build, "digits", grid, _THREADS, values, k, n, row_pitch // 16, width, digits, units)
        return Weights(k, (digits, units, k))

    def sums(self, genotypes: Array, coding: Coding, weights: Weights, means: Array | None) -> Array:
        m, k = len(genotypes), weights.n_columns
        out = self._gpu.empty((k, m), np.float64)
        name = ("sums_one" if k == 1 else "sums_wide") + ("" if means is None else "_missing")
        arguments = (genotypes, m, genotypes.shape[1] // 16, *weights.data, out if means is None else means, out)
        blocks = _blocks(m, _SUMS_MARKERS[coding.bits]) * _blocks(k, _WIDE)
        self._gpu.launch(SUMS[coding.bits, self._gpu.portable], name, blocks, _SUMS_THREADS, *arguments)
        return out

    def advance(self, state: State, sums: Array, factors: Array) -> None:
        k, m = sums.shape
        self._gpu.launch(GAINS, "advance", _blocks(m), _THREADS, state.s, state.c, m, sums, factors, k)

    def contenders(self, state: State, margins: Margins, capacity: int = 256) -> Contenders:
        m, found = len(state.s), self._gpu.zeros((_HEAD + 2 * capacity,), np.int64)
        arguments = (*state, m, np.array(tuple(margins), _MARGINS), found)
        self._gpu.launch(GAINS, "best", min(_blocks(m), 8 * self._gpu.multiprocessors), _THREADS, *arguments)
        self._gpu.launch(GAINS, "collect", _blocks(m), _THREADS, *arguments, capacity)
        words = found.get()
        n_aliased, n_found = words[1:_HEAD].tolist()
        if n_found > capacity:
            return self.contenders(state, margins, n_found)
        listed = words[_HEAD : _HEAD + 2 * n_found]
        return Contenders(float(words.view(np.float64)[0]), listed[::2], listed.view(np.float64)[1::2], n_aliased)
