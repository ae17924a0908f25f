// The frame of the screens that take matrix products: count the genotype classes of a tile's pairs, apply the filters,
// and hand each thread's pairs to `screen_four`, which the next file defines. backends/tiles.py defines the arrays.
//
// Macros: PLANES (0, 2 or 3) of bits; PORTABLE 1 uses popc in place of the 1-bit tensor cores, as it must before sm_80.
// COARSE 1 says that some of the sums are whole numbers, from the planes of coarse.cu.
// Tallies and records are [64 markers][field][marker], so that a field is at a fixed offset.
// Precision: counts are exact. The products in `sums` carry the errors in Settings, which each screen allows for.

constexpr int P = PLANES ? PLANES : 1;
// A marker's tallies: the samples in each bit plane; then for three kinds of coarse plane, the length of its rounding
// errors and of itself (squared, for the vectors together).
enum Tally { VECTOR_ERROR = 3, VALUE_ERROR = 5, SQUARE_ERROR = 7, TALLIES = 9 };
[[maybe_unused]] constexpr float PER_WEIGHT = 1 / 256.f, LEVELS = 126;

// A block of eight warps takes 2 x 4 patches, each of 16 GROUPS rows and 16 columns.
constexpr int GROUPS = PLANES == 3 ? 1 : 2;

struct Side {
  const uint4* bits;
  const float *tallies, *records;
  const int* turns;
  const long long* places;
  int padded, n_fields;
};

struct Settings {
  const float *group_units, *largest_weights;
  const unsigned char* aliased_cells;
  long long min_distance;
  double exact_max_ld;
  int n_steps, n_traits, n_vectors, n_groups, n_sums;
  float n, min_cell, max_ld, product_error, moment_error, basis_error, trait_error;
};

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
  int left;            // a bit for each pair that is still to be tested
  unsigned tally;      // five bits for each outcome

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
  __device__ void leave_out(int which, Outcome reason) {
    tally += __popc(left & which) << 5 * reason;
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

#if PLANES
#define TENSOR_CORES (!PORTABLE && __CUDA_ARCH__ >= 800)

constexpr int STAGES = 4;  // in flight, each of 256 slots
constexpr int PER_GROUP = P * 32, PER_STAGE = (2 * GROUPS + 4) * PER_GROUP;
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
      : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(half ? y.z : y.x), "r"(half ? y.w : y.y));
#else
#pragma unroll 1
  for (int word = 0; word < 4; word++) {
    const uint4 x = a[lane / 4 * 4 + word];
#pragma unroll
    for (int e = 0; e < 2; e++) {
      const uint4 y = b[lane % 4 * 8 + 4 * e + word];
      const unsigned low = half ? y.z : y.x, high = half ? y.w : y.y;
      count[e] += __popc(x.x & low) + __popc(x.z & high);
      count[2 + e] += __popc(x.y & low) + __popc(x.w & high);
    }
  }
#endif
}

__device__ __forceinline__ void count_patch(int (&count)[GROUPS][2][P][P][4], const uint4* a, const uint4* b,
                                            int n_steps, uint4 (*staged)[PER_STAGE]) {
  constexpr int ROW_GROUPS = 2 * GROUPS, COPIES = (PER_STAGE + 255) / 256;
  const int warp = threadIdx.x / 32;
  const uint4* source[COPIES];
#pragma unroll
  for (int c = 0; c < COPIES; c++) {
    const unsigned at = 256 * c + threadIdx.x, group = at / PER_GROUP, is_own = group >= ROW_GROUPS;
    source[c] = (is_own ? b : a) + ((group - is_own * ROW_GROUPS) * n_steps * PER_GROUP + at % PER_GROUP);
  }
  const auto begin = [&](int ahead, int n_left) {
#pragma unroll
    for (int c = 0; c < COPIES; c++)
      if (ahead < n_left && (256 * (c + 1) <= PER_STAGE || 256 * c + threadIdx.x < PER_STAGE))
        fetch(staged[ahead % STAGES] + 256 * c + threadIdx.x, source[c] + ahead * PER_GROUP);
#if TENSOR_CORES
    asm volatile("cp.async.commit_group;");
#endif
  };
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; stage++) begin(stage, n_steps);
  const uint4 *rows = staged[0] + warp / 4 * GROUPS * PER_GROUP, *columns = staged[0] + (ROW_GROUPS + warp % 4) * PER_GROUP;
#pragma unroll 1
  for (int n_left = n_steps; n_left > 0; n_left -= STAGES) {
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++) {
      if (stage >= n_left) break;
#if TENSOR_CORES
      asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
#endif
      __syncthreads();
      begin(stage + STAGES - 1, n_left);
#pragma unroll
      for (int u = 0; u < GROUPS * P * P * 2; u++) {
        const int half = u % 2, q = u / 2 % P, p = u / 2 / P % P, g = u / 2 / P / P;
        count_shared(count[g][half][p][q], rows + stage * PER_STAGE + g * PER_GROUP + 32 * p,
                     columns + stage * PER_STAGE + 32 * q, half);
      }
    }
#pragma unroll
    for (int c = 0; c < COPIES; c++) source[c] += STAGES * PER_GROUP;
  }
}
#endif

// Begin to bring a block's part of some planes of sums into the L2 cache, which hides the wait for them.
__device__ __forceinline__ void prefetch(const float* corner, int width, size_t plane_size, int n_planes) {
  constexpr int LINES = 64 * GROUPS;  // of 128 bytes, in a plane
  const float* line = corner + (size_t)(threadIdx.x % LINES / 2) * width + threadIdx.x % 2 * 32;
#pragma unroll 1
  for (int plane = threadIdx.x / LINES; plane < n_planes; plane += 256 / LINES)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line + plane * plane_size));
}

// The row of a thread's `unit`th four pairs, from its first.
__device__ __forceinline__ int row_of(int unit) { return unit / 2 * 16 + unit % 2 * 2; }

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
    small |= has_small_cell(n, four.settings.min_cell) << e;
  }
  four.leave_out(small, SMALL_CELL);
#endif
}

// `head` gets the number of hits, and then of each outcome. `is_all_paired` spares looking at the markers' turns.
extern "C" __global__ void __launch_bounds__(256, 2)
    screen(const Side a, const Side b, const Settings settings, const float* sums, const float* cuts, int top, int bottom,
           int left, int right, int is_all_paired, u64* head, int* hits, int capacity) {
  constexpr int UNITS = 2 * GROUPS, HEIGHT = 32 * GROUPS;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int first_row = ((unsigned)top / HEIGHT + blockIdx.y) * HEIGHT, first_column = ((unsigned)left / 64 + blockIdx.x) * 64;
  const int i = first_row + warp / 4 * 16 * GROUPS + lane / 8 * 4 + lane / 4 % 2, j = first_column + warp % 4 * 16 + lane % 4 * 4;
  Four four = {settings, cuts, head, hits, capacity, (size_t)a.padded * b.padded, i, j};
  constexpr int EARLY = 12 / GROUPS;  // planes, of which the cache holds every running block's part
  prefetch(sums + (first_row * b.padded + first_column), b.padded, four.plane_size, min(settings.n_sums, EARLY));

  int wanted = (1 << 4 * UNITS) - 1;  // four bits for each unit
  if (!is_all_paired || first_row < top || first_row + HEIGHT > bottom || first_column < left || first_column + 64 > right) {
#pragma unroll 1
    for (int c = 0; c < 4 * UNITS; c++) {
      const int row = i + row_of(c / 4), column = j + c % 4;
      const bool is_inside = top <= row && row < bottom && left <= column && column < right;
      if (!(is_paired(a.turns[row], b.turns[column]) & is_inside)) wanted ^= 1 << c;
    }
    if (!__syncthreads_or(wanted)) return;
  }

#if PLANES
  __shared__ uint4 shared[STAGES * PER_STAGE > WAITING ? STAGES * PER_STAGE : WAITING];
  int count[GROUPS][2][P][P][4];
#pragma unroll
  for (int c = 0; c < GROUPS * P * P * 8; c++) (&count[0][0][0][0][0])[c] = 0x4b000000;  // as a float, 2^23 + the count
  const size_t group_size = (size_t)settings.n_steps * P * 32;
  count_patch(count, a.bits + first_row / 16 * group_size, b.bits + first_column / 16 * group_size, settings.n_steps,
              (uint4(*)[PER_STAGE])shared);
  // The later counts wait in shared memory, which leaves the registers to the statistic.
  __syncthreads();
  uint4 next[P * P];
#pragma unroll
  for (int c = 0; c < UNITS * P * P; c++) {
    const int unit = c / (P * P), p = c / P % P, q = c % P, h = unit % 2 * 2;
    const int(&low)[4] = count[unit / 2][0][p][q], (&high)[4] = count[unit / 2][1][p][q];
    const uint4 own = make_uint4(low[h], low[h + 1], high[h], high[h + 1]);
    (unit ? shared[(c - P * P) * 256 + threadIdx.x] : next[c % (P * P)]) = own;
  }
#endif
  four.row = a.records + ((i & ~63) * a.n_fields + (i & 63)), four.row_tallies = a.tallies + ((i & ~63) * TALLIES + (i & 63));
  four.columns = b.records + (first_column * b.n_fields + (j & 63));
  four.column_tallies = b.tallies + (first_column * TALLIES + (j & 63));
  four.sums = sums + (i * b.padded + j);

#pragma unroll 1
  for (int unit = 0;; wanted >>= 4) {
#if PLANES
#pragma unroll
    for (int c = 0; c < 4 * P * P; c++) four.both[c % 4][c / 4 / P][c / 4 % P] = at((float4&)next[c / 4], c % 4) - 8388608.f;
#endif
    four.left = wanted & 15;
    if (settings.min_distance || settings.min_cell > 1) apply_limits(four, a, b);
    screen_four(four);
    four.leave_out(15, TESTED);
    if (++unit == UNITS) break;
    const int down = row_of(unit) - row_of(unit - 1);
    four.i += down, four.row += down, four.row_tallies += down, four.sums += down * b.padded;
#if PLANES
#pragma unroll
    for (int c = 0; c < P * P; c++) next[c] = shared[((unit - 1) * P * P + c) * 256 + threadIdx.x];
#endif
  }
  constexpr unsigned EVEN = 31 | 31 << 10 | 31 << 20;  // a warp's totals need ten bits
  unsigned even = four.tally & EVEN, odd = four.tally >> 5 & EVEN;
  for (int other = 1; other < 32; other *= 2)
    even += __shfl_xor_sync(0xffffffffu, even, other), odd += __shfl_xor_sync(0xffffffffu, odd, other);
  if (lane < OUTCOMES)
    if (const u64 total = (lane % 2 ? odd : even) >> lane / 2 * 10 & 1023) atomicAdd(head + 1 + lane, total);
}
