"""Least squares, with one slope for each marker: y = Xb + x beta + e, where the errors e are independent."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..comm import Comm
from ..engine.gains import Gains
from ..engine.marker_tests import MarkerTests
from ..engine.sweep import Sweeper
from ..stats.algebra import NUMPY, Algebra
from ..stats.least_squares import LinearFit
from ..stats.summary import TermFit, columns_of_terms, fit_terms
from .adjusting import Adjuster, LinearAdjuster
from .base import OutlinePoints, Residuals, Scores, TraitModel
from .beside import LeastSquaresBeside, ScoresBeside
from .calibration import Calibration
from .few_pass import FewPassSearch, wants_few_passes
from .search import Candidate, Lookahead, Search
from .slope_search import PlainSearch, offer_of
from .tail_calibration import TailCalibration


@dataclass(frozen=True)
class LinearModel(TraitModel[LinearFit]):
    """Any model whose fit is by least squares, however many coefficients a marker has."""

    copies_of_columns = 3

    def null_fit(self) -> LinearFit:
        return self.design.fit()

    def terms(self, fit: LinearFit, widths: Sequence[int], first: int) -> list[TermFit]:
        return fit_terms(fit, widths, first)

    def scores_beside(self, fit: LinearFit, markers: Sequence[int]) -> ScoresBeside:
        return LeastSquaresBeside(fit, partial(self.columns, fit), self.widths(len(markers)), len(markers))

    def adjuster(self, fit: LinearFit, markers: Sequence[int], dropped: Collection[int], algebra: Algebra) -> Adjuster:
        return LinearAdjuster(fit, self._column_numbers(markers, dropped), algebra)

    def _column_numbers(self, markers: Sequence[int], some: Collection[int]) -> list[int]:
        """Of some of the markers, among the coefficients of a fit of them all."""
        of_terms = columns_of_terms(self.widths(len(markers)))
        of_markers = zip(markers, of_terms[len(of_terms) - len(markers) :], strict=True)
        return [column for marker, of_marker in of_markers if marker in some for column in of_marker]

    def residuals_without(self, markers: Sequence[int], dropped: Iterable[Collection[int]]) -> list[Residuals]:
        """With independent samples a residual is Py, so one fit serves for all, if it leaves something to explain."""
        if self.allows_for_relatedness:
            return super().residuals_without(markers, dropped)
        fit = self.fit(markers)
        if fit.is_perfect or fit.df_resid < 2:
            return super().residuals_without(markers, dropped)
        return [Residuals(self.adjuster(fit, markers, some, NUMPY).weights(), are_spent=False) for some in dropped]

    def _n_absorbed(self) -> int:
        if self.allows_for_relatedness or not self.design.factors:
            return 0
        return self.design.n_contrasts[self.design.absorbed]


@dataclass(frozen=True)
class LeastSquares(LinearModel):
    def scores(self, fit: LinearFit, sweeper: Sweeper) -> Scores:
        return SlopeScores(self.marker_tests(fit, sweeper))

    def marker_tests(self, fit: LinearFit, sweeper: Sweeper) -> MarkerTests:
        return MarkerTests(self._gains(fit, sweeper))

    def calibration(self, fit: LinearFit, markers: Sequence[int] = ()) -> Calibration:
        if not self.is_calibrated:
            return Calibration()
        ordinary_fit = partial(self.ordinary_fit, markers)
        levels = next((factor.codes for factor in self.design.factors.values()), fit.groups)
        return TailCalibration(
            fit, ordinary_fit, partial(self.columns, fit), self.source.coding, levels, self.draws_permutations
        )

    def candidates(self, fit: LinearFit, indices: np.ndarray) -> list[Candidate | None]:
        columns = fit.project(self.columns(fit, indices))
        return [
            offer_of(fit, columns[row], f, self.source.coding).as_candidate(index, columns[row]) if f >= 0 else None
            for row, (index, f) in enumerate(zip(indices.tolist(), fit.f_values(columns).tolist(), strict=True))
        ]

    def _gains(self, fit: LinearFit, sweeper: Sweeper) -> Gains:
        return Gains(sweeper.member(self.design.analysed, self.filters), fit)


class SlopeScores(Scores):
    """A marker's score is how far it would lower the residual sum of squares. `engine.gains` has the formula."""

    def __init__(self, tests: MarkerTests) -> None:
        self.member = tests.gains.member
        self._gains = tests.gains
        self._tests = tests

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        return self._gains.left_out()

    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        return self._tests.best_of_each(residuals)

    def listed(self, most_p: float) -> np.ndarray:
        return self._tests.listed(most_p)

    def listed_of_each(self, residuals: np.ndarray, most_p: float) -> Callable[[], np.ndarray]:
        return self._tests.listed_of_each(residuals, most_p)

    def outline_points(self, window: int, stride: int, first: int) -> OutlinePoints:
        positions, values = self._tests.window_bests(window, first)
        sample = self._tests.sample(-first % stride, stride)
        return OutlinePoints(positions, values, sample, self._gains.fit.df_resid - 1)

    def search(self, comm: Comm, lookahead: Lookahead) -> Search:
        if wants_few_passes(self.member, self._gains.fit, comm):
            return FewPassSearch(self._gains, comm, lookahead)
        return PlainSearch(self._gains, comm)
