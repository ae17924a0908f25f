
// The linear test's screen, which follows screen.cu. docs/methods.md derives its bound, and analysis/pairs/linear.py
// makes the records. Each marker is shifted and scaled to a length of 1, and so is each trait's residual.
//
// Macro: COUNTED 1 takes the moments of calls from the counts; 0 takes those of dosages from `sums`.
// Planes of `sums`: ab times each trait and each vector; ab in each group (unless counted in one); a²b, ab², a²b².
// Those that are COARSE: the vectors', a²b and ab².

// Fields of a record. The sums with each trait follow, and then the coordinates in the basis.
enum Field { UNIT, STEP, IS_TERM, REST, MEAN, PER_SPREAD, VALUES, TRAITS = VALUES + 3 };

__device__ __forceinline__ void screen_four(Four& four) {
  const Settings& settings = four.settings;
  const int n_traits = settings.n_traits, n_vectors = settings.n_vectors, n_basis = n_vectors + settings.n_groups;
  const bool is_mean_counted = COUNTED && settings.n_groups == 1;
  float4 with_trait = four.sum<false>(0);
  // What one unit of a fine plane is worth, and one of a coarse plane.
  const float unit_a = four.of_row(UNIT), step_a = COARSE ? four.of_row(STEP) : unit_a;
  const float4 unit_b = four.of_columns(UNIT), step_b = COARSE ? four.of_columns(STEP) : unit_b;
  float ab[4] = {}, za[4], zb[4], zz[4];

#if COUNTED
#pragma unroll
  for (int e = 0; e < 4; e++) {
    za[e] = zb[e] = zz[e] = 0;
    float n[3][3];
    count_cells(four, e, n);
    float filled = 8388608.f;  // so that its low bits are the sum
#pragma unroll
    for (int c = 0; c < 9; c++) filled += __saturatef(n[c / 3][c % 3]) * (1 << c);
    if ((four.outcome[e] == TESTED) & __ldg(settings.aliased_cells + (__float_as_uint(filled) & 511)))
      four.outcome[e] = ALIASED;
#pragma unroll
    for (int p = 0; p < P; p++) {
      float b = 0, bb = 0;
#pragma unroll
      for (int q = 0; q < P; q++) {
        const float y = at(four.of_columns(VALUES + q), e), term = four.both[e][p][q] * y;
        b += term, bb += term * y;
      }
      const float x = four.of_row(VALUES + p);
      ab[e] += x * b, za[e] += x * x * b, zb[e] += x * bb, zz[e] += x * x * bb;
    }
  }
#else
  const float4 aab = four.sum<COARSE>(n_traits + n_basis), abb = four.sum<COARSE>(n_traits + n_basis + 1);
  const float4 aabb = four.sum<false>(n_traits + n_basis + 2);
#pragma unroll
  for (int e = 0; e < 4; e++) {
    const float unit = unit_a * at(unit_b, e), step = (COARSE ? LEVELS : 1) * step_a * at(step_b, e);
    za[e] = at(aab, e) * step * step_a, zb[e] = at(abb, e) * step * at(step_b, e), zz[e] = at(aabb, e) * unit * unit;
  }
#endif

  // What the basis explains of each sum of products.
  float fit_ab[4] = {}, fit_za[4] = {}, fit_zb[4] = {}, fit_zz[4] = {};
  const auto explain = [&](int k, const float4& sum, float unit, const float4& units) {
    const float4 b = four.of_columns(TRAITS + n_traits + k);
    const float a = four.of_row(TRAITS + n_traits + k);
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const float z = at(sum, e) * unit * at(units, e);
      fit_ab[e] += a * at(b, e), fit_za[e] += z * a, fit_zb[e] += z * at(b, e), fit_zz[e] += z * z;
    }
  };
#pragma unroll 4
  for (int k = 0; k < n_vectors; k++)
    explain(k, four.sum<COARSE>(n_traits + k),
            step_a * (COARSE ? __ldg(settings.largest_weights + n_traits + k) : PER_WEIGHT), step_b);
#pragma unroll 4
  for (int k = n_vectors; k < n_basis - is_mean_counted; k++) {
    const float4 sum = four.sum<false>(n_traits + k);
    explain(k, sum, unit_a * __ldg(settings.group_units + k - n_vectors), unit_b);
    if (!COUNTED) ab[0] += sum.x, ab[1] += sum.y, ab[2] += sum.z, ab[3] += sum.w;
  }

  // A marker that the basis explains is no term of the model, and its record has a rest of 1.
  const float mean_a = four.of_row(MEAN), aa = four.of_row(REST), has_a = four.of_row(IS_TERM);
  const float4 mean_b = four.of_columns(MEAN), rest_b = four.of_columns(REST), has_b = four.of_columns(IS_TERM);
  const float per_n = inverse(settings.n), per_root_n = is_mean_counted ? root(per_n) : 0;
  float alpha[4], beta[4], per_det[4], slack[4], drift[4], widen[4];
#pragma unroll
  for (int e = 0; e < 4; e++) {
    const float length = root(zz[e]), squares = zz[e], bb = at(rest_b, e);
    if (!COUNTED) ab[e] *= unit_a * at(unit_b, e);
    bool is_sure = true;
    if (settings.max_ld < 1) {
      const float per_spread = four.of_row(PER_SPREAD) * at(four.of_columns(PER_SPREAD), e);
      const float over = fabsf(ab[e] - mean_a * at(mean_b, e)) * per_spread - root(settings.max_ld);
      is_sure = fabsf(over) > settings.moment_error * per_spread + 5e-4f;
      if (four.outcome[e] == TESTED && is_sure && over > 0) four.outcome[e] = HIGH_LD;
    }
    if (!COUNTED && four.outcome[e] == TESTED && is_sure && squares == 0) four.outcome[e] = ALIASED;

    const float z = ab[e] * per_root_n;
    za[e] = (za[e] - fit_za[e] - z * mean_a) * has_a, zb[e] = (zb[e] - fit_zb[e] - z * at(mean_b, e)) * at(has_b, e);
    ab[e] = (ab[e] - fit_ab[e] - (is_mean_counted ? mean_a : 0) * at(mean_b, e)) * has_a * at(has_b, e);
    const float det = aa * bb - ab[e] * ab[e];
    per_det[e] = inverse(det);
    alpha[e] = (za[e] * bb - zb[e] * ab[e]) * per_det[e], beta[e] = (zb[e] * aa - za[e] * ab[e]) * per_det[e];
    zz[e] -= fit_zz[e] + z * z + alpha[e] * za[e] + beta[e] * zb[e];

    const float kappa = 8 / 3.f * (aa + bb) * per_det[e], slopes = fabsf(alpha[e]) + fabsf(beta[e]);
    const float size = length + slopes, error = settings.moment_error + 3e-7f * kappa;
    float in_basis = settings.basis_error * length, in_moments = 0, reach = 1, basis_size = size;
    slack[e] = settings.product_error * length;
#if COARSE
    const float off_b = at(step_b, e) * root(at(four.column_tally(VALUE_ERROR), e));
    const auto from_row = [&](int tally) { return root(four.row_tally(tally)) + root(four.row_tally(tally + 1)) * off_b; };
    if (!COUNTED) {
      const float off_a = step_a * root(four.row_tally(VALUE_ERROR));
      const float from_b = root(at(four.column_tally(SQUARE_ERROR), e)) + root(at(four.column_tally(SQUARE_ERROR + 1), e)) * off_a;
      in_moments = LEVELS * fmaxf(step_a * step_a * from_row(SQUARE_ERROR), at(step_b, e) * at(step_b, e) * from_b);
    }
    if (n_vectors) {
      in_basis += step_a * from_row(VECTOR_ERROR);
      reach = root(1.00001f - fminf(aa * has_a, bb * at(has_b, e)));  // of a and b into the basis
      basis_size = root(fit_zz[e]) + slopes * reach;
    }
#endif
    drift[e] = error * size + in_basis * reach + in_moments;
    zz[e] -= error * size * size + in_basis * (2 * basis_size + in_basis) + 2 * in_moments * slopes + drift[e] * drift[e] * kappa;
    is_sure &= (det > 0) & (settings.moment_error * kappa < 1 / 3.f) & (zz[e] > 2e-8f * squares + 2e-7f * per_n);
    // No comparison with this passes, so a pair that cannot be judged is a hit on every trait.
    if (!is_sure) slack[e] = __int_as_float(0x7fc00000);
    widen[e] = 1 + error * kappa;
  }

  int is_hit = 0;
#pragma unroll 1
  for (int trait = 0; trait < n_traits; trait++) {
    const float4 sum = with_trait, br = four.of_columns(TRAITS + trait);
    if (trait + 1 < n_traits) with_trait = four.sum<false>(trait + 1);
    const float ar = four.of_row(TRAITS + trait), cut = __ldg(four.cuts + 9 * trait + 1);
    int found = 0;
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const float b = at(br, e), on_a = (ar * at(rest_b, e) - b * ab[e]) * per_det[e], on_b = (b * aa - ar * ab[e]) * per_det[e];
      const float zr = at(sum, e) * (PER_WEIGHT * unit_a) * at(unit_b, e) - alpha[e] * ar - beta[e] * b;
      const float most = fabsf(zr) + slack[e] + drift[e] * widen[e] * (fabsf(on_a) + fabsf(on_b));
      const float least_rss = 0.999999f - widen[e] * fabsf(on_a * ar + on_b * b);
      if ((four.outcome[e] == TESTED) & !(most * most < cut * least_rss * zz[e])) found |= 1 << e;
    }
    if (trait == 0) is_hit = found;
    for (; found; found &= found - 1) four.hit(__ffs(found) - 1, trait);
  }
#pragma unroll
  for (int e = 0; e < 4; e++)
    if (is_hit >> e & 1) four.outcome[e] = NOT_COUNTED;
}
