"""NumPy's work on long arrays, in stretches that the threads share.

A stretch's passing arrays stay in the cache and are used again, where those of a whole slice would each take new pages.
"""

from collections.abc import Callable

import numpy as np

from ..backends.base import Backend
from .reader import spans

Named = dict[str, np.ndarray]

STRETCH = 1 << 15  # entries


def rising_order(positions: np.ndarray, n_markers: int) -> np.ndarray:
    """The argsort of distinct positions in a slice. Many of them need no sorting."""
    if len(positions) < n_markers // 16:
        return np.argsort(positions)
    places = np.full(n_markers, -1, np.int32)
    places[positions] = np.arange(len(positions), dtype=np.int32)
    return places[places >= 0]


def each_stretch(
    backend: Backend, work: Callable[[slice], object], total: int, most: int = STRETCH, grain: int = STRETCH
) -> None:
    """Do the work on the whole of `0..total`, at most so much at a time on each thread. A `grain` is worth a thread."""

    def of_thread(start: int, stop: int) -> None:
        for first, last in spans(start, stop, most):
            work(slice(first, last))

    backend.spread(of_thread, total, min(grain, most))


def in_stretches(backend: Backend, make: Callable[[slice], Named], total: int, most: int = STRETCH) -> Named:
    """What `make(slice(0, total))` would give, if each entry of its arrays depends on no other."""
    if total <= most:
        return make(slice(0, total))
    whole = {name: np.empty(total, array.dtype) for name, array in make(slice(0, 1)).items()}

    def fill(part: slice) -> None:
        for name, array in make(part).items():
            whole[name][part] = array

    each_stretch(backend, fill, total, most)
    return whole
