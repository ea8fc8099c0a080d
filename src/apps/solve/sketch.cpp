#include "apps/solve/sketch.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/loop.h"
#include "ir/rewrite.h"

namespace warpsmith::solve {

Value Sketch::read(const std::string& name, DType type, const Shape& shape) {
  const auto [known, is_new] = inputs_.try_emplace(name);
  if (is_new) {
    for (const Index& length : shape) graph.declare(length);
    known->second = graph.input(name, type, shape, {}, std::max(size_of(type), shape.empty() ? 1 : alignment_));
  }
  return {graph, known->second};
}

SmallMatrix Sketch::rows(const std::string& name, const Index& count, int width, const Value& places) {
  return width == 0 ? SmallMatrix() : components_of(read(name, {count, width}), places);
}

void Sketch::write(const std::string& name, const Value& value, const Shape& shape) {
  const Value some = value ? value : number(0, dtype);
  for (const Index& length : shape) graph.declare(length);
  const Value whole = shape.empty() ? some : some.filling(shape);
  graph.output(name, whole.id(), {}, std::max(size_of(whole.dtype()), whole.shape().empty() ? 1 : alignment_));
}

void Sketch::write_rows(const std::string& name, const SmallMatrix& components, const Index& count) {
  const int64_t width = std::ssize(components.elements);
  graph.declare(count);
  for (int64_t n = 0; n < width; ++n) {
    const Value some = components.elements[n] ? components.elements[n] : number(0, dtype);
    graph.output(fmt::format("{}:{}", name, n), some.filling({count}).id(), {width}, size_of(dtype));
  }
}

Graph Sketch::finish() {
  for (const auto& [input, next] : updates_) graph.update(input.id(), next.filling(input.shape()).id());
  std::vector<bool> live = live_nodes(graph);
  for (const auto& [input, next] : updates_) live[input.id()] = true;
  Graph kept;
  std::vector<NodeId> copies(graph.node_count());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!live[id]) continue;
    Node node = graph[id];
    for (const Index& length : node.shape) kept.declare(length);
    for (NodeId& operand : node.operands) operand = copies[operand];
    const Port* port = node.input >= 0 ? &graph.inputs()[node.input] : nullptr;
    copies[id] = port != nullptr ? kept.input(port->name, node.dtype, node.shape, {}, port->alignment) : kept.add(node);
  }
  for (const Port& port : graph.outputs()) {
    port.updates >= 0 ? kept.update(copies[graph.inputs()[port.updates].node], copies[port.node])
                      : kept.output(port.name, copies[port.node], port.strides, port.alignment);
  }
  return kept;
}

Value gathered(const Value& source, const Value& places) {
  if (!source || source.shape().empty()) return source;
  const Index count = source.shape()[0];
  return {source.graph(), source.graph().gather(source.id(), {places.id()}, {count}, {looked_up(0, count)})};
}

SmallMatrix components_of(const Value& matrix, const Value& places) {
  const Index count = matrix.shape()[0];
  Graph& graph = matrix.graph();
  return {static_cast<int>(matrix.shape()[1].constant()), 1, [&](int n, int) {
            return Value(graph, places ? graph.gather(matrix.id(), {places.id()}, {count}, {looked_up(0, count), n})
                                       : graph.view(matrix.id(), {count}, {coordinates({count})[0], n}));
          }};
}

Value total(const Value& terms) { return terms.to(DType::F64).sum_from(0); }

Value RaggedRows::sum(const Value& of_entries) const {
  if (!of_entries) return {};
  Graph& graph = offsets.graph();
  const Value whole = of_entries.shape().empty() ? of_entries.filling({entries}) : of_entries;
  return {graph, graph.ragged(Reducer::Sum, whole.id(), offsets.id())};
}

SmallMatrix RaggedRows::sum(const SmallMatrix& of_entries) const {
  return of_entries.each([&](const Value& each) { return sum(each); });
}

SmallMatrix RaggedRows::repeat(const SmallMatrix& of_rows) const {
  Graph& graph = offsets.graph();
  return of_rows.each([&](const Value& each) {
    return each.shape().empty() ? each : Value(graph, graph.repeat(each.id(), offsets.id(), entries));
  });
}

}  // namespace warpsmith::solve
