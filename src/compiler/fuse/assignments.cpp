// A traced loop that assigns each step's result to a slice leaves a scatter in each step, at another place.
#include <algorithm>
#include <map>

#include "compiler/fuse/loops.h"
#include "frontend/tensor.h"
#include "ir/rewrite.h"
#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

bool assigns_slice(const Node& node) {
  return node.primitive == Primitive::Scatter && !node.reducer && node.operands.size() == 2 && node.valid.is(1);
}

/// How far an assignment lies from the one that it goes on from, if they are alike.
std::optional<std::vector<Index>> move_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!assigns_slice(node)) return {};
  const Node& before = graph[node.operands[0]];
  if (!assigns_slice(before) || graph[before.operands[1]].shape != graph[node.operands[1]].shape) return {};
  std::vector<Index> move;
  for (size_t d = 0; d < node.index.size(); ++d) move.push_back(node.index[d] - before.index[d]);
  return std::ranges::all_of(move, &Index::is_constant) ? std::optional(move) : std::nullopt;
}

/// Runs of evenly spaced assignments of which only the last is read, by that one.
std::map<NodeId, std::vector<NodeId>> runs_of_assignments(const Graph& graph) {
  std::vector<int> uses(graph.node_count());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const NodeId operand : graph[id].operands) ++uses[operand];
  }
  for (const Port& port : graph.outputs()) ++uses[port.node];
  std::map<NodeId, std::vector<NodeId>> runs;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!assigns_slice(graph[id])) continue;
    const NodeId before = graph[id].operands[0];
    const std::optional<std::vector<Index>> move = move_of(graph, id);
    if (move && uses[before] == 1 && (runs.at(before).size() == 1 || move == move_of(graph, before)))
      runs[id] = std::move(runs.extract(before).mapped());
    runs[id].push_back(id);
  }
  return runs;
}

}  // namespace

std::optional<Graph> with_assignments_stacked(const Graph& graph, size_t fewest) {
  std::map<NodeId, std::vector<NodeId>> runs = runs_of_assignments(graph);
  std::erase_if(runs, [&](const auto& run) { return run.second.size() < fewest; });
  if (runs.empty()) return std::nullopt;
  return rewrite(graph, [&](Graph& copy, const Node& node, NodeId id, const std::vector<NodeId>& copies) {
    const auto run = runs.find(id);
    if (run == runs.end()) return copy.add(node);
    const std::vector<aten::Tensor> slices = transformed(run->second, [&](NodeId each) {
      const aten::Tensor slice(copy, copies[graph[each].operands[1]]);
      return slice.expand(aten::joined({{1}, slice.shape()}));
    });
    const aten::Tensor stack = aten::concatenate(slices, 0);
    const Node& first = graph[run->second[0]];
    const std::vector<Index> at = coordinates(stack.shape());
    const std::vector<Index> move = move_of(graph, id).value();
    std::vector<Index> index = substituted(first.index, at_coordinates(aten::part(at, 1)));
    for (size_t d = 0; d < index.size(); ++d) index[d] = index[d] + at[0] * move[d];
    return copy.scatter({}, copies[first.operands[0]], stack.id(), {}, {}, index);
  });
}

}  // namespace warpsmith
