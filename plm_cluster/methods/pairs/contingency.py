"""The tests that need only the cases and the controls in each cell of two markers' calls."""

from abc import abstractmethod

import numpy as np

from ...backends.tiles import SLOT_STEP, Coarse, Recipe, Screen
from ...engine.pairs.setting import Setting
from ...engine.pairs.statistic import Adjusts, Columns, Judged, Refits, Statistic, Trait, outcomes_of, shuffled
from ...stats import logistic
from ...stats.model import Model
from ...stats.pair_fits import PairFits
from ...stats.tables import correlations, high_risk, interaction_df, log_odds_ratios, rightly_called, totals
from .classes import cell_terms
from .regression import REGRESSION, LogisticFits, regression
from .scales import Accuracy, ChiSquare, Normal

_IN_CACHE = 4096  # tables that are fitted at once


class OnTables(Statistic):
    """Its first trait is the status. Any others are training sets: the same, with NaN for the samples of one fold."""

    screen: Screen
    takes, adjusts, most_traits = Trait.STATUS, Adjusts.NOTHING, 1
    trait = staticmethod(shuffled)

    def __init__(self, setting: Setting, model: Model, statuses: np.ndarray) -> None:
        super().__init__(setting, model, statuses)
        n_folds = max(len(statuses) - 1, 1)
        folds = np.maximum(np.isnan(statuses).argmax(axis=0) - 1, 0)
        self._groups = folds + n_folds * (statuses[0] == 0)
        slots, bit_planes = self.slots(self._groups, SLOT_STEP), 2 + setting.has_missing
        no_products = np.empty((0, len(slots.samples))), len(statuses), (), (), ()
        self.recipe = Recipe(
            self.screen, setting.source.coding, slots, *no_products, bit_planes, setting.limits, Coarse()
        )

    @abstractmethod
    def fit_tables(self, tables: np.ndarray) -> PairFits: ...

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        """The screen's counts are exact, and it has applied every filter."""
        fits = self.fit_tables(hits.sums.astype(np.int64).reshape(-1, 2, 3, 3))
        return Judged(outcomes_of(False, fits.df == 0), np.abs(fits.stat), fits.df, fits.df_resid)

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        return self.fit_tables(self.tables(first, second, trait))

    def tables(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> np.ndarray:
        return self.setting.by_status(first, second, self.traits[trait])


class Boost(ChiSquare, OnTables):
    """The likelihood ratio of the saturated log-linear model against the one with no three-way term."""

    screen, adjusts = Screen.BOOST, Adjusts.TEST

    @property
    def doubt(self) -> str:
        return "The screen did not see the covariates." if self.model.rank > 1 else ""

    @property
    def n_candidates(self) -> int:
        """Their fits take milliseconds."""
        return 10

    def fit_tables(self, tables: np.ndarray) -> PairFits:
        parts = np.array_split(tables, 1 + len(tables) // _IN_CACHE)
        return PairFits.joined([self.fits(*logistic.cells_ratio(logistic.Cells.of(part))) for part in parts])

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        return self.fits(
            *LogisticFits(self.setting, self.model, self.traits[0]).each(logistic.cells_ratio, first, second)
        )

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return cell_terms(a, b)


class OddsRatio(ChiSquare, OnTables):
    """The difference between cases and controls in the log odds ratio of the two markers' alleles."""

    screen = Screen.ODDS_RATIO

    def fit_tables(self, tables: np.ndarray) -> PairFits:
        values, variances = log_odds_ratios(tables)
        beta, se = values[:, 0] - values[:, 1], np.sqrt(variances.sum(axis=1))
        return self.fits((beta / se) ** 2, np.minimum(interaction_df(tables), 1))._replace(beta=beta, se=se)


class Correlation(Normal, OnTables):
    """The difference between cases and controls in the two markers' correlation."""

    screen, adjusts = Screen.CORRELATION, Adjusts.REGRESSION
    own_columns = {"r_cases": "float64", "r_controls": "float64", **REGRESSION}  # noqa: RUF012

    def fit_tables(self, tables: np.ndarray) -> PairFits:
        r, variance = correlations(tables), (1 / np.maximum(totals(tables) - 1, 1)).sum(axis=1)
        return self.fits((r[:, 0] - r[:, 1]) / np.sqrt(variance))

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        r = correlations(self.tables(first, second))
        return {"r_cases": r[:, 0], "r_controls": r[:, 1]} | regression(self.setting, self.model, first, second)


class Mdr(Accuracy, OnTables):
    """The balanced accuracy of calling everyone in a high-risk cell a case."""

    screen = Screen.MDR
    own_columns = {  # noqa: RUF012
        **dict.fromkeys(("sensitivity", "specificity", "train_accuracy", "test_accuracy"), "float64"),
        **{"cv_consistency": "Int64", "high_risk": "string"},
    }

    def fit_tables(self, tables: np.ndarray) -> PairFits:
        return self.fits(rightly_called(tables, high_risk(tables)).mean(axis=1))

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        tables = self.tables(first, second)
        is_high = high_risk(tables)
        letters = np.where(is_high, "H", np.where(tables.any(axis=1), "L", ".")).tolist()
        sensitivity, specificity = rightly_called(tables, is_high).T
        patterns = np.array(["/".join(map("".join, rows)) for rows in letters], object)
        columns = {"sensitivity": sensitivity, "specificity": specificity, "high_risk": patterns}
        if len(self.traits) > 1:
            for name, own in zip(("train_accuracy", "test_accuracy"), self.by_fold(first, second), strict=True):
                columns[name] = np.ma.masked_invalid(own).mean(axis=1).filled(np.nan)
        return columns

    def by_fold(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """The training and the test accuracy, as pairs x folds. It is NaN where either set lacks cases or controls."""
        n_folds = len(self.traits) - 1
        tables = self.setting.tables(first, second, self._groups == np.arange(2 * n_folds)[:, None])
        test = tables.reshape(-1, 2, n_folds, 3, 3).swapaxes(1, 2)
        is_high = high_risk(training := test.sum(axis=1, keepdims=True) - test)
        trained = rightly_called(training, is_high).mean(axis=2)
        return [trained, np.where(np.isnan(trained), np.nan, rightly_called(test, is_high).mean(axis=2))]


def training_sets(status: np.ndarray, n_folds: int, random: np.random.Generator) -> list[np.ndarray]:
    """The controls and then the cases, each in a random order, are dealt to the folds in turn."""
    folds = np.empty(len(status), int)
    folds[np.lexsort((random.random(len(status)), status))] = np.arange(len(status)) % n_folds
    return [np.where(folds == fold, np.nan, status) for fold in range(n_folds)] if n_folds > 1 else []
