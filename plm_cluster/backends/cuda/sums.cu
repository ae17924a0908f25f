// Σ w x over the samples of each marker, straight from the packed rows. It follows moments.cu, which describes them.
//
// A weight becomes a 56-bit whole number relative to its column's largest, in eight signed bytes, which are its digits.
// A marker's codes are split into planes of bytes. The tensor cores multiply the planes of 16 markers, which are a
// tile, by a column's digits. Those products and their sums are exact, and are put together in float64.
//
// Macros: PORTABLE 1 uses dp4a in place of the tensor cores, as it must before sm_80. SQUARED 1 gives Σ w x² in place
// of Σ w x: the planes then hold the squares of the codes.

constexpr int WEIGHT_BITS = 56;
constexpr int DIGITS = 8;
constexpr int STEP_CHUNKS = 4;           // a step is 64 bytes of a row, and four neighbouring lanes take a chunk each
constexpr int PRODUCTS = PER_CHUNK / 8;  // m16n8k32 products in a step
constexpr int CODE_PLANES = BITS == 2 ? 1 : SQUARED ? 4 : 2;  // bytes in a code, or in its square
// Chunks whose digit sums are sure to fit in 32 bits, and in 64 bits once the planes are put together.
constexpr int SEGMENT = (CODE_PLANES == 4 ? 32768 : 65536) / PER_CHUNK;
// What a missing call adds to the planes of codes. The square of a call is its low bit plus four times its high bit.
constexpr i64 MISSING_CODE = (1 << BITS) - 1;
constexpr i64 MISSING_VALUE = !SQUARED ? MISSING_CODE : BITS == 2 ? 5 : MISSING_CODE * MISSING_CODE;

// Tuned on an H100 at 5,000 samples.
constexpr int TILES_ONE = BITS == 2 ? 2 : 1;   // per warp, for one weight column
constexpr int TILES_WIDE = BITS == 2 ? 3 : 1;  // and for several
constexpr int DEPTH_FEW = 10;                  // steps loaded at once for a few markers, whose warps have one tile each
constexpr int DEPTH_ONE = BITS == 2 ? 4 : 8;   // steps loaded at once, for one weight column
constexpr int WIDE = 4;                        // weight columns per warp, where there are several

// One weight's digits, put where `sums` will load them: [group][step][product][column][lane][8 bytes]. A group has
// `width` columns.
__device__ void put_digits(i64 rest, int sample, int column, int chunks, int width, signed char* out) {
  const int chunk = sample / PER_CHUNK;
  const int within = sample % PER_CHUNK;
#if BITS == 2
  const int field = within & 3;  // of its byte in the row
  const int product = within / 16 * 2 + field / 2;
  const int byte = (field & 1) * 4 + (within / 4 & 3);
  // A call is masked out of its byte but not shifted down, so it is 4^field too large, and its weight makes up for
  // that. To keep it whole, every weight is multiplied by 64, which `sums` undoes. A square is shifted.
  rest *= SQUARED ? 64 : 64 >> 2 * field;
#else
  const int product = 0;
  const int byte = within;
  rest *= 64;
#endif
  const i64 step = (i64)(column / width) * (chunks / STEP_CHUNKS) + chunk / STEP_CHUNKS;
  out += (((step * PRODUCTS + product) * width + column % width) * WARP + (chunk & 3)) * 8 + byte;
  for (int digit = 0; digit < DIGITS; digit++) {
    const signed char low = (signed char)rest;
    out[digit * 32] = low;  // four lanes to a digit
    rest = (rest - low) >> 8;
  }
}

// `weights` is [n_columns][n_samples], and blockIdx.y is the column. Its unit, a power of two, goes to `units`.
extern "C" __global__ void digits(const double* weights, int n_columns, int n_samples, int chunks, int width,
                                  signed char* out, double* units) {
  const int column = blockIdx.y;
  const int n_weights = column < n_columns ? n_samples : 0;  // a column of the padding has none
  const double* own = weights + (i64)column * n_samples;
  const int exponent = largest_exponent<8>(own, n_weights) - WEIGHT_BITS;
  if (n_weights && blockIdx.x == 0 && threadIdx.x == 0) units[column] = ldexp(1.0, exponent);
  const int first = blockIdx.x * blockDim.x + threadIdx.x;
  for (int sample = first; sample < chunks * PER_CHUNK; sample += gridDim.x * blockDim.x) {
    const i64 whole = sample < n_weights ? __double2ll_rn(ldexp(own[sample], -exponent)) : 0;
    put_digits(whole, sample, column, chunks, width, out);
  }
}

// totals[row][column] += codes[row] digits[column], each a 16 x 32 by 32 x 8 product of bytes in the fragment layout of
// mma.m16n8k32.
template <int ROWS, int COLUMNS>
__device__ __forceinline__ void multiply(int (&totals)[ROWS][COLUMNS][4], const unsigned (&codes)[ROWS][4],
                                         const uint2 (&digits)[COLUMNS]) {
#if __CUDA_ARCH__ >= 800 && !PORTABLE
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
#pragma unroll
    for (int column = 0; column < COLUMNS; column++) {
      asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : FOUR(totals[row][column], 0)
          : "r"(codes[row][0]), "r"(codes[row][1]), "r"(codes[row][2]), "r"(codes[row][3]), "r"(digits[column].x),
            "r"(digits[column].y));
    }
  }
#else
  // A lane has two markers and two digits. It takes each four samples from the lanes that hold them.
  const int lane = threadIdx.x % WARP;
#pragma unroll 1
  for (int holder = 0; holder < 4; holder++) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      int own_digits[COLUMNS][2];
#pragma unroll
      for (int column = 0; column < COLUMNS; column++) {
#pragma unroll
        for (int digit = 0; digit < 2; digit++) {
          const unsigned held = half ? digits[column].y : digits[column].x;
          own_digits[column][digit] = __shfl_sync(ALL_LANES, held, (lane & 3) * 8 + digit * 4 + holder);
        }
      }
#pragma unroll
      for (int row = 0; row < ROWS; row++) {
#pragma unroll
        for (int marker = 0; marker < 2; marker++) {
          const unsigned own_codes = __shfl_sync(ALL_LANES, codes[row][2 * half + marker], (lane & 28) + holder);
#pragma unroll
          for (int column = 0; column < COLUMNS; column++) {
#pragma unroll
            for (int digit = 0; digit < 2; digit++) {
              asm("dp4a.u32.s32 %0, %1, %2, %0;"
                  : "+r"(totals[row][column][2 * marker + digit])
                  : "r"(own_codes), "r"(own_digits[column][digit]));
            }
          }
        }
      }
    }
  }
#endif
}

// The squares of the four dosages in two words. Each plane gets one byte of each square.
__device__ __forceinline__ void square_planes(unsigned left, unsigned right, unsigned (&planes)[4]) {
  const unsigned codes[4] = {left & 0xffffu, left >> 16, right & 0xffffu, right >> 16};
  unsigned squares[4];
#pragma unroll
  for (int sample = 0; sample < 4; sample++) squares[sample] = codes[sample] * codes[sample];
#pragma unroll
  for (int plane = 0; plane < 4; plane += 2) {
    const unsigned bytes = plane ? 0x7362 : 0x5140;  // this plane's and the next one's, of two squares, interleaved
    const unsigned first = __byte_perm(squares[0], squares[1], bytes);
    const unsigned second = __byte_perm(squares[2], squares[3], bytes);
    planes[plane] = __byte_perm(first, second, 0x5410);
    planes[plane + 1] = __byte_perm(first, second, 0x7632);
  }
}

// Adds a step of each of a warp's rows, of which a lane has a chunk for two markers of each tile. They are split into
// planes of bytes: the calls, or the dosages' low and high bytes, or the bytes of their squares; and, with MISSING, a
// last one that flags the missing calls. The flag of a dosage is 128.
template <int WIDTH, bool MISSING, int TILES>
__device__ __forceinline__ void add_step(int (&totals)[TILES * (CODE_PLANES + MISSING)][WIDTH][4],
                                         const uint4 (&chunks)[2 * TILES], const uint2* digits) {
  constexpr int PLANES = CODE_PLANES + MISSING;
#pragma unroll
  for (int product = 0; product < PRODUCTS; product++, digits += WIDTH * WARP) {
    unsigned planes[TILES * PLANES][4];
    uint2 its_digits[WIDTH];
#pragma unroll
    for (int column = 0; column < WIDTH; column++) its_digits[column] = __ldg(digits + column * WARP);
#pragma unroll
    for (int marker = 0; marker < 2 * TILES; marker++) {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const int first_plane = marker / 2 * PLANES;
        const int place = 2 * half + (marker & 1);
#if BITS == 2 && SQUARED
        const unsigned word = at(chunks[marker], product / 2) >> ((product & 1) * 4 + half * 2);
        planes[first_plane][place] = (word & 0x01010101u) | (word << 1 & 0x04040404u);
        if (MISSING) planes[first_plane + PLANES - 1][place] = word & word >> 1 & 0x01010101u;
#elif BITS == 2
        const unsigned word = at(chunks[marker], product / 2);
        const unsigned low_bits = 0x01010101u << ((product & 1) * 4 + half * 2);
        planes[first_plane][place] = word & 3 * low_bits;
        if (MISSING) planes[first_plane + PLANES - 1][place] = word & word >> 1 & low_bits;
#else
        const unsigned left = at(chunks[marker], 2 * half);
        const unsigned right = at(chunks[marker], 2 * half + 1);
        const unsigned high = high_bytes(left, right);
#if SQUARED
        unsigned bytes[4];
        square_planes(left, right, bytes);
#pragma unroll
        for (int plane = 0; plane < 4; plane++) planes[first_plane + plane][place] = bytes[plane];
#else
        planes[first_plane][place] = low_bytes(left, right);
        planes[first_plane + 1][place] = high;
#endif
        if (MISSING) planes[first_plane + PLANES - 1][place] = flag_full_bytes(high);
#endif
      }
    }
    multiply(totals, planes, its_digits);
  }
}

// out[column][marker] = Σ w x, or Σ w x². With MISSING, `means` take the place of the missing calls, from each
// column's offset on.
template <int WIDTH, bool MISSING, int TILES, int DEPTH>
__device__ __forceinline__ void sums(const uint4* rows, int n_markers, int chunks, const uint2* digits,
                                     const double* units, int n_columns, const i64* offsets, const double* means,
                                     double* out) {
  constexpr int PLANES = CODE_PLANES + MISSING;
  const int lane = threadIdx.x % WARP;
  const int quarter = lane & 3;  // among the four lanes that have the same markers
  // Blocks that run together do the same markers, so that the rows come from memory once for all the columns.
  const int n_groups = (n_columns + WIDTH - 1) / WIDTH;
  const int group = blockIdx.x % n_groups;
  // The lane's markers are every eighth from this one.
  const int first = (blockIdx.x / n_groups * blockDim.x + threadIdx.x) / WARP * 16 * TILES + lane / 4;
  const uint4* own_rows[2 * TILES];
#pragma unroll
  for (int own = 0; own < 2 * TILES; own++) {
    own_rows[own] = rows + (i64)min(first + 8 * own, n_markers - 1) * chunks + quarter;
  }
  digits += (i64)group * (chunks / STEP_CHUNKS) * PRODUCTS * WIDTH * WARP + lane;

  for (int segment = 0; segment < chunks; segment += SEGMENT) {
    int totals[TILES * PLANES][WIDTH][4] = {};
    const int end = min(segment + SEGMENT, chunks);
    for (int chunk = segment; chunk < end; chunk += STEP_CHUNKS * DEPTH) {
      // Loads that are side by side in memory go out together, which suits DRAM.
      uint4 loaded[DEPTH][2 * TILES];
#pragma unroll
      for (int own = 0; own < 2 * TILES; own++) {
#pragma unroll
        for (int step = 0; step < DEPTH; step++) {
          if (chunk + STEP_CHUNKS * step < end) loaded[step][own] = stream(own_rows[own] + chunk + STEP_CHUNKS * step);
        }
      }
#pragma unroll
      for (int step = 0; step < DEPTH; step++) {
        if (chunk + STEP_CHUNKS * step < end) {
          add_step<WIDTH, MISSING, TILES>(totals, loaded[step], digits);
          digits += PRODUCTS * WIDTH * WARP;
        }
      }
    }

    // Put the digits and the planes together. Each quarter holds the next two digits of its markers' sums.
    const double place_value = (double)(1ll << 16 * quarter) / 64;
#pragma unroll
    for (int own = 0; own < 2 * TILES; own++) {
      const int marker = first + 8 * own;
#pragma unroll
      for (int in_group = 0; in_group < WIDTH; in_group++) {
        const int column = group * WIDTH + in_group;
        const double mean = MISSING ? means[offsets[min(column, n_columns - 1)] + min(marker, n_markers - 1)] : 0;
        i64 of_plane[PLANES];
#pragma unroll
        for (int plane = 0; plane < PLANES; plane++) {
          const int(&four)[4] = totals[own / 2 * PLANES + plane][in_group];
          of_plane[plane] = four[2 * (own & 1)] + 256ll * four[2 * (own & 1) + 1];
        }
        const i64 absent = !MISSING ? 0 : BITS == 2 ? of_plane[PLANES - 1] : of_plane[PLANES - 1] >> 7;
#if BITS == 16 && SQUARED
        const i64 codes = of_plane[0] + 256 * (of_plane[1] + 256 * (of_plane[2] + 256 * of_plane[3]));
#else
        const i64 codes = BITS == 2 ? of_plane[0] : of_plane[0] + 256 * of_plane[CODE_PLANES - 1];
#endif
        const double fill = SQUARED ? mean * mean : mean;
        const double of_quarter = ((double)(codes - MISSING_VALUE * absent) + fill * (double)absent) * place_value;
        const double sum = warp_sum<4>(of_quarter);
        if (quarter == (in_group & 3) && marker < n_markers && column < n_columns) {
          double* to = out + (i64)column * n_markers + marker;
          *to = sum * units[column] + (segment ? *to : 0);
        }
      }
    }
  }
}

#define SUMS(name, ...)                                                                                           \
  extern "C" __global__ void __launch_bounds__(128)                                                               \
      name(const uint4* rows, int n_markers, int chunks, const uint2* digits, const double* units, int n_columns, \
           const i64* offsets, const double* means, double* out) {                                                \
    sums<__VA_ARGS__>(rows, n_markers, chunks, digits, units, n_columns, offsets, means, out);                    \
  }
SUMS(sums_one, 1, false, TILES_ONE, DEPTH_ONE)
SUMS(sums_one_missing, 1, true, TILES_ONE, DEPTH_ONE)
SUMS(sums_few, 1, false, 1, DEPTH_FEW)
SUMS(sums_few_missing, 1, true, 1, DEPTH_FEW)
SUMS(sums_wide, WIDE, false, TILES_WIDE, 1)
SUMS(sums_wide_missing, WIDE, true, TILES_WIDE, 1)
