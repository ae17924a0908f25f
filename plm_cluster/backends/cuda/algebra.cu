// Float64 arithmetic on dense rows of n values. `stats/algebra.py` defines it, and gives the same in NumPy.
//
// No sum uses atomics, so each is rounded alike in every run.

// The sum of a value over the threads of a block, on all of them.
__device__ double block_sum(double value) {
  __shared__ double of_warps[32];
  value = warp_sum(value);
  __syncthreads();  // an earlier call may still be reading
  if (!(threadIdx.x & 31)) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = (threadIdx.x & 31) < blockDim.x / 32 ? of_warps[threadIdx.x & 31] : 0;
  value = warp_sum(value);
  return value;
}

// A block takes the products of SIDE rows with SIDE others. blockIdx.x counts those squares of out[n_left][n_right].
template <int SIDE>
__device__ void products(const double* left, int n_left, const double* right, int n_right, int n, double* out) {
  const int across = (n_right + SIDE - 1) / SIDE;
  const int first_left = blockIdx.x / across * SIDE, first_right = blockIdx.x % across * SIDE;
  double totals[SIDE][SIDE] = {};
#pragma unroll(SIDE == 1 ? 8 : 2)
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    double a[SIDE], b[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
      a[i] = left[(long long)min(first_left + i, n_left - 1) * n + k];
      b[i] = right[(long long)min(first_right + i, n_right - 1) * n + k];
    }
#pragma unroll
    for (int i = 0; i < SIDE * SIDE; i++) totals[i / SIDE][i % SIDE] += a[i / SIDE] * b[i % SIDE];
  }
#pragma unroll
  for (int i = 0; i < SIDE * SIDE; i++) {
    const double total = block_sum(totals[i / SIDE][i % SIDE]);
    const long long row = first_left + i / SIDE, column = first_right + i % SIDE;
    if (!threadIdx.x && row < n_left && column < n_right) out[row * n_right + column] = total;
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
  const long long row = blockIdx.x / width, other = row - row % width + blockIdx.x % width;
  double total = 0;
#pragma unroll 8
  for (int k = threadIdx.x; k < n; k += blockDim.x) total += rows[row * n + k] * rows[other * n + k];
  total = block_sum(total);
  if (!threadIdx.x) out[blockIdx.x] = total;
}

// A block for each run of three rows.
extern "C" __global__ void multiply_pairs(double* rows, int n) {
  double *a = rows + 3ll * blockIdx.x * n, *b = a + n, *product = b + n;
  double total = 0;
#pragma unroll 4
  for (int k = threadIdx.x; k < n; k += blockDim.x) total += a[k] * b[k];
  const double mean = block_sum(total) / n;
#pragma unroll 4
  for (int k = threadIdx.x; k < n; k += blockDim.x) product[k] = a[k] * b[k] - mean;
}

// A block of 8 warps takes 32 samples of HEIGHT rows, and its warps share the vectors. blockIdx.x counts those pieces.
template <int HEIGHT>
__device__ void subtract(double* rows, int n_rows, const double* factors, const double* vectors, int n_vectors, int n) {
  __shared__ double of_warps[HEIGHT][8][32];
  const int across = (n + 31) / 32, lane = threadIdx.x & 31, warp = threadIdx.x / 32;
  const int first = blockIdx.x / across * HEIGHT, k = blockIdx.x % across * 32 + lane;
  double totals[HEIGHT] = {};
#pragma unroll 4
  for (int vector = warp; vector < n_vectors; vector += 8) {
    const double value = vectors[(long long)vector * n + min(k, n - 1)];
#pragma unroll
    for (int i = 0; i < HEIGHT; i++) totals[i] += factors[(long long)min(first + i, n_rows - 1) * n_vectors + vector] * value;
  }
#pragma unroll
  for (int i = 0; i < HEIGHT; i++) of_warps[i][warp][lane] = totals[i];
  __syncthreads();
  if (warp >= HEIGHT || first + warp >= n_rows || k >= n) return;
  double total = 0;
  for (int other = 0; other < 8; other++) total += of_warps[warp][other][lane];
  rows[(long long)(first + warp) * n + k] -= total;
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
  double* row = rows + (long long)(blockIdx.x / n_groups) * n;
  const int start = edges[blockIdx.x % n_groups], stop = edges[blockIdx.x % n_groups + 1];
  double total = 0;
#pragma unroll 4
  for (int k = start + threadIdx.x; k < stop; k += blockDim.x) total += row[order[k]];
  const double mean = block_sum(total) / (stop - start);
#pragma unroll 4
  for (int k = start + threadIdx.x; k < stop; k += blockDim.x) row[order[k]] -= mean;
  if (!threadIdx.x) out[blockIdx.x] = mean * sqrt((double)(stop - start));
}

// A block for each group from `first` on. `out` is zero on entry.
extern "C" __global__ void indicators(int n, const int* order, const int* edges, int first, double* out) {
  const int stop = edges[first + blockIdx.x + 1];
  for (int k = edges[first + blockIdx.x] + threadIdx.x; k < stop; k += blockDim.x) out[(long long)blockIdx.x * n + order[k]] = 1;
}

// The exponent of frexp for the largest value of a row, on all of a block's threads. It is at least -922.
__device__ int largest_exponent(const double* row, int n) {
  __shared__ int largest;  // a double's high word, which holds its exponent
  if (!threadIdx.x) largest = 100 << 20;
  __syncthreads();
  int high = 0;
#pragma unroll 4
  for (int k = threadIdx.x; k < n; k += blockDim.x) high = max(high, __double2hiint(fabs(row[k])));
  high = warp_max(high);
  if (!(threadIdx.x & 31)) atomicMax(&largest, high);
  __syncthreads();
  return (largest >> 20) - 1022;
}

// A block for each row.
extern "C" __global__ void shorten(double* rows, int n, int bits, double* changes, double* totals) {
  double* row = rows + (long long)blockIdx.x * n;
  const double unit = ldexp(1.0, largest_exponent(row, n) - bits), per_unit = 1 / unit;
  const double most = (1 << bits) - 1;
  double squares = 0, total = 0;
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    const double rounded = fmin(fmax(rint(row[k] * per_unit), -most), most) * unit;
    squares += (rounded - row[k]) * (rounded - row[k]);
    total += rounded;
    row[k] = rounded;
  }
  squares = block_sum(squares);
  total = block_sum(total);
  if (threadIdx.x) return;
  changes[blockIdx.x] = sqrt(squares);
  totals[blockIdx.x] = total;
}

// For the cumulants of sums, a block takes one test and fills its row of out[tests][3].
__device__ void put_cumulants(double k, double slope, double curvature, double* out) {
  k = block_sum(k);
  slope = block_sum(slope);
  curvature = block_sum(curvature);
  if (threadIdx.x) return;
  out[3ll * blockIdx.x] = k;
  out[3ll * blockIdx.x + 1] = slope;
  out[3ll * blockIdx.x + 2] = curvature;
}

// `pieces` is [n_pieces][7].
extern "C" __global__ void tabled_cumulants(const double* rows, int n, const int* tests, const double* tilts,
                                            const double* pieces, int n_pieces, double knee, double* out) {
  const double* row = rows + (long long)tests[blockIdx.x] * n;
  const double row_tilt = tilts[blockIdx.x];
  double k = 0, slope = 0, curvature = 0;
  for (int sample = threadIdx.x; sample < n; sample += blockDim.x) {
    const double z = row[sample], tilt = row_tilt * z;
    const int number = (int)((1 + tilt / (knee + fabs(tilt))) * (0.5 * n_pieces));
    const double* piece = pieces + 7 * max(min(number, n_pieces - 1), 0);
    const double u = tilt - piece[0], c1 = piece[2], c2 = piece[3], c3 = piece[4], c4 = piece[5], c5 = piece[6];
    k += piece[1] + u * (c1 + u * (c2 + u * (c3 + u * (c4 + u * c5))));
    slope += z * (c1 + u * (2 * c2 + u * (3 * c3 + u * (4 * c4 + u * 5 * c5))));
    curvature += z * z * (2 * c2 + u * (6 * c3 + u * (12 * c4 + u * 20 * c5)));
  }
  put_cumulants(k, slope, curvature, out);
}

// With a `mu_pitch` of 0, all the rows have the same mu.
extern "C" __global__ void status_cumulants(const double* rows, int n, const int* tests, const double* tilts,
                                            const double* mus, int mu_pitch, double* out) {
  const double* row = rows + (long long)tests[blockIdx.x] * n;
  const double* mu_of_row = mus + (long long)tests[blockIdx.x] * mu_pitch;
  const double row_tilt = tilts[blockIdx.x];
  double k = 0, slope = 0, curvature = 0;
  for (int sample = threadIdx.x; sample < n; sample += blockDim.x) {
    const double z = row[sample], mu = mu_of_row[sample], tilt = row_tilt * z;
    const double decay = exp(-fabs(tilt));
    const double of_case = tilt > 0 ? mu : mu * decay;
    const double of_control = tilt > 0 ? (1 - mu) * decay : 1 - mu;
    const double total = of_case + of_control, inverse = 1 / total;
    k += log(total) + fmax(tilt, 0.0) - mu * tilt;
    slope += z * (of_case * inverse - mu);
    curvature += z * z * of_case * of_control * inverse * inverse;
  }
  put_cumulants(k, slope, curvature, out);
}
