"""Read a store: the rows of a slice with their checksums checked, and the map of the few markers that are reported."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from ..errors import InputError
from ..files import reading
from ..genotypes import Coding, Markers, Samples, dosage_coding
from ..projection import Projected
from . import layout

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FIRST_NAMES = re.compile(rb"\x09genotypes.{14}\x07samples", re.DOTALL)  # as HDF5 lists them in a store's first bytes
_SPARSE = 32  # markers further apart than this are read one by one
_READ_BYTES = 1 << 20  # small enough to stay in a core's cache from the read to the checksum and the copy


def is_store(path: Path) -> bool:
    """Whether the file is, or by its name is meant to be, a store."""
    return path.suffix.lower() in (".h5", ".hdf5") or _has_signature(path)


def is_ours(path: Path) -> bool:
    """Whether the file is a store of whatever version, or what damage has left of one."""
    with suppress(OSError, KeyError, RuntimeError), h5py.File(path, "r", locking=False) as file:
        return _is_our_header(file.attrs)
    with suppress(OSError), path.open("rb") as raw:
        return bool(_FIRST_NAMES.search(raw.read(1024)))
    return False


def _is_our_header(header: Mapping[str, Any]) -> bool:
    return str(header.get("format")) == str(np.bytes_(layout.FORMAT))


def _has_signature(path: Path) -> bool:
    """Whether the file begins as HDF5 files do."""
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


class Store:
    """With `expand`, projected genotypes are read as dosages like any others."""

    def __init__(self, path: Path, expand: bool = False) -> None:
        self.path = path
        with ExitStack() as stack:
            with reading(path):
                self._raw = stack.enter_context(path.open("rb"))
            with self._undamaged():
                # Through one descriptor, header and rows are of the same file even if it is replaced meanwhile.
                self._file = stack.enter_context(h5py.File(self._raw, "r"))
                self._read_header()
            self._stack = stack.pop_all()
        self.coding = self._coding
        if expand and isinstance(self._coding, Projected):
            self.coding = dosage_coding(self._coding.low, self._coding.high)
        self.row_bytes = self.coding.row_bytes(self.n_samples)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _read_header(self) -> None:
        header = dict(self._file.attrs)
        if not _is_our_header(header):
            raise InputError(f"{self.path} is an HDF5 file, but not a store. Make one with `plm convert`.")
        self.format_version = int(header["format_version"])
        if self.format_version > layout.FORMAT_VERSION:
            raise InputError(
                f"{self.path} was written by a newer plm-cluster: it has format version {self.format_version}, "
                f"and this release reads up to {layout.FORMAT_VERSION}. Upgrade plm-cluster."
            )
        self.n_samples, self.n_markers = int(header["n_samples"]), int(header["n_markers"])
        self._coding = Coding(int(header["bits"]), float(header["scale"]), float(header["low"]), float(header["high"]))
        if self._coding.bits == Projected.bits:
            shares, families, parents = (self._file[f"projection/{name}"][:] for name in layout.PROJECTION)
            shares, parents = shares.reshape(self.n_samples, -1), parents.reshape(-1, 2)
            self._coding = Projected(**vars(self._coding), shares=shares, families=families, parents=parents)
        self._row_bytes = self._coding.row_bytes(self.n_samples)
        self.checksum: str = header["checksum"].decode()
        self.origin: str = header["origin"].decode()
        self.written_by: str = header["written_by"].decode()
        self._block, self.page_markers = int(header["block_markers"]), int(header["page_markers"])
        self._checksums = self._file["checksums"][:]
        rows = self._file["genotypes"]
        self._offset = rows.id.get_offset()
        if self._offset is None or rows.nbytes != self.n_markers * self._row_bytes:
            raise self._damage("its genotypes are not one contiguous dataset of the size in its header")
        if len(self._checksums) != -(-self.n_markers // self._block):
            raise self._damage("some of its checksums are missing")
        self._checked = np.zeros(len(self._checksums), bool)
        self._datasets: dict[str, Any] = {}

    @cached_property
    def samples(self) -> Samples:
        with self._undamaged():
            group = self._file["samples"]
            families = layout.split_lines(group["family_id"][:]) if "family_id" in group else None
            sexes = group["sex"][:].tolist() if "sex" in group else None
            return Samples(layout.split_lines(group["id"][:]), families, sexes)

    @property
    def n_pages(self) -> int:
        return -(-self.n_markers // self.page_markers)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Copy the rows of markers, given in rising order, into `out`. Several threads may call this at once.

        A block is read whole and checked the first time that any of it is wanted.
        """
        if self.coding is self._coding:
            self._read(indices, out)
            return
        rows, size = np.empty((len(indices), self._row_bytes), np.uint8), max(1, _READ_BYTES // self.row_bytes // 4)
        self._read(indices, rows)
        for start in range(0, len(rows), size):
            dosages = self._coding.decode(self._coding.unpack(rows[start : start + size], self.n_samples))
            out[start : start + size, : self.row_bytes] = self.coding.encode(dosages)

    def _read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if not len(indices):
            return
        first, stop = int(indices[0]), int(indices[-1]) + 1
        blocks = slice(first // self._block, -(-stop // self._block))
        if stop - first == len(indices) and out.shape[1] == self._row_bytes and out.flags.c_contiguous:
            is_checked = self._checked[blocks].all()
            if is_checked or (first % self._block, stop % self._block) == (0, 0):
                self._read_rows(first, out)
                if not is_checked:
                    self._check(blocks, out)
                return
        if stop - first > _SPARSE * len(indices) and self._checked[indices // self._block].all():
            for index, row in zip(indices.tolist(), out[:, : self._row_bytes], strict=True):
                self._read_rows(index, row)
        else:
            self._read_through_buffer(indices, out[:, : self._row_bytes])

    def _read_through_buffer(self, indices: np.ndarray, out: np.ndarray) -> None:
        span = self._block * max(1, _READ_BYTES // (self._block * self._row_bytes))
        buffer, done = np.empty((span, self._row_bytes), np.uint8), 0
        while done < len(indices):
            start = int(indices[done]) // self._block * self._block
            wanted = indices[done : done + span] - start
            wanted = wanted[: np.searchsorted(wanted, span)]
            first, stop = int(wanted[0]), int(wanted[-1]) + 1
            blocks = slice(start // self._block, -(-(start + stop) // self._block))
            if self._checked[blocks].all():
                self._read_rows(start + first, buffer[first:stop])
            else:
                rows = buffer[: min(blocks.stop * self._block, self.n_markers) - start]
                self._read_rows(start, rows)
                self._check(blocks, rows)
            out[done : done + len(wanted)] = buffer[first:stop] if stop - first == len(wanted) else buffer[wanted]
            done += len(wanted)

    def _read_rows(self, start: int, rows: np.ndarray) -> None:
        rest, offset = rows.data.cast("B"), self._offset + start * self._row_bytes
        with reading(self.path):
            while rest:
                if not (got := os.preadv(self._raw.fileno(), [rest], offset)):
                    raise self._damage("it is cut short")
                rest, offset = rest[got:], offset + got

    def _check(self, blocks: slice, rows: np.ndarray) -> None:
        found = layout.block_checksums(rows, blocks.start, self._block)
        if len(wrong := np.flatnonzero(found != self._checksums[blocks])):
            marker = (blocks.start + int(wrong[0])) * self._block
            last = min(marker + self._block, self.n_markers)
            raise self._damage(f"the checksum of markers {marker + 1:,} to {last:,} is wrong")
        self._checked[blocks] = True

    def check_whole(self) -> None:
        """Read all of the store, so that any damage is found now."""
        size = self._block * max(1, _READ_BYTES // (self._block * self._row_bytes))
        rows = np.empty((size, self._row_bytes), np.uint8)
        for start in range(0, self.n_markers, size):
            indices = np.arange(start, min(start + size, self.n_markers))
            self._read(indices, rows[: len(indices)])
        with self._undamaged():
            for group in ("samples", "pages", "markers"):
                for name in self._file[group]:
                    dataset = self._file[group][name]
                    for start in range(0, len(dataset), _READ_BYTES):
                        dataset[start : start + _READ_BYTES]  # HDF5 checks each chunk as it reads it

    def page(self, number: int) -> Markers:
        """The map of `page_markers` markers."""
        columns: dict[str, Any] = {name: self.texts(name, number) for name in layout.TEXT_COLUMNS}
        return Markers(**columns, **{name: self.numbers(name, number) for name in layout.NUMBER_COLUMNS})

    def numbers(self, column: str, page: int) -> Any:
        with self._undamaged():
            return self._dataset(f"markers/{column}")[page * self.page_markers : (page + 1) * self.page_markers]

    def texts(self, column: str, page: int) -> list[str]:
        with self._undamaged():
            start, stop = self._dataset(f"pages/{column}")[page : page + 2]
            return layout.split_lines(self._dataset(f"markers/{column}")[start:stop])

    def markers(self, indices: Sequence[int] | np.ndarray) -> Markers:
        """The map of some markers, in the order given."""
        distinct, order = np.unique(np.asarray(indices, np.int64), return_inverse=True)
        pages, starts = np.unique(distinct // self.page_markers, return_index=True)
        rows = np.split(distinct % self.page_markers, starts)[1:]
        parts = [self.page(number).take(own) for number, own in zip(pages.tolist(), rows, strict=True)]
        return Markers.joined([Markers.named([]), *parts]).take(order)

    def _dataset(self, name: str) -> Any:
        if name not in self._datasets:
            self._datasets[name] = self._file[name]
        return self._datasets[name]

    @contextmanager
    def _undamaged(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, KeyError, RuntimeError, ValueError, OverflowError) as error:
            cut = "truncated file" in str(error)
            raise self._damage("it is cut short" if cut else "HDF5 cannot read it") from None

    def _damage(self, cause: str) -> InputError:
        command = "project" if isinstance(getattr(self, "_coding", None), Projected) else "convert"
        if is_ours(self.path):
            remedy = f"make it again with `plm {command} --overwrite`"
        else:
            remedy = f"delete it and make it again with `plm {command}`"
        return InputError(f"{self.path} is damaged: {cause}. Copy it again, or {remedy}.")
