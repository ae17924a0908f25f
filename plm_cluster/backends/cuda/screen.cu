// The frame of the screens that take matrix products: count the genotype classes of a tile's pairs, apply the filters,
// and hand each piece to `screen_piece`, which the next file defines.
//
// Macros: COARSE 1 says that some of the sums are whole numbers, from the planes of coarse.cu. GROUPED 1 says that the
// bits are laid out group by group, for groups.cu.

// The pairs that it leaves count as TESTED. It takes away the hits on the first trait, whose outcome the refit decides.
__device__ __forceinline__ void screen_piece(Piece& piece);

// The commonest scan first glances at all of a thread's pairs, with a cheaper bound and no branch.
#if PLANES == 2 && FACTORED && !ADJUSTED
#define GLANCES 1
__device__ __forceinline__ bool is_surely_low(const Piece& piece, const int4& with_trait);
#else
#define GLANCES 0
#endif

// Bring a value into the L1 cache, by way of a copy that is never read. A warp waits for a plain load too soon.
__device__ __forceinline__ void touch(unsigned spare, const float* value) {
#if INSTRUCTION != POPC
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(spare), "l"(value));
#endif
}

// Where a marker's first field lies among records or tallies.
__device__ __forceinline__ int first_field(int marker, int n_fields) {
  return (marker & ~(PADDING - 1)) * n_fields + (marker & (PADDING - 1));
}

// Leave out the pairs that are too close, or whose cells are too small.
__device__ __forceinline__ void apply_limits(Piece& piece, const Side& a, const Side& b) {
  int close = 0;
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    const i64 distance = llabs(a.places[piece.row] - b.places[piece.first_column + pair]);
    close |= (distance < piece.settings.min_distance) << pair;
  }
  piece.leave_out(close, TOO_CLOSE);
#if PLANES
  if (piece.settings.min_cell <= 1) return;
  int small = 0;
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    float counts[3][3];
    count_cells(piece, pair, counts);
    small |= leave_no_test(counts, piece.settings.min_cell, piece.settings.bare_cells) << pair;
  }
  piece.leave_out(small, SMALL_CELL);
#endif
}

// A block takes WIDTH columns of the own markers b, and `height` rows of the visitors a, a strip at a time. `head` gets
// the number of hits, and then of each outcome. `is_all_paired` spares looking at the markers' turns.
extern "C" __global__ void __launch_bounds__(THREADS, PLANES ? 2 : 4)
    screen(const Side a, const Side b, const Settings settings, const float* sums, const float* cuts, int room, int top,
           int bottom, int left, int right, int height, int is_all_paired, u64* head, int* hits, int capacity) {
  constexpr int EARLY = 384 / WIDTH;  // planes of sums, of which the L2 cache holds every running block's part
  const int lane = threadIdx.x % WARP;
  const int first_column = (left / WIDTH + blockIdx.x) * WIDTH;
  const int thread_column = first_column + lane % 4 * 4;  // that of the thread's first pair
  const Region region = {top, bottom, left, right};
  const RowStrips strips(top, bottom, height);
  Piece piece = {settings, cuts, head, hits, capacity, (size_t)a.padded * b.padded};
  const float* column_records = b.records + first_field(thread_column, b.n_fields);
  const float* column_tallies = b.tallies + first_field(thread_column, TALLIES);
  const bool has_limits = settings.min_distance || settings.min_cell > 1;
  [[maybe_unused]] bool is_begun = false;  // whether the strip's first steps are already on their way
#if PLANES
  const OwnMarkers own = {b.bits + (size_t)(first_column / 8) * settings.n_steps * PER_UNIT, settings.n_steps, room};
  Visitors visitors(room);
  const auto begin = [&](int strip) {
    const int warp_rows = strips.first_row(strip) / WARP_ROWS + threadIdx.x / WARP;
    const int n_steps = settings.n_steps;
    visitors.begin(a.bits + (size_t)warp_rows * n_steps * P * WARP + lane, 0, 0, 0, n_steps);
  };
  if (own.are_resident()) own.fill(0, settings.n_steps);
#endif

#pragma unroll 1
  for (int strip = 0; strip < strips.n; strip++) {
    // Find which of the thread's pairs are tested here.
    const int first_row = strips.first_row(strip);
    const int thread_row = first_row + threadIdx.x / WARP * WARP_ROWS + lane / 8 * 4 + lane / 4 % 2;
    unsigned wanted = ~0u >> (32 - 4 * PIECES);  // four bits for each piece
    if (!is_all_paired || region.cuts_strip(first_row, first_column, WIDTH)) {
#pragma unroll 8
      for (int pair = 0; pair < 4 * PIECES; pair++) {
        const int row = thread_row + down_to(pair / 4);
        const int column = thread_column + across_to(pair / 4) + pair % 4;
        wanted ^= (unsigned)!region.tests(row, column, a.turns, b.turns) << pair;
      }
      if (!any_in_block(wanted)) {
        is_begun = false;
        continue;
      }
    }
    const float* row_records = a.records + first_field(thread_row, a.n_fields);
    const float* row_tallies = a.tallies + first_field(thread_row, TALLIES);
    const float* corner = sums + (thread_row * b.padded + thread_column);
    const auto sums_of = [&](int number) { return corner + (down_to(number) * b.padded + across_to(number)); };

    // What the pieces need is brought nearer while they are counted: the rows' records to the L1 cache, and the first
    // few planes of sums to the L2 cache, half a row by each thread. The other planes are asked for a piece ahead.
    const float* half_row =
        sums + ((first_row + threadIdx.x / 2) * b.padded + first_column + threadIdx.x % 2 * WIDTH / 2);
    prefetch(half_row, piece.plane_size, GLANCES, min(settings.n_sums, EARLY), 1);
    prefetch(corner, piece.plane_size, EARLY + lane % 4, settings.n_sums, 4);
#if GLANCES
    int4 with_trait[PIECES];
#pragma unroll
    for (int number = 0; number < PIECES; number++) with_trait[number] = __ldcs((const int4*)sums_of(number));
#endif

#if PLANES
    // Count the strip, and begin to fetch the next.
    if (!is_begun) begin(strip);
    touch(visitors.spare(),
          row_records - thread_row % WARP_ROWS + PADDING * min(lane / 2, a.n_fields - 1) + lane % 2 * 8);
    Counts counts;
    clear(counts);
#if GROUPED
    GroupFit groups(row_records, column_records, a.n_fields, settings.group_units, settings.group_edges,
                    settings.n_groups);
    visitors.add_to(counts, own, 0, settings.n_steps, [&](int n_steps) { groups.after_steps(n_steps, counts); });
#else
    visitors.add_to(counts, own, 0, settings.n_steps, [](int) {});
#endif
    is_begun = strip + 1 < strips.n;
    if (is_begun) begin(strip + 1);
    const auto take_counts = [&](int number) {
#pragma unroll
      for (int place = 0; place < 4 * P * P; place++) {
        const int pair = place % 4;
        const int row_plane = place / 4 / P;
        const int column_plane = place / 4 % P;
        piece.both[pair][row_plane][column_plane] = count_of(counts, number, pair, row_plane, column_plane);
      }
#if GROUPED
      piece.in_groups = groups.fit[number];
#endif
    };
#endif
    const auto go_to = [&](int number) {
      const int down = down_to(number);
      const int across = across_to(number);
      piece.row = thread_row + down;
      piece.first_column = thread_column + across;
      piece.row_record = row_records + down;
      piece.row_tallies = row_tallies + down;
      piece.column_records = column_records + across;
      piece.column_tallies = column_tallies + across;
      piece.sums = sums_of(number);
    };

#if GLANCES
    if (!has_limits && settings.max_ld >= 1) {
      unsigned low = 0;
#pragma unroll
      for (int turn = 0; turn < PIECES; turn++) {
        const int number = turn % 2 * ACROSS + turn / 2;  // both rows of some columns in turn
        go_to(number);
        take_counts(number);
        if (is_surely_low(piece, with_trait[number])) low |= (unsigned)ALL_FOUR << 4 * number;
      }
      piece.outcomes += (u64)__popc(wanted & low) << OUTCOME_BITS * TESTED;
      wanted &= ~low;
    }
#endif

    // Screen the pieces that any lane still wants.
#pragma unroll 1
    for (int number = 0; __any_sync(ALL_LANES, wanted); number++, wanted >>= 4) {
      if (settings.n_sums > EARLY && number + 1 < PIECES) {
        prefetch(sums_of(number + 1), piece.plane_size, EARLY + lane % 4, settings.n_sums, 4);
      }
      if (!__any_sync(ALL_LANES, wanted & ALL_FOUR)) continue;
      go_to(number);
#if PLANES
      jump_to<PIECES>(number, [&](int known) {
        take_counts(known);
        asm volatile("" : "+f"(piece.both[0][0][0]));  // or the jumps would be merged into an index
      });
#endif
      piece.left = wanted & ALL_FOUR;
      if (has_limits) apply_limits(piece, a, b);
      screen_piece(piece);
      piece.leave_out(ALL_FOUR, TESTED);
      __syncwarp();
    }
  }

  wait_for_copies();
#pragma unroll
  for (int outcome = 0; outcome < OUTCOMES; outcome++) {
    const unsigned in_thread = piece.outcomes >> OUTCOME_BITS * outcome & ((1 << OUTCOME_BITS) - 1);
    const unsigned total = warp_sum(in_thread);
    if (lane == 0 && total) atomicAdd(head + 1 + outcome, (u64)total);
  }
}
