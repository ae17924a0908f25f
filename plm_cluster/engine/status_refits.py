"""What the sums of a pass cannot give of a marker's test against a status: its saddlepoint p, and its own fit.

Few markers need those. They are unpacked in batches, in the back end, and `stats/column_tests.py` has the arithmetic.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..backends.base import MOST_ROWS, Array
from ..stats.column_tests import ColumnTests
from ..stats.firth import BatchFits
from ..stats.logistic_fit import LogisticFit
from ..threads import map_in_order
from .dense import centred_batches
from .reader import spans
from .sweep import Member

_CACHED_VALUES = 1 << 17  # in the rows that a CPU thread fits together


class StatusFits(NamedTuple):
    """Each has an entry for each marker. An effect is a log odds ratio, for one unit of dosage."""

    beta: np.ndarray
    se: np.ndarray
    fall: np.ndarray  # in the deviance, if the fit has no penalty


class StatusRefits:
    """Its methods take records of `HIT` in the order of the markers. With a genetic effect, they trust each s."""

    def __init__(self, member: Member, fit: LogisticFit) -> None:
        coding = member.markers.coding
        self._member = member
        self._fit = fit
        self._backend = member.markers.backend
        self._tests = ColumnTests(self._backend, fit.working)
        self._per_dosage = 2 / (coding.high - coding.low)  # the rows span 2, whatever the dosages do
        self._per_code = self._per_dosage * coding.scale

    def fits(self, records: np.ndarray, is_penalised: bool) -> StatusFits:
        """By Firth's method, or else by maximum likelihood."""
        fit_each = self._tests.by_firth if is_penalised else self._tests.by_likelihood
        found = np.empty((len(StatusFits._fields), len(records)))
        for part, rows, s0 in self._batches(records["position"]):
            beta, se, deviance = self._fitted(fit_each, rows, s0)
            ratios = self._ratios(records[part], s0)
            if is_penalised and not self._tests.refits_fixed_effects:  # the penalty cannot then undo their bias
                ratios *= self._fit.working.dispersion
            found[:, part] = StatusFits(
                beta=beta / ratios * self._per_dosage,
                se=se / np.sqrt(ratios) * self._per_dosage,
                fall=np.maximum(self._fit.working.deviance - deviance, 0) / ratios,
            )
        return StatusFits(*found)

    def tail_scores(self, records: np.ndarray, dispersion: float = 1.0) -> np.ndarray:
        """The saddlepoint -log10 p, for any residuals that the fit could have had. A marker may be listed again."""
        backend = self._backend
        positions, places = np.unique(records["position"], return_inverse=True)
        scores = np.empty(len(records))
        for part, rows, s0 in self._batches(positions):
            wanted = slice(*np.searchsorted(places, (part.start, part.stop)))
            in_batch = places[wanted] - part.start
            repeated = backend.take(rows, backend.to_backend(in_batch))
            ratios = self._ratios(records[wanted], s0[in_batch]) * dispersion
            scores[wanted] = self._tests.tail_scores(repeated, records["c"][wanted] * self._per_code, ratios)
        return scores

    def sums(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The c and s₀ in codes, with all their digits."""
        c = np.empty(len(records))
        s = np.empty(len(records))
        for part, rows, s0 in self._batches(records["position"]):
            c[part] = self._tests.scores(rows) / self._per_code
            s[part] = s0 / self._per_code**2
        return c, s

    def _ratios(self, records: np.ndarray, s0: np.ndarray) -> np.ndarray:
        return records["s"] * self._per_code**2 / s0 if self._fit.genetic else np.ones(len(s0))

    def _batches(self, positions: np.ndarray) -> Iterator[tuple[slice, Array, np.ndarray]]:
        """Each batch's place, its rows without the fixed effects, and their s₀."""
        for start, stop in spans(0, len(positions), MOST_ROWS):
            for part, rows in centred_batches(self._member, positions[start:stop]):
                if self._per_dosage != 1:
                    self._backend.blend(rows, self._per_dosage, rows, 0.0)
                yield slice(start + part.start, start + part.stop), rows, self._tests.adjust(rows)

    def _fitted(self, fit_each: Callable[[Array, np.ndarray], BatchFits], rows: Array, s0: np.ndarray) -> BatchFits:
        if self._backend.device:
            return fit_each(rows, s0)

        def of_part(part: slice) -> BatchFits:
            return fit_each(rows[part], s0[part])

        first, *others = itertools.starmap(slice, spans(0, len(rows), _CACHED_VALUES // self._fit.n + 2))
        fits = [of_part(first)]  # which also makes what the threads share
        fits += map_in_order(of_part, others, self._backend.threads)
        return BatchFits(*np.concatenate(fits, axis=1))
