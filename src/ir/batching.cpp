#include "ir/batching.h"

#include <algorithm>

namespace warpsmith {

bool can_batch(const Node& node) {
  return node.primitive >= Primitive::Elementwise && node.primitive <= Primitive::Sort;
}

NodeId add_batched(Graph& graph, Node node, const std::vector<bool>& batched, int64_t count) {
  node.shape.insert(node.shape.begin(), count);
  const std::vector<Index> at = coordinates(node.shape);
  const std::vector<Index> inner(at.begin() + 1, at.end());
  const bool reads_source = node.primitive == Primitive::View || node.primitive == Primitive::Gather;
  if (reads_source) {
    const Bindings moved = at_coordinates(inner);
    node.index = substituted(node.index, moved);
    node.valid = node.valid.substitute(moved);
    if (batched[0]) node.index.insert(node.index.begin(), at[0]);
  }
  for (int& axis : node.axes) ++axis;
  for (size_t n = reads_source ? 1 : 0; node.primitive <= Primitive::Gather && n < batched.size(); ++n) {
    NodeId& operand = node.operands[n];
    const size_t rank = graph[operand].shape.size();
    // A 0-d operand stands for every element, except as an index.
    if (!batched[n] && (rank > 0 || node.primitive == Primitive::Gather))
      operand = graph.view(operand, node.shape, inner);
    if (batched[n] && rank == 1) operand = graph.view(operand, node.shape, {at[0]});
  }
  return graph.add(node);
}

std::vector<NodeId> on_all_slices(Graph& graph, const Graph& body, const std::vector<NodeId>& arguments,
                                  int64_t batched, int64_t count) {
  std::vector<NodeId> copies(body.node_count());
  std::vector<bool> varies(body.node_count());
  for (NodeId id = 0; id < body.node_count(); ++id) {
    Node node = body[id];
    std::vector<bool> varying;
    for (NodeId& operand : node.operands) {
      varying.push_back(varies[operand]);
      operand = copies[operand];
    }
    varies[id] = node.input >= 0 ? node.input < batched : std::ranges::count(varying, true) > 0;
    copies[id] = node.input >= 0 ? arguments[node.input]
                 : varies[id]    ? add_batched(graph, node, varying, count)
                                 : graph.add(node);
  }
  std::vector<NodeId> results;
  for (const Port& port : body.outputs()) {
    Shape shape = body[port.node].shape;
    shape.insert(shape.begin(), count);
    const std::vector<Index> at = coordinates(shape);
    const NodeId result = copies[port.node];
    results.push_back(varies[port.node] ? result : graph.view(result, shape, {at.begin() + 1, at.end()}));
  }
  return results;
}

}  // namespace warpsmith
