"""The products of markers' columns with weights and with each other, from the sums Σ w x and Σ w x² of packed rows.

With X a marker's k columns, in dosages, `products` gives X'w and `squares` gives X'X. The marker is centred first,
which changes no test. The back end takes the sums, and the host gets them block by block.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ..backends.base import Array, Weights
from ..stats.marker_terms import Dominance, LevelSlopes, MarkerTerms, homozygotes
from .reader import spans
from .stretches import each_stretch
from .sweep import Member

if TYPE_CHECKING:
    from scipy import sparse

_UNPACKED_VALUES = 1 << 17  # on a CPU, where they stay in the cache


class TermSums(ABC):
    """For one member, whose first pass must have been made before they are used."""

    width: int  # k
    n_at_once: int  # rows of weights that one pass may take
    sum_to_zero: bool  # whether each column does
    sizes: np.ndarray  # (k, markers): the squares, not centred, to which each column's rounding errors are proportional

    def __init__(self, member: Member) -> None:
        self._member = member
        self._markers = member.markers
        self._backend = member.markers.backend
        self._coding = member.markers.coding

    @abstractmethod
    def squares(self) -> np.ndarray:
        """X'X as k x k x markers. It sets the `sizes`, and must come before any `products`."""

    @abstractmethod
    def products(self, weights: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """One pass. For weights (rows x samples), each block's positions, and its X'w as rows x k x markers."""

    def _blocks(self, n_columns: int) -> Iterator[tuple[slice, Array]]:
        return self._markers.blocks(self._markers.plan.scratch_values // max(n_columns, 3))

    def _weights(self, columns: np.ndarray, squared: bool = False) -> Weights:
        return self._backend.weights(self._member.over_all_samples(columns), self._coding, squared=squared)

    def _sums(self, block: slice, rows: Array, weights: Weights, fills: Array) -> np.ndarray:
        """`fills` stand in for the missing calls."""
        means = fills[block.start :] if self._member.has_missing else None
        return self._backend.to_host(self._backend.sums(rows, self._coding, weights, means))


class DominanceSums(TermSums):
    """For the code x, the two columns are sums of x and x², less their means.

    A missing call counts as the mean of each. So in Σ w x², the root of the mean square stands in for it.
    """

    width = 2
    sum_to_zero = True

    def __init__(self, member: Member) -> None:
        super().__init__(member)
        coding = self._coding
        low, high = homozygotes(coding)
        unit = 4 * coding.scale / (high - low) ** 2
        self._of_powers = np.array([[coding.scale, 0], [unit * (low + high - 2 * coding.low), -unit * coding.scale]])
        self._root_mean_squares: Array = None
        self.n_at_once = member.width

    def squares(self) -> np.ndarray:
        n_markers = len(self._markers)
        squares = np.empty((2, 2, n_markers))
        root_mean_squares = np.empty(n_markers)
        self.sizes = np.empty((2, n_markers))

        def fill(block: slice, power_sums: list[np.ndarray], part: slice) -> None:
            sums = self._with_higher_powers([of_power[part] for of_power in power_sums])
            means = sums[1:3] / np.maximum(sums[0], 1)
            root_mean_squares[block][part] = np.sqrt(means[1])
            self.sizes[:, block][:, part] = self._of_powers[:, :1] ** 2 * sums[2]
            of_powers = sums[np.array([[2, 3], [3, 4]])] - sums[1:3, None] * means
            squares[..., block][..., part] = np.einsum("ij,kl,jlm->ikm", self._of_powers, self._of_powers, of_powers)

        for block, rows in self._blocks(n_columns=3):
            each_stretch(self._backend, partial(fill, block, self._power_sums(rows)), len(rows))
        self._root_mean_squares = self._backend.to_backend(root_mean_squares)
        return squares

    def products(self, weights: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        centred = weights - weights.mean(axis=1, keepdims=True)  # which does as much as centring the marker
        of_codes = self._weights(centred)
        of_squares = self._weights(centred, squared=True)
        for block, rows in self._blocks(2 * len(weights)):
            sums = np.empty((len(weights), 2, len(rows)))
            sums[:, 0] = self._sums(block, rows, of_codes, self._member.state.mean)
            sums[:, 1] = self._sums(block, rows, of_squares, self._root_mean_squares)
            each_stretch(self._backend, partial(self._to_columns, sums), len(rows))
            yield block, sums

    def _to_columns(self, sums: np.ndarray, part: slice) -> None:
        sums[..., part] = self._of_powers @ sums[..., part]

    def _power_sums(self, rows: Array) -> list[np.ndarray]:
        """Σ x^j over each marker's calls, for j from 0 to 2 or, of dosages, to 4."""
        moments = self._backend.to_host(self._backend.moments(rows, self._coding, self._member.counting))
        return [*moments] if self._coding.bits == 2 else [*moments, *self._higher_sums(rows)]

    def _with_higher_powers(self, sums: list[np.ndarray]) -> np.ndarray:
        """All five. Three classes are counted by the first three."""
        if self._coding.bits == 2:
            _, total, squares = sums
            n_twos = (squares - total) // 2
            sums = [*sums, total + 6 * n_twos, total + 14 * n_twos]
        return np.array(sums, np.float64)

    def _higher_sums(self, rows: Array) -> np.ndarray:
        """Σ x³ and Σ x⁴ of dosages, which no pass gives."""
        backend = self._backend
        samples = backend.to_backend(self._member.samples.astype(np.int32))
        n_values = self._markers.plan.scratch_values // 2 if backend.device else _UNPACKED_VALUES
        sums = np.empty((2, len(rows)))
        for start, stop in spans(0, len(rows), n_values // len(samples)):
            ones = backend.to_backend(np.ones(stop - start))
            codes = backend.unpacked(rows[start:stop], self._coding, samples, backend.zeros(stop - start), ones)
            squares = backend.empty(*codes.shape)
            backend.copy(codes, squares)
            backend.multiply(squares, codes)
            sums[0, start:stop] = backend.to_host(backend.paired_products(squares, codes))
            sums[1, start:stop] = backend.to_host(backend.paired_products(squares, squares))
        return sums


class LevelSums(TermSums):
    """A row of weights becomes one for each level, which is 0 outside that level."""

    sum_to_zero = False

    def __init__(self, member: Member, terms: LevelSlopes) -> None:
        super().__init__(member)
        self.width = len(terms.names)
        self.n_at_once = max(member.width // self.width, 1)
        self._indicators = terms.indicators.astype(np.float64)

    def squares(self) -> np.ndarray:
        squares = np.zeros((self.width, self.width, len(self._markers)))
        levels = np.arange(self.width)
        squares[levels, levels], self.sizes = self._weighted_squares(self._indicators)
        return squares

    def squares_within_lines(self, precision: "sparse.csr_array") -> np.ndarray:
        """In place of `squares`, X'DX for a matrix D that joins only samples that have one genotype, as a line's do."""
        squares = np.empty((self.width, self.width, len(self._markers)))
        self.sizes = np.empty(squares.shape[1:])
        weights = self._indicators @ precision
        for level, indicator in enumerate(self._indicators):
            with_earlier, sizes = self._weighted_squares(weights[: level + 1] * indicator)
            squares[level, : level + 1] = squares[: level + 1, level] = with_earlier
            self.sizes[level] = sizes[level]
        return squares

    def products(self, weights: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        columns = (weights[:, None] * self._indicators).reshape(-1, weights.shape[1]) * self._coding.scale
        is_needed = columns.any(axis=1)  # a level's own indicator has a single such column
        prepared = self._weights(columns[is_needed])
        totals = columns.sum(axis=1)
        for block, rows in self._blocks(len(columns)):
            sums = np.outer(-totals, self._means[block])
            sums[is_needed] += self._sums(block, rows, prepared, self._member.state.mean)
            yield block, sums.reshape(len(weights), self.width, -1)

    @cached_property
    def _means(self) -> np.ndarray:
        return self._backend.to_host(self._member.state.mean)

    def _weighted_squares(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One pass for Σ w (x - mean)², and for Σ w (x² + mean²). Both are rows x markers."""
        weights = weights * self._coding.scale**2
        of_codes = self._weights(weights)
        of_squares = self._weights(weights, squared=True)
        sizes = np.outer(weights.sum(axis=1), self._means**2)
        centred = np.empty(sizes.shape)
        fills = self._member.state.mean
        for block, rows in self._blocks(len(weights)):
            sizes[:, block] += self._sums(block, rows, of_squares, fills)
            centred[:, block] = sizes[:, block] - 2 * self._means[block] * self._sums(block, rows, of_codes, fills)
        return centred, sizes


def sums_of(terms: MarkerTerms, member: Member) -> TermSums:
    if isinstance(terms, Dominance):
        return DominanceSums(member)
    assert isinstance(terms, LevelSlopes)
    return LevelSums(member, terms)
