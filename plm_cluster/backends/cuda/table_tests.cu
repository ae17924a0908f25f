// The statistics of a table of cases and controls, which follow tables.cu. stats/tables.py has them in float64.
//
// Macro: BOOST, MDR, ODDS_RATIO or CORRELATION.
// Precision: float32, with the margins that docs/methods.md derives. A value that is not a number passes.

// One less than the genotypes that occur.
__device__ __forceinline__ float free_classes(const float (&margin)[2][3]) {
  return __saturatef(margin[0][0] + margin[1][0]) + __saturatef(margin[0][1] + margin[1][1]) +
         __saturatef(margin[0][2] + margin[1][2]) - 1;
}

// Only missing calls can take away a whole class, or all of a marker's variation.
__device__ __forceinline__ bool lacks_class(const Table& t) { return P == 3 && t.total[0] * t.total[1] == 0; }
__device__ __forceinline__ bool is_bare(const Table& t) {
  return lacks_class(t) | (P == 3 && free_classes(t.row) * free_classes(t.column) == 0);
}

#ifdef BOOST
// Odds of a case that are a row's factor times a column's make a table with no interaction. Whatever the factors are,
// its deviance is at least that of the best such table, which is the statistic. They begin as Kirkwood's.
struct Odds {
  float row[3], column[3];

  __device__ static float ratio(float x, float y) { return (x + 1e-3f) * inverse(y + 1e-3f); }

  __device__ Odds(const Table& t) {
    const float against = ratio(t.total[1], t.total[0]);
#pragma unroll
    for (int x = 0; x < 3; x++)
      row[x] = ratio(t.row[0][x], t.row[1][x]) * against, column[x] = ratio(t.column[0][x], t.column[1][x]);
  }

  // One step of proportional fitting.
  template <bool IS_ROWS>
  __device__ void improve(const Table& t) {
    const float(&seen)[2][3] = IS_ROWS ? t.row : t.column;
#pragma unroll
    for (int x = 0; x < 3; x++) {
      float cases = 0, controls = 0;
#pragma unroll
      for (int y = 0; y < 3; y++) {
        const int i = IS_ROWS ? x : y, j = IS_ROWS ? y : x;
        const float odds = row[i] * column[j], share = (t.n[0][i][j] + t.n[1][i][j]) * inverse(1 + odds);
        cases += share * odds, controls += share;
      }
      (IS_ROWS ? row : column)[x] *= ratio(seen[0][x], cases) * ratio(controls, seen[1][x]);
    }
  }
};

__device__ __forceinline__ float cut_of(const Table& t, const Cuts& cuts) {
  const bool has_row = free_classes(t.row) > 1;
  return free_classes(t.column) > 1 ? (has_row ? cuts.df4 : cuts.df2) : (has_row ? cuts.df2 : cuts.df1);
}

// A deviance is at most twice Pearson's chi-square, which needs no logarithm.
__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts) {
  const Odds fit(t);
  float pearson = 0.01f;
#pragma unroll
  for (int c = 0; c < 9; c++) {
    const float cases = t.n[0][c / 3][c % 3], controls = t.n[1][c / 3][c % 3], odds = fit.row[c / 3] * fit.column[c % 3];
    const float excess = cases - odds * controls;
    pearson += excess * inverse((cases + controls) * odds + 1e-30f) * excess;
  }
  return {is_bare(t), !(2.002f * pearson < cut_of(t, cuts))};
}

__device__ __forceinline__ bool confirm(const Table& t, const Cuts& cuts) {
  const float least = cut_of(t, cuts) * (1 - 1e-5f) - 2e-6f * (t.total[0] + t.total[1]);
  Odds fit(t);
#pragma unroll 1
  for (int round = 0;; round++) {
    float bits = 0;
#pragma unroll
    for (int c = 0; c < 9; c++) {
      const float cases = t.n[0][c / 3][c % 3], controls = t.n[1][c / 3][c % 3], odds = fit.row[c / 3] * fit.column[c % 3];
      const float share = inverse(cases + controls);
      if (cases > 0) bits += cases * __log2f(cases * share * (1 + inverse(odds)));
      if (controls > 0) bits += controls * __log2f(controls * share * (1 + odds));
    }
    if (1.38629436f * bits < least) return false;
    if (round == 3) return true;
    fit.improve<true>(t), fit.improve<false>(t);
  }
}
#else
__device__ __forceinline__ bool confirm(const Table&, const Cuts&) { return true; }
#endif

#ifdef MDR
__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts) {
  const float ratio = t.total[0] * inverse(t.total[1]);
  float excess = 0;  // four times the accuracy over a half, in cases
#pragma unroll
  for (int c = 0; c < 9; c++) excess += fabsf(t.n[0][c / 3][c % 3] - ratio * t.n[1][c / 3][c % 3]);
  return {lacks_class(t), !(excess < (4 * cuts.df1 - 2.00001f) * t.total[0])};
}
#endif

#ifdef ODDS_RATIO
// What a genotype of so many copies makes of a value for each allele.
__device__ __forceinline__ float of_copies(int copies, float other, float effect) {
  return copies == 0 ? 2 * other : copies == 1 ? other + effect : 2 * effect;
}

__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts) {
  float odds[2], variance = 0;
#pragma unroll
  for (int s = 0; s < 2; s++) {
    const float(&n)[3][3] = t.n[s];
    float least = n[0][0], alleles[2][2], weight[2][2];
#pragma unroll
    for (int c = 1; c < 9; c++) least = fminf(least, n[c / 3][c % 3]);
    const float added = least > 0 ? 0 : 0.5f;
#pragma unroll
    for (int c = 0; c < 4; c++) {
      const int u = c / 2, v = c % 2;
      alleles[u][v] = 4 * n[2 * u][2 * v] + (2 * (n[2 * u][1] + n[1][2 * v]) + (n[1][1] + 9 * added));
      weight[u][v] = inverse(u == v ? alleles[u][v] : -alleles[u][v]);
    }
    odds[s] = s ? alleles[0][1] * alleles[1][0] * weight[0][0] * weight[1][1]
                : alleles[0][0] * alleles[1][1] * weight[0][1] * weight[1][0];
#pragma unroll
    for (int c = 0; c < 9; c++) {
      const float slope = of_copies(c / 3, of_copies(c % 3, weight[0][0], weight[0][1]), of_copies(c % 3, weight[1][0], weight[1][1]));
      variance += (n[c / 3][c % 3] + added) * slope * slope;
    }
  }
  const float most = 0.693147181f * fabsf(__log2f(odds[0] * odds[1])) + 1e-5f;
  return {is_bare(t), !(1.001f * most * most < cuts.df1 * variance)};
}
#endif

#ifdef CORRELATION
// A marker's dosages less their mean, times the number of samples, which makes them whole; and their squares, over that number.
__device__ __forceinline__ float centre(const float (&n)[3], float (&x)[3]) {
  x[0] = -n[1] - 2 * n[2], x[1] = n[0] - n[2], x[2] = 2 * n[0] + n[1];
  return n[1] * (n[0] + n[2]) + 4 * n[0] * n[2];
}

__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts) {
  float r[2], variance = 0;
  bool is_constant = false;
#pragma unroll
  for (int s = 0; s < 2; s++) {
    float x[3], y[3], product = 0;
    const float xx = centre(t.row[s], x), yy = centre(t.column[s], y);
#pragma unroll
    for (int i = 0; i < 3; i++) product += x[i] * (t.n[s][i][0] * y[0] + t.n[s][i][1] * y[1] + t.n[s][i][2] * y[2]);
    r[s] = product * rsqrtf(xx * yy) * inverse(t.total[s]), variance += inverse(t.total[s] - 1);
    is_constant |= xx * yy == 0;
  }
  return {is_constant, !(fabsf(r[0] - r[1]) + 1e-5f < cuts.df1 * root(variance))};
}
#endif
