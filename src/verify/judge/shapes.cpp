#include "verify/judge/shapes.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

/// Beyond this many dimensions of one size, subsets are not tried: those of an axis change together, or else all do.
constexpr size_t kMostDimensionsSplit = 6;

}  // namespace

ShapeSpace::ShapeSpace(const Problem& problem, Admits admits, bool fixed, Prices prices)
    : problem_(problem), admits_(std::move(admits)), prices_(prices) {
  std::map<int64_t, Group> by_size;
  for (size_t input = 0; input < problem.example.size() && !fixed; ++input) {
    for (size_t axis = 0; axis < problem.example[input].size() && !problem.fixed[input]; ++axis) {
      if (problem.example[input][axis] > 0) by_size[problem.example[input][axis]].push_back({input, axis});
    }
  }
  for (const auto& [size, equal] : by_size) {
    if (size > 1 && equal.size() > kMostDimensionsSplit) {
      add_by_axis(equal, size);
    } else if (size > 1) {
      split_into_groups(equal, size, false);
    }
  }
  add_by_axis(by_size[1], 1);
}

/// A 1 that broadcasts against a larger size can't change alone. One that meets another 1 can, so those of one axis,
/// such as a batch, change together if they can.
void ShapeSpace::add_by_axis(const Group& dimensions, int64_t size) {
  std::map<size_t, Group> by_axis;
  for (const Dimension& dimension : dimensions) by_axis[dimension.axis].push_back(dimension);
  Group left;
  for (const auto& [axis, equal] : by_axis) {
    for (const Dimension& tied : split_into_groups(equal, size, true)) left.push_back(tied);
  }
  if (by_axis.size() > 1) split_into_groups(left, size, false);
}

bool ShapeSpace::can_change(const Group& group, int64_t size) {
  const auto is_posed = [&](int64_t other) {
    Shapes shapes = problem_.example;
    for (const auto& [input, axis] : group) shapes[input][axis] = other;
    return other != size && instance(shapes).has_value();
  };
  // One size might be the one that it broadcasts against.
  if (size == 1) return is_posed(2) && is_posed(4);
  return std::ranges::any_of(std::array{2 * size, std::max<int64_t>(size / 2, 2), size + 1}, is_posed);
}

ShapeSpace::Group ShapeSpace::split_into_groups(const Group& equal, int64_t size, bool largest_first) {
  const auto add = [&](const Group& group) {
    if (!can_change(group, size)) return false;
    groups_.push_back(group);
    example_.push_back(size);
    return true;
  };
  if (equal.size() > kMostDimensionsSplit) return add(equal) ? Group{} : equal;
  const auto members = [&](unsigned subset) {
    Group group;
    for (size_t d = 0; d < equal.size(); ++d) {
      if ((subset >> d & 1) != 0) group.push_back(equal[d]);
    }
    return group;
  };
  std::vector<unsigned> subsets((1U << equal.size()) - 1);
  std::iota(subsets.begin(), subsets.end(), 1U);
  std::ranges::stable_sort(subsets, {},
                           [&](unsigned subset) { return std::popcount(largest_first ? ~subset : subset); });
  unsigned taken = 0;
  for (const unsigned subset : subsets) {
    if ((subset & taken) == 0 && add(members(subset))) taken |= subset;
  }
  return members(~taken);
}

std::optional<size_t> ShapeSpace::group_of(size_t input, size_t axis) const {
  for (size_t g = 0; g < groups_.size(); ++g) {
    for (const Dimension& member : groups_[g]) {
      if (member.input == input && member.axis == axis) return g;
    }
  }
  return std::nullopt;
}

Shapes ShapeSpace::shapes(const Point& point) const {
  Shapes result = problem_.example;
  for (size_t g = 0; g < groups_.size(); ++g) {
    for (const auto& [input, axis] : groups_[g]) result[input][axis] = point[g];
  }
  return result;
}

ShapeSpace::Point ShapeSpace::point(const Shapes& shapes) const {
  return transformed(groups_, [&](const Group& group) { return shapes[group[0].input][group[0].axis]; });
}

const std::optional<Instance>& ShapeSpace::instance(const Shapes& shapes, bool backward) {
  const std::pair key(shapes, backward);
  const auto known = instances_.find(key);
  return known != instances_.end() ? known->second
                                   : instances_.emplace(key, problem_.at(shapes, backward)).first->second;
}

std::optional<double> ShapeSpace::cost(const Point& point) {
  const std::optional<Instance>& posed = instance(shapes(point));
  if (!posed || !admits_(*posed)) return std::nullopt;
  return cost_of(*posed, false);
}

double ShapeSpace::cost_of(const Instance& instance, bool of_reference) const {
  const Prices prices = of_reference ? Prices{0x1p-6, 1} : prices_;
  const Signature& signature = instance.signature;
  double total = prices.multiply_add * instance.work.gemm_flops / 2;
  for (size_t i = 0; i < problem_.example.size(); ++i) {
    total += (problem_.fixed[i] ? prices.weight : 1) * static_cast<double>(signature.inputs[i].numel());
  }
  for (const TensorSpec& spec : signature.outputs) total += static_cast<double>(spec.numel());
  return total;
}

std::optional<ShapeSpace::Point> ShapeSpace::resized(const Point& from, size_t group, int64_t size) {
  for (int64_t multiple = 1, last = 0; multiple <= 1024; multiple *= 2) {
    const int64_t rounded = ceil_div(size, multiple) * multiple;
    if (rounded == last) continue;
    last = rounded;
    Point point = from;
    point[group] = rounded;
    if (cost(point)) return point;
    for (size_t g = 0; g < point.size(); ++g) {
      if (example_[g] == example_[group]) point[g] = rounded;
    }
    if (cost(point)) return point;
  }
  return std::nullopt;
}

ShapeSpace::Point ShapeSpace::within(Point from, double budget, std::optional<size_t> kept) {
  std::vector<bool> stuck(from.size());
  if (kept) stuck[*kept] = true;
  for (double now = cost(from).value_or(0); now > budget; now = cost(from).value_or(0)) {
    std::optional<size_t> largest;
    for (size_t g = 0; g < from.size(); ++g) {
      if (!stuck[g] && from[g] > 1 && (!largest || from[g] > from[*largest])) largest = g;
    }
    if (!largest) break;
    std::optional<Point> smaller;
    if (now > 64 * budget && from[*largest] >= 64) smaller = resized(from, *largest, from[*largest] / 8);
    if (!smaller) smaller = resized(from, *largest, from[*largest] / 2);
    if (smaller && (*smaller)[*largest] < from[*largest] && (!kept || (*smaller)[*kept] == from[*kept])) {
      from = *smaller;
    } else {
      stuck[*largest] = true;
    }
  }
  return from;
}

}  // namespace warpsmith
