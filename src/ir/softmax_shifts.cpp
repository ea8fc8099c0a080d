#include "ir/softmax_shifts.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>

#include "ir/support/ranges.h"

namespace warpsmith::autodiff {
namespace {

/// What becomes of a node when c is added to one softmax's m: it gains `gain` * c, or is multiplied by exp(`gain` * c).
struct Response {
  int gain = 0;
  bool scales = false;
  NodeId softmax = -1;     // the first of its fields
  std::vector<Index> row;  // whose c it is, at the node's coordinates
};

bool is_infinity(const Node& node) { return node.primitive == Primitive::Constant && std::isinf(node.value.real); }

bool is_same_shift(const Response& a, const Response& b) { return a.softmax == b.softmax && a.row == b.row; }

/// Nothing if it is of neither kind.
std::optional<Response> response_of(const Graph& graph, const Node& node, const std::vector<Response>& all) {
  const Response& a = all[node.operands[0]];
  const Response& b = all[node.operands.back()];
  Response result = a.gain != 0 ? a : b;
  const auto gives = [&](bool holds, int gain, bool scales) {
    return holds ? std::optional(Response{gain, scales, result.softmax, result.row}) : std::nullopt;
  };
  if (is_plain_view(node)) {
    result.row = substituted(a.row, at_coordinates(node.index));
    return result;
  }
  if (node.primitive != Primitive::Elementwise) return std::nullopt;
  if (a.gain != 0 && b.gain != 0 && (!is_same_shift(a, b) || a.scales != b.scales)) return std::nullopt;
  switch (node.op) {
    case Op::Cast:
    case Op::RoundTo:
      return gives(is_float(node.dtype), a.gain, a.scales);
    case Op::Add:
    case Op::Sub:
      return gives(!result.scales, node.op == Op::Add ? a.gain + b.gain : a.gain - b.gain, false);
    case Op::Mul:
    case Op::Div:
      return gives(result.scales, node.op == Op::Mul ? a.gain + b.gain : a.gain - b.gain, true);
    case Op::Reciprocal:
      return gives(a.scales, -a.gain, true);
    case Op::Exp:
    case Op::Log:
      return gives(a.scales == (node.op == Op::Log), a.gain, !a.scales);
    case Op::Equal:
      return gives(is_infinity(graph[node.operands[1]]), 0, false);
    case Op::Where: {
      // A row whose maximum is infinite has no derivative to lose.
      const Node& test = graph[node.operands[0]];
      const bool picks_such_rows = test.primitive == Primitive::Elementwise && test.op == Op::Equal &&
                                   is_infinity(graph[test.operands[1]]) && is_same_shift(all[test.operands[0]], b) &&
                                   test.operands[0] == b.softmax;
      const Response& other = all[node.operands[1]];
      return gives(picks_such_rows && (other.gain == 0 || is_same_shift(other, b)), b.gain, b.scales);
    }
    default:
      return std::nullopt;
  }
}

}  // namespace

std::vector<bool> cancelling_shifts(const Graph& graph, const std::vector<NodeId>& outputs) {
  std::vector<Response> all(graph.node_count());
  std::vector<bool> matters(graph.node_count());
  const auto mark = [&](const std::vector<NodeId>& nodes) {
    for (const NodeId id : nodes) {
      if (all[id].gain != 0) matters[all[id].softmax] = true;
    }
  };
  std::map<std::tuple<Primitive, std::vector<NodeId>, std::vector<int>>, NodeId> softmaxes;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph[id];
    if (std::ranges::any_of(node.operands, [&](NodeId operand) { return all[operand].gain != 0; })) {
      const std::optional<Response> response = response_of(graph, node, all);
      if (!response) mark(node.operands);
      if (response && response->gain != 0) all[id] = *response;
    }
    if (node.reducer != Reducer::Softmax) continue;
    const NodeId first = softmaxes.try_emplace({node.primitive, node.operands, node.axes}, id).first->second;
    all[id] = {node.field == 0 ? 1 : -1, node.field == 1, first, coordinates(node.shape)};
  }
  mark(outputs);
  return transformed(all, [&](const Response& response) { return response.gain != 0 && !matters[response.softmax]; });
}

}  // namespace warpsmith::autodiff
