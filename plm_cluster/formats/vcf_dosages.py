"""The expected count of each ALT allele, from whichever of VCF's fields DS, HDS and GP a record has."""

import itertools
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, count
from .map_cells import Site
from .spool import MAX_PLOIDY

DOSAGE_FIELDS = ("DS", "HDS", "GP")  # in the order in which they stand in for the field that was asked for
_ROUNDING = 0.1  # rounding may take the sum of a sample's probabilities this far over 1


class Dosages(NamedTuple):
    values: np.ndarray  # samples x ALT alleles, NaN where missing
    ploidy: np.ndarray | None  # each sample's ploidy, or 0 where it is missing; None if the field does not show it


def chosen_field(keys: Collection[str], wanted: str) -> str | None:
    """The field to read from a record whose FORMAT has `keys`. Dosages stand in for other dosages before calls do."""
    order = (wanted, *DOSAGE_FIELDS, "GT")
    return next((field for field in order if field in keys), None)


def dosages_of(where: str, site: Site, variant: Any, field: str) -> Dosages:
    """The dosages in one field of cyvcf2's `variant`."""
    values = variant.format(field)
    if values.dtype.kind == "i":
        values = np.where(values < -(2**30), np.nan, values)  # htslib marks missing integers with the lowest ones
    if values.dtype.kind != "f":
        raise InputError(f"{where}: {field} is not declared as a number. Give it Type=Float in the header.")
    # htslib's missing value is a signalling NaN, of which NumPy would warn.
    values = np.where(np.isnan(values), np.nan, values).astype(np.float32, copy=False)
    if np.isnan(values).all():
        return Dosages(np.full((len(values), site.n_markers), np.nan, np.float32), None)
    if field == "HDS":
        return _of_haplotypes(where, site, values)
    if field == "GP":
        return _of_probabilities(where, site, values)
    if values.shape[1] != site.n_markers:
        raise InputError(
            f"{where}: DS has {count(values.shape[1], 'value')} for {count(len(site.alts), 'ALT allele')}. "
            "It needs one for each."
        )
    return Dosages(values, None)


def _of_haplotypes(where: str, site: Site, values: np.ndarray) -> Dosages:
    """HDS has the ALT dosage of each haplotype, and these are summed. A gap among them makes the call missing."""
    if site.n_markers > 1:
        raise InputError(
            f"{where}: HDS is defined for one ALT allele, and the record has {len(site.alts):,}. "
            "Split it, as `bcftools norm -m-` does."
        )
    if values.shape[1] > MAX_PLOIDY or (np.abs(values - 0.5) > 0.52).any():
        raise InputError(f"{where}: HDS needs a number from 0 to 1 for each haplotype, or a dot for a missing call.")
    ploidy = _n_leading(values)
    return Dosages(np.where(ploidy > 0, np.nansum(values, axis=1), np.nan)[:, None], ploidy)


def _of_probabilities(where: str, site: Site, values: np.ndarray) -> Dosages:
    """GP has each genotype's probability p, and an allele's dosage is Σ p (its copies in the genotype) / Σ p.

    `values` is samples x genotypes. The number of genotypes shows the ploidy. Before VCF 4.3, GP was Phred-scaled.
    """
    n_alleles = site.n_markers + 1
    n_values = _n_leading(values)
    n_values[~np.nan_to_num(values).any(axis=1)] = 0  # IMPUTE writes 0,0,0 for a missing call
    if (values > 1 + _ROUNDING).any():
        values = 10 ** (-values / 10)
    # A sample of ploidy k has one of (n_alleles + k - 1 choose k) genotypes.
    ploidy_by_size = {math.comb(n_alleles + k - 1, k): k for k in range(1, MAX_PLOIDY + 1)}
    dosages = np.full((len(values), site.n_markers), np.nan, np.float32)
    ploidy = np.zeros(len(values), int)
    for size in np.unique(n_values[n_values > 0]).tolist():
        rows = n_values == size
        probabilities = values[rows, :size]
        totals = probabilities.sum(axis=1, keepdims=True)
        if size not in ploidy_by_size or probabilities.min() < 0 or totals.max() > 1 + _ROUNDING:
            raise InputError(
                f"{where}: GP needs a probability for each genotype of the record's {n_alleles:,} alleles, "
                "such as 0.9,0.1,0, or a dot for a missing call."
            )
        ploidy[rows] = ploidy_by_size[size]
        dosages[rows] = probabilities / totals @ genotype_copies(n_alleles, ploidy_by_size[size])[:, 1:]
    return Dosages(dosages, ploidy)


def _n_leading(values: np.ndarray) -> np.ndarray:
    """How many values each sample has before its padding, or 0 if there is a gap among them."""
    is_there = ~np.isnan(values)
    has_gap = (is_there[:, 1:] > is_there[:, :-1]).any(axis=1)
    return np.where(has_gap, 0, is_there.sum(axis=1))


def genotype_copies(n_alleles: int, ploidy: int) -> np.ndarray:
    """Genotypes x alleles: the copies of each allele, in the order of VCF and BGEN: 0/0, 0/1, 1/1, 0/2, 1/2, 2/2."""
    unordered = itertools.combinations_with_replacement(range(n_alleles), ploidy)
    genotypes = sorted(unordered, key=lambda genotype: genotype[::-1])
    return np.array([np.bincount(genotype, minlength=n_alleles) for genotype in genotypes])
