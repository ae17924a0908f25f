// Make a side's coarse planes from its codes, a warp for each marker and plane, and measure what rounding did to them.
//
// A plane is in signed bytes: LEVELS times a value over the largest that the marker can have, or the square of that
// ratio, or a class's indicator; and times a weight over its row's largest. The lengths of the errors and of the bytes,
// both times that largest weight, go to two of the marker's tallies. The rows of `weights` from `n_weights` on are a
// trait's factors, whose errors the screen bounds without tallies.

extern "C" __global__ void __launch_bounds__(THREADS)
    coarsen(const uint4* codes, const double* levels, int top, int n_slots, const double2* weights,
            const float* largest_weights, int n_weights, const int2* kinds, uint2* planes, float* tallies) {
  const int marker = blockIdx.x * WARPS + threadIdx.x / WARP;
  const int n_eights = n_slots / 8;
  const auto [kind, weight_row] = kinds[blockIdx.y];
  const double* level = levels + LEVEL_COLUMNS * marker;
  const float zero = level[ZERO_CODE];
  const float mean = level[MEAN_CODE] - level[ZERO_CODE];
  const float per_code = 1 / fmaxf(top - zero, zero);
  const unsigned class_code = kind == IS_MISSING ? MISSING : ((int)level[COMMONEST_CLASS] + kind - CLASS_1 + 1) % 3;
  const float largest = weight_row < 0 ? 1 : largest_weights[weight_row];
  const float per_weight = LEVELS / largest;

  float error_squares = 0;
  float squares = 0;
  for (int place = threadIdx.x % WARP; place < n_eights; place += WARP) {
    const uint4 eight = __ldg(codes + (size_t)marker * n_eights + place);
    unsigned bytes[2] = {};
#pragma unroll
    for (int slot = 0; slot < 8; slot++) {
      const unsigned code = code_at(eight, slot);
      const float value = (code == MISSING ? mean : code == NO_SAMPLE ? 0 : code - zero) * per_code;
      float exact = per_weight * (kind == VALUE ? value : kind == SQUARE ? value * value : code == class_code);
      if (weight_row >= 0) {
        const double2 two = __ldg(weights + 4 * ((size_t)weight_row * n_eights + place) + slot / 2);
        exact *= (float)(slot % 2 ? two.y : two.x);
      }
      const float whole = rintf(exact);
      error_squares += (exact - whole) * (exact - whole);
      squares += whole * whole;
      bytes[slot / 4] |= ((int)whole & 255) << 8 * (slot % 4);
    }
    planes[((size_t)blockIdx.y * WARPS * gridDim.x + marker) * n_eights + place] = make_uint2(bytes[0], bytes[1]);
  }
  error_squares = warp_sum(error_squares);
  squares = warp_sum(squares);

  // Lane 0 tallies the errors, and lane 1 the bytes.
  if (threadIdx.x % WARP > 1 || kind >= CLASS_1 || weight_row >= n_weights) return;
  const unsigned lane = threadIdx.x % WARP;
  const int field = VECTOR_ERROR + 2 * (weight_row < 0 ? 1 + kind : 0) + lane;
  float* tally = tally_of(tallies, marker, field);
  // The margin is for the rounding of these very sums, and of `exact`.
  const float total = 1.01f * largest * largest * (lane ? squares : error_squares + 1e-10f * squares);
  atomicAdd(tally, weight_row < 0 ? sqrtf(total) : total);
}
