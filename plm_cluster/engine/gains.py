"""Every marker's gain in a growing model.

A marker x has s = |x|² - |Q'x|² and c = x'r, and would lower the rss by c² / s. When the basis Q gains a vector q,
one pass gives d = x'q, and then s -= d² and c -= d (q'r). These running numbers only nominate: each marker that could
win or tie within their rounding error is refitted from its own column, and that decides.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from ..backends.base import REASONS, Contenders, Filters, Margins
from ..log import Log
from ..stats.model import ALIASED, Model, Projection
from .plan import COLUMNS_PER_PASS
from .slice import Held, Slice
from .sweep import Helper, Sweeper

TIE = 1e-9  # statistics this close to the best, relative to it, are tied
ROUNDING = 1e-13  # allowed in a sum x'w, relative to |x| |w|
_REFIT_VALUES = 1 << 19  # genotypes unpacked at once
_DISCOUNT = 0.99  # a rival matters less for each further step, since the guesses before it may fail


class Gains:
    """The gains of one slice for one model. `analysed` flags the model's samples among the store's."""

    def __init__(
        self,
        markers: Slice,
        model: Model,
        analysed: np.ndarray,
        filters: Filters,
        helper: Helper | None = None,
        log: Log | None = None,
    ) -> None:
        self.markers, self.model, self._analysed, self._filters = markers, model, analysed, filters
        self._sweeper = Sweeper(markers, analysed, filters, helper, log)
        first = int(len(model.group_sizes) == 1)  # the mean is out of s already, so an intercept alone needs no column
        for start in range(first, model.rank + 1, COLUMNS_PER_PASS):
            columns = np.empty((min(COLUMNS_PER_PASS, model.rank + 1 - start), model.n))
            model.contrasts(start, columns)
            is_residual = np.arange(start, start + len(columns)) == model.rank
            self._advance(columns, np.array([~is_residual, is_residual], float))
        self._n_applied = model.n_vectors
        self._found: Contenders | None = None
        self._has_rivals = False

    @property
    def is_current(self) -> bool:
        """Whether the running numbers have seen all of the model."""
        return self._n_applied == self.model.n_vectors

    @property
    def slack(self) -> float:
        """Gains that differ by more than this cannot tie in F."""
        return 2 * TIE * self.model.rss

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The places in the file of this slice's markers that cannot now enter the model, and each one's reason."""
        markers, tally = self.markers, self._sweeper.tally
        if not self.contenders().n_aliased and not any(tally[reason] for reason in REASONS):
            return markers.indices[:0], np.empty(0, np.int8)
        reasons = markers.backend.reasons(markers.state, self._margins())
        positions = np.flatnonzero(reasons >= 0)
        return markers.indices[positions], reasons[positions]

    def project_out(self, column: Projection) -> None:
        """Begin the pass for a column that is about to enter the model. A GPU does it while the host goes on."""
        rest, ss = column.rest, float(column.rest_ss[0])
        self._advance(rest, np.array([[1 / ss], [-float(rest[0] @ self.model.residual) / ss]]))
        self._n_applied += 1
        self._found = None

    def contenders(self) -> Contenders:
        """The markers of this slice that may have the largest gain. The running numbers must be current."""
        if self._found is None:
            self._found = self.markers.backend.contenders(self.markers.state, self._margins())
        return self._found

    def codes(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Some markers' codes for the analysed samples, in batches: the distinct rows, and which each marker has."""
        size = max(1, _REFIT_VALUES // self.markers.n_samples)
        for start in range(0, len(positions), size):
            distinct: dict[bytes, int] = {}
            rows = self.markers.rows(positions[start : start + size])
            which = [distinct.setdefault(row.tobytes(), len(distinct)) for row in rows]
            rows = np.frombuffer(b"".join(distinct), np.uint8).reshape(len(distinct), -1)
            yield self.markers.coding.unpack(rows, self.markers.n_samples)[:, self._sweeper.samples], which

    def shortlist(self, size: int) -> Self:
        """The gains of about `size` markers that are likely to win soon, for a copy of the model.

        They are the strongest rivals of the last guesses, or at first the largest gains: half of them the best
        overall, and half the best of each stretch of the slice.
        """
        markers, backend, state = self.markers, self.markers.backend, self.markers.state
        if not self._has_rivals:
            self.check(self.model, [self.model.rss], catch_up=False)
        if len(markers) <= size:
            positions = np.arange(len(markers))
        else:
            local, _ = backend.window_best(state.rivalry, max(size // 2, 1), interleaved=False)
            # Neighbours fall in different interleaved windows, so the median of their bests is passed by about
            # 0.7 markers per window, however the good ones are clustered.
            spread, values = backend.window_best(state.rivalry, max(size * 2 // 3, 1), interleaved=True)
            cut = float(np.median(values))
            positions = np.unique(
                np.concatenate([local, spread[values >= cut], backend.above(state.rivalry, cut, size)])
            )
        backend.mark(state.rivalry, positions)
        held = Held(markers.coding, markers.n_samples, markers.indices[positions], markers.rows(positions))
        small = Slice.of_rows(backend, held)
        return type(self)(small, self.model.copy(), self._analysed, self._filters)

    def check(self, guessed: Model, gains: Sequence[float], catch_up: bool = True) -> int:
        """One pass, which brings the running numbers up to date and then tries some guessed steps without keeping them.

        `guessed` is the model with the guesses in it, and `gains` are theirs. This gives the number of guesses before
        the first that a marker of this slice, outside its last shortlist, may beat or tie.
        """
        backend, kept = self.markers.backend, self.model.n_vectors if catch_up else self._n_applied
        stop = kept + max(len(gains) - 1, 0)
        effects = guessed.effects[len(guessed.group_sizes) :][self._n_applied : stop]
        factors, cuts = backend.to_backend(np.array(effects, np.float64)), backend.to_backend(self._cuts(gains))
        beaten = backend.to_backend(np.array([len(gains)], np.int32))
        blocks = (
            self._sweeper.sweep(guessed.vectors[self._n_applied : stop]) if effects else [(self.markers.state, None)]
        )
        for state, sums in blocks:
            backend.check(state, sums, factors, kept - self._n_applied, cuts, self._margins(), beaten)
        self._n_applied, self._found, self._has_rivals = kept, None, bool(gains)
        return int(backend.to_host(beaten)[0])

    def _cuts(self, gains: Sequence[float]) -> np.ndarray:
        """For each step, the gain that could tie, and the factor that turns a gain into a rivalry."""
        values = np.array(gains, np.float64)
        return np.array([values - self.slack, _DISCOUNT ** np.arange(len(values)) / np.maximum(values, self.slack)])

    def _margins(self) -> Margins:
        """However small the residual has become, it carries the rounding error of the whole trait."""
        return Margins(float(self.model.n), ROUNDING, ROUNDING * math.sqrt(self.model.tss), ALIASED, self.slack)

    def _advance(self, columns: np.ndarray, factors: np.ndarray) -> None:
        backend, on_backend = self.markers.backend, None
        for state, sums in self._sweeper.sweep(columns):
            if on_backend is None:  # not sooner, so that the device starts on the sums at once
                on_backend = backend.to_backend(factors)
            backend.advance(state, sums, on_backend)
