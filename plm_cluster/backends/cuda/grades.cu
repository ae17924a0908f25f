// Packed calls to the planes of bytes whose products are the sums of grades in each two bit planes, a marker per warp.
//
// Planes are [one copy, two copies, missing][marker][slot]. A member of the class has its grade if the marker is a
// visitor, and 1 if it is owned. `sums` are each marker's sums of grades, over 0, 1 and 2 copies and its missing calls.
// Markers of the padding repeat the last one, as in bits.cu.

extern "C" __global__ void __launch_bounds__(THREADS)
    grade_planes(const unsigned char* rows, int pitch, const int* positions, int n_markers, const int* samples,
                 const unsigned char* grades, int n_slots, int n_planes, int is_own, unsigned* planes, int* sums) {
  const int marker = blockIdx.x * WARPS + threadIdx.x / WARP;
  const int lane = threadIdx.x % WARP;
  const int n_padded = gridDim.x * WARPS;
  const int n_words = n_slots / 4;
  const unsigned char* row = rows + (size_t)positions[min(marker, n_markers - 1)] * pitch;
  int totals[4] = {};  // for each code
  for (int word = lane; word < n_words; word += WARP) {
    unsigned bytes[4] = {};  // of the word's four slots, for each code
#pragma unroll
    for (int slot = 0; slot < 4; slot++) {
      const int sample = __ldg(samples + 4 * word + slot);
      const int grade = __ldg(grades + 4 * word + slot);
      const int call = sample < 0 ? 0 : call_in(__ldg(row + (sample >> 2)), sample);
#pragma unroll
      for (int code = 0; code < 4; code++) {
        if (call == code) {
          totals[code] += grade;
          bytes[code] |= (is_own ? 1 : grade) << 8 * slot;
        }
      }
    }
#pragma unroll
    for (int plane = 0; plane < 3; plane++) {
      if (plane < n_planes) planes[((size_t)plane * n_padded + marker) * n_words + word] = bytes[1 + plane];
    }
  }
#pragma unroll
  for (int code = 0; code < 4; code++) {
    const int total = warp_sum(totals[code]);
    if (lane == 0) sums[4 * marker + code] = total;
  }
}
