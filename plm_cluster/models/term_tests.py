"""The tests of markers that have several columns: quick ones of a whole slice, and refits and calibration of a few.

`stats/term_fits.py` has the formulas. A "score" is -log10 p.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..backends.base import MOST_ROWS, REASONS
from ..engine.reader import spans
from ..engine.stretches import STRETCH, Named, in_stretches
from ..engine.term_columns import held_markers
from ..engine.term_gains import RESIDUALS_AT_ONCE, TermGains
from ..genotypes import Coding
from ..stats.algebra import Algebra
from ..stats.least_squares import LinearFit, aliasing_limits
from ..stats.levels import level_multipliers
from ..stats.marker_terms import HeldMarkers, LevelSlopes, MarkerTerms
from ..stats.pair_fits import PairFits
from ..stats.robust_pairs import RobustTests, Terms
from ..stats.saddlepoint import CHECKED_P, CHECKED_SCORE
from ..stats.term_fits import Inverted, TermFits, by_welch, inverted, least_shares
from ..threads import map_in_order

_DENSE_VALUES = 1 << 16  # of one column of each marker in a batch, so that those stay in a CPU's cache
_WHITENED_VALUES = 1 << 19  # likewise where a matrix product wants many rows
_HELD_SHARE = 8  # on a GPU, the scratch space has room for so many such columns
_LEAST_STRETCH = 1 << 12  # markers, however many columns they have
_FIRST_EXAMINED = 2  # markers; each further round takes twice as many
_ROUNDING = 1e-6  # of a score


class Refitter:
    """Tests markers from their codes (markers x samples), against one residual of a fit.

    Each of `classes` numbers the sets of samples that may differ in variance.
    """

    def __init__(
        self,
        fit: LinearFit,
        residual: np.ndarray,
        terms: MarkerTerms,
        coding: Coding,
        classes: Sequence[np.ndarray],
        algebra: Algebra,
    ) -> None:
        self._fit = fit
        self._residual = residual
        self._terms = terms
        self._coding = coding
        self._classes = classes
        self._algebra = algebra

    def fits(self, codes: np.ndarray) -> TermFits:
        fit = self._fit
        columns = self._terms.columns(codes, self._coding)
        flat = columns.reshape(-1, fit.n)
        rests = fit.project(flat).rest.reshape(columns.shape)
        limits = aliasing_limits(flat).reshape(len(codes), -1).T
        matrices = inverted((rests @ rests.mT).transpose(1, 2, 0), limits, self._terms.given)
        rss = float(self._residual @ self._residual)
        return TermFits.of(matrices, (rests @ self._residual).T, self._terms, rss, fit.df_resid)

    def held(self, codes: np.ndarray) -> HeldMarkers:
        return HeldMarkers.of_codes(self._algebra, codes, self._coding)

    def calibrated(self, markers: HeldMarkers, fits: TermFits, is_joint: bool = False) -> np.ndarray:
        """The scores of the markers' tests or, if it `is_joint`, of all their columns. All are under `CHECKED_P`.

        The robust tests are those of pairs. They follow one direction, which is the marker's fitted values X beta.
        The markers' dosages are overwritten.
        """
        tests = fits.joint if is_joint else fits.tested
        fitted = self._terms.fitted(markers, fits.beta)
        given = [] if is_joint or self._terms.given is None else [markers.dosages]
        f = tests.f
        df_left = tests.df_left
        if isinstance(self._terms, LevelSlopes) and (self._level_variances != 1).any():
            sizes = np.bincount(self._terms.levels)
            factors, df_of_variances = by_welch(fits, self._level_variances, sizes, is_joint)
            f = f * factors
            df_left = np.minimum(df_left, df_of_variances)
        nominal = PairFits(f, tests.df, df_left, tests.scores(), beta=f, se=f)  # the check of variances takes this F
        return self._robust.scores(Terms(given, [fitted]), markers.cell_sums, nominal)

    @cached_property
    def _level_variances(self) -> np.ndarray:
        assert isinstance(self._terms, LevelSlopes)
        indicators = self._terms.indicators.astype(np.float64)
        return level_multipliers(self._residual[None], self._fit.leverages(), indicators)[0]

    @cached_property
    def _robust(self) -> RobustTests:
        return RobustTests(self._fit, self._residual, None, self._classes, self._algebra)


class Examined(NamedTuple):
    """Some markers that have been refitted."""

    positions: np.ndarray
    f: np.ndarray
    gain: np.ndarray
    df: np.ndarray
    nominal: np.ndarray  # scores; -1 for a marker that has no test
    calibrated: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Examined"]) -> "Examined":
        """In the order of the markers."""
        none = [np.empty(0, kind) for kind in (np.intp, float, float, np.intp, float, float)]
        arrays = [np.concatenate(of_parts) for of_parts in zip(none, *parts, strict=True)]
        order = np.argsort(arrays[0])
        return cls(*(array[order] for array in arrays))


class Reported(NamedTuple):
    """The tests of some markers, in their order."""

    positions: np.ndarray
    nominal: np.ndarray
    calibrated: np.ndarray
    is_exact: np.ndarray | None  # flags, if some are only estimates
    more: Named


class TermTests:
    """Of one slice, against one residual of the fit that the `gains` have. `c` is as `TermGains.products` gives it."""

    def __init__(
        self, gains: TermGains, residual: np.ndarray, c: np.ndarray, classes: Sequence[np.ndarray] | None
    ) -> None:
        fit = gains.fit
        markers = gains.member.markers
        self._gains = gains
        self._is_calibrated = classes is not None
        self._backend = markers.backend
        self._refitter = Refitter(fit, residual, gains.terms, markers.coding, classes or [], markers.backend)
        self._c = c
        self._rss = float(residual @ residual)
        self._estimate, bound = gains.inverses()
        self._is_screened = bound is not self._estimate
        self._is_doubtful = gains.are_doubtful()
        self._refitted = np.empty(0, np.intp)  # the rising positions of the `_refits`, which replace the quick fits
        self._refits = self._quick(self._estimate, self._refitted)

        def summary(part: slice) -> Named:
            tests = self._quick(self._estimate, part).tested
            most = {"most_shares": self._quick(bound, part).joint.shares} if self._is_screened else {}
            return {"df": tests.df, "shares": tests.shares} | most

        of_all = self._in_stretches(summary, len(markers))
        self._df = of_all["df"]
        self._shares = of_all["shares"]
        self._most_shares = of_all.get("most_shares", self._shares)

    @classmethod
    def of_each(
        cls, gains: TermGains, residuals: np.ndarray, classes: Sequence[np.ndarray] | None
    ) -> Iterator["TermTests"]:
        for start, stop in spans(0, len(residuals), RESIDUALS_AT_ONCE):
            for residual, c in zip(residuals[start:stop], gains.products(residuals[start:stop]), strict=True):
                yield cls(gains, residual, c, classes)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the markers that have no test, and the number of each one's reason."""
        has_no_test = self._df == 0
        doubtful = np.flatnonzero(self._is_doubtful)
        for part, codes in self._batches(doubtful):
            has_no_test[doubtful[part]] = self._refitter.fits(codes).tested.df == 0
        reasons = self._gains.filter_reasons.copy()
        reasons[(reasons < 0) & has_no_test] = REASONS.index("aliased")
        return self._gains.member.markers.indices[reasons >= 0], reasons[reasons >= 0]

    def reported(self, most_p: float, sampled: slice, more: Callable[[TermFits], Named] = lambda _: {}) -> Reported:
        """At least the tests with at most that nominal p, and those of the `sampled` markers.

        `more` makes whatever else is wanted of their fits.
        """
        is_refitted = self._is_doubtful.copy()
        if self._is_screened:
            is_refitted |= self._reach(self._most_shares, CHECKED_P)
        self._refit(np.flatnonzero(is_refitted))
        is_wanted = self._reach(self._shares, max(most_p, CHECKED_P))
        is_wanted[sampled] |= self._df[sampled] > 0
        is_wanted[self._refitted] = self._refits.tested.df > 0
        positions = np.flatnonzero(is_wanted)

        def columns(part: slice) -> Named:
            fits = self._fits(positions[part])
            return {"nominal": fits.tested.scores()} | more(fits)

        found = self._in_stretches(columns, len(positions))
        nominal = found.pop("nominal")
        is_exact = is_refitted[positions] if self._is_screened else None
        return Reported(positions, nominal, self.calibrated(positions, nominal), is_exact, found)

    def calibrated(self, positions: np.ndarray, nominal: np.ndarray, is_joint: bool = False) -> np.ndarray:
        """The scores of some `reported` markers, from their nominal ones, as in `Refitter.calibrated`."""
        calibrated = nominal.copy()
        rows = np.flatnonzero((nominal > CHECKED_SCORE) & self._is_calibrated)
        checked = positions[rows]
        member = self._gains.member

        def calibrate(part: slice, markers: HeldMarkers) -> None:
            calibrated[rows[part]] = self._refitter.calibrated(markers, self._fits(checked[part]), is_joint)

        def calibrate_codes(batch: tuple[slice, np.ndarray]) -> None:
            part, codes = batch
            calibrate(part, self._refitter.held(codes))

        if self._unpacks_on_back_end:
            n_at_once = member.markers.plan.scratch_values // _HELD_SHARE // self._gains.fit.n
            for start, stop in spans(0, len(checked), min(n_at_once, MOST_ROWS)):
                calibrate(slice(start, stop), held_markers(member, checked[start:stop]))
        elif self._gains.fit.covariance:  # the back end shares out that work itself
            list(map(calibrate_codes, self._batches(checked)))
        else:
            list(map_in_order(calibrate_codes, self._batches(checked), self._backend.threads))
        return calibrated

    def leading(self, needed: Callable[[Examined], float]) -> Examined:
        """Refit markers from the best down, until none that is left can have the nominal score that is `needed`."""
        df = self._df
        waiting = np.flatnonzero((df > 0) | self._is_doubtful)
        shares = np.where(self._is_doubtful, 1.0, self._most_shares)
        order = shares / self._least_shares(CHECKED_P)[np.maximum(df, 1)]  # nearly that of p
        examined = Examined.joined([])
        n_next = _FIRST_EXAMINED
        while len(waiting):
            first_best = max(len(waiting) - n_next, 0)
            waiting, batch = np.split(waiting[np.argpartition(order[waiting], first_best)], [first_best])
            batch.sort()
            parts = [self._examined(batch[part], codes) for part, codes in self._batches(batch)]
            examined = Examined.joined([examined, *parts])
            least = self._least_shares(10 ** (_ROUNDING - needed(examined)))
            waiting = waiting[self._is_doubtful[waiting] | (shares[waiting] >= least[df[waiting]])]
            n_next *= 2
        return examined

    def best_score(self) -> float:
        """The largest calibrated one."""

        def best(examined: Examined) -> float:
            return float(examined.calibrated.max(initial=0))

        return best(self.leading(best))

    def _examined(self, positions: np.ndarray, codes: np.ndarray) -> Examined:
        fits = self._refitter.fits(codes)
        tests = fits.tested
        nominal = np.where(tests.df > 0, tests.scores(), -1)
        calibrated = nominal.copy()
        rows = np.flatnonzero((nominal > CHECKED_SCORE) & self._is_calibrated)
        if len(rows):
            calibrated[rows] = self._refitter.calibrated(self._refitter.held(codes[rows]), fits.at(rows))
        return Examined(positions, tests.f, tests.gain, tests.df, nominal, calibrated)

    @property
    def _unpacks_on_back_end(self) -> bool:
        return bool(self._backend.device)

    def _quick(self, matrices: Inverted, places: np.ndarray | slice) -> TermFits:
        """From the sums of the passes."""
        gains = self._gains
        return TermFits.of(matrices.at(places), self._c[:, places], gains.terms, self._rss, gains.fit.df_resid)

    def _refit(self, positions: np.ndarray) -> None:
        self._refitted = positions
        self._refits = self._quick(self._estimate, positions)
        for part, codes in self._batches(positions):
            self._refits.put(np.arange(part.start, part.stop), self._refitter.fits(codes))

    def _fits(self, positions: np.ndarray) -> TermFits:
        """The best that there are, at some rising positions."""
        fits = self._quick(self._estimate, positions)
        if len(self._refitted):
            places = np.searchsorted(self._refitted, positions)
            rows = np.flatnonzero(self._refitted.take(places, mode="clip") == positions)
            fits.put(rows, self._refits.at(places[rows]))
        return fits

    def _in_stretches(self, make: Callable[[slice], Named], total: int) -> Named:
        most = max(2 * STRETCH // len(self._gains.terms.names), _LEAST_STRETCH)
        return in_stretches(self._backend, make, total, most)

    def _least_shares(self, most_p: float) -> np.ndarray:
        return least_shares(most_p, len(self._gains.terms.names), self._gains.fit.df_resid)

    def _reach(self, shares: np.ndarray, most_p: float) -> np.ndarray:
        """A flag for each marker whose own test, if it explained that share, might have at most that p."""
        return shares >= self._least_shares(most_p)[self._df]

    def _batches(self, positions: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The codes of the markers at some rising positions, with each batch's place among them."""
        member = self._gains.member
        markers = member.markers
        fit = self._gains.fit
        n_values = _WHITENED_VALUES if fit.covariance or markers.backend.device else _DENSE_VALUES
        n_at_once = min(n_values, 2 * _WHITENED_VALUES // len(self._gains.terms.names)) // fit.n
        for start, stop in spans(0, len(positions), n_at_once):
            codes = markers.coding.unpack(markers.rows(positions[start:stop]), markers.n_samples)
            yield slice(start, stop), codes.take(member.samples, axis=1)
