"""Single-marker tests of many residuals of one model, such as those of several traits or of permutations.

A marker x has the gain c² / s for a residual r, where c = x'r and s is as in `gains.py`. All the residuals share s, so
each of them costs one more weight column. Arrays of residuals are residuals x samples.

The sums give a test to more digits than are reported, unless the model explains nearly all of the marker. Those few
markers are refitted from their genotypes.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..backends.base import HIT, REASONS, Array, State
from ..stats.distributions import f_neg_log10_ps, least_f
from ..stats.least_squares import ALIASED, PERFECT, LinearFit
from .gains import Gains
from .hits import gains_of, joined_words
from .sweep import Member
from .teams import Task

PRECISE = 1e-4  # the least share of its centred squares that a marker keeps, for its sums to be trusted
_ALIASED_REASON = REASONS.index("aliased")
_NO_SAMPLE = 1 << 30  # as a stride

# A marker's test against a residual, as a calibration takes it.
LISTED = np.dtype(
    [
        ("column", np.int64),  # the number of the residual
        ("position", np.int64),
        ("df", np.int64),
        ("share", np.float64),  # of the residual's sum of squares, that the marker explains
        ("most_share", np.float64),  # that it may explain
        ("largest", np.float64),  # about the most that one sample can have of the marker's rest, scaled to length 1
        ("is_rough", bool),  # whether only a refit can tell its test
    ],
    align=True,
)


class MarkerHits(NamedTuple):
    """What a slice gives for one residual."""

    records: np.ndarray  # of `HIT`, in no order: at least the markers whose gain reaches the cut
    sample: np.ndarray  # the gains of evenly spaced markers


class _Collected(NamedTuple):
    """The hits of a batch of residuals, block by block."""

    residuals: np.ndarray
    records: list[np.ndarray]  # each of `HIT`
    samples: list[np.ndarray]  # each is residuals x sampled markers, with -1 for a marker that is passed over


class MarkerTests:
    """A method that asks for columns gives a function, which makes the pass and gives the outcome."""

    refitted_p = 0.0  # `refit` may change the test of a marker whose p is under this

    def __init__(self, gains: Gains) -> None:
        self.gains = gains
        self.member = gains.member
        self._backend = gains.markers.backend

    @property
    def _fit(self) -> LinearFit:
        """A selection gives the gains another fit when a marker leaves, or the variances change."""
        return self.gains.fit

    def prepare(self, may_estimate: bool) -> Task[None]:
        """Collective. Whatever must come before a scan's `hits`. Unless it `may_estimate`, every test is exact."""
        yield from ()

    def are_exact(self, positions: np.ndarray) -> np.ndarray | None:
        """A flag for each of some markers, or None if no marker's test is only an estimate."""
        return None

    def refit(self, hits: np.ndarray, rss: np.ndarray) -> None:
        """Where a marker has variances of its own, change the c and s of its `HIT`, and the rss that it leaves."""

    def f_values(self, gains: np.ndarray, rss: np.ndarray | float) -> np.ndarray:
        """F = gain / (rss - gain) times the residual df with the marker fitted. A perfect fit has a finite F."""
        least_rss = np.maximum(PERFECT * rss, 1e-300)
        return gains / np.maximum(rss - gains, least_rss) * (self._fit.df_resid - 1)

    def least_gain(self, p: float) -> float:
        """Of a marker that has that p for the fit's own residual."""
        df = self._fit.df_resid - 1
        f = least_f(p, df)
        return self._fit.rss * f / (f + df)

    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        """Ask for each residual's largest -log10 p on this slice."""
        backend = self._backend

        def raise_peaks(peaks: Array, _: int, state: State, sums: Array) -> None:
            backend.peaks(state, sums, PRECISE, peaks)

        peaks_by_batch = []
        for part in _batches(len(residuals), self.member.width):
            peaks = backend.to_backend(np.zeros(len(residuals[part])))
            peaks_by_batch.append(peaks)
            self._ask(residuals[part], partial(raise_peaks, peaks))

        def outcome() -> np.ndarray:
            self.member.settle()
            best_gains = np.concatenate([backend.to_host(peaks) for peaks in peaks_by_batch])
            for records in self._refit_imprecise(residuals):
                np.maximum.at(best_gains, records["column"], gains_of(records))
            f = self.f_values(best_gains, np.vecdot(residuals, residuals))
            return f_neg_log10_ps(f, 1, self._fit.df_resid - 1)

        return outcome

    def listed_of_each(self, residuals: np.ndarray, most_p: float) -> Callable[[], np.ndarray]:
        """Ask for the `LISTED` tests of all the residuals that have at most that nominal p."""
        rss = np.vecdot(residuals, residuals)
        answer = self.hits(residuals, rss * (self.least_gain(most_p) / self._fit.rss), _NO_SAMPLE, phase=0)

        def outcome() -> np.ndarray:
            of_residuals = [found.records for found in answer()]
            columns = np.repeat(np.arange(len(residuals)), list(map(len, of_residuals)))
            hits = np.concatenate([records.view(np.int64) for records in of_residuals]).view(HIT)
            listed = listed_hits(hits, gains_of(hits) / np.maximum(rss, 1e-300)[columns], self.member)
            listed["column"] = columns
            return listed

        return outcome

    def listed(self, most_p: float) -> np.ndarray:
        """The `LISTED` tests of the fit's own residual that may have at most that nominal p."""
        found = self.gains.reaching(self.least_gain(most_p))
        means, css = self.gains.on_host(found.positions, self.member.state.mean, self.member.state.css)
        listed = _listed(found.positions, found.gains / self._fit.rss, means, found.s, self.member)
        listed["most_share"] = np.minimum(found.at_most / self._fit.rss, 1)
        listed["is_rough"] = found.s <= PRECISE * css
        return listed

    def hits(
        self, residuals: np.ndarray, cuts: np.ndarray, stride: int, phase: int
    ) -> Callable[[], Iterator[MarkerHits]]:
        """Ask, for each residual, for the markers whose gain reaches its cut and for a sample of all the gains.

        The sample is of the markers whose position and `phase` add up to a multiple of `stride`.
        """
        backend = self._backend

        def collect(batch: _Collected, batch_cuts: Array, start: int, state: State, sums: Array) -> None:
            first_sampled = -(phase + start) % stride
            batch.samples.append(backend.sampled(state, sums, PRECISE, first_sampled, stride))
            records = backend.hits(state, sums, PRECISE, batch_cuts)
            records["position"] += start
            batch.records.append(records)

        batches = []
        for part in _batches(len(residuals), self.member.width):
            batch = _Collected(residuals[part], [np.empty(0, HIT)], [np.empty((len(residuals[part]), 0))])
            batches.append(batch)
            self._ask(batch.residuals, partial(collect, batch, backend.to_backend(cuts[part])))

        def outcome() -> Iterator[MarkerHits]:
            self.member.settle()
            for batch in batches:
                yield from self._finished(batch, stride, phase)

        return outcome

    def window_bests(self, width: int, phase: int) -> tuple[np.ndarray, np.ndarray]:
        """For the model's residual, the position and roughly the F of the best marker in each window of markers.

        A window begins where the position and `phase` add up to a multiple of `width`. This takes no pass.
        """
        backend = self._backend
        shares_of_rss = self.gains.rivalry()
        first_whole = min(-phase % width, len(shares_of_rss))  # the markers before this are a part of a window
        positions = [np.empty(0, np.int64)]
        best_shares = [np.empty(0)]
        for start, stop in itertools.pairwise(sorted({0, first_whole, len(shares_of_rss)})):
            shares = shares_of_rss[start:stop]
            found = backend.empty(-(-len(shares) // width), dtype=np.int64)
            backend.window_best(shares, width, 1, found)
            best_shares.append(backend.to_host(backend.take(shares, found)))
            positions.append(start + backend.to_host(found))
        rss = self._fit.rss
        return np.concatenate(positions), self.f_values(np.concatenate(best_shares) * rss, rss)

    def sample(self, first: int, stride: int) -> np.ndarray:
        """For the model's residual, the F of the markers `first::stride`. This takes no pass.

        A marker that is passed over has a negative number.
        """
        state = self.member.state
        gains = self._backend.sampled(state, state.c[None], PRECISE, first, stride)[0]
        return self.f_values(gains, self._fit.rss)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """What `Gains.left_out` gives, and also the markers that only their refit shows to be aliased."""
        indices, reasons = self.gains.left_out()
        aliased = self._imprecise
        fitted = [records["position"] for records in self._refit_imprecise(self._fit.residual[None])]
        if fitted:
            aliased = np.setdiff1d(aliased, np.concatenate(fitted))
        indices = np.append(indices, self.gains.markers.indices[aliased])
        return indices, np.append(reasons, np.full(len(aliased), _ALIASED_REASON))

    def rss_given(self, position: int, residual: np.ndarray) -> float:
        """The sum of squares that is left of a residual once one marker is in the model.

        It is found from the genotypes, since the rss less the gain loses its digits as a fit nears perfection.
        """
        codes, _ = next(self.member.codes(np.array([position])))
        rest = self._fit.project(self.gains.markers.coding.impute(codes)).rest[0]
        left = residual - rest * (rest @ residual) / (rest @ rest)
        return float(left @ left)

    def _ask(self, residuals: np.ndarray, use: Callable[..., object]) -> None:
        self.member.ask(self._fit.as_weights(residuals), use)

    def _finished(self, batch: _Collected, stride: int, phase: int) -> Iterator[MarkerHits]:
        """Add the imprecise markers to a batch, and sort it by residual. That empties the batch, to save memory."""
        n_residuals = len(batch.residuals)
        for records in self._refit_imprecise(batch.residuals):
            batch.records.append(records)
            is_sampled = (records["position"] + np.int64(phase)) % stride == 0
            batch.samples.append(gains_of(records[is_sampled]).reshape(n_residuals, -1))
        records_by_residual = _by_column(batch.records, n_residuals)
        batch.records.clear()
        samples = np.hstack(batch.samples)
        batch.samples.clear()
        for records, sample in zip(records_by_residual, samples, strict=True):
            yield MarkerHits(records, sample[sample >= 0])

    @cached_property
    def _imprecise(self) -> np.ndarray:
        """The positions of the markers that the back end passes over, but that may not be aliased."""
        positions = np.flatnonzero(self.gains.reasons(2 * PRECISE) == _ALIASED_REASON)
        if len(positions):
            positions = positions[self.gains.reasons(ALIASED)[positions] < 0]
        if not len(positions):
            return positions
        state = self.member.state
        css = self._backend.to_host(state.css)[positions]
        s = self._backend.to_host(state.s)[positions]
        return positions[s <= PRECISE * css]

    def _refit_imprecise(self, residuals: np.ndarray) -> Iterator[np.ndarray]:
        """In batches, a `HIT` for each residual and each imprecise marker that proves not to be aliased."""
        coding = self.gains.markers.coding
        n_done = 0
        for codes, row_of_marker in self.member.codes(self._imprecise):
            positions = self._imprecise[n_done : n_done + len(row_of_marker)]
            n_done += len(positions)
            projected = self._fit.project(coding.impute(codes))
            is_fitted = ~projected.aliased[row_of_marker]
            rows = np.array(row_of_marker)[is_fitted]
            # The model works in dosages, and a hit is in codes.
            records = np.empty((len(residuals), len(rows)), HIT)
            records["column"] = np.arange(len(residuals))[:, None]
            records["position"] = positions[is_fitted]
            records["c"] = (residuals @ projected.rest.T)[:, rows] / coding.scale
            records["s"] = projected.rest_ss[rows] / coding.scale**2
            records["mean"] = (projected.mean[rows] - coding.low) / coding.scale
            yield records.ravel()


def listed_hits(hits: np.ndarray, shares: np.ndarray, member: Member) -> np.ndarray:
    """Records of `HIT` for one residual, as `LISTED`."""
    return _listed(hits["position"], shares, hits["mean"], hits["s"], member)


def _listed(positions: np.ndarray, shares: np.ndarray, means: np.ndarray, s: np.ndarray, member: Member) -> np.ndarray:
    listed = np.zeros(len(positions), LISTED)
    listed["position"] = positions
    listed["df"] = 1
    listed["share"] = listed["most_share"] = np.minimum(shares, 1)
    farthest = np.maximum(means, member.markers.coding.top - means)
    listed["largest"] = np.minimum(farthest / np.sqrt(s), 1)
    return listed


def _batches(n_residuals: int, width: int) -> list[slice]:
    return [slice(first, first + width) for first in range(0, n_residuals, width)]


def _by_column(parts: list[np.ndarray], n_columns: int) -> list[np.ndarray]:
    """Join arrays of `HIT`, and split them by column."""
    words = joined_words(parts)
    if n_columns == 1:
        return [words.view(HIT).ravel()]
    columns = words.view(HIT)["column"].ravel().astype(np.uint8)
    order = np.argsort(columns, kind="stable")
    records = words.take(order, axis=0).view(HIT).ravel()
    ends = np.bincount(columns, minlength=n_columns).cumsum()
    return np.split(records, ends[:-1])
