#include "compiler/fuse/updates.h"

#include <algorithm>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/graph_passes.h"
#include "compiler/fuse/repeats.h"
#include "ir/preimage.h"

namespace warpsmith {
namespace {

/// For a view that only rearranges its source, the coordinates that each of the source's elements has in it.
std::optional<std::vector<Index>> inverse_of(const Graph& graph, NodeId id) {
  const Node& view = graph[id];
  if (!is_plain_view(view)) return std::nullopt;
  const Shape& source = graph[view.operands[0]].shape;
  if (element_count(source) != element_count(view.shape)) return std::nullopt;
  const std::vector<Index> at = coordinates(source);
  if (flatten(view.index, source) == flatten(coordinates(view.shape), view.shape))
    return unflatten(flatten(at, source), view.shape);
  const std::optional<Shape> strides = source_strides(graph, id, {{}, view.shape, row_major_strides(view.shape)});
  if (!strides) return std::nullopt;
  Index position;
  for (size_t d = 0; d < at.size(); ++d) position = position + at[d] * (*strides)[d];
  return unflatten(position, view.shape);
}

/// The node under any plain views, and the position in it of the element at `point`.
std::pair<NodeId, Index> under_views(const Graph& graph, NodeId id, std::vector<Index> point) {
  for (; is_plain_view(graph[id]); id = graph[id].operands[0])
    point = substituted(graph[id].index, at_coordinates(point));
  return {id, flatten(point, graph[id].shape)};
}

bool is_cast(const Node& node) {
  return node.primitive == Primitive::Elementwise && (node.op == Op::Cast || node.op == Op::RoundTo);
}

void add_lookup(Node& scatter, NodeId operand, const Index& bound) {
  scatter.operands.push_back(operand);
  scatter.bounds.push_back(bound);
}

Index last_lookup(const Node& scatter) {
  return looked_up(static_cast<int>(scatter.bounds.size()) - 1, scatter.bounds.back());
}

/// For each update of a scatter that reduces, what its element becomes. Of several that meet, only the last has it.
NodeId totals_of(Graph& graph, Node scatter, const std::optional<Repeats>& repeats) {
  const DType own = graph[scatter.operands[1]].dtype;
  const DType wide = size_of(own) >= 4 ? own : is_float(own) ? DType::F32 : DType::I32;
  const NodeId old = graph.convert(Op::Cast, at_destinations(graph, scatter, scatter.operands[0]), wide);
  const NodeId updates = graph.convert(Op::Cast, scatter.operands[1], wide);
  if (!repeats) return graph.elementwise(reducer_op(*scatter.reducer), {old, updates});
  add_lookup(scatter, repeats->last, length_of(repeats->axes));
  scatter.operands[0] = old;
  scatter.operands[1] = updates;
  scatter.index = substituted(coordinates(graph[old].shape), point_at(repeats->axes, last_lookup(scatter)));
  return graph.add(scatter);
}

/// `version` after `scatter`, whose base lies in it at `at`.
NodeId written(Graph& graph, NodeId version, Node scatter, const std::vector<Index>& at) {
  if (is_empty(graph[scatter.operands[1]].shape)) return version;
  const DType stored = graph[version].dtype;
  const bool has_atomics = scatter.reducer && stored == scatter.dtype && size_of(stored) >= 4;
  const bool is_atomic = has_atomics && !has_distinct_targets(graph, scatter);
  const std::optional<Repeats> repeats = is_atomic ? std::nullopt : find_repeats(graph, scatter);
  scatter.operands[0] = version;
  scatter.index = substituted(at, at_coordinates(scatter.index));
  if (scatter.reducer && !is_atomic) {
    scatter.operands[1] = graph.convert(Op::Cast, totals_of(graph, scatter, repeats), stored);
    scatter.reducer.reset();
  }
  if (repeats) {
    add_lookup(scatter, repeats->is_last, 2);
    scatter.valid = both(scatter.valid, less(0, last_lookup(scatter)));
  }
  return graph.add(scatter);
}

}  // namespace

UpdateRewriter::UpdateRewriter(const Graph& graph) : graph_(graph) {
  for (const Port& port : graph.outputs()) {
    if (port.updates < 0 || is_empty(graph[port.node].shape)) continue;
    const NodeId input = graph.inputs()[port.updates].node;
    const Window whole{port.node, coordinates(graph[port.node].shape)};
    std::vector<Step> steps;
    const Window root = trace(whole, input, steps);
    if (steps.empty()) continue;
    chains_[port.updates].root = is_view_of(root, input) ? std::nullopt : std::optional(root);
    steps.push_back({whole});
    for (const Step& step : steps) steps_.try_emplace(step.window.node, port.updates, step);
  }
}

/// A scatter that reduces a narrow type does so in a wider one, between two casts.
const Node* UpdateRewriter::scatter_behind(NodeId id) const {
  const Node& node = graph_[id];
  if (node.primitive == Primitive::Scatter) return &node;
  if (!is_cast(node)) return nullptr;
  const Node& scatter = graph_[node.operands[0]];
  if (scatter.primitive != Primitive::Scatter || !scatter.reducer || size_of(scatter.dtype) <= size_of(node.dtype))
    return nullptr;
  const Node& base = graph_[scatter.operands[0]];
  const bool is_exact = is_float(scatter.dtype) == is_float(node.dtype);
  return is_exact && is_cast(base) && graph_[base.operands[0]].dtype == node.dtype ? &scatter : nullptr;
}

bool UpdateRewriter::is_view_of(const Window& window, NodeId whole) const {
  const Shape& shape = graph_[window.node].shape;
  const auto [own, own_position] = under_views(graph_, window.node, coordinates(shape));
  const auto [other, position] = under_views(graph_, whole, window.at);
  return own == other && always_equal(own_position, position, coordinate_axes(shape));
}

UpdateRewriter::Window UpdateRewriter::trace(Window window, NodeId whole, std::vector<Step>& steps) const {
  while (!is_view_of(window, whole)) {
    Window made = window;
    while (const auto inverse = steps_.contains(made.node) ? std::nullopt : inverse_of(graph_, made.node))
      made = {graph_[made.node].operands[0], substituted(made.at, at_coordinates(*inverse))};
    const Node* scatter = steps_.contains(made.node) ? nullptr : scatter_behind(made.node);
    if (scatter == nullptr) break;
    const bool is_widened = scatter != &graph_[made.node];
    const NodeId base = is_widened ? graph_[scatter->operands[0]].operands[0] : scatter->operands[0];

    // A slice that is put back where it was taken from costs only what was written to it meanwhile.
    std::vector<Step> inner;
    const bool puts_back = !scatter->reducer && scatter->bounds.empty() && scatter->valid.is(1) &&
                           !is_empty(graph_[scatter->operands[1]].shape) && has_distinct_targets(graph_, *scatter) &&
                           is_view_of(trace({scatter->operands[1], scatter->index}, base, inner), base);
    steps.push_back({made, !puts_back});
    for (size_t n = 0; puts_back && n < inner.size(); ++n) {
      const auto& [node, at] = inner[n].window;
      steps.push_back({{node, substituted(made.at, at_coordinates(at))}, inner[n].writes});
    }
    window = {base, made.at};
  }
  return window;
}

std::optional<NodeId> UpdateRewriter::rewritten(Graph& copy, NodeId id, const std::vector<NodeId>& copies) {
  const auto found = steps_.find(id);
  if (found == steps_.end()) return std::nullopt;
  const auto& [input, step] = found->second;
  auto& [root, version] = chains_.at(input);
  if (version < 0) {
    version = copy.inputs()[input].node;
    const Shape shape = copy[version].shape;
    if (root) {
      const bool is_as_it_lies = graph_[root->node].shape == shape && root->at == coordinates(shape);
      version = is_as_it_lies ? copies[root->node] : copy.scatter({}, version, copies[root->node], {}, {}, root->at);
    }
  }
  if (step.writes) {
    Node scatter = *scatter_behind(id);
    for (NodeId& operand : scatter.operands) operand = copies[operand];
    version = written(copy, version, std::move(scatter), step.window.at);
  }
  return copy.view(version, graph_[id].shape, step.window.at);
}

}  // namespace warpsmith
