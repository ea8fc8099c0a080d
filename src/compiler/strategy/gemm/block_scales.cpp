#include "compiler/strategy/gemm/block_scales.h"

#include <algorithm>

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

}  // namespace

std::optional<Gemm> with_block_scales(const Region& region, Gemm gemm, const Context& context) {
  if (!context.approximate && !gemm.tf32) return std::nullopt;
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
  return all_scales(gemm).empty() ? std::nullopt : std::optional(gemm);
}

bool keeps_scales_along(const Region& region, const Gemm& gemm, const Axis& axis, const Target& target) {
  const int64_t depth = target.tensor_units().tma.widest_swizzle / size_of(gemm.type);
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
