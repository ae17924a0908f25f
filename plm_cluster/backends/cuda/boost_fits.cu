// BOOST's statistic in float64, for the hits of tables.cu, a thread for each.
//
// The table whose odds are a row's factor times a column's is fitted to the cases of each row and column in turn. Nearly
// every table settles within a few rounds. One that does not, as in high LD or with no finite fit, is left to the host.
// If the hits have sums of grades, those factors multiply the odds of each cell's mean chance, least + step * grade.

constexpr int STATISTIC = 22, GRADES = 24;  // where they begin among a hit's words
constexpr int MOST_ROUNDS = 40;

// Scale the odds of each row or of each column. Gives how far their fitted cases were from their cases, in all.
template <bool IS_ROWS>
__device__ __forceinline__ double improve(const double (&cases)[9], const double (&all)[9], double (&odds)[9]) {
  double distance = 0;
#pragma unroll
  for (int x = 0; x < 3; x++) {
    double n_cases = 0, n_all = 0, fitted_cases = 0, fitted_controls = 0;
#pragma unroll
    for (int y = 0; y < 3; y++) {
      const int c = IS_ROWS ? 3 * x + y : 3 * y + x;
      const double controls = all[c] / (1 + odds[c]);
      n_cases += cases[c];
      n_all += all[c];
      fitted_cases += controls * odds[c];
      fitted_controls += controls;
    }
    if (n_all == 0) continue;
    const double factor = n_cases * fitted_controls / (fitted_cases * (n_all - n_cases));
#pragma unroll
    for (int y = 0; y < 3; y++) odds[IS_ROWS ? 3 * x + y : 3 * y + x] *= factor;
    distance += fabs(n_cases - fitted_cases);
  }
  return distance;
}

extern "C" __global__ void __launch_bounds__(128)
    fit_boost(const unsigned long long* n_hits, int capacity, int* hits, int hit_words, double least, double step) {
  const int place = blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= capacity || place >= *n_hits) return;
  int* hit = hits + hit_words * place;
  const int *in_cases = hit + 3, *in_controls = hit + 12;

  // A genotype that is all of one status would be fitted exactly in the limit, so it is taken out first.
  double cases[9], all[9], odds[9], total = 0;
  const auto has_both = [&](int c, int stride) {
    return (in_cases[c] | in_cases[c + stride] | in_cases[c + 2 * stride]) &&
           (in_controls[c] | in_controls[c + stride] | in_controls[c + 2 * stride]);
  };
#pragma unroll
  for (int c = 0; c < 9; c++) {
    const bool is_open = has_both(c / 3 * 3, 1) && has_both(c % 3, 3);
    cases[c] = is_open ? in_cases[c] : 0;
    all[c] = is_open ? in_cases[c] + in_controls[c] : 0;
    const double chance = hit_words > GRADES && all[c] > 0 ? least + step * hit[GRADES + c] / all[c] : 0.5;
    odds[c] = chance / (1 - chance);
    total += all[c];
  }

  for (int round = 0; round < MOST_ROUNDS; round++) {
    const double by_rows = improve<true>(cases, all, odds), by_columns = improve<false>(cases, all, odds);
    if (!(by_rows + by_columns < 1e-9 + 1e-14 * total)) continue;
    double deviance = 0;
#pragma unroll
    for (int c = 0; c < 9; c++) {
      const double controls = all[c] - cases[c], fitted_controls = all[c] / (1 + odds[c]);
      if (cases[c] > 0) deviance += 2 * cases[c] * log(cases[c] / (fitted_controls * odds[c]));
      if (controls > 0) deviance += 2 * controls * log(controls / fitted_controls);
    }
    *(double*)(hit + STATISTIC) = deviance < 0 ? 0 : deviance;
    return;
  }
}
