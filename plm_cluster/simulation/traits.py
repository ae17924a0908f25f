"""A simulated trait, and the table of what was planted in it."""

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes import CALLS
from .populations import TRAIT, Population

_COMMON = 0.1  # a planted allele has at least this frequency, where such a marker is near


def plant(population: Population) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The phenotypes and the truth. The trait has a variance of about 1 before it is cut into cases and controls."""
    options, random = population.options, population.random(TRAIT)
    n_effects, n_loci = options.qtl + options.pairs, options.qtl + 2 * options.pairs
    if n_loci > population.m:
        raise InputError(f"--qtl and --pairs need {n_loci:,} markers, and there are only {population.m:,}.")
    indices, dosages = _loci(population, n_loci, random)
    dosages -= dosages.mean(axis=1, keepdims=True)
    firsts, seconds = slice(0, n_effects), slice(n_effects, n_loci)
    terms = dosages[firsts]
    terms[options.qtl :] *= dosages[seconds]

    spread = terms.std(axis=1)
    effects = (
        random.choice([-1, 1], n_effects) * random.uniform(0.5, 1.5, n_effects) / np.where(spread > 0, spread, np.inf)
    )
    genetic = (effects[:, None] * terms).sum(axis=0)
    heritability = options.heritability if genetic.std() > 0 else 0.0
    scale = np.sqrt(heritability) / genetic.std() if heritability else 0.0
    trait = scale * genetic + np.sqrt(1 - heritability) * random.standard_normal(population.n)
    if options.binary:
        trait = (trait > np.median(trait)).astype(int)
    pheno = pd.DataFrame({"id": population.samples.ids, "family": population.family_names, "trait": trait})

    markers = population.markers(indices)
    loci = pd.DataFrame({"marker": markers.name, "index": indices + 1, "chrom": markers.chrom, "pos": markers.pos})
    loci = loci.astype({"index": "Int64", "pos": "Int64"})
    partners = loci[seconds].add_suffix("2").set_axis(range(options.qtl, n_effects))
    truth = loci[firsts].join(partners).assign(beta=scale * effects, variance=(scale * effects * spread) ** 2)
    truth.insert(0, "effect", ["additive"] * options.qtl + ["epistatic"] * options.pairs)
    return pheno, truth.sort_values(["effect", "index"])


def _loci(population: Population, n_loci: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Distinct markers, each the first common one from a random place on, and their true calls."""
    indices, dosages = np.empty(n_loci, np.int64), np.empty((n_loci, population.n))
    starts = random.choice(population.m, n_loci, replace=False)
    for number in np.unique(starts // population.stretch):
        calls = CALLS.unpack(population.true_rows(int(number)), population.n)
        freq = calls.mean(axis=1) / 2
        merit = np.minimum(np.minimum(freq, 1 - freq), _COMMON)
        for locus in np.flatnonzero(starts // population.stretch == number):
            offset = starts[locus] % population.stretch
            row = (offset + np.roll(merit, -offset).argmax()) % len(merit)
            merit[row] = -1
            indices[locus], dosages[locus] = number * population.stretch + row, calls[row]
    return indices, dosages
