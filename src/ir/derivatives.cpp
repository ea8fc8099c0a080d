#include "ir/derivatives.h"

#include <set>

#include "ir/checkpoints.h"
#include "ir/loop_derivatives.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/tangents.h"
#include "ir/transposition.h"

namespace warpsmith {
namespace {

using autodiff::Value;

std::vector<Port> chosen_ports(const Graph& graph, const std::vector<Port>& ports,
                               const std::optional<std::vector<int>>& places, std::string_view kind) {
  std::vector<Port> chosen;
  if (!places) {
    chosen = ports;
    std::erase_if(chosen, [&](const Port& port) { return !is_float(graph[port.node].dtype); });
  }
  std::set<int> seen;
  for (const int place : places.value_or(std::vector<int>())) {
    if (place < 0 || place >= std::ssize(ports)) fail("the graph has no {} {}; it has {}", kind, place, ports.size());
    const Port& port = chosen.emplace_back(ports[place]);
    const DType dtype = graph[port.node].dtype;
    if (!is_float(dtype)) fail("the {} {} is {}, and only floats have derivatives", kind, port.name, name_of(dtype));
    if (!seen.insert(place).second) fail("the {} {} is chosen twice", kind, port.name);
  }
  if (chosen.empty()) fail("a derivative needs an {} that holds floats", kind);
  return chosen;
}

/// Copies the first `inputs` inputs of `graph` and its other live nodes, and gives the copy of each.
std::vector<NodeId> copy_nodes(const Graph& graph, size_t inputs, Graph& into) {
  for (const auto& [name, size] : graph.sizes()) into.size(name, size.range());
  std::vector<NodeId> copies(graph.node_count(), -1);
  for (const Port& port : std::span(graph.inputs()).first(inputs)) {
    const Node& node = graph[port.node];
    copies[port.node] = into.input(port.name, node.dtype, node.shape, port.strides, port.alignment);
  }
  const std::vector<bool> live = live_nodes(graph);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!live[id] || copies[id] >= 0) continue;
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = copies[operand];
    copies[id] = into.add(node);
  }
  return copies;
}

/// A copy of a graph that grows into its derivative.
class Derivation {
 public:
  Derivation(const Graph& graph, const DerivativeOptions& options)
      : inputs(chosen_ports(graph, graph.inputs(), options.inputs, "input")),
        outputs(chosen_ports(graph, graph.outputs(), options.outputs, "output")) {
    const std::vector<NodeId> copies = copy_nodes(graph, graph.inputs().size(), work_);
    for (std::vector<Port>* ports : {&inputs, &outputs}) {
      for (Port& port : *ports) port.node = copies[port.node];
    }
    for (const Port& port : graph.inputs()) names_.insert(port.name);
    for (const Port& port : graph.outputs()) {
      names_.insert(port.name);
      if (options.keep_outputs) work_.output(port.name, copies[port.node], port.strides, port.alignment);
    }
  }

  std::vector<Value> add_inputs(const std::vector<Port>& like, std::string_view suffix) {
    return transformed(like, [&](const Port& port) {
      return Value(work_, work_.input(new_name(port.name, suffix), work_[port.node].dtype, work_[port.node].shape));
    });
  }

  void add_outputs(const std::vector<Port>& like, std::string_view suffix, const std::vector<Value>& values) {
    for (size_t n = 0; n < like.size(); ++n) {
      const Value own(work_, like[n].node);
      work_.output(new_name(like[n].name, suffix), (values[n] ? values[n] : own.constant(0).filling(own.shape())).id());
    }
  }

  std::vector<Value> output_tangents(const std::vector<Value>& seeds) {
    return autodiff::tangents(work_, transformed(inputs, &Port::node), seeds, transformed(outputs, &Port::node),
                              autodiff::loop_tangents);
  }

  std::vector<Value> input_cotangents(const std::vector<Value>& seeds, std::optional<int64_t> most_state_bytes) {
    return autodiff::cotangents(work_, transformed(inputs, &Port::node), transformed(outputs, &Port::node), seeds,
                                most_state_bytes);
  }

  /// Without dead nodes, and with only the first `kept` inputs.
  Graph finish(size_t kept) const {
    Graph result;
    const std::vector<NodeId> copies = copy_nodes(work_, kept, result);
    for (const Port& port : work_.outputs()) result.output(port.name, copies[port.node], port.strides, port.alignment);
    return result;
  }

  std::vector<Port> inputs;  // the chosen ones
  std::vector<Port> outputs;

 private:
  std::string new_name(std::string name, std::string_view suffix) {
    while (!names_.insert(name += suffix).second) {
    }
    return name;
  }

  Graph work_;
  std::set<std::string> names_;
};

/// Whether any of the nodes is made from an input by way of floats alone.
bool may_move(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<bool> moves(graph.node_count());
  const auto any_moves = [&](const auto& ids) {
    return std::ranges::any_of(ids, [&](NodeId id) { return moves[id]; });
  };
  for (NodeId id = 0; id < graph.node_count(); ++id)
    moves[id] = is_float(graph[id].dtype) && (graph[id].input >= 0 || any_moves(graph[id].operands));
  return any_moves(nodes);
}

}  // namespace

Graph jvp(const Graph& graph, const DerivativeOptions& options) {
  Derivation derivation(graph, options);
  const std::vector<Value> seeds = derivation.add_inputs(derivation.inputs, ".tangent");
  derivation.add_outputs(derivation.outputs, ".tangent", derivation.output_tangents(seeds));
  return derivation.finish(graph.inputs().size() + seeds.size());
}

Graph vjp(const Graph& graph, const DerivativeOptions& options) {
  const Graph checkpointed = rewrite_with_bodies(graph, [&](Graph& copy, const Node& node) {
    if (!node.loop || !may_move(copy, node.operands)) return copy.add(node);
    return autodiff::add_checkpointed(copy, node.loop, node.operands, options.most_state_bytes)[node.field];
  });
  Derivation derivation(checkpointed, options);
  const std::vector<Value> seeds = derivation.add_inputs(derivation.outputs, ".grad");
  derivation.add_outputs(derivation.inputs, ".grad", derivation.input_cotangents(seeds, options.most_state_bytes));
  return derivation.finish(graph.inputs().size() + seeds.size());
}

}  // namespace warpsmith
