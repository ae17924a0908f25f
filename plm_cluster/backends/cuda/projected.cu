// Sums over projected markers in float64, a thread per marker i. `projection.py` defines the rows and the tables, and
// `cpu/projected.py` is the same arithmetic for the CPU. Neighbours mostly share a point, so a warp reads one entry.
//
// Macro: SQUARED 1 gives Σ w x² in place of Σ w x, by the formula and from the table of `projected_squares.py`.

constexpr int PLACE_BYTES = 5;  // which begin a row: the fraction of the way to the next point, and then the point
constexpr int FRACTION_BITS = 24;
constexpr double CONSTANT = 1e-11;  // centred squares under this for each sample are rounding error

// A small whole number as a double, without the slow conversion.
__device__ __forceinline__ double real(int value) { return __hiloint2double(0x43300000, value + 4) - (0x1p52 + 4); }

// In a family, a sample's dosage is `base`, the first parent's call, and its share of the `step` to the second's. Both
// are 0 if either parent has no call.
struct InFamily {
  bool is_missing;
  double base;
  double step;
};

struct Marker {
  const unsigned char* row;
  u64 low;   // the calls of the first 32 founders
  u64 high;  // and of the next 12
  int point;
  double way;

  __device__ Marker(const uint4* rows, i64 marker, int chunks) : row((const unsigned char*)(rows + marker * chunks)) {
    const uint4 head = __ldg(rows + marker * chunks);
    point = (head.x >> FRACTION_BITS | head.y << 8) & 0xffff;
    way = (head.x & ((1 << FRACTION_BITS) - 1)) * (1.0 / (1 << FRACTION_BITS));
    low = head.y >> 8 | (u64)head.z << 24 | (u64)head.w << 56;
    high = head.w >> 8;
  }

  __device__ int call(int founder) const {
    if (founder < 44) return (unsigned)((founder < 32 ? low : high) >> 2 * (founder & 31)) & 3;
    return call_in(row[PLACE_BYTES + founder / 4], founder);
  }

  __device__ InFamily in_family(int2 parents) const {
    const int first_call = call(parents.x);
    const int second_call = call(parents.y);
    const bool is_missing = first_call == MISSING_CALL || second_call == MISSING_CALL;
    return {is_missing, real(is_missing ? 0 : first_call), real(is_missing ? 0 : second_call - first_call)};
  }
};

#if SQUARED
// `table` is [n_columns][3][n_rows][n_families]. blockIdx.y counts groups of WIDTH columns.
template <int WIDTH>
__device__ void sums(const uint4* rows, int n_markers, int chunks, const int2* parents, int n_families,
                     const double* table, int n_rows, const i64* offsets, int n_columns, const double* means,
                     int has_means, double* out) {
  const i64 i = thread_index();
  const i64 size = (i64)n_rows * n_families;
  if (i >= n_markers) return;
  const Marker marker(rows, i, chunks);
  const int first = blockIdx.y * WIDTH;
  double squares[WIDTH] = {};
  double absent[WIDTH] = {};  // the weights of the families that have no call
  for (int family = 0; family < n_families; family++) {
    const auto [is_missing, base, step] = marker.in_family(__ldg(parents + family));
    const double to_right = step * marker.way;
    const double to_left = step - to_right;
#pragma unroll
    for (int column = 0; column < WIDTH; column++) {
      const double* entry = table + min(first + column, n_columns - 1) * 3 * size + family;
      const double* left = entry + (1 + marker.point) * n_families;
      const double* right = left + n_families;
      const double total = __ldg(entry);
      absent[column] += is_missing ? total : 0;
      squares[column] += base * (base * total + 2 * (to_left * __ldg(left) + to_right * __ldg(right)));
      squares[column] += to_left * (to_left * __ldg(left + size) + 2 * to_right * __ldg(left + 2 * size));
      squares[column] += to_right * to_right * __ldg(right + size);
    }
  }
#pragma unroll
  for (int column = 0; column < WIDTH; column++) {
    if (first + column < n_columns) {
      const double mean = has_means && absent[column] ? means[offsets[first + column] + i] : 0;
      out[(i64)(first + column) * n_markers + i] = squares[column] + absent[column] * mean * mean;
    }
  }
}
#else
// `table` is [n_columns][n_rows][n_families]. blockIdx.y counts groups of WIDTH columns.
template <int WIDTH>
__device__ void sums(const uint4* rows, int n_markers, int chunks, const int2* parents, int n_families,
                     const double* table, int n_rows, const i64* offsets, int n_columns, const double* means,
                     int has_means, double* out) {
  const i64 i = thread_index();
  const i64 size = (i64)n_rows * n_families;
  if (i >= n_markers) return;
  const Marker marker(rows, i, chunks);
  const int first = blockIdx.y * WIDTH;
  const int to_point = (1 + marker.point) * n_families;
  double left[WIDTH] = {};  // the sums of the steps, at the points on either side
  double right[WIDTH] = {};
  double bases[WIDTH] = {};
  double absent[WIDTH] = {};  // the weights of the families that have no call
  for (int family = 0; family < n_families; family++) {
    const auto [is_missing, base, step] = marker.in_family(__ldg(parents + family));
#pragma unroll
    for (int column = 0; column < WIDTH; column++) {
      const double* entry = table + min(first + column, n_columns - 1) * size + family;
      const double total = __ldg(entry);
      bases[column] += base * total;
      absent[column] += is_missing ? total : 0;
      left[column] += step * __ldg(entry + to_point);
      right[column] += step * __ldg(entry + to_point + n_families);
    }
  }
#pragma unroll
  for (int column = 0; column < WIDTH; column++) {
    if (first + column < n_columns) {
      const double filled = has_means && absent[column] ? absent[column] * means[offsets[first + column] + i] : 0;
      const double of_calls = bases[column] + left[column] + marker.way * (right[column] - left[column]);
      out[(i64)(first + column) * n_markers + i] = of_calls + filled;
    }
  }
}
#endif

#define SUMS(name, width)                                                                                            \
  extern "C" __global__ void name(const uint4* rows, int n_markers, int chunks, const int2* parents, int n_families, \
                                  const double* table, int n_rows, const i64* offsets, int n_columns,                \
                                  const double* means, int has_means, double* out) {                                 \
    sums<width>(rows, n_markers, chunks, parents, n_families, table, n_rows, offsets, n_columns, means, has_means,   \
                out);                                                                                                \
  }
SUMS(sums_one, 1)
SUMS(sums_wide, 4)

// out[3][n_markers]: the count, the sum and the centred sum of squares. `table` is [3][n_rows][n_families].
extern "C" __global__ void moments(const uint4* rows, int n_markers, int chunks, const int2* parents, int n_families,
                                   const double* table, int n_rows, double* out) {
  const i64 i = thread_index();
  const i64 size = (i64)n_rows * n_families;
  if (i >= n_markers) return;
  const Marker marker(rows, i, chunks);
  const double of_right = marker.way;
  const double of_left = 1 - of_right;
  double called = 0;
  double total = 0;
  double squares = 0;
  for (int family = 0; family < n_families; family++) {
    const auto [is_missing, base, step] = marker.in_family(__ldg(parents + family));
    if (is_missing) continue;
    const double* left = table + (1 + marker.point) * n_families + family;
    const double* right = left + n_families;
    const double n = table[family];
    const double shares = of_left * left[0] + of_right * right[0];  // their sum over the family
    const double squared_shares =
        of_left * of_left * left[size] + 2 * of_right * of_left * left[2 * size] + of_right * of_right * right[size];
    called += n;
    total += n * base + step * shares;
    squares += n * base * base + step * (2 * base * shares + step * squared_shares);
  }
  const double css = squares - total * total / fmax(called, 1.0);
  out[i] = called;
  out[n_markers + i] = total;
  out[2ll * n_markers + i] = css > CONSTANT * called ? css : 0;
}
