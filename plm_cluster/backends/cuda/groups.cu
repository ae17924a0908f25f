// How a thread's pairs lie in the screens that take matrix products, and what groups of samples explain of their
// z = ab. That is taken from the counts as they grow, one group after another, so that no group's sum is ever written
// to memory.
//
// A record begins with the value of each bit plane, and ends with the marker's coordinate along each group.
// Precision: float32, with the error that `Recipe.errors` gives.

// A piece is one of a thread's two rows with four neighbouring columns, which sides.cu has put in two units.
constexpr int ACROSS = WIDTH / 16;  // pieces in a row
constexpr int PIECES = 2 * ACROSS;

// Where a thread's piece lies, from its first.
__device__ __forceinline__ int down_to(int piece) { return piece / ACROSS * 2; }
__device__ __forceinline__ int across_to(int piece) { return piece % ACROSS * 16; }

// For each pair of a piece, sums of products of its markers a and b and of z = ab.
struct Moments {
  float ab[4];
  float za[4];
  float zb[4];
  float zz[4];
};

#if PLANES
__device__ __forceinline__ int count_of(const Counts& counts, int piece, int pair, int row_plane, int column_plane) {
  const int unit = piece % ACROSS * 2 + pair / 2;
  return counts[row_plane][(unit * P + column_plane) * 4 + piece / ACROSS * 2 + pair % 2];
}
#endif

#if GROUPED
// A count's bits are those of the float count x 2^-149, so a product that keeps such tiny numbers needs no conversion.
// The rows' and the columns' values make up for that factor between them.
constexpr float ROW_SCALE = 0x1p49f;
constexpr float COLUMN_SCALE = 0x1p100f;

__device__ __forceinline__ float add_counted(float sum, int count, float value) {
  asm("fma.rn.f32 %0, %1, %2, %0;" : "+f"(sum) : "f"(__int_as_float(count)), "f"(value));
  return sum;
}

struct GroupFit {
  Moments fit[PIECES] = {};      // of the coordinates along the groups that have ended
  float so_far[PIECES][4] = {};  // the sums of ab over those groups
  float row_values[2][P];
  float column_values[ACROSS][4][P];
  const float* rows;  // the coordinates of the thread's first row, as the next are of its first column
  const float* columns;
  const float* units;
  const int* edges;  // the step at which each group begins
  int n_groups;
  int group = 0;

  struct Group {
    float a[2];        // the rows' coordinates
    float unit;        // what makes a sum into a coordinate
    float4 b[ACROSS];  // the columns' coordinates
    int stop;          // the step after its last
  };
  Group next;  // that of the step that is being counted, which is loaded a step ahead

  // The records are those of the thread's first row and column.
  __device__ GroupFit(const float* row, const float* column, int n_fields, const float* units, const int* edges,
                      int n_groups)
      : rows(row + PADDING * (n_fields - n_groups)),
        columns(column + PADDING * (n_fields - n_groups)),
        units(units),
        edges(edges),
        n_groups(n_groups) {
#pragma unroll
    for (int plane = 0; plane < P; plane++) {
#pragma unroll
      for (int down = 0; down < 2; down++) {
        row_values[down][plane] = __ldg(row + PADDING * plane + 2 * down) * ROW_SCALE;
      }
#pragma unroll
      for (int pair = 0; pair < 4 * ACROSS; pair++) {
        const float4 values = __ldg((const float4*)(column + PADDING * plane + pair / 4 * 16));
        column_values[pair / 4][pair % 4][plane] = at(values, pair % 4) * COLUMN_SCALE;
      }
    }
    load_next();
  }

  __device__ __forceinline__ void load_next() {
#pragma unroll
    for (int down = 0; down < 2; down++) next.a[down] = __ldg(rows + PADDING * group + 2 * down);
#pragma unroll
    for (int across = 0; across < ACROSS; across++) {
      next.b[across] = __ldg((const float4*)(columns + PADDING * group + 16 * across));
    }
    next.unit = __ldg(units + group);
    next.stop = __ldg(edges + group + 1);
  }

  // If a group ends with the steps that are counted, add it to the fit.
  __device__ __forceinline__ void after_steps(int n_steps, Counts& counts) {
    const Group now = next;
    const bool has_ended = __any_sync(ALL_LANES, n_steps >= now.stop);
    group = min(group + has_ended, n_groups - 1);
    load_next();
    finish(counts);
    if (!has_ended) return;
#pragma unroll
    for (int place = 0; place < 4 * PIECES; place++) {
      const int piece = place / 4;
      const int pair = place % 4;
      float in_group = -so_far[piece][pair];
#pragma unroll
      for (int p = 0; p < P; p++) {
        float in_plane = 0;
#pragma unroll
        for (int q = 0; q < P; q++) {
          const int count = count_of(counts, piece, pair, p, q);
          in_plane = add_counted(in_plane, count, column_values[piece % ACROSS][pair][q]);
        }
        in_group += row_values[piece / ACROSS][p] * in_plane;
      }
      const float z = in_group * now.unit;
      const float a = now.a[piece / ACROSS];
      const float b = at(now.b[piece % ACROSS], pair);
      so_far[piece][pair] += in_group;
      fit[piece].ab[pair] += a * b;
      fit[piece].za[pair] += z * a;
      fit[piece].zb[pair] += z * b;
      fit[piece].zz[pair] += z * z;
    }
  }
};
#endif
