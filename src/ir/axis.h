#pragma once

#include <string>
#include <vector>

#include "ir/sizes.h"

namespace warpsmith {

/// A named index variable that runs from 0 to its length - 1.
struct Axis {
  std::string name;
  int64_t extent = 1;          // the length; if that depends on sizes, its usual value, and at least 2
  std::optional<Index> sized;  // such a length

  static Axis of(std::string name, const Index& length);
  Index length() const { return sized.value_or(extent); }
  int64_t longest() const { return sized ? sized->range().high : extent; }
  Index index() const { return Index::axis(name, length()); }
  bool operator==(const Axis&) const = default;
};

/// Axes from the outermost to the innermost.
using Axes = std::vector<Axis>;

/// The product of the extents, which guides choices, and that of the lengths, which code must use.
int64_t volume(const Axes& axes);
Index length_of(const Axes& axes);
/// The row-major position of a point in `axes`.
Index position_in(const Axes& axes);
/// The value of each axis at a row-major position. The outermost is not wrapped, so it may pass its extent.
Bindings point_at(const Axes& axes, const Index& position);
const Axis* find_axis(const Axes& axes, std::string_view name);
bool uses_any(const Index& index, const Axes& axes);
Axes operator+(Axes a, const Axes& b);
/// Like "row: 4, column: 8".
std::string text_of(const Axes& axes);

}  // namespace warpsmith
