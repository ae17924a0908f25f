// The two ends of a guessed step. It follows algebra.cu, and `backends/base.py` defines each kernel.

// It is zero before the kernel and after it.
struct Race {
  u64 best;  // a gain's leading bits, above the complement of its marker's position
  u64 n_blocks_done;
};

extern "C" __global__ void lead(const double* css, const double* s, const double* c, const float* drift,
                                const long long* positions, int n_markers, double least, int ignored_bits, Race* race,
                                long long* leader) {
  __shared__ u64 of_block;
  if (!threadIdx.x) of_block = 0;
  __syncthreads();
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  u64 word = 0;
  if (i < n_markers) {
    const unsigned leading = __double2hiint(c[i] * c[i] / s[i]) >> ignored_bits, position = positions[i];
    if ((css[i] > 0) & (s[i] - drift[i] > least * css[i])) word = (u64)leading << 32 | ~position;
  }
  word = warp_max(word);
  if (!(threadIdx.x & 31)) atomicMax(&of_block, word);
  __syncthreads();
  if (threadIdx.x) return;
  atomicMax(&race->best, of_block);
  __threadfence();
  if (atomicAdd(&race->n_blocks_done, 1ull) < gridDim.x - 1) return;
  __threadfence();
  const u64 best = atomicExch(&race->best, 0ull);
  race->n_blocks_done = 0;
  *leader = best ? (long long)~(unsigned)best : -1;
}

// One block. The guesses' vectors are the last `n_guesses` of the basis's `n_vectors`.
extern "C" __global__ void __launch_bounds__(1024)
    enter(const long long* leader, const double* mean, const double* on_groups, const double* on_vectors,
          const double* again_on_groups, const double* again_on_vectors, int n_groups, int n_vectors, double* rest,
          double* residual, int n, double* n_done, double* vectors, double* effects, double* rows, int n_guesses,
          double* factors) {
  const long long step = *n_done;
  double squares = 0, product = 0;
#pragma unroll 8
  for (int k = threadIdx.x; k < n; k += blockDim.x) squares += rest[k] * rest[k], product += rest[k] * residual[k];
  const double length = sqrt(block_sum(squares)), per_length = length > 0 ? 1 / length : 0;
  const double effect = block_sum(product) * per_length;
  double rss = 0;
#pragma unroll 8
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    const double value = rest[k] * per_length, left = residual[k] - effect * value;
    vectors[step * n + k] = rest[k] = value;
    residual[k] = left;
    rss += left * left;
  }
  rss = block_sum(rss);

  double* row = rows + step * (4 + n_groups + n_vectors);
  for (int k = threadIdx.x; k < n_groups; k += blockDim.x) row[4 + k] = on_groups[k] + again_on_groups[k];
  for (int k = threadIdx.x; k < n_vectors; k += blockDim.x)
    row[4 + n_groups + k] = k == n_vectors - n_guesses + step ? length : on_vectors[k] + again_on_vectors[k];
  if (threadIdx.x) return;
  row[0] = *leader;
  row[1] = effects[step] = effect;
  row[2] = rss;
  row[3] = *mean;
  *n_done = step + 1;
  factors[0] = 1;
  factors[1] = -effect;
  factors[2] = 0;
}
