// cvt between all integer and float types.
#include <algorithm>
#include <cmath>

#include "verify/sim/isa/floats.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"

namespace warpsmith::sim {
namespace {

constexpr uint32_t kToWholeNumber = 1;
constexpr uint32_t kClampsNegative = 2;
constexpr uint32_t kStaysFinite = 4;

int64_t lowest_of(Type type) { return is_signed(type) ? INT64_MIN >> (64 - bits_of(type)) : 0; }
uint64_t highest_of(Type type) { return UINT64_MAX >> (64 - bits_of(type) + (is_signed(type) ? 1 : 0)); }

uint64_t integer_to_integer(const Op& op, const Values& in) {
  int64_t value = extend(in.a, op.from[0]);
  if (!op.saturate) return extend(value, op.type);
  if (is_signed(op.from[0]) && value < 0) return std::max(value, lowest_of(op.type));
  return std::min<uint64_t>(value, highest_of(op.type));
}

double source_value(const Op& op, uint64_t bits) {
  Type type = element_of(op.from[0]);
  double value = float_value(op.ftz && type == Type::F32 ? flush_subnormal(bits, type) : bits, type);
  return op.mode & kToWholeNumber ? std::nearbyint(value) : value;
}

uint64_t result_bits(const Op& op, double value) {
  Type type = element_of(op.type);
  if (op.saturate) value = saturated(value);
  if ((op.mode & kClampsNegative) && value <= 0) value = 0;
  if (op.ftz && type == Type::F32) return flushed_bits(value, type, op.rounding);
  return float_bits(value, type, op.rounding, op.mode & kStaysFinite);
}

uint64_t float_to_integer(const Op& op, const Values& in) {
  double value = source_value(op, in.a);
  if (std::isnan(value))
    return op.from[0] == Type::F64 || op.wide_result ? extend(uint64_t{1} << (bits_of(op.type) - 1), op.type) : 0;
  if (value <= static_cast<double>(lowest_of(op.type))) return lowest_of(op.type);
  if (value >= std::ldexp(1, std::bit_width(highest_of(op.type)))) return highest_of(op.type);
  return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
}

uint64_t integer_to_float(const Op& op, const Values& in) {
  int64_t value = extend(in.a, op.from[0]);
  bool negative = is_signed(op.from[0]) && value < 0;
  uint64_t magnitude = negative ? -static_cast<uint64_t>(value) : value;
  // Two exact halves, so that the host rounds only once. For a narrower result the lost bits leave one sticky bit.
  constexpr uint64_t kLost = 0x7ff;
  if (op.type != Type::F64 && magnitude >> 53 != 0 && (magnitude & kLost))
    magnitude = (magnitude & ~kLost) | (kLost + 1);
  double sign = negative ? -1 : 1;
  double upper = sign * 0x1p32 * static_cast<uint32_t>(magnitude >> 32);
  return result_bits(op, upper + sign * static_cast<uint32_t>(magnitude));
}

uint64_t float_to_float(const Op& op, const Values& in) {
  if (!is_packed(op.type)) return result_bits(op, source_value(op, in.a));
  uint64_t upper = is_packed(op.from[0]) ? in.a >> (bits_of(op.from[0]) / 2) : in.a;
  uint64_t lower = is_packed(op.from[0]) ? in.a : in.b;
  return result_bits(op, source_value(op, upper)) << (bits_of(op.type) / 2) | result_bits(op, source_value(op, lower));
}

/// cvt.rna works on the bits, so a NaN only loses its last ones and may become infinite.
uint64_t round_away_to_tf32(const Op& op, const Values& in) {
  constexpr uint32_t kLastPlace = 0x2000;
  constexpr uint32_t kInfinity = 0x7f800000;
  auto bits = static_cast<uint32_t>(in.a);
  if ((bits & INT32_MAX) < kInfinity) bits += kLastPlace / 2;
  bits &= ~(kLastPlace - 1);
  return (op.mode & kStaysFinite) && (bits & INT32_MAX) >= kInfinity ? bits - kLastPlace : bits;
}

uint32_t nearest_bf16(uint32_t bits) {
  return (bits & INT32_MAX) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

Handler fast_conversion(const Op& op) {
  Type to = op.type;
  Type from = op.from[0];
  if (op.ftz || op.mode != 0 || op.rounding != Rounding::Nearest) return nullptr;
  if (op.saturate) {
    if (to != Type::F32 || from != Type::F32) return nullptr;
    return lanewise([](float a) { return a > 0 ? (a < 1 ? a : 1.0F) : 0.0F; });
  }
  if (!is_float(to) && !is_float(from) && bits_of(to) >= 32 && bits_of(from) >= 32) {
    if (bits_of(to) == 32) return copy_row;
    if (bits_of(from) == 64) return copy_two_rows;
    return is_signed(from) ? lanewise([](int32_t a) { return int64_t{a}; })
                           : lanewise([](uint32_t a) { return uint64_t{a}; });
  }
  if (to == Type::F32 && from == Type::S32) return lanewise([](int32_t a) { return static_cast<float>(a); });
  if (to == Type::F32 && from == Type::BF16) return lanewise([](uint32_t a) { return a << 16; });
  if (to == Type::BF16 && from == Type::F32) return lanewise([](uint32_t a) { return nearest_bf16(a); });
  if (to == Type::BF16x2 && from == Type::F32) {
    return lanewise([](uint32_t a, uint32_t b) { return nearest_bf16(a) << 16 | nearest_bf16(b); });
  }
  return nullptr;
}

bool converts(Type type) {
  return is_float(type) ? bits_of(type) >= 16 : bits_of(type) >= 8 && bits_of(type) <= 64 && !is_packed(type);
}

void translate_cvt(Translator& t) {
  Op& op = t.op;
  Type to = op.type = t.type();
  Type from = op.from[0] = t.type();
  if (!converts(to) || !converts(from) || (is_packed(from) && !is_packed(to)) || (is_packed(to) && !is_float(from)))
    t.unsupported();
  if (int whole = t.pick({"rni", "rzi", "rmi", "rpi"}); whole >= 0) {
    op.rounding = static_cast<Rounding>(whole);
    op.mode |= kToWholeNumber;
  } else {
    t.rounding();
  }
  op.ftz = t.take("ftz") && to != Type::F16;  // a GPU ignores it there
  op.saturate = t.take("sat");
  if (t.take("relu")) op.mode |= kClampsNegative;
  if (t.take("satfinite")) op.mode |= kStaysFinite;
  is_packed(to) && !is_packed(from) ? t.bind(to, {from, from}) : t.bind(to, {from});

  if (to == Type::TF32 && from == Type::F32 && t.take("rna")) return t.emit(round_away_to_tf32);
  if (Handler fast = fast_conversion(op)) return t.emit(fast);
  if (is_float(from)) return t.emit(is_float(to) ? float_to_float : float_to_integer);
  t.emit(is_float(to) ? integer_to_float : integer_to_integer);
}

void translate_cvt_pack(Translator& t) {
  t.require({"sat"});
  int target = t.require({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
  t.op.size = 2 << (target / 2);
  t.op.mode = target % 2;
  t.type({Type::S32});
  t.take("b32") ? t.bind(Type::B32, {Type::S32, Type::S32, Type::B32}) : t.bind(Type::B32, {Type::S32, Type::S32});
  t.emit(+[](const Op& op, const Values& in) {
    int64_t ones = (int64_t{1} << op.size) - 1;
    int64_t lowest = op.mode != 0 ? -(ones + 1) / 2 : 0;
    auto field = [&](uint64_t bits) -> uint64_t {
      return std::clamp(extend(bits, Type::S32), lowest, lowest + ones) & ones;
    };
    return (in.c << op.size | field(in.a)) << op.size | field(in.b);
  });
}

}  // namespace

InstructionTable conversion_instructions() { return {{"cvt", translate_cvt}, {"cvt.pack", translate_cvt_pack}}; }

}  // namespace warpsmith::sim
