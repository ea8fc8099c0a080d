#include "ir/axis.h"

#include <algorithm>

#include "ir/support/text.h"

namespace warpsmith {

Axis Axis::of(std::string name, const Index& length) {
  if (length.is_constant()) return {std::move(name), length.constant()};
  return {std::move(name), std::max<int64_t>(usual(length), 2), length};
}

Index length_of(const Axes& axes) {
  Index count = 1;
  for (const Axis& axis : axes) count = count * axis.length();
  return count;
}

int64_t volume(const Axes& axes) {
  Index count = 1;  // an Index checks for overflow
  for (const Axis& axis : axes) count = count * axis.extent;
  return count.constant();
}

Index position_in(const Axes& axes) {
  Index position;
  for (const Axis& axis : axes) position = position * axis.length() + axis.index();
  return position;
}

Bindings point_at(const Axes& axes, const Index& position) {
  std::vector<Index> shape;
  for (const Axis& axis : axes) shape.push_back(axis.length());
  const std::vector<Index> coordinates = unflatten(position, shape);
  Bindings point;
  for (size_t d = 0; d < axes.size(); ++d) point[axes[d].name] = coordinates[d];
  return point;
}

const Axis* find_axis(const Axes& axes, std::string_view name) {
  const auto axis = std::ranges::find(axes, name, &Axis::name);
  return axis == axes.end() ? nullptr : &*axis;
}

bool uses_any(const Index& index, const Axes& axes) {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return index.uses(axis.name); });
}

Axes operator+(Axes a, const Axes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

std::string text_of(const Axes& axes) {
  return join(axes, ", ", [](const Axis& axis) { return fmt::format("{}: {}", axis.name, axis.length().text()); });
}

}  // namespace warpsmith
