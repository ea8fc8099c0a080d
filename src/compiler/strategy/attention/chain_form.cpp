#include "compiler/strategy/attention/chain_form.h"

#include <algorithm>
#include <cmath>

#include "compiler/fuse/crossing.h"
#include "compiler/fuse/masks.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/attention/attention_form.h"
#include "compiler/strategy/attention/visible_tiles.h"

namespace warpsmith::strategy {
namespace {

constexpr size_t kMostInChain = 2;

/// A condition on places. It has a `shift` if its number is finite.
struct PlaceMask {
  Index holds;
  TermId shift = -1;

  bool operator==(const PlaceMask&) const = default;
};

/// Whether an addend has more than scores, masks and scales, so that it might make up for a finite mask.
bool may_lift(const Terms& terms, TermId addend) {
  const auto is_opaque = [&](TermId id) { return !terms[id].own.empty() || !is_float(terms[id].dtype); };
  return std::ranges::any_of(terms.needed_by({addend}, is_opaque), [&](TermId id) {
    const Term& term = terms[id];
    if (is_opaque(id)) return false;
    if (term.kind == Term::Kind::Constant) return term.value.real >= kMaskingSize / 2;
    return term.kind != Term::Kind::Apply || (term.op != Op::Where && !is_float(terms[term.operands[0]].dtype));
  });
}

/// The masks such that, where any fails, a term is 0 if `limit` is, and otherwise at most that negative number beside
/// its scores. A product of 0 counts as 0, as it does for every kernel that skips a masked tile.
std::vector<PlaceMask> masks_of(const Terms& terms, TermId id, double limit) {
  const Term& term = terms[id];
  if (term.kind != Term::Kind::Apply || !is_float(term.dtype)) return {};
  const std::vector<TermId>& in = term.operands;
  const auto number = [&](TermId operand) {
    const Term& bare = terms[before_widening(terms, operand)];
    return bare.kind == Term::Kind::Constant ? bare.value.real : NAN;
  };
  std::vector<PlaceMask> masks;
  const auto add = [&](TermId operand, double own_limit, TermId shift = -1) {
    for (const PlaceMask& mask : masks_of(terms, operand, own_limit))
      masks.push_back({mask.holds, std::max(mask.shift, shift)});
  };
  if (term.op == Op::Cast || term.op == Op::RoundTo || (term.op == Op::Sub && std::isinf(limit))) add(in[0], limit);
  if ((term.op == Op::Exp || term.op == Op::Sigmoid) && limit == 0) add(in[0], -INFINITY);
  if (term.op == Op::Exp && limit == 0) {
    const Term& difference = terms[before_widening(terms, in[0])];
    if (difference.kind == Term::Kind::Apply && difference.op == Op::Sub)
      add(difference.operands[0], -kMaskingSize, difference.operands[1]);
  }
  for (size_t n = 0; n < 2 && in.size() >= 2; ++n) {
    const bool scales = term.op == Op::Mul || (term.op == Op::Div && n == 0);
    const double factor = number(in[1 - n]);
    const bool adds = term.op == Op::Add && (std::isinf(limit) || !may_lift(terms, in[1 - n]));
    if (limit == 0 ? scales : adds) add(in[n], limit);
    if (limit != 0 && scales && factor > 0 && std::isfinite(factor))
      add(in[n], term.op == Op::Mul ? limit / factor : limit * factor);
    if (term.op != Op::Where || !(limit == 0 ? number(in[2 - n]) == 0 : number(in[2 - n]) <= limit)) continue;
    add(in[1 + n], limit);
    AttentionForm::Conditions conditions;
    conditions.add(terms, {in[0], n == 0});
    for (const Index& place : conditions.places) masks.push_back({place});
  }
  return masks;
}

/// Whether a shift is one number for each row of a softmax, along whichever side of the weights those lie.
bool is_row_statistic(const Region& region, const ChainForm& form, TermId shift) {
  const Terms& terms = region.terms;
  const auto reduces = [&](TermId id) { return terms[id].kind >= Term::Kind::Reduce; };
  return std::ranges::none_of(terms.needed_by({shift}), reduces) &&
         axes_used(region, shift, form.rows).empty() != axes_used(region, shift, {form.streamed}).empty();
}

/// Keeps the masks that all the weights have.
void find_masks(const Region& region, ChainForm& form) {
  std::vector<PlaceMask> shared = masks_of(region.terms, form.outer[0].weight, 0);
  for (const ChainForm::Outer& outer : form.all_outer()) {
    const std::vector<PlaceMask> masks = masks_of(region.terms, outer.weight, 0);
    std::erase_if(shared, [&](const PlaceMask& mask) {
      return std::ranges::count(masks, mask) == 0 || uses_any(mask.holds, form.repeats);
    });
  }
  for (const PlaceMask& mask : shared) {
    if (mask.shift < 0) {
      form.visible.push_back(mask.holds);
    } else if (std::ranges::count(shared, PlaceMask{mask.holds}) == 0 && is_bound_on(mask.holds, form.streamed) &&
               form.streamed.extent >= kFewestSkippedKeys &&
               (form.shown.empty() ? is_row_statistic(region, form, mask.shift) : mask.shift == form.shift)) {
      form.shown.push_back(mask.holds);
      form.shift = mask.shift;
    }
  }
}

bool find_outer(const Region& region, ChainForm& form) {
  const Terms& terms = region.terms;
  const auto is_weight = [&](TermId operand) {
    return std::ranges::any_of(terms.needed_by({operand}), [&](TermId id) { return !terms[id].own.empty(); });
  };
  const std::optional<TermId> crossed = crossed_sum(region);
  for (TermId id = 0; id < terms.size(); ++id) {
    if (!terms[id].reduces_columns() && id != crossed) continue;
    if (!is_gemm(region, id) || !terms[id].guard.is(1)) return false;
    const std::vector<TermId>& operands = terms[terms[id].operands[0]].operands;
    if (is_weight(operands[0]) == is_weight(operands[1])) return false;
    const size_t weight = is_weight(operands[0]) ? 0 : 1;
    const ChainForm::Outer outer = {id, operands[weight], operands[1 - weight]};
    if (id == crossed) {
      form.crossed = outer;
    } else {
      form.outer.push_back(outer);
    }
  }
  return !form.outer.empty() && form.outer.size() <= kMostInChain && std::ranges::max(reduction_levels(region)) == 1;
}

/// Sorts the region's axes by whether the weights, the values and the inner operands use them.
bool find_axes(const Region& region, ChainForm& form) {
  std::vector<TermId> streamed_operands;
  std::vector<TermId> weights;
  for (const ChainForm::Outer& outer : form.outer)
    streamed_operands.push_back(outer.values), weights.push_back(outer.weight);
  for (const Gemm& inner : form.inner) streamed_operands.push_back(inner.rights[0]);
  const auto any_uses = [&](const std::vector<TermId>& ids, const Axis& axis) {
    return std::ranges::any_of(ids, [&](TermId id) { return !axes_used(region, id, {axis}).empty(); });
  };
  Axes features;
  for (const Axis& axis : region.rows)
    (!any_uses(weights, axis) ? features : any_uses(streamed_operands, axis) ? form.batch : form.rows).push_back(axis);
  if (features.size() != 1 || features[0].sized || form.rows.empty()) return false;
  form.features = features[0];
  if (!form.crossed) return true;
  return region.terms[form.crossed->sum].own == form.rows && !any_uses({form.crossed->weight}, form.features) &&
         axes_used(region, form.crossed->values, region.columns).empty();
}

}  // namespace

std::vector<ChainForm::Outer> ChainForm::all_outer() const {
  std::vector<Outer> all = outer;
  if (crossed) all.push_back(*crossed);
  return all;
}

std::vector<TermId> ChainForm::weight_terms(const Terms& terms) const {
  std::vector<TermId> weights;
  for (const Outer& each : all_outer()) weights.push_back(each.weight);
  return terms.needed_by(weights, [&](TermId id) { return !terms[id].own.empty(); });
}

std::optional<ChainForm> find_chain(const Region& region, bool approximate) {
  std::vector<TermId> nested = nested_gemms(region);
  std::erase(nested, crossed_sum(region));
  ChainForm form;
  if (nested.empty() || nested.size() > kMostInChain || region.columns.empty() || !find_outer(region, form) ||
      stores_columns(form.crossed ? uncrossed(region).first : region))
    return std::nullopt;
  form.repeats = region.columns;
  form.streamed = *std::ranges::max_element(region.columns, {}, &Axis::extent);
  std::erase(form.repeats, form.streamed);
  for (const TermId sum : nested) {
    const std::optional<Gemm> gemm = find_gemm(region, {sum}, approximate);
    if (!gemm || gemm->depth.size() != 1 || gemm->depth[0].sized || !is_half(gemm->type)) return std::nullopt;
    form.inner.push_back(find_axis(gemm->left_only, form.streamed.name) != nullptr ? gemm->swapped() : *gemm);
    if (!axes_used(region, form.inner.back().left, region.columns).empty()) return std::nullopt;
  }
  form.type = form.inner[0].type;
  const auto has_type = [&](const ChainForm::Outer& outer) {
    const DType type = region.terms[outer.weight].dtype;
    return region.terms[before_widening(region.terms, outer.values)].dtype == form.type &&
           (type == form.type || (approximate && type == DType::F32));
  };
  if (form.inner.back().type != form.type || !std::ranges::all_of(form.all_outer(), has_type) ||
      !find_axes(region, form))
    return std::nullopt;
  find_masks(region, form);
  return form;
}

}  // namespace warpsmith::strategy
