"""Runs the CPU kernels, each thread on its own stretch of markers."""

from functools import partial

import numpy as np

from ...genotypes import Coding
from ..base import STATE_TYPES, Backend, Contenders, Filters, Margins, State, Tally, Weights, pitch
from ..tiles import Recipe, Tiles
from . import gains, sums
from .table_tiles import CpuTableTiles
from .tiles import CpuTiles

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
        kernel, unit = (sums.call_moments, np.uint64) if coding.bits == 2 else (sums.dosage_moments, np.uint16)
        out = np.empty((3, len(genotypes)), np.int64)
        self.spread(partial(kernel, genotypes.view(unit), left_out.view(unit), out), len(genotypes), 256)
        return out

    def start(self, state: State, moments: np.ndarray, filters: Filters) -> Tally:
        return Tally(*gains.start(state, moments, filters).tolist())

    def weights(self, columns: np.ndarray, coding: Coding) -> Weights:
        k, n = columns.shape
        padded_n = pitch(coding, n) * 8 // coding.bits
        if coding.bits == 16 or k == 1:
            padded = np.zeros((k, padded_n))
            padded[:, :n] = columns
            return Weights(k, padded)
        by_sample = np.zeros((padded_n, k + -k % sums.LANES))
        by_sample[:n, :k] = columns.T
        return Weights(k, by_sample.reshape(padded_n, -1, sums.LANES))

    def sums(self, genotypes: np.ndarray, coding: Coding, weights: Weights, means: np.ndarray | None) -> np.ndarray:
        out = np.empty((weights.n_columns, len(genotypes)))
        means = _NO_MEANS if means is None else means
        if coding.bits == 16:
            work = partial(_dosage_sums, genotypes.view(np.uint16), weights.data, means, out)
        elif weights.n_columns == 1:
            work = partial(sums.one_call_sum, genotypes.view(np.uint64), weights.data[0], means, out)
        else:
            work = partial(sums.call_sums, genotypes.view(np.uint64), weights.data, means, out)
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
        return (CpuTableTiles if recipe.screen.is_of_tables else CpuTiles)(self, recipe)


def _dosage_sums(
    codes: np.ndarray, weights: np.ndarray, means: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    # One column is bound by the cache, so its tile is small. Several want enough rows for a matrix product.
    tile = np.empty((max(1, (1 << 15 if len(weights) == 1 else 1 << 19) // codes.shape[1]), codes.shape[1]))
    for first in range(start, stop, len(tile)):
        rows = tile[: stop - first]
        sums.impute_dosages(codes, means, first, rows)
        out[:, first : first + len(rows)] = np.dot(weights, rows.T)
