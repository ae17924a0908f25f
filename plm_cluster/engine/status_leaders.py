"""The few markers of all the ranks that may be the best for a status, by likelihood ratio or by saddlepoint p.

With few cases, the largest score tests are those of rare alleles that happen to be in a case, and there may be
thousands of them. So markers are also ranked by a rough likelihood ratio. It takes a score c with the variance s for a
sum of Poisson jumps of the size d, which is the skew of the marker times that of the status. With u = c d / s, it is

    2 (s / d²) ((1 + u) ln(1 + u) - u).
"""

import math

import numpy as np
from scipy import special

from ..stats.distributions import least_f
from .gains import TIE
from .status_scores import StatusScores, chi_squares_of

_BY_CHANCE = 500  # markers of all the ranks that are ranked, at least, for a residual with nothing to find
_SHARE_OF_LARGEST = 0.4  # any marker with so much of the largest chi-square is ranked too
_RANKED = np.dtype([("column", np.int64), ("value", np.float64)])


def leaders(scores: StatusScores, n_best: int, residuals: np.ndarray | None = None) -> np.ndarray:
    """Collective. This rank's records of `HIT` that are among a residual's `n_best` by either measure, or tie with one.

    None stands for the fit's own residual.
    """
    by_chance = least_f(_BY_CHANCE / max(scores.n_markers, 1), math.inf)
    cuts = np.minimum(_SHARE_OF_LARGEST * scores.largest(residuals), by_chance)
    records = scores.reaching(cuts, residuals)
    is_leading = np.zeros(len(records), bool)
    for values in (chi_squares_of(records), _rough_ratios(scores, records)):
        is_leading |= values >= _nth_largest(scores, records["column"], values, n_best, len(cuts)) * (1 - TIE)
    return records[is_leading]


def _rough_ratios(scores: StatusScores, records: np.ndarray) -> np.ndarray:
    """The marker's skew is that of calls with its mean and variance, as in a population or in inbred lines."""
    fit = scores.fit
    top = scores.markers.coding.top
    total_weight = fit.weights.sum()
    status_skew = fit.weights @ (1 - 2 * fit.chances) / total_weight
    freq = records["mean"] / top
    spread = scores.centred_squares(records) / fit.n / (top * np.maximum(freq * (1 - freq), 1e-12))
    u = np.maximum(records["c"] * (1 - 2 * freq) * spread * status_skew / records["s"], -1)
    u = np.copysign(np.maximum(np.abs(u), 1e-3), u)
    return chi_squares_of(records) * 2 * (special.xlog1py(1 + u, u) - u) / u**2


def _nth_largest(scores: StatusScores, columns: np.ndarray, values: np.ndarray, n: int, n_columns: int) -> np.ndarray:
    """Collective. For each value, the n-th largest that the ranks have in its column, or 0 if they have fewer."""
    ranked = np.empty(len(values), _RANKED)
    ranked["column"] = columns
    ranked["value"] = values
    ranked, places = _first_of_columns(scores.comm.joined(_first_of_columns(ranked, n)[0]), n)
    nth = np.zeros(n_columns)
    nth[ranked["column"][places == n - 1]] = ranked["value"][places == n - 1]
    return nth[columns]


def _first_of_columns(ranked: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The n largest of each column, and each one's place in its column."""
    ranked = ranked.take(np.lexsort((-ranked["value"], ranked["column"])))
    places = np.arange(len(ranked)) - np.searchsorted(ranked["column"], ranked["column"])
    return ranked[places < n], places[places < n]
