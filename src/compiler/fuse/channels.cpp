#include <algorithm>
#include <utility>

#include "compiler/fuse/graph_passes.h"

namespace warpsmith {
namespace {

bool sums_products(const Graph& graph, const Node& node) {
  if (node.primitive != Primitive::Reduce || node.reducer != Reducer::Sum) return false;
  const Node& terms = graph[node.operands[0]];
  return terms.primitive == Primitive::Elementwise && terms.op == Op::Mul;
}

/// The one axis of a convolution's input that is summed over whole. Its other axes follow the result's, perhaps with
/// taps.
int summed_axis(const Node& sum, const Node& operand) {
  if (operand.primitive != Primitive::View || sum.axes.size() < 2) return -1;
  const std::vector<Index> at = coordinates(operand.shape);
  int found = -1;
  for (int d = 0; d < std::ssize(operand.index); ++d) {
    int64_t summed = 1;
    int64_t kept = 1;
    for (int axis = 0; axis < std::ssize(at); ++axis) {
      if (at[axis].as_atom() != nullptr && operand.index[d].uses(at[axis].as_atom()->name))
        (std::ranges::binary_search(sum.axes, axis) ? summed : kept) *= usual(operand.shape[axis]);
    }
    if (summed <= kept) continue;
    if (found >= 0 || kept > 1 || summed < kFewestChannels) return -1;
    found = d;
  }
  return found;
}

/// The axis of the first operand, or of any of an elementwise node's, that becomes `axis` of the node.
int source_axis(const Node& node, int axis) {
  if (node.primitive == Primitive::Elementwise) return axis;
  if (node.primitive == Primitive::Reduce) {
    for (const int reduced : node.axes) axis += reduced <= axis ? 1 : 0;
    return axis;
  }
  const auto follows = [&](const Index& index) { return (index - coordinates(node.shape)[axis]).is_constant(); };
  const auto found = std::ranges::find_if(node.index, follows);
  return node.primitive == Primitive::View && found != node.index.end() ? static_cast<int>(found - node.index.begin())
                                                                        : -1;
}

}  // namespace

bool is_convolution(const Graph& graph, const Node& node) {
  const auto has_channels = [&](NodeId operand) { return summed_axis(node, graph[operand]) >= 0; };
  return sums_products(graph, node) && std::ranges::any_of(graph[node.operands[0]].operands, has_channels);
}

std::vector<int> channel_axes(const Graph& graph) {
  std::vector<int> wanted(graph.node_count(), -1);
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph[id];
    if (sums_products(graph, node)) {
      const std::vector<NodeId>& operands = graph[node.operands[0]].operands;
      for (const NodeId operand : operands) {
        if (const int axis = summed_axis(node, graph[operand]); axis >= 0) wanted[graph[operand].operands[0]] = axis;
      }
      // A depthwise convolution, in which both operands follow the channel, is no GEMM and keeps its input's order.
      const auto follows = [&](NodeId operand) {
        return source_axis(graph[operand], source_axis(node, wanted[id])) >= 0;
      };
      if (wanted[id] >= 0 && std::ranges::all_of(operands, follows)) wanted[id] = -1;
    } else if (const int axis = std::exchange(wanted[id], -1); axis >= 0) {
      for (size_t n = 0; n < node.operands.size(); ++n) {
        // A view's second operand has the view's own shape.
        const int own = n == 0 ? source_axis(node, axis) : node.primitive <= Primitive::View ? axis : -1;
        if (own >= 0 && !graph[node.operands[n]].shape.empty()) wanted[node.operands[n]] = own;
      }
    }
  }
  return wanted;
}

}  // namespace warpsmith
