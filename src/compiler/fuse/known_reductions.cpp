#include <algorithm>
#include <map>
#include <set>

#include "compiler/fuse/graph_passes.h"
#include "ir/evaluate.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

constexpr int64_t kMostKnownElements = 1 << 18;
constexpr int64_t kShortestRowOfOnePass = 1 << 14;  // a shorter one waits in registers for its second
constexpr size_t kMostKnownNodes = 64;
constexpr int64_t kLargestKnownValue = int64_t{1} << 31;

bool applies(const Node& node, Op op) { return node.primitive == Primitive::Elementwise && node.op == op; }

bool is_sized(const Node& node) {
  const auto any = [](const Shape& indices) { return std::ranges::any_of(indices, &Index::is_sized); };
  return any(node.shape) || any(node.index) || any(node.bounds) || node.valid.is_sized();
}

/// A graph whose one output is `reduction`, unless that needs an input, a size, a float or much work.
std::optional<Graph> on_its_own(const Graph& graph, Node reduction) {
  std::set<NodeId> needed;
  for (std::vector<NodeId> pending = reduction.operands; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    const Node& node = graph[id];
    if (node.primitive == Primitive::Input || is_float(node.dtype) || needed.size() > kMostKnownNodes ||
        is_sized(node) || product(graph.extents(id)) > kMostKnownElements)
      return std::nullopt;
    if (needed.insert(id).second) pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  Graph own;
  std::map<NodeId, NodeId> copies;
  const auto copy = [&](Node node) {
    for (NodeId& operand : node.operands) operand = copies.at(operand);
    return own.add(node);
  };
  for (const NodeId id : needed) copies[id] = copy(graph[id]);
  own.output("reduction", copy(std::move(reduction)));
  return own;
}

/// A broadcast along `axis`, without that axis.
std::optional<NodeId> without_axis(Graph& graph, NodeId id, int axis, const Shape& rest) {
  const Node node = graph[id];
  if (node.shape.empty()) return graph.view(id, rest, {});
  const std::string name = fmt::format("i{}", axis);
  if (!is_plain_view(node) || std::ranges::any_of(node.index, [&](const Index& index) { return index.uses(name); }))
    return std::nullopt;
  std::vector<Index> point = coordinates(rest);
  point.insert(point.begin() + axis, 0);
  return graph.view(node.operands[0], rest, substituted(node.index, at_coordinates(point)));
}

}  // namespace

std::optional<NodeId> softmax_sum(Graph& graph, const Node& sum) {
  const auto unpinned = [&](NodeId id) {
    while (applies(graph[id], Op::RoundTo) && graph[graph[id].operands[0]].dtype == DType::F32)
      id = graph[id].operands[0];
    return id;
  };
  const Node& weights = graph[sum.operands[0]];
  if (sum.reducer != Reducer::Sum || sum.dtype != DType::F32 || sum.axes.size() != 1 || !applies(weights, Op::Exp) ||
      usual(weights.shape[sum.axes[0]]) < kShortestRowOfOnePass ||
      !applies(graph[unpinned(weights.operands[0])], Op::Sub))
    return std::nullopt;
  const std::vector<NodeId> operands = graph[unpinned(weights.operands[0])].operands;
  std::vector<Index> row = coordinates(weights.shape);
  row.erase(row.begin() + sum.axes[0]);
  NodeId top = operands[1];
  std::vector<Index> place = coordinates(weights.shape);
  for (; is_plain_view(graph[top]); top = graph[top].operands[0])
    place = substituted(graph[top].index, at_coordinates(place));
  const Node& most = graph[top];
  if (most.primitive != Primitive::Reduce || most.reducer != Reducer::Max || most.operands[0] != operands[0] ||
      most.axes != sum.axes || place != row)
    return std::nullopt;
  const NodeId total = graph.reduce(Reducer::Softmax, operands[0], sum.axes, 1);
  return graph.elementwise(Op::Add, {total, graph.elementwise(Op::Sub, {top, top})});  // NaN after an infinite maximum
}

std::optional<NodeId> one_hot_sum(Graph& graph, const Node& sum) {
  if (sum.reducer != Reducer::Sum || !is_float(sum.dtype) || sum.axes.size() != 1 ||
      !applies(graph[sum.operands[0]], Op::Where))
    return std::nullopt;
  const Node where = graph[sum.operands[0]];
  const Node zero = graph[where.operands[2]];
  if (!applies(graph[where.operands[0]], Op::Equal) || zero.primitive != Primitive::Constant || zero.value.real != 0)
    return std::nullopt;
  const int axis = sum.axes[0];
  const std::vector<NodeId> compared = graph[where.operands[0]].operands;
  const Node& places = graph[compared[1]];
  if (places.primitive != Primitive::Iota || places.dtype != DType::I64 ||
      places.index[0] != coordinates(where.shape)[axis])
    return std::nullopt;
  const std::optional<NodeId> place = without_axis(graph, compared[0], axis, sum.shape);
  const std::optional<NodeId> value = without_axis(graph, where.operands[1], axis, sum.shape);
  if (!place || !value) return std::nullopt;
  const NodeId from_first = graph.elementwise(Op::LessEqual, {graph.integer_constant(DType::I64, 0), *place});
  const NodeId to_last = graph.elementwise(Op::Less, {*place, graph.iota(DType::I64, {}, where.shape[axis])});
  const NodeId one =
      graph.elementwise(Op::Where, {graph.elementwise(Op::And, {from_first, to_last}), *value, where.operands[2]});
  return graph.elementwise(Op::Add, {one, graph.constant(sum.dtype, 0)});  // a sum is never minus zero
}

std::optional<Index> as_linear(const Graph& graph, const Node& reduction) {
  const std::optional<Graph> own = is_integer(reduction.dtype) ? on_its_own(graph, reduction) : std::nullopt;
  if (!own) return std::nullopt;
  std::vector<int64_t> values;
  try {
    values = evaluate(*own, {})[0].integers;
  } catch (const InputError&) {  // the kernel will meet it too
    return std::nullopt;
  }
  const auto is_large = [](int64_t value) { return value < -kLargestKnownValue || value > kLargestKnownValue; };
  if (values.empty() || std::ranges::any_of(values, is_large)) return std::nullopt;

  const Extents extents = to_extents(reduction.shape);
  const Extents strides = contiguous_strides(extents);
  Extents slopes;
  for (size_t d = 0; d < extents.size(); ++d) slopes.push_back(extents[d] > 1 ? values[strides[d]] - values[0] : 0);
  for (int64_t n = 0; n < std::ssize(values); ++n) {
    int64_t expected = values[0];
    for (size_t d = 0; d < extents.size(); ++d) expected += n / strides[d] % extents[d] * slopes[d];
    if (values[n] != expected) return std::nullopt;
  }
  Index linear = values[0];
  for (size_t d = 0; d < extents.size(); ++d) linear = linear + coordinates(reduction.shape)[d] * slopes[d];
  return linear;
}

}  // namespace warpsmith
