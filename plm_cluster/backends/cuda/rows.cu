// out[i] = array[positions[i]], where an entry is `width` words of 4, 8 or 16 bytes.

template <typename Word>
__device__ void take(const Word* array, int width, const long long* positions, int n_positions, Word* out) {
  const long long at = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (at / width < n_positions) out[at] = array[positions[at / width] * width + at % width];
}

#define TAKE(name, Word)                                                                                         \
  extern "C" __global__ void name(const Word* array, int width, const long long* positions, int n_positions, Word* out) { \
    take(array, width, positions, n_positions, out);                                                             \
  }
TAKE(take_4, unsigned)
TAKE(take_8, uint2)
TAKE(take_16, uint4)
