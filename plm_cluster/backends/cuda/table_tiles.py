"""Launches the screens of cases and controls, which need no product but the counts of bits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..tiles import OUTCOMES, PADDING, SLOT_STEP, Described, PairHits, Recipe, Side, Tiles, Window, padded
from .builds import BITS, table_build
from .device import Device
from .tiles import CudaSide, is_all_paired, n_stretches

_SIDE = np.dtype("u8,u8,u8,u8")  # the struct `Side` of tables.cu
_BLOCKS = 2  # thread blocks that a multiprocessor runs at once
_READ_PAST = 1 << 13  # bytes after the last step, which counts.cu may read and does not use
_MOST_STRIPS = 16  # of PADDING rows each, for one thread block
_HIT_WORDS = 22  # a hit is its row, column and trait, its 18 cells, and its bound as a float32


class CudaTableTiles(Tiles):
    def __init__(self, gpu: Device, recipe: Recipe) -> None:
        super().__init__(recipe)
        slots = recipe.slots
        self._gpu = gpu
        self._n_folds = len(slots.sizes) // 2
        self._samples = gpu.upload(slots.samples)
        self._edges = gpu.upload(slots.edges // SLOT_STEP)

        has_folds = recipe.n_traits > 1
        is_wide = bool(slots.sizes.sum() >= 1 << 16)  # counts then need more than 16 bits
        is_filtered = recipe.limits.min_cell > 1 or recipe.limits.max_ld < 1
        self._build = table_build(recipe.screen, recipe.bit_planes, has_folds, is_wide, is_filtered, gpu.instruction)

        # A thread block keeps the bits of its owned markers in shared memory, for as many steps of samples as fit.
        self._width = 64 if recipe.bit_planes == 2 else 32  # WIDTH in counts.cu
        if has_folds:
            self._width //= 2
        step_bytes = self._width * recipe.bit_planes * SLOT_STEP // 8
        self._n_steps = len(slots.samples) // SLOT_STEP
        self._n_shared_steps = min(self._n_steps, gpu.shared_memory(_BLOCKS) // step_bytes)
        self._shared_bytes = self._n_shared_steps * step_bytes

    def side(self, genotypes: Any, positions: np.ndarray, levels: np.ndarray, is_owned: bool) -> Side:
        gpu = self._gpu
        recipe = self.recipe
        n_markers = padded(len(positions))
        bits = gpu.empty((recipe.bit_planes * n_markers * len(self._samples) // 8 + _READ_PAST,), np.uint8)
        gpu.clear(bits[-_READ_PAST:])
        tallies = gpu.empty((n_markers, recipe.n_traits, 2, 4), np.float32)
        rows = genotypes, genotypes.shape[1], gpu.upload(positions.astype(np.int32)), len(positions)
        layout = self._samples, self._edges, self._n_folds, recipe.n_traits, recipe.bit_planes, int(is_owned)
        gpu.launch(BITS, "bit_planes", n_markers // 4, 128, *rows, *layout, bits, tallies)
        return Side(levels=None, codes=None, planes=None, bits=bits, counts=tallies)

    def ready(self, side: Side, described: Described) -> CudaSide:
        arrays = side.bits, side.counts, self._gpu.upload(described.turns), self._gpu.upload(described.places)
        return CudaSide.of(side, described.turns, arrays, (), _SIDE)

    def screen(
        self, visitors: CudaSide, owned: CudaSide, window: Window, cuts: Any, capacity: int, is_coarse: bool
    ) -> Callable[[int], PairHits]:
        gpu = self._gpu
        limits = self.recipe.limits
        head = gpu.zeros((1 + len(OUTCOMES),), np.int64)  # the number of hits, and then of each outcome
        hits = gpu.empty((capacity, _HIT_WORDS), np.int32)
        n_across = n_stretches(window.left, window.right, self._width)
        n_down = n_stretches(window.top, window.bottom, PADDING)
        n_strips = self._strips_per_block(n_across * n_down)
        grid = n_across, -(-n_down // n_strips)

        inputs = visitors.struct, owned.struct, self._edges, self._n_folds, self._n_shared_steps
        filters = limits.min_distance, limits.min_cell, limits.exact_max_ld
        where = *window, n_strips * PADDING, int(is_all_paired(visitors, owned))
        arguments = *inputs, *filters, cuts, *where, head, hits, capacity
        gpu.launch(self._build, "screen", grid, 128, *arguments, shared=self._shared_bytes)
        done = gpu.event()
        done.record(gpu.stream)

        def wait(sample: int) -> PairHits:
            done.synchronize()
            counts = gpu.fetch(head, len(head))
            n_found = int(counts[0])
            words = gpu.fetch(hits, min(n_found, capacity))
            return PairHits(
                is_whole=n_found <= capacity,
                outcomes=counts[1:],
                pairs=words[:, :3],
                sums=words[:, 3:-1],
                bounds=words.view(np.float32)[:, -1],
            )

        return wait

    def _strips_per_block(self, n_strips: int) -> int:
        """Tall thread blocks read their owned markers' bits less often, and short ones end more evenly."""
        if self._n_shared_steps < self._n_steps:  # the bits must be read again for each strip in any case
            return 1
        wanted_blocks = 8 * _BLOCKS * self._gpu.multiprocessors
        return min(max(n_strips // wanted_blocks, 1), _MOST_STRIPS)
