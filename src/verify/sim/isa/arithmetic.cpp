// Integer arithmetic, and the way to float arithmetic of the same name.
#include <algorithm>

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

Type take_integer_type(Decoder& d) {
  d.op.saturate = d.take("sat");
  d.op.type = d.type({Type::U16, Type::U32, Type::U64, Type::S16, Type::S32, Type::S64, Type::U16x2, Type::S16x2});
  d.op.from[2] = d.op.type;
  return d.op.type;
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
void decode_with_carry(Decoder& d) {
  d.op.size = kCarries | (d.take("cc") ? kGivesCarry : 0);
  Type type = d.op.type = d.type({Type::U32, Type::S32, Type::U64, Type::S64});
  if (kOperation == Arithmetic::MultiplyAdd) {
    d.op.mode = d.require({"lo", "hi"});
    d.bind(type, {type, type, type});
  } else {
    d.bind(type, {type, type});
  }
  d.emit(run_with_carry<kOperation>);
}

void decode_add(Decoder& d) {
  if (d.take("cc")) return decode_with_carry<Arithmetic::Add, kGivesCarry>(d);
  Type type = take_integer_type(d);
  d.bind(type, {type, type});
  if (wraps_in_32_bits(d.op)) return d.emit(lanewise([](uint32_t a, uint32_t b) { return a + b; }));
  if (bits_of(type) == 64) return d.emit(lanewise([](uint64_t a, uint64_t b) { return a + b; }));
  d.emit(exact([](const Op&, Wide a, Wide b, Wide) { return a + b; }));
}

void decode_subtract(Decoder& d) {
  if (d.take("cc")) return decode_with_carry<Arithmetic::Subtract, kGivesCarry>(d);
  Type type = take_integer_type(d);
  d.bind(type, {type, type});
  if (wraps_in_32_bits(d.op)) return d.emit(lanewise([](uint32_t a, uint32_t b) { return a - b; }));
  if (bits_of(type) == 64) return d.emit(lanewise([](uint64_t a, uint64_t b) { return a - b; }));
  d.emit(exact([](const Op&, Wide a, Wide b, Wide) { return a - b; }));
}

/// mul is mad with an addend of zero.
void decode_product(Decoder& d, bool adds) {
  if (adds && d.take("cc")) return decode_with_carry<Arithmetic::MultiplyAdd, kGivesCarry>(d);
  d.op.mode = d.require({"lo", "hi", "wide"});
  Type type = take_integer_type(d);
  if (is_packed(type) || (d.op.mode == kWhole && bits_of(type) == 64)) d.unsupported();
  // The next enumerator is the type twice as wide.
  Type result = d.op.from[2] = d.op.mode == kWhole ? static_cast<Type>(static_cast<int>(type) + 1) : type;
  adds ? d.bind(result, {type, type, result}) : d.bind(result, {type, type});

  if (d.op.mode == kLow && wraps_in_32_bits(d.op)) {
    d.emit(lanewise([](uint32_t a, uint32_t b, uint32_t c) { return a * b + c; }));
  } else if (d.op.mode == kLow && bits_of(type) == 64) {
    d.emit(lanewise([](uint64_t a, uint64_t b, uint64_t c) { return a * b + c; }));
  } else if (d.op.mode == kWhole && type == Type::U32) {
    d.emit(lanewise([](uint32_t a, uint32_t b, uint64_t c) { return uint64_t{a} * b + c; }));
  } else if (d.op.mode == kWhole && type == Type::S32) {
    d.emit(lanewise([](int32_t a, int32_t b, uint64_t c) { return static_cast<uint64_t>(int64_t{a} * b) + c; }));
  } else if (d.op.mode == kHigh && type == Type::U32) {
    d.emit(
        lanewise([](uint32_t a, uint32_t b, uint32_t c) { return static_cast<uint32_t>(uint64_t{a} * b >> 32) + c; }));
  } else {
    d.emit(exact([](const Op& op, Wide a, Wide b, Wide c) { return product(op, a, b) + c; }));
  }
}

void decode_product24(Decoder& d, bool adds) {
  d.op.mode = d.require({"lo", "hi"});
  d.op.saturate = d.take("sat");
  Type type = d.op.type = d.op.from[2] = d.type({Type::U32, Type::S32});
  adds ? d.bind(type, {type, type, type}) : d.bind(type, {type, type});
  d.emit(exact([](const Op& op, Wide a, Wide b, Wide c) {
    auto low24 = [&](Wide value) { return extend(static_cast<uint64_t>(value) << 8, op.type) >> 8; };
    return widen(low24(a) * low24(b) >> (op.mode == kHigh ? 16 : 0), op.type) + c;
  }));
}

// Division by zero is unspecified; a GPU gives all ones.
void decode_divide(Decoder& d) {
  Type type = take_integer_type(d);
  d.bind(type, {type, type});
  d.emit(exact([](const Op&, Wide a, Wide b, Wide) { return b == 0 ? -1 : a / b; }));
}

void decode_remainder(Decoder& d) {
  Type type = take_integer_type(d);
  d.bind(type, {type, type});
  d.emit(exact([](const Op&, Wide a, Wide b, Wide) { return b == 0 ? -1 : a % b; }));
}

template <bool kLargest>
void decode_extremum(Decoder& d) {
  d.op.mode = d.take("relu");
  Type type = take_integer_type(d);
  d.bind(type, {type, type});
  if (type == Type::S32 && d.op.mode == 0) {
    return d.emit(lanewise([](int32_t a, int32_t b) { return (a > b) == kLargest ? a : b; }));
  }
  d.emit(exact([](const Op& op, Wide a, Wide b, Wide) {
    Wide chosen = (a > b) == kLargest ? a : b;
    return op.mode != 0 && chosen < 0 ? 0 : chosen;
  }));
}

void decode_absolute(Decoder& d) {
  Type type = take_integer_type(d);
  d.bind(type, {type});
  d.emit(exact([](const Op&, Wide a, Wide, Wide) { return a < 0 ? -a : a; }));
}

void decode_negate(Decoder& d) {
  Type type = take_integer_type(d);
  d.bind(type, {type});
  if (wraps_in_32_bits(d.op)) return d.emit(lanewise([](uint32_t a) { return -a; }));
  d.emit(exact([](const Op&, Wide a, Wide, Wide) { return -a; }));
}

void decode_sad(Decoder& d) {
  Type type = take_integer_type(d);
  d.bind(type, {type, type, type});
  d.emit(exact([](const Op&, Wide a, Wide b, Wide c) { return c + (a < b ? b - a : a - b); }));
}

template <int kTerms>
void decode_dot_product(Decoder& d) {
  d.op.mode = kTerms == 2 ? d.require({"lo", "hi"}) : 0;
  bool a_signed = d.type({Type::U32, Type::S32}) == Type::S32;
  d.op.from[0] = kTerms == 2 ? (a_signed ? Type::S16 : Type::U16) : (a_signed ? Type::S8 : Type::U8);
  d.op.from[1] = d.type({Type::U32, Type::S32}) == Type::S32 ? Type::S8 : Type::U8;
  d.bind(Type::B32, {Type::B32, Type::B32, Type::B32});
  d.emit(+[](const Op& op, const Values& in) {
    uint64_t sum = in.c;
    for (int i = 0; i < kTerms; ++i) {
      sum += extend(in.a >> (i * 32 / kTerms), op.from[0]) * extend(in.b >> (8 * i + 16 * op.mode), op.from[1]);
    }
    return sum;
  });
}

void decode_multiply(Decoder& d) { decode_product(d, false); }
void decode_multiply_add(Decoder& d) { decode_product(d, true); }

template <Arithmetic kOperation, void (*DecodeInteger)(Decoder&)>
void by_type(Decoder& d) {
  is_float(d.peek_type().value_or(Type::B32)) ? decode_float_arithmetic(d, kOperation) : DecodeInteger(d);
}

}  // namespace

InstructionTable arithmetic_instructions() {
  static constexpr InstructionEntry kTable[] = {
      {"add", by_type<Arithmetic::Add, decode_add>},
      {"sub", by_type<Arithmetic::Subtract, decode_subtract>},
      {"mul", by_type<Arithmetic::Multiply, decode_multiply>},
      {"mad", by_type<Arithmetic::MultiplyAdd, decode_multiply_add>},
      {"div", by_type<Arithmetic::Divide, decode_divide>},
      {"min", by_type<Arithmetic::Minimum, decode_extremum<false>>},
      {"max", by_type<Arithmetic::Maximum, decode_extremum<true>>},
      {"abs", by_type<Arithmetic::Absolute, decode_absolute>},
      {"neg", by_type<Arithmetic::Negate, decode_negate>},
      {"rem", decode_remainder},
      {"sad", decode_sad},
      {"mul24", [](Decoder& d) { decode_product24(d, false); }},
      {"mad24", [](Decoder& d) { decode_product24(d, true); }},
      {"dp2a", decode_dot_product<2>},
      {"dp4a", decode_dot_product<4>},
      {"addc", decode_with_carry<Arithmetic::Add, kTakesCarry>},
      {"subc", decode_with_carry<Arithmetic::Subtract, kTakesCarry>},
      {"madc", decode_with_carry<Arithmetic::MultiplyAdd, kTakesCarry>},
  };
  return kTable;
}

}  // namespace warpsmith::sim
