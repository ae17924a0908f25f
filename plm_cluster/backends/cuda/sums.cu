// Sums over the samples of each marker, straight from the packed rows.
//
// Macros: BITS (2 or 16) per code; PORTABLE 1 uses dp4a in place of the tensor cores, as it must before sm_80.
// SQUARED 1 gives Σ w x² in place of Σ w x: the planes of bytes then hold the squares of the codes.
// Rows: `chunks` pieces of 16 bytes each, a multiple of four, padded with zeros. All bits set is a missing call.
// Precision: a weight becomes a 56-bit whole number relative to its column's largest, in eight signed bytes. Products
// and sums of those digits are exact, and are put together in float64.

constexpr int PER_CHUNK = 128 / BITS;    // samples in 16 bytes
constexpr int PRODUCTS = PER_CHUNK / 8;  // m16n8k32 products that use up one chunk per thread
constexpr int CODE_PLANES = BITS == 2 ? 1 : SQUARED ? 4 : 2;  // bytes in a code, or in its square
// Chunks whose digit sums are sure to fit in 32 bits, and in 64 bits once the planes are put together.
constexpr int SEGMENT = (CODE_PLANES == 4 ? 32768 : 65536) / PER_CHUNK;
// What a missing call adds to the planes of codes. The square of a call is its low bit plus four times its high bit.
constexpr long long MISSING_CODE = (1 << BITS) - 1;
constexpr long long MISSING_VALUE = !SQUARED ? MISSING_CODE : BITS == 2 ? 5 : MISSING_CODE * MISSING_CODE;

// Tuned on an H100 at 5,000 samples. A step is 64 bytes of a row.
constexpr int TILES_ONE = BITS == 2 ? 2 : 1;   // of 16 markers, per warp, for one weight column
constexpr int TILES_WIDE = BITS == 2 ? 3 : 1;  // and for several
constexpr int DEPTH_FEW = 10;                  // steps loaded at once for a few markers, whose warps have one tile each
constexpr int DEPTH_ONE = BITS == 2 ? 4 : 8;   // steps loaded at once, for one weight column
constexpr int WIDE = 4;                        // weight columns per warp, where there are several

// Count, sum and sum of squares of the calls: out[3][n_markers]. Eight threads share a marker.
// `left_out` is a row with a missing call wherever a sample is not analysed. They are added to `out` if that `is_begun`.
extern "C" __global__ void moments(const uint4* rows, int n_markers, int chunks, const uint4* left_out, int is_begun,
                                   u64* out) {
  const long long marker = (blockIdx.x * (long long)blockDim.x + threadIdx.x) >> 3;
  const uint4* row = rows + min(marker, n_markers - 1ll) * chunks;
  unsigned absent = 0;
  u64 total = 0, squares = 0;
#pragma unroll 4
  for (int chunk = threadIdx.x & 7; chunk < chunks; chunk += 8) {
    const uint4 x = __ldcs(row + chunk), mask = __ldg(left_out + chunk);
    const unsigned words[4] = {x.x | mask.x, x.y | mask.y, x.z | mask.z, x.w | mask.w};
    unsigned sum = 0;
#if BITS == 2
    unsigned twos = 0;
#pragma unroll
    for (int w = 0; w < 4; w += 2) {
      // The low bits of two words share one, and so do their high bits, which halves the popcounts.
      const unsigned low = (words[w] & 0x55555555u) | (words[w + 1] << 1 & 0xaaaaaaaau);
      const unsigned high = (words[w] >> 1 & 0x55555555u) | (words[w + 1] & 0xaaaaaaaau);
      absent += __popc(low & high);
      sum += __popc(low & ~high);
      twos += __popc(high & ~low);
    }
    total += sum + 2 * twos;
    squares += sum + 4 * twos;
#else
#pragma unroll
    for (int i = 0; i < 8; i++) {
      unsigned code = words[i >> 1] >> 16 * (i & 1) & 0xffffu;
      if (code == 0xffffu) absent++, code = 0;
      sum += code;
      squares += (u64)code * code;
    }
    total += sum;
#endif
  }
  for (int other = 1; other < 8; other *= 2) {
    absent += __shfl_xor_sync(ALL_LANES, absent, other);
    total += __shfl_xor_sync(ALL_LANES, total, other);
    squares += __shfl_xor_sync(ALL_LANES, squares, other);
  }
  if (marker < n_markers && !(threadIdx.x & 7)) {
    const u64 found[3] = {(u64)chunks * PER_CHUNK - absent, total, squares};
    for (long long k = 0; k < 3; k++) out[k * n_markers + marker] = found[k] + (is_begun ? out[k * n_markers + marker] : 0);
  }
}

// One weight's digits, put where `sums` will load them: [group][step][product][column][lane][8 bytes].
__device__ void put_digits(long long rest, int sample, int column, int chunks, int width, signed char* out) {
  const int chunk = sample / PER_CHUNK, within = sample % PER_CHUNK;
#if BITS == 2
  // A call is masked out of its byte but not shifted down, so its weight makes up for that. A square is shifted.
  const int field = within & 3, product = within / 16 * 2 + field / 2, byte = (field & 1) * 4 + (within / 4 & 3);
  rest *= SQUARED ? 64 : 64 >> 2 * field;
#else
  const int product = 0, byte = within;
  rest *= 64;
#endif
  const long long step = (long long)(column / width) * (chunks / 4) + chunk / 4;
  out += (((step * PRODUCTS + product) * width + column % width) * 32 + (chunk & 3)) * 8 + byte;
  for (int digit = 0; digit < 8; digit++) {
    const signed char low = (signed char)rest;
    out[digit * 32] = low;
    rest = (rest - low) >> 8;
  }
}

// `weights` is [n_columns][n_samples], and blockIdx.y is the column. Its unit, a power of two, goes to `units`.
extern "C" __global__ void digits(const double* weights, int n_columns, int n_samples, int chunks, int width,
                                  signed char* out, double* units) {
  const int column = blockIdx.y, n = column < n_columns ? n_samples : 0;
  const double* own = weights + (long long)column * n_samples;
  __shared__ int largest;  // a double's high word, which holds its exponent
  if (!threadIdx.x) largest = 100 << 20;
  __syncthreads();
  int high = 0;
#pragma unroll 8
  for (int sample = threadIdx.x; sample < n; sample += blockDim.x) high = max(high, __double2hiint(fabs(own[sample])));
  high = warp_max(high);
  if (!(threadIdx.x & 31)) atomicMax(&largest, high);
  __syncthreads();
  const int exponent = (largest >> 20) - 1022 - 56;
  if (n && !blockIdx.x && !threadIdx.x) units[column] = ldexp(1.0, exponent);
  for (int sample = blockIdx.x * blockDim.x + threadIdx.x; sample < chunks * PER_CHUNK; sample += gridDim.x * blockDim.x)
    put_digits(sample < n ? __double2ll_rn(ldexp(own[sample], -exponent)) : 0, sample, column, chunks, width, out);
}

// totals[r][c] += a[r] b[c], each a 16 x 32 by 32 x 8 product of bytes in the fragment layout of mma.m16n8k32.
template <int R, int C>
__device__ __forceinline__ void multiply(int (&totals)[R][C][4], const unsigned (&a)[R][4], const uint2 (&b)[C]) {
#if __CUDA_ARCH__ >= 800 && !PORTABLE
#pragma unroll
  for (int r = 0; r < R; r++)
#pragma unroll
    for (int c = 0; c < C; c++)
      asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : "+r"(totals[r][c][0]), "+r"(totals[r][c][1]), "+r"(totals[r][c][2]), "+r"(totals[r][c][3])
          : "r"(a[r][0]), "r"(a[r][1]), "r"(a[r][2]), "r"(a[r][3]), "r"(b[c].x), "r"(b[c].y));
#else
  const int lane = threadIdx.x & 31;
#pragma unroll 1
  for (int t = 0; t < 4; t++)
#pragma unroll
    for (int half = 0; half < 2; half++) {
      int digit[C][2];
#pragma unroll
      for (int c = 0; c < C; c++)
#pragma unroll
        for (int d = 0; d < 2; d++)
          digit[c][d] = __shfl_sync(ALL_LANES, half ? b[c].y : b[c].x, (lane & 3) * 8 + d * 4 + t);
#pragma unroll
      for (int r = 0; r < R; r++)
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
          const unsigned codes = __shfl_sync(ALL_LANES, a[r][2 * half + lower], (lane & 28) + t);
#pragma unroll
          for (int c = 0; c < C; c++)
#pragma unroll
            for (int d = 0; d < 2; d++)
              asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(totals[r][c][2 * lower + d]) : "r"(codes), "r"(digit[c][d]));
        }
    }
#endif
}

__device__ __forceinline__ unsigned word_of(const uint4& x, int i) { return i == 0 ? x.x : i == 1 ? x.y : i == 2 ? x.z : x.w; }

// Each byte of the genotypes is read once, so it should not push the digits out of L1.
__device__ __forceinline__ uint4 stream(const uint4* address) {
#if __CUDA_ARCH__ >= 800 && !PORTABLE
  uint4 x;
  asm("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
      : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(address));
  return x;
#else
  return __ldcs(address);
#endif
}

// The squares of the four dosages in two words. planes[p] gets byte p of each square.
__device__ __forceinline__ void square_planes(unsigned left, unsigned right, unsigned (&planes)[4]) {
  const unsigned codes[4] = {left & 0xffffu, left >> 16, right & 0xffffu, right >> 16};
  unsigned squares[4];
#pragma unroll
  for (int k = 0; k < 4; k++) squares[k] = codes[k] * codes[k];
#pragma unroll
  for (int p = 0; p < 4; p += 2) {
    const unsigned bytes = p ? 0x7362 : 0x5140;  // bytes p and p + 1 of two squares, interleaved
    const unsigned first = __byte_perm(squares[0], squares[1], bytes), second = __byte_perm(squares[2], squares[3], bytes);
    planes[p] = __byte_perm(first, second, 0x5410);
    planes[p + 1] = __byte_perm(first, second, 0x7632);
  }
}

// Adds 64 bytes of each of a warp's rows. They are split into planes of bytes: the calls, or the dosages' low and high
// bytes, or the bytes of their squares; and, with MISSING, a last one that flags the missing calls.
template <int WIDTH, bool MISSING, int TILES>
__device__ __forceinline__ void add_step(int (&totals)[TILES * (CODE_PLANES + MISSING)][WIDTH][4],
                                         const uint4 (&x)[2 * TILES], const uint2* digits) {
  constexpr int PLANES = CODE_PLANES + MISSING;
#pragma unroll
  for (int product = 0; product < PRODUCTS; product++, digits += WIDTH * 32) {
    unsigned a[TILES * PLANES][4];
    uint2 b[WIDTH];
#pragma unroll
    for (int c = 0; c < WIDTH; c++) b[c] = __ldg(digits + c * 32);
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++)
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const int plane = i / 2 * PLANES, place = 2 * half + (i & 1);
#if BITS == 2 && SQUARED
        const unsigned word = word_of(x[i], product / 2) >> (product & 1) * 4 + half * 2;
        a[plane][place] = (word & 0x01010101u) | (word << 1 & 0x04040404u);
        if (MISSING) a[plane + PLANES - 1][place] = word & word >> 1 & 0x01010101u;
#elif BITS == 2
        const unsigned word = word_of(x[i], product / 2), low = 0x01010101u << (product & 1) * 4 + half * 2;
        a[plane][place] = word & 3 * low;
        if (MISSING) a[plane + PLANES - 1][place] = word & word >> 1 & low;
#else
        const unsigned left = word_of(x[i], 2 * half), right = word_of(x[i], 2 * half + 1);
        const unsigned high = __byte_perm(left, right, 0x7531);
#if SQUARED
        unsigned bytes[4];
        square_planes(left, right, bytes);
#pragma unroll
        for (int p = 0; p < 4; p++) a[plane + p][place] = bytes[p];
#else
        a[plane][place] = __byte_perm(left, right, 0x6420);
        a[plane + 1][place] = high;
#endif
        if (MISSING) a[plane + PLANES - 1][place] = ((high & 0x7f7f7f7fu) + 0x01010101u) & high & 0x80808080u;
#endif
      }
    multiply(totals, a, b);
  }
}

// out[column][marker] = Σ w x, or Σ w x². With MISSING, `means` take the place of the missing calls, from each
// column's offset on.
template <int WIDTH, bool MISSING, int TILES, int DEPTH>
__device__ __forceinline__ void sums(const uint4* rows, int n_markers, int chunks, const uint2* digits,
                                     const double* units, int n_columns, const long long* offsets, const double* means,
                                     double* out) {
  constexpr int PLANES = CODE_PLANES + MISSING;
  const int lane = threadIdx.x & 31, t = lane & 3;
  // Blocks that run together do the same markers, so that the rows come from memory once for all the columns.
  const int n_groups = (n_columns + WIDTH - 1) / WIDTH, group = blockIdx.x % n_groups;
  const int first = (blockIdx.x / n_groups * blockDim.x + threadIdx.x) / 32 * 16 * TILES + lane / 4;
  const uint4* row[2 * TILES];
#pragma unroll
  for (int i = 0; i < 2 * TILES; i++) row[i] = rows + (long long)min(first + 8 * i, n_markers - 1) * chunks + t;
  digits += (long long)group * (chunks / 4) * PRODUCTS * WIDTH * 32 + lane;

  for (int segment = 0; segment < chunks; segment += SEGMENT) {
    int totals[TILES * PLANES][WIDTH][4] = {};
    const int end = min(segment + SEGMENT, chunks);
    for (int chunk = segment; chunk < end; chunk += 4 * DEPTH) {
      // Loads that are side by side in memory go out together, which suits DRAM.
      uint4 x[DEPTH][2 * TILES];
#pragma unroll
      for (int i = 0; i < 2 * TILES; i++)
#pragma unroll
        for (int step = 0; step < DEPTH; step++)
          if (chunk + 4 * step < end) x[step][i] = stream(row[i] + chunk + 4 * step);
#pragma unroll
      for (int step = 0; step < DEPTH; step++)
        if (chunk + 4 * step < end) {
          add_step<WIDTH, MISSING, TILES>(totals, x[step], digits);
          digits += PRODUCTS * WIDTH * 32;
        }
    }

    // A thread holds digits 2t and 2t + 1 of two markers per tile.
    const double place_value = (double)(1ll << 16 * t) / 64;
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
      const int marker = first + 8 * i;
#pragma unroll
      for (int c = 0; c < WIDTH; c++) {
        const int column = group * WIDTH + c;
        const double mean = MISSING ? means[offsets[min(column, n_columns - 1)] + min(marker, n_markers - 1)] : 0;
        long long plane[PLANES];
#pragma unroll
        for (int p = 0; p < PLANES; p++)
          plane[p] = totals[i / 2 * PLANES + p][c][2 * (i & 1)] + 256ll * totals[i / 2 * PLANES + p][c][2 * (i & 1) + 1];
        const long long absent = !MISSING ? 0 : BITS == 2 ? plane[PLANES - 1] : plane[PLANES - 1] >> 7;
#if BITS == 16 && SQUARED
        const long long codes = plane[0] + 256 * (plane[1] + 256 * (plane[2] + 256 * plane[3]));
#else
        const long long codes = BITS == 2 ? plane[0] : plane[0] + 256 * plane[CODE_PLANES - 1];
#endif
        const double fill = SQUARED ? mean * mean : mean;
        double sum = ((double)(codes - MISSING_VALUE * absent) + fill * (double)absent) * place_value;
        sum += __shfl_xor_sync(ALL_LANES, sum, 1);
        sum += __shfl_xor_sync(ALL_LANES, sum, 2);
        if (t == (c & 3) && marker < n_markers && column < n_columns) {
          double* to = out + (long long)column * n_markers + marker;
          *to = sum * units[column] + (segment ? *to : 0);
        }
      }
    }
  }
}

#define SUMS(name, ...)                                                                                         \
  extern "C" __global__ void __launch_bounds__(128)                                                             \
      name(const uint4* rows, int n_markers, int chunks, const uint2* digits, const double* units, int n_columns, \
           const long long* offsets, const double* means, double* out) {                                        \
    sums<__VA_ARGS__>(rows, n_markers, chunks, digits, units, n_columns, offsets, means, out);                  \
  }
SUMS(sums_one, 1, false, TILES_ONE, DEPTH_ONE)
SUMS(sums_one_missing, 1, true, TILES_ONE, DEPTH_ONE)
SUMS(sums_few, 1, false, 1, DEPTH_FEW)
SUMS(sums_few_missing, 1, true, 1, DEPTH_FEW)
SUMS(sums_wide, WIDE, false, TILES_WIDE, 1)
SUMS(sums_wide_missing, WIDE, true, TILES_WIDE, 1)
