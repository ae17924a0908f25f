"""The tests of markers that have several columns: quick ones of a whole slice, and refits and calibration of a few.

`stats/term_fits.py` has the formulas. A "score" is -log10 p.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..backends.base import REASONS
from ..engine.reader import spans
from ..engine.term_gains import RESIDUALS_AT_ONCE, TermGains
from ..genotypes import Coding
from ..stats.algebra import Algebra, Array
from ..stats.least_squares import LinearFit, aliasing_limits
from ..stats.levels import level_multipliers
from ..stats.marker_terms import Interaction, MarkerTerms
from ..stats.pair_fits import PairFits
from ..stats.robust_pairs import RobustTests, Terms
from ..stats.saddlepoint import CHECKED_P, CHECKED_SCORE
from ..stats.term_fits import FTests, TermFits, by_welch, inverted, least_shares
from ..threads import map_in_order

_DENSE_VALUES = 1 << 16  # of one column of each marker in a batch, so that those stay in a CPU's cache
_WHITENED_VALUES = 1 << 19  # likewise where a matrix product wants many rows, or a GPU does the work
_FIRST_EXAMINED = 2  # markers; each further round takes twice as many
_ROUNDING = 1e-6  # of a score


class Refitter:
    """Tests markers from their codes (markers x samples), against one residual of a fit.

    Each of `classes` numbers the sets of samples that may differ in variance. With None, every p stays nominal.
    """

    def __init__(
        self,
        fit: LinearFit,
        residual: np.ndarray,
        terms: MarkerTerms,
        coding: Coding,
        classes: Sequence[np.ndarray] | None,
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

    def calibrated(self, codes: np.ndarray, fits: TermFits, is_joint: bool = False) -> np.ndarray:
        """The scores of the markers' tests or, if it `is_joint`, of all their columns.

        The robust tests are those of pairs. They follow one direction, which is the marker's fitted values X beta.
        """
        tests = fits.joint if is_joint else fits.tested
        scores = tests.scores()
        rows = np.flatnonzero(scores > CHECKED_SCORE)
        if self._classes is None or not len(rows):
            return scores
        columns = self._terms.columns(codes[rows], self._coding)
        fitted = self._held(np.einsum("km,mkn->mn", fits.beta[:, rows], columns))
        given = [] if is_joint or self._terms.given is None else [self._held(self._terms.given @ columns)]
        checked = tests.at(rows)
        f = checked.f
        df_left = checked.df_left
        if isinstance(self._terms, Interaction) and (self._level_variances != 1).any():
            sizes = np.bincount(self._terms.levels)
            factors, df_of_variances = by_welch(fits.at(rows), self._level_variances, sizes, is_joint)
            f = f * factors
            df_left = np.minimum(df_left, df_of_variances)
        nominal = PairFits(f, checked.df, df_left, scores[rows], beta=f, se=f)  # the check of variances takes this F
        scores[rows] = self._robust.scores(Terms(given, [fitted]), self._summer_by_genotype(codes[rows]), nominal)
        return scores

    @cached_property
    def _level_variances(self) -> np.ndarray:
        assert isinstance(self._terms, Interaction)
        indicators = self._terms.indicators.astype(np.float64)
        return level_multipliers(self._residual[None], self._fit.leverages(), indicators)[0]

    @cached_property
    def _robust(self) -> RobustTests:
        return RobustTests(self._fit, self._residual, None, self._classes or [], self._algebra)

    def _held(self, columns: np.ndarray) -> Array:
        columns -= columns.mean(axis=1, keepdims=True)
        return self._algebra.to_backend(columns)

    def _summer_by_genotype(self, codes: np.ndarray) -> Callable[[Sequence[Array]], np.ndarray]:
        """The cells of a pair whose second marker has one class. A dosage is in the nearest of three classes."""
        coding = self._coding
        genotypes = codes
        if coding.bits != 2:
            genotypes = np.where(codes == coding.missing, -1, np.rint(codes * (2 / coding.top)))
        indicators = (genotypes[:, None] == np.arange(3, dtype=genotypes.dtype)[:, None]).astype(np.float64)

        def sums(columns: Sequence[Array]) -> np.ndarray:
            cells = np.zeros((len(columns), len(codes), 3, 3))
            for of_column, column in zip(cells, columns, strict=True):
                of_column[..., :1] = indicators @ self._algebra.to_host(column)[..., None]
            return cells

        return sums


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
    fits: TermFits
    nominal: np.ndarray
    calibrated: np.ndarray
    is_exact: np.ndarray | None  # flags, if some are only estimates


class TermTests:
    """Of one slice, against one residual of the fit that the `gains` have. `c` is as `TermGains.products` gives it."""

    def __init__(
        self, gains: TermGains, residual: np.ndarray, c: np.ndarray, classes: Sequence[np.ndarray] | None
    ) -> None:
        fit = gains.fit
        markers = gains.member.markers
        self._gains = gains
        self._is_calibrated = classes is not None
        self._refitter = Refitter(fit, residual, gains.terms, markers.coding, classes, markers.backend)
        estimate, bound = gains.inverses()
        rss = float(residual @ residual)
        self._quick = TermFits.of(estimate, c, gains.terms, rss, fit.df_resid)
        self._is_screened = bound is not estimate
        self._is_doubtful = gains.are_doubtful()
        self._at_most = (
            TermFits.of(bound, c, gains.terms, rss, fit.df_resid).joint if self._is_screened else self._quick.tested
        )

    @classmethod
    def of_each(
        cls, gains: TermGains, residuals: np.ndarray, classes: Sequence[np.ndarray] | None
    ) -> Iterator["TermTests"]:
        for start, stop in spans(0, len(residuals), RESIDUALS_AT_ONCE):
            for residual, c in zip(residuals[start:stop], gains.products(residuals[start:stop]), strict=True):
                yield cls(gains, residual, c, classes)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the markers that have no test, and the number of each one's reason."""
        df = self._quick.tested.df.copy()
        doubtful = np.flatnonzero(self._is_doubtful)
        for part, codes in self._batches(doubtful):
            df[doubtful[part]] = self._refitter.fits(codes).tested.df
        reasons = self._gains.filter_reasons.copy()
        reasons[(reasons < 0) & (df == 0)] = REASONS.index("aliased")
        return self._gains.member.markers.indices[reasons >= 0], reasons[reasons >= 0]

    def reported(self, most_p: float, sampled: slice) -> Reported:
        """At least the tests with at most that nominal p, and those of the `sampled` markers."""
        is_refitted = self._is_doubtful.copy()
        if self._is_screened:
            is_refitted |= self._reach(self._at_most, CHECKED_P)
        is_wanted = is_refitted | self._reach(self._quick.tested, max(most_p, CHECKED_P))
        is_wanted[sampled] |= self._quick.tested.df[sampled] > 0
        positions = np.flatnonzero(is_wanted)
        fits = self._quick.at(positions)
        rows = np.flatnonzero(is_refitted[positions])
        for part, codes in self._batches(positions[rows]):
            fits.put(rows[part], self._refitter.fits(codes))
        if not fits.tested.df.all():
            has_test = np.flatnonzero(fits.tested.df)
            positions = positions[has_test]
            fits = fits.at(has_test)
        is_exact = is_refitted[positions] if self._is_screened else None
        return Reported(positions, fits, *self.scores(positions, fits), is_exact)

    def scores(self, positions: np.ndarray, fits: TermFits, is_joint: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The nominal and the calibrated scores of some fits, as in `Refitter.calibrated`."""
        nominal = (fits.joint if is_joint else fits.tested).scores()
        calibrated = nominal.copy()
        rows = np.flatnonzero((nominal > CHECKED_SCORE) & self._is_calibrated)

        def calibrate(batch: tuple[slice, np.ndarray]) -> None:
            part, codes = batch
            calibrated[rows[part]] = self._refitter.calibrated(codes, fits.at(rows[part]), is_joint)

        backend = self._gains.member.markers.backend
        batches = self._batches(positions[rows])
        if backend.device or self._gains.fit.covariance:  # the back end shares out that work itself
            list(map(calibrate, batches))
        else:
            list(map_in_order(calibrate, batches, backend.threads))
        return nominal, calibrated

    def leading(self, needed: Callable[[Examined], float]) -> Examined:
        """Refit markers from the best down, until none that is left can have the nominal score that is `needed`."""
        df = self._quick.tested.df
        waiting = np.flatnonzero((df > 0) | self._is_doubtful)
        shares = np.where(self._is_doubtful, 1.0, self._at_most.shares)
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
        calibrated = np.minimum(self._refitter.calibrated(codes, fits), nominal)
        return Examined(positions, tests.f, tests.gain, tests.df, nominal, calibrated)

    def _least_shares(self, most_p: float) -> np.ndarray:
        return least_shares(most_p, len(self._gains.terms.names), self._gains.fit.df_resid)

    def _reach(self, tests: FTests, most_p: float) -> np.ndarray:
        """A flag for each marker whose own test, if it explained as much as these do, might have at most that p."""
        return tests.shares >= self._least_shares(most_p)[self._quick.tested.df]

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
