"""One pass over a slice: the sums Σ w x, or Σ w x², of some weight columns w with every marker x, block by block.

Several models can share a pass. Each model is a member with samples and running numbers of its own, and asks for its
columns. The pass is made when one of the members needs its answer.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from ..backends.base import SHORT_BITS, Array, Filters, State
from ..log import Log
from ..projection import Projected
from .counting import counting, start_filtered
from .hybrid import Helper, HybridPass
from .plan import COLUMNS_PER_PASS
from .reader import spans
from .slice import Slice

_REFIT_VALUES = 1 << 19  # genotypes that are unpacked at once
_MOST_WEIGHTS = 1 << 23  # in one pass

# What a member does with its answer. It is given a block's first position, its running numbers, and its sums.
Use = Callable[[int, State, Array], object]


class Member:
    """One model's part in passes.

    The member's first pass also finds each marker's mean, applies the filters, and starts the running numbers.
    `analysed` has a flag for each sample of the store, or the number of times that the sample counts.
    """

    def __init__(self, sweeper: "Sweeper", number: int, analysed: np.ndarray, filters: Filters) -> None:
        markers = sweeper.markers
        self.sweeper = sweeper
        self.markers = markers
        self.analysed = analysed
        self.filters = filters
        self.width = markers.plan.work.n_columns  # the most columns that should be made, and asked for, at once
        self.offset = number * len(markers)  # where its running numbers begin among those of all the members
        self.state = markers.states.part(self.offset, self.offset + len(markers))
        self.tally: Counter[str] = Counter()  # the markers so far, by the fields of the back end's `FilterTally`
        self.is_started = False
        self.is_waiting = False
        self.see_rows: Callable[[int, Array], object] | None = None  # is shown each block in the first pass

        # The model's samples, as places in the store. A sample that counts twice is listed twice.
        self.samples = np.repeat(np.arange(len(analysed)), analysed)
        self._is_everyone = bool((analysed == 1).all())
        # Where the copies of each of the store's samples begin in that list.
        self._copy_edges = markers.backend.to_backend(np.append(0, analysed).cumsum(dtype=np.int32))
        # A sample's copies are added up, and a short column must still be short after that.
        self.short_bits = SHORT_BITS - (int(analysed.max()) - 1).bit_length()

        self.host_counting = counting(markers.coding, analysed)
        self.counting = markers.backend.to_backend(self.host_counting)
        self.host_means: np.ndarray | None = None  # of the markers in host memory, once the CPU helps

    def ask(self, columns: Array, use: Use, squared: bool = False, short: bool = False) -> None:
        """Ask for Σ w x, or with `squared` for Σ w x², where x is a marker's codes.

        `columns` holds the weights w: at most COLUMNS_PER_PASS columns x the member's samples, on the host or in the
        back end. `short` promises that they have no more than `short_bits`, as after `Backend.shorten`. A missing call
        counts as the marker's mean over those samples. The sums (columns x a block's markers) last only during `use`.
        """
        self.sweeper.add(_Request(self, columns, use, squared, short))

    def settle(self) -> None:
        """See that all that the member has asked for is done, or is queued on the device."""
        if self.is_waiting:
            self.sweeper.flush()

    def codes(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Some markers' codes, in batches.

        A batch has the distinct rows of codes (rows x the member's samples), and the row of each of its markers.
        """
        markers = self.markers
        batch_size = max(1, _REFIT_VALUES // markers.n_samples)
        for start in range(0, len(positions), batch_size):
            rows = markers.rows(positions[start : start + batch_size])
            distinct: dict[bytes, int] = {}
            row_of_marker = [distinct.setdefault(row.tobytes(), len(distinct)) for row in rows]
            rows = np.frombuffer(b"".join(distinct), np.uint8).reshape(len(distinct), -1)
            codes = markers.coding.unpack(rows, markers.n_samples)
            if not self._is_everyone:
                codes = codes.take(self.samples, axis=1)
            yield codes, row_of_marker

    def over_all_samples(self, columns: Array, out: Array | None = None) -> Array:
        """Spread weights over the store's samples (columns x samples), in the back end's memory.

        A sample that is not analysed gets 0, and a sample that counts twice gets the sum of its two weights.
        """
        backend = self.markers.backend
        if isinstance(columns, np.ndarray):
            columns = backend.to_backend(columns)
        if self._is_everyone and out is None:
            return columns
        if out is None:
            out = backend.empty(len(columns), self.markers.n_samples)
        if self._is_everyone:
            backend.copy(columns, out)
        else:
            backend.add_copies(columns, self._copy_edges, out)
        return out

    @property
    def has_missing(self) -> bool:
        """Whether a marker that the first pass has kept so far has a missing call."""
        return self.tally["with_missing"] > 0

    def start_markers(self, start: int, stop: int, moments: Array) -> None:
        """Filter the markers of a block by their moments, and start their running numbers."""
        tally = start_filtered(self.markers.backend, self.state.part(start, stop), moments, self.filters)
        self.tally.update(tally._asdict())


class _Request(NamedTuple):
    member: Member
    columns: Array
    use: Use
    squared: bool
    short: bool

    @property
    def kind(self) -> tuple[bool, bool]:
        return self.squared, self.short


class ColumnBatch:
    """Requests whose sums are taken in one call of the back end. All of them are of one kind."""

    def __init__(self, requests: list[_Request], markers: Slice) -> None:
        self._requests = requests
        self._markers = markers
        self.members = list(dict.fromkeys(request.member for request in requests))
        self.starting = [member for member in self.members if not member.is_started]
        for member in self.members:
            member.is_started = True
            member.is_waiting = False

        widths = [len(request.columns) for request in requests]
        edges = [0, *itertools.accumulate(widths)]
        self._parts = list(itertools.starmap(slice, itertools.pairwise(edges)))  # each request's columns
        if len(requests) == 1:
            self.columns = requests[0].member.over_all_samples(requests[0].columns)
        else:
            self.columns = markers.backend.empty(edges[-1], markers.n_samples)
            for request, part in zip(requests, self._parts, strict=True):
                request.member.over_all_samples(request.columns, self.columns[part])

        self.squared, self.short = requests[0].kind
        offsets = np.repeat([request.member.offset for request in requests], widths)
        self.weights = markers.backend.weights(
            self.columns, markers.coding, offsets if offsets.any() else None, self.squared, self.short
        )
        self.most_markers = markers.plan.scratch_values // len(self.columns)  # in one call

    def sum_block(self, first: int, genotypes: Array) -> None:
        """Take the sums of the markers from position `first` on, whose rows are in the back end, and hand them out."""
        markers = self._markers
        backend = markers.backend
        for member in self.starting:
            for start, stop, rows in _pieces(first, genotypes, markers.plan.scratch_values // 3):  # for three moments
                member.start_markers(start, stop, backend.moments(rows, markers.coding, member.counting))
                if member.see_rows:
                    member.see_rows(start, rows)
        has_missing = any(member.has_missing for member in self.members)
        for start, stop, rows in _pieces(first, genotypes, self.most_markers):
            means = markers.states.mean[start:] if has_missing else None
            self.hand_out(start, stop, backend.sums(rows, markers.coding, self.weights, means))

    def hand_out(self, start: int, stop: int, sums: Array) -> None:
        """Give each request its part of the sums (columns x markers) of the markers `start..stop`."""
        for request, part in zip(self._requests, self._parts, strict=True):
            answer = sums if len(self._requests) == 1 else sums[part]  # slicing a GPU's array takes time
            request.use(start, request.member.state.part(start, stop), answer)


def _pieces(first: int, genotypes: Array, most: int) -> Iterator[tuple[int, int, Array]]:
    """Cut the block that begins at position `first` into pieces of at most `most` markers: start, stop and rows."""
    for start, stop in spans(0, len(genotypes), most):
        rows = genotypes if stop - start == len(genotypes) else genotypes[start:stop]
        yield first + start, first + stop, rows


class Sweeper:
    """Makes the passes over a slice. For each marker, the requests are answered in the order in which they came."""

    def __init__(self, markers: Slice, helper: Helper | None = None, log: Log | None = None) -> None:
        self.markers = markers
        self.n_members = 0
        self.shared: MutableMapping[Hashable, Any] = WeakValueDictionary()  # other work that members have in common
        self._helper = helper
        self._log = log
        self._requests: list[_Request] = []
        self._n_columns = 0
        self._most_columns = _most_columns(markers)

    def member(self, analysed: np.ndarray, filters: Filters) -> Member:
        """A new member, for one model."""
        assert self.n_members < self.markers.plan.n_states
        member = Member(self, self.n_members, analysed, filters)
        self.n_members += 1
        return member

    def add(self, request: _Request) -> None:
        """Put a request into the next pass. A pass that is full is made at once."""
        if self._n_columns + len(request.columns) > self._most_columns:
            self.flush()
        self._requests.append(request)
        self._n_columns += len(request.columns)
        request.member.is_waiting = True
        if self._n_columns >= self._most_columns:
            self.flush()

    def flush(self) -> None:
        """Make a pass, if anything has been asked."""
        if not self._requests:
            return
        requests = self._requests
        self._requests = []
        self._n_columns = 0
        markers = self.markers
        markers.passes += 1

        if markers.plan.on_device == len(markers):
            for batch in _batches(requests, markers):  # the device works on one batch while the next is prepared
                batch.sum_block(0, markers.on_device)
            return

        with self._progress() as count_done:
            batches = list(_batches(requests, markers))
            for batch in batches:
                batch.sum_block(0, markers.on_device)
            count_done(markers.plan.on_device)
            if self._helper and self._can_be_shared(batches):
                HybridPass(markers, self._helper, batches, count_done).run()
                return
            for (start, stop), rows in markers.stream(self._host_blocks(batches)):
                for batch in batches:
                    batch.sum_block(start, rows)
                count_done(stop - start)
            if self._helper:
                self._helper.summed["gpu"] += markers.plan.on_host

    def _progress(self) -> AbstractContextManager[Callable[[int], object]]:
        if self._log is None:
            return nullcontext(lambda _: None)
        return self._log.progress(f"Pass {self.markers.passes}", len(self.markers), "markers")

    def _can_be_shared(self, batches: list[ColumnBatch]) -> bool:
        """Whether the CPU should help. A wide pass is bound by arithmetic, in which it would add next to nothing."""
        is_narrow = sum(len(batch.columns) for batch in batches) <= COLUMNS_PER_PASS
        return is_narrow and self.n_members == 1 and not batches[0].members[0].see_rows

    def _host_blocks(self, batches: list[ColumnBatch]) -> list[tuple[int, int]]:
        markers = self.markers
        size = markers.plan.block if markers.backend.device else min(batch.most_markers for batch in batches)
        return spans(markers.plan.on_device, markers.host_end, size)


def _batches(requests: list[_Request], markers: Slice) -> Iterator[ColumnBatch]:
    """Group requests of one kind, up to COLUMNS_PER_PASS columns at a time. Each member's stay in their order."""
    groups: list[list[_Request]] = []
    widths: list[int] = []
    last_group: dict[Member, int] = {}
    for request in requests:
        most_width = COLUMNS_PER_PASS - len(request.columns)
        place = last_group.get(request.member, 0)
        while place < len(groups) and (widths[place] > most_width or groups[place][0].kind != request.kind):
            place += 1
        if place == len(groups):
            groups.append([])
            widths.append(0)
        groups[place].append(request)
        widths[place] += len(request.columns)
        last_group[request.member] = place
    return (ColumnBatch(group, markers) for group in groups)


def _most_columns(markers: Slice) -> int:
    """How many weight columns may wait for one pass."""
    if markers.plan.work.n_columns < COLUMNS_PER_PASS:
        return markers.plan.work.n_columns
    is_on_gpu = bool(markers.backend.device)
    if is_on_gpu and markers.is_resident:  # nothing is gained by waiting, and the host can go on meanwhile
        return COLUMNS_PER_PASS
    weights_per_column = markers.n_samples
    if isinstance(markers.coding, Projected):
        n_points = markers.coding.shares.shape[1]
        weights_per_column += n_points * len(markers.coding.parents)
    # On a GPU, the weights of a pass take about as much memory as its sums.
    most_weights = min(markers.plan.scratch_values, _MOST_WEIGHTS) if is_on_gpu else _MOST_WEIGHTS
    return max(COLUMNS_PER_PASS, most_weights // weights_per_column)
