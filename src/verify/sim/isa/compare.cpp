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

uint32_t take_comparison(Decoder& d) {
  int unsigned_form = d.pick({"lo", "ls", "hi", "hs"});
  if (unsigned_form >= 0) return std::array{kLess, kLess | kEqual, kGreater, kGreater | kEqual}[unsigned_form];
  return 1 + d.require({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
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
  auto real = [&](uint64_t bits) { return decode_float(op.ftz ? flush_subnormal(bits, type) : bits, type); };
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

Comparison take_operands(Decoder& d, uint32_t accepted) {
  Type type = d.type({Type::B16, Type::B32, Type::B64, Type::U16, Type::U32, Type::U64, Type::S16, Type::S32, Type::S64,
                      Type::F16, Type::F16x2, Type::BF16, Type::BF16x2, Type::F32, Type::F64});
  return {accepted, d.take("ftz"), type, d.source(1, type), d.source(2, type)};
}

void emit_comparison(Decoder& d, const Comparison& comparison, Reg result, uint32_t shift = 0) {
  d.op.r = {result, comparison.a, comparison.b};
  d.op.mode = comparison.accepted;
  d.op.type = comparison.type;
  d.op.ftz = comparison.ftz;
  d.op.size = shift;
  switch (comparison.ftz ? Type::Pred : comparison.type) {
    case Type::S32:
      return d.emit(compare_rows<int32_t>);
    case Type::B32:
    case Type::U32:
      return d.emit(compare_rows<uint32_t>);
    case Type::S64:
      return d.emit(compare_rows<int64_t>);
    case Type::B64:
    case Type::U64:
      return d.emit(compare_rows<uint64_t>);
    case Type::F32:
      return d.emit(compare_rows<float>);
    default:
      return d.emit(compare_elements);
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
void emit_both(Decoder& d, Comparison comparison, int combine, Reg first, Reg second) {
  Reg raw = d.temporary(2);
  emit_comparison(d, comparison, raw);
  if (!is_packed(comparison.type)) comparison.accepted ^= kLess | kEqual | kGreater | kUnordered;
  emit_comparison(d, comparison, raw + 1, is_packed(comparison.type) ? 16 : 0);
  d.op.r = {first, second, raw, raw + 1, combine < 0 ? kZero : d.source(3, Type::Pred)};
  d.op.mode = combine < 0 ? 1 : combine;
  d.emit(combine_predicates);
}

void decode_setp(Decoder& d) {
  Comparison comparison = take_operands(d, take_comparison(d));
  int combine = d.pick({"and", "or", "xor"});
  d.result_pair(Type::Pred);
  if (combine < 0 && d.op.r[1] == kSink) return emit_comparison(d, comparison, d.op.r[0]);
  emit_both(d, comparison, combine, d.op.r[0], d.op.r[1]);
}

void decode_set(Decoder& d) {
  uint32_t accepted = take_comparison(d);
  Type type =
      d.type({Type::U16, Type::S16, Type::U32, Type::S32, Type::F16, Type::BF16, Type::F16x2, Type::BF16x2, Type::F32});
  Comparison comparison = take_operands(d, accepted);
  Reg holds = d.temporary(2);
  emit_both(d, comparison, d.pick({"and", "or", "xor"}), holds, holds + 1);
  uint32_t truth = is_float(type) ? encode_float(1, element_of(type)) : kAllLanes;
  bool packed = is_packed(comparison.type);
  d.op.r = {d.result(0, type), holds, d.constant(packed ? truth & 0xffff : truth), holds + 1,
            d.constant(packed ? truth << 16 : 0)};
  d.emit(lanewise([](uint32_t low, uint32_t if_low, uint32_t high, uint32_t if_high) {
    return (low & if_low) | (high & if_high);
  }));
}

void emit_select(Decoder& d, Type type, Reg condition) {
  d.bind(type, {type, type});
  d.op.r[3] = condition;
  if (bits_of(type) == 64)
    return d.emit(lanewise([](uint64_t a, uint64_t b, int32_t p) { return b ^ ((a ^ b) & int64_t{p}); }));
  d.emit(lanewise([](uint32_t a, uint32_t b, uint32_t p) { return b ^ ((a ^ b) & p); }));
}

void decode_selp(Decoder& d) {
  Type type = d.type();
  emit_select(d, type, d.source(3, Type::Pred));
}

void decode_slct(Decoder& d) {
  Type type = d.type();
  Type tested = d.type({Type::S32, Type::F32});
  Reg condition = d.temporary();
  emit_comparison(d, {kGreater | kEqual, d.take("ftz"), tested, d.source(3, tested), kZero}, condition);
  emit_select(d, type, condition);
}

}  // namespace

InstructionTable comparison_instructions() {
  static constexpr InstructionEntry kTable[] = {
      {"setp", decode_setp}, {"set", decode_set}, {"selp", decode_selp}, {"slct", decode_slct}};
  return kTable;
}

}  // namespace warpsmith::sim
