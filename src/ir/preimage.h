// Views and scatters followed backwards: which elements of a view read a given element of its source.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace warpsmith {

/// Each point of a domain that an index sends to an element of its target is `point`, at exactly one of the
/// coordinates of `space` that start with that element's and where `valid` holds.
struct Preimage {
  Shape space;  // the target's shape, and then the axes along which an element's points lie
  std::vector<Index> point;
  Index valid;
};

/// Of the points of `domain` where `valid` holds, at which `index` must lie inside `target`. Permutations, reshapes and
/// slices add no axis, broadcasts add their own, and windows add their taps. What it can't solve for is searched.
Preimage preimage(const Shape& domain, const std::vector<Index>& index, const Index& valid, const Shape& target);

/// For each of a scatter's updates, the element of `tensor` that it goes to.
NodeId at_destinations(Graph& graph, const Node& scatter, NodeId tensor);

}  // namespace warpsmith
