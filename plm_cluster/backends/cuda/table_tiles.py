"""Launches the screens of cases and controls, which need no product but the counts of bits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..tiles import OUTCOMES, SLOT_STEP, Described, PairHits, Recipe, Screen, Side, Tiles, Window, padded
from .builds import BITS, BOOST_FITS, table_build
from .device import Device, blocks_for
from .strips import Strips
from .tiles import CudaSide, is_all_paired

_SIDE = np.dtype("u8,u8,u8,u8")  # the struct `Side` of tables.cu
_HIT_WORDS = 24  # a hit is its row, column and trait, its 18 cells, a float32 bound and a float64 statistic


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
        self._strips = Strips(gpu, recipe, is_narrow=has_folds)

    def side(self, genotypes: Any, positions: np.ndarray, levels: np.ndarray, is_owned: bool) -> Side:
        gpu = self._gpu
        recipe = self.recipe
        n_markers = padded(len(positions))
        bits = self._strips.new_bits(n_markers)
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
        grid, height = self._strips.launch(window)

        inputs = visitors.struct, owned.struct, self._edges, self._n_folds, self._strips.room
        filters = limits.min_distance, limits.min_cell, limits.exact_max_ld
        where = *window, height, int(is_all_paired(visitors, owned))
        arguments = *inputs, *filters, cuts, *where, head, hits, capacity
        gpu.launch(self._build, "screen", grid, 128, *arguments, shared=self._strips.shared_bytes)
        if self.recipe.screen == Screen.BOOST:
            gpu.launch(BOOST_FITS, "fit_boost", blocks_for(capacity, 128), 128, head, capacity, hits)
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
                sums=words[:, 3:21],
                bounds=words.view(np.float32)[:, 21],
                stats=words.view(np.float64)[:, -1],
            )

        return wait
