#include "compiler/strategy/gemm/mma_operand.h"

#include "compiler/strategy/gemm/bit_fields.h"
#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {
namespace {

bool is_conversion(const Term& term) {
  return term.kind == Term::Kind::Apply && (term.op == Op::Cast || term.op == Op::RoundTo);
}

class Pairing {
 public:
  Pairing(const Terms& terms, DType type) : terms_(terms), type_(type) {}

  /// The term whose work in pairs gives the value of `id`: a field, or arithmetic on what comes from one. With
  /// `rounded`, that value is next rounded to the type anyway.
  std::optional<TermId> work(TermId id, bool rounded = false) const {
    const Term& term = terms_[id];
    if (converted_field(terms_, id)) return id;
    if (term.dtype != type_ && term.dtype != DType::F32) return std::nullopt;
    rounded = rounded || term.dtype == type_;
    if (is_conversion(term)) return work(term.operands[0], rounded);
    if (term.kind != Term::Kind::Apply || (term.op != Op::Add && term.op != Op::Sub && term.op != Op::Mul) || !rounded)
      return std::nullopt;
    bool dequantizes = false;
    for (const TermId operand : term.operands) {
      const bool is_paired = work(operand).has_value();
      if (!is_paired && !fits(operand)) return std::nullopt;
      dequantizes = dequantizes || is_paired;
    }
    return dequantizes ? std::optional(id) : std::nullopt;
  }

  std::string emit(TermId id, Emitter& emitter, Builder& builder, const Axis& along) const {
    const std::optional<TermId> found = work(id);
    if (!found) return builder.apply(Op::Cast, {emitter(id)}, type_);
    if (const std::optional<BitField> field = converted_field(terms_, *found))
      return unpack(*field, emitter, builder, along);
    schedule::Apply apply{{}, terms_[*found].op, {}, type_, along.name};
    for (const TermId operand : terms_[*found].operands)
      apply.operands.push_back(emit(operand, emitter, builder, along));
    return builder.define(info(apply.op).name, apply);
  }

 private:
  /// Whether eager holds its value in no more than the type.
  bool fits(TermId id) const {
    const Term& term = terms_[id];
    if (term.kind == Term::Kind::Constant) return round_to(type_, term.value.real) == term.value.real;
    return term.dtype == type_ || (is_conversion(term) && term.dtype == DType::F32 && fits(term.operands[0]));
  }

  std::string unpack(const BitField& field, Emitter& emitter, Builder& builder, const Axis& along) const {
    // The part of the shift that differs between threads is made first, and once for all of a word's fields.
    const Index shift = emitter(field.shift);
    Index local = shift - shift.substitute({{along.name, 0}});
    if (shift.substitute({{along.name, 0}}).is_constant()) local = shift;
    bool known = local.range().low >= 0;
    local.for_each_atom([&](const Atom& atom) { known = known && (atom.name.empty() || atom.name == along.name); });
    if (!known) local = 0;
    std::string word = emitter(field.word);
    if (local != shift) {
      const schedule::Iota rest{{}, terms_[field.word].dtype, shift - local};
      word = builder.apply(Op::ShiftRight, {word, builder.define("shift", rest)});
    }
    const schedule::Unpack unpack{.word = word,
                                  .bits = field.bits,
                                  .at = local,
                                  .is_signed = field.is_signed,
                                  .dtype = type_,
                                  .axis = along.name,
                                  .times = {static_cast<double>(field.times)},
                                  .plus = {static_cast<double>(field.plus)}};
    return builder.define("field", unpack);
  }

  const Terms& terms_;
  DType type_;
};

}  // namespace

std::string mma_operand(Emitter& emitter, const Terms& terms, Builder& builder, TermId id, DType type,
                        const Index& inside) {
  const TermId narrow = before_widening(terms, id);
  const bool is_load = is_direct_load(terms, narrow);
  if (is_load && terms[narrow].dtype == type) return emitter(narrow);
  return builder.masked("where", builder.apply(Op::Cast, {emitter(id)}, type), type, is_load ? 1 : inside);
}

bool dequantizes_in_pairs(const Terms& terms, TermId id, DType type) {
  return is_half(type) && Pairing(terms, type).work(id).has_value();
}

std::string paired_operand(Emitter& emitter, const Terms& terms, Builder& builder, TermId id, DType type,
                           const Axis& along, const Index& inside) {
  return builder.masked("where", Pairing(terms, type).emit(id, emitter, builder, along), type, inside, along.name);
}

}  // namespace warpsmith::strategy
