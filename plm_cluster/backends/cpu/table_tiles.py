"""Runs the screens of cases and controls, from bit planes and vector popcounts."""

from functools import partial

import numpy as np

from ..base import Backend
from ..tiles import Recipe, Side, Window, padded
from .jit import BIT_LANES, kernel, popcount
from .screen import Ready, met_columns
from .screen_tables import screen_tables
from .threaded_tiles import ThreadedTiles, aligned


class CpuTableTiles(ThreadedTiles):
    """A side's bits are groups of BIT_LANES markers x words x bit planes x lanes.

    Its counts are traits x (cases, controls) x bit planes x markers.
    """

    def __init__(self, backend: Backend, recipe: Recipe) -> None:
        super().__init__(backend, recipe)
        self._word_edges = recipe.slots.edges // 64  # where each group of samples begins, in words of bits
        self._sizes = self._by_trait(recipe.slots.sizes)

    def side(self, genotypes: np.ndarray, positions: np.ndarray, levels: np.ndarray, is_owned: bool) -> Side:
        slots = self.recipe.slots
        n_bit_planes = self.recipe.bit_planes
        n_markers = padded(len(positions))
        bits = aligned((n_markers // BIT_LANES, len(slots.samples) // 64, n_bit_planes, BIT_LANES), np.uint64)
        self._backend.spread(partial(_bit_planes, genotypes, positions, slots.samples, bits), len(bits), 8)
        counts = np.add.reduceat(np.bitwise_count(bits), self._word_edges[:-1], axis=1, dtype=np.int32)
        by_group = counts.transpose(1, 2, 0, 3).reshape(len(slots.sizes), n_bit_planes, n_markers)
        return Side(levels=None, codes=None, planes=None, bits=bits, counts=self._by_trait(by_group))

    def sums(self, visitors: Side, owned: Side, pairs: np.ndarray) -> np.ndarray:
        tables = np.empty((len(pairs), 2, 3, 3), np.int32)
        work = partial(_tables, visitors.bits, owned.bits, self._word_edges, self._sizes, pairs, tables)
        self._backend.spread(work, len(pairs), 512)
        return tables.reshape(len(pairs), 18)

    def _screen_part(
        self, visitors: Ready, owned: Ready, part: Window, cuts: np.ndarray, head: np.ndarray, hits: np.ndarray
    ) -> None:
        columns = met_columns(visitors.turns, owned.turns, part)
        samples = self._word_edges, self._sizes, self._grade_sums(visitors.side, owned.side, part, columns)
        screen_tables(_bare(visitors), _bare(owned), self._settings, *samples, cuts, part, columns, head, hits)

    def _grade_sums(self, visitors: Side, owned: Side, part: Window, columns: np.ndarray) -> np.ndarray:
        """As `screen_tables` takes them."""
        return np.empty((0, 0, 0, 0))

    def _by_trait(self, by_group: np.ndarray) -> np.ndarray:
        """Turn counts whose first axis is the groups of samples into traits x (cases, controls).

        The first trait counts everyone, and each of the others counts all but one fold.
        """
        by_fold = by_group.reshape(2, -1, *by_group.shape[1:]).swapaxes(0, 1)
        everyone = by_fold.sum(axis=0, keepdims=True)
        by_trait = np.concatenate([everyone, everyone - by_fold])
        return by_trait[: self.recipe.n_traits].astype(float, order="C")


def _bare(ready: Ready) -> Ready:
    """A side with only its bits and counts, so that the screen is compiled once, with grades or without."""
    return ready._replace(side=ready.side._replace(levels=None, codes=None, planes=None))


@kernel
def _bit_planes(
    rows: np.ndarray, positions: np.ndarray, samples: np.ndarray, bits: np.ndarray, start: int, stop: int
) -> None:
    """For the groups of markers `start..stop`: a bit for each slot with one copy, two copies, and a missing call."""
    for marker in range(start * BIT_LANES, stop * BIT_LANES):
        row = rows[positions[min(marker, len(positions) - 1)]]
        for word in range(bits.shape[1]):
            low = high = np.uint64(0)
            for bit in range(64):
                sample = samples[np.uint64(64 * word + bit)]
                call = np.uint64(row[np.uint32(max(sample, 0) >> 2)] >> 2 * (sample & 3) & 3 * (sample >= 0))
                low |= (call & np.uint64(1)) << np.uint64(bit)
                high |= call >> np.uint64(1) << np.uint64(bit)
            planes = low & ~high, high & ~low, low & high
            for p in range(bits.shape[2]):
                bits[marker // BIT_LANES, word, p, marker % BIT_LANES] = planes[p]


@kernel
def _tables(
    a: np.ndarray,
    b: np.ndarray,
    edges: np.ndarray,
    sizes: np.ndarray,
    pairs: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """The cases' and the controls' 3 x 3 counts for the pairs `start..stop`, from the bits of the two sides."""
    n_folds = len(edges) // 2
    none = np.uint64(0)
    for hit in range(start, stop):
        i = pairs[hit, 0]
        j = pairs[hit, 1]
        trait = pairs[hit, 2]
        x = a[i // BIT_LANES, :, :, i % BIT_LANES]
        y = b[j // BIT_LANES, :, :, j % BIT_LANES]
        for status in range(2):
            n00, n01, n02, n10, n11, n12, n20, n21, n22 = int(sizes[trait, status]), 0, 0, 0, 0, 0, 0, 0, 0
            for group in range(status * n_folds, (status + 1) * n_folds):
                for word in range(edges[group], edges[group + 1] * (group % n_folds != trait - 1)):
                    x1, x2, x3 = x[word, 0], x[word, 1], x[word, 2] if x.shape[1] > 2 else none
                    y1, y2, y3 = y[word, 0], y[word, 1], y[word, 2] if x.shape[1] > 2 else none
                    x0 = ~(x1 | x2 | x3)
                    y0 = ~(y1 | y2 | y3)
                    n00, n01, n02 = n00 - popcount(~(x0 & y0)), n01 + popcount(x0 & y1), n02 + popcount(x0 & y2)
                    n10, n11, n12 = n10 + popcount(x1 & y0), n11 + popcount(x1 & y1), n12 + popcount(x1 & y2)
                    n20, n21, n22 = n20 + popcount(x2 & y0), n21 + popcount(x2 & y1), n22 + popcount(x2 & y2)
            for c, count in enumerate((n00, n01, n02, n10, n11, n12, n20, n21, n22)):
                out[hit, status, c // 3, c % 3] = count
