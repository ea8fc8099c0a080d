#include "compiler/codegen/writer.h"

#include "compiler/codegen/spelling.h"

namespace warpsmith::codegen {

void Writer::open(std::string_view head) {
  line("{}{}{{", head, head.empty() ? "" : " ");
  ++depth_;
}

void Writer::close(std::string_view after) {
  --depth_;
  line("}}{}", after);
}

void Writer::unrolled(const Axes& axes, const std::function<void()>& body, const schedule::Vector& vector) {
  int loops = 0;
  for (const Axis& axis : axes) {
    const std::string name = cuda_name(axis.name);
    const bool steps = vector.width > 1 && axis.name == vector.axis;
    if (steps && axis.extent == vector.width && loops > 0) {
      line("[[maybe_unused]] const int {} = 0;", name);
      continue;
    }
    ++loops;
    line("#pragma unroll");
    open(fmt::format("for (int {0} = 0; {0} < {1}; {2})", name, axis.extent,
                     steps ? fmt::format("{} += {}", name, vector.width) : "++" + name));
  }
  body();
  while (loops-- > 0) close();
}

void Writer::declare_tile(const std::string& name) {
  const schedule::Symbol& tile = symbol(name);
  std::string extents;
  for (const Axis& axis : tile.axes) extents += fmt::format("[{}]", axis.extent);
  const bool is_index = tile.kind == schedule::Symbol::Kind::Lookup;
  line("{} {}{};", is_index ? index_type({0, tile.extent}) : value_type(tile.dtype), cuda_name(name), extents);
}

void Writer::declare_packed(const std::string& name) {
  const schedule::Vector& vector = symbol(name).packed;
  std::string extents;
  for (const Axis& axis : symbol(name).axes) {
    const int64_t extent = axis.name == vector.axis ? axis.extent / vector.width : axis.extent;
    if (axis.name != vector.axis || extent > 1) extents += fmt::format("[{}]", extent);
  }
  line("ws::Vector<{}, {}> {}{};", stored_type(symbol(name).dtype), vector.width, cuda_name(name), extents);
}

std::string Writer::packed(const std::string& name, const Bindings& moved) const {
  const schedule::Vector& vector = symbol(name).packed;
  std::string result = cuda_name(name);
  for (const Axis& axis : symbol(name).axes) {
    if (axis.name == vector.axis && axis.extent == vector.width) continue;
    result += "[" + index(axis.index().substitute(moved) / (axis.name == vector.axis ? vector.width : 1)) + "]";
  }
  return result;
}

std::string Writer::value(const std::string& name, const Bindings& moved) const {
  const schedule::Symbol& tile = symbol(name);
  if (tile.packed.width > 1) {
    const Index along = find_axis(tile.axes, tile.packed.axis)->index().substitute(moved);
    return fmt::format("{}[{}]", packed(name, moved), index(along % tile.packed.width));
  }
  std::string result = cuda_name(name);
  if (scalars_.contains(name) || tile.kind == schedule::Symbol::Kind::Register) return result;
  for (const Axis& axis : tile.axes) result += "[" + index(axis.index().substitute(moved)) + "]";
  return result;
}

std::string Writer::pair(const std::string& name, const std::string& axis, Bindings moved) const {
  const schedule::Vector& held = symbol(name).packed;
  const Index along = find_axis(kernel.registers, axis)->index().substitute(moved);
  if (held.axis == axis && held.width > 1)
    return fmt::format("{}.words[{}]", packed(name, moved), index(along % held.width / 2));
  const std::string first = value(name, moved);
  moved[axis] = along + 1;
  return fmt::format("ws::pack_pair<{}>({}, {})", stored_type(symbol(name).dtype), first, value(name, moved));
}

std::string Writer::state(const std::string& name) const {
  return fmt::format("{}[{}]", cuda_name(name), index(position_in(symbol(name).axes)));
}

std::string Writer::index(const Index& index) const {
  return expression(index, [&](const std::string& name) { return value(name); });
}

std::string Writer::element(const schedule::Element& place) const {
  const schedule::Array& array = *kernel.array(place.buffer);
  if (array.swizzle == 0) return fmt::format("{}[{}]", cuda_name(array.name), index(place.offset));
  return fmt::format("ws::swizzled<{}>({}, {})", array.swizzle, cuda_name(array.name), index(place.offset));
}

std::string Writer::when(const Index& guard) const { return guard.is(1) ? "" : "if (" + index(guard) + ") "; }

}  // namespace warpsmith::codegen
