#include "compiler/fuse/masks.h"

#include "compiler/fuse/merge.h"

namespace warpsmith {
namespace {

constexpr int kMostMaskInstructions = 48;

/// How a region's softmax of a nested GEMM comes to read a tensor along its columns. A backward pass has only the
/// softmax's exponential, and takes in no operands.
enum class Role : uint8_t { None, Score, Operand };

Role role_of(const Region& region, int tensor) {
  const Terms& terms = region.terms;
  const auto is_read = [&](TermId id) {
    return terms[id].tensor == tensor && uses_any(terms[id].index, region.columns);
  };
  const auto is_nested = [&](TermId id) { return !terms[id].own.empty(); };
  const std::vector<TermId> live = terms.needed_by(region.stored_terms());
  if (std::ranges::none_of(live, is_nested) || std::ranges::none_of(live, is_read)) return Role::None;
  const auto is_masked_score = [&](TermId id) {
    return std::ranges::any_of(terms.needed_by({id}, is_nested), is_read);
  };
  const auto softmax = std::ranges::find(live, Reducer::Softmax, [&](TermId id) { return terms[id].reducer; });
  if (softmax != live.end()) return is_masked_score(*softmax) ? Role::Score : Role::Operand;
  const auto is_masked_weight = [&](TermId id) {
    return terms[id].kind == Term::Kind::Apply && terms[id].op == Op::Exp && is_masked_score(id) &&
           std::ranges::any_of(terms.needed_by({id}), is_nested);
  };
  return std::ranges::any_of(live, is_masked_weight) ? Role::Score : Role::None;
}

/// A choice among numbers is rounded once, as those numbers.
TermId rounded_choices(Terms& terms, TermId id) {
  const Term term = terms[id];
  if (term.kind != Term::Kind::Apply || term.op != Op::Where) return terms.rounded(id);
  return terms.apply(Op::Where, {term.operands[0], rounded_choices(terms, term.operands[1]),
                                 rounded_choices(terms, term.operands[2])});
}

}  // namespace

std::optional<Region> with_mask_or_pages(const Region& attention, const Region& producer, int tensor,
                                         const std::vector<SizedTensor>& tensors, bool stored_anyway) {
  if (!producer.columns.empty() || volume(attention.columns) < kFewestSkippedKeys) return std::nullopt;
  const Role role = role_of(attention, tensor);
  if (role == Role::None) return std::nullopt;
  const Region::Store& store = *std::ranges::find(producer.stores, tensor, &Region::Store::tensor);
  int instructions = 0;
  bool gathers_floats = false;
  bool spreads = true;
  for (const TermId id : producer.terms.needed_by({store.value})) {
    const Term& term = producer.terms[id];
    if (term.kind == Term::Kind::Apply && !converts(term.op)) instructions += info(term.op).cost;
    if (term.kind != Term::Kind::Load) continue;
    gathers_floats = gathers_floats || (is_float(term.dtype) && !lookups_in(term.index).empty());
    spreads = spreads && tensors[term.tensor].numel() < tensors[tensor].numel();
  }
  const bool is_boolean = tensors[tensor].dtype == DType::Bool;  // among operands, that a page's number is negative
  const bool is_mask = is_boolean ? spreads : has_masking_number(producer.terms, store.value);
  const bool pays = role == Role::Score ? is_mask && !gathers_floats : is_boolean || (gathers_floats && !stored_anyway);
  if (!pays || instructions > kMostMaskInstructions || !store.guard.is(1) || store.sources().size() > 1)
    return std::nullopt;
  // A reader would have got it rounded.
  Region alone = producer;
  alone.stores = {{tensor, store.offset, rounded_choices(alone.terms, store.value)}};
  return recompute(alone, attention);
}

}  // namespace warpsmith
