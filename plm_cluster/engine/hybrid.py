"""A pass that a GPU and the CPU share.

The blocks in host memory are a queue. The GPU takes them from the front and the CPU from the back, each as fast as it
can, so the blocks are split by the rates of that very pass.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..backends.base import Backend
from .reader import Span
from .slice import Slice

if TYPE_CHECKING:
    from .sweep import ColumnBatch

_HELPER_VALUES = 1 << 19  # sums that the CPU takes at once, so that the GPU never waits long for the CPU's last block


class Helper:
    """The CPU beside a GPU. `summed` counts the markers in host memory that the "cpu" and the "gpu" have summed."""

    def __init__(self, cpu: Backend) -> None:
        self.cpu = cpu
        self.summed: Counter[str] = Counter()

    @property
    def cpu_share(self) -> float | None:
        return self.summed["cpu"] / self.summed.total() if self.summed else None


class _SummedBlock(NamedTuple):
    start: int
    stop: int
    moments: np.ndarray | None  # only in the member's first pass
    sums: list[np.ndarray]  # of each batch


class HybridPass:
    """The markers of a slice that are not on the device, for the batches of one member."""

    def __init__(
        self, markers: Slice, helper: Helper, batches: list["ColumnBatch"], count_done: Callable[[int], object]
    ) -> None:
        plan = markers.plan
        self._markers = markers
        self._helper = helper
        self._batches = batches
        self._count_done = count_done
        self._cpu_weights = [
            helper.cpu.weights(markers.backend.to_host(batch.columns), markers.coding, None, batch.squared, batch.short)
            for batch in batches
        ]
        n_columns = sum(len(batch.columns) for batch in batches)
        self._cpu_block_size = max(min(plan.block, min(plan.scratch_values, _HELPER_VALUES) // n_columns), 1)
        self._running: deque[Future[_SummedBlock]] = deque()

        (self._member,) = batches[0].members
        if self._member.host_means is None:
            self._member.host_means = np.full(plan.on_host, np.nan)
        self._means = self._member.host_means

        # The queue is the positions `front..back`. The two ends meet anywhere, unless a switch fixes the border.
        self._front = plan.on_device
        self._back = markers.host_end
        cpu_share = markers.backend.switches.cpu_share
        self._border = None if cpu_share is None else self._back - round(cpu_share * plan.on_host)

    def run(self) -> None:
        with ThreadPoolExecutor(1) as pool:
            self._serve_cpu(pool, to_end=False)
            for (start, stop), rows in self._markers.stream(self._gpu_blocks()):
                for batch in self._batches:
                    batch.sum_block(start, rows)
                self._count_done(stop - start)
                self._serve_cpu(pool, to_end=False)
            self._serve_cpu(pool, to_end=True)

    @property
    def _gpu_limit(self) -> int:
        return self._back if self._border is None else self._border

    @property
    def _cpu_limit(self) -> int:
        return self._front if self._border is None else self._border

    def _gpu_blocks(self) -> Iterator[Span]:
        while self._front < self._gpu_limit:
            start = self._front
            self._front = min(start + self._markers.plan.block, self._gpu_limit)
            self._helper.summed["gpu"] += self._front - start
            yield start, self._front

    def _serve_cpu(self, pool: ThreadPoolExecutor, to_end: bool) -> None:
        """Keep the CPU busy, and hand its finished blocks to the device. With `to_end`, wait for all of them."""
        most_running = 2 if to_end else 1
        while True:
            while len(self._running) < most_running and self._back > self._cpu_limit:
                stop = self._back
                self._back = max(stop - self._cpu_block_size, self._cpu_limit)
                self._running.append(pool.submit(self._sum_on_cpu, self._back, stop))
            if not self._running or not (to_end or self._running[0].done()):
                return
            self._hand_to_device(self._running.popleft().result())

    def _sum_on_cpu(self, start: int, stop: int) -> _SummedBlock:
        cpu = self._helper.cpu
        coding = self._markers.coding
        rows = self._markers.host_rows(start, stop)
        first_on_host = self._markers.plan.on_device
        means = self._means[start - first_on_host : stop - first_on_host]
        moments = None
        if np.isnan(means).any():  # in the first pass, or where only the GPU has been
            moments = cpu.moments(rows, coding, self._member.host_counting)
            n_called, totals, _ = moments
            np.divide(totals, np.maximum(n_called, 1), out=means)
        sums = [cpu.sums(rows, coding, weights, means) for weights in self._cpu_weights]
        return _SummedBlock(start, stop, moments if self._batches[0].starting else None, sums)

    def _hand_to_device(self, block: _SummedBlock) -> None:
        gpu = self._markers.backend
        if block.moments is not None:
            self._member.start_markers(block.start, block.stop, gpu.to_backend(block.moments))
        self._helper.summed["cpu"] += block.stop - block.start
        self._count_done(block.stop - block.start)
        for batch, sums in zip(self._batches, block.sums, strict=True):
            batch.hand_out(block.start, block.stop, gpu.to_backend(sums))
