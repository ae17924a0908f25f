"""`doctor --check`: try the network, the shared file system and every rank's device, as a run would use them."""

import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from ..comm import Comm
from ..errors import PlmError, count
from ..files import forget_cached, look_afresh, writing
from ..log import Log, size_text
from ..store import Store
from ..store.writer import BATCH_GENOTYPES
from .simulate import GENOTYPES, PHENO
from .unseen import run_unseen

_N_COLLECTIVES = 200
_N_SAMPLES = 1001  # so that no batch of rows ends with a page of the file
_BATCHES_PER_RANK = 4
_MARKERS_PER_RANK = 32  # for the analyses
_LEAST_MARKERS = 1000
# Each with its options and the table that is compared. A scan's has a row for every marker of every rank.
_ANALYSES: dict[str, tuple[dict[str, Any], str]] = {
    "scan": ({"max_p": 1}, "scan.tsv"),
    "forward": ({"enter": 1, "steps": 10}, "steps.tsv"),
    "epistasis": ({}, "pairs.tsv"),
}


def check_site(folder: Path, comm: Comm, threads: int, log: Log) -> None:
    """Collective. It fails at the first thing that is wrong, and leaves nothing in the folder."""
    log.say(f"\nA collective takes {_collective_seconds(comm) * 1e6:.0f} µs.")
    with ExitStack() as stack:

        def new_scratch() -> Path:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                made = tempfile.TemporaryDirectory(prefix="plm-check-", dir=folder, ignore_cleanup_errors=True)
                return Path(stack.enter_context(made)).absolute()

        scratch = comm.on_root(new_scratch)
        _check_store(scratch / "large", comm, threads, log)
        _check_analyses(scratch / "small", comm, log)
        comm.barrier()


def _collective_seconds(comm: Comm) -> float:
    """The median, on this rank."""
    seconds = []
    for _ in range(_N_COLLECTIVES):
        began = time.perf_counter()
        comm.max(0.0)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def _check_store(data: Path, comm: Comm, threads: int, log: Log) -> None:
    _simulate(data, comm.size * _BATCHES_PER_RANK * BATCH_GENOTYPES // _N_SAMPLES, comm)
    forget_cached(data / GENOTYPES)
    with Store(data / GENOTYPES) as store:
        comm.barrier()
        began = time.perf_counter()
        store.check_whole(threads, comm.rank, comm.size)
        seconds = comm.max(time.perf_counter() - began)
        n_bytes = store.n_markers * store.row_bytes
    log.say(f"A store of {size_text(n_bytes)}, from {count(comm.size, 'rank')}, reads back as it was written.")
    log.say(f"Together they read and check it at {size_text(n_bytes / seconds)}/s.")


def _simulate(data: Path, n_markers: int, comm: Comm) -> None:
    """With one thread each, the ranks take the batches in turn."""
    sizes = {"markers": n_markers, "samples": _N_SAMPLES, "families": 4, "threads": 1}
    run_unseen("simulate", sizes | {"missing": 0.01, "pairs": 2, "seed": 1, "out": data}, comm)
    look_afresh(data / GENOTYPES)


def _check_analyses(data: Path, comm: Comm, log: Log) -> None:
    _simulate(data, max(_MARKERS_PER_RANK * comm.size, _LEAST_MARKERS), comm)
    inputs = {"genotypes": data / GENOTYPES, "pheno": data / PHENO, "trait": "trait", "factors": "family"}
    for name, (options, table) in _ANALYSES.items():
        together = run_unseen(name, inputs | options, comm)
        modes = Counter(rank["mode"].upper() for rank in together.record["ranks"])
        where = " and ".join(f"{count(n_ranks, f'{mode} rank')}" for mode, n_ranks in modes.items())
        if comm.is_root:
            alone = run_unseen(name, inputs | options | {"mode": "cpu"}, Comm())
            _compare(together.tables[table], alone.tables[table], f"`plm {name}` on {where}")
        comm.barrier()
        log.say(f"`plm {name}` on {where} gives the {count(len(together.tables[table]), 'row')} of one CPU rank.")


def _compare(found: pd.DataFrame, expected: pd.DataFrame, what: str) -> None:
    try:
        pd.testing.assert_frame_equal(found, expected, rtol=1e-6, atol=1e-9, obj="the table")
    except AssertionError as error:
        first_line = str(error).partition("\n")[0]
        raise PlmError(
            f"{what} differs from one CPU rank: {first_line}. Do not trust results from these ranks. "
            "Check each node alone to find which is at fault, and please report it."
        ) from None
