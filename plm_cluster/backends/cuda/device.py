"""One GPU: its memory, its stream, and the launching of kernels on it."""

import math
import os
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import runtime

from ...errors import PlmError
from .builds import OLDEST_CAPABILITY, Build


def visible_devices() -> tuple[str, ...]:
    """An identity for each visible GPU that is the same in every process on this host."""
    found = (runtime.getDeviceProperties(device) for device in range(runtime.getDeviceCount()))
    return tuple(
        f"{gpu['pciDomainID']:x}:{gpu['pciBusID']:x}:{gpu['pciDeviceID']:x}/{gpu['uuid'].hex()}" for gpu in found
    )


class Device:
    def __init__(self, number: int) -> None:
        properties = runtime.getDeviceProperties(number)
        self.name: str = properties["name"].decode()
        self.multiprocessors: int = properties["multiProcessorCount"]
        capability = 10 * properties["major"] + properties["minor"]
        if capability < OLDEST_CAPABILITY:
            raise PlmError(f"{self.name} is too old: it needs compute capability 6.1 or later. Use --mode cpu.")
        self.portable = os.environ.get("PLM_PORTABLE_KERNELS") == "1"
        self._previous = cupy.cuda.Device()
        cupy.cuda.Device(number).use()
        self.stream = cupy.cuda.get_current_stream()
        # A pool of our own leaves a caller's CuPy arrays alone, and its size is the most that we ever held.
        self._pool = cupy.cuda.MemoryPool()
        self._modules: dict[Build, Any] = {}
        self._kernels: dict[tuple[Build, str], Any] = {}

    def close(self) -> None:
        self.stream.synchronize()
        self._pool.free_all_blocks()
        self._previous.use()

    def free_memory(self) -> int:
        return runtime.memGetInfo()[0] + self._pool.free_bytes()

    def peak_memory(self) -> int:
        return self._pool.total_bytes()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return cupy.ndarray(shape, dtype, self._pool.malloc(math.prod(shape) * np.dtype(dtype).itemsize))

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        array = self.empty(shape, dtype)
        array.data.memset_async(0, array.nbytes, self.stream)
        return array

    def upload(self, array: np.ndarray) -> Any:
        """A copy on the device. CUDA has taken the values by the time this returns, since they are not pinned."""
        array = np.ascontiguousarray(array)
        copy = self.empty(array.shape, array.dtype)
        copy.data.copy_from_host_async(array.ctypes.data, array.nbytes, self.stream)
        return copy

    def pinned(self, shape: tuple[int, ...]) -> np.ndarray:
        return cupyx.zeros_pinned(shape, np.uint8)

    def launch(self, build: Build, name: str, blocks: int | tuple[int, int], threads: int, *args: Any) -> None:
        """Queue a kernel. Python's ints are passed as C's int, and floats as double."""
        kernel = self._kernels.get((build, name))
        if kernel is None:
            if build not in self._modules:
                self._modules[build] = cupy.RawModule(code=build.source, options=build.options)
            kernel = self._kernels[build, name] = self._modules[build].get_function(name)
        grid = blocks if isinstance(blocks, tuple) else (blocks,)
        if grid[0]:
            kernel(grid, (threads,), tuple([np.int32(a) if type(a) is int else a for a in args]))
