// What the frames of the pair screens share. backends/tiles.py defines the terms.

constexpr int STRIP_ROWS = PADDING;  // the visitors that a block takes at once
constexpr int CUTS = 9;              // for each trait, by df

// 2^23. When a small whole number is added to it, that number is in the low bits of the float.
[[maybe_unused]] constexpr float LOW_BITS_WHOLE = 8388608.f;

enum Outcome { TESTED, TOO_CLOSE, SMALL_CELL, HIGH_LD, ALIASED, OUTCOMES };

// The square root, by one approximate instruction.
__device__ __forceinline__ float root(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The reciprocal, by one approximate instruction.
__device__ __forceinline__ float inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// These two tell the compiler that a value is the same in all of a warp's lanes. Only within loops that depend on no
// other values does it use the warp's uniform registers, which make the loop over the steps several times shorter.
__device__ __forceinline__ bool any_in_block(bool says) { return __any_sync(ALL_LANES, __syncthreads_or(says)); }
__device__ __forceinline__ int in_all_lanes(int value) { return __shfl_sync(ALL_LANES, value, 0); }

// The strips of rows that a block takes. The rows from `top` to `bottom` are shared out by blockIdx.y, `height` to a
// block. Neighbouring blocks begin at different strips, or they would all wait for the same few lines of the L2 cache.
struct RowStrips {
  int start;  // the block's top row
  int n;      // strips
  int first;  // the strip that is taken first

  __device__ RowStrips(int top, int bottom, int height) : start(top / STRIP_ROWS * STRIP_ROWS + blockIdx.y * height) {
    n = (min(height, bottom - start) + (STRIP_ROWS - 1)) / STRIP_ROWS;
    first = blockIdx.x % n;
  }

  // The top row of the strip that is taken after `n_taken` others.
  __device__ int first_row(int n_taken) const {
    const int strip = first + n_taken - (first + n_taken < n ? 0 : n);
    return start + STRIP_ROWS * strip;
  }
};

// Call `use` with a constant that equals `piece`, which is less than N_PIECES. Registers cannot be indexed, so a loop
// that is not unrolled jumps to the code for its piece of the counts.
template <int N_PIECES, int FIRST = 0, class Use>
__device__ __forceinline__ void jump_to(int piece, Use use) {
  if constexpr (N_PIECES == 1) use(FIRST);
  else if (piece < FIRST + N_PIECES / 2) jump_to<N_PIECES / 2, FIRST>(piece, use);
  else jump_to<N_PIECES / 2, FIRST + N_PIECES / 2>(piece, use);
}

// Whether a pair is tested with its markers on these sides, given their turns. backends/tiles.py gives the rule.
__device__ __forceinline__ bool is_paired(int visitor, int own) {
  return (visitor | own) < 0 || (((visitor ^ own) & 1) ? own < visitor : visitor < own);
}

// The rows and columns of a tile that one launch tests.
struct Region {
  int top;
  int bottom;
  int left;
  int right;

  __device__ bool cuts_strip(int first_row, int first_column, int width) const {
    return first_row < top || first_row + STRIP_ROWS > bottom || first_column < left || first_column + width > right;
  }

  // Whether a pair is inside, and is tested with its markers on these sides.
  __device__ bool tests(int row, int column, const int* row_turns, const int* column_turns) const {
    const bool is_inside = top <= row && row < bottom && left <= column && column < right;
    return is_paired(__ldg(row_turns + row), __ldg(column_turns + column)) & is_inside;
  }
};

// Whether the cells of `least` or more samples leave no interaction to test. `bare_cells` says so for each set of
// cells, and a set has a bit for each cell.
__device__ __forceinline__ bool leave_no_test(const float (&counts)[3][3], float least,
                                              const unsigned char* bare_cells) {
  float full_cells = LOW_BITS_WHOLE;
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) {
    const float is_full = __saturatef(counts[cell / 3][cell % 3] - (least - 1));
    full_cells += is_full * (1 << cell);
  }
  return __ldg(bare_cells + (__float_as_uint(full_cells) & ((1 << CELLS) - 1)));
}

// Begin to bring the sums at one place in some planes into the L2 cache.
template <class Sum>
__device__ __forceinline__ void prefetch(const Sum* sums, size_t plane_size, int start, int stop, int stride) {
#pragma unroll 1
  for (int plane = start; plane < stop; plane += stride) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(sums + plane * plane_size));
  }
}

// Whether the r² of two markers x and y is above `max_ld`, from the cells' counts and the classes' dosages. The counts
// are exact, so this is the refit's own rule.
__device__ __forceinline__ bool is_linked(const float (&counts)[3][3], const float (&row_dosages)[3],
                                          const float (&column_dosages)[3], double max_ld) {
  double n = 0;
  double sum_x = 0;
  double sum_y = 0;
  double sum_xx = 0;
  double sum_yy = 0;
  double sum_xy = 0;
#pragma unroll
  for (int cell = 0; cell < CELLS; cell++) {
    const double x = row_dosages[cell / 3];
    const double y = column_dosages[cell % 3];
    const double count = counts[cell / 3][cell % 3];
    n += count;
    sum_x += count * x;
    sum_y += count * y;
    sum_xx += count * x * x;
    sum_yy += count * y * y;
    sum_xy += count * x * y;
  }
  const double covariance = n * sum_xy - sum_x * sum_y;  // times n², as the two variances are
  return covariance * covariance > max_ld * (n * sum_xx - sum_x * sum_x) * (n * sum_yy - sum_y * sum_y);
}
