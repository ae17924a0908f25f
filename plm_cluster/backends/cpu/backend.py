"""Runs the CPU kernels, each thread on its own stretch of markers.

The kernels for projected markers and for pairs are imported only by a run that uses them.
"""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from ...genotypes import DOSAGES, Coding
from ...projection import Projected
from ..base import HIT, STATE_TYPES, Backend, Contenders, Filters, FilterTally, Margins, State, Weights, pitch
from ..projected_squares import square_table
from ..tiles import Recipe, Tiles
from . import gains, sums

_NO_MEANS = np.empty(0)
_GRAIN = 1 << 14  # the fewest markers that are worth a thread, where each costs only a few operations


class CpuBackend(Backend):
    mode = "cpu"

    def to_backend(self, array: np.ndarray) -> np.ndarray:
        return array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def new_state(self, n_markers: int) -> State:
        return State(*(np.empty(n_markers, kind) for kind in STATE_TYPES))

    def allocate(self, n_markers: int, row_pitch: int) -> np.ndarray:
        return np.zeros((n_markers, row_pitch), np.uint8)

    def put(self, rows: np.ndarray, out: np.ndarray) -> None:
        out[:, : rows.shape[1]] = rows

    def rows(self, genotypes: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return genotypes[positions]

    def moments(self, genotypes: np.ndarray, coding: Coding, left_out: np.ndarray) -> np.ndarray:
        n_markers = len(genotypes)
        if isinstance(coding, Projected):
            from . import projected

            out = np.empty((3, n_markers))
            self.spread(partial(projected.moments, genotypes, coding.parents, left_out, out), n_markers, 4096)
            return out
        kernel = sums.call_moments if coding.bits == 2 else sums.dosage_moments
        word = np.uint64 if coding.bits == 2 else np.uint16
        layers = np.atleast_2d(left_out).view(word)
        by_layer = np.empty((len(layers), 3, n_markers), np.int64)
        for layer, of_layer in zip(layers, by_layer, strict=True):
            self.spread(partial(kernel, genotypes.view(word), layer, of_layer), n_markers, 256)
        return by_layer[0] if len(layers) == 1 else by_layer.sum(axis=0)

    def start(self, state: State, moments: np.ndarray, filters: Filters) -> FilterTally:
        if moments.dtype != float:
            moments = gains.centred(moments)
        return FilterTally(*gains.start(state, moments, filters).tolist())

    def weights(
        self, columns: np.ndarray, coding: Coding, offsets: np.ndarray | None = None, squared: bool = False
    ) -> Weights:
        n_columns, n_samples = columns.shape
        if offsets is None:
            offsets = np.zeros(n_columns, np.int64)
        if isinstance(coding, Projected):
            table = square_table(coding, columns, self.spread) if squared else coding.sum_table(columns, self.spread)
            return Weights(n_columns, table, offsets, squared)
        padded_samples = pitch(coding, n_samples) * 8 // coding.bits
        if coding.bits == 16 or n_columns == 1:
            by_column = np.zeros((n_columns, padded_samples))
            by_column[:, :n_samples] = columns
            return Weights(n_columns, by_column, offsets, squared)
        # For calls, the columns are the lanes of vectors: samples x groups x LANES.
        by_sample = np.zeros((padded_samples, n_columns + -n_columns % sums.LANES))
        by_sample[:n_samples, :n_columns] = columns.T
        return Weights(n_columns, by_sample.reshape(padded_samples, -1, sums.LANES), offsets, squared)

    def sums(self, genotypes: np.ndarray, coding: Coding, weights: Weights, means: np.ndarray | None) -> np.ndarray:
        out = np.empty((weights.n_columns, len(genotypes)))
        if means is None:
            means = _NO_MEANS
        if isinstance(coding, Projected):
            from . import projected

            kernel = projected.squares if weights.squared else projected.sums
            work = partial(kernel, genotypes, coding.parents, weights.data, means, weights.offsets, out)
        elif coding.bits == 16:
            work = partial(_dosage_sums, genotypes.view(np.uint16), weights, means, out)
        elif weights.n_columns == 1:
            words = genotypes.view(np.uint64)
            work = partial(sums.one_call_sum, words, weights.data[0], weights.squared, means[weights.offsets[0] :], out)
        else:
            words = genotypes.view(np.uint64)
            work = partial(sums.call_sums, words, weights.data, weights.squared, means, weights.offsets, out)
        self.spread(work, len(genotypes), 128)
        return out

    def advance(self, state: State, sums: np.ndarray, factors: np.ndarray) -> None:
        grain = max(1, 8 * _GRAIN // len(sums))
        self.spread(partial(gains.advance, state, sums, factors), len(state.s), grain)

    def contenders(self, state: State, margins: Margins) -> Contenders:
        at_most = np.empty(len(state.s))
        by_thread: list[tuple[float, int]] = []

        def bound(start: int, stop: int) -> None:
            by_thread.append(gains.bounds(state, margins, at_most, start, stop))

        self.spread(bound, len(at_most), _GRAIN)
        sure_gains, aliased_counts = zip(*by_thread, strict=True)
        sure = max(sure_gains)
        positions = np.flatnonzero(at_most >= max(sure - margins.slack, 0.0))
        return Contenders(sure, positions, at_most[positions], sum(aliased_counts))

    def reasons(self, state: State, margins: Margins) -> np.ndarray:
        return gains.reasons(state, margins)

    def peaks(self, state: State, sums: np.ndarray, least: float, best: np.ndarray) -> None:
        by_thread = []

        def find(start: int, stop: int) -> None:
            by_thread.append(gains.peaks(state, sums, least, start, stop))

        self.spread(find, len(state.s), _GRAIN // 8)
        best[:] = np.max([best, *by_thread], axis=0)

    def sampled(self, state: State, sums: np.ndarray, least: float, first: int, stride: int) -> np.ndarray:
        css = state.css[first::stride]
        s = state.s[first::stride]
        c = sums[:, first::stride]
        is_precise = (css > 0) & (s > least * css)
        return np.divide(c * c, s, out=np.full(c.shape, -1.0), where=is_precise)

    def hits(self, state: State, sums: np.ndarray, least: float, cuts: np.ndarray) -> np.ndarray:
        columns, positions = np.nonzero(gains.hits(state, sums, least, cuts))
        fields = [columns, positions, sums[columns, positions], state.s[positions], state.mean[positions]]
        return np.rec.fromarrays(fields, HIT).view(np.ndarray)

    def unpacked(
        self, genotypes: np.ndarray, coding: Coding, samples: np.ndarray, centres: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        out = np.empty((len(genotypes), len(samples)))
        self.spread(partial(sums.unpack, genotypes, coding.bits, samples, centres, scales, out), len(out), 64)
        return out

    def add_product(self, total: np.ndarray, left: np.ndarray, right: np.ndarray | None = None) -> None:
        from scipy.linalg import blas  # this takes a while, and loads a BLAS whose threads must be limited below

        with threadpool_limits(self.threads, "blas"):
            if right is None:
                blas.dsyrk(1.0, left.T, 1.0, total.T, overwrite_c=True)  # BLAS sees a C array as its transpose
            else:
                total += left.T @ right

    def check(
        self,
        state: State,
        sums: np.ndarray | None,
        effects: np.ndarray,
        n_kept: int,
        cuts: np.ndarray,
        margins: Margins,
        beaten: np.ndarray,
    ) -> None:
        if sums is None:
            sums = np.empty((0, 0))
        by_thread = []

        def try_steps(start: int, stop: int) -> None:
            by_thread.append(gains.check(state, sums, effects, n_kept, cuts, margins, start, stop))

        self.spread(try_steps, len(state.s), max(1, _GRAIN // (1 + len(effects))))
        beaten[0] = min(int(beaten[0]), *by_thread)

    def window_best(self, rivalry: np.ndarray, n_windows: int, interleaved: bool) -> tuple[np.ndarray, np.ndarray]:
        positions = gains.window_best(rivalry, n_windows, interleaved)
        return positions, rivalry[positions]

    def above(self, rivalry: np.ndarray, cut: float, most: int) -> np.ndarray:
        return np.flatnonzero(rivalry > np.float64(cut))[:most]

    def mark(self, rivalry: np.ndarray, positions: np.ndarray) -> None:
        rivalry[positions] = -1

    def tiles(self, recipe: Recipe) -> Tiles:
        if recipe.screen.is_of_tables:
            from .table_tiles import CpuTableTiles

            return CpuTableTiles(self, recipe)
        from .tiles import CpuTiles

        return CpuTiles(self, recipe)


def _dosage_sums(
    codes: np.ndarray, weights: Weights, means: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """The sums of the markers `start..stop`, by BLAS on a few unpacked rows at a time.

    If all the columns have the same means, those are put in as the rows are unpacked. Otherwise a missing call is
    unpacked as 0, and a second product adds up each column's weights at the missing calls.
    """
    offsets = weights.offsets
    n_samples = codes.shape[1]
    # One column is bound by the cache, so its tile is small. Several columns want enough rows for a matrix product.
    tile_values = 1 << 15 if weights.n_columns == 1 else 1 << 19
    tile = np.empty((max(1, tile_values // n_samples), n_samples))
    shares_means = not len(means) or (offsets == offsets[0]).all()
    shared_means = means[offsets[0] :] if shares_means else _NO_MEANS
    for first in range(start, stop, len(tile)):
        rows = tile[: stop - first]
        last = first + len(rows)
        sums.impute_dosages(codes, shared_means, first, rows)
        if weights.squared:
            np.square(rows, out=rows)
        out[:, first:last] = np.dot(weights.data, rows.T)
        if not shares_means:
            fills = means[offsets[:, None] + np.arange(first, last)]
            if weights.squared:
                fills **= 2
            np.equal(codes[first:last], DOSAGES.missing, out=rows)
            out[:, first:last] += np.dot(weights.data, rows.T) * fills
