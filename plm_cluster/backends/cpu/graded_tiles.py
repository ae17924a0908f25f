"""Runs the screens of cases and controls whose samples differ in their chances of being a case."""

from functools import partial

import numpy as np

from ..base import Backend
from ..tiles import SEGMENT, TOP_GRADE, Recipe, Side, Window
from .class_sums import LANES, class_sums
from .jit import BIT_LANES, kernel, popcount
from .table_tiles import CpuTableTiles
from .threaded_tiles import aligned

_N_DIGITS = TOP_GRADE.bit_length()


class CpuGradedTiles(CpuTableTiles):
    """Each visitor's grades in each of its bit planes are added up within the classes of each owned marker.

    - A side's counts have a third status, which is the sum of the grades.
    - The visitors' planes are their members' grades, as groups x bit planes x slots x lanes.
    - The owned markers' planes are bits, as words x bit planes x markers. Adding takes time for each member, so the
      plane of a marker's commonest call holds the samples with no copy instead. Its `levels` is that call.
    """

    def __init__(self, backend: Backend, recipe: Recipe) -> None:
        super().__init__(backend, recipe)
        assert recipe.chances.grades is not None
        self._grades = recipe.chances.grades
        self._sizes = np.append(self._sizes, [[self._grades.sum()]], axis=1)
        self._in_samples = _words(recipe.slots.samples >= 0)
        digits = self._grades >> np.arange(_N_DIGITS)[:, None] & 1
        self._digits = _words(digits).T.copy()  # words x the binary digits of the grades

    def side(self, genotypes: np.ndarray, positions: np.ndarray, levels: np.ndarray, is_owned: bool) -> Side:
        side = super().side(genotypes, positions, levels, is_owned)
        n_groups, n_words, n_planes, _ = side.bits.shape
        words = side.bits.transpose(1, 2, 0, 3).copy().reshape(n_words, n_planes, n_groups * BIT_LANES)
        grade_sums = sum(
            np.bitwise_count(words & digit[:, None, None]).sum(axis=0, dtype=np.int64) << place
            for place, digit in enumerate(self._digits.T)
        )
        graded = side._replace(counts=np.concatenate([side.counts, np.array([[grade_sums]])], axis=1))
        if not is_owned:
            planes = aligned((words.shape[2] // LANES, n_planes, len(self._grades), LANES), np.float32)
            self._backend.spread(partial(_graded_planes, words, self._grades, planes), len(planes), 1)
            return graded._replace(planes=planes)

        no_copy = self._in_samples[:, None] & ~np.bitwise_or.reduce(words, axis=1)
        n_with_call = np.bitwise_count([no_copy, words[:, 0], words[:, 1]]).sum(axis=1)
        commonest = n_with_call.argmax(axis=0)
        is_replaced = np.arange(1, 1 + n_planes)[:, None] == commonest
        return graded._replace(
            levels=commonest, planes=np.ascontiguousarray(np.where(is_replaced, no_copy[:, None], words))
        )

    def sums(self, visitors: Side, owned: Side, pairs: np.ndarray) -> np.ndarray:
        grade_sums = np.zeros((len(pairs), 9), np.int32)
        work = partial(_cell_grades, visitors.bits, owned.bits, self._digits, pairs, grade_sums)
        self._backend.spread(work, len(pairs), 128)
        return np.hstack([super().sums(visitors, owned, pairs), grade_sums])

    def _grade_sums(self, visitors: Side, owned: Side, part: Window, columns: np.ndarray) -> np.ndarray:
        """A segment's sums are whole numbers under 2²⁴, and so exact in float32."""
        group = part.top // LANES
        n_planes = self.recipe.bit_planes
        n_slots = len(self._grades)
        no_flags = np.empty((0, 0, LANES), np.uint8)
        sums = np.zeros((n_planes, part.right - part.left, n_planes, LANES))
        for of_plane, grades in zip(sums, visitors.planes[group], strict=True):
            for start in range(0, n_slots, SEGMENT):
                segment = start, min(start + SEGMENT, n_slots)
                of_plane += class_sums(grades, no_flags, owned.planes, segment, columns, part)[0]

        commonest = owned.levels[part.left : part.right]
        replaced = np.flatnonzero(commonest)
        in_all_classes = visitors.counts[0, 2, :, None, group * LANES : (group + 1) * LANES]
        sums[:, replaced, commonest[replaced] - 1] = in_all_classes - sums[:, replaced].sum(axis=2)
        return sums


def _words(flags: np.ndarray) -> np.ndarray:
    """Flags over the slots, which are the last axis, as words of bits."""
    return np.packbits(flags, axis=-1, bitorder="little").view("<u8")


@kernel
def _graded_planes(words: np.ndarray, grades: np.ndarray, planes: np.ndarray, start: int, stop: int) -> None:
    """Fill the visitors' planes of the groups `start..stop`, from their bits as words x bit planes x markers."""
    for group in range(start, stop):
        for p in range(words.shape[1]):
            for slot in range(len(grades)):
                of_lanes = words[slot // 64, p, group * LANES :]
                for v in range(LANES):
                    is_member = of_lanes[v] >> np.uint64(slot % 64) & np.uint64(1)
                    planes[group, p, slot, v] = grades[slot] if is_member else 0


@kernel
def _cell_grades(
    a: np.ndarray, b: np.ndarray, digits: np.ndarray, pairs: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """Add up the grades in each cell of the pairs `start..stop`, from the bits of the two sides."""
    for hit in range(start, stop):
        i = pairs[hit, 0]
        j = pairs[hit, 1]
        for word in range(len(digits)):
            rows = _by_copies(a[i // BIT_LANES, word, :, i % BIT_LANES])
            columns = _by_copies(b[j // BIT_LANES, word, :, j % BIT_LANES])
            for cell in range(9):
                members = rows[cell // 3] & columns[cell % 3]
                total = 0
                for place in range(_N_DIGITS):
                    total += popcount(members & digits[word, place]) << place
                out[hit, cell] += total


@kernel(inline=True)
def _by_copies(planes: np.ndarray) -> tuple[int, int, int]:
    """From one word of each bit plane, the slots with no copy or no sample, with one copy, and with two."""
    missing = planes[2] if len(planes) > 2 else np.uint64(0)
    return ~(planes[0] | planes[1] | missing), planes[0], planes[1]
