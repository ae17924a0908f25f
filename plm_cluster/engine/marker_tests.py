"""Single-marker tests of many residuals of one model. Each is one more weight column, since they all share s.

The sums give a test to more digits than are reported, unless the model explains nearly all of the marker. Those few are
fitted from their own columns.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..backends.base import HIT, REASONS, Array, State
from ..stats.distributions import f_neg_log10_ps
from ..stats.model import ALIASED, PERFECT
from .gains import Gains
from .plan import COLUMNS_PER_PASS

_PRECISE = 1e-4  # the least share of its centred squares that a marker keeps, for its sums to be trusted


class Hits(NamedTuple):
    records: np.ndarray  # of `HIT`, in no order: at least those whose gain reaches the cut
    sample: np.ndarray  # of gains


def _by_column(parts: list[np.ndarray], n_columns: int) -> list[np.ndarray]:
    """NumPy moves words many times faster than records."""
    words = np.concatenate([own.view(np.int64) for own in parts]).reshape(-1, HIT.itemsize // 8)
    if n_columns == 1:
        return [words.view(HIT).ravel()]
    columns = words.view(HIT)["column"].ravel().astype(np.uint8)
    records = words.take(np.argsort(columns, kind="stable"), axis=0).view(HIT).ravel()
    return np.split(records, np.bincount(columns, minlength=n_columns).cumsum()[:-1])


class MarkerTests:
    """Each method asks for its columns, and gives a function for the outcome on this slice."""

    def __init__(self, gains: Gains) -> None:
        self.gains, self._model, self._backend = gains, gains.model, gains.markers.backend

    def f_values(self, gains: np.ndarray, rss: np.ndarray | float) -> np.ndarray:
        return gains / np.maximum(rss - gains, np.maximum(PERFECT * rss, 1e-300)) * (self._model.df_resid - 1)

    def best(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        """Each residual's largest -log10 p."""
        backend, parts = self._backend, []
        for start in range(0, len(residuals), COLUMNS_PER_PASS):
            own = residuals[start : start + COLUMNS_PER_PASS]
            parts.append(best := backend.to_backend(np.zeros(len(own))))
            self._ask(own, lambda _, state, sums, best=best: backend.peaks(state, sums, _PRECISE, best))

        def outcome() -> np.ndarray:
            self.gains.member.settle()
            gains = np.concatenate(list(map(backend.to_host, parts)))
            for hits in self._refitted(self._doubtful, residuals):
                np.maximum.at(gains, hits["column"], hits["c"] ** 2 / hits["s"])
            return f_neg_log10_ps(self.f_values(gains, np.vecdot(residuals, residuals)), 1, self._model.df_resid - 1)

        return outcome

    def hits(self, residuals: np.ndarray, cuts: np.ndarray, stride: int, phase: int) -> Callable[[], Iterator[Hits]]:
        """For each residual.

        The sample is of the markers whose position and `phase` add up to a multiple of `stride`.
        """
        backend, firsts = self._backend, range(0, len(residuals), COLUMNS_PER_PASS)
        found = {first: [np.empty(0, HIT)] for first in firsts}
        samples = {first: [np.empty((len(residuals[first:][:COLUMNS_PER_PASS]), 0))] for first in firsts}

        def use(first: int, own_cuts: Array, start: int, state: State, sums: Array) -> None:
            samples[first].append(backend.sampled(state, sums, _PRECISE, -(phase + start) % stride, stride))
            found[first].append(own := backend.hits(state, sums, _PRECISE, own_cuts))
            own["position"] += start

        for first in firsts:
            own = slice(first, first + COLUMNS_PER_PASS)
            self._ask(residuals[own], partial(use, first, backend.to_backend(cuts[own])))

        def outcome() -> Iterator[Hits]:
            self.gains.member.settle()
            for first in firsts:
                own = residuals[first : first + COLUMNS_PER_PASS]
                for hits in self._refitted(self._doubtful, own):
                    found[first].append(hits)
                    hits = hits[(hits["position"] + np.int64(phase)) % stride == 0].reshape(len(own), -1)
                    samples[first].append(hits["c"] ** 2 / hits["s"])
                for hits, sample in zip(
                    _by_column(found.pop(first), len(own)), np.hstack(samples.pop(first)), strict=True
                ):
                    yield Hits(hits, sample[sample >= 0])

        return outcome

    def window_bests(self, width: int, phase: int) -> tuple[np.ndarray, np.ndarray]:
        """For the model's own residual, the position and roughly the F of the best marker in each window. One begins
        where the position and `phase` add up to a multiple of `width`. This takes no pass.
        """
        model, n, parts = self._model, len(self.gains.markers), [(np.empty(0, np.int64), np.empty(0))]
        self.gains.check(model, [model.rss], catch_up=False)()
        head, shares = min(-phase % width, n), self.gains.member.state.rivalry
        for start, stop in itertools.pairwise(sorted({0, head, n - (n - head) % width, n})):
            positions, values = self._backend.window_best(shares[start:stop], -(-(stop - start) // width), False)
            parts.append((start + positions, values))
        positions, values = map(np.concatenate, zip(*parts, strict=True))
        return positions, self.f_values(values * model.rss, model.rss)

    def sample(self, first: int, stride: int) -> np.ndarray:
        """Likewise, the F of the markers `first::stride`, or a negative number."""
        state = self.gains.member.state
        return self.f_values(self._backend.sampled(state, state.c[None], _PRECISE, first, stride)[0], self._model.rss)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """As from `Gains`, with the markers that only their refit shows to be aliased."""
        indices, reasons = self.gains.left_out()
        fitted = [hits["position"] for hits in self._refitted(self._doubtful, self._model.residual[None])]
        others = self.gains.markers.indices[np.setdiff1d(self._doubtful, np.concatenate([self._doubtful[:0], *fitted]))]
        return np.append(indices, others), np.append(reasons, np.full(len(others), REASONS.index("aliased")))

    def rss_given(self, position: int, residual: np.ndarray) -> float:
        """With one marker in the model.

        As a fit nears perfection, the difference from its gain would lose its digits.
        """
        codes, _ = next(self.gains.member.codes(np.array([position])))
        rest = self._model.project(self.gains.markers.coding.impute(codes)).rest[0]
        left = residual - rest * (rest @ residual) / (rest @ rest)
        return float(left @ left)

    def _ask(self, residuals: np.ndarray, use: Callable[..., object]) -> None:
        self.gains.member.ask(self._model.as_weights(residuals), use)

    @cached_property
    def _doubtful(self) -> np.ndarray:
        """The positions of the markers that the back end passes over, but that may not be aliased."""
        if not len(imprecise := np.flatnonzero(self.gains.reasons(2 * _PRECISE) == REASONS.index("aliased"))):
            return imprecise
        imprecise = imprecise[self.gains.reasons(ALIASED)[imprecise] < 0]
        if not len(imprecise):
            return imprecise
        css, s = (self._backend.to_host(own)[imprecise] for own in self.gains.member.state[1:3])
        return imprecise[s <= _PRECISE * css]

    def _refitted(self, positions: np.ndarray, residuals: np.ndarray) -> Iterator[np.ndarray]:
        coding, done = self.gains.markers.coding, 0
        for codes, which in self.gains.member.codes(positions):
            split = self._model.project(coding.impute(codes))
            is_fitted = ~split.aliased[which]
            rows, own = np.array(which)[is_fitted], positions[done : done + len(which)][is_fitted]
            hits = np.empty((len(residuals), len(rows)), HIT)
            hits["column"], hits["position"] = np.arange(len(residuals))[:, None], own
            hits["c"], hits["s"] = (
                (residuals @ split.rest.T)[:, rows] / coding.scale,
                split.rest_ss[rows] / coding.scale**2,
            )
            hits["mean"] = (split.mean[rows] - coding.low) / coding.scale
            done += len(which)
            yield hits.ravel()
