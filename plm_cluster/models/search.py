"""How a model finds the best marker among all the ranks' slices: the interface, and the election that all use."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from ..comm import Comm
from ..engine.gains import TIE
from ..engine.teams import Task
from ..genotypes import Coding
from ..stats.least_squares import FittedColumn

NAMED_TWINS = 20


class Fit(Protocol):
    """What a method may ask of any model's fit. For a status, the sums of squares are deviances."""

    @property
    def n(self) -> int: ...

    @property
    def df_resid(self) -> int: ...

    @property
    def rss(self) -> float: ...

    @property
    def tss(self) -> float: ...

    @property
    def deviance(self) -> float:
        """-2 log likelihood, but for a constant."""

    @property
    def is_perfect(self) -> bool: ...

    @property
    def residual(self) -> np.ndarray: ...

    def copy(self) -> Self: ...

    def extend(self, columns: np.ndarray) -> None: ...

    def drawn(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """A whitened residual from each generator, as the fitted model would give it."""


FitT = TypeVar("FitT", bound=Fit)


@dataclass(frozen=True)
class Winner:
    """A marker that enters a fit or leaves it, with its test. Checkpoints store these fields."""

    index: int  # in the file, from 0
    f: float
    gain: float  # the fall in the residual sum of squares
    neg_log10_p: float
    freq: float
    n_twins: int  # the markers that tie with it
    twins: list[int]  # the first of those
    df: int = 1
    is_drop: bool = False
    neg_log10_p_nominal: float | None = None  # if calibration has changed its p
    n_passed_over: int = 0  # markers with a larger F, whose calibrated p did not pass

    @property
    def nominal_score(self) -> float:
        return self.neg_log10_p if self.neg_log10_p_nominal is None else self.neg_log10_p_nominal

    def with_score(self, calibrated: float) -> Self:
        if calibrated == self.neg_log10_p:
            return self
        return replace(self, neg_log10_p=calibrated, neg_log10_p_nominal=self.nominal_score)


class Candidate(NamedTuple):
    winner: Winner
    column: Any  # what its search needs to enter it
    is_perfect: bool  # whether the fit then leaves nothing of the trait
    is_cleared: bool = False  # whether the ranks already know that calibration leaves its p as it is


class Search(ABC, Generic[FitT]):
    """It holds a fit, which `enter` changes in place. All its methods are collective."""

    @abstractmethod
    def best(self) -> Task[Candidate | None]:
        """The best marker that the fit does not yet explain, if there is one. Every rank gets the same."""

    @abstractmethod
    def enter(self, candidate: Candidate, is_last: bool) -> None:
        """Add the marker to the fit. After the last one, the scores need not be brought up to date."""

    @abstractmethod
    def give_back(self, smaller: FitT, restored: FitT) -> None:
        """Go on with a fit that has lost a marker. `restored` is that fit with the marker added again."""

    def pass_over(self) -> None:
        """The marker that `best` gave will not enter. One of the model's `candidates` may, in its place."""

    def restart(self, fit: FitT) -> None:
        """Go on with a fit that has other variances, and so nothing in common with the last. This asks for a pass.

        A model that `refits_variances` gets this call after each step and its drops, in place of `give_back`.
        """
        raise NotImplementedError


class Lookahead(Protocol):
    """What a search may ask about the steps to come, each of which would add one coefficient."""

    def n_steps_left(self) -> int: ...

    def least_score(self, df: int) -> float:
        """The least -log10 p with which a marker of so many coefficients may enter now."""

    def n_needed(self, f: np.ndarray, neg_log10_p: np.ndarray) -> int:
        """How many steps with these tests would be taken, counting the one whose marker is refused."""

    def are_cleared(self, columns: Sequence[FittedColumn]) -> np.ndarray:
        """For the next steps' columns, a flag for each whose p surely stays nominal."""


class Offer(NamedTuple):
    """A rank's best marker. The fields are those of a `Winner` and its `Candidate`, with the column as flat numbers."""

    f: float
    gain: float
    neg_log10_p: float
    freq: float
    df: int
    is_perfect: bool
    column: np.ndarray

    def as_candidate(self, index: int, column: Any) -> Candidate:
        winner = Winner(index, self.f, self.gain, self.neg_log10_p, self.freq, n_twins=0, twins=[], df=self.df)
        return Candidate(winner, column, self.is_perfect)


def least_tie(best: float) -> float:
    """The least value that ties with the best. The floor keeps rounding from ordering values of 0."""
    return best - TIE * max(best, TIE) if best >= 0 else math.inf


def elect(
    values: np.ndarray, indices: np.ndarray, comm: Comm, offer: Callable[[int], Offer], n_in_column: int
) -> Candidate | None:
    """Collective. A maximum picks the best of the ranks' values, and its owner broadcasts its `offer` of that place.

    `indices` are those of the values' markers, in rising order. The first marker in the file wins a tie. If no value
    reaches 0, nothing is elected.
    """
    message = np.dtype(
        [
            ("n_tied", np.int64),
            ("first_tied", np.int64, NAMED_TWINS + 1),
            *((name, float) for name in Offer._fields[:-1]),
            ("column", float, n_in_column),
        ]
    )

    def describe(cut: float, out: np.ndarray) -> None:
        tied = np.flatnonzero(values >= cut)
        first_tied = np.resize(indices[tied[: NAMED_TWINS + 1]], NAMED_TWINS + 1)
        out[0] = len(tied), first_tied, *offer(int(tied[0]))

    of_ranks = comm.from_best(values.max(initial=-1.0), least_tie, describe, message)
    if not len(of_ranks):
        return None
    # The slices are in file order.
    tied = [index for sent in of_ranks for index in sent["first_tied"][: sent["n_tied"]].tolist()]
    _, _, f, gain, neg_log10_p, freq, df, is_perfect, column = of_ranks[0].tolist()
    n_twins = int(of_ranks["n_tied"].sum()) - 1
    winner = Winner(tied[0], f, gain, neg_log10_p, freq, n_twins, tied[1 : NAMED_TWINS + 1], int(df))
    return Candidate(winner, column, bool(is_perfect))


def elect_passing(
    values: np.ndarray, passes: np.ndarray, indices: np.ndarray, comm: Comm, offer: Callable[[int], Offer]
) -> Candidate | None:
    """Collective. As `elect`, among the markers whose p passes or, if none does, among all. A column is one number.

    The winner has the count of the better markers that it passed over.
    """
    may_win = passes if comm.max(bool(passes.any())) else np.ones(len(values), bool)
    elected = elect(np.where(may_win, values, -1), indices, comm, offer, n_in_column=1)
    if elected is None:
        return None
    best = comm.max(values[may_win].max(initial=-1.0))
    n_passed_over = sum(comm.allgather(int((values > best).sum())))
    return elected._replace(winner=replace(elected.winner, n_passed_over=n_passed_over))


def allele_frequency(mean_dosage: float, coding: Coding) -> float:
    return float((mean_dosage - coding.low) / (coding.high - coding.low))
