// Reductions and scans of reducer states across lanes, warps and the blocks of a cluster, always in a fixed order.
#pragma once

#include "memory.cuh"
#include "reducers.cuh"

namespace ws {

template <class S>
WS_INLINE void copy_fields(void* to, S object) {
  memcpy(to, &object, sizeof(S));
}

/// A copy of its padding is undefined, so the compiler would store nothing there, and still load it with the rest.
template <class T, class Index, bool Largest, bool LastWins>
WS_INLINE void copy_fields(void* to, Extreme<T, Index, Largest, LastWins> state) {
  memcpy(to, &state.value, sizeof(T));
  memcpy(static_cast<u8*>(to) + sizeof(state) / 2, &state.index, sizeof(Index));
}

/// Any small object as whole words.
template <class S>
struct alignas(alignof(S) < 4 ? 4 : alignof(S)) Words {
  static constexpr int kCount = (sizeof(S) + 3) / 4;
  u32 at[kCount];

  static WS_INLINE Words of(S object) {
    Words words{};
    copy_fields(&words, object);
    return words;
  }
  WS_INLINE S object() const { return bits_as<S>(*this); }
};

template <class S, class Move>
WS_INLINE S shuffle(S state, Move move) {
  auto words = Words<S>::of(state);
#pragma unroll
  for (int n = 0; n < words.kCount; ++n) words.at[n] = move(words.at[n]);
  return words.object();
}

/// Reduces `Lanes` lanes that are `Stride` apart, and gives each of them the result.
template <int Stride, int Lanes, class S>
WS_INLINE S across_lanes(S state) {
#pragma unroll
  for (int step = Stride; step < Stride * Lanes; step *= 2) {
    state.merge(shuffle(state, [&](u32 word) { return __shfl_xor_sync(~0u, word, step); }));
  }
  return state;
}

template <int Stride, int Lanes, class T>
WS_INLINE Softmax<T> across_lanes(Softmax<T> state) {
  if constexpr (Lanes == 1) return state;
  const T top = across_lanes<Stride, Lanes>(Max<T>{state.max}).value;
  return {top, across_lanes<Stride, Lanes>(Sum<T>{state.sum * state.weight(state.max, top)}).value};
}

template <int Stride, int Lanes, class T>
WS_INLINE Moments<T> across_lanes(Moments<T> state) {
  if constexpr (Lanes == 1) return state;
  const auto total = [](T x) { return across_lanes<Stride, Lanes>(Sum<T>{x}).value; };
  const int first_lane = threadIdx.x % 32 & ~((Lanes - 1) * Stride);
  const T pivot = state.pivot_near(__shfl_sync(~0u, state.mean, first_lane));
  const T count = total(state.count);
  const T mean = pivot + total((state.mean - pivot) * state.share(state.count, count));
  return {mean, total(state.m2 + state.count * (state.mean - mean) * (state.mean - mean)), count};
}

// A block may write another's shared memory only once that block has started: all arrive first, and wait later.
WS_INLINE void announce_block_started() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
WS_INLINE void await_cluster_started() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// The blocks that share a reduction: one, or those of a cluster.
struct Block {
  static constexpr int kBlocks = 1;
  template <class S>
  static WS_INLINE void publish(Words<S>* slot, S state) {
    *slot = Words<S>::of(state);
  }
  static WS_INLINE void sync() { __syncthreads(); }
};

template <int Blocks>
struct Cluster {
  static constexpr int kBlocks = Blocks;
  template <class S>
  static WS_INLINE void publish(Words<S>* slot, S state) {
    const auto words = Words<S>::of(state);
#pragma unroll
    for (int block = 0; block < Blocks; ++block) {
      u32 remote;
      asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared_address(slot)), "r"(block));
#pragma unroll
      for (int i = 0; i < words.kCount; ++i) {
        asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(remote + 4 * i), "r"(words.at[i]) : "memory");
      }
    }
  }
  static WS_INLINE void sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }
};

/// Reduces each state over `Extent` threads that are `Stride` apart, in each of the `Scope`'s blocks of `Threads`.
template <int Stride, int Extent, int Threads, class Scope, class S, int Count>
WS_INLINE void combine(S (&states)[Count], u8* exchange = nullptr) {
  constexpr int kLanes = Stride % 32 == 0 || Extent == 1 ? 1 : Stride * Extent < 32 ? Extent : 32 / Stride;
  constexpr int kWarps = Extent / kLanes;
  constexpr int kParts = kWarps * Scope::kBlocks;
  constexpr int kGroups = Threads / Extent;
#pragma unroll
  for (int n = 0; n < Count; ++n) states[n] = across_lanes<Stride, kLanes>(states[n]);
  if constexpr (kParts > 1) {
    const int along = threadIdx.x / Stride % Extent;
    const int group = threadIdx.x / (Stride * Extent) * Stride + threadIdx.x % Stride;
    const int part = blockIdx.x % Scope::kBlocks * kWarps + along / kLanes;
    auto* slots = reinterpret_cast<Words<S>*>(exchange) + group;
    if (along % kLanes == 0) {
#pragma unroll
      for (int n = 0; n < Count; ++n) Scope::publish(slots + (n * kParts + part) * kGroups, states[n]);
    }
    Scope::sync();
    // Only as many lanes as there are parts need take part, which shortens the second reduction.
    constexpr int kReaders = kParts <= 2 ? 1 : kParts <= 4 ? 4 : kParts <= 8 ? 8 : kParts <= 16 ? 16 : 32;
    constexpr int kSecond = kReaders < kLanes ? kReaders : kLanes;
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      S state;
#pragma unroll
      for (int first = 0; first < kParts; first += kSecond) {
        const int read = first + along % kSecond;
        if (read >= kParts) continue;
        const S found = slots[(n * kParts + read) * kGroups].object();
        first == 0 ? void(state = found) : state.merge(found);
      }
      states[n] = across_lanes<Stride, kSecond>(state);
    }
  }
}

template <class S>
WS_INLINE S merged(S earlier, S later) {
  earlier.merge(later);
  return earlier;
}

/// Turns each item into the reduction of `carry` and all items up to it, in the order outer, thread, inner. The threads
/// are `Extent` neighbours. `carry` becomes the total.
template <int Extent, class S, int Outer, int Inner>
WS_INLINE void scan(S& carry, S (&items)[Outer][Inner], u8* exchange = nullptr) {
  constexpr int kLanes = Extent < 32 ? Extent : 32;
  constexpr int kWarps = Extent / kLanes;
  const int lane = threadIdx.x % kLanes;
  const int warp = threadIdx.x / 32 % kWarps;
  auto* slots = reinterpret_cast<Words<S>*>(exchange) + threadIdx.x / Extent * Outer * kWarps;
  S totals[Outer];  // of this lane and those before it
#pragma unroll
  for (int o = 0; o < Outer; ++o) {
#pragma unroll
    for (int i = 1; i < Inner; ++i) items[o][i] = merged(items[o][i - 1], items[o][i]);
    totals[o] = items[o][Inner - 1];
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2) {
      const S earlier = shuffle(totals[o], [&](u32 word) { return __shfl_up_sync(~0u, word, step, kLanes); });
      if (lane >= step) totals[o] = merged(earlier, totals[o]);
    }
    if (kWarps > 1 && lane == kLanes - 1) slots[o * kWarps + warp] = Words<S>::of(totals[o]);
  }
  if constexpr (kWarps > 1) __syncthreads();
  S so_far;  // apart from the carry, which is larger, so that each item is rounded at the carry's size only once
#pragma unroll
  for (int o = 0; o < Outer; ++o) {
    S before = so_far;
    if constexpr (kWarps > 1) {
#pragma unroll
      for (int w = 0; w < kWarps; ++w) {
        if (w == warp) before = so_far;
        so_far.merge(slots[o * kWarps + w].object());
      }
    } else if constexpr (kLanes > 1) {
      so_far.merge(shuffle(totals[o], [](u32 word) { return __shfl_sync(~0u, word, kLanes - 1, kLanes); }));
    } else {
      so_far.merge(totals[o]);
    }
    if constexpr (kLanes > 1) {
      const S earlier = shuffle(totals[o], [](u32 word) { return __shfl_up_sync(~0u, word, 1, kLanes); });
      if (lane > 0) before.merge(earlier);
    }
#pragma unroll
    for (int i = 0; i < Inner; ++i) items[o][i] = merged(carry, merged(before, items[o][i]));
  }
  carry.merge(so_far);
  if constexpr (kWarps > 1) __syncthreads();  // the slots are written again by the next scan
}

}  // namespace ws
