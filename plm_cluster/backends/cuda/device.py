"""One GPU: its memory, its stream, and the launching of kernels on it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from ...errors import PlmError
from ..base import DeviceFull
from .builds import OLDEST_CAPABILITY, Build, Instruction
from .hopper import hopper_module

Shape = tuple[int, int, int]
_CUDA_R_32I = 10  # from library_types.h; CuPy has no name for it
_PLAIN_SHARED = 48 << 10  # a kernel must ask for more shared memory than this
_DECLARED_SHARED = 128  # the most that such a kernel declares for itself
_FULL = "The GPU ran out of memory, which another process may have taken. Run again with a smaller --device-memory."


@contextmanager
def _needing_memory() -> Iterator[None]:
    """A context and the kernels' code take device memory too."""
    try:
        yield
    except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
        if error.status != 2:  # out of memory, in both of CUDA's interfaces
            raise
        raise DeviceFull(_FULL) from None


def visible_devices() -> tuple[str, ...]:
    """An identity for each visible GPU that is the same in every process on this host."""
    found = (runtime.getDeviceProperties(device) for device in range(runtime.getDeviceCount()))
    return tuple(
        f"{gpu['pciDomainID']:x}:{gpu['pciBusID']:x}:{gpu['pciDeviceID']:x}/{gpu['uuid'].hex()}" for gpu in found
    )


class _Blas:
    """cuBLAS takes a while to load, so only a run that multiplies does that."""

    def __init__(self) -> None:
        from cupy.cuda import cublas

        self._cublas, self._factors = cublas, {1: np.array([0, 1], np.int32), 2: np.array([0, 1], np.float32)}
        self._one = np.ones(1)
        try:
            self._handle = cublas.create()
        except cublas.CUBLASError:
            raise DeviceFull(_FULL) from None

    def close(self) -> None:
        self._cublas.destroy(self._handle)

    def multiply(self, left: int, right: int, size: int, pitch: int, shape: Shape, out: int, add: bool) -> None:
        cublas, (rows, columns, depth), zero = self._cublas, shape, self._factors[size].ctypes.data
        given, found, sums = (
            (runtime.CUDA_R_16F, runtime.CUDA_R_32F, cublas.CUBLAS_COMPUTE_32F)
            if size == 2
            else (runtime.CUDA_R_8I, _CUDA_R_32I, cublas.CUBLAS_COMPUTE_32I)
        )
        cublas.gemmEx(
            *(self._handle, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, columns, rows, depth),
            *(zero + 4, right, given, pitch, left, given, pitch, zero + 4 * add, out, found, columns),
            *(sums, cublas.CUBLAS_GEMM_DEFAULT),
        )

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        """cuBLAS sees each array as its transpose."""
        cublas, (depth, rows), one = self._cublas, left.shape, self._one.ctypes.data
        given, out = (left.data.ptr, rows), (one, total.data.ptr, total.shape[1])
        if right is None:
            cublas.dsyrk(
                self._handle, cublas.CUBLAS_FILL_MODE_UPPER, cublas.CUBLAS_OP_N, rows, depth, one, *given, *out
            )
        else:
            turns, columns = (cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T), right.shape[1]
            cublas.dgemm(self._handle, *turns, columns, rows, depth, one, right.data.ptr, columns, *given, *out)


class Device:
    def __init__(self, number: int, portable: bool = False) -> None:
        properties = runtime.getDeviceProperties(number)
        self.name: str = properties["name"].decode()
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.capability: int = 10 * properties["major"] + properties["minor"]
        if self.capability < OLDEST_CAPABILITY:
            raise PlmError(f"{self.name} is too old: it needs compute capability 6.1 or later. Use --mode cpu.")
        self.portable = portable
        self.instruction = Instruction.POPC if self.portable else Instruction.best(self.capability)
        self._shared_memory = properties["sharedMemPerMultiprocessor"], properties["sharedMemPerBlockOptin"]
        self._previous = cupy.cuda.Device()
        with _needing_memory():
            cupy.cuda.Device(number).use()
            self.stream, self.copy_stream = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
        self._pinned: list[np.ndarray] = []
        # A pool of our own leaves a caller's CuPy arrays alone, and its size is the most held since a release.
        self._pool = cupy.cuda.MemoryPool()
        self._peak = 0
        self._blas: _Blas | None = None
        self._modules: dict[Build, Any] = {}
        self._kernels: dict[tuple[Build, str], Any] = {}

    def close(self) -> None:
        self.release()
        if self._blas:
            self._blas.close()
        self._previous.use()

    def release(self) -> None:
        runtime.deviceSynchronize()
        self._peak = self.peak_memory()
        while self._pinned:
            runtime.hostUnregister(self._pinned.pop().ctypes.data)
        self._pool.free_all_blocks()

    def free_memory(self) -> int:
        return runtime.memGetInfo()[0] + self._pool.free_bytes()

    def shared_memory(self, blocks: int) -> int:
        """The most bytes for each of so many blocks on a multiprocessor. CUDA keeps up to 1 KB a block for itself."""
        in_all, for_one = self._shared_memory
        return min(in_all // blocks - 1024, max(for_one, _PLAIN_SHARED)) - _DECLARED_SHARED

    def peak_memory(self) -> int:
        return max(self._peak, self._pool.total_bytes())

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        try:
            return cupy.ndarray(shape, dtype, self._pool.malloc(math.prod(shape) * np.dtype(dtype).itemsize))
        except cupy.cuda.memory.OutOfMemoryError:
            raise DeviceFull(_FULL) from None

    def view(self, array: Any, shape: tuple[int, ...]) -> Any:
        """The start of an array's memory, in another shape."""
        return cupy.ndarray(shape, array.dtype, array.data)

    def event(self) -> Any:
        return cupy.cuda.Event(disable_timing=True)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        self.clear(array := self.empty(shape, dtype))
        return array

    def clear(self, array: Any) -> None:
        if array.nbytes:
            array.data.memset_async(0, array.nbytes, self.stream)

    def upload(self, array: np.ndarray) -> Any:
        """A copy on the device. CUDA has taken the values by the time this returns, since they are not pinned."""
        self.copy_to(copy := self.empty(array.shape, array.dtype), np.ascontiguousarray(array))
        return copy

    def copy_to(self, out: Any, array: np.ndarray) -> None:
        """Into the start of a device's array."""
        if array.nbytes:
            out.data.copy_from_host_async(array.ctypes.data, array.nbytes, self.stream)

    def fetch(self, array: Any, n_rows: int) -> np.ndarray:
        """The first rows of an array that is finished, without waiting for the work that is queued behind it."""
        out = np.empty((n_rows, *array.shape[1:]), array.dtype)
        if n_rows:
            array.data.copy_to_host_async(out.ctypes.data, out.nbytes, self.copy_stream)
            self.copy_stream.synchronize()
        return out

    def pin(self, array: np.ndarray) -> None:
        """Where the system refuses to lock so much memory, copies from the array still work, only slower."""
        with suppress(runtime.CUDARuntimeError):
            if array.nbytes >= 1 << 16:  # smaller arrays may share a page
                runtime.hostRegister(array.ctypes.data, array.nbytes, 0)
                self._pinned.append(array)

    def copy_rows(self, rows: np.ndarray, out: Any, stream: Any) -> None:
        """Queue a copy of contiguous host rows into the starts of the device's, which may be longer."""
        if len(rows):
            width, kind = rows.shape[1], runtime.memcpyHostToDevice
            runtime.memcpy2DAsync(
                out.data.ptr, out.shape[1], rows.ctypes.data, width, width, len(rows), kind, stream.ptr
            )

    def multiply(self, left: int, right: int, size: int, pitch: int, shape: Shape, out: int, add: bool) -> None:
        """Queue out = left right', or add that, given their addresses. Values of `size` 2 are float16 and give float32;
        those of size 1 are int8 and give int32.

        `shape` counts the rows of each and the values that are used, of `pitch` in a row.
        """
        self._blas = self._blas or _Blas()
        self._blas.multiply(left, right, size, pitch, shape, out, add)

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        self._blas = self._blas or _Blas()
        self._blas.add_product(total, left, right)

    def kernel(self, build: Build, name: str) -> Any:
        """Compile it, unless that has been done."""
        kernel = self._kernels.get((build, name))
        if kernel is None:
            with _needing_memory():
                if build not in self._modules:
                    self._modules[build] = (
                        hopper_module(build)
                        if build.needs_hopper
                        else cupy.RawModule(code=build.source, options=build.options)
                    )
                kernel = self._kernels[build, name] = self._modules[build].get_function(name)
        return kernel

    def launch(
        self, build: Build, name: str, blocks: int | tuple[int, int], threads: int, *args: Any, shared: int = 0
    ) -> None:
        """Queue a kernel. Python's ints are passed as C's int, and floats as double."""
        grid = blocks if isinstance(blocks, tuple) else (blocks,)
        if not grid[0]:
            return
        kernel = self.kernel(build, name)
        if shared > _PLAIN_SHARED - _DECLARED_SHARED:
            function = kernel if build.needs_hopper else kernel.kernel
            driver.funcSetAttribute(function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        kernel(grid, (threads,), tuple([np.int32(a) if type(a) is int else a for a in args]), shared_mem=shared)
