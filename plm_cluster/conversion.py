"""From a genotype file or an array to a store."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import xxhash

from .comm import Comm
from .errors import InputError, count
from .files import checksum, partial_name, writing
from .formats.frames import open_table
from .formats.hapmap import is_hapmap, read_hapmap
from .formats.maps import MarkerMap
from .formats.numeric import read_array, read_numeric
from .formats.plink import plink_files, read_plink
from .genotypes import Batch, Source
from .log import Log
from .options import GenotypeOptions
from .store import Store, is_store, write_store
from .version import __version__

_UNREAD = (".vcf", ".bcf", ".pgen", ".bgen", ".ped")


def genotype_files(path: Path) -> list[Path]:
    """All the files that `path` stands for."""
    return list(plink_files(path) or [path])


def origin(options: GenotypeOptions, checksums: list[str]) -> str:
    """Identifies a conversion, from its files' checksums and what else can change its outcome."""
    parts = [__version__, checksums, options.markers_in, options.missing_call]
    return xxhash.xxh3_64_hexdigest(json.dumps(parts).encode())


def file_checksums(path: Path) -> dict[Path, str]:
    return {file: checksum(file) for file in genotype_files(path)}


def convert(
    options: GenotypeOptions,
    marker_map: MarkerMap | None,
    out: Path,
    comm: Comm,
    log: Log,
    threads: int,
    origin: str = "",
) -> None:
    """Collective."""
    with ExitStack() as stack:
        stack.enter_context(writing(out))
        spool = comm.on_root(lambda: partial_name(out))
        if comm.is_root:
            stack.callback(spool.unlink, missing_ok=True)
        source = _open(options, spool, comm, log)
        for note in source.notes:
            log.say(note)
        if marker_map:
            source = _with_map(source, marker_map, comm, log)
        write_store(out, source, comm, log, threads, origin)


def survey(options: GenotypeOptions, comm: Comm, log: Log) -> Source:
    """Collective. The samples, size and coding that a conversion would have."""
    return _open(options, Path(os.devnull), comm, log)


def summary(store: Store) -> str:
    coding = store.coding
    shape = f"{count(store.n_markers, 'marker')} x {count(store.n_samples, 'sample')}"
    return f"{shape}, {coding.kind} from {coding.low:g} to {coding.high:g}"


def _open(options: GenotypeOptions, spool: Path, comm: Comm, log: Log) -> Source:
    path = options.genotypes
    if not isinstance(path, Path):
        return read_array(path, options.markers_in, options.missing_call)
    if files := plink_files(path):
        return read_plink(*files)
    if is_store(path):
        raise InputError(f"{path} is a store already, or is named like one. Analyses take a store as it is.")
    if path.name.lower().removesuffix(".gz").endswith(_UNREAD):
        raise InputError(
            f"{path} is in a format that plm does not read. Write it as PLINK .bed, with `plink2 --make-bed`."
        )
    table = open_table(path, log)
    if is_hapmap(table):
        return read_hapmap(table)
    return read_numeric(table, options.markers_in, options.missing_call, spool, comm, log)


def _with_map(source: Source, marker_map: MarkerMap, comm: Comm, log: Log) -> Source:
    placed: list[int] = []
    names: list[str] = []

    def place(make: Callable[[], Batch]) -> Batch:
        rows, markers = make()
        placed.append(marker_map.place(markers))
        names.extend(markers.name[: max(0, 5 - len(names))])
        return rows, markers

    def batches(size: int) -> Iterator[Callable[[], Batch]]:
        return (partial(place, make) for make in source.batches(size))

    def check() -> None:
        marker_map.report(sum(comm.allgather(sum(placed))), source.n_markers, comm.broadcast(names), log)

    return dataclasses.replace(source, batches=batches, check=check)
