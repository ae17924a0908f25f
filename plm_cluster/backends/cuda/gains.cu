// The running numbers of forward regression, in float64, a thread per marker i. `State` in `backends/base.py` defines
// them, and `cpu/gains.py` is the same arithmetic for the CPU.

// The first four fields of `FilterTally`, of which three are also the first of `REASONS`. KEPT is not counted.
enum Tally { KEPT = -1, MAX_MISSING, MIN_MAF, CONSTANT, WITH_MISSING, TALLIES };
constexpr int ALIASED = 3;  // the next of `REASONS`

struct Margins {
  double n_samples;
  double s_error;
  double c_error;
  double aliased;
  double slack;
  double c_drift;
};

// How far a marker's running numbers may be off, and so the bounds on its gain c² / s.
struct Errors {
  double css;
  double centred_norm;
  double s_error;
  double c_error;
  double least_s;  // of a marker that is not aliased

  __device__ Errors(double mean, double css, float drift, const Margins& margins)
      : css(css), least_s(margins.aliased * css) {
    const double norm = sqrt(css + margins.n_samples * mean * mean);
    centred_norm = sqrt(css);
    s_error = margins.s_error * norm * centred_norm + drift;
    c_error = margins.c_error * norm + margins.c_drift * centred_norm;
  }

  // It is 0 for a marker that may be aliased, or is left out.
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
__device__ double centred_squares(i64 called, i64 total, i64 squares) {
  const i64 n = max(called, 1ll);
  const i64 near = (total + n / 2) / n;
  const i64 off = total - near * called;
  return (double)(squares - near * (2 * total - near * called)) - (double)(off * off) / n;
}

// `moments` is [3][n_markers]: doubles with centred squares if it `is_real`, and otherwise whole numbers. `tally` is
// zero on entry.
extern "C" __global__ void start(double* mean, double* css, double* s, double* c, float* drift, float* rivalry,
                                 int n_markers, const i64* moments, int is_real, int n_samples, int top,
                                 double max_missing, double min_maf, u64* tally) {
  const i64 i = thread_index();
  int field = KEPT;
  if (i < n_markers) {
    const i64 first = moments[i];
    const i64 second = moments[n_markers + i];
    const i64 third = moments[2ll * n_markers + i];
    const double called = is_real ? __longlong_as_double(first) : first;
    const double total = is_real ? __longlong_as_double(second) : second;
    const double centred = is_real ? __longlong_as_double(third) : centred_squares(first, second, third);
    const double n = fmax(called, 1.0);
    const double full = called * top;
    field = (n_samples - called) / n_samples > max_missing                     ? MAX_MISSING
            : fmax(fmin(total, full - total), 0.0) / fmax(full, 1.0) < min_maf ? MIN_MAF
            : centred == 0                                                     ? CONSTANT
            : called < n_samples                                               ? WITH_MISSING
                                                                               : KEPT;
    const bool is_left_out = MAX_MISSING <= field && field <= CONSTANT;
    mean[i] = is_left_out ? -1 - field : total / n;
    css[i] = s[i] = is_left_out ? 0 : centred;
    c[i] = 0;
    drift[i] = rivalry[i] = 0;
  }
  for (int counted = 0; counted < TALLIES; counted++) {
    const int found = __syncthreads_count(field == counted);
    if (found && threadIdx.x == 0) atomicAdd(tally + counted, (u64)found);
  }
}

// `sums` is [n_columns][n_markers]. `factors` is [3][n_columns]: what a centred sum's square takes from s, what that
// sum adds to c, and the column's total.
extern "C" __global__ void advance(const double* mean, double* s, double* c, int n_markers, const double* sums,
                                   const double* factors, int n_columns) {
  const i64 i = thread_index();
  if (i >= n_markers) return;
  const double centre = mean[i];
  double squares = s[i];
  double product = c[i];
#pragma unroll 8
  for (int column = 0; column < n_columns; column++) {
    const double centred = sums[(i64)column * n_markers + i] - factors[2 * n_columns + column] * centre;
    squares -= factors[column] * centred * centred;
    product += factors[n_columns + column] * centred;
  }
  s[i] = squares;
  c[i] = product;
}

// The head of the list of contenders, zero on entry.
struct Head {
  u64 sure;  // the bits of the largest gain that is certain. Doubles that are not negative sort as their bits do.
  u64 n_aliased;
  u64 n_found;
};

struct Contender {
  i64 position;
  double at_most;
};

// Fills the head, but for the number found.
extern "C" __global__ void best(const double* mean, const double* css, const double* s, const double* c,
                                const float* drift, int n_markers, Margins margins, Head* head) {
  double sure = 0;
  unsigned n_aliased = 0;
  for (i64 i = thread_index(); i < n_markers; i += (i64)gridDim.x * blockDim.x) {
    const Errors errors(mean[i], css[i], drift[i], margins);
    sure = fmax(sure, errors.at_least(s[i], c[i]));
    n_aliased += errors.at_most(s[i], c[i]) < 0 && css[i] > 0;
  }
  sure = warp_max(sure);
  n_aliased = warp_sum(n_aliased);
  if (threadIdx.x % WARP != 0) return;
  const u64 bits = __double_as_longlong(sure);
  if (bits > *(volatile u64*)&head->sure) atomicMax(&head->sure, bits);
  if (n_aliased) atomicAdd(&head->n_aliased, (u64)n_aliased);
}

// Counts every contender, and lists the first `capacity` of them after the head.
extern "C" __global__ void collect(const double* mean, const double* css, const double* s, const double* c,
                                   const float* drift, int n_markers, Margins margins, Head* head, int capacity) {
  const i64 i = thread_index();
  if (i >= n_markers) return;
  const double at_most = Errors(mean[i], css[i], drift[i], margins).at_most(s[i], c[i]);
  if (at_most < fmax(__longlong_as_double(head->sure) - margins.slack, 0.0)) return;
  const u64 slot = atomicAdd(&head->n_found, 1ull);
  if (slot < capacity) ((Contender*)(head + 1))[slot] = {i, at_most};
}

// Each marker's place among `REASONS`, or -1 if it can be tested.
extern "C" __global__ void reasons(const double* mean, const double* css, const double* s, const double* c,
                                   const float* drift, int n_markers, Margins margins, signed char* found) {
  const i64 i = thread_index();
  if (i >= n_markers) return;
  const double at_most = Errors(mean[i], css[i], drift[i], margins).at_most(s[i], c[i]);
  found[i] = at_most >= 0 ? KEPT : css[i] > 0 ? ALIASED : (int)(-1 - mean[i]);
}

// Whether the model leaves more than the share `least` of a marker's squares.
__device__ __forceinline__ bool is_precise(double css, double s, double least) { return css > 0 && s > least * css; }

// Each column's largest gain. blockIdx.y is the column of `sums`, and of `best`.
extern "C" __global__ void peaks(const double* css, const double* s, int n_markers, const double* sums, double least,
                                 u64* best) {
  double numerator = 0;  // of the largest gain so far, which spares a division for each marker
  double denominator = 1;
  sums += (i64)blockIdx.y * n_markers;
  for (i64 i = thread_index(); i < n_markers; i += (i64)gridDim.x * blockDim.x) {
    const double c = sums[i];
    const double squares = s[i];
    if (is_precise(css[i], squares, least) && c * c * denominator > numerator * squares) {
      numerator = c * c;
      denominator = squares;
    }
  }
  const double gain = warp_max(numerator / denominator);
  if (threadIdx.x % WARP == 0) atomicMax(best + blockIdx.y, (u64)__double_as_longlong(gain));
}

// out[column][place] is the gain of the marker first + place * stride, or -1. blockIdx.y is the column.
extern "C" __global__ void sampled(const double* css, const double* s, int n_markers, const double* sums, double least,
                                   int first, int stride, int n_sampled, double* out) {
  const i64 place = thread_index();
  const i64 i = first + place * stride;
  if (place >= n_sampled) return;
  const double c = sums[(i64)blockIdx.y * n_markers + i];
  out[(i64)blockIdx.y * n_sampled + place] = is_precise(css[i], s[i], least) ? c * c / s[i] : -1;
}

struct Hit {
  int column;
  int position;
  double c;
  double s;
  double mean;
};

// Counts every hit in `n_found`, and lists the first `capacity` of them. blockIdx.y is the column.
extern "C" __global__ void hits(const double* mean, const double* css, const double* s, int n_markers,
                                const double* sums, double least, const double* cuts, unsigned* n_found, Hit* found,
                                int capacity) {
  const i64 i = thread_index();
  if (i >= n_markers || !is_precise(css[i], s[i], least)) return;
  const double c = sums[(i64)blockIdx.y * n_markers + i];
  if (c * c < cuts[blockIdx.y] * s[i]) return;
  const unsigned slot = atomicAdd(n_found, 1u);
  if (slot < capacity) found[slot] = {(int)blockIdx.y, (int)i, c, s[i], mean[i]};
}

// The head of the list of challengers.
struct Verdict {
  int n_lost;
  int n_challengers;
};

struct Challenger {
  int position;
  int step;
};

// Holds guessed steps against the markers, as `Backend.check` says. `sums` is [n_kept + n_steps - 1][n_markers]: the
// columns of steps that are kept, and then of all the guesses but the last. A block has a thread for each step or more.
extern "C" __global__ void check(const double* mean, const double* css, double* s, double* c, float* drift,
                                 float* rivalry, int n_markers, int first_position, const double* __restrict__ sums,
                                 const double* __restrict__ effects, const double* __restrict__ changes,
                                 const double* __restrict__ totals, int n_kept, int n_steps, double discount,
                                 double guessable, Margins margins, Verdict* verdict, int capacity) {
  constexpr int MOST_STEPS = 256;
  constexpr int AT_ONCE = 8;              // sums are loaded together, since a step's branches would hold each back
  __shared__ double gains[MOST_STEPS];    // of the guesses
  __shared__ double factors[MOST_STEPS];  // that turn a marker's gain into its rivalry
  if (threadIdx.x < n_steps) {
    const double gain = effects[n_kept + threadIdx.x] * effects[n_kept + threadIdx.x];
    gains[threadIdx.x] = gain;
    factors[threadIdx.x] = powf(discount, threadIdx.x) / fmax(gain, margins.slack);
  }
  __syncthreads();
  const int n_columns = n_kept + n_steps - 1;
  const i64 i = thread_index();
  if (i >= n_markers) return;
  const double centre = mean[i];
  const double guessable_squares = guessable * css[i];
  Errors errors(centre, css[i], drift[i], margins);
  double squares = s[i];
  double product = c[i];
  double drifted = drift[i];
  double largest = 0;           // rivalry
  int first_reached = n_steps;  // the first step whose guess the marker may reach
  int first_won = n_steps;      // and the first whose guess it surely beats

  auto take_out = [&](int column, double sum) {
    const double centred = sum - totals[column] * centre;
    const double effect = effects[column];
    const double error = changes[column] * errors.centred_norm;
    const double s_change = (2 * fabs(centred) + error) * error;
    squares -= centred * centred;
    product -= effect * centred;
    drifted += s_change;
    errors.s_error += s_change;
    errors.c_error += fabs(effect) * error;
  };
  auto try_step = [&](int step) {
    const double at_most = errors.at_most(squares, product);
    if (squares - drifted > guessable_squares) largest = fmax(largest, at_most * factors[step]);
    if (at_most < fmax(gains[step] - margins.slack, 0.0)) return;
    first_reached = min(first_reached, step);
    if (errors.at_least(squares, product) > gains[step] + margins.slack) first_won = min(first_won, step);
  };

#pragma unroll 8
  for (int column = 0; column < n_kept; column++) take_out(column, sums[(i64)column * n_markers + i]);
  if (n_kept) {
    s[i] = squares;
    c[i] = product;
    drift[i] = __double2float_ru(drifted);
  }
  try_step(0);
  for (int column = n_kept; column < n_columns; column += AT_ONCE) {
    double loaded[AT_ONCE];
#pragma unroll
    for (int later = 0; later < AT_ONCE; later++) {
      loaded[later] = sums[(i64)min(column + later, n_columns - 1) * n_markers + i];
    }
#pragma unroll
    for (int later = 0; later < AT_ONCE; later++) {
      if (column + later < n_columns) {
        take_out(column + later, loaded[later]);
        try_step(column + later + 1 - n_kept);
      }
    }
  }
  rivalry[i] = fmin(largest, 1e30);

  // A marker matters only if it reaches a step that is not yet lost.
  if (first_reached == n_steps || first_reached >= n_steps - *(volatile int*)&verdict->n_lost) return;
  if (first_reached < first_won) {
    const int slot = atomicAdd(&verdict->n_challengers, 1);
    if (slot < capacity) ((Challenger*)(verdict + 1))[slot] = {first_position + (int)i, first_reached};
    else first_won = first_reached;
  }
  atomicMax(&verdict->n_lost, n_steps - first_won);
}
