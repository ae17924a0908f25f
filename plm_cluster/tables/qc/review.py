"""A census, held against what is usual for its kind of population: who stands out, and beyond which limits."""

from functools import cached_property

import numpy as np

from ...genotypes import FEMALE, MALE, UNKNOWN_SEX, Coding
from ...methods.genotype_counts import COMMON, ratio
from ...methods.outliers import (
    copies_of_sex_chromosome,
    duplicate_pairs,
    least_ibs_of_duplicates,
    spare_duplicates,
    usual_inbreeding,
)
from ...methods.population import PopulationKind, most_missing
from ...study.census import Census
from ...study.chromosomes import Chromosomes, Inheritance

FEW_COPIES = 10
OF_WHOLE_GENOME = "high_het", "low_het", "duplicate"  # the flags that only markers from all of it can be sure of
_FEWEST_FOR_GENOME = 100  # common markers
_MOST_DUPLICATED = 0.2  # of the samples; if more look alike, the markers cannot tell them apart


class Review:
    """A flag is a word, with a boolean for each sample or marker."""

    def __init__(self, census: Census, chromosomes: Chromosomes, analysed: np.ndarray, coding: Coding) -> None:
        self.census = census
        self.sexes = chromosomes.sexes
        markers = census.markers
        samples = census.samples
        self.n_samples = len(samples.missing)
        is_autosomal = markers.inheritance == Inheritance.AUTOSOMAL
        self.population = PopulationKind.of(markers.classes[:, is_autosomal], is_diploid=coding.ploidy == 2)

        n_called = markers.n_called
        self.marker_missing = (self.n_samples - n_called) / self.n_samples
        self.maf = ratio(markers.minor_codes, n_called * coding.top)
        self.minor_copies = markers.minor_codes * coding.ploidy / coding.top
        self.is_constant = markers.minor_codes == 0
        self.max_missing = most_missing(self.marker_missing)
        self.marker_flags = {
            "missing": (self.marker_missing > self.max_missing) & (markers.inheritance != Inheritance.ONE_SEX),
            "het": markers.proportions.fail_het(self.population.max_het),
            "hwe": markers.proportions.fail_hwe(self.population.hwe),
        }

        common = markers.index[self.maf >= COMMON]
        is_one_chromosome = len(common) and chromosomes.chrom[common].min() == chromosomes.chrom[common].max() >= 0
        self.spans_genome = len(common) >= _FEWEST_FOR_GENOME and not is_one_chromosome
        self.max_sample_missing = most_missing(samples.missing)
        self.least_inbreeding, self.most_inbreeding = usual_inbreeding(samples.inbreeding, self.population)
        self.least_ibs = least_ibs_of_duplicates(census.typical_ibs)
        self.pairs = duplicate_pairs(census.closest, self.least_ibs)
        self.n_duplicated = len(np.unique(self.pairs))
        self.can_tell_apart = self.n_duplicated <= max(_MOST_DUPLICATED * self.n_samples, 2)
        self.given_sex = np.full(self.n_samples, UNKNOWN_SEX)
        self.called_sex = np.full(self.n_samples, UNKNOWN_SEX)
        if self.sexes:
            single_sex = self.sexes.single_sex
            by_copies = np.array([UNKNOWN_SEX, single_sex, FEMALE if single_sex == MALE else MALE])
            is_said_double = chromosomes.has_two_copies[analysed]
            self.called_sex = by_copies[copies_of_sex_chromosome(samples.sex_linked_het, samples.het, is_said_double)]
            if not self.sexes.is_inferred:
                self.given_sex = self.sexes.codes[analysed]

    @cached_property
    def sample_flags(self) -> dict[str, np.ndarray]:
        samples = self.census.samples
        are_both_known = (self.given_sex != UNKNOWN_SEX) & (self.called_sex != UNKNOWN_SEX)
        flags = {
            "missing": samples.missing > self.max_sample_missing,
            "high_het": samples.inbreeding < self.least_inbreeding,
            "low_het": samples.inbreeding > self.most_inbreeding,
            "sex": are_both_known & (self.given_sex != self.called_sex),
        }
        faults = np.sum(list(flags.values()), axis=0) + samples.missing
        pairs = self.pairs if self.can_tell_apart else self.pairs[:0]
        return flags | {"duplicate": spare_duplicates(pairs, faults)}

    @property
    def is_listed(self) -> np.ndarray:
        """Flags of the samples that stand out, and that no filter but --remove leaves out.

        In a small part of the genome, relatives may be alike and homozygous by descent, so that lists nobody.
        """
        words = ("sex", *OF_WHOLE_GENOME) if self.spans_genome else ("sex",)
        return np.any([self.sample_flags[word] for word in words], axis=0)

    @property
    def filters(self) -> dict[str, float]:
        """The options that leave out the rest of what stands out."""
        with_flags = {
            "max_sample_missing": (self.max_sample_missing, self.sample_flags["missing"]),
            "max_missing": (self.max_missing, self.marker_flags["missing"]),
            "max_het": (self.population.max_het, self.marker_flags["het"]),
            "hwe": (self.population.hwe, self.marker_flags["hwe"]),
        }
        return {option: limit for option, (limit, flags) in with_flags.items() if flags.any()}
