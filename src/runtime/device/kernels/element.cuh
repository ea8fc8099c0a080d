// Elements of any type and layout. This text and the jobs built on it compile both for the host and for the device.
#ifndef WARPSMITH_ELEMENT_CUH
#define WARPSMITH_ELEMENT_CUH

#ifndef __CUDACC_RTC__
#include <cmath>
#include <cstring>
#endif

namespace warpsmith::sweeps {

#ifndef __CUDACC_RTC__
using std::fabs;
using std::fma;
using std::memcpy;
#endif

using i64 = long long;
using u64 = unsigned long long;

/// In the order of DType.
enum class Type : int { Bool, U8, I8, I16, I32, I64, E4M3, E4M3FNUZ, E5M2, F16, BF16, F32, F64 };

template <class To, class From>
To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

inline double infinity() { return same_bits<double>(0x7ffULL << 52); }
inline double not_a_number() { return same_bits<double>(0xfffULL << 51); }
inline bool is_nan(double value) { return !(fabs(value) <= infinity()); }
inline bool is_finite(double value) { return fabs(value) < infinity(); }

inline float from_f16(unsigned bits) {
  const unsigned magnitude = bits & 0x7fff;
  float value = same_bits<float>((magnitude << 13) + (112U << 23));
  if (magnitude < 0x400) value = static_cast<float>(magnitude) * 0x1p-24f;
  if (magnitude >= 0x7c00) value = same_bits<float>(magnitude << 13 | 0x7f800000);
  return (bits & 0x8000) != 0 ? -value : value;
}

inline unsigned to_f16(float value) {
  const auto bits = same_bits<unsigned>(value);
  const unsigned sign = bits >> 16 & 0x8000;
  const unsigned magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return 0x7e00;
  if (magnitude >= 0x477ff000) return sign | 0x7c00;
  // Adding one half leaves a subnormal's rounded bits at the bottom of the sum.
  if (magnitude < 113U << 23) return sign | (same_bits<unsigned>(same_bits<float>(magnitude) + 0.5f) & 0x7ff);
  return sign | (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

inline unsigned to_bf16(float value) {
  const auto bits = same_bits<unsigned>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_e4m3(unsigned bits) {
  return (bits & 0x7f) == 0x7f ? from_f16(0x7e00) : 256 * from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

/// A number too large for the type becomes its largest; an infinity stays one only in E5M2.
inline unsigned to_fp8(float value, bool e4m3) {
  const auto bits = same_bits<unsigned>(value);
  const unsigned sign = bits >> 24 & 0x80;
  const unsigned magnitude = bits & 0x7fffffff;
  const unsigned dropped = e4m3 ? 20 : 21;
  const unsigned rebias = e4m3 ? 120U << 23 : 112U << 23;
  if (magnitude > 0x7f800000) return 0x7f;
  if (magnitude == 0x7f800000 && !e4m3) return sign | 0x7c;
  if (same_bits<float>(magnitude) >= (e4m3 ? 448.0f : 57344.0f)) return sign | (e4m3 ? 0x7e : 0x7b);
  if (magnitude < rebias + (1U << 23))
    return sign | (same_bits<unsigned>(same_bits<float>(magnitude) + (e4m3 ? 0x1p14f : 0x1p7f)) & 0xf);
  return sign | (magnitude - rebias + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
}

inline float from_e4m3fnuz(unsigned bits) {
  return bits == 0x80 ? from_f16(0x7e00) : 128 * from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

/// Twice the number has the same bits in E4M3, but for the largest, which are E4M3's NaN.
inline unsigned to_e4m3fnuz(float value) {
  if (is_nan(value)) return 0x80;
  const unsigned bits = to_fp8(2 * value, true) + (value > 232 || value < -232 ? 1 : 0);
  return bits == 0x80 ? 0 : bits;
}

/// An array in device memory.
struct Array {
  void* data = nullptr;
  Type type = Type::U8;

  bool is_float() const { return type >= Type::E4M3; }
  int width() const {
    if (type <= Type::I8 || (type >= Type::E4M3 && type <= Type::E5M2)) return 1;
    if (type == Type::I64 || type == Type::F64) return 8;
    return type == Type::I32 || type == Type::F32 ? 4 : 2;
  }

  u64 bits(i64 i) const {
    if (width() == 4) return static_cast<const unsigned*>(data)[i];
    if (width() == 2) return static_cast<const unsigned short*>(data)[i];
    return width() == 8 ? static_cast<const u64*>(data)[i] : static_cast<const unsigned char*>(data)[i];
  }

  void set_bits(i64 i, u64 bits) const {
    if (width() == 1) static_cast<unsigned char*>(data)[i] = static_cast<unsigned char>(bits);
    if (width() == 2) static_cast<unsigned short*>(data)[i] = static_cast<unsigned short>(bits);
    if (width() == 4) static_cast<unsigned*>(data)[i] = static_cast<unsigned>(bits);
    if (width() == 8) static_cast<u64*>(data)[i] = bits;
  }

  i64 integer_of(u64 bits) const {
    const int unused = type <= Type::U8 ? 0 : 64 - 8 * width();
    return static_cast<i64>(bits << unused) >> unused;
  }

  double real_of(u64 bits) const {
    if (type == Type::F32) return same_bits<float>(static_cast<unsigned>(bits));
    if (type == Type::BF16) return same_bits<float>(static_cast<unsigned>(bits) << 16);
    if (type == Type::F16) return from_f16(static_cast<unsigned>(bits));
    if (type == Type::E5M2) return from_f16(static_cast<unsigned>(bits) << 8);
    if (type == Type::E4M3) return from_e4m3(static_cast<unsigned>(bits));
    if (type == Type::E4M3FNUZ) return from_e4m3fnuz(static_cast<unsigned>(bits));
    return type == Type::F64 ? same_bits<double>(bits) : static_cast<double>(integer_of(bits));
  }

  double real(i64 i) const { return real_of(bits(i)); }

  /// For float types. Every NaN is stored as the same bits.
  void set_real(i64 i, double value) const {
    const auto single = static_cast<float>(value);
    if (type == Type::F64) set_bits(i, same_bits<u64>(is_nan(value) ? not_a_number() : value));
    if (type == Type::F32) set_bits(i, is_nan(value) ? 0x7fc00000 : same_bits<unsigned>(single));
    if (type == Type::BF16) set_bits(i, to_bf16(single));
    if (type == Type::F16) set_bits(i, to_f16(single));
    if (type == Type::E4M3 || type == Type::E5M2) set_bits(i, to_fp8(single, type == Type::E4M3));
    if (type == Type::E4M3FNUZ) set_bits(i, to_e4m3fnuz(single));
  }
};

/// Where the elements of a tensor lie, with dimensions merged where they can be.
struct Layout {
  static constexpr int kMaxRank = 12;
  int rank = 0;
  i64 sizes[kMaxRank] = {};  // innermost first
  i64 strides[kMaxRank] = {};

  i64 offset(i64 position) const {
    i64 total = 0;
    for (int d = 0; d + 1 < rank; ++d) {
      const i64 outer = position / sizes[d];
      total += (position - outer * sizes[d]) * strides[d];
      position = outer;
    }
    return rank == 0 ? 0 : total + position * strides[rank - 1];
  }
};

/// SplitMix64's output number `index` from `seed`.
inline u64 random_bits(u64 seed, u64 index) {
  u64 z = seed + (index + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
  return z ^ z >> 31;
}

/// The result of a job that only writes.
struct Nothing {
  i64 unused = 0;
  void merge(const Nothing& /*other*/) {}
};

}  // namespace warpsmith::sweeps

#endif
