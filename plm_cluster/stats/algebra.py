"""The float64 arithmetic on dense rows that refits need, in NumPy. A GPU's back end gives the same on its own arrays.

Rows have the shape (rows, n), for n samples, and are contiguous.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import cumulants

Array = Any  # NumPy's or CuPy's
MOST_LOG_ODDS = 200.0  # a chance is held at this, so that products of a few cannot underflow
_CACHED_VALUES = 1 << 14  # of rows that go through many operations together


class Groups:
    """A split of the samples into groups, which are numbered from 0. No group is empty."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.numbers = numbers  # of each sample's group
        self.sizes = np.bincount(numbers)
        self.roots = np.sqrt(self.sizes)
        self.starts = self.sizes.cumsum() - self.sizes  # in the samples' `order`
        self.are_sorted = bool((np.diff(numbers) >= 0).all())
        self.order = np.arange(len(numbers)) if self.are_sorted else np.argsort(numbers, kind="stable")

    def __len__(self) -> int:
        return len(self.sizes)


class Rounding(NamedTuple):
    """What rounding has done to some rows. Each array has an entry for each row."""

    changes: Array  # the length of the rounded row less the true one
    totals: Array  # the sum of the rounded row


class Inverse(Protocol):
    """The inverse of a symmetric matrix V. The rows and the results are on the host."""

    def times(self, rows: np.ndarray) -> np.ndarray:
        """rows @ V⁻¹."""

    def forms(self, rows: np.ndarray) -> np.ndarray:
        """x'V⁻¹x for each row x."""

    def diagonal(self) -> np.ndarray:
        """That of V⁻¹."""


class Algebra:
    def to_backend(self, array: np.ndarray) -> Array:
        """A NumPy array in the back end's memory. On the CPU it is the same array, and not a copy."""
        return array

    def to_host(self, array: Array) -> np.ndarray:
        """An array as a NumPy array. On the CPU it is the same array."""
        return array

    def empty(self, *shape: int, dtype: Any = np.float64) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape)

    def clear(self, array: Array) -> None:
        array[:] = 0

    def copy(self, source: Array, out: Array) -> None:
        """Fill `out` from an array of the same shape, which may be NumPy's on any back end."""
        out[:] = source

    def take(self, array: Array, positions: Array) -> Array:
        """array[positions], for padded rows, rows of float64, or running numbers. The positions are int64."""
        return array[positions]

    def products(self, left: Array, right: Array) -> Array:
        """left @ right', of shape (left's rows, right's rows)."""
        return np.dot(left, right.T)

    def grams(self, rows: Array, width: int) -> Array:
        """The products of the rows within each run of `width`, of shape (runs, width, width)."""
        if width == 1:
            return np.vecdot(rows, rows)[:, None, None]
        runs = rows.reshape(-1, width, rows.shape[1])
        return runs @ runs.mT

    def multiply_pairs(self, rows: Array) -> None:
        """In each run of three rows, the third becomes the product of the first two, less its mean."""
        products = np.multiply(rows[::3], rows[1::3], out=rows[2::3])
        products -= products.mean(axis=1, keepdims=True)

    def subtract(self, rows: Array, factors: Array, vectors: Array) -> None:
        """rows -= factors @ vectors."""
        rows -= np.dot(factors, vectors)

    def matrix_product(self, left: Array, right: Array, turns_left: bool = False, turns_right: bool = False) -> Array:
        """left @ right, with each transposed first if it is turned. It is for large matrices, such as eigenvectors."""
        return (left.T if turns_left else left) @ (right.T if turns_right else right)

    def eigenvectors(self, matrix: Array) -> tuple[np.ndarray, Array]:
        """The eigenvalues of a symmetric matrix, rising and on the host, and its eigenvectors as rows.

        Only the matrix's lower half is read.
        """
        values, columns = np.linalg.eigh(matrix)
        return values, np.ascontiguousarray(columns.T)

    def leading_eigenvectors(self, matrix: Array, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The last few of those, all on the host. The matrix must be whole, and may be overwritten."""
        from scipy import linalg  # which is slow to import

        leading = max(len(matrix) - most, 0), len(matrix) - 1
        values, columns = linalg.eigh(matrix.T, subset_by_index=leading, overwrite_a=True)
        return values, columns.T

    def banded(self, matrix: Array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a symmetric matrix Q B Q', with Q orthogonal: the band matrix B, and rows @ Q. All are on the host.

        Row k of the band holds the k-th diagonal of B below its main one. With eigenvectors for Q, there is one row.
        """
        values, vectors = self.eigenvectors(matrix)
        return values[None], self.to_host(self.matrix_product(self.to_backend(rows), vectors, turns_right=True))

    def inverse_with_identity(self, matrix: Array) -> tuple[Array, float]:
        """(I + matrix)⁻¹ and ln |I + matrix|, for a symmetric matrix with eigenvalues above -1. It is overwritten."""
        from scipy.linalg import lapack  # which is slow to import

        matrix.flat[:: len(matrix) + 1] += 1
        factor, _ = lapack.dpotrf(matrix.T, overwrite_a=True)  # it clears the other half
        log_volume = 2 * float(np.log(factor.diagonal()).sum())
        half, _ = lapack.dpotri(factor, overwrite_c=True)
        inverse = np.add(half, half.T, order="C")
        inverse.flat[:: len(matrix) + 1] /= 2
        return inverse, log_volume

    def inverse(self, matrix: Array, ratio: float) -> Inverse:
        """That of I + ratio matrix. The matrix is left as it is."""
        return _WholeInverse(self, matrix, ratio)

    def diagonal(self, matrix: Array) -> Array:
        return matrix.diagonal()

    def trace(self, matrix: Array) -> float:
        return float(self.to_host(self.diagonal(matrix)).sum())

    def multiply(self, rows: Array, factors: Array) -> None:
        """rows *= factors, which are one row, or as many as the `rows`, or those themselves."""
        rows *= factors

    def paired_products(self, left: Array, right: Array) -> Array:
        """The product of each row of `left` with the same row of `right`, of shape (rows,)."""
        return np.vecdot(left, right)

    def blend(self, rows: Array, keeps: np.ndarray | float, others: Array, takes: np.ndarray | float) -> None:
        """rows = keeps * rows + takes * others. A factor is on the host: one number, or one for each row."""
        taken = np.reshape(takes, (-1, 1)) * others
        rows *= np.reshape(keeps, (-1, 1))
        rows += taken

    def at_samples(self, rows: Array, samples: Array) -> Array:
        """rows[:, samples], for samples in int32."""
        return rows.take(samples, axis=1)

    def held_groups(self, groups: Groups) -> Any:
        """The groups in the form that the next two methods take."""
        return groups

    def take_out_groups(self, rows: Array, groups: Any) -> Array:
        """Subtract the groups' means. Return each mean times the root of its group's size, of shape (rows, groups)."""
        by_group = rows if groups.are_sorted else rows[:, groups.order]
        means = np.add.reduceat(by_group, groups.starts, axis=1) / groups.sizes
        if len(groups) == 1:
            rows -= means
        else:
            rows -= means.take(groups.numbers, axis=1, mode="clip")
        return means * groups.roots

    def indicators(self, groups: Any, start: int, stop: int) -> Array:
        """A row for each of the groups `start..stop`, with 1 for its samples and 0 for the others."""
        return (groups.numbers == np.arange(start, stop)[:, None]).astype(np.float64)

    def shorten(self, rows: Array, bits: int) -> Rounding:
        """Round each row to whole multiples of a power of two, with fewer than 2^bits of those in any value."""
        _, exponents = np.frexp(np.abs(rows).max(axis=1, keepdims=True))
        units = np.ldexp(1.0, exponents - bits)
        most = (1 << bits) - 1
        rounded = np.rint(rows / units).clip(-most, most) * units
        changes = np.linalg.norm(rounded - rows, axis=1)
        rows[:] = rounded
        return Rounding(changes, totals=rounded.sum(axis=1))

    def logistic_residuals(self, log_odds: Array, status: Array, weights: Array) -> Array:
        """Rows of log odds become y - μ, and `weights` become μ (1 - μ). Return each row's deviance.

        `status` is one row of 0 and 1. All come from the odds against a sample's own status, which keeps their digits.
        """
        signs = 2 * status - 1
        odds = np.multiply(log_odds, -signs, out=log_odds)
        odds.clip(-MOST_LOG_ODDS, MOST_LOG_ODDS, out=odds)
        np.exp(odds, out=odds)
        totals = np.add(odds, 1, out=weights)
        deviances = 2 * np.log(totals).sum(axis=1)
        of_other_status = np.divide(odds, totals, out=odds)
        np.divide(of_other_status, totals, out=weights)
        of_other_status *= signs
        return deviances

    def side_by_side(self, pieces: Sequence[Array]) -> Array:
        """Arrays of the shape (rows, columns), or (rows,) for one column, as one array."""
        return np.column_stack(pieces)

    def sweep(self, packed: Array, size: int, n_pivots: int) -> Array:
        """Each row is the lower half of a small symmetric matrix, row after row. Return each ln |A|.

        With A the first `n_pivots` rows and columns, [[A, B'], [B, C]] becomes [[-A⁻¹, A⁻¹B'], [B A⁻¹, C - B A⁻¹B']].
        """
        lower, upper = np.tril_indices(size)
        matrices = np.empty((len(packed), size, size))
        matrices[:, lower, upper] = packed
        matrices[:, upper, lower] = packed
        pivots = matrices[:, :n_pivots, :n_pivots]
        border = matrices[:, n_pivots:, :n_pivots]
        log_volumes = np.linalg.slogdet(pivots).logabsdet
        inverses = np.linalg.inv(pivots)
        solved = (inverses @ border.mT).mT
        matrices[:, n_pivots:, n_pivots:] -= solved @ border.mT
        border[:] = solved
        pivots[:] = -inverses
        packed[:] = matrices[:, lower, upper]
        return log_volumes

    def add_by_bin(self, rows: Array, bins: Array, values: Array) -> None:
        """Add to each entry of a row the value of its bin. `bins` is uint8, and `values` is rows x bins."""
        rows += np.take_along_axis(values, bins, axis=1)

    def sums_by_cell(self, rows: Array, bins: Array, factors: Array) -> Array:
        """Rows x factors x 9: each row times each row of `factors`, summed over the entries of each cell.

        An entry's cell is the last decimal digit of its bin, and one with a 9 is in none.
        """
        is_in_cell = bins[..., None] % 10 == np.arange(9)
        return factors @ (rows[..., None] * is_in_cell)

    def tabled_cumulants(self, rows: Array, tests: Array, tilts: Array, pieces: Array, knee: float) -> Array:
        """K(t) = Σ k(t z_i) with its first two derivatives, of shape (tests, 3), for the k of a `CumulantTable`.

        Each test has a row z, whose number is in `tests` (int32), and a tilt t.
        """
        table = cumulants.CumulantTable(pieces, knee)
        return _summed_cumulants(rows, tests, tilts, lambda u, _: cumulants.of_table(u, table))

    def status_cumulants(self, rows: Array, tests: Array, tilts: Array, mu: Array) -> Array:
        """Likewise for the k of `cumulants.of_status`. `mu` has one row, or one for each of the `rows`."""
        return _summed_cumulants(rows, tests, tilts, lambda u, some: cumulants.of_status(u, mu[some % len(mu)]))


class _WholeInverse(Inverse):
    def __init__(self, algebra: Algebra, matrix: Array, ratio: float) -> None:
        self._algebra = algebra
        scaled = copy_of(algebra, matrix)
        algebra.multiply(scaled, algebra.to_backend(np.full((1, len(matrix)), ratio)))
        self._matrix, _ = algebra.inverse_with_identity(scaled)

    def times(self, rows: np.ndarray) -> np.ndarray:
        return times(self._algebra, rows, self._matrix)

    def forms(self, rows: np.ndarray) -> np.ndarray:
        return np.vecdot(self.times(rows), rows)

    def diagonal(self) -> np.ndarray:
        return self._algebra.to_host(self._algebra.diagonal(self._matrix))


def _summed_cumulants(
    rows: np.ndarray,
    tests: np.ndarray,
    tilts: np.ndarray,
    of_terms: Callable[[np.ndarray, np.ndarray], cumulants.Cumulants],
) -> np.ndarray:
    """`of_terms` gets the terms' tilts, and the numbers of their rows."""
    out = np.empty((len(tests), 3))
    n_at_once = _CACHED_VALUES // rows.shape[1] + 1
    for start in range(0, len(tests), n_at_once):
        part = slice(start, start + n_at_once)
        z = rows[tests[part]]
        k, slope, curvature = of_terms(tilts[part, None] * z, tests[part])
        out[part] = np.column_stack([k.sum(axis=1), np.vecdot(z, slope), np.vecdot(z * z, curvature)])
    return out


NUMPY = Algebra()


def copy_of(algebra: Algebra, rows: Array) -> Array:
    copied = algebra.empty(*rows.shape)
    algebra.copy(rows, copied)
    return copied


def times(algebra: Algebra, rows: np.ndarray, matrix: Array) -> np.ndarray:
    """rows @ matrix, for rows on the host."""
    return algebra.to_host(algebra.matrix_product(algebra.to_backend(np.ascontiguousarray(rows)), matrix))


def moved(array: Array, source: Algebra, target: Algebra) -> Array:
    """An array of one back end in the memory of another. It is copied only if it must be."""
    return array if source is target else target.to_backend(source.to_host(array))
