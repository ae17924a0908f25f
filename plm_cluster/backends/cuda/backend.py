"""Launches the CUDA kernels. Nothing waits for the device unless it needs an answer from it.

Long lists of arguments are grouped into tuples, in the order in which the kernel's `.cu` file declares them.
"""

from collections.abc import Iterable, Iterator
from typing import Any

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
    FilterTally,
    Margins,
    State,
    T,
    Weights,
    pitch,
)
from ..projected_squares import square_table
from ..tiles import Recipe, Tiles
from .builds import GAINS, PROJECTED, ROWS, SHORTLIST, SUMS, UNPACK, Build
from .device import Device
from .table_tiles import CudaTableTiles
from .tiles import CudaTiles

_THREADS = 256
_CHUNK_BYTES = 16  # the kernels read rows in chunks of this size
_SUMS_THREADS = 128
# The markers of one thread block, by the bits of a code. They follow from TILES_ONE and TILES_WIDE in sums.cu.
_MARKERS_FOR_ONE_COLUMN = {2: 128, 16: 64}
_MARKERS_FOR_SEVERAL = {2: 192, 16: 64}
_WIDE = 4  # WIDE in sums.cu
_HEAD = 3  # words in the `Head` of gains.cu: the sure gain, the number of aliased markers, and the number found
_MARGINS = np.dtype([(name, np.float64) for name in Margins._fields])
_LEAST_HITS = 1 << 16  # there is always room for the hits of this many markers in one column


def _blocks(n_threads: int, per_block: int = _THREADS) -> int:
    return -(-n_threads // per_block)


def _row_arguments(genotypes: Array) -> tuple[Array, int, int]:
    """How the kernels of sums take rows: the array, the number of markers, and the chunks in a row."""
    return genotypes, len(genotypes), genotypes.shape[1] // _CHUNK_BYTES


def _margins_struct(margins: Margins) -> np.ndarray:
    return np.array(tuple(margins), _MARGINS)


def _gain_arguments(state: State, margins: Margins) -> tuple[Any, ...]:
    """How the kernels that bound gains take the running numbers."""
    return state.mean, state.css, state.s, state.c, len(state.s), _margins_struct(margins)


class CudaBackend(Backend):
    mode = "gpu"

    def __init__(self, number: int, threads: int, switches: Switches) -> None:
        self._gpu = Device(number, switches.portable_kernels)
        super().__init__(threads, switches)
        self.device = self._gpu.name
        self.has_coarse_planes = self._gpu.capability >= 75  # from then on, there are tensor cores for bytes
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
        gpu = self._gpu
        buffer_is_free = [gpu.event(), gpu.event()]  # each happens once the kernels that read its buffer have run
        for event in buffer_is_free:
            event.record(gpu.stream)
        arrived = None
        for turn, (label, rows) in enumerate(blocks):
            buffer = turn % 2
            out = self._buffers[buffer][: len(rows)]
            gpu.copy_stream.wait_event(buffer_is_free[buffer])
            gpu.copy_rows(rows, out, gpu.copy_stream)
            if arrived:  # the kernels for the last block are queued while this block travels
                yield arrived
                buffer_is_free[1 - buffer].record(gpu.stream)
            gpu.copy_stream.synchronize()
            arrived = label, out
        if arrived:
            yield arrived

    def rows(self, genotypes: Array, positions: np.ndarray) -> np.ndarray:
        if len(positions) == 1:
            return genotypes[positions[0] : positions[0] + 1].get()
        row_pitch = genotypes.shape[1]
        out = self._gpu.empty((len(positions), row_pitch), np.uint8)
        wanted = self._gpu.upload(positions.astype(np.int64))
        self._gpu.launch(ROWS, "gather", len(positions), 128, genotypes, row_pitch // _CHUNK_BYTES, wanted, out)
        return out.get()

    def moments(self, genotypes: Array, coding: Coding, left_out: Array) -> Array:
        gpu = self._gpu
        n_markers = len(genotypes)
        rows = _row_arguments(genotypes)
        if isinstance(coding, Projected):
            out = gpu.empty((3, n_markers), np.float64)
            families = self._family_arguments(coding, left_out)
            gpu.launch(PROJECTED[False], "moments", _blocks(n_markers), _THREADS, *rows, *families, out)
            return out
        out = gpu.empty((3, n_markers), np.int64)
        build = self._sums_build(coding, squared=False)
        layers = [left_out] if left_out.ndim == 1 else left_out
        for number, layer in enumerate(layers):  # eight threads share a marker, and later layers are added to `out`
            gpu.launch(build, "moments", _blocks(8 * n_markers), _THREADS, *rows, layer, number, out)
        return out

    def start(self, state: State, moments: Array, filters: Filters) -> FilterTally:
        n_markers = len(state.s)
        tally = self._gpu.zeros((len(FilterTally._fields),), np.int64)
        is_real = int(moments.dtype == np.float64)
        arguments = *state, n_markers, moments, is_real, *filters, tally
        self._gpu.launch(GAINS, "start", _blocks(n_markers), _THREADS, *arguments)
        return FilterTally(*tally.get().tolist())

    def weights(
        self, columns: np.ndarray, coding: Coding, offsets: np.ndarray | None = None, squared: bool = False
    ) -> Weights:
        """The `data` of the weights are the arguments that stand for them in the kernels of `sums`."""
        gpu = self._gpu
        n_columns, n_samples = columns.shape
        device_offsets = gpu.zeros((n_columns,), np.int64) if offsets is None else gpu.upload(offsets)
        if isinstance(coding, Projected):
            table = square_table(coding, columns, self.spread) if squared else coding.sum_table(columns, self.spread)
            return Weights(n_columns, self._family_arguments(coding, gpu.upload(table)), device_offsets, squared)

        # Each weight becomes eight signed bytes, in a unit that its column shares.
        row_pitch = pitch(coding, n_samples)
        width = 1 if n_columns == 1 else _WIDE
        padded_columns = n_columns + -n_columns % width
        padded_samples = row_pitch * 8 // coding.bits
        values = gpu.upload(columns)
        units = gpu.empty((n_columns,), np.float64)
        digits = gpu.empty((padded_columns, padded_samples, 8), np.int8)
        grid = min(_blocks(padded_samples), 32), padded_columns
        arguments = values, n_columns, n_samples, row_pitch // _CHUNK_BYTES, width, digits, units
        gpu.launch(self._sums_build(coding, squared), "digits", grid, _THREADS, *arguments)
        return Weights(n_columns, (digits, units, n_columns), device_offsets, squared)

    def sums(self, genotypes: Array, coding: Coding, weights: Weights, means: Array | None) -> Array:
        gpu = self._gpu
        n_markers = len(genotypes)
        n_columns = weights.n_columns
        out = gpu.view(self._sums_space(n_columns * n_markers), (n_columns, n_markers))
        name = "sums_one" if n_columns == 1 else "sums_wide"
        inputs = *_row_arguments(genotypes), *weights.data, weights.offsets
        has_means = means is not None
        if not has_means:
            means = out  # the kernels take an address, though they do not read it
        n_column_groups = _blocks(n_columns, _WIDE)

        if isinstance(coding, Projected):
            grid = _blocks(n_markers), n_column_groups
            gpu.launch(PROJECTED[weights.squared], name, grid, _THREADS, *inputs, n_columns, means, int(has_means), out)
            return out
        if has_means:
            name += "_missing"
        markers_per_block = _MARKERS_FOR_ONE_COLUMN if n_columns == 1 else _MARKERS_FOR_SEVERAL
        n_blocks = _blocks(n_markers, markers_per_block[coding.bits]) * n_column_groups
        gpu.launch(self._sums_build(coding, weights.squared), name, n_blocks, _SUMS_THREADS, *inputs, means, out)
        return out

    def advance(self, state: State, sums: Array, factors: Array) -> None:
        n_columns, n_markers = sums.shape
        arguments = state.s, state.c, n_markers, sums, factors, n_columns
        self._gpu.launch(GAINS, "advance", _blocks(n_markers), _THREADS, *arguments)

    def contenders(self, state: State, margins: Margins, capacity: int = 256) -> Contenders:
        gpu = self._gpu
        n_blocks = _blocks(len(state.s))
        found = gpu.zeros((_HEAD + 2 * capacity,), np.int64)  # the head, and then a position and a bound for each
        arguments = *_gain_arguments(state, margins), found
        gpu.launch(GAINS, "best", min(n_blocks, 8 * gpu.multiprocessors), _THREADS, *arguments)
        gpu.launch(GAINS, "collect", n_blocks, _THREADS, *arguments, capacity)
        words = found.get()
        n_aliased, n_found = words[1:_HEAD].tolist()
        if n_found > capacity:
            return self.contenders(state, margins, n_found)
        sure = float(words.view(np.float64)[0])
        listed = words[_HEAD : _HEAD + 2 * n_found]
        return Contenders(sure, positions=listed[::2], at_most=listed.view(np.float64)[1::2], n_aliased=n_aliased)

    def reasons(self, state: State, margins: Margins) -> np.ndarray:
        n_markers = len(state.s)
        found = self._gpu.empty((n_markers,), np.int8)
        self._gpu.launch(GAINS, "reasons", _blocks(n_markers), _THREADS, *_gain_arguments(state, margins), found)
        return found.get()

    def peaks(self, state: State, sums: Array, least: float, best: Array) -> None:
        n_columns, n_markers = sums.shape
        grid = _blocks(n_markers, 16 * _THREADS), n_columns
        self._gpu.launch(GAINS, "peaks", grid, _THREADS, state.css, state.s, n_markers, sums, least, best)

    def sampled(self, state: State, sums: Array, least: float, first: int, stride: int) -> np.ndarray:
        n_columns, n_markers = sums.shape
        n_sampled = len(range(first, n_markers, stride))
        out = self._gpu.empty((n_columns, n_sampled), np.float64)
        arguments = state.css, state.s, n_markers, sums, least, first, stride, n_sampled, out
        self._gpu.launch(GAINS, "sampled", (_blocks(n_sampled), n_columns), _THREADS, *arguments)
        return out.get()

    def hits(self, state: State, sums: Array, least: float, cuts: Array) -> np.ndarray:
        records = self._hits_if_they_fit(state, sums, least, cuts)
        if records is not None:
            return records
        n_columns, n_markers = sums.shape
        pieces = []
        for column in range(n_columns):
            for start in range(0, n_markers, _LEAST_HITS):
                stop = min(start + _LEAST_HITS, n_markers)
                piece = self.hits(state.part(start, stop), sums[column : column + 1, start:stop], least, cuts[column:])
                piece["column"] = column
                piece["position"] += start
                pieces.append(piece)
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
        n_markers = len(state.s)
        if sums is None:
            sums = effects  # the kernel takes an address, though it reads no column
        columns = sums, effects, len(effects), n_kept
        steps = cuts, cuts.shape[1]
        arguments = *state, n_markers, *columns, *steps, _margins_struct(margins), beaten
        self._gpu.launch(GAINS, "check", _blocks(n_markers), _THREADS, *arguments)

    def window_best(self, rivalry: Array, n_windows: int, interleaved: bool) -> tuple[np.ndarray, np.ndarray]:
        n_markers = len(rivalry)
        best = self._gpu.zeros((n_windows,), np.uint64)
        arguments = rivalry, n_markers, n_windows, int(interleaved), best
        self._gpu.launch(SHORTLIST, "window_best", _blocks(n_markers), _THREADS, *arguments)
        # A word's high half is the value, and its low half is the inverted position, so the first maximum wins.
        halves = best.get().view(np.uint32)
        positions = (~halves[::2]).astype(np.int64)
        return positions, halves[1::2].view(np.float32)

    def above(self, rivalry: Array, cut: float, most: int) -> np.ndarray:
        n_markers = len(rivalry)
        found = self._gpu.zeros((1 + most,), np.int64)  # the number found, and then their positions
        self._gpu.launch(SHORTLIST, "above", _blocks(n_markers), _THREADS, rivalry, n_markers, cut, most, found)
        words = found.get()
        return words[1 : 1 + words[0]]

    def mark(self, rivalry: Array, positions: np.ndarray) -> None:
        on_device = self._gpu.upload(positions.astype(np.int64))
        self._gpu.launch(SHORTLIST, "mark", _blocks(len(positions)), _THREADS, rivalry, on_device, len(positions))

    def tiles(self, recipe: Recipe) -> Tiles:
        if recipe.screen.is_of_tables:
            return CudaTableTiles(self._gpu, recipe)
        return CudaTiles(self._gpu, recipe)

    def _hits_if_they_fit(self, state: State, sums: Array, least: float, cuts: Array) -> np.ndarray | None:
        """The list of hits may take half as much memory as the sums."""
        gpu = self._gpu
        n_columns, n_markers = sums.shape
        capacity = max(sums.size // 8, min(n_markers, _LEAST_HITS))
        counter = gpu.zeros((1,), np.uint32)
        found = gpu.empty((capacity, HIT.itemsize), np.uint8)
        arguments = state.mean, state.css, state.s, n_markers, sums, least, cuts, counter, found, capacity
        gpu.launch(GAINS, "hits", (_blocks(n_markers), n_columns), _THREADS, *arguments)
        n_found = int(counter.get()[0])
        if n_found > capacity:
            return None
        return gpu.fetch(found, n_found).view(HIT).ravel()

    def _family_arguments(self, coding: Projected, table: Array) -> tuple[Any, ...]:
        """How projected.cu takes the families' parents, and a table whose last axes are rows x families."""
        return self._gpu.upload(coding.parents), len(coding.parents), table, table.shape[-2]

    def _sums_build(self, coding: Coding, squared: bool) -> Build:
        return SUMS[coding.bits, self._gpu.portable, squared]

    def _sums_space(self, n_values: int) -> Array:
        if self._scratch is None or len(self._scratch) < n_values:
            self._scratch = self._gpu.empty((n_values,), np.float64)
        return self._scratch
