#include "compiler/fuse/unrolling.h"

#include <algorithm>

#include "compiler/fuse/digits.h"

namespace warpsmith {
namespace {

constexpr int64_t kMostSubpixels = 9;
constexpr int64_t kLongestStride = 3;
constexpr int64_t kMostTermsUnrolled = 1024;

/// Whether a guarded load divides by way of the axis.
bool is_subpixel(const Region& region, const Axis& axis) {
  if (axis.sized || axis.extent > kLongestStride) return false;
  bool divided = false;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (term.kind != Term::Kind::Load || term.guard.is(1)) continue;
    term.index.for_each_atom([&](const Atom& atom) {
      if (atom.kind != Atom::Kind::Divide || !atom.operands[0].uses(axis.name)) return;
      // A window's taps are divided too, but each subpixel has several of them.
      divided = divided || (atom.operands[1].is(axis.extent) &&
                            (find_axis(region.rows, axis.name) != nullptr || !uses_any(atom.operands[0], region.rows)));
    });
  }
  return divided;
}

/// Whether each reduction can take several of its elements as one.
bool reduces_in_any_groups(const Region& region, const Axis& column) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (term.reduces_columns() && (term.reducer > Reducer::Min || term.reducer == Reducer::Prod ||
                                   term.guard.uses(column.name) || !lookups_in(term.guard).empty()))
      return false;
  }
  return region.columns.size() > 1;
}

TermCopier folding_copier(const Terms& from, Terms& to, Bindings axes) {
  return {from, to, std::move(axes), [&to](TermId, Term& term) { return folded(to, term); }};
}

}  // namespace

std::optional<TermId> folded(Terms& terms, const Term& term) {
  if (term.kind == Term::Kind::Load) return terms.load(term.tensor, term.dtype, term.index, term.guard);
  if (term.kind == Term::Kind::Iota) return terms.iota(term.dtype, term.index);
  if (term.kind != Term::Kind::Apply || term.op != Op::Where) return std::nullopt;
  return term.operands[1] == term.operands[2] ? term.operands[1] : terms.apply(Op::Where, term.operands);
}

Region unrolled(const Region& region, const Axis& axis) {
  Region result{region.rows, region.columns, {}, {}, region.tensors, region.sizes};
  std::erase(result.rows, axis);
  const bool is_column = std::erase(result.columns, axis) > 0;
  std::vector<TermCopier> copies;
  copies.reserve(axis.extent);
  for (int64_t n = 0; n < axis.extent; ++n)
    copies.push_back(folding_copier(region.terms, result.terms, {{axis.name, n}}));
  for (TermId id = 0; is_column && id < region.terms.size(); ++id) {
    Term reduction = region.terms[id];
    if (!reduction.reduces_columns()) continue;
    TermId group = copies[0](reduction.operands[0]);
    for (size_t n = 1; n < copies.size(); ++n)
      group = result.terms.apply(reducer_op(reduction.reducer), {group, copies[n](reduction.operands[0])});
    reduction.operands = {group};
    const TermId total = result.columns.empty() ? group : result.terms.add(reduction);
    for (TermCopier& copy : copies) copy.assume(id, total);
  }
  for (const Region::Store& store : region.stores) {
    const size_t count = is_column && !region.per_column(store) ? 1 : copies.size();
    for (size_t n = 0; n < count; ++n) result.stores.push_back(copies[n](store));
  }
  return rebound(result, result.rows, result.columns, {});
}

Region in_pairs(const Region& map, size_t axis, int64_t gap) {
  const Axis& whole = map.rows[axis];
  const Axis outer{whole.name + "_outer", whole.extent / gap / 2};
  const Axis inner{whole.name + "_inner", gap};
  Region paired{map.rows};
  paired.rows[axis] = inner;
  paired.rows.insert(paired.rows.begin() + static_cast<int64_t>(axis), outer);
  for (const int side : {0, 1}) {
    TermCopier copy =
        folding_copier(map.terms, paired.terms, {{whole.name, (outer.index() * 2 + side) * gap + inner.index()}});
    for (const Region::Store& store : map.stores) paired.stores.push_back(copy(store));
  }
  return paired;
}

std::optional<Region> with_subpixels_unrolled(const Region& region) {
  Axes subpixels = region.rows + region.columns;
  std::erase_if(subpixels, [&](const Axis& axis) {
    const bool is_column = find_axis(region.columns, axis.name) != nullptr;
    return !is_subpixel(region, axis) || (is_column && !reduces_in_any_groups(region, axis));
  });
  const auto is_atomic = [](const Region::Store& store) { return store.reducer.has_value(); };
  if (subpixels.empty() || volume(subpixels) > kMostSubpixels ||
      volume(subpixels) * region.terms.size() > kMostTermsUnrolled || region.has(Term::Kind::Scan) ||
      region.has(Term::Kind::Lookup) || sort_in(region) || has_gemm(region) || !region.overwrites.empty() ||
      std::ranges::any_of(region.stores, is_atomic))
    return std::nullopt;
  Region result = region;
  for (const Axis& axis : subpixels) {
    if (result.columns != Axes{axis}) result = unrolled(result, axis);
  }
  return result;
}

}  // namespace warpsmith
