"""Which markers an analysis tests, and each rank's slice of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from ..comm import Comm
from ..engine.counting import MarkerLimits
from ..errors import InputError, some
from ..formats.lists import CheckSize, any_size
from ..formats.maps import MarkerMap
from ..genotypes import Markers
from ..log import Log
from ..methods.left_out import MARKER_REASONS, MOST_UNCHOSEN, gathered, keys_of
from ..options.shared import MarkerFilters, MarkerOptions
from ..results import LEFT_OUT
from ..store import Store
from .listed import MarkerList, marker_lists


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
class _Filter(ABC):
    """One of --chrom, --extract and --exclude, with what it has met on this rank."""

    reason: str
    n_left_out: int = field(default=0, init=False)

    @abstractmethod
    def fails(self, page: Markers) -> np.ndarray:
        """For each of a page's markers, whether it is left out."""

    @abstractmethod
    def report_unknown(self, store: Store, comm: Comm, log: Log) -> None:
        """Collective. Tell of whatever the option names that no rank has met."""


@dataclass
class _ByChromosome(_Filter):
    wanted: set[str]
    met: set[str] = field(default_factory=set)

    def fails(self, page: Markers) -> np.ndarray:
        self.met.update(self.wanted.intersection(page.chrom))
        return ~np.fromiter(map(self.wanted.__contains__, page.chrom), bool, len(page.chrom))

    def report_unknown(self, store: Store, comm: Comm, log: Log) -> None:
        unknown = sorted(self.wanted.difference(*comm.allgather(self.met)))
        if not unknown:
            return
        known = dict.fromkeys(name for page in range(store.n_pages) for name in store.texts("chrom", page) if name)
        hint = f"The chromosomes are {some(known, 30)}." if known else "Chromosomes come from the file or from --map."
        raise InputError(f"--chrom: no marker is on {some(unknown)}. {hint}")


@dataclass
class _ByName(_Filter):
    names: MarkerList
    keeps_listed: bool

    def fails(self, page: Markers) -> np.ndarray:
        is_listed = self.names.meet(page.name)
        return ~is_listed if self.keeps_listed else is_listed

    def report_unknown(self, store: Store, comm: Comm, log: Log) -> None:
        if self.names:  # an empty --extract is refused for leaving no marker
            self.names.report_unknown(store, self.keeps_listed, comm, log)


def choose_markers(
    store: Store,
    marker_map: MarkerMap | None,
    options: MarkerFilters,
    comm: Comm,
    log: Log,
    check_size: CheckSize = any_size,
) -> Chosen:
    """Collective. The chosen markers are split evenly, wherever in the file they lie."""
    no_keys = np.empty(0, np.int64)
    filters = _filters_of(options, check_size)
    if not filters:
        mine = comm.share(store.n_markers)
        return Chosen(np.arange(mine.start, mine.stop, dtype=np.int32), store.n_markers, {}, gathered(comm, no_keys))

    flags, keys = _sift_pages(store, marker_map, filters, comm)
    left_out = {}
    for list_filter in filters:
        left_out[list_filter.reason] = sum(comm.allgather(list_filter.n_left_out))
        list_filter.report_unknown(store, comm, log)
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


def limits_of(options: MarkerFilters) -> MarkerLimits:
    return MarkerLimits(options.max_missing, options.min_maf, options.min_mac)


def _filters_of(options: MarkerFilters, check_size: CheckSize) -> list[_Filter]:
    lists = marker_lists({"--extract": options.extract, "--exclude": options.exclude}, check_size)
    filters: list[_Filter] = []
    if options.chrom:
        filters.append(_ByChromosome("not_in_chrom", set(options.chrom)))
    if "--extract" in lists:
        filters.append(_ByName("not_in_extract", lists["--extract"], keeps_listed=True))
    if "--exclude" in lists:
        filters.append(_ByName("in_exclude", lists["--exclude"], keeps_listed=False))
    return filters


def _sift_pages(
    store: Store, marker_map: MarkerMap | None, filters: list[_Filter], comm: Comm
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
