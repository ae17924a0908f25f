"""Every marker's score test at a logistic fit: the chi-square c² / s, where c = x'(y - μ) and s = x'Px.

With the weights w = μ (1 - μ), and the directions D of the fixed effects, independent samples have

    s = Σ w x² - |D W x|²,

which takes one pass. With a genetic effect the pass gives only an estimate of s (`pql.Approximation`), and the root
solves exactly for the markers that matter. The weights change with every column that enters, so the running numbers
then begin again.
"""

import math

import numpy as np

from ..backends.base import FILTERS_ONLY, HIT, Array, State
from ..comm import Comm
from ..stats.least_squares import ALIASED
from ..stats.logistic_fit import LogisticFit
from .gains import Advance
from .hits import hits_by_block, joined_words, largest_gains
from .marker_tests import PRECISE
from .reader import spans
from .stretches import rising_order
from .sweep import Member

_PRECISE_BESIDE_MEAN = 1e-6  # as PRECISE, for the squares of its mean, which the sums of squares here include


class StatusScores:
    """Making and restarting them is collective, and asks for a pass.

    In the back end, s is over the mean weight, and so compares with a marker's centred squares. The records of `HIT`
    that this gives have the true c and s, in codes.
    """

    def __init__(self, member: Member, fit: LogisticFit, comm: Comm) -> None:
        self.member = member
        self.markers = member.markers
        self.comm = comm
        self.n_markers = sum(comm.allgather(len(self.markers)))  # of all the ranks
        self.restart(fit)

    def restart(self, fit: LogisticFit) -> None:
        backend = self.markers.backend
        self.fit = fit
        self.most_overstated = 1.0  # how many times too high a running s may be
        self._unit = float(fit.weights.mean())
        rest_share = 1.0
        columns = fit.working.directions * fit.weights
        shrinks = np.ones(len(columns))
        if fit.genetic:
            near = fit.genetic.kinship.led(lambda: fit.covariance.approximation())
            self.most_overstated = near.most_overstated
            rest_share = near.rest_share
            columns = np.vstack([columns, near.columns])
            shrinks = np.append(shrinks * rest_share, near.shrinks)

        def begin(_: int, state: State, squares: Array) -> None:
            backend.copy(squares[0], state.s)
            backend.clear(state.c)

        self.member.ask(fit.weights[None] * (rest_share / self._unit), begin, squared=True)
        columns = np.vstack([columns, fit.residual]) / math.sqrt(self._unit)
        factors = np.zeros((3, len(columns)))
        factors[0, :-1] = shrinks
        factors[1, -1] = 1
        for start, stop in spans(0, len(columns), self.member.width):
            self.member.ask(columns[start:stop], Advance(backend, factors[:, start:stop].copy()))

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of this slice's markers that have no test, and each one's reason."""
        self.member.settle()
        reasons = self.markers.backend.reasons(self.member.state, FILTERS_ONLY._replace(aliased=ALIASED))
        return self.markers.left_out(reasons)

    def largest(self, residuals: np.ndarray | None = None) -> np.ndarray:
        """Collective. The largest chi-square of all the ranks, for each of some other residuals, or for the fit's."""
        return largest_gains(self.member, self._as_weights(residuals), self.comm)

    def reaching(self, cuts: np.ndarray, residuals: np.ndarray | None = None) -> np.ndarray:
        """A `HIT` for each residual and each marker whose chi-square reaches its cut, in the order of the markers."""
        found = hits_by_block(self.member, self._as_weights(residuals), cuts)
        records = _in_order(found, len(self.markers) if len(cuts) == 1 else None)
        records["c"] *= math.sqrt(self._unit)
        records["s"] *= self._unit
        return records

    def sampled(self, first: int, stride: int) -> np.ndarray:
        """The chi-squares of the markers `first::stride`, or -1 where there is none."""
        self.member.settle()
        state = self.member.state
        return self.markers.backend.sampled(state, state.c[None], ALIASED, first, stride)[0]

    def are_imprecise(self, records: np.ndarray) -> np.ndarray:
        """Whether each s is so small a difference of sums that it has lost some digits."""
        n = self.fit.n
        most_squares = n * self.markers.coding.top**2
        flags = records["s"] < (PRECISE / 4 + _PRECISE_BESIDE_MEAN) * most_squares * self._unit
        few = records[flags]
        least = PRECISE * self.centred_squares(few) + _PRECISE_BESIDE_MEAN * n * few["mean"] ** 2
        flags[np.flatnonzero(flags)] = few["s"] / self._unit < least
        return flags

    def centred_squares(self, records: np.ndarray) -> np.ndarray:
        backend = self.markers.backend
        positions = backend.to_backend(records["position"].astype(np.int64))
        return backend.to_host(backend.take(self.member.state.css, positions)) if len(records) else np.empty(0)

    def exact_variances(self, records: np.ndarray) -> np.ndarray:
        """Collective. The s of this rank's records, with no estimate."""
        genetic = self.fit.genetic
        if not genetic:
            return records["s"]
        mine = self.markers.indices[records["position"]].astype(np.int64)
        indices = np.unique(self.comm.joined(mine))

        def solve() -> np.ndarray:
            covariance = self.fit.covariance
            batches = (indices[start:stop] for start, stop in spans(0, len(indices), genetic.kinship.width))
            return np.concatenate([[], *(covariance.forms(covariance.kinship.centred_markers(at)) for at in batches)])

        return genetic.kinship.led(solve)[np.searchsorted(indices, mine)]

    def _as_weights(self, residuals: np.ndarray | None) -> np.ndarray | None:
        return None if residuals is None else residuals / math.sqrt(self._unit)


def _in_order(parts: list[np.ndarray], n_markers: int | None) -> np.ndarray:
    """Join arrays of `HIT`, by position. With `n_markers`, no marker is there twice."""
    words = joined_words(parts)
    positions = words.view(HIT)["position"].ravel()
    order = np.argsort(positions, kind="stable") if n_markers is None else rising_order(positions, n_markers)
    return words.take(order, axis=0).view(HIT).ravel()


def chi_squares_of(records: np.ndarray) -> np.ndarray:
    return records["c"] ** 2 / records["s"]
