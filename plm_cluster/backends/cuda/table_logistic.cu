// The logistic test's bound. The statistic is the likelihood ratio of ab, in
//
//     log odds = those expected + b0 + b1 a + b2 b + beta ab.
//
// It is at most the deviance between any table that has the cases' sums of 1, a, b and ab, and any odds of the model
// that lacks ab.

__device__ __forceinline__ Verdict look(const Table& table, const Cuts& cuts) {
  const bool is_aliased = lacks_status(table) | leave_no_test(table.all.n, 1, cuts.bare_cells);
  return {is_aliased, most_deviance(table), cuts.df1};
}

// Newton's step in each cell's log odds, without ab and with it. Each term is first made orthogonal to those before it.
__device__ __forceinline__ void newton_steps(const float (&weight)[CELLS], const float (&residual)[CELLS],
                                             float (&without)[CELLS], float (&with)[CELLS]) {
  constexpr int TERMS = 4;
  float terms[TERMS][CELLS];
  float per_squares[TERMS];
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) {
    const float a = cell / 3 - 1;
    const float b = cell % 3 - 1;
    terms[0][cell] = 1;
    terms[1][cell] = a;
    terms[2][cell] = b;
    terms[3][cell] = a * b;
    with[cell] = 0;
  }
#pragma unroll
  for (int term = 0; term < TERMS; term++) {
#pragma unroll
    for (int before = 0; before < term; before++) {
      float shared = 0;
#pragma unroll
      for (int cell = 0; cell < CELLS; cell++) shared += weight[cell] * terms[before][cell] * terms[term][cell];
#pragma unroll
      for (int cell = 0; cell < CELLS; cell++) terms[term][cell] -= shared * per_squares[before] * terms[before][cell];
    }
    float squares = 0;
    float score = 0;
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      squares += weight[cell] * terms[term][cell] * terms[term][cell];
      score += residual[cell] * terms[term][cell];
    }
    per_squares[term] = inverse(squares);
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      without[cell] = with[cell];
      with[cell] += score * per_squares[term] * terms[term][cell];
    }
  }
}

// The step with ab, taken along the tangent, gives a table with the cases' sums. If it has a negative count, the cases
// themselves serve. The step without ab gives the next round's odds, and changes none by more than LONGEST_STEP.
__device__ __forceinline__ Verdict confirm(const Table& table, const Cuts& cuts) {
  constexpr float LONGEST_STEP = 2;
  constexpr int LAST_ROUND = 4;
  float odds[CELLS];
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) odds[cell] = expected_odds(table, cell / 3, cell % 3);
#pragma unroll 1
  for (int round = 0;; round++) {
    float controls[CELLS];  // that the odds fit
    float weight[CELLS];
    float residual[CELLS];
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      const float of_control = inverse(1 + odds[cell]);
      controls[cell] = table.all.n[cell / 3][cell % 3] * of_control;
      weight[cell] = controls[cell] * odds[cell] * of_control;
      residual[cell] = table.cases.n[cell / 3][cell % 3] - controls[cell] * odds[cell];
    }
    float without[CELLS];
    float with[CELLS];
    newton_steps(weight, residual, without, with);

    bool is_table = true;
    float longest = LONGEST_STEP;
    float bits = 0;
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      const float moved = weight[cell] * with[cell];
      is_table &= (controls[cell] * odds[cell] + moved >= 0) & (controls[cell] - moved >= 0);
      longest = fmaxf(longest, fabsf(without[cell]));
    }
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      const float moved = weight[cell] * with[cell];
      const float its_cases = is_table ? controls[cell] * odds[cell] + moved : table.cases.n[cell / 3][cell % 3];
      const float its_controls = is_table ? controls[cell] - moved : table.controls.n[cell / 3][cell % 3];
      add_deviance(bits, its_cases, its_controls, table.all.n[cell / 3][cell % 3], odds[cell]);
    }
    const float most = 1.002f * (2 * LN_2) * bits + 0.01f + 3e-6f * table.all.total;
    if (most < cuts.df1 || round == LAST_ROUND) return {false, most, cuts.df1};
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) odds[cell] *= __expf(without[cell] * LONGEST_STEP * inverse(longest));
  }
}
