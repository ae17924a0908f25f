"""The tests that need only the cases and the controls in each cell of two markers' calls.

Their tables are pairs x (cases, controls) x 3 x 3, as in `stats.tables`.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from ...backends.tiles import Screen
from ...engine.pairs.statistic import Adjusts, Columns, Judged, Refits, outcomes_of
from ...stats import logistic
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import PairFits
from ...stats.saddlepoint import CHECKED_SCORE, calibrated
from ...stats.tables import (
    correlation_deviates,
    correlations,
    high_risk,
    interaction_df,
    log_odds_ratios,
    rightly_called,
)
from .classes import cell_terms
from .on_tables import OnTables
from .regression import REGRESSION_COLUMNS, each_in_its_model, regression_columns
from .scales import Accuracy, ChiSquare, Normal

# The share of the status's variance that main loci may explain and yet stay out of BOOST's screen. With more, the
# counts rank the pairs so differently from their refits that even further scans miss some.
_MOST_UNSCREENED = 0.04
_CANDIDATES_IF_EXACT = 4  # for each pair that is wanted, since Bartlett's correction moves few pairs far


class OfCounts(OnTables):
    """A test that follows from a pair's table alone."""

    @abstractmethod
    def fit_tables(self, tables: np.ndarray) -> PairFits:
        """The test of some pairs, from their tables."""

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        """The screen's counts are exact, and it has applied every filter."""
        fits = self.fit_tables(hits.sums.astype(np.int64).reshape(-1, 2, 3, 3))
        return Judged(outcomes_of(False, fits.df == 0), np.abs(fits.stat), fits.df, fits.df_resid)

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        return self.fit_tables(self.tables(first, second, trait))


class Boost(ChiSquare, OnTables):
    """The likelihood ratio of the saturated log-linear model against the one with no three-way term. That is

        chi2 = deviance(logit P(case) ~ model + A + B) - deviance(logit P(case) ~ model + cells),

    where A and B are the markers as factors. It has 4 df, or fewer if a genotype does not occur. In the screen, the
    model is one offset for each cell. Small main loci alone do not reach it, since it is much quicker without.
    """

    screen = Screen.BOOST
    adjusts = Adjusts.TEST

    @property
    def why_approximate(self) -> str:
        if self.screens_model:
            return "The screen takes the model as one offset for each cell."
        return "The screen did not see the main loci." if self.null_fit.rank > 1 else ""

    @property
    def screens_model(self) -> bool:
        has_covariates = self.setting.screened_fit(self.null_fit).rank > 1
        has_large_loci = self.null_fit.rss < (1 - _MOST_UNSCREENED) * self.null_fit.tss
        return has_covariates or has_large_loci or bool(self.setting.mixed)

    @property
    def n_candidates(self) -> int:
        """There are few if each must be fitted with covariates, which takes milliseconds."""
        if self.has_quick_fits:
            return 30
        return 10 if self.why_approximate else _CANDIDATES_IF_EXACT

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        """Only the tables that the back end has not fitted are fitted here."""
        stat = hits.stats.copy()
        is_left = np.isnan(stat)
        if is_left.any():
            cells = self.screened_cells(hits.sums[is_left])
            stat[is_left] = cells.in_batches(lambda some: logistic.cells_ratio(some)[0])
        df = np.where(np.isnan(stat), 0, interaction_df(hits.sums[:, :18].reshape(-1, 2, 3, 3)))
        return Judged(outcomes_of(False, df == 0), stat, df, np.zeros_like(df))

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        return self.fits(*self.regression.cell_ratios(first, second))

    def rough_fits(self, first: np.ndarray, second: np.ndarray) -> PairFits:
        if not self.has_quick_fits:
            return self.fit(first, second)
        return self.fits(*self.regression.quick_cell_ratios(first, second))

    def robust_scores(self, first: np.ndarray, second: np.ndarray, fits: PairFits) -> np.ndarray:
        """Bartlett's correction: the ratio is scaled so that its mean is the df."""
        means = np.maximum(self.regression.expected_cell_ratios(first, second), fits.df)
        return self.scores(fits.stat * fits.df / means, fits.df, fits.df_resid)

    def fit_each(self, models: Sequence[LinearFit], first: np.ndarray, second: np.ndarray) -> PairFits:
        if self.setting.mixed:
            return super().fit_each(models, first, second)
        return self.fits(*each_in_its_model(logistic.cells_ratio, self.setting, models, first, second))

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return cell_terms(a, b)


class OddsRatio(ChiSquare, OfCounts):
    """The difference between cases and controls in L, the log odds ratio of the two markers' alleles:

        chi2 = (L in cases - L in controls)² / (the sum of their variances), with 1 df.

    Each L and its variance come from one 3 x 3 table, by `stats.tables.log_odds_ratios`.

    The tables cannot allow for main loci, and two markers that tag one seem to interact. So if the model has any, a
    small p is checked against that of the product in a logistic regression with them.
    """

    screen = Screen.ODDS_RATIO

    @property
    def needs_refits(self) -> bool:
        return self.null_fit.rank > 1

    def rough_fits(self, first: np.ndarray, second: np.ndarray) -> PairFits:
        return self.fits(self.regression.quick_product_ratios(first, second))

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        fits = super().fit(first, second, trait)
        if self.null_fit.rank > 1:
            checked = np.flatnonzero(fits.score > CHECKED_SCORE)
            ratios = self.regression.products(first[checked], second[checked])[2]
            nominal = fits.score[checked]
            fits.score[checked] = calibrated(nominal, nominal, self.fits(np.nan_to_num(ratios)).score)
        return fits

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        nominal = self.fit_tables(self.tables(first, second)).score
        return {"p_nominal": 10.0**-nominal, "neg_log10_p_nominal": nominal}

    def fit_tables(self, tables: np.ndarray) -> PairFits:
        log_ratios, variances = log_odds_ratios(tables)
        beta = log_ratios[:, 0] - log_ratios[:, 1]
        se = np.sqrt(variances.sum(axis=1))
        df = np.minimum(interaction_df(tables), 1)
        return self.fits((beta / se) ** 2, df)._replace(beta=beta, se=se)


class Correlation(Normal, OfCounts):
    """The difference between cases and controls in r, the correlation of the two markers' copies:

        Z = (r in cases - r in controls) / √(1 / (cases - 1) + 1 / (controls - 1)).

    Each r comes from one 3 x 3 table. Covariates enter only the regression that is reported beside the test.
    """

    screen = Screen.CORRELATION
    adjusts = Adjusts.REGRESSION
    extra_columns = dict.fromkeys(("r_cases", "r_controls"), "float64") | REGRESSION_COLUMNS

    def fit_tables(self, tables: np.ndarray) -> PairFits:
        return self.fits(correlation_deviates(tables))

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        r_cases, r_controls = correlations(self.tables(first, second)).T
        columns = {"r_cases": r_cases, "r_controls": r_controls}
        return columns | regression_columns(self.setting, self.null_fit, first, second)


class Mdr(Accuracy, OfCounts):
    """Multifactor dimensionality reduction. A cell is of high risk if its ratio of cases to controls is at least that
    of the whole table. The statistic is the balanced accuracy of calling everyone in such a cell a case:

        accuracy = (sensitivity + specificity) / 2.
    """

    screen = Screen.MDR
    extra_columns = {  # noqa: RUF012
        "sensitivity": "float64",
        "specificity": "float64",
        "train_accuracy": "float64",
        "test_accuracy": "float64",
        "cv_consistency": "Int64",
        "high_risk": "string",
    }

    def fit_tables(self, tables: np.ndarray) -> PairFits:
        return self.fits(_accuracy(tables, high_risk(tables)))

    def details(self, first: np.ndarray, second: np.ndarray) -> Columns:
        tables = self.tables(first, second)
        is_high = high_risk(tables)
        sensitivity, specificity = rightly_called(tables, is_high).T
        columns = {"sensitivity": sensitivity, "specificity": specificity, "high_risk": _patterns(tables, is_high)}
        if len(self.traits) > 1:
            in_training, in_test = self.by_fold(first, second)
            columns["train_accuracy"] = _mean_over_folds(in_training)
            columns["test_accuracy"] = _mean_over_folds(in_test)
        return columns

    def by_fold(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The training and the test accuracy, as pairs x folds. It is NaN where either set lacks cases or controls."""
        n_folds = len(self.traits) - 1
        is_in_group = self._groups == np.arange(2 * n_folds)[:, None]
        by_group = self.setting.tables(first, second, is_in_group)
        test = by_group.reshape(-1, 2, n_folds, 3, 3).swapaxes(1, 2)  # pairs x folds x (cases, controls) x 3 x 3
        training = test.sum(axis=1, keepdims=True) - test
        is_high = high_risk(training)
        in_training = _accuracy(training, is_high)
        return in_training, np.where(np.isnan(in_training), np.nan, _accuracy(test, is_high))


def training_sets(status: np.ndarray, n_folds: int, random: np.random.Generator) -> list[np.ndarray]:
    """For each fold, the status with NaN for the fold's samples. A single fold has no training set.

    The controls and then the cases, each in a random order, are dealt to the folds in turn.
    """
    if n_folds == 1:
        return []
    order = np.lexsort((random.random(len(status)), status))
    folds = np.empty(len(status), int)
    folds[order] = np.arange(len(status)) % n_folds
    return [np.where(folds == fold, np.nan, status) for fold in range(n_folds)]


def _accuracy(tables: np.ndarray, is_high: np.ndarray) -> np.ndarray:
    return rightly_called(tables, is_high).mean(axis=-1)


def _mean_over_folds(accuracies: np.ndarray) -> np.ndarray:
    """Each pair's mean over the folds in which it has an accuracy."""
    return np.ma.masked_invalid(accuracies).mean(axis=1).filled(np.nan)


def _patterns(tables: np.ndarray, is_high: np.ndarray) -> np.ndarray:
    """Each pair's cells as text, such as "HLL/LH./LLH": high risk, low risk, or a dot for an empty cell."""
    letters = np.where(tables.any(axis=1), "L", ".")
    letters[is_high] = "H"
    return np.array(["/".join(map("".join, rows)) for rows in letters.tolist()], object)
