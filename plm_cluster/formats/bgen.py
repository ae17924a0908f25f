"""BGEN, read by the bgen package. A dosage is the expected count of an allele, for each allele but the first."""

import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, count
from ..genotypes import Samples, check_count
from .maps import Site
from .plink_text import read_samples
from .readers import require, understood
from .spool import Piece, Stream, groups, ploidy_facts


class _Record(NamedTuple):
    site: Site
    is_phased: bool
    ploidy: np.ndarray
    probabilities: np.ndarray  # a row for each sample; NaN where it is missing, and beyond what its ploidy needs


def read_bgen(path: Path, sample_file: Path | None = None) -> Stream:
    if path.suffix.lower() != ".bgen":
        raise InputError(f"{path} is compressed, and a .bgen is read only as it is. Unpack it.")
    opened = partial(require("bgen", path).BgenReader, path.absolute(), delay_parsing=True)
    with understood(path, "BGEN"), opened() as reader:
        n_samples = reader.header.nsamples
        check_count(path, n_samples, "samples")
        inside = reader.samples if reader.header.has_sample_ids else None
    if sample_file:
        samples, notes = _named(path, n_samples, inside, sample_file), [f"{path}: {sample_file} names the samples."]
    elif inside:
        samples, notes = Samples(inside), []
    else:
        raise InputError(f"{path} holds no sample IDs. Put its .sample file beside it, as {path.stem}.sample.")

    def work() -> Iterator[Callable[[], list[Piece]]]:
        with understood(path, "BGEN"), opened() as reader:
            records = map(_record, itertools.islice(reader, reader.header.nvariants))
            for group in groups(records, lambda own: own.probabilities.shape[1], n_samples):
                yield partial(_pieces, path, group)

    return Stream(str(path), samples, work, notes)


def _named(path: Path, n_samples: int, inside: list[str] | None, sample_file: Path) -> Samples:
    """A .sample file may rename the samples, but one with the same names in another order is of another .bgen."""
    samples = read_samples(sample_file)
    if len(samples) != n_samples:
        raise InputError(
            f"{path} has {count(n_samples, 'sample')}, but {sample_file.name} has {len(samples):,}. "
            "They do not belong together."
        )
    families = samples.family_ids or []
    readings = samples.ids, families, [f"{family}_{name}" for family, name in zip(families, samples.ids, strict=False)]
    if inside and inside not in readings and any(set(own) == set(inside) for own in readings):
        raise InputError(f"{sample_file} has the samples of {path.name} in another order. Remove it, or correct it.")
    return samples


def _record(variant: Any) -> _Record:
    first, *others = variant.alleles
    site = Site(variant.chrom, variant.pos, variant.rsid if variant.rsid.strip(".") else variant.varid, first, others)
    return _Record(site, variant.is_phased, variant.ploidy, variant.probabilities)


@lru_cache(64)
def _shares(n_alleles: int, ploidy: int, is_phased: bool) -> np.ndarray:
    """For each probability of a sample, the share of its copies that each allele would have.

    Phased data have one for each haplotype and allele. Others have one for each genotype, sorted by the last allele.
    """
    if is_phased:
        return np.tile(np.eye(n_alleles, dtype=np.float32), (ploidy, 1)) / ploidy
    genotypes = sorted(itertools.combinations_with_replacement(range(n_alleles), ploidy), key=lambda own: own[::-1])
    return np.array([np.bincount(own, minlength=n_alleles) for own in genotypes], np.float32) / ploidy


def _pieces(path: Path, records: list[_Record]) -> list[Piece]:
    sites, ploidies, start = [record.site for record in records], set[int](), 0
    shares = np.full((sum(site.n_markers for site in sites), len(records[0].ploidy)), np.nan, np.float32)
    with understood(path, "BGEN"), np.errstate(invalid="ignore", divide="ignore"):
        for site, is_phased, ploidy, probabilities in records:
            least, most = int(ploidy.min()), int(ploidy.max())
            for own in range(max(least, 1), most + 1) if site.alts else ():
                samples = slice(None) if least == most else ploidy == own
                table = _shares(len(site.alts) + 1, own, is_phased)
                found = np.einsum("ga,sg->as", table, probabilities[samples, : len(table)])
                # In version 1.1 the probabilities need not add up to 1.
                shares[start : start + site.n_markers, samples] = found[1:] / found.sum(axis=0)
                if own not in ploidies and not np.isnan(found).all():
                    ploidies.add(own)
            start += site.n_markers
    piece = Piece.of_shares(sites, shares, max(ploidies, default=1))
    piece.facts.update(ploidy_facts(ploidies))
    return [piece]
