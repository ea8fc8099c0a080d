// scratch: x bf16[128, 64]
// scratch: c f32[128, 8]
// launch: fill_matrix<<<128, 64>>>(x)
// launch: product<<<1, 256>>>(x, c)
// launch: verify_product<<<128, 8>>>(c)
extern "C" __global__ void product(const short* x, float* c) {
  __shared__ __align__(1024) short tile[128 * 16];
  float d[4] = {};
  for (int step = 0; step < 4; ++step) {
    for (int i = threadIdx.x; i < 128 * 16; i += 256) tile[i ^ (i >> 6 & 1) << 3] = x[i / 16 * 64 + step * 16 + i % 16];
    fence_proxy();
    __syncthreads();
    wgmma_fence();
    multiply_64x8x16(d, tile + threadIdx.x / 128 * 64 * 16, tile);
    wgmma_commit();
    wgmma_wait<0>();
    __syncthreads();
  }
  store_product(c, d);
}
