// y[i] = 2.5 * x[(i + 32) % 64] + 3, by way of everything that a launcher must support: a tensor map, a cluster, more
// than 48 KB of shared memory, a zeroed scratch buffer that is not the first, numbers, and a dependent launch.
struct alignas(64) Map {
  char bytes[128];
};

extern "C" __global__ void __cluster_dims__(2, 1, 1) swap_halves(const __grid_constant__ Map x, float* ones, float* sums) {
  extern __shared__ __align__(128) float room[];
  __shared__ __align__(8) long long barrier;
  const unsigned to = __cvta_generic_to_shared(room + 20000), full = __cvta_generic_to_shared(&barrier);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(full) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;" ::"r"(full) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(to), "l"(&x), "r"(0), "r"(4 * blockIdx.x), "r"(full) : "memory");
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }" ::"r"(full) : "memory");
  }
  __syncwarp();
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
  unsigned peer;
  float value;
  asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(peer) : "r"(to + 4 * threadIdx.x), "r"(1 - blockIdx.x));
  asm volatile("ld.shared::cluster.f32 %0, [%1];" : "=f"(value) : "r"(peer) : "memory");
  sums[32 * blockIdx.x + threadIdx.x] += value;
  ones[32 * blockIdx.x + threadIdx.x] = 1;
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

extern "C" __global__ void finish(const float* ones, const float* sums, float* y, float scale, int shift) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  y[threadIdx.x] = scale * sums[threadIdx.x] + shift * ones[threadIdx.x];
}
