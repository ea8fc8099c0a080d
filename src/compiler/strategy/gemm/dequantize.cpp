#include "compiler/strategy/gemm/dequantize.h"

#include "compiler/strategy/gemm/bit_fields.h"

namespace warpsmith::strategy {
namespace {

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

Region with_quick_decoding(const Region& region) {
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
