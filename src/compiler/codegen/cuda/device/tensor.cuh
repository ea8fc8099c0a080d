// Pipelines, TMA, wgmma and MMA. All but the warp's MMA need Hopper.
#pragma once

#include "memory.cuh"

namespace ws {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

WS_INLINE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

WS_INLINE void await_phase(u32 barrier, u32 parity) {
  u32 done = 0;
  while (done == 0) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(barrier), "r"(parity)
                 : "memory");
  }
}

/// A ring of stages, each with an mbarrier that says "full" and one that says "empty". The producer acquires a slot
/// and fills it; each consumer warp waits for it with `consume`, and releases it. Slot n is in stage n % Stages.
template <u32 Stages, int Blocks>
struct Pipeline {
  u32 barriers;

  WS_INLINE u32 full(u32 slot) const { return barriers + slot % Stages * 8; }
  WS_INLINE u32 empty(u32 slot) const { return full(slot) + Stages * 8; }

  WS_INLINE void start(int consumers, int copiers = 0) const {
#pragma unroll
    for (u32 slot = 0; slot < Stages; ++slot) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(full(slot)), "r"(1 + 32 * copiers) : "memory");
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(empty(slot)), "r"(consumers * Blocks) : "memory");
    }
    asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
  }

  WS_INLINE void acquire(u32 slot, u32 bytes) const {
    await_phase(empty(slot), (slot / Stages + 1) % 2);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full(slot)), "r"(bytes) : "memory");
  }

  WS_INLINE void consume(u32 slot) const { await_phase(full(slot), slot / Stages % 2); }

  /// Every block of the cluster is told, since any may write this block's stage.
  WS_INLINE void release(u32 slot) const {
    const u32 lane = threadIdx.x % 32;
    __syncwarp();
    if constexpr (Blocks == 1) {
      asm volatile(WS_GUARDED("%1", "mbarrier.arrive.shared::cta.b64 _, [%0];")::"r"(empty(slot)), "r"(int(lane == 0))
                   : "memory");
    } else {
      u32 remote;
      asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(empty(slot)), "r"(lane % Blocks));
      asm volatile(WS_GUARDED("%1", "mbarrier.arrive.shared::cluster.b64 _, [%0];")::"r"(remote),
                   "r"(int(lane < Blocks))
                   : "memory");
    }
  }
};

template <u32 Stages, int Blocks>
WS_INLINE void await_free(const Pipeline<Stages, Blocks>& pipeline, u32 slot) {
  await_phase(pipeline.empty(slot), (slot / Stages + 1) % 2);
}

/// A copier's cp.async. Its lines lie far apart, so L2 fetches the next stage's part of each along with this one's.
template <int Width, class T>
WS_INLINE void gather(T* to, const T* from, bool guard = true) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(guard ? 16 : 0)
               : "memory");
}

/// The barrier gets this thread's arrival once the thread's cp.async copies so far have ended.
WS_INLINE void arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

WS_INLINE void meet_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }
WS_INLINE void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Ping-pong: warpgroups hand the tensor cores to each other through these. Barrier 0 is the whole block's.
template <int Threads>
WS_INLINE void await_named_barrier(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number + 1), "n"(Threads) : "memory");
}
template <int Threads>
WS_INLINE void signal_named_barrier(int number) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number + 1), "n"(Threads) : "memory");
}

// A producer warpgroup, which only issues TMA loads, gives up registers to the consumers.
template <int Registers>
WS_INLINE void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
WS_INLINE void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// The coordinates are operands 0 to 4, of which an instruction names as many as its rank.
#define WS_FOR_RANK(INSTRUCTION)                                 \
  const int c[5] = {static_cast<int>(coordinates)...};           \
  constexpr int kRank = sizeof...(coordinates);                  \
  if constexpr (kRank == 1) INSTRUCTION("1d", "%0");             \
  if constexpr (kRank == 2) INSTRUCTION("2d", "%0, %1");         \
  if constexpr (kRank == 3) INSTRUCTION("3d", "%0, %1, %2");     \
  if constexpr (kRank == 4) INSTRUCTION("4d", "%0, %1, %2, %3"); \
  if constexpr (kRank == 5) INSTRUCTION("5d", "%0, %1, %2, %3, %4")
#define WS_BOX(shared) "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4]), "l"(&map), "r"(shared_address(shared))
#define WS_LOAD_TEXT(rank) "cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes"
#define WS_LOAD(rank, at) \
  asm volatile(WS_LOAD_TEXT(rank) " [%6], [%5, {" at "}], [%7];" ::WS_BOX(to), "r"(barrier) : "memory")
#define WS_MULTICAST(rank, at)                                                                                      \
  asm volatile(WS_LOAD_TEXT(rank) ".multicast::cluster [%6], [%5, {" at "}], [%7], %8;" ::WS_BOX(to), "r"(barrier), \
               "h"(u16((1 << Blocks) - 1))                                                                          \
               : "memory")
#define WS_STORE(rank, at)                                                                                        \
  asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group [%5, {" at "}], [%6];" ::WS_BOX(from) \
               : "memory")
#define WS_REDUCE(rank, at)                                                                       \
  asm volatile("cp.reduce.async.bulk.tensor." rank ".global.shared::cta.add.bulk_group [%5, {" at \
               "}], [%6];" ::WS_BOX(from)                                                         \
               : "memory")

/// Starts to load a box into shared memory, that of each of `Blocks` blocks, and counts its bytes on `barrier`.
template <int Blocks, class... Coordinates>
WS_INLINE void tma_load(void* to, u32 barrier, const TensorMap& map, Coordinates... coordinates) {
  if constexpr (Blocks == 1) {
    WS_FOR_RANK(WS_LOAD);
  } else {
    WS_FOR_RANK(WS_MULTICAST);
  }
}

template <class... Coordinates>
WS_INLINE void tma_store(const void* from, const TensorMap& map, Coordinates... coordinates) {
  WS_FOR_RANK(WS_STORE);
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

template <class... Coordinates>
WS_INLINE void tma_reduce_add(const void* from, const TensorMap& map, Coordinates... coordinates) {
  WS_FOR_RANK(WS_REDUCE);
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

template <int Pending>
WS_INLINE void await_tma_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// wgmma's descriptor of a shared matrix whose panels are `PanelBytes` apart.
template <int Swizzle, bool Transposed, int PanelBytes>
struct Descriptor {
  u32 low;

  WS_INLINE explicit Descriptor(const void* start)
      : low((shared_address(start) & 0x3ffff) >> 4 | (Transposed ? PanelBytes >> 4 : 1) << 16) {}

  /// Keeps the compiler from working out all the parts ahead of a loop, and holding them in registers.
  WS_INLINE Descriptor& anew() {
    low = pinned(low);
    return *this;
  }

  /// The part from element `k` of the depth on.
  template <int ElementBytes>
  WS_INLINE u64 from(int k) const {
    constexpr u64 kHigh = u64{Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : 3} << 62 | u64{8 * Swizzle >> 4} << 32;
    const int bytes = Transposed ? k * Swizzle : k * ElementBytes / Swizzle * PanelBytes + k * ElementBytes % Swizzle;
    return kHigh | (low + (bytes >> 4));
  }
};

/// Keeps the compiler from moving work on the states past this point, as it can't see when an MMA touches them.
template <class S, int Count>
WS_INLINE void wgmma_pin(S (&states)[Count]) {
#pragma unroll
  for (int n = 0; n < Count; ++n) {  // a range-for would put the array in local memory
    S& state = states[n];
    if constexpr (same<decltype(state.value), float>) {
      asm volatile("" : "+f"(state.value)::"memory");
    } else {
      asm volatile("" : "+r"(state.value)::"memory");
    }
  }
}

WS_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
WS_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
WS_INLINE void wgmma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

#define WS_WARP_MMA(depth, type)                                                        \
  asm volatile("mma.sync.aligned.m16n8k" depth ".row.col.f32." type "." type            \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
               : "+f"(d[0].value), "+f"(d[1].value), "+f"(d[2].value), "+f"(d[3].value) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <class T, class S>
WS_INLINE void mma_in_warp(S* d, const u32 (&a)[4], const u32 (&b)[2]) {
  if constexpr (same<T, bf16>) WS_WARP_MMA("16", "bf16");
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, f16>) WS_WARP_MMA("16", "f16");
#else
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(d[0].value), "+f"(d[1].value), "+f"(d[2].value), "+f"(d[3].value)
                 : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
  }
#endif
  if constexpr (same<T, float>) WS_WARP_MMA("8", "tf32");
}

/// TF32 lacks the last 13 bits of a subnormal number too, so a low part is held this many times larger.
constexpr float kLowPartScale = 0x1p10f;

/// A float as two TF32 numbers. The tensor cores ignore the low bits of `whole`, which makes it the high
/// part. `finite_high` meets the other operand's low part, which may be 0, so it holds no infinity.
struct Tf32Pair {
  u32 whole, finite_high, low, rounded;

  WS_INLINE Tf32Pair(float x) : whole(__float_as_uint(x)) {
    const float finite = fabsf(x) < __uint_as_float(0x7f800000) ? x : 0;
    finite_high = __float_as_uint(finite) & 0xffffe000;
    low = __float_as_uint((finite - __uint_as_float(finite_high)) * kLowPartScale) + 0x1000;
    rounded = whole + (fabsf(x) < 0x1.ffep127f ? 0x1000 : 0);
  }
};

/// The tensor cores cut their sums towards zero, so an exact product joins the state by a rounded addition.
template <bool Exact, class S>
WS_INLINE void mma_floats_in_warp(S* d, const Tf32Pair (&a)[4], const Tf32Pair (&b)[2]) {
  if constexpr (Exact) {
    S sum[4];
    mma_in_warp<float>(sum, {a[0].low, a[1].low, a[2].low, a[3].low}, {b[0].finite_high, b[1].finite_high});
    mma_in_warp<float>(sum, {a[0].finite_high, a[1].finite_high, a[2].finite_high, a[3].finite_high},
                       {b[0].low, b[1].low});
#pragma unroll
    for (int n = 0; n < 4; ++n) sum[n].value *= 1 / kLowPartScale;
    mma_in_warp<float>(sum, {a[0].whole, a[1].whole, a[2].whole, a[3].whole}, {b[0].whole, b[1].whole});
#pragma unroll
    for (int n = 0; n < 4; ++n) d[n].value += sum[n].value;
  } else {
    mma_in_warp<float>(d, {a[0].rounded, a[1].rounded, a[2].rounded, a[3].rounded}, {b[0].rounded, b[1].rounded});
  }
}

}  // namespace ws
