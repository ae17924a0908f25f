// Count the samples that two markers' bit planes share, for 64 visitors and WIDTH own markers. bit_layout.cu says
// where the bits lie.
//
// A block is four warps, each with 16 visitors, whose bits stream through its registers. The own markers' bits lie in shared
// memory, where they stay for all of the block's tiles if they fit.
// Macros: PLANES (2 or 3, or 0 for a screen with no counts); NARROW 1 halves the width, to leave registers for more than
// one set of counts; INSTRUCTION is the Instruction of builds.py: plain popc, mma.sync (sm_80) or wgmma (sm_90a). All three
// leave the counts in the same places.

constexpr int P = PLANES ? PLANES : 1;
constexpr int WIDTH = (P == 3 ? 32 : 64) >> NARROW;

extern __shared__ __align__(128) uint4 panel[];

__device__ __forceinline__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Begin a copy to shared memory. From sm_80 on, the thread goes on meanwhile, until it calls `wait_for_copies`.
__device__ __forceinline__ void begin_copy(uint4* to, const uint4* from) {
#if INSTRUCTION
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *to = __ldg(from);
#endif
}

__device__ __forceinline__ void wait_for_copies() {
#if INSTRUCTION
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

#if PLANES
constexpr int UNITS = WIDTH / 8;                               // a unit is eight own markers
constexpr int PER_UNIT = 16 * P, PER_STEP = UNITS * PER_UNIT;  // uint4s

// A thread has two rows, 8 apart, and two columns of each unit: [visitor's plane][unit][own plane][row][column].
typedef int Counts[P][UNITS * P * 4];

#if INSTRUCTION == 2
#define EIGHT(d, i) \
  "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3]), "+r"(d[i + 4]), "+r"(d[i + 5]), "+r"(d[i + 6]), "+r"(d[i + 7])
#define TWENTY_FOUR "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23"

// It returns once the step before is done, and `finish` waits for the last.
__device__ __forceinline__ void count_step(Counts& count, const uint4 (&a)[P], int b) {
  // No swizzle; 128 bytes from one half of a step to the other, and 256 from one plane of a unit to the next.
  const unsigned operand = shared_address(panel) / 16 + b + (8 << 16);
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
      const unsigned upper = __shfl_sync(ALL_LANES, word < 4 ? a[p].x : a[p].z, word % 4, 4);
      const unsigned lower = __shfl_sync(ALL_LANES, word < 4 ? a[p].y : a[p].w, word % 4, 4);
#pragma unroll
      for (int c = 0; c < UNITS * P * 4; c++) count[p][c] += __popc((c & 2 ? lower : upper) & words[c / 4 * 64 + c % 2 * 4]);
    }
  }
}
#endif
#if INSTRUCTION < 2
__device__ __forceinline__ void finish(Counts&) {}
#endif

// A block's own markers, whose bits `fill` brings into the panel in shared memory.
struct Strip {
  const uint4* bits;  // of the block's own markers
  int n_steps, room;  // steps in all, and in shared memory

  __device__ bool is_resident() const { return n_steps <= room; }

  __device__ void fill(int start, int stop) const {
    __syncthreads();
#pragma unroll 2
    for (unsigned at = threadIdx.x; at < (stop - start) * PER_STEP; at += 128) {
      const uint4* from = bits + ((at % PER_STEP / PER_UNIT * n_steps + start + at / PER_STEP) * PER_UNIT + at % PER_UNIT);
      begin_copy(panel + at, from);
    }
    wait_for_copies();
#if INSTRUCTION == 2
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
  }
};

// A warp's visitors, on their way from the L2 cache through a ring in shared memory, which follows the panel. Each thread
// fetches just the words that it will use, so no barrier is needed. Plain loads would not do: a warp can only wait for all
// of those together, and so for the latest too.
struct Visitors {
  static constexpr int DEPTH = INSTRUCTION == 2 ? 8 : INSTRUCTION == 1 ? 4 : 0;  // steps; before sm_80 there is no ring
  static constexpr unsigned STEP_BYTES = P * 128 * 16;

  unsigned ring;                  // the address of this thread's first word
  const uint4* bits;              // this lane's first word
  int next, pause, resume, stop;  // the step to fetch next. Those from `pause` up to `resume` are passed over.
  unsigned slot;                  // of the step to count next

  __device__ Visitors(int room) : ring(shared_address(panel + room * PER_STEP + threadIdx.x)) {
    asm volatile("" : "+r"(ring));  // or it would be worked out again for each step
  }

  // The address of a word of this thread's after the ring, which is free for other use.
  __device__ unsigned spare() const { return ring + DEPTH * STEP_BYTES - 12 * threadIdx.x; }

  // Other work can be done between this and `add_to`, while the first steps are on their way.
  __device__ __forceinline__ void begin(const uint4* first_word, int start, int first_skipped, int after_skipped, int end) {
    wait_for_copies();
    bits = first_word;
    asm volatile("" : "+l"(bits));
    next = start;
    pause = first_skipped;
    resume = after_skipped;
    stop = end;
    slot = 0;
#pragma unroll
    for (int ahead = 0; ahead != DEPTH; ahead++) fetch(ahead);
  }

  // After the last step this fetches zeros, which spares a branch.
  __device__ __forceinline__ void fetch(unsigned to) {
#if INSTRUCTION
    if (next == pause) next = resume;
    const uint4* from = bits + next * (P * 32);
#pragma unroll
    for (int p = 0; p < P; p++)
      asm volatile("{.reg .pred is_past; setp.ge.s32 is_past, %2, %3; cp.async.cg.shared.global [%0], [%1], 16, is_past;}"
                   ::"r"(ring + to * STEP_BYTES + p * 128 * 16), "l"(from + p * 32), "r"(next), "r"(stop) : "memory");
    asm volatile("cp.async.commit_group;" ::: "memory");
    next++;
#endif
  }

  // Put a later step in the place of the one that was taken last.
  __device__ __forceinline__ void move_on() {
#if INSTRUCTION
    fetch(slot);
    slot = (slot + 1) % DEPTH;
#endif
  }

  // The step after the last may be taken too, and is not used.
  __device__ __forceinline__ void take(int step, uint4 (&words)[P]) const {
#if INSTRUCTION
    asm volatile("cp.async.wait_group %0;" ::"n"(DEPTH - 1) : "memory");
#pragma unroll
    for (int p = 0; p < P; p++)
      asm volatile("ld.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(words[p].x), "=r"(words[p].y), "=r"(words[p].z), "=r"(words[p].w)
                   : "r"(ring + slot * STEP_BYTES + p * 128 * 16) : "memory");
#else
#pragma unroll
    for (int p = 0; p < P; p++) words[p] = __ldg(bits + (step * P + p) * 32);
#endif
  }

  // Count the steps `start..end`, which must be the next of those that were begun. `counted` is given the number of the
  // next step, after each. It must call `finish` before it reads the counts.
  template <class Counted>
  __device__ __forceinline__ void add_to(Counts& count, const Strip& strip, int start, int end, Counted counted) {
    for (int step = start; step < end;) {
      const int end_of_panel = min(end, step + strip.room), first_in_panel = strip.is_resident() ? 0 : step;
      if (!strip.is_resident()) strip.fill(step, end_of_panel);
      uint4 words[3][P];  // of the step before, which may still be read, of this step, and of the next
      take(step, words[0]);
      finish(count);
#pragma unroll 1
      for (;;) {
#pragma unroll
        for (int turn = 0; turn < 3; turn++) {
          move_on();
          take(step + 1, words[(turn + 1) % 3]);
          count_step(count, words[turn], (step - first_in_panel) * PER_STEP);
          counted(++step);
          if (step == end_of_panel) goto done;
        }
      }
    done:
      finish(count);
    }
  }
};

// There is nothing to wait for, but `finish` makes the compiler clear the counts in place, two at a time.
__device__ __forceinline__ void clear(Counts& count) {
#pragma unroll
  for (int c = 0; c < P * UNITS * P * 4; c++) (&count[0][0])[c] = 0;
  finish(count);
}
#endif

