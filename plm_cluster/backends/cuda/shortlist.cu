// Choosing a shortlist from each marker's rivalry, a float32 that is not negative. `backends/base.py` defines each kernel.

typedef unsigned long long u64;

// best[window], zero on entry, becomes the value's bits above the complement of its position, so that the largest word
// is the first maximum.
extern "C" __global__ void window_best(const float* rivalry, int n_markers, int n_windows, int interleaved, u64* best) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i >= n_markers) return;
  u64* own = best + (interleaved ? i % n_windows : ((i + 1) * n_windows - 1) / n_markers);
  const u64 word = (u64)__float_as_uint(rivalry[i]) << 32 | ~(unsigned)i;
  if (word > *(volatile u64*)own) atomicMax(own, word);
}

// found[0], zero on entry, counts the values above the cut, and the first `most` positions follow it.
extern "C" __global__ void above(const float* rivalry, int n_markers, double cut, int most, u64* found) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i >= n_markers || rivalry[i] <= cut) return;
  const u64 slot = atomicAdd(found, 1ull);
  if (slot < most) found[1 + slot] = i;
}

extern "C" __global__ void mark(float* rivalry, const long long* positions, int n_positions) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n_positions) rivalry[positions[i]] = -1;
}
