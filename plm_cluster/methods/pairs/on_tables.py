"""What the tests share whose screens count the cases and the controls in each cell of two markers' calls.

Their tables are pairs x (cases, controls) x 3 x 3, as in `stats.tables`. The counts are exact.

BOOST's statistic is the least deviance among the tables with no interaction, whose odds are a row's factor times a
column's. So the deviance of any such table is an upper bound. The screen tries these in turn, and drops a pair at the
first that is under the cut:

1. The table in which each row has its own share p of cases. With d = cases - p n, a cell's deviance is at most
   2 (0.78 + 1 / min(p, 1 - p)) d² / n, because its ratio to d² / n is convex in the cases. A GPU uses a closer bound,
   which is not proved, but which a test checks on a fine grid. Neither needs a logarithm.
2. Kirkwood's approximation, scaled to each cell's own total, which can only lower it.
3. That table after each of a few rounds of proportional fitting.

With covariates, and for the logistic test, each cell also has its expected cases: the sum of its samples' chances in
the fit of the model alone. The screen's statistic is that of the nine cells, with those as offsets. The comments of
`table_tests.cu`, `table_boost.cu` and `table_logistic.cu` give its bounds.

The CPU's screens are in float64. A GPU's are in float32, with these margins:

    BOOST's first bound   a factor of 9/8, and 6e-6 of the cases   a ratio comes from the floats' bits, with no division
    its later ones        2e-6 n, and 1e-5 of the deviance         each logarithm of a ratio is off by under 7e-7
    with expected cases   0.5% at first; then 0.2%, 0.01, 3e-6 n
    MDR                   2e-6, and 4e-7 of the cases in the sum   nine differences
    the odds ratio        1e-5, and 0.1% of its variance           a heterozygote's slope is a difference of reciprocals
    the correlation       1e-5                                     the centred genotypes are whole numbers
"""

import math
from functools import cached_property

import numpy as np
from scipy import special

from ...backends.tiles import SLOT_STEP, TOP_GRADE, Chances, Coarse, Recipe, Screen, Slots
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Adjusts, Statistic, TraitKind, shuffled
from ...stats.least_squares import LinearFit
from ...stats.pair_data import CellCounts
from ...stats.pair_fits import PairFits
from ...stats.saddlepoint import CHECKED_SCORE, FACTOR, calibrated
from .regression import LogisticFits

# By which a robust p may exceed the nominal one. It is less than a marker's, since in a small study the likelihood
# ratio errs by about as much for every pair, and the false hits rise by that factor.
_FACTOR = 1.3
_CEILING_FACTOR = 1.02  # times the estimate of a score
_CEILING_MARGIN = 0.25  # and then added to it
_LEAST_CHANCE = 1e-4  # of either status; float32 cannot tell a cell's expected cases from all its samples below that
_LEAST_SHARE = 0.01  # of the mean chance of the rarer status


class OnTables(Statistic):
    """`statuses` is traits x samples. Its first row has 1 for a case and 0 for a control. Any others are training sets:
    the same, with NaN for the samples of one fold.
    """

    screen: Screen
    takes = TraitKind.STATUS
    adjusts = Adjusts.NOTHING
    most_traits = 1

    def __init__(self, setting: PairSetting, null_fit: LinearFit, statuses: np.ndarray) -> None:
        super().__init__(setting, null_fit, statuses)
        n_folds = max(len(statuses) - 1, 1)
        folds = np.maximum(np.isnan(statuses).argmax(axis=0) - 1, 0)
        is_control = statuses[0] == 0
        self._groups = folds + n_folds * is_control  # each fold's cases, and then each fold's controls
        self.regression = _regression(setting, null_fit, statuses[0])

    @staticmethod
    def trait(setting: PairSetting, null_fit: LinearFit, order: np.ndarray | None) -> np.ndarray:
        """A shuffle would cut the status loose from the model. So a permutation draws it from the model's own chances,
        with its order as the seed, unless the run is plain, has strata or has no model.
        """
        has_model = null_fit.rank > 1 or setting.mixed
        if order is None or not (has_model and setting.calibrates) or setting.is_stratified:
            return shuffled(setting, null_fit, order)
        chances = _regression(setting, null_fit, setting.values).chances
        random = np.random.default_rng(order)
        while not np.ptp(drawn := (random.random(len(chances)) < chances).astype(float)):
            pass  # a status needs both cases and controls
        return drawn

    @cached_property
    def recipe(self) -> Recipe:  # type: ignore[override]
        setting = self.setting
        slots = self.slots(self._groups, SLOT_STEP)
        return Recipe(
            self.screen,
            setting.source.coding,
            slots,
            weights=np.empty((0, len(slots.samples))),
            n_traits=len(self.traits),
            visitor_planes=(),
            owned_planes=(),
            products=(),
            bit_planes=2 + setting.has_missing,
            limits=setting.limits,
            coarse=Coarse(),
            chances=self._chances(slots),
        )

    @property
    def screens_model(self) -> bool:
        """Whether the screen takes each sample's chance of being a case from the model's own logistic fit."""
        return False

    def calibrated(self, first: np.ndarray, second: np.ndarray, fits: PairFits, trait: int = 0) -> np.ndarray:
        checked = np.flatnonzero(fits.score > CHECKED_SCORE)
        if not (self.setting.calibrates and self.has_p and len(checked)):
            return fits.score
        nominal = fits.score[checked]
        robust = self.robust_scores(first[checked], second[checked], fits.take(checked))
        scores = fits.score.copy()
        bar = nominal + math.log10(FACTOR / _FACTOR)  # from which `calibrated` allows a fall by the larger FACTOR
        scores[checked] = calibrated(nominal, bar, robust)
        return scores

    def robust_scores(self, first: np.ndarray, second: np.ndarray, fits: PairFits) -> np.ndarray:
        """Of a test that holds where cells expect few cases or controls. By default it is that of the product."""
        return self.regression.tail_scores(first, second)

    @property
    def has_quick_fits(self) -> bool:
        """Whether `rough_fits` are estimates from the cells' sums. A plain run fits every candidate."""
        return self.setting.calibrates and self.null_fit.rank > 1 and not self.setting.mixed

    def likely_ceilings(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> np.ndarray:
        """They hold for the calibrated score. A Wald test's nominal one can be far above that."""
        if not self.has_quick_fits:
            return super().likely_ceilings(first, second, trait)
        scores = self.rough_fits(first, second).score
        return np.where(np.isnan(scores), np.inf, _CEILING_FACTOR * scores + _CEILING_MARGIN)

    def tables(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> np.ndarray:
        return self.setting.by_status(first, second, self.traits[trait])

    def screened_cells(self, sums: np.ndarray) -> CellCounts:
        """From some hits' sums. If the samples' chances differ, a cell's offset is the log odds of its mean chance."""
        cells = CellCounts.of(sums[:, :18])
        if self.recipe.has_grades:
            least, step, _ = self.recipe.chances
            cells.offsets = special.logit(least + step * sums[:, 18:].T / np.maximum(cells.totals, 1))
        return cells

    def _chances(self, slots: Slots) -> Chances:
        if not self.screens_model:
            return Chances(least=float(self.traits[0].mean()))
        least, step, grades = graded(self.regression.chances)
        of_store = np.zeros(len(self.setting.analysed), np.uint8)
        of_store[self.setting.analysed] = grades
        return Chances(least, step, of_store[slots.samples] * (slots.samples >= 0))


def _regression(setting: PairSetting, null_fit: LinearFit, status: np.ndarray) -> LogisticFits:
    """A permutation's samples are independent, given the genetic effects that the trait itself showed."""
    if not setting.mixed:
        return LogisticFits(setting, null_fit, status)
    if np.array_equal(status, setting.values):
        from .genetic_fits import GeneticFits  # which most runs never need

        return GeneticFits(setting, null_fit, setting.mixed)
    with_effects = null_fit.copy(room=1)
    with_effects.extend(setting.mixed.offset[None])
    return LogisticFits(setting, with_effects, status)


def graded(chances: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Round chances to `least + step * grade`, with grades from 0 to TOP_GRADE. Give those three.

    In the order of the chances, each rounding makes up for those before it. So samples that share a chance, as a
    factor's level does, keep their sum.
    """
    mean = chances.mean()
    floor = max(_LEAST_SHARE * min(mean, 1 - mean), _LEAST_CHANCE)
    chances = chances.clip(floor, 1 - floor).round(8)  # the fit's last digits must not order equal chances
    least = float(chances.min())
    step = float(chances.max() - least) / TOP_GRADE
    order = np.argsort(chances, kind="stable")
    running = np.cumsum((chances[order] - least) / (step or 1))
    grades = np.empty(len(chances), np.uint8)
    grades[order] = np.diff(np.rint(running), prepend=0).clip(0, TOP_GRADE)
    return least, step, grades
