// Rows of float64 whose entries each have a bin. stats/algebra.py defines both operations.

// The grid has a block for each row.
extern "C" __global__ void add_by_bin(double* rows, const unsigned char* bins, int n, const double* values, int n_bins) {
  const size_t start = (size_t)blockIdx.x * n;
  const double* of_row = values + (size_t)blockIdx.x * n_bins;
  for (int at = threadIdx.x; at < n; at += blockDim.x) rows[start + at] += __ldg(of_row + __ldg(bins + start + at));
}

// A task is one factor of one row, and a warp takes one task.
extern "C" __global__ void __launch_bounds__(128)
    sums_by_cell(const double* rows, const unsigned char* bins, int n, const double* factors, int n_factors, int n_tasks,
                 double* out) {
  const int task = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (task >= n_tasks) return;
  const size_t start = (size_t)(task / n_factors) * n;
  const double* factor = factors + (size_t)(task % n_factors) * n;
  double sum[9] = {};
#pragma unroll 4
  for (int at = lane; at < n; at += 32) {
    const int cell = __ldg(bins + start + at) % 10;
    const double value = __ldg(rows + start + at) * __ldg(factor + at);
#pragma unroll
    for (int c = 0; c < 9; c++)
      if (cell == c) sum[c] += value;
  }
#pragma unroll
  for (int c = 0; c < 9; c++) {
    sum[c] = warp_sum(sum[c]);
    if (lane == 0) out[9 * (size_t)task + c] = sum[c];
  }
}
