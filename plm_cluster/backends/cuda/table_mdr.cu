// MDR's balanced accuracy. It is a half, and a quarter of Σ |a cell's share of the cases - its share of the controls|.

__device__ __forceinline__ Verdict look(const Table& table, const Cuts& cuts) {
  const float share = table.cases.total * inverse(table.all.total);
  const float unit = 0.25f * inverse(share * table.controls.total);
  float excess = 4e-7f * table.cases.total;
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) {
    excess += fabsf(table.cases.n[cell / 3][cell % 3] - share * table.all.n[cell / 3][cell % 3]);
  }
  return {lacks_status(table), 0.500002f + excess * unit, cuts.df1};
}

__device__ __forceinline__ Verdict confirm(const Table& table, const Cuts& cuts) { return look(table, cuts); }
