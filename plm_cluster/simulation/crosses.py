"""A simulated NAM population as the inputs of `project`: its founders, its linkage markers and its families."""

from functools import partial

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes import CALLS, Batch, Markers, Samples, Source, by_ranges
from .populations import CHROMOSOME_BP, CHROMOSOME_CM, NamPopulation, Population

_COMMON_PARENT = "P0"


def crosses(population: Population, n_linkage: int) -> tuple[Source, Source, pd.DataFrame]:
    """The founders' calls at every marker, the lines' at `n_linkage` linkage markers, and each family's parents."""
    if not isinstance(population, NamPopulation) or population.options.dosages or population.options.missing:
        raise InputError("--linkage-markers is for --design nam, with neither --dosages nor --missing.")
    if n_linkage < 2 * population.n_chromosomes:
        raise InputError(f"--linkage-markers must be at least {2 * population.n_chromosomes}: two for each chromosome.")
    family_names = list(dict.fromkeys(population.labels["family"]))
    founder_names = [f"P{name.removeprefix('F')}" for name in family_names]
    families = pd.DataFrame({"family": family_names, "parent0": _COMMON_PARENT, "parent1": founder_names})

    founder_batches = partial(by_ranges, partial(_founder_batch, population), population.m)
    founders = Source("the founders", Samples([_COMMON_PARENT, *founder_names]), population.m, CALLS, founder_batches)
    linkage_batches = partial(by_ranges, partial(_linkage_batch, population, n_linkage), n_linkage)
    linkage = Source("the linkage markers", population.samples, n_linkage, CALLS, linkage_batches)
    return founders, linkage, families


def _founder_batch(population: NamPopulation, start: int, stop: int) -> Batch:
    """The parents' calls at a range of markers. The common parent comes first, and its calls are all 0."""
    stretches, wanted = population.stretches_over(start, stop)
    alleles = np.vstack([population.founder_alleles(stretch, population.options.families) for stretch in stretches])
    founder_calls = 2 * alleles[wanted].astype(np.uint8)
    calls = np.insert(founder_calls, 0, 0, axis=1)
    return CALLS.pack(calls), population.markers(np.arange(start, stop))


def _linkage_batch(population: NamPopulation, n_linkage: int, start: int, stop: int) -> Batch:
    """The lines' calls at a range of the linkage markers, which are evenly spaced from end to end of a chromosome."""
    indices = np.arange(start, stop)
    edges = np.arange(population.n_chromosomes + 1) * n_linkage // population.n_chromosomes
    chromosomes = np.searchsorted(edges, indices, side="right") - 1
    fractions = (indices - edges[chromosomes]) / (np.diff(edges)[chromosomes] - 1)

    markers = Markers.named([f"link{index + 1}" for index in indices.tolist()])
    markers.chrom = [str(chromosome + 1) for chromosome in chromosomes.tolist()]
    markers.pos = 1 + (fractions * CHROMOSOME_BP).astype(np.int64)
    markers.cm = np.round(fractions * CHROMOSOME_CM, 4)
    places = chromosomes + fractions * (1 - 1e-9)  # A chromosome's last marker must not fall on the next one's start.
    return population.words_to_rows(population.founder_copies(places)), markers
