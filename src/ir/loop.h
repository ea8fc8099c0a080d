#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace warpsmith {

/// A body that runs step after step. Its inputs are the carried state, one slice of each sliced operand, and the
/// captured operands. Its outputs are the next state, and then values to stack. The loop's operands and results come in
/// the same orders, with the steps along the first axis of those that are sliced or stacked.
struct Loop {
  enum class Kind : uint8_t {
    Forward,
    Reversed,  // from the last slice to the first; what it stacks stays at the place of its slice
    While,     // for as long as the first carried value, a 0-d bool, holds. It slices and stacks nothing
  };

  /// The limit of a while loop whose source gives none.
  static constexpr int64_t kUsualLimit = 100'000;

  Graph body;  // it has fixed shapes and no updates, and the layouts of its ports mean nothing
  int carried = 0;
  int sliced = 0;
  int64_t count = 1;  // of steps. A while loop that has not ended after so many is an error
  Kind kind = Kind::Forward;
  bool rare = false;     // a while loop of one step that is seldom taken, so that only skipping it has to be fast
  bool finite = false;   // its results count only if all are finite, so a NaN may stand for an infinity
  std::string identity;  // set by `checked_loop`, and equal for loops that are written alike

  bool is_sliced(int operand) const { return operand >= carried && operand < carried + sliced; }
  int results() const { return static_cast<int>(body.outputs().size()); }
};

/// Throws an InputError unless the body suits the rest.
std::shared_ptr<const Loop> checked_loop(Loop loop);
std::shared_ptr<const Loop> with_body(const Loop& loop, Graph body);
/// A node for each of the loop's results.
std::vector<NodeId> add_loop(Graph& graph, const std::shared_ptr<const Loop>& loop,
                             const std::vector<NodeId>& operands);

/// The results of `branch` on `operands` if `taken`, and `otherwise` if not: a while loop of at most one step.
std::vector<NodeId> add_branch(Graph& graph, NodeId taken, const Graph& branch, const std::vector<NodeId>& operands,
                               const std::vector<NodeId>& otherwise, bool rare = false);

/// Gives `body` a further input for each of these nodes of `graph`, or these further outputs.
std::vector<NodeId> inputs_like(Graph& body, const Graph& graph, const std::vector<NodeId>& nodes);
void add_outputs(Graph& body, const std::vector<NodeId>& nodes);

/// What estimates take for its number of steps.
inline int64_t usual_steps(const Loop& loop) {
  return loop.kind == Loop::Kind::While ? std::min<int64_t>(loop.count, 16) : loop.count;
}

/// Whether two nodes are results of one run of a loop.
bool same_run(const Node& a, const Node& b);
bool has_loops(const Graph& graph);

/// Adds the work of `body` on `arguments` to `graph`, and gives its outputs.
std::vector<NodeId> inlined(Graph& graph, const Graph& body, std::span<const NodeId> arguments);

/// `graph` with each loop replaced by two of its steps. The values differ, but they flow from node to node as they do
/// in any longer run, which is what analyses need.
Graph with_loops_sampled(const Graph& graph);

}  // namespace warpsmith
