"""Every marker's gain in a growing model.

A marker x has s = |x|² - |Q'x|² and c = x'r, and would lower the rss by c² / s. When the basis Q gains a vector q,
one pass gives d = x'q, and then s -= d² and c -= d (q'r). These running numbers only nominate: each marker that could
win or tie within their rounding error is refitted from its own column, and that decides.
"""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from ..backends.base import REASONS, Array, Backend, Contenders, Filters, Margins, State
from ..stats.model import ALIASED, Model, Projection
from .plan import COLUMNS_PER_PASS
from .slice import Held, Slice
from .sweep import Member, Sweeper

TIE = 1e-9  # statistics this close to the best, relative to it, are tied
ROUNDING = 1e-13  # allowed in a sum x'w, relative to |x| |w|
_DISCOUNT = 0.99  # a rival matters less for each further step, since the guesses before it may fail


class Gains:
    """The gains of one slice for one model. Passes are only asked for, and made when an answer is needed."""

    def __init__(self, member: Member, model: Model) -> None:
        self.member, self.markers, self.model = member, member.markers, model
        self._found: Contenders | None = None
        if mixing := model.mixing:  # x'V⁻¹x is the centred squares less a share of those along each vector
            self._advance(mixing.vectors, mixing.excess / (1 + mixing.excess), 0)
        first = int(len(model.group_sizes) == 1)  # the mean is out of s already, so an intercept alone needs no column
        for start in range(first, model.rank + 1, COLUMNS_PER_PASS):
            columns = np.empty((min(COLUMNS_PER_PASS, model.rank + 1 - start), model.n))
            model.contrasts(start, columns)
            is_residual = np.arange(start, start + len(columns)) == model.rank
            self._advance(model.as_weights(columns), ~is_residual, is_residual)
        self._n_applied = model.n_vectors
        self._has_rivals = False

    @classmethod
    def alone(cls, markers: Slice, model: Model, analysed: np.ndarray, filters: Filters) -> Self:
        return cls(Sweeper(markers).member(analysed, filters), model)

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
        if not self.contenders().n_aliased and not any(self.member.tally[reason] for reason in REASONS):
            return self.markers.indices[:0], np.empty(0, np.int8)
        reasons = self.reasons(ALIASED)
        positions = np.flatnonzero(reasons >= 0)
        return self.markers.indices[positions], reasons[positions]

    def reasons(self, aliased: float) -> np.ndarray:
        """Each marker's, if one were aliased with less than this share of its squares."""
        self.member.settle()
        return self.markers.backend.reasons(self.member.state, self._margins()._replace(aliased=aliased))

    def project_out(self, column: Projection) -> None:
        """Ask for the pass for a column that is about to enter the model.

        Alone, a GPU does it while the host goes on.
        """
        rest, ss = column.rest, float(column.rest_ss[0])
        self._advance(self.model.as_weights(rest), 1 / ss, -float(rest[0] @ self.model.residual) / ss)
        self._n_applied += 1
        if self.member.sweeper.n_members == 1:
            self.member.settle()

    def give_back(self, smaller: Model, restored: Model) -> None:
        """Go on with a model that has lost some columns. `restored` is that model with them added again."""
        for model, first, sign in (self.model, self._n_applied, 1), (restored, smaller.n_vectors, -1):
            effects = np.array(model.effects[len(model.group_sizes) + first :])
            self._advance(model.as_weights(model.vectors[first:].copy()), sign, -sign * effects)
        self.model, self._n_applied = smaller, smaller.n_vectors

    def contenders(self) -> Contenders:
        """The markers of this slice that may have the largest gain. The running numbers must be current."""
        if self._found is None:
            self.member.settle()
            self._found = self.markers.backend.contenders(self.member.state, self._margins())
        return self._found

    def shortlist(self, size: int) -> Self:
        """The gains of about `size` markers that are likely to win soon, for a copy of the model.

        They are the strongest rivals of the last guesses, or at first the largest gains: half of them the best
        overall, and half the best of each stretch of the slice.
        """
        markers, backend, state = self.markers, self.markers.backend, self.member.state
        if not self._has_rivals:
            self.check(self.model, [self.model.rss], catch_up=False)()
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
        return self.alone(small, self.model.copy(), self.member.analysed, self.member.filters)

    def check(self, guessed: Model, gains: Sequence[float], catch_up: bool = True) -> Callable[[], int]:
        """One pass, which brings the running numbers up to date and then tries some guessed steps without keeping them.

        `guessed` is the model with the guesses in it, and `gains` are theirs. The function gives the number of guesses
        before the first that a marker of this slice, outside its last shortlist, may beat or tie.
        """
        backend, kept = self.markers.backend, self.model.n_vectors if catch_up else self._n_applied
        stop = kept + max(len(gains) - 1, 0)
        effects = guessed.effects[len(guessed.group_sizes) :][self._n_applied : stop]
        factors, cuts = backend.to_backend(np.array(effects, np.float64)), backend.to_backend(self._cuts(gains))
        beaten = backend.to_backend(np.array([len(gains)], np.int32))
        n_kept, margins = kept - self._n_applied, self._margins()

        def use(_: int, state: State, sums: Array | None) -> None:
            backend.check(state, sums, factors, n_kept, cuts, margins, beaten)

        def n_right() -> int:
            self.member.settle()
            return int(backend.to_host(beaten)[0])

        if effects:
            self.member.ask(guessed.as_weights(guessed.vectors[self._n_applied : stop]), use)
        else:
            self.member.settle()
            use(0, self.member.state, None)
        self._n_applied, self._found, self._has_rivals = kept, None, bool(gains)
        return n_right

    def _cuts(self, gains: Sequence[float]) -> np.ndarray:
        """For each step, the gain that could tie, and the factor that turns a gain into a rivalry."""
        values = np.array(gains, np.float64)
        return np.array([values - self.slack, _DISCOUNT ** np.arange(len(values)) / np.maximum(values, self.slack)])

    def _margins(self) -> Margins:
        """However small the residual has become, it carries the rounding error of the whole trait."""
        return Margins(float(self.model.n), ROUNDING, ROUNDING * math.sqrt(self.model.tss), ALIASED, self.slack)

    def _advance(self, columns: np.ndarray, shrinks: np.ndarray | float, shifts: np.ndarray | float) -> None:
        """With each column's sums d: s -= shrink * d², and c += shift * d."""
        factors = np.empty((2, len(columns)))
        factors[0], factors[1] = shrinks, shifts
        for start in range(0, len(columns), COLUMNS_PER_PASS):
            own = slice(start, start + COLUMNS_PER_PASS)
            self.member.ask(columns[own], _Advance(self.markers.backend, factors[:, own].copy()))
        self._found = None


class _Advance:
    def __init__(self, backend: Backend, factors: np.ndarray) -> None:
        self._backend, self._factors, self._on_backend = backend, factors, None

    def __call__(self, _: int, state: State, sums: Array) -> None:
        if self._on_backend is None:  # not sooner, so that the device starts on the sums at once
            self._on_backend = self._backend.to_backend(self._factors)
        self._backend.advance(state, sums, self._on_backend)
