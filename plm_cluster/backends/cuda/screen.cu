// The frame of every pair screen: count the genotype classes of a tile's pairs, apply the filters, and hand each
// thread's pairs to `screen_four`, which the file that follows this one defines. backends/tiles.py defines the arrays.
//
// Macros: PLANES (0, 2 or 3) of bits; PORTABLE 1 uses popc in place of the 1-bit tensor cores, as it must before sm_80.
// Precision: counts are exact. The products in `sums` carry the errors in Settings, which each screen allows for.

typedef unsigned long long u64;

constexpr int P = PLANES ? PLANES : 1;
enum Outcome { TESTED, TOO_CLOSE, SMALL_CELL, HIGH_LD, ALIASED, OUTCOMES, NOT_COUNTED = OUTCOMES };
constexpr float PER_WEIGHT = 1 / 256.f;

// A block of eight warps takes 2 x 4 patches, each of 16 GROUPS rows and 16 columns.
constexpr int GROUPS = PLANES == 3 ? 1 : 2;

struct Side {
  const uint4* bits;
  const float *counts, *records;
  const int* turns;
  const long long* places;
  long long padded;
};

struct Settings {
  const float* basis_units;
  const unsigned char* aliased_cells;
  long long min_distance;
  int n_steps, n_traits, n_vectors, n_groups, capacity;
  float n, min_cell, max_ld, product_error, moment_error, basis_error;
};

struct Tile {
  const Side &a, &b;
  const Settings& settings;
  const float *sums, *cuts;
  u64* n_hits;
  int* hits;

  __device__ float of_row(int field, int i) const { return __ldg(a.records + field * a.padded + i); }
  __device__ float4 of_columns(int field, int j) const { return __ldg((const float4*)(b.records + field * b.padded + j)); }
  __device__ float4 sum(int plane, int i, int j) const {
    return __ldcs((const float4*)(sums + (plane * a.padded + i) * b.padded + j));
  }
  __device__ void hit(int i, int j, int trait) const {
    const u64 at = atomicAdd(n_hits, 1ull);
    if (at < settings.capacity) hits[3 * at] = i, hits[3 * at + 1] = j, hits[3 * at + 2] = trait;
  }
};

// One row and four columns.
struct Four {
  int i, j;
  float both[4][P][P];  // samples in each two bit planes
  int outcome[4];
};

__device__ __forceinline__ float at(const float4& four, int e) {
  return e == 0 ? four.x : e == 1 ? four.y : e == 2 ? four.z : four.w;
}
__device__ __forceinline__ float root(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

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
__device__ __forceinline__ void count_cells(const Tile& tile, const Four& four, int e, float (&cell)[3][3]) {
  float row[P], column[P];
#pragma unroll
  for (int p = 0; p < PLANES; p++) {
    row[p] = __ldg(tile.a.counts + p * tile.a.padded + four.i);
    column[p] = at(__ldg((const float4*)(tile.b.counts + p * tile.b.padded + four.j)), e);
  }
  complete(cell, four.both[e], row, column, tile.settings.n);
}

// Settle each outcome that is TESTED so far. A hit on the first trait is left to the refit, as NOT_COUNTED.
__device__ __forceinline__ void screen_four(const Tile& tile, Four& four);

#if PLANES
#define TENSOR_CORES (!PORTABLE && __CUDA_ARCH__ >= 800)

constexpr int STEPS = 1, STAGES = 4;  // of 256 slots in a stage, and stages in flight
constexpr int PER_GROUP = STEPS * P * 32, PER_STAGE = (2 * GROUPS + 4) * PER_GROUP;
constexpr int WAITING = (2 * GROUPS - 1) * P * P * 256;  // counts of all but a thread's first four pairs

__device__ __forceinline__ void fetch(uint4* to, const uint4* from) {
#if TENSOR_CORES
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(to)), "l"(from));
#else
  *to = __ldg(from);
#endif
}

// count[2 h + e] += the bits that row h of `a` shares with column e of one half of `b`.
__device__ __forceinline__ void count_shared(int (&count)[4], const uint4* a, const uint4* b, int half) {
  const int lane = threadIdx.x % 32;
#if TENSOR_CORES
  const uint4 x = a[lane], y = b[lane];
  asm("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(count[0]), "+r"(count[1]), "+r"(count[2]), "+r"(count[3])
      : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(half ? y.y : y.x), "r"(half ? y.w : y.z));
#else
#pragma unroll 1
  for (int word = 0; word < 4; word++) {
    const uint4 x = a[lane / 4 * 4 + word];
#pragma unroll
    for (int e = 0; e < 2; e++) {
      const uint4 y = b[lane % 4 * 8 + 4 * e + word];
      const unsigned low = half ? y.y : y.x, high = half ? y.w : y.z;
      count[e] += __popc(x.x & low) + __popc(x.z & high);
      count[2 + e] += __popc(x.y & low) + __popc(x.w & high);
    }
  }
#endif
}

__device__ __forceinline__ void count_patch(int (&count)[GROUPS][2][P][P][4], const uint4* a, const uint4* b,
                                            int n_steps, uint4 (*staged)[PER_STAGE]) {
  constexpr int ROW_GROUPS = 2 * GROUPS, COPIES = (PER_STAGE + 255) / 256;
  const int warp = threadIdx.x / 32, n_stages = n_steps / STEPS;
  const uint4* source[COPIES];
#pragma unroll
  for (int c = 0; c < COPIES; c++) {
    const int at = 256 * c + threadIdx.x, group = at / PER_GROUP;
    source[c] = (group < ROW_GROUPS ? a : b) + (size_t)(group < ROW_GROUPS ? group : group - ROW_GROUPS) * n_steps * P * 32 +
                at % PER_GROUP;
  }
  const auto begin = [&](int stage) {
#pragma unroll
    for (int c = 0; c < COPIES; c++)
      if (stage < n_stages && 256 * c + threadIdx.x < PER_STAGE)
        fetch(staged[stage % STAGES] + 256 * c + threadIdx.x, source[c] + stage * PER_GROUP);
#if TENSOR_CORES
    asm volatile("cp.async.commit_group;");
#endif
  };
  for (int stage = 0; stage < STAGES - 1; stage++) begin(stage);
#pragma unroll 1
  for (int stage = 0; stage < n_stages; stage++) {
#if TENSOR_CORES
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
#endif
    __syncthreads();
    begin(stage + STAGES - 1);
    const uint4* rows = staged[stage % STAGES] + warp / 4 * GROUPS * PER_GROUP;
    const uint4* columns = staged[stage % STAGES] + (ROW_GROUPS + warp % 4) * PER_GROUP;
#pragma unroll
    for (int u = 0; u < STEPS * GROUPS * P * P * 2; u++) {
      const int half = u % 2, q = u / 2 % P, p = u / 2 / P % P, g = u / 2 / P / P % GROUPS, step = u / 2 / P / P / GROUPS;
      count_shared(count[g][half][p][q], rows + g * PER_GROUP + (step * P + p) * 32, columns + (step * P + q) * 32, half);
    }
  }
}
#endif

// `head` gets the number of hits, and then of each outcome.
extern "C" __global__ void __launch_bounds__(256, 2)
    screen(const Side a, const Side b, const Settings settings, const float* sums, const float* cuts, int top, int bottom,
           int left, int right, u64* head, int* hits) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int first_row = (top / (32 * GROUPS) + blockIdx.y) * 32 * GROUPS, first_column = (left / 64 + blockIdx.x) * 64;
  const Tile tile = {a, b, settings, sums, cuts, head, hits};
  Four four;
  four.j = first_column + warp % 4 * 16 + lane % 4 * 4;
#if PLANES
  __shared__ uint4 shared[STAGES * PER_STAGE > WAITING ? STAGES * PER_STAGE : WAITING];
  int count[GROUPS][2][P][P][4] = {};
  const size_t group_size = (size_t)settings.n_steps * P * 32;
  count_patch(count, a.bits + first_row / 16 * group_size, b.bits + first_column / 16 * group_size, settings.n_steps,
              (uint4(*)[PER_STAGE])shared);
  // The later counts wait in shared memory, which leaves the registers to the statistic.
  __syncthreads();
  uint4 next[P * P];
#pragma unroll
  for (int c = 0; c < 2 * GROUPS * P * P; c++) {
    const int unit = c / (P * P), p = c / P % P, q = c % P, h = unit % 2 * 2;
    const int(&low)[4] = count[unit / 2][0][p][q], (&high)[4] = count[unit / 2][1][p][q];
    (unit ? shared[(c - P * P) * 256 + threadIdx.x] : next[c % (P * P)]) = make_uint4(low[h], low[h + 1], high[h], high[h + 1]);
  }
#endif
  const int4 own_turns = __ldg((const int4*)(b.turns + four.j));
  u64 tally = 0;  // ten bits for each outcome

#pragma unroll 1
  for (int unit = 0; unit < 2 * GROUPS; unit++) {
    four.i = first_row + (warp / 4 * GROUPS + unit / 2) * 16 + lane / 8 * 4 + unit % 2 * 2 + lane / 4 % 2;
    const int turn = __ldg(a.turns + four.i);
    bool is_wanted = false;
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const int j = four.j + e, own = e == 0 ? own_turns.x : e == 1 ? own_turns.y : e == 2 ? own_turns.z : own_turns.w;
      const bool is_paired = (turn | own) < 0 || (turn != own && ((turn ^ own) & 1) == (turn > own));
      const bool is_inside = top <= four.i && four.i < bottom && left <= j && j < right;
      four.outcome[e] = is_paired && is_inside ? TESTED : NOT_COUNTED;
      is_wanted |= is_paired && is_inside;
    }
#if PLANES
#pragma unroll
    for (int c = 0; c < P * P; c++) {
      const unsigned counts[4] = {next[c].x, next[c].y, next[c].z, next[c].w};
#pragma unroll
      for (int e = 0; e < 4; e++)  // exact, and quicker than a conversion
        four.both[e][c / P][c % P] = __uint_as_float(counts[e] | 0x4b000000) - 8388608.f;
    }
#endif
    if (settings.min_distance)
#pragma unroll
      for (int e = 0; e < 4; e++)
        if (four.outcome[e] == TESTED && llabs(a.places[four.i] - b.places[four.j + e]) < settings.min_distance)
          four.outcome[e] = TOO_CLOSE;
#if PLANES
    if (settings.min_cell > 1)
#pragma unroll
      for (int e = 0; e < 4; e++) {
        float n[3][3];
        count_cells(tile, four, e, n);
#pragma unroll
        for (int c = 0; c < 9; c++)
          if (four.outcome[e] == TESTED && 0 < n[c / 3][c % 3] && n[c / 3][c % 3] < settings.min_cell)
            four.outcome[e] = SMALL_CELL;
      }
#endif
    if (is_wanted) screen_four(tile, four);
#pragma unroll
    for (int e = 0; e < 4; e++) tally += 1ull << 10 * four.outcome[e];
#if PLANES
#pragma unroll
    for (int c = 0; c < P * P; c++) next[c] = shared[(min(unit, 2 * GROUPS - 2) * P * P + c) * 256 + threadIdx.x];
#endif
  }
  for (int other = 1; other < 32; other *= 2) tally += __shfl_xor_sync(0xffffffffu, tally, other);
  if (const u64 own = tally >> 10 * min(lane, OUTCOMES) & 1023; lane < OUTCOMES && own) atomicAdd(head + 1 + lane, own);
}
