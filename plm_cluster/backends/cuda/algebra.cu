// Float64 arithmetic on dense rows of n values, which k counts. `stats/algebra.py` defines it, and gives the same in
// NumPy.
//
// No sum uses atomics, so each is rounded alike in every run.

// A block takes the products of SIDE rows with SIDE others. blockIdx.x counts those squares of out[n_left][n_right].
template <int SIDE>
__device__ void products(const double* left, int n_left, const double* right, int n_right, int n, double* out) {
  const int n_across = (n_right + SIDE - 1) / SIDE;
  const int first_left = blockIdx.x / n_across * SIDE;
  const int first_right = blockIdx.x % n_across * SIDE;
  double totals[SIDE][SIDE] = {};
#pragma unroll(SIDE == 1 ? 8 : 2)
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    double of_left[SIDE];
    double of_right[SIDE];
#pragma unroll
    for (int row = 0; row < SIDE; row++) {
      of_left[row] = left[(i64)min(first_left + row, n_left - 1) * n + k];
      of_right[row] = right[(i64)min(first_right + row, n_right - 1) * n + k];
    }
#pragma unroll
    for (int entry = 0; entry < SIDE * SIDE; entry++) {
      totals[entry / SIDE][entry % SIDE] += of_left[entry / SIDE] * of_right[entry % SIDE];
    }
  }
#pragma unroll
  for (int entry = 0; entry < SIDE * SIDE; entry++) {
    const double total = block_sum(totals[entry / SIDE][entry % SIDE]);
    const i64 row = first_left + entry / SIDE;
    const i64 column = first_right + entry % SIDE;
    if (threadIdx.x == 0 && row < n_left && column < n_right) out[row * n_right + column] = total;
  }
}

extern "C" __global__ void products_one(const double* left, int n_left, const double* right, int n_right, int n,
                                        double* out) {
  products<1>(left, n_left, right, n_right, n, out);
}

extern "C" __global__ void products_four(const double* left, int n_left, const double* right, int n_right, int n,
                                         double* out) {
  products<4>(left, n_left, right, n_right, n, out);
}

// A block for each entry of out[runs][width][width].
extern "C" __global__ void grams(const double* rows, int width, int n, double* out) {
  const i64 row = blockIdx.x / width;
  const i64 other = row - row % width + blockIdx.x % width;
  double total = 0;
#pragma unroll 8
  for (int k = threadIdx.x; k < n; k += blockDim.x) total += rows[row * n + k] * rows[other * n + k];
  total = block_sum(total);
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

// A block for each run of three rows.
extern "C" __global__ void multiply_pairs(double* rows, int n) {
  double* a = rows + 3ll * blockIdx.x * n;
  double* b = a + n;
  double* product = b + n;
  double total = 0;
#pragma unroll 4
  for (int k = threadIdx.x; k < n; k += blockDim.x) total += a[k] * b[k];
  const double mean = block_sum(total) / n;
#pragma unroll 4
  for (int k = threadIdx.x; k < n; k += blockDim.x) product[k] = a[k] * b[k] - mean;
}

// A block takes 32 samples of HEIGHT rows, and its warps share the vectors. blockIdx.x counts those pieces.
template <int HEIGHT>
__device__ void subtract(double* rows, int n_rows, const double* factors, const double* vectors, int n_vectors, int n) {
  constexpr int WARPS = 8;
  __shared__ double of_warps[HEIGHT][WARPS][WARP];
  const int n_across = (n + (WARP - 1)) / WARP;
  const int lane = threadIdx.x % WARP;
  const int warp = threadIdx.x / WARP;
  const int first_row = blockIdx.x / n_across * HEIGHT;
  const int k = blockIdx.x % n_across * WARP + lane;
  double totals[HEIGHT] = {};
#pragma unroll 4
  for (int vector = warp; vector < n_vectors; vector += WARPS) {
    const double value = vectors[(i64)vector * n + min(k, n - 1)];
#pragma unroll
    for (int row = 0; row < HEIGHT; row++) {
      totals[row] += factors[(i64)min(first_row + row, n_rows - 1) * n_vectors + vector] * value;
    }
  }
#pragma unroll
  for (int row = 0; row < HEIGHT; row++) of_warps[row][warp][lane] = totals[row];
  __syncthreads();

  // Each warp adds up one row.
  if (warp >= HEIGHT || first_row + warp >= n_rows || k >= n) return;
  double total = 0;
  for (int other = 0; other < WARPS; other++) total += of_warps[warp][other][lane];
  rows[(i64)(first_row + warp) * n + k] -= total;
}

extern "C" __global__ void subtract_one(double* rows, int n_rows, const double* factors, const double* vectors,
                                        int n_vectors, int n) {
  subtract<1>(rows, n_rows, factors, vectors, n_vectors, n);
}

extern "C" __global__ void subtract_eight(double* rows, int n_rows, const double* factors, const double* vectors,
                                          int n_vectors, int n) {
  subtract<8>(rows, n_rows, factors, vectors, n_vectors, n);
}

// A block for each entry of out[rows][n_groups]. A group's samples are order[edges[group]..edges[group + 1]].
extern "C" __global__ void take_out_groups(double* rows, int n, const int* order, const int* edges, int n_groups,
                                           double* out) {
  double* row = rows + (i64)(blockIdx.x / n_groups) * n;
  const int start = edges[blockIdx.x % n_groups];
  const int stop = edges[blockIdx.x % n_groups + 1];
  double total = 0;
#pragma unroll 4
  for (int k = start + threadIdx.x; k < stop; k += blockDim.x) total += row[order[k]];
  const double mean = block_sum(total) / (stop - start);
#pragma unroll 4
  for (int k = start + threadIdx.x; k < stop; k += blockDim.x) row[order[k]] -= mean;
  if (threadIdx.x == 0) out[blockIdx.x] = mean * sqrt((double)(stop - start));
}

// A block for each group from `first` on. `out` is zero on entry.
extern "C" __global__ void indicators(int n, const int* order, const int* edges, int first, double* out) {
  const int stop = edges[first + blockIdx.x + 1];
  for (int k = edges[first + blockIdx.x] + threadIdx.x; k < stop; k += blockDim.x) {
    out[(i64)blockIdx.x * n + order[k]] = 1;
  }
}

// A block for each row.
extern "C" __global__ void shorten(double* rows, int n, int bits, double* changes, double* totals) {
  double* row = rows + (i64)blockIdx.x * n;
  const double unit = ldexp(1.0, largest_exponent<4>(row, n) - bits);
  const double per_unit = 1 / unit;
  const double most = (1 << bits) - 1;
  double squares = 0;
  double total = 0;
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    const double rounded = fmin(fmax(rint(row[k] * per_unit), -most), most) * unit;
    squares += (rounded - row[k]) * (rounded - row[k]);
    total += rounded;
    row[k] = rounded;
  }
  squares = block_sum(squares);
  total = block_sum(total);
  if (threadIdx.x != 0) return;
  changes[blockIdx.x] = sqrt(squares);
  totals[blockIdx.x] = total;
}
