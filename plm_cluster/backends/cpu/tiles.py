"""Runs the screens that need products of planes: the linear one, and those of genotype classes."""

import numpy as np

from ..base import Backend
from ..tiles import WEIGHT_SCALE, Plane, Recipe, Screen, Side, Window, padded
from . import sides
from .class_sums import LANES
from .products import call_sums, counts_alone, dense_sums
from .screen import Ready, met_columns
from .threaded_tiles import ThreadedTiles, aligned, split_window

_DENSE_ROWS = 4 * LANES  # fewer rows keep BLAS from its speed


class CpuTiles(ThreadedTiles):
    """The visitors are the lanes of vectors, in groups of LANES. That decides the shapes in a `Side`:

    - the planes of calls are planes x groups x slots x lanes, and the owned side has none;
    - the planes of dosages are planes x markers x slots, for BLAS;
    - the visitors' bits are bytes, as groups x slots x bit planes x lanes;
    - the owned markers' bits are packed, as words x bit planes x markers.
    """

    def __init__(self, backend: Backend, recipe: Recipe) -> None:
        super().__init__(backend, recipe)
        self._is_calls = recipe.coding.bits == 2
        self._plane_weights = (recipe.weights * WEIGHT_SCALE).astype(np.float32)
        self._part_rows = LANES if self._is_calls else _DENSE_ROWS
        if recipe.screen == Screen.LINEAR:
            from .screen_linear import screen_linear

            self._screen = screen_linear
            self._refit = sides.product_sums
        else:
            from .screen_classes import screen_classes

            self._screen = screen_classes
            self._refit = sides.cell_sums

    def side(self, genotypes: np.ndarray, positions: np.ndarray, levels: np.ndarray, is_owned: bool) -> Side:
        recipe = self.recipe
        samples = recipe.slots.samples
        n_markers = padded(len(positions))
        kinds = np.array(self._planes(is_owned), np.int64).reshape(-1, 2)
        side = self._empty_side(levels, n_markers, len(kinds), is_owned)
        rows = genotypes if self._is_calls else genotypes.view(np.uint16)
        class_of_bit_plane = np.arange(1, 1 + recipe.bit_planes, dtype=np.uint8)

        def expand_groups(start: int, stop: int) -> None:
            for group in range(start, stop):
                lanes = slice(group * LANES, (group + 1) * LANES)
                values = np.zeros((len(kinds), LANES, len(samples)), np.float32)
                classes = np.zeros((LANES, len(samples)), np.uint8)
                markers = rows, recipe.top, positions[lanes].astype(np.int64), levels[lanes]
                sides.expand(*markers, samples, self._plane_weights, kinds, side.codes[lanes], classes, values)
                side.planes[:, group] = values.mT if self._is_calls else values

                flags = classes == class_of_bit_plane[:, None, None]  # bit planes x lanes x slots
                words = np.packbits(flags, axis=2, bitorder="little").view("<u8")
                side.counts[:, lanes] = np.bitwise_count(words).sum(axis=2)
                if is_owned:
                    side.bits[..., lanes] = words.transpose(2, 0, 1)
                else:
                    side.bits[group] = flags.view(np.uint8).transpose(2, 0, 1)

        self._backend.spread(expand_groups, n_markers // LANES, 1)
        if self._is_calls:
            return side
        return side._replace(planes=side.planes.reshape(len(kinds), n_markers, len(samples)))

    def sums(self, visitors: Side, owned: Side, pairs: np.ndarray) -> np.ndarray:
        recipe = self.recipe
        out = np.empty((len(pairs), recipe.refit_width))
        inputs = _bare(visitors), _bare(owned), recipe.weights, recipe.n_traits, recipe.slots.edges

        def refit(start: int, stop: int) -> None:
            self._refit(*inputs, pairs[start:stop], out[start:stop])

        self._backend.spread(refit, len(pairs), 32)
        return out

    def _planes(self, is_owned: bool) -> tuple[Plane, ...]:
        if not is_owned:
            return self.recipe.visitor_planes
        return () if self._is_calls else self.recipe.owned_planes

    def _empty_side(self, levels: np.ndarray, n_markers: int, n_planes: int, is_owned: bool) -> Side:
        n_slots = len(self.recipe.slots.samples)
        n_bit_planes = self.recipe.bit_planes
        n_groups = n_markers // LANES
        group_shape = (n_slots, LANES) if self._is_calls else (LANES, n_slots)
        bits: np.ndarray
        if is_owned:
            bits = np.zeros((n_slots // 64, n_bit_planes, n_markers), np.uint64)
        else:
            bits = aligned((n_groups, n_slots, n_bit_planes, LANES), np.uint8)
        return Side(
            levels=levels,
            codes=np.zeros((n_markers, n_slots), np.uint16),
            planes=aligned((n_planes, n_groups, *group_shape), np.float32),
            bits=bits,
            counts=np.empty((n_bit_planes, n_markers), np.float32),
        )

    def _screen_part(
        self, visitors: Ready, owned: Ready, part: Window, cuts: np.ndarray, head: np.ndarray, hits: np.ndarray
    ) -> None:
        bare_sides = visitors._replace(side=_bare(visitors.side)), owned._replace(side=_bare(owned.side))
        if not self._is_calls:
            sums = dense_sums(self.recipe, visitors.side, owned.side, part)
        for group in split_window(part, LANES, 1):
            columns = met_columns(visitors.turns, owned.turns, group)
            if self._is_calls:
                sums, counts = call_sums(self.recipe, visitors.side, owned.side, group, columns)
            else:
                counts = counts_alone(visitors.side, owned.side, group, columns)
            first_lane = (group.top // LANES - part.top // LANES) * LANES
            self._screen(*bare_sides, self._settings, sums, first_lane, counts, cuts, group, columns, head, hits)


def _bare(side: Side) -> Side:
    """A side without its planes and bits, so that a kernel is compiled once for all their shapes."""
    return side._replace(planes=None, bits=None)
