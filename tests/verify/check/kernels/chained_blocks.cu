// scratch: x i32[256]
// launch: fill<<<4, 64>>>(x)
// launch: running_sums<<<4, 64>>>(x, i32[4])
// launch: verify<<<4, 64>>>(x)
extern "C" __global__ void running_sums(int* x, int* ready) {
  const int t = threadIdx.x, block = blockIdx.x;
  if (t == 0 && block > 0) acquire_flag(&ready[block - 1]);
  __syncthreads();
  if (block > 0) x[block * 64 + t] += x[(block - 1) * 64 + t];
  __syncthreads();
  if (t == 0) __threadfence();  // safe if removed, narrowed: the store that follows is a release
  if (t == 0) release_flag(&ready[block]);  // safe if relaxed: the fence before it makes it a release
}

extern "C" __global__ void verify(const int* x) {
  int sum = 0;
  for (int block = 0; block <= blockIdx.x; ++block) sum += value(block * 64 + threadIdx.x);
  expect(x[thread_in_grid()] == sum);
}
