"""What the engine asks of a test of pairs, and what it gives it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import Enum
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ...backends.tiles import GROUP_STEP, OUTCOMES, SLOT_STEP, Recipe, Side, Slots, Tiles
from ...stats.model import Model
from ...stats.pair_fits import PairFits
from .setting import Setting

Columns = dict[str, np.ndarray]
Trait = Enum("Trait", "NUMBER STATUS EITHER")  # what a test takes
Adjusts = Enum("Adjusts", "NOTHING REGRESSION TEST")  # what covariates do: the second is the regression beside the test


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
    stat: np.ndarray  # its size
    df: np.ndarray
    df_resid: np.ndarray


def outcomes_of(is_linked: np.ndarray | bool, is_aliased: np.ndarray) -> np.ndarray:
    return np.where(is_linked, OUTCOMES.index("high_ld"), np.where(is_aliased, OUTCOMES.index("aliased"), 0))


def shuffled(setting: Setting, model: Model, order: np.ndarray | None) -> np.ndarray:
    """A trait that is permuted as it is."""
    return setting.values if order is None else setting.values[order]


class Statistic(ABC):
    """One test, for one model and a few traits. Those are rows, as `trait` gives them."""

    recipe: Recipe
    most_traits: int  # that are worth a scan together
    label, has_p = "F", True
    takes, adjusts = Trait.NUMBER, Adjusts.TEST
    imputes = False  # whether a missing call is its marker's mean, which also lets the test take dosages
    own_columns: Mapping[str, str] = MappingProxyType({})  # that it adds to a table of pairs, with their types

    def __init__(self, setting: Setting, model: Model, traits: np.ndarray) -> None:
        self.setting, self.model, self.traits = setting, model, traits

    @staticmethod
    @abstractmethod
    def trait(setting: Setting, model: Model, order: np.ndarray | None) -> np.ndarray:
        """The row for the trait itself, or for it with its samples in another order."""

    @property
    def doubt(self) -> str:
        """Why a scan does not rank pairs as `fit` does, if it does not."""
        return ""

    @property
    def n_candidates(self) -> int:
        """How many pairs such a scan keeps at first, for each that is wanted."""
        return 20

    def columns(self) -> np.ndarray:
        """The weights, as rows over the analysed samples, whose sums with each marker go into its `Traces`."""
        return np.empty((0, self.model.n))

    def records(self, traces: Traces, side: Side, tiles: Tiles) -> np.ndarray:
        """What the screen needs to know of each marker: fields x markers."""
        return np.empty((0, len(traces.indices)))

    @abstractmethod
    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        """A statistic under `least` (traits x df) need not be precise."""

    @abstractmethod
    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        """What a scan ranks judged pairs by."""

    @abstractmethod
    def least(self, scores: np.ndarray) -> np.ndarray:
        """For each score and each df, a statistic that no pair with that score is under."""

    def cuts(self, least: np.ndarray) -> np.ndarray:
        """The same, as the screen takes it."""
        return least

    @abstractmethod
    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        """The test of some pairs, from the store."""

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        """Its own columns for the pairs that are reported, and any others that `fit` does not fill."""
        return {}

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The columns that one pair adds to a model, from its two rows of codes. Only a test that adjusts has any."""
        return np.empty((0, self.model.n))

    def slots(self, groups: np.ndarray, group_step: int = GROUP_STEP) -> Slots:
        sizes = np.bincount(groups)
        edges = np.append(0, np.cumsum(sizes + -sizes % group_step)).astype(np.int32)
        order = np.argsort(groups, kind="stable")
        samples = np.full(edges[-1] + -edges[-1] % SLOT_STEP, -1, np.int32)
        gaps = edges[:-1] - (sizes.cumsum() - sizes)
        samples[np.arange(len(order)) + gaps[groups[order]]] = np.flatnonzero(self.setting.analysed)[order]
        return Slots(samples, edges, sizes)
