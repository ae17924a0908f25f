"""One pass over a slice: the sums of some weight columns for every marker, block by block.

In hybrid mode the blocks in host memory are a queue. The GPU takes them from the front and the CPU from the back, each
as fast as it can, so they are split by the rates of that very pass.
"""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..backends.base import Array, Backend, Filters, State, Weights, pitch
from ..genotypes import Coding
from ..log import Log
from .reader import Span, spans
from .slice import Slice

_CPU_SHARE = "PLM_CPU_SHARE"  # fixes the CPU's share of the queue, for tests and benchmarks
_HELPER_VALUES = 1 << 19  # sums that the CPU takes at once, so that the GPU never waits long for its last block


class Helper:
    """The CPU beside a GPU, and a count of the markers in host memory that each of them has summed."""

    def __init__(self, cpu: Backend) -> None:
        self.cpu = cpu
        self.summed: Counter[str] = Counter()


class _Summed(NamedTuple):
    span: Span
    moments: np.ndarray | None
    sums: np.ndarray


def left_out_row(coding: Coding, analysed: np.ndarray) -> np.ndarray:
    """A padded row with a missing call for each sample that is not analysed, and for the padding."""
    codes = np.full((1, pitch(coding, len(analysed)) * 8 // coding.bits), coding.missing)
    codes[0, np.flatnonzero(analysed)] = 0
    return coding.pack(codes)[0]


def over_all_samples(columns: np.ndarray, analysed: np.ndarray) -> np.ndarray:
    """Weights of the analysed samples, with 0 for the others."""
    if columns.shape[1] == len(analysed):
        return columns
    spread = np.zeros((len(columns), len(analysed)))
    spread[:, analysed] = columns
    return spread


class Sweeper:
    """Sums over the analysed samples. The first pass also finds each marker's mean, filters, and starts its state."""

    def __init__(
        self, markers: Slice, analysed: np.ndarray, filters: Filters, helper: Helper | None, log: Log | None
    ) -> None:
        self.markers, self._filters, self._helper, self._log = markers, filters, helper, log
        self.samples = slice(None) if analysed.all() else np.flatnonzero(analysed)
        self._analysed = analysed
        self.tally: Counter[str] = Counter()
        self._host_mask = left_out_row(markers.coding, analysed)
        self._mask = markers.backend.to_backend(self._host_mask)
        self._is_first = True
        self._host_means = np.full(markers.plan.on_host if helper else 0, np.nan)

    def sweep(self, columns: np.ndarray) -> Iterator[tuple[State, Array]]:
        """Each block's running numbers and its sums (columns x markers), which are valid until the next block."""
        markers, backend = self.markers, self.markers.backend
        markers.passes += 1
        columns = over_all_samples(columns, self._analysed)
        weights = backend.weights(columns, markers.coding)
        most = markers.plan.scratch_values // max(len(columns), 3 if self._is_first else 1)
        if markers.plan.on_device == len(markers):
            yield from self._own_sums((0, len(markers)), markers.on_device, weights, most)
        elif self._log is None:
            yield from self._sweep_all(columns, weights, most, lambda _: None)
        else:
            with self._log.progress(f"Pass {markers.passes}", len(markers), "markers") as done:
                yield from self._sweep_all(columns, weights, most, done)
        self._is_first = False

    def _sweep_all(
        self, columns: np.ndarray, weights: Weights, most: int, done: Callable[[int], object]
    ) -> Iterator[tuple[State, Array]]:
        markers, plan = self.markers, self.markers.plan
        yield from self._own_sums((0, plan.on_device), markers.on_device, weights, most)
        done(plan.on_device)
        if self._helper is None:
            for span, rows in markers.stream(
                spans(plan.on_device, markers.host_end, plan.block if markers.backend.device else most)
            ):
                yield from self._own_sums(span, rows, weights, most)
                done(len(rows))
            return

        helper, cpu_weights = self._helper, self._helper.cpu.weights(columns, markers.coding)
        front, back = plan.on_device, markers.host_end
        fixed = os.environ.get(_CPU_SHARE)
        border = None if fixed is None else back - round(float(fixed) * plan.on_host)
        size = min(plan.block, most, _HELPER_VALUES // len(columns))
        running: deque[Future[_Summed]] = deque()

        def gpu_blocks() -> Iterator[Span]:
            nonlocal front
            while front < (end := back if border is None else border):
                start, front = front, min(front + plan.block, end)
                helper.summed["gpu"] += front - start
                yield start, front

        def collect(wait: bool) -> Iterator[tuple[State, Array]]:
            """Keep the CPU busy, and hand its finished blocks to the device."""
            nonlocal back
            while True:
                while len(running) < (2 if wait else 1) and back > (end := front if border is None else border):
                    stop, back = back, max(back - size, end)
                    running.append(pool.submit(self._helper_sums, (back, stop), cpu_weights))
                if not running or not (wait or running[0].done()):
                    return
                (start, stop), moments, sums = running.popleft().result()
                state = markers.state.part(start, stop)
                if moments is not None:
                    self._start(state, markers.backend.to_backend(moments))
                helper.summed["cpu"] += stop - start
                done(stop - start)
                yield state, markers.backend.to_backend(sums)

        with ThreadPoolExecutor(1) as pool:
            yield from collect(wait=False)
            for span, rows in markers.stream(gpu_blocks()):
                yield from self._own_sums(span, rows, weights, most)
                done(len(rows))
                yield from collect(wait=False)
            yield from collect(wait=True)

    def _own_sums(self, span: Span, genotypes: Array, weights: Weights, most: int) -> Iterator[tuple[State, Array]]:
        backend, coding = self.markers.backend, self.markers.coding
        for start, stop in spans(0, len(genotypes), most):
            rows = genotypes if stop - start == len(genotypes) else genotypes[start:stop]
            state = self.markers.state.part(span[0] + start, span[0] + stop)
            if self._is_first:
                self._start(state, backend.moments(rows, coding, self._mask))
            yield state, backend.sums(rows, coding, weights, state.mean if self.tally["with_missing"] else None)

    def _start(self, state: State, moments: Array) -> None:
        self.tally.update(self.markers.backend.start(state, moments, self._filters)._asdict())

    def _helper_sums(self, span: Span, weights: Weights) -> _Summed:
        assert self._helper
        cpu, coding, first = self._helper.cpu, self.markers.coding, self.markers.plan.on_device
        rows, means = self.markers.host_rows(*span), self._host_means[span[0] - first : span[1] - first]
        moments = None
        if np.isnan(means).any():  # in the first pass, or where only the GPU has been
            moments = cpu.moments(rows, coding, self._host_mask)
            np.divide(moments[1], np.maximum(moments[0], 1), out=means)
        return _Summed(span, moments if self._is_first else None, cpu.sums(rows, coding, weights, means))
