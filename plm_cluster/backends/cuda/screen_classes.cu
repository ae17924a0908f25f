// The screen of the genotype tests and HSIC, which follows screen.cu. methods/pairs/classes.py derives its bound, and
// makes the records. Each trait's residual has a length of 1.
//
// Macro: FULL tests the cells against the mean, INTERACTION against both markers' classes, and HSIC one contrast of
// them.
// Planes of `sums`: [own bit plane][trait][visitor's bit plane].

// Fields of a record: the dosages of classes 1 and 2 less that of class 0; then for each trait, its sum over each bit
// plane, and its squares over the missing calls; and then the same for each trait as it is rounded in COARSE planes.
enum Field { VALUES = 0, TRAITS = 2, PER_TRAIT = 4, MISSING_SQUARES = 3 };

// The dosages of each class of a pair's two markers.
__device__ __forceinline__ void dosages(const Piece& piece, int pair, float (&row)[3], float (&column)[3]) {
  row[0] = column[0] = 0;
#pragma unroll
  for (int plane = 0; plane < 2; plane++) {
    row[1 + plane] = piece.of_row(VALUES + plane);
    column[1 + plane] = piece.of_column(VALUES + plane, pair);
  }
}

__device__ __forceinline__ void leave_out_by_ld(Piece& piece) {
  int linked = 0;
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    float counts[3][3];
    float row_dosages[3];
    float column_dosages[3];
    count_cells(piece, pair, counts);
    dosages(piece, pair, row_dosages, column_dosages);
    linked |= is_linked(counts, row_dosages, column_dosages, piece.settings.exact_max_ld) << pair;
  }
  piece.leave_out(linked, HIGH_LD);
}

// Take the mean from the dosages x of a marker's classes, which have n samples, and give their squares. Those are
// exactly 0 if it has one class.
__device__ __forceinline__ float centre(const float (&n)[3], float per_total, float (&x)[3]) {
  const float mean = (n[1] * x[1] + n[2] * x[2]) * per_total;
  const float step = x[2] - x[1];
  const float squares = (n[0] * (n[1] * x[1] * x[1] + n[2] * x[2] * x[2]) + n[1] * n[2] * step * step) * per_total;
  x[0] -= mean;
  x[1] -= mean;
  x[2] -= mean;
  return squares;
}

__device__ __forceinline__ void screen_piece(Piece& piece) {
  const Settings& settings = piece.settings;
  if (settings.max_ld < 1) leave_out_by_ld(piece);
  int first_hits = 0;
#pragma unroll 1
  for (int trait = 0; trait < settings.n_traits; trait++) {
    const int fields = TRAITS + PER_TRAIT * (COARSE * settings.n_traits + trait);
    const float unit =
        COARSE ? __ldg(settings.largest_weights + settings.n_traits + trait) * (1 / (LEVELS * LEVELS)) : PER_WEIGHT;
    int found = 0;
    int aliased = 0;
    float4 products[P][P];
#pragma unroll
    for (int planes = 0; planes < P * P; planes++) {
      const int p = planes / P;
      const int q = planes % P;
      products[p][q] = piece.sum<COARSE>((q * settings.n_traits + trait) * P + p);
    }
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      // Left alone, the compiler would keep all that the traits share, which takes more registers than there are.
#pragma unroll
      for (int planes = 0; planes < P * P; planes++) asm volatile("" : "+f"(piece.both[pair][planes / P][planes % P]));

      // Each cell's samples, and its sum of the trait.
      float n[3][3];
      count_cells(piece, pair, n);
      float in_both[P][P];
      float in_row_plane[P];
      float in_column_plane[P];
      float sum[3][3];
      float n_summed = 1;
#pragma unroll
      for (int p = 0; p < P; p++) {
        in_row_plane[p] = piece.of_row(fields + p);
        in_column_plane[p] = piece.of_column(fields + p, pair);
#pragma unroll
        for (int q = 0; q < P; q++) {
          in_both[p][q] = at(products[p][q], pair) * unit;
          n_summed += piece.both[pair][p][q];
        }
      }
      complete(sum, in_both, in_row_plane, in_column_plane, 0);

      // The squares that the cells' means explain.
      float per_n[3][3];
      float row_n[3] = {};
      float row_sum[3] = {};
      float explained = 0;
      float n_cells = 0;
#pragma unroll
      for (int cell = 0; cell < CELLS; cell++) {
        const int i = cell / 3;
        const int j = cell % 3;
        const float is_filled = __saturatef(n[i][j]);
        per_n[i][j] = inverse(n[i][j] + 1e-30f);
        if (i == 0 || j == 0) {  // subtraction leaves rounding error in an empty cell
          sum[i][j] *= is_filled;
          per_n[i][j] *= is_filled;
        }
        explained += sum[i][j] * sum[i][j] * per_n[i][j];
        n_cells += is_filled;
        row_n[i] += n[i][j];
        row_sum[i] += sum[i][j];
      }
      const float total = row_n[0] + row_n[1] + row_n[2];

      // The error of their root. A cell that is found by subtraction carries the errors of what was subtracted.
      float spread = 1 + n_summed * per_n[0][0];
#pragma unroll
      for (int p = 0; p < 2; p++) {
        float from_row = 1;
        float from_column = 1;
#pragma unroll
        for (int q = 0; q < P; q++) {
          from_row += piece.both[pair][p][q];
          from_column += piece.both[pair][q][p];
        }
        spread += from_row * per_n[1 + p][0] + from_column * per_n[0][1 + p];
      }
      const float in_products = COARSE ? settings.trait_error : settings.product_error * root(spread);
      const float error = in_products + 1e-6f * root(settings.n_samples);

      // The least that the trait's squares may be, over the samples that are called at both markers.
      const int missing = TRAITS + PER_TRAIT * trait + MISSING_SQUARES;
      float squares = 0.999999f;
      if (PLANES == 3) squares -= piece.of_row(missing) + piece.of_column(missing, pair);

#ifdef HSIC
      float a[3];
      float b[3];
      float column_n[3];
      float along = 0;  // the sum of the trait with z = ab, where all three are centred
      float zz = 0;
      dosages(piece, pair, a, b);
#pragma unroll
      for (int j = 0; j < 3; j++) column_n[j] = n[0][j] + n[1][j] + n[2][j];
      const float per_total = inverse(total);
      const float spreads = centre(row_n, per_total, a) * centre(column_n, per_total, b);
      const float mean = (row_sum[0] + row_sum[1] + row_sum[2]) * per_total;
#pragma unroll
      for (int cell = 0; cell < CELLS; cell++) {
        const int i = cell / 3;
        const int j = cell % 3;
        const float z = a[i] * b[j];
        along += z * (sum[i][j] - n[i][j] * mean);
        zz += z * z * n[i][j];
      }
      const float most = (fabsf(along) + (error + 1e-5f) * root(zz)) * (total - 1);
      const float level = fabsf(mean) * root(total) + error;
      const float cut = __ldg(piece.cuts + CUTS * trait + 1);
      aliased |= !(spreads > 0) << pair;
      found |= !(1.0001f * most * most * (1 - per_total) < cut * cut * spreads * (squares - level * level)) << pair;
#else
#ifdef INTERACTION
      // The squares that both markers' classes explain. With the rows' means out, the columns are three points joined
      // by conductances: `link[j]` joins the two other than j, and `flow[j]` is what is left of column j's sum.
      float fitted = 0;
      float df = n_cells;
      float link[3] = {};
      float flow[3] = {};
#pragma unroll
      for (int i = 0; i < 3; i++) {
        const float per_row = inverse(row_n[i] + 1e-30f);
        const float mean = row_sum[i] * per_row;
        fitted += row_sum[i] * mean;
        df -= __saturatef(row_n[i]);
#pragma unroll
        for (int j = 0; j < 3; j++) {
          link[j] += n[i][(j + 1) % 3] * n[i][(j + 2) % 3] * per_row;
          flow[j] += sum[i][j] - n[i][j] * mean;
        }
      }
      const float det = link[0] * link[1] + link[2] * (link[0] + link[1]);
      const float links = link[0] + link[1] + link[2];
      const float squared[3] = {flow[0] * flow[0], flow[1] * flow[1], flow[2] * flow[2]};
      if (links > 0) {
        const float flows = det > 0 ? link[0] * squared[0] + link[1] * squared[1] + link[2] * squared[2]
                                    : squared[0] + squared[1] + squared[2];
        fitted += flows * inverse(det > 0 ? det : 2 * links);
      }
      df -= (links > 0) + (det > 0);
#else
      // The squares that the mean explains.
      const float all = row_sum[0] + row_sum[1] + row_sum[2];
      const float fitted = all * all * inverse(total);
      const float df = n_cells - 1;
#endif
      aliased |= ((df < 1) | (total - n_cells < 1)) << pair;
      const float most = root(fmaxf(explained - fitted, 0) + 1e-5f * explained) + error;
      const float all_cells = root(explained) + error;
      const float cut = __ldg(piece.cuts + CUTS * trait + (__float_as_uint(fmaxf(df, 0) + LOW_BITS_WHOLE) & 15));
      found |= !(most * most * (total - n_cells) < cut * df * (squares - all_cells * all_cells)) << pair;
#endif
    }
    piece.leave_out(aliased, ALIASED);
    if (trait == 0) first_hits = found;
    piece.add_hits(found, trait);
  }
  piece.left &= ~first_hits;
}
