#include "verify/sim/isa/floats.h"

#include <algorithm>
#include <cmath>

namespace warpsmith::sim {
namespace {

struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  int padding = 0;  // unused low bits
  bool has_infinity = true;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t sign() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
  uint64_t largest() const { return has_infinity ? sign() - (uint64_t{1} << fraction_bits) - 1 : sign() - 2; }
};

constexpr FloatFormat format_of(Type type) {
  switch (type) {
    case Type::E4M3:
      return {4, 3, 0, false};
    case Type::E5M2:
      return {5, 2};
    case Type::F16:
      return {5, 10};
    case Type::BF16:
      return {8, 7};
    case Type::TF32:
      return {8, 10, 13};
    case Type::F64:
      return {11, 52};
    default:
      return {8, 23};
  }
}

bool rounds_away(Rounding rounding, bool negative, bool odd, uint64_t rest, uint64_t half) {
  switch (rounding) {
    case Rounding::Nearest:
      return rest > half || (rest == half && odd);

    case Rounding::Down:
      return rest != 0 && negative;
    case Rounding::Up:
      return rest != 0 && !negative;
    default:
      return false;
  }
}

}  // namespace

double float_value(uint64_t bits, Type type) {
  if (type == Type::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (type == Type::F64) return std::bit_cast<double>(bits);
  FloatFormat format = format_of(type);
  bits >>= format.padding;
  uint64_t magnitude = bits & (format.sign() - 1);
  double value = format.has_infinity && magnitude == format.largest() + 1 ? INFINITY : NAN;
  if (magnitude <= format.largest()) {
    int exponent = std::max(static_cast<int>(magnitude >> format.fraction_bits), 1);
    auto significand = static_cast<int64_t>(magnitude - (uint64_t{1} << format.fraction_bits) * (exponent - 1));
    uint64_t unit = 1023 + exponent - format.bias() - format.fraction_bits;
    value = static_cast<double>(significand) * std::bit_cast<double>(unit << 52);
  }
  return bits & format.sign() ? -value : value;
}

uint64_t float_bits(double value, Type type, Rounding rounding, bool finite) {
  auto bits = std::bit_cast<uint64_t>(value);
  if (type == Type::F64) return bits;
  FloatFormat format = format_of(type);
  if (std::isnan(value)) return (format.sign() - 1) << format.padding;

  bool negative = std::signbit(value);
  auto field = static_cast<int>(bits >> 52 & 0x7ff);
  uint64_t significand = (bits & ((uint64_t{1} << 52) - 1)) | (field != 0 ? uint64_t{1} << 52 : 0);
  int above_subnormal = std::max(field, 1) - 1023 - (1 - format.bias());
  int dropped = std::min(63, 52 - format.fraction_bits + std::max(0, -above_subnormal));
  uint64_t kept = significand >> dropped;
  kept += rounds_away(rounding, negative, kept & 1, significand - (kept << dropped), uint64_t{1} << (dropped - 1));
  uint64_t magnitude = (static_cast<uint64_t>(std::max(above_subnormal, 0)) << format.fraction_bits) + kept;
  if (magnitude > format.largest()) {
    bool overflows = std::isinf(value) || rounds_away(rounding, negative, true, 1, 1);
    magnitude = format.largest() + (overflows && !finite ? 1 : 0);
  }
  return (magnitude | (negative ? format.sign() : 0)) << format.padding;
}

uint64_t flush_subnormal(uint64_t bits, Type type) {
  FloatFormat format = format_of(type);
  uint64_t sign = format.sign() << format.padding;
  return (bits & (sign - 1)) >> (format.fraction_bits + format.padding) == 0 ? bits & sign : bits;
}

uint64_t flushed_bits(double value, Type type, Rounding rounding) {
  double least_normal = std::bit_cast<double>(static_cast<uint64_t>(1024 - format_of(type).bias()) << 52);
  if (std::fabs(value) < least_normal &&
      std::fabs(float_value(float_bits(2 * value, type, rounding), type)) < 2 * least_normal) {
    value = std::copysign(0.0, value);
  }
  return float_bits(value, type, rounding);
}

double float_minimum(double a, double b) {
  if (std::isnan(a)) return b;
  if (std::isnan(b)) return a;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}

}  // namespace warpsmith::sim
