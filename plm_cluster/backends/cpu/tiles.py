"""Runs the screens that need products of planes: the linear one, and those of genotype classes."""

import numpy as np

from ..base import Backend
from ..tiles import WEIGHT_SCALE, Recipe, Screen, Side, Window, padded
from . import sides
from .class_sums import LANES
from .products import call_sums, counts_alone, dense_sums
from .screen import Ready, met_columns
from .threaded_tiles import ThreadedTiles, aligned, split_window

_DENSE_ROWS = 4 * LANES  # fewer keep BLAS from its speed


class CpuTiles(ThreadedTiles):
    def __init__(self, backend: Backend, recipe: Recipe) -> None:
        super().__init__(backend, recipe)
        self._plane_weights = (recipe.weights * WEIGHT_SCALE).astype(np.float32)
        self._part_rows = LANES if recipe.coding.bits == 2 else _DENSE_ROWS
        if recipe.screen == Screen.LINEAR:
            from .screen_linear import screen_linear

            self._screen = screen_linear
            self._refit = sides.product_sums
        else:
            from .screen_classes import screen_classes

            self._screen = screen_classes
            self._refit = sides.cell_sums

    def side(self, genotypes: np.ndarray, positions: np.ndarray, levels: np.ndarray, is_own: bool) -> Side:
        """Visitors are the lanes of vectors, so their bits, and their planes of calls, are groups x slots x lanes."""
        recipe, samples, is_calls = self.recipe, self.recipe.slots.samples, self.recipe.coding.bits == 2
        planes = recipe.visitor_planes if not is_own else () if is_calls else recipe.own_planes
        m, n_slots, n_bits = padded(len(positions)), len(samples), recipe.bit_planes
        side = Side(
            levels,
            np.zeros((m, n_slots), np.uint16),
            aligned((len(planes), m // LANES, *((n_slots, LANES) if is_calls else (LANES, n_slots))), np.float32),
            np.zeros((n_slots // 64, n_bits, m), np.uint64)
            if is_own
            else aligned((m // LANES, n_slots, n_bits, LANES), np.uint8),
            np.empty((n_bits, m), np.float32),
        )
        rows, kinds = genotypes if is_calls else genotypes.view(np.uint16), np.array(planes, np.int64).reshape(-1, 2)

        def work(start: int, stop: int) -> None:
            for group in range(start, stop):
                own, values = (
                    slice(group * LANES, (group + 1) * LANES),
                    np.zeros((len(planes), LANES, n_slots), np.float32),
                )
                classes, where = np.zeros((LANES, n_slots), np.uint8), positions[own].astype(np.int64)
                given = rows, recipe.top, where, levels[own], samples, self._plane_weights, kinds
                sides.expand(*given, side.codes[own], classes, values)
                members = classes == np.arange(1, 1 + n_bits, dtype=np.uint8)[:, None, None]
                words = np.packbits(members, axis=2, bitorder="little").view("<u8")
                side.counts[:, own] = np.bitwise_count(words).sum(axis=2)
                side.planes[:, group] = values.mT if is_calls else values
                if is_own:
                    side.bits[..., own] = words.transpose(2, 0, 1)
                else:
                    side.bits[group] = members.view(np.uint8).transpose(2, 0, 1)

        self._backend.spread(work, m // LANES, 1)
        return side if is_calls else side._replace(planes=side.planes.reshape(len(planes), m, n_slots))

    def sums(self, visitors: Side, own: Side, pairs: np.ndarray) -> np.ndarray:
        recipe, out = self.recipe, np.empty((len(pairs), self.recipe.refit_width))
        given = _bare(visitors), _bare(own), recipe.weights, recipe.n_traits, recipe.slots.edges
        self._backend.spread(lambda a, b: self._refit(*given, pairs[a:b], out[a:b]), len(pairs), 32)
        return out

    def _screen_part(
        self, visitors: Ready, own: Ready, part: Window, cuts: np.ndarray, head: np.ndarray, hits: np.ndarray
    ) -> None:
        both = [ready._replace(side=_bare(ready.side)) for ready in (visitors, own)]
        dense = None if self.recipe.coding.bits == 2 else dense_sums(self.recipe, visitors.side, own.side, part)
        for lanes in split_window(part, LANES, 1):
            columns = met_columns(visitors.turns, own.turns, lanes)
            given = visitors.side, own.side, lanes, columns
            sums, counts = call_sums(self.recipe, *given) if dense is None else (dense, counts_alone(*given))
            lane = (lanes.top // LANES - part.top // LANES) * LANES
            self._screen(*both, self._settings, sums, lane, counts, cuts, lanes, columns, head, hits)


def _bare(side: Side) -> Side:
    """Without its planes and bits, so that a kernel is compiled once for all their forms."""
    return side._replace(planes=None, bits=None)
