"""Single-marker tests in a mixed model that has no matrix. Those with a small p are exact, and the others estimates."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from ..stats.distributions import f_neg_log10_ps
from ..stats.least_squares import ALIASED
from ..stats.probed_reml import ProbedLikelihood
from ..stats.reml import ColumnFits
from .hits import gains_of, rows_by_position
from .marker_tests import MarkerHits, MarkerTests
from .probed_gains import CLOSE, TOO_HIGH, ProbedGains
from .reader import spans

EXACT_P = 1e-4
_DRAW_TOLERANCE = 1e-4  # of the weights of a trait that is only drawn at random
_NEAR_BEST_OF_DRAW = 1.25
_NEGLIGIBLE = 0.01  # a share by which variances of its own would change a marker's F
_NEARLY_PERFECT = 1e-3  # a marker that leaves less than this share of the rss leaves too little to fit variances to


class ProbedTests(MarkerTests):
    """Of the fit's own residual, or of traits that are drawn under it. `refit` and the outcomes are collective.

    With a `likelihood`, which only the root calls, the exact tests get variances of their own.
    """

    gains: ProbedGains

    def __init__(self, gains: ProbedGains, likelihood: Callable[[], ProbedLikelihood] | None = None) -> None:
        super().__init__(gains)
        self._likelihood = likelihood
        self._exact_gains: dict[int, float] = {}  # by position
        self._least_exact = self.least_gain(EXACT_P)  # the gain from which a test is exact

    def are_exact(self, positions: np.ndarray) -> np.ndarray:
        return np.isin(positions, list(self._exact_gains))

    def refit(self, hits: np.ndarray, rss: np.ndarray) -> None:
        if not self._likelihood:
            return
        is_leading = hits["c"] ** 2 >= self._least_exact * hits["s"]
        rows = rows_by_position(hits, is_leading & (rss > _NEARLY_PERFECT * self._fit.rss))
        nominees = self.gains.nominees(hits[rows])
        fits = self.gains.covariance.kinship.led(lambda: self._with_own_variances(nominees))
        places = self._places(hits[rows], nominees)
        hits["c"][rows] = fits.c[places]
        hits["s"][rows] = fits.s[places]
        rss[rows] = fits.rss[places]

    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        """Each residual's best exact test, among the markers whose estimate is near the best."""

        def outcome() -> np.ndarray:
            gains = self.gains
            width = gains.covariance.kinship.width
            of_batches = []
            for start in range(0, len(residuals), width):
                weights = gains.covariance.as_weights(residuals[start : start + width], _DRAW_TOLERANCE)
                nominees = gains.near_best(weights, _NEAR_BEST_OF_DRAW)
                of_batches.append(gains.best_gains(nominees, len(weights))[0])
            f = self.f_values(np.concatenate(of_batches), np.vecdot(residuals, residuals))
            return f_neg_log10_ps(f, 1, self._fit.df_resid - 1)

        return outcome

    def hits(
        self, residuals: np.ndarray, cuts: np.ndarray, stride: int, phase: int
    ) -> Callable[[], Iterator[MarkerHits]]:
        """There is one residual, which is the fit's. The first pass has its sums already."""
        assert len(residuals) == 1

        def outcome() -> Iterator[MarkerHits]:
            self.member.settle()
            state = self.member.state
            records = self.gains.estimated_hits(min(cuts[0], self._least_exact / TOO_HIGH))
            self._make_exact(records)
            sample = self._backend.sampled(state, state.c[None], ALIASED, -phase % stride, stride)[0]
            yield MarkerHits(records, sample[sample >= 0])

        return outcome

    def rss_given(self, position: int, residual: np.ndarray) -> float:
        """What the solver cannot tell from nothing is nothing."""
        left = self._fit.rss - self._exact_gains[position]
        return left if left > CLOSE * self._fit.rss else 0.0

    @cached_property
    def _imprecise(self) -> np.ndarray:
        """An estimate of s is no difference, and so never loses its digits."""
        return np.empty(0, np.int64)

    def _make_exact(self, records: np.ndarray) -> None:
        """Collective. Put in the exact s of each marker whose p, or the estimate of it, is under EXACT_P."""
        least = self._least_exact
        rows = rows_by_position(records, records["c"] ** 2 >= least / TOO_HIGH * records["s"])
        nominees = self.gains.nominees(records[rows])
        seems_to_reach = nominees["c"] ** 2 >= least * nominees["s"]
        exact_s = self.gains.solved(nominees, lambda _: np.where(seems_to_reach, 0, least * (1 - CLOSE)))
        # Others may have been solved too, but which of them were depends on their batches.
        is_exact = seems_to_reach | (nominees["c"] ** 2 >= least * exact_s)

        places = self._places(records[rows], nominees)
        rows = rows[is_exact[places]]
        records["s"][rows] = exact_s[places[is_exact[places]]]
        gains = gains_of(records[rows])
        self._exact_gains = dict(zip(records["position"][rows].tolist(), gains.tolist(), strict=True))

    def _with_own_variances(self, nominees: np.ndarray) -> ColumnFits:
        """On the root, from their exact tests at the fit's variances.

        A marker moves ln(vg / ve) by at most about its F over the information, and its F by a like share. Where that
        is negligible, as for most hits among very many samples, it keeps the test that it has.
        """
        assert self._likelihood
        likelihood = self._likelihood()
        covariance = self.gains.covariance
        gains = gains_of(nominees)
        fits = ColumnFits(nominees["s"].copy(), nominees["c"].copy(), self._fit.rss - gains)
        f = self.f_values(gains, self._fit.rss)
        places = np.flatnonzero(f > _NEGLIGIBLE * likelihood.information(covariance.ratio))
        kinship = covariance.kinship
        for start, stop in spans(0, len(places), kinship.width - 1):  # the trait takes a row too
            batch = places[start:stop]
            columns = kinship.centred_markers(nominees["index"][batch])
            refitted = likelihood.with_each(kinship.algebra.to_host(columns))
            for of_all, of_batch in zip(fits, refitted, strict=True):
                of_all[batch] = of_batch
        return fits

    def _places(self, records: np.ndarray, nominees: np.ndarray) -> np.ndarray:
        """Of this rank's records among the nominees of all the ranks, which are in file order."""
        return np.searchsorted(nominees["index"], self.gains.markers.indices[records["position"]])
