"""The saddlepoint tail of a weighted sum of binomial counts, on the host."""

import numpy as np

from .algebra import NUMPY
from .saddlepoint import Tail


class CountTail(Tail):
    """U_i is the cases among `totals` samples, less those that their `log_odds` expect. Both are tests x rows."""

    algebra = NUMPY

    def __init__(self, log_odds: np.ndarray, totals: np.ndarray) -> None:
        self._log_odds = np.ascontiguousarray(log_odds)
        self._totals = np.ascontiguousarray(totals)
        self._log_sums, self._chances, _ = _bernoulli(self._log_odds)

    def _cumulants(self, rows: np.ndarray, tests: np.ndarray, tilts: np.ndarray) -> np.ndarray:
        z = rows[tests]
        totals = self._totals[tests]
        log_sums, chances, variances = _bernoulli(self._log_odds[tests] + tilts[:, None] * z)
        log_sums -= self._log_sums[tests]
        weighted = totals * z
        mean = np.vecdot(weighted, self._chances[tests])
        k = np.vecdot(totals, log_sums) - tilts * mean
        return np.column_stack([k, np.vecdot(weighted, chances) - mean, np.vecdot(weighted * z, variances)])


def _bernoulli(log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ln(1 + odds), the chance of a case, and its variance."""
    smaller_odds = np.exp(-np.abs(log_odds))
    of_likelier = 1 / (1 + smaller_odds)
    of_other = smaller_odds * of_likelier
    log_sums = np.maximum(log_odds, 0) - np.log(of_likelier)
    return log_sums, np.where(log_odds > 0, of_likelier, of_other), of_likelier * of_other
