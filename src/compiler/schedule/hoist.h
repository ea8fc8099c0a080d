#pragma once

#include "compiler/schedule/schedule.h"

namespace warpsmith::schedule {

/// Moves a launch that gives the same scratch at every step of a counted loop ahead of it, as one that packs weights
/// does. Gives the former place of each launch.
std::vector<size_t> hoist_invariant_launches(Schedule& schedule);

}  // namespace warpsmith::schedule
