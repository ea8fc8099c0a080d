#include "runtime/device/launch_lines.h"

#include <algorithm>
#include <map>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "runtime/device/diagnosis.h"
#include "runtime/device/launch_expression.h"

namespace warpsmith {
namespace {

using Line = LaunchLines::Line;

constexpr std::array<std::string_view, 4> kLineLabels = {"launch:", "requires:", "scratch:", "layout:"};
constexpr size_t kMostLines = 10000;
constexpr size_t kMostNestedLoops = 200;

/// Reads lines of one kind after another, and builds an executable from them.
class LineReader {
 public:
  LineReader(const std::string& origin, const std::vector<Line>& lines, Executable tensors, Target target = {})
      : executable(std::move(tensors)), origin_(origin), lines_(lines), target_(std::move(target)) {}

  bool requirements_hold() {
    bool hold = true;
    // A later line may rely on an earlier one, as the right side of `&&` does.
    for (const Line& line : lines_) {
      if (line.kind == Line::Kind::Requires && hold)
        read(line, [&](Lexer& /*lexer*/, LaunchExpression& e) { hold = e.integer() != 0; });
    }
    return hold;
  }

  /// Gives the tensors that have a line.
  std::vector<Executable::Buffer> read_layouts() {
    std::vector<Executable::Buffer> laid_out;
    each(Line::Kind::Layout, [&](Lexer& lexer, LaunchExpression& expression) {
      const Executable::Buffer buffer = laid_out.emplace_back(expression.tensor());
      auto& spec = const_cast<TensorSpec&>(executable.spec(buffer));
      lexer.expect("strides");
      lexer.expect("(");
      spec.strides = expression.sizes(")");
      if (spec.strides.size() != spec.shape.size())
        lexer.error(fmt::format("{} needs {} strides", spec.name, spec.shape.size()));
      if (spec.span() < spec.numel() && buffer.kind == Executable::Buffer::Kind::Output)
        lexer.error("an output's elements can't overlap");
    });
    return laid_out;
  }

  void read_launches() {
    each(Line::Kind::Scratch, [&](Lexer& lexer, LaunchExpression& expression) {
      const Position at = lexer.peek().position;
      const std::string name = lexer.name("the buffer's name");
      const auto same = [&](const Executable::Scratch& other) { return other.spec.name == name; };
      if (std::ranges::any_of(executable.scratch, same))
        lexer.error_at(at, fmt::format("'{}' is declared twice", name));
      Executable::Scratch& scratch = add_scratch(lexer, expression, name);
      scratch.zeroed = lexer.accept("zeroed");
    });
    for (const Line& line : lines_) {
      if (line.kind != Line::Kind::Launch) continue;
      line.text == "}" || line.text.starts_with("for ") ? read_loop(line) : read_launch(line);
    }
    if (!open_loops_.empty())
      fail_with({.symptoms = {Symptom::LaunchLine}}, "{}:1:1: a loop has no `launch: }}`", origin_);
  }

  Executable executable;
  std::set<int> strided_inputs;

 private:
  template <class Read>
  void read(const Line& line, Read read_rest) {
    Lexer lexer(line.text, origin_, line.start);
    LaunchExpression expression(lexer, executable, target_);
    read_rest(lexer, expression);
    lexer.accept(";");
    lexer.end_line();
    if (line.kind == Line::Kind::Launch) strided_inputs.merge(expression.strided_inputs);
  }

  template <class Read>
  void each(Line::Kind kind, Read read_rest) {
    for (const Line& line : lines_) {
      if (line.kind == kind) read(line, read_rest);
    }
  }

  Executable::Scratch& add_scratch(Lexer& lexer, LaunchExpression& expression, const std::string& name) {
    const Position at = lexer.peek().position;
    const DType dtype = lexer.dtype();
    lexer.expect("[");
    const Extents shape = expression.sizes("]");
    double bytes = size_of(dtype);
    for (const int64_t size : shape) bytes *= static_cast<double>(std::max<int64_t>(size, 1));
    if (bytes + static_cast<double>(executable.workspace_bytes) > 0x1p48)
      lexer.error_at(at, "this buffer is too large");

    const Executable::Scratch scratch = {TensorSpec::contiguous(name, dtype, shape), executable.workspace_bytes};
    // With a gap, so that the simulator sees an access past the end.
    executable.workspace_bytes += ceil_div(scratch.spec.bytes() + 256, 256) * 256;
    return executable.scratch.emplace_back(scratch);
  }

  static std::array<uint32_t, 3> dimensions(Lexer& lexer, LaunchExpression& expression, std::string_view what) {
    std::array<uint32_t, 3> sizes = {1, 1, 1};
    size_t count = 0;
    const auto one = [&] {
      if (count == sizes.size()) lexer.error("dim3 takes at most three sizes");
      sizes[count++] = expression.integer(what, 0, UINT32_MAX);
    };
    if (lexer.accept("dim3")) {
      lexer.expect("(");
      lexer.list(")", one);
    } else {
      one();
    }
    return sizes;
  }

  void read_loop(const Line& line) {
    read(line, [&](Lexer& lexer, LaunchExpression& expression) {
      const int here = static_cast<int>(executable.launches.size());
      if (lexer.accept("for")) {
        if (open_loops_.size() == kMostNestedLoops) lexer.error("the loops are nested too deeply");
        open_loops_.push_back(executable.loops.size());
        executable.loops.push_back({here, here, expression.integer("a loop's count", 1, INT32_MAX)});
        if (lexer.accept("while")) executable.loops.back().condition = expression.tensor();
        return lexer.expect("{");
      }
      if (open_loops_.empty()) lexer.error("no loop is open");
      executable.loops[open_loops_.back()].end = here;
      open_loops_.pop_back();
      lexer.expect("}");
    });
  }

  Executable::Buffer tensor_or_slice(Lexer& lexer, LaunchExpression& expression) const {
    if (!lexer.accept("tensor_slice")) return expression.tensor();
    lexer.expect("(");
    Executable::Buffer slice = expression.tensor();
    const int64_t bytes = executable.spec(slice).bytes();
    lexer.expect(",");
    slice.offset = expression.integer("the offset", 0, bytes);
    while (lexer.accept(",")) slice.steps.push_back(expression.integer("a step", -bytes, bytes));
    if (slice.steps.size() > open_loops_.size()) lexer.error("a slice has more steps than there are loops around it");
    lexer.expect(")");
    return slice;
  }

  Executable::TensorMap tensor_map(Lexer& lexer, LaunchExpression& expression) const {
    lexer.expect("(");
    Executable::TensorMap map{.buffer = tensor_or_slice(lexer, expression)};
    const TensorSpec& spec = executable.spec(map.buffer);
    map.dtype = spec.dtype;
    map.sizes.assign(spec.shape.rbegin(), spec.shape.rend());
    map.strides.assign(spec.strides.rbegin(), spec.strides.rend());
    while (lexer.accept(",")) {
      if (dtype_named(lexer.peek().text)) {
        map.dtype = lexer.dtype();
        continue;
      }
      const Position at = lexer.peek().position;
      const std::string option = lexer.name();
      lexer.expect("(");
      if (option == "swizzle" || option == "offset") {
        if (option == "swizzle") map.swizzle = static_cast<int>(expression.integer("the swizzle", 0, 128));
        if (option == "offset") map.offset = expression.integer("the offset", 0, spec.bytes());
        lexer.expect(")");
      } else if (option == "sizes" || option == "strides") {
        (option == "sizes" ? map.sizes : map.strides) = expression.sizes(")");
      } else if (option == "box" || option == "steps") {
        (option == "box" ? map.box : map.element_strides) = expression.sizes(")");
      } else {
        lexer.error_at(at, "a tensor map takes a type, sizes, strides, box, steps, swizzle and offset");
      }
    }
    lexer.expect(")");
    return map;
  }

  Executable::Argument argument(Lexer& lexer, LaunchExpression& expression) {
    if (lexer.accept("tensor_map")) return tensor_map(lexer, expression);
    if (lexer.at("tensor_slice")) return tensor_or_slice(lexer, expression);
    if (lexer.peek().kind != Lexer::Kind::Name || !dtype_named(lexer.peek().text)) return expression.value();
    add_scratch(lexer, expression, fmt::format("buffer{}", unnamed_++)).zeroed = true;
    return Executable::Buffer{Executable::Buffer::Kind::Scratch, static_cast<int>(executable.scratch.size()) - 1};
  }

  void read_launch(Line line) {
    // The name is C++, such as `ns::scale<float, 4>`, and goes to the compiler as it is.
    const size_t open = line.text.find("<<<");
    Executable::Launch launch{.kernel = std::string(trimmed(std::string_view(line.text).substr(0, open)))};
    constexpr std::string_view kNameCharacters =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$:<>, -";
    if (open == std::string::npos || launch.kernel.empty() ||
        launch.kernel.find_first_not_of(kNameCharacters) != std::string::npos) {
      fail_with({.symptoms = {Symptom::LaunchLine}}, "{}:{}:{}: expected NAME<<<GRID, BLOCK>>>(ARGUMENTS)", origin_,
                line.start.line, line.start.column);
    }
    line.text.erase(0, open);
    line.start.column += static_cast<int>(open);
    read(line, [&](Lexer& lexer, LaunchExpression& expression) {
      lexer.expect("<<<");
      launch.grid = dimensions(lexer, expression, "the grid's size");
      lexer.expect(",");
      launch.block = dimensions(lexer, expression, "the block's size");
      if (lexer.accept(",")) launch.shared_bytes = expression.integer("the size of shared memory", 0, INT32_MAX);
      lexer.expect(">>>");
      lexer.expect("(");
      lexer.list(")", [&] { launch.arguments.push_back(argument(lexer, expression)); });
      launch.dependent = lexer.accept("dependent");
    });
    executable.launches.push_back(std::move(launch));
  }

  const std::string& origin_;
  const std::vector<Line>& lines_;
  Target target_;
  int unnamed_ = 0;
  std::vector<size_t> open_loops_;
};

/// A shader has one entry point, so the file is compiled for each.
void give_each_kernel_a_source(Executable& executable) {
  std::map<std::string, int> numbers;
  for (Executable::Launch& launch : executable.launches)
    launch.source = numbers.try_emplace(launch.kernel, numbers.size()).first->second;
  executable.sources = std::vector(numbers.size(), executable.sources[0]);
}

void make_contiguous(TensorSpec& spec) {
  spec.strides = contiguous_strides(spec.shape);
  spec.alignment = 16;
}

}  // namespace

Executable::Source source_named(std::string name, std::string text) {
  using Language = Executable::Source::Language;
  const bool has_version = !name.ends_with(".cu") && contains("\n" + text, "\n#version");
  const bool is_glsl = name.ends_with(".comp") || name.ends_with(".glsl") || has_version;
  const Language language = name.ends_with(".ptx") ? Language::Ptx : is_glsl ? Language::Glsl : Language::Cuda;
  return {std::move(name), std::move(text), language};
}

std::string whole_source(const Executable& executable) {
  if (executable.sources.size() == 1) return executable.sources[0].text;
  std::string version;
  std::string shaders;
  for (int n = 0; n < std::ssize(executable.sources); ++n) {
    const auto launch = std::ranges::find(executable.launches, n, &Executable::Launch::source);
    if (launch == executable.launches.end()) continue;
    shaders += fmt::format("\n#ifdef KERNEL_{}\n", launch->kernel);
    for (const std::string_view line : lines_in(executable.sources[n].text))
      (line.starts_with("#version") ? version.assign(line) : shaders.append(line)) += '\n';
    shaders += "#endif\n";
  }
  return version + shaders;
}

LaunchLines::LaunchLines(Executable::Source source, std::string_view comment) : source_(std::move(source)) {
  std::string_view rest = source_.text;
  if (rest.starts_with("\xFF\xFE") || rest.starts_with("\xFE\xFF"))
    fail("{}: the file is UTF-16; save it as UTF-8", source_.name);
  if (rest.size() > kMaxTextBytes)
    fail("{}: the text has {} bytes; the limit is {}", source_.name, rest.size(), kMaxTextBytes);
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  int number = 0;
  for (const std::string_view whole : lines_in(rest)) {
    ++number;
    if (!trimmed(whole).starts_with(comment)) continue;
    const std::string_view remark = trimmed(trimmed(whole).substr(comment.size()));
    for (size_t kind = 0; kind < kLineLabels.size(); ++kind) {
      if (!remark.starts_with(kLineLabels[kind])) continue;
      std::string_view text = remark.substr(kLineLabels[kind].size());
      text = trimmed(text.substr(0, text.find("//")));
      const auto column = static_cast<int>(text.data() - whole.data()) + 1;
      lines_.push_back({static_cast<Line::Kind>(kind), std::string(text), {number, column}});
    }
    if (lines_.size() > kMostLines)
      fail("{}:{}:1: there are more than {} launch lines", source_.name, number, kMostLines);
  }
}

std::vector<std::string> LaunchLines::requirements() const {
  std::vector<std::string> texts;
  for (const Line& line : lines_) {
    if (line.kind == Line::Kind::Requires) texts.push_back(line.text);
  }
  return texts;
}

bool LaunchLines::admits(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs) const {
  return LineReader(source_.name, lines_, {.inputs = inputs, .outputs = outputs}).requirements_hold();
}

bool LaunchLines::takes_strides(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs,
                                size_t input) const {
  LineReader reader(source_.name, lines_, {.inputs = inputs, .outputs = outputs});
  const Executable::Buffer buffer = {Executable::Buffer::Kind::Input, static_cast<int>(input)};
  if (std::ranges::count(reader.read_layouts(), buffer) > 0) return false;
  reader.read_launches();
  return reader.strided_inputs.contains(buffer.index);
}

void LaunchLines::lay_out(std::vector<TensorSpec>& inputs, std::vector<TensorSpec>& outputs) const {
  LineReader reader(source_.name, lines_, {.inputs = inputs, .outputs = outputs});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool plain = inputs[i].strides == contiguous_strides(inputs[i].shape);
    if (plain || !takes_strides(inputs, outputs, i)) make_contiguous(reader.executable.inputs[i]);
  }
  std::ranges::for_each(reader.executable.outputs, make_contiguous);
  const std::vector<Executable::Buffer> laid_out = reader.read_layouts();
  inputs = std::move(reader.executable.inputs);
  outputs = std::move(reader.executable.outputs);
  for (size_t o = 0; o < outputs.size(); ++o) {
    const Executable::Buffer buffer = {Executable::Buffer::Kind::Output, static_cast<int>(o)};
    const std::optional<size_t> input = updated_input(inputs, outputs[o]);
    if (input && std::ranges::count(laid_out, buffer) == 0) outputs[o].strides = inputs[*input].strides;
  }
}

Executable LaunchLines::bind(std::vector<TensorSpec> inputs, std::vector<TensorSpec> outputs,
                             const Target& target) const {
  LineReader reader(source_.name, lines_, {{source_}, std::move(inputs), std::move(outputs)}, target);
  reader.read_launches();
  if (reader.executable.launches.empty()) {
    fail_with({.symptoms = {Symptom::LaunchLine}},
              "{}:1:1: there is no launch line; add one such as `// launch: NAME<<<GRID, BLOCK>>>(in0, out0)`",
              source_.name);
  }
  if (source_.language == Executable::Source::Language::Glsl) give_each_kernel_a_source(reader.executable);
  return std::move(reader.executable);
}

}  // namespace warpsmith
