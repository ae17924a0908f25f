// Expand packed rows to one side of a tile, a marker per block. backends/tiles.py defines the arrays.
//
// Macro: BITS (2 or 16) per code.
// Planes are in half precision. Bits lie as bit_layout.cu says, but with each 16 markers in an order that makes a
// thread's columns of results four neighbouring markers.
// The counts of the bits are the first of the tallies in screen.cu.

constexpr unsigned MISSING = 0xffffu, NO_SAMPLE = 0xfffeu;
constexpr int VALUE = 0, SQUARE = 1, CLASS_1 = 2, TALLIES = 9;

__device__ __forceinline__ unsigned halves(float low, float high) {
  unsigned both;
  asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(both)
      : "f"(low), "f"(high));
  return both;
}

// A marker's codes and classes in eight slots.
struct Eight {
  unsigned code[8];
  unsigned members = 0;  // a byte for each bit plane

  // `row` is null for a marker of the padding.
  __device__ Eight(const unsigned char* row, const int4* samples, int top, int commonest) {
    const int4 first = __ldg(samples), second = __ldg(samples + 1);
    const int sample[8] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
#pragma unroll
    for (int e = 0; e < 8; e++) {
      const int s = sample[e];
      const bool is_present = row && s >= 0;
#if BITS == 2
      const int call = is_present ? call_in(__ldg(row + (s >> 2)), s) : 0;
      code[e] = call == 3 ? MISSING : call;
#else
      code[e] = is_present ? __ldg((const unsigned short*)row + s) : 0;
      const int call = (4 * code[e] > top) + (4 * code[e] >= 3 * top);
#endif
      const int plane = code[e] == MISSING ? 2 : call - commonest + (call < commonest ? 2 : -1);
      if (!is_present) code[e] = NO_SAMPLE;
      else if (plane >= 0) members |= 1u << 8 * plane + e;
    }
  }
};

#define MARKER_ARGUMENTS \
  const unsigned char *rows, int pitch, const int *positions, int n_markers, const double *levels, int top, const int4 *samples, int n_slots

extern "C" __global__ void __launch_bounds__(128)
    expand(MARKER_ARGUMENTS, const float4* weights, const int2* kinds, int n_planes, uint4* codes, uint4* planes) {
  const int marker = blockIdx.x, eighths = n_slots / 8;
  const unsigned char* row = marker < n_markers ? rows + (size_t)positions[marker] * pitch : nullptr;
  const double* level = levels + 4 * marker;
  const float shift = level[1], unit = level[2], fill = (level[0] - level[1]) * level[2];
  const int commonest = level[3];

  for (int at = threadIdx.x; at < eighths; at += blockDim.x) {
    const Eight eight(row, samples + 2 * at, top, commonest);
    const unsigned(&code)[8] = eight.code;
    float value[8];
#pragma unroll
    for (int e = 0; e < 8; e++) value[e] = code[e] == MISSING ? fill : code[e] == NO_SAMPLE ? 0.f : (code[e] - shift) * unit;
    codes[(size_t)marker * eighths + at] =
        make_uint4(code[0] | code[1] << 16, code[2] | code[3] << 16, code[4] | code[5] << 16, code[6] | code[7] << 16);

    for (int p = 0; p < n_planes; p++) {
      const int2 kind = __ldg(kinds + p);
      float x[8];
#pragma unroll
      for (int e = 0; e < 8; e++)
        x[e] = kind.x == VALUE    ? value[e]
               : kind.x == SQUARE ? value[e] * value[e]
                                  : (eight.members >> 8 * (kind.x - CLASS_1) + e & 1 ? 1.f : 0.f);
      if (kind.y >= 0) {
        const float4* w = weights + 2 * ((size_t)kind.y * eighths + at);
        const float4 u = __ldg(w), v = __ldg(w + 1);
        x[0] *= u.x, x[1] *= u.y, x[2] *= u.z, x[3] *= u.w, x[4] *= v.x, x[5] *= v.y, x[6] *= v.z, x[7] *= v.w;
      }
      planes[((size_t)p * gridDim.x + marker) * eighths + at] =
          make_uint4(halves(x[0], x[1]), halves(x[2], x[3]), halves(x[4], x[5]), halves(x[6], x[7]));
    }
  }
}

extern "C" __global__ void __launch_bounds__(128)
    flag_classes(MARKER_ARGUMENTS, int bit_planes, int is_own, unsigned char* bits, float* counts) {
  const int marker = blockIdx.x, eighths = n_slots / 8, commonest = levels[4 * marker + 3];
  const unsigned char* row = marker < n_markers ? rows + (size_t)positions[marker] * pitch : nullptr;
  const int place = (marker & ~15) | (marker << 2 & 8) | (marker >> 1 & 6) | (marker & 1);
  int tally[3] = {};

  for (int at = threadIdx.x; at < eighths; at += blockDim.x) {
    const unsigned members = Eight(row, samples + 2 * at, top, commonest).members;
#pragma unroll
    for (int p = 0; p < 3; p++)
      if (p < bit_planes) {
        bits[4 * word_at(place, at >> 5, p, at >> 2 & 7, eighths >> 5, bit_planes, is_own) + (at & 3)] = members >> 8 * p;
        tally[p] += __popc(members >> 8 * p & 255);
      }
  }
#pragma unroll
  for (int p = 0; p < 3; p++) {
    tally[p] = warp_sum(tally[p]);
    if (p < bit_planes && threadIdx.x % 32 == 0) atomicAdd(counts + (marker / 64 * TALLIES + p) * 64 + marker % 64, (float)tally[p]);
  }
}
