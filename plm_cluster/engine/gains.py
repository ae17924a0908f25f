"""Every marker's gain in a growing model, kept up to date at the cost of one pass per step.

A marker x has s = |x|² - |Q'x|² and c = x'r, and would lower the rss by c² / s. When the basis Q gains a vector q,
one pass gives d = x'q, and then s -= d² and c -= d (q'r). These running numbers only nominate: each marker that could
win or tie within their rounding error is refitted from its own column, and that decides.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ..backends.base import Contenders, Filters, Margins, pitch
from ..stats.model import ALIASED, Model, Projection
from .slice import Slice

TIE = 1e-9  # statistics this close to the best, relative to it, are tied
ROUNDING = 1e-13  # allowed in a sum x'w, relative to |x| |w|
COLUMNS_PER_PASS = 128
_REFIT_VALUES = 1 << 19  # genotypes unpacked at once


class Gains:
    """The gains of one slice for one model. `analysed` flags the model's samples among the store's."""

    def __init__(self, markers: Slice, model: Model, analysed: np.ndarray, max_missing: float, min_maf: float) -> None:
        self.markers, self._model = markers, model
        self._samples = slice(None) if analysed.all() else np.flatnonzero(analysed)
        backend, coding = markers.backend, markers.coding
        self._state = backend.new_state(len(markers))
        self._first_length = float(np.sqrt(model.rss))
        self._tally: Counter[str] = Counter()

        left_out = np.full((1, pitch(coding, markers.n_samples) * 8 // coding.bits), coding.missing)
        left_out[0, np.flatnonzero(analysed)] = 0
        mask = backend.to_backend(coding.pack(left_out)[0])
        filters = Filters(model.n, coding.top, max_missing, min_maf)

        first = int(len(model.group_sizes) == 1)  # the mean is out of s already, so an intercept alone needs no column
        for start in range(first, model.rank + 1, COLUMNS_PER_PASS):
            columns = np.empty((min(COLUMNS_PER_PASS, model.rank + 1 - start), model.n))
            model.contrasts(start, columns)
            is_residual = np.arange(start, start + len(columns)) == model.rank
            self._sweep(
                columns, np.array([~is_residual, is_residual], float), (mask, filters) if start == first else None
            )
        self._found: Contenders | None = None

    @property
    def slack(self) -> float:
        """Gains that differ by more than this cannot tie in F."""
        return 2 * TIE * self._model.rss

    def left_out(self) -> dict[str, int]:
        """This slice's markers that cannot enter the model as it now stands, each under its first reason."""
        tally = {reason: self._tally[reason] for reason in ("max_missing", "min_maf", "constant")}
        return tally | {"aliased": self.contenders().n_aliased}

    def project_out(self, column: Projection) -> None:
        """Begin the pass for a column that is about to enter the model. A GPU does it while the host goes on."""
        rest, ss = column.rest, float(column.rest_ss[0])
        self._sweep(rest, np.array([[1 / ss], [-float(rest[0] @ self._model.residual) / ss]]))
        self._found = None

    def contenders(self) -> Contenders:
        """The markers of this slice that may have the largest gain."""
        if self._found is None:
            margins = Margins(float(self._model.n), ROUNDING, ROUNDING * self._first_length, ALIASED, self.slack)
            self._found = self.markers.backend.contenders(self._state, margins)
        return self._found

    def codes(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Some markers' codes for the analysed samples, in batches: the distinct rows, and which each marker has."""
        size = max(1, _REFIT_VALUES // self.markers.n_samples)
        for start in range(0, len(positions), size):
            rows = self.markers.rows(positions[start : start + size])
            distinct: dict[bytes, int] = {}
            which = [distinct.setdefault(row.tobytes(), len(distinct)) for row in rows]
            rows = np.frombuffer(b"".join(distinct), np.uint8).reshape(len(distinct), -1)
            yield self.markers.coding.unpack(rows, self.markers.n_samples)[:, self._samples], which

    def _sweep(self, columns: np.ndarray, factors: np.ndarray, first: tuple[object, Filters] | None = None) -> None:
        """One pass with some weight columns. The first also finds each marker's mean, and filters."""
        backend, coding = self.markers.backend, self.markers.coding
        if self._model.n < self.markers.n_samples:
            analysed, columns = columns, np.zeros((len(columns), self.markers.n_samples))
            columns[:, self._samples] = analysed
        weights, on_backend = backend.weights(columns, coding), None
        for start, stop, genotypes in self.markers.sweep(len(columns) + (3 if first else 0)):
            state = self._state.part(start, stop)
            if first:
                self._tally.update(
                    backend.start(state, backend.moments(genotypes, coding, first[0]), first[1])._asdict()
                )
            sums = backend.sums(genotypes, coding, weights, state.mean if self._tally["with_missing"] else None)
            if on_backend is None:  # not sooner, so that the device starts on the sums at once
                on_backend = backend.to_backend(factors)
            backend.advance(state, sums, on_backend)
