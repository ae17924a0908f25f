"""How related some samples are, judged from a few hundred markers.

    S = (df - 1.27) median(r²) / 0.455

r is the correlation of two unlinked markers, after the fixed effects are taken out of both, and df is what those leave
of the degrees of freedom. Among unrelated samples r² has a beta distribution whose median is close to
0.455 / (df - 1.27), and so S is 1. Least squares inflates the tests of markers that have no effect by about
1 + h² (S - 1).
"""

from typing import NamedTuple

import numpy as np

from ..genotypes import Coding
from ..models.design import Design
from ..stats.algebra import Groups
from ..stats.distributions import MEDIAN_CHI_SQUARE
from ..stats.least_squares import LinearFit
from ..threads import map_in_order

_LOST_DF = 1.27
_LEAST_DEVIATION = 0.15  # of a common marker, as a share of the dosages' range: a frequency of 5% in outbred diploids
_LEAST_REST = 0.01  # of a marker's variance that the fixed effects must leave, or it says nothing
_LEAST_PAIRS = 1000
_SAMPLES_AT_ONCE = 1024


class Structure(NamedTuple):
    statistic: float  # S
    factor_share: float  # of the markers' variance that the factors explain, beyond what chance would


def common_means(codes: np.ndarray, coding: Coding) -> np.ndarray:
    """The mean of each marker's called codes, or NaN if the marker is not common. `codes` is markers x samples."""
    is_called = codes != coding.missing
    codes = codes * is_called
    sums = codes.sum(axis=1, dtype=np.int64)
    squares = np.einsum("ms,ms->m", codes, codes, dtype=np.int64)
    means = sums / np.maximum(np.count_nonzero(is_called, axis=1), 1)
    variances = (squares - sums * means) / codes.shape[1]
    return np.where(variances > (_LEAST_DEVIATION * coding.top) ** 2, means, np.nan)


class SampledMarkers(NamedTuple):
    """Some markers, at the samples of one design."""

    rows: np.ndarray  # packed
    means: np.ndarray  # of each marker's called codes
    coding: Coding

    def centred(self, samples: np.ndarray) -> np.ndarray:
        """Markers x some of the samples, with 0 for a missing call."""
        codes = self.coding.codes_at(self.rows, samples)
        values = codes - self.means[:, None]
        values *= codes != self.coding.missing
        return values


def structure_of(markers: SampledMarkers, is_apart: np.ndarray, design: Design, threads: int) -> Structure | None:
    """`is_apart` flags the pairs that count as unlinked, as markers x markers. With too few, this gives None."""
    fit = design.fit()
    products, coordinates = _products(markers, fit, threads)
    rests = products - coordinates @ coordinates.T
    rest_ss = rests.diagonal()
    is_used = rest_ss > _LEAST_REST * products.diagonal()
    first, second = np.nonzero(np.triu(np.outer(is_used, is_used) & is_apart))
    if len(first) < _LEAST_PAIRS:
        return None
    r2 = rests[first, second] ** 2 / (rest_ss[first] * rest_ss[second])
    middle = len(r2) // 2
    statistic = (fit.df_resid - _LOST_DF) * np.partition(r2, middle)[middle] / MEDIAN_CHI_SQUARE

    covariate_columns = fit.columns[len(fit.columns) - len(design.covariates) :]
    factor_rank = fit.rank - sum(not column.is_aliased for column in covariate_columns)
    share_left = 1 - np.square(coordinates[:, :factor_rank]).sum() / products.trace()
    share_left_by_chance = (fit.n - factor_rank) / (fit.n - 1)
    return Structure(float(statistic), float(1 - share_left / share_left_by_chance))


def _products(markers: SampledMarkers, fit: LinearFit, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """X X' of the centred markers X, and their coordinates in the fit's basis, as markers x its rank.

    The samples are taken a few at a time, group after group, so that the memory does not grow with their number.
    """
    n_markers = len(markers.means)
    groups = Groups(fit.groups)
    products = np.zeros((n_markers, n_markers))
    group_sums = np.zeros((n_markers, len(groups)))
    on_vectors = np.zeros((n_markers, fit.n_vectors))

    def sums_over(samples: np.ndarray) -> tuple[np.ndarray, ...]:
        values = markers.centred(samples)
        numbers, starts = np.unique(fit.groups[samples], return_index=True)
        return values @ values.T, values @ fit.vectors[:, samples].T, numbers, np.add.reduceat(values, starts, axis=1)

    pieces = np.split(groups.order, range(_SAMPLES_AT_ONCE, fit.n, _SAMPLES_AT_ONCE))
    for more_products, more_on_vectors, numbers, more_sums in map_in_order(sums_over, pieces, threads):
        products += more_products
        on_vectors += more_on_vectors
        group_sums[:, numbers] += more_sums
    return products, np.hstack([group_sums / groups.roots, on_vectors])
