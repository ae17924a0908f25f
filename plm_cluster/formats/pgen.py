"""PLINK 2 files: .pgen, read by Pgenlib, with .pvar and .psam or with .bim and .fam. Each ALT allele is counted."""

import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..genotypes import check_count
from .map_cells import Site, alt_alleles
from .plink_text import MarkerLines, read_samples
from .readers import require, understood
from .spool import Piece, Stream, groups

_LINES = 4096  # so many lines of the .pvar are parsed at once


def read_pgen(pgen: Path, pvar: Path, psam: Path) -> Stream:
    if pgen.suffix.lower() != ".pgen":
        raise InputError(f"{pgen} is compressed, and PLINK too reads a .pgen only as it is. Unpack it.")
    pgenlib = require("pgenlib", pgen)
    samples = read_samples(psam)

    def work() -> Iterator[Callable[[], list[Piece]]]:
        n_sites, offsets = _allele_offsets(pvar)
        with understood(pgen, f".pgen that fits {pvar.name} and {psam.name}"):
            reader = pgenlib.PgenReader(os.fsencode(pgen), len(samples), n_sites, allele_idx_offsets=offsets)
        with reader:
            for group in groups(enumerate(_sites(pvar)), lambda numbered: numbered[1].n_markers, len(samples)):
                wanted = [(record, alt) for record, site in group for alt in range(1, site.n_markers + 1)]
                dosages = np.empty((len(wanted), len(samples)), np.float32)
                with understood(pgen, ".pgen"):
                    for row, (record, alt) in zip(dosages, wanted, strict=True):
                        reader.read_dosages(record, row, alt)
                yield partial(_pieces, [site for _, site in group], dosages)

    return Stream(str(pgen), samples, work)


def _allele_offsets(pvar: Path) -> tuple[int, np.ndarray | None]:
    """The number of sites, and how many alleles come before each. The latter is None if no site has more than two.

    The .pgen does not say how many alleles a record has, so its reader must be told for all of them at once.
    """
    n_alleles = np.fromiter(itertools.chain([0], (site.n_markers + 1 for site in _sites(pvar))), np.uintp)
    n_sites = len(n_alleles) - 1
    check_count(pvar, n_sites, "markers")
    if n_alleles.max() <= 2:
        return n_sites, None
    return n_sites, np.cumsum(n_alleles, out=n_alleles)


def _sites(pvar: Path) -> Iterator[Site]:
    for _, parse in MarkerLines(pvar).batches(itertools.repeat(_LINES)):
        markers = parse()
        alts = map(alt_alleles, markers.effect_allele)
        yield from map(
            Site, markers.chrom, markers.pos.tolist(), markers.name, markers.other_allele, alts, markers.cm.tolist()
        )


def _pieces(sites: list[Site], dosages: np.ndarray) -> list[Piece]:
    """Pgenlib gives -9 for a missing call, and 0 or 2 for a haploid one."""
    dosages[dosages < 0] = np.nan
    shares = np.divide(dosages, 2, out=dosages)
    return [Piece.of_shares(sites, shares, high=2)]
