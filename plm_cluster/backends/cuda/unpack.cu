// Packed rows as float64, for cuBLAS: out[marker][k] = (the code of samples[k] - centres[marker]) * scales[marker], and
// 0 for a missing call. blockIdx.x is the marker, and a code has 2 or 16 `bits`.

extern "C" __global__ void unpack(const unsigned char* rows, int pitch, int bits, const int* samples, int n_samples,
                                  const double* centres, const double* scales, double* out) {
  const unsigned char* row = rows + (i64)blockIdx.x * pitch;
  const double centre = centres[blockIdx.x];
  const double scale = scales[blockIdx.x];
  for (int k = threadIdx.x; k < n_samples; k += blockDim.x) {
    const int code = code_in(row, bits, samples[k]);
    out[(i64)blockIdx.x * n_samples + k] = code == (1 << bits) - 1 ? 0 : (code - centre) * scale;
  }
}
