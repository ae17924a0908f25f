// The transposed pass turns a stretch of samples into rows, which the kernels of sums.cu then sum over the markers.
//
// A turned row has one or two planes, each of `plane_words` words of 32 bits. The first has a sample's codes, with 0
// for a missing call and for the padding. The second has the highest bit of a code for each missing call. That keeps
// its weights as small as the first's, with which they share a fixed point.

constexpr int SIDE_BY_SIDE = 8;  // neighbouring threads, which write neighbouring words

// The lowest bit of each code of a word that is a missing call.
template <int BITS>
__device__ __forceinline__ unsigned missing_flags(unsigned codes) {
  if (BITS == 2) return codes & codes >> 1 & 0x55555555u;
  return ((codes & 0xffffu) == 0xffffu ? 1u : 0u) | (codes >> 16 == 0xffffu ? 1u << 16 : 0u);
}

// A thread turns a square: one word of each of as many rows as a word has codes.
template <int BITS>
__device__ void turn(const unsigned* rows, int n_markers, int row_words, int first_word, int n_words, int plane_words,
                     int n_planes, unsigned* out) {
  constexpr int SIDE = 32 / BITS;
  constexpr unsigned MISSING = (1u << BITS) - 1;
  const int out_word = blockIdx.x * SIDE_BY_SIDE + threadIdx.x % SIDE_BY_SIDE;
  const int word = blockIdx.y * (blockDim.x / SIDE_BY_SIDE) + threadIdx.x / SIDE_BY_SIDE;
  if (out_word >= plane_words || word >= n_words) return;
  unsigned square[SIDE];
#pragma unroll
  for (int i = 0; i < SIDE; i++) {
    const i64 marker = (i64)out_word * SIDE + i;
    square[i] = marker < n_markers ? rows[marker * row_words + first_word + word] : 0;
  }
#pragma unroll
  for (int field = 0; field < SIDE; field++) {
    unsigned codes = 0;
#pragma unroll
    for (int i = 0; i < SIDE; i++) codes |= (square[i] >> BITS * field & MISSING) << BITS * i;
    const unsigned flags = missing_flags<BITS>(codes);
    unsigned* row = out + ((i64)word * SIDE + field) * n_planes * plane_words;
    row[out_word] = codes ^ flags * MISSING;
    if (n_planes == 2) row[plane_words + out_word] = flags << (BITS - 1);
  }
}

#define TURN(name, BITS)                                                                                           \
  extern "C" __global__ void name(const unsigned* rows, int n_markers, int row_words, int first_word, int n_words, \
                                  int plane_words, int n_planes, unsigned* out) {                                  \
    turn<BITS>(rows, n_markers, row_words, first_word, n_words, plane_words, n_planes, out);                       \
  }
TURN(turn_2, 2)
TURN(turn_16, 16)

// The weights of the turned rows, out[column][plane][plane_markers]. blockIdx.y is the column.
extern "C" __global__ void plane_weights(const double* factors, const double* scales, const double* means,
                                         int n_markers, int plane_markers, int n_planes, int bits, double* out) {
  const int marker = blockIdx.x * blockDim.x + threadIdx.x;
  if (marker >= plane_markers) return;
  const bool is_padding = marker >= n_markers;
  const double weight = is_padding ? 0 : factors[(i64)blockIdx.y * n_markers + marker] * scales[marker];
  double* column = out + (i64)blockIdx.y * n_planes * plane_markers;
  column[marker] = weight;
  if (n_planes == 2) column[plane_markers + marker] = weight == 0 ? 0 : ldexp(weight * means[marker], 1 - bits);
}

// total[column][first + k] += sums[column][k]. blockIdx.y is the column.
extern "C" __global__ void add_stretch(const double* sums, int n_in_stretch, int first, int n_samples, double* total) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= n_in_stretch) return;
  total[(i64)blockIdx.y * n_samples + first + k] += sums[(i64)blockIdx.y * n_in_stretch + k];
}
