"""Runs the CPU kernels, each thread on its own stretch of markers.

The kernels for projected markers and for pairs are imported only by a run that uses them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from ...genotypes import DOSAGES, Coding
from ...projection import Projected
from ...stats.algebra import Inverse
from ...threads import blas_threads
from ..base import (
    HIT,
    SHORT_BITS,
    STATE_TYPES,
    TRAIL_HEAD,
    Backend,
    Contenders,
    Filters,
    FilterTally,
    GuessedSteps,
    Margins,
    State,
    Trail,
    Weights,
    pitch,
)
from ..projected_squares import square_table
from ..tiles import Recipe, Tiles
from . import cumulants, gains, sums

_NO_MEANS = np.empty(0)
_GRAIN = 1 << 14  # the fewest markers that are worth a thread, where each costs only a few operations
_PRODUCT_GRAIN = 256  # the fewest columns of a matrix product that are worth a thread


class CpuBackend(Backend):
    mode = "cpu"
    short_columns = len(sums.SHORT)

    def new_state(self, n_markers: int) -> State:
        return State(*(np.empty(n_markers, kind) for kind in STATE_TYPES))

    def allocate(self, n_markers: int, row_pitch: int) -> np.ndarray:
        return np.zeros((n_markers, row_pitch), np.uint8)

    def put(self, rows: np.ndarray, out: np.ndarray) -> None:
        out[:, : rows.shape[1]] = rows

    def add_copies(self, columns: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
        sums.add_copies(np.ascontiguousarray(columns), edges, out)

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

    def flags_of_calls(self, genotypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from . import transposed

        words = genotypes.view(np.uint64).reshape(-1)
        flags = np.empty((2, len(words)), np.uint64)
        self.spread(partial(transposed.flag_calls, words, *flags), len(words), 8 * _GRAIN)
        heterozygous, missing = flags.view(np.uint8).reshape(2, *genotypes.shape)
        return heterozygous, missing

    def start(self, state: State, moments: np.ndarray, filters: Filters) -> FilterTally:
        if moments.dtype != float:
            moments = gains.centred(moments)
        return FilterTally(*gains.start(state, moments, filters).tolist())

    def weights(
        self,
        columns: np.ndarray,
        coding: Coding,
        offsets: np.ndarray | None = None,
        squared: bool = False,
        short: bool = False,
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
        # For calls, the columns are the lanes of vectors.
        is_short = short and not squared
        lanes = sums.SHORT if is_short else sums.WIDE
        by_sample = np.zeros((padded_samples, n_columns + -n_columns % len(lanes)))
        by_sample[:n_samples, :n_columns] = columns.T
        units = np.ones(by_sample.shape[1])
        in_units = by_sample
        if is_short:
            _, exponents = np.frexp(np.abs(columns).max(axis=1))
            units[:n_columns] = np.ldexp(1.0, exponents - SHORT_BITS)
            in_units = (by_sample / units).astype(np.int32)
        in_lanes = in_units.reshape(padded_samples, -1, len(lanes))
        return Weights(n_columns, (by_sample, in_lanes, lanes, units), offsets, squared, is_short)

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
            work = partial(sums.call_sums, words, *weights.data, weights.squared, means, weights.offsets, out)
        self.spread(work, len(genotypes), 128)
        return out

    def add_transposed(
        self,
        total: np.ndarray,
        genotypes: np.ndarray,
        coding: Coding,
        factors: np.ndarray,
        scales: np.ndarray,
        means: np.ndarray | None,
        may_round: bool = False,
    ) -> None:
        from . import transposed

        n_samples = total.shape[1]
        scaled = factors * scales
        if coding.bits == 16:
            self.spread(
                partial(transposed.add_dosages, genotypes.view(np.uint16), scaled, means, total), n_samples, 256
            )
            return
        work = partial(transposed.add_calls, genotypes.view(np.uint64), *transposed.in_lanes(scaled, means), total)
        self.spread(work, -(-n_samples // transposed.IN_WORD), 16)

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
        columns, positions = np.divmod(np.flatnonzero(gains.hits(state, sums, least, cuts)), sums.shape[1])
        fields = [columns, positions, sums[columns, positions], state.s[positions], state.mean[positions]]
        return np.rec.fromarrays(fields, HIT).view(np.ndarray)

    def unpacked(
        self, genotypes: np.ndarray, coding: Coding, samples: np.ndarray, centres: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        out = np.empty((len(genotypes), len(samples)))
        self.spread(partial(sums.unpack, genotypes, coding.bits, samples, centres, scales, out), len(out), 64)
        return out

    def matrix_product(
        self, left: np.ndarray, right: np.ndarray, turns_left: bool = False, turns_right: bool = False
    ) -> np.ndarray:
        left = left.T if turns_left else left
        right = right.T if turns_right else right
        out = np.empty((len(left), right.shape[1]))

        def fill(start: int, stop: int) -> None:
            np.matmul(left, right[:, start:stop], out=out[:, start:stop])

        self.spread(fill, out.shape[1], _PRODUCT_GRAIN)
        return out

    def tabled_cumulants(
        self, rows: np.ndarray, tests: np.ndarray, tilts: np.ndarray, pieces: np.ndarray, knee: float
    ) -> np.ndarray:
        out = np.empty((len(tests), 3))
        work = partial(cumulants.tabled, rows, tests, tilts, pieces, knee, out)
        self.spread(work, len(tests), _GRAIN // rows.shape[1] + 1)
        return out

    def status_cumulants(self, rows: np.ndarray, tests: np.ndarray, tilts: np.ndarray, mu: np.ndarray) -> np.ndarray:
        out = np.empty((len(tests), 3))
        self.spread(partial(cumulants.of_status, rows, tests, tilts, mu, out), len(tests), _GRAIN // rows.shape[1] + 1)
        return out

    def eigenvectors(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with self._factoring(matrix):
            return super().eigenvectors(matrix)

    def leading_eigenvectors(self, matrix: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        import scipy.linalg  # noqa: F401, since the threads of its BLAS can be set only once that is loaded

        with self._factoring(matrix):
            return super().leading_eigenvectors(matrix, most)

    def banded(self, matrix: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from .band import banded  # which loads a BLAS whose threads must be limited below

        with self._factoring(matrix):
            return banded(matrix, rows)

    def inverse_with_identity(self, matrix: np.ndarray) -> tuple[np.ndarray, float]:
        import scipy.linalg  # noqa: F401

        with self._factoring(matrix):
            return super().inverse_with_identity(matrix)

    def inverse(self, matrix: np.ndarray, ratio: float) -> Inverse:
        from .inverse import TriangularInverse

        return TriangularInverse(matrix, ratio, self._factoring_threads(matrix))

    def _factoring(self, matrix: np.ndarray) -> AbstractContextManager[object]:
        return blas_threads(self._factoring_threads(matrix))

    def _factoring_threads(self, matrix: np.ndarray) -> int:
        """LAPACK's threads wait for each other at every panel, which makes many of them slow for a small matrix."""
        return max(1, min(self.threads, len(matrix) // _PRODUCT_GRAIN))

    def add_product(self, total: np.ndarray, left: np.ndarray, right: np.ndarray | None = None) -> None:
        from scipy.linalg import blas  # this takes a while, and loads a BLAS whose threads must be limited below

        with blas_threads(self.threads):
            if right is None:
                blas.dsyrk(1.0, left.T, 1.0, total.T, overwrite_c=True)  # BLAS sees a C array as its transpose
            else:
                blas.dgemm(1.0, right.T, left.T, 1.0, total.T, trans_b=True, overwrite_c=True)

    def add_product_of_calls(
        self, total: np.ndarray, genotypes: np.ndarray, coding: Coding, samples: np.ndarray
    ) -> None:
        from .call_products import IN_FLAGS, IN_WORD, add_products, flag_by_sample

        words = genotypes.view(np.uint64)
        n_rows = -(-len(words) // IN_FLAGS)
        flags = np.zeros((2, n_rows, IN_WORD * words.shape[1]), np.uint64)
        self.spread(partial(flag_by_sample, words, *flags), n_rows, 8)
        self.spread(partial(add_products, *flags.take(samples, axis=2), total, self.threads), self.threads, 1)

    def leader_of(self, state: State, positions: np.ndarray) -> Callable[[], np.ndarray]:
        return lambda: np.array([gains.lead(state, positions)])

    def enter(
        self,
        leader: np.ndarray,
        mean: np.ndarray,
        coordinates: Sequence[tuple[np.ndarray, np.ndarray]],
        rest: np.ndarray,
        residual: np.ndarray,
        trail: Trail,
    ) -> np.ndarray:
        step = int(trail.n_done[0])
        length = np.linalg.norm(rest)
        rest /= length or 1.0
        effect = rest[0] @ residual[0]
        residual -= effect * rest
        trail.n_done[0] += 1
        trail.vectors[step] = rest[0]
        trail.effects[step] = effect
        row = trail.rows[step]
        row[:TRAIL_HEAD] = leader[0], effect, residual[0] @ residual[0], mean[0]
        row[TRAIL_HEAD:] = sum(np.hstack(found)[0] for found in coordinates)
        row[step - len(trail.rows)] = length
        return np.array([[1], [-effect], [0]])

    def check(self, state: State, first: int, sums: np.ndarray | None, guessed: GuessedSteps, margins: Margins) -> None:
        if sums is None:
            sums = np.empty((0, 0))
        n_markers = len(state.s)
        first_reached = np.full(n_markers, guessed.n_steps, np.int32)
        first_won = first_reached.copy()
        work = partial(gains.check, state, sums, guessed, margins, first_reached, first_won)
        self.spread(work, n_markers, max(1, _GRAIN // (1 + len(sums))))

        n_lost, n_listed = guessed.verdict[:2]
        free_places = guessed.verdict[2 + 2 * n_listed :].reshape(-1, 2)
        first_lost = first_won.min(initial=guessed.n_steps - n_lost)
        challengers = np.flatnonzero(first_reached < first_lost)
        challengers = challengers[np.argsort(first_reached[challengers], kind="stable")]
        listed = challengers[: len(free_places)]
        free_places[: len(listed), 0] = first + listed
        free_places[: len(listed), 1] = first_reached[listed]
        first_lost = first_reached[challengers[len(listed) :]].min(initial=first_lost)
        guessed.verdict[:2] = guessed.n_steps - first_lost, n_listed + len(listed)

    def window_best(self, rivalry: np.ndarray, depth: int, lanes: int, out: np.ndarray) -> None:
        gains.window_best(rivalry, depth, lanes, out)

    def cell_sums(self, genotypes: np.ndarray, coding: Coding, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        from .sides import listed_cell_sums

        out = np.zeros((len(pairs), 16, len(weights)))
        work = partial(listed_cell_sums, genotypes, coding.bits, coding.top, pairs, weights.T.copy(), out)
        self.spread(work, len(pairs), 16)
        return out.mT.reshape(len(pairs), len(weights), 4, 4)[..., :3, :3]

    def tiles(self, recipe: Recipe) -> Tiles:
        if recipe.has_grades:
            from .graded_tiles import CpuGradedTiles

            return CpuGradedTiles(self, recipe)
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
        sums.impute_dosages(codes, shared_means, first, 0, rows)
        if weights.squared:
            np.square(rows, out=rows)
        out[:, first:last] = np.dot(weights.data, rows.T)
        if not shares_means:
            fills = means[offsets[:, None] + np.arange(first, last)]
            if weights.squared:
                fills **= 2
            np.equal(codes[first:last], DOSAGES.missing, out=rows)
            out[:, first:last] += np.dot(weights.data, rows.T) * fills
