#include "compiler/fuse/value_ranges.h"

#include <algorithm>

namespace warpsmith {
namespace {

constexpr int64_t kLargest = int64_t{1} << 31;  // no arithmetic on such numbers overflows

bool is_small(Range range) { return range.low >= -kLargest && range.high <= kLargest; }
Range hull(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

std::optional<Range> of_operator(Op op, const std::vector<int>& operands, const std::vector<Range>& ranges) {
  const Range a = ranges[operands.front()];
  const Range b = ranges[operands.back()];
  if (op == Op::Cast) return a;
  if (op == Op::Where) return a.high == 0 ? b : a.low == 1 ? ranges[operands[1]] : hull(ranges[operands[1]], b);
  if (op == Op::Less) return Range{a.high < b.low ? 1 : 0, a.low < b.high ? 1 : 0};
  if (op == Op::Maximum) return Range{std::max(a.low, b.low), std::max(a.high, b.high)};
  if (op == Op::Minimum) return Range{std::min(a.low, b.low), std::min(a.high, b.high)};
  if (op == Op::Remainder && b.low > 0) return Range{0, b.high - 1};
  if (op == Op::And && (a.low >= 0 || b.low >= 0)) return Range{0, b.low >= 0 ? b.high : a.high};
  if (!is_small(a) || !is_small(b)) return std::nullopt;
  if (op == Op::Add) return Range{a.low + b.low, a.high + b.high};
  if (op == Op::Sub) return Range{a.low - b.high, a.high - b.low};
  if (op == Op::Neg) return Range{-a.high, -a.low};
  if (op == Op::ShiftRight && b.low >= 0 && b.high < 64)
    return Range{std::min(a.low >> b.low, a.low >> b.high), std::max(a.high >> b.low, a.high >> b.high)};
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
      return of_operator(node.op, node.operands, ranges);
    default:
      return std::nullopt;
  }
}

Range in_type(DType type, std::optional<Range> found) {
  const Range whole = {lowest_integer(type), highest_integer(type)};
  return found && hull(*found, whole) == whole ? *found : whole;
}

}  // namespace

std::vector<Range> value_ranges(const Graph& graph) {
  std::vector<Range> ranges(graph.node_count());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!is_float(graph[id].dtype)) ranges[id] = in_type(graph[id].dtype, of_node(graph, graph[id], ranges));
  }
  return ranges;
}

std::vector<Range> value_ranges(const Terms& terms) {
  std::vector<Range> ranges(terms.size());
  for (TermId id = 0; id < terms.size(); ++id) {
    const Term& term = terms[id];
    if (is_float(term.dtype)) continue;
    std::optional<Range> found;
    if (term.kind == Term::Kind::Constant) found = Range{term.value.integer, term.value.integer};
    if (term.kind == Term::Kind::Iota) found = term.index.range();
    if (term.kind == Term::Kind::Apply && !is_float(terms[term.operands.back()].dtype))
      found = of_operator(term.op, term.operands, ranges);
    ranges[id] = in_type(term.dtype, found);
  }
  return ranges;
}

}  // namespace warpsmith
