// Where the bit planes of a side lie, for counts.cu. A step is 256 slots, and so eight words.
//
// Visitors lie as the tensor cores' A fragments: [16 markers][step][plane][lane][4 words]. Own markers lie as the B
// operand does in shared memory: [8 markers][step][plane][half of the step][marker][4 words].

__device__ __forceinline__ size_t word_at(int marker, int step, int plane, int word, int n_steps, int n_planes, bool is_own) {
  const size_t fragment = ((size_t)(marker >> (is_own ? 3 : 4)) * n_steps + step) * n_planes + plane;
  if (is_own) return fragment * 64 + word / 4 * 32 + marker % 8 * 4 + word % 4;
  return fragment * 128 + (marker % 8 * 4 + word % 4) * 4 + marker / 8 % 2 + word / 4 * 2;
}

