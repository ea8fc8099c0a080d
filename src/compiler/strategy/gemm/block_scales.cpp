#include "compiler/strategy/gemm/block_scales.h"

#include <algorithm>
#include "compiler/strategy/accesses.h"

namespace warpsmith::strategy {
namespace {

/// The 8-bit floats of which `id` is a multiple. `scales` gets the other factors.
std::optional<TermId> scaled_part(const Terms& terms, TermId id, std::vector<TermId>& scales) {
  id = before_widening(terms, id);
  if (is_fp8(terms[id].dtype)) return id;
  if (terms[id].kind != Term::Kind::Apply || terms[id].op != Op::Mul || terms[id].dtype == DType::F64)
    return std::nullopt;
  for (const int side : {0, 1}) {
    if (const std::optional<TermId> narrow = scaled_part(terms, terms[id].operands[side], scales)) {
      scales.push_back(terms[id].operands[1 - side]);
      return narrow;
    }
  }
  return std::nullopt;
}

std::vector<TermId> all_scales(const Gemm& gemm) {
  std::vector<TermId> scales = gemm.left_scales;
  for (const std::vector<TermId>& some : gemm.right_scales) scales.insert(scales.end(), some.begin(), some.end());
  return scales;
}

/// Whether `id` is a multiple of `sum`. `scales` gets the other factors.
bool is_multiple(const Terms& terms, TermId id, TermId sum, std::vector<TermId>& scales) {
  const Term& term = terms[id];
  if (id == sum || term.kind != Term::Kind::Apply || term.dtype != DType::F32) return id == sum;
  if (term.op == Op::RoundTo) return is_multiple(terms, term.operands[0], sum, scales);
  if (term.op != Op::Mul) return false;
  const auto needs_sum = [&](TermId operand) { return std::ranges::binary_search(terms.needed_by({operand}), sum); };
  const size_t side = needs_sum(term.operands[0]) ? 0 : 1;
  scales.push_back(term.operands[1 - side]);
  return !needs_sum(scales.back()) && is_multiple(terms, term.operands[side], sum, scales);
}

}  // namespace

std::optional<Region> with_blocks_as_steps(const Region& region, const Target& target) {
  const std::vector<TermId> nested = nested_gemms(region);
  std::vector<TermId> totals;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].reduces_columns()) totals.push_back(id);
  }
  if (nested.size() != 1 || totals.size() != 1 || stores_columns(region)) return std::nullopt;
  const Term& block = region.terms[nested[0]];
  const Term& total = region.terms[totals[0]];
  std::vector<TermId> scales;
  if (total.kind != Term::Kind::Reduce || total.reducer != Reducer::Sum || !total.guard.is(1) || !block.guard.is(1) ||
      block.own.size() != 1 || block.own[0].longest() > target.tensor_units().tma.widest_swizzle ||
      !is_multiple(region.terms, total.operands[0], nested[0], scales))
    return std::nullopt;

  Terms terms = region.terms;
  const std::vector<TermId> plain = terms[block.operands[0]].operands;
  std::vector<TermId> scaled = plain;
  for (const TermId scale : scales) {
    const Axes own = axes_used(region, scale, region.rows);
    const auto side = std::ranges::find_if(plain, [&](TermId id) { return axes_used(region, id, own) == own; });
    if (side == plain.end()) return std::nullopt;
    TermId& operand = scaled[side - plain.begin()];
    operand = terms.apply(Op::Mul, {operand, scale});
  }
  Term sum = total;
  sum.operands = {terms.apply(Op::Mul, scaled)};
  sum.tf32 = block.tf32;
  const TermId joined = terms.add(sum);

  Region flat = region;
  flat.columns = region.columns + block.own;
  flat.terms = {};
  TermCopier copy(terms, flat.terms, {});
  copy.assume(totals[0], copy(joined));
  for (Region::Store& store : flat.stores) store = copy(store);
  return flat;
}

int64_t deepest_step(const Gemm& gemm, const Target& target) {
  return target.tensor_units().tma.widest_swizzle / (gemm.right_scales.empty() ? size_of(gemm.type) : 1);
}

std::optional<Gemm> with_block_scales(const Region& region, Gemm gemm, const Context& context) {
  const Terms& terms = region.terms;
  const Gemm whole = gemm;
  const std::optional<TermId> left = scaled_part(terms, gemm.left, gemm.left_scales);
  if (!left) return std::nullopt;
  gemm.left = *left;
  gemm.type = terms[*left].dtype;
  for (TermId& right : gemm.rights) {
    const std::optional<TermId> narrow = scaled_part(terms, right, gemm.right_scales.emplace_back());
    if (!narrow || terms[*narrow].dtype != gemm.type) return std::nullopt;
    right = *narrow;
  }
  const Axes all = region.rows + region.columns;
  const auto same_axes = [&](TermId a, TermId b) { return axes_used(region, a, all) == axes_used(region, b, all); };
  if (!same_axes(gemm.left, whole.left) || !std::ranges::equal(gemm.rights, whole.rights, same_axes))
    return std::nullopt;
  gemm.widened = (!context.approximate && !gemm.tf32) || gemm.type == DType::E4M3FNUZ;
  if (gemm.widened) gemm.type = DType::F16;
  return all_scales(gemm).empty() ? std::nullopt : std::optional(gemm);
}

bool keeps_scales_along(const Region& region, const Gemm& gemm, const Axis& axis, const Target& target) {
  const int64_t depth = deepest_step(gemm, target);
  const Bindings split = {
      {axis.name, Index::axis("(step)", ceil_div(axis.length(), depth)) * depth + Index::axis("(place)", depth)}};
  return std::ranges::none_of(region.terms.needed_by(all_scales(gemm)), [&](TermId id) {
    const Term& term = region.terms[id];
    return term.index.substitute(split).uses("(place)") || term.guard.substitute(split).uses("(place)");
  });
}

StepScales::StepScales(const Gemm& gemm, const Fragments& fragments, const Axis& eights, At at)
    : builder_(fragments.builder), at_(std::move(at)) {
  if (gemm.right_scales.empty()) return;
  for (const std::vector<TermId>& right : gemm.right_scales) {
    std::vector<TermId>& factors = factors_.emplace_back(gemm.left_scales);
    factors.insert(factors.end(), right.begin(), right.end());
  }
  Emitter first = at_(0);
  for (const Axis& axis : gemm.right_only) {
    const auto uses = [&](TermId id) { return !axes_used(first.region(), id, {axis}).empty(); };
    if (uses_any(first(axis.index()), {eights, fragments.pair}) && std::ranges::any_of(all_scales(gemm), uses)) return;
  }
  for (const std::string& scale : products(first)) {
    ahead_.push_back(builder_.state("next_scale", Reducer::Sum, DType::F32, fragments.row_axes()));
    builder_.add(schedule::Assign{ahead_.back(), scale});
  }
}

schedule::Names StepScales::products(Emitter& emitter) const {
  schedule::Names names;
  for (const std::vector<TermId>& factors : factors_) {
    std::string product;
    for (const TermId id : factors) {
      const std::string factor = builder_.apply(Op::Cast, {emitter(id)}, DType::F32);
      product = product.empty() ? factor : builder_.apply(Op::Mul, {product, factor});
    }
    names.push_back(product.empty() ? builder_.number(1) : product);
  }
  return names;
}

schedule::Names StepScales::begin(const Index& step, const Index& count) {
  if (ahead_.empty()) {
    Emitter now = at_(step);
    return products(now);
  }
  schedule::Names names;
  for (const std::string& state : ahead_) names.push_back(builder_.read(state));
  next_.emplace(at_(builder_.name("next_step", min(step + 1, count - 1))));
  for (const std::vector<TermId>& factors : factors_) {
    for (const TermId id : factors) (*next_)(id);
  }
  return names;
}

void StepScales::end() {
  if (!next_) return;
  const schedule::Names scales = products(*next_);
  for (size_t n = 0; n < ahead_.size(); ++n) builder_.add(schedule::Assign{ahead_[n], scales[n]});
}

}  // namespace warpsmith::strategy
