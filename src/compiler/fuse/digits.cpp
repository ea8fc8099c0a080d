#include "compiler/fuse/digits.h"

#include <algorithm>

#include "ir/bounds.h"
#include "ir/polynomial.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

struct Cut {
  size_t axis;
  Index outer;
  Index inner;
};

std::optional<Cut> find_cut(const Axes& axes, const Index& index) {
  std::optional<Cut> cut;
  index.for_each_atom([&](const Atom& atom) {
    const bool divides = atom.kind == Atom::Kind::Divide || atom.kind == Atom::Kind::Modulo;
    if (cut || !divides || atom.only_sizes || !atom.operands[1].has_only_sizes()) return;
    const Index& divisor = atom.operands[1];
    for (size_t n = 0; n < axes.size() && !cut; ++n) {
      const Index step = coefficient_of(atom.operands[0], axes[n].name);
      const std::optional<Index> inner = exact_quotient(divisor, common_divisor(step, divisor));
      if (!inner || inner->range().high <= 1) continue;
      const std::optional<Index> outer = exact_quotient(axes[n].length(), *inner);
      if (outer && outer->range().high > 1 && never_negative(*inner - 1)) cut = Cut{n, *outer, *inner};
    }
  });
  return cut;
}

Index magnitude(const Index& step) { return never_negative(step) ? step : -step; }

}  // namespace

Axes coordinate_axes(const Shape& shape) {
  Axes axes;
  for (const Index& length : shape) axes.push_back(Axis::of("i" + std::to_string(axes.size()), length));
  return axes;
}

Digits split_into_digits(const Axes& axes, std::vector<Index> indices) {
  Digits digits{axes};
  for (const Axis& axis : axes) digits.values[axis.name] = axis.index();
  for (size_t n = 0; n < indices.size(); ++n) {
    while (const std::optional<Cut> cut = find_cut(digits.axes, indices[n])) {
      const Axis whole = digits.axes[cut->axis];
      const Axes parts = {Axis::of(whole.name + "_0", cut->outer), Axis::of(whole.name + "_1", cut->inner)};
      digits.axes[cut->axis] = parts[1];
      digits.axes.insert(digits.axes.begin() + static_cast<int>(cut->axis), parts[0]);
      const Bindings change = {{whole.name, position_in(parts)}};
      for (Index& index : indices) index = index.substitute(change);
      for (auto& [name, value] : digits.values) value = value.substitute(change);
      n = 0;
    }
  }
  return digits;
}

bool always_equal(const Index& a, const Index& b, const Axes& axes) {
  const Index gap = a - b;
  return gap.is(0) || gap.substitute(split_into_digits(axes, {gap}).values).is(0);
}

Region with_digit_axes(const Region& region) {
  std::vector<Index> indices;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    indices.insert(indices.end(), {region.terms[id].index, region.terms[id].guard});
  }
  for (const Region::Store& store : region.stores) indices.insert(indices.end(), {store.offset, store.guard});
  std::erase_if(indices, is_linear_in_axes);
  const Digits digits = split_into_digits(region.rows + region.columns, indices);

  Axes rows;
  Axes columns;
  Bindings renamed;
  for (const Axis& digit : digits.axes) {
    if (digit.extent == 1) continue;
    const auto holds_digit = [&](const Axis& row) { return digits.values.at(row.name).uses(digit.name); };
    const bool is_row = std::ranges::any_of(region.rows, holds_digit);
    Axes& side = is_row ? rows : columns;
    side.push_back({fmt::format("{}{}", is_row ? "r" : "c", side.size()), digit.extent, digit.sized});
    renamed[digit.name] = side.back().index();
  }
  if (columns.empty() && !region.columns.empty()) columns = {{"c0", 1}};
  Bindings values = digits.values;
  for (auto& [name, value] : values) value = value.substitute(renamed);
  return rebound(region, rows, columns, values);
}

std::optional<Region> with_digit_depth(const Region& region) {
  Axes depth;
  std::vector<Index> indices;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (!term.own.empty() && !depth.empty() && term.own != depth) return std::nullopt;
    if (!term.own.empty()) depth = term.own;
    indices.insert(indices.end(), {term.index, term.guard});
  }
  const Digits digits = split_into_digits(depth, indices);
  if (digits.axes == depth) return std::nullopt;
  Region cut{region.rows, region.columns, {}, {}, region.tensors, region.sizes};
  TermCopier copy(region.terms, cut.terms, digits.values, [&](TermId, Term& term) {
    if (!term.own.empty()) term.own = digits.axes;
    return std::nullopt;
  });
  for (const Region::Store& store : region.stores) cut.stores.push_back(copy(store));
  return cut;
}

std::optional<Axes> distinct_along(const Index& index, const Axes& axes) {
  const auto step = [&](const Axis& axis) { return magnitude(coefficient_of(index, axis.name)); };
  Axes used = axes;
  std::erase_if(used, [&](const Axis& axis) { return step(axis).is(0); });
  Index rest = index;
  for (const Axis& axis : used) rest = rest - coefficient_of(index, axis.name) * axis.index();
  if (!rest.has_only_sizes()) return std::nullopt;
  std::ranges::sort(used, std::greater{}, [&](const Axis& axis) { return step(axis).range().high; });
  for (size_t n = 0; n < used.size(); ++n) {
    const Index least = n + 1 < used.size() ? step(used[n + 1]) * used[n + 1].length() : 1;
    if (!never_negative(step(used[n]) - least)) return std::nullopt;
  }
  return used;
}

Bindings solve(const Index& index, const Axes& axes, const Index& target) {
  Bindings lowest;
  for (const Axis& axis : axes)
    lowest[axis.name] = never_negative(coefficient_of(index, axis.name)) ? 0 : axis.length() - 1;
  Bindings point;
  Index rest = target - index.substitute(lowest);
  for (const Axis& axis : axes) {
    const Index step = magnitude(coefficient_of(index, axis.name));
    const Index& first = lowest.at(axis.name);
    point[axis.name] = first.is(0) ? rest / step : first - rest / step;
    rest = rest % step;
  }
  return point;
}

}  // namespace warpsmith
