"""Permutations of a trait's residual, and the threshold that their best markers or pairs give."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..comm import Comm
from ..engine.plan import COLUMNS_PER_PASS
from ..engine.reader import spans
from ..engine.teams import Task
from ..models.search import Fit
from ..stats.least_squares import LinearFit

PERMUTING, SAMPLING, FOLDING, DRAWING = range(4)  # streams of random numbers
_HELD_VALUES = 1 << 23  # of shuffled residuals that wait for a pass
_MOST_THREADS = 3  # keep a GPU busy; more only wait for Python's lock
_SHUFFLED_VALUES = 1 << 16  # by a thread at once, so that they stay in its cache


def orders_of(seed: int, replicates: Sequence[int], strata: np.ndarray) -> np.ndarray:
    """Replicates x samples: for each replicate, the samples shuffled within their strata."""
    keys = np.array([np.random.default_rng([seed, PERMUTING, number]).random(len(strata)) for number in replicates])
    if not strata.any():
        return np.argsort(keys, axis=1)
    shuffled_by_stratum = np.argsort(keys + strata, axis=1)
    places_by_stratum = np.argsort(np.argsort(strata, kind="stable"))
    return shuffled_by_stratum.take(places_by_stratum, axis=1)


def n_above(level: float, n_permutations: int) -> int:
    """How many permutations may reach the threshold: level x (permutations + 1), rounded down."""
    return math.floor(level * (n_permutations + 1) + 1e-9)


def threshold(null_scores: np.ndarray, level: float) -> float | None:
    """The score that a trait with no loci beats with a chance of at most `level`, if the permutations are enough."""
    rank = n_above(level, len(null_scores))
    return float(np.sort(null_scores)[-rank]) if rank else None


def batches_of(n_permutations: int) -> list[range]:
    """The permutations, numbered from 1, that are saved together. Stored parts and checkpoints rely on these."""
    everything = range(1, n_permutations + 1)
    return [everything[start : start + COLUMNS_PER_PASS] for start in range(0, n_permutations, COLUMNS_PER_PASS)]


@dataclass
class Permuter:
    """Shuffles the residual of a fit, takes the fit's terms out of it again, and finds the best marker for that.

    If they `are_drawn`, a whitened residual is not shuffled but drawn afresh, as the fitted model would give it.
    """

    best_of_each: Callable[[np.ndarray], Callable[[], np.ndarray]]  # as `Scores` has it
    fit: Fit
    seed: int
    comm: Comm
    threads: int
    are_drawn: bool = False
    width: int = COLUMNS_PER_PASS  # the most permutations of a batch that there is memory for

    def run(
        self,
        residual: np.ndarray,
        strata: np.ndarray,
        batches: Sequence[range],
        on_batch: Callable[[range, np.ndarray], object],
    ) -> Task[None]:
        """Collective. `on_batch` gets each batch with the best -log10 p of each of its permutations."""
        pieces = [(batch, batch[start:stop]) for batch in batches for start, stop in spans(0, len(batch), self.width)]
        n_at_once = _HELD_VALUES // COLUMNS_PER_PASS // len(strata) + 1 if self.width == COLUMNS_PER_PASS else 1
        scores = np.empty(0)  # of the present batch, so far
        for start in range(0, len(pieces), n_at_once):
            some = pieces[start : start + n_at_once]
            with ThreadPoolExecutor(min(self.threads, _MOST_THREADS)) as pool:
                shuffled = pool.map(partial(self.shuffled, residual, strata), [numbers for _, numbers in some])
                answers = list(map(self.best_of_each, shuffled))
            yield
            for batch, _ in some:
                scores = np.append(scores, np.max(self.comm.allgather(answers.pop(0)()), axis=0))
                if len(scores) == len(batch):
                    on_batch(batch, scores)
                    scores = np.empty(0)

    def shuffled(self, residual: np.ndarray, strata: np.ndarray, batch: Sequence[int]) -> np.ndarray:
        """Permutations x samples."""
        if self.are_drawn:
            return self.fit.drawn([np.random.default_rng([self.seed, PERMUTING, number]) for number in batch])
        assert isinstance(self.fit, LinearFit), "only the residual of least squares can be shuffled"
        rows = np.empty((len(batch), len(strata)))
        for start, stop in spans(0, len(batch), _SHUFFLED_VALUES // len(strata)):
            rows[start:stop] = self.fit.shuffled(residual, orders_of(self.seed, batch[start:stop], strata))
        return rows
