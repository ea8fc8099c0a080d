#include <algorithm>

#include "frontend/analyses.h"

namespace warpsmith::aten {
namespace {

constexpr int kWhole = -1;
constexpr int kUnseen = -2;

/// Follows the rows from the outputs back to the inputs. An axis that holds them may have several elements for each,
/// as it does once a batch and a sequence are flattened together.
class RowFlow {
 public:
  RowFlow(const Graph& graph, int64_t rows) : graph_(graph), rows_(rows), axes_(graph.node_count(), kUnseen) {}

  /// False if the node is already needed in another way.
  bool need(NodeId id, int axis) {
    if (graph_[id].shape.empty()) axis = kWhole;
    if (axes_[id] == kUnseen) axes_[id] = axis;
    return axes_[id] == axis;
  }

  bool pass_to_operands(NodeId id) {
    const Node& node = graph_[id];
    const int axis = axes_[id];
    const auto need_from = [&](size_t first, int wanted) {
      return std::all_of(node.operands.begin() + first, node.operands.end(),
                         [&](NodeId operand) { return need(operand, wanted); });
    };
    if (axis == kUnseen) return true;
    if (axis == kWhole) return need_from(0, kWhole);
    switch (node.primitive) {
      case Primitive::Iota:
        return !by_row(node, axis, node.index[0]).uses("row");
      case Primitive::View:
      case Primitive::Gather:
        return !by_row(node, axis, node.valid).uses("row") && pass_through_index(node, axis) && need_from(1, axis);
      case Primitive::Reduce: {
        int before = axis;
        for (const int reduced : node.axes) before += reduced <= before;
        return need_from(0, before);
      }
      case Primitive::Scan:
      case Primitive::Sort:
        return node.axes[0] != axis && need_from(0, axis);
      case Primitive::Loop:
        return false;
      case Primitive::Scatter:
        return pass_through_slice(node, axis);
      default:
        return need_from(0, axis);
    }
  }

  int axis_of(NodeId id) const { return std::max(axes_[id], kWhole); }

 private:
  Index by_row(const Node& node, int axis, const Index& index) const {
    const int64_t each = node.shape[axis].constant() / rows_;
    return index.substitute({{"i" + std::to_string(axis), Index::axis("row", rows_) * each + Index::axis("j", each)}});
  }

  /// A slice that is put into every row, from a tensor with the same rows.
  bool pass_through_slice(const Node& node, int axis) {
    const Shape& piece = graph_[node.operands[1]].shape;
    const std::vector<Index> at = coordinates(piece);
    const auto own = static_cast<int>(std::ranges::find(at, node.index[axis]) - at.begin());
    if (!node.bounds.empty() || !node.valid.is(1) || own == std::ssize(at) || piece[own] != node.shape[axis])
      return false;
    const auto follows = [&](const Index& index) { return index.uses("i" + std::to_string(own)); };
    return std::ranges::count_if(node.index, follows) == 1 && need(node.operands[0], axis) &&
           need(node.operands[1], own);
  }

  bool pass_through_index(const Node& node, int axis) {
    int source_axis = kWhole;
    for (size_t d = 0; d < node.index.size(); ++d) {
      const Index index = by_row(node, axis, node.index[d]);
      if (!index.uses("row")) continue;
      const int64_t extent = graph_[node.operands[0]].shape[d].constant();
      const Index inner = index - Index::axis("row", rows_) * (extent / rows_);
      if (source_axis != kWhole || extent % rows_ != 0 || !within(inner, extent / rows_).is(1)) return false;
      source_axis = static_cast<int>(d);
    }
    return need(node.operands[0], source_axis);
  }

  const Graph& graph_;
  int64_t rows_;
  std::vector<int> axes_;
};

}  // namespace

std::optional<std::vector<int>> axes_to_slice(const Graph& graph) {
  const auto rows_of = [&](const Port& port) {
    return graph[port.node].shape.empty() ? 0 : graph.extents(port.node)[0];
  };
  const int64_t rows = graph.outputs().empty() ? 0 : rows_of(graph.outputs()[0]);
  if (rows < 2) return std::nullopt;
  RowFlow flow(graph, rows);
  for (const Port& output : graph.outputs()) {
    if (rows_of(output) != rows || !flow.need(output.node, 0)) return std::nullopt;
  }
  for (NodeId id = graph.node_count(); id-- > 0;) {
    if (!flow.pass_to_operands(id)) return std::nullopt;
  }
  std::vector<int> axes;
  for (const Port& input : graph.inputs()) axes.push_back(flow.axis_of(input.node));
  if (std::ranges::count(axes, kWhole) == std::ssize(axes)) return std::nullopt;
  return axes;
}

}  // namespace warpsmith::aten
