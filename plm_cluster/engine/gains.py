"""Every marker's gain in a growing model.

With Q the model's basis and r its residual, a marker x has s = |x|² - |Q'x|² and c = x'r, and would lower the rss by
its gain, c² / s. When the basis gets a new vector q, one pass gives d = x'q, and then s -= d² and c -= d (q'r).

These running numbers only nominate. Each marker that could win or tie within their rounding error is refitted from its
genotypes, and that refit decides.
"""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from ..backends.base import REASONS, Array, Backend, Contenders, Filters, Margins, State
from ..stats.least_squares import ALIASED, ColumnSplit, LinearFit
from .plan import COLUMNS_PER_PASS
from .slice import HeldRows, Slice
from .sweep import Member, Sweeper

TIE = 1e-9  # statistics this close to the best, relative to it, are tied
ROUNDING = 1e-13  # the error that is allowed in a sum x'w, relative to |x| |w|
_DISCOUNT = 0.99  # a rival matters less for each further step, since the guesses before that step may fail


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
        self._has_rivals = False  # whether each marker's rivalry is from a check of some guesses
        self._n_applied = fit.n_vectors  # the model's vectors that the running numbers have seen
        self._ask_for_start()

    @classmethod
    def alone(cls, markers: Slice, fit: LinearFit, analysed: np.ndarray, filters: Filters) -> Self:
        """The gains of a model that shares its passes with no other."""
        return cls(Sweeper(markers).member(analysed, filters), fit)

    @property
    def is_current(self) -> bool:
        """Whether the running numbers have seen all of the model."""
        return self._n_applied == self.fit.n_vectors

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
        reasons = self.reasons(ALIASED)
        positions = np.flatnonzero(reasons >= 0)
        return self.markers.indices[positions], reasons[positions]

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
        self._n_applied += 1
        if self.member.sweeper.n_members == 1:
            self.member.settle()

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        """Go on with a model that has lost some columns. `restored` is that model with those columns added again.

        The running numbers first catch up with the present model. That spans the same space as `restored`, whose last
        vectors are then undone.
        """
        self._apply_vectors(self.fit, self._n_applied, sign=1)
        self._apply_vectors(restored, smaller.n_vectors, sign=-1)
        self.fit = smaller
        self._n_applied = smaller.n_vectors

    def contenders(self) -> Contenders:
        """The markers of this slice that may have the largest gain. The running numbers must be current."""
        if self._contenders is None:
            self.member.settle()
            self._contenders = self.markers.backend.contenders(self.member.state, self._margins())
        return self._contenders

    def shortlist(self, size: int) -> Self:
        """The gains of about `size` markers that are likely to win soon, for a copy of the model.

        The markers are the strongest rivals of the last guesses, or at first those with the largest gains.
        """
        markers = self.markers
        if not self._has_rivals:
            self.rank_by_gain()
        positions = np.arange(len(markers)) if len(markers) <= size else self._strongest_rivals(size)
        markers.backend.mark(self.member.state.rivalry, positions)
        held = HeldRows(markers.coding, markers.n_samples, markers.indices[positions], markers.rows(positions))
        listed = Slice.of_rows(markers.backend, held)
        return self.alone(listed, self.fit.copy(), self.member.analysed, self.member.filters)

    def rank_by_gain(self) -> None:
        """Set each marker's rivalry to roughly its gain, as a share of the rss. This needs no pass of its own."""
        finish = self.check(self.fit, [self.fit.rss], catch_up=False)
        finish()

    def check(self, guessed: LinearFit, gains: Sequence[float], catch_up: bool = True) -> Callable[[], int]:
        """Ask for one pass, which brings the running numbers up to date and then tries some guessed steps.

        `guessed` is the model with the guesses in it, and `gains` has the gain of each guess. The guesses are not kept
        in the running numbers. The returned function gives the number of guesses that come before the first one that a
        marker of this slice, outside its last shortlist, may beat or tie.
        """
        backend = self.markers.backend
        first = self._n_applied
        end_of_kept = self.fit.n_vectors if catch_up else first
        stop = end_of_kept + max(len(gains) - 1, 0)  # no step is tried after the last guess, so its vector is not used
        effects = vector_effects(guessed, first)[: stop - first]
        backend_effects = backend.to_backend(effects)
        cuts = backend.to_backend(self._cuts(gains))
        first_beaten = backend.to_backend(np.array([len(gains)], np.int32))
        margins = self._margins()

        def use(_: int, state: State, sums: Array | None) -> None:
            backend.check(state, sums, backend_effects, end_of_kept - first, cuts, margins, first_beaten)

        def count_right_guesses() -> int:
            self.member.settle()
            return int(backend.to_host(first_beaten)[0])

        if len(effects):
            self.member.ask(guessed.as_weights(guessed.vectors[first:stop]), use)
        else:
            self.member.settle()
            use(0, self.member.state, None)
        self._n_applied = end_of_kept
        self._contenders = None
        self._has_rivals = bool(gains)
        return count_right_guesses

    def _ask_for_start(self) -> None:
        """The first pass sets s to the centred sum of squares and c to 0. Take out the basis, and add x'r to c."""
        fit = self.fit
        if fit.covariance:  # x'V⁻¹x is the centred squares less a share of those along each vector
            excess = fit.covariance.excess
            self._advance(fit.covariance.vectors, shrinks=excess / (1 + excess), shifts=0)
        # The mean is out of s already, so an intercept alone needs no column. The residual is the last column.
        first = 1 if len(fit.group_sizes) == 1 else 0
        end = fit.rank + 1
        for start in range(first, end, COLUMNS_PER_PASS):
            stop = min(start + COLUMNS_PER_PASS, end)
            columns = np.empty((stop - start, fit.n))
            fit.contrasts(start, columns)
            is_residual = np.arange(start, stop) == fit.rank
            self._advance(fit.as_weights(columns), shrinks=~is_residual, shifts=is_residual)

    def _apply_vectors(self, fit: LinearFit, first: int, sign: int) -> None:
        """Take a model's vectors from `first` on out of the running numbers or, with a sign of -1, put them back."""
        columns = fit.as_weights(fit.vectors[first:].copy())
        self._advance(columns, shrinks=sign, shifts=-sign * vector_effects(fit, first))

    def _strongest_rivals(self, size: int) -> np.ndarray:
        """About `size` positions: half are the best of each stretch of the slice, and half are the best overall."""
        backend = self.markers.backend
        rivalry = self.member.state.rivalry
        best_of_stretches, _ = backend.window_best(rivalry, max(size // 2, 1), interleaved=False)
        # Neighbours fall in different interleaved windows, so the median of the windows' bests is passed by about
        # 0.7 markers per window, however the good markers are clustered.
        best_of_windows, values = backend.window_best(rivalry, max(size * 2 // 3, 1), interleaved=True)
        cut = float(np.median(values))
        best_overall = backend.above(rivalry, cut, size)
        return np.unique(np.concatenate([best_of_stretches, best_of_windows[values >= cut], best_overall]))

    def _cuts(self, gains: Sequence[float]) -> np.ndarray:
        """2 x steps: the least gain that could tie with each guess, and the factor that turns a gain into a rivalry."""
        guessed_gains = np.array(gains, np.float64)
        discounts = _DISCOUNT ** np.arange(len(guessed_gains))
        return np.array([guessed_gains - self.slack, discounts / np.maximum(guessed_gains, self.slack)])

    def _margins(self) -> Margins:
        """However small the residual has become, it carries the rounding error of the whole trait."""
        return Margins(
            n_samples=float(self.fit.n),
            s_error=ROUNDING,
            c_error=ROUNDING * math.sqrt(self.fit.tss),
            aliased=ALIASED,
            slack=self.slack,
        )

    def _advance(self, columns: np.ndarray, shrinks: np.ndarray | float, shifts: np.ndarray | float) -> None:
        """Ask for the sums d of each column (columns x samples), and with them s -= shrink * d² and c += shift * d."""
        factors = np.empty((2, len(columns)))
        factors[0] = shrinks
        factors[1] = shifts
        for start in range(0, len(columns), COLUMNS_PER_PASS):
            part = slice(start, start + COLUMNS_PER_PASS)
            self.member.ask(columns[part], _Advance(self.markers.backend, factors[:, part].copy()))
        self._contenders = None


class _Advance:
    """Applies each block's sums to its running numbers. `factors` is 2 x columns: the shrinks and the shifts."""

    def __init__(self, backend: Backend, factors: np.ndarray) -> None:
        self._backend = backend
        self._factors = factors
        self._backend_factors: Array = None

    def __call__(self, _: int, state: State, sums: Array) -> None:
        if self._backend_factors is None:  # they are copied no sooner, so that the device starts on the sums at once
            self._backend_factors = self._backend.to_backend(self._factors)
        self._backend.advance(state, sums, self._backend_factors)
