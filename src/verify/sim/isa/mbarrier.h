#pragma once

#include "verify/sim/machine/locate.h"

namespace warpsmith::sim {

constexpr Extent kMbarrierExtent = {8, 8, Use::Update};

/// The mbarrier at `place`, for `lanes` to use. One that is not initialised stops the launch.
Mbarrier& mbarrier_at(Warp& warp, const Op& op, Mask lanes, const Place& place);

/// Adds to the bytes that the current phase waits for; a copy that completes adds a negative number.
void expect_bytes(Warp& warp, const Op& op, int lane, Mbarrier& barrier, int64_t bytes);

}  // namespace warpsmith::sim
