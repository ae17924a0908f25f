"""Every marker's gain in a growing model.

With Q the model's basis and r its residual, a marker x has s = |x|² - |Q'x|² and c = x'r, and would lower the rss by
its gain, c² / s. When the basis gets a new vector q, one pass gives d = x'q, and then s -= d² and c -= d (q'r).

These running numbers only nominate. Each marker that could win or tie within their rounding error is refitted from its
genotypes, and that refit decides.

A pass is several times quicker with short weights, for which q is rounded to 22 bits. Then d is taken as (x - mean)'q.
If the rounding changed q by e, d is off by at most |x - mean| |e|. What follows from that for s and c is their drift,
which is added to the errors that are allowed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ..backends.base import REASONS, Array, Backend, Contenders, Filters, GuessedSteps, Margins, State
from ..stats.algebra import Rounding
from ..stats.least_squares import ALIASED, ColumnSplit, LinearFit
from .slice import Slice
from .sweep import Member, Sweeper

TIE = 1e-9  # statistics this close to the best, relative to it, are tied
ROUNDING = 1e-13  # the error that is allowed in a sum x'w, relative to |x| |w|
MOST_CHALLENGERS = 1 << 14  # of a batch of guesses, on one rank
_FEW_CHALLENGERS = 1 << 9  # are fetched before their number is known
_LEAST_SHORT_GROUPS = 8  # fewer are sooner summed together with the other columns
_MOST_DRIFT = 0.01  # of c, as a share of what chance alone gives it


class Verdict(NamedTuple):
    """What a slice's markers make of some guessed steps."""

    n_unbeaten: int  # the steps before the first that one of them surely wins
    positions: np.ndarray  # of at least those that may reach a guess within those steps
    first_steps: np.ndarray  # that each of those may reach


class Reaching(NamedTuple):
    """Some markers of a slice, with what their running numbers say of each."""

    positions: np.ndarray
    gains: np.ndarray
    at_most: np.ndarray  # the largest gain that each may have
    s: np.ndarray


def vector_effects(fit: LinearFit, first: int) -> np.ndarray:
    """The trait's coordinate q'r on each of the model's `vectors`, from the vector `first` on."""
    return np.array(fit.effects[len(fit.group_sizes) + first :], np.float64)


class Gains:
    """The gains of one slice for one model. Passes are only asked for here, and are made when an answer is needed."""

    def __init__(self, member: Member, fit: LinearFit) -> None:
        self.member = member
        self.markers = member.markers
        self.fit = fit
        self._contenders: Contenders | None = None
        self._has_rivals = False  # whether each marker's rivalry has been set
        self._c_drift = 0.0  # how far short weights may have moved c, over |x - mean|
        self.n_applied = fit.n_vectors  # the model's vectors that the running numbers have seen
        self._ask_for_start()

    @classmethod
    def alone(cls, markers: Slice, fit: LinearFit, analysed: np.ndarray, filters: Filters) -> Self:
        """The gains of a model that shares its passes with no other."""
        return cls(Sweeper(markers).member(analysed, filters), fit)

    @property
    def slack(self) -> float:
        """Gains that differ by more than this cannot tie in F."""
        return 2 * TIE * self.fit.rss

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The places in the file of this slice's markers that cannot now enter the model, and each one's reason."""
        n_aliased = self.contenders().n_aliased  # this makes the pass that fills the tally
        n_filtered = sum(self.member.tally[reason] for reason in REASONS)
        if not n_aliased and not n_filtered:
            return self.markers.indices[:0], np.empty(0, np.int8)
        return self.markers.left_out(self.reasons(ALIASED))

    def reasons(self, aliased: float) -> np.ndarray:
        """Each marker's place among REASONS, or -1 if it can be tested.

        A marker counts as aliased if s is less than the share `aliased` of its centred sum of squares.
        """
        self.member.settle()
        return self.markers.backend.reasons(self.member.state, self._margins()._replace(aliased=aliased))

    def project_out(self, column: ColumnSplit) -> None:
        """Ask for the pass for a column that is about to enter the model.

        With v the part of the column that the model does not explain and d = x'v: s -= d² / v'v and c -= d v'r / v'v.
        If no other model shares the passes, a GPU makes this one while the host goes on.
        """
        rest_ss = float(column.rest_ss[0])
        slope = float(column.rest[0] @ self.fit.residual) / rest_ss
        self._advance(self.fit.as_weights(column.rest), shrinks=1 / rest_ss, shifts=-slope)
        self.n_applied += 1
        if self.member.sweeper.n_members == 1:
            self.member.settle()

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        """Go on with a model that has lost some columns. `restored` is that model with those columns added again.

        The running numbers first catch up with the present model. That spans the same space as `restored`, whose last
        vectors are then undone.
        """
        self._apply_vectors(self.fit, self.n_applied, sign=1)
        self._apply_vectors(restored, smaller.n_vectors, sign=-1)
        self.fit = smaller
        self.n_applied = smaller.n_vectors

    def restart(self, fit: LinearFit) -> None:
        """Go on with any other model of the same samples. The running numbers begin again."""
        self.member.settle()
        state = self.member.state
        self.markers.backend.copy(state.css, state.s)
        self.markers.backend.clear(state.c)
        self.fit = fit
        self.n_applied = fit.n_vectors
        self._ask_for_start()

    def contenders(self) -> Contenders:
        """The markers of this slice that may have the largest gain. The running numbers must be current."""
        if self._contenders is None:
            self.member.settle()
            self._contenders = self.markers.backend.contenders(self.member.state, self._margins())
        return self._contenders

    def reaching(self, least_gain: float) -> Reaching:
        """The markers of this slice whose gain may reach `least_gain`. This makes any pass that is still needed."""
        self.apply_pending()
        sure = self.contenders().sure
        margins = self._margins()._replace(slack=max(sure - least_gain, 0) + self.slack)
        found = self.markers.backend.contenders(self.member.state, margins)
        is_reaching = found.at_most >= least_gain
        positions = found.positions[is_reaching]
        c, s = self.on_host(positions, self.member.state.c, self.member.state.s)
        s = np.maximum(s, 1e-100)
        return Reaching(positions, c * c / s, found.at_most[is_reaching], s)

    def on_host(self, positions: np.ndarray, *numbers: Array) -> list[np.ndarray]:
        """Some markers' entries in each of some arrays of running numbers."""
        if not len(positions):
            return [np.empty(0) for _ in numbers]
        backend = self.markers.backend
        held = backend.to_backend(positions.astype(np.int64))
        return [backend.to_host(backend.take(array, held)) for array in numbers]

    def apply_pending(self) -> None:
        """Ask for the pass for the model's vectors that the running numbers have not yet seen."""
        if self.n_applied < self.fit.n_vectors:
            self._apply_vectors(self.fit, self.n_applied, sign=1)
            self.n_applied = self.fit.n_vectors

    def pending_effects(self) -> np.ndarray:
        """The effects of the model's vectors that the running numbers have not yet seen."""
        return vector_effects(self.fit, self.n_applied)

    def sharpen(self) -> None:
        """If the residual has become small beside the error that short weights have left in c, ask for c afresh."""
        fit = self.fit
        if self._c_drift <= _MOST_DRIFT * math.sqrt(fit.rss / fit.n):
            return
        self.apply_pending()
        backend = self.markers.backend
        self.member.ask(
            fit.as_weights(fit.residual[None].copy()), lambda _, state, sums: backend.copy(sums[0], state.c)
        )
        self._c_drift = 0.0

    def rivalry(self) -> Array:
        """How near each marker came to the last guesses. Before any, it is roughly its gain as a share of the rss."""
        self.member.settle()
        if not self._has_rivals:
            nothing = self.markers.backend.empty(1)
            self._take_out_short(self.member.state, None, Rounding(nothing, nothing), effects=np.empty(0))
            self._has_rivals = True
        return self.member.state.rivalry

    def catch_up(self, copied: State, sums: Array, rounding: Rounding) -> None:
        """Take the pending vectors out of a copy of some running numbers, given the sums of their short weights."""
        self._take_out_short(copied, sums, rounding, self.pending_effects())

    def check(self, columns: Array, rounding: Rounding, effects: Array, n_steps: int) -> Callable[[], Verdict]:
        """Ask for one pass, which brings the running numbers up to date and then tries some guessed steps.

        `effects` are those of the pending vectors, and then of the guesses. `columns` are short weights for all of
        those but the last guess. The guesses are not kept in the running numbers. The returned function must be called
        before those are used again.
        """
        backend = self.markers.backend
        pending_effects = self.pending_effects()
        n_pending = len(pending_effects)
        room = min(MOST_CHALLENGERS, len(self.markers))
        guessed = GuessedSteps(effects, rounding, n_pending, n_steps, self._no_verdict(room))
        margins = self._margins()
        fetch: Callable[[Array], np.ndarray] = backend.to_host

        def use(first: int, state: State, sums: Array | None) -> None:
            nonlocal fetch
            backend.check(state, first, sums, guessed, margins)
            fetch = backend.fetcher()

        def verdict() -> Verdict:
            self.member.settle()
            if n_pending:
                self._c_drift += float(np.abs(pending_effects) @ fetch(rounding.changes)[:n_pending])
            words = fetch(guessed.verdict[: 2 + 2 * _FEW_CHALLENGERS])
            n_lost, n_challengers = words[:2].tolist()
            if n_challengers > _FEW_CHALLENGERS:
                words = fetch(guessed.verdict)
            positions, first_steps = words[2 : 2 + 2 * n_challengers].reshape(-1, 2).T
            return Verdict(n_steps - n_lost, positions, first_steps)

        if len(columns):
            self.member.ask(columns, use, short=True)
        else:
            self.member.settle()
            use(0, self.member.state, None)
        self.n_applied = self.fit.n_vectors
        self._contenders = None
        self._has_rivals = True
        return verdict

    def _take_out_short(self, state: State, sums: Array | None, rounding: Rounding, effects: np.ndarray) -> None:
        """This is a check of a single step, whose guess would explain everything and so has no challengers."""
        backend = self.markers.backend
        with_guess = backend.to_backend(np.append(effects, math.sqrt(self.fit.rss)))
        guessed = GuessedSteps(with_guess, rounding, len(effects), n_steps=1, verdict=self._no_verdict(room=0))
        backend.check(state, 0, sums, guessed, self._margins())

    def _no_verdict(self, room: int) -> Array:
        verdict = self.markers.backend.empty(2 + 2 * room, dtype=np.int32)
        self.markers.backend.clear(verdict)
        return verdict

    def _ask_for_start(self) -> None:
        """The first pass sets s to the centred sum of squares and c to 0. Take out the basis, and add x'r to c."""
        fit = self.fit
        if len(fit.group_sizes) > 1:  # the mean is out of s already, so an intercept alone needs no column
            self._take_out_groups()
        columns = np.vstack([fit.vectors, fit.residual])
        is_residual = np.arange(len(columns)) == fit.n_vectors
        self._advance(fit.as_weights(columns), shrinks=~is_residual, shifts=is_residual)

    def _take_out_groups(self) -> None:
        """A group of n samples explains (Σ x - n mean)² / n. Its weights of 0 and 1 are short as they are."""
        backend = self.markers.backend
        sizes = self.fit.group_sizes
        groups = backend.held_groups(self.fit.basis.groups)
        for start in range(0, len(sizes), self.member.width):
            part = sizes[start : start + self.member.width]
            indicators = backend.indicators(groups, start, start + len(part))
            factors = np.array([1 / part, np.zeros(len(part)), part])
            self.member.ask(indicators, Advance(backend, factors), short=len(sizes) >= _LEAST_SHORT_GROUPS)

    def _apply_vectors(self, fit: LinearFit, first: int, sign: int) -> None:
        """Take a model's vectors from `first` on out of the running numbers or, with a sign of -1, put them back."""
        columns = fit.as_weights(fit.vectors[first:].copy())
        self._advance(columns, shrinks=sign, shifts=-sign * vector_effects(fit, first))

    def _margins(self) -> Margins:
        """However small the residual has become, it carries the rounding error of the whole trait."""
        return Margins(
            n_samples=float(self.fit.n),
            s_error=ROUNDING,
            c_error=ROUNDING * math.sqrt(self.fit.tss),
            aliased=ALIASED,
            slack=self.slack,
            c_drift=self._c_drift,
        )

    def _advance(self, columns: np.ndarray, shrinks: np.ndarray | float, shifts: np.ndarray | float) -> None:
        """Ask for the sums d of each column (columns x samples), and with them s -= shrink * d² and c += shift * d."""
        factors = np.zeros((3, len(columns)))
        factors[0] = shrinks
        factors[1] = shifts
        for start in range(0, len(columns), self.member.width):
            part = slice(start, start + self.member.width)
            self.member.ask(columns[part], Advance(self.markers.backend, factors[:, part].copy()))
        self._contenders = None


class Advance:
    """Applies each block's sums to its running numbers. `factors` are as `Backend.advance` takes them."""

    def __init__(self, backend: Backend, factors: np.ndarray) -> None:
        self._backend = backend
        self._factors = factors
        self._backend_factors: Array = None

    def __call__(self, _: int, state: State, sums: Array) -> None:
        if self._backend_factors is None:  # they are copied no sooner, so that the device starts on the sums at once
            self._backend_factors = self._backend.to_backend(self._factors)
        self._backend.advance(state, sums, self._backend_factors)
