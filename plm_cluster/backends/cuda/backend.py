"""Launches the CUDA kernels. Nothing waits for the device unless it needs an answer from it."""

from collections.abc import Iterable, Iterator

import numpy as np

from ...genotypes import Coding
from ...projection import Projected
from ...switches import Switches
from ..base import (
    HIT,
    STATE_TYPES,
    STREAM_BUFFERS,
    Array,
    Backend,
    Contenders,
    Filters,
    Margins,
    State,
    T,
    Tally,
    Weights,
    pitch,
)
from ..projected_squares import square_table
from ..tiles import Recipe, Tiles
from .builds import GAINS, PROJECTED, ROWS, SHORTLIST, SUMS, UNPACK
from .device import Device
from .table_tiles import CudaTableTiles
from .tiles import CudaTiles

_THREADS = 256
_SUMS_THREADS = 128
_SUMS_MARKERS = {2: (128, 192), 16: (64, 64)}  # per block, by the bits of a code: TILES_ONE and TILES_WIDE in sums.cu
_WIDE = 4  # WIDE in sums.cu
_HEAD = 3  # words in gains.cu's Head
_MARGINS = np.dtype([(name, np.float64) for name in Margins._fields])


def _blocks(n_threads: int, per_block: int = _THREADS) -> int:
    return -(-n_threads // per_block)


class CudaBackend(Backend):
    mode = "gpu"

    def __init__(self, number: int, threads: int, switches: Switches) -> None:
        self._gpu = Device(number, switches.portable_kernels)
        super().__init__(threads, switches)
        self.device, self.has_coarse_planes = self._gpu.name, self._gpu.capability >= 75  # tensor cores for bytes
        self.release()

    def close(self) -> None:
        self.release()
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
        return State(*(self._gpu.empty((n_markers,), kind) for kind in STATE_TYPES))

    def allocate(self, n_markers: int, row_pitch: int) -> Array:
        return self._gpu.zeros((n_markers, row_pitch), np.uint8)

    def put(self, rows: np.ndarray, out: Array) -> None:
        self._gpu.copy_rows(rows, out, self._gpu.stream)
        self.synchronise()

    def reserve(self, scratch_values: int, streamed_markers: int, row_pitch: int) -> None:
        super().reserve(scratch_values, streamed_markers, row_pitch)
        self._sums_space(self.scratch_values)
        if streamed_markers:
            self._buffers = [self.allocate(streamed_markers, row_pitch) for _ in range(STREAM_BUFFERS)]

    def release(self) -> None:
        self._scratch: Array = None
        self._buffers = []
        self.scratch_values = Backend.scratch_values
        self._gpu.release()

    def pin(self, array: np.ndarray) -> None:
        self._gpu.pin(array)

    def stream(self, blocks: Iterable[tuple[T, np.ndarray]]) -> Iterator[tuple[T, Array]]:
        gpu, free, last = self._gpu, [self._gpu.event(), self._gpu.event()], None
        for event in free:
            event.record(gpu.stream)
        for turn, (label, rows) in enumerate(blocks):
            out = self._buffers[turn % 2][: len(rows)]
            gpu.copy_stream.wait_event(free[turn % 2])
            gpu.copy_rows(rows, out, gpu.copy_stream)
            if last:  # its kernels are queued while this block travels
                yield last
                free[1 - turn % 2].record(gpu.stream)
            gpu.copy_stream.synchronize()
            last = label, out
        if last:
            yield last

    def rows(self, genotypes: Array, positions: np.ndarray) -> np.ndarray:
        if len(positions) == 1:
            return genotypes[positions[0] : positions[0] + 1].get()
        out = self._gpu.empty((len(positions), genotypes.shape[1]), np.uint8)
        arguments = (genotypes, genotypes.shape[1] // 16, self._gpu.upload(positions.astype(np.int64)), out)
        self._gpu.launch(ROWS, "gather", len(positions), 128, *arguments)
        return out.get()

    def moments(self, genotypes: Array, coding: Coding, left_out: Array) -> Array:
        m, chunks = len(genotypes), genotypes.shape[1] // 16
        out = self._gpu.empty((3, m), np.float64 if isinstance(coding, Projected) else np.int64)
        if isinstance(coding, Projected):
            families = self._gpu.upload(coding.parents), len(coding.parents), left_out, left_out.shape[1]
            self._gpu.launch(PROJECTED[False], "moments", _blocks(m), _THREADS, genotypes, m, chunks, *families, out)
            return out
        build = SUMS[coding.bits, self._gpu.portable, False]
        for layer, row in enumerate([left_out] if left_out.ndim == 1 else left_out):
            self._gpu.launch(build, "moments", _blocks(8 * m), _THREADS, genotypes, m, chunks, row, layer, out)
        return out

    def start(self, state: State, moments: Array, filters: Filters) -> Tally:
        m, tally = len(state.s), self._gpu.zeros((len(Tally._fields),), np.int64)
        is_real = int(moments.dtype == np.float64)
        self._gpu.launch(GAINS, "start", _blocks(m), _THREADS, *state, m, moments, is_real, *filters, tally)
        return Tally(*tally.get().tolist())

    def weights(
        self, columns: np.ndarray, coding: Coding, offsets: np.ndarray | None = None, squared: bool = False
    ) -> Weights:
        k, n = columns.shape
        own_offsets = self._gpu.zeros((k,), np.int64) if offsets is None else self._gpu.upload(offsets)
        if isinstance(coding, Projected):
            table = square_table(coding, columns, self.spread) if squared else coding.sum_table(columns, self.spread)
            return Weights(
                k,
                (self._gpu.upload(coding.parents), len(coding.parents), self._gpu.upload(table), table.shape[-2]),
                own_offsets,
                squared,
            )
        values = self._gpu.upload(columns)
        units = self._gpu.empty((k,), np.float64)
        width, row_pitch = 1 if k == 1 else _WIDE, pitch(coding, n)
        padded_k, padded_n = k + -k % width, row_pitch * 8 // coding.bits
        digits = self._gpu.empty((padded_k, padded_n, 8), np.int8)
        build, grid = SUMS[coding.bits, self._gpu.portable, squared], (min(_blocks(padded_n), 32), padded_k)
        self._gpu.launch(build, "digits", grid, _THREADS, values, k, n, row_pitch // 16, width, digits, units)
        return Weights(k, (digits, units, k), own_offsets, squared)

    def sums(self, genotypes: Array, coding: Coding, weights: Weights, means: Array | None) -> Array:
        m, k = len(genotypes), weights.n_columns
        out = self._gpu.view(self._sums_space(k * m), (k, m))
        name, rows = "sums_one" if k == 1 else "sums_wide", (genotypes, m, genotypes.shape[1] // 16)
        if isinstance(coding, Projected):
            filling = weights.offsets, k, out if means is None else means, int(means is not None)
            self._gpu.launch(
                PROJECTED[weights.squared],
                name,
                (_blocks(m), _blocks(k, _WIDE)),
                _THREADS,
                *rows,
                *weights.data,
                *filling,
                out,
            )
            return out
        name += "" if means is None else "_missing"
        arguments = (*rows, *weights.data, weights.offsets, out if means is None else means, out)
        blocks = _blocks(m, _SUMS_MARKERS[coding.bits][k > 1]) * _blocks(k, _WIDE)
        self._gpu.launch(
            SUMS[coding.bits, self._gpu.portable, weights.squared], name, blocks, _SUMS_THREADS, *arguments
        )
        return out

    def advance(self, state: State, sums: Array, factors: Array) -> None:
        k, m = sums.shape
        self._gpu.launch(GAINS, "advance", _blocks(m), _THREADS, state.s, state.c, m, sums, factors, k)

    def contenders(self, state: State, margins: Margins, capacity: int = 256) -> Contenders:
        m, found = len(state.s), self._gpu.zeros((_HEAD + 2 * capacity,), np.int64)
        arguments = (*state[:4], m, np.array(tuple(margins), _MARGINS), found)
        self._gpu.launch(GAINS, "best", min(_blocks(m), 8 * self._gpu.multiprocessors), _THREADS, *arguments)
        self._gpu.launch(GAINS, "collect", _blocks(m), _THREADS, *arguments, capacity)
        words = found.get()
        n_aliased, n_found = words[1:_HEAD].tolist()
        if n_found > capacity:
            return self.contenders(state, margins, n_found)
        listed = words[_HEAD : _HEAD + 2 * n_found]
        return Contenders(float(words.view(np.float64)[0]), listed[::2], listed.view(np.float64)[1::2], n_aliased)

    def reasons(self, state: State, margins: Margins) -> np.ndarray:
        m, found = len(state.s), self._gpu.empty((len(state.s),), np.int8)
        self._gpu.launch(
            GAINS, "reasons", _blocks(m), _THREADS, *state[:4], m, np.array(tuple(margins), _MARGINS), found
        )
        return found.get()

    def peaks(self, state: State, sums: Array, least: float, best: Array) -> None:
        k, m = sums.shape
        self._gpu.launch(
            GAINS, "peaks", (_blocks(m, 16 * _THREADS), k), _THREADS, state.css, state.s, m, sums, least, best
        )

    def sampled(self, state: State, sums: Array, least: float, first: int, stride: int) -> np.ndarray:
        k, m = sums.shape
        out = self._gpu.empty((k, n := len(range(first, m, stride))), np.float64)
        self._gpu.launch(
            GAINS, "sampled", (_blocks(n), k), _THREADS, state.css, state.s, m, sums, least, first, stride, n, out
        )
        return out.get()

    def hits(self, state: State, sums: Array, least: float, cuts: Array) -> np.ndarray:
        (k, m), pieces = sums.shape, []
        capacity = max(sums.size // 8, min(m, 1 << 16))  # so that the list takes half as much memory as the sums
        n_found, found = self._gpu.zeros((1,), np.uint32), self._gpu.empty((capacity, HIT.itemsize), np.uint8)
        arguments = *state[:3], m, sums, least, cuts, n_found, found, capacity
        self._gpu.launch(GAINS, "hits", (_blocks(m), k), _THREADS, *arguments)
        if (n := int(n_found.get()[0])) <= capacity:
            return self._gpu.fetch(found, n).view(HIT).ravel()
        del found, arguments
        for column in range(k):
            for start in range(0, m, 1 << 16):
                stop = min(start + (1 << 16), m)
                own = state.part(start, stop), sums[column : column + 1, start:stop], least, cuts[column:]
                pieces.append(self.hits(*own))
                pieces[-1]["column"], pieces[-1]["position"] = column, pieces[-1]["position"] + start
        return np.concatenate(pieces)

    def unpacked(self, genotypes: Array, coding: Coding, samples: Array, centres: Array, scales: Array) -> Array:
        out = self._gpu.empty((len(genotypes), len(samples)), np.float64)
        rows = genotypes, genotypes.shape[1], coding.bits
        self._gpu.launch(UNPACK, "unpack", len(out), _THREADS, *rows, samples, len(samples), centres, scales, out)
        return out

    def add_product(self, total: Array, left: Array, right: Array | None = None) -> None:
        self._gpu.add_product(total, left, right)

    def check(
        self,
        state: State,
        sums: Array | None,
        effects: Array,
        n_kept: int,
        cuts: Array,
        margins: Margins,
        beaten: Array,
    ) -> None:
        m, columns = len(state.s), (effects if sums is None else sums, effects, len(effects), n_kept)
        arguments = (*state, m, *columns, cuts, cuts.shape[1], np.array(tuple(margins), _MARGINS), beaten)
        self._gpu.launch(GAINS, "check", _blocks(m), _THREADS, *arguments)

    def window_best(self, rivalry: Array, n_windows: int, interleaved: bool) -> tuple[np.ndarray, np.ndarray]:
        m, best = len(rivalry), self._gpu.zeros((n_windows,), np.uint64)
        self._gpu.launch(SHORTLIST, "window_best", _blocks(m), _THREADS, rivalry, m, n_windows, int(interleaved), best)
        halves = best.get().view(np.uint32)
        return (~halves[::2]).astype(np.int64), halves[1::2].view(np.float32)

    def above(self, rivalry: Array, cut: float, most: int) -> np.ndarray:
        m, found = len(rivalry), self._gpu.zeros((1 + most,), np.int64)
        self._gpu.launch(SHORTLIST, "above", _blocks(m), _THREADS, rivalry, m, cut, most, found)
        words = found.get()
        return words[1 : 1 + words[0]]

    def mark(self, rivalry: Array, positions: np.ndarray) -> None:
        on_device = self._gpu.upload(positions.astype(np.int64))
        self._gpu.launch(SHORTLIST, "mark", _blocks(len(positions)), _THREADS, rivalry, on_device, len(positions))

    def tiles(self, recipe: Recipe) -> Tiles:
        return (CudaTableTiles if recipe.screen.is_of_tables else CudaTiles)(self._gpu, recipe)

    def _sums_space(self, n_values: int) -> Array:
        if self._scratch is None or len(self._scratch) < n_values:
            self._scratch = self._gpu.empty((n_values,), np.float64)
        return self._scratch
