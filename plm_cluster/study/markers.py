"""Which markers an analysis tests, and each rank's slice of them."""

from dataclasses import dataclass

import numpy as np

from ..comm import Comm
from ..errors import InputError, count, some
from ..formats.lists import describe, listed_markers
from ..formats.maps import MarkerMap
from ..log import Log
from ..methods.left_out import MARKER_REASONS, MOST_UNCHOSEN, gathered, keys_of
from ..options.shared import MarkerFilters, MarkerOptions
from ..results import LEFT_OUT
from ..store import Store


@dataclass(frozen=True)
class Chosen:
    mine: np.ndarray  # this rank's slice, as places in the file
    total: int
    left_out: dict[str, int]
    left_out_keys: np.ndarray  # packed, on the root; none if there are too many

    def all(self, comm: Comm) -> np.ndarray:
        """Collective. Every rank's markers."""
        return np.concatenate(comm.allgather(self.mine))


def choose_markers(store: Store, marker_map: MarkerMap | None, options: MarkerFilters, comm: Comm, log: Log) -> Chosen:
    """Collective. The chosen markers are split evenly, wherever in the file they lie."""
    keys = [np.empty(0, np.int64)]
    if options.extract is None and options.exclude is None and not options.chrom:
        mine = comm.share(store.n_markers)
        return Chosen(np.arange(mine.start, mine.stop, dtype=np.int32), store.n_markers, {}, gathered(comm, keys[0]))

    # Each filter: the column it looks at, the texts it lists, and whether those are the ones to keep.
    filters: dict[str, tuple[str, set[str], bool]] = {}
    if options.chrom:
        filters["not_in_chrom"] = ("chrom", set(options.chrom), True)
    if options.extract is not None:
        filters["not_in_extract"] = ("name", listed_markers(options.extract), True)
    if options.exclude is not None:
        filters["in_exclude"] = ("name", listed_markers(options.exclude), False)

    left_out = dict.fromkeys(filters, 0)
    matched: dict[str, set[str]] = {reason: set() for reason in filters}
    flags = []
    for number in comm.share(store.n_pages):
        page = store.page(number)
        if marker_map:
            marker_map.place(page)
        kept = np.ones(len(page.name), bool)
        for reason, (column, listed, keep) in filters.items():
            texts = getattr(page, column)
            matched[reason].update(listed.intersection(texts))
            fails = kept & (np.fromiter(map(listed.__contains__, texts), bool, len(texts)) != keep)
            left_out[reason] += int(fails.sum())
            kept &= ~fails
            if sum(left_out.values()) <= MOST_UNCHOSEN:
                keys.append(keys_of(number * store.page_markers + np.flatnonzero(fails), MARKER_REASONS.index(reason)))
        flags.append(np.packbits(kept))

    parts = comm.allgather((flags, left_out, matched))
    left_out = {reason: sum(part[1][reason] for part in parts) for reason in filters}
    for reason, (column, listed, keep) in filters.items():
        unknown = sorted(listed.difference(*(part[2][reason] for part in parts)))
        if unknown and column == "name":
            option = reason.rpartition("_")[2]
            source = describe(getattr(options, option), f"--{option}")
            report_unknown_names(store, source, unknown, keep and len(unknown) == len(listed), log)
        elif unknown:
            _refuse_unknown_chromosomes(store, unknown)
    total = store.n_markers - sum(left_out.values())
    if not total:
        raise InputError(
            f"--chrom, --extract and --exclude leave none of the {store.n_markers:,} markers. Check that they overlap."
        )

    mine, seen, indices = comm.share(total), 0, [np.empty(0, np.int32)]
    for number, packed in enumerate(packed for part in parts for packed in part[0]):
        places = np.flatnonzero(np.unpackbits(packed)).astype(np.int32)
        indices.append(number * store.page_markers + places[max(mine.start - seen, 0) : max(mine.stop - seen, 0)])
        seen += len(places)
    writes_left_out = isinstance(options, MarkerOptions)
    if not (writes_left_out and is_listed(store.n_markers - total, "--chrom, --extract and --exclude", log)):
        del keys[1:]
    return Chosen(np.concatenate(indices), total, left_out, gathered(comm, np.concatenate(keys)))


def is_listed(n_unchosen: int, options: str, log: Log) -> bool:
    if n_unchosen > MOST_UNCHOSEN:
        log.say(f"{options} leave out more than {MOST_UNCHOSEN:,} markers, so {LEFT_OUT} does not name those.")
    return n_unchosen <= MOST_UNCHOSEN


def report_unknown_names(store: Store, source: str, unknown: list[str], leaves_none: bool, log: Log) -> None:
    """Warn of the names in a list that match no marker, or refuse it if that leaves none to test."""
    if leaves_none:
        raise InputError(
            f"No name in {source} matches a marker. It has {some(unknown)}; "
            f"the genotypes have {some(store.texts('name', 0)[:5])}."
        )
    if unknown:
        log.warn(f"{count(len(unknown), 'name')} in {source} matched no marker: {some(unknown)}.")


def _refuse_unknown_chromosomes(store: Store, unknown: list[str]) -> None:
    known = dict.fromkeys(chrom for page in range(store.n_pages) for chrom in store.texts("chrom", page) if chrom)
    hint = f"The chromosomes are {some(known, 30)}." if known else "Chromosomes come from the file or from --map."
    raise InputError(f"--chrom: no marker is on {some(unknown)}. {hint}")
