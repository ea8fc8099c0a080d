// Loops whose weights stay in registers. Rows that need each other, such as one sequence's hidden units, go to one
// cluster, or to one block if that holds their weights. They pass their state through L2, with a barrier after each
// region.
#pragma once

#include "compiler/fuse/fuse.h"
#include "compiler/strategy/plan.h"

namespace warpsmith::strategy {

void mark_loops_in_clusters(Fusion& fusion, const Target& target);

/// One for each set of the step's regions that needs nothing from the others. Their tensors are the fusion's.
std::vector<Plan::Step> cluster_loop_kernels(const Fusion& fusion, size_t loop, const Target& target);

}  // namespace warpsmith::strategy
