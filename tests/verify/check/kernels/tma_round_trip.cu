// scratch: x i32[16, 32]
// scratch: y i32[16, 32]
// launch: fill<<<4, 128>>>(x)
// launch: reverse_tiles<<<1, 128>>>(tensor_map(x, box(32, 4)), tensor_map(y, box(32, 4)))
// launch: verify<<<4, 128>>>(y)
extern "C" __global__ void reverse_tiles(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap y) {
  __shared__ __align__(128) int arriving[128], leaving[2][128];
  __shared__ Mbarrier loaded;
  const int t = threadIdx.x;
  if (t == 0) mbar_init(&loaded, 1);
  __syncthreads();
  for (int i = 0; i < 4; ++i) {
    if (t == 0) mbar_expect(&loaded, sizeof arriving);
    if (t == 0) tma_load(arriving, x, 0, 4 * i, &loaded);
    mbar_wait(&loaded, i);
    const int element = arriving[127 - t];
    if (t == 0) wait_stores_read<1>();
    __syncthreads();
    leaving[i % 2][t] = element;
    fence_proxy();
    __syncthreads();
    if (t == 0) tma_store(y, 0, 4 * i, leaving[i % 2]);
    if (t == 0) commit_stores();
  }
  if (t == 0) wait_stores_read<0>();
}

extern "C" __global__ void verify(const int* y) { expect(y[thread_in_grid()] == value(thread_in_grid() ^ 127)); }
