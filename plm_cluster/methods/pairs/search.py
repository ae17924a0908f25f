"""The search of one trait: its best pairs, the best score of each permutation, and forward selection over pairs.

The search has stages, each of which scans all the pairs: one for each batch of replicates, and one for each step of
selection after the first. The caller supplies the stages, and so decides how their scans are made and saved.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, NotRequired, Protocol, TypedDict

import numpy as np

from ...comm import Comm
from ...engine.gains import TIE
from ...engine.pairs.best import BestPairs, Pairs
from ...engine.pairs.scan import Scanner
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.space import Space
from ...engine.pairs.statistic import Statistic
from ...engine.reader import read_rows
from ...stats.least_squares import LinearFit
from ..permutations import SAMPLING, orders_of, threshold
from .crowding import ROWS_PER_SPARE, Crowd, likely_cut, sampled_crowd
from .leaders import Attempt, FittedPairs, FittedPairsEntry, Leaders, LeadersEntry, Quota, Screened, find_leaders
from .logistic import Logistic
from .nearby import LocalSteps
from .sampling import SAMPLED_FITS, Inflation, every_pair, sampled_inflation
from .settings import SearchSettings

LEVEL = 0.05  # of the thresholds
LEAST_DF_RESID = 4  # two main effects, their product, and one to test the product by
# A stage that needs only the best pair keeps so many times fewer candidates than the trait's own scan does.
_FEWER_FOR_PERMUTATION = 100
_FEWER_FOR_STEP = 10
_LEAST_CROWDED = 10**7  # pairs


class StageEntry(TypedDict):
    """What a finished stage found. Checkpoints store these fields."""

    null_scores: NotRequired[list[float]]  # of a batch: the best score of each of its permutations
    best: NotRequired[LeadersEntry]  # of the first batch, and of a step
    folds: NotRequired[list[FittedPairsEntry]]  # of the first batch: the best pair of each training set
    outcomes: NotRequired[dict[str, int]]  # of the first batch
    n_approximate: int  # how many of its lists came from an approximate screen
    is_shallow: bool  # whether any of those screens may have kept too few candidates


class Stage(Protocol):
    """Its methods are collective."""

    def once(self, compute: Callable[[], StageEntry]) -> StageEntry:
        """The entry that an earlier job found, or else the one that `compute` gives."""

    def screen(self, statistic: Statistic, lists: Sequence[BestPairs], number: int) -> Screened:
        """Fill a list for each trait of the statistic from all the pairs. A stage's scans count from 1."""


class Stages(Protocol):
    def of_batch(self, number: int) -> Stage:
        """Batches count from 0."""

    def of_step(self, step: int) -> Stage:
        """Steps count from 1. The first has no stage, since it takes the best pair of the first batch."""


class PairStep(NamedTuple):
    pair: FittedPairs
    statistic: Statistic  # that found the pair
    rss: float  # once the pair is in the model


@dataclass(frozen=True)
class PairFindings:
    """What the search found for one trait."""

    statistic: Statistic  # of the first scan
    best: Leaders
    folds: list[FittedPairs]  # the best pair of each training set, if it has one
    outcomes: dict[str, int]  # how many pairs were tested, and how many were left out for each reason
    n_approximate: int  # steps and permutations whose screen was approximate
    is_shallow: bool  # whether any screen may have kept too few candidates
    null_scores: np.ndarray  # the best score of each permutation
    steps: list[PairStep]
    why_stopped: str

    @property
    def threshold(self) -> float | None:
        """The score to beat for an adjusted p of at most LEVEL, if there are permutations enough for that."""
        return threshold(self.null_scores, LEVEL)

    @property
    def bonferroni(self) -> float:
        """The p that a pair must reach, after Bonferroni's correction for all that were tested."""
        return LEVEL / max(self.outcomes["tested"], 1)

    def passes(self, scores: np.ndarray) -> np.ndarray:
        """Whether each score passes the threshold of the permutations or, if there is none, Bonferroni's."""
        if self.threshold is None:
            return scores >= -math.log10(self.bonferroni)
        return self.adjusted_p(scores) <= LEVEL

    def adjusted_p(self, scores: np.ndarray) -> np.ndarray:
        """(1 + the permutations whose best reaches a score) / (1 + all the permutations), or NaN if there are none."""
        n_permutations = len(self.null_scores)
        if not n_permutations:
            return np.full(len(scores), np.nan)
        n_below = np.searchsorted(np.sort(self.null_scores), scores * (1 - TIE))
        return (1 + n_permutations - n_below) / (1 + n_permutations)


class PairSearch:
    """Its methods are collective. `strata` numbers the sets of samples within which the trait is permuted."""

    def __init__(
        self, settings: SearchSettings, setting: PairSetting, fit: LinearFit, strata: np.ndarray, comm: Comm
    ) -> None:
        self.settings = settings
        self.batches = settings.batches(fit.n)
        self.units = settings.units(fit.n)
        self.crowd: Crowd | None = None  # a merge puts here the one that a part sampled
        self._likely_cut = 0.0
        self._setting = setting
        self._fit = fit
        self._strata = strata
        self._comm = comm
        self._entries: list[StageEntry] = []  # of the stages so far

    def run(self, stages: Stages) -> PairFindings:
        statistic = self.statistic(self.batches[0])
        first = self._batch_entry(0, stages, statistic)
        best = Leaders.of(first["best"])
        steps, why_stopped = self._select(best.found, statistic, stages)
        null_scores = list(first["null_scores"])
        for number in range(1, len(self.batches)):
            null_scores += self._batch_entry(number, stages)["null_scores"]

        n_approximate = sum(entry["n_approximate"] for entry in self._entries)
        return PairFindings(
            statistic,
            best,
            folds=[FittedPairs.of(fold) for fold in first["folds"]],
            outcomes=_after_refits(first["outcomes"], best, statistic),
            n_approximate=n_approximate - int(best.is_approximate),
            is_shallow=any(entry["is_shallow"] for entry in self._entries),
            null_scores=np.array(null_scores),
            steps=steps,
            why_stopped=why_stopped,
        )

    def run_batch(self, number: int, stages: Stages) -> None:
        """Do only the stages that belong to one batch. The steps of selection belong to the first."""
        if number:
            self._batch_entry(number, stages)
            return
        statistic = self.statistic(self.batches[0])
        best = Leaders.of(self._batch_entry(0, stages, statistic)["best"])
        self._select(best.found, statistic, stages)

    def statistic(self, replicates: Iterable[int] = (0,)) -> Statistic:
        """The test of some replicates, with no pair in the model."""
        return self.settings.statistic(self._setting, self._fit, [self._order(number) for number in replicates])

    def quotas(self, batch: range, statistic: Statistic) -> list[Quota]:
        """One for each replicate and then for each training set. Only the trait itself needs more than one pair."""
        settings = self.settings
        n_candidates = settings.n_candidates(statistic)
        for_permutation = math.ceil(n_candidates / _FEWER_FOR_PERMUTATION)
        quotas = [Quota.of(1, 0.0, for_permutation, settings.may_rescan)] * statistic.recipe.n_traits
        if 0 in batch:
            quotas[0] = Quota.of(settings.top, settings.least_score, n_candidates, settings.may_rescan)._replace(
                local_steps=self._local_steps(statistic), crowd=self.crowd, likely_cut=self._likely_cut
            )
        return quotas

    def rehearse(self, scanner: Scanner) -> None:
        """Use every kernel on a few pairs, so that compiling is not timed as computing."""
        markers = scanner.space.owned[:3]
        every_pair(scanner, self.statistic(), Space(markers, markers))
        self._setting.correlations(markers)
        self._setting.cell_sums(markers, markers, self._setting.values[None])
        if self.settings.n_permutations:
            every_pair(scanner, self.statistic([1]), Space(markers, markers))

    def inflation(self, scanner: Scanner) -> Inflation:
        random = np.random.default_rng([self.settings.seed, SAMPLING])
        setting = self._setting
        if not setting.is_status:  # it is of the nominal test, so the screen must not tame the trait
            setting = replace(setting, calibrates=False)

        def sampled() -> Inflation:
            return sampled_inflation(scanner, self.settings.statistic(setting, self._fit, [None]), random)

        return self._comm.on_root(sampled)

    def sample_crowd(self, scanner: Scanner) -> None:
        """Find the `crowd`, and the cut at which the trait's first scan begins, from samples of the pairs.

        Neither is found if the table has no rows to spare for other loci, or if to repeat the scan costs little.
        """
        settings = self.settings
        if settings.places_for_steps is None or settings.top < ROWS_PER_SPARE or scanner.space.n_pairs < _LEAST_CROWDED:
            return
        statistic = self.statistic()
        steps = LocalSteps(statistic, settings.places_for_steps)
        random = np.random.default_rng([settings.seed, SAMPLING])
        self.crowd = self._comm.on_root(lambda: sampled_crowd(scanner, statistic, steps, settings.top, random))
        if statistic.keeps_candidates:
            n_kept = self.quotas(range(1), statistic)[0].foreseen().n_candidates
            self._likely_cut = self._comm.on_root(lambda: likely_cut(scanner, statistic, n_kept, random))

    def _batch_entry(self, number: int, stages: Stages, statistic: Statistic | None = None) -> StageEntry:
        stage = stages.of_batch(number)
        entry = stage.once(partial(self._scan_batch, self.batches[number], stage, statistic))
        self._entries.append(entry)
        return entry

    def _scan_batch(self, batch: range, stage: Stage, statistic: Statistic | None) -> StageEntry:
        statistic = statistic or self.statistic(batch)
        quotas = self.quotas(batch, statistic)
        attempts, outcomes = find_leaders(stage.screen, statistic, quotas, self._comm)
        entry = _entry_of(attempts)
        leaders = [attempt.leaders for attempt in attempts]
        of_permutations = [leaders[place] for place, replicate in enumerate(batch) if replicate]
        entry["null_scores"] = [null.found.pairs.score.max(initial=0.0) for null in of_permutations]
        if 0 in batch:
            entry["best"] = leaders[0].entry()
            entry["folds"] = [fold.found.entry() for fold in leaders[len(batch) :]]
            entry["outcomes"] = outcomes
        return entry

    def _select(self, best: FittedPairs, statistic: Statistic, stages: Stages) -> tuple[list[PairStep], str]:
        """Add the best pair's terms to the model and scan again, and give the steps and the reason for stopping.

        Every rank has the best pair, and extends its own copy of the fit.
        """
        steps: list[PairStep] = []
        if not self.settings.n_steps:
            return steps, ""
        fit = self._fit
        while best.n_pairs:
            pair = best.take(slice(1))
            rank_before = fit.rank
            fit = with_pair(fit, pair.pairs, statistic)
            if self._comm.broadcast(fit.rank == rank_before):
                return steps, "the best pair that is left adds nothing to the model"
            steps.append(PairStep(pair, statistic, fit.rss))
            if reason := self._comm.broadcast(self._why_complete(fit, len(steps))):
                return steps, reason
            statistic = self.settings.statistic(self._setting, fit, [None])
            best = self._best_of_step(statistic, stages.of_step(len(steps) + 1))
        return steps, f"no pair is left with p at most {self.settings.max_p:g}"

    def _why_complete(self, fit: LinearFit, n_steps: int) -> str:
        """Why no pair at all may enter a fit that has so many, or nothing."""
        if n_steps == self.settings.n_steps:
            return f"--pair-steps {n_steps} was reached"
        if fit.is_perfect:
            return "the model fits the trait perfectly"
        if fit.df_resid < LEAST_DF_RESID:
            return "no degrees of freedom are left for another pair"
        return ""

    def _best_of_step(self, statistic: Statistic, stage: Stage) -> FittedPairs:
        entry = stage.once(partial(self._scan_step, statistic, stage))
        self._entries.append(entry)
        return FittedPairs.of(entry["best"]["found"])

    def _scan_step(self, statistic: Statistic, stage: Stage) -> StageEntry:
        settings = self.settings
        n_candidates = math.ceil(settings.n_candidates(statistic) / _FEWER_FOR_STEP)
        quota = Quota.of(1, settings.least_score, n_candidates, settings.may_rescan)
        quota = quota._replace(local_steps=self._local_steps(statistic))
        attempts, _ = find_leaders(stage.screen, statistic, [quota], self._comm)
        entry = _entry_of(attempts)
        entry["best"] = attempts[0].leaders.entry()
        return entry

    def _local_steps(self, statistic: Statistic) -> LocalSteps | None:
        places = self.settings.places_for_steps
        return None if places is None else LocalSteps(statistic, places)

    def _order(self, replicate: int) -> np.ndarray | None:
        if not replicate:
            return None
        return orders_of(self.settings.seed, [replicate], self._strata)[0]


def with_pair(fit: LinearFit, pair: Pairs, statistic: Statistic) -> LinearFit:
    """A copy of a fit, with the terms that a test has for one pair."""
    setting = statistic.setting
    a, b = setting.codes(read_rows(setting.source, np.array([pair.first[0], pair.second[0]])))
    fit = fit.copy()
    for column in statistic.terms(a, b):
        fit.add(fit.project(column[None]))
    return fit


def expected_refits(settings: SearchSettings, candidates_per_row: int, n_pairs: float, n_ranks: int) -> float:
    """How many pairs the root refits for one trait after approximate screens, if none of those is run again."""
    n_candidates = settings.candidates_for(candidates_per_row)
    n_refits = min(n_candidates, n_pairs)
    n_refits += settings.n_permutations * min(n_candidates / _FEWER_FOR_PERMUTATION, n_pairs)
    n_refits += max(settings.n_steps - 1, 0) * min(n_candidates / _FEWER_FOR_STEP, n_pairs)
    return n_refits / n_ranks + min(SAMPLED_FITS, n_pairs)


def _entry_of(attempts: Sequence[Attempt]) -> StageEntry:
    """The fields that every stage has."""
    return StageEntry(
        n_approximate=sum(attempt.leaders.is_approximate for attempt in attempts),
        is_shallow=any(attempt.is_shallow for attempt in attempts),
    )


def _after_refits(of_screen: dict[str, int], best: Leaders, statistic: Statistic) -> dict[str, int]:
    """The screen's outcomes, corrected for the candidates that their refit showed to have no test."""
    outcomes = dict(of_screen)
    outcomes["tested"] -= best.n_aliased
    outcomes["aliased"] += best.n_aliased
    if isinstance(statistic, Logistic):
        outcomes["separated"] = best.separated.n_pairs
        outcomes["tested"] -= best.separated.n_pairs
    return outcomes
