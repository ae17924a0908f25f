"""Launches the screens of cases and controls, which count bits. Any sums of grades are cuBLAS's, in bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..tiles import OUTCOMES, SLOT_STEP, Described, PairHits, Recipe, Screen, Side, Tiles, Window, padded
from .builds import BITS, BOOST_FITS, GRADES, table_build
from .device import Device, blocks_for
from .strips import Strips
from .tiles import CudaSide, as_struct, is_all_paired

_SIDE = np.dtype("u8,u8,u8,u8")  # the struct `Side` of tables.cu
_CHANCES = np.dtype("u8,u8,u8,i4,i4,f4,f4")  # the struct `Chances` of table_cells.cu
_HIT_WORDS = 24  # in table_hit.cu: a row, a column and a trait, 18 cells, a float32 bound and a float64 statistic
_GRADE_WORDS = 10  # and with grades, their nine sums and a spare word


class CudaTableTiles(Tiles):
    """With grades, a side's `coarse` are the planes of grades.cu, and its `levels` are each marker's sums of grades."""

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
        form = recipe.bit_planes, has_folds, is_wide, is_filtered, gpu.instruction, recipe.has_grades
        self._build = table_build(recipe.screen, *form)
        self._strips = Strips(gpu, recipe, is_narrow=has_folds)
        self._bare_cells = gpu.upload(recipe.screen.bare_cells())
        self._sums: Any = gpu.empty((0,), np.int32)  # of the grades, for the latest tile
        if recipe.chances.grades is not None:
            self._grades = gpu.upload(recipe.chances.grades)

    def side(self, genotypes: Any, positions: np.ndarray, levels: np.ndarray, is_owned: bool) -> Side:
        gpu = self._gpu
        recipe = self.recipe
        n_markers = padded(len(positions))
        bits = self._strips.new_bits(n_markers)
        tallies = gpu.empty((n_markers, recipe.n_traits, 2, 4), np.float32)
        rows = genotypes, genotypes.shape[1], gpu.upload(positions.astype(np.int32)), len(positions)
        layout = self._samples, self._edges, self._n_folds, recipe.n_traits, recipe.bit_planes, int(is_owned)
        gpu.launch(BITS, "bit_planes", n_markers // 4, 128, *rows, *layout, bits, tallies)
        side = Side(levels=None, codes=None, planes=None, bits=bits, counts=tallies)
        if not recipe.has_grades:
            return side

        n_slots = len(self._samples)
        planes = gpu.empty((recipe.bit_planes, n_markers, n_slots), np.int8)
        sums = gpu.empty((n_markers, 4), np.int32)
        graded_layout = self._samples, self._grades, n_slots, recipe.bit_planes, int(is_owned)
        gpu.launch(GRADES, "grade_planes", n_markers // 4, 128, *rows, *graded_layout, planes, sums)
        return side._replace(levels=sums, coarse=planes)

    def ready(self, side: Side, described: Described) -> CudaSide:
        arrays = side.bits, side.counts, self._gpu.upload(described.turns), self._gpu.upload(described.places)
        return CudaSide.of(side, described.turns, arrays, (), _SIDE)

    def screen(
        self, visitors: CudaSide, owned: CudaSide, window: Window, cuts: Any, capacity: int, is_coarse: bool
    ) -> Callable[[int], PairHits]:
        gpu = self._gpu
        limits = self.recipe.limits
        head = gpu.zeros((1 + len(OUTCOMES),), np.int64)  # the number of hits, and then of each outcome
        hits = gpu.empty((capacity, _HIT_WORDS + _GRADE_WORDS * self.recipe.has_grades), np.int32)
        chances = self._chances(visitors.side, owned.side)
        grid, height = self._strips.launch(window)

        inputs = visitors.struct, owned.struct, self._edges, self._n_folds, self._strips.room
        filters = limits.min_distance, limits.min_cell, limits.exact_max_ld
        where = *window, height, int(is_all_paired(visitors, owned))
        arguments = *inputs, *filters, cuts, *where, head, hits, capacity, self._bare_cells, chances
        gpu.launch(self._build, "screen", grid, 128, *arguments, shared=self._strips.shared_bytes)
        if self.recipe.screen == Screen.BOOST:
            least, step, _ = self.recipe.chances
            listed = head, capacity, hits, hits.shape[1]
            gpu.launch(BOOST_FITS, "fit_boost", blocks_for(capacity, 128), 128, *listed, least, step)
        done = gpu.event()
        done.record(gpu.stream)

        def wait(sample: int) -> PairHits:
            done.synchronize()
            counts = gpu.fetch(head, len(head))
            n_found = int(counts[0])
            words = gpu.fetch(hits, min(n_found, capacity))
            cells = words[:, 3:21]
            return PairHits(
                is_whole=n_found <= capacity,
                outcomes=counts[1:],
                pairs=words[:, :3],
                sums=np.hstack([cells, words[:, _HIT_WORDS:-1]]) if self.recipe.has_grades else cells,
                bounds=words.view(np.float32)[:, 21],
                stats=words.view(np.float64)[:, 11],
            )

        return wait

    def _chances(self, visitors: Side, owned: Side) -> np.ndarray:
        """Queue any products of a tile, and give the struct that points to them."""
        chances = self.recipe.chances
        if not self.recipe.has_grades:
            return as_struct((0, 0, 0, 0, 0, chances.least, chances.step), _CHANCES)
        n_planes, n_rows, n_slots = visitors.coarse.shape
        n_columns = owned.coarse.shape[1]
        per_owned_plane = n_planes * n_rows * n_columns
        if len(self._sums) < n_planes * per_owned_plane:
            self._sums = None  # frees the smaller array first
            self._sums = self._gpu.empty((n_planes * per_owned_plane,), np.int32)
        shape = n_planes * n_rows, n_columns, n_slots
        for plane in range(n_planes):
            right = owned.coarse.data.ptr + plane * n_columns * n_slots
            out = self._sums.data.ptr + 4 * plane * per_owned_plane
            self._gpu.multiply(visitors.coarse.data.ptr, right, 1, n_slots, shape, out, add=False)
        addresses = self._sums.data.ptr, visitors.levels.data.ptr, owned.levels.data.ptr
        return as_struct((*addresses, n_rows, n_columns, chances.least, chances.step), _CHANCES)
