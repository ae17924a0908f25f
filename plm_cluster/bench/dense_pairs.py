"""The GPU's baselines for pairs, on cuBLAS.

Each is timed on one tile whose operands are ready, and does not refit, rank or write.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from ..backends.cuda.device import Device
from ..stats.least_squares import LinearFit

# A thread for each pair turns the pair's sums into its F. In the kernel, a and b are the two markers, z is their
# product, r is the residual, and a name such as za is the sum of z times a. The loop takes out the model's other terms,
# and alpha and beta take out a and b. Then F = df gain / (1 - main - gain), because r has a length of 1. Only the first
# marker's row of F is kept, to be checked. The other pairs with a large F are counted, as a screen would list them.
_FINISH = cupy.RawKernel(
    """extern "C" __global__ void finish(const float* sums, const float* a, const float* b, int k, float df, float* f) {
      const size_t m = gridDim.y, i = blockIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x, plane = m * m;
      const float* pair = sums + i * m + j;
      float zr = pair[0], ab = pair[k * plane], za = pair[(k + 1) * plane], zb = pair[(k + 2) * plane];
      float zz = pair[(k + 3) * plane] - ab * ab / (df + k + 3);
      for (int v = 1; v < k; v++) {
        const float z = pair[v * plane], x = a[(v + 1) * m + i], y = b[(v + 1) * m + j];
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


def time_tile(a: np.ndarray, b: np.ndarray, null_fit: LinearFit) -> tuple[float, np.ndarray]:
    """The pairs tested in a second, and the rough F of the first marker of `a` with each marker of `b`.

    `a` and `b` are blocks of m imputed markers, as m x samples. With k rows of weights w, a tile is k + 4 products in
    half precision, Σ w a b for each w and then Σ a b, Σ a² b, Σ a b² and Σ a² b², and one kernel that finishes them.
    """
    m, n_samples = a.shape
    gpu = Device(cupy.cuda.Device().id)
    weights = cupy.asarray(_weight_rows(null_fit))
    k = len(weights)
    pitch = math.ceil(n_samples / 64) * 64
    a_planes, a_sums = _operands(a, weights, pitch, has_weighted_planes=True)
    b_planes, b_sums = _operands(b, weights, pitch, has_weighted_planes=False)
    sums = cupy.empty((k + 4, m, m), np.float32)
    f_values = cupy.zeros(m + 1, np.float32)  # The last element counts the large values.

    def multiply(left: Any, right: Any, n_planes: int, out: Any) -> None:
        gpu.multiply(left.data.ptr, right.data.ptr, 2, pitch, (n_planes * m, m, pitch), out.data.ptr, add=False)

    def tile() -> None:
        multiply(a_planes, b_planes, k + 2, sums)  # every plane of a, with b
        multiply(a_planes[k], b_planes[1], 2, sums[k + 2])  # a and a², with b²
        _FINISH((m // 256, m), (256,), (sums, a_sums, b_sums, np.int32(k), np.float32(null_fit.df_resid - 3), f_values))

    rate = m * m * _tiles_a_second(gpu, tile)
    first_row = f_values[:m].get()
    gpu.close()
    return rate, first_row


def _weight_rows(null_fit: LinearFit) -> np.ndarray:
    """The residual and then the model's terms without the intercept, as k orthonormal rows x samples."""
    groups = null_fit.group_contrasts()
    _, _, directions = np.linalg.svd(groups, full_matrices=False)
    contrasts = directions[: len(groups) - 1]
    return np.vstack([null_fit.residual / null_fit.rss**0.5, contrasts, null_fit.vectors])


def _operands(markers: np.ndarray, weights: Any, pitch: int, has_weighted_planes: bool) -> tuple[Any, Any]:
    """The planes and the sums of a block of m markers, each centred as x.

    The planes are w x for each row of weights, if those are wanted, and then x and x², as planes x m x pitch. The sums
    are (k + 1) x m: the Σ x² that the model leaves, and then Σ w x for each row of weights.
    """
    m, n_samples = markers.shape
    x = cupy.asarray(markers - markers.mean(axis=1, keepdims=True))
    factors = [*weights, 1, x] if has_weighted_planes else [1, x]
    planes = cupy.zeros((len(factors), m, pitch), np.float16)
    for plane, factor in zip(planes, factors, strict=True):
        plane[:, :n_samples] = x * factor
    weighted_sums = weights @ x.T
    unexplained = (x * x).sum(axis=1) - (weighted_sums[1:] ** 2).sum(axis=0)
    return planes, cupy.vstack([unexplained, weighted_sums]).astype(np.float32)


def time_counts(codes: np.ndarray, n_planes: int, n_groups: int) -> float:
    """The pairs whose genotype classes are counted in a second, from products of bytes and with no statistic.

    `codes` is markers x samples. Each plane flags one code, from 1 up, and each group of samples has its own product.
    """
    m, n_samples = codes.shape
    gpu = Device(cupy.cuda.Device().id)
    group_samples = math.ceil(n_samples / (32 * n_groups)) * 32
    pitch = n_groups * group_samples
    planes = cupy.zeros((n_planes, m, pitch), np.int8)
    calls = cupy.asarray(codes)
    for code, plane in enumerate(planes, 1):
        plane[:, :n_samples] = calls == code
    n_rows = n_planes * m
    counts = cupy.empty((n_rows, n_rows), np.int32)

    def tile() -> None:
        for address in range(planes.data.ptr, planes.data.ptr + pitch, group_samples):
            gpu.multiply(address, address, 1, pitch, (n_rows, n_rows, group_samples), counts.data.ptr, add=False)

    rate = m * m * _tiles_a_second(gpu, tile)
    gpu.close()
    return rate


def _tiles_a_second(gpu: Device, tile: Callable[[], None]) -> float:
    def rate_over(n_tiles: int) -> float:
        gpu.stream.synchronize()
        began = time.perf_counter()
        for _ in range(n_tiles):
            tile()
        gpu.stream.synchronize()
        return n_tiles / (time.perf_counter() - began)

    rate_over(1)  # The first tile compiles the kernel.
    tiles_in_one_second = max(1, round(rate_over(3)))
    return rate_over(tiles_in_one_second)
