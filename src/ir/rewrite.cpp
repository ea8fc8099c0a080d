#include "ir/rewrite.h"

#include "ir/loop.h"
#include "ir/support/error.h"

namespace warpsmith {
namespace {

Graph copy_with(const Graph& graph, const Bindings& values, const MakeCopy& make) {
  Graph copy;
  for (const auto& [name, size] : graph.sizes()) {
    if (const auto value = values.find(name); value != values.end()) {
      copy.declare(value->second);
    } else {
      copy.size(name, size.range());
    }
  }
  std::vector<NodeId> copies(graph.node_count(), -1);
  for (const Port& port : graph.inputs()) {
    const Node& node = graph[port.node];
    copies[port.node] = copy.input(port.name, node.dtype, substituted(node.shape, values),
                                   substituted(port.strides, values), port.alignment);
  }
  const std::vector<bool> live = live_nodes(graph);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!live[id] || copies[id] >= 0) continue;
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = copies[operand];
    if (!values.empty()) {
      for (Shape* indices : {&node.shape, &node.index, &node.bounds}) *indices = substituted(*indices, values);
      node.valid = node.valid.substitute(values);
    }
    copies[id] = make(copy, node, id, copies);
  }
  for (const Port& port : graph.outputs()) {
    if (port.updates >= 0) {
      copy.update(copy.inputs()[port.updates].node, copies[port.node]);
    } else {
      copy.output(port.name, copies[port.node], substituted(port.strides, values), port.alignment);
    }
  }
  return copy;
}

}  // namespace

bool is_widening(const Graph& graph, const Node& node) {
  return node.primitive == Primitive::Elementwise && converts(node.op) &&
         size_of(node.dtype) > size_of(graph[node.operands[0]].dtype);
}

NodeId behind_views(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const bool casts = node.primitive == Primitive::Elementwise && node.op == Op::Cast && is_integer(node.dtype) &&
                     is_integer(graph[node.operands[0]].dtype);
  return casts || node.primitive == Primitive::View ? behind_views(graph, node.operands[0]) : id;
}

std::optional<NodeId> in_narrower_type(Graph& graph, NodeId id, DType type) {
  Node node = graph[id];
  if (node.dtype == type) return id;
  if (!is_float(node.dtype)) return {};
  if (is_widening(graph, node)) return in_narrower_type(graph, node.operands[0], type);
  if (node.primitive == Primitive::Constant && round_to(type, node.value.real) == node.value.real)
    return graph.constant(type, node.value.real);
  if (node.primitive != Primitive::View) return {};
  for (NodeId& operand : node.operands) {
    const std::optional<NodeId> narrow = in_narrower_type(graph, operand, type);
    if (!narrow) return {};
    operand = *narrow;
  }
  return graph.add(node);
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.node_count());
  for (const Port& port : graph.outputs()) live[port.node] = true;
  for (NodeId id = graph.node_count(); id-- > 0;) {
    if (!live[id]) continue;
    for (const NodeId operand : graph[id].operands) live[operand] = true;
  }
  return live;
}

Graph rewrite(const Graph& graph, const std::function<NodeId(Graph&, const Node&)>& make) {
  return copy_with(graph, {}, [&](Graph& copy, const Node& node, NodeId, const auto&) { return make(copy, node); });
}

Graph rewrite(const Graph& graph, const MakeCopy& make) { return copy_with(graph, {}, make); }

Graph rewrite_with_bodies(const Graph& graph, const std::function<NodeId(Graph&, const Node&)>& make) {
  std::map<const Loop*, std::shared_ptr<const Loop>> loops;
  return rewrite(graph, [&](Graph& copy, Node node) {
    if (node.loop) {
      std::shared_ptr<const Loop>& known = loops[node.loop.get()];
      if (!known) known = with_body(*node.loop, rewrite_with_bodies(node.loop->body, make));
      node.loop = known;
    }
    return make(copy, node);
  });
}

Graph with_sizes(const Graph& graph, const Bindings& values) {
  return copy_with(graph, values, [](Graph& copy, const Node& node, NodeId, const auto&) { return copy.add(node); });
}

Graph specialize(const Graph& graph, const std::map<std::string, int64_t>& sizes) {
  Bindings values;
  for (const auto& [name, size] : graph.sizes()) {
    const auto given = sizes.find(name);
    if (given == sizes.end()) fail("the symbolic size {} has no value", name);
    const Range range = size.range();
    if (given->second < range.low || given->second > range.high) {
      fail("size {} is {}, outside its range [{}, {}]", name, given->second, range.low, range.high);
    }
    values[name] = given->second;
  }
  return with_sizes(graph, values);
}

}  // namespace warpsmith
