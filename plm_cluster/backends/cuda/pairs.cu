// What the frames of the pair screens share. backends/tiles.py defines the terms.

typedef unsigned long long u64;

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

__device__ __forceinline__ bool is_paired(int visitor, int own) {
  return (visitor | own) < 0 || ((visitor ^ own) & 1 ? own < visitor : visitor < own);
}

__device__ __forceinline__ bool has_small_cell(const float (&n)[3][3], float min_cell) {
  bool is_small = false;
#pragma unroll
  for (int c = 0; c < 9; c++) is_small |= 0 < n[c / 3][c % 3] && n[c / 3][c % 3] < min_cell;
  return is_small;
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

