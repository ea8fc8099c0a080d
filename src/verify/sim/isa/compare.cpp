// Comparison and selection.
#include "verify/sim/isa/floats.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"

namespace warpsmith::sim {
namespace {

// A comparison is the set of outcomes for which it holds.
constexpr uint32_t kLess = 1;
constexpr uint32_t kEqual = 2;
constexpr uint32_t kGreater = 4;
constexpr uint32_t kUnordered = 8;

uint32_t take_comparison(Translator& t) {
  int unsigned_form = t.pick({"lo", "ls", "hi", "hs"});
  if (unsigned_form >= 0) return std::array{kLess, kLess | kEqual, kGreater, kGreater | kEqual}[unsigned_form];
  return 1 + t.require({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
}

template <class T>
[[gnu::always_inline]] inline uint32_t outcome_of(T a, T b) {
  uint32_t outcome = (a < b ? kLess : 0) | (a == b ? kEqual : 0) | (a > b ? kGreater : 0);
  return std::is_floating_point_v<T> && outcome == 0 ? kUnordered : outcome;
}

template <class T>
void compare_rows(Warp& warp, const Op& op, Mask lanes) {
  const Row* a = warp.rows + op.r[1];
  const Row* b = warp.rows + op.r[2];
  const uint32_t accepted = op.mode;
  Row result;
  for (int lane = 0; lane < kLanes; ++lane) {
    result[lane] = predicate_of((outcome_of(lane_value<T>(a, lane), lane_value<T>(b, lane)) & accepted) != 0);
  }
  write_lanes(warp.rows[op.r[0]], result, lanes);
}

/// Compares the elements that start at bit `op.size`.
uint64_t compare_elements(const Op& op, const Values& in) {
  Type type = element_of(op.type);
  auto real = [&](uint64_t bits) { return float_value(op.ftz ? flush_subnormal(bits, type) : bits, type); };
  uint64_t a = in.a >> op.size;
  uint64_t b = in.b >> op.size;
  uint32_t outcome = is_float(type)    ? outcome_of(real(a), real(b))
                     : is_signed(type) ? outcome_of(extend(a, type), extend(b, type))
                                       : outcome_of<uint64_t>(extend(a, type), extend(b, type));
  return predicate_of((outcome & op.mode) != 0);
}

struct Comparison {
  uint32_t accepted;
  bool ftz;
  Type type;
  Reg a, b;
};

Comparison take_operands(Translator& t, uint32_t accepted) {
  Type type = t.type({Type::B16, Type::B32, Type::B64, Type::U16, Type::U32, Type::U64, Type::S16, Type::S32, Type::S64,
                      Type::F16, Type::F16x2, Type::BF16, Type::BF16x2, Type::F32, Type::F64});
  return {accepted, t.take("ftz"), type, t.source(1, type), t.source(2, type)};
}

void emit_comparison(Translator& t, const Comparison& comparison, Reg result, uint32_t shift = 0) {
  t.op.r = {result, comparison.a, comparison.b};
  t.op.mode = comparison.accepted;
  t.op.type = comparison.type;
  t.op.ftz = comparison.ftz;
  t.op.size = shift;
  switch (comparison.ftz ? Type::Pred : comparison.type) {
    case Type::S32:
      return t.emit(compare_rows<int32_t>);
    case Type::B32:
    case Type::U32:
      return t.emit(compare_rows<uint32_t>);
    case Type::S64:
      return t.emit(compare_rows<int64_t>);
    case Type::B64:
    case Type::U64:
      return t.emit(compare_rows<uint64_t>);
    case Type::F32:
      return t.emit(compare_rows<float>);
    default:
      return t.emit(compare_elements);
  }
}

/// Writes both predicates at once, since either may be the instruction's own guard or operand.
void combine_predicates(Warp& warp, const Op& op, Mask lanes) {
  std::array<Row, 2> results;
  for (int i = 0; i < 2; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) {
      uint32_t a = warp.rows[op.r[2 + i]][lane];
      uint32_t c = warp.rows[op.r[4]][lane];
      results[i][lane] = op.mode == 0 ? a & c : op.mode == 1 ? a | c : a ^ c;
    }
  }
  for (int i = 0; i < 2; ++i) write_lanes(warp.rows[op.r[i]], results[i], lanes);
}

/// The comparison into `first`; into `second` its opposite, or that of the upper halves of a packed type.
void emit_both(Translator& t, Comparison comparison, int combine, Reg first, Reg second) {
  Reg raw = t.temporary(2);
  emit_comparison(t, comparison, raw);
  if (!is_packed(comparison.type)) comparison.accepted ^= kLess | kEqual | kGreater | kUnordered;
  emit_comparison(t, comparison, raw + 1, is_packed(comparison.type) ? 16 : 0);
  t.op.r = {first, second, raw, raw + 1, combine < 0 ? kZero : t.source(3, Type::Pred)};
  t.op.mode = combine < 0 ? 1 : combine;
  t.emit(combine_predicates);
}

void translate_setp(Translator& t) {
  Comparison comparison = take_operands(t, take_comparison(t));
  int combine = t.pick({"and", "or", "xor"});
  t.result_pair(Type::Pred);
  if (combine < 0 && t.op.r[1] == kSink) return emit_comparison(t, comparison, t.op.r[0]);
  emit_both(t, comparison, combine, t.op.r[0], t.op.r[1]);
}

void translate_set(Translator& t) {
  uint32_t accepted = take_comparison(t);
  Type type =
      t.type({Type::U16, Type::S16, Type::U32, Type::S32, Type::F16, Type::BF16, Type::F16x2, Type::BF16x2, Type::F32});
  Comparison comparison = take_operands(t, accepted);
  Reg holds = t.temporary(2);
  emit_both(t, comparison, t.pick({"and", "or", "xor"}), holds, holds + 1);
  uint32_t truth = is_float(type) ? float_bits(1, element_of(type)) : kAllLanes;
  bool packed = is_packed(comparison.type);
  t.op.r = {t.result(0, type), holds, t.constant(packed ? truth & 0xffff : truth), holds + 1,
            t.constant(packed ? truth << 16 : 0)};
  t.emit(lanewise([](uint32_t low, uint32_t if_low, uint32_t high, uint32_t if_high) {
    return (low & if_low) | (high & if_high);
  }));
}

void emit_select(Translator& t, Type type, Reg condition) {
  t.bind(type, {type, type});
  t.op.r[3] = condition;
  if (bits_of(type) == 64)
    return t.emit(lanewise([](uint64_t a, uint64_t b, int32_t p) { return b ^ ((a ^ b) & int64_t{p}); }));
  t.emit(lanewise([](uint32_t a, uint32_t b, uint32_t p) { return b ^ ((a ^ b) & p); }));
}

void translate_selp(Translator& t) {
  Type type = t.type();
  emit_select(t, type, t.source(3, Type::Pred));
}

void translate_slct(Translator& t) {
  Type type = t.type();
  Type tested = t.type({Type::S32, Type::F32});
  Reg condition = t.temporary();
  emit_comparison(t, {kGreater | kEqual, t.take("ftz"), tested, t.source(3, tested), kZero}, condition);
  emit_select(t, type, condition);
}

}  // namespace

InstructionTable comparison_instructions() {
  return {{"setp", translate_setp}, {"set", translate_set}, {"selp", translate_selp}, {"slct", translate_slct}};
}

}  // namespace warpsmith::sim
