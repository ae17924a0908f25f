// How a side of a tile lies in memory, for the kernels that make it and those that read it. The `Side` of
// backends/tiles.py has the arrays.

[[maybe_unused]] constexpr int THREADS = 128;  // in a block of any kernel for pairs
[[maybe_unused]] constexpr int WARPS = THREADS / WARP;
[[maybe_unused]] constexpr int PADDING = 64;     // a side's markers are padded to a multiple of this
[[maybe_unused]] constexpr int SLOT_STEP = 256;  // the slots of a step, which fill eight words of a bit plane

[[maybe_unused]] constexpr unsigned MISSING = 0xffffu;    // in `codes`, a missing call
[[maybe_unused]] constexpr unsigned NO_SAMPLE = 0xfffeu;  // and a slot of padding
[[maybe_unused]] constexpr float LEVELS = 126;            // the whole values of a coarse plane, on either side of 0

// Where one of a step's eight words lies in the bit planes.
//
// Visitors lie as the tensor cores' A fragments: [16 markers][step][plane][lane][4 words]. Own markers lie as the B
// operand does in shared memory: [8 markers][step][plane][half of the step][marker][4 words].
__device__ __forceinline__ size_t word_at(int marker, int step, int plane, int word, int n_steps, int n_planes,
                                          bool is_own) {
  const size_t fragment = ((size_t)(marker >> (is_own ? 3 : 4)) * n_steps + step) * n_planes + plane;
  if (is_own) return fragment * 64 + word / 4 * 32 + marker % 8 * 4 + word % 4;
  return fragment * 128 + (marker % 8 * 4 + word % 4) * 4 + marker / 8 % 2 + word / 4 * 2;
}

// The rest is for the screens of products. bits.cu and grades.cu describe a side of tables.

// One of eight neighbouring `codes`.
__device__ __forceinline__ unsigned code_at(const uint4& eight, int slot) {
  return at(eight, slot / 2) >> 16 * (slot & 1) & 0xffffu;
}

// The columns of `levels`.
enum Level { MEAN_CODE, ZERO_CODE, CODE_UNIT, COMMONEST_CLASS, LEVEL_COLUMNS };

// What a plane holds for a sample. `kinds` has this for each plane, and the row of weights that multiplies it, or -1.
enum PlaneKind { VALUE, SQUARE, CLASS_1, CLASS_2, IS_MISSING };

// A marker's tallies, which are `Side.counts`, begin with its samples in each bit plane. Three kinds of coarse plane
// follow, each with the length of its rounding errors and its own length. Those of the vectors are squared, and added
// up over the vectors.
enum Tally { VECTOR_ERROR = 3, VECTOR_LENGTH, VALUE_ERROR, VALUE_LENGTH, SQUARE_ERROR, SQUARE_LENGTH, TALLIES };

// Tallies lie as [PADDING markers][tally][marker], so that each is at a fixed offset from a marker's first.
__device__ __forceinline__ float* tally_of(float* tallies, int marker, int tally) {
  return tallies + (marker / PADDING * TALLIES + tally) * PADDING + marker % PADDING;
}
