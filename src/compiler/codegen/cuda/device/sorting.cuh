// Bitonic networks over the integer keys in neighbouring threads' registers, and the ranks of a counting sort.
#pragma once

#include "collective.cuh"

namespace ws {

template <class T>
WS_INLINE void compare_exchange(T& low, T& high) {
  const T a = low, b = high;
  low = a < b ? a : b;
  high = a < b ? b : a;
}

template <int First, int Count, int Step, class T, int Own>
WS_INLINE void odd_even_merge(T (&keys)[Own]) {
  if constexpr (2 * Step < Count) {
    odd_even_merge<First, Count, 2 * Step>(keys);
    odd_even_merge<First + Step, Count, 2 * Step>(keys);
#pragma unroll
    for (int i = First + Step; i + Step < First + Count; i += 2 * Step) compare_exchange(keys[i], keys[i + Step]);
  } else {
    compare_exchange(keys[First], keys[First + Step]);
  }
}

/// Batcher's network, which has fewer comparisons than a bitonic one.
template <int First, int Count, class T, int Own>
WS_INLINE void odd_even_sort(T (&keys)[Own]) {
  if constexpr (Count > 1) {
    odd_even_sort<First, Count / 2>(keys);
    odd_even_sort<First + Count / 2, Count / 2>(keys);
    odd_even_merge<First, Count, 1>(keys);
  }
}

/// Keeps the lower or the higher of each key and one of `theirs`, in the thread whose number differs in the bits
/// `Mask`.
template <int Mask, bool Mirrored, int Threads, class T, int Own>
WS_INLINE void meet_keys(T (&keys)[Own], const T (&theirs)[Own], bool lower, u8* exchange) {
  T other[Own];
  T* slots = reinterpret_cast<T*>(exchange);
  if constexpr (Mask >= 32) {
#pragma unroll
    for (int i = 0; i < Own; ++i) slots[i * Threads + threadIdx.x] = theirs[i];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < Own; ++i) {
    const int from = Mirrored ? Own - 1 - i : i;
    if constexpr (Mask >= 32) {
      other[i] = slots[from * Threads + (threadIdx.x ^ Mask)];
    } else if constexpr (Mask > 0) {
      other[i] = shuffle(theirs[from], [](u32 word) { return __shfl_xor_sync(~0u, word, Mask); });
    } else {
      other[i] = theirs[from];
    }
  }
  if constexpr (Mask >= 32) __syncthreads();
#pragma unroll
  for (int i = 0; i < Own; ++i) {
    if constexpr (sizeof(T) == 4) {
      keys[i] = lower ? ::min(keys[i], other[i]) : ::max(keys[i], other[i]);  // one instruction
    } else {
      keys[i] = (other[i] < keys[i]) == lower ? other[i] : keys[i];
    }
  }
}

/// Sorts the bitonic sequence that each `Run` threads hold.
template <int Run, int Threads, class T, int Own>
WS_INLINE void bitonic_merge(T (&keys)[Own], u8* exchange) {
  if constexpr (Run > 1) {
    meet_keys<Run / 2, false, Threads>(keys, keys, (threadIdx.x & Run / 2) == 0, exchange);
    bitonic_merge<Run / 2, Threads>(keys, exchange);
  } else {
#pragma unroll
    for (int step = Own / 2; step > 0; step /= 2) {
#pragma unroll
      for (int i = 0; i < Own; ++i) {
        if ((i & step) == 0) compare_exchange(keys[i], keys[i | step]);
      }
    }
  }
}

template <int Run, int Threads, class T, int Own>
WS_INLINE void bitonic_sort(T (&keys)[Own], u8* exchange) {
  if constexpr (Run > 1) {
    bitonic_sort<Run / 2, Threads>(keys, exchange);
    meet_keys<Run - 1, true, Threads>(keys, keys, (threadIdx.x & Run / 2) == 0, exchange);
    bitonic_merge<Run / 2, Threads>(keys, exchange);
  } else {
    odd_even_sort<0, Own>(keys);
  }
}

/// Each `Run` threads keep, in order, the smaller half of their state and their keys; if `fresh`, just the keys.
template <int Run, int Threads, class T, int Own>
WS_INLINE void keep_smallest(Min<T> (&state)[Own], T (&keys)[Own], bool fresh, u8* exchange = nullptr) {
  bitonic_sort<Run, Threads>(keys, exchange);
  if (!fresh) {
    T kept[Own];
#pragma unroll
    for (int i = 0; i < Own; ++i) kept[i] = state[i].value;
    meet_keys<Run - 1, true, Threads>(keys, kept, true, exchange);
    bitonic_merge<Run, Threads>(keys, exchange);
  }
#pragma unroll
  for (int i = 0; i < Own; ++i) state[i].value = keys[i];
}

/// Gives each `Run` threads the smallest of what `Extent` threads have kept.
template <int Run, int Extent, int Threads, class T, int Own>
WS_INLINE void merge_runs(Min<T> (&state)[Own], u8* exchange = nullptr) {
  if constexpr (Extent > Run) {
    merge_runs<Run, Extent / 2, Threads>(state, exchange);
    T keys[Own];
#pragma unroll
    for (int i = 0; i < Own; ++i) keys[i] = state[i].value;
    meet_keys<Extent - 1, true, Threads>(keys, keys, true, exchange);
    bitonic_merge<Run, Threads>(keys, exchange);
#pragma unroll
    for (int i = 0; i < Own; ++i) state[i].value = keys[i];
  }
}

/// Replaces each digit with the number of equal ones before it, in the order of warps, items and lanes.
template <int Bits, int Bins, int Threads, int Items>
WS_INLINE void rank_digits(int (&digits)[Items], int* counts, u8* exchange) {
  const int lane = threadIdx.x % 32;
  int* tallies = reinterpret_cast<int*>(exchange);
  int* own = tallies + threadIdx.x / 32 * Bins;
  for (int bin = lane; bin < Bins; bin += 32) own[bin] = 0;
  __syncwarp();
  int ranks[Items];
#pragma unroll
  for (int i = 0; i < Items; ++i) {
    u32 peers = ~0u;
#pragma unroll
    for (int bit = 0; bit < Bits; ++bit) {
      const bool set = (digits[i] >> bit & 1) != 0;
      const u32 votes = __ballot_sync(~0u, set);
      peers &= set ? votes : ~votes;
    }
    ranks[i] = own[digits[i]] + __popc(peers & ((1u << lane) - 1));
    __syncwarp();
    if (peers >> lane == 1) own[digits[i]] = ranks[i] + 1;
    __syncwarp();
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < Bins; bin += Threads) {
    int total = 0;
#pragma unroll
    for (int warp = 0; warp < Threads / 32; ++warp) {
      const int count = tallies[warp * Bins + bin];
      tallies[warp * Bins + bin] = total;
      total += count;
    }
    counts[bin] = total;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Items; ++i) digits[i] = ranks[i] + own[digits[i]];
  __syncwarp();  // the next call clears the warp's tallies
}

}  // namespace ws
