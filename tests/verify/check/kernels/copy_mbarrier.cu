// scratch: x i32[768]
// scratch: y i32[192]
// launch: fill<<<3, 256>>>(x)
// launch: pick<<<1, 64>>>(x, y)
// launch: verify<<<3, 64>>>(y)
extern "C" __global__ void pick(const int* x, int* y) {
  __shared__ __align__(16) int tile[256];
  __shared__ Mbarrier loaded;
  const int t = threadIdx.x;
  if (t == 0) mbar_init(&loaded, 64);
  __syncthreads();
  for (int i = 0; i < 3; ++i) {
    copy16(&tile[4 * t], x + i * 256 + 4 * t);
    copies_arrive(&loaded);
    mbar_wait(&loaded, i);
    y[i * 64 + t] = tile[255 - 4 * t];
    __syncthreads();
  }
}

extern "C" __global__ void verify(const int* y) { expect(y[thread_in_grid()] == value(4 * thread_in_grid() ^ 255)); }
