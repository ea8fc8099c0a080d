#include "fuse/output_views.h"

#include "fuse/digits.h"

namespace warpsmith {

std::optional<Extents> source_strides(const Graph& graph, NodeId id, const TensorSpec& spec) {
  const Node& view = graph[id];
  if (view.primitive != Primitive::View || view.operands.size() != 1) return std::nullopt;
  const Extents source = graph.extents(view.operands[0]);
  if (product(source) != spec.numel() || spec.numel() < 2) return std::nullopt;

  Axes axes;
  Index offset;
  for (size_t d = 0; d < spec.shape.size(); ++d)
    offset = offset + axes.emplace_back(Axis{"i" + std::to_string(d), spec.shape[d]}).index() * spec.strides[d];
  const Digits digits = split_into_digits(axes, view.index);
  offset = offset.substitute(digits.values);
  Extents strides(source.size(), 1);
  Index rebuilt;
  for (size_t d = 0; d < source.size(); ++d) {
    const Index coordinate = view.index[d].substitute(digits.values);
    for (const Axis& digit : digits.axes) {
      if (coordinate.factor_of(digit.name) == 1) strides[d] = offset.factor_of(digit.name);
    }
    rebuilt = rebuilt + coordinate * strides[d];
  }
  // Distinct elements of the output then come from distinct ones of the source, which has no more.
  return rebuilt == offset ? std::optional(strides) : std::nullopt;
}

}  // namespace warpsmith
