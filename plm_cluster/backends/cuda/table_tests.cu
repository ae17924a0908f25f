// What the statistics of a table of cases and controls share. Each test's `look` and `confirm` are in a file of its
// own, and stats/tables.py has the statistics in float64.
//
// Precision: float32, with the margins that methods/pairs/on_tables.py gives.

[[maybe_unused]] constexpr float LN_2 = 0.693147181f;

// One less than the genotypes that occur.
__device__ __forceinline__ float free_classes(const float (&n)[3]) {
  return __saturatef(n[0]) + __saturatef(n[1]) + __saturatef(n[2]) - 1;
}

// Only missing calls can take away a whole status, or all of a marker's variation.
__device__ __forceinline__ bool lacks_status(const Table& table) {
  return P == 3 && table.cases.total * table.controls.total == 0;
}

__device__ __forceinline__ bool is_bare(const Table& table) {
  return lacks_status(table) | (P == 3 && free_classes(table.all.row) * free_classes(table.all.column) == 0);
}

// The odds of a case that the samples' chances give a cell. Those of an empty cell are 1.
__device__ __forceinline__ float expected_odds(const Table& table, int i, int j) {
  return (table.expected[i][j] + 1e-20f) * inverse(table.all.n[i][j] - table.expected[i][j] + 1e-20f);
}

// At least the deviance of the cases from those expected, and so the likelihood ratio of any terms of the two markers.
// With m cases and c controls expected, and d cases too many, a cell's is at most d² / m' + d² / c'. Of m and c, the
// one that was not reached is lessened by |d| / 2 to give m' or c', and the other stays.
__device__ __forceinline__ float most_deviance(const Table& table) {
  float most = 1e-3f;
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) {
    const float n = table.all.n[cell / 3][cell % 3];
    const float expected = table.expected[cell / 3][cell % 3];
    const float excess = table.cases.n[cell / 3][cell % 3] - expected;  // d
    const float cases = expected + 0.5f * fminf(excess, 0);             // m'
    const float both = n - 0.5f * fabsf(excess);                        // m' + c'
    most += excess * excess * both * inverse(cases * (both - cases) + 1e-30f);
  }
  return 1.005f * most;
}

// Add the deviance of a cell's cases and controls from its odds, over 2 ln 2. It has n samples.
__device__ __forceinline__ void add_deviance(float& bits, float cases, float controls, float n, float odds) {
  const float share = inverse(n);
  if (cases > 0) bits += cases * __log2f(cases * share * (1 + inverse(odds)));
  if (controls > 0) bits += controls * __log2f(controls * share * (1 + odds));
}
