"""PLINK 1 binary files: .bed with .bim and .fam. The allele in column 5 of the .bim is counted.

A .bed is packed as a store is, but for the meaning of the four codes, so its calls are never unpacked.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import InputError, changed_while_read, count
from ..files import reading
from ..genotypes import CALLS, Batch, Markers, Source
from .plink_text import MarkerLines, read_samples
from .text import opened

_MAGIC = b"\x6c\x1b\x01"
_CACHED = 1 << 18  # bytes that stay in a core's cache from one step to the next
_NO_ALLELE = frozenset(("0", "."))


def read_plink(bed: Path, bim: Path, fam: Path) -> Source:
    with opened(bed, "rb") as file:
        magic = file.read(3)
        size = file.seek(0, os.SEEK_END)
    if magic != _MAGIC:
        cause = (
            "has samples in rows, as old versions of PLINK wrote"
            if magic[:2] == _MAGIC[:2]
            else "is no PLINK .bed file"
        )
        raise InputError(f"{bed} {cause}. Write it again with `plink --make-bed`.")
    samples, marker_lines = read_samples(fam), MarkerLines(bim)
    n_markers, row_bytes = marker_lines.count(), CALLS.row_bytes(len(samples))
    if size != (expected := 3 + n_markers * row_bytes):
        raise InputError(
            f"{bed} has {size:,} bytes, but {count(n_markers, 'marker')} in {bim.name} and "
            f"{count(len(samples), 'sample')} in {fam.name} need {expected:,}. "
            "It is cut short, or the three files do not belong together."
        )

    def read_plain(start: int, length: int) -> np.ndarray:
        data = np.empty(length, np.uint8)
        with reading(bed), bed.open("rb") as file:
            file.seek(start)
            return data[: file.readinto(data.data)]

    def decode(read: Callable[[], np.ndarray], length: int, parse: Callable[[], Markers]) -> Batch:
        if len(data := read()) != length:
            raise changed_while_read(bed)
        rows = _recoded(data).reshape(-1, row_bytes)
        used = 0xFF >> 2 * (-len(samples) % 4)
        # The size cannot show that up to three lines of the .fam are lost, but calls in the place of padding do.
        if np.ptp(rows[:, -1] | used):
            raise InputError(
                f"{bed} has calls for more than the {count(len(samples), 'sample')} in {fam.name}. "
                "Restore the lines that it has lost, and leave samples out with --remove."
            )
        rows[:, -1] &= used
        markers = parse()
        for alleles in (markers.effect_allele, markers.other_allele):
            if not _NO_ALLELE.isdisjoint(alleles):
                alleles[:] = ["" if allele in _NO_ALLELE else allele for allele in alleles]
        return rows, markers

    def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
        start, is_zipped = len(_MAGIC), bed.suffix.lower() != ".bed"
        with opened(bed, "rb") as file:
            file.seek(start)
            for n_lines, parse in marker_lines.batches(sizes):
                length = n_lines * row_bytes
                read = (
                    np.frombuffer(file.read(length), np.uint8).copy if is_zipped else partial(read_plain, start, length)
                )
                yield partial(decode, read, length, parse)
                start += length

    return Source(str(bed), samples, n_markers, CALLS, batches, has_ploidy=True, is_packed=True)


def _recoded(data: np.ndarray) -> np.ndarray:
    """In place. PLINK's 00, 01, 10 and 11 are two copies, missing, one and none: our 10, 11, 01 and 00."""
    for start in range(0, len(data), _CACHED):
        part = data[start : start + _CACHED]
        part = part if len(part) % 8 else part.view(np.uint64)
        low_bits = np.iinfo(part.dtype).max // 3
        high = part >> 1
        high &= low_bits
        high |= 2 * low_bits
        part ^= high
    return data
