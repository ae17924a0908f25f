// Count the samples that two markers' bit planes share, for 64 visitors and WIDTH own markers. bits.cu gives the layouts.
//
// A block is four warps, each with 16 visitors, whose bits go straight to registers. The own markers' bits lie in shared
// memory, where they stay for all of the block's tiles if they fit.
// Macros: PLANES (2 or 3); FOLDS 1 halves the width, to leave registers for a second set of counts; INSTRUCTION is the
// Instruction of builds.py: plain popc, mma.sync (sm_80) or wgmma (sm_90a). All three leave the counts in the same places.

constexpr int P = PLANES;
constexpr int WIDTH = (P == 2 ? 64 : 32) >> FOLDS, UNITS = WIDTH / 8;  // a unit is eight own markers
constexpr int PER_UNIT = 16 * P, PER_STEP = UNITS * PER_UNIT;          // uint4s
constexpr int DEPTH = FOLDS ? 3 : 7 - 2 * (P - 2);                                  // steps of visitors in registers

// A thread has two rows, 8 apart, and two columns of each unit: [visitor's plane][unit][own plane][row][column].
typedef int Counts[P][UNITS * P * 4];

extern __shared__ __align__(128) uint4 panel[];

#if INSTRUCTION == 2
#define EIGHT(d, i) \
  "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3]), "+r"(d[i + 4]), "+r"(d[i + 5]), "+r"(d[i + 6]), "+r"(d[i + 7])
#define TWENTY_FOUR "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23"

// It returns once the step before is done, and `finish` waits for the last.
__device__ __forceinline__ void count_step(Counts& count, const uint4 (&a)[P], int b) {
  // No swizzle; 128 bytes from one half of a step to the other, and 256 from one plane of a unit to the next.
  const unsigned operand = b + (8 << 16);
  constexpr int AT_ONCE = P == 2 ? 4 : 2;  // units
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int p = 0; p < P; p++)
#pragma unroll
    for (int unit = 0; unit < UNITS; unit += AT_ONCE) {
      int* d = count[p] + unit * P * 4;
#if PLANES == 2
      asm volatile("wgmma.mma_async.sync.aligned.m64n64k256.s32.b1.b1.and.popc {" TWENTY_FOUR
                   ",%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, 1;"
                   : EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16), EIGHT(d, 24)
#else
      asm volatile("wgmma.mma_async.sync.aligned.m64n48k256.s32.b1.b1.and.popc {" TWENTY_FOUR "}, {%24,%25,%26,%27}, %28, 1;"
                   : EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16)
#endif
                   : "r"(a[p].x), "r"(a[p].y), "r"(a[p].z), "r"(a[p].w), "l"(16ull << 32 | operand + unit * PER_UNIT));
    }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// It also keeps the compiler from moving any other use of the counts in among the steps.
__device__ __forceinline__ void finish(Counts& count) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int c = 0; c < P * UNITS * P * 4; c++) asm volatile("" : "+r"((&count[0][0])[c]));
}
#elif INSTRUCTION == 1
__device__ __forceinline__ void count_step(Counts& count, const uint4 (&a)[P], int b) {
  const unsigned* words = (const unsigned*)(panel + b) + threadIdx.x % 32;
#pragma unroll
  for (int c = 0; c < UNITS * P * P; c++) {
    const int p = c % P, plane = c / P;
    int* d = count[p] + 4 * plane;
    asm("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[p].x), "r"(a[p].y), "r"(a[p].z), "r"(a[p].w), "r"(words[64 * plane]), "r"(words[64 * plane + 32]));
  }
}
#else
__device__ __forceinline__ void count_step(Counts& count, const uint4 (&a)[P], int b) {
#pragma unroll 1
  for (int word = 0; word < 8; word++) {
    const unsigned* words = (const unsigned*)(panel + b) + word / 4 * 32 + threadIdx.x % 4 * 8 + word % 4;
#pragma unroll
    for (int p = 0; p < P; p++) {
      const unsigned upper = __shfl_sync(~0u, word < 4 ? a[p].x : a[p].z, word % 4, 4);
      const unsigned lower = __shfl_sync(~0u, word < 4 ? a[p].y : a[p].w, word % 4, 4);
#pragma unroll
      for (int c = 0; c < UNITS * P * 4; c++) count[p][c] += __popc((c & 2 ? lower : upper) & words[c / 4 * 64 + c % 2 * 4]);
    }
  }
}
#endif
#if INSTRUCTION < 2
__device__ __forceinline__ void finish(Counts&) {}
#endif

struct Strip {
  const uint4* bits;  // of the block's own markers
  int n_steps, room;  // steps in all, and in shared memory

  __device__ bool is_resident() const { return n_steps <= room; }

  __device__ void fill(int start, int stop) const {
    __syncthreads();
#pragma unroll 2
    for (unsigned at = threadIdx.x; at < (stop - start) * PER_STEP; at += 128) {
      const uint4* from = bits + ((at % PER_STEP / PER_UNIT * n_steps + start + at / PER_STEP) * PER_UNIT + at % PER_UNIT);
#if INSTRUCTION
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(panel + at)), "l"(from));
#else
      panel[at] = __ldg(from);
#endif
    }
#if INSTRUCTION
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
#if INSTRUCTION == 2
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
  }
};

// Add some steps to the counts. `visitors` is this lane's first word. Up to DEPTH - 1 steps more are read, which brings
// the next group's first to the cache.
__device__ __forceinline__ void count_steps(Counts& count, const uint4* visitors, const Strip& strip, int start, int stop) {
  do {
    const uint4* next = visitors + start * P * 32;
    uint4 ahead[DEPTH][P];
#pragma unroll
    for (int c = 0; c < (DEPTH - 1) * P; c++) ahead[c / P][c % P] = __ldg(next + 32 * c);
    int n = min(stop - start, strip.room), b = INSTRUCTION == 2 ? __cvta_generic_to_shared(panel) / 16 : 0;
    asm volatile("" : "+r"(b));  // where the step lies; it would otherwise be worked out for each
    if (strip.is_resident()) b += start * PER_STEP;
    else strip.fill(start, start + n);
    finish(count);
#pragma unroll 1
    for (;; next += DEPTH * P * 32) {
#pragma unroll
      for (int d = 0; d < DEPTH; d++, b += PER_STEP) {
        count_step(count, ahead[d], b);
        if (--n == 0) goto done;
#pragma unroll
        for (int p = 0; p < P; p++) ahead[(d + DEPTH - 1) % DEPTH][p] = __ldg(next + ((d + DEPTH - 1) * P + p) * 32);
      }
    }
  done:
    finish(count);
  } while ((start += strip.room) < stop);
}

