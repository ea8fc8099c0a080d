#include "compiler/codegen/writer.h"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "ir/support/lexer.h"

namespace warpsmith::codegen {

void Writer::open(std::string_view head) {
  line("{}{}{{", head, head.empty() ? "" : " ");
  ++depth_;
}

void Writer::close(std::string_view after) {
  --depth_;
  line("}}{}", after);
}

// The third slash keeps a remark from being read as a launch line.
void Writer::comment(std::string_view remark) {
  constexpr size_t kWidth = 116;
  std::istringstream lines{std::string(remark)};
  for (std::string given; std::getline(lines, given);) {
    std::string shown;
    for (auto at = given.begin(); at != given.end();) {
      const auto end = std::find_if(at, given.end(), [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
      // Nothing may end the line, or join the next one to it as a backslash or its trigraph does.
      const bool unsafe = *at == '\\' || *at == '?' || static_cast<unsigned char>(*at) < ' ';
      shown += end > at ? model_name({at, end}) : std::string(1, unsafe ? ' ' : *at);
      at = std::max(end, at + 1);
    }
    for (size_t gap = 0; shown.size() > kWidth && (gap = shown.rfind(' ', kWidth)) + 1 > kWidth / 2;) {
      line("/// {}", shown.substr(0, gap));
      shown.replace(0, gap, "   ");
    }
    line("/// {}", shown);
  }
}

std::string Writer::summary() {
  if (const size_t end = kernel.note.rfind('\n'); end != std::string::npos)
    comment(kernel.name + ": " + kernel.note.substr(0, end));
  return std::move(text);
}

/// What derives from a tensor is renamed with it, as "in0_map" is to "x_map".
std::string Writer::model_name(const std::string& name) const {
  const std::string stem = name.substr(0, name.find('_'));
  if (!model_names_.contains(stem)) return name;
  std::string& renamed = renamed_[name];
  if (!renamed.empty()) return renamed;
  renamed = identifier(model_names_.at(stem).substr(0, 40)) + name.substr(stem.size());
  while (facts.symbols.contains(renamed) || !new_names_.insert(renamed).second) renamed += '_';
  return renamed;
}

std::string Writer::named(const std::string& name) const {
  mentioned.insert(name);
  return spelling.name(model_name(name));
}

void Writer::unrolled(const Axes& axes, const std::function<void()>& body, const schedule::Vector& vector) {
  int loops = 0;
  for (const Axis& axis : axes) {
    const bool steps = vector.width > 1 && axis.name == vector.axis;
    if (steps && axis.extent == vector.width && loops > 0) {
      stand_ins[axis.name] = "0";
      continue;
    }
    ++loops;
    const std::string name = named(axis.name);
    line("{}", spelling.unroll());
    open(fmt::format("for (int {0} = 0; {0} < {1}; {2})", name, axis.extent,
                     steps ? fmt::format("{} += {}", name, vector.width) : "++" + name));
  }
  body();
  stand_ins.erase(vector.axis);
  while (loops-- > 0) close();
}

void Writer::declare_tile(const std::string& name) {
  const schedule::Symbol& tile = symbol(name);
  std::string extents;
  for (const Axis& axis : tile.axes) extents += fmt::format("[{}]", axis.extent);
  const bool is_index = tile.kind == schedule::Symbol::Kind::Lookup;
  line("{} {}{};", is_index ? spelling.index_type({0, tile.extent}) : spelling.value_type(tile.dtype), named(name),
       extents);
}

void Writer::declare_packed(const std::string& name) {
  const schedule::Vector& vector = symbol(name).packed;
  std::string extents;
  for (const Axis& axis : symbol(name).axes) {
    const int64_t extent = axis.name == vector.axis ? axis.extent / vector.width : axis.extent;
    if (axis.name != vector.axis || extent > 1) extents += fmt::format("[{}]", extent);
  }
  line("{} {}{};", spelling.helper("Vector", {stored_type(name), std::to_string(vector.width)}), named(name), extents);
}

std::string Writer::packed(const std::string& name, const Bindings& moved) const {
  const schedule::Vector& vector = symbol(name).packed;
  std::string result = named(name);
  for (const Axis& axis : symbol(name).axes) {
    if (axis.name == vector.axis && axis.extent == vector.width) continue;
    result += "[" + index(axis.index().substitute(moved) / (axis.name == vector.axis ? vector.width : 1)) + "]";
  }
  return result;
}

std::string Writer::value(const std::string& name, const Bindings& moved) const {
  if (const auto found = stand_ins.find(name); found != stand_ins.end()) return found->second;
  const schedule::Symbol& tile = symbol(name);
  if (tile.packed.width > 1) {
    const Index along = find_axis(tile.axes, tile.packed.axis)->index().substitute(moved);
    return fmt::format("{}[{}]", packed(name, moved), index(along % tile.packed.width));
  }
  std::string result = named(name);
  if (tile.kind == schedule::Symbol::Kind::Register) return result;
  for (const Axis& axis : tile.axes) result += "[" + index(axis.index().substitute(moved)) + "]";
  return result;
}

std::string Writer::state(const std::string& name) const {
  return fmt::format("{}[{}]", named(name), index(position_in(symbol(name).axes)));
}

std::string Writer::index(const Index& index) const {
  return spelling.expression(index, [&](const std::string& name) { return value(name); });
}

std::string Writer::condition(const Index& index) const {
  return spelling.condition(index, [&](const std::string& name) { return value(name); });
}

}  // namespace warpsmith::codegen
