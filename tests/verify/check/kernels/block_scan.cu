// scratch: x i32[128]
// launch: fill<<<1, 128>>>(x)
// launch: scan<<<1, 128>>>(x)
// launch: verify<<<1, 128>>>(x)
extern "C" __global__ void scan(int* x) {
  __shared__ int sums[128];
  const int t = threadIdx.x;
  sums[t] = x[t];
  __syncthreads();
  for (int step = 1; step < 128; step *= 2) {
    const int before = t >= step ? sums[t - step] : 0;
    __syncthreads();
    sums[t] += before;
    __syncthreads();
  }
  __syncthreads();  // safe if removed, narrowed: the loop ends with a barrier
  x[t] = t > 0 ? sums[t - 1] : 0;
}

extern "C" __global__ void verify(const int* x) {
  int sum = 0;
  for (int i = 0; i < threadIdx.x; ++i) sum += value(i);
  expect(x[threadIdx.x] == sum);
}
