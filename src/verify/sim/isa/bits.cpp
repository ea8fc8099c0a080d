// Logic, shifts and bit fields.
#include <algorithm>
#include <functional>

#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"

namespace warpsmith::sim {
namespace {

constexpr uint32_t kNoBit = 0xffffffff;

uint64_t low_ones(uint64_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }
uint32_t word(uint64_t bits) { return static_cast<uint32_t>(bits); }

Type take_bits_type(Translator& t) {
  return t.op.type = t.type(
             {Type::B16, Type::B32, Type::B64, Type::U16, Type::U32, Type::U64, Type::S16, Type::S32, Type::S64});
}

Type take_logic_type(Translator& t) { return t.take("pred") ? Type::Pred : take_bits_type(t); }

template <class Logic>
void translate_logic(Translator& t) {
  Type type = take_logic_type(t);
  t.bind(type, {type, type});
  if (bits_of(type) == 64) return t.emit(lanewise([](uint64_t a, uint64_t b) { return Logic{}(a, b); }));
  t.emit(lanewise([](uint32_t a, uint32_t b) { return Logic{}(a, b); }));
}

void translate_not(Translator& t) {
  Type type = take_logic_type(t);
  t.bind(type, {type});
  t.emit(bits_of(type) == 64 ? lanewise([](uint64_t a) { return ~a; }) : lanewise([](uint32_t a) { return ~a; }));
}

void translate_cnot(Translator& t) {
  Type type = take_bits_type(t);
  t.bind(type, {type});
  t.emit(+[](const Op& op, const Values& in) -> uint64_t { return extend(in.a, op.type) == 0; });
}

void run_lop3(Warp& warp, const Op& op, Mask lanes) {
  Row result = {};
  for (uint32_t term = 0; term < 8; ++term) {
    if (!(op.mode >> term & 1)) continue;
    for (int lane = 0; lane < kLanes; ++lane) {
      result[lane] |= (warp.rows[op.r[1]][lane] ^ predicate_of(!(term & 4))) &
                      (warp.rows[op.r[2]][lane] ^ predicate_of(!(term & 2))) &
                      (warp.rows[op.r[3]][lane] ^ predicate_of(!(term & 1)));
    }
  }
  write_lanes(warp.rows[op.r[0]], result, lanes);
}

void translate_lop3(Translator& t) {
  int combine = t.pick({"and", "or"});
  t.type({Type::B32});
  t.result_pair(Type::B32);
  auto [value, predicate] = std::pair(t.op.r[0], t.op.r[1]);
  for (int i = 1; i <= 3; ++i) t.op.r[i] = t.source(i, Type::B32);
  t.op.mode = t.immediate(4, -128, 255) & 0xff;
  t.emit(run_lop3);
  if (combine < 0) return;
  t.op.r = {predicate, value, t.source(5, Type::Pred)};
  t.emit(combine == 0 ? lanewise([](uint32_t a, uint32_t q) { return a != 0 && q != 0; })
                      : lanewise([](uint32_t a, uint32_t q) { return a != 0 || q != 0; }));
}

/// A shift by a constant, which every host can vectorise.
template <class T, bool kLeft>
void shift_by_constant(Warp& warp, const Op& op, Mask lanes) {
  const Row* source = warp.rows + op.r[1];
  const uint32_t distance = op.size;
  Row low;
  Row high;
  for (int lane = 0; lane < kLanes; ++lane) {
    T value = kLeft ? lane_value<T>(source, lane) << distance : lane_value<T>(source, lane) >> distance;
    low[lane] = static_cast<uint32_t>(value);
    if constexpr (sizeof(T) == 8) high[lane] = static_cast<uint32_t>(value >> 32);
  }
  write_lanes(warp.rows[op.r[0]], low, lanes);
  if constexpr (sizeof(T) == 8) write_lanes(warp.rows[op.r[0] + 1], high, lanes);
}

bool bind_shift(Translator& t) {
  Type type = take_bits_type(t);
  t.bind(type, {type, Type::U32});
  const ptx::Operand& distance = t.operand(2);
  t.op.size = word(distance.value);
  return distance.kind == ptx::Operand::Kind::Integer && bits_of(type) >= 32 && t.op.size < word(bits_of(type));
}

void translate_shift_left(Translator& t) {
  if (bind_shift(t))
    return t.emit(t.op.wide_result ? shift_by_constant<uint64_t, true> : shift_by_constant<uint32_t, true>);
  t.emit(+[](const Op&, const Values& in) { return word(in.b) >= 64 ? 0 : in.a << word(in.b); });
}

void translate_shift_right(Translator& t) {
  if (bind_shift(t) && t.op.type != Type::S64) {
    if (t.op.wide_result) return t.emit(shift_by_constant<uint64_t, false>);
    return t.emit(is_signed(t.op.type) ? shift_by_constant<int32_t, false> : shift_by_constant<uint32_t, false>);
  }
  t.emit(+[](const Op& op, const Values& in) -> uint64_t {
    if (is_signed(op.type)) return extend(in.a, op.type) >> std::min(word(in.b), 63U);
    return word(in.b) >= 64 ? 0 : static_cast<uint64_t>(extend(in.a, op.type)) >> word(in.b);
  });
}

/// A count of bits under .clamp or .wrap.
uint32_t limited(const Op& op, uint64_t count) { return op.saturate ? std::min(word(count), 32U) : word(count) & 31; }

void bind_limited(Translator& t, std::initializer_list<Type> sources) {
  t.op.saturate = t.require({"wrap", "clamp"}) == 1;
  t.op.type = t.type({Type::B32, Type::U32, Type::S32});
  t.bind(Type::B32, sources);
}

void translate_funnel_shift(Translator& t) {
  t.op.mode = t.require({"r", "l"});
  bind_limited(t, {Type::B32, Type::B32, Type::U32});
  t.emit(+[](const Op& op, const Values& in) {
    uint64_t both = in.b << 32 | word(in.a);
    return op.mode != 0 ? both << limited(op, in.c) >> 32 : both >> limited(op, in.c);
  });
}

/// Extends the low `length` bits, by the sign if the instruction's type has one.
uint64_t extend_field(const Op& op, uint64_t field, uint64_t length) {
  bool negative = is_signed(op.type) && length > 0 && (field >> std::min<uint64_t>(length - 1, 63) & 1);
  return negative ? field | ~low_ones(length) : field & low_ones(length);
}

void translate_szext(Translator& t) {
  bind_limited(t, {Type::B32, Type::U32});
  t.emit(+[](const Op& op, const Values& in) { return extend_field(op, in.a, limited(op, in.b)); });
}

void translate_bmsk(Translator& t) {
  bind_limited(t, {Type::B32, Type::B32});
  t.emit(+[](const Op& op, const Values& in) { return low_ones(limited(op, in.b)) << limited(op, in.a); });
}

void translate_bfe(Translator& t) {
  Type type = take_bits_type(t);
  t.bind(type, {type, Type::U32, Type::U32});
  t.emit(+[](const Op& op, const Values& in) {
    uint64_t start = in.b & 0xff;
    int64_t value = extend(in.a, op.type);
    if (is_signed(op.type)) return extend_field(op, value >> std::min<uint64_t>(start, 63), in.c & 0xff);
    return extend_field(op, start >= 64 ? 0 : static_cast<uint64_t>(value) >> start, in.c & 0xff);
  });
}

void translate_bfi(Translator& t) {
  Type type = take_bits_type(t);
  t.bind(type, {type, type, Type::U32, Type::U32});
  t.emit(+[](const Op&, const Values& in) {
    uint64_t start = in.c & 0xff;
    if (start >= 64) return in.b;
    uint64_t field = low_ones(in.d & 0xff) << start;
    return (in.b & ~field) | (in.a << start & field);
  });
}

void translate_popc(Translator& t) {
  t.bind(Type::U32, {t.op.type = t.type({Type::B32, Type::B64})});
  t.emit(+[](const Op& op, const Values& in) -> uint64_t { return std::popcount(in.a & low_ones(bits_of(op.type))); });
}

void translate_clz(Translator& t) {
  t.bind(Type::U32, {t.op.type = t.type({Type::B32, Type::B64})});
  t.emit(+[](const Op& op, const Values& in) -> uint64_t {
    return bits_of(op.type) - std::bit_width(in.a & low_ones(bits_of(op.type)));
  });
}

void translate_bfind(Translator& t) {
  t.op.mode = t.take("shiftamt");
  t.bind(Type::U32, {take_bits_type(t)});
  t.emit(+[](const Op& op, const Values& in) -> uint64_t {
    int64_t value = extend(in.a, op.type);
    auto width = std::bit_width(static_cast<uint64_t>(is_signed(op.type) && value < 0 ? ~value : value));
    return width == 0 ? kNoBit : op.mode != 0 ? bits_of(op.type) - width : width - 1;
  });
}

void translate_brev(Translator& t) {
  Type type = take_bits_type(t);
  t.bind(type, {type});
  t.emit(+[](const Op& op, const Values& in) {
    uint64_t reversed = 0;
    for (int bit = 0; bit < bits_of(op.type); ++bit) reversed = reversed << 1 | (in.a >> bit & 1);
    return reversed;
  });
}

void translate_fns(Translator& t) {
  t.bind(t.type({Type::B32}), {Type::B32, Type::B32, Type::S32});
  t.emit(+[](const Op&, const Values& in) -> uint64_t {
    int64_t offset = extend(in.c, Type::S32);
    int64_t skip = std::abs(offset) - 1;
    for (uint32_t bit = word(in.b); bit<32; bit += offset> 0 ? 1 : -1) {
      if ((in.a >> bit & 1) && skip-- <= 0) return bit;
      if (offset == 0) break;
    }
    return kNoBit;
  });
}

void translate_prmt(Translator& t) {
  t.op.mode = t.pick({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"}) + 1;
  t.bind(t.type({Type::B32}), {Type::B32, Type::B32, Type::B32});
  t.emit(+[](const Op& op, const Values& in) {
    static constexpr uint16_t kSelectors[6][4] = {{0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
                                                  {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
                                                  {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
    uint64_t selectors = op.mode == 0 ? in.c : kSelectors[op.mode - 1][in.c & 3];
    uint64_t both = in.b << 32 | word(in.a);
    uint64_t result = 0;
    for (int i = 0; i < 4; ++i, selectors >>= 4) {
      uint64_t byte = both >> (8 * (selectors & 7)) & 0xff;
      result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << (8 * i);
    }
    return result;
  });
}

}  // namespace

InstructionTable bit_instructions() {
  return {
      {"and", translate_logic<std::bit_and<>>},
      {"or", translate_logic<std::bit_or<>>},
      {"xor", translate_logic<std::bit_xor<>>},
      {"not", translate_not},
      {"cnot", translate_cnot},
      {"lop3", translate_lop3},
      {"shl", translate_shift_left},
      {"shr", translate_shift_right},
      {"shf", translate_funnel_shift},
      {"szext", translate_szext},
      {"bmsk", translate_bmsk},
      {"bfe", translate_bfe},
      {"bfi", translate_bfi},
      {"popc", translate_popc},
      {"clz", translate_clz},
      {"bfind", translate_bfind},
      {"brev", translate_brev},
      {"fns", translate_fns},
      {"prmt", translate_prmt},
  };
}

}  // namespace warpsmith::sim
