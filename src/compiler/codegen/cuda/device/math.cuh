// Elementwise operators whose PyTorch meaning is not that of a C++ operator or a CUDA function.
#pragma once

#include "types.cuh"

namespace ws {

/// Integers compute without a sign, so that they wrap round.
template <class T>
WS_INLINE auto wrapping(T a) {
  if constexpr (is_real<T>) {
    return a;
  } else if constexpr (sizeof(T) == 8) {
    return static_cast<u64>(a);
  } else {
    return static_cast<u32>(a);
  }
}
template <class T>
WS_INLINE T add(T a, T b) {
  return static_cast<T>(wrapping(a) + wrapping(b));
}
template <class T>
WS_INLINE T sub(T a, T b) {
  return static_cast<T>(wrapping(a) - wrapping(b));
}
template <class T>
WS_INLINE T mul(T a, T b) {
  return static_cast<T>(wrapping(a) * wrapping(b));
}
template <class T>
WS_INLINE T neg(T a) {
  return sub(T(0), a);
}

template <class T>
WS_INLINE T abs(T a) {
  if constexpr (is_real<T>) {
    return ::fabs(a);
  } else {
    return static_cast<i64>(a) < 0 ? neg(a) : a;
  }
}

template <class T>
WS_INLINE bool sign_bit(T a) {
  if constexpr (is_real<T>) {
    return ::copysign(T(1), a) < 0;
  } else {
    return static_cast<i64>(a) < 0;
  }
}

template <class T>
WS_INLINE T fmod(T a, T b) {
  if constexpr (is_real<T>) {
    return ::fmod(a, b);
  } else {
    return b == 0 || static_cast<i64>(b) == -1 ? 0 : a % b;
  }
}

template <class T>
WS_INLINE bool opposes(T rest, T divisor) {
  return rest != 0 && sign_bit(rest) != sign_bit(divisor);
}

template <class T>
WS_INLINE T remainder(T a, T b) {
  const T rest = ws::fmod(a, b);
  return opposes(rest, b) ? rest + b : rest;
}

template <class T>
WS_INLINE T trunc_div(T a, T b) {
  if constexpr (is_real<T>) {
    return ::trunc(a / b);
  } else {
    return b == 0 ? 0 : static_cast<i64>(b) == -1 ? neg(a) : a / b;
  }
}

template <class T>
WS_INLINE T floor_div(T a, T b) {
  const T rest = ws::fmod(a, b);
  if constexpr (is_real<T>) {
    if (b == 0) return a / b;
    const T quotient = (a - rest) / b - opposes(rest, b);
    return quotient == 0 ? ::copysign(T(0), a / b) : ::rint(quotient);
  } else {
    return trunc_div(a, b) - opposes(rest, b);
  }
}

template <class T>
WS_INLINE T pow(T base, T exponent) {
  if constexpr (is_real<T>) {
    return ::pow(base, exponent);
  } else {
    if (sign_bit(exponent)) return base == 1 ? 1 : static_cast<i64>(base) == -1 ? 1 - 2 * (exponent & 1) : 0;
    T result = 1;
    for (; exponent != 0; exponent >>= 1, base = mul(base, base)) result = exponent & 1 ? mul(result, base) : result;
    return result;
  }
}

// NaN comes through.
template <class T>
WS_INLINE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
WS_INLINE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}
WS_INLINE float maximum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return maximum<float>(a, b);
#endif
}
WS_INLINE float minimum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return minimum<float>(a, b);
#endif
}

template <class T>
WS_INLINE T shift_left(T a, T b) {
  return static_cast<u64>(b) < 8 * sizeof(T) ? static_cast<T>(wrapping(a) << b) : T(0);
}
template <class T>
WS_INLINE T shift_right(T a, T b) {
  return static_cast<u64>(b) < 8 * sizeof(T) ? static_cast<T>(a >> b) : static_cast<T>(sign_bit(a) ? -1 : 0);
}
template <class T>
WS_INLINE T bit_not(T a) {
  return same<T, bool> ? T(!a) : T(~static_cast<i64>(a));
}

template <class T>
WS_INLINE T and_or(T a, T b, T c) {
  return (a & b) | c;
}
WS_INLINE int and_or(int a, int b, int c) {
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  return a;
}

template <class T>
WS_INLINE T reciprocal(T a) {
  return 1 / a;
}
template <class T>
WS_INLINE T sigmoid(T a) {
  return 1 / (1 + ::exp(-a));
}

namespace approximate {

// Forms on the special-function unit, within a few parts in a million: enough for a result of 16 bits or of TF32.
constexpr float kLog2E = 1.4426950408889634f;

/// These two treat numbers below 2^-126 as zero.
WS_INLINE float flushed_exp2(float a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}
WS_INLINE float flushed_reciprocal(float a) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

WS_INLINE float exp2(float a) {
  asm("ex2.approx.f32 %0, %0;" : "+f"(a));
  return a;
}
/// The square reaches the subnormal numbers in two instructions fewer than `exp2` does.
WS_INLINE float exp(float a) {
  const float root = flushed_exp2(a * (kLog2E / 2));
  return __fmul_rn(root, root);
}
WS_INLINE float div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
WS_INLINE float reciprocal(float a) { return div(1.0f, a); }
WS_INLINE float sqrt(float a) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(a));
  return a;
}
WS_INLINE float sigmoid(float a) { return flushed_reciprocal(1.0f + flushed_exp2(a * -kLog2E)); }

WS_INLINE float tanh(float a) {
  const float far = 1.0f - 2.0f * flushed_reciprocal(1.0f + flushed_exp2(a * (2 * kLog2E)));
  return ::fabsf(a) < 0.0625f ? a - a * a * a * (1.0f / 3) : far;
}

/// Near 0, where 1 + a would lose its bits, it is the series of 2 atanh(a / (2 + a)).
WS_INLINE float log1p(float a) {
  float far = 1.0f + a;
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(far));
  const float r = flushed_reciprocal(2.0f + a);
  const float s2 = (a * r) * (a * r);
  return ::fabsf(a) < 0.25f ? a * (r * (2.0f + s2 * (2.0f / 3 + s2 * 0.4f))) : far * (1 / kLog2E);
}

/// 1 - 2^(x p(x)) at x = |a|, where x p(x) is a minimax fit of log2(erfc(x)) up to 4.
WS_INLINE float erf(float a) {
  const float x = minimum(::fabsf(a), 4.0f);
  const float p = (((-0.0029638505f * x + 0.029676182f) * x - 0.14879379f) * x - 0.9184339f) * x - 1.6279035f;
  return ::copysignf(1.0f - flushed_exp2(x * p), a);
}

}  // namespace approximate
}  // namespace ws
