// Σ w x for short weights, 32 columns at a time on the int8 tensor cores. It follows algebra.cu. Rows are as in sums.cu.
//
// A short weight is a whole number of units, under 2^22, and is held as three signed bytes. So the sums are exact.
// Macros: BITS (2 or 16) per code; INSTRUCTION is that of builds.py: mma.sync (sm_80) or wgmma (sm_90a).
//
// A product is 32 samples x 96 bytes of weights. Its bytes lie in 12 tiles of 8 columns, [column / 8][digit], and a tile
// is [half of the samples][column % 8][16 samples]. A stage is 8 products, which a block copies to shared memory. The
// genotypes go straight to registers. Each of a marker's planes of bytes is multiplied on its own: its calls, or its
// dosages' low and high bytes, and with MISSING a last one that flags the missing calls.

constexpr int SHORT_BITS = 22, COLUMNS = 32, DIGITS = 3, TILES = COLUMNS / 8 * DIGITS;
constexpr int PRODUCT_BYTES = TILES * 256, PRODUCTS = 8, STAGE_BYTES = PRODUCTS * PRODUCT_BYTES, STAGE_SAMPLES = 256;
constexpr int STAGES = 4;                        // in shared memory at once
constexpr int CODE_PLANES = BITS == 2 ? 1 : 2;
constexpr int THREADS = BITS == 2 ? 384 : 256;   // as many as there are registers for
constexpr int AHEAD = BITS == 2 ? 1 : 4;         // loads of 64 bytes of a row that are under way
constexpr int SEGMENT = BITS == 2 ? 8192 : 256;  // stages whose sums are sure to fit in 32 bits

extern __shared__ __align__(128) uint4 stages[];

__device__ __forceinline__ unsigned address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

// `weights` is [n_columns][n_samples]. blockIdx.y is the column, padding included, and its unit goes to `units`.
extern "C" __global__ void short_digits(const double* weights, int n_columns, int n_samples, int n_stages,
                                        signed char* out, double* units) {
  const int column = blockIdx.y, n = column < n_columns ? n_samples : 0;
  const double* row = weights + (long long)column * n_samples;
  const double unit = ldexp(1.0, largest_exponent(row, n) - SHORT_BITS), per_unit = 1 / unit;
  if (!blockIdx.x && !threadIdx.x) units[column] = unit;
  out += (long long)(column / COLUMNS) * n_stages * STAGE_BYTES + column % COLUMNS / 8 * DIGITS * 256 + column % 8 * 16;
  for (int sample = blockIdx.x * blockDim.x + threadIdx.x; sample < n_stages * STAGE_SAMPLES; sample += gridDim.x * blockDim.x) {
    // Which of four threads has the sample's code, and where `planes_of` puts it.
#if BITS == 2
    const int thread = sample / 64 & 3, half = sample & 1, byte = sample / 4 & 3;
    const long long product = sample / 256 * 8 + (sample / 16 & 3) * 2 + (sample / 2 & 1);
#else
    const int thread = sample / 8 & 3, half = sample / 4 & 1, byte = sample & 3;
    const long long product = sample / 32;
#endif
    int rest = sample < n ? __double2int_rn(row[sample] * per_unit) : 0;
    for (int digit = 0; digit < DIGITS; digit++) {
      const signed char low = (signed char)rest;
      out[product * PRODUCT_BYTES + digit * 256 + half * 128 + thread * 4 + byte] = low;
      rest = (rest - low) >> 8;
    }
  }
}

// The totals of each plane are [tile][upper or lower row][column % 2]. A group of up to 16 columns has half the tiles.

#if INSTRUCTION == 2
#define EIGHT(d, i) \
  "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3]), "+r"(d[i + 4]), "+r"(d[i + 5]), "+r"(d[i + 6]), "+r"(d[i + 7])
#define TWENTY_FOUR "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23"

// It returns once the product before is done, and `finish` waits for the last.
template <int N, int WIDTH>
__device__ __forceinline__ void multiply(int (&totals)[N][WIDTH], unsigned (&a)[N][4], int at) {
#pragma unroll
  for (int i = 0; i < 4 * N; i++) asm volatile("" : "+r"(a[i / 4][i % 4]));  // all must be made before the fence
  // No swizzle; 128 bytes from one half of a tile to the other, and 256 from one tile to the next.
  const unsigned long long operand = 16ull << 32 | 8 << 16 | (address_of(stages) + at) / 16;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int i = 0; i < N; i++) {
    int* d = totals[i];
    if constexpr (WIDTH == 4 * TILES)
      asm volatile("wgmma.mma_async.sync.aligned.m64n96k32.s32.u8.s8 {" TWENTY_FOUR
                   ",%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47},"
                   "{%48,%49,%50,%51}, %52, 1;"
                   : EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16), EIGHT(d, 24), EIGHT(d, 32), EIGHT(d, 40)
                   : "r"(a[i][0]), "r"(a[i][1]), "r"(a[i][2]), "r"(a[i][3]), "l"(operand));
    else
      asm volatile("wgmma.mma_async.sync.aligned.m64n48k32.s32.u8.s8 {" TWENTY_FOUR "}, {%24,%25,%26,%27}, %28, 1;"
                   : EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16)
                   : "r"(a[i][0]), "r"(a[i][1]), "r"(a[i][2]), "r"(a[i][3]), "l"(operand));
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// It also keeps the compiler from moving any other use of the totals in among the products.
template <int N, int WIDTH>
__device__ __forceinline__ void finish(int (&totals)[N][WIDTH]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int i = 0; i < N * WIDTH; i++) asm volatile("" : "+r"((&totals[0][0])[i]));
}
#else
template <int N, int WIDTH>
__device__ __forceinline__ void multiply(int (&totals)[N][WIDTH], const unsigned (&a)[N][4], int at) {
  const unsigned* words = (const unsigned*)stages + at / 4 + threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < N * WIDTH / 4; i++) {
    const int tile = i / N, plane = i % N;
    int* d = totals[plane] + 4 * tile;
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[plane][0]), "r"(a[plane][1]), "r"(a[plane][2]), "r"(a[plane][3]), "r"(words[64 * tile]),
          "r"(words[64 * tile + 32]));
  }
}

template <int N, int WIDTH>
__device__ __forceinline__ void finish(int (&)[N][WIDTH]) {}
#endif

__device__ __forceinline__ unsigned word_of(const uint4& x, int i) { return i == 0 ? x.x : i == 1 ? x.y : i == 2 ? x.z : x.w; }

// a[plane][place] gets four samples of one half of a product. The last plane is 1 for a missing call, or 128 in dosages.
template <bool MISSING>
__device__ __forceinline__ void planes_of(const uint4& x, int product, int half, unsigned (*a)[4], int place) {
#if BITS == 2
  const unsigned word = word_of(x, product / 2), shift = (product & 1) * 4 + half * 2;
  a[0][place] = word >> shift & 0x03030303u;
  if (MISSING) a[1][place] = word >> shift & word >> shift + 1 & 0x01010101u;
#else
  const unsigned left = word_of(x, 2 * half), right = word_of(x, 2 * half + 1), high = __byte_perm(left, right, 0x7531);
  a[0][place] = __byte_perm(left, right, 0x6420);
  a[1][place] = high;
  if (MISSING) a[2][place] = ((high & 0x7f7f7f7fu) + 0x01010101u) & high & 0x80808080u;
#endif
}

// `fetch` begins to copy a stage to shared memory, unless it is past the last. `await` returns once a stage is there, and
// every thread has come to it.
#if INSTRUCTION == 2
__shared__ unsigned long long arrivals[STAGES];

__device__ __forceinline__ void prepare() {
  if (threadIdx.x < STAGES)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(address_of(arrivals + threadIdx.x))
                 : "memory");
}

__device__ __forceinline__ void fetch(const uint4* digits, int stage, int stop) {
  if (threadIdx.x || stage >= stop) return;
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], %3;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %3, [%2];"
      ::"r"(address_of(stages) + stage % STAGES * STAGE_BYTES), "l"(digits + (long long)stage * (STAGE_BYTES / 16)),
        "r"(address_of(arrivals + stage % STAGES)), "n"(STAGE_BYTES) : "memory");
}

__device__ __forceinline__ void await(int stage) {
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}"
               ::"r"(address_of(arrivals + stage % STAGES)), "r"(stage / STAGES & 1) : "memory");
  __syncthreads();
}
#else
__device__ __forceinline__ void prepare() {}

__device__ __forceinline__ void fetch(const uint4* digits, int stage, int stop) {
  for (int i = threadIdx.x; i < STAGE_BYTES / 16 && stage < stop; i += THREADS)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 ::"r"(address_of(stages + i) + stage % STAGES * STAGE_BYTES), "l"(digits + (long long)stage * (STAGE_BYTES / 16) + i));
  asm volatile("cp.async.commit_group;" ::: "memory");
}

__device__ __forceinline__ void await(int) {
  asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 3) : "memory");
  __syncthreads();
}
#endif

// Each byte of the genotypes is read once by a block, so it has no use for L1.
__device__ __forceinline__ uint4 stream(const uint4* address) {
  uint4 x;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(address));
  return x;
}

// out[column][marker] = Σ w x. With MISSING, `means` take the place of the missing calls, from each column's offset on.
template <bool MISSING, int USED_TILES>
__device__ __forceinline__ void short_sums(const uint4* rows, int n_markers, int chunks, const uint4* digits,
                                           const double* units, int n_columns, const long long* offsets,
                                           const double* means, double* out) {
  constexpr int PLANES = CODE_PLANES + MISSING, STRIPS = PLANES == 1 ? 2 : 1;  // a warp has STRIPS of 16 markers
  constexpr int PER_LOAD = BITS == 2 ? PRODUCTS : 1;                           // products in 64 bytes of a row
  const int n_stages = (chunks * (128 / BITS) + STAGE_SAMPLES - 1) / STAGE_SAMPLES, t = threadIdx.x & 3;
  // Blocks that run together do the same markers, so that the rows come from memory once for all the columns.
  const int n_groups = (n_columns + COLUMNS - 1) / COLUMNS, group = blockIdx.x % n_groups;
  const int first = (blockIdx.x / n_groups * (THREADS / 32) + threadIdx.x / 32) * 16 * STRIPS + threadIdx.x % 32 / 4;
  const uint4* row[2 * STRIPS];
#pragma unroll
  for (int i = 0; i < 2 * STRIPS; i++) row[i] = rows + (long long)min(first + 8 * i, n_markers - 1) * chunks + t;
  digits += (long long)group * n_stages * (STAGE_BYTES / 16);

  prepare();
  for (int start = 0; start < n_stages; start += SEGMENT) {
    const int stop = min(start + SEGMENT, n_stages);
    __syncthreads();  // shared memory is ready, and the segment before is done with it
    for (int stage = start; stage < start + STAGES - 2; stage++) fetch(digits, stage, stop);
    // Past the end of a row its last bytes are read again, where the weights are zero.
    int chunk = start * (PRODUCTS / PER_LOAD) * 4;
    uint4 ahead[AHEAD][2 * STRIPS], x[2 * STRIPS];
#pragma unroll
    for (int load = 0; load < AHEAD; load++, chunk += 4)
#pragma unroll
      for (int i = 0; i < 2 * STRIPS; i++) ahead[load][i] = stream(row[i] + min(chunk, chunks - 4));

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
          for (int i = 0; i < 2 * STRIPS; i++) {
            x[i] = ahead[product % AHEAD][i];
            ahead[product % AHEAD][i] = stream(row[i] + min(chunk, chunks - 4));
          }
          chunk += 4;
        }
        unsigned a[STRIPS * PLANES][4];
#pragma unroll
        for (int i = 0; i < 4 * STRIPS; i++)
          planes_of<MISSING>(x[i / 4 * 2 + i % 2], product, i / 2 % 2, a + i / 4 * PLANES, i % 4);
        multiply(totals, a, stage % STAGES * STAGE_BYTES + product * PRODUCT_BYTES);
      }
    }
    finish(totals);

    // A thread holds columns 2t and 2t + 1 of every eight, for two markers of each strip.
#pragma unroll
    for (int c = 0; c < USED_TILES / DIGITS * 2; c++) {
      const int column = group * COLUMNS + c / 2 * 8 + 2 * t + c % 2;
      if (column >= n_columns) continue;
      const double unit = __ldg(units + column);
      const long long offset = MISSING ? __ldg(offsets + column) : 0;
#pragma unroll
      for (int i = 0; i < 2 * STRIPS; i++) {
        const int marker = first + 8 * i;
        long long plane[PLANES];
#pragma unroll
        for (int p = 0; p < PLANES; p++) {
          const int* d = totals[i / 2 * PLANES + p] + c / 2 * DIGITS * 4 + i % 2 * 2 + c % 2;
          plane[p] = d[0] + 256ll * d[4] + 65536ll * d[8];
        }
        const long long absent = !MISSING ? 0 : BITS == 2 ? plane[PLANES - 1] : plane[PLANES - 1] >> 7;
        const long long codes = BITS == 2 ? plane[0] : plane[0] + 256 * plane[CODE_PLANES - 1];
        const double mean = MISSING ? __ldg(means + offset + min(marker, n_markers - 1)) : 0;
        const double sum = ((double)(codes - ((1 << BITS) - 1) * absent) + mean * (double)absent) * unit;
        double* to = out + (long long)column * n_markers + marker;
        if (marker < n_markers) *to = start ? *to + sum : sum;
      }
    }
  }
}

#define SHORT_SUMS(name, missing)                                                                                \
  extern "C" __global__ void __launch_bounds__(THREADS, 1)                                                       \
      name(const uint4* rows, int n_markers, int chunks, const uint4* digits, const double* units, int n_columns, \
           const long long* offsets, const double* means, double* out) {                                         \
    if (n_columns - blockIdx.x % ((n_columns + COLUMNS - 1) / COLUMNS) * COLUMNS > COLUMNS / 2)                  \
      short_sums<missing, TILES>(rows, n_markers, chunks, digits, units, n_columns, offsets, means, out);        \
    else                                                                                                         \
      short_sums<missing, TILES / 2>(rows, n_markers, chunks, digits, units, n_columns, offsets, means, out);    \
  }
SHORT_SUMS(sums_short, false)
SHORT_SUMS(sums_short_missing, true)
