// The queue of a persistent block: prefetches, waits for counters, and signals.
#pragma once

#include "memory.cuh"

namespace ws {

/// A task in its queue's table. Its waits follow it, and then its prefetches.
struct Task {
  struct Wait {
    u32 counter, count;
  };
  struct Prefetch {
    u32 buffer, first, length;  // in units of 16 bytes
  };

  u32 kernel, arguments, first, end, signals, wait_count, prefetch_count;

  WS_INLINE const Wait* waits() const { return reinterpret_cast<const Wait*>(this + 1); }
  WS_INLINE const Prefetch* prefetches() const { return reinterpret_cast<const Prefetch*>(waits() + wait_count); }
  WS_INLINE const Task* next() const { return reinterpret_cast<const Task*>(prefetches() + prefetch_count); }
};

constexpr u32 kNoCounter = ~0u;
/// Tens of seconds. Only another process that holds multiprocessors can make a wait last so long.
constexpr u32 kMostPolls = 1u << 26;

/// The barrier of one of the blocks that a queue runs side by side.
template <int Threads>
WS_INLINE void meet_block() {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.x / Threads), "n"(Threads) : "memory");
}

WS_INLINE void stage_table(u32* to, const u32* from, u32 words) {
  for (u32 n = threadIdx.x; n < words; n += blockDim.x) to[n] = from[n];
}

/// The last warp does this, while the first signals and polls.
WS_INLINE void start_prefetches(const Task& task, void* const* buffers) {
  if (threadIdx.x + 32 < blockDim.x) return;
  for (u32 n = 0; n < task.prefetch_count; ++n) {
    const Task::Prefetch range = task.prefetches()[n];
    const uint4* start = static_cast<const uint4*>(buffers[range.buffer]) + range.first;
#if __CUDA_ARCH__ >= 900
    constexpr u32 kPiece = 256;
    for (u32 at = threadIdx.x % 32 * kPiece; at < range.length; at += 32 * kPiece) {
      const u32 left = range.length - at;
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start + at),
                   "r"(16 * (left < kPiece ? left : kPiece)));
    }
#else
    for (u32 at = threadIdx.x % 32 * 8; at < range.length; at += 32 * 8)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(start + at));
#endif
  }
}

WS_INLINE void await_count(const u32* counter, u32 wanted) {
  for (u32 polls = 0;; ++polls) {
    u32 count;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    if (count >= wanted) break;
    if (polls == kMostPolls) __trap();
  }
}

WS_INLINE void signal_counter(u32* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

/// A wait is for all who signal its counter, and each of them does so once in each of a loop's `steps` so far.
WS_INLINE void await_counters(const Task& task, const u32* counters, u32 steps) {
  if (task.wait_count == 0) return;
  for (u32 n = threadIdx.x; n < task.wait_count; n += blockDim.x) {
    const Task::Wait wait = task.waits()[n];
    await_count(counters + wait.counter, wait.count * steps);
  }
  __syncthreads();
}

/// The barrier puts every thread's accesses before the release, and before the queue's next task.
WS_INLINE void finish_task(const Task& task, u32* counters) {
  __syncthreads();
  if (threadIdx.x == 0 && task.signals != kNoCounter) signal_counter(counters + task.signals);
}

/// One thread of each queue waits here until all have ended so many steps. A barrier must follow.
WS_INLINE void await_steps(u32* counter, u32 steps) {
  signal_counter(counter);
  await_count(counter, steps * gridDim.x);
}

}  // namespace ws
