"""What the sizes of a marker's genotype classes say of it. `classes` is always 3 x markers: n0, n1 and n2."""

from typing import NamedTuple

import numpy as np

from ..stats.hardy_weinberg import hardy_weinberg_scores

COMMON = 0.05  # the least minor allele frequency of a common marker


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where the whole is 0."""
    return part / np.where(whole > 0, whole, np.nan)


def heterozygosity(classes: np.ndarray) -> np.ndarray:
    return ratio(classes[1], classes.sum(axis=0))


def minor_copies(classes: np.ndarray) -> np.ndarray:
    return classes[1] + 2 * np.minimum(classes[0], classes[2])


def minor_frequency(classes: np.ndarray) -> np.ndarray:
    return ratio(minor_copies(classes), 2 * classes.sum(axis=0))


def expected_heterozygosity(classes: np.ndarray) -> np.ndarray:
    """2pq, or 0 for a marker with no call."""
    rarer = np.nan_to_num(minor_frequency(classes))
    return 2 * rarer * (1 - rarer)


class Proportions(NamedTuple):
    """What --max-het and --hwe judge. NaN, for a marker that cannot be judged, fails neither."""

    het: np.ndarray
    hwe_scores: np.ndarray  # -log10 p

    @classmethod
    def of(cls, diploid_classes: np.ndarray, tests_hwe: bool, threads: int = 1) -> "Proportions":
        """The classes are those of the samples that have two copies of the marker."""
        het = heterozygosity(diploid_classes)
        scores = np.full(len(het), np.nan)
        if tests_hwe:
            scores = np.where(np.isnan(het), np.nan, hardy_weinberg_scores(diploid_classes, threads))
        return cls(het, scores)

    def fail_het(self, most: float) -> np.ndarray:
        return self.het > most

    def fail_hwe(self, least_p: float) -> np.ndarray:
        return self.hwe_scores > (-np.log10(least_p) if least_p else np.inf)
