"""Matrix products by cuBLAS, which takes a while to load. So only a run that multiplies imports this module.

cuBLAS takes matrices by columns, and so sees each of our arrays as its transpose. It takes its factors by address.
"""

from typing import Any

import numpy as np
from cupy.cuda import cublas, runtime

from ..base import DeviceFull

ProductShape = tuple[int, int, int]  # the rows on the left, the rows on the right, and the values that are used in each
_CUDA_R_32I = 10  # from library_types.h; CuPy has no name for it


class Blas:
    def __init__(self, full_message: str) -> None:
        self._whole_factors: np.ndarray = np.array([0, 1], np.int32)
        self._real_factors: np.ndarray = np.array([0, 1], np.float32)
        self._one = np.ones(1)
        try:
            self._handle = cublas.create()
        except cublas.CUBLASError:
            raise DeviceFull(full_message) from None

    def close(self) -> None:
        cublas.destroy(self._handle)

    def multiply(self, left: int, right: int, size: int, pitch: int, shape: ProductShape, out: int, add: bool) -> None:
        """See `Device.multiply`."""
        n_rows, n_columns, depth = shape
        if size == 2:
            factors = self._real_factors
            input_type = runtime.CUDA_R_16F
            output_type = runtime.CUDA_R_32F
            compute_type = cublas.CUBLAS_COMPUTE_32F
        else:
            factors = self._whole_factors
            input_type = runtime.CUDA_R_8I
            output_type = _CUDA_R_32I
            compute_type = cublas.CUBLAS_COMPUTE_32I
        zero = factors.ctypes.data
        one = zero + factors.itemsize
        layout = cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, n_columns, n_rows, depth
        inputs = one, right, input_type, pitch, left, input_type, pitch
        output = one if add else zero, out, output_type, n_columns
        cublas.gemmEx(self._handle, *layout, *inputs, *output, compute_type, cublas.CUBLAS_GEMM_DEFAULT)

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        """See `Backend.add_product`."""
        if right is not None:
            self.add_matrix_product(total, left, right, turns_left=True, turns_right=False)
            return
        depth, n_rows = left.shape
        one = self._one.ctypes.data
        layout = cublas.CUBLAS_FILL_MODE_UPPER, cublas.CUBLAS_OP_N, n_rows, depth
        cublas.dsyrk(self._handle, *layout, one, left.data.ptr, n_rows, one, total.data.ptr, total.shape[1])

    def add_matrix_product(
        self, total: Any, left: Any, right: Any, turns_left: bool, turns_right: bool, sign: float = 1.0
    ) -> None:
        """Add to `total` what `Algebra.matrix_product` gives, times `sign`. To cuBLAS, total' += right' left'."""
        n_rows, n_columns = total.shape
        depth = len(left) if turns_left else left.shape[1]
        one = self._one.ctypes.data
        turns = [cublas.CUBLAS_OP_T if is_turned else cublas.CUBLAS_OP_N for is_turned in (turns_right, turns_left)]
        factor = np.array([sign])
        inputs = factor.ctypes.data, right.data.ptr, right.shape[1], left.data.ptr, left.shape[1]
        cublas.dgemm(self._handle, *turns, n_columns, n_rows, depth, *inputs, one, total.data.ptr, n_columns)
