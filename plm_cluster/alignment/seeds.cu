// The maximal matches that begin from `start` to `stop` of the queries and have their first sample in one page: a thread
// for each position. `index.py` defines the page, and `seeds.py` is the same for the CPU.
//
// `query` and `reference` hold a byte for each base, from `query_first` and `reference_first` on, with margins of a step
// on the left and of `reach` on the right. `n_found` counts every match, and `out` lists the first `capacity` of them.

constexpr int EDGE = 5;

extern "C" __global__ void find(const unsigned char* query, i64 query_first, i64 start, i64 stop, i64 end,
                                const unsigned char* reference, i64 reference_first, i64 first, int bits,
                                const unsigned* buckets, const unsigned* entries, int k, int step, int least, int reach,
                                unsigned long long* n_found, i64* out, i64 capacity) {
  const i64 seed = start + blockIdx.x * (i64)blockDim.x + threadIdx.x;
  if (seed >= end) return;
  query += seed - query_first;
  unsigned long long letters = 0;
  for (int i = 0; i < k; i++) {
    const int code = query[i];
    if (code >= EDGE) return;
    letters = letters << 2 | (code - 1);
  }
  const unsigned key = min((unsigned)(letters * 0x9E3779B97F4A7C15ull >> 32), 0xfffffffeu), spare = 32 - bits;
  for (unsigned slot = buckets[key >> spare], last = buckets[(key >> spare) + 1]; slot < last; slot++) {
    const unsigned entry = entries[slot];
    if ((entry ^ key) << bits) continue;
    const i64 sample = first + (i64)(entry >> spare) * step;
    const unsigned char* there = reference + (sample - reference_first);
    int left = 0, right = 0;
    while (left < step && query[-left - 1] == there[-left - 1]) left++;
    if (left == step || seed - left < start || seed - left >= stop) continue;
    while (right < reach && query[right] == there[right]) right++;
    if (left + right < least) continue;
    const i64 row = atomicAdd(n_found, 1ull);
    if (row >= capacity) return;
    out[3 * row] = seed - left, out[3 * row + 1] = sample - left, out[3 * row + 2] = left + right;
  }
}
