// What all the kernels share. It is compiled before the files of every build.

typedef long long i64;
typedef unsigned long long u64;

[[maybe_unused]] constexpr int WARP = 32;  // lanes
[[maybe_unused]] constexpr unsigned ALL_LANES = 0xffffffffu;

// The sum of a value over each LANES neighbouring lanes of a warp, on all of them.
template <int LANES = WARP, class Number>
__device__ __forceinline__ Number warp_sum(Number value) {
  for (int other = 1; other < LANES; other *= 2) value += __shfl_xor_sync(ALL_LANES, value, other);
  return value;
}

// The largest value in a warp, on all of its lanes.
template <class Number>
__device__ __forceinline__ Number warp_max(Number value) {
  for (int other = 1; other < WARP; other *= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, other));
  return value;
}

// A sample's call, from the byte of a packed row that has it. Four calls share a byte, with the first in its low bits.
__device__ __forceinline__ int call_in(unsigned char byte, int sample) { return (byte >> 2 * (sample & 3)) & 3; }
