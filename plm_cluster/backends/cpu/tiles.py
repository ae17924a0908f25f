"""Runs the pair kernels, each thread on its own rows of a tile. The products of planes are BLAS's, in float32."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..base import Backend
from ..tiles import (
    OUTCOMES,
    SEGMENT,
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
from . import sides
from .screen import Ready, Settings
from .screen_classes import screen_classes
from .screen_linear import screen_linear

ROUNDING, ADDITION = 4e-7, 2.0**-24


class CpuTiles(Tiles):
    def __init__(self, backend: Backend, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._backend = backend
        self._plane_weights = (recipe.weights * WEIGHT_SCALE).astype(np.float32)
        self._settings = Settings(
            recipe.group_units(),
            aliased_cells(),
            recipe.limits.min_distance,
            recipe.n_traits,
            recipe.n_vectors,
            recipe.coding.bits == 2,
            recipe.screen == Screen.INTERACTION,
            float(recipe.slots.sizes.sum()),
            recipe.limits.min_cell,
            recipe.limits.exact_max_ld,
            *recipe.errors(ROUNDING, ADDITION),
        )
        is_linear = recipe.screen == Screen.LINEAR
        self._screen = screen_linear if is_linear else screen_classes
        self._refit = sides.product_sums if is_linear else sides.cell_sums

    def side(self, genotypes: np.ndarray, positions: np.ndarray, levels: np.ndarray, is_own: bool) -> Side:
        recipe, samples = self.recipe, self.recipe.slots.samples
        planes = recipe.own_planes if is_own else recipe.visitor_planes
        m, n_slots = padded(len(positions)), len(samples)
        side = Side(
            levels,
            np.zeros((m, n_slots), np.uint16),
            np.zeros((len(planes), m, n_slots), np.float32),
            np.zeros((m, recipe.bit_planes, n_slots // 64), np.uint64),
            np.zeros((recipe.bit_planes, m), np.float32),
        )
        rows = genotypes if recipe.coding.bits == 2 else genotypes.view(np.uint16)
        source = rows, recipe.top, positions.astype(np.int64), samples, self._plane_weights
        self._backend.spread(partial(sides.expand, *source, np.array(planes, np.int64), side), len(positions), 16)
        return side

    def sums(self, visitors: Side, own: Side, pairs: np.ndarray) -> np.ndarray:
        recipe, out = self.recipe, np.empty((len(pairs), self.recipe.refit_width))
        given = visitors, own, recipe.weights, recipe.n_traits, recipe.slots.edges
        self._backend.spread(lambda a, b: self._refit(*given, pairs[a:b], out[a:b]), len(pairs), 32)
        return out

    def ready(self, side: Side, described: Described) -> Ready:
        return Ready(side, *described)

    def screen(
        self, visitors: Ready, own: Ready, window: Window, cuts: np.ndarray, capacity: int, is_coarse: bool
    ) -> Callable[[int], Hits]:
        found: list[tuple[np.ndarray, np.ndarray]] = []

        def work(start: int, stop: int) -> None:
            part = window._replace(top=window.top + start, bottom=window.top + stop)
            head, hits = np.zeros(2 + len(OUTCOMES), np.int64), np.empty((capacity, 3), np.int32)
            self._screen(
                visitors, own, self._settings, self._multiply(visitors.side, own.side, part), cuts, part, head, hits
            )
            found.append((head, hits[: head[0]]))

        def wait(sample: int) -> Hits:
            self._backend.spread(work, window.bottom - window.top, 32)
            head = np.sum([head for head, _ in found], axis=0)
            pairs = np.concatenate([hits for _, hits in found])
            pairs = pairs if head[0] <= capacity else pairs[:sample]
            return Hits(head[0] <= capacity, head[1:-1], pairs, self.sums(visitors.side, own.side, pairs))

        return wait

    def _multiply(self, visitors: Side, own: Side, window: Window) -> np.ndarray:
        rows, columns = slice(window.top, window.bottom), slice(window.left, window.right)
        sums = np.empty((self.recipe.n_sums, window.bottom - window.top, window.right - window.left), np.float32)
        done = 0
        for planes, own_plane, slots, _ in self.recipe.products:
            out, done = sums[done : done + len(planes)], done + len(planes)
            for start in slots[::SEGMENT]:
                part = slice(start, min(start + SEGMENT, slots.stop))
                left = visitors.planes[planes.start : planes.stop, rows, part]
                if start == slots.start:
                    np.matmul(left, own.planes[own_plane, columns, part].T, out=out)
                else:
                    out += left @ own.planes[own_plane, columns, part].T
        return sums
