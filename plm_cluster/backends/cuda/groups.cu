// How a thread's pairs lie in the screens that take matrix products, and what groups of samples explain of their z = ab.
// That is taken from the counts as they grow, one group after another, so that no group's sum is ever written to memory.
//
// A record begins with the value of each bit plane, and ends with the marker's coordinate along each group.
// Precision: float32, with the error that `Recipe.errors` gives.

// A piece is one of a thread's two rows with four neighbouring columns, which sides.cu has put in two units.
constexpr int ACROSS = WIDTH / 16, PIECES = 2 * ACROSS;

// With a, b and z the coordinates along each group, the sums of their products over the groups, for a piece.
struct InGroups {
  float ab[4], za[4], zb[4], zz[4];
};

#if PLANES
__device__ __forceinline__ int count_of(const Counts& count, int piece, int column, int row_plane, int column_plane) {
  const int unit = piece % ACROSS * 2 + column / 2;
  return count[row_plane][(unit * P + column_plane) * 4 + piece / ACROSS * 2 + column % 2];
}
#endif

#if GROUPED
// A count's bits are those of the float count x 2^-149, so a product that keeps such tiny numbers needs no conversion.
__device__ __forceinline__ float add_counted(float sum, int count, float value) {
  asm("fma.rn.f32 %0, %1, %2, %0;" : "+f"(sum) : "f"(__int_as_float(count)), "f"(value));
  return sum;
}

struct GroupFit {
  InGroups fit[PIECES] = {};
  float so_far[PIECES][4] = {};  // the sums of ab over the groups that have ended
  float of_row[2][P], of_column[ACROSS][4][P];
  const float *rows, *columns, *units;  // each at its value for the first group
  const int* edges;
  int n_groups, group = 0;

  struct Group {
    float a[2], unit;  // the rows' coordinates, and what makes a sum into one
    float4 b[ACROSS];  // the columns'
    int stop;          // the step after its last
  } next;  // that of the step that is being counted, which is loaded a step ahead

  // The records are those of the thread's first row and column, and `edges` has the step at which each group begins.
  __device__ GroupFit(const float* row, const float* column, int n_fields, const float* units, const int* edges, int n_groups)
      : rows(row + 64 * (n_fields - n_groups)), columns(column + 64 * (n_fields - n_groups)), units(units), edges(edges),
        n_groups(n_groups) {
#pragma unroll
    for (int p = 0; p < P; p++) {
#pragma unroll
      for (int h = 0; h < 2; h++) of_row[h][p] = __ldg(row + 64 * p + 2 * h) * 0x1p49f;
#pragma unroll
      for (int c = 0; c < 4 * ACROSS; c++)
        of_column[c / 4][c % 4][p] = at(__ldg((const float4*)(column + 64 * p + c / 4 * 16)), c % 4) * 0x1p100f;
    }
    load_next();
  }

  __device__ __forceinline__ void load_next() {
#pragma unroll
    for (int h = 0; h < 2; h++) next.a[h] = __ldg(rows + 64 * group + 2 * h);
#pragma unroll
    for (int c = 0; c < ACROSS; c++) next.b[c] = __ldg((const float4*)(columns + 64 * group + 16 * c));
    next.unit = __ldg(units + group);
    next.stop = __ldg(edges + group + 1);
  }

  __device__ __forceinline__ void after_steps(int n_steps, Counts& count) {
    const Group now = next;
    const bool has_ended = __any_sync(ALL_LANES, n_steps >= now.stop);
    group = min(group + has_ended, n_groups - 1);
    load_next();
    finish(count);
    if (!has_ended) return;
#pragma unroll
    for (int c = 0; c < 4 * PIECES; c++) {
      const int piece = c / 4, e = c % 4;
      float in_group = -so_far[piece][e];
#pragma unroll
      for (int p = 0; p < P; p++) {
        float in_plane = 0;
#pragma unroll
        for (int q = 0; q < P; q++) in_plane = add_counted(in_plane, count_of(count, piece, e, p, q), of_column[piece % ACROSS][e][q]);
        in_group += of_row[piece / ACROSS][p] * in_plane;
      }
      const float z = in_group * now.unit, x = now.a[piece / ACROSS], y = at(now.b[piece % ACROSS], e);
      so_far[piece][e] += in_group;
      fit[piece].ab[e] += x * y;
      fit[piece].za[e] += z * x;
      fit[piece].zb[e] += z * y;
      fit[piece].zz[e] += z * z;
    }
  }
};
#endif
