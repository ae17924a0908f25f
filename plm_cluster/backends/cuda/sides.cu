// Expand packed rows to one side of a tile, a marker per block. A thread takes eight slots at a time.
//
// Macro: BITS (2 or 16) per code.
// Planes are in half precision. Bits lie as side_layout.cu says, but each 16 markers are reordered: bit 1 of a marker's
// number moves to bit 3. So a thread's two rows of counts, which are 8 apart, are markers 2 apart, and its columns in
// two units are four neighbouring markers.

// Two floats in half precision, as one word.
__device__ __forceinline__ unsigned halves(float low, float high) {
  unsigned both;
  asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(both)
      : "f"(low), "f"(high));
  return both;
}

// A marker's codes and classes in eight slots.
struct Eight {
  unsigned codes[8];
  unsigned members = 0;  // a byte for each bit plane, with a bit for each slot

  // `row` is null for a marker of the padding.
  __device__ Eight(const unsigned char* row, const int4* slots, int top, int commonest) {
    const int4 first = __ldg(slots);
    const int4 second = __ldg(slots + 1);
    const int samples[8] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
#pragma unroll
    for (int slot = 0; slot < 8; slot++) {
      const int sample = samples[slot];
      const bool is_present = row && sample >= 0;
#if BITS == 2
      const int call = is_present ? call_in(__ldg(row + (sample >> 2)), sample) : 0;
      codes[slot] = call == MISSING_CALL ? MISSING : call;
#else
      codes[slot] = is_present ? __ldg((const unsigned short*)row + sample) : 0;
      const int call = nearest_call(codes[slot], top);
#endif
      // The commonest class has no plane. The next two, cyclically, have planes 0 and 1, and missing calls have 2.
      const int plane = codes[slot] == MISSING ? 2 : call - commonest + (call < commonest ? 2 : -1);
      if (!is_present) codes[slot] = NO_SAMPLE;
      else if (plane >= 0) members |= 1u << (8 * plane + slot);
    }
  }

  __device__ unsigned two_codes(int first) const { return codes[first] | codes[first + 1] << 16; }
};

#define MARKER_ARGUMENTS                                                                                    \
  const unsigned char *rows, int pitch, const int *positions, int n_markers, const double *levels, int top, \
      const int4 *samples, int n_slots

// Fill a side's codes, and its planes in half precision.
extern "C" __global__ void __launch_bounds__(THREADS)
    expand(MARKER_ARGUMENTS, const float4* weights, const int2* kinds, int n_planes, uint4* codes, uint4* planes) {
  const int marker = blockIdx.x;
  const int n_eights = n_slots / 8;
  const unsigned char* row = marker < n_markers ? rows + (size_t)positions[marker] * pitch : nullptr;
  const double* level = levels + LEVEL_COLUMNS * marker;
  const float zero = level[ZERO_CODE];
  const float unit = level[CODE_UNIT];
  const float mean_value = (level[MEAN_CODE] - level[ZERO_CODE]) * level[CODE_UNIT];
  const int commonest = level[COMMONEST_CLASS];

  for (int place = threadIdx.x; place < n_eights; place += blockDim.x) {
    const Eight eight(row, samples + 2 * place, top, commonest);
    float values[8];
#pragma unroll
    for (int slot = 0; slot < 8; slot++) {
      const unsigned& code = eight.codes[slot];
      values[slot] = code == MISSING ? mean_value : code == NO_SAMPLE ? 0.f : (code - zero) * unit;
    }
    codes[(size_t)marker * n_eights + place] =
        make_uint4(eight.two_codes(0), eight.two_codes(2), eight.two_codes(4), eight.two_codes(6));

    for (int plane = 0; plane < n_planes; plane++) {
      const auto [kind, weight_row] = __ldg(kinds + plane);
      float x[8];
#pragma unroll
      for (int slot = 0; slot < 8; slot++) {
        x[slot] = kind == VALUE    ? values[slot]
                  : kind == SQUARE ? values[slot] * values[slot]
                                   : (eight.members >> (8 * (kind - CLASS_1) + slot) & 1 ? 1.f : 0.f);
      }
      if (weight_row >= 0) {
        const float4* its_weights = weights + 2 * ((size_t)weight_row * n_eights + place);
        const float4 first = __ldg(its_weights);
        const float4 second = __ldg(its_weights + 1);
        const float factors[8] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
#pragma unroll
        for (int slot = 0; slot < 8; slot++) x[slot] *= factors[slot];
      }
      planes[((size_t)plane * gridDim.x + marker) * n_eights + place] =
          make_uint4(halves(x[0], x[1]), halves(x[2], x[3]), halves(x[4], x[5]), halves(x[6], x[7]));
    }
  }
}

// Fill a side's bit planes, and tally the samples in each.
extern "C" __global__ void __launch_bounds__(THREADS)
    flag_classes(MARKER_ARGUMENTS, int bit_planes, int is_own, unsigned char* bits, float* tallies) {
  const int marker = blockIdx.x;
  const int n_eights = n_slots / 8;
  const int commonest = levels[LEVEL_COLUMNS * marker + COMMONEST_CLASS];
  const unsigned char* row = marker < n_markers ? rows + (size_t)positions[marker] * pitch : nullptr;
  const int reordered = (marker & ~15) | (marker << 2 & 8) | (marker >> 1 & 6) | (marker & 1);
  int n_members[3] = {};

  for (int place = threadIdx.x; place < n_eights; place += blockDim.x) {
    const unsigned members = Eight(row, samples + 2 * place, top, commonest).members;
#pragma unroll
    for (int plane = 0; plane < 3; plane++) {
      if (plane >= bit_planes) continue;
      // Eight slots are a byte, so 4 places are a word and 32 are a step.
      const size_t word = word_at(reordered, place >> 5, plane, place >> 2 & 7, n_eights >> 5, bit_planes, is_own);
      bits[4 * word + (place & 3)] = members >> 8 * plane;
      n_members[plane] += __popc(members >> 8 * plane & 255);
    }
  }
#pragma unroll
  for (int plane = 0; plane < 3; plane++) {
    const int in_warp = warp_sum(n_members[plane]);
    if (plane < bit_planes && threadIdx.x % WARP == 0) atomicAdd(tally_of(tallies, marker, plane), (float)in_warp);
  }
}
