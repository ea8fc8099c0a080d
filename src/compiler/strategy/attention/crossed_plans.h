#pragma once

#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

/// For a region with a crossed sum: one chain that does it all, where that is possible, and its two regions in turn.
Plans crossed_plans(const Region& region, const Context& context);

/// Whether one chain can do it all, and has the best estimate.
bool pays_to_cross(const Region& region, const Context& context);

}  // namespace warpsmith::strategy
