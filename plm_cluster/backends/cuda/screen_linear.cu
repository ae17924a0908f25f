// The linear test's screen, which follows screen.cu. methods/pairs/linear.py derives its bound, and makes the records.
// Each marker is shifted and scaled to a length of 1, and so is each trait's residual. A name of two letters, such as
// `za`, is the sum over the samples of that product, where a and b are the markers, z = ab, and r is a residual.
//
// Macros: COUNTED 1 takes the moments of calls from the counts, and 0 those of dosages from `sums`. ADJUSTED 0 says
// that the basis is the mean alone. FACTORED 1 says that there is one trait, and that each side's bytes hold a factor
// of it.
// Planes of `sums`: ab times each trait and each vector; and for dosages ab in each group, a²b, ab² and a²b².
// Those that are COARSE: the vectors', the last three, and that of a FACTORED trait.

// Fields of a record.
enum Field {
  VALUES,             // of each bit plane
  UNIT = VALUES + 3,  // what 1 stands for in a plane of half precision
  STEP,               // and in a coarse plane
  IS_TERM,            // 0 if the basis explains the marker, which then has a rest of 1
  REST,               // its squares, given the basis
  MEAN,               // its coordinate along the mean
  PER_SPREAD,         // one over its length about the mean
  TRAITS              // its sums with each trait, and then its coordinates in the basis
};

#if COUNTED
// Leave out the pairs whose filled cells leave no product to test.
__device__ __forceinline__ void leave_out_by_cells(Piece& piece) {
  int aliased = 0;
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    float counts[3][3];
    count_cells(piece, pair, counts);
    aliased |= leave_no_test(counts, 1, piece.settings.bare_cells) << pair;
  }
  piece.leave_out(aliased, ALIASED);
}
#endif

// The moments over all the samples. For dosages this leaves ab to `explained`.
__device__ __forceinline__ Moments moments(const Piece& piece) {
  Moments sums = {};
#if COUNTED
#pragma unroll
  for (int place = 0; place < 4 * P; place++) {
    const int pair = place / P;
    const int p = place % P;
    float sum_b = 0;  // over the samples in the row's plane p
    float sum_bb = 0;
#pragma unroll
    for (int q = 0; q < P; q++) {
      const float b = piece.of_column(VALUES + q, pair);
      const float in_cell = piece.both[pair][p][q] * b;
      sum_b = q ? sum_b + in_cell : in_cell;
      sum_bb += in_cell * b;
    }
    const float a = piece.of_row(VALUES + p);
    sums.ab[pair] += a * sum_b;
    sums.za[pair] += a * a * sum_b;
    sums.zb[pair] += a * sum_bb;
    sums.zz[pair] += a * a * sum_bb;
  }
#else
  const int last = piece.settings.n_sums - 1;
  const float4 aab = piece.sum<COARSE>(last - 2);
  const float4 abb = piece.sum<COARSE>(last - 1);
  const float4 aabb = piece.sum<COARSE>(last);
  const float unit_a = piece.of_row(COARSE ? STEP : UNIT);
  const float unit_aa = (COARSE ? LEVELS : 1) * unit_a * unit_a;
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    const float unit_b = piece.of_column(COARSE ? STEP : UNIT, pair);
    const float unit_bb = (COARSE ? LEVELS : 1) * unit_b * unit_b;
    sums.za[pair] = at(aab, pair) * unit_aa * unit_b;
    sums.zb[pair] = at(abb, pair) * unit_a * unit_bb;
    sums.zz[pair] = at(aabb, pair) * unit_aa * unit_bb;
  }
#endif
  return sums;
}

// What the basis explains of each moment: first its vectors, and then its groups.
__device__ __forceinline__ Moments explained(const Piece& piece, Moments& sums) {
  const Settings& settings = piece.settings;
  const int n_traits = settings.n_traits;
  const int n_vectors = ADJUSTED ? settings.n_vectors : 0;
  const float unit_a = piece.of_row(UNIT);
  const float4 unit_b = piece.of_columns(UNIT);
  Moments fit = {};
  // Add one direction. The coordinates of a and b along it are in `field`, and that of z is a sum times two units.
  const auto add = [&](int field, const float4& sum, float row_unit, const float4& column_units) {
    const float4 b = piece.of_columns(field);
    const float a = piece.of_row(field);
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      const float z = at(sum, pair) * row_unit * at(column_units, pair);
      fit.ab[pair] += a * at(b, pair);
      fit.za[pair] += z * a;
      fit.zb[pair] += z * at(b, pair);
      fit.zz[pair] += z * z;
    }
  };
  piece.for_sums<COARSE, PLANES ? 6 : 4>(n_traits, n_traits + n_vectors, [&](int plane, const float4& sum) {
    const float unit = COARSE ? piece.of_row(STEP) * __ldg(settings.largest_weights + plane) : unit_a * PER_WEIGHT;
    add(TRAITS + plane, sum, unit, COARSE ? piece.of_columns(STEP) : unit_b);
  });
#if GROUPED
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    fit.ab[pair] += piece.in_groups.ab[pair];
    fit.za[pair] += piece.in_groups.za[pair];
    fit.zb[pair] += piece.in_groups.zb[pair];
    fit.zz[pair] += piece.in_groups.zz[pair];
  }
#elif COUNTED
  add(MEAN, {sums.ab[0], sums.ab[1], sums.ab[2], sums.ab[3]}, __ldg(settings.group_units), {1, 1, 1, 1});
#else
  const int first_group = n_traits + n_vectors;
  const int n_groups = ADJUSTED ? settings.n_groups : 1;
#pragma unroll 4
  for (int group = 0; group < n_groups; group++) {
    const float4 sum = piece.sum<false>(first_group + group);
    add(ADJUSTED ? TRAITS + first_group + group : MEAN, sum, unit_a * __ldg(settings.group_units + group), unit_b);
#pragma unroll
    for (int pair = 0; pair < 4; pair++) sums.ab[pair] += at(sum, pair) * unit_a * at(unit_b, pair);
  }
#endif
  return fit;
}

// How far the sum of z with a FACTORED trait may be off, where |z| is `length`. The byte of a call is exact, and that
// of a missing call is off by at most a half, which the other marker's byte multiplies.
__device__ __forceinline__ float factored_error(const Piece& piece, int pair, float length) {
  float error = piece.settings.trait_error * length;
#if PLANES == 3
  const float step_a = piece.of_row(STEP);
  const float step_b = piece.of_column(STEP, pair);
  // The sum of |a| where b is missing, and the other way round. Where both are missing, the two errors multiply too.
  float sizes_a = 0;
  float sizes_b = 0.5f * step_b * piece.both[pair][2][2];
#pragma unroll
  for (int plane = 0; plane < 3; plane++) {
    sizes_a += piece.both[pair][plane][2] * fabsf(piece.of_row(VALUES + plane));
    sizes_b += piece.both[pair][2][plane] * fabsf(piece.of_column(VALUES + plane, pair));
  }
  error += 0.501f * __ldg(piece.settings.largest_weights) * (step_a * sizes_b + step_b * sizes_a);
#endif
  return error;
}

// Gives the pairs that are too near the limit to tell.
__device__ __forceinline__ int leave_out_by_ld(Piece& piece, const Moments& sums) {
  int linked = 0;
  int unsure = 0;
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    const float per_spread = piece.of_row(PER_SPREAD) * piece.of_column(PER_SPREAD, pair);
    const float correlation = (sums.ab[pair] - piece.of_row(MEAN) * piece.of_column(MEAN, pair)) * per_spread;
    const float over = fabsf(correlation) - root(piece.settings.max_ld);
    const float margin = piece.settings.moment_error * per_spread + 5e-4f;
    linked |= (over > margin) << pair;
    unsure |= !(fabsf(over) > margin) << pair;
  }
  piece.leave_out(linked, HIGH_LD);
  return unsure;
}

#if GLANCES
// Whether the bound of `screen_piece` would surely leave all four pairs as tested. If det > 1/16 and the slopes are
// under 8 |z|, then kappa < 86 and the error < 3e-5. So the loss < 0.0025 |z|², the drift < 2.7e-4 |z|, and
// `wide` < 16.1.
__device__ __forceinline__ bool is_surely_low(const Piece& piece, const int4& with_trait) {
  const Settings& settings = piece.settings;
  Moments sums = moments(piece);
  const Moments fit = explained(piece, sums);
  const float4 whole = make_float4(with_trait.x, with_trait.y, with_trait.z, with_trait.w);
  const float aa = piece.of_row(REST);
  const float ar = piece.of_row(TRAITS);
  const float unit_a = piece.of_row(STEP) * __ldg(settings.largest_weights);
  const float cut = __ldg(piece.cuts + 1);
  const float least_zz = 2e-7f * inverse(settings.n_samples);
  bool is_low = true;
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    const float bb = piece.of_column(REST, pair);
    const float br = piece.of_column(TRAITS, pair);
    const float ab = sums.ab[pair] - fit.ab[pair];
    const float za = sums.za[pair] - fit.za[pair];
    const float zb = sums.zb[pair] - fit.zb[pair];
    const float det = aa * bb - ab * ab;
    const float per_det = inverse(det);
    const float length = root(sums.zz[pair]);
    const float alpha = (za * bb - zb * ab) * per_det;
    const float beta = (zb * aa - za * ab) * per_det;
    const float ww = 0.9975f * sums.zz[pair] - least_zz - fit.zz[pair] - alpha * za - beta * zb;
    const float wr = at(whole, pair) * unit_a * piece.of_column(STEP, pair) - alpha * ar - beta * br;
    const float effects = fabsf(ar) + fabsf(br);
    const float least_rss = __saturatef(0.99999f - 16.1f * effects * effects);
    const float most = fabsf(wr) + length * (settings.trait_error + 9e-3f * effects);
    is_low &= (det > 0.0625f) & (fabsf(alpha) + fabsf(beta) < 8 * length) & (most * most < cut * least_rss * ww);
  }
  return is_low;
}
#endif

__device__ __forceinline__ void screen_piece(Piece& piece) {
  const Settings& settings = piece.settings;
  const float4 with_first_trait = piece.sum<FACTORED>(0);
  Moments sums = moments(piece);
#if COUNTED
  // With no call missing, such a pair also fails the bound below, and need only be looked for then.
  if (PLANES == 3 || settings.max_ld < 1) leave_out_by_cells(piece);
#endif
  const Moments fit = explained(piece, sums);
  const int near_limit = settings.max_ld < 1 ? leave_out_by_ld(piece, sums) : 0;

  // First what the traits share. Here aa, bb, ab, za and zb are what the basis leaves, and `length` is the whole |z|.
  // In linear.py's terms `error` is η, `in_basis` is s, `size` is S, `drift` is d, and `slack` is ε |z|.
  const float aa = piece.of_row(REST);
  const float has_a = ADJUSTED ? piece.of_row(IS_TERM) : 1;
  const float least_zz = 2e-7f * inverse(settings.n_samples);
  const float4 rest_b = piece.of_columns(REST);
  float ab[4];
  float ww[4];     // the least that the squares of w = z - alpha a - beta b may be
  float alpha[4];  // the slopes of z on a and on b
  float beta[4];
  float per_det[4];
  float slack[4];  // the error of z's sum with a trait
  float drift[4];  // what a or b may still have in common with w
  float widen[4];  // allows for the error of det
  int unsure = 0;
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    const float bb = at(rest_b, pair);
    const float has_b = ADJUSTED ? piece.of_column(IS_TERM, pair) : 1;
    const float za = (sums.za[pair] - fit.za[pair]) * has_a;
    const float zb = (sums.zb[pair] - fit.zb[pair]) * has_b;
    ab[pair] = (sums.ab[pair] - fit.ab[pair]) * has_a * has_b;
    const float det = aa * bb - ab[pair] * ab[pair];
    per_det[pair] = inverse(det);
    alpha[pair] = (za * bb - zb * ab[pair]) * per_det[pair];
    beta[pair] = (zb * aa - za * ab[pair]) * per_det[pair];

    const float kappa = 8 / 3.f * (aa + bb) * per_det[pair];
    const float error = settings.moment_error + 3e-7f * kappa;
    float in_squares = 0;  // what the rounding of dosages to bytes may have done to zz
#if COARSE
    float in_slopes = 0;  // and to za or zb
    const float step_a = piece.of_row(STEP);
    const float step_b = piece.of_column(STEP, pair);
    const float off_b = step_b * piece.column_tally(VALUE_ERROR, pair);
    if (!COUNTED) {
      const float off_a = step_a * piece.row_tally(VALUE_ERROR);
      const float unit_aa = LEVELS * step_a * step_a;
      const float unit_bb = LEVELS * step_b * step_b;
      const float off_aa = unit_aa * piece.row_tally(SQUARE_ERROR);
      const float size_aa = unit_aa * piece.row_tally(SQUARE_LENGTH);
      const float off_bb = unit_bb * piece.column_tally(SQUARE_ERROR, pair);
      const float size_bb = unit_bb * piece.column_tally(SQUARE_LENGTH, pair);
      in_slopes = fmaxf(off_aa + size_aa * off_b, off_bb + size_bb * off_a);
      in_squares = off_aa * (size_bb + off_bb) + size_aa * off_bb;
    }
#endif
    const float squares = COARSE && !COUNTED ? sums.zz[pair] + in_squares : sums.zz[pair];
    const float length = root(squares);
    const float slopes = fabsf(alpha[pair]) + fabsf(beta[pair]);
    const float size = length + slopes;
    float in_basis = settings.basis_error * length;  // the error of z's coordinates
    float reach = 1;                                 // the length of those of a or of b, at most
    float basis_size = size;                         // and of those of w
    drift[pair] = error * size;
    float loss = drift[pair] * size;  // how much the errors may have added to ww
#if COARSE
    if (!COUNTED) {
      drift[pair] += in_slopes;
      loss += 2 * in_slopes * slopes + in_squares;
    }
    if (ADJUSTED && (!GROUPED || settings.n_vectors)) {
      in_basis += step_a * (root(piece.row_tally(VECTOR_ERROR)) + root(piece.row_tally(VECTOR_LENGTH)) * off_b);
      reach = root(1.00001f - fminf(aa * has_a, bb * has_b));
      basis_size = root(fit.zz[pair]) + slopes * reach;
    }
#endif
    if (ADJUSTED || !COUNTED) {
      drift[pair] += in_basis * reach;
      loss += in_basis * (2 * basis_size + in_basis);
    }
    const float computed_ww = sums.zz[pair] - fit.zz[pair] - alpha[pair] * za - beta[pair] * zb;
    ww[pair] = computed_ww - loss - drift[pair] * drift[pair] * kappa;
    const bool may_be_collinear = !(det > 8 * settings.moment_error * (aa + bb));
    const bool may_be_aliased = !(ww[pair] > 2e-8f * squares + least_zz);
    if (may_be_collinear | may_be_aliased) unsure |= 1 << pair;
    slack[pair] = FACTORED ? factored_error(piece, pair, length) : settings.product_error * length;
    widen[pair] = 1 + error * kappa;
  }
  if (unsure & piece.left) {
#if COUNTED
    if (PLANES == 2) leave_out_by_cells(piece);
#elif !COARSE
#pragma unroll
    for (int pair = 0; pair < 4; pair++) piece.leave_out((sums.zz[pair] == 0) << pair & ~near_limit, ALIASED);
#endif
  }

  // Then each trait: a pair is a hit unless the most that w may explain of it is below the cut.
  int first_hits = 0;
  const float unit_a =
      FACTORED ? piece.of_row(STEP) * __ldg(settings.largest_weights) : piece.of_row(UNIT) * PER_WEIGHT;
  const auto screen_trait = [&](int trait, const float4& with_trait) {
    const float4 columns_r = piece.of_columns(TRAITS + trait);
    const float4 unit_b = piece.of_columns(FACTORED ? STEP : UNIT);
    const float ar = piece.of_row(TRAITS + trait);
    const float cut = __ldg(piece.cuts + CUTS * trait + 1);
    int found = unsure | near_limit;
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      const float br = at(columns_r, pair);
      const float on_a = ar * at(rest_b, pair) - br * ab[pair];  // the slopes of r on a and on b, times det
      const float on_b = br * aa - ar * ab[pair];
      const float wr = at(with_trait, pair) * unit_a * at(unit_b, pair) - alpha[pair] * ar - beta[pair] * br;
      const float wide = widen[pair] * per_det[pair];
      const float least_rss = 0.999999f - wide * fabsf(on_a * ar + on_b * br);
      const float most = fabsf(wr) + slack[pair] + drift[pair] * wide * (fabsf(on_a) + fabsf(on_b));
      if (!(most * most < cut * least_rss * ww[pair])) found |= 1 << pair;
    }
    if (trait == 0) first_hits = found;
    piece.add_hits(found, trait);
  };
  screen_trait(0, with_first_trait);
  if (!FACTORED) piece.for_sums<false, 4>(1, settings.n_traits, screen_trait);
  piece.left &= ~first_hits;
}
