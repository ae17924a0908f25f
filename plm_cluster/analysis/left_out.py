"""`left_out.tsv`: the name of each sample and marker that was not analysed, and why.

They are held as sorted keys, each a place in the file with the number of a reason, and named only as they are written.
"""

import csv
import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.base import REASONS
from ..comm import Comm
from ..errors import count
from ..files import synced
from ..log import Log
from ..results import LEFT_OUT
from ..store import Store
from ..tsv import as_text

# Checkpoints hold the numbers of these, so new ones go at the end.
MARKER_REASONS = (*REASONS, "not_in_chrom", "not_in_extract", "in_exclude", "in_neither_set")
SAMPLE_REASONS = (
    "not_in_keep",
    "in_remove",
    "no_phenotype_row",
    "missing_trait",
    "missing_covariate",
    "missing_factor",
    "not_in_kinship",
)
MOST_UNCHOSEN = 1_000_000  # beyond this, markers that the user's own lists leave out are only counted
_BITS = 4

Row = tuple[str, int | str, str]  # name, index and reason


def keys_of(indices: np.ndarray, reasons: np.ndarray | int) -> np.ndarray:
    return indices.astype(np.int64) << _BITS | reasons


def gathered(comm: Comm, keys: np.ndarray) -> np.ndarray:
    """Collective. On the root, all the ranks' keys, packed small enough to be kept for each of many traits."""
    return _packed(comm.gather(keys) or [keys[:0]])


def joined_keys(packed: Sequence[np.ndarray]) -> np.ndarray:
    return packed[0] if len(packed) == 1 else _packed([np.empty(0, np.int64), *map(_unpacked, packed)])


def _packed(parts: Sequence[np.ndarray]) -> np.ndarray:
    steps = np.diff(np.sort(np.concatenate(parts), kind="stable"), prepend=0)
    return np.frombuffer(zlib.compress(steps.astype("<i8").data, 1), np.uint8)


def tallied(comm: Comm, indices: np.ndarray, reasons: np.ndarray) -> tuple[dict[str, int], np.ndarray]:
    """Collective. From the markers that each rank left out: the count for each reason, and the packed keys."""
    counts = np.sum(comm.allgather(np.bincount(reasons, minlength=len(REASONS))), axis=0)
    return dict(zip(REASONS, counts.tolist(), strict=True)), gathered(comm, keys_of(indices, reasons))


def _unpacked(packed: np.ndarray) -> np.ndarray:
    return np.cumsum(np.frombuffer(zlib.decompress(packed.data), "<i8"))


def write_left_out(
    path: Path,
    store: Store,
    samples: Mapping[str, np.ndarray],
    not_genotyped: Sequence[str],
    unchosen: np.ndarray,
    markers: Mapping[str, np.ndarray],
) -> dict[str, int]:
    """Give the rows of each kind. `samples` has each trait's keys, `markers` its packed keys, and `unchosen` the packed
    keys that no trait had. What holds for all of several traits is written once, with NA for the trait.
    """
    written, labels = {"sample": 0, "marker": 0}, store.samples.labels
    every = next(iter(samples)) if len(samples) == 1 else "NA"

    def sample_rows(keys: np.ndarray) -> Iterator[list[Row]]:
        yield _rows(keys, labels, 0, SAMPLE_REASONS)

    def marker_rows(keys: np.ndarray) -> Iterator[list[Row]]:
        edges = np.searchsorted(keys, np.arange(store.n_pages + 1) * store.page_markers << _BITS)
        for page in np.flatnonzero(np.diff(edges)).tolist():
            names = store.texts("name", page)
            yield _rows(keys[edges[page] : edges[page + 1]], names, page * store.page_markers, MARKER_REASONS)

    with synced(path, is_text=True) as file:

        def write(trait: str, kind: str, pages: Iterable[list[Row]]) -> None:
            lead = as_text(trait), kind
            for rows in pages:
                text = io.StringIO()
                csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(lead.__add__, rows))
                file.write(text.getvalue())
                written[kind] += len(rows)

        def write_each(
            kind: str, traits: Mapping[str, Callable[[], np.ndarray]], named: Callable[..., Iterable[list[Row]]]
        ) -> None:
            shared = reduce(partial(np.intersect1d, assume_unique=True), (keys() for keys in traits.values()))
            write(every, kind, named(shared))
            for trait, keys in traits.items() if len(traits) > 1 else ():
                write(trait, kind, named(np.setdiff1d(keys(), shared, assume_unique=True)))

        file.write("trait\tkind\tname\tindex\treason\n")
        write(every, "sample", [[(as_text(name), "NA", "not_genotyped") for name in not_genotyped]])
        write_each("sample", {trait: own.view for trait, own in samples.items()}, sample_rows)
        write(every, "marker", marker_rows(_unpacked(unchosen)))
        write_each("marker", {trait: partial(_unpacked, own) for trait, own in markers.items()}, marker_rows)
    return written


def reasons_text(counts: Mapping[str, int]) -> str:
    words = (f"{n:,} {reason.replace('_ld', ' LD').replace('_', ' ')}" for reason, n in counts.items() if n)
    return ", ".join(words) or "none"


def say_counts(record: Mapping[str, Any], log: Log) -> None:
    for what in ("samples", "markers", "pairs"):
        if (counts := record.get(f"{what}_left_out")) is not None:
            log.say(f"{what.title()} left out: {reasons_text(counts)}.")


def say_left_out(written: Mapping[str, int], unlisted: Sequence[str], log: Log) -> None:
    """`unlisted` are the traits whose work was saved by a release that kept no names."""
    rows = " and ".join(f"{count(n, 'row')} for {kind}s" for kind, n in written.items())
    log.say(f"{LEFT_OUT} names what was left out, in {rows}.")
    if unlisted:
        log.say(f"It lacks the filtered markers of {', '.join(unlisted)}, whose saved work has only their counts.")


def _rows(keys: np.ndarray, names: Sequence[str], first: int, reasons: Sequence[str]) -> list[Row]:
    places, numbers = (keys >> _BITS).tolist(), (keys & (1 << _BITS) - 1).tolist()
    return [(as_text(names[at - first]), at + 1, reasons[why]) for at, why in zip(places, numbers, strict=True)]
