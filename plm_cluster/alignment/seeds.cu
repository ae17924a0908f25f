// The maximal matches that begin from `start` to `stop` of the queries and have their first sample in one page: a
// thread for each position. `index.py` defines the page, and `seeds.py` is the same for the CPU.
//
// `query` and `reference` hold a byte for each base, from `query_first` and `reference_first` on, with margins of a
// step on the left and of `reach` on the right. `n_found` counts the matches, or exceeds `capacity` if they do not
// fit in `out`. That has each one's start in the queries, its start in the reference, and its length, which is followed
// for at most `reach` from the sample's start.

constexpr int EDGE = 5;  // the codes of the four letters are below it

// The hash of `index.py`.
__device__ __forceinline__ unsigned key_of(u64 letters) {
  return min((unsigned)(letters * 0x9E3779B97F4A7C15ull >> 32), 0xfffffffeu);
}

extern "C" __global__ void find(const unsigned char* query, i64 query_first, i64 start, i64 stop, i64 end,
                                const unsigned char* reference, i64 reference_first, i64 first, int bits,
                                const unsigned* buckets, const unsigned* entries, int k, int step, int least, int reach,
                                u64* n_found, i64* out, i64 capacity) {
  const i64 seed = start + blockIdx.x * (i64)blockDim.x + threadIdx.x;
  if (seed >= end) return;
  query += seed - query_first;
  u64 letters = 0;
  for (int i = 0; i < k; i++) {
    const int code = query[i];
    if (code >= EDGE) return;
    letters = letters << 2 | (code - 1);
  }

  // A key's first `bits` pick its bucket. An entry has the key's other bits, below the number of its sample.
  const unsigned key = key_of(letters);
  const unsigned other_bits = 32 - bits;
  const unsigned first_slot = buckets[key >> other_bits];
  const unsigned end_slot = buckets[(key >> other_bits) + 1];
  for (unsigned slot = first_slot; slot < end_slot; slot++) {
    const unsigned entry = entries[slot];
    if ((entry ^ key) << bits) continue;
    const i64 sample = first + (i64)(entry >> other_bits) * step;
    const unsigned char* there = reference + (sample - reference_first);
    int left = 0;
    int right = 0;
    while (left < step && query[-left - 1] == there[-left - 1]) left++;
    // A match that goes on for a step to the left has an earlier sample.
    if (left == step || seed - left < start || seed - left >= stop) continue;
    while (right < reach && query[right] == there[right]) right++;
    if (left + right < least) continue;
    const i64 row = atomicAdd(n_found, 1ull);
    if (row >= capacity) return;
    out[3 * row] = seed - left;
    out[3 * row + 1] = sample - left;
    out[3 * row + 2] = left + right;
  }
}
