// Vector loads and stores, asynchronous copies and atomics.
#pragma once

#include "math.cuh"

namespace ws {

struct Global {};
struct Shared {};
struct Streamed {};  // global memory that is touched once

WS_INLINE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

/// An element of a shared array in which the 16-byte pieces of each row of `Swizzle` bytes are permuted.
template <int Swizzle, class T>
WS_INLINE T& swizzled(T* array, int offset) {
  const u32 byte = offset * sizeof(T);
  return *reinterpret_cast<T*>(reinterpret_cast<u8*>(array) + (byte ^ (byte >> 3 & (Swizzle - 16))));
}

/// A word that is computed here, and not where it is next used.
WS_INLINE u32 pinned(u32 word) {
  asm volatile("" : "+r"(word));
  return word;
}

// A predicated instruction, unlike a branch, lets all of a thread's loads start before the first is used.
#define WS_GUARDED(guard, instruction) "{ .reg .pred p; setp.ne.b32 p, " guard ", 0; @p " instruction " }"

template <int Bytes>
WS_INLINE void load_words(Streamed /*space*/, u32* w, const void* from, int guard) {
  if constexpr (Bytes == 16) {
    asm volatile(WS_GUARDED("%5", "ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];")
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])
                 : "l"(from), "r"(guard)
                 : "memory");
  } else if constexpr (Bytes == 8) {
    asm volatile(WS_GUARDED("%3", "ld.global.cs.v2.b32 {%0, %1}, [%2];")
                 : "+r"(w[0]), "+r"(w[1])
                 : "l"(from), "r"(guard)
                 : "memory");
  } else if constexpr (Bytes == 4) {
    asm volatile(WS_GUARDED("%2", "ld.global.cs.b32 %0, [%1];") : "+r"(w[0]) : "l"(from), "r"(guard) : "memory");
  } else if constexpr (Bytes == 2) {
    asm volatile(WS_GUARDED("%2", "ld.global.cs.u16 %0, [%1];") : "+r"(w[0]) : "l"(from), "r"(guard) : "memory");
  } else {
    asm volatile(WS_GUARDED("%2", "ld.global.cs.u8 %0, [%1];") : "+r"(w[0]) : "l"(from), "r"(guard) : "memory");
  }
}

template <int Bytes>
WS_INLINE void load_words(Shared /*space*/, u32* w, const void* from, int guard) {
  if (!guard) return;
  if constexpr (Bytes == 16) *reinterpret_cast<uint4*>(w) = *static_cast<const uint4*>(from);
  if constexpr (Bytes == 8) *reinterpret_cast<uint2*>(w) = *static_cast<const uint2*>(from);
  if constexpr (Bytes == 4) *w = *static_cast<const u32*>(from);
  if constexpr (Bytes == 2) *w = *static_cast<const u16*>(from);
}

template <int Bytes>
WS_INLINE void load_words(Global /*space*/, u32* w, const void* from, int guard) {
  if constexpr (Bytes == 2) {
    if (guard) *w = *static_cast<const u16*>(from);
  } else if constexpr (Bytes == 16) {
    asm volatile(WS_GUARDED("%5", "ld.global.v4.b32 {%0, %1, %2, %3}, [%4];")
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])
                 : "l"(from), "r"(guard)
                 : "memory");
  } else if constexpr (Bytes == 8) {
    asm volatile(WS_GUARDED("%3", "ld.global.v2.b32 {%0, %1}, [%2];")
                 : "+r"(w[0]), "+r"(w[1])
                 : "l"(from), "r"(guard)
                 : "memory");
  } else {
    asm volatile(WS_GUARDED("%2", "ld.global.b32 %0, [%1];") : "+r"(w[0]) : "l"(from), "r"(guard) : "memory");
  }
}

/// `Width` neighbouring elements as they lie in memory. Each becomes a value only when it is used.
template <class T, int Width>
struct alignas(16) Vector {
  static constexpr int kBytes = Width * sizeof(T);
  static constexpr int kWords = (kBytes + 3) / 4;
  u32 words[kWords];

  WS_INLINE auto operator[](int i) const {
    const u32 word = words[i * sizeof(T) / 4];
    if constexpr (same<T, bf16>) {
      return __uint_as_float(i % 2 == 0 ? word << 16 : word & 0xffff0000u);
    } else if constexpr (sizeof(T) == 8) {
      return bits_as<T>(u64{words[2 * i + 1]} << 32 | word);
    } else if constexpr (same<T, bool>) {
      return (word >> (8 * (i % 4)) & 0xff) != 0;
    } else {
      return widen(bits_as<T>(word >> (8 * (i * sizeof(T) % 4))));
    }
  }

  template <class ValueAt>
  static WS_INLINE Vector of(ValueAt value_at) {
    Vector vector{};
#pragma unroll
    for (int i = 0; i < Width; i += is_half<T> ? 2 : 1) {
      u32& word = vector.words[i * sizeof(T) / 4];
      if constexpr (is_half<T>) {
        word = T::pair(value_at(i), value_at(i + 1));
      } else if constexpr (sizeof(T) == 8) {
        const u64 bits = bits_as<u64>(T(value_at(i)));
        word = static_cast<u32>(bits);
        vector.words[2 * i + 1] = static_cast<u32>(bits >> 32);
      } else if constexpr (sizeof(T) == 4) {
        word = bits_as<u32>(T(value_at(i)));
      } else if constexpr (__is_class(T)) {
        word |= u32{T::nearest(value_at(i)).bits} << (8 * (i % 4));
      } else {
        word |= (static_cast<u32>(value_at(i)) & ((1u << 8 * sizeof(T)) - 1)) << (8 * (i * sizeof(T) % 4));
      }
    }
    return vector;
  }
};

/// Zeros where `guard` fails.
template <int Width, class Space, class T>
WS_INLINE Vector<T, Width> load(const T* from, bool guard = true) {
  Vector<T, Width> vector{};
  load_words<vector.kBytes>(Space{}, vector.words, from, guard);
  return vector;
}

template <int Bytes>
WS_INLINE void store_words(Global /*space*/, void* to, const u32* w) {
  if constexpr (Bytes == 16) *static_cast<uint4*>(to) = uint4{w[0], w[1], w[2], w[3]};
  if constexpr (Bytes == 8) *static_cast<uint2*>(to) = uint2{w[0], w[1]};
  if constexpr (Bytes == 4) *static_cast<u32*>(to) = w[0];
  if constexpr (Bytes == 2) *static_cast<u16*>(to) = static_cast<u16>(w[0]);
}

template <int Bytes>
WS_INLINE void store_words(Streamed /*space*/, void* to, const u32* w) {
  if constexpr (Bytes == 16) {
    asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
                 : "memory");
  } else {
    store_words<Bytes>(Global{}, to, w);
  }
}

/// Rounds value_at(0) to value_at(Width - 1) to T, and stores them with one instruction.
template <int Width, class Space = Global, class T, class ValueAt>
WS_INLINE void store(T* to, ValueAt value_at) {
  const auto vector = Vector<T, Width>::of(value_at);
  store_words<vector.kBytes>(Space{}, to, vector.words);
}

template <int Width, class T>
WS_INLINE void copy(T* to, const T* from, bool guard = true) {
  constexpr int kBytes = Width * sizeof(T);
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(guard ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)), "l"(from), "n"(kBytes),
                 "r"(guard ? kBytes : 0)
                 : "memory");
  }
}

WS_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// The instruction takes only a constant, which `pending` becomes when its loop is unrolled.
template <int Tried = 0>
WS_INLINE void await_copies(int pending) {
  if (pending == Tried) asm volatile("cp.async.wait_group %0;" ::"n"(Tried) : "memory");
  if constexpr (Tried < 15) await_copies<Tried + 1>(pending);
}

template <class T>
WS_INLINE void atomic_sum(T* to, T value) {
  if constexpr (same<T, i64>) {
    atomicAdd(reinterpret_cast<u64*>(to), static_cast<u64>(value));
  } else {
    atomicAdd(to, value);
  }
}

template <class Bits, class T, class Combine>
WS_INLINE void atomic_swap_loop(T* to, T value, Combine combine) {
  Bits expected = 0;
  while (true) {
    const Bits found =
        atomicCAS(reinterpret_cast<Bits*>(to), expected, bits_as<Bits>(combine(bits_as<T>(expected), value)));
    if (found == expected) return;
    expected = found;
  }
}

template <class T, class Combine>
WS_INLINE void atomic_reduce(T* to, T value, Combine combine) {
  if constexpr (sizeof(T) == 8) {
    atomic_swap_loop<u64>(to, value, combine);
  } else {
    atomic_swap_loop<u32>(to, value, combine);
  }
}

template <class T>
WS_INLINE void atomic_prod(T* to, T value) {
  atomic_reduce(to, value, [](T a, T b) { return mul(a, b); });
}

template <class T>
WS_INLINE void atomic_max(T* to, T value) {
  if constexpr (is_real<T>) {
    atomic_reduce(to, value, [](T a, T b) { return maximum(a, b); });
  } else {
    atomicMax(to, value);
  }
}

template <class T>
WS_INLINE void atomic_min(T* to, T value) {
  if constexpr (is_real<T>) {
    atomic_reduce(to, value, [](T a, T b) { return minimum(a, b); });
  } else {
    atomicMin(to, value);
  }
}

}  // namespace ws
