"""A relationship matrix K that is known only by its products, and its approximation by its leading eigenvectors."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from .algebra import Algebra, Array
from .krylov import Lanczos, Resolvent

T = TypeVar("T")
SUBSPACE, BOUND, TRACE, SQUARES, COMPONENTS = range(5)  # streams of random numbers
_MOST_VECTORS = 256
_LEAST_VECTORS = 32
_VECTOR_VALUES = 1 << 26  # in all of them, unless they would be fewer than that
_N_ITERATIONS = 2
_NEGLIGIBLE = 1e-12  # of the largest eigenvalue of a Gram matrix
# By Kuczyński and Woźniakowski's bound, these leave the largest eigenvalue too low with a chance under 1e-8.
_BOUND_STARTS = 4
_BOUND_STEPS = 21
_BOUND_SHARE = 0.9


class Products(Protocol):
    """K among n samples. Its rows sum to zero. The ranks share it, and the root alone iterates on it."""

    algebra: Algebra
    n: int
    width: int  # how many rows should share a product

    def led(self, work: Callable[[], T]) -> T:
        """Collective. The root does the work, while the other ranks serve its products. All get the result."""

    def times(self, rows: Array, is_rough: bool = False) -> Array:
        """On the root, within `led`: rows @ K, as a new array. The rows must sum to zero.

        A rough product is quicker, and has about six digits.
        """

    def centred_markers(self, indices: np.ndarray) -> Array:
        """The codes of any of the store's markers less their means, as rows. A missing call gives 0."""

    def centre(self, rows: Array) -> None:
        """Subtract each row's mean, in place."""


def random_signs(stream: int, numbers: range, n: int) -> np.ndarray:
    """A row of n values, each -1 or 1, for each of some numbers. They are the same in every run."""
    random_bytes = b"".join(np.random.default_rng([stream, number]).bytes(-(-n // 8)) for number in numbers)
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8).reshape(len(numbers), -1), axis=1, count=n)
    return (2 * bits.view(np.int8) - 1).astype(np.float64)


def n_leading(n: int) -> int:
    """How many eigenvectors are taken for n samples."""
    affordable = max(_VECTOR_VALUES // n // 8 * 8, _LEAST_VECTORS)
    return min(_MOST_VECTORS, affordable, -(-n // 4))


class Leading(NamedTuple):
    """K = U' diag(values) U + R. The rest R has no negative eigenvalue, and none above `rest`."""

    values: np.ndarray  # (k,)
    vectors: Array  # U, (k, n), with orthonormal rows, in the back end's memory
    rest: float

    @classmethod
    def of(cls, kinship: Products) -> "Leading":
        """Nyström's approximation, K S'(S K S')⁻¹S K, on a subspace S that products have turned towards the leaders."""
        algebra = kinship.algebra
        images = algebra.to_backend(random_signs(SUBSPACE, range(n_leading(kinship.n)), kinship.n))
        kinship.centre(images)
        images = kinship.times(images)
        for _ in range(_N_ITERATIONS):
            _, subspace = _orthonormal(algebra, images, images, images)
            del images  # each of these is as large as the result
            images = kinship.times(subspace)
        _, factor = _orthonormal(algebra, subspace, images, images)
        del subspace, images
        values, vectors = _orthonormal(algebra, factor, factor, factor)
        del factor
        return cls(values, vectors, eigenvalue_bound(rest_resolvents(kinship, values, vectors)))

    def mapped(self, algebra: Algebra, transform: Callable[[Array], Array], most_stretch: float) -> "Leading":
        """That of S K S', where `transform` gives S x for rows x, and |S x|² is at most `most_stretch` times |x|²."""
        factor = algebra.zeros(*self.vectors.shape)
        algebra.blend(factor, 0.0, self.vectors, np.sqrt(self.values))
        factor = transform(factor)
        return Leading(*_orthonormal(algebra, factor, factor, factor), self.rest * most_stretch)

    def stretch(self, algebra: Algebra, rows: Array, factors: np.ndarray) -> None:
        """Multiply the rows' part along each vector by its factor, in place."""
        coordinates = algebra.to_host(algebra.products(rows, self.vectors))
        algebra.subtract(rows, algebra.to_backend(coordinates * (1 - factors)), self.vectors)


def _orthonormal(algebra: Algebra, left: Array, right: Array, rows: Array) -> tuple[np.ndarray, Array]:
    """With left @ right' = E diag(values) E': the values that are not negligible, and diag(values)^(-1/2) E' rows."""
    values, rotation = np.linalg.eigh(algebra.to_host(algebra.products(left, right)))
    is_kept = values > _NEGLIGIBLE * values.max(initial=0)
    factors = (rotation[:, is_kept] / np.sqrt(values[is_kept])).T
    combined = algebra.zeros(len(factors), rows.shape[1])
    algebra.subtract(combined, algebra.to_backend(np.ascontiguousarray(-factors)), rows)
    return values[is_kept], combined


def _rest_times(kinship: Products, values: np.ndarray, vectors: Array, rows: Array) -> Array:
    algebra = kinship.algebra
    product = kinship.times(rows)
    coordinates = algebra.to_host(algebra.products(rows, vectors))
    algebra.subtract(product, algebra.to_backend(coordinates * values), vectors)
    return product


def rest_resolvents(kinship: Products, values: np.ndarray, vectors: Array) -> list[Resolvent]:
    """Of a few probes, for the rest R that some leading values and vectors leave of K."""
    starts = kinship.algebra.to_backend(random_signs(BOUND, range(_BOUND_STARTS), kinship.n))
    run = Lanczos(partial(_rest_times, kinship, values, vectors), kinship.algebra, starts, kinship.centre)
    for _ in range(_BOUND_STEPS):
        run.step()
    return run.resolvents()


def eigenvalue_bound(resolvents: list[Resolvent]) -> float:
    """From those, a number that no eigenvalue of R exceeds."""
    return max(float(resolvent.nodes.max()) for resolvent in resolvents) / _BOUND_SHARE
