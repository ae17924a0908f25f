// The difference between two markers' correlations in the cases and in the controls, over its standard error.

// Put in x a marker's dosages less their mean, times the number of samples, which makes them whole. Gives their
// squares, over that number. Its classes have n samples.
__device__ __forceinline__ float centre(const float (&n)[3], float (&x)[3]) {
  x[0] = -n[1] - 2 * n[2];
  x[1] = n[0] - n[2];
  x[2] = 2 * n[0] + n[1];
  return n[1] * (n[0] + n[2]) + 4 * n[0] * n[2];
}

__device__ __forceinline__ Verdict look(const Table& table, const Cuts& cuts) {
  float correlations[2];
  float variance = 0;
  bool is_constant = false;
#pragma unroll
  for (int is_controls = 0; is_controls < 2; is_controls++) {
    const Cells& cells = is_controls ? table.controls : table.cases;
    float a[3];
    float b[3];
    const float aa = centre(cells.row, a);
    const float bb = centre(cells.column, b);
    float ab = 0;
#pragma unroll
    for (int i = 0; i < 3; i++) ab += a[i] * (cells.n[i][0] * b[0] + cells.n[i][1] * b[1] + cells.n[i][2] * b[2]);
    correlations[is_controls] = ab * rsqrtf(aa * bb) * inverse(cells.total);
    variance += inverse(cells.total - 1);
    is_constant |= aa * bb == 0;
  }
  return {is_constant, (fabsf(correlations[0] - correlations[1]) + 1e-5f) * rsqrtf(variance), cuts.df1};
}

__device__ __forceinline__ Verdict confirm(const Table& table, const Cuts& cuts) { return look(table, cuts); }
