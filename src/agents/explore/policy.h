#pragma once

#include "agents/explore/tree.h"

namespace warpsmith::explore {

/// Which node to go on from, and how. It depends only on the tree, so a resumed run decides as the killed one would
/// have. Asks that have no result yet count as visits, which spreads a batch. Without `repairs`, near misses are left.
Ask next_ask(const Tree& tree, bool repairs);

/// A candidate that nearly works is cheaper to fix than to write again.
constexpr int kRepairRounds = 3;

/// Whether a node is a near miss that has had no repair, has rounds left, and does not repeat an earlier failure.
bool wants_repair(const Tree& tree, int node);

/// What usually causes such a failure, from failures.txt and the list of gates.
std::vector<std::string> known_causes(const Result& result);

}  // namespace warpsmith::explore
