"""`convert`: write genotypes as a store, or in another program's format."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from .. import conversion
from ..comm import Comm
from ..errors import InputError, count
from ..files import partial_name
from ..formats.filesets import genotype_files
from ..formats.maps import MarkerMap
from ..genotypes import Source
from ..hardware import peak_memory, threads_of
from ..log import Log, size_text
from ..options import CommonOptions, ConvertOptions, ProjectOptions
from ..options.base import paths_in
from ..run.destination import Destination
from ..store import Store, is_ours, is_store, write_store
from ..writers import Writer, writer_for

if TYPE_CHECKING:
    from ..study.subset import Subset


def run(options: ConvertOptions, comm: Comm, started: float) -> Path:
    log = Log(comm.is_root, options.quiet)
    threads = threads_of(options.threads, comm)
    if writer := writer_for(options.out):
        _export(writer, options, comm, log, threads, started)
        return options.out
    if (store := _store_as_it_is(options)) and not options.has_filters:
        raise InputError(f"{store} is a store already, or is named like one. Analyses take a store as it is.")
    with writing_store(options, comm, log, started) as path:
        if options.has_filters:
            with _subset(options, comm, log, threads) as subset:
                write_store(path, subset.source(_name_of(options)), comm, log, threads)
        else:
            _convert(options, path, comm, log, threads)
    return options.out


def _export(writer: type[Writer], options: ConvertOptions, comm: Comm, log: Log, threads: int, started: float) -> None:
    """Collective. The ranks share the reading and the filters, and the root writes."""
    out = options.out
    destination = Destination(writer.paths(out), writer.kind, writer.is_ours)
    with staged(destination, options, comm) as paths, _subset(options, comm, log, threads) as subset:

        def write() -> str:
            chromosomes = subset.group_chromosomes(log) if writer.groups_chromosomes else []
            source = subset.source(_name_of(options))
            writer(source, chromosomes).write(paths, out.suffix.lower() == ".gz", threads, log)
            return _summary_of_export(source, paths)

        summary = comm.on_root(write)
    say_done(f"{', '.join(map(str, destination.paths))}: {summary}", comm, log, started)


@contextmanager
def _subset(options: ConvertOptions, comm: Comm, log: Log, threads: int) -> Iterator["Subset"]:
    """Collective. Filters and writers work on a store, so other input first becomes a scratch store beside --out."""
    from ..study.subset import Subset  # which a plain conversion never needs

    with ExitStack() as stack:
        path = _store_as_it_is(options)
        if path is None:
            path = comm.on_root(lambda: partial_name(options.out))
            stack.callback(path.unlink, missing_ok=True)
            _convert(options, path, comm, log, threads)
        store = stack.enter_context(Store(path, expand=True))
        yield Subset(store, options, comm, log, threads)
        comm.barrier()


def _convert(options: ConvertOptions, path: Path, comm: Comm, log: Log, threads: int) -> None:
    marker_map = None if options.map is None else MarkerMap(options.map, options.sheet, log)
    conversion.convert(options, marker_map, path, comm, log, threads)


def _store_as_it_is(options: ConvertOptions) -> Path | None:
    """The input, if it is one store that needs no map."""
    paths = paths_in(options.genotypes)
    return paths[0] if len(paths) == 1 and options.map is None and is_store(paths[0]) else None


def _name_of(options: ConvertOptions) -> str:
    paths = paths_in(options.genotypes)
    return str(paths[0]) if len(paths) == 1 else "the input"


def _summary_of_export(source: Source, paths: list[Path]) -> str:
    size = size_text(sum(path.stat().st_size for path in paths))
    return f"{count(source.n_markers, 'marker')} x {count(len(source.samples), 'sample')}; {size}"


@contextmanager
def writing_store(options: ConvertOptions | ProjectOptions, comm: Comm, log: Log, started: float) -> Iterator[Path]:
    """Collective. Give a temporary name for the store, and at the end say what was written."""
    out = options.out
    with staged(Destination([out], "a whole store", is_ours), options, comm) as (path,):
        yield path
        summary = comm.on_root(lambda: _summary(path))
    say_done(f"{out}: {summary}", comm, log, started)


@contextmanager
def staged(destination: Destination, options: CommonOptions, comm: Comm) -> Iterator[list[Path]]:
    """Collective. The root takes the destination, and every rank gets its temporary names."""
    inputs = [file for path in options.input_paths() for file in genotype_files(path)]
    with ExitStack() as stack:
        yield comm.on_root(lambda: stack.enter_context(destination.staged(inputs, options.overwrite)))
    comm.barrier()


def say_done(written: str, comm: Comm, log: Log, started: float) -> None:
    """Collective."""
    memory = size_text(comm.max(peak_memory()))
    log.say(f"Wrote {written}.")
    log.say(f"Done in {time.perf_counter() - started:.1f} s, with up to {memory} of memory a rank.")


def _summary(path: Path) -> str:
    with Store(path) as store:
        return f"{conversion.summary(store)}; {size_text(path.stat().st_size)}"
