"""The columns that a marker adds to a model, where they are more than its dosage. There are n samples and k columns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ..genotypes import Coding

SLOPE = "slope "  # with a level, the name of a column that has the markers' slopes in it
SLOPE_SE = "slope_se "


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


def homozygotes(coding: Coding) -> tuple[int, int]:
    """Their dosages, which imputed ones may overshoot a little."""
    return round(coding.low), round(coding.high)


@dataclass
class Interaction(MarkerTerms):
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
