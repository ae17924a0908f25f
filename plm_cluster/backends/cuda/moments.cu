// The count, the sum and the sum of squares of each marker's codes, straight from the packed rows. They are exact.
//
// Macro: BITS (2 or 16) per code.
// Rows: `chunks` pieces of 16 bytes each, a multiple of four, padded with zeros. All bits set is a missing call.

constexpr int PER_CHUNK = 128 / BITS;  // samples in 16 bytes

// out[3][n_markers] gets them, or has them added if it `is_begun`. Eight threads share a marker. `left_out` is a row
// with a missing call wherever a sample is not analysed.
extern "C" __global__ void moments(const uint4* rows, int n_markers, int chunks, const uint4* left_out, int is_begun,
                                   u64* out) {
  const i64 marker = thread_index() >> 3;
  const uint4* row = rows + min(marker, n_markers - 1ll) * chunks;
  unsigned absent = 0;
  u64 total = 0;
  u64 squares = 0;
#pragma unroll 4
  for (int chunk = threadIdx.x % 8; chunk < chunks; chunk += 8) {
    const uint4 codes = __ldcs(row + chunk);
    const uint4 mask = __ldg(left_out + chunk);
    const unsigned words[4] = {codes.x | mask.x, codes.y | mask.y, codes.z | mask.z, codes.w | mask.w};
#if BITS == 2
    unsigned ones = 0;
    unsigned twos = 0;
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
      // The low bits of two words share one, and so do their high bits, which halves the popcounts.
      const unsigned low = (words[word] & 0x55555555u) | (words[word + 1] << 1 & 0xaaaaaaaau);
      const unsigned high = (words[word] >> 1 & 0x55555555u) | (words[word + 1] & 0xaaaaaaaau);
      absent += __popc(low & high);
      ones += __popc(low & ~high);
      twos += __popc(high & ~low);
    }
    total += ones + 2 * twos;
    squares += ones + 4 * twos;
#else
    unsigned in_chunk = 0;
#pragma unroll
    for (int sample = 0; sample < PER_CHUNK; sample++) {
      unsigned code = words[sample >> 1] >> 16 * (sample & 1) & 0xffffu;
      if (code == 0xffffu) {
        absent++;
        code = 0;
      }
      in_chunk += code;
      squares += (u64)code * code;
    }
    total += in_chunk;
#endif
  }
  absent = warp_sum<8>(absent);
  total = warp_sum<8>(total);
  squares = warp_sum<8>(squares);
  if (marker < n_markers && threadIdx.x % 8 == 0) {
    const u64 found[3] = {(u64)chunks * PER_CHUNK - absent, total, squares};
    for (i64 moment = 0; moment < 3; moment++) {
      out[moment * n_markers + marker] = found[moment] + (is_begun ? out[moment * n_markers + marker] : 0);
    }
  }
}
