"""Every marker's gain when it has a slope in each family. The families are the model's groups.

A marker is then a matrix X with one column per family. With Q the model's basis and r its residual, s = X'X - X'QQ'X is
families x families, c = X'r has a number for each family, and the gain is c' s⁻¹ c. Each vector of the basis costs one
weight column per family. The back end takes the sums, and the host keeps s and c.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..backends.base import FILTERS_ONLY, REASONS, Array, State
from ..stats.distributions import f_neg_log10_ps
from ..stats.least_squares import LinearFit
from ..stats.term_fits import least_shares
from .counting import counting
from .gains import vector_effects
from .marker_tests import LISTED
from .plan import COLUMNS_PER_PASS
from .reader import spans
from .sweep import Member

MAX_NESTED_LEVELS = COLUMNS_PER_PASS
_CACHED_VALUES = 1 << 16  # of s, that a thread updates at once


def bytes_per_marker(n_families: int) -> int:
    """The host memory that `NestedGains` takes."""
    return 8 * (n_families + 3 + _vectors_at_once(n_families)) * n_families + 64


def _vectors_at_once(n_families: int) -> int:
    """How many basis vectors have their sums held, and then taken out of s in one sweep over it."""
    return n_families // 4 + 1


def by_family(fit: LinearFit, rows: np.ndarray) -> np.ndarray:
    """Turn each row (rows x samples) into one row for each family, which is 0 outside that family."""
    families = np.arange(len(fit.group_sizes))
    is_in_family = fit.groups == families[:, None]
    return (rows[:, None] * is_in_family).reshape(-1, fit.n)


class NestedGains:
    """The nested gains of one slice for one model. Passes are only asked for, and made when an answer is needed."""

    def __init__(self, member: Member, fit: LinearFit) -> None:
        self.member = member
        self.markers = member.markers
        self.fit = fit
        self._n_families = n_families = len(fit.group_sizes)
        n_markers = len(self.markers)
        self._s = np.zeros((n_markers, n_families, n_families))
        self._c = np.zeros((n_markers, 1, n_families))  # the middle axis is for residuals, of which there is one
        self._css = np.zeros((n_markers, n_families))  # each column's centred squares, by which aliasing is judged
        self._held_sums = np.empty((n_markers, _vectors_at_once(n_families), n_families))

        member.see_rows = _FamilySquares(member, fit, self._s, self._css).fill
        self._advance(fit.vectors, shrink=1, shifts=np.zeros(fit.n_vectors))
        self._advance(fit.residual[None], shrink=0, shifts=np.ones(1))
        self._n_applied = fit.n_vectors  # the model's vectors that s and c have seen

    def catch_up(self) -> None:
        """Ask for the pass for all that has entered the model."""
        self._apply_vectors(self.fit, self._n_applied, sign=1)
        self._n_applied = self.fit.n_vectors

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        """Go on with a model that has lost some columns. `restored` is that model with those columns added again."""
        self.catch_up()
        self._apply_vectors(restored, smaller.n_vectors, sign=-1)
        self.fit = smaller
        self._n_applied = smaller.n_vectors

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Each marker's -log10 p, or -1 if it cannot be tested; and a flag for those of which only a refit can tell."""
        self.member.settle()
        gains, df, is_doubtful = self._solve(0, self._c)
        return self._neg_log10_p(gains[:, 0], df, self.fit.rss), is_doubtful

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The places in the file of this slice's markers that cannot now enter the model, and each one's reason."""
        scores, is_doubtful = self.scores()
        reasons = self.markers.backend.reasons(self.member.state, FILTERS_ONLY)
        is_aliased = (reasons < 0) & (scores < 0) & ~is_doubtful
        reasons[is_aliased] = REASONS.index("aliased")
        return self.markers.left_out(reasons)

    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        """Ask for the largest -log10 p of each residual (residuals x samples).

        Among markers with the same df the largest gain has the smallest p, so only that gain is kept for each df.
        """
        peaks = np.full((self._n_families + 1, len(residuals)), -1.0)  # df x residuals

        def raise_peaks(first_residual: int, start: int, c: np.ndarray) -> None:
            gains, df, _ = self._solve(start, np.ascontiguousarray(c))
            for one_df in np.unique(df).tolist():
                so_far = peaks[one_df, first_residual : first_residual + c.shape[1]]
                np.maximum(so_far, gains[df == one_df].max(axis=0), out=so_far)

        def outcome() -> np.ndarray:
            self.member.settle()
            df = np.where(peaks >= 0, np.arange(len(peaks))[:, None], 0)
            scores = self._neg_log10_p(np.maximum(peaks, 0), df, np.vecdot(residuals, residuals))
            return scores.max(axis=0, initial=0)

        self._ask(residuals, raise_peaks)
        return outcome

    def listed(self, most_p: float) -> np.ndarray:
        """The `LISTED` tests of the fit's own residual that may have at most that nominal p."""
        self.member.settle()
        gains, df, is_doubtful = self._solve(0, self._c)
        shares = gains / self.fit.rss
        is_listed = is_doubtful[:, None] | (shares >= self._least_shares(most_p)[df, None])
        listed = _listed(is_listed, shares, df)
        listed["is_rough"] = is_doubtful[listed["position"]]
        return listed

    def listed_of_each(self, residuals: np.ndarray, most_p: float) -> Callable[[], np.ndarray]:
        """Ask for the `LISTED` tests of all the residuals that have at most that nominal p."""
        rss = np.maximum(np.vecdot(residuals, residuals), 1e-300)
        least_by_df = self._least_shares(most_p)
        found = [np.empty(0, LISTED)]

        def collect(first_residual: int, start: int, c: np.ndarray) -> None:
            gains, df, _ = self._solve(start, np.ascontiguousarray(c))
            shares = gains / rss[first_residual : first_residual + c.shape[1]]
            listed = _listed(shares >= least_by_df[df, None], shares, df)
            listed["column"] += first_residual
            listed["position"] += start
            found.append(listed)

        def outcome() -> np.ndarray:
            self.member.settle()
            return np.concatenate(found)

        self._ask(residuals, collect)
        return outcome

    def _least_shares(self, most_p: float) -> np.ndarray:
        return least_shares(most_p, self._n_families, self.fit.df_resid)

    def _neg_log10_p(self, gains: np.ndarray, df: np.ndarray, rss: np.ndarray | float) -> np.ndarray:
        """Of F = (gain / df) / ((rss - gain) / df_resid), or -1 where either df is not positive."""
        df_resid = self.fit.df_resid - df
        is_tested = (df > 0) & (df_resid > 0)
        df = np.maximum(df, 1)
        df_resid = np.maximum(df_resid, 1)
        f = gains / df / np.maximum(rss - gains, self.fit.rss_floor) * df_resid
        return np.where(is_tested, f_neg_log10_ps(f, df, df_resid), -1)

    def _solve(self, start: int, c: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From c (markers x residuals x families) of the markers from `start` on: the gains (markers x residuals), each
        marker's df, and whether only a refit can tell that df.
        """
        from ..backends.cpu.nested import solve  # no other run on a GPU needs the CPU's kernels

        n_markers, n_residuals, _ = c.shape
        block = slice(start, start + n_markers)
        gains = np.empty((n_markers, n_residuals))
        df = np.empty(n_markers, np.int64)
        is_doubtful = np.empty(n_markers, bool)
        work = partial(solve, self._s[block], self._css[block], c, gains, df, is_doubtful)
        self.markers.backend.spread(work, n_markers, 256)
        return gains, df, is_doubtful

    def _apply_vectors(self, fit: LinearFit, first: int, sign: int) -> None:
        """Take a model's vectors from `first` on out of s and c or, with a sign of -1, put them back."""
        self._advance(fit.vectors[first:], shrink=sign, shifts=-sign * vector_effects(fit, first))

    def _advance(self, vectors: np.ndarray, shrink: int, shifts: np.ndarray) -> None:
        """Ask for d = X'v of each vector v (vectors x samples), and with it s -= shrink * dd' and c += shift * d."""

        def use(batch_shifts: np.ndarray, first_vector: int, start: int, sums: np.ndarray) -> None:
            block = slice(start, start + len(sums))
            n_held = first_vector + sums.shape[1]
            self._held_sums[block, first_vector:n_held] = sums
            if n_held == len(batch_shifts):
                held_sums = self._held_sums[block, :n_held]
                work = partial(_take_out, self._s[block], self._c[block], held_sums, shrink, batch_shifts)
                self.markers.backend.spread(work, len(sums), 256)

        batch_size = _vectors_at_once(self._n_families)
        for first in range(0, len(vectors), batch_size):
            batch = slice(first, first + batch_size)
            self._ask(vectors[batch], partial(use, shifts[batch]))

    def _ask(self, rows: np.ndarray, use: Callable[[int, int, np.ndarray], None]) -> None:
        """Ask for the sums of some weights (rows x samples) within each family, a few rows at a time.

        `use` is given the first of the rows, the first marker, and the sums as markers x rows x families.
        """

        def use_on_host(first_row: int, start: int, _: State, sums: Array) -> None:
            by_marker = self.markers.backend.to_host(sums).T
            use(first_row, start, by_marker.reshape(len(by_marker), -1, self._n_families))

        n_rows = COLUMNS_PER_PASS // self._n_families
        for first in range(0, len(rows), n_rows):
            self.member.ask(by_family(self.fit, rows[first : first + n_rows]), partial(use_on_host, first))


class _FamilySquares:
    """Starts s and css in a member's first pass. It must not refer to the member, or they would outlive the trait."""

    def __init__(self, member: Member, fit: LinearFit, s: np.ndarray, css: np.ndarray) -> None:
        self._backend = member.markers.backend
        self._coding = member.markers.coding
        self._state = member.state
        self._sizes = fit.group_sizes
        self._s = s
        self._css = css
        self._countings = []  # what the back end's `moments` takes to count each family
        for family in range(len(self._sizes)):
            counts = np.bincount(member.samples[fit.groups == family], minlength=len(member.analysed))
            self._countings.append(self._backend.to_backend(counting(self._coding, counts)))

    def fill(self, start: int, rows: Array) -> None:
        """Put each marker's centred squares within each family on the diagonal of its s.

        A missing call counts as the marker's mean over all the families.
        """
        backend = self._backend
        coding = self._coding
        n_samples = self._sizes.sum()
        stop = start + len(rows)
        state = self._state.part(start, stop)
        overall_mean = backend.to_host(state.mean)
        is_kept = backend.to_host(state.css) > 0
        for family, size in enumerate(self._sizes):
            moments = backend.to_host(backend.moments(rows, coding, self._countings[family]))
            n_called, total, css_of_calls = _centred(moments)
            mean_of_calls = total / np.maximum(n_called, 1)
            n_missing = size - n_called
            css_from_missing = n_called * n_missing / size * (mean_of_calls - overall_mean) ** 2
            css_within = (css_of_calls + css_from_missing) * is_kept
            self._s[start:stop, family, family] = css_within
            # A column is judged as it is in the model: in dosages, and with 0 in the other families.
            family_mean = (total + n_missing * overall_mean) / size + coding.low / coding.scale
            css_between = size * (1 - size / n_samples) * family_mean**2
            self._css[start:stop, family] = (css_within + css_between) * (css_within > 0)


def _listed(is_listed: np.ndarray, shares: np.ndarray, df: np.ndarray) -> np.ndarray:
    """From flags and shares of the shape markers x residuals, and each marker's df."""
    positions, columns = np.nonzero(is_listed)
    listed = np.zeros(len(positions), LISTED)
    listed["column"] = columns
    listed["position"] = positions
    listed["df"] = np.maximum(df[positions], 1)
    listed["share"] = listed["most_share"] = np.minimum(shares[positions, columns], 1)
    listed["largest"] = 1
    return listed


def _centred(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, the sum and the centred sum of squares of each marker's calls, from a back end's moments."""
    n_called, total, squares = moments.astype(np.float64)
    if moments.dtype != float:  # whole moments are not yet centred
        # About a whole number near the mean, the sum of squares is exact.
        near = np.rint(total / np.maximum(n_called, 1))
        squares -= near * (2 * total - near * n_called)
        squares -= (total - near * n_called) ** 2 / np.maximum(n_called, 1)
    return n_called, total, squares


def _take_out(
    s: np.ndarray, c: np.ndarray, sums: np.ndarray, shrink: int, shifts: np.ndarray, start: int, stop: int
) -> None:
    """For the markers `start..stop`, with D each one's sums (vectors x families): s -= shrink D'D and c += shifts D."""
    for first, last in spans(start, stop, _CACHED_VALUES // s[0].size):
        d = sums[first:last]
        if shrink:
            s[first:last] -= (shrink * d).swapaxes(1, 2) @ d
        c[first:last, 0] += shifts @ d
