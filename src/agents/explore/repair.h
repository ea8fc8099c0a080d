// A candidate that nearly works is cheaper to mend than to write again.
#pragma once

#include "agents/explore/tree.h"

namespace warpsmith::explore {

constexpr int kRepairRounds = 3;

/// Whether a node is a near miss that has had no repair, has rounds left, and does not repeat an earlier failure.
bool wants_repair(const Tree& tree, int node);

/// What usually causes such a failure, from failures.txt.
std::vector<std::string> known_causes(std::string_view reason);

}  // namespace warpsmith::explore
