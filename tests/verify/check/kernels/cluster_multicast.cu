// scratch: x i32[384]
// scratch: y i32[256]
// launch: fill<<<3, 128>>>(x)
// launch: column_sums<<<2, 128>>>(x, y)
// launch: verify<<<2, 128>>>(y)
extern "C" __global__ void __cluster_dims__(2) column_sums(const int* x, int* y) {
  __shared__ __align__(128) int row[128];
  __shared__ Mbarrier loaded;
  const int t = threadIdx.x, half = blockIdx.x * 64;
  if (t == 0) mbar_init(&loaded, 1);
  cluster_sync();  // safe if relaxed: mbar_init ends with the fence that releases it to the cluster
  int sum = 0;
  for (int i = 0; i < 3; ++i) {
    if (t == 0) mbar_expect(&loaded, sizeof row);
    if (t == 0) load_to_both(row + half, x + i * 128 + half, sizeof row / 2, &loaded);
    mbar_wait(&loaded, i);
    sum += row[t];
    cluster_sync();
  }
  y[thread_in_grid()] = sum;
}

extern "C" __global__ void verify(const int* y) {
  expect(y[thread_in_grid()] == value(threadIdx.x) + value(threadIdx.x + 128) + value(threadIdx.x + 256));
}
