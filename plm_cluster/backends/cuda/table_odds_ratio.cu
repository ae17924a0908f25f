// The squared difference between the cases' and the controls' log odds ratios of two markers' alleles, over its
// variance. The cases, or the controls, get half a sample more in every cell if one of their cells is empty.

// What a genotype of so many copies makes of a value for each allele.
__device__ __forceinline__ float of_copies(int copies, float other, float effect) {
  return copies == 0 ? 2 * other : copies == 1 ? other + effect : 2 * effect;
}

__device__ __forceinline__ Verdict look(const Table& table, const Cuts& cuts) {
  float odds[2];  // the cases' odds ratio, and the reciprocal of the controls'
  float variance = 0;
#pragma unroll
  for (int is_controls = 0; is_controls < 2; is_controls++) {
    const float(&n)[3][3] = (is_controls ? table.controls : table.cases).n;
    float least = n[0][0];
#pragma unroll
    for (int cell = 1; cell < CELLS; cell++) least = fminf(least, n[cell / 3][cell % 3]);
    const float added = least > 0 ? 0 : 0.5f;

    float alleles[2][2];  // the count of each allele of one marker with each of the other
    float weight[2][2];   // the slope of the log odds ratio in that count
#pragma unroll
    for (int both = 0; both < 4; both++) {
      const int u = both / 2;
      const int v = both % 2;
      alleles[u][v] = 4 * n[2 * u][2 * v] + (2 * (n[2 * u][1] + n[1][2 * v]) + (n[1][1] + 9 * added));
      weight[u][v] = inverse(u == v ? alleles[u][v] : -alleles[u][v]);
    }
    odds[is_controls] = is_controls ? alleles[0][1] * alleles[1][0] * weight[0][0] * weight[1][1]
                                    : alleles[0][0] * alleles[1][1] * weight[0][1] * weight[1][0];
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      const int i = cell / 3;
      const int j = cell % 3;
      const float of_other = of_copies(j, weight[0][0], weight[0][1]);
      const float of_effect = of_copies(j, weight[1][0], weight[1][1]);
      const float slope = of_copies(i, of_other, of_effect);
      variance += (n[i][j] + added) * slope * slope;
    }
  }
  const float most = LN_2 * fabsf(__log2f(odds[0] * odds[1])) + 1e-5f;
  return {is_bare(table), 1.001f * most * most * inverse(variance), cuts.df1};
}

__device__ __forceinline__ Verdict confirm(const Table& table, const Cuts& cuts) { return look(table, cuts); }
