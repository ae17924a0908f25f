"""Launches the pair kernels. The products of planes are cuBLAS's, in half precision with float32 sums."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..tiles import (
    OUTCOMES,
    PADDING,
    SEGMENT,
    SLOT_STEP,
    WEIGHT_SCALE,
    Described,
    Hits,
    Recipe,
    Screen,
    Side,
    Tiles,
    Window,
    aliased_cells,
    padded,
)
from .builds import REFIT, SIDES, screen_build
from .device import Device

# Two operands are rounded to 11 bits, and the tensor cores may truncate where they add.
ROUNDING, ADDITION = 1e-3, 2.0**-23
_SIDE = np.dtype("u8,u8,u8,u8,u8,i4,i4")  # the structs of screen.cu
_SETTINGS = np.dtype("u8,u8,i8,i4,i4,i4,i4,i4,i4,f4,f4,f4,f4,f4,f4", align=True)


class Ready(NamedTuple):
    side: Side
    struct: np.ndarray
    arrays: tuple[Any, ...]  # that it points to


class CudaTiles(Tiles):
    lookahead = 3

    def __init__(self, gpu: Device, recipe: Recipe, capacity: int) -> None:
        super().__init__(recipe, capacity)
        self._gpu, slots = gpu, recipe.slots
        self._samples, self._edges = gpu.upload(slots.samples), gpu.upload(slots.edges)
        self._weights = gpu.upload(recipe.weights)
        self._plane_weights = gpu.upload((recipe.weights * WEIGHT_SCALE).astype(np.float32))
        self._kinds = {
            planes: gpu.upload(np.array(planes, np.int32)) for planes in (recipe.visitor_planes, recipe.own_planes)
        }
        self._tables = gpu.upload(recipe.basis_units()), gpu.upload(aliased_cells())
        sizes = (
            len(slots.samples) // SLOT_STEP,
            recipe.n_traits,
            recipe.n_vectors,
            len(slots.sizes),
            recipe.n_sums,
            capacity,
        )
        limits = slots.sizes.sum(), recipe.min_cell, recipe.max_ld, *recipe.errors(ROUNDING, ADDITION)
        self._settings = _struct(
            (*(table.data.ptr for table in self._tables), recipe.min_distance, *sizes, *limits), _SETTINGS
        )
        self._build = screen_build(recipe.screen, recipe.bit_planes, recipe.coding.bits == 2, gpu.portable)
        self._sums: Any = gpu.empty((0,), np.float32)

    def side(self, genotypes: Any, positions: np.ndarray, levels: np.ndarray, is_own: bool) -> Side:
        gpu, recipe = self._gpu, self.recipe
        planes = recipe.own_planes if is_own else recipe.visitor_planes
        m, n_slots = padded(len(positions)), len(self._samples)
        side = Side(
            gpu.upload(levels),
            gpu.empty((m, n_slots), np.uint16),
            gpu.empty((len(planes), m, n_slots), np.float16),
            gpu.empty((recipe.bit_planes * m * n_slots // 8,), np.uint8),
            gpu.zeros((3 * m,), np.float32),
        )
        source = genotypes, genotypes.shape[1], gpu.upload(positions.astype(np.int32)), len(positions), side.levels
        layout = self._samples, n_slots, self._plane_weights, self._kinds[planes], len(planes), recipe.bit_planes
        gpu.launch(
            SIDES[recipe.coding.bits], "expand", m, 128, *source, recipe.coding.top, *layout, int(is_own), *side[1:]
        )
        return side

    def sums(self, visitors: Side, own: Side, pairs: np.ndarray) -> np.ndarray:
        n_pairs = self._gpu.upload(np.array([len(pairs)], np.uint64))
        return self._refit(visitors, own, n_pairs, self._gpu.upload(pairs)).get()

    def ready(self, side: Side, described: Described) -> Ready:
        turns, places, records = described
        by_stretch = records.reshape(len(records), -1, PADDING).swapaxes(0, 1)
        arrays = side.bits, side.counts, *map(self._gpu.upload, (by_stretch, turns, places))
        return Ready(side, _struct((*(array.data.ptr for array in arrays), len(turns), len(records)), _SIDE), arrays)

    def screen(self, visitors: Ready, own: Ready, window: Window, cuts: Any) -> Callable[[int], Hits]:
        gpu = self._gpu
        self._multiply(visitors.side, own.side)
        head, pairs = gpu.zeros((1 + len(OUTCOMES),), np.int64), gpu.empty((self.capacity, 3), np.int32)
        height = 32 if self.recipe.bit_planes == 3 else 64  # 32 GROUPS in screen.cu
        grid = -(-window.right // 64) - window.left // 64, -(-window.bottom // height) - window.top // height
        given = visitors.struct, own.struct, self._settings, self._sums, cuts
        gpu.launch(self._build, "screen", grid, 256, *given, *window, head, pairs)
        sums, done = self._refit(visitors.side, own.side, head, pairs), gpu.event()
        done.record(gpu.stream)

        def wait(sample: int) -> Hits:
            done.synchronize()
            counts = gpu.fetch(head, len(head))
            n = int(counts[0]) if counts[0] <= self.capacity else min(sample, self.capacity)
            return Hits(n == counts[0], counts[1:], gpu.fetch(pairs, n), gpu.fetch(sums, n))

        return wait

    def _multiply(self, visitors: Side, own: Side) -> None:
        (_, rows, n_slots), columns = visitors.planes.shape, own.planes.shape[1]
        if len(self._sums) < (size := self.recipe.n_sums * rows * columns):
            self._sums = None
            self._sums = self._gpu.empty((size,), np.float32)
        out = self._sums.data.ptr
        for planes, own_plane, slots in self.recipe.products:
            left = visitors.planes.data.ptr + 2 * planes.start * rows * n_slots
            right = own.planes.data.ptr + 2 * own_plane * columns * n_slots
            for start in slots[::SEGMENT]:
                shape = len(planes) * rows, columns, min(SEGMENT, slots.stop - start)
                self._gpu.multiply(left + 2 * start, right + 2 * start, n_slots, shape, out, add=start > slots.start)
            out += 4 * len(planes) * rows * columns

    def _refit(self, visitors: Side, own: Side, n_pairs: Any, pairs: Any) -> Any:
        gpu, recipe = self._gpu, self.recipe
        out = gpu.empty((len(pairs), recipe.refit_width), np.float64)
        sides = visitors.codes, visitors.levels, own.codes, own.levels, len(self._samples)
        model = self._weights, recipe.n_traits, recipe.n_vectors, self._edges, len(recipe.slots.sizes)
        name = "product_sums" if recipe.screen == Screen.LINEAR else "cell_sums"
        gpu.launch(REFIT, name, 8 * gpu.multiprocessors, 128, *sides, *model, n_pairs, len(pairs), pairs, out)
        return out


def _struct(values: tuple[Any, ...], layout: np.dtype) -> np.ndarray:
    """As plain bytes, which CuPy passes on without looking into them."""
    return np.array([values], layout).view(f"V{layout.itemsize}")
