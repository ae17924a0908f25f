
// The screen of the genotype tests and HSIC, which follows screen.cu. methods/pairs/classes.py derives its bound, and
// makes the records. Each trait's residual has a length of 1.
//
// Macro: FULL tests the cells against the mean, INTERACTION against both markers' classes, and HSIC one contrast of them.
// Planes of `sums`: [own bit plane][trait][visitor's bit plane].

// Fields of a record: the dosages of classes 1 and 2 less that of class 0; then for each trait, its sum over each bit
// plane, and its squares over the missing calls; and then the same for each trait as it is rounded in COARSE planes.
constexpr int VALUES = 0, TRAITS = 2, PER_TRAIT = 4, MISSING_SQUARES = 3;

__device__ __forceinline__ void dosages(const Four& four, int e, float (&x)[3], float (&y)[3]) {
  x[0] = y[0] = 0;
#pragma unroll
  for (int p = 0; p < 2; p++) x[1 + p] = four.of_row(VALUES + p), y[1 + p] = at(four.of_columns(VALUES + p), e);
}

__device__ __forceinline__ void leave_out_by_ld(Four& four) {
  int linked = 0;
#pragma unroll
  for (int e = 0; e < 4; e++) {
    float n[3][3], x[3], y[3];
    count_cells(four, e, n), dosages(four, e, x, y);
    linked |= is_linked(n, x, y, four.settings.exact_max_ld) << e;
  }
  four.leave_out(linked, HIGH_LD);
}

// Take the mean from a marker's dosages, and give their squares. Those are exactly 0 if it has one class.
__device__ __forceinline__ float centre(const float (&n)[3], float per_total, float (&x)[3]) {
  const float mean = (n[1] * x[1] + n[2] * x[2]) * per_total, step = x[2] - x[1];
  const float squares = (n[0] * (n[1] * x[1] * x[1] + n[2] * x[2] * x[2]) + n[1] * n[2] * step * step) * per_total;
  x[0] -= mean, x[1] -= mean, x[2] -= mean;
  return squares;
}

__device__ __forceinline__ void screen_four(Four& four) {
  const Settings& settings = four.settings;
  if (settings.max_ld < 1) leave_out_by_ld(four);
  int first_hits = 0;
#pragma unroll 1
  for (int trait = 0; trait < settings.n_traits; trait++) {
    const int fields = TRAITS + PER_TRAIT * (COARSE * settings.n_traits + trait);
    const float unit = COARSE ? __ldg(settings.largest_weights + settings.n_traits + trait) * (1 / (LEVELS * LEVELS)) : PER_WEIGHT;
    int found = 0, aliased = 0;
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
        const float is_filled = __saturatef(n[x][y]);
        per_n[x][y] = inverse(n[x][y] + 1e-30f);
        // Subtraction leaves rounding error in an empty cell.
        if (x == 0 || y == 0) sum[x][y] *= is_filled, per_n[x][y] *= is_filled;
        explained += sum[x][y] * sum[x][y] * per_n[x][y], n_cells += is_filled;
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
      const int missing = TRAITS + PER_TRAIT * trait + MISSING_SQUARES;
      float squares = 0.999999f;
      if (PLANES == 3) squares -= four.of_row(missing) + at(four.of_columns(missing), e);

#ifdef HSIC
      float x[3], y[3], column_n[3], along = 0, length = 0;
      dosages(four, e, x, y);
#pragma unroll
      for (int c = 0; c < 3; c++) column_n[c] = n[0][c] + n[1][c] + n[2][c];
      const float per_total = inverse(total), spreads = centre(row_n, per_total, x) * centre(column_n, per_total, y);
      const float mean = (row_sum[0] + row_sum[1] + row_sum[2]) * per_total;
#pragma unroll
      for (int c = 0; c < 9; c++) {
        const float z = x[c / 3] * y[c % 3];
        along += z * (sum[c / 3][c % 3] - n[c / 3][c % 3] * mean), length += z * z * n[c / 3][c % 3];
      }
      const float most = (fabsf(along) + (error + 1e-5f) * root(length)) * (total - 1), level = fabsf(mean) * root(total) + error;
      const float cut = __ldg(four.cuts + CUTS * trait + 1);
      aliased |= !(spreads > 0) << e;
      found |= !(1.0001f * most * most * (1 - per_total) < cut * cut * spreads * (squares - level * level)) << e;
#else
#ifdef INTERACTION
      // With the rows' means out, the columns are three points joined by conductances.
      float fitted = 0, df = n_cells, link[3] = {}, flow[3] = {};
#pragma unroll
      for (int x = 0; x < 3; x++) {
        const float per_row = inverse(row_n[x] + 1e-30f), mean = row_sum[x] * per_row;
        fitted += row_sum[x] * mean, df -= __saturatef(row_n[x]);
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
      aliased |= ((df < 1) | (total - n_cells < 1)) << e;
      const float most = root(fmaxf(explained - fitted, 0) + 1e-5f * explained) + error, all_cells = root(explained) + error;
      const float cut = __ldg(four.cuts + CUTS * trait + (__float_as_uint(fmaxf(df, 0) + 8388608.f) & 15));
      found |= !(most * most * (total - n_cells) < cut * df * (squares - all_cells * all_cells)) << e;
#endif
    }
    four.leave_out(aliased, ALIASED);
    if (trait == 0) first_hits = found;
    four.add_hits(found, trait);
  }
  four.left &= ~first_hits;
}
