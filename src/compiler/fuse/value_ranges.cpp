#include <algorithm>

#include "compiler/fuse/graph_passes.h"

namespace warpsmith {
namespace {

constexpr int64_t kLargest = int64_t{1} << 31;  // no arithmetic on such numbers overflows

bool is_small(Range range) { return range.low >= -kLargest && range.high <= kLargest; }
Range hull(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

std::optional<Range> of_operator(Op op, Range a, Range b) {
  if (op == Op::Maximum) return Range{std::max(a.low, b.low), std::max(a.high, b.high)};
  if (op == Op::Minimum) return Range{std::min(a.low, b.low), std::min(a.high, b.high)};
  if (op == Op::Remainder && b.low > 0) return Range{0, b.high - 1};
  if (op == Op::And && (a.low >= 0 || b.low >= 0)) return Range{0, b.low >= 0 ? b.high : a.high};
  if (!is_small(a) || !is_small(b)) return std::nullopt;
  if (op == Op::Add) return Range{a.low + b.low, a.high + b.high};
  if (op == Op::Sub) return Range{a.low - b.high, a.high - b.low};
  if (op == Op::Neg) return Range{-a.high, -a.low};
  if (a.low < 0 || b.low < 0) return std::nullopt;
  if (op == Op::Mul) return Range{a.low * b.low, a.high * b.high};
  if ((op == Op::FloorDiv || op == Op::TruncDiv) && b.low > 0) return Range{a.low / b.high, a.high / b.low};
  return std::nullopt;
}

std::optional<Range> of_node(const Graph& graph, const Node& node, const std::vector<Range>& ranges) {
  const auto operand = [&](size_t n) { return ranges[node.operands[n]]; };
  const auto places = [&] {
    Index count = 1;
    for (const int axis : node.axes) count = count * graph[node.operands[0]].shape[axis];
    return Range{0, std::max<int64_t>(count.range().high - 1, 0)};
  };
  switch (node.primitive) {
    case Primitive::Constant:
      return Range{node.value.integer, node.value.integer};
    case Primitive::Iota:
      return node.index[0].range();
    case Primitive::View:
      return hull(operand(0), ranges[node.operands.back()]);
    case Primitive::Gather:
      return operand(0);
    case Primitive::Sort:
      return node.field == 0 ? operand(0) : places();
    case Primitive::Reduce:
      return finds_index(*node.reducer) && node.field == 1 ? std::optional(places()) : std::nullopt;
    case Primitive::Elementwise:
      if (is_float(graph[node.operands.back()].dtype)) return std::nullopt;
      if (node.op == Op::Where) return hull(operand(1), operand(2));
      return node.op == Op::Cast ? operand(0) : of_operator(node.op, operand(0), ranges[node.operands.back()]);
    default:
      return std::nullopt;
  }
}

}  // namespace

std::vector<Range> value_ranges(const Graph& graph) {
  std::vector<Range> ranges(graph.node_count());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph[id];
    if (is_float(node.dtype)) continue;
    const Range whole = {lowest_integer(node.dtype), highest_integer(node.dtype)};
    const std::optional<Range> found = of_node(graph, node, ranges);
    ranges[id] = found && hull(*found, whole) == whole ? *found : whole;
  }
  return ranges;
}

}  // namespace warpsmith
