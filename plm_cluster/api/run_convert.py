"""`convert`: write a store from a genotype file or an array."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import conversion
from ..comm import Comm
from ..engine.machine import threads_of
from ..errors import InputError
from ..files import writing
from ..formats.maps import MarkerMap
from ..hardware import peak_memory
from ..log import Log, size_text
from ..options import ConvertOptions, ProjectOptions
from ..store import Store, is_ours


def run(options: ConvertOptions, comm: Comm, started: float) -> Path:
    log = Log(comm.is_root, options.quiet)
    with writing_store(options, comm, log, started) as threads:
        marker_map = None if options.map is None else MarkerMap(options.map, options.sheet, log)
        conversion.convert(options, marker_map, options.out, comm, log, threads)
    return options.out


@contextmanager
def writing_store(options: ConvertOptions | ProjectOptions, comm: Comm, log: Log, started: float) -> Iterator[int]:
    """Collective. Make way for the store, give the threads, and say what was written."""
    out = options.out
    comm.on_root(lambda: _make_way(out, options.overwrite))
    yield threads_of(options.threads, comm)
    memory = size_text(comm.max(peak_memory()))
    if comm.is_root:
        with Store(out) as store:
            size, seconds = size_text(out.stat().st_size), time.perf_counter() - started
            log.say(f"Wrote {out}: {conversion.summary(store)}; {size}.")
            log.say(f"Done in {seconds:.1f} s, with up to {memory} of memory a rank.")


def _make_way(out: Path, overwrite: bool) -> None:
    with writing(out):
        if out.exists() and not is_ours(out):
            raise InputError(f"{out} exists and is not a whole store, so it is never replaced. Choose another --out.")
        if out.exists() and not overwrite:
            raise InputError(f"{out} exists. Choose another --out, or add --overwrite.")
        out.parent.mkdir(parents=True, exist_ok=True)
