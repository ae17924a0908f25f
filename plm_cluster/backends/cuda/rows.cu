// Moves packed rows, each of `chunks` pieces of 16 bytes, whatever their coding.

// out[i] = rows[positions[i]], a block per row.
extern "C" __global__ void gather(const uint4* rows, int chunks, const long long* positions, uint4* out) {
  for (int chunk = threadIdx.x; chunk < chunks; chunk += blockDim.x)
    out[(long long)blockIdx.x * chunks + chunk] = rows[positions[blockIdx.x] * chunks + chunk];
}
