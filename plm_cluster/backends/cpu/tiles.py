"""Runs the pair kernels, each thread on its own rows of a tile. Products are in float32, and BLAS's for dosages."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..base import Backend
from ..tiles import (
    OUTCOMES,
    SEGMENT,
    WEIGHT_SCALE,
    Described,
    Hits,
    Kind,
    Recipe,
    Screen,
    Side,
    Tiles,
    Window,
    aliased_cells,
    padded,
)
from . import sides
from .bit_loops import LANES
from .products import COUNTED_WORDS, count_shared, sparse_product
from .screen import Ready, Settings, met_columns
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
        if is_own and recipe.coding.bits == 2:
            planes = ()
        m, n_slots = padded(len(positions)), len(samples)
        side = Side(
            levels,
            np.zeros((m, n_slots), np.uint16),
            np.zeros((len(planes), m, n_slots), np.float32),
            np.zeros((m, n_slots), np.uint8),
            None,
        )
        rows = genotypes if recipe.coding.bits == 2 else genotypes.view(np.uint16)
        source = rows, recipe.top, positions.astype(np.int64), samples, self._plane_weights
        self._backend.spread(
            partial(sides.expand, *source, np.array(planes, np.int64).reshape(-1, 2), side), len(positions), 16
        )
        members = side.bits == np.arange(1, 1 + recipe.bit_planes, dtype=np.uint8)[:, None, None]
        packed = np.packbits(members, axis=2, bitorder="little").view("<u8")
        side = side._replace(counts=np.bitwise_count(packed).sum(axis=2, dtype=np.float32))
        if is_own:
            words = np.zeros((n_slots // 64, m, 3), np.uint64)
            words[..., : recipe.bit_planes] = packed.T
            return side._replace(bits=words)
        # Visitors are the lanes of vectors, so they go on the last axis, a group at a time.
        by_group = members.view(np.uint8).reshape(recipe.bit_planes, m // LANES, LANES, n_slots)
        side = side._replace(bits=_aligned(by_group.transpose(1, 3, 0, 2)))
        if recipe.coding.bits > 2:
            return side
        return side._replace(planes=_aligned(side.planes.reshape(len(planes), -1, LANES, n_slots).mT))

    def sums(self, visitors: Side, own: Side, pairs: np.ndarray) -> np.ndarray:
        recipe, out = self.recipe, np.empty((len(pairs), self.recipe.refit_width))
        given = _bare(visitors), _bare(own), recipe.weights, recipe.n_traits, recipe.slots.edges
        self._backend.spread(lambda a, b: self._refit(*given, pairs[a:b], out[a:b]), len(pairs), 32)
        return out

    def ready(self, side: Side, described: Described) -> Ready:
        return Ready(side, *described)

    def screen(
        self, visitors: Ready, own: Ready, window: Window, cuts: np.ndarray, capacity: int, is_coarse: bool
    ) -> Callable[[int], Hits]:
        found: list[tuple[np.ndarray, np.ndarray]] = []
        sides, first = [ready._replace(side=_bare(ready.side)) for ready in (visitors, own)], window.top // LANES
        is_calls, n_groups = self.recipe.coding.bits == 2, -(-window.bottom // LANES) - first
        groups = iter(range(first, first + n_groups))

        def work(start: int, stop: int) -> None:
            """Dosages are multiplied a thread's part at once. For calls, the threads take turns at the groups."""
            head, hits = np.zeros(2 + len(OUTCOMES), np.int64), np.empty((capacity, 3), np.int32)
            if not is_calls:
                sums = self._dense(
                    visitors.side, own.side, slice((first + start) * LANES, (first + stop) * LANES), window
                )
            for group in groups if is_calls else range(first + start, first + stop):
                part = window._replace(
                    top=max(window.top, group * LANES), bottom=min(window.bottom, (group + 1) * LANES)
                )
                columns, lane = met_columns(visitors.turns, own.turns, part), (group - first - start) * LANES
                if head[0] > capacity:
                    break
                counts = _counts(visitors.side.bits[group], own.side.bits, columns, part)
                if is_calls:
                    sums, lane = self._sparse(visitors.side, own.side, group, part, columns), 0
                self._screen(*sides, self._settings, sums, lane, counts, cuts, part, columns, head, hits)
            found.append((head, hits[: head[0]]))

        def wait(sample: int) -> Hits:
            self._backend.spread(work, n_groups, 1)
            head = np.sum([head for head, _ in found], axis=0)
            pairs = np.concatenate([hits for _, hits in found])
            pairs = pairs if head[0] <= capacity else pairs[:sample]
            return Hits(head[0] <= capacity, head[1:-1], pairs, self.sums(visitors.side, own.side, pairs))

        return wait

    def _dense(self, visitors: Side, own: Side, rows: slice, window: Window) -> np.ndarray:
        sums = np.zeros((self.recipe.n_sums, window.right - window.left, rows.stop - rows.start), np.float32)
        for out, plane, own_plane, slots in self._segments(sums):
            part = slice(*slots)
            out += own.planes[own_plane, window.left : window.right, part] @ visitors.planes[plane, rows, part].T
        return sums

    def _sparse(self, visitors: Side, own: Side, group: int, window: Window, columns: np.ndarray) -> np.ndarray:
        sums = np.zeros((self.recipe.n_sums, window.right - window.left, LANES), np.float32)
        mean, shift, unit, commonest = own.levels.T
        classes = (np.stack([(commonest + 1) % 3, (commonest + 2) % 3, mean], axis=1) - shift[:, None]) * unit[:, None]
        values = [
            (classes if kind == Kind.VALUE else np.tile(np.eye(3)[kind - Kind.CLASS_1], (len(mean), 1))).astype("f4")
            for kind, _ in self.recipe.own_planes
        ]
        for out, plane, own_plane, slots in self._segments(sums):
            out += sparse_product(visitors.planes[plane, group], own.bits, values[own_plane], slots, columns, window)
        return sums

    def _segments(self, sums: np.ndarray) -> Iterator[tuple[np.ndarray, int, int, tuple[int, int]]]:
        """Each plane of sums, with the two planes whose product it is and each stretch of its slots."""
        each = ((plane, product) for product in self.recipe.products for plane in product.planes)
        for out, (plane, (_, own_plane, slots, _)) in zip(sums, each, strict=True):
            for start in slots[::SEGMENT]:
                yield out, plane, own_plane, (start, min(start + SEGMENT, slots.stop))


def _counts(rows: np.ndarray, words: np.ndarray, columns: np.ndarray, window: Window) -> np.ndarray:
    total = np.zeros((window.right - window.left, rows.shape[1], rows.shape[1], LANES), np.int32)
    for start in range(0, len(words), COUNTED_WORDS) if rows.size else ():
        total += count_shared(rows[64 * start :], words[start : start + COUNTED_WORDS], columns, window)
    return total


def _bare(side: Side) -> Side:
    """Without its planes and bits, so that a kernel is compiled once for all their forms."""
    return side._replace(planes=None, bits=None)


def _aligned(values: np.ndarray) -> np.ndarray:
    """A copy that begins on a cache line, so that no vector lies across two."""
    space = np.empty(values.size + 64, values.dtype)
    out = space[-space.ctypes.data % 64 // values.itemsize :][: values.size].reshape(values.shape)
    out[:] = values
    return out
