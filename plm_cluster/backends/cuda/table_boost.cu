// BOOST's bound. Odds of a case that are a row's factor times a column's make a table with no interaction. Whatever the
// factors are, its deviance is at least that of the best such table, which is the statistic. If GRADED, the factors
// multiply the expected odds.

// A marker that lacks a genotype halves the degrees of freedom.
__device__ __forceinline__ float cut_of(const Table& table, const Cuts& cuts) {
  const bool has_rows = table.all.row[0] * table.all.row[1] * table.all.row[2] > 0;
  const bool has_columns = table.all.column[0] * table.all.column[1] * table.all.column[2] > 0;
  return has_columns ? (has_rows ? cuts.df4 : cuts.df2) : (has_rows ? cuts.df2 : cuts.df1);
}

#if GRADED
__device__ __forceinline__ Verdict look(const Table& table, const Cuts& cuts) {
  return {is_bare(table), most_deviance(table), cut_of(table, cuts)};
}
#else
// At least 8/9 of x² / y, unless x is 0. A float's bits are nearly its logarithm, and the doubling drops the sign.
__device__ __forceinline__ float rough_ratio(float x, float y) {
  return fabsf(__uint_as_float(2 * __float_as_uint(x) - __float_as_uint(y)));
}

// Let p be the row's own share of cases, and d = cases - p n the excess of a cell. Its deviance is then at most
// (0.03 + 2 / min(p, 1 - p)) d² / (n - 0.55 |d|). Taking p a little low keeps d from 0, where the ratio is far too
// high.
__device__ __forceinline__ Verdict look(const Table& table, const Cuts& cuts) {
  float most = 0;
  float share[3];
  float weight[3];
#pragma unroll
  for (int i = 0; i < 3; i++) {
    const float cases = at(table.row_cases, i);
    const float all = at(table.row_all, i);
    share[i] = 0.9999997f * cases * inverse(all + 1e-30f);
    const float has_both = __saturatef(cases * (all - cases));
    weight[i] = has_both * 1.1251f * (0.03f + 2 * inverse(fminf(share[i], 1 - share[i]) + 1e-30f));
    if (P == 2) most += 6e-6f * cases * weight[i];
  }
#pragma unroll
  for (int i = 0; i < 3; i++) {
    float excess[3];
#pragma unroll
    for (int j = 0; j < 3; j++) excess[j] = fmaf(-share[i], table.all.n[i][j], table.cases.n[i][j]);
    // With no call missing, a row's excesses add up to 0, but for the margin above. Only their sizes are used.
    if (P == 2) excess[0] = excess[1] + excess[2];
#pragma unroll
    for (int j = 0; j < 3; j++) {
      most += weight[i] * rough_ratio(excess[j], table.all.n[i][j] - 0.55f * fabsf(excess[j]));
    }
  }
  return {is_bare(table), most, cut_of(table, cuts)};
}
#endif

// The factors of the rows and of the columns.
struct Odds {
  float row[3];
  float column[3];

  __device__ static float ratio(float x, float y) { return (x + 1e-3f) * inverse(y + 1e-3f); }

  // Kirkwood's, unless there are expected odds to begin from.
  __device__ Odds(const Table& table) {
    const float against = ratio(table.controls.total, table.cases.total);
#pragma unroll
    for (int copies = 0; copies < 3; copies++) {
      if (GRADED) {
        row[copies] = column[copies] = 1;
      } else {
        row[copies] = ratio(table.cases.row[copies], table.controls.row[copies]) * against;
        column[copies] = ratio(table.cases.column[copies], table.controls.column[copies]);
      }
    }
  }

  __device__ float of_cell(const Table& table, int i, int j) const {
    return GRADED ? row[i] * column[j] * expected_odds(table, i, j) : row[i] * column[j];
  }

  // One step of proportional fitting, of the rows' factors or of the columns'.
  template <bool IS_ROWS>
  __device__ void improve(const Table& table) {
#pragma unroll
    for (int line = 0; line < 3; line++) {
      float cases = 0;  // that are fitted
      float controls = 0;
#pragma unroll
      for (int along = 0; along < 3; along++) {
        const int i = IS_ROWS ? line : along;
        const int j = IS_ROWS ? along : line;
        const float odds = of_cell(table, i, j);
        const float its_controls = table.all.n[i][j] * inverse(1 + odds);
        cases += its_controls * odds;
        controls += its_controls;
      }
      if (IS_ROWS) row[line] *= ratio(table.cases.row[line], cases) * ratio(controls, table.controls.row[line]);
      else column[line] *= ratio(table.cases.column[line], cases) * ratio(controls, table.controls.column[line]);
    }
  }
};

// Improve the factors for a few rounds, or until their deviance is below the cut.
__device__ __forceinline__ Verdict confirm(const Table& table, const Cuts& cuts) {
  constexpr int LAST_ROUND = 3 + GRADED;
  const float cut = cut_of(table, cuts);
  Odds fit(table);
#pragma unroll 1
  for (int round = 0;; round++) {
    float bits = 0;
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      const int i = cell / 3;
      const int j = cell % 3;
      add_deviance(bits, table.cases.n[i][j], table.controls.n[i][j], table.all.n[i][j], fit.of_cell(table, i, j));
    }
    const float most = (GRADED ? 1.002f : 1.00001f) * (2 * LN_2) * bits + 2e-6f * table.all.total;
    if (most < cut || round == LAST_ROUND) return {false, most, cut};
    fit.improve<true>(table);
    fit.improve<false>(table);
  }
}
