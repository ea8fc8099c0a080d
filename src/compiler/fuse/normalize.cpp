#include <algorithm>
#include <array>
#include <climits>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/graph_passes.h"
#include "compiler/fuse/repeats.h"
#include "compiler/fuse/updates.h"
#include "ir/bounds.h"
#include "ir/polynomial.h"
#include "ir/reducer_state.h"
#include "ir/rewrite.h"

namespace warpsmith {
namespace {

constexpr int64_t kLeastSparsity = 4;  // elements for each update

NodeId filled(Graph& graph, const Shape& shape, DType dtype, Scalar value) {
  return graph.view(graph.add({.primitive = Primitive::Constant, .dtype = dtype, .value = value}), shape, {});
}

/// A scatter each of whose coordinates steps along at most one axis, as a slice's or a diagonal's do, is a view of its
/// updates that takes the other elements from its base.
std::optional<NodeId> slice_as_view(Graph& graph, const Node& node) {
  if (!node.bounds.empty() || !node.valid.is(1)) return std::nullopt;
  const Axes axes = coordinate_axes(graph[node.operands[1]].shape);
  const std::vector<Index> at = coordinates(node.shape);
  Bindings point;
  Index valid = 1;
  for (size_t d = 0; d < at.size(); ++d) {
    const Index& index = node.index[d];
    const auto is_new = [&](const Axis& axis) { return index.uses(axis.name) && !point.contains(axis.name); };
    const auto axis = std::ranges::find_if(axes, is_new);
    if (axis == axes.end()) {
      valid = both(valid, equal(at[d], index.substitute(point)));
      continue;
    }
    const Index step = coefficient_of(index, axis->name);
    const Index start = index - step * axis->index();
    if (!start.has_only_sizes() || !step.has_only_sizes() || !never_negative(step - 1)) return std::nullopt;
    const Index offset = at[d] - start;
    point[axis->name] = offset / step;
    valid = both(valid, both(within(offset, axis->length() * step), equal(offset % step, 0)));
  }
  std::vector<Index> index;
  for (const Axis& axis : axes) {
    if (!point.contains(axis.name) && !axis.length().is(1)) return std::nullopt;
    index.push_back(point[axis.name]);
  }
  const Node& base = graph[node.operands[0]];
  const bool is_filled = is_plain_view(base) && base.index.empty();
  return graph.view(node.operands[1], node.shape, index, valid, is_filled ? base.operands[0] : node.operands[0]);
}

NodeId reducing_scatter(Graph& graph, const Node& node) {
  const std::optional<NodeId> reduced = scatter_as_reduction(graph, node);
  return reduced ? *reduced : graph.add(node);
}

NodeId overwriting_scatter(Graph& graph, Node node) {
  if (const std::optional<NodeId> view = slice_as_view(graph, node)) return *view;
  const NodeId base = node.operands[0];
  const NodeId updates = node.operands[1];
  const Shape shape = node.shape;
  const std::vector<Index> at = coordinates(shape);
  // One winner serves a whole slab, such as a row.
  const std::map<int, int> slabs = slab_axes(graph, node);
  Shape domain = graph[updates].shape;
  for (const auto& [own, of_updates] : slabs) {
    node.index[own] = 0;
    node.shape[own] = domain[of_updates] = 1;
  }
  for (size_t n = 2; n < node.operands.size(); ++n)
    node.operands[n] = graph.view(node.operands[n], domain, coordinates(domain));
  const Index count = element_count(domain);
  const DType type = count.range().high < INT_MAX ? DType::I32 : DType::I64;
  node.dtype = type;
  node.reducer = Reducer::Max;
  node.operands[0] = filled(graph, node.shape, type, {0, -1});
  node.operands[1] = graph.iota(type, domain, flatten(coordinates(domain), domain));
  const NodeId winner = reducing_scatter(graph, node);

  std::vector<Index> of_slab = at;
  std::vector<Index> source = unflatten(looked_up(0, count), domain);
  for (const auto& [own, of_updates] : slabs) {
    of_slab[own] = 0;
    source[of_updates] = at[own];
  }
  const NodeId zero = graph.integer_constant(type, 0);
  const NodeId place = graph.view(graph.elementwise(Op::Maximum, {winner, zero}), shape, of_slab);
  const NodeId is_untouched = graph.view(graph.elementwise(Op::Less, {winner, zero}), shape, of_slab);
  return graph.elementwise(Op::Where, {is_untouched, base, graph.gather(updates, {place}, {count}, source)});
}

NodeId widened_scatter(Graph& graph, Node node) {
  const DType wide = is_float(node.dtype) ? DType::F32 : DType::I32;
  for (const int n : {0, 1}) node.operands[n] = graph.convert(Op::Cast, node.operands[n], wide);
  return graph.convert(Op::Cast, graph.add(node), node.dtype);
}

/// A scan that a view moves along its own axis, as an exclusive one is, becomes the scan of its moved operand. The
/// view then takes each element where it is made.
std::optional<NodeId> scanned_in_place(Graph& graph, Node view) {
  const Node scan = graph[view.operands[0]];
  if (scan.primitive != Primitive::Scan || *scan.reducer > Reducer::Min || view.shape.size() != scan.shape.size())
    return std::nullopt;
  const int axis = scan.axes[0];
  const std::vector<Index> here = coordinates(view.shape);
  const Index shift = here[axis] - view.index[axis];
  if (!shift.is_constant() || shift.constant() <= 0) return std::nullopt;
  for (int d = 0; d < std::ssize(here); ++d) {
    if (d != axis && (view.index[d] != here[d] || view.shape[d] != scan.shape[d])) return std::nullopt;
  }
  const NodeId identity = filled(graph, {}, scan.dtype, ReducerState(*scan.reducer, scan.dtype).field(0));
  const NodeId moved =
      graph.view(scan.operands[0], view.shape, view.index, within(view.index[axis], scan.shape[axis]), identity);
  view.operands[0] = graph.scan(*scan.reducer, moved, axis);
  view.index = here;
  return graph.add(view);
}

/// A view that stays within one piece of a concatenation becomes a view of that piece.
std::optional<NodeId> within_one_piece(Graph& graph, Node view) {
  const Node whole = graph[view.operands[0]];
  if (whole.primitive != Primitive::View || whole.valid.is(1) || !view.valid.is(1)) return std::nullopt;
  const Bindings at = at_coordinates(view.index);
  if (!whole.valid.substitute(at).is(1)) return std::nullopt;
  view.operands[0] = whole.operands[0];
  view.index = whole.index;
  for (Index& index : view.index) index = index.substitute(at);
  return graph.add(view);
}

bool is_sum_of_products(const Graph& graph, NodeId id) {
  while (is_plain_view(graph[id]) || (graph[id].primitive == Primitive::Elementwise && converts(graph[id].op)))
    id = graph[id].operands[0];
  const Node& sum = graph[id];
  return sum.primitive == Primitive::Reduce && sum.reducer == Reducer::Sum && !is_unrolled(graph, sum) &&
         graph[sum.operands[0]].op == Op::Mul;
}

/// `x + scatter(zeros)` as `scatter(x)`, where the updates are few, so that a tied embedding's gradient fills no zeros.
/// They become further terms of a GEMM's sum. Beside any other `x`, many small ones might be lost to rounding.
std::optional<NodeId> scattered_into_addend(Graph& graph, const Node& add, const std::array<bool, 2>& is_only_use) {
  for (const int side : {0, 1}) {
    Node scatter = graph[add.operands[side]];
    const NodeId addend = add.operands[1 - side];
    if (!is_only_use[side] || scatter.primitive != Primitive::Scatter || scatter.reducer != Reducer::Sum ||
        graph[addend].shape != scatter.shape || !is_sum_of_products(graph, addend))
      continue;
    const Node& base = graph[scatter.operands[0]];
    const Node& fill = is_plain_view(base) ? graph[base.operands[0]] : base;
    const bool is_zero = fill.primitive == Primitive::Constant && fill.value.real == 0 && fill.value.integer == 0;
    if (!is_zero || kLeastSparsity * product(usual(graph[scatter.operands[1]].shape)) > product(usual(scatter.shape)))
      continue;
    scatter.operands[0] = addend;
    return graph.add(scatter);
  }
  return std::nullopt;
}

NodeId normalized(Graph& graph, const Node& node) {
  const auto is_empty = [&](int operand) { return warpsmith::is_empty(graph[node.operands[operand]].shape); };
  if ((node.primitive == Primitive::Reduce || node.primitive == Primitive::Ragged) && is_empty(0)) {
    return filled(graph, node.shape, node.dtype,
                  ReducerState(*node.reducer, graph[node.operands[0]].dtype).field(node.field));
  }
  if (node.primitive == Primitive::Reduce || node.primitive == Primitive::Scan) {
    if (const std::optional<Index> linear = as_linear(graph, node)) return graph.iota(node.dtype, node.shape, *linear);
  }
  if (node.primitive == Primitive::Reduce) {
    if (const std::optional<NodeId> one = one_hot_sum(graph, node)) return *one;
    if (const std::optional<NodeId> online = softmax_sum(graph, node)) return *online;
  }
  if (node.primitive == Primitive::View) {
    if (const std::optional<NodeId> in_place = scanned_in_place(graph, node)) return *in_place;
    if (const std::optional<NodeId> piece = within_one_piece(graph, node)) return *piece;
  }
  if (node.primitive != Primitive::Scatter) return graph.add(node);
  if (is_empty(0) || is_empty(1)) return node.operands[0];
  if (!node.reducer) return overwriting_scatter(graph, node);
  return size_of(node.dtype) < 4 ? widened_scatter(graph, node) : reducing_scatter(graph, node);
}

}  // namespace

Graph normalize(const Graph& graph) {
  const Graph prepared = with_gates_split(with_key_sorts(graph));
  UpdateRewriter updates(prepared);
  std::vector<int> uses(prepared.node_count());
  for (NodeId id = 0; id < prepared.node_count(); ++id) {
    for (const NodeId operand : prepared[id].operands) ++uses[operand];
  }
  for (const Port& port : prepared.outputs()) ++uses[port.node];
  return rewrite(prepared, [&](Graph& copy, const Node& node, NodeId id, const std::vector<NodeId>& copies) {
    std::optional<NodeId> made = updates.rewritten(copy, id, copies);
    if (!made && node.primitive == Primitive::Elementwise && node.op == Op::Add) {
      const std::vector<NodeId>& operands = prepared[id].operands;
      made = scattered_into_addend(copy, node, {uses[operands[0]] == 1, uses[operands[1]] == 1});
    }
    return made ? *made : normalized(copy, node);
  });
}

}  // namespace warpsmith
