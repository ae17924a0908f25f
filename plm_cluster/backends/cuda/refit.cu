// Float64 sums over the samples of listed pairs: Recipe.refit_width in backends/tiles.py says which.
//
// `pairs` holds a row, a column and a trait for each. Their number is read from the device, so that a refit can be
// queued behind the screen that finds them. A warp takes one task at a time, and each lane eight slots.

constexpr unsigned NO_SAMPLE = 0xfffeu;  // and a missing call is above it

__device__ __forceinline__ unsigned code_at(const uint4& eight, int e) {
  return (e < 2 ? eight.x : e < 4 ? eight.y : e < 6 ? eight.z : eight.w) >> 16 * (e & 1) & 0xffffu;
}

__device__ __forceinline__ double centred(const uint4& eight, int e, double mean) {
  const unsigned code = code_at(eight, e);
  // The sum is exact, and quicker than a conversion.
  return code >= NO_SAMPLE ? 0.0 : __hiloint2double(0x43300000, code) - 4503599627370496.0 - mean;
}

__device__ __forceinline__ void put_total(double* out, double value) {
  value = warp_sum(value);
  if (threadIdx.x % 32 == 0) *out = value;
}

#define PAIR_ARGUMENTS                                                                                        \
  const uint4 *visitors, const double *visitor_levels, const uint4 *own, const double *own_levels, int n_slots, \
      const double *weights, int n_traits, int n_vectors, const int *edges, int n_groups, const u64 *n_pairs,   \
      int capacity, const int *pairs, double *out

// A pair's tasks are its moments, each weight, and each group.
extern "C" __global__ void __launch_bounds__(128) product_sums(PAIR_ARGUMENTS) {
  const int lane = threadIdx.x % 32, eighths = n_slots / 8, each = 2 + n_vectors + n_groups;
  const int n_tasks = (int)min(*n_pairs, (u64)capacity) * each;
  for (int task = blockIdx.x * 4 + threadIdx.x / 32; task < n_tasks; task += gridDim.x * 4) {
    const int* pair = pairs + 3 * (task / each);
    const int part = task % each, group = part - 2 - n_vectors;
    const uint4 *a = visitors + (size_t)pair[0] * eighths, *b = own + (size_t)pair[1] * eighths;
    const double mean_a = visitor_levels[4 * pair[0]], mean_b = own_levels[4 * pair[1]];
    double* sums = out + (size_t)(task / each) * (each + 3);
    if (part == 0) {
      double moment[4] = {};
#pragma unroll 2
      for (int at = lane; at < eighths; at += 32) {
        const uint4 u = __ldg(a + at), v = __ldg(b + at);
#pragma unroll
        for (int e = 0; e < 8; e++) {
          const double x = centred(u, e, mean_a), y = centred(v, e, mean_b), z = x * y;
          moment[0] += z, moment[1] += z * x, moment[2] += z * y, moment[3] += z * z;
        }
      }
#pragma unroll
      for (int k = 0; k < 4; k++) put_total(sums + k, moment[k]);
      continue;
    }
    const double* weight = weights + (size_t)(part == 1 ? pair[2] : n_traits + part - 2) * n_slots;
    const int stop = group < 0 ? eighths : edges[group + 1] / 8;
    double sum = 0;
#pragma unroll 2
    for (int at = (group < 0 ? 0 : edges[group] / 8) + lane; at < stop; at += 32) {
      const uint4 u = __ldg(a + at), v = __ldg(b + at);
#pragma unroll
      for (int e = 0; e < 8; e += 2) {
        const double2 w = group < 0 ? __ldg((const double2*)(weight + 8 * at + e)) : make_double2(1, 1);
        sum += centred(u, e, mean_a) * centred(v, e, mean_b) * w.x;
        sum += centred(u, e + 1, mean_a) * centred(v, e + 1, mean_b) * w.y;
      }
    }
    put_total(sums + 3 + part, sum);
  }
}

// A pair is one task.
extern "C" __global__ void __launch_bounds__(128) cell_sums(PAIR_ARGUMENTS) {
  const int lane = threadIdx.x % 32, eighths = n_slots / 8, n_tasks = min(*n_pairs, (u64)capacity);
  for (int task = blockIdx.x * 4 + threadIdx.x / 32; task < n_tasks; task += gridDim.x * 4) {
    const int* pair = pairs + 3 * task;
    const uint4 *a = visitors + (size_t)pair[0] * eighths, *b = own + (size_t)pair[1] * eighths;
    const double* trait = weights + (size_t)pair[2] * n_slots;
    int count[9] = {};
    double sum[9] = {}, squares = 0;
    for (int at = lane; at < eighths; at += 32) {
      const uint4 u = __ldg(a + at), v = __ldg(b + at);
#pragma unroll
      for (int e = 0; e < 8; e++) {
        const unsigned cell = 3 * code_at(u, e) + code_at(v, e);  // past 8 unless both are called
        const double r = __ldg(trait + 8 * at + e);
        if (cell < 9) squares += r * r;
#pragma unroll
        for (int c = 0; c < 9; c++)
          if (cell == c) count[c]++, sum[c] += r;
      }
    }
    double* sums = out + (size_t)task * 19;
#pragma unroll
    for (int c = 0; c < 9; c++) put_total(sums + c, count[c]), put_total(sums + 9 + c, sum[c]);
    put_total(sums + 18, squares);
  }
}

// A sample's class in a packed row, whose codes have 2 or 16 `bits`; or 9 for a missing call.
__device__ __forceinline__ int class_at(const unsigned char* row, int bits, int top, int sample) {
  const int code = bits == 2 ? call_in(__ldg(row + sample / 4), sample) : __ldg((const unsigned short*)row + sample);
  if (code == (1 << bits) - 1) return 9;
  return bits == 2 ? code : (4 * code > top) + (4 * code >= 3 * top);
}

// `Backend.cell_sums`, which takes pairs of packed rows and needs no tile. A task is one weight of one pair.
extern "C" __global__ void __launch_bounds__(128)
    listed_cell_sums(const unsigned char* rows, int pitch, int bits, int top, const int2* pairs, int n_tasks,
                     const double* weights, int n_weights, int n_samples, double* out) {
  const int task = blockIdx.x * 4 + threadIdx.x / 32;
  if (task >= n_tasks) return;
  const int2 pair = pairs[task / n_weights];
  const unsigned char *a = rows + (size_t)pair.x * pitch, *b = rows + (size_t)pair.y * pitch;
  const double* weight = weights + (size_t)(task % n_weights) * n_samples;
  double sum[9] = {};
#pragma unroll 4
  for (int sample = threadIdx.x % 32; sample < n_samples; sample += 32) {
    const int cell = 3 * class_at(a, bits, top, sample) + class_at(b, bits, top, sample);
    const double value = __ldg(weight + sample);
#pragma unroll
    for (int c = 0; c < 9; c++)
      if (cell == c) sum[c] += value;
  }
#pragma unroll
  for (int c = 0; c < 9; c++) put_total(out + 9 * (size_t)task + c, sum[c]);
}
