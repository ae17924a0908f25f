"""From genotype files or an array to a store."""

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from .comm import Comm
from .errors import InputError, count
from .files import checksum, look_afresh, partial_name, writing
from .formats.arrays import read_array
from .formats.bgen import read_bgen
from .formats.filesets import genotype_files
from .formats.frames import open_table
from .formats.hapmap import is_hapmap, read_hapmap
from .formats.joining import check_same_samples, check_same_scale, joined
from .formats.map_cells import place_by_name
from .formats.maps import MarkerMap
from .formats.pgen import read_pgen
from .formats.plink import read_plink
from .formats.spool import Spool, Stream, spooled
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

# Text formats that plm does not read, each with the command that has PLINK convert it.
_UNREAD = {
    ".ped": "plink --file NAME --allow-extra-chr --make-bed",
    ".tped": "plink --tfile NAME --allow-extra-chr --make-bed",
    ".gen": "plink2 --data NAME ref-first --allow-extra-chr --make-pgen",
}


def flags(options: GenotypeOptions) -> list[str]:
    """The options that say how the genotypes are to be read, as a command takes them."""
    if not has_id_column(options):  # it is then meant for the traits alone
        options = dataclasses.replace(options, id_column=None)
    given = []
    for name, option in GenotypeOptions.declared().items():
        value = getattr(options, name)
        if not option.kind.is_path and value != option.default:
            text = names_text(value) if isinstance(value, tuple) else value
            given.append(f"{flag(name)}={text}")
    return given


def origin(options: GenotypeOptions, checksums: list[str], version: str = __version__) -> str:
    """A hash that identifies a conversion, from its files' checksums and all else that can change its outcome."""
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
    """Write the genotypes as a store at `out`. Every rank must call this."""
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
    """Open the genotypes as one source. Every rank must call this. Any scratch files lie beside `out`."""
    with ExitStack() as stack:
        stack.enter_context(writing(out))

        def new_spool() -> Path:
            spool = comm.on_root(lambda: partial_name(out))
            stack.callback(spool.unlink, missing_ok=True)
            return spool

        source = _open_all(options, stack, new_spool, comm, log, threads)
        yield _with_places(source, marker_map, comm, log)


def survey(options: GenotypeOptions, comm: Comm, log: Log, threads: int) -> Source:
    """The samples, size and coding that a conversion would have, with nothing written. Every rank must call this."""
    with ExitStack() as stack:
        return _open_all(options, stack, lambda: Path(os.devnull), comm, log, threads)


def summary(store: Store) -> str:
    coding = store.coding
    shape = f"{count(store.n_markers, 'marker')} x {count(store.n_samples, 'sample')}"
    return f"{shape}, {coding.kind} from {coding.low:g} to {coding.high:g}"


def _open_all(
    options: GenotypeOptions, stack: ExitStack, new_spool: Callable[[], Path], comm: Comm, log: Log, threads: int
) -> Source:
    """Open all the files, or the array, as one source. Every file's samples are checked before any stream is read."""
    paths = paths_in(options.genotypes)
    _refuse_repeated_files(paths)
    spools = [new_spool() for _ in paths]
    inputs = [_open(path, options, stack, spool, comm, log) for path, spool in zip(paths, spools, strict=True)]
    if not inputs:
        inputs = [read_array(options)]
    first = inputs[0]
    for other in inputs[1:]:
        check_same_samples(first.name, first.samples, other.name, other.samples)
        if other.samples == first.samples:
            other.samples = first.samples  # one copy serves thousands of scaffolds
    sources = _as_sources(inputs, spools, comm, log, threads)
    check_same_scale(sources)
    for source in sources:
        for note in source.notes:
            log.say(note)
    return sources[0] if len(sources) == 1 else joined(f"{sources[0].name} with the other files", sources)


def _refuse_repeated_files(paths: Sequence[Path]) -> None:
    times_given = Counter(os.path.realpath(genotype_files(path)[0]) for path in paths)
    for path, times in times_given.items():
        if times > 1:
            raise InputError(f"{path} is given {times} times. Name each file once, and PLINK's by .bed or .pgen alone.")


def _as_sources(inputs: list[Source | Stream], spools: list[Path], comm: Comm, log: Log, threads: int) -> list[Source]:
    """Read each stream into its spool, which makes it a source. The ranks take the streams in turn."""
    streams = [(place, stream) for place, stream in enumerate(inputs) if isinstance(stream, Stream)]
    local_streams = streams[comm.rank :: comm.size]
    filled_here = {place: spooled(stream, spools[place], threads, log) for place, stream in local_streams}
    filled: dict[int, Spool] = {}
    for filled_by_rank in comm.allgather(filled_here):
        filled.update(filled_by_rank)
    for place in filled.keys() - filled_here.keys():
        look_afresh(spools[place])
    return [given if isinstance(given, Source) else filled[place].source(given) for place, given in enumerate(inputs)]


def _open(path: Path, options: GenotypeOptions, stack: ExitStack, spool: Path, comm: Comm, log: Log) -> Source | Stream:
    """Open one file with the reader of its format."""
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
    """The first `n_markers` markers of a store, as a source."""

    def batch(start: int, stop: int) -> Batch:
        rows = np.empty((stop - start, store.row_bytes), np.uint8)
        store.read(np.arange(start, stop), rows)
        first_page, n_skipped = divmod(start, store.page_markers)
        last_page = (stop - 1) // store.page_markers
        pages = [store.page(number) for number in range(first_page, last_page + 1)]
        return rows, Markers.joined(pages)[n_skipped : n_skipped + len(rows)]

    return Source(str(store.path), store.samples, n_markers, store.coding, partial(by_ranges, batch, n_markers))


def _with_places(source: Source, marker_map: MarkerMap | None, comm: Comm, log: Log) -> Source:
    """The source with each marker's place taken from the map, or else from the file, or else from its name."""
    # Each batch adds its count to these lists, which several threads can safely do at once.
    placed_by_map: list[int] = []
    placed_by_name: list[int] = []
    first_names: list[str] = []

    def place(make: Callable[[], Batch]) -> Batch:
        rows, markers = make()
        if marker_map:
            placed_by_map.append(marker_map.place(markers))
            first_names.extend(markers.name[: max(0, 5 - len(first_names))])
        placed_by_name.append(place_by_name(markers))
        return rows, markers

    def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
        return (partial(place, make) for make in source.batches(sizes))

    def check() -> None:
        if marker_map:
            n_mapped = sum(comm.allgather(sum(placed_by_map)))
            marker_map.report(n_mapped, source.n_markers, comm.broadcast(first_names), log)
        n_named = sum(comm.allgather(sum(placed_by_name)))
        if n_named:
            log.say(f"{source.name}: places are taken from names such as S1_2306949 for {count(n_named, 'marker')}.")

    return dataclasses.replace(source, batches=batches, check=check)
