"""The scans of one trait: its best pairs, the least p of each permutation, and forward selection over pairs."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ...backends.tiles import OUTCOMES, PADDING
from ...comm import Comm
from ...engine.gains import TIE
from ...engine.pairs.best import BestPairs, Pairs
from ...engine.pairs.scan import Scanner
from ...engine.pairs.space import Space
from ...engine.pairs.statistic import Setting, Statistic
from ...engine.reader import read_rows, spans
from ...engine.slice import Slice
from ...log import Log
from ...options import EpistasisOptions
from ...stats.distributions import f_neg_log10_ps
from ...stats.model import Model
from ...stats.pair_fits import PairFits
from .classes import Full, Interaction
from .linear import Linear

TESTS: dict[str, type[Statistic]] = {"linear": Linear, "genotype-full": Full, "genotype-interaction": Interaction}
LEVEL = 0.05  # of the thresholds
LEAST_DF_RESID = 4  # two main effects, their product, and one to test it by
_SAMPLED_PAIRS, _SAMPLED_FITS = 20_000, 4000
_PERMUTATIONS, _SAMPLE = range(2)  # streams of random numbers


class Found(NamedTuple):
    """Pairs in their final order, with their exact tests."""

    pairs: Pairs
    fits: PairFits

    def take(self, which: np.ndarray | slice) -> "Found":
        return Found(self.pairs.take(which), PairFits(*(array[which] for array in self.fits)))


class Step(NamedTuple):
    found: Found
    rss: float  # once the pair is in the model


@dataclass(frozen=True)
class Scans:
    best: Found
    outcomes: dict[str, int]
    own_pairs: int  # that this rank looked at
    n_candidates: int | None  # that were refitted, if the screen was approximate and left others out
    deepest: int  # the worst rank in the screen of a pair in `best`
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


def traits_per_scan(options: EpistasisOptions, n_samples: int) -> int:
    """Permutations share all of a tile's work but their own products, and each takes planes of its own."""
    return min(1 + options.permutations, TESTS[options.test].most_traits, max(1, (1 << 20) // n_samples))


class Search:
    """Its methods are collective. `strata` numbers the sets of samples within which a trait is permuted."""

    def __init__(
        self, scanner: Scanner, setting: Setting, model: Model, strata: np.ndarray, options: EpistasisOptions, log: Log
    ) -> None:
        self._scanner, self._setting, self._model, self._strata = scanner, setting, model, strata
        self._options, self._log, self._comm, self._test = options, log, scanner.comm, TESTS[options.test]
        self._least_score = -math.log10(options.max_p)
        self._n_candidates = max(options.candidates or max(20 * options.top, 20_000), options.top)

    def rehearse(self) -> None:
        """Use every kernel on a few pairs, so that compiling is not timed as computing."""
        few = self._scanner.space.owned[:3]
        self._small_scan(self._statistic(self._model), Space(few, few))

    def run(self, trait: str) -> Scans:
        options, null_scores = self._options, []
        # Replicate 0 is the trait itself.
        for start, stop in spans(0, 1 + options.permutations, traits_per_scan(options, self._model.n)):
            statistic = self._test(self._setting, self._model, np.array([*map(self._residual, range(start, stop))]))
            lists = [
                self._list(statistic, 1, 100) if number else self._list(statistic, options.top, 1, self._least_score)
                for number in range(start, stop)
            ]
            counts = self._scan(statistic, lists, f"Permutations {start} to {stop - 1}" if start else trait)
            for place, best in enumerate(lists):
                found, ranks = self._settle(statistic, best, place)
                if start + place:
                    null_scores.append(found.pairs.score.max(initial=0.0))
                else:
                    n_rows = min(options.top, np.count_nonzero(found.pairs.score >= self._least_score * (1 - TIE)))
                    rows, deepest, own = found.take(slice(n_rows)), 1 + int(ranks[:n_rows].max(initial=-1)), counts
                    is_complete = statistic.is_exact
        outcomes = dict(zip(OUTCOMES, np.sum(self._comm.allgather(own), axis=0).tolist(), strict=True))
        n_candidates = None if is_complete or outcomes["tested"] <= self._n_candidates else self._n_candidates
        inflation = self._comm.on_root(self._inflation)
        steps = self._select(rows) if options.pair_steps else ([], "")
        return Scans(rows, outcomes, int(own.sum()), n_candidates, deepest, np.array(null_scores), *inflation, *steps)

    def _select(self, best: Found) -> tuple[list[Step], str]:
        """Every rank has the best pair, and adds its terms to its own copy of the model."""
        model, steps = self._model.copy(), []
        for step in itertools.count(1):
            if not len(best.pairs.score) or best.pairs.score[0] < self._least_score * (1 - TIE):
                break
            pair = np.array([best.pairs.first[0], best.pairs.second[0]])
            for column in self._statistic(model).terms(*self._setting.codes(read_rows(self._setting.source, pair))):
                model.add(model.project(column[None]))
            steps.append(Step(best.take(slice(1)), model.rss))
            if stop := self._comm.broadcast(self._limit(model, step)):
                return steps, stop
            statistic = self._statistic(model)
            contenders = self._list(statistic, 1, 10, self._least_score)
            self._scan(statistic, [contenders], f"Pair step {step + 1}")
            best, _ = self._settle(statistic, contenders, 0)
        return steps, f"no pair is left with p at most {self._options.max_p:g}"

    def _limit(self, model: Model, step: int) -> str:
        if step == self._options.pair_steps:
            return f"--pair-steps {step} was reached"
        if model.is_perfect:
            return "the model fits the trait perfectly"
        return "no degrees of freedom are left for another pair" if model.df_resid < LEAST_DF_RESID else ""

    def _statistic(self, model: Model) -> Statistic:
        return self._test(self._setting, model, model.residual[None])

    def _residual(self, replicate: int) -> np.ndarray:
        """What the model leaves of its own residual, shuffled within the strata."""
        if not replicate:
            return self._model.residual
        random, shuffled = (
            np.random.default_rng([self._options.seed, _PERMUTATIONS, replicate]),
            np.empty(self._model.n),
        )
        drawn = np.lexsort((random.random(self._model.n), self._strata))
        shuffled[np.argsort(self._strata, kind="stable")] = self._model.residual[drawn]
        return self._model.project(shuffled[None]).rest[0]

    def _list(self, statistic: Statistic, top: int, fewer: int, least_score: float = 0.0) -> BestPairs:
        """An approximate screen keeps many candidates; `fewer` times fewer where only the very best is wanted."""
        return BestPairs(top, least_score) if statistic.is_exact else BestPairs(-(-self._n_candidates // fewer))

    def _scan(self, statistic: Statistic, lists: list[BestPairs], doing: str) -> np.ndarray:
        with self._log.progress(doing, self._scanner.space.n_pairs, "pairs") as done:
            return self._scanner.scan(statistic, lists, done)

    def _settle(self, statistic: Statistic, best: BestPairs, trait: int) -> tuple[Found, np.ndarray]:
        """Fit the best pairs of all the ranks from their own columns. Also gives each one's rank in the screen."""
        pairs = Pairs.joined(self._comm.allgather(best.pairs())).best(best.most)
        mine = self._comm.share(len(pairs.score))
        parts = self._comm.allgather(statistic.fit(*pairs.take(slice(mine.start, mine.stop))[:2], trait))
        fits = PairFits(*map(np.concatenate, zip(*parts, strict=True)))
        ranks = np.flatnonzero(fits.df)
        found = Found(pairs, fits).take(ranks)
        found.pairs.score[:] = f_neg_log10_ps(*found.fits[:3])
        order = found.pairs.ranking()
        return found.take(order), ranks[order]

    def _inflation(self) -> tuple[float, int]:
        """The median of some pairs' p, as a chi-square over its expected value; and their number."""
        statistic, random = self._statistic(self._model), np.random.default_rng([self._options.seed, _SAMPLE])
        n_pairs = _SAMPLED_PAIRS if statistic.is_exact else _SAMPLED_FITS
        pairs = self._small_scan(statistic, self._scanner.space.sample(n_pairs, random))
        scores = pairs.score
        if not statistic.is_exact:
            fits = statistic.fit(pairs.first, pairs.second)
            scores = f_neg_log10_ps(*(array[fits.df > 0] for array in fits[:3]))
        if not len(scores):
            return math.nan, 0
        log_tail = -np.median(scores) * math.log(10) - math.log(2)
        return float(special.ndtri_exp(log_tail) / special.ndtri(0.25)) ** 2, len(scores)

    def _small_scan(self, statistic: Statistic, space: Space) -> Pairs:
        """Every pair of a few markers that can be tested, on this rank alone."""
        markers, everything = (
            Slice.of_markers(self._setting.backend, self._setting.source, space.owned),
            BestPairs(1 << 30),
        )
        block = min(self._scanner.markers.plan.work.block, 2 * PADDING)
        Scanner(markers, space, self._scanner.places, Comm(), block).scan(statistic, [everything], lambda _: None)
        return everything.pairs()
