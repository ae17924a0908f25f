// Float64 sums over the samples of listed pairs: Recipe.refit_width in backends/tiles.py says which.
//
// `pairs` holds a row, a column and a trait for each. Their number is read from the device, so that a refit can be
// queued behind the screen that finds them. A warp takes one task at a time, and each lane eight slots.

enum Listed { ROW, COLUMN, TRAIT, PAIR_WORDS };

// A code less the marker's mean, or 0 for a slot of padding or a missing call, which have the two highest codes.
__device__ __forceinline__ double centred(const uint4& eight, int slot, double mean) {
  const unsigned code = code_at(eight, slot);
  // These are the bits of 2^52 + code. The difference is exact, and quicker than a conversion.
  return code >= NO_SAMPLE ? 0.0 : __hiloint2double(0x43300000, code) - 0x1p52 - mean;
}

// Write the sum of a value over the warp.
__device__ __forceinline__ void put_total(double* out, double value) {
  value = warp_sum(value);
  if (threadIdx.x % WARP == 0) *out = value;
}

#define PAIR_ARGUMENTS                                                                                          \
  const uint4 *visitors, const double *visitor_levels, const uint4 *own, const double *own_levels, int n_slots, \
      const double *weights, int n_traits, int n_vectors, const int *edges, int n_groups, const u64 *n_pairs,   \
      int capacity, const int *pairs, double *out

// The linear test's sums, of two centred markers a and b. A pair's first task is its four moments. Each other task is
// one sum of ab: times the trait, then times each vector, and then in each group.
extern "C" __global__ void __launch_bounds__(THREADS) product_sums(PAIR_ARGUMENTS) {
  constexpr int MOMENTS = 4;
  const int lane = threadIdx.x % WARP;
  const int n_eights = n_slots / 8;
  const int tasks_per_pair = 2 + n_vectors + n_groups;
  const int n_tasks = (int)min(*n_pairs, (u64)capacity) * tasks_per_pair;
  for (int task = blockIdx.x * WARPS + threadIdx.x / WARP; task < n_tasks; task += gridDim.x * WARPS) {
    const int* pair = pairs + PAIR_WORDS * (task / tasks_per_pair);
    const int part = task % tasks_per_pair;
    const int group = part - 2 - n_vectors;  // negative for the tasks before the groups'
    const uint4* codes_a = visitors + (size_t)pair[ROW] * n_eights;
    const uint4* codes_b = own + (size_t)pair[COLUMN] * n_eights;
    const double mean_a = visitor_levels[LEVEL_COLUMNS * pair[ROW]];
    const double mean_b = own_levels[LEVEL_COLUMNS * pair[COLUMN]];
    double* sums = out + (size_t)(task / tasks_per_pair) * (tasks_per_pair + (MOMENTS - 1));
    if (part == 0) {
      double moments[MOMENTS] = {};
#pragma unroll 2
      for (int place = lane; place < n_eights; place += WARP) {
        const uint4 eight_a = __ldg(codes_a + place);
        const uint4 eight_b = __ldg(codes_b + place);
#pragma unroll
        for (int slot = 0; slot < 8; slot++) {
          const double a = centred(eight_a, slot, mean_a);
          const double b = centred(eight_b, slot, mean_b);
          const double ab = a * b;
          moments[0] += ab;
          moments[1] += ab * a;
          moments[2] += ab * b;
          moments[3] += ab * ab;
        }
      }
#pragma unroll
      for (int moment = 0; moment < MOMENTS; moment++) put_total(sums + moment, moments[moment]);
      continue;
    }

    const double* weight = weights + (size_t)(part == 1 ? pair[TRAIT] : n_traits + part - 2) * n_slots;
    const int stop = group < 0 ? n_eights : edges[group + 1] / 8;
    double sum = 0;
#pragma unroll 2
    for (int place = (group < 0 ? 0 : edges[group] / 8) + lane; place < stop; place += WARP) {
      const uint4 eight_a = __ldg(codes_a + place);
      const uint4 eight_b = __ldg(codes_b + place);
#pragma unroll
      for (int slot = 0; slot < 8; slot += 2) {
        const double2 two = group < 0 ? __ldg((const double2*)(weight + 8 * place + slot)) : make_double2(1, 1);
        sum += centred(eight_a, slot, mean_a) * centred(eight_b, slot, mean_b) * two.x;
        sum += centred(eight_a, slot + 1, mean_a) * centred(eight_b, slot + 1, mean_b) * two.y;
      }
    }
    put_total(sums + (MOMENTS - 1) + part, sum);
  }
}

// The genotype tests' sums: each cell's count, each cell's sum of the trait, and its squares. A pair is one task.
extern "C" __global__ void __launch_bounds__(THREADS) cell_sums(PAIR_ARGUMENTS) {
  const int lane = threadIdx.x % WARP;
  const int n_eights = n_slots / 8;
  const int n_tasks = min(*n_pairs, (u64)capacity);
  for (int task = blockIdx.x * WARPS + threadIdx.x / WARP; task < n_tasks; task += gridDim.x * WARPS) {
    const int* pair = pairs + PAIR_WORDS * task;
    const uint4* codes_a = visitors + (size_t)pair[ROW] * n_eights;
    const uint4* codes_b = own + (size_t)pair[COLUMN] * n_eights;
    const double* trait = weights + (size_t)pair[TRAIT] * n_slots;
    int counts[CELLS] = {};
    double totals[CELLS] = {};
    double squares = 0;
    for (int place = lane; place < n_eights; place += WARP) {
      const uint4 eight_a = __ldg(codes_a + place);
      const uint4 eight_b = __ldg(codes_b + place);
#pragma unroll
      for (int slot = 0; slot < 8; slot++) {
        // A slot is in no cell unless both markers are called there.
        const unsigned its_cell = 3 * code_at(eight_a, slot) + code_at(eight_b, slot);
        const double value = __ldg(trait + 8 * place + slot);
        if (its_cell < CELLS) squares += value * value;
#pragma unroll
        for (int cell = 0; cell < CELLS; cell++) {
          if (its_cell == cell) {
            counts[cell]++;
            totals[cell] += value;
          }
        }
      }
    }
    double* sums = out + (size_t)task * (2 * CELLS + 1);
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      put_total(sums + cell, counts[cell]);
      put_total(sums + CELLS + cell, totals[cell]);
    }
    put_total(sums + 2 * CELLS, squares);
  }
}

// A sample's class in a packed row, whose codes have 2 or 16 `bits`. A missing call puts the sample in no cell.
__device__ __forceinline__ int class_at(const unsigned char* row, int bits, int top, int sample) {
  const int code = bits == 2 ? call_in(__ldg(row + sample / 4), sample) : __ldg((const unsigned short*)row + sample);
  if (code == (1 << bits) - 1) return CELLS;
  return bits == 2 ? code : nearest_call(code, top);
}

// `Backend.cell_sums`, which takes pairs of packed rows and needs no tile. A task is one weight of one pair.
extern "C" __global__ void __launch_bounds__(THREADS)
    listed_cell_sums(const unsigned char* rows, int pitch, int bits, int top, const int2* pairs, int n_tasks,
                     const double* weights, int n_weights, int n_samples, double* out) {
  const int task = blockIdx.x * WARPS + threadIdx.x / WARP;
  if (task >= n_tasks) return;
  const int2 pair = pairs[task / n_weights];
  const unsigned char* row_a = rows + (size_t)pair.x * pitch;
  const unsigned char* row_b = rows + (size_t)pair.y * pitch;
  const double* weight = weights + (size_t)(task % n_weights) * n_samples;
  double totals[CELLS] = {};
#pragma unroll 4
  for (int sample = threadIdx.x % WARP; sample < n_samples; sample += WARP) {
    const int its_cell = 3 * class_at(row_a, bits, top, sample) + class_at(row_b, bits, top, sample);
    const double value = __ldg(weight + sample);
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      if (its_cell == cell) totals[cell] += value;
    }
  }
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) put_total(out + CELLS * (size_t)task + cell, totals[cell]);
}
