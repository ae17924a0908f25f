"""Find seeds on a GPU. The pages that fit stay there, and the others pass through it for each window of queries."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..backends.cuda.builds import Build
from .index import MOST_SAMPLES, Index, Page
from .seeds import REACH, CpuSeeds

SEEDS = Build(("seeds.cu",), package=__package__)
_THREADS = 256
_MATCH_BYTES = 24
_LEAST = 1024  # samples in a page, positions in a window, and matches
_PAGED_WINDOW = 1 << 27  # so that a page is copied less often


def page_samples(room: int, index: Index, step: int) -> int:
    """The most for a page: any number if all of them will fit, and otherwise so many that a page takes an eighth."""
    size = step + 12
    is_roomy = len(index.reference.codes) / step * size <= room * 3 // 4
    return MOST_SAMPLES if is_roomy else min(max(room // 8 // size, _LEAST), MOST_SAMPLES)


class GpuSeeds(CpuSeeds):
    """One thread makes all the calls to the device, for those of all the batches."""

    def __init__(self, index: Index, min_length: int, number: int, room: int) -> None:
        from ..backends.cuda.device import Device

        super().__init__(index, min_length)
        self._worker = ThreadPoolExecutor(1)
        self._gpu = self._worker.submit(Device, number).result()
        self.device = self._gpu.name  # type: ignore[assignment]
        sizes = np.cumsum(
            [page.n_samples * index.step + page.buckets.nbytes + page.entries.nbytes for page in index.pages]
        )
        self.n_resident = len(sizes) if sizes[-1] <= room * 3 // 4 else int(np.searchsorted(sizes, room // 2))
        is_paged = self.n_resident < len(sizes)
        self.window = max(min(_PAGED_WINDOW if is_paged else self.window, room // 16), _LEAST)
        self.capacity = max(min(self.window // 16, room // 16 // _MATCH_BYTES), _LEAST)
        self._resident = list(self._worker.map(self._upload, index.pages[: self.n_resident]))
        self._worker.submit(self._gpu.kernel, SEEDS, "find").result()

    def peak_memory(self) -> int:
        return self._gpu.peak_memory()

    def close(self) -> None:
        self._resident = []
        self._worker.submit(self._gpu.close).result()
        self._worker.shutdown()

    def find(self, query: np.ndarray, start: int, stop: int, capacity: int) -> np.ndarray | None:
        if capacity > self.capacity:  # for one position in a vast repeat
            return super().find(query, start, stop, capacity)
        return self._worker.submit(self._find, query, start, stop, capacity).result()

    def _find(self, query: np.ndarray, start: int, stop: int, capacity: int) -> np.ndarray | None:
        gpu, index = self._gpu, self.index
        first, end = max(start - index.step, 0), min(stop + index.step - 1, len(query))
        window = gpu.empty((self.window + 2 * index.step + REACH,), np.uint8)  # of one size, for the pool to use again
        gpu.copy_to(window, query[first : end + REACH])
        n_found, out = gpu.zeros((1,), np.uint64), gpu.empty((capacity, 3), np.int64)
        given = window, *map(np.int64, (first, start, stop, end))
        rest = index.k, index.step, min(self.min_length, REACH), REACH, n_found, out, np.int64(capacity)
        for number, page in enumerate(index.pages):
            own = self._resident[number] if number < self.n_resident else self._upload(page)
            gpu.launch(SEEDS, "find", -(-(end - start) // _THREADS), _THREADS, *given, *own, *rest)
            del own
        return gpu.fetch(out, n) if (n := int(n_found.get()[0])) <= capacity else None

    def _upload(self, page: Page) -> tuple[Any, ...]:
        """The kernel's arguments for it."""
        upload, step = self._gpu.upload, self.index.step
        first = max(page.first - step, 0)
        codes = upload(self.index.reference.codes[first : page.first + page.n_samples * step + REACH])
        return codes, np.int64(first), np.int64(page.first), page.bits, upload(page.buckets), upload(page.entries)
