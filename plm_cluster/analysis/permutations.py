"""Permutations of a trait, and the threshold that their best markers or pairs give."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from ..comm import Comm
from ..engine.plan import COLUMNS_PER_PASS
from ..engine.reader import spans
from ..engine.sweep import Member
from ..engine.teams import Task
from ..errors import InputError
from ..options import ForwardOptions, ScanningOptions, ScanOptions
from ..stats.model import Model
from ..work.ledger import Page

PERMUTATIONS = "permutations.tsv"
PERMUTING, SAMPLING, FOLDING, DRAWING = range(4)  # streams of random numbers
_HELD_VALUES = 1 << 23  # of shuffled residuals that wait for a pass
_MOST_THREADS = 3  # keep a GPU busy; more only wait for Python's lock
_SHUFFLED_VALUES = 1 << 16  # by a thread at once, so that they stay in its cache


def orders_of(seed: int, replicates: Sequence[int], strata: np.ndarray) -> np.ndarray:
    """For each replicate, the samples shuffled within the strata."""
    keys = np.array([np.random.default_rng([seed, PERMUTING, own]).random(len(strata)) for own in replicates])
    if not strata.any():
        return np.argsort(keys, axis=1)
    return np.argsort(keys + strata, axis=1).take(np.argsort(np.argsort(strata, kind="stable")), axis=1)


def n_above(level: float, n_permutations: int) -> int:
    return math.floor(level * (n_permutations + 1) + 1e-9)


def threshold(null_scores: np.ndarray, level: float) -> float | None:
    """The score that a trait with no loci beats with a chance of at most `level`, if the permutations are enough."""
    return float(np.sort(null_scores)[-rank]) if (rank := n_above(level, len(null_scores))) else None


def check_permutations(options: ScanningOptions) -> None:
    if options.permute_within and not options.permutations:
        raise InputError("--permute-within needs --permutations, to say how many.")
    if not isinstance(options, ForwardOptions | ScanOptions):
        return
    if options.permutations and not n_above(options.alpha, options.permutations):
        least = math.ceil(1 / options.alpha - 1e-9) - 1
        raise InputError(f"A threshold at --alpha {options.alpha:g} needs at least {least:,} --permutations.")


def check_strata(strata: np.ndarray) -> None:
    if strata.max() + 1 == len(strata):
        raise InputError(
            "Every level of --permute-within has one sample, so nothing would be permuted. "
            "Name a column with larger levels."
        )


def batches_of(n_permutations: int) -> list[range]:
    """Stored parts and checkpoints rely on these."""
    everything = range(1, n_permutations + 1)
    return [everything[start : start + COLUMNS_PER_PASS] for start in range(0, n_permutations, COLUMNS_PER_PASS)]


def page_of(page: Page, batch: range) -> Page:
    return page.sub(f"permutations {batch[0]} to {batch[-1]}")


class Permuter:
    """`best` asks for some residuals' largest -log10 p on this rank."""

    def __init__(
        self,
        best: Callable[[np.ndarray], Callable[[], np.ndarray]],
        member: Member,
        model: Model,
        seed: int,
        comm: Comm,
    ) -> None:
        self._best, self._member, self._model, self._seed, self._comm = best, member, model, seed, comm

    def scores(
        self, residual: np.ndarray, strata: np.ndarray, batches: Sequence[range], page: Page
    ) -> Task[list[np.ndarray]]:
        """Collective. For each batch, the best score of each permutation, which the page keeps."""
        found = {batch: page_of(page, batch).recall() for batch in batches}
        rest, markers = [batch for batch in batches if found[batch] is None], self._member.markers
        for start in range(0, len(rest), size := _HELD_VALUES // COLUMNS_PER_PASS // len(strata) + 1):
            some = rest[start : start + size]
            with ThreadPoolExecutor(min(markers.backend.threads, _MOST_THREADS)) as pool:
                shuffled = pool.map(partial(self._shuffled, residual, strata), some)
                outcomes = dict(zip(some, map(self._best, shuffled), strict=True))
            yield
            for batch, outcome in outcomes.items():
                found[batch] = np.max(self._comm.allgather(outcome()), axis=0)
                page_of(page, batch).keep(found[batch], 0)
        return list(found.values())

    def _shuffled(self, residual: np.ndarray, strata: np.ndarray, batch: range) -> np.ndarray:
        rows = np.empty((len(batch), len(strata)))
        for start, stop in spans(0, len(batch), _SHUFFLED_VALUES // len(strata)):
            rows[start:stop] = self._model.shuffled(residual, orders_of(self._seed, batch[start:stop], strata))
        return rows


def permutation_table(trait: str, scores: Iterable[float]) -> pd.DataFrame:
    own = np.fromiter(scores, float)
    columns = {"permutation": 1 + np.arange(len(own)), "p": 10.0**-own, "neg_log10_p": own}
    return pd.DataFrame({"trait": pd.array([trait] * len(own), "string"), **columns})
