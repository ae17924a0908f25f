"""Find seeds on a GPU. The pages that fit stay there, and the others pass through it for each window of queries."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..backends.cuda.builds import Build
from .index import MOST_SAMPLES, Index, IndexPage
from .seeds import REACH, CpuSeeds

SEEDS = Build(("seeds.cu",), package=__package__)
_THREADS = 256
_MATCH_BYTES = 24
_TABLE_BYTES = 12  # at most, for each sample
_LEAST = 1024  # However small the GPU is, a page may have so many samples, and a window so many positions and matches.
_PAGED_WINDOW = 1 << 27  # Where pages pass through the GPU, a wider window has them copied less often.


def page_samples(room: int, index: Index, step: int) -> int:
    """The most samples for a page, on a GPU with `room` bytes.

    If the whole index takes at most three quarters of the room, pages are as large as can be. Otherwise a page takes
    an eighth of the room.
    """
    sample_bytes = step + _TABLE_BYTES
    index_bytes = len(index.reference.codes) / step * sample_bytes
    if index_bytes <= room * 3 // 4:
        return MOST_SAMPLES
    return min(max(room // 8 // sample_bytes, _LEAST), MOST_SAMPLES)


def _n_resident_pages(index: Index, room: int) -> int:
    """All the pages stay on the GPU if they take at most three quarters of its room, and otherwise half is filled."""
    page_bytes = [page.n_samples * index.step + page.buckets.nbytes + page.entries.nbytes for page in index.pages]
    if sum(page_bytes) <= room * 3 // 4:
        return len(index.pages)
    return int(np.searchsorted(np.cumsum(page_bytes), room // 2))


class GpuSeeds(CpuSeeds):
    """The batches have several threads, and hand all their calls to the device to one worker thread."""

    def __init__(self, index: Index, min_length: int, device_number: int, room: int) -> None:
        from ..backends.cuda.device import Device

        super().__init__(index, min_length)
        self._worker = ThreadPoolExecutor(1)
        self._gpu = self._worker.submit(Device, device_number).result()
        self.device = self._gpu.name  # type: ignore[assignment]
        self.n_resident = _n_resident_pages(index, room)
        is_paged = self.n_resident < len(index.pages)
        wanted_window = _PAGED_WINDOW if is_paged else self.window
        # The window and its matches may each take a sixteenth of the room.
        self.window = max(min(wanted_window, room // 16), _LEAST)
        self.capacity = max(min(self.window // 16, room // 16 // _MATCH_BYTES), _LEAST)
        self._resident = list(self._worker.map(self._upload, index.pages[: self.n_resident]))
        self._worker.submit(self._gpu.kernel, SEEDS, "find").result()  # This compiles the kernel.

    def peak_memory(self) -> int:
        return self._gpu.peak_memory()

    def close(self) -> None:
        self._resident = []
        self._worker.submit(self._gpu.close).result()
        self._worker.shutdown()

    def find(self, query: np.ndarray, start: int, stop: int, capacity: int) -> np.ndarray | None:
        if capacity > self.capacity:  # Only one position in a vast repeat needs so much, and the CPU takes it.
            return super().find(query, start, stop, capacity)
        return self._worker.submit(self._find, query, start, stop, capacity).result()

    def _find(self, query: np.ndarray, start: int, stop: int, capacity: int) -> np.ndarray | None:
        gpu = self._gpu
        index = self.index
        # A match that begins in the window may have its first sample up to a step later, and is checked a step back.
        first = max(start - index.step, 0)
        end = min(stop + index.step - 1, len(query))
        # The buffer always has the same size, so that the memory pool can use it again.
        window = gpu.empty((self.window + 2 * index.step + REACH,), np.uint8)
        gpu.copy_to(window, query[first : end + REACH])
        counter = gpu.zeros((1,), np.uint64)
        out = gpu.empty((capacity, 3), np.int64)

        query_arguments = window, np.int64(first), np.int64(start), np.int64(stop), np.int64(end)
        sizes = index.k, index.step, min(self.min_length, REACH), REACH
        outputs = counter, out, np.int64(capacity)
        n_blocks = math.ceil((end - start) / _THREADS)
        for number, page in enumerate(index.pages):
            page_arguments = self._resident[number] if number < self.n_resident else self._upload(page)
            gpu.launch(SEEDS, "find", n_blocks, _THREADS, *query_arguments, *page_arguments, *sizes, *outputs)
            del page_arguments  # A passing page is freed before the next is uploaded.
        n_found = int(counter.get()[0])
        return gpu.fetch(out, n_found) if n_found <= capacity else None

    def _upload(self, page: IndexPage) -> tuple[Any, ...]:
        """Copy a page and its stretch of the reference to the GPU, and return the kernel's arguments for the page."""
        step = self.index.step
        first = max(page.first - step, 0)
        end = page.first + page.n_samples * step + REACH
        codes = self._gpu.upload(self.index.reference.codes[first:end])
        buckets = self._gpu.upload(page.buckets)
        entries = self._gpu.upload(page.entries)
        return codes, np.int64(first), np.int64(page.first), page.bits, buckets, entries
