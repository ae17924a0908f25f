"""Single-marker tests of many residuals of one model. Each is one more weight column, since they all share s.

The sums give a test to more digits than are reported, unless the model explains nearly all of the marker. Those few are
fitted from their own columns.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from ..backends.base import HIT, REASONS, Array, State
from ..stats.distributions import f_neg_log10_ps
from ..stats.model import ALIASED, PERFECT
from .gains import Gains
from .plan import COLUMNS_PER_PASS

_PRECISE = 1e-4  # the least share of its centred squares that a marker keeps, for its sums to be trusted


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

    def hits(self, residuals: np.ndarray, cuts: np.ndarray, stride: int, phase: int) -> Callable[[], list[np.ndarray]]:
        """For each residual, in the order of the slice, at least what the back ends' `hits` gives."""
        backend, parts = self._backend, [np.empty(0, HIT)]

        def use(first: int, own_cuts: Array, start: int, state: State, sums: Array) -> None:
            parts.append(found := backend.hits(state, sums, _PRECISE, own_cuts, stride, (phase + start) % stride))
            found["column"] += first
            found["position"] += start

        for first in range(0, len(residuals), COLUMNS_PER_PASS):
            own = slice(first, first + COLUMNS_PER_PASS)
            self._ask(residuals[own], partial(use, first, backend.to_backend(cuts[own])))

        def outcome() -> list[np.ndarray]:
            self.gains.member.settle()
            parts.extend(self._refitted(self._doubtful, residuals))
            # NumPy moves words many times faster than records.
            words = np.concatenate([own.view(np.int64) for own in parts]).reshape(-1, HIT.itemsize // 8)
            parts.clear()
            keys = words[:, 0] << 32 | words[:, 0] >> 32  # the column, and then the position
            order = np.argsort(keys)
            found = words.take(order, axis=0).view(HIT).ravel()
            return np.split(found, np.searchsorted(keys[order], np.arange(1, len(residuals)) << 32))

        return outcome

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
