// Rows of n float64 values, whose entries each have a bin. stats/algebra.py defines both operations.

// The grid has a block for each row.
extern "C" __global__ void add_by_bin(double* rows, const unsigned char* bins, int n, const double* values,
                                      int n_bins) {
  const size_t start = (size_t)blockIdx.x * n;
  const double* of_row = values + (size_t)blockIdx.x * n_bins;
  for (int k = threadIdx.x; k < n; k += blockDim.x) rows[start + k] += __ldg(of_row + __ldg(bins + start + k));
}

constexpr int WARPS = 4;  // in a block of the next kernel

// A task is one factor of one row, and a warp takes one task.
extern "C" __global__ void __launch_bounds__(WARPS * WARP)
    sums_by_cell(const double* rows, const unsigned char* bins, int n, const double* factors, int n_factors,
                 int n_tasks, double* out) {
  const int task = blockIdx.x * WARPS + threadIdx.x / WARP;
  const int lane = threadIdx.x % WARP;
  if (task >= n_tasks) return;
  const size_t start = (size_t)(task / n_factors) * n;
  const double* factor = factors + (size_t)(task % n_factors) * n;
  double totals[CELLS] = {};
#pragma unroll 4
  for (int k = lane; k < n; k += WARP) {
    const int its_cell = __ldg(bins + start + k) % 10;
    const double value = __ldg(rows + start + k) * __ldg(factor + k);
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      if (its_cell == cell) totals[cell] += value;
    }
  }
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) {
    const double total = warp_sum(totals[cell]);
    if (lane == 0) out[CELLS * (size_t)task + cell] = total;
  }
}
