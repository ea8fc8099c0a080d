// Bounds on integers that hold whatever the inputs are, such as those on the places that a top-k gives.
#pragma once

#include "compiler/fuse/region.h"
#include "ir/graph.h"

namespace warpsmith {

/// For each node or term; that of a float means nothing.
std::vector<Range> value_ranges(const Graph& graph);
std::vector<Range> value_ranges(const Terms& terms);

}  // namespace warpsmith
