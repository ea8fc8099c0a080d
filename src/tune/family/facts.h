// What a member of a family knows of the sizes: a range and a remainder for each, and conditions on them together.
#pragma once

#include <string>
#include <vector>

#include "ir/sizes.h"
#include "ir/support/ranges.h"

namespace warpsmith::family {

/// The values low, low + unit, ... high of one size.
struct Span {
  int64_t low = 1;
  int64_t high = 1;
  int64_t unit = 1;

  /// The values of `range` that differ from `value` by a multiple of `unit`. It is empty if low > high.
  static Span through(int64_t value, Range range, int64_t unit);
  Span within(Range range) const { return through(low, {std::max(low, range.low), std::min(high, range.high)}, unit); }
  bool holds(int64_t value) const { return value >= low && value <= high && (value - low) % unit == 0; }
  /// The last value that is at most `value`, or the first.
  int64_t nearest(int64_t value) const { return std::clamp(value - floor_mod(value - low, unit), low, high); }

  /// Kernels take a count of steps, which starts above 0. The value is unit * steps + offset().
  int64_t offset() const { return low >= unit ? low % unit : low - unit; }
  int64_t steps(int64_t value) const { return (value - offset()) / unit; }
  bool operator==(const Span&) const = default;
};

/// A span for each size.
using Box = std::vector<Span>;

/// One of the guards under which a problem was traced.
struct Condition {
  Index holds;
  std::string text;
};

/// The variable that counts the steps of a size, in a member's schedule.
std::string size_name(size_t number);
/// Each size in terms of that variable, or as a number if it has one value.
Shape sizes_in(const Box& box);
Bindings steps_at(const Box& box, const Extents& values);
bool holds(const Box& box, const Extents& values);

/// Where one trace of a problem stands for it.
struct Domain {
  std::vector<std::string> names;
  std::vector<Range> ranges;
  std::vector<Condition> conditions;  // on variables of those names

  bool holds(const Extents& values) const;
  /// The part of `box` around `values` in which the ranges hold, and the conditions on single sizes.
  Box narrowed(Box box, const Extents& values) const;
  /// The conditions that `box` does not imply, in terms of its steps.
  std::vector<Condition> open_in(const Box& box) const;
  /// Like "n from 8 to 64 in steps of 8 and m = 1, where n != 32".
  std::string describe(const Box& box) const;
};

}  // namespace warpsmith::family
