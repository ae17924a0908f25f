// The frame of the screens that take matrix products, after counts.cu: count the genotype classes of a tile's pairs, apply
// the filters, and hand each thread's pairs to `screen_four`, which the next file defines. backends/tiles.py defines the
// arrays.
//
// Macros: COARSE 1 says that some of the sums are whole numbers, from the planes of coarse.cu. GROUPED 1 says that the bits
// are laid out group by group, for groups.cu.
// Tallies and records are [64 markers][field][marker], so that a field is at a fixed offset.
// Precision: counts are exact. The products in `sums` carry the errors in Settings, which each screen allows for.

// A marker's tallies: the samples in each bit plane; then for three kinds of coarse plane, the length of its rounding
// errors and of itself (squared, for the vectors together).
enum Tally { VECTOR_ERROR = 3, VALUE_ERROR = 5, SQUARE_ERROR = 7, TALLIES = 9 };
[[maybe_unused]] constexpr float PER_WEIGHT = 1 / 256.f, LEVELS = 126;

struct Side {
  const uint4* bits;
  const float *tallies, *records;
  const int* turns;
  const long long* places;
  int padded, n_fields;
};

struct Settings {
  const float *group_units, *largest_weights;
  const int* group_edges;
  const unsigned char* bare_cells;
  long long min_distance;
  double exact_max_ld;
  int n_steps, n_traits, n_vectors, n_groups, n_sums;
  float n, min_cell, max_ld, product_error, moment_error, basis_error, trait_error;
};

constexpr int TALLY_BITS = 12;  // which hold the pairs that a thread has in 127 strips

// One row and four columns of a tile.
struct Four {
  const Settings& settings;
  const float* cuts;
  u64* n_hits;
  int* hits;
  int capacity;
  size_t plane_size;
  int i, j;
  const float *row, *columns, *row_tallies, *column_tallies, *sums;
  float both[4][P][P];  // samples in each two bit planes
  InGroups in_groups;
  int left;   // a bit for each pair that is still to be tested
  u64 tally;  // TALLY_BITS for each outcome

  __device__ float of_row(int field) const { return __ldg(row + 64 * field); }
  __device__ float4 of_columns(int field) const { return __ldg((const float4*)(columns + 64 * field)); }
  __device__ float row_tally(int field) const { return __ldg(row_tallies + 64 * field); }
  __device__ float4 column_tally(int field) const { return __ldg((const float4*)(column_tallies + 64 * field)); }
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
      float4 some[N];
#pragma unroll
      for (int c = 0; c < N; c++) some[c] = sum<IS_WHOLE>(min(first + c, stop - 1));
#pragma unroll
      for (int c = 0; c < N; c++)
        if (first + c < stop) use(first + c, some[c]);
    }
  }
  __device__ void leave_out(int which, Outcome reason) {
    tally += (u64)__popc(left & which) << TALLY_BITS * reason;
    left &= ~which;
  }
  __device__ void add_hits(int which, int trait) const {
    for (which &= left; which; which &= which - 1) {
      const u64 at = atomicAdd(n_hits, 1ull);
      if (at < capacity) hits[3 * at] = i, hits[3 * at + 1] = j + __ffs(which) - 1, hits[3 * at + 2] = trait;
    }
  }
};

// The nine cells, from the sums over each two bit planes, over each bit plane, and over all the samples.
__device__ __forceinline__ void complete(float (&cell)[3][3], const float (&both)[P][P], const float (&row)[P],
                                         const float (&column)[P], float all) {
#pragma unroll
  for (int p = 0; p < PLANES; p++) {
    float row_rest = row[p], column_rest = column[p];
#pragma unroll
    for (int q = 0; q < PLANES; q++) {
      row_rest -= both[p][q], column_rest -= both[q][p];
      if (p < 2 && q < 2) cell[1 + p][1 + q] = both[p][q];
    }
    if (p < 2) cell[1 + p][0] = row_rest, cell[0][1 + p] = column_rest;
    all -= row[p] + column_rest;
  }
  cell[0][0] = all;
}

// The samples in each two classes, for one of the four.
__device__ __forceinline__ void count_cells(const Four& four, int e, float (&cell)[3][3]) {
  float row[P], column[P];
#pragma unroll
  for (int p = 0; p < PLANES; p++) row[p] = four.row_tally(p), column[p] = at(four.column_tally(p), e);
  complete(cell, four.both[e], row, column, four.settings.n);
}

// Those that it leaves count as TESTED. It takes away the hits on the first trait, whose outcome the refit decides.
__device__ __forceinline__ void screen_four(Four& four);

// The commonest scan first glances at all of a thread's pairs, with a cheaper bound and no branch.
#if PLANES == 2 && FACTORED && !ADJUSTED
#define GLANCES 1
__device__ __forceinline__ bool is_surely_low(const Four& four, const int4& with_trait);
#else
#define GLANCES 0
#endif

// Bring a value into the L1 cache, by way of a copy that is never read. A warp waits for a plain load too soon.
__device__ __forceinline__ void touch(unsigned spare, const float* value) {
#if INSTRUCTION
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(spare), "l"(value));
#endif
}

__device__ __forceinline__ void apply_limits(Four& four, const Side& a, const Side& b) {
  int close = 0;
#pragma unroll
  for (int e = 0; e < 4; e++) close |= (llabs(a.places[four.i] - b.places[four.j + e]) < four.settings.min_distance) << e;
  four.leave_out(close, TOO_CLOSE);
#if PLANES
  if (four.settings.min_cell <= 1) return;
  int small = 0;
#pragma unroll
  for (int e = 0; e < 4; e++) {
    float n[3][3];
    count_cells(four, e, n);
    small |= leave_no_test(n, four.settings.min_cell, four.settings.bare_cells) << e;
  }
  four.leave_out(small, SMALL_CELL);
#endif
}

// Where a thread's `piece`th four pairs lie, from its first.
__device__ __forceinline__ int down_to(int piece) { return piece / ACROSS * 2; }
__device__ __forceinline__ int across_to(int piece) { return piece % ACROSS * 16; }

// A block takes WIDTH columns and `height` rows, 64 at a time. `head` gets the number of hits, and then of each outcome.
// `is_all_paired` spares looking at the markers' turns.
extern "C" __global__ void __launch_bounds__(128, PLANES ? 2 : 4)
    screen(const Side a, const Side b, const Settings settings, const float* sums, const float* cuts, int room, int top,
           int bottom, int left, int right, int height, int is_all_paired, u64* head, int* hits, int capacity) {
  constexpr int EARLY = 384 / WIDTH;  // planes of sums, of which the L2 cache holds every running block's part
  const int lane = threadIdx.x % 32, first_column = (left / WIDTH + blockIdx.x) * WIDTH, j = first_column + lane % 4 * 4;
  const RowStrips strips(top, bottom, height);
  Four four = {settings, cuts, head, hits, capacity, (size_t)a.padded * b.padded};
  const float* columns = b.records + ((j & ~63) * b.n_fields + (j & 63));
  const float* column_tallies = b.tallies + ((j & ~63) * TALLIES + (j & 63));
  const bool has_limits = settings.min_distance || settings.min_cell > 1;
  [[maybe_unused]] bool is_begun = false;
#if PLANES
  const Strip strip = {b.bits + (size_t)(first_column / 8) * settings.n_steps * PER_UNIT, settings.n_steps, room};
  Visitors visitors(room);
  const auto begin = [&](int number) {
    const int warp_row = strips.first_row(number) / 16 + threadIdx.x / 32, n_steps = settings.n_steps;
    visitors.begin(a.bits + (size_t)warp_row * n_steps * P * 32 + lane, 0, 0, 0, n_steps);
  };
  if (strip.is_resident()) strip.fill(0, settings.n_steps);
#endif

#pragma unroll 1
  for (int number = 0; number < strips.n; number++) {
    const int first_row = strips.first_row(number);
    const int i = first_row + threadIdx.x / 32 * 16 + lane / 8 * 4 + lane / 4 % 2;
    unsigned wanted = ~0u >> 32 - 4 * PIECES;  // four bits for each piece
    if (!is_all_paired || first_row < top || first_row + 64 > bottom || first_column < left || first_column + WIDTH > right) {
#pragma unroll 8
      for (int c = 0; c < 4 * PIECES; c++) {
        const int row = i + down_to(c / 4), column = j + across_to(c / 4) + c % 4;
        const bool is_inside = top <= row && row < bottom && left <= column && column < right;
        wanted ^= (unsigned)!(is_paired(__ldg(a.turns + row), __ldg(b.turns + column)) & is_inside) << c;
      }
      if (!any_in_block(wanted)) {
        is_begun = false;
        continue;
      }
    }
    const float* rows = a.records + ((i & ~63) * a.n_fields + (i & 63));
    const float* row_tallies = a.tallies + ((i & ~63) * TALLIES + (i & 63));
    const float* corner = sums + (i * b.padded + j);
    const auto sums_of = [&](int piece) { return corner + (down_to(piece) * b.padded + across_to(piece)); };

    // What the pieces need is brought nearer while they are counted: the rows' records to the L1 cache, and the first few
    // planes of sums to the L2 cache. The other planes are asked for a piece ahead.
    const float* line = sums + ((first_row + threadIdx.x / 2) * b.padded + first_column + threadIdx.x % 2 * WIDTH / 2);
    prefetch(line, four.plane_size, GLANCES, min(settings.n_sums, EARLY), 1);
    prefetch(corner, four.plane_size, EARLY + lane % 4, settings.n_sums, 4);
#if GLANCES
    int4 with_trait[PIECES];
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) with_trait[piece] = __ldcs((const int4*)sums_of(piece));
#endif

#if PLANES
    if (!is_begun) begin(number);
    touch(visitors.spare(), rows - i % 16 + 64 * min(lane / 2, a.n_fields - 1) + lane % 2 * 8);
    Counts count;
    clear(count);
#if GROUPED
    GroupFit groups(rows, columns, a.n_fields, settings.group_units, settings.group_edges, settings.n_groups);
    visitors.add_to(count, strip, 0, settings.n_steps, [&](int n_steps) { groups.after_steps(n_steps, count); });
#else
    visitors.add_to(count, strip, 0, settings.n_steps, [](int) {});
#endif
    is_begun = number + 1 < strips.n;
    if (is_begun) begin(number + 1);
    const auto take_counts = [&](int piece) {
#pragma unroll
      for (int c = 0; c < 4 * P * P; c++) four.both[c % 4][c / 4 / P][c / 4 % P] = count_of(count, piece, c % 4, c / 4 / P, c / 4 % P);
#if GROUPED
      four.in_groups = groups.fit[piece];
#endif
    };
#endif
    const auto go_to = [&](int piece) {
      const int down = down_to(piece), across = across_to(piece);
      four.i = i + down;
      four.j = j + across;
      four.row = rows + down;
      four.row_tallies = row_tallies + down;
      four.columns = columns + across;
      four.column_tallies = column_tallies + across;
      four.sums = sums_of(piece);
    };

#if GLANCES
    if (!has_limits && settings.max_ld >= 1) {
      unsigned low = 0;
#pragma unroll
      for (int c = 0; c < PIECES; c++) {
        const int piece = c % 2 * ACROSS + c / 2;  // both rows of some columns in turn
        go_to(piece);
        take_counts(piece);
        if (is_surely_low(four, with_trait[piece])) low |= 15u << 4 * piece;
      }
      four.tally += (u64)__popc(wanted & low) << TALLY_BITS * TESTED;
      wanted &= ~low;
    }
#endif

#pragma unroll 1
    for (int piece = 0; __any_sync(ALL_LANES, wanted); piece++, wanted >>= 4) {
      if (settings.n_sums > EARLY && piece + 1 < PIECES)
        prefetch(sums_of(piece + 1), four.plane_size, EARLY + lane % 4, settings.n_sums, 4);
      if (!__any_sync(ALL_LANES, wanted & 15)) continue;
      go_to(piece);
#if PLANES
      jump_to<PIECES>(piece, [&](int known) {
        take_counts(known);
        asm volatile("" : "+f"(four.both[0][0][0]));  // or the jumps would be merged into an index
      });
#endif
      four.left = wanted & 15;
      if (has_limits) apply_limits(four, a, b);
      screen_four(four);
      four.leave_out(15, TESTED);
      __syncwarp();
    }
  }
  wait_for_copies();
#pragma unroll
  for (int outcome = 0; outcome < OUTCOMES; outcome++) {
    unsigned total = four.tally >> TALLY_BITS * outcome & (1 << TALLY_BITS) - 1;
    total = warp_sum(total);
    if (lane == 0 && total) atomicAdd(head + 1 + outcome, (u64)total);
  }
}
