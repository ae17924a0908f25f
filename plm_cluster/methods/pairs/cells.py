"""The nine two-locus genotypes of the reported pairs: their counts, the trait's sums, and the markers' LD."""

from typing import NamedTuple

import numpy as np

from ...backends.tiles import Screen
from ...engine.pairs.statistic import Statistic
from ...stats.tables import cell_ld


class CellSummary(NamedTuple):
    counts: np.ndarray  # pairs x 9
    sums: np.ndarray  # pairs x 9, of the trait
    ld: np.ndarray  # each pair's r², over the samples as the test's screen takes them


def summarise_cells(statistic: Statistic, first: np.ndarray, second: np.ndarray) -> CellSummary:
    setting = statistic.setting
    weights = np.array([np.ones(len(setting.values)), setting.values])
    counts, sums = setting.cell_sums(first, second, weights).swapaxes(0, 1)
    has_fractions = setting.has_missing or setting.source.coding.bits > 2
    screen = statistic.recipe.screen
    is_plain_logistic = screen == Screen.LOGISTIC and not setting.calibrates  # whose tables are those of 0.1.0
    is_imputed = has_fractions and (screen == Screen.LINEAR or is_plain_logistic)
    ld = setting.imputed_ld(first, second) if is_imputed else cell_ld(counts)
    return CellSummary(counts.reshape(-1, 9).astype(np.int64), sums.reshape(-1, 9), ld)
