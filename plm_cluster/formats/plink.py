"""PLINK 1 binary files: .bed with .bim and .fam. The allele in column 5 of the .bim is counted."""

import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import InputError, count
from ..files import reading
from ..genotypes import CALLS, Batch, Samples, Source, check_size
from .maps import markers_from
from .text import Line, key, lines, opened

_MAGIC = b"\x6c\x1b\x01"


def plink_files(path: Path) -> tuple[Path, Path, Path] | None:
    """The .bed, .bim and .fam, given one of them or their shared prefix. Each may be gzipped."""
    name = os.fspath(path).removesuffix(".gz")
    prefix = name[:-4] if name.endswith((".bed", ".bim", ".fam")) else None if path.is_file() else name
    if prefix is None:
        return None
    bed, bim, fam = (
        next(filter(Path.exists, (plain, Path(f"{plain}.gz"))), plain)
        for plain in (Path(prefix + suffix) for suffix in (".bed", ".bim", ".fam"))
    )
    if path.name.endswith((".bed", ".bed.gz")):
        return path, bim, fam
    return (bed, bim, fam) if prefix != name or bed.exists() else None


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
    people = [_fields(fam, line, 2, None) for line in lines(fam)]
    if people and [key(name) for name in people[0][:2]] == ["fid", "iid"]:
        del people[0]
    samples = Samples([fields[1] for fields in people], [fields[0] for fields in people])
    n_markers, row_bytes = sum(1 for _ in lines(bim)), CALLS.row_bytes(len(samples))
    check_size(bed, len(samples), n_markers)
    if size != (expected := 3 + n_markers * row_bytes):
        raise InputError(
            f"{bed} has {size:,} bytes, but {count(n_markers, 'marker')} in {bim.name} and "
            f"{count(len(samples), 'sample')} in {fam.name} need {expected:,}. "
            "It is cut short, or the three files do not belong together."
        )

    def read_plain(start: int, length: int) -> bytes:
        with reading(bed), bed.open("rb") as file:
            file.seek(start)
            return file.read(length)

    def decode(read: Callable[[], bytes], bim_lines: list[Line]) -> Batch:
        data = np.frombuffer(read(), np.uint8)
        if len(data) != len(bim_lines) * row_bytes:
            raise InputError(f"{bed} changed while it was being read.")
        # PLINK's 00, 01, 10 and 11 are two copies, missing, one and none: our 10, 11, 01 and 00.
        rows = (data ^ (data >> 1 & 0x55) ^ 0xAA).reshape(-1, row_bytes)
        used = 0xFF >> 2 * (-len(samples) % 4)
        # The size cannot show that up to three lines of the .fam are lost, but calls in the place of padding do.
        if np.ptp(rows[:, -1] | used):
            raise InputError(
                f"{bed} has calls for more than the {count(len(samples), 'sample')} in {fam.name}. "
                "Restore the lines that it has lost, and leave samples out with --remove."
            )
        rows[:, -1] &= used
        chrom, name, cm, pos, effect, other = zip(*(_fields(bim, line, 6, 6) for line in bim_lines), strict=True)
        columns = {"name": name, "chrom": chrom, "pos": pos, "cm": cm}
        markers = markers_from(dict(columns), lambda row: f"{bim}, line {bim_lines[row][0]}")
        markers.effect_allele, markers.other_allele = (
            ["" if allele in ("0", ".") else allele for allele in alleles] for alleles in (effect, other)
        )
        return rows, markers

    def batches(size: int) -> Iterator[Callable[[], Batch]]:
        rest, start = lines(bim), 3
        with opened(bed, "rb") as file:
            file.seek(start)
            while bim_lines := list(itertools.islice(rest, size)):
                length = len(bim_lines) * row_bytes
                read = partial(bytes, file.read(length)) if bed.suffix == ".gz" else partial(read_plain, start, length)
                yield partial(decode, read, bim_lines)
                start += length

    return Source(str(bed), samples, n_markers, CALLS, batches)


def _fields(path: Path, line: Line, least: int, most: int | None) -> list[str]:
    fields = line[1].split()
    if len(fields) > 6 and line[1].strip().count("\t") >= 5:  # a name with a space in it
        fields = [field.strip() for field in line[1].strip().split("\t")]
    if not least <= len(fields) <= (most or len(fields)):
        raise InputError(f"{path}, line {line[0]}: the row has {count(len(fields), 'field')}, and PLINK writes 6.")
    return fields
