"""The nine two-locus genotypes of the reported pairs: their counts, the trait's sums, and the markers' LD."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...backends.tiles import Screen
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Statistic
from ...genotypes import Coding
from ...stats.pair_fits import cell_sums, cells_of
from ...stats.tables import cell_ld

_NO_CALL = 3


class CellSummary(NamedTuple):
    counts: np.ndarray  # pairs x 9
    sums: np.ndarray  # pairs x 9, of the trait
    ld: np.ndarray  # each pair's r², over the samples as the test's screen takes them


def summarise_cells(statistic: Statistic, first: np.ndarray, second: np.ndarray) -> CellSummary:
    setting = statistic.setting
    has_fractions = setting.has_missing or setting.source.coding.bits > 2
    is_imputed = statistic.recipe.screen == Screen.LINEAR and has_fractions
    if setting.is_status and not is_imputed:
        cases, controls = setting.by_status(first, second, setting.values).swapaxes(0, 1)
        counts = cases + controls
        return CellSummary(counts.reshape(-1, 9), cases.reshape(-1, 9), cell_ld(counts))

    empty = CellSummary(np.empty((0, 9), int), np.empty((0, 9)), np.empty(0))
    parts = setting.over_pairs(partial(_from_codes, setting, is_imputed), first, second)
    return CellSummary(*map(np.concatenate, zip(empty, *parts, strict=True)))


def _from_codes(setting: PairSetting, is_imputed: bool, a: np.ndarray, b: np.ndarray) -> CellSummary:
    """`a` and `b` are the two markers' codes, as pairs x samples."""
    coding = setting.source.coding
    cells = cells_of(_calls(coding, a), _calls(coding, b))
    counts, sums = cell_sums(cells, None, setting.values)
    ld = _imputed_ld(coding.impute(a), coding.impute(b)) if is_imputed else cell_ld(counts)
    return CellSummary(counts.reshape(-1, 9), sums.reshape(-1, 9), ld)


def _imputed_ld(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a = a - a.mean(axis=1, keepdims=True)
    b = b - b.mean(axis=1, keepdims=True)
    return np.vecdot(a, b) ** 2 / (np.vecdot(a, a) * np.vecdot(b, b))


def _calls(coding: Coding, codes: np.ndarray) -> np.ndarray:
    return codes if coding.bits == 2 else _calls_of_dosages(coding).take(codes)


@cache
def _calls_of_dosages(coding: Coding) -> np.ndarray:
    """The class of each code, as the back ends count them: the nearest of the two ends and the middle."""
    codes = np.arange(coding.missing + 1)
    calls = np.zeros(len(codes), np.uint8)
    calls[4 * codes > coding.top] = 1
    calls[4 * codes >= 3 * coding.top] = 2
    calls[coding.missing] = _NO_CALL
    return calls
