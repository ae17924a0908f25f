// The frame of the screens of cases and controls, after counts.cu: make each pair's table, apply the filters, and ask
// `look` and `confirm`, which table_tests.cu defines. A hit is its row, its column, its trait and its table's 18 counts.
//
// Macro: WIDE 1 is for 65,536 cases or controls and more. With fewer, both counts share a register.
// Precision: the tables are exact.

struct Side {
  const uint4* bits;
  const float4* tallies;
  const int* turns;
  const long long* places;
};

// Of the samples that are called at both markers, by status (cases first) and by copies.
struct Table {
  float n[2][3][3], row[2][3], column[2][3], total[2];
};

struct Cuts {
  float df1, df2, df4;
};

struct Verdict {
  bool is_aliased, may_reach;
};

__device__ __forceinline__ Verdict look(const Table& t, const Cuts& cuts);
// A second look, for the few pairs that pass the first.
__device__ __forceinline__ bool confirm(const Table& t, const Cuts& cuts);

typedef int UnitCounts[P][P * 4];

// A thread's four pairs of one unit.
struct Four {
  UnitCounts count[1 + WIDE];
  float4 rows[2][2], columns[2][2];  // tallies, by status

  template <class T>
  static __device__ T either(bool is_second, const T& first, const T& second) {
    return is_second ? second : first;
  }

  __device__ float both(int e, int status, int p, int q) const {
    const int* four = count[WIDE * status][p] + 4 * q;
    const int own = either(e & 2, either(e & 1, four[0], four[1]), either(e & 1, four[2], four[3]));
    return WIDE ? own : __int_as_float(__byte_perm(own, 0x4b000000, status ? 0x7610 : 0x7632)) - 8388608.f;
  }

  __device__ Table table(int e) const {
    Table t;
#pragma unroll
    for (int s = 0; s < 2; s++) {
      const float4 a = either(e & 2, rows[0][s], rows[1][s]), b = either(e & 1, columns[0][s], columns[1][s]);
      float(&n)[3][3] = t.n[s], (&row)[3] = t.row[s], (&column)[3] = t.column[s];
#pragma unroll
      for (int x = 0; x < 3; x++) row[x] = at(a, x), column[x] = at(b, x);
      t.total[s] = a.x + a.y + a.z;
#if PLANES == 3
#pragma unroll
      for (int p = 0; p < 2; p++) row[1 + p] -= both(e, s, p, 2), column[1 + p] -= both(e, s, 2, p);
      t.total[s] -= b.w - both(e, s, 2, 2);
      row[0] = t.total[s] - row[1] - row[2], column[0] = t.total[s] - column[1] - column[2];
#endif
#pragma unroll
      for (int c = 0; c < 4; c++) n[1 + c / 2][1 + c % 2] = both(e, s, c / 2, c % 2);
#pragma unroll
      for (int x = 1; x < 3; x++) n[x][0] = row[x] - n[x][1] - n[x][2], n[0][x] = column[x] - n[1][x] - n[2][x];
      n[0][0] = row[0] - n[0][1] - n[0][2];
    }
    return t;
  }
};

// Registers cannot be indexed. This jump costs less than a copy of the statistic for every unit.
template <int FIRST = 0, int N = UNITS>
__device__ __forceinline__ void take(const Counts& count, int unit, UnitCounts& out) {
  if constexpr (N > 1) {
    if (unit < FIRST + N / 2) take<FIRST, N / 2>(count, unit, out);
    else take<FIRST + N / 2, N / 2>(count, unit, out);
  } else {
#pragma unroll
    for (int c = 0; c < P * P * 4; c++)
      asm volatile("mov.b32 %0, %1;" : "=r"(out[c / (P * 4)][c % (P * 4)]) : "r"(count[c / (P * 4)][FIRST * P * 4 + c % (P * 4)]));
  }
}

// A block takes WIDTH columns and `height` rows, 64 at a time. `edges` are the groups' first steps. `head` gets the
// number of hits, and then of each outcome; once the hits overflow, the rest is skipped.
extern "C" __global__ void __launch_bounds__(128, 2)
    screen(const Side a, const Side b, const int* edges, int n_folds, int room, int min_distance, int min_cell,
           double max_ld, const float* all_cuts, int top, int bottom, int left, int right, int height, int is_all_paired,
           u64* head, int* hits, int capacity) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, n_traits = FOLDS ? 1 + n_folds : 1;
  const int first_column = (left / WIDTH + blockIdx.x) * WIDTH, j = first_column + lane % 4 * 2;
  const int n_steps = edges[2 * n_folds], start = top / 64 * 64 + blockIdx.y * height;
  const Strip strip = {b.bits + (size_t)(first_column / 8) * n_steps * PER_UNIT, n_steps, room};
  int tally[OUTCOMES] = {};
  bool is_filled = false, is_full = *(volatile u64*)head > capacity;

#pragma unroll 1
  for (int first_row = start; first_row < min(start + height, bottom); first_row += 64) {
    if (__syncthreads_or(is_full)) return;
    const int i = first_row + 16 * warp + lane / 4;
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
      if (!__syncthreads_or(wanted)) continue;
    }
    const auto leave_out = [&](unsigned which, Outcome reason) { tally[reason] += __popc(wanted & which), wanted &= ~which; };
    if (min_distance) {
      unsigned close = 0;
#pragma unroll 8
      for (int c = 0; c < 4 * UNITS; c++)
        close |= (unsigned)(llabs(__ldg(a.places + row_of(c)) - __ldg(b.places + column_of(c))) < min_distance) << c;
      leave_out(close, TOO_CLOSE);
    }
    if (strip.is_resident() && !is_filled) strip.fill(0, n_steps), is_filled = true;

    Counts count;
    [[maybe_unused]] Counts whole;
    [[maybe_unused]] int cases[1 + FOLDS][UNITS][P * P * 4];  // if WIDE; being indexed, it is not in registers
#pragma unroll 1
    for (int trait = 0; trait < n_traits; trait++) {
#pragma unroll
      for (int c = 0; c < P * UNITS * P * 4; c++) (&count[0][0])[c] = 0;
#pragma unroll 1
      for (int status = 0;; status++) {
        const int* group = edges + status * n_folds + max(trait - 1, 0);
        count_steps(count, a.bits + (size_t)(i / 16) * n_steps * P * 32 + lane, strip, group[0], group[trait ? 1 : n_folds]);
        if (status) break;
#pragma unroll
        for (int c = 0; c < P * UNITS * P * 4; c++) {
          const int p = c / (UNITS * P * 4), place = c % (UNITS * P * 4);
          if (WIDE) cases[trait > 0][place / (P * 4)][p * P * 4 + place % (P * 4)] = count[p][place];
          count[p][place] = WIDE ? 0 : count[p][place] << 16;
        }
      }
#if FOLDS
#pragma unroll
      for (int c = 0; c < P * UNITS * P * 4; c++) {
        int &all = (&whole[0][0])[c], &own = (&count[0][0])[c];
        if (trait) own = (unsigned)all - own;
        else all = own;
      }
#endif
      const float* own_cuts = all_cuts + CUTS * trait;
      const Cuts cuts = {__ldg(own_cuts + 1), __ldg(own_cuts + 2), __ldg(own_cuts + 4)};
      Four four;
#pragma unroll
      for (int c = 0; c < 4; c++) four.rows[c / 2][c % 2] = __ldg(a.tallies + (row_of(c) * n_traits + trait) * 2 + c % 2);

#pragma unroll 1
      for (int unit = 0; unit < UNITS; unit++) {
#pragma unroll
        for (int c = 0; c < 4; c++)
          four.columns[c / 2][c % 2] = __ldg(b.tallies + ((j + 8 * unit + c / 2) * n_traits + trait) * 2 + c % 2);
        take(count, unit, four.count[WIDE]);
#if WIDE
#pragma unroll
        for (int c = 0; c < P * P * 4; c++)
          (&four.count[0][0][0])[c] = cases[0][unit][c] - (trait ? cases[FOLDS][unit][c] : 0);
#endif
        if (trait == 0 && (min_cell > 1 || max_ld < 1)) {
#pragma unroll 1
          for (int e = 0; e < 4; e++) {
            const Table t = four.table(e);
            float n[3][3];
#pragma unroll
            for (int c = 0; c < 9; c++) n[c / 3][c % 3] = t.n[0][c / 3][c % 3] + t.n[1][c / 3][c % 3];
            leave_out((unsigned)has_small_cell(n, min_cell) << 4 * unit + e, SMALL_CELL);
            if (max_ld < 1) leave_out((unsigned)is_linked(n, {0, 1, 2}, {0, 1, 2}, max_ld) << 4 * unit + e, HIGH_LD);
          }
        }
        unsigned found = 0, aliased = 0;
#pragma unroll
        for (int e = 0; e < 4; e++) {
          const Verdict verdict = look(four.table(e), cuts);
          found |= verdict.may_reach << e, aliased |= verdict.is_aliased << e;
        }
        if (trait == 0) leave_out(aliased << 4 * unit, ALIASED);
        for (found &= ~aliased & wanted >> 4 * unit; found && !is_full; found &= found - 1) {
          const int e = __ffs(found) - 1;
          const Table t = four.table(e);
          if (!confirm(t, cuts)) continue;
          tally[TESTED] -= trait == 0;  // the refit counts it
          const u64 place = atomicAdd(head, 1ull);
          if ((is_full = place >= capacity)) break;
          int* hit = hits + 21 * place;
          hit[0] = row_of(e), hit[1] = column_of(4 * unit + e), hit[2] = trait;
#pragma unroll
          for (int c = 0; c < 18; c++) hit[3 + c] = t.n[c / 9][c / 3 % 3][c % 3];
        }
      }
      __syncwarp();
    }
    leave_out(~0u, TESTED);
  }
#pragma unroll
  for (int outcome = 0; outcome < OUTCOMES; outcome++) {
    for (int other = 1; other < 32; other *= 2) tally[outcome] += __shfl_xor_sync(~0u, tally[outcome], other);
    if (lane == 0 && tally[outcome]) atomicAdd(head + 1 + outcome, (u64)tally[outcome]);
  }
}

