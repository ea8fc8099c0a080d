#pragma once

#include "compiler/fuse/fuse.h"
#include "compiler/strategy/plan.h"

namespace warpsmith::strategy {

/// A kernel for each part of a loop that is `InRegisters`, in which a thread takes one row through all the steps. Their
/// tensors are numbered as the fusion's.
std::vector<Plan::Step> register_loop_kernels(const Fusion& fusion, size_t loop, const Target& target);

}  // namespace warpsmith::strategy
