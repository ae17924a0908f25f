"""Launches the kernels that sum over the samples of each marker. `backends/base.py` says what each method gives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...genotypes import Coding
from ...projection import Projected
from ..base import Array, Weights, pitch
from ..projected_squares import square_table
from .builds import PROJECTED, SHORT_SUMS, SUMS, Build, Instruction
from .device import THREADS, Device, blocks_for

_Spread = Callable[[Callable[[int, int], object], int, int], None]  # as `Backend.spread`
_CHUNK_BYTES = 16  # the kernels read rows in chunks of this size

# From sums.cu. The markers of one thread block are by the bits of a code, and follow from TILES_ONE and TILES_WIDE.
_SUMS_THREADS = 128
_MARKERS_FOR_ONE_COLUMN = {2: 128, 16: 64}
_MARKERS_FOR_SEVERAL = {2: 192, 16: 64}
_MARKERS_FOR_FEW = 64
_FEW_MARKERS = 1 << 15  # these cannot fill the GPU, so one column is sooner summed by more warps
_WIDE = 4

# From short_sums.cu.
_SHORT_COLUMNS = 32
_SHORT_DIGITS = 3
_STAGE_SAMPLES = 256
_SHORT_SHARED = 4 * _STAGE_SAMPLES * _SHORT_COLUMNS * _SHORT_DIGITS
_SHORT_THREADS = {2: 384, 16: 256}


def _row_arguments(genotypes: Array) -> tuple[Array, int, int]:
    """How the kernels take rows: the array, the number of markers, and the chunks in a row."""
    return genotypes, len(genotypes), genotypes.shape[1] // _CHUNK_BYTES


class CudaSums:
    """The `data` of its weights are the arguments that stand for them in a kernel."""

    def __init__(self, gpu: Device) -> None:
        self._gpu = gpu
        self._scratch: Array = None
        self._zeros: Array = None
        has_short_kernels = gpu.instruction != Instruction.POPC and gpu.shared_memory(1) >= _SHORT_SHARED
        self.short_columns = _SHORT_COLUMNS // 2 if has_short_kernels else 0

    def space(self, n_values: int) -> Array:
        """The memory in which sums are given."""
        if self._scratch is None or len(self._scratch) < n_values:
            self._scratch = self._gpu.empty((n_values,), np.float64)
        return self._scratch

    def release(self) -> None:
        self._scratch = None
        self._zeros = None

    def moments(self, genotypes: Array, coding: Coding, left_out: Array) -> Array:
        gpu = self._gpu
        n_markers = len(genotypes)
        rows = _row_arguments(genotypes)
        if isinstance(coding, Projected):
            out = gpu.empty((3, n_markers), np.float64)
            families = self._family_arguments(coding, left_out)
            gpu.launch(PROJECTED[False], "moments", blocks_for(n_markers), THREADS, *rows, *families, out)
            return out
        out = gpu.empty((3, n_markers), np.int64)
        build = self._build(coding, squared=False)
        layers = [left_out] if left_out.ndim == 1 else left_out
        for number, layer in enumerate(layers):  # eight threads share a marker, and later layers are added to `out`
            gpu.launch(build, "moments", blocks_for(8 * n_markers), THREADS, *rows, layer, number, out)
        return out

    def weights(
        self, columns: Array, coding: Coding, offsets: np.ndarray | None, squared: bool, short: bool, spread: _Spread
    ) -> Weights:
        gpu = self._gpu
        n_columns = len(columns)
        is_on_host = isinstance(columns, np.ndarray)
        device_offsets = self._zero_offsets(n_columns) if offsets is None else gpu.upload(offsets)
        if isinstance(coding, Projected):
            on_host = columns if is_on_host else columns.get()
            table = square_table(coding, on_host, spread) if squared else coding.sum_table(on_host, spread)
            return Weights(n_columns, self._family_arguments(coding, gpu.upload(table)), device_offsets, squared)
        values = gpu.upload(columns) if is_on_host else columns
        if short and self.short_columns and n_columns > 1 and not squared:
            return Weights(n_columns, self._short_digits(values, coding), device_offsets, squared, is_short=True)
        return Weights(n_columns, self._digits(values, coding, squared), device_offsets, squared)

    def sums(self, genotypes: Array, coding: Coding, weights: Weights, means: Array | None) -> Array:
        gpu = self._gpu
        n_markers = len(genotypes)
        n_columns = weights.n_columns
        out = gpu.view(self.space(n_columns * n_markers), (n_columns, n_markers))
        name = "sums_one" if n_columns == 1 else "sums_wide"
        inputs = *_row_arguments(genotypes), *weights.data, weights.offsets
        has_means = means is not None
        if not has_means:
            means = out  # the kernels take an address, though they do not read it
        ending = "_missing" if has_means else ""

        if isinstance(coding, Projected):
            grid = blocks_for(n_markers), blocks_for(n_columns, _WIDE)
            gpu.launch(PROJECTED[weights.squared], name, grid, THREADS, *inputs, n_columns, means, int(has_means), out)
        elif weights.is_short:
            threads = _SHORT_THREADS[coding.bits]
            has_one_plane = coding.bits == 2 and not has_means
            markers_per_block = threads if has_one_plane else threads // 2
            n_blocks = blocks_for(n_markers, markers_per_block) * blocks_for(n_columns, _SHORT_COLUMNS)
            build = SHORT_SUMS[coding.bits, gpu.instruction]
            gpu.launch(build, "sums_short" + ending, n_blocks, threads, *inputs, means, out, shared=_SHORT_SHARED)
        elif n_columns == 1 and n_markers <= _FEW_MARKERS:
            n_blocks = blocks_for(n_markers, _MARKERS_FOR_FEW)
            build = self._build(coding, weights.squared)
            gpu.launch(build, "sums_few" + ending, n_blocks, _SUMS_THREADS, *inputs, means, out)
        else:
            by_bits = _MARKERS_FOR_ONE_COLUMN if n_columns == 1 else _MARKERS_FOR_SEVERAL
            n_blocks = blocks_for(n_markers, by_bits[coding.bits]) * blocks_for(n_columns, _WIDE)
            build = self._build(coding, weights.squared)
            gpu.launch(build, name + ending, n_blocks, _SUMS_THREADS, *inputs, means, out)
        return out

    def _zero_offsets(self, n_columns: int) -> Array:
        if self._zeros is None or len(self._zeros) < n_columns:
            self._zeros = self._gpu.zeros((max(n_columns, 128),), np.int64)
        return self._zeros

    def _digits(self, values: Array, coding: Coding, squared: bool) -> tuple[Any, ...]:
        """Each weight becomes eight signed bytes, in a unit that its column shares."""
        gpu = self._gpu
        n_columns, n_samples = values.shape
        row_pitch = pitch(coding, n_samples)
        width = 1 if n_columns == 1 else _WIDE
        padded_columns = n_columns + -n_columns % width
        padded_samples = row_pitch * 8 // coding.bits
        units = gpu.empty((n_columns,), np.float64)
        digits = gpu.empty((padded_columns, padded_samples, 8), np.int8)
        grid = min(blocks_for(padded_samples), 32), padded_columns
        arguments = values, n_columns, n_samples, row_pitch // _CHUNK_BYTES, width, digits, units
        gpu.launch(self._build(coding, squared), "digits", grid, THREADS, *arguments)
        return digits, units, n_columns

    def _short_digits(self, values: Array, coding: Coding) -> tuple[Any, ...]:
        gpu = self._gpu
        n_columns, n_samples = values.shape
        padded_columns = n_columns + -n_columns % _SHORT_COLUMNS
        n_stages = blocks_for(n_samples, _STAGE_SAMPLES)
        units = gpu.empty((padded_columns,), np.float64)
        digits = gpu.empty((padded_columns, n_stages * _STAGE_SAMPLES, _SHORT_DIGITS), np.int8)
        grid = min(n_stages, 8), padded_columns
        arguments = values, n_columns, n_samples, n_stages, digits, units
        gpu.launch(SHORT_SUMS[coding.bits, gpu.instruction], "short_digits", grid, THREADS, *arguments)
        return digits, units, n_columns

    def _family_arguments(self, coding: Projected, table: Array) -> tuple[Any, ...]:
        """How projected.cu takes the families' parents, and a table whose last axes are rows x families."""
        return self._gpu.upload(coding.parents), len(coding.parents), table, table.shape[-2]

    def _build(self, coding: Coding, squared: bool) -> Build:
        return SUMS[coding.bits, self._gpu.portable, squared]
