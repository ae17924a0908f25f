// Between a model's columns and the store's samples. `backends/base.py` defines each kernel.

// A block for each position. A code has 2 or 16 `bits`, and its dosage is low + scale * code.
extern "C" __global__ void centred(const unsigned char* rows, int pitch, const i64* positions, int bits, double low,
                                   double scale, const int* samples, int n, double* out, double* means) {
  const i64 position = positions[blockIdx.x];
  const unsigned char* row = rows + max(position, 0ll) * pitch;
  const int missing = (1 << bits) - 1;
  auto code_of = [&](int k) -> int {
    if (position < 0) return missing;
    return code_in(row, bits, samples[k]);
  };
  double total = 0;  // both are whole numbers, and so exact
  double called = 0;
#pragma unroll 4
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    const int code = code_of(k);
    if (code != missing) {
      total += code;
      called += 1;
    }
  }
  total = block_sum(total);
  const double mean = total / fmax(block_sum(called), 1.0);
#pragma unroll 4
  for (int k = threadIdx.x; k < n; k += blockDim.x) {
    const int code = code_of(k);
    out[(i64)blockIdx.x * n + k] = code == missing ? 0 : (code - mean) * scale;
  }
  if (threadIdx.x == 0) means[blockIdx.x] = low + scale * mean;
}

// blockIdx.y is the column, and a thread has one of the store's samples.
extern "C" __global__ void add_copies(const double* columns, int n, const int* edges, int n_in_store, double* out) {
  const int sample = blockIdx.x * blockDim.x + threadIdx.x;
  if (sample >= n_in_store) return;
  double total = 0;
  for (int k = edges[sample]; k < edges[sample + 1]; k++) total += columns[(i64)blockIdx.y * n + k];
  out[(i64)blockIdx.y * n_in_store + sample] = total;
}
