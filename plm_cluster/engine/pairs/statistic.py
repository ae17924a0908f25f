"""What the engine asks of a test of pairs, and what it gives it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...backends.base import Backend
from ...backends.tiles import COARSE_SLOTS, GROUP_STEP, MAX_DF, SLOT_STEP, Limits, Recipe, Side, Slots, Tiles
from ...stats.distributions import f_neg_log10_ps
from ...stats.model import Model
from ...stats.pair_fits import PairFits
from ..reader import Rows, read_rows, spans

T = TypeVar("T")
_BATCH_VALUES = 1 << 16  # genotypes of one side that a thread fits at once, so that they stay in its cache
_MOST_THREADS = 4  # more only wait for Python's lock
_READ_BYTES = 1 << 25
_F_GRID = np.geomspace(2.0, 1e7, 1500)  # above 2, a larger df_resid always gives a smaller p, for any df


@dataclass(frozen=True)
class Setting:
    """What all the scans of one trait share."""

    source: Rows
    backend: Backend
    analysed: np.ndarray  # a flag per sample of the store
    has_missing: bool
    limits: Limits

    def codes(self, rows: np.ndarray) -> np.ndarray:
        """The analysed samples' codes in some packed rows."""
        codes = self.source.coding.unpack(rows, self.source.n_samples)
        return codes if self.analysed.all() else codes[:, self.analysed]

    def over_pairs(self, work: Callable[[np.ndarray, np.ndarray], T], first: np.ndarray, second: np.ndarray) -> list[T]:
        """Call `work` on the codes of both markers, for small batches of pairs and on several threads."""
        size, results = max(1, _BATCH_VALUES // self.source.n_samples), []
        for rows, a, b in self._rows(first, second):
            batches = spans(0, len(a), size)
            done: list[Any] = [None] * len(batches)

            def run(start: int, stop: int) -> None:
                for number in range(start, stop):
                    part = slice(*batches[number])  # noqa: B023 (all is done before the loop goes on)
                    done[number] = work(self.codes(rows[a[part]]), self.codes(rows[b[part]]))  # noqa: B023

            self.backend.spread(run, len(batches), max(2, len(batches) // _MOST_THREADS))
            results += done
        return results

    def _rows(self, first: np.ndarray, second: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        most = max(_READ_BYTES // 2 // self.source.coding.row_bytes(self.source.n_samples), 2 * self.backend.threads)
        for start, stop in spans(0, len(first), most):
            indices, where = np.unique(np.stack([first[start:stop], second[start:stop]]), return_inverse=True)
            yield read_rows(self.source, indices), where[0], where[1]


class Traces(NamedTuple):
    """What is known of a block's markers on the host, in units of one code and over the analysed samples."""

    indices: np.ndarray
    levels: np.ndarray  # as in `Side`, unpadded
    css: np.ndarray
    sums: np.ndarray  # markers x the statistic's columns


class Refits(NamedTuple):
    """A screen's hits, with a row in each array for each of them."""

    trait: np.ndarray
    sums: np.ndarray  # as in `Hits`
    indices: np.ndarray  # hits x 2: the visitor and the own marker
    css: np.ndarray  # hits x 2
    marker_sums: np.ndarray  # hits x 2 x the statistic's columns


class Judged(NamedTuple):
    """Float64 results for a screen's hits."""

    outcome: np.ndarray  # a place in OUTCOMES
    f: np.ndarray
    df: np.ndarray
    df_resid: np.ndarray


class Statistic(ABC):
    """One test, for one model and a few traits. `residuals` are theirs in that model, a row each."""

    recipe: Recipe
    most_df_resid: int
    most_traits: int  # that are worth a scan together

    def __init__(self, setting: Setting, model: Model, residuals: np.ndarray) -> None:
        self.setting, self.model, self.residuals = setting, model, residuals
        self.unit_traits = residuals / np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-300)

    @property
    def is_exact(self) -> bool:
        """Whether a scan ranks pairs as `fit` does."""
        return True

    @abstractmethod
    def columns(self) -> np.ndarray:
        """The weights, as rows over the analysed samples, whose sums with each marker go into its `Traces`."""

    @abstractmethod
    def records(self, traces: Traces, side: Side, tiles: Tiles) -> np.ndarray:
        """What the screen needs to know of each marker: fields x markers."""

    @abstractmethod
    def judge(self, hits: Refits, least_f: np.ndarray) -> Judged:
        """An F under `least_f` (traits x df) need not be precise."""

    @abstractmethod
    def fit_codes(self, a: np.ndarray, b: np.ndarray, residual: np.ndarray) -> PairFits:
        """The test of some pairs, from their codes."""

    @abstractmethod
    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The columns that one pair adds to a model, from its two rows of codes."""

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        """The test of some pairs, from the store."""
        parts = self.setting.over_pairs(lambda a, b: self.fit_codes(a, b, self.residuals[trait]), first, second)
        return PairFits.joined(parts)

    def least_f(self, scores: np.ndarray) -> np.ndarray:
        """For each score and each df, an F that no pair with that score is under."""
        least = np.zeros((len(scores), 1 + MAX_DF))
        for df in self.dfs():
            least[:, df] = np.append(0, _F_GRID)[np.searchsorted(_grid_scores(df, self.most_df_resid), scores)]
        return least

    def dfs(self) -> range:
        return range(1, 1 + MAX_DF)

    def cuts(self, least_f: np.ndarray) -> np.ndarray:
        """The same, as the screen takes it."""
        return least_f

    def slots(self, groups: np.ndarray) -> Slots:
        sizes = np.bincount(groups)
        edges = np.append(0, np.cumsum(sizes + -sizes % GROUP_STEP)).astype(np.int32)
        order = np.argsort(groups, kind="stable")
        samples = np.full(edges[-1] + -edges[-1] % SLOT_STEP, -1, np.int32)
        gaps = edges[:-1] - (sizes.cumsum() - sizes)
        samples[np.arange(len(order)) + gaps[groups[order]]] = np.flatnonzero(self.setting.analysed)[order]
        return Slots(samples, edges, sizes)

    def coarse_slots(self, slots: Slots) -> range | None:
        """What a product of coarse planes runs over, if there can be any."""
        is_possible = self.setting.backend.has_coarse_planes and len(slots.samples) <= COARSE_SLOTS
        return range(slots.edges[-1] + -slots.edges[-1] % 32) if is_possible else None

    def in_slots(self, rows: np.ndarray, slots: Slots) -> np.ndarray:
        """Rows over the analysed samples, laid out over the slots."""
        among_analysed = np.cumsum(self.setting.analysed) - 1
        return np.ascontiguousarray(np.where(slots.samples < 0, 0.0, rows[:, among_analysed[slots.samples]]))


@lru_cache(64)
def _grid_scores(df: int, df_resid: int) -> np.ndarray:
    return f_neg_log10_ps(_F_GRID, df, df_resid)
