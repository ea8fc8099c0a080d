#include "compiler/strategy/conv/subpixels.h"

#include <algorithm>
#include <utility>

#include "compiler/fuse/digits.h"
#include "compiler/strategy/gemm/gemm.h"
#include "ir/support/ranges.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostSubpixels = 8;
constexpr int64_t kMostSubpixelPoints = 64;

/// The small number that the axis is taken modulo, if it is; otherwise 1.
int64_t subpixels_of(const Region& region, const Axis& axis) {
  int64_t subpixels = 1;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    region.terms[id].index.for_each_atom([&](const Atom& atom) {
      if (atom.kind != Atom::Kind::Modulo || atom.operands[0].terms().size() != 1) return;
      const int64_t divisor = atom.operands[1].constant();
      if (atom.operands[0].factor_of(axis.name) == 1 && divisor <= kMostSubpixels) subpixels = divisor;
    });
  }
  return subpixels;
}

/// Finds the subpixels among the rows, and moves each one's tap so that the input's place is free of the subpixel.
class SubpixelFinder {
 public:
  explicit SubpixelFinder(const Region& region)
      : region_(region), result_{region.rows, region.columns, {}, {}, region.tensors} {}

  std::optional<std::pair<Region, Subpixels>> find(TermId input, TermId weights) {
    for (const Axis& axis : region_.rows) add_if_subpixel(axis, region_.terms[input], region_.terms[weights]);
    if (subpixels_.axes.empty() || volume(subpixels_.axes) > kMostSubpixelPoints) return std::nullopt;
    const auto moved = [&](const Index& index) { return index.substitute(values_); };
    // Both operands must be 0 for a tap to be left out.
    std::vector<Index> live = conjuncts(has_tap_);
    Index rest = 1;
    const Index of_weights = moved(region_.terms[weights].guard);
    for (const Index& condition : conjuncts(moved(region_.terms[input].guard))) {
      if (both(of_weights, condition) == of_weights) {
        live.push_back(condition);
      } else if (!uses_any(condition, subpixels_.axes)) {
        rest = both(rest, condition);
      } else {
        return std::nullopt;
      }
    }
    if (uses_any(moved(region_.terms[input].index), subpixels_.axes) || !find_taps(live)) return std::nullopt;

    TermCopier copy(region_.terms, result_.terms, values_, [&](TermId id, Term& term) {
      // An extra tap may read anything that is there.
      if (id == input) term.guard = both(rest, within(term.index, region_.tensors[term.tensor].sized_span()));
      if (id == weights) term.guard = both(term.guard, has_tap_);
      return std::nullopt;
    });
    for (const Region::Store& store : region_.stores) result_.stores.push_back(copy(store));
    return std::pair(result_, subpixels_);
  }

 private:
  /// A subpixel is the last digit of a position in the result, along which the input slides against a tap.
  void add_if_subpixel(const Axis& subpixel, const Term& input, const Term& weights) {
    if (subpixel.sized || subpixel.extent > kMostSubpixels ||
        !(weights.index.uses(subpixel.name) || weights.guard.uses(subpixel.name)))
      return;
    const Index& stored = region_.stores[0].offset;
    for (const Axis& position : region_.rows) {
      const int64_t stride = input.index.factor_of(position.name);
      const auto slides = [&](const Axis& axis) { return input.index.factor_of(axis.name) == -stride; };
      const auto tap = std::ranges::find_if(result_.columns, slides);
      if (stride <= 0 || tap == result_.columns.end() ||
          stored.factor_of(position.name) != subpixel.extent * stored.factor_of(subpixel.name))
        continue;
      const Index shift = (input.index - input.index.substitute({{subpixel.name, 0}})) / stride;
      if (shift.range().low < 0 || shift.range().high > 1) return;
      subpixels_.axes.push_back(subpixel);
      if (shift.is(0)) return;
      ++tap->extent;
      values_[tap->name] = tap->index() + shift - 1;
      has_tap_ = both(has_tap_, within(values_[tap->name], tap->extent - 1));
      return;
    }
  }

  /// False unless each condition leaves a run of one depth axis, in every subpixel.
  bool find_taps(const std::vector<Index>& live) {
    for (const Index& condition : live) {
      const auto is_used = [&](const Axis& axis) { return condition.uses(axis.name); };
      const auto tap = std::ranges::find_if(result_.columns, is_used);
      if (tap == result_.columns.end()) return false;
      auto& runs =
          subpixels_.taps.try_emplace(tap->name, volume(subpixels_.axes), Range{0, tap->extent - 1}).first->second;
      for (int64_t subpixel = 0; subpixel < volume(subpixels_.axes); ++subpixel) {
        std::vector<int64_t> steps;
        Bindings point = point_at(subpixels_.axes, subpixel);
        for (int64_t step = runs[subpixel].low; step <= runs[subpixel].high; ++step) {
          point[tap->name] = step;
          const Index holds = condition.substitute(point);
          if (!holds.is_constant()) return false;
          if (holds.is(1)) steps.push_back(step);
        }
        if (steps.empty() || steps.back() - steps.front() >= std::ssize(steps)) return false;
        runs[subpixel] = {steps.front(), steps.back()};
      }
    }
    return true;
  }

  const Region& region_;
  Region result_;
  Subpixels subpixels_;
  Bindings values_;
  Index has_tap_ = 1;
};

}  // namespace

Index entry_at(const std::vector<int64_t>& table, const Index& place) {
  Index entry = table[0];
  for (int64_t n = 1; n < std::ssize(table); ++n) entry = entry + less(n - 1, place) * (table[n] - table[n - 1]);
  return min(max(entry, std::ranges::min(table)), std::ranges::max(table));
}

Index Subpixels::first(const Axis& depth, const Index& subpixel) const {
  if (!taps.contains(depth.name)) return 0;
  return entry_at(transformed(taps.at(depth.name), &Range::low), subpixel);
}

Index Subpixels::count(const Axis& depth, const Index& subpixel) const {
  if (!taps.contains(depth.name)) return depth.length();
  return entry_at(transformed(taps.at(depth.name), [](const Range& run) { return run.high - run.low + 1; }), subpixel);
}

std::optional<std::pair<Region, Subpixels>> by_subpixels(const Region& region) {
  const std::vector<TermId> sums = column_gemms(region);
  const auto is_sized = [](const Axis& axis) { return axis.sized.has_value(); };
  if (sums.size() != 1 || region.has(Term::Kind::Lookup) || !region.terms[sums[0]].guard.is(1) ||
      std::ranges::any_of(region.columns, is_sized))
    return std::nullopt;
  const std::vector<TermId>& operands = region.terms[region.terms[sums[0]].operands[0]].operands;
  for (const size_t n : {0, 1}) {
    const TermId input = before_widening(region.terms, operands[n]);
    const TermId weights = before_widening(region.terms, operands[1 - n]);
    if (region.terms[input].kind != Term::Kind::Load || region.terms[weights].kind != Term::Kind::Load) break;
    if (auto found = SubpixelFinder(region).find(input, weights)) return found;
  }
  return std::nullopt;
}

Region with_whole_subpixels(const Region& region) {
  Region padded{region.rows, region.columns, {}, {}, region.tensors};
  Bindings values;
  Index exists = 1;
  for (Axis& axis : padded.rows) {
    if (axis.sized) continue;
    const int64_t subpixels = subpixels_of(region, axis);
    const int64_t extent = std::exchange(axis.extent, ceil_div(axis.extent, subpixels) * subpixels);
    values[axis.name] = axis.index();
    exists = both(exists, less(axis.index(), extent));
  }
  if (exists.is(1) || region.has(Term::Kind::Lookup)) return region;
  TermCopier copy(region.terms, padded.terms, values, [&](TermId, Term& term) {
    // An extra row may read anything that is there.
    if (term.kind == Term::Kind::Load)
      term.guard = both(term.guard, within(term.index, region.tensors[term.tensor].sized_span()));
    return std::nullopt;
  });
  for (const Region::Store& store : region.stores) {
    Region::Store& own = padded.stores.emplace_back(copy(store));
    own.guard = both(own.guard, exists);
  }
  return with_digit_axes(padded);
}

}  // namespace warpsmith::strategy
