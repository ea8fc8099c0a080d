#include "compiler/strategy/window_loads.h"

#include <algorithm>

namespace warpsmith::strategy {
namespace {

constexpr int64_t kLongestStep = 4;
constexpr int64_t kLongestWindow = 96;

/// An expression as the part that varies along some axes, and the rest.
struct Parts {
  Index local;
  Index base;
};

std::optional<Parts> separate(const Index& index, const Axes& axes) {
  Bindings zeros;
  for (const Axis& axis : axes) zeros[axis.name] = 0;
  const Index base = index.substitute(zeros);
  const Index local = index - base;
  bool pure = true;
  local.for_each_atom(
      [&](const Atom& atom) { pure = pure && (atom.name.empty() || find_axis(axes, atom.name) != nullptr); });
  return pure ? std::optional(Parts{local, base}) : std::nullopt;
}

/// The register axes along which the offset moves by a few elements at most.
Axes near_axes(const Axes& registers, const Index& offset) {
  Axes axes = registers;
  std::erase_if(axes, [&](const Axis& axis) {
    const std::optional<Parts> parts = offset.uses(axis.name) ? separate(offset, {axis}) : std::nullopt;
    return !parts || parts->local.range().high - parts->local.range().low > kLongestStep * (axis.extent - 1);
  });
  return axes;
}

/// Two far axes, of which a step along the first is a few steps along the second.
std::optional<Axes> overlapping_axes(const Axes& registers, const Index& offset) {
  for (const Axis& outer : registers) {
    for (const Axis& inner : registers) {
      const int64_t pitch = offset.factor_of(inner.name);
      const int64_t stride = offset.factor_of(outer.name);
      if (outer.name == inner.name || pitch <= kLongestStep || stride < pitch || stride % pitch != 0 ||
          stride / pitch >= inner.extent)
        continue;
      const std::optional<Parts> parts = separate(offset, {outer, inner});
      if (parts && parts->local == outer.index() * stride + inner.index() * pitch) return Axes{outer, inner};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> load_as_lines(Builder& builder, const schedule::Array& array, const schedule::Load& load,
                                         const std::vector<Index>& unused,
                                         const std::function<std::string(const schedule::Load&)>& load_lines) {
  const std::optional<Axes> axes = overlapping_axes(builder.kernel.registers, load.from.offset);
  if (!axes) return std::nullopt;
  const Axis& outer = axes->front();
  const Axis& inner = axes->back();
  const int64_t steps = load.from.offset.factor_of(outer.name) / load.from.offset.factor_of(inner.name);
  const Index number = outer.index() * steps + inner.index();
  const Axis line = builder.window_axis("line", number.range().high + 1);
  const Bindings by_line = {{outer.name, 0}, {inner.name, line.index()}};

  schedule::Load lines{{}, {array.name, load.from.offset.substitute(by_line)}};
  Index later = 1;
  for (const Index& condition : conjuncts(load.guard)) {
    const Index of_line = condition.substitute(by_line);
    if (of_line.substitute({{line.name, number}}) == condition) {
      lines.guard = both(lines.guard, of_line);
      continue;
    }
    lines.guard = both(lines.guard, within(lines.from.offset, array.length()));
    if (std::ranges::count(unused, condition) == 0) later = both(later, condition);
  }
  const std::string value =
      builder.define(array.name + "_in", schedule::Pick{{}, load_lines(lines), {line.name}, {number}});
  return builder.masked(array.name + "_in", value, array.dtype, later);
}

std::optional<std::string> load_as_window(Builder& builder, const schedule::Array& array, const schedule::Load& load) {
  const Axes axes = near_axes(builder.kernel.registers, load.from.offset);
  const std::optional<Parts> offset = separate(load.from.offset, axes);
  if (axes.empty() || !offset) return std::nullopt;

  for (int64_t width = std::min(array.alignment / size_of(array.dtype), builder.vector_of(array.dtype)); width >= 1;
       width /= 2) {
    const Index misalignment = offset->base % width;
    if (!misalignment.is_constant()) continue;
    const Range range = (offset->local + misalignment).range();
    const int64_t first = floor_div(range.low, width) * width - misalignment.constant();  // relative to the base
    const int64_t length = round_up(range.high + 1, width) - floor_div(range.low, width) * width;
    if (length > kLongestWindow || length / width >= volume(axes) / load.vector.width ||
        width > 2 * (range.high - range.low + 1))
      continue;

    const Axis window{"(window)", length};
    const Index local = window.index() + first;
    const Index place = offset->base + local;
    // A bound on the place itself goes with it; any other condition along these axes is applied to the picked elements.
    Index guard = 1;
    Index later = 1;
    for (const Index& condition : conjuncts(load.guard)) {
      const Atom* atom = condition.as_atom();
      const auto bound =
          atom != nullptr && atom->kind == Atom::Kind::Negative ? separate(atom->operands[0], axes) : std::nullopt;
      if (!uses_any(condition, axes)) {
        guard = both(guard, condition);
      } else if (bound && (bound->local == offset->local || bound->local == -offset->local)) {
        guard = both(guard, less(bound->base + (bound->local == offset->local ? local : -local), 0));
      } else {
        later = both(later, condition);
      }
    }
    if (length != range.high - range.low + 1 || !later.is(1)) guard = both(guard, within(place, array.length()));
    if (width > 1 && !builder.is_vector(array, place, guard, window, width)) continue;

    const Axis axis = builder.window_axis("w", length);
    const Bindings named = {{window.name, axis.index()}};
    const schedule::Load whole{{},
                               {array.name, place.substitute(named)},
                               {width > 1 ? axis.name : "", static_cast<int>(width)},
                               guard.substitute(named)};
    std::string value = builder.define(array.name + "_window", whole);
    if (length > 1)
      value = builder.define(array.name + "_in", schedule::Pick{{}, value, {axis.name}, {offset->local - first}});
    return builder.masked(array.name + "_in", value, array.dtype, later);
  }
  return std::nullopt;
}

}  // namespace warpsmith::strategy
