#include "ir/text.h"

#include <algorithm>

#include "ir/index_text.h"
#include "ir/loop.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

std::string field_text(Reducer reducer, int field) {
  const ReducerInfo& row = info(reducer);
  return row.fields.size() == 1 ? std::string(row.name) : fmt::format("{}.{}", row.name, row.fields[field]);
}

int parse_field(Lexer& lexer, Reducer reducer) {
  const auto fields = info(reducer).fields;
  const auto field = std::ranges::find(fields, lexer.peek().text);
  if (field == fields.end()) lexer.expected(fmt::format("a field of {} ({})", info(reducer).name, join(fields)));
  lexer.next();
  return static_cast<int>(field - fields.begin());
}

class GraphPrinter {
 public:
  explicit GraphPrinter(const Graph& graph) : graph_(graph), numbers_(graph.node_count(), -1) {}

  std::string print() {
    std::string text;
    for (const auto& [name, size] : graph_.sizes()) {
      text += fmt::format("size {} in [{}, {}]\n", name, size.range().low, size.range().high);
    }
    int count = 0;
    for (const Port& port : graph_.inputs()) {
      numbers_[port.node] = count++;
      text += fmt::format("{} = input {} {}{}\n", name(port.node), quoted(port.name), type(port.node), layout(port));
    }
    const std::vector<bool> live = live_nodes(graph_);
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (!live[id] || numbers_[id] >= 0) continue;
      const Node& node = graph_[id];
      std::vector<std::string> names;
      while (std::ssize(names) < (node.loop ? node.loop->results() : 1)) names.push_back(fmt::format("t{}", count++));
      numbers_[id] = count - 1;
      for (NodeId other = id; node.loop && other < graph_.node_count(); ++other) {
        if (same_run(node, graph_[other])) numbers_[other] = count - node.loop->results() + graph_[other].field;
      }
      text += fmt::format("{} = {}\n", join(names), definition(id));
    }
    for (const Port& port : graph_.outputs()) {
      text += port.updates >= 0
                  ? fmt::format("update {} with {}\n", name(graph_.inputs()[port.updates].node), name(port.node))
                  : fmt::format("output {} {}{}\n", quoted(port.name), name(port.node), layout(port));
    }
    return text;
  }

 private:
  std::string name(NodeId id) const { return fmt::format("t{}", numbers_[id]); }
  std::string type(NodeId id) const {
    return fmt::format("{}[{}]", name_of(graph_[id].dtype), text_of(graph_[id].shape));
  }

  std::string layout(const Port& port) const {
    const bool contiguous = port.strides == row_major_strides(graph_[port.node].shape);
    return (contiguous ? "" : " strides[" + text_of(port.strides) + "]") +
           (port.alignment == 16 ? "" : fmt::format(" align {}", port.alignment));
  }

  std::string lookups(const Node& node) const {
    std::vector<std::string> items;
    const size_t first = node.operands.size() - node.bounds.size();
    for (size_t n = 0; n < node.bounds.size(); ++n) {
      items.push_back(name(node.operands[first + n]) + ": " + node.bounds[n].text());
    }
    return "(" + join(items) + ")";
  }

  std::string loop_text(const Node& node) const {
    constexpr std::string_view kKinds[] = {"", " reversed", " while"};
    const Loop& loop = *node.loop;
    std::string text = fmt::format("loop {}{}{}{}", loop.count, kKinds[static_cast<int>(loop.kind)],
                                   loop.rare ? " rarely" : "", loop.finite ? " finite" : "");
    const auto group = [&](std::string_view word, int64_t first, int64_t count) {
      const auto operands = std::span(node.operands).subspan(first, count);
      if (count > 0) text += fmt::format(" {}({})", word, join(operands, ", ", [&](NodeId n) { return name(n); }));
    };
    group("carries", 0, loop.carried);
    group("slices", loop.carried, loop.sliced);
    group("captures", loop.carried + loop.sliced, std::ssize(node.operands) - loop.carried - loop.sliced);
    text += " {\n";
    const std::string body = GraphPrinter(loop.body).print();
    for (const std::string_view line : lines_in(body)) text += line.empty() ? "" : fmt::format("  {}\n", line);
    return text + "}";
  }

  std::string definition(NodeId id) const {
    const Node& node = graph_[id];
    const auto element = [&] {
      return fmt::format("{}[{}]{}", name(node.operands[0]), text_of(node.index),
                         node.valid.is(1) ? "" : " if " + node.valid.text());
    };
    switch (node.primitive) {
      case Primitive::Constant:
        return fmt::format("constant {} {}", name_of(node.dtype), constant_text(node.dtype, node.value));
      case Primitive::Iota:
        return fmt::format("iota {} {}", type(id), node.index[0].text());
      case Primitive::Elementwise:
        return fmt::format("{}({}{})", info(node.op).name, join(node.operands, ", ", [&](NodeId n) { return name(n); }),
                           converts(node.op) ? fmt::format(", {}", name_of(node.dtype)) : "");
      case Primitive::View:
        return fmt::format("view [{}] {}{}", text_of(node.shape), element(),
                           node.operands.size() > 1 ? " else " + name(node.operands[1]) : "");
      case Primitive::Gather:
        return fmt::format("gather {} {}", lookups(node), element());
      case Primitive::Reduce:
      case Primitive::Scan:
        return fmt::format("{} {} {} axes[{}]{}", node.primitive == Primitive::Scan ? "scan" : "reduce",
                           field_text(*node.reducer, node.field), name(node.operands[0]), join(node.axes),
                           node.tf32 ? " tf32" : "");
      case Primitive::Sort: {
        const Index& count = node.shape[node.axes[0]];
        return fmt::format("sort {} {} axes[{}]{}{}", node.field == 0 ? "value" : "index", name(node.operands[0]),
                           node.axes[0], node.descending ? " descending" : "",
                           node.shape == graph_[node.operands[0]].shape ? "" : " first " + count.text());
      }
      case Primitive::Scatter:
        return fmt::format("scatter {} {} {} into {}", node.reducer ? info(*node.reducer).name : "set",
                           name(node.operands[1]), lookups(node), element());
      case Primitive::Loop:
        return loop_text(node);
      case Primitive::Ragged:
        return fmt::format("ragged {} {} by {}{}", field_text(*node.reducer, node.field), name(node.operands[0]),
                           name(node.operands[1]), node.tf32 ? " tf32" : "");
      case Primitive::Repeat:
        return fmt::format("repeat {} by {} to {}", name(node.operands[0]), name(node.operands[1]),
                           node.shape[0].text());
      case Primitive::Input:
        break;
    }
    bug("an input has no definition");
  }

  const Graph& graph_;
  std::vector<int> numbers_;
};

class GraphParser {
 public:
  explicit GraphParser(Lexer& lexer) : lexer_(lexer) {}

  Graph parse(bool is_body) {
    while (is_body ? !lexer_.accept("}") : !lexer_.at_end()) {
      line_ = lexer_.peek().position;
      statement();
      lexer_.end_line();
    }
    if (graph_.outputs().empty()) lexer_.error("the graph has no output");
    return std::move(graph_);
  }

 private:
  /// Gives the graph's own errors the position of the line.
  template <class Change>
  auto checked(Change change) {
    try {
      return change();
    } catch (const InputError& error) {
      lexer_.error_at(line_, error.what());
    }
  }

  void statement() {
    if (lexer_.accept("size")) {
      const std::string name = lexer_.name();
      lexer_.expect("in");
      const Shape ends = indices({});
      if (ends.size() != 2) lexer_.error_at(line_, "a size's range is [low, high]");
      checked([&] { graph_.size(name, {ends[0].constant(), ends[1].constant()}); });
    } else if (lexer_.accept("output")) {
      const std::string name = lexer_.string();
      const NodeId node = operand();
      const Port port = layout();
      checked([&] { graph_.output(name, node, port.strides, port.alignment); });
    } else {
      const std::string name = lexer_.name("a definition, 'size', 'output' or 'update'");
      if (name == "update" && !lexer_.at("=")) return update();
      std::vector<std::string> names = {name};
      while (lexer_.accept(",")) names.push_back(lexer_.name("a tensor's name"));
      lexer_.expect("=");
      const std::vector<NodeId> nodes =
          lexer_.accept("loop") ? loop() : std::vector{lexer_.accept("input") ? input() : defined(definition())};
      if (nodes.size() != names.size())
        lexer_.error_at(line_, fmt::format("there are {} names for {} results", names.size(), nodes.size()));
      for (size_t n = 0; n < names.size(); ++n) {
        if (!nodes_.emplace(names[n], nodes[n]).second)
          lexer_.error_at(line_, fmt::format("{} is defined twice", names[n]));
      }
    }
  }

  std::vector<NodeId> loop() {
    Loop loop{.count = lexer_.integer()};
    if (lexer_.accept("reversed")) {
      loop.kind = Loop::Kind::Reversed;
    } else if (lexer_.accept("while")) {
      loop.kind = Loop::Kind::While;
      loop.rare = lexer_.accept("rarely");
    }
    loop.finite = loop.kind != Loop::Kind::While && lexer_.accept("finite");
    std::vector<NodeId> operands;
    const auto group = [&](std::string_view word) {
      const size_t before = operands.size();
      if (lexer_.accept(word)) {
        lexer_.expect("(");
        lexer_.list(")", [&] { operands.push_back(operand()); });
      }
      return static_cast<int>(operands.size() - before);
    };
    loop.carried = group("carries");
    loop.sliced = group("slices");
    group("captures");
    const Lexer::Nested nested(lexer_);
    lexer_.expect("{");
    lexer_.end_line();
    loop.body = GraphParser(lexer_).parse(true);
    return checked([&] { return add_loop(graph_, checked_loop(std::move(loop)), operands); });
  }

  void update() {
    const NodeId input = operand();
    lexer_.expect("with");
    const NodeId value = operand();
    checked([&] { graph_.update(input, value); });
  }

  NodeId defined(const Node& node) {
    return checked([&] { return graph_.add(node); });
  }

  NodeId input() {
    const std::string name = lexer_.string();
    const DType dtype = lexer_.dtype();
    const Shape shape = indices(graph_.sizes());
    const Port port = layout();
    return checked([&] { return graph_.input(name, dtype, shape, port.strides, port.alignment); });
  }

  Port layout() {
    Port port;
    if (lexer_.accept("strides")) port.strides = indices(graph_.sizes());
    if (lexer_.accept("align")) port.alignment = static_cast<int>(std::clamp<int64_t>(lexer_.integer(), 0, 1 << 20));
    return port;
  }

  Shape indices(const Bindings& scope) {
    lexer_.expect("[");
    return parse_indices(lexer_, scope);
  }

  NodeId operand() {
    const Position position = lexer_.peek().position;
    const std::string name = lexer_.name("a tensor's name");
    const auto node = nodes_.find(name);
    if (node == nodes_.end()) lexer_.error_at(position, fmt::format("{} is not defined before this line", name));
    return node->second;
  }

  void lookups(Node& node) {
    lexer_.expect("(");
    lexer_.list(")", [&] {
      node.operands.push_back(operand());
      lexer_.expect(":");
      node.bounds.push_back(parse_index(lexer_, graph_.sizes()));
    });
  }

  /// Reads "tensor[index] if valid", and makes the tensor the first operand.
  void element(Node& node, const Shape& domain) {
    node.operands.insert(node.operands.begin(), operand());
    const Bindings scope = index_scope(graph_.sizes(), domain, node.bounds);
    node.index = indices(scope);
    if (node.primitive != Primitive::Gather && lexer_.accept("if")) node.valid = parse_index(lexer_, scope);
  }

  void reduction(Node& node) {
    node.reducer = parse_reducer(lexer_);
    if (lexer_.accept(".")) node.field = parse_field(lexer_, *node.reducer);
    node.operands = {operand()};
    lexer_.expect("axes");
    for (const Index& axis : indices({})) node.axes.push_back(std::clamp<int64_t>(axis.constant(), -1, 1 << 20));
    if (node.primitive == Primitive::Scan && node.axes.size() != 1) lexer_.error_at(line_, "a scan has one axis");
    node.tf32 = node.primitive == Primitive::Reduce && lexer_.accept("tf32");
  }

  void sort(Node& node) {
    node.field = lexer_.accept("index") ? 1 : 0;
    if (node.field == 0 && !lexer_.accept("value")) lexer_.expected("'value' or 'index'");
    node.operands = {operand()};
    node.shape = graph_[node.operands[0]].shape;
    lexer_.expect("axes");
    const Shape axes = indices({});
    if (axes.size() != 1 || !within(axes[0], std::ssize(node.shape)).is(1))
      lexer_.error_at(line_, fmt::format("a sort has one axis of the shape [{}]", text_of(node.shape)));
    node.axes = {static_cast<int>(axes[0].constant())};
    node.descending = lexer_.accept("descending");
    if (lexer_.accept("first")) node.shape[node.axes[0]] = parse_index(lexer_, graph_.sizes());
  }

  void ragged(Node& node) {
    if (node.primitive == Primitive::Ragged) {
      node.reducer = parse_reducer(lexer_);
      if (lexer_.accept(".")) node.field = parse_field(lexer_, *node.reducer);
    }
    node.operands = {operand()};
    lexer_.expect("by");
    node.operands.push_back(operand());
    node.tf32 = node.primitive == Primitive::Ragged && lexer_.accept("tf32");
    if (node.primitive == Primitive::Ragged) return;
    lexer_.expect("to");
    node.bounds = {parse_index(lexer_, graph_.sizes()) + 1};
  }

  void call(Node& node) {
    const std::optional<Op> op = op_named(lexer_.peek().text);
    if (!op) lexer_.expected("a primitive or an elementwise operator");
    lexer_.next();
    node.op = *op;
    lexer_.expect("(");
    if (!converts(*op)) return lexer_.list(")", [&] { node.operands.push_back(operand()); });
    node.operands = {operand()};
    lexer_.expect(",");
    node.dtype = lexer_.dtype();
    lexer_.expect(")");
  }

  Node definition() {
    Node node;
    if (lexer_.accept("constant")) {
      node = {Primitive::Constant, lexer_.dtype()};
      node.value = parse_constant(lexer_, node.dtype);
    } else if (lexer_.accept("iota")) {
      node = {Primitive::Iota, lexer_.dtype(), indices(graph_.sizes())};
      node.index = {parse_index(lexer_, index_scope(graph_.sizes(), node.shape))};
    } else if (lexer_.accept("view")) {
      node = {Primitive::View, {}, indices(graph_.sizes())};
      element(node, node.shape);
      if (lexer_.accept("else")) node.operands.push_back(operand());
    } else if (lexer_.accept("gather")) {
      node.primitive = Primitive::Gather;
      lookups(node);
      if (node.operands.empty()) lexer_.error_at(line_, "a gather needs an index operand");
      element(node, graph_[node.operands[0]].shape);
    } else if (lexer_.at("reduce") || lexer_.at("scan")) {
      node.primitive = lexer_.next().text == "scan" ? Primitive::Scan : Primitive::Reduce;
      reduction(node);
    } else if (lexer_.accept("sort")) {
      node.primitive = Primitive::Sort;
      sort(node);
    } else if (lexer_.at("ragged") || lexer_.at("repeat")) {
      node.primitive = lexer_.next().text == "ragged" ? Primitive::Ragged : Primitive::Repeat;
      ragged(node);
    } else if (lexer_.accept("scatter")) {
      node.primitive = Primitive::Scatter;
      if (!lexer_.accept("set")) node.reducer = parse_reducer(lexer_);
      node.operands = {operand()};
      lookups(node);
      lexer_.expect("into");
      element(node, graph_[node.operands[0]].shape);
    } else {
      node.primitive = Primitive::Elementwise;
      call(node);
    }
    return node;
  }

  Lexer& lexer_;
  Position line_;
  Graph graph_;
  std::unordered_map<std::string, NodeId> nodes_;
};

}  // namespace

std::string to_text(const Graph& graph) {
  return fmt::format("warpsmith graph {}\n", kGraphFormatVersion) + GraphPrinter(graph).print();
}

Graph parse_graph(std::string_view text, const std::string& origin) {
  Lexer lexer(text, origin);
  parse_format_line(lexer, "graph", kGraphFormatVersion);
  return GraphParser(lexer).parse(false);
}

void parse_format_line(Lexer& lexer, std::string_view kind, int newest) {
  if (!lexer.accept("warpsmith") || !lexer.accept(kind)) lexer.expected(fmt::format("'warpsmith {} {}'", kind, newest));
  const Position position = lexer.peek().position;
  const int64_t version = lexer.integer();
  if (version < 1 || version > newest) {
    lexer.error_at(position, fmt::format("this {} has format version {}; this warpsmith reads versions up to {}", kind,
                                         version, newest));
  }
  lexer.end_line();
}

std::string constant_text(DType dtype, Scalar value) {
  return is_float(dtype) ? real_text(value.real) : std::to_string(value.integer);
}

Scalar parse_constant(Lexer& lexer, DType dtype) {
  if (is_float(dtype)) return {round_to(compute_type(dtype), lexer.real())};
  const Position position = lexer.peek().position;
  const int64_t value = lexer.integer();
  if (value != wrap_to(dtype, value))
    lexer.error_at(position, fmt::format("{} does not fit in {}", value, name_of(dtype)));
  return {0, value};
}

Reducer parse_reducer(Lexer& lexer) {
  const std::optional<Reducer> reducer = reducer_named(lexer.peek().text);
  if (!reducer) lexer.expected("one of sum, prod, max, min, argmax, argmin, softmax, moments and nanmin");
  lexer.next();
  return *reducer;
}

}  // namespace warpsmith
