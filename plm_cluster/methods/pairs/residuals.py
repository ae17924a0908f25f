"""What the tests share whose screens take products of the genotypes with a trait's residual."""

from functools import lru_cache

import numpy as np

from ...backends.tiles import COARSE_SLOTS, MAX_DF, Slots
from ...engine.pairs.columns import PairColumns
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Statistic
from ...stats.distributions import f_neg_log10_ps
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import PairFits
from ...stats.robust_pairs import RobustTests, Terms
from ...stats.saddlepoint import CHECKED_SCORE
from ...stats.spread import covariate_classes, tamed, tamed_ceilings

_F_GRID = np.geomspace(2.0, 1e7, 1500)  # above 2, a larger df_resid always gives a smaller p, for any df
_BOUNDED_CANDIDATES = 5  # for each pair that is wanted, if the screen is the F test itself
# A tamed residual gets more: so many times the share that it lacks of the residual's length, and of its squares.
_TAMED_BY_LENGTH = 70
_TAMED_BY_SQUARES = 250
_COARSE_STEP = 32  # a product of coarse planes runs over a multiple of so many slots


class OnResiduals(Statistic):
    """A test whose traits are residuals of the model, as traits x samples. By default its statistic is F.

    If it `has_robust_tests`, it is calibrated as `stats/robust_pairs.py` says. Its `screened_traits` are then the tamed
    residuals, of those that have long tails.
    """

    has_robust_tests = False
    approximate_candidates = 20  # for each pair that is wanted, if there is a `why_approximate`
    most_df_resid: int  # that any pair can have
    dfs = range(1, 1 + MAX_DF)  # that a pair can have

    def __init__(self, setting: PairSetting, null_fit: LinearFit, residuals: np.ndarray) -> None:
        super().__init__(setting, null_fit, residuals)
        self._is_calibrated = setting.calibrates and not setting.is_status and self.has_robust_tests
        self._robust_tests: dict[int, RobustTests] = {}  # of the last trait that was calibrated
        self.screened_traits = residuals.copy()
        self.is_tamed = np.zeros(len(residuals), bool)
        for trait, residual in enumerate(residuals if self._is_calibrated else ()):
            if (values := tamed(residual)) is not None:
                null_fit.basis.take_out(values[None])
                self.screened_traits[trait] = values
                self.is_tamed[trait] = True
        lengths = np.linalg.norm(self.screened_traits, axis=1, keepdims=True)
        self.unit_traits = self.screened_traits / np.maximum(lengths, 1e-300)

    @staticmethod
    def trait(setting: PairSetting, null_fit: LinearFit, order: np.ndarray | None) -> np.ndarray:
        """A permutation shuffles the model's residual, and takes the model's terms out of it again."""
        if order is None:
            return null_fit.residual
        return null_fit.project(null_fit.residual[order][None]).rest[0]

    def scores(self, stat: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        return f_neg_log10_ps(stat, df, df_resid)

    def least(self, scores: np.ndarray) -> np.ndarray:
        """Scores x df: the largest F on a grid that falls short of the score, even with `most_df_resid`."""
        least = np.zeros((len(scores), 1 + MAX_DF))
        for df in self.dfs:
            n_short = np.searchsorted(_grid_scores(df, self.most_df_resid), scores)
            least[:, df] = np.append(0, _F_GRID)[n_short]
        return least

    @property
    def n_candidates(self) -> int:
        """A tamed residual ranks pairs in another order, and the more so the less it is like the residual itself."""
        n_candidates = self.approximate_candidates if self.why_approximate else _BOUNDED_CANDIDATES
        if not self.is_tamed.any():
            return n_candidates
        traits = self.traits[self.is_tamed]
        r2 = np.vecdot(traits, self.unit_traits[self.is_tamed]) ** 2 / np.vecdot(traits, traits)
        lacking = 1 - min(r2.min(), 1)
        return n_candidates + int(_TAMED_BY_LENGTH * np.sqrt(lacking) + _TAMED_BY_SQUARES * lacking)

    def ceilings(self, screened: np.ndarray, trait: int = 0) -> np.ndarray:
        """A pair that is not checked keeps its nominal score, whatever that of the tamed residual is."""
        ceilings = super().ceilings(screened, trait)
        return np.maximum(tamed_ceilings(ceilings), CHECKED_SCORE) if self.is_tamed[trait] else ceilings

    def calibrated(self, first: np.ndarray, second: np.ndarray, fits: PairFits, trait: int = 0) -> np.ndarray:
        checked = np.flatnonzero(fits.score > CHECKED_SCORE)
        if not (self._is_calibrated and len(checked)):
            return fits.score
        tests = self._robust_tests_of(trait)
        scores = fits.score.copy()
        are_whitened = self.null_fit.covariance is not None
        for places, columns in self.setting.column_batches(first[checked], second[checked], are_whitened):
            rows = checked[places]
            scores[rows] = tests.scores(self.robust_terms(columns), columns.cell_sums, fits.take(rows))
        return scores

    def robust_terms(self, columns: PairColumns) -> Terms:
        """The terms of the F test, for a batch of pairs."""
        raise NotImplementedError

    def _robust_tests_of(self, trait: int) -> RobustTests:
        if trait not in self._robust_tests:
            setting = self.setting
            classes = [*setting.factors, *map(covariate_classes, setting.covariates)]
            tamed_residual = self.screened_traits[trait] if self.is_tamed[trait] else None
            tests = RobustTests(self.null_fit, self.traits[trait], tamed_residual, classes, setting.backend)
            self._robust_tests = {trait: tests}
        return self._robust_tests[trait]

    def coarse_slots(self, slots: Slots) -> range | None:
        """The slots that a product of coarse planes runs over, or None if there can be no such planes."""
        if not self.setting.backend.has_coarse_planes or len(slots.samples) > COARSE_SLOTS:
            return None
        n_used = slots.edges[-1]
        return range(n_used + -n_used % _COARSE_STEP)

    def in_slots(self, rows: np.ndarray, slots: Slots) -> np.ndarray:
        """Rows over the analysed samples, laid out over the slots. An empty slot gets 0."""
        place_among_analysed = np.cumsum(self.setting.analysed) - 1
        laid_out = rows[:, place_among_analysed[slots.samples]]
        return np.ascontiguousarray(np.where(slots.samples < 0, 0.0, laid_out))


@lru_cache(64)
def _grid_scores(df: int, df_resid: int) -> np.ndarray:
    return f_neg_log10_ps(_F_GRID, df, df_resid)
