"""`info`: describe a store, or the run in a folder."""

from collections import Counter
from pathlib import Path

import numpy as np

from ..comm import Comm
from ..errors import InputError, count, some
from ..genotypes import SEX_WORDS
from ..log import Log, size_text
from ..options import InfoOptions
from ..projection import Projected
from ..run.status import describe
from ..store import Store, is_store

_VERIFY_BYTES = 1 << 24
_MOST_CHROMOSOMES = 30  # that are listed


def run(options: InfoOptions, comm: Comm, started: float) -> None:
    log = Log(comm.is_root)
    path = options.path
    if path.is_dir() and options.verify:
        raise InputError(f"--verify is for a store, and {path} is a folder.")
    facts = comm.on_root(lambda: describe(path)) if path.is_dir() else _of_store(path, options.verify, comm, log)
    for name, text in facts.items():
        log.say(f"{name:12} {text}")


def _of_store(path: Path, verify: bool, comm: Comm, log: Log) -> dict[str, str]:
    if path.exists() and not is_store(path):
        raise InputError(f"{path} is not a store. Make one from a genotype file with `plm convert`.")
    with Store(path) as store:
        coding = store.coding
        steps = "" if isinstance(coding, Projected) else f" in steps of {coding.scale:g}"
        facts = {
            "store": f"{path}, {size_text(path.stat().st_size)}",
            "format": f"version {store.format_version}, written by {store.written_by}",
            "checksum": store.checksum,
            "genotypes": f"{coding.kind} from {coding.low:g} to {coding.high:g}{steps}",
            "samples": f"{store.n_samples:,}: {some(store.samples.labels[:3])}, ...",
            "markers": f"{store.n_markers:,}: {some(store.texts('name', 0)[:3])}, ...",
            "chromosomes": _chromosomes_text(store, verify, comm),
        }
        if sexes := store.samples.sexes:
            facts["sex"] = ", ".join(f"{sexes.count(code):,} {word}" for code, word in SEX_WORDS.items())
        if verify:
            n_missing = sum(comm.allgather(_verify(store, comm.share(store.n_markers), log)))
            facts["missing"] = f"{n_missing / store.n_markers / store.n_samples:.2%} of the calls"
            facts["verified"] = "every checksum is right"
    return facts


def _chromosomes_text(store: Store, verify: bool, comm: Comm) -> str:
    """Collective. Each chromosome with its number of markers. To `verify`, all the map's columns are read."""
    mine: Counter[str] = Counter()
    for page in comm.share(store.n_pages):
        mine.update(store.page(page).chrom if verify else store.texts("chrom", page))
    sizes: Counter[str] = sum(comm.allgather(mine), Counter())
    n_unplaced = sizes.pop("", 0)
    listed = [f"{name} ({size:,})" for name, size in sizes.items()]
    if len(listed) > _MOST_CHROMOSOMES:
        listed[_MOST_CHROMOSOMES:] = [f"and {len(listed) - _MOST_CHROMOSOMES:,} more"]
    if n_unplaced:
        listed.append(f"{count(n_unplaced, 'marker')} on none")
    return ", ".join(listed)


def _verify(store: Store, mine: range, log: Log) -> int:
    """Read some markers, and count their missing calls."""
    buffer = np.empty((max(1, _VERIFY_BYTES // store.row_bytes), store.row_bytes), np.uint8)
    n_missing = 0
    with log.progress("Verifying", len(mine), "markers") as done:
        for start in mine[:: len(buffer)]:
            rows = buffer[: mine.stop - start]
            store.read(np.arange(start, start + len(rows)), rows)
            n_missing += int(np.count_nonzero(store.coding.unpack(rows, store.n_samples) == store.coding.missing))
            done(len(rows))
    return n_missing
