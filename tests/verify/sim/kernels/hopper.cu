// A warp-specialised product on TMA and wgmma: c[M, N] = a[M, K] times b[N, K] transposed, in bf16 with f32 results.
// The two blocks of a cluster share each tile of b by multicast. `omit` removes or weakens one synchronisation.

struct __align__(64) TensorMap {
  char bytes[128];
};

constexpr int kTile = 64, kStages = 2, kTileBytes = kTile * kTile * 2;

__device__ void wait(unsigned barrier, int parity) {
  asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra L; }" ::"r"(barrier),
               "r"(parity)
               : "memory");
}

__device__ void arrive_in(unsigned barrier, int rank) {
  asm volatile(
      "{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [far]; }" ::"r"(
          barrier),
      "r"(rank)
      : "memory");
}

__device__ void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

__device__ unsigned long long descriptor(unsigned address) {
  return 1ull << 62 | 64ull << 32 | 1 << 16 | (address & 0x3ffff) >> 4;
}

#define EIGHT(i)                                                                                              \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), \
      "+f"(d[i + 7])

__device__ void multiply(float (&d)[32], unsigned a, unsigned b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, "
      "%13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, 0, 0;"
      : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24)
      : "l"(descriptor(a)), "l"(descriptor(b)));
}

extern "C" __global__ void __cluster_dims__(2) __launch_bounds__(256, 2)
    product(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
            const __grid_constant__ TensorMap c, int steps, int omit) {
  extern __shared__ __align__(1024) char memory[];
  __shared__ unsigned long long barriers[2 * kStages];
  unsigned tiles = __cvta_generic_to_shared(memory), full = __cvta_generic_to_shared(barriers),
           empty = full + 8 * kStages;
  int rank = blockIdx.x % 2, m = blockIdx.x * kTile, n = blockIdx.y * kTile;
  if (threadIdx.x < 2 * kStages) {
    int arrivals = threadIdx.x < kStages || omit == 1 ? 1 : 2;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(full + 8 * threadIdx.x), "r"(arrivals) : "memory");
  }
  omit == 2 ? __syncthreads() : cluster_sync();

  if (threadIdx.x < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    for (int step = 0; threadIdx.x == 0 && step < steps; ++step) {
      unsigned stage = step % kStages, tile = tiles + stage * 2 * kTileBytes, barrier = full + 8 * stage;
      if (omit != 3) wait(empty + 8 * stage, (step / kStages + 1) % 2);
      int bytes = omit == 4 ? kTileBytes : omit == 5 ? 3 * kTileBytes : 2 * kTileBytes;
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::
              "r"(tile),
          "l"(&a), "r"(step * kTile), "r"(m), "r"(barrier)
          : "memory");
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, "
          "{%2, %3}], [%4], %5;" ::"r"(tile + kTileBytes + rank * kTileBytes / 2),
          "l"(&b), "r"(step * kTile), "r"(n + rank * kTile / 2), "r"(barrier), "h"((short)3)
          : "memory");
    }
    // The other block's last arrivals must find this one alive.
    for (int step = steps; threadIdx.x == 0 && omit != 6 && step < steps + kStages - 1; ++step)
      wait(empty + 8 * (step % kStages), (step / kStages + 1) % 2);
    return;
  }

  if (omit == 13) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  if (omit != 13) asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
  int t = threadIdx.x - 128;
  float d[32] = {};
  for (int step = 0; step < steps; ++step) {
    unsigned stage = step % kStages, tile = tiles + stage * 2 * kTileBytes;
    if (omit != 7) wait(full + 8 * stage, step / kStages % 2);
    if (omit != 8) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    for (int k = 0; k < 4; ++k) multiply(d, tile + 32 * k, tile + kTileBytes + 32 * k);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    if (omit != 9) asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (step > 0 && t < 2) arrive_in(empty + 8 * ((step - 1) % kStages), t);
  }
  if (omit != 10) asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  asm volatile("" : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24)::"memory");

  float* staged = (float*)(memory + kStages * 2 * kTileBytes);
  for (int i = 0; i < 32; ++i)
    staged[(t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8) * kTile + i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];
  if (omit != 11) asm volatile("fence.proxy.async;" ::: "memory");
  if (omit != 12) asm volatile("bar.sync 1, 128;" ::: "memory");
  if (t != 0) return;
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&c), "r"(n), "r"(m),
               "r"(tiles + kStages * 2 * kTileBytes)
               : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  if (omit != 14) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Copies `bytes` of one box as they lie in shared memory, and adds the box to the tensor `sums`.
extern "C" __global__ void copy_box(const __grid_constant__ TensorMap map, const __grid_constant__ TensorMap sums,
                                    int x, int y, int bytes, char* raw) {
  extern __shared__ __align__(1024) char memory[];
  __shared__ unsigned long long loaded;
  unsigned tile = __cvta_generic_to_shared(memory), barrier = __cvta_generic_to_shared(&loaded);
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          tile),
      "l"(&map), "r"(x), "r"(y), "r"(barrier)
      : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
  wait(barrier, 0);
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(raw), "r"(tile), "r"(bytes)
               : "memory");
  asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {0, 0}], [%1];" ::"l"(&sums),
               "r"(tile)
               : "memory");
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}
