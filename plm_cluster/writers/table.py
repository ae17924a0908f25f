"""A table of numbers: a row for each marker, with its place and its alleles before the samples' dosages."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..formats.columns import OUR_TABLE
from ..genotypes import NO_POSITION, Markers, Source
from ..tsv import header_line, table_text
from .base import CellTexts, Writer, first_lines


class TableWriter(Writer):
    kind = "a table of genotypes"

    def __init__(self, source: Source, chromosomes: Sequence[str]) -> None:
        super().__init__(source, chromosomes)
        coding = source.coding
        self._cells = CellTexts.of_numbers(coding.decode(np.arange(coding.missing + 1)), missing="NA")

    @staticmethod
    def is_ours(path: Path) -> bool:
        (header,) = first_lines(path, 1)
        return header.startswith("\t".join(OUR_TABLE).encode())

    def header(self) -> list[bytes]:
        return [header_line([*OUR_TABLE, *self.sample_names()]).encode()]

    def batch(self, rows: np.ndarray, markers: Markers) -> list[bytes]:
        columns = (
            markers.name,
            _none_if_empty(markers.chrom),
            pd.Series(markers.pos, dtype="Int64").mask(markers.pos == NO_POSITION),
            markers.cm,
            _none_if_empty(markers.effect_allele),
            _none_if_empty(markers.other_allele),
        )
        text = table_text(pd.DataFrame(dict(zip(OUR_TABLE, columns, strict=True))), has_header=False)
        leads = text.split("\n")[:-1]
        return [self._cells.lines(leads, self.codes(rows))]


def _none_if_empty(texts: list[str]) -> list[str | None]:
    return [text or None for text in texts]
