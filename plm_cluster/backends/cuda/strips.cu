// Bring both sides' bits to counts.cu, step after step. strips.py sets aside the shared memory: the panel, which has
// `room` for so many steps of the own markers; then a ring for the visitors; and then a spare word for each thread.

// Begin a copy to shared memory. From sm_80 on, the thread goes on meanwhile, until it calls `wait_for_copies`.
__device__ __forceinline__ void begin_copy(uint4* to, const uint4* from) {
#if INSTRUCTION != POPC
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *to = __ldg(from);
#endif
}

__device__ __forceinline__ void wait_for_copies() {
#if INSTRUCTION != POPC
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

#if PLANES
// A block's own markers. If all their steps fit in the panel, they stay there for all of the block's strips.
struct OwnMarkers {
  const uint4* bits;
  int n_steps;
  int room;

  __device__ bool are_resident() const { return n_steps <= room; }

  // Bring the steps `start..stop` into the panel, where they lie as [step][unit].
  __device__ void fill(int start, int stop) const {
    __syncthreads();
#pragma unroll 2
    for (unsigned place = threadIdx.x; place < (stop - start) * PER_STEP; place += THREADS) {
      const unsigned unit = place % PER_STEP / PER_UNIT;
      const uint4* from = bits + ((unit * n_steps + start + place / PER_STEP) * PER_UNIT + place % PER_UNIT);
      begin_copy(panel + place, from);
    }
    wait_for_copies();
#if INSTRUCTION == WGMMA
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
  }
};

// A warp's visitors, on their way from the L2 cache through the ring. Each thread fetches just the words that it will
// use, so no barrier is needed. Plain loads would not do: a warp can only wait for all of those together, and so for
// the latest too.
struct Visitors {
  // The steps in the ring. Before sm_80 there is no ring.
  static constexpr int DEPTH = INSTRUCTION == WGMMA ? 8 : INSTRUCTION == MMA ? 4 : 0;
  static constexpr int PLANE_BYTES = THREADS * sizeof(uint4);
  static constexpr unsigned STEP_BYTES = P * PLANE_BYTES;

  unsigned ring;      // the address of this thread's first word
  const uint4* bits;  // this lane's first word
  int next;           // the step to fetch next
  int pause;          // the first of the steps that are passed over
  int resume;         // the step after those
  int stop;
  unsigned slot;  // in the ring, of the step to count next

  __device__ Visitors(int room) : ring(shared_address(panel + room * PER_STEP + threadIdx.x)) {
    asm volatile("" : "+r"(ring));  // or it would be worked out again for each step
  }

  // The address of this thread's spare word. A thread has 16 bytes in each row of the ring, and 4 after it.
  __device__ unsigned spare() const { return ring + DEPTH * STEP_BYTES - 12 * threadIdx.x; }

  // Other work can be done between this and `add_to`, while the first steps are on their way.
  __device__ __forceinline__ void begin(const uint4* first_word, int start, int first_skipped, int after_skipped,
                                        int end) {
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
  __device__ __forceinline__ void fetch(unsigned to_slot) {
#if INSTRUCTION != POPC
    if (next == pause) next = resume;
    const uint4* from = bits + next * (P * WARP);
#pragma unroll
    for (int plane = 0; plane < P; plane++) {
      asm volatile("{.reg .pred is_past; setp.ge.s32 is_past, %2, %3; "
                   "cp.async.cg.shared.global [%0], [%1], 16, is_past;}"
                   :
                   : "r"(in_ring(to_slot, plane)), "l"(from + plane * WARP), "r"(next), "r"(stop)
                   : "memory");
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    next++;
#endif
  }

  __device__ __forceinline__ unsigned in_ring(unsigned its_slot, int plane) const {
    return ring + its_slot * STEP_BYTES + plane * PLANE_BYTES;
  }

  // Put a later step in the place of the one that was taken last.
  __device__ __forceinline__ void move_on() {
#if INSTRUCTION != POPC
    fetch(slot);
    slot = (slot + 1) % DEPTH;
#endif
  }

  // The step after the last may be taken too, and is not used.
  __device__ __forceinline__ void take(int step, uint4 (&words)[P]) const {
#if INSTRUCTION != POPC
    asm volatile("cp.async.wait_group %0;" ::"n"(DEPTH - 1) : "memory");
#pragma unroll
    for (int plane = 0; plane < P; plane++) {
      asm volatile("ld.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(words[plane].x), "=r"(words[plane].y), "=r"(words[plane].z), "=r"(words[plane].w)
                   : "r"(in_ring(slot, plane))
                   : "memory");
    }
#else
#pragma unroll
    for (int plane = 0; plane < P; plane++) words[plane] = __ldg(bits + (step * P + plane) * WARP);
#endif
  }

  // Count the steps `start..end`, which must be the next of those that were begun. `counted` is given the number of the
  // next step, after each. It must call `finish` before it reads the counts.
  template <class Counted>
  __device__ __forceinline__ void add_to(Counts& counts, const OwnMarkers& own, int start, int end, Counted counted) {
    for (int step = start; step < end;) {
      const int end_of_panel = min(end, step + own.room);
      const int first_in_panel = own.are_resident() ? 0 : step;
      if (!own.are_resident()) own.fill(step, end_of_panel);
      // Three sets of registers take turns: for the step before, which wgmma may still read, for this step, and for the
      // next. The inner loop is unrolled so that their indices are constants, and the panel may end at any turn.
      uint4 words[3][P];
      take(step, words[0]);
      finish(counts);
#pragma unroll 1
      for (;;) {
#pragma unroll
        for (int turn = 0; turn < 3; turn++) {
          move_on();
          take(step + 1, words[(turn + 1) % 3]);
          count_step(counts, words[turn], (step - first_in_panel) * PER_STEP);
          step++;
          counted(step);
          if (step == end_of_panel) goto done;
        }
      }
    done:
      finish(counts);
    }
  }
};
#endif
