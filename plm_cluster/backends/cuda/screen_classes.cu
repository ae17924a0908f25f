
// The genotype tests' screen, which follows screen.cu. docs/methods.md derives its bound, and analysis/pairs/classes.py
// makes the records. Each trait's residual has a length of 1.
//
// Macro: INTERACTION 1 tests the cells against both markers' classes; 0 against the mean.
// Planes of `sums`: [own bit plane][trait][visitor's bit plane].

// Fields of a record: the dosages of classes 1 and 2 less that of class 0; then for each trait, its sum over each bit
// plane, and its squares over the missing calls; and then the same for each trait as it is rounded in COARSE planes.
constexpr int VALUES = 0, TRAITS = 2, PER_TRAIT = 4, MISSING_SQUARES = 3;

// The counts are exact, so this is the refit's own rule.
__device__ __forceinline__ bool has_high_ld(float n11, float n12, float n21, float n22, float2 rows, float2 columns,
                                         float n, float2 x, float2 y, float max_ld) {
  const double a = (double)rows.x * x.x + rows.y * x.y, b = (double)columns.x * y.x + columns.y * y.y;
  const double aa = n * ((double)rows.x * x.x * x.x + rows.y * x.y * x.y) - a * a;
  const double bb = n * ((double)columns.x * y.x * y.x + columns.y * y.y * y.y) - b * b;
  const double ab = n * ((double)x.x * (n11 * y.x + n12 * y.y) + (double)x.y * (n21 * y.x + n22 * y.y)) - a * b;
  return ab * ab > (max_ld + 1e-7) * aa * bb;
}

__device__ __forceinline__ void screen_four(Four& four) {
  const Settings& settings = four.settings;
  int is_hit = 0;
#pragma unroll 1
  for (int trait = 0; trait < settings.n_traits; trait++) {
    const int fields = TRAITS + PER_TRAIT * (COARSE * settings.n_traits + trait);
    const float unit = COARSE ? __ldg(settings.largest_weights + settings.n_traits + trait) * (1 / (LEVELS * LEVELS)) : PER_WEIGHT;
    float4 sums[P][P];
#pragma unroll
    for (int c = 0; c < P * P; c++) sums[c / P][c % P] = four.sum<COARSE>((c % P * settings.n_traits + trait) * P + c / P);
#pragma unroll
    for (int e = 0; e < 4; e++) {
      // Left alone, the compiler would keep all that the traits share, which takes more registers than there are.
#pragma unroll
      for (int c = 0; c < P * P; c++) asm volatile("" : "+f"(four.both[e][c / P][c % P]));
      float n[3][3];
      count_cells(four, e, n);
      float both[P][P], row[P], column[P], sum[3][3], n_summed = 1;
#pragma unroll
      for (int p = 0; p < P; p++) {
        row[p] = four.of_row(fields + p), column[p] = at(four.of_columns(fields + p), e);
#pragma unroll
        for (int q = 0; q < P; q++) both[p][q] = at(sums[p][q], e) * unit, n_summed += four.both[e][p][q];
      }
      complete(sum, both, row, column, 0);

      float per_n[3][3], row_n[3] = {}, row_sum[3] = {}, explained = 0, n_cells = 0;
#pragma unroll
      for (int c = 0; c < 9; c++) {
        const int x = c / 3, y = c % 3;
        per_n[x][y] = n[x][y] > 0 ? inverse(n[x][y]) : 0;
        if (!(n[x][y] > 0)) sum[x][y] = 0;
        explained += sum[x][y] * sum[x][y] * per_n[x][y], n_cells += fminf(n[x][y], 1);
        row_n[x] += n[x][y], row_sum[x] += sum[x][y];
      }
      const float total = row_n[0] + row_n[1] + row_n[2];
      // A cell that is found by subtraction carries the errors of the products that were subtracted.
      float spread = 1 + n_summed * per_n[0][0];
#pragma unroll
      for (int p = 0; p < 2; p++) {
        float in_row = 1, in_column = 1;
#pragma unroll
        for (int q = 0; q < P; q++) in_row += four.both[e][p][q], in_column += four.both[e][q][p];
        spread += in_row * per_n[1 + p][0] + in_column * per_n[0][1 + p];
      }
      const float error = (COARSE ? settings.trait_error : settings.product_error * root(spread)) + 1e-6f * root(settings.n);

#if INTERACTION
      // With the rows' means out, the columns are three points joined by conductances.
      float fitted = 0, df = n_cells, link[3] = {}, flow[3] = {};
#pragma unroll
      for (int x = 0; x < 3; x++) {
        const float per_row = row_n[x] > 0 ? inverse(row_n[x]) : 0, mean = row_sum[x] * per_row;
        fitted += row_sum[x] * mean, df -= fminf(row_n[x], 1);
#pragma unroll
        for (int y = 0; y < 3; y++)
          link[y] += n[x][(y + 1) % 3] * n[x][(y + 2) % 3] * per_row, flow[y] += sum[x][y] - n[x][y] * mean;
      }
      const float det = link[0] * link[1] + link[2] * (link[0] + link[1]), links = link[0] + link[1] + link[2];
      const float f0 = flow[0] * flow[0], f1 = flow[1] * flow[1], f2 = flow[2] * flow[2];
      if (links > 0)
        fitted += (det > 0 ? link[0] * f0 + link[1] * f1 + link[2] * f2 : f0 + f1 + f2) * inverse(det > 0 ? det : 2 * links);
      df -= (links > 0) + (det > 0);
#else
      const float all = row_sum[0] + row_sum[1] + row_sum[2], fitted = all * all * inverse(total), df = n_cells - 1;
#endif
      if (trait == 0 && four.outcome[e] == TESTED) {
        if (settings.max_ld < 1 &&
            has_high_ld(n[1][1], n[1][2], n[2][1], n[2][2], {row_n[1], row_n[2]},
                        {n[0][1] + n[1][1] + n[2][1], n[0][2] + n[1][2] + n[2][2]}, total,
                        {four.of_row(VALUES), four.of_row(VALUES + 1)},
                        {at(four.of_columns(VALUES), e), at(four.of_columns(VALUES + 1), e)}, settings.max_ld))
          four.outcome[e] = HIGH_LD;
        else if (df < 1 || total - n_cells < 1)
          four.outcome[e] = ALIASED;
      }
      const int missing = TRAITS + PER_TRAIT * trait + MISSING_SQUARES;
      float squares = 0.999999f;
      if (PLANES == 3)
        squares -= four.of_row(missing) + at(four.of_columns(missing), e);
      const float most = root(fmaxf(explained - fitted, 0) + 1e-5f * explained) + error, all_cells = root(explained) + error;
      const float cut = __ldg(four.cuts + 9 * trait + max((int)df, 0));
      if (four.outcome[e] == TESTED && !(most * most * (total - n_cells) < cut * df * (squares - all_cells * all_cells))) {
        four.hit(e, trait);
        if (trait == 0) is_hit |= 1 << e;
      }
    }
  }
#pragma unroll
  for (int e = 0; e < 4; e++)
    if (is_hit >> e & 1) four.outcome[e] = NOT_COUNTED;
}
