#pragma once

#include "agents/skills/library.h"

namespace warpsmith::skills {

/// Walks back from the fastest of a region's plans, undoing one optimisation at a time, and gives each step, reversed,
/// as a trial. `plans` has their traits. The caller fills in the problem and the card.
std::vector<Trial> lineage_of(const std::vector<Facts>& plans, const std::vector<double>& times);

}  // namespace warpsmith::skills
