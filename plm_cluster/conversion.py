"""From genotype files or an array to a store."""

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from .comm import Comm
from .errors import InputError, count
from .files import checksum, partial_name, writing
from .formats.arrays import read_array
from .formats.bgen import read_bgen
from .formats.filesets import genotype_files
from .formats.frames import open_table
from .formats.hapmap import is_hapmap, read_hapmap
from .formats.joining import check_same_samples, check_same_scale, joined
from .formats.maps import MarkerMap, place_by_name
from .formats.pgen import read_pgen
from .formats.plink import read_plink
from .formats.spool import Stream, spooled
from .formats.tables import has_id_column, read_table
from .formats.text import format_suffix
from .formats.vcf import is_vcf, read_bcf, read_vcf
from .genotypes import Batch, Markers, Source, by_ranges
from .log import Log
from .options import GenotypeOptions
from .options.base import flag, paths_in
from .options.kinds import names_text
from .store import Store, is_store, write_store
from .version import __version__

# Text formats that PLINK reads, and how.
_UNREAD = {
    ".ped": "plink --file NAME --allow-extra-chr --make-bed",
    ".tped": "plink --tfile NAME --allow-extra-chr --make-bed",
    ".gen": "plink2 --data NAME ref-first --allow-extra-chr --make-pgen",
}


def flags(options: GenotypeOptions) -> list[str]:
    """The options that say how the genotypes are to be read, as a command takes them."""
    if not has_id_column(options):  # it is then meant for the traits alone
        options = dataclasses.replace(options, id_column=None)
    return [
        f"{flag(name)}={names_text(value) if isinstance(value, tuple) else value}"
        for name, option in GenotypeOptions.declared().items()
        if not option.kind.is_path and (value := getattr(options, name)) != option.default
    ]


def origin(options: GenotypeOptions, checksums: list[str], version: str = __version__) -> str:
    """Identifies a conversion, from its files' checksums and what else can change its outcome."""
    return xxhash.xxh3_64_hexdigest(json.dumps([version, checksums, flags(options)]).encode())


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
    with opened(options, marker_map, out, comm, log, threads) as source:
        write_store(out, source, comm, log, threads, origin)


@contextmanager
def opened(
    options: GenotypeOptions,
    marker_map: MarkerMap | None,
    out: Path,
    comm: Comm,
    log: Log,
    threads: int,
) -> Iterator[Source]:
    """Collective. Any scratch files lie beside `out`."""
    with ExitStack() as stack:
        stack.enter_context(writing(out))

        def new_spool() -> Path:
            spool = comm.on_root(lambda: partial_name(out))
            stack.callback(spool.unlink, missing_ok=True)
            return spool

        source = _open_all(options, stack, new_spool, comm, log, threads)
        yield _with_places(source, marker_map, comm, log)


def survey(options: GenotypeOptions, comm: Comm, log: Log, threads: int) -> Source:
    """Collective. The samples, size and coding that a conversion would have."""
    with ExitStack() as stack:
        return _open_all(options, stack, lambda: Path(os.devnull), comm, log, threads)


def summary(store: Store) -> str:
    coding = store.coding
    shape = f"{count(store.n_markers, 'marker')} x {count(store.n_samples, 'sample')}"
    return f"{shape}, {coding.kind} from {coding.low:g} to {coding.high:g}"


def _open_all(
    options: GenotypeOptions, stack: ExitStack, new_spool: Callable[[], Path], comm: Comm, log: Log, threads: int
) -> Source:
    """Every file's samples are checked before any stream is read. The ranks then take the streams in turn."""
    paths = paths_in(options.genotypes)
    for path, times in Counter(os.path.realpath(genotype_files(path)[0]) for path in paths).items():
        if times > 1:
            raise InputError(f"{path} is given {times} times. Name each file once, and PLINK's by .bed or .pgen alone.")
    spools = [new_spool() for _ in paths]
    files = [_open(path, options, stack, spool, comm, log) for path, spool in zip(paths, spools, strict=True)]
    files = files or [read_array(options)]
    for other in files[1:]:
        check_same_samples(files[0].name, files[0].samples, other.name, other.samples)
        if other.samples == files[0].samples:
            other.samples = files[0].samples  # one copy for thousands of scaffolds
    streams = [(place, own) for place, own in enumerate(files) if isinstance(own, Stream)]
    mine = {place: spooled(stream, spools[place], threads, log) for place, stream in streams[comm.rank :: comm.size]}
    read = {place: own for part in comm.allgather(mine) for place, own in part.items()}
    sources = [own if isinstance(own, Source) else read[place].source(own) for place, own in enumerate(files)]
    check_same_scale(sources)
    for source in sources:
        for note in source.notes:
            log.say(note)
    return sources[0] if len(sources) == 1 else joined(f"{sources[0].name} with the other files", sources)


def _open(path: Path, options: GenotypeOptions, stack: ExitStack, spool: Path, comm: Comm, log: Log) -> Source | Stream:
    files = genotype_files(path)
    suffix = format_suffix(files[0])
    if suffix == ".bed":
        return read_plink(*files)
    if suffix == ".pgen":
        return read_pgen(*files)
    if suffix == ".bgen":
        return read_bgen(*files)
    if suffix == ".bcf":
        return read_bcf(path, options.vcf_field)
    if is_store(path):
        store = stack.enter_context(Store(path, expand=True))
        return source_of(store, store.n_markers)
    if suffix in _UNREAD:
        raise InputError(f"{path} is in a format that plm does not read. Write it again with `{_UNREAD[suffix]}`.")
    if suffix in (".yaml", ".json", ".zip"):
        raise InputError(
            f"{path} may describe a cross for R/qtl2, and plm reads its tables themselves. Give its geno file as the "
            "genotypes, its gmap or pmap as --map, and its pheno as --pheno."
        )
    if is_vcf(path):
        return read_vcf(path, options.vcf_field)
    table = open_table(path, log, options.sheet)
    if is_hapmap(table):
        return read_hapmap(table)
    return read_table(table, options, spool, comm, log)


def source_of(store: Store, n_markers: int) -> Source:
    """The first markers of a store."""

    def batch(start: int, stop: int) -> Batch:
        store.read(np.arange(start, stop), rows := np.empty((stop - start, store.row_bytes), np.uint8))
        first, skipped = divmod(start, store.page_markers)
        pages = [store.page(number) for number in range(first, -(-stop // store.page_markers))]
        return rows, Markers.joined(pages)[skipped : skipped + len(rows)]

    return Source(str(store.path), store.samples, n_markers, store.coding, partial(by_ranges, batch, n_markers))


def _with_places(source: Source, marker_map: MarkerMap | None, comm: Comm, log: Log) -> Source:
    """A marker's place is the map's, or else the file's, or else the one in its name."""
    in_map: list[int] = []
    in_names: list[int] = []
    first_names: list[str] = []

    def place(make: Callable[[], Batch]) -> Batch:
        rows, markers = make()
        if marker_map:
            in_map.append(marker_map.place(markers))
            first_names.extend(markers.name[: max(0, 5 - len(first_names))])
        in_names.append(place_by_name(markers))
        return rows, markers

    def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
        return (partial(place, make) for make in source.batches(sizes))

    def check() -> None:
        if marker_map:
            marker_map.report(sum(comm.allgather(sum(in_map))), source.n_markers, comm.broadcast(first_names), log)
        if n_named := sum(comm.allgather(sum(in_names))):
            log.say(f"{source.name}: places are taken from names such as S1_2306949 for {count(n_named, 'marker')}.")

    return dataclasses.replace(source, batches=batches, check=check)
