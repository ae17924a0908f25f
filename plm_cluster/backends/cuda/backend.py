"""Launches the CUDA kernels. Nothing waits for the device unless it needs an answer from it.

Long lists of arguments are grouped into tuples, in the order in which the kernel's `.cu` file declares them.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...genotypes import Coding
from ...projection import Projected
from ...switches import Switches
from ..base import (
    DISCOUNT,
    GUESSABLE,
    HIT,
    LEADING_BITS,
    STATE_TYPES,
    STREAM_BUFFERS,
    Array,
    Backend,
    Contenders,
    Filters,
    FilterTally,
    GuessedSteps,
    Margins,
    State,
    T,
    Trail,
    Weights,
)
from ..tiles import Recipe, Tiles
from .algebra import CudaAlgebra, row_threads
from .builds import ALGEBRA, GAINS, REFIT, ROWS, SHORTLIST, UNPACK
from .cache import compiling
from .device import THREADS, Device, blocks_for
from .sums import CudaSums
from .table_tiles import CudaTableTiles
from .tiles import CudaTiles
from .transposed import add_transposed

_MANTISSA_IN_HIGH_WORD = 20  # bits, of a double
_HEAD = 3  # words in the `Head` of gains.cu: the sure gain, the number of aliased markers, and the number found
_MARGINS = np.dtype([(name, np.float64) for name in Margins._fields])
_LEAST_HITS = 1 << 16  # there is always room for the hits of this many markers in one column


def _margins_struct(margins: Margins) -> np.ndarray:
    return np.array(tuple(margins), _MARGINS)


def _gain_arguments(state: State, margins: Margins) -> tuple[Any, ...]:
    """How the kernels that bound gains take the running numbers."""
    return state.mean, state.css, state.s, state.c, state.drift, len(state.s), _margins_struct(margins)


class CudaBackend(CudaAlgebra, Backend):
    mode = "gpu"
    counts_groups = True

    def __init__(self, number: int, threads: int, switches: Switches) -> None:
        self._gpu = Device(number, switches.portable_kernels)
        super().__init__(threads, switches)
        self.device = self._gpu.name
        self.has_coarse_planes = self._gpu.capability >= 75  # from then on, there are tensor cores for bytes
        self._sums = CudaSums(self._gpu)
        self.short_columns = self._sums.short_columns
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

    def fetcher(self) -> Callable[[Array], np.ndarray]:
        gpu = self._gpu
        is_done = gpu.event()
        is_done.record(gpu.stream)

        def fetch(array: Array) -> np.ndarray:
            gpu.copy_stream.wait_event(is_done)
            return gpu.fetch(array, len(array))

        return fetch

    def repeat(self, step: Callable[[], object], n_times: int) -> None:
        self._gpu.repeat(step, n_times)

    def new_state(self, n_markers: int) -> State:
        return State(*(self._gpu.empty((n_markers,), kind) for kind in STATE_TYPES))

    def allocate(self, n_markers: int, row_pitch: int) -> Array:
        return self._gpu.zeros((n_markers, row_pitch), np.uint8)

    def put(self, rows: np.ndarray, out: Array) -> None:
        self._gpu.copy_rows(rows, out, self._gpu.stream)
        self.synchronise()

    def reserve(self, scratch_values: int, streamed_markers: int, row_pitch: int) -> None:
        super().reserve(scratch_values, streamed_markers, row_pitch)
        self._sums.space(self.scratch_values)
        # The plan has as much again for passing needs. One block for all of those saves asking CUDA for each.
        self._gpu.empty((scratch_values,), np.float64)
        if streamed_markers:
            self._buffers = [self.allocate(streamed_markers, row_pitch) for _ in range(STREAM_BUFFERS)]

    def release(self) -> None:
        self._sums.release()
        self._buffers = []
        self.scratch_values = Backend.scratch_values
        self._gpu.release()

    def pin(self, array: np.ndarray) -> None:
        self._gpu.pin(array)

    def stream(self, blocks: Iterable[tuple[T, np.ndarray]]) -> Iterator[tuple[T, Array]]:
        gpu = self._gpu
        is_free = [gpu.event(), gpu.event()]  # each happens once the kernels that read its buffer have run
        has_arrived = [gpu.event(), gpu.event()]
        for event in is_free:
            event.record(gpu.stream)
        previous = None
        try:
            for turn, (label, rows) in enumerate(blocks):
                buffer = turn % 2
                out = self._buffers[buffer][: len(rows)]
                # This copy is queued behind the previous one, so that the link never waits for the host.
                gpu.copy_stream.wait_event(is_free[buffer])
                gpu.copy_rows(rows, out, gpu.copy_stream)
                has_arrived[buffer].record(gpu.copy_stream)
                if previous:
                    has_arrived[1 - buffer].synchronize()
                    yield previous
                    is_free[1 - buffer].record(gpu.stream)
                previous = label, out
        finally:
            gpu.copy_stream.synchronize()
        if previous:
            yield previous

    def take(self, array: Array, positions: Array) -> Array:
        out = self._gpu.empty((len(positions), *array.shape[1:]), array.dtype)
        entry_bytes = array.itemsize * math.prod(array.shape[1:])
        word_bytes = math.gcd(entry_bytes, 16)
        arguments = array, entry_bytes // word_bytes, positions, len(positions), out
        self._gpu.launch(ROWS, f"take_{word_bytes}", blocks_for(out.nbytes // word_bytes), THREADS, *arguments)
        return out

    def centred(self, genotypes: Array, positions: Array, coding: Coding, samples: Array) -> tuple[Array, Array]:
        if isinstance(coding, Projected):
            return super().centred(genotypes, positions, coding, samples)
        out = self._gpu.empty((len(positions), len(samples)), np.float64)
        means = self._gpu.empty((len(positions),), np.float64)
        rows = genotypes, genotypes.shape[1], positions, coding.bits, float(coding.low), float(coding.scale)
        self._gpu.launch(ALGEBRA, "centred", len(out), row_threads(len(out)), *rows, samples, len(samples), out, means)
        return out, means

    def flags_of_calls(self, genotypes: Array) -> tuple[Array, Array]:
        with self._gpu.lending_memory():
            return compiling(super().flags_of_calls, genotypes)

    def add_copies(self, columns: Array, edges: Array, out: Array) -> None:
        n_columns, n_in_store = out.shape
        arguments = columns, columns.shape[1], edges, n_in_store, out
        self._gpu.launch(ALGEBRA, "add_copies", (blocks_for(n_in_store), n_columns), THREADS, *arguments)

    def moments(self, genotypes: Array, coding: Coding, left_out: Array) -> Array:
        return self._sums.moments(genotypes, coding, left_out)

    def start(self, state: State, moments: Array, filters: Filters) -> FilterTally:
        n_markers = len(state.s)
        tally = self._gpu.zeros((len(FilterTally._fields),), np.int64)
        is_real = int(moments.dtype == np.float64)
        limits = filters.n_samples, filters.top, filters.max_missing, filters.min_maf
        arguments = *state, n_markers, moments, is_real, *limits, tally
        self._gpu.launch(GAINS, "start", blocks_for(n_markers), THREADS, *arguments)
        return FilterTally(*tally.get().tolist())

    def weights(
        self,
        columns: Array,
        coding: Coding,
        offsets: np.ndarray | None = None,
        squared: bool = False,
        short: bool = False,
    ) -> Weights:
        return self._sums.weights(columns, coding, offsets, squared, short, self.spread)

    def sums(self, genotypes: Array, coding: Coding, weights: Weights, means: Array | None) -> Array:
        return self._sums.sums(genotypes, coding, weights, means)

    def add_transposed(
        self,
        total: Array,
        genotypes: Array,
        coding: Coding,
        factors: Array,
        scales: Array,
        means: Array | None,
        may_round: bool = False,
    ) -> None:
        add_transposed(self._gpu, self, total, genotypes, coding, factors, scales, means, may_round)

    def advance(self, state: State, sums: Array, factors: Array) -> None:
        n_columns, n_markers = sums.shape
        arguments = state.mean, state.s, state.c, n_markers, sums, factors, n_columns
        self._gpu.launch(GAINS, "advance", blocks_for(n_markers), THREADS, *arguments)

    def contenders(self, state: State, margins: Margins, capacity: int = 256) -> Contenders:
        gpu = self._gpu
        n_blocks = blocks_for(len(state.s))
        found = gpu.zeros((_HEAD + 2 * capacity,), np.int64)  # the head, and then a position and a bound for each
        arguments = *_gain_arguments(state, margins), found
        gpu.launch(GAINS, "best", min(n_blocks, 8 * gpu.multiprocessors), THREADS, *arguments)
        gpu.launch(GAINS, "collect", n_blocks, THREADS, *arguments, capacity)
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
        self._gpu.launch(GAINS, "reasons", blocks_for(n_markers), THREADS, *_gain_arguments(state, margins), found)
        return found.get()

    def peaks(self, state: State, sums: Array, least: float, best: Array) -> None:
        n_columns, n_markers = sums.shape
        grid = blocks_for(n_markers, 16 * THREADS), n_columns
        self._gpu.launch(GAINS, "peaks", grid, THREADS, state.css, state.s, n_markers, sums, least, best)

    def sampled(self, state: State, sums: Array, least: float, first: int, stride: int) -> np.ndarray:
        n_columns, n_markers = sums.shape
        n_sampled = len(range(first, n_markers, stride))
        out = self._gpu.empty((n_columns, n_sampled), np.float64)
        arguments = state.css, state.s, n_markers, sums, least, first, stride, n_sampled, out
        self._gpu.launch(GAINS, "sampled", (blocks_for(n_sampled), n_columns), THREADS, *arguments)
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
        self._gpu.launch(UNPACK, "unpack", len(out), THREADS, *rows, samples, len(samples), centres, scales, out)
        return out

    def add_product(self, total: Array, left: Array, right: Array | None = None) -> None:
        self._gpu.add_product(total, left, right)

    def leader_of(self, state: State, positions: Array) -> Callable[[], Array]:
        race = self._gpu.zeros((2,), np.uint64)
        leader = self._gpu.empty((1,), np.int64)
        numbers = state.css, state.s, state.c, state.drift, positions, len(positions)
        arguments = *numbers, GUESSABLE, _MANTISSA_IN_HIGH_WORD - LEADING_BITS, race, leader

        def find() -> Array:
            self._gpu.launch(ALGEBRA, "lead", blocks_for(len(positions)), THREADS, *arguments)
            return leader

        return find

    def enter(
        self,
        leader: Array,
        mean: Array,
        coordinates: Sequence[tuple[Array, Array]],
        rest: Array,
        residual: Array,
        trail: Trail,
    ) -> Array:
        factors = self.empty(3, 1)
        first, second = coordinates
        widths = (part.size for part in first)
        guess = leader, mean, *first, *second, *widths, rest, residual, rest.size
        self._gpu.launch(ALGEBRA, "enter", 1, row_threads(1), *guess, *trail, len(trail.rows), factors)
        return factors

    def check(self, state: State, first: int, sums: Array | None, guessed: GuessedSteps, margins: Margins) -> None:
        n_markers = len(state.s)
        if sums is None:
            sums = state.c  # the kernel takes an address, though it reads no column
        steps = guessed.effects, *guessed.rounding, guessed.n_kept, guessed.n_steps, DISCOUNT, GUESSABLE
        verdict = guessed.verdict, len(guessed.verdict) // 2 - 1
        arguments = *state, n_markers, first, sums, *steps, _margins_struct(margins), *verdict
        self._gpu.launch(GAINS, "check", blocks_for(n_markers), THREADS, *arguments)

    def window_best(self, rivalry: Array, depth: int, lanes: int, out: Array) -> None:
        arguments = rivalry, len(rivalry), depth, lanes, len(out), out
        self._gpu.launch(SHORTLIST, "window_best", blocks_for(len(out), 64), 64, *arguments)

    def cell_sums(self, genotypes: Array, coding: Coding, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        gpu = self._gpu
        out = gpu.empty((len(pairs), len(weights), 3, 3), np.float64)
        n_warps = len(pairs) * len(weights)
        rows = genotypes, genotypes.shape[1], coding.bits, coding.top
        tasks = gpu.upload(pairs), n_warps, gpu.upload(weights), *weights.shape
        gpu.launch(REFIT, "listed_cell_sums", blocks_for(n_warps, 4), 128, *rows, *tasks, out)
        return out.get()

    def tiles(self, recipe: Recipe) -> Tiles:
        if recipe.screen.is_of_tables:
            return CudaTableTiles(self._gpu, recipe)
        return CudaTiles(self._gpu, recipe)

    def _hits_if_they_fit(self, state: State, sums: Array, least: float, cuts: Array) -> np.ndarray | None:
        """The list of hits may take half as much memory as the scratch space for sums."""
        gpu = self._gpu
        n_columns, n_markers = sums.shape
        capacity = max(sums.size // 8, min(n_markers, max(_LEAST_HITS, self.scratch_values // 8)))
        counter = gpu.zeros((1,), np.uint32)
        found = gpu.empty((capacity, HIT.itemsize), np.uint8)
        arguments = state.mean, state.css, state.s, n_markers, sums, least, cuts, counter, found, capacity
        gpu.launch(GAINS, "hits", (blocks_for(n_markers), n_columns), THREADS, *arguments)
        n_found = int(counter.get()[0])
        if n_found > capacity:
            return None
        return gpu.fetch(found, n_found).view(HIT).ravel()
