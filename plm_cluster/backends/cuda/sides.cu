// Expand packed rows to one side of a tile, a marker per block. backends/tiles.py defines the arrays.
//
// Macro: BITS (2 or 16) per code.
// Planes are in half precision. Bits lie as mma.m16n8k256 wants them: [16 markers][256 slots][bit plane][lane][4 words].
// For the own side those words are two B fragments, and for visitors one A fragment.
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

extern "C" __global__ void __launch_bounds__(128)
    expand(const unsigned char* rows, int pitch, const int* positions, int n_markers, const double* levels, int top,
           const int4* samples, int n_slots, const float4* weights, const int2* kinds, int n_planes, int bit_planes,
           int is_own, uint4* codes, uint4* planes, unsigned char* bits, float* counts) {
  const int marker = blockIdx.x, eighths = n_slots / 8;
  const bool is_real = marker < n_markers;
  const unsigned char* row = rows + (size_t)(is_real ? positions[marker] : 0) * pitch;
  const double* own = levels + 4 * marker;
  const float shift = own[1], unit = own[2], fill = (own[0] - own[1]) * own[2];
  const int commonest = own[3];
  // A fragment's rows are ordered so that a thread's four columns of results are four markers in a row.
  const int half = marker >> 1 & 1, quad = (marker >> 1 & 6) | (marker & 1);
  int tally[3] = {};

  for (int at = threadIdx.x; at < eighths; at += blockDim.x) {
    const int4 first = __ldg(samples + 2 * at), second = __ldg(samples + 2 * at + 1);
    const int sample[8] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
    unsigned code[8], members = 0;  // a byte per bit plane
    float value[8];
#pragma unroll
    for (int e = 0; e < 8; e++) {
      const int s = max(sample[e], 0);
#if BITS == 2
      const unsigned x = __ldg(row + (s >> 2)) >> 2 * (s & 3) & 3;
      const int call = x;
      code[e] = x == 3 ? MISSING : x;
#else
      const unsigned x = __ldg((const unsigned short*)row + s);
      const int call = (4 * x > top) + (4 * x >= 3 * top);
      code[e] = x;
#endif
      if (!is_real || sample[e] < 0) code[e] = NO_SAMPLE;
      value[e] = code[e] == MISSING ? fill : code[e] == NO_SAMPLE ? 0.f : (x - shift) * unit;
      const int plane = code[e] == MISSING ? 2 : call - commonest + (call < commonest ? 2 : -1);
      if (code[e] != NO_SAMPLE && plane >= 0) members |= 1u << 8 * plane + e;
    }
    codes[(size_t)marker * eighths + at] =
        make_uint4(code[0] | code[1] << 16, code[2] | code[3] << 16, code[4] | code[5] << 16, code[6] | code[7] << 16);

    const int word = at >> 2 & 7;
    const size_t fragment = ((size_t)(marker >> 4) * (eighths >> 5) + (at >> 5)) * bit_planes;
    const int within = 16 * (4 * quad + (word & 3)) + 4 * (is_own ? 2 * half + (word >> 2) : half + 2 * (word >> 2)) + (at & 3);
#pragma unroll
    for (int p = 0; p < 3; p++)
      if (p < bit_planes) {
        bits[(fragment + p) * 512 + within] = members >> 8 * p;
        tally[p] += __popc(members >> 8 * p & 255);
      }

    for (int p = 0; p < n_planes; p++) {
      const int2 kind = __ldg(kinds + p);
      float x[8];
#pragma unroll
      for (int e = 0; e < 8; e++)
        x[e] = kind.x == VALUE    ? value[e]
               : kind.x == SQUARE ? value[e] * value[e]
                                  : (members >> 8 * (kind.x - CLASS_1) + e & 1 ? 1.f : 0.f);
      if (kind.y >= 0) {
        const float4* w = weights + 2 * ((size_t)kind.y * eighths + at);
        const float4 u = __ldg(w), v = __ldg(w + 1);
        x[0] *= u.x, x[1] *= u.y, x[2] *= u.z, x[3] *= u.w, x[4] *= v.x, x[5] *= v.y, x[6] *= v.z, x[7] *= v.w;
      }
      planes[((size_t)p * gridDim.x + marker) * eighths + at] =
          make_uint4(halves(x[0], x[1]), halves(x[2], x[3]), halves(x[4], x[5]), halves(x[6], x[7]));
    }
  }
#pragma unroll
  for (int p = 0; p < 3; p++) {
    for (int other = 1; other < 32; other *= 2) tally[p] += __shfl_xor_sync(0xffffffffu, tally[p], other);
    if (p < bit_planes && threadIdx.x % 32 == 0) atomicAdd(counts + (marker / 64 * TALLIES + p) * 64 + marker % 64, (float)tally[p]);
  }
}
