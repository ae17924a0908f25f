// A thread finds the first maximum of one window of the markers' rivalries. `backends/base.py` defines the windows.

extern "C" __global__ void window_best(const float* rivalry, int n_markers, int depth, int lanes, int n_windows,
                                       i64* out) {
  const int window = blockIdx.x * blockDim.x + threadIdx.x;
  if (window >= n_windows) return;
  const i64 first = (i64)(window / lanes) * lanes * depth + window % lanes;
  const int n = min((n_markers - first + lanes - 1) / lanes, (i64)depth);
  float largest = -1;
  int best = 0;
#pragma unroll 16
  for (int k = 0; k < n; k++) {
    const float value = rivalry[first + (i64)k * lanes];
    if (value > largest) {
      largest = value;
      best = k;
    }
  }
  out[window] = first + (i64)best * lanes;
}
