// Sums over projected markers in float64, a thread per marker. `projection.py` defines the rows and the tables, and
// `cpu/projected.py` is the same arithmetic for the CPU. Neighbours mostly share a point, so a warp reads one entry.
//
// Macro: SQUARED 1 gives Σ w x² in place of Σ w x, by the formula and from the table of `projected_squares.py`.

constexpr int PLACE_BYTES = 5, FRACTION_BITS = 24;
constexpr double CONSTANT = 1e-11;  // centred squares under this for each sample are rounding error

struct Marker {
  const unsigned char* row;
  unsigned long long low, high;  // the calls of the first 32 founders, and of the next 12
  int point;
  double way;

  __device__ Marker(const uint4* rows, long long marker, int chunks) : row((const unsigned char*)(rows + marker * chunks)) {
    const uint4 head = __ldg(rows + marker * chunks);
    point = (head.x >> FRACTION_BITS | head.y << 8) & 0xffff;
    way = (head.x & (1 << FRACTION_BITS) - 1) * (1.0 / (1 << FRACTION_BITS));
    low = head.y >> 8 | (unsigned long long)head.z << 24 | (unsigned long long)head.w << 56;
    high = head.w >> 8;
  }

  __device__ int call(int founder) const {
    if (founder < 44) return (unsigned)((founder < 32 ? low : high) >> 2 * (founder & 31)) & 3;
    return call_in(row[PLACE_BYTES + founder / 4], founder);
  }
};

// A small whole number as a double, without the slow conversion.
__device__ __forceinline__ double real(int value) { return __hiloint2double(0x43300000, value + 4) - (0x1p52 + 4); }

#if SQUARED
// `table` is [n_columns][3][n_rows][n_families]. blockIdx.y counts groups of WIDTH columns.
template <int WIDTH>
__device__ void sums(const uint4* rows, int n_markers, int chunks, const int2* parents, int n_families,
                     const double* table, int n_rows, const long long* offsets, int n_columns, const double* means,
                     int has_means, double* out) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x, size = (long long)n_rows * n_families;
  if (i >= n_markers) return;
  const Marker marker(rows, i, chunks);
  const int first = blockIdx.y * WIDTH;
  double squares[WIDTH] = {}, absent[WIDTH] = {};
  for (int family = 0; family < n_families; family++) {
    const int2 founders = __ldg(parents + family);
    const int p = marker.call(founders.x), q = marker.call(founders.y);
    const bool is_missing = p == 3 || q == 3;
    const double base = real(is_missing ? 0 : p), step = real(is_missing ? 0 : q - p);
    const double to_right = step * marker.way, to_left = step - to_right;
#pragma unroll
    for (int c = 0; c < WIDTH; c++) {
      const double* entry = table + min(first + c, n_columns - 1) * 3 * size + family;
      const double *left = entry + (1 + marker.point) * n_families, *right = left + n_families;
      const double total = __ldg(entry);
      absent[c] += is_missing ? total : 0;
      squares[c] += base * (base * total + 2 * (to_left * __ldg(left) + to_right * __ldg(right)));
      squares[c] += to_left * (to_left * __ldg(left + size) + 2 * to_right * __ldg(left + 2 * size));
      squares[c] += to_right * to_right * __ldg(right + size);
    }
  }
#pragma unroll
  for (int c = 0; c < WIDTH; c++)
    if (first + c < n_columns) {
      const double mean = has_means && absent[c] ? means[offsets[first + c] + i] : 0;
      out[(long long)(first + c) * n_markers + i] = squares[c] + absent[c] * mean * mean;
    }
}
#else
// `table` is [n_columns][n_rows][n_families]. blockIdx.y counts groups of WIDTH columns.
template <int WIDTH>
__device__ void sums(const uint4* rows, int n_markers, int chunks, const int2* parents, int n_families,
                     const double* table, int n_rows, const long long* offsets, int n_columns, const double* means,
                     int has_means, double* out) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x, size = (long long)n_rows * n_families;
  if (i >= n_markers) return;
  const Marker marker(rows, i, chunks);
  const int first = blockIdx.y * WIDTH, at = (1 + marker.point) * n_families;
  double left[WIDTH] = {}, right[WIDTH] = {}, base[WIDTH] = {}, absent[WIDTH] = {};
  for (int family = 0; family < n_families; family++) {
    const int2 own = __ldg(parents + family);
    const int p = marker.call(own.x), q = marker.call(own.y);
    const bool is_missing = p == 3 || q == 3;
    const double call = real(is_missing ? 0 : p), step = real(is_missing ? 0 : q - p);
#pragma unroll
    for (int c = 0; c < WIDTH; c++) {
      const double* entry = table + min(first + c, n_columns - 1) * size + family;
      const double total = __ldg(entry);
      base[c] += call * total;
      absent[c] += is_missing ? total : 0;
      left[c] += step * __ldg(entry + at);
      right[c] += step * __ldg(entry + at + n_families);
    }
  }
#pragma unroll
  for (int c = 0; c < WIDTH; c++)
    if (first + c < n_columns) {
      const double filled = has_means && absent[c] ? absent[c] * means[offsets[first + c] + i] : 0;
      out[(long long)(first + c) * n_markers + i] = base[c] + left[c] + marker.way * (right[c] - left[c]) + filled;
    }
}
#endif

#define SUMS(name, width)                                                                                            \
  extern "C" __global__ void name(const uint4* rows, int n_markers, int chunks, const int2* parents, int n_families, \
                                  const double* table, int n_rows, const long long* offsets, int n_columns,          \
                                  const double* means, int has_means, double* out) {                                 \
    sums<width>(rows, n_markers, chunks, parents, n_families, table, n_rows, offsets, n_columns, means, has_means,   \
                out);                                                                                                \
  }
SUMS(sums_one, 1)
SUMS(sums_wide, 4)

// out[3][n_markers]: the count, the sum and the centred sum of squares. `table` is [3][n_rows][n_families].
extern "C" __global__ void moments(const uint4* rows, int n_markers, int chunks, const int2* parents, int n_families,
                                   const double* table, int n_rows, double* out) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x, size = (long long)n_rows * n_families;
  if (i >= n_markers) return;
  const Marker marker(rows, i, chunks);
  const double t = marker.way, u = 1 - t;
  double called = 0, total = 0, squares = 0;
  for (int family = 0; family < n_families; family++) {
    const int p = marker.call(parents[family].x), q = marker.call(parents[family].y);
    if (p == 3 || q == 3) continue;
    const double *left = table + (1 + marker.point) * n_families + family, *right = left + n_families;
    const double n = table[family], base = real(p), step = real(q - p), h = u * left[0] + t * right[0];
    const double hh = u * u * left[size] + 2 * t * u * left[2 * size] + t * t * right[size];
    called += n;
    total += n * base + step * h;
    squares += n * base * base + step * (2 * base * h + step * hh);
  }
  const double css = squares - total * total / fmax(called, 1.0);
  out[i] = called;
  out[n_markers + i] = total;
  out[2ll * n_markers + i] = css > CONSTANT * called ? css : 0;
}
