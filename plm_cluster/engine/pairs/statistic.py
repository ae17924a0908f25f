"""What the engine asks of a test of pairs, and what the engine gives to the test."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from ...backends.tiles import GROUP_STEP, OUTCOMES, SLOT_STEP, Recipe, Side, Slots, Tiles
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import PairFits
from .setting import PairSetting

Columns = dict[str, np.ndarray]


class TraitKind(Enum):
    """The kind of trait that a test takes."""

    NUMBER = auto()
    STATUS = auto()  # cases and controls
    EITHER = auto()


class Adjusts(Enum):
    """What the covariates adjust."""

    NOTHING = auto()
    REGRESSION = auto()  # only the regression that is reported beside the test
    TEST = auto()


class Traces(NamedTuple):
    """What is known of a block's markers on the host, in units of one code and over the analysed samples."""

    indices: np.ndarray
    levels: np.ndarray  # as in `Side`, unpadded
    css: np.ndarray  # the centred sum of squares
    sums: np.ndarray  # markers x the statistic's columns


class Refits(NamedTuple):
    """A screen's hits, with a row in each array for each of them."""

    trait: np.ndarray
    sums: np.ndarray  # as in `PairHits`
    stats: np.ndarray  # as in `PairHits`
    indices: np.ndarray  # hits x 2: the visitor and the owned marker
    css: np.ndarray  # hits x 2
    marker_sums: np.ndarray  # hits x 2 x the statistic's columns


class Judged(NamedTuple):
    """Float64 results for a screen's hits."""

    outcome: np.ndarray  # a place in OUTCOMES
    stat: np.ndarray  # the size of the statistic
    df: np.ndarray
    df_resid: np.ndarray


def outcomes_of(is_linked: np.ndarray | bool, is_aliased: np.ndarray) -> np.ndarray:
    """Each pair's place in OUTCOMES. High LD is the reason if both apply."""
    unless_linked = np.where(is_aliased, OUTCOMES.index("aliased"), OUTCOMES.index("tested"))
    return np.where(is_linked, OUTCOMES.index("high_ld"), unless_linked)


def shuffled(setting: PairSetting, null_fit: LinearFit, order: np.ndarray | None) -> np.ndarray:
    """The trait's values in some order of the samples, for a test that permutes the values and not residuals."""
    return setting.values if order is None else setting.values[order]


class Statistic(ABC):
    """One test, for one model and a few traits. `traits` has a row for each, as the method `trait` gives it."""

    recipe: Recipe
    most_traits: int  # how many traits are worth scanning together
    traits_in_unit: int | None = None  # how many a part's unit of work has, if that is more. Stored parts rely on it.
    label = "F"  # the statistic's name in tables
    has_p = True
    takes = TraitKind.NUMBER
    adjusts = Adjusts.TEST
    imputes = False  # whether a missing call is its marker's mean, which also lets the test take dosages
    needs_sides = False  # whether `records` takes sums from the markers' side; if not, it is called before that is made
    extra_columns: Mapping[str, str] = MappingProxyType({})  # what it adds to a table of pairs, with the types

    def __init__(self, setting: PairSetting, null_fit: LinearFit, traits: np.ndarray) -> None:
        self.setting = setting
        self.null_fit = null_fit
        self.traits = traits

    @staticmethod
    @abstractmethod
    def trait(setting: PairSetting, null_fit: LinearFit, order: np.ndarray | None) -> np.ndarray:
        """The row for the trait itself, or for the trait with its samples in another order."""

    @property
    def why_approximate(self) -> str:
        """Why a scan does not rank pairs as `fit` does, if it does not."""
        return ""

    @property
    def needs_refits(self) -> bool:
        """Whether the screen's own scores say too little of the test, even for an inflation factor."""
        return bool(self.why_approximate)

    @property
    def keeps_candidates(self) -> bool:
        """Whether the screen's best pairs may not be the best in the end, so that a scan must keep more."""
        return bool(self.why_approximate) or (self.has_p and self.setting.calibrates)

    @property
    def n_candidates(self) -> int:
        """How many pairs a scan that `keeps_candidates` keeps at first, for each pair that is wanted."""
        return 20

    def ceilings(self, screened: np.ndarray, trait: int = 0) -> np.ndarray:
        """For each score of the screen, the most that such a pair's `calibrated` score can be."""
        return np.full(len(screened), np.inf) if self.why_approximate else screened

    def likely_ceilings(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> np.ndarray:
        """For the candidates of an approximate screen, scores that their nominal ones are most unlikely to exceed.

        A test whose fits are slow gives a quick estimate with a margin. A pair that falls short is then never fitted.
        """
        return np.full(len(first), np.inf)

    def rough_fits(self, first: np.ndarray, second: np.ndarray) -> PairFits:
        """As `fit`, for a use that can bear an error of a few percent."""
        return self.fit(first, second)

    def columns(self) -> np.ndarray:
        """The weights, as rows over the analysed samples, whose sums with each marker go into its `Traces`."""
        return np.empty((0, self.null_fit.n))

    def records(self, traces: Traces, side: Side | None, tiles: Tiles) -> np.ndarray:
        """What the screen needs to know of each marker: fields x markers."""
        return np.empty((0, len(traces.indices)))

    @abstractmethod
    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        """Test a screen's hits from their sums. A statistic under `least` (traits x df) need not be precise."""

    @abstractmethod
    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        """What a scan ranks judged pairs by."""

    @abstractmethod
    def least(self, scores: np.ndarray) -> np.ndarray:
        """For each score and each df, a statistic that no pair with that score is under."""

    def cuts(self, least: np.ndarray) -> np.ndarray:
        """The statistics of `least`, in the form that the screen takes."""
        return least

    @abstractmethod
    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        """The textbook test of some pairs, from their genotypes. Its scores are the nominal ones."""

    def calibrated(self, first: np.ndarray, second: np.ndarray, fits: PairFits, trait: int = 0) -> np.ndarray:
        """The scores that rank and judge some pairs, all of which have a test in `fits`. None is above its nominal one.

        They are the nominal scores unless the setting `calibrates`. No pair's score may depend on the other pairs.
        """
        return fits.score

    def fit_in(self, model: LinearFit, first: np.ndarray, second: np.ndarray) -> PairFits:
        """The test of some pairs for the trait itself, given `model` in place of `null_fit`."""
        return self.in_model(model).fit(first, second)

    def fit_each(self, models: Sequence[LinearFit], first: np.ndarray, second: np.ndarray) -> PairFits:
        """As `fit_in`, for a few pairs that each have a model of their own."""
        fits = [self.fit_in(model, first[[number]], second[[number]]) for number, model in enumerate(models)]
        return PairFits.joined(fits)

    def shown_stats(
        self, models: Sequence[LinearFit], first: np.ndarray, second: np.ndarray, fits: PairFits
    ) -> np.ndarray:
        """The statistics that a table shows for the `fits` of `fit_each`. They need not be those that gave the p."""
        return fits.stat

    def in_model(self, model: LinearFit) -> Self:
        """The same test of the trait itself, with `model` in place of `null_fit`."""
        return type(self)(self.setting, model, self.trait(self.setting, model, None)[None])

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        """For the pairs that are reported: the test's added columns, and any others that `fit` does not fill."""
        return {}

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The columns that one pair adds to a model, from its two rows of codes. Only a test that adjusts has any."""
        return np.empty((0, self.null_fit.n))

    def slots(self, groups: np.ndarray, group_step: int = GROUP_STEP) -> Slots:
        """Sort the analysed samples by their `groups`, and begin each group at a multiple of `group_step`."""
        sizes = np.bincount(groups)
        padded_sizes = sizes + -sizes % group_step
        edges = np.append(0, np.cumsum(padded_sizes)).astype(np.int32)
        padding_before = edges[:-1] - (sizes.cumsum() - sizes)  # for each group
        order = np.argsort(groups, kind="stable")
        filled_slots = np.arange(len(order)) + padding_before[groups[order]]
        n_slots = edges[-1] + -edges[-1] % SLOT_STEP
        samples = np.full(n_slots, -1, np.int32)
        samples[filled_slots] = np.flatnonzero(self.setting.analysed)[order]
        return Slots(samples, edges, sizes)
