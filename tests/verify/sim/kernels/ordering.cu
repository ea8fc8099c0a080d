// Correct kernels. `omit` removes or weakens one of their synchronisations at a time; 0 removes none.

extern "C" __global__ void block_sum(const float* x, float* y, int omit) {
  __shared__ float partial[128];
  int t = threadIdx.x;
  for (int round = 0; round < 2; ++round) {
    partial[t] = x[round * 128 + t];
    if (omit != 1) __syncthreads();
    if (t < 32) {
      partial[t] += partial[t + 32] + partial[t + 64] + partial[t + 96];
      for (int half = 16; half > 0; half /= 2) {
        if (omit != 2) __syncwarp();
        if (t < half) partial[t] += partial[t + half];
      }
      if (t == 0) y[round] = partial[0];
    }
    if (omit != 3) __syncthreads();
  }
}

extern "C" __global__ void named_barriers(const float* x, float* y, int omit) {
  __shared__ float slot[32];
  int lane = threadIdx.x % 32;
  float sum = 0;
  for (int i = 0; i < 4; ++i) {
    if (threadIdx.x < 32) {
      if (i > 0 && omit != 1) asm volatile("bar.sync 2, 64;" ::: "memory");
      if (omit == 2) asm volatile("bar.arrive 1, 64;" ::: "memory");
      slot[lane] = x[i * 32 + lane];
      if (omit != 2 && omit != 3) asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      sum += slot[lane];
      if (i < 3 && omit != 1) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
  if (threadIdx.x >= 32) y[lane] = sum;
}

extern "C" __global__ void last_block_sums(const float* x, float* y, int omit, unsigned* done) {
  __shared__ bool last;
  if (threadIdx.x == 1) y[1 + blockIdx.x] = x[blockIdx.x];
  if (omit != 1) __syncthreads();
  if (threadIdx.x == 0) {
    if (omit == 2) __threadfence_block();
    if (omit != 2 && omit != 3) __threadfence();
    last = atomicInc(done, gridDim.x) == gridDim.x - 1;
    if (omit != 4) __threadfence();
  }
  __syncthreads();
  if (!last || threadIdx.x != 40) return;
  float sum = 0;
  for (int block = 0; block < gridDim.x; ++block) sum += y[1 + block];
  y[0] = sum;
}

// The same, with the fences in other threads than the atomic.
extern "C" __global__ void last_block_sums_apart(const float* x, float* y, int omit, unsigned* done) {
  __shared__ bool last;
  if (threadIdx.x == 33) y[1 + blockIdx.x] = x[blockIdx.x];
  if (omit != 1) __threadfence();
  if (omit != 2) __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(done, gridDim.x) == gridDim.x - 1;
  __syncthreads();
  if (!last || threadIdx.x != 40) return;
  if (omit != 3) __threadfence();
  float sum = 0;
  for (int block = 0; block < gridDim.x; ++block) sum += y[1 + block];
  y[0] = sum;
}

// Each block waits for the next one, so all must be alive at once.
extern "C" __global__ void chain(const float* x, float* y, int omit, unsigned* ready) {
  int b = blockIdx.x;
  if (threadIdx.x != 0) return;
  for (unsigned seen = b + 1 == gridDim.x; !seen;) {
    if (omit == 1) {
      asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(ready + b + 1) : "memory");
    } else {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(ready + b + 1) : "memory");
    }
  }
  y[b] = x[b] + (b + 1 < gridDim.x ? y[b + 1] : 0);
  if (omit == 2) {
    asm volatile("st.release.cta.u32 [%0], 1;" ::"l"(ready + b) : "memory");
  } else if (omit != 3) {
    asm volatile("st.release.gpu.u32 [%0], 1;" ::"l"(ready + b) : "memory");
  }
}

__device__ void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
__device__ void relaxed_cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

extern "C" __global__ void __cluster_dims__(4) cluster_sum(const float* x, float* y, int omit) {
  __shared__ float mine[64];
  mine[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
  if (omit == 1) relaxed_cluster_sync();
  if (omit != 1 && omit != 2) cluster_sync();
  float sum = 0;
  for (int rank = 0; rank < 4; ++rank) sum += *(float*)__cluster_map_shared_rank(mine + threadIdx.x, rank);
  y[blockIdx.x * 64 + threadIdx.x] = sum;
  if (omit != 3) relaxed_cluster_sync();
}

extern "C" __global__ void copy_pipeline(const float* x, float* y, int omit) {
  __shared__ __align__(16) float stages[2][256];
  auto fetch = [&](int i) {
    unsigned to = __cvta_generic_to_shared(&stages[i % 2][threadIdx.x * 4]);
    if (i < 4)
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(x + i * 256 + threadIdx.x * 4)
                   : "memory");
    if (omit != 1) asm volatile("cp.async.commit_group;" ::: "memory");
  };
  float sum = 0;
  fetch(0);
  for (int i = 0; i < 4; ++i) {
    fetch(i + 1);
    if (omit == 2) asm volatile("cp.async.wait_group 2;" ::: "memory");
    if (omit != 2) asm volatile("cp.async.wait_group 1;" ::: "memory");
    if (omit != 3) __syncthreads();
    sum += stages[i % 2][255 - threadIdx.x];
    if (omit != 4) __syncthreads();
  }
  y[threadIdx.x] = sum;
}

// Each block sends its values into the other's shared memory.
extern "C" __global__ void __cluster_dims__(2) exchange(const float* x, float* y, int omit) {
  __shared__ float inbox[32];
  __shared__ unsigned long long arrived;
  unsigned barrier = __cvta_generic_to_shared(&arrived), slot = __cvta_generic_to_shared(inbox + threadIdx.x),
           far_barrier, far_slot;
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(omit == 1 ? 64 : 128)
                 : "memory");
    if (omit != 2) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  relaxed_cluster_sync();
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(far_barrier) : "r"(barrier), "r"(blockIdx.x ^ 1));
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(far_slot) : "r"(slot), "r"(blockIdx.x ^ 1));
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(far_slot),
               "f"(x[blockIdx.x * 32 + threadIdx.x]), "r"(far_barrier)
               : "memory");
  if (omit != 3)
    asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L; }" ::"r"(barrier)
                 : "memory");
  y[blockIdx.x * 32 + threadIdx.x] = inbox[threadIdx.x];
}

extern "C" __global__ void reverse_without_barrier(const float* x, float* y) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  y[threadIdx.x] = tile[63 - threadIdx.x];
}
