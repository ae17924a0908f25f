"""A plugin for racecheck, which puts a plain kernel in the place of cuBLAS's products of halves and of bytes.

racecheck reports hazards inside cuBLAS's kernels for Hopper, and those kernels fault if it is told to pass over them.
"""

import numpy as np
import pytest

SOURCE = r"""
__device__ float value(unsigned short half) {
  float widened;
  asm("cvt.f32.f16 %0, %1;" : "=f"(widened) : "h"(half));
  return widened;
}

__device__ int value(signed char byte) { return byte; }

template <class Value, class Sum>
__device__ void multiply(const Value* left, const Value* right, int pitch, int width, int depth, Sum* out, int add) {
  const size_t row = blockIdx.x;
  for (size_t column = threadIdx.x; column < width; column += blockDim.x) {
    Sum sum = add ? out[row * width + column] : 0;
    for (int k = 0; k < depth; k++) sum += value(left[row * pitch + k]) * value(right[column * pitch + k]);
    out[row * width + column] = sum;
  }
}

extern "C" __global__ void product(void* left, void* right, void* out, int size, int pitch, int width, int depth,
                                   int add) {
  if (size == 2) multiply((unsigned short*)left, (unsigned short*)right, pitch, width, depth, (float*)out, add);
  else multiply((signed char*)left, (signed char*)right, pitch, width, depth, (int*)out, add);
}
"""


@pytest.fixture(autouse=True)
def plain_products(monkeypatch):
    import cupy

    from plm_cluster.backends.cuda.blas import Blas

    kernel = cupy.RawKernel(SOURCE, "product")

    def multiply(self, left, right, size, pitch, shape, out, add):
        n_rows, n_columns, depth = shape
        addresses = map(np.uint64, (left, right, out))
        numbers = map(np.int32, (size, pitch, n_columns, depth, add))
        kernel((n_rows,), (256,), (*addresses, *numbers))

    monkeypatch.setattr(Blas, "multiply", multiply)
