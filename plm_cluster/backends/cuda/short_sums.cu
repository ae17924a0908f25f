// Σ w x for short weights, 32 columns at a time on the int8 tensor cores. Rows are as in moments.cu.
//
// A short weight is a whole number of units, under 2^22, and is held as three signed bytes. So the sums are exact.
// Macros: BITS (2 or 16) per code; INSTRUCTION is that of builds.py: mma.sync (sm_80) or wgmma (sm_90a).
//
// A product is 32 samples x 96 bytes of weights. Its bytes lie in 12 tiles of 8 columns, [column / 8][digit], and a
// tile is [half of the samples][column % 8][16 samples]. A stage is 8 products, which a block copies to shared memory.
// The genotypes go straight to registers. Each of a marker's planes of bytes is multiplied on its own: its calls, or
// its dosages' low and high bytes, and with MISSING a last one that flags the missing calls.

constexpr int SHORT_BITS = 22;
constexpr int DIGITS = 3;
constexpr int COLUMNS = 32;  // in a group
constexpr int TILES = COLUMNS / 8 * DIGITS;
constexpr int TILE_BYTES = 256;
constexpr int PRODUCT_BYTES = TILES * TILE_BYTES;
constexpr int PRODUCTS = 8;  // in a stage
constexpr int STAGE_BYTES = PRODUCTS * PRODUCT_BYTES;
constexpr int STAGE_SAMPLES = 256;
constexpr int STAGES = 4;  // in shared memory at once
constexpr int CODE_PLANES = BITS == 2 ? 1 : 2;
constexpr int THREADS = BITS == 2 ? 384 : 256;   // as many as there are registers for
constexpr int AHEAD = BITS == 2 ? 1 : 4;         // loads of 64 bytes of a row that are under way
constexpr int SEGMENT = BITS == 2 ? 8192 : 256;  // stages whose sums are sure to fit in 32 bits

extern __shared__ __align__(128) uint4 stages[];

// `weights` is [n_columns][n_samples]. blockIdx.y is the column, padding included, and its unit goes to `units`.
extern "C" __global__ void short_digits(const double* weights, int n_columns, int n_samples, int n_stages,
                                        signed char* out, double* units) {
  const int column = blockIdx.y;
  const int n_weights = column < n_columns ? n_samples : 0;
  const double* row = weights + (i64)column * n_samples;
  const double unit = ldexp(1.0, largest_exponent<4>(row, n_weights) - SHORT_BITS);
  const double per_unit = 1 / unit;
  if (blockIdx.x == 0 && threadIdx.x == 0) units[column] = unit;
  const i64 group = column / COLUMNS;
  out += group * n_stages * STAGE_BYTES + column % COLUMNS / 8 * DIGITS * TILE_BYTES + column % 8 * 16;
  const int first = blockIdx.x * blockDim.x + threadIdx.x;
  for (int sample = first; sample < n_stages * STAGE_SAMPLES; sample += gridDim.x * blockDim.x) {
    // Which of four lanes has the sample's code, and where `planes_of` puts it.
#if BITS == 2
    const int quarter = sample / 64 & 3;
    const int half = sample & 1;
    const int byte = sample / 4 & 3;
    const i64 product = sample / STAGE_SAMPLES * PRODUCTS + (sample / 16 & 3) * 2 + (sample / 2 & 1);
#else
    const int quarter = sample / 8 & 3;
    const int half = sample / 4 & 1;
    const int byte = sample & 3;
    const i64 product = sample / 32;
#endif
    int rest = sample < n_weights ? __double2int_rn(row[sample] * per_unit) : 0;
    for (int digit = 0; digit < DIGITS; digit++) {
      const signed char low = (signed char)rest;
      out[product * PRODUCT_BYTES + digit * TILE_BYTES + half * (TILE_BYTES / 2) + quarter * 4 + byte] = low;
      rest = (rest - low) >> 8;
    }
  }
}

// `multiply` adds N planes times the product that is `offset` bytes into the stages. The totals may not be read before
// `finish`. Those of each plane are [tile][upper or lower row][column % 2]. A group of up to 16 columns has half the
// tiles.
#if INSTRUCTION == WGMMA
// It returns once the product before is done, and `finish` waits for the last.
template <int N, int WIDTH>
__device__ __forceinline__ void multiply(int (&totals)[N][WIDTH], unsigned (&planes)[N][4], int offset) {
  // All the planes must be made before the fence.
#pragma unroll
  for (int word = 0; word < 4 * N; word++) asm volatile("" : "+r"(planes[word / 4][word % 4]));
  // The descriptor is in units of 16 bytes. There is no swizzle. It is 128 bytes from one half of a tile to the other,
  // and 256 from one tile to the next.
  const u64 descriptor = 16ull << 32 | 8 << 16 | (shared_address(stages) + offset) / 16;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int plane = 0; plane < N; plane++) {
    int* sums = totals[plane];
    const unsigned(&bytes)[4] = planes[plane];
    if constexpr (WIDTH == 4 * TILES) {
      asm volatile("wgmma.mma_async.sync.aligned.m64n96k32.s32.u8.s8 {" TWENTY_FOUR
                   ",%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47},"
                   "{%48,%49,%50,%51}, %52, 1;"
                   : EIGHT(sums, 0), EIGHT(sums, 8), EIGHT(sums, 16), EIGHT(sums, 24), EIGHT(sums, 32), EIGHT(sums, 40)
                   : "r"(bytes[0]), "r"(bytes[1]), "r"(bytes[2]), "r"(bytes[3]), "l"(descriptor));
    } else {
      asm volatile("wgmma.mma_async.sync.aligned.m64n48k32.s32.u8.s8 {" TWENTY_FOUR "}, {%24,%25,%26,%27}, %28, 1;"
                   : EIGHT(sums, 0), EIGHT(sums, 8), EIGHT(sums, 16)
                   : "r"(bytes[0]), "r"(bytes[1]), "r"(bytes[2]), "r"(bytes[3]), "l"(descriptor));
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// It also keeps the compiler from moving any other use of the totals in among the products.
template <int N, int WIDTH>
__device__ __forceinline__ void finish(int (&totals)[N][WIDTH]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int total = 0; total < N * WIDTH; total++) asm volatile("" : "+r"((&totals[0][0])[total]));
}
#else
template <int N, int WIDTH>
__device__ __forceinline__ void multiply(int (&totals)[N][WIDTH], const unsigned (&planes)[N][4], int offset) {
  const unsigned* words = (const unsigned*)stages + offset / 4 + threadIdx.x % WARP;
#pragma unroll
  for (int turn = 0; turn < N * WIDTH / 4; turn++) {
    const int tile = turn / N;  // which has 64 words
    const int plane = turn % N;
    int* sums = totals[plane] + 4 * tile;
    const unsigned(&bytes)[4] = planes[plane];
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : FOUR(sums, 0)
        : "r"(bytes[0]), "r"(bytes[1]), "r"(bytes[2]), "r"(bytes[3]), "r"(words[64 * tile]),
          "r"(words[64 * tile + 32]));
  }
}

template <int N, int WIDTH>
__device__ __forceinline__ void finish(int (&)[N][WIDTH]) {}
#endif

// Each plane's word at `place` gets four samples of one half of a product. The last plane is 1 for a missing call, or
// 128 in dosages.
template <bool MISSING>
__device__ __forceinline__ void planes_of(const uint4& chunk, int product, int half, unsigned (*planes)[4], int place) {
#if BITS == 2
  const unsigned word = at(chunk, product / 2);
  const unsigned shift = (product & 1) * 4 + half * 2;
  planes[0][place] = word >> shift & 0x03030303u;
  if (MISSING) planes[1][place] = word >> shift & word >> (shift + 1) & 0x01010101u;
#else
  const unsigned left = at(chunk, 2 * half);
  const unsigned right = at(chunk, 2 * half + 1);
  const unsigned high = high_bytes(left, right);
  planes[0][place] = low_bytes(left, right);
  planes[1][place] = high;
  if (MISSING) planes[2][place] = flag_full_bytes(high);
#endif
}

// `fetch` begins to copy a stage to shared memory, unless it is past the last. `await` returns once a stage is there,
// and every thread has come to it.
#if INSTRUCTION == WGMMA
__shared__ u64 arrivals[STAGES];

__device__ __forceinline__ void prepare() {
  if (threadIdx.x < STAGES) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;"
                 :
                 : "r"(shared_address(arrivals + threadIdx.x))
                 : "memory");
  }
}

__device__ __forceinline__ void fetch(const uint4* digits, int stage, int stop) {
  if (threadIdx.x != 0 || stage >= stop) return;
  const unsigned to = shared_address(stages) + stage % STAGES * STAGE_BYTES;
  const uint4* from = digits + (i64)stage * (STAGE_BYTES / 16);
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], %3;"
               "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %3, [%2];"
               :
               : "r"(to), "l"(from), "r"(shared_address(arrivals + stage % STAGES)), "n"(STAGE_BYTES)
               : "memory");
}

__device__ __forceinline__ void await(int stage) {
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}"
               :
               : "r"(shared_address(arrivals + stage % STAGES)), "r"(stage / STAGES & 1)
               : "memory");
  __syncthreads();
}
#else
__device__ __forceinline__ void prepare() {}

__device__ __forceinline__ void fetch(const uint4* digits, int stage, int stop) {
  for (int chunk = threadIdx.x; chunk < STAGE_BYTES / 16 && stage < stop; chunk += THREADS) {
    const unsigned to = shared_address(stages + chunk) + stage % STAGES * STAGE_BYTES;
    const uint4* from = digits + (i64)stage * (STAGE_BYTES / 16) + chunk;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
  }
  asm volatile("cp.async.commit_group;" ::: "memory");
}

__device__ __forceinline__ void await(int) {
  asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 3) : "memory");
  __syncthreads();
}
#endif

// out[column][marker] = Σ w x. With MISSING, `means` take the place of the missing calls, from each column's offset on.
template <bool MISSING, int USED_TILES>
__device__ __forceinline__ void short_sums(const uint4* rows, int n_markers, int chunks, const uint4* digits,
                                           const double* units, int n_columns, const i64* offsets, const double* means,
                                           double* out) {
  constexpr int PLANES = CODE_PLANES + MISSING;
  constexpr int STRIPS = PLANES == 1 ? 2 : 1;         // of 16 markers, in a warp. A lane has two markers of each.
  constexpr int PER_LOAD = BITS == 2 ? PRODUCTS : 1;  // products in 64 bytes of a row
  const int n_stages = (chunks * (128 / BITS) + STAGE_SAMPLES - 1) / STAGE_SAMPLES;
  const int quarter = threadIdx.x % 4;  // among the four lanes that have the same markers
  // Blocks that run together do the same markers, so that the rows come from memory once for all the columns.
  const int n_groups = (n_columns + COLUMNS - 1) / COLUMNS;
  const int group = blockIdx.x % n_groups;
  const unsigned warp = blockIdx.x / n_groups * (THREADS / WARP) + threadIdx.x / WARP;
  const int first = warp * 16 * STRIPS + threadIdx.x % WARP / 4;  // the lane's markers are every eighth from this one
  const uint4* own_rows[2 * STRIPS];
#pragma unroll
  for (int own = 0; own < 2 * STRIPS; own++) {
    own_rows[own] = rows + (i64)min(first + 8 * own, n_markers - 1) * chunks + quarter;
  }
  digits += (i64)group * n_stages * (STAGE_BYTES / 16);

  prepare();
  for (int start = 0; start < n_stages; start += SEGMENT) {
    const int stop = min(start + SEGMENT, n_stages);
    __syncthreads();  // shared memory is ready, and the segment before is done with it
    for (int stage = start; stage < start + STAGES - 2; stage++) fetch(digits, stage, stop);
    // Past the end of a row its last bytes are read again, where the weights are zero.
    int chunk = start * (PRODUCTS / PER_LOAD) * 4;
    uint4 ahead[AHEAD][2 * STRIPS];
    uint4 in_use[2 * STRIPS];
#pragma unroll
    for (int load = 0; load < AHEAD; load++, chunk += 4) {
#pragma unroll
      for (int own = 0; own < 2 * STRIPS; own++) ahead[load][own] = stream(own_rows[own] + min(chunk, chunks - 4));
    }

    int totals[STRIPS * PLANES][4 * USED_TILES] = {};
    finish(totals);
#pragma unroll 1
    for (int stage = start; stage < stop; stage++) {
      await(stage);
      fetch(digits, stage + STAGES - 2, stop);  // over the stage before last, since the last may still be read
#pragma unroll
      for (int product = 0; product < PRODUCTS; product++) {
        if (product % PER_LOAD == 0) {
#pragma unroll
          for (int own = 0; own < 2 * STRIPS; own++) {
            in_use[own] = ahead[product % AHEAD][own];
            ahead[product % AHEAD][own] = stream(own_rows[own] + min(chunk, chunks - 4));
          }
          chunk += 4;
        }
        unsigned planes[STRIPS * PLANES][4];
#pragma unroll
        for (int word = 0; word < 4 * STRIPS; word++) {
          const int strip = word / 4;
          const int half = word / 2 % 2;
          planes_of<MISSING>(in_use[strip * 2 + word % 2], product, half, planes + strip * PLANES, word % 4);
        }
        multiply(totals, planes, stage % STAGES * STAGE_BYTES + product * PRODUCT_BYTES);
      }
    }
    finish(totals);

    // Put the digits and the planes together. Each quarter holds the next two columns of every eight.
#pragma unroll
    for (int held = 0; held < USED_TILES / DIGITS * 2; held++) {
      const int column = group * COLUMNS + held / 2 * 8 + 2 * quarter + held % 2;
      if (column >= n_columns) continue;
      const double unit = __ldg(units + column);
      const i64 offset = MISSING ? __ldg(offsets + column) : 0;
#pragma unroll
      for (int own = 0; own < 2 * STRIPS; own++) {
        const int marker = first + 8 * own;
        i64 of_plane[PLANES];
#pragma unroll
        for (int plane = 0; plane < PLANES; plane++) {
          const int* of_digits = totals[own / 2 * PLANES + plane] + held / 2 * DIGITS * 4 + own % 2 * 2 + held % 2;
          of_plane[plane] = of_digits[0] + 256ll * of_digits[4] + 65536ll * of_digits[8];
        }
        const i64 absent = !MISSING ? 0 : BITS == 2 ? of_plane[PLANES - 1] : of_plane[PLANES - 1] >> 7;
        const i64 codes = BITS == 2 ? of_plane[0] : of_plane[0] + 256 * of_plane[CODE_PLANES - 1];
        const double mean = MISSING ? __ldg(means + offset + min(marker, n_markers - 1)) : 0;
        const double sum = ((double)(codes - ((1 << BITS) - 1) * absent) + mean * (double)absent) * unit;
        double* to = out + (i64)column * n_markers + marker;
        if (marker < n_markers) *to = start ? *to + sum : sum;
      }
    }
  }
}

// The last group may have few enough columns for half the tiles.
#define SHORT_SUMS(name, missing)                                                                                 \
  extern "C" __global__ void __launch_bounds__(THREADS, 1)                                                        \
      name(const uint4* rows, int n_markers, int chunks, const uint4* digits, const double* units, int n_columns, \
           const i64* offsets, const double* means, double* out) {                                                \
    const int n_groups = (n_columns + COLUMNS - 1) / COLUMNS;                                                     \
    if (n_columns - blockIdx.x % n_groups * COLUMNS > COLUMNS / 2) {                                              \
      short_sums<missing, TILES>(rows, n_markers, chunks, digits, units, n_columns, offsets, means, out);         \
    } else {                                                                                                      \
      short_sums<missing, TILES / 2>(rows, n_markers, chunks, digits, units, n_columns, offsets, means, out);     \
    }                                                                                                             \
  }
SHORT_SUMS(sums_short, false)
SHORT_SUMS(sums_short_missing, true)
