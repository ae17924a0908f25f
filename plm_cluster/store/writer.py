"""Write a store, batch by batch, on any number of ranks and threads. Its contents do not depend on that number."""

import io
import itertools
import mmap
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import xxhash

from .. import stopping
from ..comm import Comm
from ..errors import PlmError, changed_while_read
from ..files import final_name, forget_cached, look_afresh, replacing, write_at, writing
from ..genotypes import Batch, Samples, Source
from ..log import Log
from ..projection import Projected
from ..version import __version__
from . import layout
from .reader import DamagedStore, Store

BATCH_GENOTYPES = 1 << 23
_CHUNK_BYTES = 1 << 15


class _Piece(NamedTuple):
    """Some bytes of the file."""

    offset: int
    data: bytes


@dataclass(frozen=True)
class _WrittenBatch:
    """What the root must still do for a batch."""

    n_markers: int
    columns: dict[str, np.ndarray]  # the values to append, by the name of their dataset
    ends: list[_Piece]  # the bytes of its rows that share a page of the file with others


def write_store(path: Path, source: Source, comm: Comm, log: Log, threads: int, origin: str = "") -> None:
    """Write a source as a store, and read it back before it gets its name. Every rank must call this.

    Each rank writes the rows of its batches straight into the file, and the root writes everything else. `origin`
    identifies the input, so that a later run can tell whether to convert it again.
    """
    block_markers = layout.block_markers(source.coding.row_bytes(len(source.samples)), source.n_markers)
    page_bytes = round(comm.max(mmap.PAGESIZE))
    # HDF5 writes through Python code, and takes a signal that is raised there for a failed write: see `_DeferringFile`.
    with stopping.stops(stopping.When.AT_CHECKS), ExitStack() as stack:
        stack.enter_context(writing(path))
        partial_path = comm.on_root(lambda: stack.enter_context(replacing(path)))
        metadata = _Metadata(stack, partial_path, source, block_markers) if comm.is_root else None
        offset: int = comm.broadcast(metadata.genotypes_offset if metadata else None)
        threads_by_rank = comm.allgather(threads)
        look_afresh(partial_path)
        with (
            partial_path.open("r+b", buffering=0) as rows_file,
            ThreadPoolExecutor(threads) as pool,
            log.progress("Writing the store", source.n_markers, "markers") as done,
        ):
            row_writer = _RowWriter(source, rows_file.fileno(), offset, block_markers, page_bytes)
            for written in _write_in_rounds(row_writer, pool, comm, threads_by_rank):
                assert metadata
                row_writer.write_ends(written)
                metadata.append(written)
                done(written.n_markers)
            source.check()
            os.fsync(rows_file.fileno())
        comm.barrier()
        if metadata:
            metadata.finish(origin)
        _read_back(partial_path, comm, threads)
    stopping.check()
    comm.barrier()
    look_afresh(path)


def _read_back(path: Path, comm: Comm, threads: int) -> None:
    """Collective. Every rank has closed the file, so one that opens it now is due all that the others wrote."""
    if len(set(comm.allgather(socket.gethostname()))) > 1:
        forget_cached(path)  # or a host might check its own copy, and not the server's
    try:
        with Store(path) as store:
            store.check_whole(threads, comm.rank, comm.size)
    except DamagedStore:
        raise PlmError(
            f"{final_name(path)} did not read back as it was written, so it is not kept. The file system has lost or "
            "changed some writes: use another one, or write from one host."
        ) from None
    comm.barrier()


class _RowWriter:
    """Writes batches of genotype rows to their places in the file. Any thread of any rank may write any batch.

    An NFS client may send a whole page for a write to a part of it, with stale bytes in the rest. So a batch writes
    only the pages that it fills, and the root writes all the others.
    """

    def __init__(self, source: Source, descriptor: int, offset: int, block_markers: int, page_bytes: int) -> None:
        self._page_bytes = page_bytes
        self._source = source
        self._descriptor = descriptor
        self._offset = offset
        self._block_markers = block_markers
        self._row_bytes = source.coding.row_bytes(len(source.samples))
        # A batch is a whole number of checksum blocks. One that is never unpacked can hold more markers.
        marker_size = self._row_bytes if source.is_packed else len(source.samples)
        most_markers = min(BATCH_GENOTYPES // marker_size, 1 << 15)
        self._batch_markers = block_markers * max(1, most_markers // block_markers)

    def batches(self) -> Iterator[tuple[int, Callable[[], Batch]]]:
        """Each batch's number, and the function that makes it."""
        return enumerate(self._source.batches(itertools.repeat(self._batch_markers)))

    def write(self, number: int, make: Callable[[], Batch]) -> _WrittenBatch:
        rows, markers = make()
        first_marker = number * self._batch_markers
        if first_marker + len(rows) > self._source.n_markers:
            raise changed_while_read(self._source.name)
        ends = self._write_whole_pages(rows.data.cast("B"), self._offset + first_marker * self._row_bytes)
        first_block = first_marker // self._block_markers
        columns = {"checksums": layout.block_checksums(rows, first_block, self._block_markers)}
        for name in layout.TEXT_COLUMNS:
            columns[f"markers/{name}"] = np.frombuffer(layout.join_lines(getattr(markers, name)), np.uint8)
        for name, dtype in layout.NUMBER_COLUMNS.items():
            columns[f"markers/{name}"] = np.asarray(getattr(markers, name), dtype)
        return _WrittenBatch(len(rows), columns, ends)

    def write_ends(self, written: _WrittenBatch) -> None:
        for offset, data in written.ends:
            write_at(self._descriptor, memoryview(data), offset)

    def _write_whole_pages(self, data: memoryview, offset: int) -> list[_Piece]:
        """Give what is left, before and after them."""
        start = min(-offset % self._page_bytes, len(data))
        stop = len(data) - (len(data) - start) % self._page_bytes
        write_at(self._descriptor, data[start:stop], offset + start)
        return [_Piece(offset, bytes(data[:start])), _Piece(offset + stop, bytes(data[stop:]))]


def _write_in_rounds(
    row_writer: _RowWriter, pool: ThreadPoolExecutor, comm: Comm, threads_by_rank: list[int]
) -> Iterator[_WrittenBatch]:
    """In each round, every thread of every rank writes one batch. Only the root yields them, in file order."""
    first_thread = sum(threads_by_rank[: comm.rank])
    local_threads = range(first_thread, first_thread + threads_by_rank[comm.rank])
    batches = row_writer.batches()
    last_round: list[Future[_WrittenBatch] | None] = []
    while True:
        # Other ranks' batches are dropped as they come, so that they take no memory here.
        this_round = [
            pool.submit(row_writer.write, *batch) if thread in local_threads else None
            for thread, batch in enumerate(itertools.islice(batches, sum(threads_by_rank)))
        ]
        # The threads have this round to work on while the root records the last one.
        finished = [future.result() for future in last_round if future]
        yield from itertools.chain.from_iterable(comm.gather(finished))
        if not this_round:
            return
        last_round = this_round


class _DeferringFile(io.FileIO):
    """A file that hides a failed write from HDF5, and raises it later, in `check`.

    After a failed write HDF5 cannot close its file, and may crash at exit.
    """

    error: OSError | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data)
        offset = self.tell()
        self._attempt(lambda: write_at(self.fileno(), view, offset))
        self.seek(offset + view.nbytes)
        return view.nbytes

    def truncate(self, size: int | None = None) -> int:
        self._attempt(lambda: io.FileIO.truncate(self, size))
        return size or 0

    def check(self) -> None:
        if self.error:
            raise self.error

    def _attempt(self, change: Callable[[], object]) -> None:
        try:
            change()
        except OSError as error:
            self.error = self.error or error


class _Metadata:
    """Writes all of a store but the genotype rows: the header, samples, map and checksums. Only the root has one."""

    def __init__(self, stack: ExitStack, path: Path, source: Source, block_markers: int) -> None:
        self._source = source
        self._n_written = 0
        self._raw = stack.enter_context(_DeferringFile(path, "x+"))
        # In this version of the format, HDF5 checksums its own structures.
        self._file = stack.enter_context(h5py.File(self._raw, "w", libver=("v110", "v110")))
        # For each dataset: the hash of its values, the values that wait to be written, and its length with those.
        self._hashes: dict[str, xxhash.xxh3_64] = {}
        self._pending: dict[str, list[np.ndarray]] = {}
        self._lengths: dict[str, int] = {}
        coding = source.coding
        self._header = {
            "format": np.bytes_(layout.FORMAT),
            "format_version": layout.FORMAT_VERSION if isinstance(coding, Projected) else 1,
            "n_samples": len(source.samples),
            "n_markers": source.n_markers,
            "bits": coding.bits,
            "scale": coding.scale,
            "low": coding.low,
            "high": coding.high,
            "block_markers": block_markers,
            "page_markers": layout.PAGE_MARKERS,
        }
        self._add_samples(source.samples)
        for name in layout.TEXT_COLUMNS:
            self._add(f"pages/{name}", np.zeros(1, "<i8"))  # the first page starts at byte 0
        if isinstance(coding, Projected):
            for name, dtype in layout.PROJECTION.items():
                self._add(f"projection/{name}", np.asarray(getattr(coding, name), dtype).ravel())
        self.genotypes_offset = self._allocate_genotypes()

    def _add_samples(self, samples: Samples) -> None:
        for name, texts in (("id", samples.ids), ("family_id", samples.family_ids)):
            if texts:
                self._add(f"samples/{name}", np.frombuffer(layout.join_lines(texts), np.uint8))
        if samples.sexes:
            self._add("samples/sex", np.array(samples.sexes, np.uint8))

    def _allocate_genotypes(self) -> int:
        """Reserve room for all the rows, unfilled, so that every rank can write to it. Return its offset."""
        source = self._source
        if source.coding.bits < 16:
            width = source.coding.row_bytes(len(source.samples))
            dtype = "u1"
        else:
            width = len(source.samples)
            dtype = "<u2"
        early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        rows = self._file.create_dataset("genotypes", (source.n_markers, width), dtype, dcpl=early, fill_time="never")
        return rows.id.get_offset()

    def append(self, written: _WrittenBatch) -> None:
        """Record the next batch's map and checksums, and the byte at which each new page of a text column starts."""
        first_to_end_page = -(self._n_written + 1) % layout.PAGE_MARKERS  # counted among the batch's markers
        for name in layout.TEXT_COLUMNS:
            line_ends = np.flatnonzero(written.columns[f"markers/{name}"] == ord("\n"))
            page_ends = line_ends[first_to_end_page :: layout.PAGE_MARKERS]
            n_bytes_before = self._lengths.get(f"markers/{name}", 0)
            self._add(f"pages/{name}", page_ends + 1 + n_bytes_before)
        for name, values in written.columns.items():
            self._add(name, values)
        self._n_written += written.n_markers
        self._raw.check()

    def finish(self, origin: str) -> None:
        """End the last page, write what still waits and the header, and close the file."""
        if self._n_written != self._source.n_markers:
            raise changed_while_read(self._source.name)
        if self._n_written % layout.PAGE_MARKERS:
            for name in layout.TEXT_COLUMNS:
                self._add(f"pages/{name}", np.array([self._lengths[f"markers/{name}"]], "<i8"))
        for name in self._pending:
            self._flush(name, is_last=True)
        texts = {"checksum": self._checksum(), "origin": origin or "none", "written_by": f"plm-cluster {__version__}"}
        self._file.attrs.update(self._header | {name: np.bytes_(text) for name, text in texts.items()})
        self._file.close()
        self._raw.check()
        os.fsync(self._raw.fileno())
        self._raw.close()

    def _checksum(self) -> str:
        """A hash of the header and of every dataset. The genotypes count through their blocks' checksums."""
        parts = [f"{name}={value}" for name, value in self._header.items()]
        parts += [f"{name}={digest.hexdigest()}" for name, digest in sorted(self._hashes.items())]
        return xxhash.xxh3_64_hexdigest(" ".join(parts).encode())

    def _add(self, name: str, values: np.ndarray) -> None:
        """Append values to a dataset. They wait in memory until there are enough to write."""
        self._hashes.setdefault(name, xxhash.xxh3_64()).update(values.data)
        self._lengths[name] = self._lengths.get(name, 0) + len(values)
        pending = self._pending.setdefault(name, [])
        pending.append(values)
        if len(pending) > 64 or len(pending) * values.nbytes > 1 << 20:
            self._flush(name)

    def _flush(self, name: str, is_last: bool = False) -> None:
        """A dataset that is written all at once gets no larger a chunk than it needs."""
        if not self._pending[name]:
            return
        values = np.concatenate(self._pending[name])
        self._pending[name].clear()
        if n_before := self._lengths[name] - len(values):
            dataset = self._file[name]
            dataset.resize((self._lengths[name],))
            dataset[n_before:] = values
            return
        chunk = _CHUNK_BYTES // values.itemsize
        self._file.create_dataset(
            name,
            data=values,
            maxshape=(None,),
            chunks=(min(chunk, len(values)) if is_last else chunk,),
            compression=1,
            shuffle=values.itemsize > 1,
            fletcher32=True,
        )
