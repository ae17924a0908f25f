// The two ends of a guessed step. `backends/base.py` defines each kernel.

// It is zero before the kernel and after it.
struct Race {
  u64 best;  // a gain's leading bits, above the complement of its marker's position
  u64 n_blocks_done;
};

// Each block enters its best marker in the race, and the last to finish writes the winner.
extern "C" __global__ void lead(const double* css, const double* s, const double* c, const float* drift,
                                const i64* positions, int n_markers, double least, int ignored_bits, Race* race,
                                i64* leader) {
  __shared__ u64 of_block;
  if (threadIdx.x == 0) of_block = 0;
  __syncthreads();
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  u64 entry = 0;
  if (i < n_markers) {
    const unsigned leading = __double2hiint(c[i] * c[i] / s[i]) >> ignored_bits;
    const unsigned position = positions[i];
    const bool is_guessable = (css[i] > 0) & (s[i] - drift[i] > least * css[i]);
    if (is_guessable) entry = (u64)leading << 32 | ~position;
  }
  entry = warp_max(entry);
  if (threadIdx.x % WARP == 0) atomicMax(&of_block, entry);
  __syncthreads();
  if (threadIdx.x != 0) return;
  atomicMax(&race->best, of_block);
  __threadfence();
  if (atomicAdd(&race->n_blocks_done, 1ull) < gridDim.x - 1) return;
  __threadfence();
  const u64 best = atomicExch(&race->best, 0ull);
  race->n_blocks_done = 0;
  *leader = best ? (i64)~(unsigned)best : -1;
}

// A guess's row of the trail. Its coordinates are along the groups, and then along the vectors.
enum TrailColumn { POSITION, EFFECT, RSS, MEAN, COORDINATES };

// One block. The guesses' vectors are the last `n_guesses` of the basis's `n_vectors`.
extern "C" __global__ void __launch_bounds__(1024)
    enter(const i64* leader, const double* mean, const double* on_groups, const double* on_vectors,
          const double* again_on_groups, const double* again_on_vectors, int n_groups, int n_vectors, double* rest,
          double* residual, int n, double* n_done, double* vectors, double* effects, double* rows, int n_guesses,
          double* factors) {
  const i64 step = *n_done;
  double squares = 0;
  double product = 0;
#pragma unroll 8
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    squares += rest[k] * rest[k];
    product += rest[k] * residual[k];
  }
  const double length = sqrt(block_sum(squares));
  const double per_length = length > 0 ? 1 / length : 0;
  const double effect = block_sum(product) * per_length;
  double rss = 0;
#pragma unroll 8
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    const double value = rest[k] * per_length;
    const double left = residual[k] - effect * value;
    vectors[step * n + k] = rest[k] = value;
    residual[k] = left;
    rss += left * left;
  }
  rss = block_sum(rss);

  double* row = rows + step * (COORDINATES + n_groups + n_vectors);
  for (int group = threadIdx.x; group < n_groups; group += blockDim.x) {
    row[COORDINATES + group] = on_groups[group] + again_on_groups[group];
  }
  for (int vector = threadIdx.x; vector < n_vectors; vector += blockDim.x) {
    const bool is_its_own = vector == n_vectors - n_guesses + step;
    row[COORDINATES + n_groups + vector] = is_its_own ? length : on_vectors[vector] + again_on_vectors[vector];
  }
  if (threadIdx.x != 0) return;
  row[POSITION] = *leader;
  row[EFFECT] = effects[step] = effect;
  row[RSS] = rss;
  row[MEAN] = *mean;
  *n_done = step + 1;
  // For `advance` in gains.cu.
  factors[0] = 1;
  factors[1] = -effect;
  factors[2] = 0;
}
