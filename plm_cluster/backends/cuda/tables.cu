// The frame of the screens of cases and controls: count each pair's table, apply the filters, and ask `look` and
// `confirm`, which the test's own file defines.
//
// Macros: FILTERED 1 applies min_cell and max_ld. The test's name, such as BOOST, is defined too.

struct Side {
  const uint4* bits;
  const float4* tallies;
  const int* turns;
  const i64* places;
};

// A trait's cuts, for the degrees of freedom that a table can have.
struct Cuts {
  float df1;
  float df2;
  float df4;
  const unsigned char* bare_cells;
};

struct Verdict {
  bool is_aliased;
  float most;  // a bound on the statistic's size. One that is not a number passes.
  float cut;
};

__device__ __forceinline__ Verdict look(const Table& table, const Cuts& cuts);
// A second look, for the few pairs that pass the first.
__device__ __forceinline__ Verdict confirm(const Table& table, const Cuts& cuts);

constexpr int HAS_FOLDS = NARROW;  // several folds take a second set of counts
constexpr int HIT_WORDS = GRADED ? GRADED_HIT_WORDS : HIT_GRADES;

// With no branch among them, the pairs of so many units fill each other's waits. More would not fit in the cache of
// instructions, and where counting takes far longer one is enough.
#if GRADED || defined(LOGISTIC)
constexpr int MOST_AT_A_TIME = 2;
#elif defined(BOOST)
constexpr int MOST_AT_A_TIME = 8;
#else
constexpr int MOST_AT_A_TIME = 4;
#endif
constexpr int AT_A_TIME = WIDE || INSTRUCTION == POPC ? 1 : P == 3 ? 2 : MOST_AT_A_TIME;

// The steps that are counted: all of them for trait 0, and for a later trait those of the fold that it leaves out. A
// stop is the step after the last.
enum Range { CASES_START, CASES_STOP, CONTROLS_START, CONTROLS_STOP };

// A block takes WIDTH columns of the own markers b, and `height` rows of the visitors a, a strip at a time. `edges` are
// the groups' first steps. `head` gets the number of hits, and then of each outcome; once the hits overflow, the rest
// is skipped.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    screen(const Side a, const Side b, const int* edges, int n_folds, int room, int min_distance, int min_cell,
           double max_ld, const float* all_cuts, int top, int bottom, int left, int right, int height,
           int is_all_paired, u64* head, int* hits, int capacity, const unsigned char* bare_cells,
           const Chances chances) {
  const int n_traits = HAS_FOLDS ? 1 + n_folds : 1;
  const int first_column = (left / WIDTH + blockIdx.x) * WIDTH;
  const int n_steps = in_all_lanes(edges[2 * n_folds]);
  const Region region = {top, bottom, left, right};
  const RowStrips strips(top, bottom, height);
  const OwnMarkers own = {b.bits + (size_t)(first_column / 8) * n_steps * PER_UNIT, n_steps, room};
  __shared__ int outcomes[OUTCOMES];
  if (threadIdx.x < OUTCOMES) outcomes[threadIdx.x] = 0;
  int n_tested = 0;
  bool is_full = *(volatile u64*)head > capacity;

  Visitors visitors(room);
  int range[4];
  bool is_begun = false;  // whether the next counts' first steps are already on their way
  const auto begin = [&](int strip, int trait) {
#pragma unroll
    for (int end = 0; end < 4; end++) {
      const int* of_status = edges + end / 2 * n_folds;
      range[end] = in_all_lanes(__ldg(of_status + (trait ? trait - 1 + end % 2 : end % 2 * n_folds)));
    }
    const int warp_rows = strips.first_row(strip) / WARP_ROWS + threadIdx.x / WARP;
    const uint4* first_word = a.bits + (size_t)warp_rows * n_steps * P * WARP + threadIdx.x % WARP;
    visitors.begin(first_word, range[CASES_START], HAS_FOLDS ? range[CASES_STOP] : 0,
                   HAS_FOLDS ? range[CONTROLS_START] : 0, range[CONTROLS_STOP]);
  };
  if (own.are_resident()) own.fill(0, n_steps);

#pragma unroll 1
  for (int strip = 0; strip < strips.n && !any_in_block(is_full); strip++) {
    // Find which of the thread's pairs are tested here.
    const int first_row = strips.first_row(strip);
    unsigned thread = threadIdx.x;
    asm volatile("" : "+r"(thread));  // What follows from it is quicker to work out again than to keep.
    const int lane = thread % WARP;
    const int thread_row = first_row + thread / WARP * WARP_ROWS + lane / 4;  // those of the thread's first pair
    const int thread_column = first_column + lane % 4 * 2;
    const auto row_of = [&](int pair) { return thread_row + (pair & 2) * 4; };
    const auto column_of = [&](int pair) { return thread_column + pair / 4 * 8 + (pair & 1); };
    unsigned wanted = ~0u >> (32 - 4 * UNITS);  // four bits for each unit
    if (!is_all_paired || region.cuts_strip(first_row, first_column, WIDTH)) {
#pragma unroll 8
      for (int pair = 0; pair < 4 * UNITS; pair++) {
        wanted ^= (unsigned)!region.tests(row_of(pair), column_of(pair), a.turns, b.turns) << pair;
      }
      if (!any_in_block(wanted)) {
        is_begun = false;
        continue;
      }
    }
    const auto leave_out = [&](unsigned pairs, Outcome reason) {
      if (wanted & pairs) {
        atomicAdd(outcomes + reason, __popc(wanted & pairs));
        wanted &= ~pairs;
      }
    };
    if (min_distance) {
      unsigned close = 0;
#pragma unroll 8
      for (int pair = 0; pair < 4 * UNITS; pair++) {
        const i64 distance = llabs(__ldg(a.places + row_of(pair)) - __ldg(b.places + column_of(pair)));
        close |= (unsigned)(distance < min_distance) << pair;
      }
      leave_out(close, TOO_CLOSE);
    }

#if GRADED
    // The strip's sums of grades come nearer while it is counted. A thread asks for half a row of each plane.
    const int* half_row =
        chances.sums + (size_t)(first_row + thread / 2) * chances.n_columns + first_column + thread % 2 * WIDTH / 2;
    prefetch(half_row, (size_t)chances.n_rows * chances.n_columns, 0, P * P, 1);
#endif

    Counts counts;
    [[maybe_unused]] Counts in_all_folds;
    // If WIDE, the cases in all the folds, and in the latest. Being indexed, they are not in registers.
    [[maybe_unused]] int cases[1 + HAS_FOLDS][UNITS][P * UNIT_COUNTS];
#pragma unroll 1
    for (int trait = 0; trait < n_traits; trait++) {
      if (!is_begun) begin(strip, trait);
      Four four;
      // `top` is never negative. It keeps this from being a constant, which would have to be loaded for each use.
      four.low_bits_whole = 0x4b000000 | (unsigned)top >> 31;
      four.least_chance = chances.least;
      four.chance_step = chances.step;
#pragma unroll
      for (int place = 0; place < 4; place++) {
        four.rows[place / 2][place % 2] = __ldg(a.tallies + (row_of(place) * n_traits + trait) * 2 + place % 2);
      }

      // Count the cases, keep that count, and go on through the controls. Unless WIDE, it is kept in each count's high
      // half, and the controls add only to the low half. One subtraction then takes a fold from both halves.
      clear(counts);
#pragma unroll 1
      for (int is_controls = 0;; is_controls++) {
        const int start = is_controls ? range[CONTROLS_START] : range[CASES_START];
        const int stop = is_controls ? range[CONTROLS_STOP] : range[CASES_STOP];
        visitors.add_to(counts, own, start, stop, [](int) {});
        if (is_controls) break;
#pragma unroll
        for (int count = 0; count < ALL_COUNTS; count++) {
          const int plane = count / PLANE_COUNTS;
          const int place = count % PLANE_COUNTS;
          const int unit = place / UNIT_COUNTS;
          if (WIDE) cases[trait > 0][unit][plane * UNIT_COUNTS + place % UNIT_COUNTS] = counts[plane][place];
          else counts[plane][place] *= 0x10001u;  // a copy in the high half
        }
      }
      // The next counts' visitors come while this trait's statistic is formed.
      const bool is_last_trait = trait + 1 == n_traits;
      is_begun = !is_last_trait || strip + 1 < strips.n;
      if (is_begun) begin(strip + is_last_trait, is_last_trait ? 0 : trait + 1);
#if NARROW
      // A later trait has all the samples but one fold's, and only that fold was counted.
#pragma unroll
      for (int count = 0; count < ALL_COUNTS; count++) {
        int& in_all = (&in_all_folds[0][0])[count];
        int& counted = (&counts[0][0])[count];
        if (trait) counted = (unsigned)in_all - counted;
        else in_all = counted;
      }
#endif
      const float* of_trait = all_cuts + CUTS * trait;
      const Cuts cuts = {__ldg(of_trait + 1), __ldg(of_trait + 2), __ldg(of_trait + 4), bare_cells};

      // Take AT_A_TIME units from `first_unit` on. Their counts are the first in `counts`.
#pragma unroll 1
      for (int first_unit = 0;;) {
        const auto load = [&](int unit) {
          const float4* tallies = b.tallies + ((thread_column + 8 * first_unit) * n_traits + trait) * 2;
#pragma unroll
          for (int place = 0; place < 4; place++) {
            four.columns[place / 2][place % 2] = __ldg(tallies + (8 * unit + place / 2) * n_traits * 2 + place % 2);
          }
#if GRADED
          four.load_grades(chances, thread_row, thread_column + 8 * (first_unit + unit));
#endif
          jump_to<AT_A_TIME>(unit, [&](int known) {
#pragma unroll
            for (int count = 0; count < P * UNIT_COUNTS; count++) {
              const int plane = count / UNIT_COUNTS;
              const int place = count % UNIT_COUNTS;
              four.counts[WIDE][plane][place] = counts[plane][known * UNIT_COUNTS + place];
            }
            asm volatile("" : "+r"(four.counts[WIDE][0][0]));  // or the jumps would be merged into an index
          });
#if WIDE
#pragma unroll
          for (int count = 0; count < P * UNIT_COUNTS; count++) {
            (&four.counts[CASES][0][0])[count] =
                cases[0][first_unit][count] - (trait ? cases[HAS_FOLDS][first_unit][count] : 0);
          }
#endif
        };

        // The first look.
        unsigned found = 0;
        unsigned aliased = 0;
#pragma unroll
        for (int unit = 0; unit < AT_A_TIME; unit++) {
          load(unit);
#pragma unroll
          for (int pair = 0; pair < 4; pair++) {
            const Verdict verdict = look(four.table(pair), cuts);
            if (!(verdict.most < verdict.cut)) found |= 1 << (4 * unit + pair);
            if (verdict.is_aliased) aliased |= 1 << (4 * unit + pair);
          }
        }

        // The filters.
#pragma unroll 1
        for (int unit = 0; FILTERED && trait == 0 && unit < AT_A_TIME; unit++) {
          load(unit);
          unsigned small = 0;
          unsigned linked = 0;
#pragma unroll
          for (int pair = 0; pair < 4; pair++) {
            const Table table = four.table(pair);
            if (min_cell > 1) small |= leave_no_test(table.all.n, min_cell, bare_cells) << pair;
            if (max_ld < 1) linked |= is_linked(table.all.n, {0, 1, 2}, {0, 1, 2}, max_ld) << pair;
          }
          leave_out(small << 4 * (first_unit + unit), SMALL_CELL);
          leave_out(linked << 4 * (first_unit + unit), HIGH_LD);
        }
        if (trait == 0) leave_out(aliased << 4 * first_unit, ALIASED);

        // The second look, at one pair of each lane at a time.
        found &= wanted >> 4 * first_unit & ~aliased;
#pragma unroll 1
        for (; __any_sync(ALL_LANES, found && !is_full); found &= found - 1) {
          const int pair = max(__ffs(found) - 1, 0);
          load(pair / 4);
          const Table table = four.table(pair % 4);
          const Verdict verdict = found ? confirm(table, cuts) : Verdict();
          if (found && !is_full && !(verdict.most < verdict.cut)) {
            n_tested -= trait == 0;  // the refit counts it
            const u64 place = atomicAdd(head, 1ull);
            is_full = place >= capacity;
            if (!is_full) {
              int* hit = hits + HIT_WORDS * place;
              hit[HIT_ROW] = row_of(pair);
              hit[HIT_COLUMN] = column_of(4 * first_unit + pair);
              hit[HIT_TRAIT] = trait;
              hit[HIT_BOUND] = __float_as_int(verdict.most);
              hit[HIT_STATISTIC] = hit[HIT_STATISTIC + 1] = -1;  // the bits of a NaN
#pragma unroll
              for (int cell = 0; cell < CELLS; cell++) {
                hit[HIT_CASES + cell] = table.cases.n[cell / 3][cell % 3];
                hit[HIT_CONTROLS + cell] = table.controls.n[cell / 3][cell % 3];
              }
#if GRADED
#pragma unroll
              for (int cell = 0; cell < CELLS; cell++) hit[HIT_GRADES + cell] = table.grades[cell / 3][cell % 3];
              hit[HIT_SPARE] = 0;
#endif
            }
          }
        }

        // Move the next units' counts to the front.
        first_unit += AT_A_TIME;
        if (first_unit == UNITS) break;
#pragma unroll
        for (int count = 0; count < (UNITS - AT_A_TIME) * UNIT_COUNTS * P; count++) {
          counts[count % P][count / P] = counts[count % P][count / P + AT_A_TIME * UNIT_COUNTS];
        }
      }
    }
    n_tested += __popc(wanted);
  }

  wait_for_copies();
  atomicAdd(outcomes + TESTED, n_tested);
  __syncthreads();
  if (threadIdx.x < OUTCOMES && outcomes[threadIdx.x]) atomicAdd(head + 1 + threadIdx.x, (u64)outcomes[threadIdx.x]);
}
