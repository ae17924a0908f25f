
// The linear test's screen, which follows screen.cu. docs/methods.md derives its bound, and analysis/pairs/linear.py
// makes the records. Each marker is shifted and scaled to a length of 1, and so is each trait's residual.
//
// Macro: COUNTED 1 takes the moments of calls from the counts; 0 takes those of dosages from `sums`.
// Planes of `sums`: ab times each trait and each vector; ab in each group (unless counted in one); a²b, ab², a²b².

// Fields of a record. The sums with each trait follow, and then the coordinates in the basis.
enum Field { UNIT, IS_TERM, REST, MEAN, PER_SPREAD, VALUES, TRAITS = VALUES + 3 };

__device__ __forceinline__ void screen_four(Four& four) {
  const Settings& settings = four.settings;
  const int n_traits = settings.n_traits, n_basis = settings.n_vectors + settings.n_groups;
  const bool is_mean_counted = COUNTED && settings.n_groups == 1;
  float4 with_trait = four.sum(0);
  const float unit_a = four.of_row(UNIT);
  const float4 unit_b = four.of_columns(UNIT);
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
    if ((four.outcome[e] == TESTED) & __ldg(settings.aliased_cells + (__float_as_uint(filled) & 511))) four.outcome[e] = ALIASED;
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
  const float4 aab = four.sum(n_traits + n_basis), abb = four.sum(n_traits + n_basis + 1);
  const float4 aabb = four.sum(n_traits + n_basis + 2);
#pragma unroll
  for (int e = 0; e < 4; e++) {
    const float unit = unit_a * at(unit_b, e);
    za[e] = at(aab, e) * unit * unit_a, zb[e] = at(abb, e) * unit * at(unit_b, e), zz[e] = at(aabb, e) * unit * unit;
  }
#endif

  // What the basis explains of each sum of products, with z in the planes' units.
  float fit_ab[4] = {}, fit_za[4] = {}, fit_zb[4] = {}, fit_zz[4] = {};
#pragma unroll 4
  for (int k = 0; k < n_basis - is_mean_counted; k++) {
    const float4 sum = four.sum(n_traits + k), b = four.of_columns(TRAITS + n_traits + k);
    const float a = four.of_row(TRAITS + n_traits + k), unit = __ldg(settings.basis_units + k);
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const float z = at(sum, e) * unit;
      fit_ab[e] += a * at(b, e), fit_za[e] += z * a, fit_zb[e] += z * at(b, e), fit_zz[e] += z * z;
      if (!COUNTED && k >= settings.n_vectors) ab[e] += at(sum, e);
    }
  }

  // A marker that the basis explains is no term of the model, and its record has a rest of 1.
  const float mean_a = four.of_row(MEAN), aa = four.of_row(REST), has_a = four.of_row(IS_TERM);
  const float4 mean_b = four.of_columns(MEAN), rest_b = four.of_columns(REST), has_b = four.of_columns(IS_TERM);
  const float per_n = inverse(settings.n), per_root_n = is_mean_counted ? root(per_n) : 0;
  float alpha[4], beta[4], per_det[4], slack[4], doubt[4], main_factor[4];
#pragma unroll
  for (int e = 0; e < 4; e++) {
    const float unit = unit_a * at(unit_b, e), length = root(zz[e]), squares = zz[e];
    if (!COUNTED) ab[e] *= unit;
    bool is_sure = true;
    if (settings.max_ld < 1) {
      const float per_spread = four.of_row(PER_SPREAD) * at(four.of_columns(PER_SPREAD), e);
      const float over = fabsf(ab[e] - mean_a * at(mean_b, e)) * per_spread - root(settings.max_ld);
      is_sure = fabsf(over) > settings.moment_error * per_spread + 5e-5f;
      if (four.outcome[e] == TESTED && is_sure && over > 0) four.outcome[e] = HIGH_LD;
    }
    if (!COUNTED && four.outcome[e] == TESTED && is_sure && squares == 0) four.outcome[e] = ALIASED;

    const float z = ab[e] * per_root_n, bb = at(rest_b, e);
    za[e] = (za[e] - fit_za[e] * unit - z * mean_a) * has_a;
    zb[e] = (zb[e] - fit_zb[e] * unit - z * at(mean_b, e)) * at(has_b, e);
    zz[e] = zz[e] - fit_zz[e] * unit * unit - z * z;
    ab[e] = (ab[e] - fit_ab[e] - (is_mean_counted ? mean_a : 0) * at(mean_b, e)) * has_a * at(has_b, e);
    const float det = aa * bb - ab[e] * ab[e];
    per_det[e] = inverse(det);
    alpha[e] = (za[e] * bb - zb[e] * ab[e]) * per_det[e], beta[e] = (zb[e] * aa - za[e] * ab[e]) * per_det[e];

    const float kappa = 8 / 3.f * (aa + bb) * per_det[e], size = length + fabsf(alpha[e]) + fabsf(beta[e]);
    const float error = settings.moment_error + 3e-7f * kappa, in_basis = settings.basis_error * length;
    const float drift = error * size + in_basis;
    doubt[e] = drift * drift * kappa;
    zz[e] -= alpha[e] * za[e] + beta[e] * zb[e] + error * size * size + in_basis * (2 * size + in_basis) + doubt[e];
    is_sure &= (det > 0) & (settings.moment_error * kappa < 1 / 3.f) & (zz[e] > 2e-8f * squares + 2e-7f * per_n);
    // No comparison with this passes, so a pair that cannot be judged is a hit on every trait.
    slack[e] = is_sure ? settings.product_error * length : __int_as_float(0x7fc00000);
    main_factor[e] = per_det[e] * (1 + settings.moment_error * kappa);
  }

  int is_hit = 0;
#pragma unroll 1
  for (int trait = 0; trait < n_traits; trait++) {
    const float4 sum = with_trait, br = four.of_columns(TRAITS + trait);
    if (trait + 1 < n_traits) with_trait = four.sum(trait + 1);
    const float ar = four.of_row(TRAITS + trait), cut = __ldg(four.cuts + 9 * trait + 1);
    int found = 0;
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const float b = at(br, e), bb = at(rest_b, e);
      const float main = fabsf(ar * ar * bb + b * (b * aa - 2 * ar * ab[e])) * main_factor[e];
      const float zr = at(sum, e) * (PER_WEIGHT * unit_a) * at(unit_b, e) - alpha[e] * ar - beta[e] * b;
      const float most = fabsf(zr) + slack[e] + root(doubt[e] * main);
      if ((four.outcome[e] == TESTED) & !(most * most < cut * (0.999999f - main) * zz[e])) found |= 1 << e;
    }
    if (trait == 0) is_hit = found;
    for (; found; found &= found - 1) four.hit(__ffs(found) - 1, trait);
  }
#pragma unroll
  for (int e = 0; e < 4; e++)
    if (is_hit >> e & 1) four.outcome[e] = NOT_COUNTED;
}
