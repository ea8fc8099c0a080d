// Loop fission: a loop that does only some of another's work.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "ir/loop.h"

namespace warpsmith {

struct LoopCall {
  std::shared_ptr<const Loop> loop;
  std::vector<NodeId> operands;
};

class LoopParts {
 public:
  /// `step` is the body of a counted loop, perhaps with more nodes.
  LoopParts(const LoopCall& whole, const Graph& step);

  /// Has an input of `step` that the body lacks take the slices of `operand`.
  void slice(NodeId input, NodeId operand) { operands_[input] = operand; }
  void replace(NodeId node, NodeId other) { replaced_[node] = other; }

  /// Its results are the carried values at those places, then any others that it must carry, and last the stacks.
  LoopCall making(std::vector<int> carried, const std::vector<NodeId>& stacked) const;

 private:
  NodeId standing_for(NodeId id) const { return replaced_.contains(id) ? replaced_.at(id) : id; }

  const Loop& loop_;
  const Graph& step_;
  std::map<NodeId, NodeId> operands_;  // for the inputs of the step
  std::map<NodeId, NodeId> replaced_;
};

/// The results of a counted loop. One that carries nothing takes all its steps at once, if memory allows.
std::vector<NodeId> add_at_once_or_loop(Graph& graph, const LoopCall& call);

/// Gives other nodes for the results of `call`, or nothing to leave it. `used` are the old nodes of those in use.
using ReplaceLoop =
    std::function<std::optional<std::vector<NodeId>>(Graph&, const LoopCall& call, const std::vector<NodeId>& used)>;

/// Copies `graph`, and offers each run of a counted loop to `replace`, without the stacks that nothing reads.
Graph with_loops_replaced(const Graph& graph, const ReplaceLoop& replace);

/// The places of the `used` results among those of the call that `replace` is given.
std::vector<int> places_of_used(const Graph& graph, const std::vector<NodeId>& used);

}  // namespace warpsmith
