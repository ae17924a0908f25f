// What the frames of the pair screens share. backends/tiles.py defines the terms.

enum Outcome { TESTED, TOO_CLOSE, SMALL_CELL, HIGH_LD, ALIASED, OUTCOMES };
constexpr int CUTS = 9;  // for each trait, by df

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

// These two tell the compiler that a value is the same in all of a warp's lanes. Only within loops that depend on no other
// values does it use the warp's uniform registers, which make the loop over the steps several times shorter.
__device__ __forceinline__ bool any_in_block(bool says) { return __any_sync(ALL_LANES, __syncthreads_or(says)); }
__device__ __forceinline__ int in_all_lanes(int value) { return __shfl_sync(ALL_LANES, value, 0); }

// The strips of 64 rows that a block takes. Neighbouring blocks begin at different ones, or they would all wait for the
// same few lines of the L2 cache.
struct RowStrips {
  int start, n, first;

  __device__ RowStrips(int top, int bottom, int height) : start(top / 64 * 64 + blockIdx.y * height) {
    n = (min(height, bottom - start) + 63) / 64;
    first = blockIdx.x % n;
  }
  __device__ int first_row(int number) const { return start + 64 * (first + number - (first + number < n ? 0 : n)); }
};

// Call `use` with a constant that equals `piece`, which is less than N_PIECES. Registers cannot be indexed, so a loop that
// is not unrolled jumps to the code for its piece of the counts.
template <int N_PIECES, int FIRST = 0, class Use>
__device__ __forceinline__ void jump_to(int piece, Use use) {
  if constexpr (N_PIECES == 1) use(FIRST);
  else if (piece < FIRST + N_PIECES / 2) jump_to<N_PIECES / 2, FIRST>(piece, use);
  else jump_to<N_PIECES / 2, FIRST + N_PIECES / 2>(piece, use);
}

__device__ __forceinline__ bool is_paired(int visitor, int own) {
  return (visitor | own) < 0 || ((visitor ^ own) & 1 ? own < visitor : visitor < own);
}

// Whether the cells of `least` or more samples leave no interaction to test. `bare_cells` says so for each set of cells.
__device__ __forceinline__ bool leave_no_test(const float (&n)[3][3], float least, const unsigned char* bare_cells) {
  float cells = 8388608.f;  // so that its low bits are the sum
#pragma unroll
  for (int c = 0; c < 9; c++) cells += __saturatef(n[c / 3][c % 3] - (least - 1)) * (1 << c);
  return __ldg(bare_cells + (__float_as_uint(cells) & 511));
}

// Begin to bring the sums at one place in some planes into the L2 cache.
template <class Sum>
__device__ __forceinline__ void prefetch(const Sum* sums, size_t plane_size, int start, int stop, int stride) {
#pragma unroll 1
  for (int plane = start; plane < stop; plane += stride) asm volatile("prefetch.global.L2 [%0];" ::"l"(sums + plane * plane_size));
}

// From the samples in each two classes and the classes' dosages. The counts are exact, so this is the refit's own rule.
__device__ __forceinline__ bool is_linked(const float (&n)[3][3], const float (&of_row)[3], const float (&of_column)[3],
                                          double max_ld) {
  double total = 0, a = 0, b = 0, aa = 0, bb = 0, ab = 0;
#pragma unroll
  for (int c = 0; c < 9; c++) {
    const double x = of_row[c / 3], y = of_column[c % 3], count = n[c / 3][c % 3];
    total += count, a += count * x, b += count * y, aa += count * x * x, bb += count * y * y, ab += count * x * y;
  }
  ab = total * ab - a * b;
  return ab * ab > max_ld * (total * aa - a * a) * (total * bb - b * b);
}

