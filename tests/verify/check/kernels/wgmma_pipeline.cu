// scratch: x bf16[64, 64]
// scratch: c f32[64, 8]
// launch: fill_matrix<<<64, 64>>>(x)
// launch: product<<<1, 160>>>(tensor_map(x, box(16, 64), swizzle(32)), c)
// launch: verify_product<<<64, 8>>>(c)
extern "C" __global__ void product(const __grid_constant__ TensorMap x, float* c) {
  __shared__ __align__(1024) short tiles[2][64 * 16];
  __shared__ Mbarrier full[2], empty[2];
  const int t = threadIdx.x;
  if (t < 2) mbar_init(&full[t], 1);
  if (t < 2) mbar_init(&empty[t], 128);
  __syncthreads();
  for (int step = 0; t == 128 && step < 4; ++step) {
    mbar_wait(&empty[step % 2], step / 2 + 1);
    mbar_expect(&full[step % 2], sizeof tiles[0]);
    tma_load(tiles[step % 2], x, step * 16, 0, &full[step % 2]);
  }
  if (t >= 128) return;
  float d[4] = {};
  wgmma_fence();
  for (int step = 0; step < 4; ++step) {
    mbar_wait(&full[step % 2], step / 2);
    multiply_64x8x16(d, tiles[step % 2], tiles[step % 2]);
    wgmma_commit();
    wgmma_wait<1>();
    if (step > 0) mbar_arrive(&empty[(step - 1) % 2]);
  }
  wgmma_wait<0>();
  store_product(c, d);
}
