"""The GPU's baselines for pairs, on cuBLAS. Each is timed on one tile whose operands are ready, and does not refit,
rank or write.
"""

import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from ..backends.cuda.device import Device
from ..stats.model import Model

_F = cupy.RawKernel(
    """extern "C" __global__ void finish(const float* sums, const float* a, const float* b, int k, float df, float* f) {
      const size_t m = gridDim.y, i = blockIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x, plane = m * m;
      const float* own = sums + i * m + j;
      float zr = own[0], ab = own[k * plane], za = own[(k + 1) * plane], zb = own[(k + 2) * plane];
      float zz = own[(k + 3) * plane] - ab * ab / (df + k + 3);
      for (int v = 1; v < k; v++) {
        const float z = own[v * plane], x = a[(v + 1) * m + i], y = b[(v + 1) * m + j];
        ab -= x * y, za -= z * x, zb -= z * y, zz -= z * z;
      }
      const float aa = a[i], ar = a[m + i], bb = b[j], br = b[m + j], per_det = 1 / (aa * bb - ab * ab);
      const float alpha = (za * bb - zb * ab) * per_det, beta = (zb * aa - za * ab) * per_det;
      zr -= alpha * ar + beta * br, zz -= alpha * za + beta * zb;
      const float gain = zr * zr / zz, main = (ar * ar * bb + br * br * aa - 2 * ar * br * ab) * per_det;
      const float value = gain * df / (1 - main - gain);
      if (i == 0) f[j] = value;
      else if (value > 30) atomicAdd(f + m, 1.f);
    }""",
    "finish",
)


def time_tile(a: np.ndarray, b: np.ndarray, model: Model) -> tuple[float, np.ndarray]:
    """Pairs a second for two blocks of imputed markers, from k + 5 products in half precision and one finishing kernel;
    and the rough F of the first marker with all of the other block.
    """
    (m, n), gpu = a.shape, Device(0)
    groups = np.empty((len(model.group_sizes), n))
    model.contrasts(0, groups)
    contrasts = np.linalg.svd(groups, full_matrices=False)[2][: len(groups) - 1]
    weights = cupy.asarray(np.vstack([model.residual / model.rss**0.5, contrasts, model.vectors]))
    k, pitch = len(weights), n + -n % 64

    def prepared(markers: np.ndarray, factors: Any) -> tuple[Any, Any]:
        x = cupy.asarray(markers - markers.mean(axis=1, keepdims=True))
        planes, sums = cupy.zeros((len(factors) + 2, m, pitch), np.float16), weights @ x.T
        for plane, factor in zip(planes, [*factors, 1, x], strict=True):
            plane[:, :n] = x * factor
        return planes, cupy.vstack([(x * x).sum(axis=1) - (sums[1:] ** 2).sum(axis=0), sums]).astype(np.float32)

    (left, of_a), (right, of_b) = prepared(a, weights), prepared(b, [])
    sums, f = cupy.empty((k + 4, m, m), np.float32), cupy.zeros(m + 1, np.float32)

    def tile() -> None:
        gpu.multiply(left.data.ptr, right.data.ptr, 2, pitch, ((k + 2) * m, m, pitch), sums.data.ptr, add=False)
        gpu.multiply(left[k].data.ptr, right[1].data.ptr, 2, pitch, (2 * m, m, pitch), sums[k + 2].data.ptr, add=False)
        _F((m // 256, m), (256,), (sums, of_a, of_b, np.int32(k), np.float32(model.df_resid - 3), f))

    result = m * m * _tiles_a_second(gpu, tile), f[:m].get()
    gpu.close()
    return result


def time_counts(codes: np.ndarray, n_planes: int, n_groups: int) -> float:
    """Pairs a second for the counts of classes alone, from products of bytes, with no statistic."""
    (m, n), gpu = codes.shape, Device(0)
    depth = -(-n // (32 * n_groups)) * 32
    planes, calls = cupy.zeros((n_planes, m, n_groups * depth), np.int8), cupy.asarray(codes)
    for code, plane in enumerate(planes, 1):
        plane[:, :n] = calls == code
    counts, shape = cupy.empty((n_planes * m, n_planes * m), np.int32), (n_planes * m, n_planes * m, depth)

    def tile() -> None:
        for start in range(planes.data.ptr, planes.data.ptr + n_groups * depth, depth):
            gpu.multiply(start, start, 1, n_groups * depth, shape, counts.data.ptr, add=False)

    rate = m * m * _tiles_a_second(gpu, tile)
    gpu.close()
    return rate


def _tiles_a_second(gpu: Device, tile: Callable[[], None]) -> float:
    def rate(n_tiles: int) -> float:
        gpu.stream.synchronize()
        began = time.perf_counter()
        for _ in range(n_tiles):
            tile()
        gpu.stream.synchronize()
        return n_tiles / (time.perf_counter() - began)

    rate(1)
    return rate(max(1, round(rate(3))))
