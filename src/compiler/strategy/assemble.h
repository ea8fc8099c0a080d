#pragma once

#include <span>

#include "compiler/fuse/fuse.h"
#include "compiler/strategy/plan.h"

namespace warpsmith {

/// The whole program, from a plan for each part. Parts that have the same Plan object share its kernels.
/// `parts` gets the part that each launch is for.
Schedule assemble(const Fusion& fusion, std::span<const Plan* const> plans, const Target& target,
                  std::vector<size_t>* parts = nullptr);

/// One region's plan as a program of its own, whose inputs and outputs are the region's tensors in order. The
/// plan's scratch follows them, in its own order.
Schedule stand_alone(const Region& region, const Plan& plan);

}  // namespace warpsmith
