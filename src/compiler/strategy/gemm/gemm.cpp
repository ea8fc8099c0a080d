#include "compiler/strategy/gemm/gemm.h"

#include <algorithm>

#include "compiler/strategy/accesses.h"

namespace warpsmith::strategy {
namespace {

/// The narrowest type that holds every value of both.
DType common_type(DType a, DType b, DType wide) {
  if (a > b) std::swap(a, b);
  if (a == b || (is_fp8(a) && is_half(b))) return b;
  return is_fp8(a) && is_fp8(b) ? DType::F16 : wide;
}

DType operand_type(const Region& region, const Gemm& gemm, bool approximate) {
  const DType type = region.terms[gemm.left].dtype;
  DType narrow = region.terms[before_widening(region.terms, gemm.left)].dtype;
  for (const TermId id : gemm.rights)
    narrow = common_type(narrow, region.terms[before_widening(region.terms, id)].dtype, type);
  if (narrow == DType::E4M3FNUZ) narrow = DType::F16;  // no MMA takes it
  const bool allowed = is_float(type) ? type != DType::F64 && is_narrow_float(narrow) && (approximate || gemm.tf32)
                                      : type == DType::I32 && (narrow == DType::I8 || narrow == DType::U8);
  return allowed ? narrow : type;
}

}  // namespace

Gemm Gemm::swapped() const {
  Gemm other = *this;
  std::swap(other.left, other.rights[0]);
  std::swap(other.left_only, other.right_only);
  if (!right_scales.empty()) std::swap(other.left_scales, other.right_scales[0]);
  return other;
}

std::optional<Gemm> with_narrow_operands(const Region& region, Gemm gemm) {
  const DType narrow = operand_type(region, gemm, /*approximate=*/true);
  if (!gemm.is_strict() || !is_narrow_float(narrow)) return std::nullopt;
  gemm.type = is_fp8(narrow) ? DType::F16 : narrow;  // the sums of 8-bit MMAs have fewer bits than f32
  gemm.widened = true;
  return gemm;
}

TermId before_widening(const Terms& terms, TermId id) {
  while (terms[id].kind == Term::Kind::Apply && (terms[id].op == Op::Cast || terms[id].op == Op::RoundTo)) {
    const DType from = terms[terms[id].operands[0]].dtype;
    const DType to = terms[id].dtype;
    const bool keeps = from == to && terms[terms[id].operands[0]].kind == Term::Kind::Load;
    if (!keeps && (is_float(from) != is_float(to) || size_of(from) >= size_of(to))) break;
    id = terms[id].operands[0];
  }
  return id;
}

Axes axes_used(const Region& region, TermId id, const Axes& axes) {
  Axes used = axes;
  std::erase_if(used, [&](const Axis& axis) { return !region.terms.varying({axis}, region.columns)[id]; });
  return used;
}

Axes axes_used_beside(const Region& region, TermId id, const Axes& axes, const std::vector<TermId>& lookups) {
  const auto is_left_out = [&](TermId part) { return std::ranges::count(lookups, part) > 0; };
  const std::vector<TermId> parts = region.terms.needed_by({id}, is_left_out);
  Axes used = axes;
  std::erase_if(used, [&](const Axis& axis) {
    return std::ranges::none_of(parts, [&](TermId part) {
      const Term& term = region.terms[part];
      return !is_left_out(part) && (term.index.uses(axis.name) || term.guard.uses(axis.name));
    });
  });
  return used;
}

std::vector<TermId> steady_lookups(const Region& region, TermId id, const Axes& axes) {
  const auto is_lookup = [&](TermId part) { return region.terms[part].kind == Term::Kind::Lookup; };
  std::vector<TermId> lookups = region.terms.needed_by({id}, is_lookup);
  std::erase_if(lookups, [&](TermId part) { return !is_lookup(part) || !axes_used(region, part, axes).empty(); });
  return lookups;
}

std::vector<TermId> column_gemms(const Region& region) {
  std::vector<TermId> sums;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind < Term::Kind::Reduce) continue;
    if (!region.terms[id].reduces_columns() || !is_gemm(region, id)) return {};
    sums.push_back(id);
  }
  return stores_columns(region) ? std::vector<TermId>() : sums;
}

std::vector<TermId> nested_gemms(const Region& region) {
  std::vector<TermId> sums;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (!region.terms[id].own.empty()) sums.push_back(id);
  }
  return sums;
}

std::optional<Gemm> find_gemm(const Region& region, const std::vector<TermId>& sums, bool approximate) {
  if (sums.empty()) return std::nullopt;
  const Terms& terms = region.terms;
  const auto operands = [&](TermId sum) { return terms[terms[sum].operands[0]].operands; };
  Gemm gemm{sums, operands(sums[0])[0]};
  if (std::ranges::count(operands(sums.back()), gemm.left) == 0) gemm.left = operands(sums[0])[1];
  const Axes& own = terms[sums[0]].own;
  gemm.depth = own.empty() ? region.columns : own;
  gemm.tf32 = true;
  gemm.span = ragged_span(region);
  if (gemm.span && !own.empty()) return std::nullopt;
  for (const TermId sum : sums) {
    const std::vector<TermId> pair = operands(sum);
    // What a sum skips must be 0 in its operands anyway.
    const auto is_skipped = [&](TermId operand) {
      const Term& load = terms[before_widening(terms, operand)];
      return terms[sum].guard.is(1) || gemm.span ||
             (load.kind == Term::Kind::Load && both(load.guard, terms[sum].guard) == load.guard);
    };
    if (std::ranges::count(pair, gemm.left) != 1 || terms[sum].own != own || !std::ranges::all_of(pair, is_skipped))
      return std::nullopt;
    gemm.rights.push_back(pair[pair[0] == gemm.left ? 1 : 0]);
    gemm.tf32 = gemm.tf32 && terms[sum].tf32;
  }

  const Axes outer = own.empty() ? region.rows : region.rows + region.columns;
  const Axes left = axes_used(region, gemm.left, outer);
  const Axes right = axes_used(region, gemm.rights[0], outer);
  if (axes_used(region, gemm.rights.back(), outer) != right) return std::nullopt;
  for (const Axis& axis : outer) {
    const bool in_left = find_axis(left, axis.name) != nullptr;
    const bool in_right = find_axis(right, axis.name) != nullptr;
    const auto moves = [&](TermId end) { return !axes_used(region, end, {axis}).empty(); };
    const bool moves_span = gemm.span && (moves(gemm.span->start) || moves(gemm.span->end));
    (in_left == in_right || moves_span ? gemm.batch : in_left ? gemm.left_only : gemm.right_only).push_back(axis);
  }
  if (gemm.left_only.empty() || gemm.right_only.empty()) return std::nullopt;
  gemm.type = operand_type(region, gemm, approximate);
  return gemm;
}

}  // namespace warpsmith::strategy
