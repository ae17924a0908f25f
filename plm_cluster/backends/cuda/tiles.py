"""Launches the pair kernels. The products of planes are cuBLAS's, in half precision or in bytes."""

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
    PairHits,
    Plane,
    Product,
    Recipe,
    Screen,
    Side,
    Tiles,
    Window,
    is_paired,
    padded,
)
from .builds import COARSE, REFIT, SIDES, Build, LinearForm, is_narrow, screen_build
from .device import Device
from .strips import Strips

ROUNDING = 1e-3  # two operands are rounded to 11 bits
ADDITION = 2.0**-23  # the tensor cores may truncate where they add
# The structs `Side` and `Settings` of piece.cu.
_SIDE = np.dtype("u8,u8,u8,u8,u8,i4,i4")
_SETTINGS = np.dtype("u8,u8,u8,u8,i8,f8,i4,i4,i4,i4,i4,f4,f4,f4,f4,f4,f4,f4", align=True)
_TALLIES = 9  # for each marker, in side_layout.cu


class CudaSide(NamedTuple):
    """A side with its description, as a GPU's screens take it."""

    side: Side
    struct: np.ndarray
    arrays: tuple[Any, ...]  # keeps alive the arrays that the struct points to
    turns: list[int]  # the first and the last turn, among the markers that have one

    @classmethod
    def of(
        cls, side: Side, turns: np.ndarray, arrays: tuple[Any, ...], sizes: tuple[int, ...], layout: np.dtype
    ) -> "CudaSide":
        """The struct holds the addresses of `arrays`, and then `sizes`."""
        addresses = [array.data.ptr for array in arrays]
        turns = turns[turns >= 0]
        ends = turns[[0, -1]].tolist() if len(turns) else []
        return cls(side, as_struct((*addresses, *sizes), layout), arrays, ends)


class CudaTiles(Tiles):
    """A kernel's arguments are grouped into tuples here, in the order in which its `.cu` file declares them."""

    def __init__(self, gpu: Device, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._gpu = gpu
        self._samples = gpu.upload(recipe.slots.samples)
        self._edges = gpu.upload(recipe.slots.edges)
        self._bit_samples = gpu.upload(recipe.bit_slots.samples)
        self._bit_edges = gpu.upload(recipe.bit_slots.edges // SLOT_STEP)
        weights = np.vstack([recipe.weights, *recipe.coarse.trait_factors])
        self._weights = gpu.upload(weights)
        self._plane_weights = gpu.upload((recipe.weights * WEIGHT_SCALE).astype(np.float32))
        self._largest_weights = gpu.upload(np.abs(weights).max(axis=1, initial=1e-30).astype(np.float32))
        self._visitor_kinds = self._upload_kinds(recipe.visitor_planes, recipe.coarse.visitor_planes)
        self._owned_kinds = self._upload_kinds(recipe.owned_planes, recipe.coarse.owned_planes)
        self._group_units = gpu.upload(recipe.group_units())
        self._bare_cells = gpu.upload(recipe.screen.bare_cells())
        self._strips = Strips(gpu, recipe, is_narrow(recipe.screen, recipe.bit_planes, bool(recipe.group_slots)))
        self._settings = self._settings_struct()
        self._fine_build = self._build(is_coarse=False)
        self._coarse_build = self._build(is_coarse=True)
        if recipe.coarse.products:  # compile it now, since a rehearsal is too small to use it
            gpu.kernel(self._coarse_build, "screen")
        self._sums: Any = gpu.empty((0,), np.float32)  # the products of the latest tile

    def side(self, genotypes: Any, positions: np.ndarray, levels: np.ndarray, is_owned: bool) -> Side:
        gpu = self._gpu
        recipe = self.recipe
        fine, coarse = self._owned_kinds if is_owned else self._visitor_kinds
        n_markers = padded(len(positions))
        n_slots = len(self._samples)
        side = Side(
            levels=gpu.upload(levels),
            codes=gpu.empty((n_markers, n_slots), np.uint16),
            planes=gpu.empty((len(fine), n_markers, n_slots), np.float16),
            bits=self._strips.new_bits(n_markers),
            counts=gpu.zeros((_TALLIES * n_markers,), np.float32),
            coarse=gpu.empty((len(coarse), n_markers, n_slots), np.int8),
        )
        rows = genotypes, genotypes.shape[1], gpu.upload(positions.astype(np.int32)), len(positions)
        scale = side.levels, recipe.top
        build = SIDES[recipe.coding.bits]
        layout = self._samples, n_slots, self._plane_weights, fine, len(fine)
        gpu.launch(build, "expand", n_markers, 128, *rows, *scale, *layout, side.codes, side.planes)
        if recipe.bit_planes:
            bit_layout = self._bit_samples, len(self._bit_samples), recipe.bit_planes, int(is_owned)
            gpu.launch(build, "flag_classes", n_markers, 128, *rows, *scale, *bit_layout, side.bits, side.counts)
        if len(coarse):
            inputs = side.codes, *scale, n_slots, self._weights, self._largest_weights, len(recipe.weights), coarse
            gpu.launch(COARSE, "coarsen", (n_markers // 4, len(coarse)), 128, *inputs, side.coarse, side.counts)
        return side

    def sums(self, visitors: Side, owned: Side, pairs: np.ndarray) -> np.ndarray:
        n_pairs = self._gpu.upload(np.array([len(pairs)], np.uint64))
        return self._refit(visitors, owned, n_pairs, self._gpu.upload(pairs)).get()

    def ready(self, side: Side, described: Described) -> CudaSide:
        upload = self._gpu.upload
        turns, places, records = described
        by_stretch = records.reshape(len(records), -1, PADDING).swapaxes(0, 1)  # stretches x fields x markers
        arrays = side.bits, side.counts, upload(by_stretch), upload(turns), upload(places)
        return CudaSide.of(side, turns, arrays, (len(turns), len(records)), _SIDE)

    def screen(
        self, visitors: CudaSide, owned: CudaSide, window: Window, cuts: Any, capacity: int, is_coarse: bool
    ) -> Callable[[int], PairHits]:
        gpu = self._gpu
        recipe = self.recipe
        self._multiply(visitors.side, owned.side, recipe.coarse.products if is_coarse else recipe.products)

        head = gpu.zeros((1 + len(OUTCOMES),), np.int64)  # the number of hits, and then of each outcome
        pairs = gpu.empty((capacity, 3), np.int32)
        grid, height = self._strips.launch(window)
        inputs = visitors.struct, owned.struct, self._settings, self._sums, cuts, self._strips.room
        where = *window, height, int(is_all_paired(visitors, owned))
        build = self._coarse_build if is_coarse else self._fine_build
        gpu.launch(build, "screen", grid, 128, *inputs, *where, head, pairs, capacity, shared=self._strips.shared_bytes)
        sums = self._refit(visitors.side, owned.side, head, pairs)
        done = gpu.event()
        done.record(gpu.stream)

        def wait(sample: int) -> PairHits:
            done.synchronize()
            counts = gpu.fetch(head, len(head))
            n_found = int(counts[0])
            is_whole = n_found <= capacity
            n_given = n_found if is_whole else min(sample, capacity)
            return PairHits(is_whole, counts[1:], gpu.fetch(pairs, n_given), gpu.fetch(sums, n_given))

        return wait

    def _upload_kinds(self, fine: tuple[Plane, ...], coarse: tuple[Plane, ...]) -> tuple[Any, Any]:
        return self._gpu.upload(np.array(fine, np.int32)), self._gpu.upload(np.array(coarse, np.int32))

    def _build(self, is_coarse: bool) -> Build:
        recipe = self.recipe
        form = LinearForm(
            counted=recipe.coding.bits == 2,
            adjusted=recipe.n_vectors + len(recipe.slots.sizes) > 1,
            grouped=bool(recipe.group_slots),
            factored=is_coarse and bool(recipe.coarse.trait_factors),
        )
        return screen_build(recipe.screen, recipe.bit_planes, form, is_coarse, self._gpu.instruction)

    def _settings_struct(self) -> np.ndarray:
        recipe = self.recipe
        values = (
            self._group_units.data.ptr,
            self._largest_weights.data.ptr,
            self._bit_edges.data.ptr,
            self._bare_cells.data.ptr,
            recipe.limits.min_distance,
            recipe.limits.exact_max_ld,
            self._strips.n_steps,
            recipe.n_traits,
            recipe.n_vectors,
            len(recipe.slots.sizes),
            recipe.n_sums,
            recipe.slots.sizes.sum(),
            recipe.limits.min_cell,
            recipe.limits.max_ld,
            *recipe.errors(ROUNDING, ADDITION),
            recipe.coarse.trait_error,
        )
        return as_struct(values, _SETTINGS)

    def _multiply(self, visitors: Side, owned: Side, products: tuple[Product, ...]) -> None:
        """Queue the products of a tile. They fill `_sums` as sums x visitors x owned markers, four bytes each."""
        _, n_rows, n_slots = visitors.planes.shape
        n_columns = owned.planes.shape[1]
        n_values = self.recipe.n_sums * n_rows * n_columns
        if len(self._sums) < n_values:
            self._sums = None  # frees the smaller array first
            self._sums = self._gpu.empty((n_values,), np.float32)
        out = self._sums.data.ptr
        for product in products:
            left_planes = visitors.coarse if product.is_coarse else visitors.planes
            right_planes = owned.coarse if product.is_coarse else owned.planes
            size = 1 if product.is_coarse else 2  # bytes in a value
            left = left_planes.data.ptr + size * product.planes.start * n_rows * n_slots
            right = right_planes.data.ptr + size * product.owned_plane * n_columns * n_slots
            n_stacked_rows = len(product.planes) * n_rows
            for start in product.slots[::SEGMENT]:
                shape = n_stacked_rows, n_columns, min(SEGMENT, product.slots.stop - start)
                offset = size * start
                is_later = start > product.slots.start
                self._gpu.multiply(left + offset, right + offset, size, n_slots, shape, out, add=is_later)
            out += 4 * n_stacked_rows * n_columns

    def _refit(self, visitors: Side, owned: Side, n_pairs: Any, pairs: Any) -> Any:
        """Queue the float64 sums of some pairs. Their number is on the device, so that the host need not wait."""
        gpu = self._gpu
        recipe = self.recipe
        out = gpu.empty((len(pairs), recipe.refit_width), np.float64)
        sides = visitors.codes, visitors.levels, owned.codes, owned.levels, len(self._samples)
        model = self._weights, recipe.n_traits, recipe.n_vectors, self._edges, len(recipe.slots.sizes)
        name = "product_sums" if recipe.screen == Screen.LINEAR else "cell_sums"
        gpu.launch(REFIT, name, 8 * gpu.multiprocessors, 128, *sides, *model, n_pairs, len(pairs), pairs, out)
        return out


def is_all_paired(visitors: CudaSide, owned: CudaSide) -> bool:
    """Whether every pair of a tile is tested there, so that the kernel need not look at turns."""
    return all(is_paired(visitor_turn, owned_turn) for visitor_turn in visitors.turns for owned_turn in owned.turns)


def as_struct(values: tuple[Any, ...], layout: np.dtype) -> np.ndarray:
    """A C struct as plain bytes, which CuPy passes on without looking into them."""
    return np.array([values], layout).view(f"V{layout.itemsize}")
