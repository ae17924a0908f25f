// Make a side's coarse planes from its codes, a warp for each marker and plane, and measure what rounding did to them.
//
// A plane is in signed bytes: LEVELS times a value over the largest that the marker can have, or the square of that
// ratio, or a class's indicator; and times a weight over its row's largest. The lengths of the errors and of the bytes,
// both times that largest weight, go to two of the marker's tallies (see screen.cu). The rows of `weights` from
// `n_weights` on are a trait's factors, whose errors the screen bounds without tallies.

constexpr unsigned MISSING = 0xffffu, NO_SAMPLE = 0xfffeu;
constexpr int VALUE = 0, SQUARE = 1, CLASS_1 = 2, TALLIES = 9;
constexpr float LEVELS = 126;

extern "C" __global__ void __launch_bounds__(128)
    coarsen(const uint4* codes, const double* levels, int top, int n_slots, const double2* weights,
            const float* largest_weights, int n_weights, const int2* kinds, uint2* planes, float* tallies) {
  const int marker = blockIdx.x * 4 + threadIdx.x / 32, eighths = n_slots / 8;
  const int2 kind = kinds[blockIdx.y];
  const double* own = levels + 4 * marker;
  const float shift = own[1], fill = own[0] - own[1], per_code = 1 / fmaxf(top - shift, shift);
  const unsigned member = kind.x - CLASS_1 == 2 ? MISSING : ((int)own[3] + kind.x - CLASS_1 + 1) % 3;
  const float largest = kind.y < 0 ? 1 : largest_weights[kind.y], per_weight = LEVELS / largest;
  float errors = 0, squares = 0;
  for (int at = threadIdx.x % 32; at < eighths; at += 32) {
    const uint4 eight = __ldg(codes + (size_t)marker * eighths + at);
    const unsigned words[4] = {eight.x, eight.y, eight.z, eight.w};
    unsigned bytes[2] = {};
#pragma unroll
    for (int e = 0; e < 8; e++) {
      const unsigned code = words[e / 2] >> 16 * (e % 2) & 0xffffu;
      const float value = (code == MISSING ? fill : code == NO_SAMPLE ? 0 : code - shift) * per_code;
      float x = per_weight * (kind.x == VALUE ? value : kind.x == SQUARE ? value * value : code == member);
      if (kind.y >= 0) {
        const double2 two = __ldg(weights + 4 * ((size_t)kind.y * eighths + at) + e / 2);
        x *= (float)(e % 2 ? two.y : two.x);
      }
      const float whole = rintf(x);
      errors += (x - whole) * (x - whole), squares += whole * whole;
      bytes[e / 4] |= ((int)whole & 255) << 8 * (e % 4);
    }
    planes[((size_t)blockIdx.y * 4 * gridDim.x + marker) * eighths + at] = make_uint2(bytes[0], bytes[1]);
  }
  for (int other = 1; other < 32; other *= 2)
    errors += __shfl_xor_sync(ALL_LANES, errors, other), squares += __shfl_xor_sync(ALL_LANES, squares, other);
  if (threadIdx.x % 32 > 1 || kind.x >= CLASS_1 || kind.y >= n_weights) return;
  const int field = 3 + 2 * (kind.y < 0 ? 1 + kind.x : 0) + threadIdx.x % 32;
  float* tally = tallies + (marker / 64 * TALLIES + field) * 64 + marker % 64;
  // The margin is for the rounding of these very sums, and of x.
  const float total = 1.01f * largest * largest * (threadIdx.x % 32 ? squares : errors + 1e-10f * squares);
  atomicAdd(tally, kind.y < 0 ? sqrtf(total) : total);
}
