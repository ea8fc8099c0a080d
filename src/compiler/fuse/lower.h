#pragma once

#include <map>
#include <vector>

#include "compiler/fuse/ragged.h"
#include "compiler/fuse/region.h"
#include "compiler/fuse/rounding.h"
#include "ir/graph.h"

namespace warpsmith {

/// Builds the region that computes one node, on one row axis "p" and, if it reduces, one column axis "q". Other stages
/// and inputs are read from their tensors; everything between is computed on the spot.
class StageLowering {
 public:
  /// `homes` has the tensor of each input and earlier stage, and -1 for every other node.
  StageLowering(const Graph& graph, const std::vector<int>& homes, const std::vector<SizedTensor>& tensors,
                const EntryTensors& entries, const Roundings& roundings)
      : graph_(graph), homes_(homes), tensors_(tensors), entries_(entries), roundings_(roundings) {}

  /// Computes a node, or the base of a scatter, or reads it if it has a home.
  void compute(NodeId id);
  /// Strides for the result that follow the memory order of what it reads, unless it is to be dense along an axis.
  Shape natural_strides(int densest) const;
  Region store_into(int tensor);

  /// The region that reduces a scatter's updates into `tensor`.
  Region scatter_into(NodeId id, int tensor);

 private:
  using Point = std::vector<Index>;

  Point start(const Shape& shape);
  TermId reduction(const Node& node);
  TermId sorted(const Node& node);
  /// Starts a loop over the entries of each row, and gives the point of a tensor of entries that has `shape`.
  Point start_ragged(NodeId offsets, Shape shape);
  TermId ragged_reduction(const Node& node);
  TermId inner_reduction(NodeId id, const Point& point, const Index& guard);
  TermId value_at(NodeId id, const Point& point, const Index& guard);
  TermId derive(const Node& node, const Point& point, const Index& guard);
  TermId view(const Node& node, const Point& point, const Index& guard);
  TermId unrolled_reduction(const Node& node, const Point& point, const Index& guard);
  Bindings variables(const Node& node, const Point& point, const Index& guard);
  /// A lookup stops the kernel only if something reads it, and nothing reads one along an axis that is broadcast or has
  /// one element. This condition reads the indices of `node` that `readers` don't, and holds wherever the kernel goes
  /// on.
  Index unread_in_range(const Node& node, const Point& point, const Index& guard, const std::vector<TermId>& readers);

  const Graph& graph_;
  const std::vector<int>& homes_;
  const std::vector<SizedTensor>& tensors_;
  const EntryTensors& entries_;
  const Roundings& roundings_;
  Region region_;
  Index row_;            // of a ragged loop
  Index inside_ = 1;     // that row
  bool slides_ = false;  // it is a convolution
  Shape shape_;
  Point point_;
  TermId result_ = -1;
  std::multimap<NodeId, std::pair<Point, TermId>> values_;  // a point ends with its guard
};

}  // namespace warpsmith
