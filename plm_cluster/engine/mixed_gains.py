"""Every marker's gain in a mixed model: s = x'V⁻¹x - |Q'V^(-1/2) x|², and c = x'V^(-1/2) r.

The passes of `Gains` give c and the second term of s exactly. For x'V⁻¹x most markers have only the lower bound of
`whitened_squares.py`, which bounds their gains from above. A marker is made exact if that bound lets it matter.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..backends.base import Contenders
from ..comm import Comm
from ..stats.least_squares import ALIASED, LinearFit
from ..stats.spectrum import Covariance
from .gains import Gains, Reaching
from .marker_tests import PRECISE
from .sweep import Member
from .whitened_squares import WhitenedSquares

_FIRST_BATCH = 64  # markers that are made exact together, in a search
_CALIBRATING = 256  # evenly spaced markers, whose exact values set the estimates of the others


class _Fixed(NamedTuple):
    """What no change of the model changes, for each marker."""

    norm: np.ndarray  # |x|
    s_error: np.ndarray
    least_s: np.ndarray  # with which it can enter; infinite if it is left out


class _Running(NamedTuple):
    """The running numbers on the host."""

    explained: np.ndarray  # x'V⁻¹x - s
    c: np.ndarray  # without its sign
    c_error: np.ndarray


class MixedGains(Gains):
    """`squares.ask_for_all` must be called before the first answer is needed."""

    def __init__(self, member: Member, fit: LinearFit) -> None:
        assert isinstance(fit.covariance, Covariance)
        super().__init__(member, fit)
        self.spectrum = fit.covariance.spectrum
        self.squares = WhitenedSquares(member, fit.covariance)
        self._held: np.ndarray | None = None  # the x'V⁻¹x that the back end's s has, if not the centred squares

    def restart(self, fit: LinearFit) -> None:
        assert isinstance(fit.covariance, Covariance)
        self.squares.change_ratio(fit.covariance.ratio)
        self._held = None
        super().restart(fit)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        if self._held is None:
            self.squares.ask_for_exact(np.flatnonzero(self._may_be_imprecise(self._running())))
            self.squares.settle()
            self._hold(self.squares.values.copy())
        return self.markers.left_out(self.reasons(ALIASED))

    def contenders(self) -> Contenders:
        """Markers are made exact from the highest bound down, until no other bound reaches a gain that is sure."""
        running = self._running()
        bounds = self._at_most(running, slice(None))
        waiting = np.flatnonzero(self.squares.css)
        exact = [waiting[:0]]
        sure = 0.0
        batch_size = _FIRST_BATCH
        while len(waiting):
            first_best = max(len(waiting) - batch_size, 0)
            batch = np.sort(waiting[np.argpartition(bounds[waiting], first_best)[first_best:]])
            self.squares.ask_for_exact(batch)
            self.squares.settle()
            exact.append(batch)
            sure = max(sure, self._at_least(running, batch).max())
            bounds[batch] = -1
            waiting = waiting[bounds[waiting] >= max(sure - self.slack, 0)]
            batch_size *= 2

        positions = np.concatenate(exact)
        at_most = self._at_most(running, positions)
        is_aliased = self._s(running, positions) + self._fixed.s_error[positions] < self._fixed.least_s[positions]
        may_win = ~is_aliased & (at_most >= sure - self.slack)
        return Contenders(sure, positions[may_win], at_most[may_win], int(is_aliased.sum()))

    def reaching(self, least_gain: float) -> Reaching:
        running = self._running()
        positions = np.flatnonzero((self._at_most(running, slice(None)) >= least_gain) & (self.squares.css > 0))
        self.squares.ask_for_exact(positions)
        self.squares.settle()
        is_aliased = self._s(running, positions) + self._fixed.s_error[positions] < self._fixed.least_s[positions]
        positions = positions[~is_aliased & (self._at_most(running, positions) >= least_gain)]
        s = np.maximum(self._s(running, positions), 1e-100)
        return Reaching(positions, running.c[positions] ** 2 / s, self._at_most(running, positions), s)

    def ask_for_exact(self, least_gain: float, comm: Comm) -> Callable[[], None]:
        """Collective, as is the function that it gives. That makes s exact wherever the gain may reach `least_gain`.

        Any other marker's s is then an estimate: its squares that are not along the leading eigenvectors are weighted
        as those of some evenly spaced markers are, on average.
        """
        squares = self.squares
        running = self._running()
        is_wanted = (self._at_most(running, slice(None)) >= least_gain) | self._may_be_imprecise(running)
        sampled = self._evenly_spaced(comm)
        sampled = sampled[(squares.css[sampled] > 0) & ~squares.is_exact[sampled]]
        sampled_bounds = squares.values[sampled]
        squares.ask_for_exact(np.union1d(np.flatnonzero(is_wanted & (squares.css > 0)), sampled))

        def finish() -> None:
            squares.settle()
            of_rank = (squares.values[sampled] - sampled_bounds).sum(), squares.unseen[sampled].sum()
            shortfall, unseen = np.sum(comm.allgather(of_rank), axis=0)
            extra_weight = shortfall / unseen if unseen > 0 else 0.0
            self._hold(squares.values + np.where(squares.is_exact, 0, extra_weight * squares.unseen))

        return finish

    def make_all_exact(self) -> None:
        squares = self.squares
        squares.settle()
        if not squares.is_exact.all():
            squares.ask_for_all(most_vectors=self.fit.n)
            squares.settle()
        self._hold(squares.values.copy())

    @cached_property
    def _fixed(self) -> _Fixed:
        css = self.squares.css
        means = self.markers.backend.to_host(self.member.state.mean)
        norm = np.sqrt(css + self.fit.n * means**2)
        return _Fixed(norm, self._margins().s_error * norm * np.sqrt(css), np.where(css > 0, ALIASED * css, np.inf))

    def _running(self) -> _Running:
        self.squares.settle()
        to_host = self.markers.backend.to_host
        state = self.member.state
        held = self.squares.css if self._held is None else self._held
        return _Running(held - to_host(state.s), np.abs(to_host(state.c)), self._margins().c_error * self._fixed.norm)

    def _hold(self, whitened_squares: np.ndarray) -> None:
        """Give the back end's s these values of x'V⁻¹x."""
        self.markers.backend.copy(whitened_squares - self._running().explained, self.member.state.s)
        self._held = whitened_squares

    def _s(self, running: _Running, which: np.ndarray | slice) -> np.ndarray:
        """Or its lower bound."""
        return self.squares.values[which] - running.explained[which]

    def _at_most(self, running: _Running, which: np.ndarray | slice) -> np.ndarray:
        least_s = np.maximum(self._s(running, which) - self._fixed.s_error[which], self._fixed.least_s[which])
        return (running.c[which] + running.c_error[which]) ** 2 / least_s

    def _at_least(self, running: _Running, exact: np.ndarray) -> np.ndarray:
        """It is 0 for a marker that may be aliased."""
        s = self._s(running, exact)
        s_error = self._fixed.s_error[exact]
        least_c = np.maximum(running.c[exact] - running.c_error[exact], 0)
        return least_c**2 / np.where(s - s_error > self._fixed.least_s[exact], s + s_error, np.inf)

    def _may_be_imprecise(self, running: _Running) -> np.ndarray:
        """A flag for each marker that `MarkerTests` may have to refit from its genotypes, or to leave out."""
        css = self.squares.css
        return (css > 0) & (self._s(running, slice(None)) < 4 * PRECISE * css)

    def _evenly_spaced(self, comm: Comm) -> np.ndarray:
        """Collective. This slice's positions of some markers that do not depend on how the ranks share them all."""
        sizes = comm.allgather(len(self.markers))
        stride = max(sum(sizes) // _CALIBRATING, 1)
        return np.arange(-sum(sizes[: comm.rank]) % stride, len(self.markers), stride)
