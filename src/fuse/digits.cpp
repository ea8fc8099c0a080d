#include "fuse/digits.h"

#include <algorithm>
#include <numeric>

#include "support/text.h"

namespace warpsmith {
namespace {

struct Cut {
  size_t axis;
  int64_t inner;
};

std::optional<Cut> find_cut(const Axes& axes, const Index& index) {
  std::optional<Cut> cut;
  index.for_each_atom([&](const Atom& atom) {
    const bool divides = atom.kind == Atom::Kind::Divide || atom.kind == Atom::Kind::Modulo;
    if (cut || !divides || !atom.operands[1].is_constant()) return;
    const int64_t divisor = atom.operands[1].constant();
    for (size_t n = 0; n < axes.size() && !cut; ++n) {
      const int64_t inner = divisor / std::gcd(divisor, atom.operands[0].factor_of(axes[n].name));
      if (inner > 1 && inner < axes[n].extent && divisible(axes[n].length(), inner)) cut = Cut{n, inner};
    }
  });
  return cut;
}

}  // namespace

Digits split_into_digits(const Axes& axes, std::vector<Index> indices) {
  Digits digits{axes};
  for (const Axis& axis : axes) digits.values[axis.name] = axis.index();
  for (size_t n = 0; n < indices.size(); ++n) {
    while (const std::optional<Cut> cut = find_cut(digits.axes, indices[n])) {
      const Axis whole = digits.axes[cut->axis];
      const Axes parts = {Axis::of(whole.name + "_0", whole.length() / cut->inner), {whole.name + "_1", cut->inner}};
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

Region with_digit_axes(const Region& region) {
  std::vector<Index> indices;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    indices.insert(indices.end(), {region.terms[id].index, region.terms[id].guard});
  }
  for (const Region::Store& store : region.stores) indices.insert(indices.end(), {store.offset, store.guard});
  std::erase_if(indices, std::mem_fn(&Index::is_linear));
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
  Axes used = axes;
  std::erase_if(used, [&](const Axis& axis) { return index.factor_of(axis.name) == 0; });
  if (used.size() != index.terms().size()) return std::nullopt;
  const auto step = [&](const Axis& axis) { return std::abs(index.factor_of(axis.name)); };
  std::ranges::sort(used, std::greater{}, step);
  for (size_t n = 1; n < used.size(); ++n) {
    if (step(used[n - 1]) < step(used[n]) * used[n].extent) return std::nullopt;
  }
  return used;
}

Bindings solve(const Index& index, const Axes& axes, const Index& target) {
  Bindings point;
  Index rest = target - index.range().low;
  for (const Axis& axis : axes) {
    const int64_t factor = index.factor_of(axis.name);
    const Index digit = rest / std::abs(factor);
    point[axis.name] = factor > 0 ? digit : axis.extent - 1 - digit;
    rest = rest % std::abs(factor);
  }
  return point;
}

}  // namespace warpsmith
