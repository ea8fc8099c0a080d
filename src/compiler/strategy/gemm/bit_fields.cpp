#include "compiler/strategy/gemm/bit_fields.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace warpsmith::strategy {
namespace {

constexpr int kWidestField = 8;
constexpr int64_t kLongestCheckedAxis = 1 << 17;

bool applies(const Term& term, Op op) { return term.kind == Term::Kind::Apply && term.op == op; }

std::optional<int64_t> small_number(const Term& term) {
  const double value = is_float(term.dtype) ? term.value.real : static_cast<double>(term.value.integer);
  const bool small =
      term.kind == Term::Kind::Constant && value == std::trunc(value) && std::abs(value) <= kLargestExact;
  return small ? std::optional(static_cast<int64_t>(value)) : std::nullopt;
}

/// A byte, or a masked part of a word, either of which may have been shifted right.
std::optional<BitField> plain_field(const Terms& terms, TermId id) {
  const DType type = terms[id].dtype;
  if (!is_integer(type) || size_of(type) > 4) return std::nullopt;
  const int width = 8 * size_of(type);
  BitField field{id, 0, width, type != DType::U8};
  if (applies(terms[id], Op::And)) {
    const std::vector<TermId>& in = terms[id].operands;
    const size_t constant = small_number(terms[in[0]]) ? 0 : 1;
    const auto mask = static_cast<uint64_t>(small_number(terms[in[constant]]).value_or(0));
    if (mask > 0 && std::has_single_bit(mask + 1)) field = {in[1 - constant], 0, std::popcount(mask)};
  }
  if (const Term& shifted = terms[field.word]; applies(shifted, Op::ShiftRight)) {
    const Term& by = terms[shifted.operands[1]];
    const Index shift = by.kind == Term::Kind::Iota ? by.index : small_number(by).value_or(-1);
    // What is shifted in from the left is zeros, or copies of the sign.
    const bool shortens = shift.is_constant() && (type == DType::U8 || field.is_signed);
    const int64_t bits = shortens ? std::min<int64_t>(field.bits, width - shift.constant()) : field.bits;
    if (bits > 0 && within(shift, width - bits + 1).is(1))
      field = {shifted.operands[0], shift, static_cast<int>(bits), field.is_signed};
  }
  return field.bits <= kWidestField ? std::optional(field) : std::nullopt;
}

std::optional<BitField> affine_field(const Terms& terms, TermId id) {
  const Term& term = terms[id];
  std::optional<BitField> field;
  if ((applies(term, Op::Cast) || applies(term, Op::RoundTo)) && !is_fp8(term.dtype) && term.dtype != DType::Bool)
    field = affine_field(terms, term.operands[0]);
  for (size_t n = 0; n < 2 && (applies(term, Op::Add) || applies(term, Op::Sub) || applies(term, Op::Mul)); ++n) {
    const std::optional<int64_t> number = small_number(terms[term.operands[1 - n]]);
    if (field || !number || !(field = affine_field(terms, term.operands[n]))) continue;
    const int64_t sign = term.op == Op::Sub ? -1 : 1;
    const int64_t times = term.op == Op::Mul ? *number : n == 0 ? 1 : sign;
    field->times *= times;
    field->plus = field->plus * times + (term.op == Op::Mul ? 0 : n == 0 ? sign * *number : *number);
  }
  if (field) {
    const Range range = field->range();
    const bool wraps =
        is_integer(term.dtype) && (range.low < lowest_integer(term.dtype) || range.high > highest_integer(term.dtype));
    if (!wraps && std::max({-range.low, range.high, std::abs(field->times)}) <= kLargestExact) return field;
  }
  return plain_field(terms, id);
}

/// Follows a choice at every position of the one axis that it depends on.
class FieldMerger {
 public:
  FieldMerger(Terms& terms, const Axis& axis) : terms_(terms), axis_(axis) {}

  std::optional<TermId> merge(const Term& choice) {
    const std::optional<BitField> first = chosen(choice, 0);
    if (!first) return std::nullopt;
    // The fields alternate, each for a run of positions.
    const auto shift_at = [&](int64_t position) { return chosen(choice, position).value_or(*first).shift.constant(); };
    int64_t run = 1;
    while (run < axis_.extent && shift_at(run) == shift_at(0)) ++run;
    int64_t turns = 1;
    while (turns * run < axis_.extent && shift_at(turns * run) != shift_at(0)) ++turns;
    const Index turn = axis_.index() / run % turns;
    const Index shift = first->shift + turn * (turns == 1 ? 0 : shift_at(run) - shift_at(0));
    const Term load = terms_[first->word];
    const Index offset = load.index.substitute({{axis_.name, axis_.index() - turn * run}});

    for (int64_t position = 0; position < axis_.extent; ++position) {
      const std::optional<BitField> field = chosen(choice, position);
      if (!field || field->bits != first->bits || terms_[field->word].tensor != load.tensor ||
          at(shift, position) != field->shift.constant() || at(terms_[field->word].index - offset, position) != 0)
        return std::nullopt;
    }
    const TermId moved =
        terms_.apply(Op::ShiftRight, {terms_.load(load.tensor, load.dtype, offset), terms_.iota(load.dtype, shift)});
    return terms_.apply(Op::And, {moved, terms_.constant(load.dtype, {0, (1 << first->bits) - 1})});
  }

 private:
  /// Nothing if it depends on more than the position.
  std::optional<int64_t> at(const Index& index, int64_t position) const {
    bool known = true;
    const int64_t value = index.evaluate([&](const std::string& name) {
      known = known && name == axis_.name;
      return name == axis_.name ? position : 1;
    });
    return known ? std::optional(value) : std::nullopt;
  }

  std::optional<BitField> chosen(const Term& choice, int64_t position) const {
    const Term& condition = terms_[choice.operands[0]];
    const std::optional<int64_t> holds =
        condition.kind == Term::Kind::Iota ? at(condition.index, position) : std::nullopt;
    if (!holds) return std::nullopt;
    const TermId branch = choice.operands[*holds != 0 ? 1 : 2];
    if (applies(terms_[branch], Op::Where)) return chosen(terms_[branch], position);
    const std::optional<BitField> field = plain_field(terms_, branch);
    const bool is_read = field && !field->is_signed && field->shift.is_constant() &&
                         terms_[field->word].kind == Term::Kind::Load && at(terms_[field->word].guard, position) == 1;
    return is_read ? field : std::nullopt;
  }

  Terms& terms_;
  const Axis& axis_;
};

TermId as_float(Terms& terms, const BitField& field) {
  const auto integer = [&](const Index& value) { return terms.iota(DType::I32, value); };
  const auto real = [&](int64_t value) { return terms.constant(DType::F32, {static_cast<double>(value)}); };
  const Index low = field.shift % 16;  // so that the field lies within the 23 bits of the fraction
  const TermId word =
      terms.apply(Op::ShiftRight, {terms.apply(Op::Cast, {field.word}, DType::I32), integer(field.shift - low)});
  const TermId exponent = terms.apply(Op::ShiftLeft, {integer(150 - low), integer(23)});
  const TermId mask = terms.apply(Op::ShiftLeft, {integer((1 << field.bits) - 1), integer(low)});
  const TermId raised = terms.apply(Op::Bitcast, {terms.apply(Op::AndOr, {word, mask, exponent})}, DType::F32);
  const TermId leading = terms.apply(Op::Bitcast, {exponent}, DType::F32);
  if (field.times == 1) return terms.apply(Op::Sub, {raised, terms.apply(Op::Sub, {leading, real(field.plus)})});
  const TermId scaled = terms.apply(Op::Mul, {terms.apply(Op::Sub, {raised, leading}), real(field.times)});
  return terms.apply(Op::Add, {scaled, real(field.plus)});
}

}  // namespace

Range BitField::range() const {
  const int64_t lowest = is_signed ? -(1 << (bits - 1)) : 0;
  const int64_t first = lowest * times + plus;
  const int64_t last = (lowest + (1 << bits) - 1) * times + plus;
  return {std::min(first, last), std::max(first, last)};
}

std::optional<BitField> converted_field(const Terms& terms, TermId id) {
  return is_float(terms[id].dtype) ? affine_field(terms, id) : std::nullopt;
}

Region with_merged_fields(const Region& region) {
  Region result{region.rows, region.columns, {}, {}, region.tensors, region.sizes};
  TermCopier copy(region.terms, result.terms, {}, [&](TermId /*id*/, Term& term) -> std::optional<TermId> {
    if (!applies(term, Op::Where) || !is_integer(term.dtype)) return std::nullopt;
    for (const Axis& axis : region.rows + region.columns) {
      if (!axis.sized && axis.extent <= kLongestCheckedAxis && result.terms[term.operands[0]].index.uses(axis.name))
        return FieldMerger(result.terms, axis).merge(term);
    }
    return std::nullopt;
  });
  for (const Region::Store& store : region.stores) result.stores.push_back(copy(store));
  return rebound(result, result.rows, result.columns, {});
}

Region with_quick_dequantizing(const Region& region) {
  Region result{region.rows, region.columns, {}, {}, region.tensors, region.sizes};
  std::optional<TermCopier> copy;
  copy.emplace(region.terms, result.terms, Bindings{}, [&](TermId id, Term& term) -> std::optional<TermId> {
    std::optional<BitField> field = converted_field(region.terms, id);
    if (!field || field->is_signed) return std::nullopt;
    field->word = (*copy)(field->word);
    field->shift = (*copy)(field->shift);
    return result.terms.apply(Op::Cast, {as_float(result.terms, *field)}, term.dtype);
  });
  for (const Region::Store& store : region.stores) result.stores.push_back((*copy)(store));
  return rebound(result, result.rows, result.columns, {});
}

}  // namespace warpsmith::strategy
