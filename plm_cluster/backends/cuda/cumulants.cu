// The cumulant function K(t) = Σ k(t z) of a weighted sum, with its first two derivatives. `stats/algebra.py` defines
// both kernels. A block takes one test, and fills its row of out[tests][3].

// A thread's part of K'', of K' and of K.
struct Cumulants {
  double curvature = 0;
  double slope = 0;
  double value = 0;

  __device__ void put_block_sums(double* out) {
    value = block_sum(value);
    slope = block_sum(slope);
    curvature = block_sum(curvature);
    if (threadIdx.x != 0) return;
    out[3ll * blockIdx.x] = value;
    out[3ll * blockIdx.x + 1] = slope;
    out[3ll * blockIdx.x + 2] = curvature;
  }
};

// Each of the `pieces` is a tilt, and the six coefficients of a polynomial in the distance from it.
extern "C" __global__ void tabled_cumulants(const double* rows, int n, const int* tests, const double* tilts,
                                            const double* pieces, int n_pieces, double knee, double* out) {
  const double* row = rows + (i64)tests[blockIdx.x] * n;
  const double row_tilt = tilts[blockIdx.x];
  Cumulants sums;
  for (int sample = threadIdx.x; sample < n; sample += blockDim.x) {
    const double z = row[sample];
    const double tilt = row_tilt * z;
    const int number = (int)((1 + tilt / (knee + fabs(tilt))) * (0.5 * n_pieces));
    const double* piece = pieces + 7 * max(min(number, n_pieces - 1), 0);
    const double u = tilt - piece[0];
    const double c1 = piece[2];
    const double c2 = piece[3];
    const double c3 = piece[4];
    const double c4 = piece[5];
    const double c5 = piece[6];
    sums.value += piece[1] + u * (c1 + u * (c2 + u * (c3 + u * (c4 + u * c5))));
    sums.slope += z * (c1 + u * (2 * c2 + u * (3 * c3 + u * (4 * c4 + u * 5 * c5))));
    sums.curvature += z * z * (2 * c2 + u * (6 * c3 + u * (12 * c4 + u * 20 * c5)));
  }
  sums.put_block_sums(out);
}

// mu is a sample's chance of being a case. With a `mu_pitch` of 0, all the rows have the same mu.
extern "C" __global__ void status_cumulants(const double* rows, int n, const int* tests, const double* tilts,
                                            const double* mus, int mu_pitch, double* out) {
  const double* row = rows + (i64)tests[blockIdx.x] * n;
  const double* mu_of_row = mus + (i64)tests[blockIdx.x] * mu_pitch;
  const double row_tilt = tilts[blockIdx.x];
  Cumulants sums;
  for (int sample = threadIdx.x; sample < n; sample += blockDim.x) {
    const double z = row[sample];
    const double mu = mu_of_row[sample];
    const double tilt = row_tilt * z;
    const double decay = exp(-fabs(tilt));
    const double of_case = tilt > 0 ? mu : mu * decay;
    const double of_control = tilt > 0 ? (1 - mu) * decay : 1 - mu;
    const double total = of_case + of_control;
    const double per_total = 1 / total;
    sums.value += log(total) + fmax(tilt, 0.0) - mu * tilt;
    sums.slope += z * (of_case * per_total - mu);
    sums.curvature += z * z * of_case * of_control * per_total * per_total;
  }
  sums.put_block_sums(out);
}
