"""Write a store, batch by batch, on any number of ranks and threads. Its contents do not depend on that number."""

import io
import itertools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash

from ..comm import Comm
from ..errors import changed_while_read
from ..files import replacing, write_at, writing
from ..genotypes import Batch, Source
from ..log import Log
from ..projection import Projected
from ..version import __version__
from . import layout

BATCH_GENOTYPES = 1 << 23


@dataclass(frozen=True)
class _Written:
    """What the root must record of a batch whose rows are in the file."""

    n_markers: int
    columns: dict[str, np.ndarray]


def write_store(path: Path, source: Source, comm: Comm, log: Log, threads: int, origin: str = "") -> None:
    """Collective. `origin` identifies the input, so that a later run can tell whether to convert it again."""
    n_samples = len(source.samples)
    row_bytes = source.coding.row_bytes(n_samples)
    block = layout.block_markers(row_bytes, source.n_markers)
    size = block * max(1, min(BATCH_GENOTYPES // (row_bytes if source.is_packed else n_samples), 1 << 15) // block)
    with ExitStack() as stack:
        stack.enter_context(writing(path))
        partial = comm.on_root(lambda: stack.enter_context(replacing(path)))
        index = _Index(stack, partial, source, block) if comm.is_root else None
        offset: int = comm.broadcast(index.genotypes_offset if index else None)
        rows_file = stack.enter_context(partial.open("r+b", buffering=0))

        def write(number: int, make: Callable[[], Batch]) -> _Written:
            rows, markers = make()
            if number * size + len(rows) > source.n_markers:
                raise changed_while_read(source.name)
            write_at(rows_file.fileno(), rows.data, offset + number * size * row_bytes)
            columns = {"checksums": layout.block_checksums(rows, number * size // block, block)}
            for name in layout.TEXT_COLUMNS:
                columns[f"markers/{name}"] = np.frombuffer(layout.join_lines(getattr(markers, name)), np.uint8)
            for name, dtype in layout.NUMBER_COLUMNS.items():
                columns[f"markers/{name}"] = np.asarray(getattr(markers, name), dtype)
            return _Written(len(rows), columns)

        turns = comm.allgather(threads)
        first = sum(turns[: comm.rank])
        batches = enumerate(source.batches(itertools.repeat(size)))
        with (
            ThreadPoolExecutor(threads) as pool,
            log.progress("Writing the store", source.n_markers, "markers") as done,
        ):
            last: list[Future[_Written] | None] = []
            while True:
                # Other ranks' batches are dropped as they come, so that they take no memory here.
                turn = [
                    pool.submit(write, *batch) if first <= place < first + threads else None
                    for place, batch in enumerate(itertools.islice(batches, sum(turns)))
                ]
                # The threads have this turn to do while the last one is recorded.
                for written in itertools.chain(*comm.gather([future.result() for future in last if future])):
                    assert index
                    index.append(written)
                    done(written.n_markers)
                if not (last := turn):
                    break
        source.check()
        os.fsync(rows_file.fileno())
        comm.barrier()
        if index:
            index.finish(origin)
    comm.barrier()


class _DeferringFile(io.FileIO):
    """Keeps a failed write from HDF5, which cannot close a file after one and may crash at exit."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        view, at = memoryview(data), self.tell()
        self._attempt(lambda: write_at(self.fileno(), view, at))
        self.seek(at + view.nbytes)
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


class _Index:
    """All of a store but the genotype rows. Only the root has one."""

    def __init__(self, stack: ExitStack, path: Path, source: Source, block: int) -> None:
        self._source, self._n_written = source, 0
        self._raw = stack.enter_context(_DeferringFile(path, "x+"))
        # In this version of the format, HDF5 checksums its own structures.
        self._file = stack.enter_context(h5py.File(self._raw, "w", libver=("v110", "v110")))
        self._hashes: dict[str, xxhash.xxh3_64] = {}
        self._pending: dict[str, list[np.ndarray]] = {}
        self._lengths: dict[str, int] = {}
        coding, samples = source.coding, source.samples
        self._header = {
            "format": np.bytes_(layout.FORMAT),
            "format_version": layout.FORMAT_VERSION if isinstance(coding, Projected) else 1,
            "n_samples": len(samples),
            "n_markers": source.n_markers,
            "bits": coding.bits,
            "scale": coding.scale,
            "low": coding.low,
            "high": coding.high,
            "block_markers": block,
            "page_markers": layout.PAGE_MARKERS,
        }
        for name, texts in (("id", samples.ids), ("family_id", samples.family_ids)):
            if texts:
                self._add(f"samples/{name}", np.frombuffer(layout.join_lines(texts), np.uint8))
        if samples.sexes:
            self._add("samples/sex", np.array(samples.sexes, np.uint8))
        for name in layout.TEXT_COLUMNS:
            self._add(f"pages/{name}", np.zeros(1, "<i8"))
        for name, dtype in layout.PROJECTION.items() if isinstance(coding, Projected) else ():
            self._add(f"projection/{name}", np.asarray(getattr(coding, name), dtype).ravel())

        # Allocated at once and never filled, so that every rank can write its rows straight to the file.
        early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        width, dtype = (coding.row_bytes(len(samples)), "u1") if coding.bits < 16 else (len(samples), "<u2")
        rows = self._file.create_dataset("genotypes", (source.n_markers, width), dtype, dcpl=early, fill_time="never")
        self.genotypes_offset: int = rows.id.get_offset()

    def append(self, written: _Written) -> None:
        first_end = -(self._n_written + 1) % layout.PAGE_MARKERS
        for name in layout.TEXT_COLUMNS:
            ends = np.flatnonzero(written.columns[f"markers/{name}"] == ord("\n"))[first_end :: layout.PAGE_MARKERS]
            self._add(f"pages/{name}", ends + 1 + self._lengths.get(f"markers/{name}", 0))
        for name, values in written.columns.items():
            self._add(name, values)
        self._n_written += written.n_markers
        self._raw.check()

    def finish(self, origin: str) -> None:
        if self._n_written != self._source.n_markers:
            raise changed_while_read(self._source.name)
        if self._n_written % layout.PAGE_MARKERS:
            for name in layout.TEXT_COLUMNS:
                self._add(f"pages/{name}", np.array([self._lengths[f"markers/{name}"]], "<i8"))
        for name in self._pending:
            self._flush(name)
        parts = [f"{name}={value}" for name, value in self._header.items()]
        parts += [f"{name}={digest.hexdigest()}" for name, digest in sorted(self._hashes.items())]
        texts = {"checksum": xxhash.xxh3_64_hexdigest(" ".join(parts).encode()), "origin": origin or "none"}
        texts["written_by"] = f"plm-cluster {__version__}"
        self._file.attrs.update(self._header | {name: np.bytes_(text) for name, text in texts.items()})
        self._file.close()
        self._raw.check()
        os.fsync(self._raw.fileno())

    def _add(self, name: str, values: np.ndarray) -> None:
        self._hashes.setdefault(name, xxhash.xxh3_64()).update(values.data)
        self._lengths[name] = self._lengths.get(name, 0) + len(values)
        pending = self._pending.setdefault(name, [])
        pending.append(values)
        if len(pending) > 64 or len(pending) * values.nbytes > 1 << 20:
            self._flush(name)

    def _flush(self, name: str) -> None:
        if not self._pending[name]:
            return
        values = np.concatenate(self._pending[name])
        self._pending[name].clear()
        if name not in self._file:
            self._file.create_dataset(
                name,
                (0,),
                values.dtype,
                maxshape=(None,),
                chunks=(32768 // values.itemsize,),
                compression=1,
                shuffle=values.itemsize > 1,
                fletcher32=True,
            )
        dataset = self._file[name]
        dataset.resize((self._lengths[name],))
        dataset[self._lengths[name] - len(values) :] = values
