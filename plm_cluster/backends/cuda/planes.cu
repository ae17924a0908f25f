// What sums.cu and short_sums.cu share: loading packed rows, and splitting dosages into planes of bytes.
//
// Macro: PORTABLE 1 keeps to the loads that GPUs before sm_80 have.

// Each byte of the genotypes is read once, so it should not push the weights out of L1.
__device__ __forceinline__ uint4 stream(const uint4* address) {
#if __CUDA_ARCH__ >= 800 && !PORTABLE
  uint4 chunk;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "l"(address));
  return chunk;
#else
  return __ldcs(address);
#endif
}

// The low bytes of the four dosages in two words, and their high bytes.
__device__ __forceinline__ unsigned low_bytes(unsigned left, unsigned right) {
  return __byte_perm(left, right, 0x6420);
}

__device__ __forceinline__ unsigned high_bytes(unsigned left, unsigned right) {
  return __byte_perm(left, right, 0x7531);
}

// 128 in each byte that has all its bits set, and 0 in the others. Only a missing dosage has such a high byte.
__device__ __forceinline__ unsigned flag_full_bytes(unsigned bytes) {
  return ((bytes & 0x7f7f7f7fu) + 0x01010101u) & bytes & 0x80808080u;
}
