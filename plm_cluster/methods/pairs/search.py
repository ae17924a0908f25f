"""The scans of one trait: its best pairs, the least p of each permutation, and forward selection over pairs."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...engine.gains import TIE
from ...engine.pairs.setting import Setting
from ...engine.pairs.space import Space
from ...engine.pairs.statistic import Statistic
from ...engine.reader import Span, read_rows
from ...options import EpistasisOptions
from ...run.ledger import Checkpoint
from ...run.split import ALL, PartShare
from ...stats.model import Model
from ..permutations import SAMPLING, orders_of, threshold
from .choices import LEAST_DF_RESID, batches, candidates, statistic_of
from .leaders import Found, Leaders, Wanted, every_pair, find_leaders, inflation
from .logistic import Logistic
from .tally import PIECE, Merging, Scanning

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
        return threshold(self.null_scores, LEVEL)

    def adjusted(self, scores: np.ndarray) -> np.ndarray:
        n = len(self.null_scores)
        return (1 + n - np.searchsorted(np.sort(self.null_scores), scores * (1 - TIE))) / (n + 1 if n else np.nan)


class Search:
    """Its methods are collective. `strata` numbers the sets of samples within which a trait is permuted."""

    def __init__(
        self, source: Scanning | Merging, setting: Setting, model: Model, strata: np.ndarray, options: EpistasisOptions
    ) -> None:
        self._source, self._setting, self._model, self._strata = source, setting, model, strata
        self._options, self._comm = options, source.comm
        self._least_score, self._may_grow = -math.log10(options.max_p), options.candidates is None
        self._batches = batches(options, model.n)
        self._n_approximate, self._is_shallow = 0, False
        self.own_pairs = 0  # that this rank looked at, for the trait itself

    def rehearse(self) -> None:
        """Use every kernel on a few pairs, so that compiling is not timed as computing."""
        assert isinstance(self._source, Scanning)
        few = self._source.scanner.space.owned[:3]
        for replicate in range(1 + bool(self._options.permutations)):
            every_pair(self._source.scanner, self._statistic(self._model, [replicate]), Space(few, few))

    def inflation(self) -> tuple[float, int]:
        assert isinstance(self._source, Scanning)
        scanner, random = self._source.scanner, np.random.default_rng([self._options.seed, SAMPLING])
        return self._comm.on_root(lambda: inflation(scanner, self._statistic(self._model), random))

    def run(self, trait: str, page: Checkpoint, factor: float, n_sampled: int) -> Scans:
        first = self._statistic(self._model, range(*self._batches[0]))
        pages = self._pages(page, range(len(self._batches)))
        entries = [self._batch(trait, self._batches[0], next(pages), first)]
        best, outcomes = Leaders.of(entries[0]["best"]), dict(entries[0]["outcomes"])
        self._n_approximate -= best.n_candidates is not None
        steps, why = self._select(best.found, first, pages)
        entries += [self._batch(trait, batch, own) for batch, own in zip(self._batches[1:], pages, strict=True)]
        outcomes["tested"] -= best.n_aliased
        outcomes["aliased"] += best.n_aliased
        if isinstance(first, Logistic):
            outcomes["separated"] = len(best.separated.fits.df)
            outcomes["tested"] -= outcomes["separated"]
        folds, null_scores = [*map(Found.of, entries[0]["folds"])], [own for e in entries for own in e["null_scores"]]
        doubts = self._n_approximate, self._is_shallow
        return Scans(first, best, folds, outcomes, *doubts, np.array(null_scores), factor, n_sampled, steps, why)

    def run_part(self, trait: str, duty: PartShare, page: Checkpoint) -> None:
        """Leave in the ledger this part's share of what `run` will ask for."""
        assert isinstance(self._source, Scanning)
        pages = self._pages(page, duty.units)
        for number, visitors in duty.units.items():
            batch, own = self._batches[number], next(pages)
            if visitors != ALL or duty.strip != ALL:
                statistic, patch = (
                    self._statistic(self._model, range(*batch)),
                    self._source.scanner.space.patch(visitors, duty.strip),
                )
                lists = [wanted.grown(self._may_grow).best(statistic) for wanted in self._wanted(statistic, batch)]
                self._source.scan(statistic, lists, patch, own.sub(PIECE), _doing(trait, batch))
                self.own_pairs += 0 if number else self._source.own_pairs
            elif number:
                self._batch(trait, batch, own)
            else:
                first = self._statistic(self._model, range(*batch))
                self._select(Leaders.of(self._batch(trait, batch, own, first)["best"]).found, first, pages)

    def _pages(self, page: Checkpoint, numbers: Collection[int]) -> Iterator[Checkpoint]:
        """For some batches, and after the first of all for the steps that follow from it."""
        names = [f"replicates {start} to {stop - 1}" for start, stop in map(self._batches.__getitem__, numbers)]
        names[1:1] = [f"step {step}" for step in range(2, 1 + self._options.pair_steps) if 0 in numbers]
        return (page.sub(name, place, len(names)) for place, name in enumerate(names))

    def _wanted(self, statistic: Statistic, batch: Span) -> list[Wanted]:
        """For each replicate, and then for each training set."""
        for_trait = Wanted(self._options.top, self._least_score, candidates(statistic, self._options))
        for_others = Wanted(1, 0.0, -(-for_trait.n_candidates // 100))
        return [for_others if batch[0] + place else for_trait for place in range(statistic.recipe.n_traits)]

    def _batch(self, trait: str, batch: Span, page: Checkpoint, statistic: Statistic | None = None) -> dict[str, Any]:
        start, stop = batch

        def find() -> tuple[list[Leaders], dict[str, Any]]:
            own = statistic or self._statistic(self._model, range(start, stop))
            leaders, outcomes = self._find(own, self._wanted(own, batch), page, _doing(trait, batch))
            nulls = leaders if start else leaders[1:stop]
            entry: dict[str, Any] = {"null_scores": [null.found.pairs.score.max(initial=0.0) for null in nulls]}
            if not start:
                self.own_pairs = self._source.own_pairs
                folds = [fold.found.entry() for fold in leaders[stop:]]
                entry |= {"best": leaders[0].entry(), "folds": folds, "outcomes": outcomes}
            return leaders, entry

        return self._once(page, find)

    def _once(self, page: Checkpoint, find: Callable[[], tuple[list[Leaders], dict[str, Any]]]) -> dict[str, Any]:
        """The entry for a search that an earlier job may have made."""
        if not (entry := page.recall()):
            leaders, entry = find()
            entry["n_approximate"] = sum(own.n_candidates is not None for own in leaders)
            entry["is_shallow"] = any(own.is_shallow for own in leaders)
            page.keep(entry)
        self._n_approximate += entry["n_approximate"]
        self._is_shallow |= entry["is_shallow"]
        return entry

    def _select(self, best: Found, statistic: Statistic, pages: Iterator[Checkpoint]) -> tuple[list[Step], str]:
        """Every rank has the best pair, and adds its terms to its own copy of the model."""
        if not self._options.pair_steps:
            return [], ""
        model, steps, own_pages = self._model, list[Step](), [*itertools.islice(pages, self._options.pair_steps - 1)]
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
            best = self._step(statistic, len(steps) + 1, own_pages[len(steps) - 1])
        return steps, f"no pair is left with p at most {self._options.max_p:g}"

    def _step(self, statistic: Statistic, step: int, page: Checkpoint) -> Found:
        def find() -> tuple[list[Leaders], dict[str, Any]]:
            wanted = Wanted(1, self._least_score, -(-candidates(statistic, self._options) // 10))
            leaders, _ = self._find(statistic, [wanted], page, f"Pair step {step}")
            return leaders, {"best": leaders[0].entry()}

        return Leaders.of(self._once(page, find)["best"]).found

    def _find(
        self, statistic: Statistic, wanted: list[Wanted], page: Checkpoint, doing: str
    ) -> tuple[list[Leaders], dict[str, int]]:
        return find_leaders(self._source, statistic, wanted, self._may_grow, page, doing)

    def _limit(self, model: Model, step: int) -> str:
        if step == self._options.pair_steps:
            return f"--pair-steps {step} was reached"
        if model.is_perfect:
            return "the model fits the trait perfectly"
        return "no degrees of freedom are left for another pair" if model.df_resid < LEAST_DF_RESID else ""

    def _statistic(self, model: Model, replicates: Iterable[int] = (0,)) -> Statistic:
        return statistic_of(self._setting, model, self._options, [*map(self._order, replicates)])

    def _order(self, replicate: int) -> np.ndarray | None:
        return orders_of(self._options.seed, [replicate], self._strata)[0] if replicate else None


def _doing(trait: str, batch: Span) -> str:
    return f"Permutations {batch[0]} to {batch[1] - 1}" if batch[0] else trait
