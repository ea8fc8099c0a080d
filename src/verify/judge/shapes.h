#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "verify/judge/problem.h"

namespace warpsmith {

using Shapes = std::vector<Extents>;

/// The shapes at which a problem can be posed, found by asking it. Dimensions that must agree form one group, and a
/// point gives a size to each group.
class ShapeSpace {
 public:
  using Point = Extents;
  /// Whether the candidate's domain holds an instance.
  using Admits = std::function<bool(const Instance&)>;

  /// What else costs as much as one element of an argument or an output.
  struct Prices {
    double multiply_add = 1;
    double weight = 1;
  };

  ShapeSpace(const Problem& problem, Admits admits, bool fixed, Prices prices);

  const Point& example() const { return example_; }
  Shapes shapes(const Point& point) const;
  Point point(const Shapes& shapes) const;
  std::optional<size_t> group_of(size_t input, size_t axis) const;

  /// The problem at these shapes, if it has one.
  const std::optional<Instance>& instance(const Shapes& shapes, bool backward = false);
  /// Roughly the operations of one call; nothing outside the domain.
  std::optional<double> cost(const Point& point);
  /// Likewise, in any domain. The reference alone multiplies quickly, and reads every weight.
  double cost_of(const Instance& instance, bool of_reference) const;

  /// `from` with one group at `size`, or at the nearest rounder size in the domain. Groups that were equal in the
  /// example move with it if they have to.
  std::optional<Point> resized(const Point& from, size_t group, int64_t size);
  /// `from` with its largest groups, but for `kept`, made smaller until it costs no more than `budget` or can't shrink.
  Point within(Point from, double budget, std::optional<size_t> kept = std::nullopt);

 private:
  struct Dimension {
    size_t input;
    size_t axis;
  };
  using Group = std::vector<Dimension>;

  bool can_change(const Group& group, int64_t size);
  /// Gives the dimensions that can't change.
  Group split_into_groups(const Group& equal, int64_t size, bool largest_first);
  void add_by_axis(const Group& dimensions, int64_t size);

  const Problem& problem_;
  Admits admits_;
  Prices prices_;
  std::vector<Group> groups_;
  Point example_;
  std::map<std::pair<Shapes, bool>, std::optional<Instance>> instances_;
};

}  // namespace warpsmith
