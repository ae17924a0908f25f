"""Every marker's gain c² / s in a mixed model that has no matrix.

One pass gives each marker its exact c = x'Py. Its s = x'Px would take a solve of its own, so that is first estimated:
for a probe w whose covariance is P, the mean of (x'w)² is s. The estimate from r probes is s χ²(r) / r at worst,
whatever the marker and the population. So it also tells which markers may matter, and the root solves for those
exactly.
"""

from collections.abc import Callable

import numpy as np

from ..backends.base import HIT, Array, State
from ..comm import Comm
from ..stats.least_squares import ALIASED, LinearFit
from ..stats.probed_covariance import N_PROBES, ProbedCovariance
from .gains import Gains, Reaching
from .hits import gains_of, hits_by_block, largest_gains
from .sweep import Member

CLOSE = 2e-6  # solved gains that differ by a smaller share than this may tie
# An estimate of s is more than so many times too high, or too low, with a chance under one in a million. That
# allows for the probes' tolerance.
TOO_HIGH = 1.57
_TOO_LOW = 1.68
_MOST_SOLVED = 64  # at once

# A marker that the root is told of. `index` is its place in the file; `c` and the estimate `s` are in codes.
NOMINEE = np.dtype([("column", np.int32), ("index", np.int64), ("c", np.float64), ("s", np.float64)])
# For some nominees, the gain under which each is of no interest, given a gain that each is sure to have.
Floors = Callable[[np.ndarray], np.ndarray | float]


class ProbedGains(Gains):
    """The running s is an estimate, and begins again whenever the fit changes. Making and restarting are collective."""

    def __init__(self, member: Member, fit: LinearFit, comm: Comm) -> None:
        self.comm = comm
        super().__init__(member, fit)

    @property
    def covariance(self) -> ProbedCovariance:
        assert isinstance(self.fit.covariance, ProbedCovariance)
        return self.fit.covariance

    def nominees(self, records: np.ndarray) -> np.ndarray:
        """Collective. All the ranks' records of `HIT` in turn, as `NOMINEE`."""
        nominees = np.empty(len(records), NOMINEE)
        for field in ("column", "c", "s"):
            nominees[field] = records[field]
        nominees["index"] = self.markers.indices[records["position"]]
        return self.comm.joined(nominees)

    def near_best(self, weights: np.ndarray | None, within: float) -> np.ndarray:
        """Collective. For each column of weights, the markers whose estimated gain is `within` a factor of the largest.

        The weights are those of at most COLUMNS_PER_PASS residuals. None stands for the fit's own, which takes no pass.
        """
        cuts = largest_gains(self.member, weights, self.comm) / within
        return self.nominees(np.concatenate(hits_by_block(self.member, weights, cuts)))

    def may_be_best(self) -> np.ndarray:
        """Collective. The nominees among which the marker with the largest gain is."""
        return self.near_best(None, TOO_HIGH * _TOO_LOW * self.covariance.drift)

    def reaching(self, least_gain: float) -> Reaching:
        self.member.settle()
        hits = self.estimated_hits(least_gain / self._most_overstated)
        gains = gains_of(hits)
        return Reaching(hits["position"], gains, gains * self._most_overstated, hits["s"])

    def estimated_hits(self, cut: float) -> np.ndarray:
        """A `HIT` for each marker of this slice whose estimated gain reaches the cut. The pass must have been made."""
        if not len(self.markers):
            return np.empty(0, HIT)
        backend = self.markers.backend
        state = self.member.state
        return backend.hits(state, state.c[None], ALIASED, backend.to_backend(np.array([cut])))

    @property
    def _most_overstated(self) -> float:
        """How many times too high an estimate of s may be."""
        return TOO_HIGH * self.covariance.drift

    def solved(self, nominees: np.ndarray, floors: Floors) -> np.ndarray:
        """Collective. Each nominee's exact s, or NaN if its gain proved to be under its floor first."""
        return self.covariance.kinship.led(lambda: self._solved(nominees, floors))

    def best_gains(self, nominees: np.ndarray, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Collective. Each column's largest exact gain, and each nominee's exact gain, or 0 if it fell short."""

        def largest(gains: np.ndarray) -> np.ndarray:
            of_columns = np.zeros(n_columns)
            np.maximum.at(of_columns, nominees["column"], gains)
            return of_columns

        exact_s = self.solved(nominees, lambda sure_gains: largest(sure_gains)[nominees["column"]] * (1 - CLOSE))
        gains = np.nan_to_num(nominees["c"] ** 2 / exact_s)
        return largest(gains), gains

    def _ask_for_start(self) -> None:
        fit = self.fit
        covariance = self.covariance
        backend = self.markers.backend
        weights = fit.as_weights(np.vstack([fit.vectors, fit.residual]))
        # A raw column x has the coordinates x @ duals' on the raw vectors, which span the fixed effects.
        self._duals = weights[:-1]
        self._raw_vectors = covariance.times(self._duals)

        def begin(_: int, state: State, sums: Array) -> None:
            backend.copy(sums[0], state.c)
            backend.clear(state.s)

        self.member.ask(weights[-1:], begin)
        width = covariance.kinship.width
        for start in range(0, N_PROBES, width):
            probes = covariance.probes()[start : start + width]
            if fit.n_vectors:
                probes = probes - probes @ self._raw_vectors.T @ self._duals
            self._advance(probes, shrinks=-1 / N_PROBES, shifts=0)
            if self.markers.is_resident:  # a wider pass would save nothing, and its weights would take much memory
                self.member.settle()

    def _solved(self, nominees: np.ndarray, floors: Floors) -> np.ndarray:
        """The most promising go first, since they may raise the floors of the others."""
        squares = nominees["c"] ** 2
        indices, firsts, marker_of_nominee = np.unique(nominees["index"], return_index=True, return_inverse=True)
        estimates = nominees["s"][firsts]  # this and the next three have an entry for each distinct marker
        exact = np.full(len(indices), np.nan)
        at_least = estimates / self._most_overstated
        at_most = np.full(len(indices), np.inf)

        def are_wanted() -> np.ndarray:
            sure_gains = squares / at_most[marker_of_nominee]
            may_reach_floor = squares >= floors(sure_gains) * at_least[marker_of_nominee]
            return np.bincount(marker_of_nominee[may_reach_floor], minlength=len(indices)) > 0

        def still_wanted(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
            at_least[batch] = np.maximum(at_least[batch], lower)
            at_most[batch] = upper
            return are_wanted()[batch]

        waiting = np.argsort(-squares[firsts] / estimates, kind="stable")
        while len(waiting := waiting[are_wanted()[waiting]]):
            batch, waiting = np.split(waiting, [min(self.covariance.kinship.width, _MOST_SOLVED)])
            exact[batch] = self.covariance.forms(self._rests(indices[batch]), still_wanted)
        return exact[marker_of_nominee]

    def _rests(self, indices: np.ndarray) -> Array:
        """What the fixed effects leave of some markers' codes, in the kinship's memory. For those, s = x'V⁻¹x."""
        kinship = self.covariance.kinship
        algebra = kinship.algebra
        rows = kinship.centred_markers(indices)
        if len(self._duals):
            coordinates = algebra.products(rows, algebra.to_backend(self._duals))
            algebra.subtract(rows, coordinates, algebra.to_backend(self._raw_vectors))
        return rows
