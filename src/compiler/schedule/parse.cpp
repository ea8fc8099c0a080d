#include <algorithm>
#include <utility>

#include "compiler/schedule/syntax.h"
#include "compiler/schedule/text.h"
#include "ir/index_text.h"
#include "ir/support/error.h"
#include "ir/text.h"

namespace warpsmith {
namespace schedule {
namespace {

constexpr int64_t kMaxExtent = int64_t{1} << 48;

class ScheduleParser : public Syntax {
 public:
  ScheduleParser(std::string_view text, const std::string& origin) : lexer_(text, origin), schedule_{origin} {}

  Schedule parse() {
    parse_format_line(lexer_, "schedule", kScheduleFormatVersion);
    while (!lexer_.at_end()) {
      const Position position = lexer_.peek().position;
      if (lexer_.accept("kernel")) {
        schedule_.kernels.push_back(kernel(position));
      } else if (lexer_.accept("size")) {
        size(position);
      } else if (lexer_.at("launch") || lexer_.at("loop")) {
        launches();
      } else {
        schedule_.buffers.push_back(buffer(position));
      }
      lexer_.end_line();
    }
    return std::move(schedule_);
  }

  void defines(Names& names) override {
    if (defined_.empty() || (!names.empty() && defined_.size() != 1)) {
      lexer_.error_at(line_, "this statement gives a result: start it with one name and '='");
    }
    names = std::exchange(defined_, {});
  }
  void variable(const std::string& name, const Index& length) override {
    scope_[name] = Index::axis(name, length.range().high > kMaxExtent ? kMaxExtent : length);
  }
  void word(std::string_view text) override { lexer_.expect(text); }
  bool optional(std::string_view text, bool /*present*/) override { return lexer_.accept(text); }
  void name(std::string& name) override { name = lexer_.name(); }
  void names(Names& names) override {
    do {
      names.push_back(lexer_.name());
    } while (lexer_.accept(","));
  }
  void integer(int64_t& value) override { value = count(0); }
  void index(Index& index) override { index = parse_index(lexer_, scope_); }
  void dtype(DType& dtype) override { dtype = lexer_.dtype(); }
  void constant(DType dtype, Scalar& value) override { value = parse_constant(lexer_, dtype); }
  void reducer(Reducer& reducer) override { reducer = parse_reducer(lexer_); }
  void block(Block& body) override {
    const Lexer::Nested nested(lexer_);
    lexer_.expect("{");
    lexer_.end_line();
    while (!lexer_.accept("}")) {
      body.push_back(statement());
      lexer_.end_line();
    }
  }

 private:
  int64_t count(int64_t least, int64_t most = kMaxExtent) { return lexer_.integer(least, most); }

  void launches() {
    const Position position = lexer_.peek().position;
    if (lexer_.accept("loop")) return loop(position);
    if (!lexer_.accept("launch")) lexer_.expected("'launch', 'loop' or '}'");
    Launch launch{lexer_.name("a kernel's name"), {}, position};
    lexer_.expect("(");
    lexer_.list(")", [&] { launch.arguments.push_back(lexer_.name("a buffer's name")); });
    schedule_.launches.push_back(launch);
  }

  void loop(Position position) {
    const Lexer::Nested nested(lexer_);
    const size_t place = schedule_.loops.size();
    Loop loop{.first = static_cast<int>(schedule_.launches.size()), .count = count(1, INT32_MAX), .position = position};
    if (lexer_.accept("while")) loop.condition = lexer_.name("a buffer's name");
    schedule_.loops.push_back(loop);
    lexer_.expect("{");
    for (lexer_.end_line(); !lexer_.accept("}"); lexer_.end_line()) launches();
    schedule_.loops[place].end = static_cast<int>(schedule_.launches.size());
    if (schedule_.loops[place].end == loop.first) lexer_.error_at(position, "a loop needs a launch");
  }

  void place_slice(Buffer& slice) {
    lexer_.expect("of");
    slice.whole = lexer_.name("a buffer's name");
    lexer_.expect("[");
    slice.offset = count(0);
    lexer_.expect("]");
    if (!lexer_.accept("steps")) return;
    lexer_.expect("[");
    lexer_.list("]", [&] { slice.steps.push_back(count(-kMaxExtent)); });
  }

  void size(Position position) {
    const std::string name = lexer_.name("a size's name");
    lexer_.expect("in");
    const Extents ends = extents();
    if (ends.size() != 2 || ends[0] < 1 || ends[0] >= ends[1])
      lexer_.error_at(position, "a size's range is [LEAST, MOST], with 1 <= LEAST < MOST");
    if (!schedule_.sizes.emplace(name, Index::variable(name, {ends[0], ends[1]})).second)
      lexer_.error_at(position, name + " is declared twice");
  }

  /// A number, or an expression of sizes.
  Index length(int64_t least) {
    const Position position = lexer_.peek().position;
    Index value = parse_index(lexer_, schedule_.sizes);
    if (usual(value) < least || value.range().high > kMaxExtent)
      lexer_.error_at(position, fmt::format("expected {} to {}", least, kMaxExtent));
    return value;
  }

  Shape lengths() {
    Shape values;
    lexer_.expect("[");
    lexer_.list("]", [&] { values.push_back(length(0)); });
    return values;
  }

  Extents extents() {
    Extents values;
    lexer_.expect("[");
    lexer_.list("]", [&] { values.push_back(count(0)); });
    return values;
  }

  int alignment() { return lexer_.accept("align") ? static_cast<int>(count(1, 1024)) : 16; }

  Buffer buffer(Position position) {
    Buffer buffer{.position = position};
    if (lexer_.accept("output")) {
      buffer.kind = Buffer::Kind::Output;
    } else if (lexer_.accept("scratch")) {
      buffer.kind = Buffer::Kind::Scratch;
    } else if (lexer_.accept("slice")) {
      buffer.kind = Buffer::Kind::Slice;
    } else if (!lexer_.accept("input")) {
      lexer_.expected("'size', 'input', 'output', 'scratch', 'slice', 'kernel', 'launch' or 'loop'");
    }
    buffer.name = lexer_.name();
    const DType type = lexer_.dtype();
    const Shape shape = lengths();
    double elements = 1;
    for (const Index& size : shape) elements *= static_cast<double>(std::max<int64_t>(size.range().high, 1));
    if (elements > kMaxExtent) lexer_.error_at(position, "a buffer has at most 2^48 elements");
    const Shape strides = lexer_.accept("strides") ? lengths() : row_major_strides(shape);
    if (strides.size() != shape.size()) lexer_.error_at(position, "there must be one stride for each size");
    for (size_t d = 0; d < shape.size(); ++d) {
      if (strides[d].range().high > 2 * kMaxExtent / std::max<int64_t>(shape[d].range().high, 1)) {
        lexer_.error_at(position, "a buffer spans at most 2^48 elements");
      }
    }
    buffer.spec = {{buffer.name, type}, shape, strides};
    buffer.spec.alignment = alignment();
    if (lexer_.accept("as")) buffer.spec.name = lexer_.string();
    if (buffer.kind == Buffer::Kind::Slice) place_slice(buffer);
    return buffer;
  }

  Array array(Array::Space space) {
    Array array{lexer_.name(), space, lexer_.dtype()};
    lexer_.expect("[");
    array.set_length(space == Array::Space::Shared ? count(0) : length(0));
    lexer_.expect("]");
    array.alignment = alignment();
    array.swizzle = swizzle();
    array.streamed = space != Array::Space::Shared && lexer_.accept("streamed");
    return array;
  }

  int swizzle() { return lexer_.accept("swizzle") ? static_cast<int>(count(0, 128)) : 0; }

  TensorMap map() {
    TensorMap map{lexer_.name()};
    lexer_.expect("of");
    map.array = lexer_.name();
    lexer_.expect("[");
    map.offset = count(0);
    lexer_.expect("]");
    for (const auto& [keyword, list] : {std::pair{"sizes", &map.sizes}, {"strides", &map.strides}}) {
      lexer_.expect(keyword);
      *list = lengths();
    }
    lexer_.expect("box");
    map.box = extents();
    map.steps = lexer_.accept("steps") ? extents() : Extents(map.box.size(), 1);
    map.swizzle = swizzle();
    return map;
  }

  Pipeline pipeline() {
    Pipeline pipeline{lexer_.name()};
    lexer_.expect("stages");
    pipeline.stages = static_cast<int>(count(1, 64));
    lexer_.expect("consumers");
    pipeline.consumers = static_cast<int>(count(1, 32));
    if (lexer_.accept("copiers")) pipeline.copiers = static_cast<int>(count(1, 32));
    return pipeline;
  }

  Axes axes(bool sized) {
    Axes result;
    lexer_.expect("(");
    lexer_.list(")", [&] {
      const std::string name = lexer_.name("an axis's name");
      lexer_.expect(":");
      scope_[name] = result.emplace_back(Axis::of(name, sized ? length(1) : count(1))).index();
    });
    return result;
  }

  void attribute(Kernel& kernel) {
    const Position position = lexer_.peek().position;
    const std::string keyword = lexer_.name("a kernel's attribute or 'run'");
    if (keyword == "note") {
      kernel.note += (kernel.note.empty() ? "" : "\n") + lexer_.string();
    } else if (keyword == "reads" || keyword == "writes") {
      kernel.arrays.push_back(array(keyword == "reads" ? Array::Space::Read : Array::Space::Written));
    } else if (keyword == "shared") {
      kernel.arrays.push_back(array(Array::Space::Shared));
    } else if (keyword == "map") {
      kernel.maps.push_back(map());
    } else if (keyword == "pipeline") {
      kernel.pipelines.push_back(pipeline());
    } else if (keyword == "grid" || keyword == "threads" || keyword == "registers") {
      (keyword == "grid"      ? kernel.grid
       : keyword == "threads" ? kernel.threads
                              : kernel.registers) = axes(keyword == "grid");
    } else if (keyword == "cluster" || keyword == "resident") {
      (keyword == "cluster" ? kernel.cluster : kernel.resident) = static_cast<int>(count(1, 1024));
    } else if (keyword == "approximate") {
      kernel.approximate = true;
    } else {
      lexer_.error_at(
          position,
          fmt::format("'{}' is not one of note, reads, writes, shared, map, pipeline, grid, cluster, threads, "
                      "registers, resident, approximate and run",
                      keyword));
    }
  }

  Kernel kernel(Position position) {
    Kernel kernel{.name = lexer_.name("a kernel's name"), .position = position};
    scope_ = schedule_.sizes;
    lexer_.expect("{");
    lexer_.end_line();
    while (!lexer_.accept("run")) {
      attribute(kernel);
      lexer_.end_line();
    }
    block(kernel.body);
    lexer_.end_line();
    lexer_.expect("}");
    return kernel;
  }

  Statement statement() {
    const Position position = line_ = lexer_.peek().position;
    Names words = {lexer_.name("a statement or '}'")};
    while (lexer_.accept(",")) words.push_back(lexer_.name());
    if (words.size() > 1 || lexer_.at("=")) {
      lexer_.expect("=");
      defined_ = std::exchange(words, {lexer_.name("an operator or a statement")});
    }
    std::optional<Action> action = action_for(words[0]);
    if (!action) lexer_.error_at(position, fmt::format("'{}' is not an operator or a statement", words[0]));
    describe(*this, *action);
    if (!defined_.empty()) lexer_.error_at(position, fmt::format("{} gives no result to name", words[0]));
    return {std::move(*action), position};
  }

  Lexer lexer_;
  Schedule schedule_;
  Bindings scope_;
  Names defined_;  // by the statement being read
  Position line_;
};

}  // namespace
}  // namespace schedule

Schedule parse_schedule(std::string_view text, const std::string& origin) {
  return schedule::ScheduleParser(text, origin).parse();
}

}  // namespace warpsmith
