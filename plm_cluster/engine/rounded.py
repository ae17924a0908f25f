"""Dosages as the three classes of calls."""

import numpy as np

from ..genotypes import Coding
from ..stats.marker_terms import homozygotes
from .reader import RowSource

_READ_BYTES = 1 << 22


def coding_of_classes(coding: Coding) -> Coding:
    """The coding of calls that has the same two ends."""
    low, high = homozygotes(coding)
    return Coding(2, (high - low) / 2, float(low), float(high))


def classes_of_codes(coding: Coding) -> np.ndarray:
    """The class of each code: 0 or 2 within half an allele copy of an end, 1 between those, and 3 if it is missing."""
    ends = coding_of_classes(coding)
    dosages = coding.low + coding.scale * np.arange(coding.missing)
    copies = np.round((dosages - ends.low) / (ends.high - ends.low) * coding.ploidy, 9)
    classes = np.select([copies <= 0.5, copies >= coding.ploidy - 0.5], [0, 2], 1)
    return np.append(classes, ends.missing).astype(np.uint8)


class RoundedDosages:
    """A source of dosages, read as the nearest calls. A dosage halfway between two calls goes to the homozygote."""

    def __init__(self, source: RowSource) -> None:
        self.coding = coding_of_classes(source.coding)
        self.n_samples = source.n_samples
        self._source = source
        self._call_of_code = classes_of_codes(source.coding)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        coding = self._source.coding
        row_bytes = coding.row_bytes(self.n_samples)
        n_at_once = max(1, _READ_BYTES // row_bytes)
        for start in range(0, len(indices), n_at_once):
            some = indices[start : start + n_at_once]
            rows = np.empty((len(some), row_bytes), np.uint8)
            self._source.read(some, rows)
            packed = self.coding.pack(self._call_of_code[coding.unpack(rows, self.n_samples)])
            out[start : start + len(some), : packed.shape[1]] = packed


def as_calls(source: RowSource) -> RowSource:
    """Calls of just 0 and 1 are the two homozygotes, and so are recoded too."""
    has_three_classes = source.coding.bits == 2 and source.coding.top == 2
    return source if has_three_classes else RoundedDosages(source)
