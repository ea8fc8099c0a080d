// Element types and conversions. The 8- and 16-bit floats are only stored: arithmetic on them is done in float.
#pragma once

#define WS_INLINE __device__ __forceinline__

namespace ws {

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_half = __is_class(T) && sizeof(T) == 2;
template <class T>
constexpr bool is_real = same<T, float> || same<T, double>;

template <class To, class From>
WS_INLINE To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

struct f16 {
  u16 bits;
  WS_INLINE float value() const {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
  }
  static WS_INLINE u32 pair(float low, float high) {
    u32 both;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
#else
    asm("{ .reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(both)
        : "f"(low), "f"(high));
#endif
    return both;
  }
  static WS_INLINE f16 nearest(float x) { return {static_cast<u16>(pair(x, 0.0f))}; }
};

struct bf16 {
  u16 bits;
  WS_INLINE float value() const { return __uint_as_float(u32{bits} << 16); }
  static WS_INLINE u32 pair(float low, float high) {
    u32 both;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
#else
    const auto half = [](u32 x) { return x << 1 > 0xff000000u ? 0x7fff : (x + 0x7fff + (x >> 16 & 1)) >> 16; };
    both = half(__float_as_uint(low)) | half(__float_as_uint(high)) << 16;
#endif
    return both;
  }
  static WS_INLINE bf16 nearest(float x) { return {static_cast<u16>(pair(x, 0.0f))}; }
};

/// As in PyTorch, a number that is too large becomes NaN in e4m3, and infinity in e5m2, which is the wide one.
template <bool Wide>
WS_INLINE u8 fp8_bits(float x) {
  const u32 sign = __float_as_uint(x) >> 24 & 0x80;
  u16 bits;
#if __CUDA_ARCH__ >= 890
  if constexpr (Wide) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(x));
  if constexpr (!Wide) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(x));
#else
  constexpr int kDropped = Wide ? 21 : 20;
  const u32 scaled = __float_as_uint(fabsf(x)) - (Wide ? 112u << 23 : 120u << 23);
  const u32 normal = (scaled + (1u << (kDropped - 1)) - 1 + (scaled >> kDropped & 1)) >> kDropped;
  const u32 subnormal = __float_as_uint(fabsf(x) + (Wide ? 0x1p7f : 0x1p14f)) & 0xf;
  bits = x != x ? 0x7f : sign | (fabsf(x) < (Wide ? 0x1p-14f : 0x1p-6f) ? subnormal : normal);
#endif
  return (Wide ? fabsf(x) >= 61440.0f : fabsf(x) > 464.0f) ? sign | (Wide ? 0x7c : 0x7f) : bits;
}

struct e4m3 {
  u8 bits;
  WS_INLINE float value() const {
#if __CUDA_ARCH__ >= 890
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16{bits}));
    return f16{static_cast<u16>(pair)}.value();
#else
    return 256 *
           f16{static_cast<u16>((bits & 0x7f) == 0x7f ? 0x7e00 : (bits & 0x80) << 8 | (bits & 0x7f) << 7)}.value();
#endif
  }
  static WS_INLINE e4m3 nearest(float x) { return {fp8_bits<false>(x)}; }
};

/// No instruction converts it. Its magnitudes are laid out as f16's are, with 4 bits of exponent and a bias of 8.
struct e4m3fnuz {
  u8 bits;
  WS_INLINE float value() const {
    return 128 * f16{static_cast<u16>(bits == 0x80 ? 0x7e00 : (bits & 0x80) << 8 | (bits & 0x7f) << 7)}.value();
  }
  static WS_INLINE e4m3fnuz nearest(float x) {
    const u32 scaled = __float_as_uint(fabsf(x)) - (119u << 23);
    const u32 normal = (scaled + 0x7ffff + (scaled >> 20 & 1)) >> 20;
    const u32 magnitude = fabsf(x) < 0x1p-7f ? __float_as_uint(fabsf(x) + 0x1p13f) & 0xf : normal;
    const u32 sign = magnitude == 0 ? 0 : __float_as_uint(x) >> 24 & 0x80;
    return {static_cast<u8>(magnitude > 0x7f ? 0x80 : sign | magnitude)};
  }
};

struct e5m2 {
  u8 bits;
  WS_INLINE float value() const { return f16{static_cast<u16>(bits << 8)}.value(); }
  static WS_INLINE e5m2 nearest(float x) { return {fp8_bits<true>(x)}; }
};

/// A stored element as a value.
template <class T>
WS_INLINE auto widen(T x) {
  if constexpr (__is_class(T)) {
    return x.value();
  } else {
    return x;
  }
}

/// Two floats rounded to T, with the first in the low half.
template <class T>
WS_INLINE u32 pack_pair(float low, float high) {
  return T::pair(low, high);
}

/// A value as a stored element.
template <class T, class Value>
WS_INLINE T narrow(Value x) {
  if constexpr (__is_class(T)) {
    return T::nearest(x);
  } else {
    return x;
  }
}

/// A float becomes a small integer by way of 32 bits, or 64 if it is unsigned, so that it wraps as it does in PyTorch.
template <class To, class From>
WS_INLINE To cast(From x) {
  if constexpr (is_real<From> && same<To, u8>) {
    return static_cast<To>(static_cast<i64>(x));
  } else if constexpr (is_real<From> && sizeof(To) < 4 && !same<To, bool>) {
    return static_cast<To>(static_cast<int>(x));
  } else if constexpr (same<To, float> && sizeof(From) < 4 && !same<From, bool>) {
    return __int_as_float(0x4b400000 + x) - 0x1.8p23f;  // two full-rate steps, where the conversion has an eighth of it
  } else {
    return static_cast<To>(x);
  }
}

/// The nearest T, as a value.
template <class T, class From>
WS_INLINE auto round_to(From x) {
  if constexpr (sizeof(From) == 1 && is_half<T>) {
    return cast<float>(x);
  } else if constexpr (same<T, bf16>) {
    return __uint_as_float(T::pair(0.0f, cast<float>(x)));  // the pair form is the fast one
  } else {
    return widen(narrow<T>(cast<float>(x)));
  }
}

template <class To, class From, class Value>
WS_INLINE auto bitcast(Value x) {
  return widen(bits_as<To>(narrow<From>(x)));
}

// Index arithmetic. `quot` and `rem` take numbers that are never negative.
WS_INLINE int quot(int a, u32 b) { return static_cast<int>(static_cast<u32>(a) / b); }
WS_INLINE int rem(int a, u32 b) { return static_cast<int>(static_cast<u32>(a) % b); }
WS_INLINE i64 quot(i64 a, u64 b) { return static_cast<i64>(static_cast<u64>(a) / b); }
WS_INLINE i64 rem(i64 a, u64 b) { return static_cast<i64>(static_cast<u64>(a) % b); }
template <class T>
WS_INLINE T floor_quot(T a, T b) {
  return b == 0 ? 0 : a / b - (a % b < 0);
}
template <class T>
WS_INLINE T floor_rem(T a, T b) {
  return b == 0 ? 0 : a % b + (a % b < 0 ? b : 0);
}

/// An index that came from data. One out of range stops the kernel.
template <class Index>
WS_INLINE Index checked_index(i64 value, i64 bound, bool used) {
  if (used && static_cast<u64>(value) >= static_cast<u64>(bound)) __trap();
  return used ? static_cast<Index>(value) : 0;
}

/// Waits for the kernel ahead on the stream, and lets the one behind start its blocks, which then wait in turn.
WS_INLINE void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace ws
