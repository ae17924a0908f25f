// The running numbers of forward regression, in float64, a thread per marker. `backends/base.py` defines them, and
// `cpu/gains.py` is the same arithmetic for the CPU.


struct Margins {
  double n_samples, s_error, c_error, aliased, slack, c_drift;
};

__device__ __forceinline__ long long thread_index() { return blockIdx.x * (long long)blockDim.x + threadIdx.x; }

// How far a marker's running numbers may be off.
struct Errors {
  double css, centred_norm, s_error, c_error, least_s;

  __device__ Errors(double mean, double css, float drift, const Margins& margins) : css(css), least_s(margins.aliased * css) {
    const double norm = sqrt(css + margins.n_samples * mean * mean);
    centred_norm = sqrt(css);
    s_error = margins.s_error * norm * centred_norm + drift;
    c_error = margins.c_error * norm + margins.c_drift * centred_norm;
  }

  __device__ double at_least(double s, double c) const {
    const double low = fmax(fabs(c) - c_error, 0.0);
    return css > 0 && s - s_error > least_s ? low * low / (s + s_error) : 0.0;
  }

  // It is -1 for a marker that is certainly aliased, or left out.
  __device__ double at_most(double s, double c) const {
    const double high = fabs(c) + c_error;
    return css > 0 && s + s_error >= least_s ? high * high / fmax(s - s_error, least_s) : -1.0;
  }
};

// About a whole number near the mean, the sum of squares is exact in integers.
__device__ double centred_squares(long long called, long long total, long long squares) {
  const long long n = max(called, 1ll), near = (total + n / 2) / n, off = total - near * called;
  return (double)(squares - near * (2 * total - near * called)) - (double)(off * off) / n;
}

// `moments` is [3][n_markers]: doubles with centred squares if it `is_real`, and otherwise whole numbers. `tally`, zero
// on entry, counts the markers by the fields of `FilterTally`.
extern "C" __global__ void start(double* mean, double* css, double* s, double* c, float* drift, float* rivalry,
                                 int n_markers, const long long* moments, int is_real, int n_samples, int top,
                                 double max_missing, double min_maf, u64* tally) {
  const long long i = thread_index();
  int reason = -1;
  if (i < n_markers) {
    const long long first = moments[i], second = moments[n_markers + i], third = moments[2ll * n_markers + i];
    const double called = is_real ? __longlong_as_double(first) : first;
    const double total = is_real ? __longlong_as_double(second) : second;
    const double centred = is_real ? __longlong_as_double(third) : centred_squares(first, second, third);
    const double n = fmax(called, 1.0), full = called * top;
    reason = (n_samples - called) / n_samples > max_missing                     ? 0
             : fmax(fmin(total, full - total), 0.0) / fmax(full, 1.0) < min_maf ? 1
             : centred == 0                                                     ? 2
             : called < n_samples                                               ? 3
                                                                                : -1;
    const bool is_left_out = 0 <= reason && reason <= 2;
    mean[i] = is_left_out ? -1 - reason : total / n;
    css[i] = s[i] = is_left_out ? 0 : centred;
    c[i] = 0;
    drift[i] = rivalry[i] = 0;
  }
  for (int k = 0; k < 4; k++) {
    const int found = __syncthreads_count(reason == k);
    if (found && !threadIdx.x) atomicAdd(tally + k, (u64)found);
  }
}

// `sums` is [n_columns][n_markers] and `factors` is [3][n_columns].
extern "C" __global__ void advance(const double* mean, double* s, double* c, int n_markers, const double* sums,
                                   const double* factors, int n_columns) {
  const long long i = thread_index();
  if (i >= n_markers) return;
  const double centre = mean[i];
  double squares = s[i], product = c[i];
#pragma unroll 8
  for (int k = 0; k < n_columns; k++) {
    const double d = sums[(long long)k * n_markers + i] - factors[2 * n_columns + k] * centre;
    squares -= factors[k] * d * d;
    product += factors[n_columns + k] * d;
  }
  s[i] = squares;
  c[i] = product;
}

// The head of the list of contenders, zero on entry. Doubles that are not negative sort as their bits do.
struct Head {
  u64 sure, n_aliased, n_found;
};

struct Contender {
  long long position;
  double at_most;
};

extern "C" __global__ void best(const double* mean, const double* css, const double* s, const double* c,
                                const float* drift, int n_markers, Margins margins, Head* head) {
  double sure = 0;
  unsigned n_aliased = 0;
  for (long long i = thread_index(); i < n_markers; i += (long long)gridDim.x * blockDim.x) {
    const Errors errors(mean[i], css[i], drift[i], margins);
    sure = fmax(sure, errors.at_least(s[i], c[i]));
    n_aliased += errors.at_most(s[i], c[i]) < 0 && css[i] > 0;
  }
  for (int other = 1; other < 32; other *= 2) {
    sure = fmax(sure, __shfl_xor_sync(ALL_LANES, sure, other));
    n_aliased += __shfl_xor_sync(ALL_LANES, n_aliased, other);
  }
  if (threadIdx.x & 31) return;
  const u64 bits = __double_as_longlong(sure);
  if (bits > *(volatile u64*)&head->sure) atomicMax(&head->sure, bits);
  if (n_aliased) atomicAdd(&head->n_aliased, (u64)n_aliased);
}

// Counts every contender, and lists the first `capacity` of them after the head.
extern "C" __global__ void collect(const double* mean, const double* css, const double* s, const double* c,
                                   const float* drift, int n_markers, Margins margins, Head* head, int capacity) {
  const long long i = thread_index();
  if (i >= n_markers) return;
  const double at_most = Errors(mean[i], css[i], drift[i], margins).at_most(s[i], c[i]);
  if (at_most < fmax(__longlong_as_double(head->sure) - margins.slack, 0.0)) return;
  const u64 slot = atomicAdd(&head->n_found, 1ull);
  if (slot < capacity) ((Contender*)(head + 1))[slot] = {i, at_most};
}

// Each marker's place among `REASONS`, or -1 if it can be tested.
extern "C" __global__ void reasons(const double* mean, const double* css, const double* s, const double* c,
                                   const float* drift, int n_markers, Margins margins, signed char* found) {
  const long long i = thread_index();
  if (i >= n_markers) return;
  const double at_most = Errors(mean[i], css[i], drift[i], margins).at_most(s[i], c[i]);
  found[i] = at_most >= 0 ? -1 : css[i] > 0 ? 3 : (int)(-1 - mean[i]);
}

__device__ __forceinline__ bool is_precise(double css, double s, double least) { return css > 0 && s > least * css; }

// blockIdx.y is the column of `sums`, and of `best`.
extern "C" __global__ void peaks(const double* css, const double* s, int n_markers, const double* sums, double least,
                                 u64* best) {
  double squares = 0, over = 1;  // the largest gain, as a fraction
  sums += (long long)blockIdx.y * n_markers;
  for (long long i = thread_index(); i < n_markers; i += (long long)gridDim.x * blockDim.x) {
    const double c = sums[i], own = s[i];
    if (is_precise(css[i], own, least) && c * c * over > squares * own) squares = c * c, over = own;
  }
  double gain = squares / over;
  gain = warp_max(gain);
  if (!(threadIdx.x & 31)) atomicMax(best + blockIdx.y, (u64)__double_as_longlong(gain));
}

// out[column][j] is the gain of the marker first + j * stride, or -1. blockIdx.y is the column.
extern "C" __global__ void sampled(const double* css, const double* s, int n_markers, const double* sums, double least,
                                   int first, int stride, int n_sampled, double* out) {
  const long long j = thread_index(), i = first + j * stride;
  if (j >= n_sampled) return;
  const double c = sums[(long long)blockIdx.y * n_markers + i];
  out[(long long)blockIdx.y * n_sampled + j] = is_precise(css[i], s[i], least) ? c * c / s[i] : -1;
}

struct Hit {
  int column, position;
  double c, s, mean;
};

// Counts every hit in `n_found`, and lists the first `capacity` of them. blockIdx.y is the column.
extern "C" __global__ void hits(const double* mean, const double* css, const double* s, int n_markers,
                                const double* sums, double least, const double* cuts, unsigned* n_found, Hit* found,
                                int capacity) {
  const long long i = thread_index();
  if (i >= n_markers || !is_precise(css[i], s[i], least)) return;
  const double c = sums[(long long)blockIdx.y * n_markers + i];
  if (c * c < cuts[blockIdx.y] * s[i]) return;
  const unsigned slot = atomicAdd(n_found, 1u);
  if (slot < capacity) found[slot] = {(int)blockIdx.y, (int)i, c, s[i], mean[i]};
}

struct Verdict {
  int n_lost, n_challengers;
};

struct Challenger {
  int position, step;
};

// `sums` is [n_kept + n_steps - 1][n_markers]. There are no more steps than a block has threads.
extern "C" __global__ void check(const double* mean, const double* css, double* s, double* c, float* drift, float* rivalry,
                                 int n_markers, int first_position, const double* __restrict__ sums,
                                 const double* __restrict__ effects, const double* __restrict__ changes,
                                 const double* __restrict__ totals, int n_kept, int n_steps, double discount,
                                 double guessable, Margins margins, Verdict* verdict, int capacity) {
  __shared__ double gains[256], factors[256];
  if (threadIdx.x < n_steps) {
    const double gain = effects[n_kept + threadIdx.x] * effects[n_kept + threadIdx.x];
    gains[threadIdx.x] = gain;
    factors[threadIdx.x] = powf(discount, threadIdx.x) / fmax(gain, margins.slack);
  }
  __syncthreads();
  const int n_columns = n_kept + n_steps - 1;
  const long long i = thread_index();
  if (i >= n_markers) return;
  const double centre = mean[i], guessable_squares = guessable * css[i];
  Errors errors(centre, css[i], drift[i], margins);
  double squares = s[i], product = c[i], drifted = drift[i], largest = 0;
  int first_reached = n_steps, first_won = n_steps;

  auto take_out = [&](int column, double sum) {
    const double d = sum - totals[column] * centre;
    const double effect = effects[column], d_error = changes[column] * errors.centred_norm;
    const double s_change = (2 * fabs(d) + d_error) * d_error;
    squares -= d * d;
    product -= effect * d;
    drifted += s_change;
    errors.s_error += s_change;
    errors.c_error += fabs(effect) * d_error;
  };
  auto try_step = [&](int step) {
    const double at_most = errors.at_most(squares, product);
    if (squares - drifted > guessable_squares) largest = fmax(largest, at_most * factors[step]);
    if (at_most < fmax(gains[step] - margins.slack, 0.0)) return;
    first_reached = min(first_reached, step);
    if (errors.at_least(squares, product) > gains[step] + margins.slack) first_won = min(first_won, step);
  };

#pragma unroll 8
  for (int column = 0; column < n_kept; column++) take_out(column, sums[(long long)column * n_markers + i]);
  if (n_kept) s[i] = squares, c[i] = product, drift[i] = __double2float_ru(drifted);
  try_step(0);
  for (int column = n_kept; column < n_columns; column += 8) {
    double d[8];  // loaded together, since the branches of a step would hold each load back
#pragma unroll
    for (int k = 0; k < 8; k++) d[k] = sums[(long long)min(column + k, n_columns - 1) * n_markers + i];
#pragma unroll
    for (int k = 0; k < 8; k++)
      if (column + k < n_columns) take_out(column + k, d[k]), try_step(column + k + 1 - n_kept);
  }
  rivalry[i] = fmin(largest, 1e30);

  if (first_reached == n_steps || first_reached >= n_steps - *(volatile int*)&verdict->n_lost) return;
  if (first_reached < first_won) {
    const int slot = atomicAdd(&verdict->n_challengers, 1);
    if (slot < capacity) ((Challenger*)(verdict + 1))[slot] = {first_position + (int)i, first_reached};
    else first_won = first_reached;
  }
  atomicMax(&verdict->n_lost, n_steps - first_won);
}
