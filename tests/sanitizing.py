"""A plugin that shows compute-sanitizer what it cannot see for itself."""

import os

import pytest

# With a large workspace, cuBLAS shares a long sum among blocks in a way that racecheck and initcheck report.
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":16:8"


@pytest.fixture(autouse=True)
def unpooled(monkeypatch):
    """Each GPU array has an allocation of its own, so that memcheck knows where it ends."""
    from cupy import cuda

    class Unpooled(cuda.MemoryPool):
        def malloc(self, size):
            return cuda.MemoryPointer(cuda.Memory(size), 0)

    monkeypatch.setattr(cuda, "MemoryPool", Unpooled)


@pytest.fixture(autouse=True)
def cleared_products(monkeypatch):
    """initcheck misses the bulk stores with which cuBLAS writes on Hopper, so just those bytes are cleared first."""
    from cupy.cuda import runtime

    from plm_cluster.backends.cuda.device import Device

    multiply = Device.multiply

    def cleared(self, left, right, size, pitch, shape, out, add):
        if not add:
            runtime.memsetAsync(out, 0, 4 * shape[0] * shape[1], self.stream.ptr)
        multiply(self, left, right, size, pitch, shape, out, add)

    monkeypatch.setattr(Device, "multiply", cleared)
