#pragma once

#include "agents/explore/tree.h"

namespace warpsmith::explore {

/// Which node to go on from, and how. It depends only on the tree, so a resumed run decides as the killed one would
/// have. Asks that have no result yet count as visits, which spreads a batch. Without `repairs`, near misses are left.
Ask next_ask(const Tree& tree, bool repairs);

}  // namespace warpsmith::explore
