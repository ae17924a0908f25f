// Count the samples that two markers' bit planes share, in one step of slots, for STRIP_ROWS visitors and WIDTH own
// markers. side_layout.cu says where the bits lie, and strips.cu brings them here.
//
// A block is four warps, each with 16 visitors, whose bits stream through its registers. The own markers' bits lie in
// the panel, in shared memory.
//
// Macros: PLANES is 2 or 3, or 0 for a screen with no counts. NARROW 1 halves the width, to leave registers for more
// than one set of counts. INSTRUCTION is the Instruction of builds.py: plain popc, mma.sync (sm_80) or wgmma (sm_90a).
// All three leave the counts in the same places.

constexpr int P = PLANES ? PLANES : 1;  // the length of an array over the bit planes, which may not be 0
constexpr int WIDTH = (P == 3 ? 32 : 64) >> NARROW;
[[maybe_unused]] constexpr int WARP_ROWS = STRIP_ROWS / WARPS;

extern __shared__ __align__(128) uint4 panel[];

#if PLANES
constexpr int UNITS = WIDTH / 8;            // a unit is eight own markers
constexpr int PER_UNIT = 16 * P;            // the uint4s of a unit's bits in one step
constexpr int PER_STEP = UNITS * PER_UNIT;  // and of all the units' bits

// A thread has two rows, 8 apart, and two columns of each unit: [visitor's plane][unit][own plane][row][column].
constexpr int UNIT_COUNTS = P * 4;  // for each of the visitor's planes, as the next is
constexpr int PLANE_COUNTS = UNITS * UNIT_COUNTS;
constexpr int ALL_COUNTS = P * PLANE_COUNTS;
typedef int Counts[P][PLANE_COUNTS];

// Add one step to the counts. `visitors` is this thread's fragment of each plane, and the own markers' bits begin at
// `in_panel`. The counts may not be read before `finish`.
__device__ __forceinline__ void count_step(Counts& counts, const uint4 (&visitors)[P], int in_panel);
__device__ __forceinline__ void finish(Counts& counts);

#if INSTRUCTION == WGMMA
// It returns once the step before is done, and `finish` waits for the last.
__device__ __forceinline__ void count_step(Counts& counts, const uint4 (&visitors)[P], int in_panel) {
  // The descriptor of the own markers' bits is in units of 16 bytes. There is no swizzle. It is 128 bytes from one half
  // of a step to the other, and 256 from one plane of a unit to the next.
  const unsigned low_word = shared_address(panel) / 16 + in_panel + (8 << 16);
  constexpr u64 HIGH_WORD = 16ull << 32;
  constexpr int UNITS_AT_ONCE = P == 2 ? 4 : 2;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int plane = 0; plane < P; plane++) {
#pragma unroll
    for (int unit = 0; unit < UNITS; unit += UNITS_AT_ONCE) {
      int* sums = counts[plane] + unit * UNIT_COUNTS;
      const uint4& bits = visitors[plane];
#if PLANES == 2
      asm volatile("wgmma.mma_async.sync.aligned.m64n64k256.s32.b1.b1.and.popc {" TWENTY_FOUR
                   ",%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, 1;"
                   : EIGHT(sums, 0), EIGHT(sums, 8), EIGHT(sums, 16), EIGHT(sums, 24)
#else
      asm volatile("wgmma.mma_async.sync.aligned.m64n48k256.s32.b1.b1.and.popc {" TWENTY_FOUR
                   "}, {%24,%25,%26,%27}, %28, 1;"
                   : EIGHT(sums, 0), EIGHT(sums, 8), EIGHT(sums, 16)
#endif
                   : "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w), "l"(HIGH_WORD | (low_word + unit * PER_UNIT)));
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// It also keeps the compiler from moving any other use of the counts in among the steps.
__device__ __forceinline__ void finish(Counts& counts) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int count = 0; count < ALL_COUNTS; count++) asm volatile("" : "+r"((&counts[0][0])[count]));
}

#elif INSTRUCTION == MMA
__device__ __forceinline__ void count_step(Counts& counts, const uint4 (&visitors)[P], int in_panel) {
  const unsigned* words = (const unsigned*)(panel + in_panel) + threadIdx.x % WARP;
#pragma unroll
  for (int product = 0; product < UNITS * P * P; product++) {
    const int plane = product % P;
    const int own = product / P;  // one plane of one unit, which has 64 words
    int* sums = counts[plane] + 4 * own;
    const uint4& bits = visitors[plane];
    asm("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : FOUR(sums, 0)
        : "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w), "r"(words[64 * own]), "r"(words[64 * own + 32]));
  }
}

__device__ __forceinline__ void finish(Counts&) {}

#else
// Four neighbouring lanes hold the eight words of the same two rows, and hand them round.
__device__ __forceinline__ void count_step(Counts& counts, const uint4 (&visitors)[P], int in_panel) {
#pragma unroll 1
  for (int word = 0; word < 8; word++) {
    const unsigned* words = (const unsigned*)(panel + in_panel) + word / 4 * 32 + threadIdx.x % 4 * 8 + word % 4;
#pragma unroll
    for (int plane = 0; plane < P; plane++) {
      const uint4& bits = visitors[plane];
      const unsigned upper_row = __shfl_sync(ALL_LANES, word < 4 ? bits.x : bits.z, word % 4, 4);
      const unsigned lower_row = __shfl_sync(ALL_LANES, word < 4 ? bits.y : bits.w, word % 4, 4);
#pragma unroll
      for (int count = 0; count < PLANE_COUNTS; count++) {
        counts[plane][count] += __popc((count & 2 ? lower_row : upper_row) & words[count / 4 * 64 + count % 2 * 4]);
      }
    }
  }
}

__device__ __forceinline__ void finish(Counts&) {}
#endif

// There is nothing to wait for, but `finish` makes the compiler clear the counts in place, two at a time.
__device__ __forceinline__ void clear(Counts& counts) {
#pragma unroll
  for (int count = 0; count < ALL_COUNTS; count++) (&counts[0][0])[count] = 0;
  finish(counts);
}
#endif
