"""One GPU: its memory, its stream, and the launching of kernels on it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from ..base import DeviceFull, DeviceRefused
from .builds import Build, Instruction
from .cache import compiling
from .finding import device_in_use
from .hopper import hopper_module
from .leftovers import free_leftovers, keep_until_empty

if TYPE_CHECKING:
    from .blas import Blas, ProductShape

THREADS = 256  # in a block, unless a kernel needs another number
_OUT_OF_MEMORY = 2  # the status in both of CUDA's interfaces
_UNAVAILABLE = 46
_REFUSALS = {_OUT_OF_MEMORY: "is full", _UNAVAILABLE: "is closed, or another process has it in exclusive mode"}
_PLAIN_SHARED = 48 << 10  # a kernel must ask for more shared memory than this
_DECLARED_SHARED = 128  # the most that such a kernel declares for itself
_FULL = "The GPU ran out of memory, which another process may have taken. Run again with a smaller --device-memory."


@contextmanager
def _needing_memory() -> Iterator[None]:
    """A context and the kernels' code take device memory too."""
    try:
        yield
    except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
        if error.status != _OUT_OF_MEMORY:
            raise
        raise DeviceFull(_FULL) from None


def _return_to(callers_device: int | None) -> None:
    """Choosing a device makes a context on it, so one that the caller never used is not chosen."""
    if callers_device is not None:
        runtime.setDevice(callers_device)


def blocks_for(n_threads: int, per_block: int = THREADS) -> int:
    return -(-n_threads // per_block)


class Device:
    """With `portable`, it uses the kernels for GPUs before compute capability 8.0."""

    def __init__(self, number: int, portable: bool = False) -> None:
        properties = runtime.getDeviceProperties(number)
        self.name: str = properties["name"].decode()
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.capability: int = 10 * properties["major"] + properties["minor"]
        self.portable = portable
        self.instruction = Instruction.POPC if self.portable else Instruction.best(self.capability)
        self._shared_per_multiprocessor = properties["sharedMemPerMultiprocessor"]
        self._shared_per_block = properties["sharedMemPerBlockOptin"]
        self._number = number
        self._callers_device = device_in_use()
        free_leftovers()
        try:
            runtime.setDevice(number)
            self.stream = cupy.cuda.get_current_stream()
            self.copy_stream = cupy.cuda.Stream(non_blocking=True)
        except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            _return_to(self._callers_device)
            raise DeviceRefused(_REFUSALS.get(error.status, f"cannot be opened ({error})")) from None
        self._pinned: list[np.ndarray] = []
        # A pool of our own leaves a caller's CuPy arrays alone, and its size is the most held since a release.
        self._pool = cupy.cuda.MemoryPool()
        self._peak = 0
        self._captured: list[Any] | None = None  # while a graph is captured, the arrays that it uses
        self._blas: Blas | None = None
        self._modules: dict[Build, Any] = {}
        self._kernels: dict[tuple[Build, str], Any] = {}

    def close(self) -> None:
        self.release()
        if self._blas:
            self._blas.close()
            self._blas = None
        keep_until_empty(self)
        _return_to(self._callers_device)

    def free_after_closing(self) -> int:
        """Free the blocks of the arrays that have gone since then, and give the bytes that are left."""
        callers_device = device_in_use()
        runtime.setDevice(self._number)
        self._pool.free_all_blocks()
        n_left: int = self._pool.total_bytes()
        _return_to(callers_device)
        return n_left

    def release(self) -> None:
        runtime.deviceSynchronize()
        self._peak = self.peak_memory()
        while self._pinned:
            runtime.hostUnregister(self._pinned.pop().ctypes.data)
        self._pool.free_all_blocks()

    def free_memory(self) -> int:
        return runtime.memGetInfo()[0] + self._pool.free_bytes()

    def shared_memory(self, blocks: int) -> int:
        """The most bytes of shared memory for a thread block, if `blocks` of them are to share a multiprocessor."""
        even_share = self._shared_per_multiprocessor // blocks - 1024  # CUDA keeps up to 1 KB a block for itself
        return min(even_share, max(self._shared_per_block, _PLAIN_SHARED)) - _DECLARED_SHARED

    def peak_memory(self) -> int:
        return max(self._peak, self._pool.total_bytes())

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            array = cupy.ndarray(shape, dtype, self._pool.malloc(n_bytes))
        except cupy.cuda.memory.OutOfMemoryError:
            raise DeviceFull(_FULL) from None
        if self._captured is not None:
            self._captured.append(array)
        return array

    def view(self, array: Any, shape: tuple[int, ...]) -> Any:
        """The start of an array's memory, in another shape."""
        return cupy.ndarray(shape, array.dtype, array.data)

    def event(self) -> Any:
        return cupy.cuda.Event(disable_timing=True)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def clear(self, array: Any) -> None:
        if array.nbytes:
            array.data.memset_async(0, array.nbytes, self.stream)

    def upload(self, array: np.ndarray) -> Any:
        """A copy on the device. CUDA has taken the values by the time this returns, since they are not pinned."""
        copy = self.empty(array.shape, array.dtype)
        self.copy_to(copy, np.ascontiguousarray(array))
        return copy

    def copy_to(self, out: Any, array: np.ndarray) -> None:
        """Queue a copy of a host array into the start of a device's array."""
        if array.nbytes:
            out.data.copy_from_host_async(array.ctypes.data, array.nbytes, self.stream)

    def copy_within(self, source: Any, out: Any) -> None:
        """Queue a copy from one of the device's arrays to another."""
        if source.nbytes:
            out.data.copy_from_device_async(source.data, source.nbytes, self.stream)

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
        """Queue a copy of host rows into the starts of the device's rows, which may be longer."""
        if len(rows):
            width = rows.shape[1]
            row_pitch = max(rows.strides[0], width)  # a single row may have any stride
            kind = runtime.memcpyHostToDevice
            runtime.memcpy2DAsync(
                out.data.ptr, out.shape[1], rows.ctypes.data, row_pitch, width, len(rows), kind, stream.ptr
            )

    def multiply(
        self, left: int, right: int, size: int, pitch: int, shape: "ProductShape", out: int, add: bool
    ) -> None:
        """Queue out = left right', or with `add` out += left right', given the addresses of the three matrices.

        Values of `size` 2 are float16 and give float32. Values of size 1 are int8 and give int32. A row of `left` or
        `right` holds `pitch` values.
        """
        self._loaded_blas().multiply(left, right, size, pitch, shape, out, add)

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        self._loaded_blas().add_product(total, left, right)

    def add_matrix_product(
        self, total: Any, left: Any, right: Any, turns_left: bool, turns_right: bool, sign: float = 1.0
    ) -> None:
        self._loaded_blas().add_matrix_product(total, left, right, turns_left, turns_right, sign)

    def eigenvectors(self, matrix: Any) -> tuple[np.ndarray, Any]:
        """See `Algebra.eigenvectors`."""
        with self._solving():
            values, columns = compiling(cupy.linalg.eigh, matrix)
            return values.get(), compiling(cupy.ascontiguousarray, columns.T)

    def inverse_with_identity(self, matrix: Any) -> tuple[Any, float]:
        """See `Algebra.inverse_with_identity`."""
        with self._solving():
            compiling(cupy.add, matrix, compiling(cupy.eye, len(matrix)), matrix)
            pivots = compiling(lambda: cupy.linalg.cholesky(matrix).diagonal().get())
            inverse = compiling(lambda: cupy.ascontiguousarray(cupy.linalg.inv(matrix)))
            return inverse, 2 * float(np.log(pivots).sum())

    @contextmanager
    def _solving(self) -> Iterator[None]:
        """CuPy calls cuSOLVER, with memory from our pool."""
        import cupyx

        with self.lending_memory(), cupyx.errstate(linalg="raise"):
            yield

    @contextmanager
    def lending_memory(self) -> Iterator[None]:
        """The arrays that CuPy makes meanwhile come from our pool, and so are counted and given back."""
        try:
            with cupy.cuda.using_allocator(self._pool.malloc):
                yield
        except cupy.cuda.memory.OutOfMemoryError:
            raise DeviceFull(_FULL) from None

    def kernel(self, build: Build, name: str) -> Any:
        """A kernel of a build, which is compiled unless that has been done."""
        kernel = self._kernels.get((build, name))
        if kernel is None:
            with _needing_memory():
                if build not in self._modules:
                    self._modules[build] = _module(build)
                kernel = compiling(self._modules[build].get_function, name)
            self._kernels[build, name] = kernel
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
        arguments = [np.int32(value) if type(value) is int else value for value in args]
        kernel(grid, (threads,), tuple(arguments), shared_mem=shared, stream=self.stream)

    def repeat(self, step: Callable[[], object], n_times: int) -> None:
        """Record the work that a step queues as a graph, and queue that so many times."""
        stream = self.stream
        self.stream = self.copy_stream  # the default stream cannot be recorded
        self._captured = []
        try:
            self.stream.begin_capture()
            try:
                step()
            finally:
                graph = self.stream.end_capture()
            for _ in range(n_times):
                graph.launch(stream)
        finally:
            self.stream = stream
            self._captured = None

    def _loaded_blas(self) -> "Blas":
        if self._blas is None:
            from .blas import Blas

            self._blas = Blas(_FULL)
        return self._blas


def _module(build: Build) -> Any:
    if build.needs_hopper:
        return hopper_module(build)
    return cupy.RawModule(code=build.source, options=build.options)
