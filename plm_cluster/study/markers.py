"""Which markers an analysis tests, and each rank's slice of them."""

from dataclasses import dataclass, field

import numpy as np

from ..comm import Comm
from ..errors import InputError, count, some
from ..formats.lists import describe, listed_markers
from ..formats.maps import MarkerMap
from ..genotypes import Markers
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


@dataclass
class _ListFilter:
    """One of --chrom, --extract and --exclude, with what it has met on this rank."""

    option: str
    reason: str
    listed: set[str]
    matched: set[str] = field(default_factory=set)
    n_left_out: int = 0

    def fails(self, page: Markers) -> np.ndarray:
        texts = page.chrom if self.option == "chrom" else page.name
        self.matched.update(self.listed.intersection(texts))
        is_listed = np.fromiter(map(self.listed.__contains__, texts), bool, len(texts))
        return is_listed if self.option == "exclude" else ~is_listed


def choose_markers(store: Store, marker_map: MarkerMap | None, options: MarkerFilters, comm: Comm, log: Log) -> Chosen:
    """Collective. The chosen markers are split evenly, wherever in the file they lie."""
    no_keys = np.empty(0, np.int64)
    filters = _filters_of(options)
    if not filters:
        mine = comm.share(store.n_markers)
        return Chosen(np.arange(mine.start, mine.stop, dtype=np.int32), store.n_markers, {}, gathered(comm, no_keys))

    flags, keys = _sift_pages(store, marker_map, filters, comm)
    left_out = {}
    for list_filter in filters:
        counts, matched = zip(*comm.allgather((list_filter.n_left_out, list_filter.matched)), strict=True)
        left_out[list_filter.reason] = sum(counts)
        _report_unknown(store, options, list_filter, sorted(list_filter.listed.difference(*matched)), log)
    total = store.n_markers - sum(left_out.values())
    if not total:
        raise InputError(
            f"--chrom, --extract and --exclude leave none of the {store.n_markers:,} markers. Check that they overlap."
        )

    all_flags = [of_page for of_rank in comm.allgather(flags) for of_page in of_rank]
    writes_left_out = isinstance(options, MarkerOptions)
    if not (writes_left_out and is_listed(store.n_markers - total, "--chrom, --extract and --exclude", log)):
        keys = []
    left_out_keys = gathered(comm, np.concatenate([no_keys, *keys]))
    return Chosen(_slice_of(all_flags, store.page_markers, comm.share(total)), total, left_out, left_out_keys)


def _filters_of(options: MarkerFilters) -> list[_ListFilter]:
    filters = []
    if options.chrom:
        filters.append(_ListFilter("chrom", "not_in_chrom", set(options.chrom)))
    if options.extract is not None:
        filters.append(_ListFilter("extract", "not_in_extract", listed_markers(options.extract)))
    if options.exclude is not None:
        filters.append(_ListFilter("exclude", "in_exclude", listed_markers(options.exclude)))
    return filters


def _sift_pages(
    store: Store, marker_map: MarkerMap | None, filters: list[_ListFilter], comm: Comm
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For this rank's pages of the map: each one's flags of chosen markers, as bits; and the others' keys."""
    flags = []
    keys = []
    for number in comm.share(store.n_pages):
        page = store.page(number)
        if marker_map:
            marker_map.place(page)
        is_chosen = np.ones(len(page.name), bool)
        for list_filter in filters:
            newly_out = np.flatnonzero(is_chosen & list_filter.fails(page))
            list_filter.n_left_out += len(newly_out)
            is_chosen[newly_out] = False
            if sum(other.n_left_out for other in filters) <= MOST_UNCHOSEN:
                keys.append(keys_of(number * store.page_markers + newly_out, MARKER_REASONS.index(list_filter.reason)))
        flags.append(np.packbits(is_chosen))
    return flags, keys


def _slice_of(flags: list[np.ndarray], page_markers: int, share: range) -> np.ndarray:
    """The indices of a stretch of the chosen markers, from the flags of all the pages."""
    indices = [np.empty(0, np.int32)]
    n_before = 0
    for number, of_page in enumerate(flags):
        rows = np.flatnonzero(np.unpackbits(of_page)).astype(np.int32)
        in_share = rows[max(share.start - n_before, 0) : max(share.stop - n_before, 0)]
        indices.append(number * page_markers + in_share)
        n_before += len(rows)
    return np.concatenate(indices)


def is_listed(n_unchosen: int, options: str, log: Log) -> bool:
    """Whether the markers that some options leave out are few enough to be named."""
    if n_unchosen > MOST_UNCHOSEN:
        log.say(f"{options} leave out more than {MOST_UNCHOSEN:,} markers, so {LEFT_OUT} does not name those.")
    return n_unchosen <= MOST_UNCHOSEN


def _report_unknown(
    store: Store, options: MarkerFilters, list_filter: _ListFilter, unknown: list[str], log: Log
) -> None:
    if not unknown:
        return
    if list_filter.option == "chrom":
        known = dict.fromkeys(name for page in range(store.n_pages) for name in store.texts("chrom", page) if name)
        hint = f"The chromosomes are {some(known, 30)}." if known else "Chromosomes come from the file or from --map."
        raise InputError(f"--chrom: no marker is on {some(unknown)}. {hint}")
    source = describe(getattr(options, list_filter.option), f"--{list_filter.option}")
    leaves_none = list_filter.option == "extract" and len(unknown) == len(list_filter.listed)
    report_unknown_names(store, source, unknown, leaves_none, log)


def report_unknown_names(store: Store, source: str, unknown: list[str], leaves_none: bool, log: Log) -> None:
    """Warn of the names in a list that match no marker, or refuse the list if that leaves none to test."""
    if leaves_none:
        raise InputError(
            f"No name in {source} matches a marker. It has {some(unknown)}; "
            f"the genotypes have {some(store.texts('name', 0)[:5])}."
        )
    if unknown:
        log.warn(f"{count(len(unknown), 'name')} in {source} matched no marker: {some(unknown)}.")
