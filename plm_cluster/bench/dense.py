"""The baseline for forward regression: dense float32 genotypes and an explicit inverse, on BLAS or cuBLAS.

It is the partitioned linear model as published. X is the design (samples x terms), y is the trait, and S holds the
markers (samples x markers). With B = S'X, a marker s with the row b of B lowers the residual sum of squares by

    gain = (s'y - b (X'X)⁻¹ X'y)² / (s's - b (X'X)⁻¹ b')

Each step adds one column to X, and so one to B.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..engine.reader import read_codes
from ..store import Store

_BLOCK_VALUES = 1 << 22  # that a thread imputes at once
_BLOCK_MARKERS = 50_000  # in a product whose result would otherwise be too large


def imputed(store: Store, indices: np.ndarray) -> np.ndarray:
    """The markers with some rising indices, as float64 markers x samples. A missing call is its marker's mean."""
    return store.coding.impute(read_codes(store, indices))


class DenseForward:
    """The genotypes as markers x samples, already imputed and in place, so that only the selection is timed."""

    def __init__(self, store: Store, on_gpu: bool, threads: int) -> None:
        self._xp: Any = np  # NumPy or CuPy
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
        """Each residual's largest gain over the markers, and the seconds taken.

        `basis` is an orthonormal design Q, as samples x terms. `residuals` is residuals x samples, and each row r is
        orthogonal to Q, so the gain is (s'r)² / (s's - |Q's|²).
        """
        xp = self._xp
        basis = xp.asarray(basis, np.float32)
        residual_columns = xp.asarray(residuals.T, np.float32)
        began = time.perf_counter()
        best_by_block = []
        for start in range(0, len(self._genotypes), _BLOCK_MARKERS):
            markers = self._genotypes[start : start + _BLOCK_MARKERS]
            unexplained = self._sums_of_squares(markers) - ((markers @ basis) ** 2).sum(axis=1)
            denominators = xp.where(unexplained > 1, unexplained, np.inf)
            best_by_block.append(((markers @ residual_columns) ** 2 / denominators[:, None]).max(axis=0))
        best = np.array(xp.stack(best_by_block).max(axis=0).tolist())
        return best, time.perf_counter() - began

    def _sums_of_squares(self, markers: Any) -> Any:
        if self._xp is np:
            return np.vecdot(markers, markers)
        starts = range(0, len(markers), _BLOCK_MARKERS)
        return self._xp.concatenate([(markers[start : start + _BLOCK_MARKERS] ** 2).sum(axis=1) for start in starts])

    def select(self, design: np.ndarray, trait: np.ndarray, selected: Sequence[int]) -> tuple[list[int], float]:
        """The baseline's choice at each step, and the seconds taken.

        Whatever it chooses, each step then enters plm's marker from `selected`, so that the two stay comparable.
        """
        xp = self._xp
        markers = self._genotypes
        x = xp.asarray(design, np.float32)
        y = xp.asarray(trait, np.float32)
        began = time.perf_counter()
        with_design = xp.empty((len(markers), x.shape[1] + len(selected)), np.float32)  # B, with room to grow
        with_design[:, : x.shape[1]] = markers @ x
        squares = self._sums_of_squares(markers)
        with_trait = markers @ y
        choices = []
        for step, entering in enumerate(selected):
            n_terms = x.shape[1]
            b = with_design[:, :n_terms]
            coefficients = b @ xp.linalg.inv(x.T @ x)
            unexplained = squares - (coefficients * b).sum(axis=1)
            with_residual = with_trait - coefficients @ (x.T @ y)
            # Under a sum of squares of 1, float32 cannot tell a marker from one that is in the model.
            gains = xp.where(unexplained > 1, with_residual * with_residual / xp.maximum(unexplained, 1), 0)
            choices.append(int(gains.argmax()))
            if step + 1 < len(selected):
                with_design[:, n_terms] = markers @ markers[entering]
                x = xp.concatenate([x, markers[entering][:, None]], axis=1)
        return choices, time.perf_counter() - began
