#include <sstream>

#include "compiler/schedule/syntax.h"
#include "compiler/schedule/text.h"
#include "ir/index_text.h"
#include "ir/support/text.h"
#include "ir/text.h"

namespace warpsmith {
namespace schedule {
namespace {

class StatementPrinter : public Syntax {
 public:
  /// With a negative depth, bodies are left out.
  static std::string print(const Action& action, int depth) {
    StatementPrinter printer(keyword_of(action), depth);
    describe(printer, action);
    return std::string(2 * std::max(depth, 0), ' ') + printer.text_;
  }

  void defines(Names& names) override { text_ = join(names) + " = " + text_; }
  void word(std::string_view text) override {
    constexpr std::string_view kHugsLeft = "()[],.:";
    constexpr std::string_view kHugsRight = "([.";
    const bool hugs =
        (text.size() == 1 && contains(kHugsLeft, text)) || kHugsRight.find(text_.back()) != std::string::npos;
    text_ += (hugs ? "" : " ") + std::string(text);
  }
  bool optional(std::string_view text, bool present) override {
    if (present) word(text);
    return present;
  }
  void name(std::string& name) override { word(name); }
  void names(Names& names) override { word(join(names)); }
  void integer(int64_t& value) override { word(std::to_string(value)); }
  void index(Index& index) override { word(index.text()); }
  void dtype(DType& dtype) override { word(name_of(dtype)); }
  void constant(DType dtype, Scalar& value) override { word(constant_text(dtype, value)); }
  void reducer(Reducer& reducer) override { word(info(reducer).name); }
  void block(Block& body) override {
    if (depth_ < 0) return;
    text_ += " {\n";
    for (const Statement& statement : body) text_ += print(statement.action, depth_ + 1) + "\n";
    text_ += std::string(2 * depth_, ' ') + "}";
  }

 private:
  StatementPrinter(std::string_view keyword, int depth) : text_(keyword), depth_(depth) {}

  std::string text_;
  int depth_;
};

std::string alignment_text(int alignment) { return alignment == 16 ? "" : fmt::format(" align {}", alignment); }

std::string swizzle_text(int swizzle) { return swizzle == 0 ? "" : fmt::format(" swizzle {}", swizzle); }

std::string map_text(const TensorMap& map) {
  return fmt::format("  map {} of {}[{}] sizes[{}] strides[{}] box[{}]{}{}\n", map.name, map.array, map.offset,
                     text_of(map.sizes), text_of(map.strides), join(map.box),
                     product(map.steps) == 1 ? "" : " steps[" + join(map.steps) + "]", swizzle_text(map.swizzle));
}

std::string array_text(const Array& array) {
  constexpr std::string_view kSpaces[] = {"reads", "writes", "shared"};
  return fmt::format("  {} {} {}[{}]{}{}{}\n", kSpaces[static_cast<int>(array.space)], array.name, name_of(array.dtype),
                     array.length().text(), alignment_text(array.alignment), swizzle_text(array.swizzle),
                     array.streamed ? " streamed" : "");
}

std::string buffer_text(const Buffer& buffer) {
  constexpr std::string_view kKinds[] = {"input", "output", "scratch", "slice"};
  const SizedTensor& spec = buffer.spec;
  const Shape shape = spec.sized_shape();
  const Shape strides = spec.sized_strides();
  const std::string place = fmt::format(" of {}[{}]{}", buffer.whole, buffer.offset,
                                        buffer.steps.empty() ? "" : " steps[" + join(buffer.steps) + "]");
  return fmt::format("{} {} {}[{}]{}{}{}{}\n", kKinds[static_cast<int>(buffer.kind)], buffer.name, name_of(spec.dtype),
                     text_of(shape), strides == row_major_strides(shape) ? "" : " strides[" + text_of(strides) + "]",
                     alignment_text(spec.alignment), spec.name == buffer.name ? "" : " as " + quoted(spec.name),
                     buffer.kind == Buffer::Kind::Slice ? place : "");
}

}  // namespace
}  // namespace schedule

std::string to_text(const schedule::Action& action) { return schedule::StatementPrinter::print(action, -1); }

std::string to_text(const schedule::Kernel& kernel) {
  std::string text = fmt::format("kernel {} {{\n", kernel.name);
  std::istringstream notes(kernel.note);
  for (std::string note; std::getline(notes, note);) text += fmt::format("  note {}\n", warpsmith::quoted(note));
  for (const schedule::Array& array : kernel.arrays) text += schedule::array_text(array);
  for (const schedule::TensorMap& map : kernel.maps) text += schedule::map_text(map);
  for (const schedule::Pipeline& each : kernel.pipelines) {
    text += fmt::format("  pipeline {} stages {} consumers {}{}\n", each.name, each.stages, each.consumers,
                        each.copiers > 0 ? fmt::format(" copiers {}", each.copiers) : "");
  }
  text += fmt::format("  grid({})\n", text_of(kernel.grid));
  if (kernel.cluster != 1) text += fmt::format("  cluster {}\n", kernel.cluster);
  text += fmt::format("  threads({})\n", text_of(kernel.threads));
  if (!kernel.registers.empty()) text += fmt::format("  registers({})\n", text_of(kernel.registers));
  if (kernel.resident != 0) text += fmt::format("  resident {}\n", kernel.resident);
  if (kernel.approximate) text += "  approximate\n";
  text += "  run {\n";
  for (const auto& statement : kernel.body) text += schedule::StatementPrinter::print(statement.action, 2) + "\n";
  return text + "  }\n}\n";
}

std::string to_text(const Schedule& schedule) {
  std::string text = fmt::format("warpsmith schedule {}\n", kScheduleFormatVersion);
  for (const auto& [name, size] : schedule.sizes)
    text += fmt::format("size {} in [{}, {}]\n", name, size.range().low, size.range().high);
  for (const auto& buffer : schedule.buffers) text += schedule::buffer_text(buffer);
  for (const auto& kernel : schedule.kernels) text += "\n" + to_text(kernel);
  text += "\n";
  std::vector<int> ends;  // of the loops that are open
  const auto line = [&](const std::string& words) { text += std::string(2 * ends.size(), ' ') + words + "\n"; };
  auto loop = schedule.loops.begin();
  for (int n = 0; n < std::ssize(schedule.launches); ++n) {
    for (; loop != schedule.loops.end() && loop->first == n; ++loop) {
      line(fmt::format("loop {}{} {{", loop->count, loop->condition.empty() ? "" : " while " + loop->condition));
      ends.push_back(loop->end);
    }
    line(fmt::format("launch {}({})", schedule.launches[n].kernel, join(schedule.launches[n].arguments)));
    while (!ends.empty() && ends.back() == n + 1) {
      ends.pop_back();
      line("}");
    }
  }
  return text;
}

}  // namespace warpsmith
