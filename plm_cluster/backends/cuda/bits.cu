// Packed calls to bit planes (one copy, two copies, missing) for either side of a tile of tables, a marker per warp.
//
// The groups of samples are each fold's cases, and then each fold's controls. Each fills whole steps, from its `edges`.
// Tallies are [marker][trait][cases, all][0, 1, 2 copies, missing]. Trait 0 is every fold, and 1 + f all but fold f.

extern "C" __global__ void __launch_bounds__(THREADS)
    bit_planes(const unsigned char* rows, int pitch, const int* positions, int n_markers, const int* samples,
               const int* edges, int n_folds, int n_traits, int n_planes, int is_own, unsigned* bits, float* tallies) {
  const int marker = blockIdx.x * WARPS + threadIdx.x / WARP;
  const int lane = threadIdx.x % WARP;
  const int n_steps = edges[2 * n_folds];
  const unsigned char* row = rows + (size_t)positions[min(marker, n_markers - 1)] * pitch;
  // A lane keeps one word of one plane in each step. The last eight lanes count the calls with no copy.
  const int plane = lane / 8;
  const int lane_word = lane % 8;
  const int code = (plane + 1) % 4;

  float* tally = tallies + (size_t)marker * n_traits * 8 + code;
  int in_all_folds[2] = {};  // the cases with this code, and all the samples with it
  for (int fold = 0; fold < n_folds; fold++) {
    int in_fold = 0;  // first its cases, and then its controls too
#pragma unroll
    for (int status = 0; status < 2; status++) {
      const int group = status * n_folds + fold;
      int count = 0;
      for (int step = edges[group]; step < edges[group + 1]; step++) {
        // The low and the high bits of the calls in this lane's word, and which of its slots have a sample.
        unsigned low = 0;
        unsigned high = 0;
        unsigned present = 0;
#pragma unroll
        for (int word = 0; word < 8; word++) {
          const int sample = __ldg(samples + SLOT_STEP * step + WARP * word + lane);
          const int read = max(sample, 0);
          const int call = call_in(__ldg(row + (read >> 2)), read);
          const unsigned its_low = __ballot_sync(ALL_LANES, call & 1);
          const unsigned its_high = __ballot_sync(ALL_LANES, call & 2);
          const unsigned its_present = __ballot_sync(ALL_LANES, sample >= 0);
          if (word == lane_word) {
            low = its_low;
            high = its_high;
            present = its_present;
          }
        }
        const unsigned members = (code & 1 ? low : ~low) & (code & 2 ? high : ~high) & present;
        if (plane < n_planes) bits[word_at(marker, step, plane, lane_word, n_steps, n_planes, is_own)] = members;
        count += __popc(members);
      }
      in_fold += warp_sum<8>(count);
      in_all_folds[status] += in_fold;
      if (lane_word == 0 && n_traits > 1) tally[8 * (1 + fold) + 4 * status] = in_fold;
    }
  }

  // Trait 0 gets the totals. A fold's trait has that fold's own counts so far, and becomes the totals less those.
  for (int entry = 0; lane_word == 0 && entry < 2 * n_traits; entry++) {
    const int in_all = entry % 2 ? in_all_folds[1] : in_all_folds[0];
    tally[4 * entry] = in_all - (entry > 1 ? tally[4 * entry] : 0);
  }
}
