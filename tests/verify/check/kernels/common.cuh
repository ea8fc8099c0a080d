// Goes before each kernel of the mutation test. A template's argument is what a mutation adds to the true value.

struct __align__(64) TensorMap {
  char bytes[128];
};
using Mbarrier = unsigned long long;

template <int = 0, class... Arguments>
__device__ void skip(Arguments...) {}
__device__ unsigned in_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Every file's first launch makes its input, and its last checks the result.
__device__ int value(int i) { return (i + 1) * 2654435761u >> 14; }
__device__ int small(int i) { return value(i) % 9 - 4; }
__device__ short bf16(int whole) { return __float_as_int(whole) >> 16; }
__device__ int thread_in_grid() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ void expect(bool right) {
  if (!right) __trap();
}
extern "C" __global__ void fill(int* x) { x[thread_in_grid()] = value(thread_in_grid()); }

// On a GPU, a wait that lasts a second traps.
template <class Done>
__device__ void spin_until(Done done) {
#ifdef ON_GPU
  const auto now = [] {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (const long long start = now(); !done();)
    if (now() - start > 1000000000 && !done()) __trap();
#else
  while (!done()) {
  }
#endif
}

// Named barriers can't time out, so a spare warp watches the others.
__device__ void watch(int* finished, int count) {
#ifdef ON_GPU
  spin_until([=] { return atomicAdd(finished, 0) == count; });
#endif
}
__device__ void bar_sync(int id) { asm volatile("bar.sync %0, 64;" ::"r"(id) : "memory"); }
__device__ void bar_arrive(int id) { asm volatile("bar.arrive %0, 64;" ::"r"(id) : "memory"); }

__device__ void copy16(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(in_shared(to)), "l"(from) : "memory");
}
__device__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending>
__device__ void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}
__device__ void copies_arrive(Mbarrier* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(in_shared(barrier)) : "memory");
}

template <int kMore = 0>
__device__ void mbar_init(Mbarrier* barrier, int count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(in_shared(barrier)),
               "r"(count + kMore)
               : "memory");
}
template <int kMore = 0>
__device__ void mbar_expect(Mbarrier* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(in_shared(barrier)), "r"(bytes + kMore)
               : "memory");
}
#define MBARRIER(arrive, wait, arrive_order, wait_order)                                                           \
  __device__ void arrive(Mbarrier* barrier) {                                                                      \
    asm volatile("mbarrier.arrive." arrive_order ".cta.shared.b64 _, [%0];" ::"r"(in_shared(barrier)) : "memory"); \
  }                                                                                                                \
  template <int kMore = 0>                                                                                         \
  __device__ void wait(Mbarrier* barrier, int phase) {                                                             \
    spin_until([=] {                                                                                               \
      int done;                                                                                                    \
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity." wait_order                                          \
                   ".cta.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"                                          \
                   : "=r"(done)                                                                                    \
                   : "r"(in_shared(barrier)), "r"((phase + kMore) & 1)                                             \
                   : "memory");                                                                                    \
      return done != 0;                                                                                            \
    });                                                                                                            \
  }
MBARRIER(mbar_arrive, mbar_wait, "release", "acquire")
MBARRIER(relaxed_arrive, relaxed_wait, "relaxed", "relaxed")

__device__ void fence_proxy() { asm volatile("fence.proxy.async;" ::: "memory"); }
__device__ void tma_load(void* to, const TensorMap& map, int x, int y, Mbarrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          in_shared(to)),
      "l"(&map), "r"(x), "r"(y), "r"(in_shared(barrier))
      : "memory");
}
__device__ void load_to_both(void* to, const void* from, int bytes, Mbarrier* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(in_shared(to)),
      "l"(from), "r"(bytes), "r"(in_shared(barrier)), "h"((short)3)
      : "memory");
}
__device__ void tma_store(const TensorMap& map, int x, int y, const void* from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(x),
               "r"(y), "r"(in_shared(from))
               : "memory");
}
__device__ void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
template <int kPending>
__device__ void wait_stores_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

__device__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
// Both operands have rows of 16 bf16 in the 32-byte swizzle.
__device__ void multiply_64x8x16(float (&d)[4], const short* a, const short* b) {
  const auto describe = [](const short* tile) { return 3ull << 62 | 16ull << 32 | (in_shared(tile) & 0x3ffff) >> 4; };
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "l"(describe(a)), "l"(describe(b))
               : "memory");
}
__device__ void store_product(float* c, float (&d)[4]) {
  asm volatile("" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])::"memory");
  for (int i = 0, t = threadIdx.x; i < 4; ++i) c[(t / 32 * 16 + t % 32 / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = d[i];
}
// Both matrices are the first rows of one that has 64 columns.
extern "C" __global__ void fill_matrix(short* x) { x[thread_in_grid()] = bf16(small(thread_in_grid())); }
extern "C" __global__ void verify_product(const float* c) {
  int sum = 0;
  for (int k = 0; k < 64; ++k) sum += small(blockIdx.x * 64 + k) * small(threadIdx.x * 64 + k);
  expect(c[thread_in_grid()] == sum);
}

__device__ void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
__device__ void relaxed_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
template <class T>
__device__ T* in_block(T* own, int rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
  return own;
}

#define FLAG(raise, await, store, load)                                                            \
  __device__ void raise(int* flag) { asm volatile(store ".b32 [%0], 1;" ::"l"(flag) : "memory"); } \
  __device__ void await(int* flag) {                                                               \
    spin_until([=] {                                                                               \
      int seen;                                                                                    \
      asm volatile(load ".b32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");                     \
      return seen != 0;                                                                            \
    });                                                                                            \
  }
FLAG(release_flag, acquire_flag, "st.release.gpu", "ld.acquire.gpu")
FLAG(relaxed_raise, relaxed_await, "st.relaxed.gpu", "ld.relaxed.gpu")
FLAG(block_raise, block_await, "st.release.cta", "ld.acquire.cta")
