"""HapMap text as TASSEL writes it, with one letter for each call."""

from pathlib import Path

import numpy as np

from ..formats.hapmap import OUR_CENTER
from ..formats.letters import INDEL_HETEROZYGOTE, IUPAC
from ..genotypes import Markers
from ..tsv import in_quotes
from .base import NO_CHROMOSOME, STAND_IN_EFFECT, STAND_IN_OTHER, CellTexts, Writer, first_lines

_COLUMNS = (
    *("rs#", "alleles", "chrom", "pos", "strand", "assembly#"),
    *("center", "protLSID", "assayLSID", "panelLSID", "QCcode"),
)
_LETTERS = "ACGT+-RYSWKM0N"
_CELLS = CellTexts(_LETTERS)
_ALLELES = frozenset("ACGT+-")
_HETEROZYGOTES = {frozenset(bases): letter for letter, bases in IUPAC.items()}


class HapMapWriter(Writer):
    kind = "HapMap"

    @staticmethod
    def is_ours(path: Path) -> bool:
        _, first_row = first_lines(path, 2)
        cells = first_row.split(b"\t")
        center = _COLUMNS.index("center")
        return len(cells) > center and cells[center] == OUR_CENTER.encode()

    def header(self) -> list[bytes]:
        return [("\t".join([*_COLUMNS, *_as_cells(self.sample_names())]) + "\n").encode()]

    def batch(self, rows: np.ndarray, markers: Markers) -> list[bytes]:
        calls = self.calls(rows, markers)
        effects, others = self.alleles(markers)
        pairs = list(map(_as_single_letters, others, effects))
        self.note_stand_ins(pairs.count(None), "are not single letters")
        fitted = [pair or (STAND_IN_OTHER, STAND_IN_EFFECT) for pair in pairs]
        letters_of_calls = np.array([_letters(*pair) for pair in fitted], np.uint8)
        columns = zip(
            _as_cells(self._marker_names(markers)),
            map("/".join, fitted),
            _as_cells(self.words(markers.chrom, NO_CHROMOSOME)),
            markers.pos.clip(min=0).tolist(),
            strict=True,
        )
        leads = map(f"%s\t%s\t%s\t%d\t+\tNA\t{OUR_CENTER}\tNA\tNA\tNA\tNA".__mod__, columns)
        return [_CELLS.lines(leads, np.take_along_axis(letters_of_calls, calls, axis=1))]

    def _marker_names(self, markers: Markers) -> list[str]:
        """A line that begins with ## is a comment, so such a name gets an apostrophe, which we take off on reading."""
        names = self.words(markers.name, ".")
        self.note("names have ' before a first ##", sum(name.startswith("##") for name in names))
        return [f"'{name}" if name.startswith("##") else name for name in names]


def _as_cells(names: list[str]) -> list[str]:
    return [in_quotes(name) if '"' in name else name for name in names]


def _as_single_letters(other: str, effect: str) -> tuple[str, str] | None:
    """Both alleles as single letters, if they can be. An allele that is not known takes a letter that is free."""
    other = other.upper()
    effect = effect.upper()
    if other and effect and len(other) != len(effect) and (other + effect).isalpha():
        # The longer allele is an insertion, and the shorter a deletion.
        return ("-", "+") if len(effect) > len(other) else ("+", "-")
    spare = STAND_IN_EFFECT if STAND_IN_OTHER in (other, effect) else STAND_IN_OTHER
    pair = (other or spare, effect or spare)
    return pair if len(_ALLELES.intersection(pair)) == 2 else None


def _letters(other: str, effect: str) -> list[int]:
    """The places in `_LETTERS` of 0, 1 and 2 copies of the effect allele, and of a missing call."""
    heterozygote = _HETEROZYGOTES.get(frozenset((other, effect)), INDEL_HETEROZYGOTE)
    return [_LETTERS.index(letter) for letter in (other, heterozygote, effect, "N")]
