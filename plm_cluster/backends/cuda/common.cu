// What all the kernels share. It is compiled before the files of every build.

typedef long long i64;
typedef unsigned long long u64;

[[maybe_unused]] constexpr int WARP = 32;  // lanes
[[maybe_unused]] constexpr unsigned ALL_LANES = 0xffffffffu;
[[maybe_unused]] constexpr int MISSING_CALL = 3;  // among the two-bit codes of a packed row
[[maybe_unused]] constexpr int CELLS = 9;         // three classes of one marker by three of another

// The values of the macro INSTRUCTION, as in builds.py.
#define POPC 0
#define MMA 1
#define WGMMA 2

// The registers of a tensor core's result: as operands from `first` on, and the names of the first 24 in PTX.
#define FOUR(sums, first) "+r"(sums[first]), "+r"(sums[first + 1]), "+r"(sums[first + 2]), "+r"(sums[first + 3])
#define EIGHT(sums, first) FOUR(sums, first), FOUR(sums, first + 4)
#define TWENTY_FOUR "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23"

// A thread's number in the grid's first dimension.
__device__ __forceinline__ i64 thread_index() { return blockIdx.x * (i64)blockDim.x + threadIdx.x; }

// An address in shared memory, as PTX takes it.
__device__ __forceinline__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// One value of a float4 or a uint4.
template <class Four>
__device__ __forceinline__ auto at(const Four& four, int index) {
  return index == 0 ? four.x : index == 1 ? four.y : index == 2 ? four.z : four.w;
}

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

// The sum of a value over the threads of a block, on all of them.
__device__ inline double block_sum(double value) {
  __shared__ double of_warps[WARP];
  value = warp_sum(value);
  __syncthreads();  // an earlier call may still be reading
  const unsigned lane = threadIdx.x % WARP;
  if (lane == 0) of_warps[threadIdx.x / WARP] = value;
  __syncthreads();
  return warp_sum(lane < blockDim.x / WARP ? of_warps[lane] : 0);
}

// A sample's call, from the byte of a packed row that has it. Four calls share a byte, with the first in its low bits.
__device__ __forceinline__ int call_in(unsigned char byte, int sample) { return (byte >> 2 * (sample & 3)) & 3; }

// A sample's code in a packed row, whose codes have 2 or 16 `bits`. That of a missing call has all of them set.
__device__ __forceinline__ int code_in(const unsigned char* row, int bits, int sample) {
  return bits == 2 ? call_in(row[sample / 4], sample) : ((const unsigned short*)row)[sample];
}

// The call that is nearest to a dosage, whose code is `top` at two copies.
__device__ __forceinline__ int nearest_call(unsigned code, int top) { return (4 * code > top) + (4 * code >= 3 * top); }

// The exponent of frexp for a row's largest absolute value, on all of a block's threads. It is at least -922.
template <int LOADS_AT_ONCE>
__device__ int largest_exponent(const double* row, int n) {
  __shared__ int largest;  // a double's high word, which holds its exponent above 20 other bits
  if (threadIdx.x == 0) largest = 100 << 20;
  __syncthreads();
  int high = 0;
#pragma unroll LOADS_AT_ONCE
  for (int k = threadIdx.x; k < n; k += blockDim.x) high = max(high, __double2hiint(fabs(row[k])));
  high = warp_max(high);
  if (threadIdx.x % WARP == 0) atomicMax(&largest, high);
  __syncthreads();
  return (largest >> 20) - 1022;
}
