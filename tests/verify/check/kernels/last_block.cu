// scratch: x i32[256]
// scratch: y i32[64]
// launch: fill<<<4, 64>>>(x)
// launch: column_sums<<<4, 64>>>(x, y, i32[256], i32[1])
// launch: verify<<<1, 64>>>(y)
extern "C" __global__ void column_sums(const int* x, int* y, int* partial, int* tickets) {
  __shared__ int ticket;
  const int t = threadIdx.x;
  partial[thread_in_grid()] = 2 * x[thread_in_grid()];
  __threadfence();
  __syncthreads();
  if (t == 0) ticket = atomicAdd(tickets, 1);
  __syncthreads();
  if (ticket != 3) return;
  __threadfence();
  y[t] = partial[t] + partial[64 + t] + partial[128 + t] + partial[192 + t];
}

extern "C" __global__ void verify(const int* y) {
  int sum = 0;
  for (int block = 0; block < 4; ++block) sum += 2 * value(block * 64 + threadIdx.x);
  expect(y[threadIdx.x] == sum);
}
