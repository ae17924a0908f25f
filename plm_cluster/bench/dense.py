"""The baseline for forward regression: dense float32 genotypes and an explicit inverse, on BLAS or cuBLAS.

It is the partitioned linear model as published. With X the design and B = S'X for the markers S, a marker's gain is
(s'y - B (X'X)⁻¹ X'y)² / (s's - B (X'X)⁻¹ B'), and each step adds one column to B.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..engine.reader import read_codes
from ..store import Store

_BLOCK_VALUES, _BLOCK_MARKERS = 1 << 22, 50_000


def imputed(store: Store, indices: np.ndarray) -> np.ndarray:
    """Some markers, in rising order, as float64 rows."""
    return store.coding.impute(read_codes(store, indices))


class DenseForward:
    """Holds the matrix, already imputed and in place, so that only the selection is timed."""

    def __init__(self, store: Store, on_gpu: bool, threads: int) -> None:
        self._xp: Any = np
        if on_gpu:
            import cupy

            self._xp = cupy
        self._genotypes = self._xp.empty((store.n_markers, store.n_samples), np.float32)
        size = max(1, _BLOCK_VALUES // store.n_samples)

        def fill(start: int) -> None:
            block = imputed(store, np.arange(start, min(start + size, store.n_markers))).astype(np.float32)
            self._genotypes[start : start + size] = self._xp.asarray(block)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, range(0, store.n_markers, size)))
        self.n_bytes = self._genotypes.nbytes

    def best_gains(self, basis: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, float]:
        """Each residual's largest gain, given the orthonormal columns of a design; and the seconds taken."""
        xp, best = self._xp, []
        basis, residuals = xp.asarray(basis, np.float32), xp.asarray(residuals.T, np.float32)
        began = time.perf_counter()
        for start in range(0, len(self._genotypes), _BLOCK_MARKERS):
            markers = self._genotypes[start : start + _BLOCK_MARKERS]
            rest = self._squares(markers) - ((markers @ basis) ** 2).sum(axis=1)
            best.append(((markers @ residuals) ** 2 / xp.where(rest > 1, rest, np.inf)[:, None]).max(axis=0))
        return np.array(xp.stack(best).max(axis=0).tolist()), time.perf_counter() - began

    def _squares(self, markers: Any) -> Any:
        if self._xp is np:
            return np.vecdot(markers, markers)
        starts = range(0, len(markers), _BLOCK_MARKERS)
        return self._xp.concatenate([(markers[start : start + _BLOCK_MARKERS] ** 2).sum(axis=1) for start in starts])

    def select(self, design: np.ndarray, trait: np.ndarray, path: Sequence[int]) -> tuple[list[int], float]:
        """Its own choice at each step, and the seconds taken. It then enters `path`'s marker, to stay comparable."""
        xp, markers = self._xp, self._genotypes
        x, y = xp.asarray(design, np.float32), xp.asarray(trait, np.float32)
        began, choices = time.perf_counter(), []
        cross = xp.empty((len(markers), x.shape[1] + len(path)), np.float32)
        cross[:, : x.shape[1]] = markers @ x
        squares, with_trait = self._squares(markers), markers @ y
        for step, winner in enumerate(path):
            known = cross[:, : x.shape[1]]
            solved = known @ xp.linalg.inv(x.T @ x)
            rest = squares - (solved * known).sum(axis=1)
            top = with_trait - solved @ (x.T @ y)
            # Under a sum of squares of 1, float32 cannot tell a marker from one that is in the model.
            choices.append(int(xp.where(rest > 1, top * top / xp.maximum(rest, 1), 0).argmax()))
            if step + 1 < len(path):
                cross[:, x.shape[1]] = markers @ markers[winner]
                x = xp.concatenate([x, markers[winner][:, None]], axis=1)
        return choices, time.perf_counter() - began
