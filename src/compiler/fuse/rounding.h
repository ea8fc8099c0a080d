// Every use of a value sees the same bits. A value with one use keeps all the precision and speed that it can have.
#pragma once

#include <vector>

#include "compiler/fuse/region.h"
#include "ir/graph.h"

namespace warpsmith {

/// A RoundTo that keeps its operand's type pins the operand: another graph computes it too, as a backward pass does
/// with values of the forward pass, and must get the same bits.
struct PinnedGraph {
  /// Drops those nodes, which would hide patterns, and the dead ones.
  explicit PinnedGraph(const Graph& with_pins);

  std::vector<NodeId> pinned;
  Graph graph;
};

/// Decides how each node is rounded, once for all the kernels that compute it.
class Roundings {
 public:
  Roundings() = default;
  Roundings(const Graph& graph, const std::vector<NodeId>& pins, const std::vector<bool>& stages);

  /// What the uses of node `id` get, given the term that computes it.
  TermId settled(Terms& terms, NodeId id, TermId value) const;

 private:
  std::vector<bool> rounded_;
  std::vector<Arithmetic> arithmetic_;
};

/// `region` with its own uses of what it stores in 16 bits rounded as a reader's are, and with no value rounded twice.
/// Some of its terms may be dead.
Region rounded_as_stored(const Region& region);

/// `region` with the steps to some of its stores pinned, so that they give the same bits wherever they are copied to.
Region with_steps_pinned(const Region& region, const std::function<bool(const Region::Store&)>& is_copied);

}  // namespace warpsmith
