"""How a model finds the best marker among all the ranks' slices: the interface, and the election that all use."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..comm import Comm
from ..engine.gains import TIE
from ..engine.teams import Task
from ..genotypes import Coding
from ..stats.least_squares import LinearFit

NAMED_TWINS = 20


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


class Candidate(NamedTuple):
    winner: Winner
    column: Any  # what its search needs to enter it


class Search(ABC):
    """It holds a fit, which `enter` changes in place. All its methods are collective."""

    @abstractmethod
    def best(self) -> Task[Candidate | None]:
        """The best marker that the fit does not yet explain, if there is one. Every rank gets the same."""

    @abstractmethod
    def enter(self, candidate: Candidate, is_last: bool) -> None:
        """Add the marker to the fit. After the last one, the scores need not be brought up to date."""

    @abstractmethod
    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        """Go on with a fit that has lost a marker. `restored` is that fit with the marker added again."""


class Trial(ABC):
    """A search among a few markers that needs no pass, and has a copy of the fit."""

    fit: LinearFit

    @abstractmethod
    def best_now(self) -> Candidate | None: ...

    @abstractmethod
    def enter(self, candidate: Candidate, is_last: bool) -> None: ...


# Carries a selection on in a trial, for up to so many steps. It gives each best marker, with the one that stops it.
Guess = Callable[[Trial, int], list[Candidate]]


class Election(NamedTuple):
    owner: int  # the rank of the first marker that ties for the best
    place: int  # on that rank, the marker's place among the values
    marker: int  # its index
    n_twins: int
    twins: list[int]


def elect(values: np.ndarray, indices: np.ndarray, comm: Comm) -> Election | None:
    """Collective. A maximum picks the best of the ranks' values, and the first marker in the file wins a tie.

    `indices` are those of the values' markers, in rising order. If no value reaches 0, nothing is elected.
    """
    best = comm.max(values.max(initial=-1.0))
    if best < 0:
        return None
    tied = np.flatnonzero(values >= best - TIE * max(best, TIE))  # the floor keeps rounding from ordering values of 0
    counts, first_indices = zip(*comm.allgather((len(tied), indices[tied[: NAMED_TWINS + 1]].tolist())), strict=True)
    owner = next(rank for rank, n_tied in enumerate(counts) if n_tied)  # the slices are in file order
    index, *twins = [index for of_rank in first_indices for index in of_rank][: NAMED_TWINS + 1]
    place = int(tied[0]) if len(tied) else -1
    return Election(owner, place, index, sum(counts) - 1, twins)


def allele_frequency(mean_dosage: float, coding: Coding) -> float:
    return float((mean_dosage - coding.low) / (coding.high - coding.low))
