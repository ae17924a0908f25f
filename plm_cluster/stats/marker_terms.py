"""The columns that a marker adds to a model, where they are more than its dosage. There are n samples and k columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..genotypes import CALLS, Coding
from .algebra import Algebra, Array, copy_of

SLOPE = "slope "  # with a level, the name of a column that has the markers' slopes in it
SLOPE_SE = "slope_se "


class HeldMarkers(NamedTuple):
    """Some markers in a back end's memory, as arrays of the shape (markers, n). A missing call is 0 in all of them."""

    algebra: Algebra
    coding: Coding
    dosages: Array  # centred
    means: np.ndarray  # (markers,), on the host
    genotypes: list[Array]  # the indicator of each of the three. A dosage is in the nearest.

    @classmethod
    def of_codes(cls, algebra: Algebra, codes: np.ndarray, coding: Coding) -> Self:
        dosages = coding.impute(codes)
        means = dosages.mean(axis=1)
        dosages -= means[:, None]
        calls = nearest_calls(codes, coding)
        genotypes = [algebra.to_backend((calls == genotype).astype(np.float64, order="C")) for genotype in range(3)]
        return cls(algebra, coding, algebra.to_backend(dosages), means, genotypes)

    def cell_sums(self, columns: Sequence[Array]) -> np.ndarray:
        """Columns x markers x 3 x 3: their sums over the cells of a pair whose second marker has one class."""
        algebra = self.algebra
        sums = [algebra.paired_products(genotype, column) for column in columns for genotype in self.genotypes]
        cells = np.zeros((len(columns), len(self.means), 3, 3))
        cells[..., 0] = algebra.to_host(algebra.side_by_side(sums)).reshape(-1, len(columns), 3).swapaxes(0, 1)
        return cells


def nearest_calls(codes: np.ndarray, coding: Coding) -> np.ndarray:
    """Any codes as those of calls."""
    if coding.bits == 2:
        return codes
    return np.where(codes == coding.missing, CALLS.missing, np.rint(codes * (2 / coding.top))).astype(np.uint8)


class MarkerTerms(ABC):
    """A marker's k columns, one sum of which is its dosage. If that is given, the test is of the rest."""

    names: list[str]  # of the k coefficients
    dosage: np.ndarray  # (k,): the weights of that sum
    tests_all = False
    holds_variance = False  # whether what the given dosage explains stays in the test's error

    @property
    def given(self) -> np.ndarray | None:
        return None if self.tests_all else self.dosage

    @abstractmethod
    def columns(self, codes: np.ndarray, coding: Coding) -> np.ndarray:
        """From codes (markers x n), the columns as markers x k x n."""

    @abstractmethod
    def fitted(self, markers: HeldMarkers, beta: np.ndarray) -> Array:
        """The sum of each marker's columns times its `beta` (k x markers), with the dosage and that sum centred."""


class Dominance(MarkerTerms):
    """The dosage x, and h = 4 (x - low) (high - x) / (high - low)².

    For a diploid's calls, h is 1 in a heterozygote and 0 in a homozygote. In a polyploid it is proportional to the
    number of unlike pairs of alleles. A missing call has the mean x and the mean h of the others, so that in inbred
    lines it does not pass for a heterozygote.
    """

    def __init__(self, tests_all: bool) -> None:
        self.names = ["additive", "dominance"]
        self.dosage = np.array([1.0, 0.0])
        self.tests_all = tests_all

    def columns(self, codes: np.ndarray, coding: Coding) -> np.ndarray:
        low, high = homozygotes(coding)
        is_called = codes != coding.missing
        dosages = coding.impute(codes)
        heterozygosity = (dosages - low) * (high - dosages) * (4 / (high - low) ** 2)
        if not is_called.all():
            means = np.vecdot(heterozygosity, is_called) / np.maximum(is_called.sum(axis=1), 1)
            heterozygosity = np.where(is_called, heterozygosity, means[:, None])
        return np.stack([dosages, heterozygosity], axis=1)

    def fitted(self, markers: HeldMarkers, beta: np.ndarray) -> Array:
        """With z = x - mean, the centred h is 4 ((low + high - 2 mean) z - z² + the calls' mean z²) / (high - low)²."""
        algebra = markers.algebra
        low, high = homozygotes(markers.coding)
        curvature = beta[1] * (4 / (high - low) ** 2)
        is_called, *others = markers.genotypes
        is_called = copy_of(algebra, is_called)
        for genotype in others:
            algebra.blend(is_called, 1.0, genotype, 1.0)
        fitted = copy_of(algebra, markers.dosages)
        algebra.multiply(fitted, markers.dosages)
        total, n_called = (algebra.to_host(algebra.paired_products(rows, is_called)) for rows in (fitted, is_called))
        algebra.blend(fitted, -curvature, is_called, curvature * total / np.maximum(n_called, 1))
        algebra.blend(fitted, 1.0, markers.dosages, beta[0] + curvature * (low + high - 2 * markers.means))
        return fitted


def homozygotes(coding: Coding) -> tuple[int, int]:
    """Their dosages, which imputed ones may overshoot a little."""
    return round(coding.low), round(coding.high)


@dataclass
class LevelSlopes(MarkerTerms):
    """The dosage within each level of a factor, and 0 outside it.

    Where the levels are a line's environments, a dosage explains only what those share. That says nothing of the errors
    of their differences, so the test then `holds_variance`.
    """

    names: list[str]
    levels: np.ndarray  # (n,): each sample's place among the names
    holds_variance: bool = False

    def __post_init__(self) -> None:
        self.dosage = np.ones(len(self.names))

    @property
    def indicators(self) -> np.ndarray:
        """A row of flags for each level."""
        return self.levels == np.arange(len(self.names))[:, None]

    def columns(self, codes: np.ndarray, coding: Coding) -> np.ndarray:
        return coding.impute(codes)[:, None] * self.indicators

    def fitted(self, markers: HeldMarkers, beta: np.ndarray) -> Array:
        algebra = markers.algebra
        slopes = algebra.to_backend(np.ascontiguousarray(beta.T))
        fitted = algebra.at_samples(slopes, algebra.to_backend(self.levels.astype(np.int32)))
        algebra.multiply(fitted, markers.dosages)
        ones = algebra.to_backend(np.ones((1, len(self.levels))))
        shares = algebra.to_backend(np.full((1, len(self.levels)), 1 / len(self.levels)))
        algebra.subtract(fitted, algebra.products(fitted, shares), ones)
        return fitted
