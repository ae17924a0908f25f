"""`convert`: write a store from a genotype file or an array."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .. import conversion
from ..comm import Comm
from ..engine.machine import threads_of
from ..formats.filesets import genotype_files
from ..formats.maps import MarkerMap
from ..hardware import peak_memory
from ..log import Log, size_text
from ..options import Common, ConvertOptions, ProjectOptions
from ..store import Store, is_ours
from ..work.destination import Destination


def run(options: ConvertOptions, comm: Comm, started: float) -> Path:
    log = Log(comm.is_root, options.quiet)
    threads = threads_of(options.threads, comm)
    with writing_store(options, comm, log, started) as path:
        marker_map = None if options.map is None else MarkerMap(options.map, options.sheet, log)
        conversion.convert(options, marker_map, path, comm, log, threads)
    return options.out


@contextmanager
def writing_store(options: ConvertOptions | ProjectOptions, comm: Comm, log: Log, started: float) -> Iterator[Path]:
    """Collective. Give a temporary name for the store, and at the end say what was written."""
    out = options.out
    with staged(Destination([out], "a whole store", is_ours), options, comm) as (path,):
        yield path
        summary = comm.on_root(lambda: _summary(path))
    say_done(f"{out}: {summary}", comm, log, started)


@contextmanager
def staged(destination: Destination, options: Common, comm: Comm) -> Iterator[list[Path]]:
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
