// The statistics of a table of cases and controls, which follow tables.cu. stats/tables.py has them in float64.
//
// Macro: BOOST, LOGISTIC, MDR, ODDS_RATIO or CORRELATION.
// Precision: float32, with the margins that methods/pairs/on_tables.py gives.

// One less than the genotypes that occur.
__device__ __forceinline__ float free_classes(const float (&n)[3]) {
  return __saturatef(n[0]) + __saturatef(n[1]) + __saturatef(n[2]) - 1;
}

// Only missing calls can take away a whole status, or all of a marker's variation.
__device__ __forceinline__ bool lacks_status(const Table& t) { return P == 3 && t.cases.total * t.controls.total == 0; }
__device__ __forceinline__ bool is_bare(const Table& t) {
  return lacks_status(t) | (P == 3 && free_classes(t.all.row) * free_classes(t.all.column) == 0);
}

// The odds of a case that the samples' chances give a cell. Those of an empty cell are 1.
__device__ __forceinline__ float expected_odds(const Table& t, int i, int j) {
  return (t.expected[i][j] + 1e-20f) * inverse(t.all.n[i][j] - t.expected[i][j] + 1e-20f);
}

// At least the deviance of the cases from those expected, and so the likelihood ratio of any terms of the two markers.
// With m cases and c controls expected, and d cases too many, a cell's is at most d² / m' + d² / c'. Of m and c, the one
// that was not reached is lessened by |d| / 2 to give m' or c', and the other stays.
__device__ __forceinline__ float most_deviance(const Table& t) {
  float most = 1e-3f;
#pragma unroll
  for (int c = 0; c < 9; c++) {
    const float n = t.all.n[c / 3][c % 3], expected = t.expected[c / 3][c % 3], d = t.cases.n[c / 3][c % 3] - expected;
    const float cases = expected + 0.5f * fminf(d, 0), both = n - 0.5f * fabsf(d);
    most += d * d * both * inverse(cases * (both - cases) + 1e-30f);
  }
  return 1.005f * most;
}

// Add the deviance of some cases and controls from a cell's odds, over 2 ln 2.
__device__ __forceinline__ void add_deviance(float& bits, float cases, float controls, float n, float odds) {
  const float share = inverse(n);
  if (cases > 0) bits += cases * __log2f(cases * share * (1 + inverse(odds)));
  if (controls > 0) bits += controls * __log2f(controls * share * (1 + odds));
}

#ifdef BOOST
// Odds of a case that are a row's factor times a column's make a table with no interaction. Whatever the factors are,
// its deviance is at least that of the best such table, which is the statistic. If GRADED, they multiply the expected odds.

__device__ __forceinline__ float cut_of(const Table& t, const Cuts& cuts) {
  const bool has_row = t.all.row[0] * t.all.row[1] * t.all.row[2] > 0;
  const bool has_column = t.all.column[0] * t.all.column[1] * t.all.column[2] > 0;
  return has_column ? (has_row ? cuts.df4 : cuts.df2) : (has_row ? cuts.df2 : cuts.df1);
}

#if GRADED
__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts) { return {is_bare(t), most_deviance(t), cut_of(t, cuts)}; }
#else
// At least 8/9 of x² / y, unless x is 0. A float's bits are nearly its logarithm, and the doubling drops the sign.
__device__ __forceinline__ float rough_ratio(float x, float y) {
  return fabsf(__uint_as_float(2 * __float_as_uint(x) - __float_as_uint(y)));
}

// Let p be the row's own share of cases, and d = cases - p n. A cell's deviance is then at most
// (0.03 + 2 / min(p, 1 - p)) d² / (n - 0.55 |d|). Taking p a little low keeps d from 0, where the ratio is far too high.
__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts) {
  float most = 0, p[3], weight[3];
#pragma unroll
  for (int i = 0; i < 3; i++) {
    const float cases = at(t.row_cases, i), all = at(t.row_all, i);
    p[i] = 0.9999997f * cases * inverse(all + 1e-30f);
    weight[i] = __saturatef(cases * (all - cases)) * 1.1251f * (0.03f + 2 * inverse(fminf(p[i], 1 - p[i]) + 1e-30f));
    if (P == 2) most += 6e-6f * cases * weight[i];
  }
#pragma unroll
  for (int i = 0; i < 3; i++) {
    float d[3];
#pragma unroll
    for (int j = 0; j < 3; j++) d[j] = fmaf(-p[i], t.all.n[i][j], t.cases.n[i][j]);
    if (P == 2) d[0] = d[1] + d[2];  // with no call missing, a row's d add up to 0, but for the margin above
#pragma unroll
    for (int j = 0; j < 3; j++) most += weight[i] * rough_ratio(d[j], t.all.n[i][j] - 0.55f * fabsf(d[j]));
  }
  return {is_bare(t), most, cut_of(t, cuts)};
}
#endif

struct Odds {
  float row[3], column[3];

  __device__ static float ratio(float x, float y) { return (x + 1e-3f) * inverse(y + 1e-3f); }

  // Kirkwood's, unless there are expected odds to begin from.
  __device__ Odds(const Table& t) {
    const float against = ratio(t.controls.total, t.cases.total);
#pragma unroll
    for (int x = 0; x < 3; x++)
      if (GRADED) row[x] = column[x] = 1;
      else row[x] = ratio(t.cases.row[x], t.controls.row[x]) * against, column[x] = ratio(t.cases.column[x], t.controls.column[x]);
  }

  __device__ float of_cell(const Table& t, int i, int j) const {
    return GRADED ? row[i] * column[j] * expected_odds(t, i, j) : row[i] * column[j];
  }

  // One step of proportional fitting.
  template <bool IS_ROWS>
  __device__ void improve(const Table& t) {
#pragma unroll
    for (int x = 0; x < 3; x++) {
      float cases = 0, controls = 0;
#pragma unroll
      for (int y = 0; y < 3; y++) {
        const int i = IS_ROWS ? x : y, j = IS_ROWS ? y : x;
        const float odds = of_cell(t, i, j), share = t.all.n[i][j] * inverse(1 + odds);
        cases += share * odds, controls += share;
      }
      if (IS_ROWS) row[x] *= ratio(t.cases.row[x], cases) * ratio(controls, t.controls.row[x]);
      else column[x] *= ratio(t.cases.column[x], cases) * ratio(controls, t.controls.column[x]);
    }
  }
};

__device__ __forceinline__ Verdict confirm(const Table& t, const Cuts& cuts) {
  const float cut = cut_of(t, cuts);
  Odds fit(t);
#pragma unroll 1
  for (int round = 0;; round++) {
    float bits = 0;
#pragma unroll
    for (int c = 0; c < 9; c++) {
      const int i = c / 3, j = c % 3;
      add_deviance(bits, t.cases.n[i][j], t.controls.n[i][j], t.all.n[i][j], fit.of_cell(t, i, j));
    }
    const float most = (GRADED ? 1.002f : 1.00001f) * 1.38629436f * bits + 2e-6f * t.all.total;
    if (most < cut || round == 3 + GRADED) return {false, most, cut};
    fit.improve<true>(t), fit.improve<false>(t);
  }
}
#elif defined(LOGISTIC)
// The statistic is the likelihood ratio of ab, in log odds = those expected + b0 + b1 a + b2 b + beta ab. It is at most the
// deviance between any table that has the cases' sums of 1, a, b and ab, and any odds of the model that lack ab.

__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts) {
  return {bool(lacks_status(t) | leave_no_test(t.all.n, 1, cuts.bare_cells)), most_deviance(t), cuts.df1};
}

// Newton's step in each cell's log odds, without ab and with it. Each term is first made orthogonal to those before it.
__device__ __forceinline__ void newton_steps(const float (&weight)[9], const float (&residual)[9], float (&without)[9],
                                             float (&with)[9]) {
  float terms[4][9], per_squares[4];
#pragma unroll
  for (int c = 0; c < 9; c++) {
    const float a = c / 3 - 1, b = c % 3 - 1;
    terms[0][c] = 1, terms[1][c] = a, terms[2][c] = b, terms[3][c] = a * b;
    with[c] = 0;
  }
#pragma unroll
  for (int k = 0; k < 4; k++) {
#pragma unroll
    for (int before = 0; before < k; before++) {
      float shared = 0;
#pragma unroll
      for (int c = 0; c < 9; c++) shared += weight[c] * terms[before][c] * terms[k][c];
#pragma unroll
      for (int c = 0; c < 9; c++) terms[k][c] -= shared * per_squares[before] * terms[before][c];
    }
    float squares = 0, score = 0;
#pragma unroll
    for (int c = 0; c < 9; c++) squares += weight[c] * terms[k][c] * terms[k][c], score += residual[c] * terms[k][c];
    per_squares[k] = inverse(squares);
#pragma unroll
    for (int c = 0; c < 9; c++) {
      without[c] = with[c];
      with[c] += score * per_squares[k] * terms[k][c];
    }
  }
}

// The step with ab, taken along the tangent, gives a table with the cases' sums. If it has a negative count, the cases
// themselves serve. The step without ab gives the next round's odds, and changes none by more than LONGEST_STEP.
__device__ __forceinline__ Verdict confirm(const Table& t, const Cuts& cuts) {
  constexpr float LONGEST_STEP = 2;
  float odds[9];
#pragma unroll
  for (int c = 0; c < 9; c++) odds[c] = expected_odds(t, c / 3, c % 3);
#pragma unroll 1
  for (int round = 0;; round++) {
    float controls[9], weight[9], residual[9], without[9], with[9];
#pragma unroll
    for (int c = 0; c < 9; c++) {
      const float of_control = inverse(1 + odds[c]);
      controls[c] = t.all.n[c / 3][c % 3] * of_control;
      weight[c] = controls[c] * odds[c] * of_control;
      residual[c] = t.cases.n[c / 3][c % 3] - controls[c] * odds[c];
    }
    newton_steps(weight, residual, without, with);

    bool is_table = true;
    float longest = LONGEST_STEP, bits = 0;
#pragma unroll
    for (int c = 0; c < 9; c++) {
      const float moved = weight[c] * with[c];
      is_table &= (controls[c] * odds[c] + moved >= 0) & (controls[c] - moved >= 0);
      longest = fmaxf(longest, fabsf(without[c]));
    }
#pragma unroll
    for (int c = 0; c < 9; c++) {
      const float moved = weight[c] * with[c];
      const float its_cases = is_table ? controls[c] * odds[c] + moved : t.cases.n[c / 3][c % 3];
      const float its_controls = is_table ? controls[c] - moved : t.controls.n[c / 3][c % 3];
      add_deviance(bits, its_cases, its_controls, t.all.n[c / 3][c % 3], odds[c]);
    }
    const float most = 1.002f * 1.38629436f * bits + 0.01f + 3e-6f * t.all.total;
    if (most < cuts.df1 || round == 4) return {false, most, cuts.df1};
#pragma unroll
    for (int c = 0; c < 9; c++) odds[c] *= __expf(without[c] * LONGEST_STEP * inverse(longest));
  }
}
#else
__device__ __forceinline__ Verdict confirm(const Table& t, const Cuts& cuts) { return look(t, cuts); }
#endif

#ifdef MDR
// The accuracy is a half, and a quarter of Σ |a cell's share of the cases - its share of the controls|.
__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts) {
  const float p = t.cases.total * inverse(t.all.total), unit = 0.25f * inverse(p * t.controls.total);
  float excess = 4e-7f * t.cases.total;
#pragma unroll
  for (int c = 0; c < 9; c++) excess += fabsf(t.cases.n[c / 3][c % 3] - p * t.all.n[c / 3][c % 3]);
  return {lacks_status(t), 0.500002f + excess * unit, cuts.df1};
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
    const float(&n)[3][3] = (s ? t.controls : t.cases).n;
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
  return {is_bare(t), 1.001f * most * most * inverse(variance), cuts.df1};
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
    const Cells& own = s ? t.controls : t.cases;
    float x[3], y[3], product = 0;
    const float xx = centre(own.row, x), yy = centre(own.column, y);
#pragma unroll
    for (int i = 0; i < 3; i++) product += x[i] * (own.n[i][0] * y[0] + own.n[i][1] * y[1] + own.n[i][2] * y[2]);
    r[s] = product * rsqrtf(xx * yy) * inverse(own.total), variance += inverse(own.total - 1);
    is_constant |= xx * yy == 0;
  }
  return {is_constant, (fabsf(r[0] - r[1]) + 1e-5f) * rsqrtf(variance), cuts.df1};
}
#endif
