// scratch: x i32[384]
// scratch: y i32[384]
// launch: fill<<<6, 64>>>(x)
// launch: ring<<<1, 128>>>(x, y)
// launch: verify<<<6, 64>>>(y)
extern "C" __global__ void ring(const int* x, int* y) {
  __shared__ int slots[2][64];
  __shared__ Mbarrier full[2], empty[2];
  const int t = threadIdx.x % 64;
  if (threadIdx.x < 2) mbar_init(&full[t], 64);
  if (threadIdx.x < 2) mbar_init(&empty[t], 64);
  __syncthreads();
  for (int i = 0; threadIdx.x < 64 && i < 6; ++i) {
    mbar_wait(&empty[i % 2], i / 2 + 1);
    slots[i % 2][t] = x[i * 64 + t];
    mbar_arrive(&full[i % 2]);
  }
  for (int i = 0; threadIdx.x >= 64 && i < 6; ++i) {
    mbar_wait(&full[i % 2], i / 2);
    y[i * 64 + t] = slots[i % 2][63 - t];
    mbar_arrive(&empty[i % 2]);
  }
}

extern "C" __global__ void verify(const int* y) { expect(y[thread_in_grid()] == value(thread_in_grid() ^ 63)); }
