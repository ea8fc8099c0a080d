#pragma once

#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

/// For a region that has TileSteps with no GEMM.
Plans unrolled_loop_plans(const Region& region, const Context& context);

}  // namespace warpsmith::strategy
