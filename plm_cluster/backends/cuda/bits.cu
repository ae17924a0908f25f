// Packed calls to bit planes (one copy, two copies, missing) for either side of a tile of tables, a marker per warp. It
// follows bit_layout.cu.
//
// A step is 256 slots, and every group of samples fills whole steps: each fold's cases, and then each fold's controls.
// Tallies are [marker][trait][cases, all][0, 1, 2 copies, missing]. Trait 0 is every fold, and 1 + f all but fold f.

extern "C" __global__ void __launch_bounds__(128)
    bit_planes(const unsigned char* rows, int pitch, const int* positions, int n_markers, const int* samples,
               const int* edges, int n_folds, int n_traits, int n_planes, int is_own, unsigned* bits, float* tallies) {
  const int marker = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32, n_steps = edges[2 * n_folds];
  const unsigned char* row = rows + (size_t)positions[min(marker, n_markers - 1)] * pitch;
  // A lane keeps one word of one plane in each step. The last eight count the calls with no copy.
  const int plane = lane / 8, word = lane % 8, code = (plane + 1) % 4;

  float* tally = tallies + (size_t)marker * n_traits * 8 + code;
  int whole[2] = {};
  for (int fold = 0; fold < n_folds; fold++) {
    int so_far = 0;
#pragma unroll
    for (int status = 0; status < 2; status++) {
      int count = 0;
      for (int step = edges[status * n_folds + fold]; step < edges[status * n_folds + fold + 1]; step++) {
        unsigned low = 0, high = 0, present = 0;
#pragma unroll
        for (int w = 0; w < 8; w++) {
          const int sample = __ldg(samples + 256 * step + 32 * w + lane), s = max(sample, 0);
          const unsigned call = __ldg(row + (s >> 2)) >> 2 * (s & 3);
          const unsigned x = __ballot_sync(ALL_LANES, call & 1), y = __ballot_sync(ALL_LANES, call & 2);
          const unsigned z = __ballot_sync(ALL_LANES, sample >= 0);
          if (w == word) low = x, high = y, present = z;
        }
        const unsigned members = (code & 1 ? low : ~low) & (code & 2 ? high : ~high) & present;
        if (plane < n_planes) bits[word_at(marker, step, plane, word, n_steps, n_planes, is_own)] = members;
        count += __popc(members);
      }
      count = warp_sum<8>(count);
      whole[status] += so_far += count;
      if (word == 0 && n_traits > 1) tally[8 * (1 + fold) + 4 * status] = so_far;
    }
  }
  for (int c = 0; word == 0 && c < 2 * n_traits; c++) tally[4 * c] = (c % 2 ? whole[1] : whole[0]) - (c > 1 ? tally[4 * c] : 0);
}
