// BOOST's statistic in float64, for the hits of tables.cu, a thread for each.
//
// The table whose odds are a row's factor times a column's is fitted to the cases of each row and column in turn.
// Nearly every table settles within a few rounds. One that does not, as in high LD or with no finite fit, is left to
// the host. If the hits have sums of grades, those factors multiply the odds of each cell's mean chance, which is
// least + step * grade.

constexpr int MOST_ROUNDS = 40;

// Scale the odds of each row or of each column. Gives how far their fitted cases were from their cases, in all.
template <bool IS_ROWS>
__device__ __forceinline__ double improve(const double (&cases)[CELLS], const double (&all)[CELLS],
                                          double (&odds)[CELLS]) {
  const auto cell_at = [](int line, int along) { return IS_ROWS ? 3 * line + along : 3 * along + line; };
  double distance = 0;
#pragma unroll
  for (int line = 0; line < 3; line++) {
    double n_cases = 0;
    double n_all = 0;
    double fitted_cases = 0;
    double fitted_controls = 0;
#pragma unroll
    for (int along = 0; along < 3; along++) {
      const int cell = cell_at(line, along);
      const double controls = all[cell] / (1 + odds[cell]);
      n_cases += cases[cell];
      n_all += all[cell];
      fitted_cases += controls * odds[cell];
      fitted_controls += controls;
    }
    if (n_all == 0) continue;
    const double factor = n_cases * fitted_controls / (fitted_cases * (n_all - n_cases));
#pragma unroll
    for (int along = 0; along < 3; along++) odds[cell_at(line, along)] *= factor;
    distance += fabs(n_cases - fitted_cases);
  }
  return distance;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    fit_boost(const u64* n_hits, int capacity, int* hits, int hit_words, double least, double step) {
  const int place = blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= capacity || place >= *n_hits) return;
  int* hit = hits + hit_words * place;
  const int* in_cases = hit + HIT_CASES;
  const int* in_controls = hit + HIT_CONTROLS;

  // A genotype that is all of one status would be fitted exactly in the limit, so it is taken out first.
  const auto has_both = [&](int first, int stride) {
    return (in_cases[first] | in_cases[first + stride] | in_cases[first + 2 * stride]) &&
           (in_controls[first] | in_controls[first + stride] | in_controls[first + 2 * stride]);
  };
  double cases[CELLS];
  double all[CELLS];
  double odds[CELLS];
  double total = 0;
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) {
    const bool is_open = has_both(cell / 3 * 3, 1) && has_both(cell % 3, 3);  // its row and its column
    cases[cell] = is_open ? in_cases[cell] : 0;
    all[cell] = is_open ? in_cases[cell] + in_controls[cell] : 0;
    const bool has_grades = hit_words > HIT_GRADES && all[cell] > 0;
    const double chance = has_grades ? least + step * hit[HIT_GRADES + cell] / all[cell] : 0.5;
    odds[cell] = chance / (1 - chance);
    total += all[cell];
  }

  for (int round = 0; round < MOST_ROUNDS; round++) {
    const double by_rows = improve<true>(cases, all, odds);
    const double by_columns = improve<false>(cases, all, odds);
    const bool has_settled = by_rows + by_columns < 1e-9 + 1e-14 * total;
    if (!has_settled) continue;
    double deviance = 0;
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      const double controls = all[cell] - cases[cell];
      const double fitted_controls = all[cell] / (1 + odds[cell]);
      if (cases[cell] > 0) deviance += 2 * cases[cell] * log(cases[cell] / (fitted_controls * odds[cell]));
      if (controls > 0) deviance += 2 * controls * log(controls / fitted_controls);
    }
    *(double*)(hit + HIT_STATISTIC) = deviance < 0 ? 0 : deviance;
    return;
  }
}
