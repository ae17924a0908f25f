"""A simulated trait, and the table of what was planted in it."""

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes import CALLS
from .populations import DrawKind, Population

_COMMON_MAF = 0.1  # A planted marker's minor allele has at least this frequency, where such a marker is near.
# At most. A stretch costs as much to make for one of its markers as for all.
_BACKGROUND_STRETCHES = 128
_BACKGROUND_MARKERS = 4096


def plant_trait(population: Population) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table of phenotypes, and the table of the planted effects.

        trait = h g / sd(g) + √(1 - h²) e,   g = effects @ terms

    `terms` is effects x samples. A term is a marker's centred calls, or for an epistatic pair the product of two
    markers' centred calls. h² is the heritability and e is standard normal, so the trait has a variance of about 1
    before it is cut into cases and controls. With a background, half of the variance of e is polygenic.
    """
    options = population.options
    random = population.random(DrawKind.TRAIT)
    n_effects = options.qtl + options.pairs
    n_loci = n_effects + options.pairs
    if n_loci > population.m:
        raise InputError(f"--qtl and --pairs need {n_loci:,} markers, and there are only {population.m:,}.")

    # The loci are the additive markers, then the first marker of each pair, and then the second of each.
    indices, calls = _choose_loci(population, n_loci, random)
    calls -= calls.mean(axis=1, keepdims=True)
    terms = calls[:n_effects]
    terms[options.qtl :] *= calls[n_effects:]
    term_sds = terms.std(axis=1)
    effects = _draw_effects(term_sds, random)

    genetic = (effects[:, None] * terms).sum(axis=0)
    heritability = options.heritability if genetic.std() > 0 else 0.0
    scale = np.sqrt(heritability) / genetic.std() if heritability else 0.0
    rest = random.standard_normal(population.n)
    if population.has_background:
        rest = (rest + _background(population)) / np.sqrt(2)
    trait = scale * genetic + np.sqrt(1 - heritability) * rest
    if options.binary:
        trait = (trait > np.median(trait)).astype(int)
    pheno = pd.DataFrame({"id": population.samples.ids, **population.labels, "trait": trait})
    return pheno, _truth_table(population, indices, scale * effects, term_sds)


def _background(population: Population) -> np.ndarray:
    """The sum of normal effects of markers from all over the genome, with a mean of 0 and a variance of 1."""
    random = population.random(DrawKind.BACKGROUND)
    stretches, _ = population.stretches_over(0, population.m)
    stretches = stretches[:: -(-len(stretches) // _BACKGROUND_STRETCHES)]
    stride = -(-min(len(stretches) * population.stretch_size, population.m) // _BACKGROUND_MARKERS)
    total = np.zeros(population.n)
    for stretch in stretches:
        calls = CALLS.unpack(population.true_rows(stretch)[::stride], population.n)
        total += random.standard_normal(len(calls)) @ calls
    return (total - total.mean()) / (total.std() or 1.0)


def _choose_loci(population: Population, n_loci: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The indices of some distinct markers, and their true calls as loci x samples.

    Each is the first common marker from a random place on, going round within that place's stretch. If the stretch
    has no common marker left, its commonest is taken.
    """
    indices = np.empty(n_loci, np.int64)
    chosen_calls = np.empty((n_loci, population.n))
    places = random.choice(population.m, n_loci, replace=False)
    stretches, offsets = np.divmod(places, population.stretch_size)
    for stretch in np.unique(stretches):
        calls = CALLS.unpack(population.true_rows(int(stretch)), population.n)
        freq = calls.mean(axis=1) / 2
        maf = np.minimum(freq, 1 - freq)
        merit = np.minimum(maf, _COMMON_MAF)  # All the common markers tie, so that argmax takes the first.
        for locus in np.flatnonzero(stretches == stretch):
            offset = offsets[locus]
            row = (offset + np.roll(merit, -offset).argmax()) % len(merit)
            merit[row] = -1  # No marker is chosen twice.
            indices[locus] = stretch * population.stretch_size + row
            chosen_calls[locus] = calls[row]
    return indices, chosen_calls


def _draw_effects(term_sds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Effects of either sign, of 0.5 to 1.5 for each standard deviation of their terms. A constant term gets 0."""
    signs = random.choice([-1, 1], len(term_sds))
    sizes = random.uniform(0.5, 1.5, len(term_sds))
    return signs * sizes / np.where(term_sds > 0, term_sds, np.inf)


def _truth_table(population: Population, indices: np.ndarray, betas: np.ndarray, term_sds: np.ndarray) -> pd.DataFrame:
    """A row for each effect. An epistatic pair's second marker is in the columns whose names end in 2."""
    options = population.options
    n_effects = len(betas)
    markers = population.markers(indices)
    loci = pd.DataFrame({"marker": markers.name, "index": indices + 1, "chrom": markers.chrom, "pos": markers.pos})
    loci = loci.astype({"index": "Int64", "pos": "Int64"})
    partners = loci[n_effects:].add_suffix("2").set_axis(range(options.qtl, n_effects))
    truth = loci[:n_effects].join(partners).assign(beta=betas, variance=(betas * term_sds) ** 2)
    truth.insert(0, "effect", ["additive"] * options.qtl + ["epistatic"] * options.pairs)
    return truth.sort_values(["effect", "index"])
