// Integer arithmetic, and the way to float arithmetic of the same name.
#include <algorithm>
#include <functional>

#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"

namespace warpsmith::sim {
namespace {

using Wide = __int128_t;
enum ProductPart : uint32_t { kLow, kHigh, kWhole };

Wide widen(uint64_t bits, Type type) {
  return is_signed(type) ? Wide{extend(bits, type)} : Wide{static_cast<uint64_t>(extend(bits, type))};
}

Wide clamp_to_s32(Wide value) { return std::clamp<Wide>(value, INT32_MIN, INT32_MAX); }

Wide product(const Op& op, Wide a, Wide b) {
  auto whole = static_cast<Wide>(static_cast<__uint128_t>(a) * static_cast<__uint128_t>(b));
  return op.mode == kHigh ? whole >> bits_of(op.type) : op.mode == kLow ? static_cast<uint64_t>(whole) : whole;
}

/// F on the exact values of the operands, for each element of a packed type.
template <class F>
ScalarFunction exact(F) {
  return [](const Op& op, const Values& in) -> uint64_t {
    Type element = element_of(op.type);
    auto apply = [&](int shift) {
      Wide result =
          F{}(op, widen(in.a >> shift, element), widen(in.b >> shift, element), widen(in.c >> shift, op.from[2]));
      return static_cast<uint64_t>(op.saturate ? clamp_to_s32(result) : result);
    };
    return is_packed(op.type) ? (apply(0) & 0xffff) | apply(16) << 16 : apply(0);
  };
}

Type take_integer_type(Translator& t) {
  t.op.saturate = t.take("sat");
  t.op.type = t.type({Type::U16, Type::U32, Type::U64, Type::S16, Type::S32, Type::S64, Type::U16x2, Type::S16x2});
  t.op.from[2] = t.op.type;
  return t.op.type;
}

/// Whether the result depends only on the low 32 bits of the operands.
bool wraps_in_32_bits(const Op& op) { return bits_of(op.type) <= 32 && !is_packed(op.type) && !op.saturate; }

// Extended precision: add.cc, addc, sub.cc, subc, mad.cc and madc.
constexpr uint32_t kTakesCarry = 1;
constexpr uint32_t kGivesCarry = 2;

template <Arithmetic kOperation>
void run_with_carry(Warp& warp, const Op& op, Mask lanes) {
  Type bits = op.wide_result ? Type::U64 : Type::U32;
  for (int lane : LanesOf{lanes}) {
    uint64_t a = warp.read64(op.r[1], lane);
    uint64_t b = warp.read64(op.r[2], lane);
    if (kOperation == Arithmetic::MultiplyAdd) {
      a = static_cast<uint64_t>(product(op, widen(a, op.type), widen(b, op.type)));
      b = warp.read64(op.r[3], lane);
    }
    Wide addend = widen(b, bits) + (op.size & kTakesCarry ? warp.rows[kCarry][lane] : 0);
    Wide total = widen(a, bits) + (kOperation == Arithmetic::Subtract ? -addend : addend);
    if (op.size & kGivesCarry) warp.rows[kCarry][lane] = (total >> bits_of(bits)) != 0;
    warp.rows[op.r[0]][lane] = static_cast<uint32_t>(total);
    if (op.wide_result) warp.rows[op.r[0] + 1][lane] = static_cast<uint32_t>(total >> 32);
  }
}

template <Arithmetic kOperation, uint32_t kCarries>
void translate_with_carry(Translator& t) {
  t.op.size = kCarries | (t.take("cc") ? kGivesCarry : 0);
  Type type = t.op.type = t.type({Type::U32, Type::S32, Type::U64, Type::S64});
  if (kOperation == Arithmetic::MultiplyAdd) {
    t.op.mode = t.require({"lo", "hi"});
    t.bind(type, {type, type, type});
  } else {
    t.bind(type, {type, type});
  }
  t.emit(run_with_carry<kOperation>);
}

template <Arithmetic kOperation, class Sum>
void translate_sum(Translator& t) {
  if (t.take("cc")) return translate_with_carry<kOperation, kGivesCarry>(t);
  Type type = take_integer_type(t);
  t.bind(type, {type, type});
  if (wraps_in_32_bits(t.op)) return t.emit(lanewise([](uint32_t a, uint32_t b) { return Sum{}(a, b); }));
  if (bits_of(type) == 64) return t.emit(lanewise([](uint64_t a, uint64_t b) { return Sum{}(a, b); }));
  t.emit(exact([](const Op&, Wide a, Wide b, Wide) { return Sum{}(a, b); }));
}

/// mul is mad with an addend of zero.
template <bool kAdds>
void translate_product(Translator& t) {
  if (kAdds && t.take("cc")) return translate_with_carry<Arithmetic::MultiplyAdd, kGivesCarry>(t);
  t.op.mode = t.require({"lo", "hi", "wide"});
  Type type = take_integer_type(t);
  if (is_packed(type) || (t.op.mode == kWhole && bits_of(type) == 64)) t.unsupported();
  // The next enumerator is the type twice as wide.
  Type result = t.op.from[2] = t.op.mode == kWhole ? static_cast<Type>(static_cast<int>(type) + 1) : type;
  kAdds ? t.bind(result, {type, type, result}) : t.bind(result, {type, type});

  if (t.op.mode == kLow && wraps_in_32_bits(t.op)) {
    t.emit(lanewise([](uint32_t a, uint32_t b, uint32_t c) { return a * b + c; }));
  } else if (t.op.mode == kLow && bits_of(type) == 64) {
    t.emit(lanewise([](uint64_t a, uint64_t b, uint64_t c) { return a * b + c; }));
  } else if (t.op.mode == kWhole && type == Type::U32) {
    t.emit(lanewise([](uint32_t a, uint32_t b, uint64_t c) { return uint64_t{a} * b + c; }));
  } else if (t.op.mode == kWhole && type == Type::S32) {
    t.emit(lanewise([](int32_t a, int32_t b, uint64_t c) { return static_cast<uint64_t>(int64_t{a} * b) + c; }));
  } else if (t.op.mode == kHigh && type == Type::U32) {
    t.emit(
        lanewise([](uint32_t a, uint32_t b, uint32_t c) { return static_cast<uint32_t>(uint64_t{a} * b >> 32) + c; }));
  } else {
    t.emit(exact([](const Op& op, Wide a, Wide b, Wide c) { return product(op, a, b) + c; }));
  }
}

template <bool kAdds>
void translate_product24(Translator& t) {
  t.op.mode = t.require({"lo", "hi"});
  t.op.saturate = t.take("sat");
  Type type = t.op.type = t.op.from[2] = t.type({Type::U32, Type::S32});
  kAdds ? t.bind(type, {type, type, type}) : t.bind(type, {type, type});
  t.emit(exact([](const Op& op, Wide a, Wide b, Wide c) {
    auto low24 = [&](Wide value) { return extend(static_cast<uint64_t>(value) << 8, op.type) >> 8; };
    return widen(low24(a) * low24(b) >> (op.mode == kHigh ? 16 : 0), op.type) + c;
  }));
}

// Division by zero is unspecified; a GPU gives all ones.
template <class Division>
void translate_division(Translator& t) {
  Type type = take_integer_type(t);
  t.bind(type, {type, type});
  t.emit(exact([](const Op&, Wide a, Wide b, Wide) { return b == 0 ? -1 : Division{}(a, b); }));
}

template <bool kLargest>
void translate_extremum(Translator& t) {
  t.op.mode = t.take("relu");
  Type type = take_integer_type(t);
  t.bind(type, {type, type});
  if (type == Type::S32 && t.op.mode == 0) {
    return t.emit(lanewise([](int32_t a, int32_t b) { return (a > b) == kLargest ? a : b; }));
  }
  t.emit(exact([](const Op& op, Wide a, Wide b, Wide) {
    Wide chosen = (a > b) == kLargest ? a : b;
    return op.mode != 0 && chosen < 0 ? 0 : chosen;
  }));
}

void translate_absolute(Translator& t) {
  Type type = take_integer_type(t);
  t.bind(type, {type});
  t.emit(exact([](const Op&, Wide a, Wide, Wide) { return a < 0 ? -a : a; }));
}

void translate_negate(Translator& t) {
  Type type = take_integer_type(t);
  t.bind(type, {type});
  if (wraps_in_32_bits(t.op)) return t.emit(lanewise([](uint32_t a) { return -a; }));
  t.emit(exact([](const Op&, Wide a, Wide, Wide) { return -a; }));
}

void translate_sad(Translator& t) {
  Type type = take_integer_type(t);
  t.bind(type, {type, type, type});
  t.emit(exact([](const Op&, Wide a, Wide b, Wide c) { return c + (a < b ? b - a : a - b); }));
}

template <int kTerms>
void translate_dot_product(Translator& t) {
  t.op.mode = kTerms == 2 ? t.require({"lo", "hi"}) : 0;
  bool a_signed = t.type({Type::U32, Type::S32}) == Type::S32;
  t.op.from[0] = kTerms == 2 ? (a_signed ? Type::S16 : Type::U16) : (a_signed ? Type::S8 : Type::U8);
  t.op.from[1] = t.type({Type::U32, Type::S32}) == Type::S32 ? Type::S8 : Type::U8;
  t.bind(Type::B32, {Type::B32, Type::B32, Type::B32});
  t.emit(+[](const Op& op, const Values& in) {
    uint64_t sum = in.c;
    for (int i = 0; i < kTerms; ++i) {
      sum += extend(in.a >> (i * 32 / kTerms), op.from[0]) * extend(in.b >> (8 * i + 16 * op.mode), op.from[1]);
    }
    return sum;
  });
}

template <Arithmetic kOperation, void (*TranslateInteger)(Translator&)>
void by_type(Translator& t) {
  is_float(t.peek_type().value_or(Type::B32)) ? translate_float_arithmetic(t, kOperation) : TranslateInteger(t);
}

}  // namespace

InstructionTable arithmetic_instructions() {
  return {
      {"add", by_type<Arithmetic::Add, translate_sum<Arithmetic::Add, std::plus<>>>},
      {"sub", by_type<Arithmetic::Subtract, translate_sum<Arithmetic::Subtract, std::minus<>>>},
      {"mul", by_type<Arithmetic::Multiply, translate_product<false>>},
      {"mad", by_type<Arithmetic::MultiplyAdd, translate_product<true>>},
      {"div", by_type<Arithmetic::Divide, translate_division<std::divides<>>>},
      {"min", by_type<Arithmetic::Minimum, translate_extremum<false>>},
      {"max", by_type<Arithmetic::Maximum, translate_extremum<true>>},
      {"abs", by_type<Arithmetic::Absolute, translate_absolute>},
      {"neg", by_type<Arithmetic::Negate, translate_negate>},
      {"rem", translate_division<std::modulus<>>},
      {"sad", translate_sad},
      {"mul24", translate_product24<false>},
      {"mad24", translate_product24<true>},
      {"dp2a", translate_dot_product<2>},
      {"dp4a", translate_dot_product<4>},
      {"addc", translate_with_carry<Arithmetic::Add, kTakesCarry>},
      {"subc", translate_with_carry<Arithmetic::Subtract, kTakesCarry>},
      {"madc", translate_with_carry<Arithmetic::MultiplyAdd, kTakesCarry>},
  };
}

}  // namespace warpsmith::sim
