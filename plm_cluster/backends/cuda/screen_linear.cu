
// The linear test's screen, which follows screen.cu. methods/pairs/linear.py derives its bound, and
// makes the records. Each marker is shifted and scaled to a length of 1, and so is each trait's residual.
//
// Macros: COUNTED 1 takes the moments of calls from the counts, and 0 those of dosages from `sums`. ADJUSTED 0 says that
// the basis is the mean alone. FACTORED 1 says that there is one trait, and that each side's bytes hold a factor of it.
// Planes of `sums`: ab times each trait and each vector; and for dosages ab in each group, a²b, ab² and a²b².
// Those that are COARSE: the vectors', the last three, and that of a FACTORED trait.

// Fields of a record. The sums with each trait follow, and then the coordinates in the basis.
enum Field { VALUES, UNIT = VALUES + 3, STEP, IS_TERM, REST, MEAN, PER_SPREAD, TRAITS };

// With z = ab, the sums of ab, za, zb and zz for four pairs.
struct Moments {
  float ab[4], za[4], zb[4], zz[4];
};

#if COUNTED
__device__ __forceinline__ void leave_out_by_cells(Four& four) {
  int aliased = 0;
#pragma unroll
  for (int e = 0; e < 4; e++) {
    float n[3][3], filled = 8388608.f;  // so that its low bits are the sum
    count_cells(four, e, n);
#pragma unroll
    for (int c = 0; c < 9; c++) filled += __saturatef(n[c / 3][c % 3]) * (1 << c);
    aliased += __ldg(four.settings.bare_cells + (__float_as_uint(filled) & 511)) << e;
  }
  four.leave_out(aliased, ALIASED);
}
#endif

// For dosages this leaves ab to `explained`.
__device__ __forceinline__ Moments moments(const Four& four) {
  Moments sums = {};
#if COUNTED
#pragma unroll
  for (int c = 0; c < 4 * P; c++) {
    const int e = c / P, p = c % P;
    float b = 0, bb = 0;
#pragma unroll
    for (int q = 0; q < P; q++) {
      const float y = at(four.of_columns(VALUES + q), e), term = four.both[e][p][q] * y;
      b = q ? b + term : term, bb += term * y;
    }
    const float x = four.of_row(VALUES + p);
    sums.ab[e] += x * b, sums.za[e] += x * x * b, sums.zb[e] += x * bb, sums.zz[e] += x * x * bb;
  }
#else
  const int last = four.settings.n_sums - 1;
  const float4 aab = four.sum<COARSE>(last - 2), abb = four.sum<COARSE>(last - 1), aabb = four.sum<COARSE>(last);
  const float a = four.of_row(COARSE ? STEP : UNIT), aa = (COARSE ? LEVELS : 1) * a * a;
#pragma unroll
  for (int e = 0; e < 4; e++) {
    const float b = at(four.of_columns(COARSE ? STEP : UNIT), e), bb = (COARSE ? LEVELS : 1) * b * b;
    sums.za[e] = at(aab, e) * aa * b, sums.zb[e] = at(abb, e) * a * bb, sums.zz[e] = at(aabb, e) * aa * bb;
  }
#endif
  return sums;
}

// What the basis explains of each moment.
__device__ __forceinline__ Moments explained(const Four& four, Moments& sums) {
  const Settings& settings = four.settings;
  const int n_traits = settings.n_traits, n_vectors = ADJUSTED ? settings.n_vectors : 0;
  const float unit_a = four.of_row(UNIT);
  const float4 unit_b = four.of_columns(UNIT);
  Moments fit = {};
  const auto add = [&](int field, const float4& sum, float unit, const float4& units) {
    const float4 b = four.of_columns(field);
    const float a = four.of_row(field);
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const float z = at(sum, e) * unit * at(units, e);
      fit.ab[e] += a * at(b, e), fit.za[e] += z * a, fit.zb[e] += z * at(b, e), fit.zz[e] += z * z;
    }
  };
  four.for_sums<COARSE, PLANES ? 6 : 4>(n_traits, n_traits + n_vectors, [&](int k, const float4& sum) {
    const float unit = COARSE ? four.of_row(STEP) * __ldg(settings.largest_weights + k) : unit_a * PER_WEIGHT;
    add(TRAITS + k, sum, unit, COARSE ? four.of_columns(STEP) : unit_b);
  });
#if GROUPED
#pragma unroll
  for (int e = 0; e < 4; e++) {
    fit.ab[e] += four.in_groups.ab[e];
    fit.za[e] += four.in_groups.za[e];
    fit.zb[e] += four.in_groups.zb[e];
    fit.zz[e] += four.in_groups.zz[e];
  }
#elif COUNTED
  add(MEAN, {sums.ab[0], sums.ab[1], sums.ab[2], sums.ab[3]}, __ldg(settings.group_units), {1, 1, 1, 1});
#else
  const int first_group = n_traits + n_vectors, n_groups = ADJUSTED ? settings.n_groups : 1;
#pragma unroll 4
  for (int group = 0; group < n_groups; group++) {
    const float4 sum = four.sum<false>(first_group + group);
    add(ADJUSTED ? TRAITS + first_group + group : MEAN, sum, unit_a * __ldg(settings.group_units + group), unit_b);
#pragma unroll
    for (int e = 0; e < 4; e++) sums.ab[e] += at(sum, e) * unit_a * at(unit_b, e);
  }
#endif
  return fit;
}

// How far the sum of z with a FACTORED trait may be off. The byte of a call is exact, and that of a missing call is off
// by at most a half, which the other marker's byte multiplies.
__device__ __forceinline__ float factored_error(const Four& four, int e, float length) {
  float error = four.settings.trait_error * length;
#if PLANES == 3
  const float step_a = four.of_row(STEP), step_b = at(four.of_columns(STEP), e);
  float of_a = 0, of_b = 0.5f * step_b * four.both[e][2][2];  // each marker's sizes where the other is missing
#pragma unroll
  for (int p = 0; p < 3; p++) {
    of_a += four.both[e][p][2] * fabsf(four.of_row(VALUES + p));
    of_b += four.both[e][2][p] * fabsf(at(four.of_columns(VALUES + p), e));
  }
  error += 0.501f * __ldg(four.settings.largest_weights) * (step_a * of_b + step_b * of_a);
#endif
  return error;
}

// Gives the pairs that are too near the limit to tell.
__device__ __forceinline__ int leave_out_by_ld(Four& four, const Moments& sums) {
  int linked = 0, unsure = 0;
#pragma unroll
  for (int e = 0; e < 4; e++) {
    const float per_spread = four.of_row(PER_SPREAD) * at(four.of_columns(PER_SPREAD), e);
    const float r = (sums.ab[e] - four.of_row(MEAN) * at(four.of_columns(MEAN), e)) * per_spread;
    const float over = fabsf(r) - root(four.settings.max_ld), margin = four.settings.moment_error * per_spread + 5e-4f;
    linked |= (over > margin) << e, unsure |= !(fabsf(over) > margin) << e;
  }
  four.leave_out(linked, HIGH_LD);
  return unsure;
}

#if GLANCES
// Whether the bound of `screen_four` would surely leave all four as tested. If det > 1/16 and the slopes are under 8 |z|,
// then kappa < 86, the error < 3e-5, and so the loss < 0.0025 |z|², the drift < 2.7e-4 |z|, and `wide` < 16.1.
__device__ __forceinline__ bool is_surely_low(const Four& four, const int4& with_trait) {
  const Settings& settings = four.settings;
  Moments sums = moments(four);
  const Moments fit = explained(four, sums);
  const float4 whole = make_float4(with_trait.x, with_trait.y, with_trait.z, with_trait.w);
  const float aa = four.of_row(REST), ar = four.of_row(TRAITS), unit_a = four.of_row(STEP) * __ldg(settings.largest_weights);
  const float cut = __ldg(four.cuts + 1), least_zz = 2e-7f * inverse(settings.n);
  bool is_low = true;
#pragma unroll
  for (int e = 0; e < 4; e++) {
    const float bb = at(four.of_columns(REST), e), br = at(four.of_columns(TRAITS), e);
    const float ab = sums.ab[e] - fit.ab[e], za = sums.za[e] - fit.za[e], zb = sums.zb[e] - fit.zb[e];
    const float det = aa * bb - ab * ab, per_det = inverse(det), length = root(sums.zz[e]);
    const float alpha = (za * bb - zb * ab) * per_det, beta = (zb * aa - za * ab) * per_det;
    const float zz = 0.9975f * sums.zz[e] - least_zz - fit.zz[e] - alpha * za - beta * zb;
    const float zr = at(whole, e) * unit_a * at(four.of_columns(STEP), e) - alpha * ar - beta * br;
    const float effects = fabsf(ar) + fabsf(br), least_rss = __saturatef(0.99999f - 16.1f * effects * effects);
    const float most = fabsf(zr) + length * (settings.trait_error + 9e-3f * effects);
    is_low &= (det > 0.0625f) & (fabsf(alpha) + fabsf(beta) < 8 * length) & (most * most < cut * least_rss * zz);
  }
  return is_low;
}
#endif

__device__ __forceinline__ void screen_four(Four& four) {
  const Settings& settings = four.settings;
  const float4 with_first_trait = four.sum<FACTORED>(0);
  Moments sums = moments(four);
#if COUNTED
  // With no call missing, such a pair also fails the bound below, and need only be looked for then.
  if (PLANES == 3 || settings.max_ld < 1) leave_out_by_cells(four);
#endif
  const Moments fit = explained(four, sums);
  const int near_limit = settings.max_ld < 1 ? leave_out_by_ld(four, sums) : 0;

  // A marker that the basis explains is no term of the model, and its record has a rest of 1.
  const float aa = four.of_row(REST), has_a = ADJUSTED ? four.of_row(IS_TERM) : 1, least_zz = 2e-7f * inverse(settings.n);
  const float4 rest_b = four.of_columns(REST);
  float ab[4], zz[4], alpha[4], beta[4], per_det[4], slack[4], drift[4], widen[4];
  int unsure = 0;
#pragma unroll
  for (int e = 0; e < 4; e++) {
    const float bb = at(rest_b, e), has_b = ADJUSTED ? at(four.of_columns(IS_TERM), e) : 1;
    const float za = (sums.za[e] - fit.za[e]) * has_a, zb = (sums.zb[e] - fit.zb[e]) * has_b;
    ab[e] = (sums.ab[e] - fit.ab[e]) * has_a * has_b;
    const float det = aa * bb - ab[e] * ab[e];
    per_det[e] = inverse(det);
    alpha[e] = (za * bb - zb * ab[e]) * per_det[e], beta[e] = (zb * aa - za * ab[e]) * per_det[e];

    const float kappa = 8 / 3.f * (aa + bb) * per_det[e], error = settings.moment_error + 3e-7f * kappa;
    float in_squares = 0;
#if COARSE
    float in_slopes = 0;
    const float step_a = four.of_row(STEP), step_b = at(four.of_columns(STEP), e);
    const float off_b = step_b * at(four.column_tally(VALUE_ERROR), e);
    if (!COUNTED) {
      const float off_a = step_a * four.row_tally(VALUE_ERROR);
      const float unit_aa = LEVELS * step_a * step_a, unit_bb = LEVELS * step_b * step_b;
      const float off_aa = unit_aa * four.row_tally(SQUARE_ERROR), size_aa = unit_aa * four.row_tally(SQUARE_ERROR + 1);
      const float off_bb = unit_bb * at(four.column_tally(SQUARE_ERROR), e);
      const float size_bb = unit_bb * at(four.column_tally(SQUARE_ERROR + 1), e);
      in_slopes = fmaxf(off_aa + size_aa * off_b, off_bb + size_bb * off_a);
      in_squares = off_aa * (size_bb + off_bb) + size_aa * off_bb;
    }
#endif
    const float squares = COARSE && !COUNTED ? sums.zz[e] + in_squares : sums.zz[e], length = root(squares);
    const float slopes = fabsf(alpha[e]) + fabsf(beta[e]), size = length + slopes;
    float in_basis = settings.basis_error * length, reach = 1, basis_size = size;
    drift[e] = error * size;
    float loss = drift[e] * size;
#if COARSE
    if (!COUNTED) drift[e] += in_slopes, loss += 2 * in_slopes * slopes + in_squares;
    if (ADJUSTED && (!GROUPED || settings.n_vectors)) {
      in_basis += step_a * (root(four.row_tally(VECTOR_ERROR)) + root(four.row_tally(VECTOR_ERROR + 1)) * off_b);
      reach = root(1.00001f - fminf(aa * has_a, bb * has_b));  // of a and b into the basis
      basis_size = root(fit.zz[e]) + slopes * reach;
    }
#endif
    if (ADJUSTED || !COUNTED) drift[e] += in_basis * reach, loss += in_basis * (2 * basis_size + in_basis);
    zz[e] = sums.zz[e] - fit.zz[e] - alpha[e] * za - beta[e] * zb - loss - drift[e] * drift[e] * kappa;
    if (!(det > 8 * settings.moment_error * (aa + bb)) | !(zz[e] > 2e-8f * squares + least_zz)) unsure |= 1 << e;
    slack[e] = FACTORED ? factored_error(four, e, length) : settings.product_error * length;
    widen[e] = 1 + error * kappa;
  }
  if (unsure & four.left) {
#if COUNTED
    if (PLANES == 2) leave_out_by_cells(four);
#elif !COARSE
#pragma unroll
    for (int e = 0; e < 4; e++) four.leave_out((sums.zz[e] == 0) << e & ~near_limit, ALIASED);
#endif
  }

  int first_hits = 0;
  const float unit_a = FACTORED ? four.of_row(STEP) * __ldg(settings.largest_weights) : four.of_row(UNIT) * PER_WEIGHT;
  const auto screen_trait = [&](int trait, const float4& with_trait) {
    const float4 br = four.of_columns(TRAITS + trait), unit_b = four.of_columns(FACTORED ? STEP : UNIT);
    const float ar = four.of_row(TRAITS + trait), cut = __ldg(four.cuts + CUTS * trait + 1);
    int found = unsure | near_limit;
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const float b = at(br, e), on_a = ar * at(rest_b, e) - b * ab[e], on_b = b * aa - ar * ab[e];
      const float zr = at(with_trait, e) * unit_a * at(unit_b, e) - alpha[e] * ar - beta[e] * b;
      const float wide = widen[e] * per_det[e], least_rss = 0.999999f - wide * fabsf(on_a * ar + on_b * b);
      const float most = fabsf(zr) + slack[e] + drift[e] * wide * (fabsf(on_a) + fabsf(on_b));
      if (!(most * most < cut * least_rss * zz[e])) found |= 1 << e;
    }
    if (trait == 0) first_hits = found;
    four.add_hits(found, trait);
  };
  screen_trait(0, with_first_trait);
  if (!FACTORED) four.for_sums<false, 4>(1, settings.n_traits, screen_trait);
  four.left &= ~first_hits;
}
