// The reference for a region with TileSteps, whose graph is too large to simulate.
#pragma once

#include "compiler/fuse/region.h"
#include "ir/graph.h"

namespace warpsmith {

/// With a small batch and dense results, and with a few more steps than a ring has stages, unless it has no GEMM.
Region with_few_steps(const Region& region);

/// What a result of `with_few_steps` computes, with its steps written out. Its ports are flat.
Graph steps_as_graph(const Region& region);

}  // namespace warpsmith
