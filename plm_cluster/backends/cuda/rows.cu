// out[i] = array[positions[i]], where an entry is `width` words of 4, 8 or 16 bytes. A thread copies one word.

template <typename Word>
__device__ void take(const Word* array, int width, const i64* positions, int n_positions, Word* out) {
  const i64 word = thread_index();
  if (word / width < n_positions) out[word] = array[positions[word / width] * width + word % width];
}

#define TAKE(name, Word)                                                                                            \
  extern "C" __global__ void name(const Word* array, int width, const i64* positions, int n_positions, Word* out) { \
    take(array, width, positions, n_positions, out);                                                                \
  }
TAKE(take_4, unsigned)
TAKE(take_8, uint2)
TAKE(take_16, uint4)
