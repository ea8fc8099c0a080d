// scratch: x i32[192]
// scratch: y i32[192]
// launch: fill<<<6, 32>>>(x)
// launch: hand_over<<<1, 96>>>(x, y, i32[1])
// launch: verify<<<6, 32>>>(y)
extern "C" __global__ void hand_over(const int* x, int* y, int* finished) {
  constexpr int kFull = 1, kEmpty = 3;
  __shared__ int slots[2][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (warp == 2) return watch(finished, 64);
  for (int i = 0; warp == 0 && i < 6; ++i) {
    if (i >= 2) bar_sync(kEmpty + i % 2);
    slots[i % 2][lane] = x[i * 32 + lane];
    bar_arrive(kFull + i % 2);
  }
  for (int i = 0; warp == 1 && i < 6; ++i) {
    bar_sync(kFull + i % 2);
    y[i * 32 + lane] = slots[i % 2][31 - lane];
    if (i < 4) bar_arrive(kEmpty + i % 2);
  }
  atomicAdd(finished, 1);
}

extern "C" __global__ void verify(const int* y) { expect(y[thread_in_grid()] == value(thread_in_grid() ^ 31)); }
