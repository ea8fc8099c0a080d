#include <algorithm>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/graph_passes.h"
#include "ir/polynomial.h"

namespace warpsmith {

std::optional<Shape> source_strides(const Graph& graph, NodeId id, const SizedTensor& spec) {
  const Node& view = graph[id];
  if (!is_plain_view(view)) return std::nullopt;
  const Shape& source = graph[view.operands[0]].shape;
  if (element_count(source) != element_count(view.shape) || element_count(source).range().high < 2) return std::nullopt;

  const Axes axes = coordinate_axes(view.shape);
  Index offset;
  for (size_t d = 0; d < spec.shape.size(); ++d) offset = offset + axes[d].index() * spec.sized_strides()[d];
  const Digits digits = split_into_digits(axes, view.index);
  offset = offset.substitute(digits.values);
  Shape strides(source.size(), 1);
  Index rebuilt;
  for (size_t d = 0; d < source.size(); ++d) {
    const Index coordinate = view.index[d].substitute(digits.values);
    for (const Axis& digit : digits.axes) {
      if (coefficient_of(coordinate, digit.name).is(1)) strides[d] = coefficient_of(offset, digit.name);
    }
    rebuilt = rebuilt + coordinate * strides[d];
  }
  // Distinct elements of the output then come from distinct ones of the source, which has no more.
  return rebuilt == offset ? std::optional(strides) : std::nullopt;
}

std::optional<Shape> strides_for_reshape(const Graph& graph, NodeId id) {
  const Node& joint = graph[id];
  if (joint.primitive != Primitive::View || joint.valid.is(1)) return std::nullopt;
  std::vector<NodeId> chain = {id};
  for (NodeId reader = id + 1; reader < graph.node_count(); ++reader) {
    const Node& node = graph[reader];
    if (std::ranges::count(node.operands, chain.back()) == 0) continue;
    if (!is_plain_view(node) || element_count(node.shape) != element_count(joint.shape)) break;
    chain.push_back(reader);
    if (node.shape.size() >= joint.shape.size()) continue;
    std::optional<Shape> strides = row_major_strides(node.shape);
    for (; strides && chain.size() > 1; chain.pop_back())
      strides = source_strides(graph, chain.back(), {{"", joint.dtype}, graph[chain.back()].shape, *strides});
    return strides && strides->back().is(1) ? strides : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace warpsmith
