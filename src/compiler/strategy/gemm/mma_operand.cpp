#include "compiler/strategy/gemm/mma_operand.h"

#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {

std::string mma_factor(Emitter& emitter, const Region& region, Builder& builder, TermId id, DType type,
                       const Index& inside) {
  const TermId narrow = before_widening(region.terms, id);
  const Term& term = region.terms[narrow];
  const bool is_load = term.kind == Term::Kind::Load && region.terms.sources(narrow).empty();
  if (is_load && term.dtype == type) return emitter(narrow);
  std::string value = builder.apply(Op::Cast, {emitter(id)}, type);
  if (is_load || inside.is(1)) return value;
  return builder.apply(Op::Where, {builder.define("inside", schedule::Iota{{}, DType::Bool, inside}), value,
                                   builder.define("zero", schedule::Constant{{}, type})});
}

}  // namespace warpsmith::strategy
