#pragma once

#include "compiler/fuse/region.h"
#include "ir/graph.h"

namespace warpsmith {

/// A graph that computes what `region` does, so that the evaluator can be its reference. The region's tensors are flat,
/// and each store fills its tensor densely.
Graph as_graph(const Region& region);

}  // namespace warpsmith
