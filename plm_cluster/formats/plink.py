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

BED_MAGIC = b"\x6c\x1b\x01"
_CACHED_BYTES = 1 << 18  # so many stay in a core's cache from one step to the next
_NO_ALLELE = frozenset(("0", "."))


def read_plink(bed: Path, bim: Path, fam: Path) -> Source:
    size = _checked_size(bed)
    samples = read_samples(fam)
    marker_lines = MarkerLines(bim)
    n_markers = marker_lines.count()
    row_bytes = CALLS.row_bytes(len(samples))
    expected_size = len(BED_MAGIC) + n_markers * row_bytes
    if size != expected_size:
        raise InputError(
            f"{bed} has {size:,} bytes, but {count(n_markers, 'marker')} in {bim.name} and "
            f"{count(len(samples), 'sample')} in {fam.name} need {expected_size:,}. "
            "It is cut short, or the three files do not belong together."
        )

    def decode(read: Callable[[], np.ndarray], n_bytes: int, parse: Callable[[], Markers]) -> Batch:
        data = read()
        if len(data) != n_bytes:
            raise changed_while_read(bed)
        rows = _recoded(data).reshape(-1, row_bytes)
        _clear_padding(rows, len(samples), bed, fam)
        markers = parse()
        _blank_unknown_alleles(markers)
        return rows, markers

    def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
        """A compressed .bed can be read only in order, so it is read here. A plain one is read by each batch."""
        is_compressed = bed.suffix.lower() != ".bed"
        offset = len(BED_MAGIC)
        with opened(bed, "rb") as file:
            file.seek(offset)
            for n_lines, parse in marker_lines.batches(sizes):
                n_bytes = n_lines * row_bytes
                read: Callable[[], np.ndarray]
                if is_compressed:
                    read = np.frombuffer(file.read(n_bytes), np.uint8).copy
                else:
                    read = partial(_read_bytes, bed, offset, n_bytes)
                yield partial(decode, read, n_bytes, parse)
                offset += n_bytes

    return Source(str(bed), samples, n_markers, CALLS, batches, has_ploidy=True, is_packed=True)


def _checked_size(bed: Path) -> int:
    """The uncompressed size of a .bed, which is refused unless it begins as one with markers in rows."""
    with opened(bed, "rb") as file:
        magic = file.read(len(BED_MAGIC))
        size = file.seek(0, os.SEEK_END)
    if magic == BED_MAGIC:
        return size
    is_bed = magic[:2] == BED_MAGIC[:2]
    cause = "has samples in rows, as old versions of PLINK wrote" if is_bed else "is no PLINK .bed file"
    raise InputError(f"{bed} {cause}. Write it again with `plink --make-bed`.")


def _read_bytes(path: Path, offset: int, n_bytes: int) -> np.ndarray:
    """Up to `n_bytes` of a file, from `offset` on."""
    data = np.empty(n_bytes, np.uint8)
    with reading(path), path.open("rb") as file:
        file.seek(offset)
        n_read = file.readinto(data.data)
    return data[:n_read]


def _clear_padding(rows: np.ndarray, n_samples: int, bed: Path, fam: Path) -> None:
    """Zero the bits after the last sample in each row, which must be alike in all rows.

    The file's size cannot show that up to three lines of the .fam are lost, but calls in the place of padding do.
    """
    n_padding_calls = -n_samples % 4
    used_bits = 0xFF >> 2 * n_padding_calls
    padding_varies = np.ptp(rows[:, -1] | used_bits)
    if padding_varies:
        raise InputError(
            f"{bed} has calls for more than the {count(n_samples, 'sample')} in {fam.name}. "
            "Restore the lines that it has lost, and leave samples out with --remove."
        )
    rows[:, -1] &= used_bits


def _blank_unknown_alleles(markers: Markers) -> None:
    for alleles in (markers.effect_allele, markers.other_allele):
        if not _NO_ALLELE.isdisjoint(alleles):
            alleles[:] = ["" if allele in _NO_ALLELE else allele for allele in alleles]


def _recoded(data: np.ndarray) -> np.ndarray:
    """Turn PLINK's codes into ours, in place.

    PLINK's 00, 01, 10 and 11 are two copies, missing, one copy and none, which are our 10, 11, 01 and 00. So each
    call's high bit is flipped, and its low bit is flipped if the high bit was set.
    """
    for start in range(0, len(data), _CACHED_BYTES):
        part = data[start : start + _CACHED_BYTES]
        if len(part) % 8 == 0:
            part = part.view(np.uint64)
        low_bits = np.iinfo(part.dtype).max // 3  # 0101...01
        flips = part >> 1
        flips &= low_bits
        flips |= 2 * low_bits
        part ^= flips
    return data
