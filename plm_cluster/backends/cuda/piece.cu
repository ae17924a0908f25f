// What a screen that takes matrix products knows of a piece, which is one row and four columns of a tile.
// backends/tiles.py defines the arrays, and cuda/tiles.py fills `Side` and `Settings`.
//
// Records lie as tallies do: [PADDING markers][field][marker].
// Precision: counts are exact. The products in `sums` carry the errors in Settings, which each screen allows for.

[[maybe_unused]] constexpr float PER_WEIGHT = 1 / 256.f;  // undoes WEIGHT_SCALE
constexpr int OUTCOME_BITS = 12;                          // which hold the pairs that a thread has in 127 strips
constexpr int ALL_FOUR = 15;                              // a bit for each pair of a piece

struct Side {
  const uint4* bits;
  const float* tallies;
  const float* records;
  const int* turns;
  const i64* places;
  int padded;  // its markers, with the padding
  int n_fields;
};

struct Settings {
  const float* group_units;
  const float* largest_weights;
  const int* group_edges;
  const unsigned char* bare_cells;
  i64 min_distance;
  double exact_max_ld;
  int n_steps;
  int n_traits;
  int n_vectors;
  int n_groups;
  int n_sums;
  float n_samples;
  float min_cell;
  float max_ld;
  float product_error;
  float moment_error;
  float basis_error;
  float trait_error;
};

struct Piece {
  const Settings& settings;
  const float* cuts;
  u64* n_hits;
  int* hits;  // a row, a column and a trait for each
  int capacity;
  size_t plane_size;  // of `sums`
  int row;
  int first_column;
  const float* row_record;
  const float* column_records;
  const float* row_tallies;
  const float* column_tallies;
  const float* sums;
  float both[4][P][P];  // each pair's samples in each two bit planes
  Moments in_groups;    // what the groups explain, if GROUPED
  int left;             // a bit for each pair that is still to be tested
  u64 outcomes;         // OUTCOME_BITS for the count of each, over all of the thread's pieces

  __device__ float of_row(int field) const { return __ldg(row_record + PADDING * field); }
  __device__ float4 of_columns(int field) const { return __ldg((const float4*)(column_records + PADDING * field)); }
  __device__ float of_column(int field, int pair) const { return at(of_columns(field), pair); }
  __device__ float row_tally(int tally) const { return __ldg(row_tallies + PADDING * tally); }
  __device__ float column_tally(int tally, int pair) const {
    return at(__ldg((const float4*)(column_tallies + PADDING * tally)), pair);
  }

  // One plane of the sums. Those of coarse planes are whole numbers.
  template <bool IS_WHOLE>
  __device__ float4 sum(int plane) const {
    if (!IS_WHOLE) return __ldcs((const float4*)(sums + plane * plane_size));
    const int4 whole = __ldcs((const int4*)(sums + plane * plane_size));
    return make_float4(whole.x, whole.y, whole.z, whole.w);
  }

  // Give `use` each of the planes `start..stop` with its sums. N are loaded at once, since few warps hide the wait.
  template <bool IS_WHOLE, int N, class Use>
  __device__ __forceinline__ void for_sums(int start, int stop, Use use) const {
#pragma unroll 1
    for (int first = start; first < stop; first += N) {
      float4 loaded[N];
#pragma unroll
      for (int later = 0; later < N; later++) loaded[later] = sum<IS_WHOLE>(min(first + later, stop - 1));
#pragma unroll
      for (int later = 0; later < N; later++) {
        if (first + later < stop) use(first + later, loaded[later]);
      }
    }
  }

  // `pairs` has a bit for each pair, here and below. Only those that are left count.
  __device__ void leave_out(int pairs, Outcome reason) {
    outcomes += (u64)__popc(left & pairs) << OUTCOME_BITS * reason;
    left &= ~pairs;
  }

  __device__ void add_hits(int pairs, int trait) const {
    for (pairs &= left; pairs; pairs &= pairs - 1) {
      const u64 place = atomicAdd(n_hits, 1ull);
      if (place < capacity) {
        hits[3 * place] = row;
        hits[3 * place + 1] = first_column + __ffs(pairs) - 1;
        hits[3 * place + 2] = trait;
      }
    }
  }
};

// The nine cells, from the sums over each two bit planes, over each bit plane, and over all the samples.
__device__ __forceinline__ void complete(float (&cells)[3][3], const float (&both)[P][P], const float (&row)[P],
                                         const float (&column)[P], float all) {
#pragma unroll
  for (int p = 0; p < PLANES; p++) {
    float row_rest = row[p];  // where the other marker has its commonest class
    float column_rest = column[p];
#pragma unroll
    for (int q = 0; q < PLANES; q++) {
      row_rest -= both[p][q];
      column_rest -= both[q][p];
      if (p < 2 && q < 2) cells[1 + p][1 + q] = both[p][q];
    }
    if (p < 2) {
      cells[1 + p][0] = row_rest;
      cells[0][1 + p] = column_rest;
    }
    all -= row[p] + column_rest;
  }
  cells[0][0] = all;
}

// A pair's samples in each two classes.
__device__ __forceinline__ void count_cells(const Piece& piece, int pair, float (&counts)[3][3]) {
  float row[P];
  float column[P];
#pragma unroll
  for (int plane = 0; plane < PLANES; plane++) {
    row[plane] = piece.row_tally(plane);
    column[plane] = piece.column_tally(plane, pair);
  }
  complete(counts, piece.both[pair], row, column, piece.settings.n_samples);
}
