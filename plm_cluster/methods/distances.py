"""Distances between samples, over the markers that are called in both.

As in R, a sum is scaled up to all the markers.
"""

from collections.abc import Callable

import numpy as np

from ..backends.base import REASONS, Array
from ..comm import Comm
from ..engine.products import Unpacker, symmetric
from ..engine.reader import spans
from .left_out import tallied

_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "ibs": 1.0, "maximum": np.inf}


class Distances:
    """Calls differ by one or two steps, which products count. Of dosages, only the squared differences are products."""

    def __init__(self, unpacker: Unpacker, metric: str, power: float | None) -> None:
        self._unpacker, self._metric, self._power = unpacker, metric, power or _POWERS[metric]
        self._are_calls = unpacker.coding.bits == 2
        self._shared, self._alike, self._across = (unpacker.zeros() for _ in range(3))
        self._rest = np.zeros(unpacker.n * (unpacker.n - 1) // 2)  # the sums that are no products, as SciPy orders them

    def of(
        self, indices: np.ndarray, comm: Comm, done: Callable[[int], object]
    ) -> tuple[np.ndarray, dict[str, int], np.ndarray]:
        """Collective. On the root the matrix; and the counts and keys of the markers that the filters left out."""
        unpacker, left_out = self._unpacker, [np.empty((2, 0), np.int64)]
        for start, stop in spans(0, len(indices), unpacker.block):
            unpacker.read(own := indices[start:stop])
            is_used = np.isin(unpacker.reasons, (-1, REASONS.index("constant")))
            self._add(unpacker.values(np.full(len(own), -1), is_used))
            left_out.append(np.array([own, unpacker.reasons])[:, ~is_used])
            done(len(own))
        tally = tallied(comm, *np.hstack(left_out))
        counts, keys = tally["left_out"], tally["left_out_keys"]
        n_used = sum(comm.allgather(len(indices))) - sum(counts.values())
        return self._finished(n_used, comm), {reason: counts[reason] for reason in REASONS[:2]}, keys

    def _add(self, values: Array) -> None:
        """Each is 1 more than its code, or 0 if missing, so that all sums are of whole numbers and exact."""
        backend, called = self._unpacker.backend, (values > 0).astype(np.float64)
        backend.add_product(self._shared, called)
        if self._are_calls:
            classes = [(values == value).astype(np.float64) for value in (1, 2, 3)]
            for flags in classes:
                backend.add_product(self._alike, flags)
            backend.add_product(self._across, classes[0], classes[2])
        elif self._power == 2:
            backend.add_product(self._alike, values)
            backend.add_product(self._across, values * values, called)
        else:
            self._add_pairwise(backend.to_host(values))

    def _add_pairwise(self, values: np.ndarray) -> None:
        from scipy.spatial.distance import pdist  # which is slow to import, and knows no missing values

        n_called, is_maximum = np.count_nonzero(values, axis=1), self._power == np.inf
        join, power = (np.fmax, 1) if is_maximum else (np.add, self._power)
        if len(whole := values[n_called == values.shape[1]]):
            join(self._rest, pdist(whole.T.copy(), "minkowski", p=self._power) ** power, out=self._rest)
        gapped, start = values[(n_called > 0) & (n_called < values.shape[1])].T.copy(), 0
        for sample, row in enumerate(gapped if gapped.size else (), 1):
            own, others = self._rest[start : (start := start + len(gapped) - sample)], gapped[sample:]
            join(own, join.reduce((np.abs(others - row) * (others * row > 0)) ** power, axis=1), out=own)

    def _finished(self, n_markers: int, comm: Comm) -> np.ndarray:
        from scipy.spatial.distance import squareform

        coding, power = self._unpacker.coding, self._power
        shared, alike, across = sums = [*map(self._unpacker.backend.to_host, (self._shared, self._alike, self._across))]
        for own in sums:
            comm.add_up(own)
        rests = comm.gather(self._rest[: 0 if self._are_calls or power == 2 else None])
        if not comm.is_root:
            return np.empty((0, 0))
        shared, alike, across = symmetric(shared), symmetric(alike), across + across.T
        if self._are_calls:
            one_step = shared - alike - across
            total = np.maximum(one_step > 0, 2.0 * (across > 0)) if power == np.inf else one_step + 2**power * across
        else:
            total = (
                across - 2 * alike if power == 2 else squareform((np.max if power == np.inf else np.sum)(rests, axis=0))
            )
        total[shared == 0] = np.nan
        if self._metric == "ibs":
            return total / np.maximum(shared, 1) / coding.top
        return coding.scale * (total if power == np.inf else (total * n_markers / np.maximum(shared, 1)) ** (1 / power))
