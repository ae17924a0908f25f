"""Distances between samples, over the markers that are called in both.

If s of the m markers are called in both samples of a pair, and their dosages differ by d at each of those, then

    minkowski = (Σ |d|^p m / s)^(1/p)      as in R, the sum is scaled up to all the markers
    maximum   = max |d|
    ibs       = Σ |d| / s / the range of the dosages

Euclidean is minkowski with p = 2, and manhattan with p = 1. The maximum has an infinite p. A pair with s = 0 gets NaN.

The sums are taken over codes, and not dosages, so that products are of whole numbers and exact. A block of `values` is
markers x samples, and has 1 more than each code, or 0 for a missing call.
"""

from abc import abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..backends.base import FILTERS, Array
from ..comm import Comm
from ..engine.products import Unpacker
from ..engine.reader import spans
from ..genotypes import Coding
from .marker_sums import CountsEntry, MarkerSum, counts_of, joined_counts, lower_half, n_used, whole_matrix

_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "ibs": 1.0, "maximum": np.inf}
_GATHERED_VALUES = 1 << 22  # that each rank sends to the root at once


class Metric(NamedTuple):
    name: str
    power: float

    @staticmethod
    def named(name: str, power: float | None) -> "Metric":
        """Only minkowski is given its power."""
        return Metric(name, power or _POWERS[name])

    @property
    def is_maximum(self) -> bool:
        return self.power == np.inf

    @property
    def join(self) -> np.ufunc:
        """How the differences at two sets of markers become those at all of them."""
        return np.fmax if self.is_maximum else np.add


class DifferenceEntry(CountsEntry):
    """The sums over a stretch of markers, each as the lower half of a matrix. Checkpoints store these fields."""

    shared: np.ndarray  # s, as uint32
    differences: np.ndarray  # Σ |d|^p or max |d|, in codes


class DifferenceSum(MarkerSum[DifferenceEntry]):
    """s is C'C, where C flags the calls that are not missing. A subclass finds the differences."""

    reasons = FILTERS  # a constant marker is used, since it counts in m

    def __init__(self, unpacker: Unpacker, metric: Metric) -> None:
        super().__init__(unpacker)
        self._metric = metric
        self._backend = unpacker.backend
        self._shared = unpacker.zeros()

    def entry(self, comm: Comm) -> DifferenceEntry:
        shared = self._lower(self._shared).astype(np.uint32)
        differences = self._differences(shared)
        comm.add_up(shared)
        if self._metric.is_maximum:
            _take_largest_of_ranks(differences, comm)
        else:
            comm.add_up(differences)
        return DifferenceEntry(shared=shared, differences=differences, **self._counts(comm))

    def joined(self, entries: Iterable[DifferenceEntry]) -> DifferenceEntry:
        return joined_differences(entries, self._metric)

    def _add_block(self, is_used: np.ndarray) -> None:
        values = self.unpacker.values(np.full(len(is_used), -1), is_used)
        called = (values > 0).astype(np.float64)
        self._backend.add_product(self._shared, called)
        self._add_differences(values, called)

    @abstractmethod
    def _add_differences(self, values: Array, called: Array) -> None: ...

    @abstractmethod
    def _differences(self, shared: np.ndarray) -> np.ndarray:
        """This rank's differences so far, as a new lower half. `shared` is this rank's s."""

    def _lower(self, product: Array) -> np.ndarray:
        return lower_half(self._backend.to_host(product))

    def _lower_both_ways(self, product: Array) -> np.ndarray:
        """The lower half of A + A'."""
        matrix = self._backend.to_host(product)
        return lower_half(matrix) + lower_half(matrix.T)


class _CallDifferences(DifferenceSum):
    """Calls differ by 0, 1 or 2, and products count each case. With G0, G1 and G2 flagging the three classes,

    equal    = G0'G0 + G1'G1 + G2'G2
    opposite = G0'G2 + G2'G0
    Σ |d|^p  = (s - equal - opposite) + 2^p opposite
    """

    def __init__(self, unpacker: Unpacker, metric: Metric) -> None:
        super().__init__(unpacker, metric)
        self._equal = unpacker.zeros()
        self._opposite = unpacker.zeros()

    def _add_differences(self, values: Array, called: Array) -> None:
        classes = [(values == value).astype(np.float64) for value in (1, 2, 3)]
        for flags in classes:
            self._backend.add_product(self._equal, flags)
        self._backend.add_product(self._opposite, classes[0], classes[2])

    def _differences(self, shared: np.ndarray) -> np.ndarray:
        two_apart = self._lower_both_ways(self._opposite)
        one_apart = shared - self._lower(self._equal) - two_apart
        if self._metric.is_maximum:
            return np.maximum(one_apart > 0, 2.0 * (two_apart > 0))
        return one_apart + 2**self._metric.power * two_apart


class _SquaredDifferences(DifferenceSum):
    """For dosages X and p = 2, Σ d² = (X²)'C + C'(X²) - 2 X'X, where X² has the square of each value."""

    def __init__(self, unpacker: Unpacker, metric: Metric) -> None:
        super().__init__(unpacker, metric)
        self._products = unpacker.zeros()
        self._squares = unpacker.zeros()

    def _add_differences(self, values: Array, called: Array) -> None:
        self._backend.add_product(self._products, values)
        self._backend.add_product(self._squares, values * values, called)

    def _differences(self, shared: np.ndarray) -> np.ndarray:
        return self._lower_both_ways(self._squares) - 2 * self._lower(self._products)


class _PairwiseDifferences(DifferenceSum):
    """For dosages and any other p there is no product, so the host compares each pair of samples."""

    def __init__(self, unpacker: Unpacker, metric: Metric) -> None:
        super().__init__(unpacker, metric)
        self._exponent = 1 if metric.is_maximum else metric.power
        self._by_pair = np.zeros(unpacker.n * (unpacker.n - 1) // 2)  # in SciPy's order: row by row above the diagonal

    def _add_differences(self, values: Array, called: Array) -> None:
        values = self._backend.to_host(values)
        n_called = np.count_nonzero(values, axis=1)
        is_complete = n_called == self.unpacker.n
        has_gaps = (n_called > 0) & ~is_complete
        if is_complete.any():
            self._add_complete(values[is_complete].T.copy())
        if has_gaps.any():
            self._add_with_gaps(values[has_gaps].T.copy())

    def _add_complete(self, by_sample: np.ndarray) -> None:
        """`by_sample` is samples x markers, and has no missing call."""
        from scipy.spatial.distance import pdist  # which is slow to import, and knows no missing values

        differences = pdist(by_sample, "minkowski", p=self._metric.power) ** self._exponent
        self._metric.join(self._by_pair, differences, out=self._by_pair)

    def _add_with_gaps(self, by_sample: np.ndarray) -> None:
        """`by_sample` is samples x markers. Each sample is compared with all the later ones at once."""
        join = self._metric.join
        start = 0
        for sample, row in enumerate(by_sample):
            later = by_sample[sample + 1 :]
            is_shared = later * row > 0
            differences = join.reduce((np.abs(later - row) * is_shared) ** self._exponent, axis=1)
            so_far = self._by_pair[start : start + len(later)]
            join(so_far, differences, out=so_far)
            start += len(later)

    def _differences(self, shared: np.ndarray) -> np.ndarray:
        from scipy.spatial.distance import squareform

        return lower_half(squareform(self._by_pair))


def difference_sum(unpacker: Unpacker, metric: Metric) -> DifferenceSum:
    """The quickest kind of sum for these genotypes and this metric."""
    if unpacker.coding.kind == "calls":
        return _CallDifferences(unpacker, metric)
    if metric.power == 2:
        return _SquaredDifferences(unpacker, metric)
    return _PairwiseDifferences(unpacker, metric)


def joined_differences(entries: Iterable[DifferenceEntry], metric: Metric) -> DifferenceEntry:
    """The entries are taken one at a time, since those of all the parts may not fit in memory together."""
    shared = np.zeros((), np.uint32)
    differences = np.zeros(())
    counts = []
    for entry in entries:
        shared = shared + entry["shared"]
        differences = metric.join(differences, entry["differences"])
        counts.append(counts_of(entry))
    return DifferenceEntry(shared=shared, differences=differences, **joined_counts(counts))


def distance_matrix(total: DifferenceEntry, metric: Metric, coding: Coding, n_samples: int) -> np.ndarray:
    """Samples x samples, by the formulas above."""
    differences = total["differences"]
    n_shared = np.maximum(total["shared"], 1)
    if metric.name == "ibs":
        distances = differences / n_shared / coding.top
    elif metric.is_maximum:
        distances = coding.scale * differences
    else:
        distances = coding.scale * (differences * n_used(total) / n_shared) ** (1 / metric.power)
    distances[total["shared"] == 0] = np.nan
    return whole_matrix(distances, n_samples)


def _take_largest_of_ranks(values: np.ndarray, comm: Comm) -> None:
    """Collective. Each of the root's values becomes the largest that any rank has in that place."""
    for start, stop in spans(0, len(values), _GATHERED_VALUES):
        of_ranks = comm.gather(values[start:stop])
        if comm.is_root:
            values[start:stop] = np.max(of_ranks, axis=0)
