// scratch: x i32[3072]
// scratch: y i32[128]
// launch: fill<<<6, 512>>>(x)
// launch: column_sums<<<1, 128>>>(x, y)
// launch: verify<<<1, 128>>>(y)
extern "C" __global__ void column_sums(const int* x, int* y) {
  __shared__ __align__(16) int stages[3][512];
  const int t = threadIdx.x;
  for (int step = 0; step < 2; ++step) {
    copy16(&stages[step][4 * t], x + step * 512 + 4 * t);
    commit_copies();
  }
  int sum = 0;
  for (int step = 0; step < 6; ++step) {
    wait_copies<1>();
    __syncthreads();
    if (step < 4) copy16(&stages[(step + 2) % 3][4 * t], x + (step + 2) * 512 + 4 * t);
    commit_copies();
    for (int row = 0; row < 4; ++row) sum += stages[step % 3][row * 128 + t];
  }
  wait_copies<0>();  // safe if removed, lagging: the last two groups are empty
  y[t] = sum;
}

extern "C" __global__ void verify(const int* y) {
  int sum = 0;
  for (int row = 0; row < 24; ++row) sum += value(row * 128 + threadIdx.x);
  expect(y[threadIdx.x] == sum);
}
