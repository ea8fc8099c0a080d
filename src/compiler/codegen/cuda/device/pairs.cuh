// Work on two 16-bit floats in one register, the first in the low half. Each result is rounded to T.
#pragma once

#include "types.cuh"

namespace ws {

template <class T>
WS_INLINE u32 pair_fma(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (same<T, bf16>) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

template <class T>
constexpr u32 kPairOfOnes = same<T, bf16> ? 0x3f803f80 : 0x3c003c00;
constexpr u32 kPairOfSigns = 0x80008000;

template <class T>
WS_INLINE u32 pair_add(u32 a, u32 b) {
  return pair_fma<T>(b, kPairOfOnes<T>, a);
}

template <class T>
WS_INLINE u32 pair_sub(u32 a, u32 b) {
  return pair_fma<T>(b, kPairOfOnes<T> | kPairOfSigns, a);
}

template <class T>
WS_INLINE u32 pair_mul(u32 a, u32 b) {
  return pair_fma<T>(a, b, kPairOfSigns);
}

WS_INLINE u32 pair_where(bool first, bool second, u32 a, u32 b) {
  const u32 mask = (first ? 0xffffu : 0) | (second ? 0xffff0000u : 0);
  return (a & mask) | (b & ~mask);
}

WS_INLINE u32 and_xor(u32 word, u32 mask, u32 flipped) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(word), "r"(mask), "r"(flipped));
  return result;
}

/// A field of `Bits` bits that starts at bit `at` of a word. All but the word is constant once loops are unrolled.
/// Masked into the fraction of a T whose exponent gives its lowest bit the weight 1, it adds itself to that T's `lead`.
template <class T, int Bits, bool Signed>
struct BitField {
  static constexpr int kFraction = same<T, bf16> ? 7 : 10;
  u32 word;
  int at;

  /// Fields are moved by whole bytes and by one shift that they share, where that is enough.
  WS_INLINE int shift() const {
    const int bit = at % 8;
    return bit + Bits <= kFraction ? 0 : bit >= 4 && bit - 4 + Bits <= kFraction ? 4 : bit;
  }
  WS_INLINE int low() const { return at % 8 - shift(); }
  WS_INLINE u32 bytes() const { return at / 8 | (at / 8 + 1) % 4 << 4; }
  WS_INLINE u32 mask() const { return ((1 << Bits) - 1) << low(); }
  WS_INLINE u32 sign() const { return Signed ? 1 << (Bits - 1) : 0; }
  WS_INLINE u32 pattern() const {
    return ((kPairOfOnes<T> & 0xffff) + ((kFraction - low()) << kFraction)) | sign() << low();
  }
  WS_INLINE float lead() const { return (1 << (kFraction - low())) + sign(); }

  static WS_INLINE bool is_exact(double x) {
    const bool in_range = x == 0 || (x * x >= 1 && x * x < 0x1p31);
    return in_range && bits_as<u64>(x) << (12 + kFraction) == 0;
  }
};

/// field * times + plus, for two fields.
template <class T, int Bits, bool Signed>
WS_INLINE u32 unpack_pair(BitField<T, Bits, Signed> a, BitField<T, Bits, Signed> b, float times, float plus) {
  const u32 spread = __byte_perm(a.word >> a.shift(), b.word >> b.shift(), a.bytes() | (b.bytes() + 0x44) << 8);
  u32 whole;
  if constexpr (Bits > a.kFraction) {
    // A byte is too long for bf16: 128 and its low bits, less 128 or 256 as its top bit says, is the byte as an i8.
    whole = pair_sub<T>(and_xor(spread, 0x007f007f, 0x43004300),
                        and_xor(spread, 0x00800080, Signed ? 0x43004300 : 0x43804380));
    if (!Signed) whole = pair_add<T>(whole, 0x43004300);
  } else {
    const u32 raised = and_xor(spread, a.mask() | b.mask() << 16, a.pattern() | b.pattern() << 16);
    const double first = plus - double{a.lead()} * times;
    const double second = plus - double{b.lead()} * times;
    if (a.is_exact(first) && a.is_exact(second))
      return pair_fma<T>(raised, pack_pair<T>(times, times), pack_pair<T>(first, second));
    whole = pair_sub<T>(raised, pack_pair<T>(a.lead(), b.lead()));
  }
  return times == 1 && plus == 0 ? whole : pair_fma<T>(whole, pack_pair<T>(times, times), pack_pair<T>(plus, plus));
}

}  // namespace ws
