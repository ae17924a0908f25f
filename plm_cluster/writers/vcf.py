"""VCF, with the effect allele as ALT. Calls of any ploidy are written as GT, and dosages as DS."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..formats.vcf import FIXED_COLUMNS
from ..genotypes import CALLS, Markers, Source
from ..version import __version__
from .base import NO_CHROMOSOME, CellTexts, Writer, first_lines

_SOURCE = "##source=plm-cluster"
_GT = '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">'
_DS = '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage of the ALT allele">'
_ANY_BASE = "N"


class VcfWriter(Writer):
    kind = "VCF"
    groups_chromosomes = True

    def __init__(self, source: Source, chromosomes: Sequence[str]) -> None:
        super().__init__(source, chromosomes)
        coding = source.coding
        ploidy = round(coding.high - coding.low)
        # The copies of ALT for each code. Dosages of -1 to 1 become 0 to 2. So do those of 0 to 1, unless they are a
        # haploid's calls.
        copies = coding.decode(np.arange(coding.missing + 1)) - round(coding.low)
        if ploidy == 1 and coding.top > 1:
            ploidy = 2
            copies *= 2
        is_fraction = np.abs(copies - np.rint(copies)) > 1e-6
        if coding.bits == CALLS.bits or self._are_all_calls(is_fraction):
            self.keys = "GT"
            self.declarations = [_GT]
            self.cells = CellTexts([_call(n_copies, ploidy) for n_copies in copies.tolist()])
        else:
            self.keys = "DS"
            self.declarations = [_DS]
            self.cells = CellTexts.of_numbers(copies, missing=".")

    def _are_all_calls(self, is_fraction: np.ndarray) -> bool:
        """Whether every genotype is a whole number of copies, given which codes are not."""
        for make in self.source.batches(itertools.repeat(self.batch_size)):
            rows, _ = make()
            if is_fraction[self.codes(rows)].any():
                return False
        return True

    @staticmethod
    def is_ours(path: Path) -> bool:
        _, second_line = first_lines(path, 2)
        return second_line.startswith(_SOURCE.encode())

    def header(self) -> list[bytes]:
        names = self.sample_names()
        self.check_distinct(names)
        contigs = dict.fromkeys(self.first_words(list(self.chromosomes), NO_CHROMOSOME))
        lines = [
            "##fileformat=VCFv4.2",
            f"{_SOURCE} {__version__}",
            *(f"##contig=<ID={contig}>" for contig in contigs),
            *self.declarations,
            "\t".join([*FIXED_COLUMNS, *names]),
        ]
        return ["".join(line + "\n" for line in lines).encode()]

    def batch(self, rows: np.ndarray, markers: Markers) -> list[bytes]:
        codes = self.codes(rows)
        effects, others = self.alleles(markers)
        for row, allele in enumerate(effects):
            if not allele:  # an ALT allele that is not known still needs a letter if some sample carries it
                is_carried = not np.isin(codes[row], (0, self.source.coding.missing)).all()
                effects[row] = _ANY_BASE if is_carried else "."
        columns = zip(
            self.first_words(markers.chrom, NO_CHROMOSOME),
            markers.pos.clip(min=0).tolist(),
            self.words(markers.name, "."),
            self.words(others, _ANY_BASE),
            self.words(effects, "."),
            strict=True,
        )
        leads = map(f"%s\t%d\t%s\t%s\t%s\t.\t.\t.\t{self.keys}".__mod__, columns)
        return [self.cells.lines(leads, codes)]


def _call(copies: float, ploidy: int) -> str:
    """The GT with so many copies of ALT. Codes that are not in use get a missing one."""
    if not 0 <= copies < ploidy + 0.5:
        return "/".join("." * ploidy)
    n_alt = round(copies)
    return "/".join("0" * (ploidy - n_alt) + "1" * n_alt)
