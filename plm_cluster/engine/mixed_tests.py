"""Single-marker tests in a mixed model: exact where p is small, and with variances of their own where it is smaller."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..comm import Comm
from ..stats.algebra import moved
from ..stats.least_squares import LinearFit
from ..stats.reml import RestrictedLikelihood
from .dense import centred_batches
from .hits import rows_by_position
from .marker_tests import MarkerTests
from .mixed_gains import MixedGains
from .teams import Task

EXACT_P = 0.01  # a test with a smaller p is never an estimate
REFITTED_P = 1e-3  # at the variances of the fit without the marker
_NEARLY_PERFECT = 1e-6  # a marker that leaves less than this share of the rss leaves nothing to fit variances to


class MixedTests(MarkerTests):
    """`prepare` uses `n_leading` eigenvectors if it may estimate. With `ordinary_fit`, leading markers are refitted.

    That function gives the same model's fit by ordinary least squares, as `RestrictedLikelihood` takes it.
    """

    gains: MixedGains

    def __init__(
        self, gains: MixedGains, comm: Comm, n_leading: int, ordinary_fit: Callable[[], LinearFit] | None = None
    ) -> None:
        super().__init__(gains)
        self._comm = comm
        self._n_leading = n_leading
        self._ordinary_fit = ordinary_fit
        self._has_estimates = False
        if ordinary_fit:
            self.refitted_p = REFITTED_P

    def prepare(self, may_estimate: bool) -> Task[None]:
        gains = self.gains
        self._has_estimates = may_estimate and self._n_leading < len(gains.spectrum.values)
        gains.squares.ask_for_all(self._n_leading if self._has_estimates else self._fit.n)
        yield
        finish = gains.ask_for_exact(self.least_gain(EXACT_P), self._comm)
        yield
        finish()

    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        """Each residual has other markers near its best, so all are made exact."""
        self.gains.make_all_exact()
        return super().best_of_each(residuals)

    def listed_of_each(self, residuals: np.ndarray, most_p: float) -> Callable[[], np.ndarray]:
        self.gains.make_all_exact()
        return super().listed_of_each(residuals, most_p)

    def are_exact(self, positions: np.ndarray) -> np.ndarray | None:
        return self.gains.squares.is_exact[positions] if self._has_estimates else None

    def refit(self, hits: np.ndarray, rss: np.ndarray) -> None:
        if not self._ordinary_fit:
            return
        is_leading = hits["c"] ** 2 >= self.least_gain(REFITTED_P) * hits["s"]
        rows = rows_by_position(hits, is_leading & (rss > _NEARLY_PERFECT * self._fit.rss))
        if not len(rows):
            return
        algebra = self.gains.spectrum.algebra
        basis = self._likelihood.fit.basis.copy_to(algebra, room=0)
        scale = self.gains.markers.coding.scale  # the columns are dosages, and a hit is in codes
        for part, centred in centred_batches(self.member, hits["position"][rows]):
            fits = self._likelihood.with_each(basis.split(moved(centred, self._backend, algebra)).rest)
            hits["c"][rows[part]] = fits.c / scale
            hits["s"][rows[part]] = fits.s / scale**2
            rss[rows[part]] = fits.rss

    @cached_property
    def _likelihood(self) -> RestrictedLikelihood:
        assert self._ordinary_fit
        return RestrictedLikelihood(self._ordinary_fit(), self.gains.spectrum)
