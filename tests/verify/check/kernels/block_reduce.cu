// scratch: x i32[512]
// scratch: y i32[512]
// launch: fill<<<2, 256>>>(x)
// launch: row_sums<<<1, 256>>>(x, y)
// launch: verify<<<2, 256>>>(y)
extern "C" __global__ void row_sums(const int* x, int* y) {
  __shared__ int partial[256];
  const int t = threadIdx.x;
  for (int row = 0; row < 2; ++row) {
    partial[t] = x[row * 256 + t];
    __syncthreads();
    for (int half = 128; half >= 32; half /= 2) {
      if (t < half) partial[t] += partial[t + half];
      __syncthreads();
    }
    for (int half = 16; t < 32 && half > 0; half /= 2) {
      if (t < half) partial[t] += partial[t + half];
      __syncwarp();
    }
    __syncthreads();
    y[row * 256 + t] = partial[0];
    __syncthreads();
  }
}

extern "C" __global__ void verify(const int* y) {
  int sum = 0;
  for (int i = 0; i < 256; ++i) sum += value(blockIdx.x * 256 + i);
  expect(y[thread_in_grid()] == sum);
}
