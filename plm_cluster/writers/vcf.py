"""VCF, with the effect allele as ALT. Calls are written as GT, and anything else as DS."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..genotypes import CALLS, Markers, Source
from ..version import __version__
from .base import NO_CHROMOSOME, CellTexts, Writer
from .bgzf import first_lines

_SOURCE = "##source=plm-cluster"
_COLUMNS = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT")
_GT = '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">'
_DS = '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage of the ALT allele">'
_ANY_BASE = "N"


class VcfWriter(Writer):
    kind = "VCF"
    groups_chromosomes = True

    def __init__(self, source: Source, chromosomes: Sequence[str]) -> None:
        super().__init__(source, chromosomes)
        coding = source.coding
        if coding.bits == CALLS.bits:
            self.keys = "GT"
            self.declarations = [_GT]
            self.cells = CellTexts(_calls(round(coding.high - coding.low), coding.top))
        else:
            self.keys = "DS"
            self.declarations = [_DS]
            dosages = coding.decode(np.arange(coding.missing + 1))
            self.cells = CellTexts.of_numbers(dosages - round(coding.low), missing=".")  # -1 to 1 becomes 0 to 2

    @staticmethod
    def is_ours(path: Path) -> bool:
        return first_lines(path, 2)[1].startswith(_SOURCE.encode())

    def header(self) -> list[bytes]:
        names = self.sample_names()
        self.check_distinct(names)
        contigs = dict.fromkeys(self.words(list(self.chromosomes), NO_CHROMOSOME))
        lines = [
            "##fileformat=VCFv4.2",
            f"{_SOURCE} {__version__}",
            *(f"##contig=<ID={contig}>" for contig in contigs),
            *self.declarations,
            "\t".join([*_COLUMNS, *names]),
        ]
        return ["".join(line + "\n" for line in lines).encode()]

    def batch(self, rows: np.ndarray, markers: Markers) -> list[bytes]:
        codes = self.codes(rows)
        effects, others = self.alleles(markers)
        for row in (row for row, allele in enumerate(effects) if not allele):
            is_carried = not np.isin(codes[row], (0, self.source.coding.missing)).all()
            effects[row] = _ANY_BASE if is_carried else "."
        columns = zip(
            self.words(markers.chrom, NO_CHROMOSOME),
            markers.pos.clip(min=0).tolist(),
            self.words(markers.name, "."),
            self.words(others, _ANY_BASE),
            self.words(effects, "."),
            strict=True,
        )
        leads = map(f"%s\t%d\t%s\t%s\t%s\t.\t.\t.\t{self.keys}".__mod__, columns)
        return [self.cells.lines(leads, codes)]


def _calls(ploidy: int, top: int) -> list[str]:
    """The GT of each of the four codes, of which `top` is the ALT homozygote."""
    if top == 1:
        return ["0", "1", ".", "."]
    half = max(ploidy // 2, 1)
    halves = [("0", "0"), ("0", "1"), ("1", "1"), (".", ".")]
    return ["/".join([first] * half + [second] * half) for first, second in halves]
