"""The first markers of a simulated store of calls, written in other programs' formats."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..engine.reader import read_codes
from ..genotypes import Markers
from ..store import Store

_BED_CODES = np.array([3, 2, 0, 1], np.uint8)  # for 0, 1 and 2 copies of the first allele, and for a missing call


def write_bed(store: Store, n_markers: int, path: Path) -> None:
    path.with_suffix(".fam").write_text("".join(f"f {name} 0 0 0 -9\n" for name in store.samples.ids))
    with path.open("wb") as bed, path.with_suffix(".bim").open("w") as bim:
        bed.write(b"\x6c\x1b\x01")
        for codes, page in _pages(store, n_markers):
            bed.write(store.coding.pack(_BED_CODES[codes]).data)
            places = zip(page.chrom, page.name, page.cm, page.pos, strict=True)
            bim.writelines(f"{chrom}\t{name}\t{cm}\t{pos}\tG\tA\n" for chrom, name, cm, pos in places)


def write_vcf(store: Store, n_markers: int, path: Path, has_depths: bool = False) -> None:
    chroms = dict.fromkeys(chrom for page in range(store.n_pages) for chrom in store.texts("chrom", page))
    header = "##fileformat=VCFv4.2\n" + "".join(f"##contig=<ID={chrom}>\n" for chrom in chroms)
    header += '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
    header += '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Reads of each allele">\n'
    header += '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Reads">\n'
    header += "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"
    calls = ("0/0:9,0:9", "0/1:4,5:9", "1/1:0,9:9", "./.:0,0:0") if has_depths else ("0/0", "0/1", "1/1", "./.")
    _write_text(store, n_markers, path, header, "{chrom} {pos} {name} A G . PASS . GT" + ":AD:DP" * has_depths, calls)


def write_hapmap(store: Store, n_markers: int, path: Path) -> None:
    header = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panelLSID QCcode".replace(" ", "\t")
    _write_text(store, n_markers, path, header, "{name} A/G {chrom} {pos} + NA NA NA NA NA NA", ("A", "R", "G", "N"))


def _write_text(store: Store, n_markers: int, path: Path, header: str, lead: str, calls: tuple[str, ...]) -> None:
    cells, lead = np.array([f"\t{call}" for call in calls], bytes), lead.replace(" ", "\t")
    with path.open("wb") as file:
        file.write("\t".join([header, *store.samples.ids]).encode() + b"\n")
        for codes, page in _pages(store, n_markers):
            for row, name, chrom, pos in zip(codes, page.name, page.chrom, page.pos, strict=True):
                file.write(lead.format(name=name, chrom=chrom, pos=pos).encode() + cells.take(row).tobytes() + b"\n")


def _pages(store: Store, n_markers: int) -> Iterator[tuple[np.ndarray, Markers]]:
    for number, start in enumerate(range(0, n_markers, store.page_markers)):
        indices = np.arange(start, min(start + store.page_markers, n_markers))
        yield read_codes(store, indices), store.page(number)[: len(indices)]
