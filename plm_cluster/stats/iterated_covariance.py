"""The covariance V = I + ratio K of a mixed model, where K is known only by its products.

The leading eigenvectors of K give a matrix M near V, whose root N = M^(-1/2) is cheap. Then N V N = I + B, where the
eigenvalues of B lie between 0 and ratio times the largest one that those vectors leave. Iterations on B end soon, and

    W = (I + B)^(-1/2) N    whitens:    W V W' = I,    and so    W'W = V⁻¹.

They are taken as W = N (V M⁻¹)^(-1/2) and W' = (M⁻¹V)^(-1/2) N, whose steps each meet the eigenvectors only once.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .algebra import NUMPY, Algebra, Array, copy_of
from .krylov import ConjugateGradients, Times, inverse_root
from .leading import Leading, Products

_TOLERANCE = 1e-9  # the relative error of a whitened row
_FORM_TOLERANCE = 4e-7  # and the bound on that of x'V⁻¹x, which is commonly tens of times too high
_ROUGHNESS = 1e-3  # the share allowed for the error that rough products leave in x'V⁻¹x, which is about 1e-6


class IteratedCovariance:
    """Its methods are collective, and take the root's rows, unless they say otherwise. A row must sum to zero.

    `leading` is called on the root alone, which holds those vectors.
    """

    def __init__(self, kinship: Products, leading: Callable[[], Leading], ratio: float) -> None:
        self.kinship = kinship
        self.ratio = ratio
        self._leading = leading
        self._last_row = np.empty(0)  # that `as_weights` was given
        self._last_weights = np.empty(0)

    def whitened(self, rows: Array, source: Algebra = NUMPY) -> Array:
        """W x for each row x, in the memory of `source`, as the rows are."""
        return source.to_backend(self._by_batch(source.to_host(rows), self._whitened))

    def as_weights(self, rows: np.ndarray, tolerance: float = _TOLERANCE) -> np.ndarray:
        """W'r, for each row r. Its product with a raw column is that of r with the whitened column.

        The last row's are kept, since a fit's residual is weighted for the markers' sums, and again for their p.
        """
        if self.kinship.led(lambda: np.array_equal(rows, self._last_row)):
            return self._last_weights.copy()
        weights = self._by_batch(rows, partial(self._weights, tolerance=tolerance))
        if tolerance == _TOLERANCE and rows.ndim == 2 and len(rows):
            self._last_row = rows[-1].copy()
            self._last_weights = weights[-1].copy()
        return weights

    def times(self, rows: np.ndarray) -> np.ndarray:
        """V x, for each row x. Of the weights of whitened rows, that gives the rows as they were before."""
        return self._by_batch(rows, self._covariance_times)

    def unwhitened(self, rows: np.ndarray) -> np.ndarray:
        return self.times(self.as_weights(rows))

    def solved(self, rows: Array, tolerance: float) -> Array:
        """On the root, within `led`: V⁻¹x for each of a batch of rows, which are in the kinship's memory."""
        run = ConjugateGradients(self._nearly_solved, self.kinship.algebra, rows)
        while (is_open := run.gaps > tolerance**2 * run.forms).any():
            run.step(self._covariance_times, is_open)
        return run.solutions

    def forms(self, rows: Array, still_wanted: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """On the root, within `led`: x'V⁻¹x for each of a batch of rows, which are in the kinship's memory.

        Conjugate gradients take their steps with rough products, and an exact product then judges the solutions.
        Before each step, `still_wanted` is shown a lower and an upper bound for every row. A row that it does not flag
        is given up, and gets NaN.
        """
        rough_times = partial(self._covariance_times, is_rough=True)
        run = ConjugateGradients(self._nearly_solved, self.kinship.algebra, rows)
        is_wanted = np.ones(len(rows), bool)
        is_judged = True
        while True:
            is_wanted &= still_wanted(run.forms * (1 - _ROUGHNESS), (run.forms + run.gaps) * (1 + _ROUGHNESS))
            is_open = is_wanted & ~(run.gaps <= _FORM_TOLERANCE * run.forms)
            if is_open.any():
                run.step(rough_times, is_open)
                is_judged = False
            elif is_wanted.any() and not is_judged:
                run.restart(self._covariance_times, is_wanted)
                is_judged = True
            else:
                return np.where(is_wanted, run.forms, np.nan)

    def _by_batch(self, rows: np.ndarray, work: Callable[[Array], Array]) -> np.ndarray:
        """`work` may overwrite the rows that it is given."""
        kinship = self.kinship
        algebra = kinship.algebra

        def on_root(batch: np.ndarray) -> np.ndarray:
            held = algebra.to_backend(np.array(batch, order="C"))
            kinship.centre(held)
            return algebra.to_host(work(held))

        flat = rows.reshape(-1, kinship.n)
        result = np.empty(flat.shape)
        for start in range(0, len(flat), kinship.width):
            batch = slice(start, start + kinship.width)
            result[batch] = kinship.led(partial(on_root, flat[batch]))
        return result.reshape(rows.shape)

    def _whitened(self, rows: Array) -> Array:
        def times(some: Array) -> Array:
            return self._covariance_times(self._nearly_solved(some))

        return self._preconditioned(self._inverse_root(times, rows, _TOLERANCE, metric=self._nearly_solved))

    def _weights(self, rows: Array, tolerance: float) -> Array:
        def times(some: Array) -> Array:
            return self._preconditioned(self._covariance_times(some), power=-1)

        def metric(some: Array) -> Array:
            return self._preconditioned(copy_of(self.kinship.algebra, some), power=1)

        return self._inverse_root(times, self._preconditioned(rows), tolerance, metric)

    def _inverse_root(self, times: Times, rows: Array, tolerance: float, metric: Times) -> Array:
        largest = self.ratio * self._leading().rest
        return inverse_root(times, self.kinship.algebra, rows, largest, tolerance, metric)

    def _preconditioned(self, rows: Array, power: float = -0.5) -> Array:
        """N x, or another power of M, in place."""
        leading = self._leading()
        leading.stretch(self.kinship.algebra, rows, (1 + self.ratio * leading.values) ** power)
        return rows

    def _nearly_solved(self, rows: Array) -> Array:
        """M⁻¹x."""
        return self._preconditioned(copy_of(self.kinship.algebra, rows), power=-1)

    def _covariance_times(self, rows: Array, is_rough: bool = False) -> Array:
        product = self.kinship.times(rows, is_rough)
        self.kinship.algebra.blend(product, self.ratio, rows, 1.0)
        return product
