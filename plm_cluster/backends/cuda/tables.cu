// The frame of the screens of cases and controls, after counts.cu: make each pair's table, apply the filters, and ask
// `look` and `confirm`, which table_tests.cu defines. A hit is its row, column and trait, 18 counts, the bound, and a
// float64 that is NaN until boost_fits.cu fills it. If GRADED, the nine sums of grades and a spare word follow.
//
// Macros: WIDE 1 is for 65,536 samples and more; with fewer, a cell's cases and total share a register. FILTERED 1 applies
// min_cell and max_ld. GRADED 1 says that the samples differ in their chances of being a case.
// Precision: the tables are exact.

struct Side {
  const uint4* bits;
  const float4* tallies;
  const int* turns;
  const long long* places;
};

// The `Chances` of backends/tiles.py. Only a GRADED screen has the arrays, of which grades.cu makes the last two.
struct Chances {
  const int* sums;             // of the grades in each two bit planes: [own plane][visitor's plane][row][column]
  const int4 *rows, *columns;  // each marker's sums of grades, over 0, 1 and 2 copies and its missing calls
  int n_rows, n_columns;
  float least, step;
};

constexpr int HIT_WORDS = GRADED ? 34 : 24;

// Some of the samples that are called at both markers, by their copies.
struct Cells {
  float n[3][3], row[3], column[3], total;
};

struct Table {
  Cells cases, all, controls;
  float4 row_cases, row_all;  // the row's own tallies
  int grades[3][3];           // their sums
  float expected[3][3];       // cases, from the samples' chances
};

struct Cuts {
  float df1, df2, df4;
  const unsigned char* bare_cells;
};

struct Verdict {
  bool is_aliased;
  float most, cut;  // of the statistic's size; a bound that is not a number passes
};

__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts);
// A second look, for the few pairs that pass the first.
__device__ __forceinline__ Verdict confirm(const Table& t, const Cuts& cuts);

constexpr int FOLDS = NARROW;  // whether there are several, which take a second set of counts

// With no branch among them, the pairs of so many units fill each other's waits. More would not fit in the cache of
// instructions, and where counting takes far longer one is enough.
#if GRADED || defined(LOGISTIC)
constexpr int MOST_AT_A_TIME = 2;
#elif defined(BOOST)
constexpr int MOST_AT_A_TIME = 8;
#else
constexpr int MOST_AT_A_TIME = 4;
#endif
constexpr int AT_A_TIME = WIDE || !INSTRUCTION ? 1 : P == 3 ? 2 : MOST_AT_A_TIME;

typedef int UnitCounts[P][P * 4];

__device__ __forceinline__ float high_half(int word) {
  float value;
  asm("{.reg .u16 low, high; mov.b32 {low, high}, %1; cvt.rn.f32.u16 %0, high;}" : "=f"(value) : "r"(word));
  return value;
}

// A thread's four pairs of one unit.
struct Four {
  UnitCounts count[1 + WIDE];
  unsigned zero;  // 2^23 as a float, which has whole numbers in its low bits
  float4 rows[2][2], columns[2][2];  // tallies
  float least_chance, chance_step;
#if GRADED
  int2 both_grades[2][P][P];  // for each row, and two columns
  int4 row_grades[2], column_grades[2];
#endif

  template <class T>
  static __device__ T either(bool is_second, const T& first, const T& second) {
    return is_second ? second : first;
  }

  __device__ float both(int e, int status, int p, int q) const {
    const int* four = count[WIDE * status][p] + 4 * q;
    const int own = either(e & 2, either(e & 1, four[0], four[1]), either(e & 1, four[2], four[3]));
    if (WIDE) return own;
    // The two ways use different parts of the multiprocessor.
    if (!status) return high_half(own);
    return __int_as_float(__byte_perm(own, zero, 0x7610)) - 8388608.f;
  }

#if GRADED
  // Fetch the sums of grades of the rows i and i + 8, and the columns j and j + 1. j is even.
  __device__ void load_grades(const Chances& chances, int i, int j) {
    const size_t plane_size = (size_t)chances.n_rows * chances.n_columns;
#pragma unroll
    for (int r = 0; r < 2; r++) {
      row_grades[r] = __ldg(chances.rows + i + 8 * r);
      column_grades[r] = __ldg(chances.columns + j + r);
      const int* sums = chances.sums + (size_t)(i + 8 * r) * chances.n_columns + j;
#pragma unroll
      for (int c = 0; c < P * P; c++) both_grades[r][c % P][c / P] = __ldg((const int2*)(sums + c * plane_size));
    }
  }

  // The cells of no copy are found by subtraction, as those of the counts are.
  __device__ void complete_grades(int e, int (&sum)[3][3]) const {
    const int4 a = either(e & 2, row_grades[0], row_grades[1]), b = either(e & 1, column_grades[0], column_grades[1]);
    const auto in_both = [&](int p, int q) {
      const int2 two = either(e & 2, both_grades[0][p][q], both_grades[1][p][q]);
      return either(e & 1, two.x, two.y);
    };
    int row[3] = {a.x, a.y, a.z}, column[3] = {b.x, b.y, b.z};
#if PLANES == 3
    row[0] -= b.w - in_both(0, 2) - in_both(1, 2) - in_both(2, 2);
#pragma unroll
    for (int p = 0; p < 2; p++) row[1 + p] -= in_both(p, 2), column[1 + p] -= in_both(2, p);
#endif
#pragma unroll
    for (int c = 0; c < 4; c++) sum[1 + c / 2][1 + c % 2] = in_both(c / 2, c % 2);
#pragma unroll
    for (int x = 1; x < 3; x++) sum[x][0] = row[x] - sum[x][1] - sum[x][2], sum[0][x] = column[x] - sum[1][x] - sum[2][x];
    sum[0][0] = row[0] - sum[0][1] - sum[0][2];
  }
#endif

  __device__ Table table(int e) const {
    Table t;
    t.row_cases = either(e & 2, rows[0][0], rows[1][0]), t.row_all = either(e & 2, rows[0][1], rows[1][1]);
#pragma unroll
    for (int s = 0; s < 2; s++) {
      const float4 a = either(e & 2, rows[0][s], rows[1][s]), b = either(e & 1, columns[0][s], columns[1][s]);
      auto& [n, row, column, total] = s ? t.all : t.cases;
#pragma unroll
      for (int x = 0; x < 3; x++) row[x] = at(a, x), column[x] = at(b, x);
      total = a.x + a.y + a.z;
#if PLANES == 3
#pragma unroll
      for (int p = 0; p < 2; p++) row[1 + p] -= both(e, s, p, 2), column[1 + p] -= both(e, s, 2, p);
      total -= b.w - both(e, s, 2, 2);
      row[0] = total - row[1] - row[2], column[0] = total - column[1] - column[2];
#endif
#pragma unroll
      for (int c = 0; c < 4; c++) n[1 + c / 2][1 + c % 2] = both(e, s, c / 2, c % 2);
#pragma unroll
      for (int x = 1; x < 3; x++) n[x][0] = row[x] - n[x][1] - n[x][2], n[0][x] = column[x] - n[1][x] - n[2][x];
      n[0][0] = row[0] - n[0][1] - n[0][2];
    }
#pragma unroll
    for (int x = 0; x < 3; x++) {
      t.controls.row[x] = t.all.row[x] - t.cases.row[x], t.controls.column[x] = t.all.column[x] - t.cases.column[x];
#pragma unroll
      for (int y = 0; y < 3; y++) t.controls.n[x][y] = t.all.n[x][y] - t.cases.n[x][y];
    }
    t.controls.total = t.all.total - t.cases.total;
#pragma unroll
    for (int c = 0; c < 9; c++) t.expected[c / 3][c % 3] = least_chance * t.all.n[c / 3][c % 3];
#if GRADED
    complete_grades(e, t.grades);
#pragma unroll
    for (int c = 0; c < 9; c++) t.expected[c / 3][c % 3] += chance_step * t.grades[c / 3][c % 3];
#endif
    return t;
  }
};

// A block takes WIDTH columns and `height` rows, 64 at a time. `edges` are the groups' first steps. `head` gets the
// number of hits, and then of each outcome; once the hits overflow, the rest is skipped.
extern "C" __global__ void __launch_bounds__(128, 2)
    screen(const Side a, const Side b, const int* edges, int n_folds, int room, int min_distance, int min_cell,
           double max_ld, const float* all_cuts, int top, int bottom, int left, int right, int height, int is_all_paired,
           u64* head, int* hits, int capacity, const unsigned char* bare_cells, const Chances chances) {
  const int n_traits = FOLDS ? 1 + n_folds : 1;
  const int first_column = (left / WIDTH + blockIdx.x) * WIDTH;
  const int n_steps = in_all_lanes(edges[2 * n_folds]);
  const RowStrips strips(top, bottom, height);
  const Strip strip = {b.bits + (size_t)(first_column / 8) * n_steps * PER_UNIT, n_steps, room};
  __shared__ int tally[OUTCOMES];
  if (threadIdx.x < OUTCOMES) tally[threadIdx.x] = 0;
  int n_tested = 0;
  bool is_full = *(volatile u64*)head > capacity;

  Visitors visitors(room);
  int range[4];  // the first step of a trait's cases and the one after their last, and then the same of its controls
  bool is_begun = false;
  const auto begin = [&](int number, int trait) {
#pragma unroll
    for (int c = 0; c < 4; c++)
      range[c] = in_all_lanes(__ldg(edges + c / 2 * n_folds + (trait ? trait - 1 + c % 2 : c % 2 * n_folds)));
    const int warp_row = strips.first_row(number) / 16 + threadIdx.x / 32;
    const uint4* first_word = a.bits + (size_t)warp_row * n_steps * P * 32 + threadIdx.x % 32;
    visitors.begin(first_word, range[0], FOLDS ? range[1] : 0, FOLDS ? range[2] : 0, range[3]);
  };
  if (strip.is_resident()) strip.fill(0, n_steps);

#pragma unroll 1
  for (int number = 0; number < strips.n && !any_in_block(is_full); number++) {
    const int first_row = strips.first_row(number);
    unsigned thread = threadIdx.x;
    asm volatile("" : "+r"(thread));  // What follows from it is quicker to work out again than to keep.
    const int lane = thread % 32, i = first_row + thread / 32 * 16 + lane / 4;
    const int j = first_column + lane % 4 * 2;
    const auto row_of = [&](int c) { return i + (c & 2) * 4; };
    const auto column_of = [&](int c) { return j + c / 4 * 8 + (c & 1); };
    unsigned wanted = ~0u >> 32 - 4 * UNITS;  // four bits for each unit
    if (!is_all_paired || first_row < top || first_row + 64 > bottom || first_column < left || first_column + WIDTH > right) {
#pragma unroll 8
      for (int c = 0; c < 4 * UNITS; c++) {
        const int row = row_of(c), column = column_of(c);
        const bool is_inside = top <= row && row < bottom && left <= column && column < right;
        wanted ^= (unsigned)!(is_paired(__ldg(a.turns + row), __ldg(b.turns + column)) & is_inside) << c;
      }
      if (!any_in_block(wanted)) {
        is_begun = false;
        continue;
      }
    }
    const auto leave_out = [&](unsigned which, Outcome reason) {
      if (wanted & which) atomicAdd(tally + reason, __popc(wanted & which)), wanted &= ~which;
    };
    if (min_distance) {
      unsigned close = 0;
#pragma unroll 8
      for (int c = 0; c < 4 * UNITS; c++)
        close |= (unsigned)(llabs(__ldg(a.places + row_of(c)) - __ldg(b.places + column_of(c))) < min_distance) << c;
      leave_out(close, TOO_CLOSE);
    }

#if GRADED
    // The strip's sums of grades come nearer while it is counted. A thread asks for half a row of each plane.
    const int* line = chances.sums + (size_t)(first_row + thread / 2) * chances.n_columns + first_column + thread % 2 * WIDTH / 2;
    prefetch(line, (size_t)chances.n_rows * chances.n_columns, 0, P * P, 1);
#endif

    Counts count;
    [[maybe_unused]] Counts whole;
    [[maybe_unused]] int cases[1 + FOLDS][UNITS][P * P * 4];  // if WIDE; being indexed, it is not in registers
#pragma unroll 1
    for (int trait = 0; trait < n_traits; trait++) {
      if (!is_begun) begin(number, trait);
      Four four;
      four.zero = 0x4b000000 | (unsigned)top >> 31;  // not a constant, which would have to be loaded for each use
      four.least_chance = chances.least;
      four.chance_step = chances.step;
#pragma unroll
      for (int c = 0; c < 4; c++) four.rows[c / 2][c % 2] = __ldg(a.tallies + (row_of(c) * n_traits + trait) * 2 + c % 2);
      clear(count);
#pragma unroll 1
      for (int status = 0;; status++) {
        visitors.add_to(count, strip, status ? range[2] : range[0], status ? range[3] : range[1], [](int) {});
        if (status) break;
#pragma unroll
        for (int c = 0; c < P * UNITS * P * 4; c++) {
          const int p = c / (UNITS * P * 4), place = c % (UNITS * P * 4);
          if (WIDE) cases[trait > 0][place / (P * 4)][p * P * 4 + place % (P * 4)] = count[p][place];
          else count[p][place] *= 65537u;
        }
      }
      // The next counts' visitors come while this trait's statistic is formed.
      const bool is_last_trait = trait + 1 == n_traits;
      is_begun = !is_last_trait || number + 1 < strips.n;
      if (is_begun) begin(number + is_last_trait, is_last_trait ? 0 : trait + 1);
#if NARROW
#pragma unroll
      for (int c = 0; c < P * UNITS * P * 4; c++) {
        int &all = (&whole[0][0])[c], &own = (&count[0][0])[c];
        if (trait) own = (unsigned)all - own;
        else all = own;
      }
#endif
      const float* of_trait = all_cuts + CUTS * trait;
      const Cuts cuts = {__ldg(of_trait + 1), __ldg(of_trait + 2), __ldg(of_trait + 4), bare_cells};

#pragma unroll 1
      for (int first = 0;;) {
        const auto load = [&](int unit) {
          const float4* tallies = b.tallies + ((j + 8 * first) * n_traits + trait) * 2;
#pragma unroll
          for (int c = 0; c < 4; c++) four.columns[c / 2][c % 2] = __ldg(tallies + (8 * unit + c / 2) * n_traits * 2 + c % 2);
#if GRADED
          four.load_grades(chances, i, j + 8 * (first + unit));
#endif
          jump_to<AT_A_TIME>(unit, [&](int known) {
#pragma unroll
            for (int c = 0; c < P * P * 4; c++) four.count[WIDE][c / (P * 4)][c % (P * 4)] = count[c / (P * 4)][known * P * 4 + c % (P * 4)];
            asm volatile("" : "+r"(four.count[WIDE][0][0]));  // or the jumps would be merged into an index
          });
#if WIDE
#pragma unroll
          for (int c = 0; c < P * P * 4; c++)
            (&four.count[0][0][0])[c] = cases[0][first][c] - (trait ? cases[FOLDS][first][c] : 0);
#endif
        };
        unsigned found = 0, aliased = 0;
#pragma unroll
        for (int unit = 0; unit < AT_A_TIME; unit++) {
          load(unit);
#pragma unroll
          for (int e = 0; e < 4; e++) {
            const Verdict verdict = look(four.table(e), cuts);
            if (!(verdict.most < verdict.cut)) found |= 1 << 4 * unit + e;
            if (verdict.is_aliased) aliased |= 1 << 4 * unit + e;
          }
        }
#pragma unroll 1
        for (int unit = 0; FILTERED && trait == 0 && unit < AT_A_TIME; unit++) {
          load(unit);
          unsigned small = 0, linked = 0;
#pragma unroll
          for (int e = 0; e < 4; e++) {
            const Table t = four.table(e);
            if (min_cell > 1) small |= leave_no_test(t.all.n, min_cell, bare_cells) << e;
            if (max_ld < 1) linked |= is_linked(t.all.n, {0, 1, 2}, {0, 1, 2}, max_ld) << e;
          }
          leave_out(small << 4 * (first + unit), SMALL_CELL), leave_out(linked << 4 * (first + unit), HIGH_LD);
        }
        if (trait == 0) leave_out(aliased << 4 * first, ALIASED);

#pragma unroll 1
        for (found &= wanted >> 4 * first & ~aliased; __any_sync(ALL_LANES, found && !is_full); found &= found - 1) {
          const int c = max(__ffs(found) - 1, 0);
          load(c / 4);
          const Table t = four.table(c % 4);
          const Verdict verdict = found ? confirm(t, cuts) : Verdict();
          if (found && !is_full && !(verdict.most < verdict.cut)) {
            n_tested -= trait == 0;  // the refit counts it
            const u64 place = atomicAdd(head, 1ull);
            if (!(is_full = place >= capacity)) {
              int* hit = hits + HIT_WORDS * place;
              hit[0] = row_of(c), hit[1] = column_of(4 * first + c), hit[2] = trait, hit[21] = __float_as_int(verdict.most);
              hit[22] = hit[23] = -1;
#pragma unroll
              for (int k = 0; k < 9; k++) hit[3 + k] = t.cases.n[k / 3][k % 3], hit[12 + k] = t.controls.n[k / 3][k % 3];
#if GRADED
#pragma unroll
              for (int k = 0; k < 9; k++) hit[24 + k] = t.grades[k / 3][k % 3];
              hit[33] = 0;
#endif
            }
          }
        }
        if ((first += AT_A_TIME) == UNITS) break;
#pragma unroll
        for (int c = 0; c < (UNITS - AT_A_TIME) * P * 4 * P; c++) count[c % P][c / P] = count[c % P][c / P + AT_A_TIME * P * 4];
      }
    }
    n_tested += __popc(wanted);
  }
  wait_for_copies();
  atomicAdd(tally + TESTED, n_tested);
  __syncthreads();
  if (threadIdx.x < OUTCOMES && tally[threadIdx.x]) atomicAdd(head + 1 + threadIdx.x, (u64)tally[threadIdx.x]);
}

