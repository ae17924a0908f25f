"""The samples that stand out from their population. Every array has a value for each sample, and may hold NaN."""

import math

import numpy as np

from .closest import Closest
from .population import PopulationKind, usual_range

_DUPLICATE = 0.05  # of the share of alleles in which two samples typically differ
_LEAST_REACH = 0.1  # from the median inbreeding
_MOST_BY_CHANCE = 0.05  # of the samples with two copies of a sex chromosome, that have no heterozygotes on it
_ONE_COPY = 0.25  # of the heterozygosity that two copies would have
_TWO_COPIES = 0.5


def usual_inbreeding(inbreeding: np.ndarray, population: PopulationKind) -> tuple[float, float]:
    """Below this range a sample may be a mixture or an outcross, and above it inbred or short of DNA."""
    if population.kind == "inbred":
        halfway_to_outbred = population.inbreeding / 2  # a few generations' less selfing is no fault
        return min(usual_range(inbreeding)[0], halfway_to_outbred), math.inf
    if population.kind == "unknown":
        return -math.inf, math.inf
    return usual_range(inbreeding, _LEAST_REACH)


def least_ibs_of_duplicates(typical_ibs: float) -> float:
    return 1 - _DUPLICATE * (1 - typical_ibs)


def duplicate_pairs(closest: Closest, least_ibs: float) -> np.ndarray:
    """Pairs x 2, each pair once and in rising order."""
    samples = np.flatnonzero(closest.ibs > least_ibs)
    return np.unique(np.sort(np.column_stack([samples, closest.sample[samples]]), axis=1), axis=0)


def spare_duplicates(pairs: np.ndarray, faults: np.ndarray) -> np.ndarray:
    """Flags of all but one sample of each group that the pairs link. The one with the least fault stays."""
    group = np.arange(len(faults))
    while (group[pairs[:, 0]] != group[pairs[:, 1]]).any():
        np.minimum.at(group, pairs, group[pairs].min(axis=1, keepdims=True))
    by_merit = np.argsort(faults, kind="stable")
    _, first_of_groups = np.unique(group[by_merit], return_index=True)
    is_spare = np.ones(len(faults), bool)
    is_spare[by_merit[first_of_groups]] = False
    return is_spare


def copies_of_sex_chromosome(sex_linked_het: np.ndarray, het: np.ndarray, is_said_double: np.ndarray) -> np.ndarray:
    """1, 2, or 0 where the heterozygotes cannot tell. `is_said_double` flags the sex that should have two.

    A sample with two copies should be as heterozygous, for its autosomes, as the others of that sex are. In a cross or
    an inbred stock many have no heterozygote there by descent, and then a lack of them says nothing.
    """
    is_known = is_said_double & ~np.isnan(sex_linked_het)
    if not is_said_double.any():
        return np.where(np.isnan(sex_linked_het), 0, 1)
    if not sex_linked_het[is_known].any():
        return np.zeros(len(het), np.int64)
    relative_het = np.ones(len(het))
    if np.nansum(het[is_known]) > 0:
        relative_het = np.nan_to_num(het / np.nanmean(het[is_known]))
    of_two_copies = sex_linked_het[is_known].mean()
    has_one = sex_linked_het < _ONE_COPY * of_two_copies * np.minimum(relative_het, 1)
    has_two = sex_linked_het > _TWO_COPIES * of_two_copies
    is_between = ~has_one & ~has_two
    if is_between[is_known].mean() > _MOST_BY_CHANCE:
        has_one &= ~is_said_double
    return np.select([has_one, has_two], [1, 2], 0)
