"""One pass over a slice: the sums of some weight columns for every marker, block by block.

Several models can share a pass. Each is a member with samples and running numbers of its own, and asks for its columns.
The pass is made when one of them needs its answer.

In hybrid mode the blocks in host memory are a queue. The GPU takes them from the front and the CPU from the back, each
as fast as it can, so they are split by the rates of that very pass.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..backends.base import Array, Backend, Filters, State, Weights, pitch
from ..genotypes import Coding
from ..log import Log
from ..projection import Projected
from .plan import COLUMNS_PER_PASS
from .reader import Span, spans
from .slice import Slice

_REFIT_VALUES = 1 << 19  # genotypes unpacked at once
_MOST_WEIGHTS = 1 << 23  # in one pass
_HELPER_VALUES = 1 << 19  # sums that the CPU takes at once, so that the GPU never waits long for its last block


class Helper:
    """The CPU beside a GPU, and a count of the markers in host memory that each of them has summed."""

    def __init__(self, cpu: Backend) -> None:
        self.cpu = cpu
        self.summed: Counter[str] = Counter()

    @property
    def cpu_share(self) -> float | None:
        return self.summed["cpu"] / self.summed.total() if self.summed else None


class _Summed(NamedTuple):
    span: Span
    moments: np.ndarray | None
    sums: np.ndarray


def left_out_row(coding: Coding, analysed: np.ndarray) -> np.ndarray:
    """A padded row with a missing call for each sample that is not analysed, and for the padding."""
    codes = np.full((1, pitch(coding, len(analysed)) * 8 // coding.bits), coding.missing)
    codes[0, np.flatnonzero(analysed)] = 0
    return coding.pack(codes)[0]


def counting(coding: Coding, counts: np.ndarray) -> np.ndarray:
    """What a back end's `moments` takes, to count each sample so many times."""
    if isinstance(coding, Projected):
        return coding.moment_table(counts)
    layers = [left_out_row(coding, counts > layer) for layer in range(max(int(counts.max()), 1))]
    return layers[0] if len(layers) == 1 else np.array(layers)


Use = Callable[[int, State, Array], object]  # takes a block's first position, its running numbers and its sums


class Member:
    """One model's part in passes. Its first also finds each marker's mean, filters, and starts its running numbers.

    `analysed` has a flag for each sample of the store, or the number of times that it counts.
    """

    def __init__(self, sweeper: "Sweeper", place: int, analysed: np.ndarray, filters: Filters) -> None:
        markers = sweeper.markers
        self.sweeper, self.markers, self.analysed, self.filters = sweeper, markers, analysed, filters
        self.offset = place * len(markers)
        self.state = markers.states.part(self.offset, self.offset + len(markers))
        self.samples = np.repeat(np.arange(len(analysed)), analysed)
        self._is_everyone, self._is_analysed = bool((analysed == 1).all()), analysed > 0
        self._firsts = np.flatnonzero(np.diff(self.samples, prepend=-1))  # among those, of each distinct one
        self._places = np.maximum(self._is_analysed.cumsum() - 1, 0)
        self.tally: Counter[str] = Counter()
        self.host_counting = counting(markers.coding, analysed)
        self.counting = markers.backend.to_backend(self.host_counting)
        self.host_means: np.ndarray | None = None  # of the markers in host memory, once the CPU helps
        self.see_rows: Callable[[int, Array], object] | None = None  # is shown each block in the first pass
        self.is_started = self.is_waiting = False

    def ask(self, columns: np.ndarray, use: Use, squared: bool = False) -> None:
        """Ask for Σ w x, or with `squared` for Σ w x², for at most COLUMNS_PER_PASS columns w over its samples.

        The sums (columns x markers) last only during `use`.
        """
        self.sweeper.add(_Ask(self, columns, use, squared))

    def over_all_samples(self, columns: np.ndarray, out: np.ndarray) -> None:
        """Its weights, with 0 for the other samples. One that is analysed twice gets the sum of its two."""
        if self._is_everyone:
            out[:] = columns
            return
        if len(self._firsts) < len(self.samples):
            columns = np.add.reduceat(columns, self._firsts, axis=1)
        np.multiply(columns.take(self._places, axis=1, out=out, mode="clip"), self._is_analysed, out=out)

    def settle(self) -> None:
        """See that all that it has asked for is done, or queued on the device."""
        if self.is_waiting:
            self.sweeper.flush()

    def codes(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Some markers' codes for its samples, in batches: the distinct rows, and which each marker has."""
        size = max(1, _REFIT_VALUES // self.markers.n_samples)
        for start in range(0, len(positions), size):
            distinct: dict[bytes, int] = {}
            rows = self.markers.rows(positions[start : start + size])
            which = [distinct.setdefault(row.tobytes(), len(distinct)) for row in rows]
            rows = np.frombuffer(b"".join(distinct), np.uint8).reshape(len(distinct), -1)
            codes = self.markers.coding.unpack(rows, self.markers.n_samples)
            yield codes if self._is_everyone else codes.take(self.samples, axis=1), which


class _Ask(NamedTuple):
    member: Member
    columns: np.ndarray
    use: Use
    squared: bool


class _Chunk:
    """Asks whose sums are taken in one call."""

    def __init__(self, asks: list[_Ask], markers: Slice) -> None:
        self.asks, self.edges = asks, [0, *itertools.accumulate(len(ask.columns) for ask in asks)]
        self.members = list(dict.fromkeys(ask.member for ask in asks))
        self.starting = [member for member in self.members if not member.is_started]
        for member in self.members:
            member.is_started, member.is_waiting = True, False
        self.columns = np.empty((self.edges[-1], markers.n_samples))
        for ask, first in zip(asks, self.edges, strict=False):
            ask.member.over_all_samples(ask.columns, self.columns[first : first + len(ask.columns)])
        offsets = np.repeat([ask.member.offset for ask in asks], np.diff(self.edges))
        self.weights = markers.backend.weights(
            self.columns, markers.coding, offsets if offsets.any() else None, asks[0].squared
        )
        self.most = markers.plan.scratch_values // len(self.columns)

    def use(self, start: int, stop: int, sums: Array) -> None:
        for ask, first, last in zip(self.asks, self.edges, self.edges[1:], strict=False):
            ask.use(start, ask.member.state.part(start, stop), sums if len(self.asks) == 1 else sums[first:last])


class Sweeper:
    """The passes over a slice. What is asked is done in that order, for each marker."""

    def __init__(self, markers: Slice, helper: Helper | None = None, log: Log | None = None) -> None:
        self.markers, self._helper, self._log = markers, helper, log
        self.n_members = self._n_columns = 0
        self._asks: list[_Ask] = []
        # On a GPU, the weights of a pass take about as much memory as its sums.
        coding, n_weights = markers.coding, markers.n_samples
        n_weights += coding.shares.shape[1] * len(coding.parents) if isinstance(coding, Projected) else 0
        most_weights = min(markers.plan.scratch_values, _MOST_WEIGHTS) if markers.backend.device else _MOST_WEIGHTS
        self._most_columns = max(COLUMNS_PER_PASS, most_weights // n_weights)
        if markers.backend.device and markers.is_resident:  # nothing is gained by waiting, and the host can go on
            self._most_columns = COLUMNS_PER_PASS

    def member(self, analysed: np.ndarray, filters: Filters) -> Member:
        assert self.n_members < self.markers.plan.n_states
        self.n_members += 1
        return Member(self, self.n_members - 1, analysed, filters)

    def add(self, ask: _Ask) -> None:
        if self._n_columns + len(ask.columns) > self._most_columns:
            self.flush()
        self._asks.append(ask)
        self._n_columns += len(ask.columns)
        ask.member.is_waiting = True
        if self._n_columns == self._most_columns:
            self.flush()

    def flush(self) -> None:
        """Make a pass, if anything has been asked."""
        asks, self._asks, self._n_columns, markers = self._asks, [], 0, self.markers
        if not asks:
            return
        markers.passes += 1
        if markers.plan.on_device == len(markers):
            for chunk in self._chunks(asks):  # the device works on one while the next is prepared
                self._own_sums(chunk, (0, len(markers)), markers.on_device)
        elif self._log is None:
            self._sweep_all(list(self._chunks(asks)), lambda _: None)
        else:
            with self._log.progress(f"Pass {markers.passes}", len(markers), "markers") as done:
                self._sweep_all(list(self._chunks(asks)), done)

    def _chunks(self, asks: list[_Ask]) -> Iterator[_Chunk]:
        first = n_columns = 0
        for place, ask in enumerate(asks):
            if n_columns + len(ask.columns) > COLUMNS_PER_PASS or ask.squared != asks[first].squared:
                yield _Chunk(asks[first:place], self.markers)
                first, n_columns = place, 0
            n_columns += len(ask.columns)
        yield _Chunk(asks[first:], self.markers)

    def _sweep_all(self, chunks: list[_Chunk], done: Callable[[int], object]) -> None:
        markers, plan = self.markers, self.markers.plan

        def sweep(span: Span, rows: Array) -> None:
            for chunk in chunks:
                self._own_sums(chunk, span, rows)
            done(len(rows))

        sweep((0, plan.on_device), markers.on_device)
        # A wide pass is bound by arithmetic, in which the CPU would add next to nothing.
        if self._helper and len(chunks) == self.n_members == 1 and not chunks[0].members[0].see_rows:
            self._sweep_with_helper(self._helper, chunks[0], sweep, done)
            return
        size = plan.block if markers.backend.device else min(chunk.most for chunk in chunks)
        for span, rows in markers.stream(spans(plan.on_device, markers.host_end, size)):
            sweep(span, rows)
        if self._helper:
            self._helper.summed["gpu"] += plan.on_host

    def _sweep_with_helper(
        self, helper: Helper, chunk: _Chunk, sweep: Callable[[Span, Array], None], done: Callable[[int], object]
    ) -> None:
        markers, plan, (member,) = self.markers, self.markers.plan, chunk.members
        cpu_weights = helper.cpu.weights(chunk.columns, markers.coding, squared=chunk.weights.squared)
        if member.host_means is None:
            member.host_means = np.full(plan.on_host, np.nan)
        front, back = plan.on_device, markers.host_end
        fixed = markers.backend.switches.cpu_share
        border = None if fixed is None else back - round(fixed * plan.on_host)
        size = min(plan.block, chunk.most, _HELPER_VALUES // len(chunk.columns))
        running: deque[Future[_Summed]] = deque()

        def gpu_blocks() -> Iterator[Span]:
            nonlocal front
            while front < (end := back if border is None else border):
                start, front = front, min(front + plan.block, end)
                helper.summed["gpu"] += front - start
                yield start, front

        def collect(wait: bool) -> None:
            """Keep the CPU busy, and hand its finished blocks to the device."""
            nonlocal back
            while True:
                while len(running) < (2 if wait else 1) and back > (end := front if border is None else border):
                    stop, back = back, max(back - size, end)
                    running.append(pool.submit(self._helper_sums, chunk, (back, stop), cpu_weights))
                if not running or not (wait or running[0].done()):
                    return
                (start, stop), moments, sums = running.popleft().result()
                if moments is not None:
                    self._start(member, start, stop, markers.backend.to_backend(moments))
                helper.summed["cpu"] += stop - start
                done(stop - start)
                chunk.use(start, stop, markers.backend.to_backend(sums))

        with ThreadPoolExecutor(1) as pool:
            collect(wait=False)
            for span, rows in markers.stream(gpu_blocks()):
                sweep(span, rows)
                collect(wait=False)
            collect(wait=True)

    def _own_sums(self, chunk: _Chunk, span: Span, genotypes: Array) -> None:
        markers, backend, coding, first = self.markers, self.markers.backend, self.markers.coding, span[0]

        def pieces(most: int) -> Iterator[tuple[int, int, Array]]:
            for start, stop in spans(0, len(genotypes), most):
                yield (
                    first + start,
                    first + stop,
                    genotypes if stop - start == len(genotypes) else genotypes[start:stop],
                )

        for member in chunk.starting:
            for start, stop, rows in pieces(markers.plan.scratch_values // 3):
                self._start(member, start, stop, backend.moments(rows, coding, member.counting))
                if member.see_rows:
                    member.see_rows(start, rows)
        has_missing = any(member.tally["with_missing"] for member in chunk.members)
        for start, stop, rows in pieces(chunk.most):
            means = markers.states.mean[start:] if has_missing else None
            chunk.use(start, stop, backend.sums(rows, coding, chunk.weights, means))

    def _start(self, member: Member, start: int, stop: int, moments: Array) -> None:
        member.tally.update(
            self.markers.backend.start(member.state.part(start, stop), moments, member.filters)._asdict()
        )

    def _helper_sums(self, chunk: _Chunk, span: Span, weights: Weights) -> _Summed:
        (member,), coding, first = chunk.members, self.markers.coding, self.markers.plan.on_device
        assert self._helper and member.host_means is not None
        cpu, rows, moments = self._helper.cpu, self.markers.host_rows(*span), None
        means = member.host_means[span[0] - first : span[1] - first]
        if np.isnan(means).any():  # in the first pass, or where only the GPU has been
            moments = cpu.moments(rows, coding, member.host_counting)
            np.divide(moments[1], np.maximum(moments[0], 1), out=means)
        return _Summed(span, moments if chunk.starting else None, cpu.sums(rows, coding, weights, means))
