// How an input that a graph updates gets its new value in place.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace warpsmith {

/// Rewrites the new value of each updated input as a chain of scatters, each in the input's shape and into the one
/// before. A scatter into a view of the input, which is then put back, becomes one into the input. No two elements of
/// a scatter that overwrites then go to one place: of those that would, the last is kept.
class UpdateRewriter {
 public:
  explicit UpdateRewriter(const Graph& graph);

  /// The copy of the node `id`, if it is on a chain. It is asked in the nodes' order.
  std::optional<NodeId> rewritten(Graph& copy, NodeId id, const std::vector<NodeId>& copies);

 private:
  /// A node, and the coordinates that its elements have in some larger tensor.
  struct Window {
    NodeId node = -1;
    std::vector<Index> at;
  };
  struct Step {
    Window window;
    bool writes = false;  // if not, it only names what earlier steps have written
  };
  struct Chain {
    std::optional<Window> root;  // what the first step starts from, unless that is the input
    NodeId version = -1;         // in the copy
  };

  const Node* scatter_behind(NodeId id) const;
  bool is_view_of(const Window& window, NodeId whole) const;
  /// Goes back from `window` until it is a view of `whole`, or no scatter made it. Adds the steps, the last first.
  Window trace(Window window, NodeId whole, std::vector<Step>& steps) const;

  const Graph& graph_;
  std::map<int, Chain> chains_;                   // by the input's place
  std::map<NodeId, std::pair<int, Step>> steps_;  // with that place
};

/// One write to an updated input.
struct Write {
  int output = -1;     // the update's place among the outputs
  NodeId node = -1;    // the value that the input then holds
  bool whole = false;  // otherwise `node` is a scatter into the value before
  bool home = true;    // whether the node's readers find it there
  NodeId before = -1;  // the node whose readers found it there until now, if any
  bool saves = false;  // some of those come later, and get a copy
};

/// What the fuser does next: it makes a node's stage and outputs, or a write, or both.
struct Turn {
  NodeId node = -1;
  std::optional<Write> write;
};

/// The turns for a normalized graph, in which `stored` nodes go to outputs that are not updates. A value is read before
/// it is overwritten wherever that can be. Small parts of it that are needed later are added to `stages`.
std::vector<Turn> order_turns(const Graph& graph, const std::vector<bool>& stored, std::vector<bool>& stages);

}  // namespace warpsmith
