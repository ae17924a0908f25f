"""Every marker's gain when it has a slope in each family. The families are the model's groups.

A marker is then one column per family, so s is a matrix and c a vector, and each vector of the basis is one weight
column per family. The back end takes the sums, and the host keeps the rest.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..backends.base import FILTERS_ONLY, REASONS, Array, State
from ..stats.distributions import f_neg_log10_ps
from ..stats.model import Model
from .plan import COLUMNS_PER_PASS
from .reader import spans
from .sweep import Member, counting

MAX_NESTED_LEVELS = COLUMNS_PER_PASS


def bytes_per_marker(n_families: int) -> int:
    return 8 * (n_families + 3 + _rows_at_once(n_families)) * n_families + 64


def _rows_at_once(n_families: int) -> int:
    """Basis vectors whose sums are held, and then taken out of s in one sweep over it."""
    return n_families // 4 + 1


def by_family(model: Model, rows: np.ndarray) -> np.ndarray:
    """Each row as one for each family, with 0 in the others."""
    flags = model.groups == np.arange(len(model.group_sizes))[:, None]
    return (rows[:, None] * flags).reshape(-1, model.n)


def _take_out(
    s: np.ndarray, c: np.ndarray, sums: np.ndarray, shrink: int, shifts: np.ndarray, start: int, stop: int
) -> None:
    for first, last in spans(start, stop, (1 << 16) // s[0].size):
        own = sums[first:last]
        if shrink:
            s[first:last] -= (shrink * own).swapaxes(1, 2) @ own
        c[first:last, 0] += shifts @ own


class NestedGains:
    def __init__(self, member: Member, model: Model) -> None:
        self.member, self.markers, self.model = member, member.markers, model
        m, n = len(member.markers), len(model.group_sizes)
        self._s, self._css, self._c = np.zeros((m, n, n)), np.zeros((m, n)), np.zeros((m, 1, n))
        self._held = np.empty((m, _rows_at_once(n), n))
        counts = (
            np.bincount(member.samples[model.groups == family], minlength=len(member.analysed)) for family in range(n)
        )
        self._countings = [self.markers.backend.to_backend(counting(self.markers.coding, own)) for own in counts]
        member.see_rows = self._start
        self._advance(model.vectors, 1, np.zeros(model.n_vectors))
        self._advance(model.residual[None], 0, np.ones(1))
        self._n_applied = model.n_vectors

    def catch_up(self) -> None:
        """Ask for the pass for all that has entered the model."""
        self._apply(self.model, self._n_applied, 1)
        self._n_applied = self.model.n_vectors

    def give_back(self, smaller: Model, restored: Model) -> None:
        """As for `Gains`."""
        self.catch_up()
        self._apply(restored, smaller.n_vectors, -1)
        self.model, self._n_applied = smaller, smaller.n_vectors

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Each marker's -log10 p, or -1 if it cannot be tested; and whether only a refit can tell."""
        self.member.settle()
        gains, df, is_doubtful = self._solved(0, self._c)
        return self._scores(gains[:, 0], df, self.model.rss), is_doubtful

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        scores, is_doubtful = self.scores()
        reasons = self.markers.backend.reasons(self.member.state, FILTERS_ONLY)
        reasons[(reasons < 0) & (scores < 0) & ~is_doubtful] = REASONS.index("aliased")
        return self.markers.indices[reasons >= 0], reasons[reasons >= 0]

    def best(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        """Ask for each residual's largest -log10 p."""
        peaks = np.full((len(self.model.group_sizes) + 1, len(residuals)), -1.0)  # for each df

        def use(first: int, start: int, c: np.ndarray) -> None:
            gains, df, _ = self._solved(start, np.ascontiguousarray(c))
            for own in np.unique(df).tolist():
                best = peaks[own, first : first + c.shape[1]]
                np.maximum(best, gains[df == own].max(axis=0), out=best)

        def outcome() -> np.ndarray:
            self.member.settle()
            df = np.arange(len(peaks))[:, None] * (peaks >= 0)
            return self._scores(np.maximum(peaks, 0), df, np.vecdot(residuals, residuals)).max(axis=0, initial=0)

        self._ask(residuals, use)
        return outcome

    def _scores(self, gains: np.ndarray, df: np.ndarray, rss: np.ndarray | float) -> np.ndarray:
        df_resid = self.model.df_resid - df
        is_tested, df, df_resid = (df > 0) & (df_resid > 0), np.maximum(df, 1), np.maximum(df_resid, 1)
        f = gains / df / np.maximum(rss - gains, self.model.rss_floor) * df_resid
        return np.where(is_tested, f_neg_log10_ps(f, df, df_resid), -1)

    def _solved(self, start: int, c: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        from ..backends.cpu.nested import solve  # numba is slow to import, and a GPU needs it for nothing else

        out, own = (
            (np.empty(c.shape[:2]), np.empty(len(c), np.int64), np.empty(len(c), bool)),
            slice(start, start + len(c)),
        )
        self.markers.backend.spread(partial(solve, self._s[own], self._css[own], c, *out), len(c), 256)
        return out

    def _start(self, start: int, rows: Array) -> None:
        """The squares within each family, where a missing call is the marker's mean over all of them."""
        backend, model, stop = self.markers.backend, self.model, start + len(rows)
        mean, css = map(backend.to_host, self.member.state.part(start, stop)[:2])
        for family, (own, size) in enumerate(zip(self._countings, model.group_sizes, strict=True)):
            moments = backend.to_host(backend.moments(rows, self.markers.coding, own))
            called, total, squares = moments.astype(np.float64)
            own_mean = total / np.maximum(called, 1)
            if moments.dtype != float:  # whole, and not yet centred
                near = np.rint(own_mean)
                squares -= near * (2 * total - near * called)
                squares -= (total - near * called) ** 2 / np.maximum(called, 1)
            within = (squares + called * (size - called) / size * (own_mean - mean) ** 2) * (css > 0)
            # A column is judged as it is in the model: in dosages, and with 0 in the other families.
            level = (total + (size - called) * mean) / size + self.markers.coding.low / self.markers.coding.scale
            self._s[start:stop, family, family] = within
            self._css[start:stop, family] = (within + size * (1 - size / model.n) * level**2) * (within > 0)

    def _apply(self, model: Model, first: int, sign: int) -> None:
        self._advance(model.vectors[first:], sign, -sign * np.array(model.effects[len(model.group_sizes) + first :]))

    def _advance(self, rows: np.ndarray, shrink: int, shifts: np.ndarray) -> None:
        size = _rows_at_once(len(self.model.group_sizes))

        def use(first: int, n_rows: int, within: int, start: int, d: np.ndarray) -> None:
            own = slice(start, start + len(d))
            self._held[own, within : within + d.shape[1]] = d
            if within + d.shape[1] == n_rows:
                work = partial(
                    _take_out, self._s[own], self._c[own], self._held[own, :n_rows], shrink, shifts[first:][:n_rows]
                )
                self.markers.backend.spread(work, len(d), 256)

        for first in range(0, len(rows), size):
            self._ask(some := rows[first : first + size], partial(use, first, len(some)))

    def _ask(self, rows: np.ndarray, use: Callable[[int, int, np.ndarray], None]) -> None:
        """`use` takes the first row, the first marker, and the sums as markers x rows x families."""
        n = len(self.model.group_sizes)

        def on_host(first: int, start: int, _: State, sums: Array) -> None:
            use(first, start, self.markers.backend.to_host(sums).T.reshape(sums.shape[1], -1, n))

        for first in range(0, len(rows), size := COLUMNS_PER_PASS // n):
            self.member.ask(by_family(self.model, rows[first : first + size]), partial(on_host, first))
