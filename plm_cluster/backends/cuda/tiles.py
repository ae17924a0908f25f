"""Launches the pair kernels. The products of planes are cuBLAS's, in half precision or in bytes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...stats.tables import aliased_cells
from ..tiles import (
    OUTCOMES,
    PADDING,
    SEGMENT,
    SLOT_STEP,
    WEIGHT_SCALE,
    Described,
    Hits,
    Product,
    Recipe,
    Screen,
    Side,
    Tiles,
    Window,
    is_paired,
    padded,
)
from .builds import COARSE, REFIT, SIDES, screen_build
from .device import Device

# Two operands are rounded to 11 bits, and the tensor cores may truncate where they add.
ROUNDING, ADDITION = 1e-3, 2.0**-23
_SIDE = np.dtype("u8,u8,u8,u8,u8,i4,i4")  # the structs of screen.cu
_SETTINGS = np.dtype("u8,u8,u8,i8,f8" + ",i4" * 5 + ",f4" * 7, align=True)
_TALLIES = 9  # in screen.cu


class Ready(NamedTuple):
    side: Side
    struct: np.ndarray
    arrays: tuple[Any, ...]  # that it points to
    turns: list[int]  # the first and the last, of the markers that have one


class CudaTiles(Tiles):
    def __init__(self, gpu: Device, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._gpu, slots, coarse = gpu, recipe.slots, recipe.coarse
        self._samples, self._edges = gpu.upload(slots.samples), gpu.upload(slots.edges)
        self._weights = gpu.upload(recipe.weights)
        self._plane_weights = gpu.upload((recipe.weights * WEIGHT_SCALE).astype(np.float32))
        self._largest = gpu.upload(np.abs(recipe.weights).max(axis=1, initial=1e-30).astype(np.float32))
        self._kinds = [
            [gpu.upload(np.array(planes, np.int32)) for planes in both]
            for both in ((recipe.visitor_planes, coarse.visitor_planes), (recipe.own_planes, coarse.own_planes))
        ]
        self._tables = gpu.upload(recipe.group_units()), self._largest, gpu.upload(aliased_cells())
        sizes = len(slots.samples) // SLOT_STEP, recipe.n_traits, recipe.n_vectors, len(slots.sizes), recipe.n_sums
        errors = *recipe.errors(ROUNDING, ADDITION), coarse.trait_error
        limits = slots.sizes.sum(), recipe.limits.min_cell, recipe.limits.max_ld, *errors
        pointers = [table.data.ptr for table in self._tables]
        self._settings = _struct(
            (*pointers, recipe.limits.min_distance, recipe.limits.exact_max_ld, *sizes, *limits), _SETTINGS
        )
        is_adjusted = recipe.n_vectors + len(slots.sizes) > 1
        self._builds = [
            screen_build(
                recipe.screen, recipe.bit_planes, recipe.coding.bits == 2, is_adjusted, is_coarse, gpu.portable
            )
            for is_coarse in (False, True)
        ]
        if coarse.products:  # a rehearsal is too small to use it
            gpu.kernel(self._builds[True], "screen")
        self._sums: Any = gpu.empty((0,), np.float32)

    def side(self, genotypes: Any, positions: np.ndarray, levels: np.ndarray, is_own: bool) -> Side:
        gpu, recipe, (fine, coarse) = self._gpu, self.recipe, self._kinds[is_own]
        m, n_slots, top = padded(len(positions)), len(self._samples), recipe.top
        side = Side(
            gpu.upload(levels),
            gpu.empty((m, n_slots), np.uint16),
            gpu.empty((len(fine), m, n_slots), np.float16),
            gpu.empty((recipe.bit_planes * m * n_slots // 8,), np.uint8),
            gpu.zeros((_TALLIES * m,), np.float32),
            gpu.empty((len(coarse), m, n_slots), np.int8),
        )
        source = genotypes, genotypes.shape[1], gpu.upload(positions.astype(np.int32)), len(positions), side.levels, top
        layout = self._samples, n_slots, self._plane_weights, fine, len(fine), recipe.bit_planes, int(is_own)
        gpu.launch(SIDES[recipe.coding.bits], "expand", m, 128, *source, *layout, *side[1:5])
        if len(coarse):
            given = side.codes, side.levels, top, n_slots, self._weights, self._largest, coarse
            gpu.launch(COARSE, "coarsen", (m // 4, len(coarse)), 128, *given, side.coarse, side.counts)
        return side

    def sums(self, visitors: Side, own: Side, pairs: np.ndarray) -> np.ndarray:
        n_pairs = self._gpu.upload(np.array([len(pairs)], np.uint64))
        return self._refit(visitors, own, n_pairs, self._gpu.upload(pairs)).get()

    def ready(self, side: Side, described: Described) -> Ready:
        turns, places, records = described
        by_stretch = records.reshape(len(records), -1, PADDING).swapaxes(0, 1)
        arrays = side.bits, side.counts, *map(self._gpu.upload, (by_stretch, turns, places))
        return made_ready(side, turns, arrays, (len(turns), len(records)), _SIDE)

    def screen(
        self, visitors: Ready, own: Ready, window: Window, cuts: Any, capacity: int, is_coarse: bool
    ) -> Callable[[int], Hits]:
        gpu = self._gpu
        self._multiply(visitors.side, own.side, self.recipe.coarse.products if is_coarse else self.recipe.products)
        head, pairs = gpu.zeros((1 + len(OUTCOMES),), np.int64), gpu.empty((capacity, 3), np.int32)
        height = 32 if self.recipe.bit_planes == 3 else 64  # 32 GROUPS in screen.cu
        grid = -(-window.right // 64) - window.left // 64, -(-window.bottom // height) - window.top // height
        given = visitors.struct, own.struct, self._settings, self._sums, cuts, *window, is_all_paired(visitors, own)
        gpu.launch(self._builds[is_coarse], "screen", grid, 256, *given, head, pairs, capacity)
        sums, done = self._refit(visitors.side, own.side, head, pairs), gpu.event()
        done.record(gpu.stream)

        def wait(sample: int) -> Hits:
            done.synchronize()
            counts = gpu.fetch(head, len(head))
            n = int(counts[0]) if counts[0] <= capacity else min(sample, capacity)
            return Hits(n == counts[0], counts[1:], gpu.fetch(pairs, n), gpu.fetch(sums, n))

        return wait

    def _multiply(self, visitors: Side, own: Side, products: tuple[Product, ...]) -> None:
        (_, rows, n_slots), columns = visitors.planes.shape, own.planes.shape[1]
        if len(self._sums) < (size := self.recipe.n_sums * rows * columns):
            self._sums = None
            self._sums = self._gpu.empty((size,), np.float32)
        out = self._sums.data.ptr
        for planes, own_plane, slots, is_coarse in products:
            a, b, size = (visitors.coarse, own.coarse, 1) if is_coarse else (visitors.planes, own.planes, 2)
            left, right = (
                a.data.ptr + size * planes.start * rows * n_slots,
                b.data.ptr + size * own_plane * columns * n_slots,
            )
            for start in slots[::SEGMENT]:
                shape, at = (len(planes) * rows, columns, min(SEGMENT, slots.stop - start)), size * start
                self._gpu.multiply(left + at, right + at, size, n_slots, shape, out, add=start > slots.start)
            out += 4 * len(planes) * rows * columns

    def _refit(self, visitors: Side, own: Side, n_pairs: Any, pairs: Any) -> Any:
        gpu, recipe = self._gpu, self.recipe
        out = gpu.empty((len(pairs), recipe.refit_width), np.float64)
        sides = visitors.codes, visitors.levels, own.codes, own.levels, len(self._samples)
        model = self._weights, recipe.n_traits, recipe.n_vectors, self._edges, len(recipe.slots.sizes)
        name = "product_sums" if recipe.screen == Screen.LINEAR else "cell_sums"
        gpu.launch(REFIT, name, 8 * gpu.multiprocessors, 128, *sides, *model, n_pairs, len(pairs), pairs, out)
        return out


def made_ready(
    side: Side, turns: np.ndarray, arrays: tuple[Any, ...], sizes: tuple[int, ...], layout: np.dtype
) -> Ready:
    own = turns[turns >= 0]
    struct = _struct((*(array.data.ptr for array in arrays), *sizes), layout)
    return Ready(side, struct, arrays, own[[0, -1]].tolist() if len(own) else [])


def is_all_paired(visitors: Ready, own: Ready) -> int:
    return int(all(is_paired(a, b) for a in visitors.turns for b in own.turns))


def _struct(values: tuple[Any, ...], layout: np.dtype) -> np.ndarray:
    """As plain bytes, which CuPy passes on without looking into them."""
    return np.array([values], layout).view(f"V{layout.itemsize}")
