"""Runs the CPU kernels, each thread on its own stretch of markers.

The kernels for projected markers and for pairs are imported only by a run that uses them.
"""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from ...genotypes import DOSAGES, Coding
from ...projection import Projected
from ..base import HIT, STATE_TYPES, Backend, Contenders, Filters, Margins, State, Tally, Weights, pitch
from ..projected_squares import square_table
from ..tiles import Recipe, Tiles
from . import gains, sums

_NO_MEANS = np.empty(0)
_GRAIN = 1 << 14  # the fewest markers worth a thread, where each costs only a few operations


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
        if isinstance(coding, Projected):
            from . import projected

            real = np.empty((3, len(genotypes)))
            self.spread(partial(projected.moments, genotypes, coding.parents, left_out, real), len(genotypes), 4096)
            return real
        kernel, unit = (sums.call_moments, np.uint64) if coding.bits == 2 else (sums.dosage_moments, np.uint16)
        layers = np.atleast_2d(left_out).view(unit)
        out = np.empty((len(layers), 3, len(genotypes)), np.int64)
        for layer, own in zip(layers, out, strict=True):
            self.spread(partial(kernel, genotypes.view(unit), layer, own), len(genotypes), 256)
        return out[0] if len(out) == 1 else out.sum(axis=0)

    def start(self, state: State, moments: np.ndarray, filters: Filters) -> Tally:
        return Tally(
            *gains.start(state, moments if moments.dtype == float else gains.centred(moments), filters).tolist()
        )

    def weights(
        self, columns: np.ndarray, coding: Coding, offsets: np.ndarray | None = None, squared: bool = False
    ) -> Weights:
        k, n = columns.shape
        offsets = np.zeros(k, np.int64) if offsets is None else offsets
        if isinstance(coding, Projected):
            table = square_table(coding, columns, self.spread) if squared else coding.sum_table(columns, self.spread)
            return Weights(k, table, offsets, squared)
        padded_n = pitch(coding, n) * 8 // coding.bits
        if coding.bits == 16 or k == 1:
            padded = np.zeros((k, padded_n))
            padded[:, :n] = columns
            return Weights(k, padded, offsets, squared)
        by_sample = np.zeros((padded_n, k + -k % sums.LANES))
        by_sample[:n, :k] = columns.T
        return Weights(k, by_sample.reshape(padded_n, -1, sums.LANES), offsets, squared)

    def sums(self, genotypes: np.ndarray, coding: Coding, weights: Weights, means: np.ndarray | None) -> np.ndarray:
        out, offsets = np.empty((weights.n_columns, len(genotypes))), weights.offsets
        means = _NO_MEANS if means is None else means
        if isinstance(coding, Projected):
            from . import projected

            kernel = projected.squares if weights.squared else projected.sums
            work = partial(kernel, genotypes, coding.parents, weights.data, means, offsets, out)
        elif coding.bits == 16:
            work = partial(_dosage_sums, genotypes.view(np.uint16), weights.data, weights.squared, means, offsets, out)
        elif weights.n_columns == 1:
            work = partial(
                sums.one_call_sum, genotypes.view(np.uint64), weights.data[0], weights.squared, means[offsets[0] :], out
            )
        else:
            work = partial(
                sums.call_sums, genotypes.view(np.uint64), weights.data, weights.squared, means, offsets, out
            )
        self.spread(work, len(genotypes), 128)
        return out

    def advance(self, state: State, sums: np.ndarray, factors: np.ndarray) -> None:
        self.spread(partial(gains.advance, state, sums, factors), len(state.s), max(1, 8 * _GRAIN // len(sums)))

    def contenders(self, state: State, margins: Margins) -> Contenders:
        at_most = np.empty(len(state.s))
        parts: list[tuple[float, int]] = []
        self.spread(lambda *part: parts.append(gains.bounds(state, margins, at_most, *part)), len(at_most), _GRAIN)
        sure = max(least for least, _ in parts)
        positions = np.flatnonzero(at_most >= max(sure - margins.slack, 0.0))
        return Contenders(sure, positions, at_most[positions], sum(n_aliased for _, n_aliased in parts))

    def reasons(self, state: State, margins: Margins) -> np.ndarray:
        return gains.reasons(state, margins)

    def peaks(self, state: State, sums: np.ndarray, least: float, best: np.ndarray) -> None:
        parts = [best]
        self.spread(lambda *part: parts.append(gains.peaks(state, sums, least, *part)), len(state.s), _GRAIN // 8)
        best[:] = np.max(parts, axis=0)

    def sampled(self, state: State, sums: np.ndarray, least: float, first: int, stride: int) -> np.ndarray:
        css, s, c = state.css[first::stride], state.s[first::stride], sums[:, first::stride]
        return np.divide(c * c, s, out=np.full(c.shape, -1.0), where=(css > 0) & (s > least * css))

    def hits(self, state: State, sums: np.ndarray, least: float, cuts: np.ndarray) -> np.ndarray:
        columns, positions = np.nonzero(gains.hits(state, sums, least, cuts))
        values = sums[columns, positions], state.s[positions], state.mean[positions]
        return np.rec.fromarrays([columns, positions, *values], HIT).view(np.ndarray)

    def unpacked(
        self, genotypes: np.ndarray, coding: Coding, samples: np.ndarray, centres: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        out = np.empty((len(genotypes), len(samples)))
        self.spread(partial(sums.unpack, genotypes, coding.bits, samples, centres, scales, out), len(out), 64)
        return out

    def add_product(self, total: np.ndarray, left: np.ndarray, right: np.ndarray | None = None) -> None:
        from scipy.linalg import blas  # which takes a while, and has a BLAS of its own

        with threadpool_limits(self.threads, "blas"):  # which sees a C array as its transpose
            if right is None:
                blas.dsyrk(1.0, left.T, 1.0, total.T, overwrite_c=True)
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
        work = partial(gains.check, state, np.empty((0, 0)) if sums is None else sums, effects, n_kept, cuts, margins)
        firsts = [int(beaten[0])]
        self.spread(lambda *part: firsts.append(work(*part)), len(state.s), max(1, _GRAIN // (1 + len(effects))))
        beaten[0] = min(firsts)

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
    codes: np.ndarray,
    weights: np.ndarray,
    squared: bool,
    means: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    # One column is bound by the cache, so its tile is small. Several want enough rows for a matrix product.
    tile = np.empty((max(1, (1 << 15 if len(weights) == 1 else 1 << 19) // codes.shape[1]), codes.shape[1]))
    is_shared = not len(means) or (offsets == offsets[0]).all()
    for first in range(start, stop, len(tile)):
        rows = tile[: stop - first]
        own = slice(first, first + len(rows))
        sums.impute_dosages(codes, means[offsets[0] :] if is_shared else _NO_MEANS, first, rows)
        if squared:
            np.square(rows, out=rows)
        out[:, own] = np.dot(weights, rows.T)
        if not is_shared:
            np.equal(codes[own], DOSAGES.missing, out=rows)
            fills = means[offsets[:, None] + np.arange(own.start, own.stop)]
            out[:, own] += np.dot(weights, rows.T) * (fills**2 if squared else fills)
