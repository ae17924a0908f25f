"""PLINK 1's .bed, .bim and .fam. The effect allele is in column 5 of the .bim, which PLINK 2 takes as ALT."""

import re
from pathlib import Path

import numpy as np

from ..formats.plink import BED_MAGIC
from ..genotypes import CALLS, UNKNOWN_SEX, Markers
from .base import NO_CHROMOSOME, Writer, first_lines

_BED_CODES = np.array([3, 2, 0, 1], np.uint8)  # for 0, 1 and 2 copies of the first allele, and for a missing call
_UNKNOWN = "0"  # PLINK's mark for a family or an allele that is not known
_OUR_FAM_LINE = re.compile(rb"\S+\t\S+\t0\t0\t[012]\tNA\n")


class BedWriter(Writer):
    kind = "PLINK's .bed"
    groups_chromosomes = True

    @staticmethod
    def paths(out: Path) -> list[Path]:
        return [out, out.with_suffix(".bim"), out.with_suffix(".fam")]

    @staticmethod
    def is_ours(path: Path) -> bool:
        """The format has no place for a writer's name. Our .fam has no parents, and NA where PLINK writes -9."""
        (start,) = first_lines(path, 1)
        if path.suffix == ".fam":
            return bool(start) and all(map(_OUR_FAM_LINE.fullmatch, path.read_bytes().splitlines(keepends=True)))
        is_of_its_kind = start.count(b"\t") == 5 if path.suffix == ".bim" else start.startswith(BED_MAGIC)
        return is_of_its_kind and BedWriter.is_ours(path.with_suffix(".fam"))

    def header(self) -> list[bytes]:
        samples = self.source.samples
        families = self.first_words(samples.family_ids or [""] * len(samples), _UNKNOWN)
        ids = ["X0" if name == _UNKNOWN else name for name in self.words(samples.ids, ".")]
        self.note("the ID 0, which PLINK refuses, is X0", samples.ids.count(_UNKNOWN))
        names = [f"{family}\t{name}" for family, name in zip(families, ids, strict=True)]
        self.check_distinct(names if samples.family_ids else ids)
        sexes = samples.sexes or [UNKNOWN_SEX] * len(samples)
        fam = "".join(f"{name}\t0\t0\t{sex}\tNA\n" for name, sex in zip(names, sexes, strict=True))
        return [BED_MAGIC, b"", fam.encode()]

    def batch(self, rows: np.ndarray, markers: Markers) -> list[bytes]:
        bed = CALLS.pack(_BED_CODES[self.calls(rows, markers)])
        effects, others = self.alleles(markers)
        columns = zip(
            self.first_words(markers.chrom, NO_CHROMOSOME),
            self.words(markers.name, "."),
            np.nan_to_num(markers.cm).tolist(),
            markers.pos.clip(min=0).tolist(),  # PLINK would leave out a marker with a negative position
            self.words(effects, _UNKNOWN),
            self.words(others, _UNKNOWN),
            strict=True,
        )
        bim = "".join(map("%s\t%s\t%.12g\t%d\t%s\t%s\n".__mod__, columns))
        return [bed.tobytes(), bim.encode(), b""]
