#include "ir/support/text.h"
#include "runtime/device/launch_lines.h"

namespace warpsmith {
namespace {

std::string buffer_text(const Executable::Buffer& buffer) {
  constexpr std::array<std::string_view, 3> kPrefixes = {"in", "out", "scratch"};
  std::string name = fmt::format("{}{}", kPrefixes.at(static_cast<size_t>(buffer.kind)), buffer.index);
  if (buffer.offset == 0 && buffer.steps.empty()) return name;
  return fmt::format("tensor_slice({}, {}{}{})", name, buffer.offset, buffer.steps.empty() ? "" : ", ",
                     join(buffer.steps));
}

std::string argument_text(const Executable::Argument& argument) {
  if (const auto* buffer = std::get_if<Executable::Buffer>(&argument)) return buffer_text(*buffer);
  if (const auto* real = std::get_if<double>(&argument)) return real_text(*real);
  if (const auto* integer = std::get_if<int64_t>(&argument)) {
    return *integer == INT64_MIN ? fmt::format("{} - 1", *integer + 1) : std::to_string(*integer);
  }
  const auto& map = std::get<Executable::TensorMap>(argument);
  std::string text = fmt::format("tensor_map({}, {}, sizes({}), strides({}), box({})", buffer_text(map.buffer),
                                 name_of(map.dtype), join(map.sizes), join(map.strides), join(map.box));
  if (!map.element_strides.empty()) text += fmt::format(", steps({})", join(map.element_strides));
  if (map.swizzle != 0) text += fmt::format(", swizzle({})", map.swizzle);
  if (map.offset != 0) text += fmt::format(", offset({})", map.offset);
  return text + ")";
}

std::string layout_line(const TensorSpec& spec, const std::string& name, const Extents& implied) {
  return spec.strides == implied ? "" : fmt::format("// layout: {} strides({})\n", name, join(spec.strides));
}

}  // namespace

std::string dimensions_text(const std::array<uint32_t, 3>& sizes) {
  return sizes[1] == 1 && sizes[2] == 1 ? std::to_string(sizes[0]) : fmt::format("dim3({})", join(sizes));
}

std::string launch_lines_of(const Executable& executable) {
  std::string text;
  for (size_t i = 0; i < executable.inputs.size(); ++i) {
    const TensorSpec& spec = executable.inputs[i];
    text += fmt::format("// requires: in{}.dim() == {}", i, spec.shape.size());
    for (size_t d = 0; d < spec.shape.size(); ++d) text += fmt::format(" && in{}.size({}) == {}", i, d, spec.shape[d]);
    text += "\n" + layout_line(spec, fmt::format("in{}", i), contiguous_strides(spec.shape));
  }
  for (size_t o = 0; o < executable.outputs.size(); ++o) {
    const TensorSpec& spec = executable.outputs[o];
    const std::optional<size_t> input = updated_input(executable.inputs, spec);
    text += layout_line(spec, fmt::format("out{}", o),
                        input ? executable.inputs[*input].strides : contiguous_strides(spec.shape));
  }
  for (size_t s = 0; s < executable.scratch.size(); ++s) {
    const auto& [spec, offset, zeroed] = executable.scratch[s];
    const Extents shape = spec.span() == spec.numel() ? spec.shape : Extents{spec.span()};
    text +=
        fmt::format("// scratch: scratch{} {}[{}]{}\n", s, name_of(spec.dtype), join(shape), zeroed ? " zeroed" : "");
  }
  for (int n = 0; n < std::ssize(executable.launches); ++n) {
    const Executable::Launch& launch = executable.launches[n];
    for (const auto& [first, end, count, condition] : executable.loops) {
      if (first == n)
        text += fmt::format("// launch: for {}{} {{\n", count, condition ? " while " + buffer_text(*condition) : "");
    }
    text += fmt::format("// launch: {}<<<{}, {}{}>>>({}){}\n", launch.kernel, dimensions_text(launch.grid),
                        dimensions_text(launch.block),
                        launch.shared_bytes > 0 ? fmt::format(", {}", launch.shared_bytes) : "",
                        join(launch.arguments, ", ", argument_text), launch.dependent ? " dependent" : "");
    for (const Executable::Loop& loop : executable.loops) text += loop.end == n + 1 ? "// launch: }\n" : "";
  }
  return text;
}

}  // namespace warpsmith
