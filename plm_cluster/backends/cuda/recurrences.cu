// The steps of mixed and logistic models, on dense rows. `stats/algebra.py` defines them.

// A block for each row.
extern "C" __global__ void paired_products(const double* left, const double* right, int n, double* out) {
  const i64 first = (i64)blockIdx.x * n;
  double total = 0;
#pragma unroll 8
  for (int k = threadIdx.x; k < n; k += blockDim.x) total += left[first + k] * right[first + k];
  total = block_sum(total);
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

// A block for each row. With a `factor_pitch` of 0, all the rows have the same factors.
extern "C" __global__ void multiply(double* rows, const double* factors, int n, int factor_pitch) {
  double* row = rows + (i64)blockIdx.x * n;
  factors += (i64)blockIdx.x * factor_pitch;
  for (int k = threadIdx.x; k < n; k += blockDim.x) row[k] *= factors[k];
}

// blockIdx.y is the row. `factors` is [2][rows]: what is kept of each row, and what is taken of the other.
extern "C" __global__ void blend(double* rows, const double* others, int n, const double* factors) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  const i64 place = (i64)blockIdx.y * n + k;
  if (k < n) rows[place] = factors[blockIdx.y] * rows[place] + factors[gridDim.y + blockIdx.y] * others[place];
}

// blockIdx.y is the row.
extern "C" __global__ void at_samples(const double* rows, int n_in_store, const int* samples, int n, double* out) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k < n) out[(i64)blockIdx.y * n + k] = rows[(i64)blockIdx.y * n_in_store + samples[k]];
}

// A block for each row.
extern "C" __global__ void logistic_residuals(double* log_odds, const double* status, int n, double most_log_odds,
                                              double* weights, double* deviances) {
  const i64 first = (i64)blockIdx.x * n;
  double half_deviance = 0;
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    const double sign = 2 * status[k] - 1;
    const double odds = exp(fmin(fmax(-sign * log_odds[first + k], -most_log_odds), most_log_odds));
    const double total = 1 + odds;
    const double of_other_status = odds / total;
    half_deviance += log(total);
    weights[first + k] = of_other_status / total;
    log_odds[first + k] = sign * of_other_status;
  }
  half_deviance = block_sum(half_deviance);
  if (threadIdx.x == 0) deviances[blockIdx.x] = 2 * half_deviance;
}

// A block for each row of piece[rows][width], which goes into out[rows][out_width] from the column `first` on.
extern "C" __global__ void put_columns(const double* piece, int width, double* out, int out_width, int first) {
  const i64 row = blockIdx.x;
  for (int k = threadIdx.x; k < width; k += blockDim.x) out[row * out_width + first + k] = piece[row * width + k];
}

// Where a row of a packed lower triangle begins.
__device__ __forceinline__ int row_start(int row) { return row * (row + 1) / 2; }

// A block for each matrix. The shared memory holds the pivot's column as it was before its sweep.
extern "C" __global__ void sweep(double* packed, int size, int n_pivots, double* log_volumes) {
  extern __shared__ double column[];
  double* matrix = packed + (i64)blockIdx.x * (size * (size + 1) / 2);
  double log_volume = 0;
  for (int pivot = 0; pivot < n_pivots; pivot++) {
    __syncthreads();
    for (int i = threadIdx.x; i < size; i += blockDim.x) column[i] = matrix[row_start(max(i, pivot)) + min(i, pivot)];
    __syncthreads();
    const double inverse = 1 / column[pivot];
    log_volume += log(fabs(column[pivot]));
    for (int place = threadIdx.x; place < size * size; place += blockDim.x) {
      const int i = place / size;
      const int j = place % size;
      if (j > i) continue;
      double& entry = matrix[row_start(i) + j];
      if (i == pivot && j == pivot) entry = -inverse;
      else if (i == pivot || j == pivot) entry *= inverse;
      else entry -= column[i] * inverse * column[j];
    }
  }
  if (threadIdx.x == 0) log_volumes[blockIdx.x] = log_volume;
}
