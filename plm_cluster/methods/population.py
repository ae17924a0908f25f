"""The kind of a population, and how far its markers' heterozygotes may stray before the genotyping is in doubt.

A marker with a share H of heterozygotes among n samples has the inbreeding F = 1 - H / 2pq, and n F² is its χ² for
Hardy-Weinberg proportions. The medians over the common markers describe the population:

    inbred     F is high. A good marker has few heterozygotes, and one with many is often two loci read as one.
    outbred    the χ² are as random mating gives them, so the test holds.
    subdivided the χ² are inflated, and F is above 0. A good marker whose alleles differ between the subpopulations then
               has few heterozygotes, or none. So only one that is heterozygous in well over half is suspect.
    uneven     families or a cross inflate the χ², and give some good markers a tiny p. The test's limit is then the
               p of F = ±0.5, or lower if the inflation asks for that.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..stats.distributions import MEDIAN_CHI_SQUARE
from .genotype_counts import COMMON, expected_heterozygosity, heterozygosity, minor_frequency

_INBRED = 0.6  # the least F
_SUBDIVIDED = 0.03  # likewise
_MOST_EVEN = 1.5  # the inflation of the χ² that still counts as random mating
_USUAL_HWE_SCORE = 6  # -log10 p
_MOST_HWE_SCORE = 300
_GROSS_INBREEDING = 0.5
_LEAST_HET_LIMIT = 0.1
_TIMES_USUAL_HET = 2  # that of a marker whose alleles are equally common
_STANDARD_ERRORS = 4
_FEWEST_MARKERS = 20  # common ones, for any judgement
_FEWEST_SAMPLES = 10
_LEAST_MISSING_LIMIT = 0.1
_SD_OF_MAD = 1.4826
_OUTLYING = 5  # standard deviations


@dataclass(frozen=True)
class PopulationKind:
    kind: Literal["inbred", "outbred", "subdivided", "uneven", "unknown"]
    inbreeding: float = math.nan
    inflation: float = math.nan
    max_het: float = 1.0  # the values of the filters that suit it
    hwe: float = 0.0

    @classmethod
    def of(cls, classes: np.ndarray, is_diploid: bool) -> "PopulationKind":
        """From the classes of autosomal markers (3 x markers)."""
        is_telling = (minor_frequency(classes) >= COMMON) & (classes.sum(axis=0) >= _FEWEST_SAMPLES)
        if not is_diploid or is_telling.sum() < _FEWEST_MARKERS:
            return cls("unknown")
        common = classes[:, is_telling]
        n_called = common.sum(axis=0)
        n_samples = float(np.median(n_called))
        of_markers = 1 - heterozygosity(common) / expected_heterozygosity(common)
        inbreeding = float(np.median(of_markers))
        inflation = float(np.median(n_called * of_markers**2)) / MEDIAN_CHI_SQUARE
        if inbreeding >= _INBRED:
            return cls("inbred", inbreeding, inflation, max_het=_most_het(inbreeding, n_samples))
        if inflation <= _MOST_EVEN:
            return cls("outbred", inbreeding, inflation, hwe=10.0**-_USUAL_HWE_SCORE)
        if inbreeding >= _SUBDIVIDED:
            most_het = 0.5 + _LEAST_HET_LIMIT + _STANDARD_ERRORS * math.sqrt(0.25 / n_samples)
            return cls("subdivided", inbreeding, inflation, max_het=_rounded_up(most_het))
        of_gross_fault = n_samples * _GROSS_INBREEDING**2 / (2 * math.log(10))  # -log10 p is about χ² / 2 ln 10
        score = math.ceil(max(_USUAL_HWE_SCORE * inflation, min(of_gross_fault, _MOST_HWE_SCORE)))
        return cls("uneven", inbreeding, inflation, hwe=float(f"1e-{score}") if score <= _MOST_HWE_SCORE else 0.0)


def _most_het(inbreeding: float, n_samples: float) -> float:
    usual = (1 - inbreeding) / 2
    by_chance = _STANDARD_ERRORS * math.sqrt(max(usual, 1 / n_samples) / n_samples)
    return min(_rounded_up(max(_LEAST_HET_LIMIT, _TIMES_USUAL_HET * usual, usual + by_chance)), 1.0)


def usual_range(values: np.ndarray, least_reach: float = 0.0) -> tuple[float, float]:
    """Five robust standard deviations either side of the median, and at least `least_reach`. NaN are passed over."""
    known = values[~np.isnan(values)]
    if not len(known):
        return -math.inf, math.inf
    median = float(np.median(known))
    reach = max(_OUTLYING * _SD_OF_MAD * float(np.median(np.abs(known - median))), least_reach)
    return median - reach, median + reach


def most_missing(shares: np.ndarray) -> float:
    """The share of missing calls beyond which a sample or a marker stands out from the others."""
    return min(_rounded_up(max(usual_range(shares)[1], _LEAST_MISSING_LIMIT)), 0.95)


def _rounded_up(share: float) -> float:
    """To a multiple of 0.05, as one would type it."""
    return math.ceil(round(min(share, 1) * 20, 9)) / 20
