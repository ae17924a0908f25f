// Packed calls to the planes of bytes whose products are the sums of grades in each two bit planes, a marker per warp.
//
// Planes are [one copy, two copies, missing][marker][slot]. A member of the class has its grade if the marker is a visitor,
// and 1 if it is owned. `sums` are each marker's sums of grades, over 0, 1 and 2 copies and its missing calls.
// Markers of the padding repeat the last one, as in bits.cu.

extern "C" __global__ void __launch_bounds__(128)
    grade_planes(const unsigned char* rows, int pitch, const int* positions, int n_markers, const int* samples,
                 const unsigned char* grades, int n_slots, int n_planes, int is_own, unsigned* planes, int* sums) {
  const int marker = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  const int n_padded = gridDim.x * 4, n_words = n_slots / 4;
  const unsigned char* row = rows + (size_t)positions[min(marker, n_markers - 1)] * pitch;
  int sum[4] = {};
  for (int word = lane; word < n_words; word += 32) {
    unsigned bytes[4] = {};  // of four slots, for each code
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const int sample = __ldg(samples + 4 * word + e), grade = __ldg(grades + 4 * word + e);
      const int call = sample < 0 ? 0 : call_in(__ldg(row + (sample >> 2)), sample);
#pragma unroll
      for (int code = 0; code < 4; code++)
        if (call == code) sum[code] += grade, bytes[code] |= (is_own ? 1 : grade) << 8 * e;
    }
#pragma unroll
    for (int p = 0; p < 3; p++)
      if (p < n_planes) planes[((size_t)p * n_padded + marker) * n_words + word] = bytes[1 + p];
  }
#pragma unroll
  for (int code = 0; code < 4; code++) {
    sum[code] = warp_sum(sum[code]);
    if (lane == 0) sums[4 * marker + code] = sum[code];
  }
}
