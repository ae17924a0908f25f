"""BGEN, read by the bgen package. A dosage is the expected count of an allele, for each allele but the first."""

import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, count
from ..genotypes import Samples, check_count
from .map_cells import Site
from .plink_text import read_samples
from .readers import require, understood
from .spool import Piece, Stream, groups, ploidy_facts
from .vcf_dosages import genotype_copies


class _BgenRecord(NamedTuple):
    site: Site
    is_phased: bool
    ploidy: np.ndarray  # of each sample
    probabilities: np.ndarray  # a row for each sample; NaN where it is missing, and beyond what its ploidy needs


def read_bgen(path: Path, sample_file: Path | None = None) -> Stream:
    if path.suffix.lower() != ".bgen":
        raise InputError(f"{path} is compressed, and a .bgen is read only as it is. Unpack it.")
    open_reader = partial(require("bgen", path).BgenReader, path.absolute(), delay_parsing=True)
    with understood(path, "BGEN"), open_reader() as reader:
        n_samples = reader.header.nsamples
        check_count(path, n_samples, "samples")
        embedded_ids = reader.samples if reader.header.has_sample_ids else None
    notes = []
    if sample_file:
        samples = _samples_from_file(path, n_samples, embedded_ids, sample_file)
        notes.append(f"{path}: {sample_file} names the samples.")
    elif embedded_ids:
        samples = Samples(embedded_ids)
    else:
        raise InputError(f"{path} holds no sample IDs. Put its .sample file beside it, as {path.stem}.sample.")

    def work() -> Iterator[Callable[[], list[Piece]]]:
        with understood(path, "BGEN"), open_reader() as reader:
            records = map(_record, itertools.islice(reader, reader.header.nvariants))
            for group in groups(records, lambda record: record.probabilities.shape[1], n_samples):
                yield partial(_pieces, path, group)

    return Stream(str(path), samples, work, notes)


def _samples_from_file(path: Path, n_samples: int, embedded_ids: list[str] | None, sample_file: Path) -> Samples:
    """A .sample file may rename the samples. But if it has the .bgen's IDs in another order, it is another file's."""
    samples = read_samples(sample_file)
    if len(samples) != n_samples:
        raise InputError(
            f"{path} has {count(n_samples, 'sample')}, but {sample_file.name} has {len(samples):,}. "
            "They do not belong together."
        )
    families = samples.family_ids or []
    joined_ids = [f"{family}_{name}" for family, name in zip(families, samples.ids, strict=False)]
    readings = [samples.ids, families, joined_ids]  # a .bgen may hold any of these as its IDs
    if embedded_ids and embedded_ids not in readings and any(set(ids) == set(embedded_ids) for ids in readings):
        raise InputError(f"{sample_file} has the samples of {path.name} in another order. Remove it, or correct it.")
    return samples


def _record(variant: Any) -> _BgenRecord:
    first, *others = variant.alleles
    name = variant.rsid if variant.rsid.strip(".") else variant.varid
    site = Site(variant.chrom, variant.pos, name, first, others)
    return _BgenRecord(site, variant.is_phased, variant.ploidy, variant.probabilities)


@lru_cache(64)
def _allele_shares(n_alleles: int, ploidy: int, is_phased: bool) -> np.ndarray:
    """Probabilities x alleles: the share of a sample's copies that each allele gets from each of its probabilities.

    Phased data have a probability for each haplotype and allele. Other data have one for each genotype.
    """
    if is_phased:
        return np.tile(np.eye(n_alleles, dtype=np.float32), (ploidy, 1)) / ploidy
    return genotype_copies(n_alleles, ploidy).astype(np.float32) / ploidy


def _pieces(path: Path, records: list[_BgenRecord]) -> list[Piece]:
    sites = [record.site for record in records]
    n_markers = sum(site.n_markers for site in sites)
    shares = np.full((n_markers, len(records[0].ploidy)), np.nan, np.float32)
    ploidies: set[int] = set()
    start = 0
    with understood(path, "BGEN"), np.errstate(invalid="ignore", divide="ignore"):
        for record in records:
            stop = start + record.site.n_markers
            if record.site.alts:
                _fill_shares(record, shares[start:stop], ploidies)
            start = stop
    piece = Piece.of_shares(sites, shares, max(ploidies, default=1))
    piece.facts.update(ploidy_facts(ploidies))
    return [piece]


def _fill_shares(record: _BgenRecord, out: np.ndarray, ploidies: set[int]) -> None:
    """Fill `out`, which is ALT alleles x samples, with each allele's expected share of each sample's copies.

    Every ploidy at which some sample has a genotype is added to `ploidies`.
    """
    lowest = int(record.ploidy.min())
    highest = int(record.ploidy.max())
    for ploidy in range(max(lowest, 1), highest + 1):
        samples = slice(None) if lowest == highest else record.ploidy == ploidy
        table = _allele_shares(len(record.site.alts) + 1, ploidy, record.is_phased)
        expected = np.einsum("ga,sg->as", table, record.probabilities[samples, : len(table)])
        # In version 1.1 the probabilities need not add up to 1.
        out[:, samples] = expected[1:] / expected.sum(axis=0)
        if ploidy not in ploidies and not np.isnan(expected).all():
            ploidies.add(ploidy)
