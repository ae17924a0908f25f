"""Steps of forward regression that are guessed on a shortlist, and checked together in one pass.

A guess is the marker that forward regression on the shortlist alone takes at some step. It is fitted in float64, wholly
in the back end. One pass with short weights then bounds the gain of every marker at every step. A marker that may reach
the guess of a step is a challenger. Challengers are refitted in float64, in one batch for all the steps, and one that
then ties with a guess or beats it makes a challenge. The guesses before the first that loses are kept. Their vectors
are pending until the next pass takes them out of the running numbers.

A GPU goes from the shortlist to the end of the pass without the host.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..backends.base import TRAIL_HEAD, Array, State, Trail, Weights
from ..projection import Projected
from ..stats.algebra import Rounding
from ..stats.least_squares import ALIASED, FittedColumn
from ..stats.levels import UNEVEN, unevenness
from ..stats.saddlepoint import ResidualTail, Shape
from .basis import HeldFit
from .gains import TIE, Gains
from .reader import spans
from .shortlist import Shortlist

# Rounding error would decide a step that leaves a smaller share of the rss, or has a smaller F. Those are made plainly.
_LEAST_RSS = 1e-3
_LEAST_F = 1e-4
_NEARLY = 0.8
_REFIT_VALUES = 1 << 20  # genotypes that are refitted at once

# A marker that ties with the guess of a step, or beats it.
CHALLENGE = np.dtype([("step", np.int64), ("index", np.int64), ("f", np.float64)])


class Guessed(NamedTuple):
    """The guesses, on the host. The first three have an entry for each that is of use, and the others for all."""

    indices: np.ndarray
    f: np.ndarray
    rss_before: np.ndarray
    effects: np.ndarray
    rss_after: np.ndarray
    means: np.ndarray  # of their dosages
    coordinates: np.ndarray  # in the basis with every guess in it


class Guesses:
    """Up to `most` steps after the present fit, of which `held` is a copy.

    Making it queues the guesses. Then call `check`, let the pass be made, and call `verdict` and `keep`.
    """

    def __init__(self, gains: Gains, held: HeldFit, shortlist: Shortlist, most: int) -> None:
        backend = gains.markers.backend
        self._gains = gains
        self._fit = gains.fit
        self._backend = backend
        self._held = held
        self._source_indices = shortlist.source_indices
        self._guessed: Guessed | None = None
        self._residuals = backend.empty(2, self._fit.n)  # before the guesses, and after them
        backend.copy(held.residual, self._residuals[:1])

        # The vectors that the running numbers have not seen are followed by those of the guesses.
        pending_effects = gains.pending_effects()
        self._n_pending = len(pending_effects)
        self._effects = backend.to_backend(np.append(pending_effects, np.zeros(most)))
        vectors = held.basis.new_vectors(most)
        self._trail = Trail(
            n_done=backend.zeros(1),
            vectors=vectors,
            effects=self._effects[self._n_pending :],
            rows=backend.zeros(most, TRAIL_HEAD + held.basis.rank),
        )
        if len(shortlist.rows):
            self._catch_up(shortlist)
            self._guess(shortlist, most)
        backend.copy(held.residual, self._residuals[1:])
        self._fetch = backend.fetcher()
        residuals = partial(self._fetch, self._residuals)
        self._shape = cache(partial(_worse_shape, residuals, held.leverages, self._fit.groups))

    def check(self, n_steps: int) -> None:
        """Ask for the pass that checks the first guesses. It also brings the running numbers up to date."""
        n_columns = self._n_pending + n_steps - 1  # no step is tried after the last guess, so its vector is not used
        columns, rounding = self._short(n_columns)
        self._verdict = self._gains.check(columns, rounding, self._effects, n_steps)

    def guessed(self) -> Guessed:
        """This waits for the guesses, but not for their check."""
        if self._guessed is None:
            rows = self._fetch(self._trail.rows)
            positions, effects, rss_after, means = rows[:, :TRAIL_HEAD].T
            rss_before = np.append(self._fit.rss, rss_after[:-1])
            f = self._f_values(effects**2, rss_before)
            n_of_use = n_set_at_start((positions >= 0) & (rss_after > _LEAST_RSS * rss_before) & (f > _LEAST_F))
            self._vectors = cache(partial(self._backend.to_host, self._trail.vectors[:n_of_use]))
            self._guessed = Guessed(
                indices=self._source_indices[positions[:n_of_use].astype(np.int64)],
                f=f[:n_of_use],
                rss_before=rss_before[:n_of_use],
                effects=effects,
                rss_after=rss_after,
                means=means,
                coordinates=rows[:, TRAIL_HEAD:],
            )
        return self._guessed

    def verdict(self) -> tuple[int, np.ndarray]:
        """The number of steps before the first that a marker of this slice surely wins, and their `CHALLENGE`s."""
        markers = self._gains.markers
        n_unbeaten, positions, first_steps = self._verdict()
        guessed = self.guessed()
        n_steps = min(n_unbeaten, len(guessed.f))
        is_in_time = first_steps < n_steps
        positions = positions[is_in_time]
        is_the_guess = markers.indices[positions] == guessed.indices[first_steps[is_in_time]]
        challengers = np.sort(positions[~is_the_guess])
        pieces = spans(0, len(challengers), _REFIT_VALUES // self._fit.n)
        challenges = [self._challenges(challengers[start:stop], n_steps) for start, stop in pieces]
        return n_steps, np.concatenate([np.empty(0, CHALLENGE), *challenges])

    def column(self, step: int) -> FittedColumn:
        """What a guess adds to the fit, after those before it. Its vector may be asked for after `keep`."""
        guessed = self.guessed()
        coordinates = guessed.coordinates[step, : self._fit.rank + step + 1]
        vector = partial(_row, self._vectors, step)
        effect = float(guessed.effects[step])
        rss = float(guessed.rss_after[step])
        return FittedColumn(guessed.means[step], coordinates, vector, effect, rss, self._shape)

    def keep(self, n_steps: int) -> None:
        """Take the later guesses out of the held fit again."""
        self._held.undo(self.guessed().effects[n_steps:])

    def _catch_up(self, shortlist: Shortlist) -> None:
        """The drift that this adds keeps the markers that have just entered, and their twins, from being guessed."""
        if not self._n_pending:
            return
        columns, rounding = self._short(self._n_pending)
        weights = self._weights(columns, short=True)
        for start, stop in spans(0, len(shortlist.rows), self._backend.scratch_values // self._n_pending):
            state = shortlist.state.part(start, stop)
            sums = self._sums(shortlist.rows[start:stop], state, shortlist.has_missing, weights)
            self._gains.catch_up(state, sums, rounding)

    def _guess(self, shortlist: Shortlist, most: int) -> None:
        backend = self._backend
        held = self._held
        basis = held.basis
        find_leader = backend.leader_of(shortlist.state, shortlist.positions)

        def step() -> None:
            leader = find_leader()
            column, mean = held.centred(shortlist.source_rows, leader)
            rest = basis.whitened(column)
            # The second subtraction removes the rounding error of the first.
            coordinates = basis.take_out(rest), basis.take_out(rest)
            factors = backend.enter(leader, mean, coordinates, rest, held.residual, self._trail)
            weights = self._weights(basis.whitened(rest))
            sums = self._sums(shortlist.rows, shortlist.state, shortlist.has_missing, weights)
            backend.advance(shortlist.state, sums, factors)

        if basis.covariance or isinstance(self._gains.markers.coding, Projected):  # the host has a part in each step
            for _ in range(most):
                step()
        else:
            backend.repeat(step, most)

    def _weights(self, columns: Array, short: bool = False) -> Weights:
        gains = self._gains
        return self._backend.weights(gains.member.over_all_samples(columns), gains.markers.coding, short=short)

    def _sums(self, rows: Array, state: State, has_missing: bool, weights: Weights) -> Array:
        return self._backend.sums(rows, self._gains.markers.coding, weights, state.mean if has_missing else None)

    def _short(self, n_columns: int) -> tuple[Array, Rounding]:
        """Short weights of the vectors from the first pending one on."""
        basis = self._held.basis
        first = self._fit.n_vectors - self._n_pending
        columns = self._backend.empty(n_columns, self._fit.n)
        self._backend.copy(basis.whitened(basis.vectors[first : first + n_columns]), columns)
        return columns, self._backend.shorten(columns, self._gains.member.short_bits)

    def _f_values(self, gains: np.ndarray, rss_before: np.ndarray) -> np.ndarray:
        """F = gain / (rss - gain) times the residual df, for gains of the shape (..., the first steps)."""
        df_left = self._fit.df_resid - 1 - np.arange(len(rss_before))
        return gains / np.maximum(rss_before - gains, self._fit.rss_floor) * df_left

    def _challenges(self, positions: np.ndarray, n_steps: int) -> np.ndarray:
        """Refit some markers at each of the first steps.

        A marker is split once, against the basis with every guess in it. At an earlier step it also has the later
        vectors q, so its s is the rest's squares plus Σ (q'x)², and its c is the rest's plus Σ (q'x)(q'r).
        """
        backend = self._backend
        markers = self._gains.markers
        guessed = self.guessed()
        rows = backend.to_backend(markers.rows(positions))
        centred, _ = self._held.centred(rows, backend.to_backend(np.arange(len(rows))))
        split = self._held.basis.split(centred)
        on_guesses = split.coordinates[:, self._fit.rank :]
        s = split.rest_ss[:, None] + _sums_from(on_guesses**2)[:, :n_steps]
        c = self._held.with_residual(split.rest)[:, None] + _sums_from(on_guesses * guessed.effects)[:, :n_steps]
        is_fitted = s > ALIASED * split.centred_ss[:, None]
        gains = np.divide(c * c, s, out=np.zeros_like(s), where=is_fitted)
        f = self._f_values(gains, guessed.rss_before[:n_steps])

        # The margin is wider than a tie, since another rank's F of a guess may differ from this one's by rounding.
        guessed_f = guessed.f[:n_steps]
        is_near = is_fitted & (f >= guessed_f - 2 * TIE * np.maximum(guessed_f, TIE))
        indices = markers.indices[positions]
        places, steps = np.nonzero(is_near & (indices[:, None] != guessed.indices[:n_steps]))
        challenges = np.empty(len(places), CHALLENGE)
        challenges["step"] = steps
        challenges["index"] = indices[places]
        challenges["f"] = f[places, steps]
        return challenges


def n_set_at_start(flags: np.ndarray) -> int:
    """The number of flags that are set before the first that is not."""
    return int(np.append(flags, False).argmin())


def _row(rows: Callable[[], np.ndarray], row: int) -> np.ndarray:
    return rows()[row]


def _worse_shape(residuals: Callable[[], np.ndarray], leverages: np.ndarray, groups: np.ndarray) -> Shape | None:
    """None if the groups come near to being uneven, or the guesses leave next to nothing."""
    both = residuals()
    rss_before, rss_after = np.vecdot(both, both)
    if not rss_after > _LEAST_RSS * rss_before:
        return None
    if max(unevenness(residual, leverages, groups) for residual in both) > _NEARLY * UNEVEN:
        return None
    before, after = (ResidualTail(residual, leverages).shape for residual in both)
    return Shape(*map(max, before, after))


def _sums_from(terms: np.ndarray) -> np.ndarray:
    """Along each row, the sum of each term and those after it."""
    return terms[:, ::-1].cumsum(axis=1)[:, ::-1]
