#include "tune/default_reference.h"

#include <algorithm>
#include <cmath>
#include "frontend/analyses.h"

#include "ir/loop.h"
#include "ir/rewrite.h"

namespace warpsmith {
namespace {

constexpr double kMostHostSteps = 2e7;
constexpr double kStepsOfALaunch = 1e3;  // what the simulator takes to start one

DType wide_type(DType type) { return is_float(type) ? DType::F64 : type; }

/// Whether the node's result depends on the last bit of its operands.
bool rounds_operands(const Node& node) {
  if (node.primitive == Primitive::Sort) return true;
  if (node.primitive != Primitive::Elementwise) return node.reducer && finds_index(*node.reducer);
  return info(node.op).jumps || (converts(node.op) && !is_float(node.dtype));
}

/// A loop's body takes and gives its state in the wide types.
Graph in_wide_types(const Graph& graph, bool is_body) {
  Graph wide;
  const auto widen = [&](NodeId id) { return wide.convert(Op::Cast, id, wide_type(wide[id].dtype)); };
  std::vector<NodeId> copies(graph.node_count(), -1);
  for (const Port& port : graph.inputs()) {
    const Node& node = graph[port.node];
    copies[port.node] = is_body ? wide.input(port.name, wide_type(node.dtype), node.shape)
                                : widen(wide.input(port.name, node.dtype, node.shape, port.strides, port.alignment));
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (copies[id] >= 0) continue;
    Node node = graph[id];
    const bool is_bitcast = node.primitive == Primitive::Elementwise && node.op == Op::Bitcast;
    for (NodeId& operand : node.operands) {
      const DType type = graph[operand].dtype;
      operand = rounds_operands(node) ? wide.convert(Op::RoundTo, copies[operand], type) : copies[operand];
      if (!is_bitcast) operand = widen(operand);
    }
    if (node.primitive != Primitive::Elementwise || node.op == Op::Cast) node.dtype = wide_type(node.dtype);
    if (node.loop) node.loop = with_body(*node.loop, in_wide_types(node.loop->body, true));
    copies[id] = widen(wide.add(node));
  }
  for (const Port& port : graph.outputs()) {
    const bool keeps_type = is_body || is_float(graph[port.node].dtype);
    wide.output(port.name, keeps_type ? copies[port.node] : wide.convert(Op::Cast, copies[port.node], DType::I64));
  }
  return wide;
}

}  // namespace

double element_steps(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  double steps = 0;
  std::vector<const Node*> loops;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph[id];
    if (node.loop && std::ranges::none_of(loops, [&](const Node* other) { return same_run(*other, node); })) {
      loops.push_back(&node);
      steps += static_cast<double>(usual_steps(*node.loop)) * (kStepsOfALaunch + element_steps(node.loop->body));
    }
    const auto elements = static_cast<double>(product(graph.extents(id)));
    steps += node.primitive == Primitive::Sort
                 ? elements * std::log2(2.0 + static_cast<double>(node.shape[node.axes[0]].constant()))
                 : elements;
  }
  return steps;
}

Graph widened(const Graph& graph) { return in_wide_types(graph, false); }

Reference default_reference(const Graph& graph, const std::shared_ptr<Device>& device) {
  if (device->simulated() || element_steps(graph) <= kMostHostSteps) return graph_reference(device, graph);
  return program_reference(device, first_pick(widened(graph), device).program);
}

Verdict verify_graph(const Graph& graph, const Program& program, const std::shared_ptr<Device>& device,
                     const TuneOptions& options) {
  return verify(device, program, options.reference ? options.reference : default_reference(graph, device),
                {.rules = options.rules.empty() ? rules_of(graph) : options.rules,
                 .precision = precision_of(graph),
                 .level = options.level,
                 .restarted = aten::inputs_that_can_fault(graph),
                 .declared = options.declared});
}

}  // namespace warpsmith
