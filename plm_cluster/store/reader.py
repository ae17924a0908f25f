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

from .. import stopping
from ..errors import InputError
from ..files import reading
from ..genotypes import Coding, Markers, Samples, dosage_coding
from ..projection import Projected
from ..threads import map_in_order
from . import layout

SIGNATURE = b"\x89HDF\r\n\x1a\n"
# HDF5 lists the names of these two members in a store's first bytes.
_FIRST_NAMES = re.compile(rb"\x09genotypes.{14}\x07samples", re.DOTALL)
_SPARSE = 32  # markers further apart than this are read one by one
_READS_AT_ONCE = 8  # by a thread that checks the whole store
_PAGES_AT_ONCE = 32
_READ_BYTES = 1 << 20  # small enough to stay in a core's cache from the read to the checksum and the copy


class DamagedStore(InputError):
    """A store that does not read as it was written."""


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
    """An open store. With `expand`, projected genotypes are read as dosages like any others.

    `coding` and `row_bytes` describe the rows that `read` gives, which differ from the stored rows only with `expand`.
    In this class a "block" is the markers that share a checksum, and a "page" those whose map is read together.
    """

    def __init__(self, path: Path, expand: bool = False) -> None:
        self.path = path
        with ExitStack() as stack:
            with reading(path):
                self._raw = stack.enter_context(path.open("rb"))
            with self._reporting_damage():
                # Through one descriptor, header and rows are of the same file even if it is replaced meanwhile.
                self._file = stack.enter_context(h5py.File(self._raw, "r"))
                self._read_header()
                self._locate_rows()
            self._stack = stack.pop_all()
        self.coding = self._stored_coding
        if expand and isinstance(self._stored_coding, Projected):
            self.coding = dosage_coding(self._stored_coding.low, self._stored_coding.high)
        self.row_bytes = self.coding.row_bytes(self.n_samples)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._datasets.clear()  # whenever h5py closes a file, it goes over all its objects that are still referred to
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
        self.n_samples = int(header["n_samples"])
        self.n_markers = int(header["n_markers"])
        self._stored_coding = self._read_coding(header)
        self._stored_row_bytes = self._stored_coding.row_bytes(self.n_samples)
        self.checksum: str = header["checksum"].decode()
        self.origin: str = header["origin"].decode()
        self.written_by: str = header["written_by"].decode()
        self._block_markers = int(header["block_markers"])
        self.page_markers = int(header["page_markers"])
        self._datasets: dict[str, Any] = {}

    def _read_coding(self, header: Mapping[str, Any]) -> Coding:
        coding = Coding(int(header["bits"]), float(header["scale"]), float(header["low"]), float(header["high"]))
        if coding.bits != Projected.bits:
            return coding
        shares = self._file["projection/shares"][:].reshape(self.n_samples, -1)
        families = self._file["projection/families"][:]
        parents = self._file["projection/parents"][:].reshape(-1, 2)
        return Projected(**vars(coding), shares=shares, families=families, parents=parents)

    def _locate_rows(self) -> None:
        """Find where the genotypes lie in the file, so that they can be read without HDF5, and load their checksums."""
        self._checksums = self._file["checksums"][:]
        rows = self._file["genotypes"]
        self._rows_offset = rows.id.get_offset()
        if self._rows_offset is None or rows.nbytes != self.n_markers * self._stored_row_bytes:
            raise self._damage("its genotypes are not one contiguous dataset of the size in its header")
        n_blocks = self._blocks_of(0, self.n_markers).stop
        if len(self._checksums) != n_blocks:
            raise self._damage("some of its checksums are missing")
        self._is_checked = np.zeros(n_blocks, bool)

    def _blocks_of(self, first: int, stop: int) -> slice:
        """The blocks that hold the markers from `first` up to `stop`."""
        return slice(first // self._block_markers, -(-stop // self._block_markers))

    @property
    def _buffer_markers(self) -> int:
        """How many markers are read at once: as many whole blocks as fit in `_READ_BYTES`, and at least one."""
        block_bytes = self._block_markers * self._stored_row_bytes
        return self._block_markers * max(1, _READ_BYTES // block_bytes)

    @cached_property
    def samples(self) -> Samples:
        with self._reporting_damage():
            group = self._file["samples"]
            families = layout.split_lines(group["family_id"][:]) if "family_id" in group else None
            sexes = group["sex"][:].tolist() if "sex" in group else None
            return Samples(layout.split_lines(group["id"][:]), families, sexes)

    @property
    def n_pages(self) -> int:
        return -(-self.n_markers // self.page_markers)

    @property
    def is_projected(self) -> bool:
        return isinstance(self._stored_coding, Projected)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Copy the rows of markers, given in rising order, into `out`. Several threads may call this at once.

        `out` has a row of at least `row_bytes` bytes for each marker. A block is read whole and checked the first time
        that any of it is wanted.
        """
        if self.coding is self._stored_coding:
            self._read_stored(indices, out)
        else:
            self._read_expanded(indices, out)

    def unchecked_rows(self, indices: np.ndarray) -> np.ndarray:
        """The stored rows of a few scattered markers, for a summary that damage to some of them could not sway.

        Checking them would read a whole block for each.
        """
        rows = np.empty((len(indices), self._stored_row_bytes), np.uint8)
        self._read_one_by_one(indices, rows)
        return rows

    def _read_expanded(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Read projected markers, and encode them as dosages a few at a time."""
        rows = np.empty((len(indices), self._stored_row_bytes), np.uint8)
        self._read_stored(indices, rows)
        size = max(1, _READ_BYTES // self.row_bytes // 4)  # a dosage takes four times the room in float64
        for start in range(0, len(rows), size):
            codes = self._stored_coding.unpack(rows[start : start + size], self.n_samples)
            dosages = self._stored_coding.decode(codes)
            out[start : start + size, : self.row_bytes] = self.coding.encode(dosages)

    def _read_stored(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Read rows as they are stored, in the cheapest way: straight into `out`, one by one, or through a buffer."""
        if not len(indices):
            return
        first = int(indices[0])
        stop = int(indices[-1]) + 1
        are_consecutive = stop - first == len(indices)
        if are_consecutive and out.shape[1] == self._stored_row_bytes and out.flags.c_contiguous:
            blocks = self._blocks_of(first, stop)
            if self._is_checked[blocks].all():
                self._read_consecutive(first, out)
                return
            are_whole_blocks = first % self._block_markers == 0 and stop % self._block_markers == 0
            if are_whole_blocks:
                self._read_consecutive(first, out)
                self._check_blocks(blocks, out)
                return
        unpadded = out[:, : self._stored_row_bytes]
        are_sparse = stop - first > _SPARSE * len(indices)
        if are_sparse and self._is_checked[indices // self._block_markers].all():
            self._read_one_by_one(indices, unpadded)
        else:
            self._read_through_buffer(indices, unpadded)

    def _read_one_by_one(self, indices: np.ndarray, out: np.ndarray) -> None:
        with reading(self.path):
            for index, row in zip(indices.tolist(), out, strict=True):
                self._fill(index, row)

    def _read_through_buffer(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Fill a buffer from the block of the next wanted marker on, copy out the wanted rows, and repeat."""
        span = self._buffer_markers
        buffer = np.empty((span, self._stored_row_bytes), np.uint8)
        n_done = 0
        while n_done < len(indices):
            start = int(indices[n_done]) // self._block_markers * self._block_markers  # the buffer's first marker
            wanted = indices[n_done : n_done + span] - start  # as rows of the buffer
            wanted = wanted[: np.searchsorted(wanted, span)]
            first = int(wanted[0])
            stop = int(wanted[-1]) + 1
            blocks = self._blocks_of(start, start + stop)
            if self._is_checked[blocks].all():
                self._read_consecutive(start + first, buffer[first:stop])
            else:
                end_of_blocks = min(blocks.stop * self._block_markers, self.n_markers)
                rows = buffer[: end_of_blocks - start]
                self._read_consecutive(start, rows)
                self._check_blocks(blocks, rows)
            are_consecutive = stop - first == len(wanted)
            out[n_done : n_done + len(wanted)] = buffer[first:stop] if are_consecutive else buffer[wanted]
            n_done += len(wanted)

    def _read_consecutive(self, first_marker: int, rows: np.ndarray) -> None:
        with reading(self.path):
            self._fill(first_marker, rows)

    def _fill(self, first_marker: int, rows: np.ndarray) -> None:
        """Fill `rows` from the file, with no check. One call to the system may give only a part of them."""
        unfilled = rows.data.cast("B")
        offset = self._rows_offset + first_marker * self._stored_row_bytes
        while unfilled:
            n_bytes = os.preadv(self._raw.fileno(), [unfilled], offset)
            if not n_bytes:
                raise self._damage("it is cut short")
            unfilled = unfilled[n_bytes:]
            offset += n_bytes

    def _check_blocks(self, blocks: slice, rows: np.ndarray) -> None:
        found = layout.block_checksums(rows, blocks.start, self._block_markers)
        wrong = np.flatnonzero(found != self._checksums[blocks])
        if len(wrong):
            marker = (blocks.start + int(wrong[0])) * self._block_markers
            last = min(marker + self._block_markers, self.n_markers)
            raise self._damage(f"the checksum of markers {marker + 1:,} to {last:,} is wrong")
        self._is_checked[blocks] = True

    def check_whole(self, threads: int = 1, rank: int = 0, n_ranks: int = 1) -> None:
        """Read all of the store, so that any damage is found now. Several ranks each read their share."""
        starts = range(0, self.n_markers, self._buffer_markers)
        own_starts = starts[len(starts) * rank // n_ranks : len(starts) * (rank + 1) // n_ranks]
        groups = [own_starts[first : first + _READS_AT_ONCE] for first in range(0, len(own_starts), _READS_AT_ONCE)]
        for _ in map_in_order(self._check_rows, groups, threads):
            stopping.check()
        with self._reporting_damage():
            parents = [self._file[name] for name in ("samples", "pages", "markers")]
            datasets = [parent[name] for parent in parents for name in parent]
            for dataset in datasets[rank::n_ranks]:
                for start in range(0, len(dataset), _READ_BYTES):
                    dataset[start : start + _READ_BYTES]  # HDF5 checks each chunk as it reads it

    def _check_rows(self, starts: range) -> None:
        rows = np.empty((self._buffer_markers, self._stored_row_bytes), np.uint8)
        for start in starts:
            indices = np.arange(start, min(start + len(rows), self.n_markers))
            self._read_stored(indices, rows[: len(indices)])

    def page(self, number: int) -> Markers:
        """The map of one page, which has `page_markers` markers unless it is the last."""
        columns: dict[str, Any] = {name: self.texts(name, number) for name in layout.TEXT_COLUMNS}
        return Markers(**columns, **{name: self.numbers(name, number) for name in layout.NUMBER_COLUMNS})

    def numbers(self, column: str, page: int) -> Any:
        """One page of a numeric column of the map."""
        with self._reporting_damage():
            return self._dataset(f"markers/{column}")[page * self.page_markers : (page + 1) * self.page_markers]

    def texts(self, column: str, page: int) -> list[str]:
        """One page of a text column of the map."""
        with self._reporting_damage():
            return layout.split_lines(self._lines_of_pages(column, page, page))

    def only_text(self, column: str, page: int) -> str | None:
        """The text that all of a page's markers have in a column, if they have the same, as most do a chromosome."""
        with self._reporting_damage():
            lines = self._lines_of_pages(column, page, page).tobytes()
            first_line = lines[: lines.index(b"\n") + 1]
            is_repeated = lines == first_line * (len(lines) // len(first_line))
            return first_line[:-1].decode() if is_repeated else None

    def markers(self, indices: Sequence[int] | np.ndarray, with_cm: bool = True) -> Markers:
        """The map of some markers, in the order given. Their cm take a third of the time, and are NaN if not wanted."""
        distinct, order = np.unique(np.asarray(indices, np.int64), return_inverse=True)
        columns: dict[str, Any] = {"pos": self.numbers_of("pos", distinct)}
        columns["cm"] = self.numbers_of("cm", distinct) if with_cm else np.full(len(distinct), np.nan)
        with self._reporting_damage():
            columns |= {name: layout.split_lines(self.lines_of(name, distinct)) for name in layout.TEXT_COLUMNS}
        return Markers(**columns).take(order)

    def numbers_of(self, column: str, indices: np.ndarray) -> np.ndarray:
        """A numeric column of the map, for markers with rising indices."""
        parts = [np.empty(0, layout.NUMBER_COLUMNS[column])]
        with self._reporting_damage():
            for near in self._on_neighbouring_pages(indices):
                parts.append(self._dataset(f"markers/{column}")[near[0] : near[-1] + 1][near - near[0]])
        return np.concatenate(parts)

    def lines_of(self, column: str, indices: np.ndarray) -> np.ndarray:
        """A text column of the map, for markers with rising indices: their bytes, with a line feed after each text."""
        parts = [np.empty(0, np.uint8)]
        with self._reporting_damage():
            for near in self._on_neighbouring_pages(indices):
                first_page, last_page = (near[[0, -1]] // self.page_markers).tolist()
                lines = self._lines_of_pages(column, first_page, last_page)
                parts.append(layout.some_lines(lines, near - first_page * self.page_markers))
        return np.concatenate(parts)

    def _lines_of_pages(self, column: str, first_page: int, last_page: int) -> np.ndarray:
        edges = self._dataset(f"pages/{column}")[first_page : last_page + 2]
        return self._dataset(f"markers/{column}")[edges[0] : edges[-1]]

    def _on_neighbouring_pages(self, indices: np.ndarray) -> list[np.ndarray]:
        """Rising indices, in groups whose pages are read at once."""
        if not len(indices):
            return []
        pages = indices // self.page_markers
        is_break = (np.diff(pages) > 1) | (np.diff(pages // _PAGES_AT_ONCE) > 0)
        return np.split(indices, np.flatnonzero(is_break) + 1)

    def _dataset(self, name: str) -> Any:
        if name not in self._datasets:
            self._datasets[name] = self._file[name]
        return self._datasets[name]

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        """Turn whatever h5py raises on a damaged file into a message."""
        try:
            yield
        except InputError:
            raise
        except (OSError, KeyError, RuntimeError, ValueError, OverflowError) as error:
            is_cut_short = "truncated file" in str(error)
            raise self._damage("it is cut short" if is_cut_short else "HDF5 cannot read it") from None

    def _damage(self, cause: str) -> DamagedStore:
        coding = getattr(self, "_stored_coding", None)  # the damage may have kept it from being read
        command = "project" if isinstance(coding, Projected) else "convert"
        if is_ours(self.path):
            remedy = f"make it again with `plm {command} --overwrite`"
        else:
            remedy = f"delete it and make it again with `plm {command}`"
        return DamagedStore(f"{self.path} is damaged: {cause}. Copy it again, or {remedy}.")
