"""How a model turns the nominal p of its tests of markers into the p that is reported, and that decides.

`Calibration` leaves every p as it is. That of least squares is in `tail_calibration.py`.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, Self

import numpy as np

from ..engine.sweep import Member
from ..stats.algebra import NUMPY, Algebra
from ..stats.least_squares import FittedColumn
from ..stats.summary import TermFit
from .search import Candidate

BestOfEach = Callable[[np.ndarray], Callable[[], np.ndarray]]


class Permutable(Protocol):
    """The tests of one slice, as `Scores` and `MarkerTests` give them."""

    @property
    def member(self) -> Member: ...

    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]: ...

    def listed_of_each(self, residuals: np.ndarray, most_p: float) -> Callable[[], np.ndarray]: ...


class Calibration:
    """It belongs to one fit, as that now stands. Each method is collective if the model's fits are."""

    changes_p = False
    _algebra: Algebra = NUMPY

    def solving_on(self, algebra: Algebra) -> Self:
        """The tests of candidates and terms, which have no slice, are then solved in that back end."""
        self._algebra = algebra
        return self

    def of_hits(self, member: Member, residual: np.ndarray, hits: np.ndarray, f: np.ndarray) -> np.ndarray:
        """For a scan's records of `HIT`, whose tests have `f`: the F whose nominal p is each one's calibrated p."""
        return f

    def is_slight(self) -> bool:
        """Whether the fit's residual is so near normal that a figure may show nominal p."""
        return not self.changes_p

    def of_listed(self, member: Member) -> Callable[[np.ndarray], np.ndarray]:
        """A function that is not collective, and gives the calibrated scores of some `LISTED` tests of the fit.

        A score that stays nominal is NaN, so that it need not be computed.
        """
        return lambda listed: np.full(len(listed), np.nan)

    def of_candidate(self, candidate: Candidate) -> float:
        """The calibrated score of a marker that may enter the fit."""
        return candidate.winner.neg_log10_p

    def are_cleared(self, columns: Sequence[FittedColumn]) -> np.ndarray:
        """For columns that would enter the fit in turn, a flag for each whose p surely stays nominal."""
        return np.full(len(columns), not self.changes_p)

    def of_terms(self, terms: Sequence[TermFit], widths: Sequence[int]) -> list[float]:
        """The calibrated scores of the fit's last terms, each given all the others."""
        return [term.calibrated_score for term in terms]

    def best_of_each(self, tests: Permutable, residual: np.ndarray) -> BestOfEach:
        """As `Scores.best_of_each`, with calibrated p, for permutations of a residual of the fit."""
        return tests.best_of_each
