"""Check that the interaction of two correlated markers does not rest on their missing calls.

A missing call counts as its marker's mean. Where one of two markers in LD lacks its call, the other knows better, and
their product then tags the true genotype. With m_a and m_b as flags of the missing calls, the pair is tested beside

    m_a, m_b, m_a m_b, m_a b and m_b a,

which leaves the product only the samples that are called at both.
"""

import numpy as np

from ...engine.pairs.statistic import Statistic
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import PairFits
from ...stats.saddlepoint import calibrated

_LEAST_LD = 0.05  # r²


def scores_if_called(statistic: Statistic, first: np.ndarray, second: np.ndarray, fits: PairFits) -> np.ndarray:
    """The nominal scores of some pairs, or those beside their missing calls, where these fall well short."""
    setting = statistic.setting
    scores = fits.score.copy()
    if not (setting.has_missing and statistic.imputes and len(first)):
        return scores
    for row in np.flatnonzero(setting.imputed_ld(first, second) > _LEAST_LD):
        if model := _with_missing_calls(statistic, np.array([first[row], second[row]])):
            refit = statistic.fit_in(model, first[[row]], second[[row]])
            scores[row] = refit.score[0] if refit.df[0] else 0
    return calibrated(fits.score, fits.score, scores)


def _with_missing_calls(statistic: Statistic, pair: np.ndarray) -> LinearFit | None:
    """None if the pair lacks no call."""
    setting = statistic.setting
    codes = setting.codes(setting.rows(pair))
    is_missing = codes == setting.source.coding.missing
    if not is_missing.any():
        return None
    dosages = setting.source.coding.impute(codes)
    columns = np.vstack([is_missing, is_missing.all(axis=0), is_missing * dosages[::-1]])
    model = statistic.null_fit.copy(room=len(columns) + 1)
    model.extend(columns)
    return model
