"""The scans of one trait: its best pairs, the least p of each permutation, and forward selection over pairs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...backends.tiles import OUTCOMES
from ...engine.gains import TIE
from ...engine.pairs.scan import Scanner
from ...engine.pairs.setting import Setting
from ...engine.pairs.space import Space
from ...engine.pairs.statistic import Statistic
from ...engine.reader import read_rows, spans
from ...log import Log
from ...options import EpistasisOptions
from ...stats.model import Model
from .choices import LEAST_DF_RESID, PERMUTING, SAMPLING, candidates, statistic_of, traits_per_scan
from .leaders import Found, Leaders, Wanted, every_pair, find_leaders, inflation
from .logistic import Logistic

LEVEL = 0.05  # of the thresholds


class Step(NamedTuple):
    found: Found
    statistic: Statistic  # that found it
    rss: float  # once the pair is in the model


@dataclass(frozen=True)
class Scans:
    statistic: Statistic  # of the first scan
    best: Leaders
    folds: list[Found]  # the best pair of each training set
    outcomes: dict[str, int]
    own_pairs: int  # that this rank looked at
    n_approximate: int  # steps and permutations whose screen was approximate
    is_shallow: bool  # whether any screen may have kept too few candidates
    null_scores: np.ndarray  # the best of each permutation
    inflation: float
    n_sampled: int
    steps: list[Step]
    stop: str

    @property
    def threshold(self) -> float | None:
        """The score to beat for an adjusted p of at most LEVEL, if there are permutations enough for that."""
        n_above = math.floor(LEVEL * (len(self.null_scores) + 1) + 1e-9)
        return float(np.sort(self.null_scores)[-n_above]) if n_above else None

    def adjusted(self, scores: np.ndarray) -> np.ndarray:
        n = len(self.null_scores)
        return (1 + n - np.searchsorted(np.sort(self.null_scores), scores * (1 - TIE))) / (n + 1 if n else np.nan)


class Search:
    """Its methods are collective. `strata` numbers the sets of samples within which a trait is permuted."""

    def __init__(
        self, scanner: Scanner, setting: Setting, model: Model, strata: np.ndarray, options: EpistasisOptions, log: Log
    ) -> None:
        self._scanner, self._setting, self._model, self._strata = scanner, setting, model, strata
        self._options, self._log, self._comm = options, log, scanner.comm
        self._least_score = -math.log10(options.max_p)
        self._n_approximate, self._is_shallow = 0, False

    def rehearse(self) -> None:
        """Use every kernel on a few pairs, so that compiling is not timed as computing."""
        few = self._scanner.space.owned[:3]
        for replicate in range(1 + bool(self._options.permutations)):
            every_pair(self._scanner, self._statistic(self._model, [replicate]), Space(few, few))

    def run(self, trait: str) -> Scans:
        options, null_scores = self._options, []
        # Replicate 0 is the trait itself.
        for start, stop in spans(0, 1 + options.permutations, traits_per_scan(options, self._model.n)):
            statistic = self._statistic(self._model, range(start, stop))
            for_trait = Wanted(options.top, self._least_score, candidates(statistic, options))
            for_permutation = Wanted(1, 0.0, -(-for_trait.n_candidates // 100))
            wanted = [for_permutation if number else for_trait for number in range(start, stop)]
            wanted += [for_permutation] * (statistic.recipe.n_traits - len(wanted))  # the training sets
            leaders, counts = self._find(statistic, wanted, f"Permutations {start} to {stop - 1}" if start else trait)
            if not start:
                first, best, own = statistic, leaders[0], counts
                leaders, folds = leaders[1:stop], [fold.found for fold in leaders[stop:]]
                self._n_approximate -= best.n_candidates is not None
            null_scores += [null.found.pairs.score.max(initial=0.0) for null in leaders]
        outcomes = dict(zip(OUTCOMES, np.sum(self._comm.allgather(own), axis=0).tolist(), strict=True))
        outcomes["tested"] -= best.n_aliased
        outcomes["aliased"] += best.n_aliased
        if isinstance(first, Logistic):
            outcomes["separated"] = len(best.separated.fits.df)
            outcomes["tested"] -= outcomes["separated"]
        random = np.random.default_rng([options.seed, SAMPLING])
        factor, n_sampled = self._comm.on_root(lambda: inflation(self._scanner, self._statistic(self._model), random))
        steps, why = self._select(best.found, first) if options.pair_steps else ([], "")
        doubts = self._n_approximate, self._is_shallow
        counted = outcomes, int(own.sum()), *doubts
        return Scans(first, best, folds, *counted, np.array(null_scores), factor, n_sampled, steps, why)

    def _select(self, best: Found, statistic: Statistic) -> tuple[list[Step], str]:
        """Every rank has the best pair, and adds its terms to its own copy of the model."""
        model, steps = self._model, list[Step]()
        while len(best.pairs.score):
            pair = np.array([best.pairs.first[0], best.pairs.second[0]])
            model, rank = model.copy(), model.rank
            for column in statistic.terms(*self._setting.codes(read_rows(self._setting.source, pair))):
                model.add(model.project(column[None]))
            if self._comm.broadcast(model.rank == rank):
                return steps, "the best pair that is left adds nothing to the model"
            steps.append(Step(best.take(slice(1)), statistic, model.rss))
            if stop := self._comm.broadcast(self._limit(model, len(steps))):
                return steps, stop
            statistic = self._statistic(model)
            wanted = Wanted(1, self._least_score, -(-candidates(statistic, self._options) // 10))
            best = self._find(statistic, [wanted], f"Pair step {len(steps) + 1}")[0][0].found
        return steps, f"no pair is left with p at most {self._options.max_p:g}"

    def _find(self, statistic: Statistic, wanted: list[Wanted], doing: str) -> tuple[list[Leaders], np.ndarray]:
        may_grow = self._options.candidates is None
        leaders, outcomes = find_leaders(self._scanner, statistic, wanted, may_grow, self._log, doing)
        self._n_approximate += sum(own.n_candidates is not None for own in leaders)
        self._is_shallow |= any(own.is_shallow for own in leaders)
        return leaders, outcomes

    def _limit(self, model: Model, step: int) -> str:
        if step == self._options.pair_steps:
            return f"--pair-steps {step} was reached"
        if model.is_perfect:
            return "the model fits the trait perfectly"
        return "no degrees of freedom are left for another pair" if model.df_resid < LEAST_DF_RESID else ""

    def _statistic(self, model: Model, replicates: Iterable[int] = (0,)) -> Statistic:
        return statistic_of(self._setting, model, self._options, [*map(self._order, replicates)])

    def _order(self, replicate: int) -> np.ndarray | None:
        """The samples, shuffled within the strata."""
        if not replicate:
            return None
        random = np.random.default_rng([self._options.seed, PERMUTING, replicate])
        order = np.empty(self._model.n, int)
        order[np.argsort(self._strata, kind="stable")] = np.lexsort((random.random(self._model.n), self._strata))
        return order
