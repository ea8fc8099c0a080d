#include "ir/loop_parts.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/batching.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

constexpr double kMostBatchedBytes = 1 << 30;

}  // namespace

LoopParts::LoopParts(const LoopCall& whole, const Graph& step) : loop_(*whole.loop), step_(step) {
  for (size_t n = 0; n < whole.operands.size(); ++n) operands_[step.inputs()[n].node] = whole.operands[n];
}

LoopCall LoopParts::making(std::vector<int> carried, const std::vector<NodeId>& stacked) const {
  std::vector<NodeId> order;  // operands before their users
  std::set<NodeId> needed;
  const std::function<void(NodeId)> need = [&](NodeId given) {
    const NodeId id = standing_for(given);
    if (!needed.insert(id).second) return;
    const Node& node = step_[id];
    for (const NodeId operand : node.operands) need(operand);
    if (node.input < 0) order.push_back(id);
    if (node.input >= 0 && node.input < loop_.carried && std::ranges::count(carried, node.input) == 0)
      carried.push_back(node.input);
  };
  for (const NodeId id : stacked) need(id);
  for (size_t n = 0; n < carried.size(); ++n)
    need(step_.outputs()[carried[n]].node);  // NOLINT(modernize-loop-convert): it grows

  Loop loop{{}, static_cast<int>(carried.size()), 0, loop_.count, loop_.kind, false, loop_.finite};
  std::vector<NodeId> operands;
  std::map<NodeId, NodeId> copies;
  const auto take = [&](const Port& port) {
    const std::string name = fmt::format("in{}", operands.size());
    copies[port.node] = loop.body.input(name, step_[port.node].dtype, step_[port.node].shape);
    operands.push_back(operands_.at(port.node));
  };
  for (const int place : carried) take(step_.inputs()[place]);
  for (const bool sliced : {true, false}) {
    for (int n = loop_.carried; n < std::ssize(step_.inputs()); ++n) {
      const bool is_sliced = loop_.is_sliced(n) || n >= std::ssize(loop_.body.inputs());
      if (is_sliced == sliced && needed.contains(step_.inputs()[n].node)) take(step_.inputs()[n]);
    }
    if (sliced) loop.sliced = static_cast<int>(operands.size()) - loop.carried;
  }
  for (const NodeId id : order) {
    Node node = step_[id];
    for (NodeId& operand : node.operands) operand = copies.at(standing_for(operand));
    copies[id] = loop.body.add(node);
  }
  const auto give = [&](NodeId id) {
    loop.body.output(fmt::format("out{}", loop.body.outputs().size()), copies.at(standing_for(id)));
  };
  for (const int place : carried) give(step_.outputs()[place].node);
  for (const NodeId id : stacked) give(id);
  return {checked_loop(std::move(loop)), operands};
}

std::vector<NodeId> add_at_once_or_loop(Graph& graph, const LoopCall& call) {
  const Loop& loop = *call.loop;
  const Graph& body = loop.body;
  const auto bytes = [&](NodeId id) {
    return static_cast<double>(product(body.extents(id))) * static_cast<double>(loop.count) * size_of(body[id].dtype);
  };
  double most = kMostBatchedBytes;
  for (const Port& port : body.outputs()) most = std::max(most, bytes(port.node));
  bool at_once = loop.carried == 0;
  for (NodeId id = 0; id < body.node_count(); ++id) {
    const Node& node = body[id];
    at_once = at_once && (node.operands.empty() || can_batch(node)) &&
              (node.primitive < Primitive::Reduce || bytes(id) <= most);
  }
  return at_once ? on_all_slices(graph, body, call.operands, loop.sliced, loop.count)
                 : add_loop(graph, call.loop, call.operands);
}

std::vector<int> places_of_used(const Graph& graph, const std::vector<NodeId>& used) {
  const int carried = graph[used[0]].loop->carried;
  int next = carried;
  return transformed(used, [&](NodeId id) { return graph[id].field < carried ? graph[id].field : next++; });
}

Graph with_loops_replaced(const Graph& graph, const ReplaceLoop& replace) {
  const std::vector<bool> live = live_nodes(graph);
  std::map<NodeId, NodeId> made;
  return rewrite(graph, [&](Graph& copy, const Node& node, NodeId id, const std::vector<NodeId>&) {
    if (!node.loop || node.loop->kind == Loop::Kind::While) return copy.add(node);
    if (made.contains(id)) return made.at(id);
    const Loop& loop = *node.loop;
    std::vector<NodeId> used;
    std::vector<NodeId> stacked;
    for (NodeId other = id; other < graph.node_count(); ++other) {
      if (!live[other] || !same_run(graph[id], graph[other])) continue;
      used.push_back(other);
      if (graph[other].field >= loop.carried) stacked.push_back(loop.body.outputs()[graph[other].field].node);
    }
    std::vector<int> carried(loop.carried);
    std::iota(carried.begin(), carried.end(), 0);
    const LoopCall whole{node.loop, node.operands};
    const auto results = replace(copy, LoopParts(whole, loop.body).making(carried, stacked), used);
    const std::vector<int> places = places_of_used(graph, used);
    for (size_t n = 0; n < used.size(); ++n)
      made[used[n]] = results ? (*results)[places[n]] : copy.loop(node.loop, node.operands, graph[used[n]].field);
    return made.at(id);
  });
}

}  // namespace warpsmith
