// scratch: x i32[4096]
// scratch: y i32[4096]
// launch: fill<<<4, 1024>>>(x)
// launch: transpose<<<1, 64>>>(x, y)
// launch: verify<<<4, 1024>>>(y)
extern "C" __global__ void transpose(const int* x, int* y) {
  __shared__ int tiles[2][32][33];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  for (int round = 0; round < 2; ++round) {
    const int start = (2 * round + warp) * 1024;
    for (int row = 0; row < 32; ++row) tiles[warp][row][lane] = x[start + row * 32 + lane];
    __syncthreads();  // safe if narrowed: each warp has a tile of its own
    for (int row = 0; row < 32; ++row) y[start + row * 32 + lane] = tiles[warp][lane][row];
    __syncwarp();
  }
}

extern "C" __global__ void verify(const int* y) {
  expect(y[thread_in_grid()] == value(blockIdx.x * 1024 + threadIdx.x % 32 * 32 + threadIdx.x / 32));
}
